"""Results in .npy files. A file gets its name only once it is complete and on the disk."""

import contextlib
import mmap
import os
import re
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path as FilePath
from typing import IO, Any

import numpy as np

from .._errors import Fault, Path
from .._leaves.array import Bytes, Shape
from .forms import ArrayForm
from .runs import Assembly
from .spool import FileSpool
from .stores import ArrayStore

_HEADER_BYTES = 4096  # room for any shape, and the data starts on a page
_NAME_LENGTH = 100
_CHUNK_BYTES = 4 * 2**20
_BAND_BYTES = 32 * 2**20


def file_name(position: int, path: Path) -> str:
    """The position keeps names apart. Of a key, only plain letters and digits get in."""
    steps = (str(step) if isinstance(step, (str, int)) else "key" for step in path)
    label = ".".join(re.sub(r"[^A-Za-z0-9_]+", "_", step) for step in steps)[:_NAME_LENGTH]
    return f"{position}-{label or 'array'}.npy"


def _header(dtype: np.dtype[Any], shape: Shape) -> bytes:
    fields = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    start = np.lib.format.magic(1, 0) + struct.pack("<H", _HEADER_BYTES - 10)
    header = (start + ascii(fields).encode()).ljust(_HEADER_BYTES - 1) + b"\n"
    if len(header) > _HEADER_BYTES:
        raise Fault("has a dtype with too many fields for a file", "Make it a dict of arrays.")
    return header


def _taken(path: FilePath) -> FileExistsError:
    return FileExistsError(f"{path} exists, and treecat overwrites nothing. Use another directory.")


class Directory:
    """The files of one stream."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = FilePath(path).absolute()  # the working directory may change while it runs
        self._drafts: list[FilePath] = []
        self._ours: dict[str, os.stat_result] = {}

    def require_free(self, name: str) -> None:
        path = self.path / name
        if os.path.lexists(path):
            ours = self._ours.get(name)
            if ours is None or not os.path.samestat(ours, path.lstat()):
                raise _taken(path)

    def draft(self) -> IO[bytes]:
        """A new file that `discard_drafts` removes unless it has been published."""
        self.path.mkdir(parents=True, exist_ok=True)
        self._drafts.append(self.path / f".{os.urandom(8).hex()}.partial")
        return self._drafts[-1].open("x+b", buffering=0)

    def scratch(self) -> IO[bytes]:
        """A file with no name, for a collector: nobody says when that is finished."""
        import tempfile  # slow to import, and rarely needed

        self.path.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(buffering=0, dir=self.path, suffix=".partial")

    def discard_drafts(self) -> None:
        while self._drafts:
            self._drafts.pop().unlink(missing_ok=True)

    @contextlib.contextmanager
    def publishing(self, stores: Sequence["FileStore"]) -> Iterator[None]:
        """Gives the stores' drafts their names, and takes the new ones back on any failure."""
        claimed: list[FilePath] = []
        try:
            for store in stores:
                self.require_free(store.name)
                if not (path := self.path / store.name).exists():
                    path.touch(exist_ok=False)  # a rename alone would replace another's file
                    claimed.append(path)
            for store in stores:
                self._ours[store.name] = os.stat(store.draft)
                os.replace(store.draft, self.path / store.name)
            yield
        except BaseException:
            for path in claimed:
                path.unlink(missing_ok=True)
            raise


class FileStore(ArrayStore):
    draft: str  # the path of the complete file, after `write_draft`

    def __init__(self, form: ArrayForm, final: bool, directory: Directory, name: str) -> None:
        directory.require_free(name)
        self._file = FileSpool(directory.draft() if final else directory.scratch(), _HEADER_BYTES)
        super().__init__(form, final, self._file)
        self.name = name
        self._directory = directory
        self._written: Assembly | None = None

    def _keep(self, piece: Any) -> None:
        kind = self.form.kind
        kind.refuse_gradient(piece, "a file")
        super()._keep(piece if kind.on_host(piece) else kind.to_device(piece, "cpu"))

    def write_draft(self) -> bool:
        """False for arrays that no .npy file can hold. They stay in memory."""
        whole = self._written = self.assembly()
        if whole is None:
            return False
        header = _header(self.form.kind.file_dtype(whole.dtype), whole.shape)
        target = self._file
        target.flush()
        if not (self.final and whole.is_laid_out() and whole.axes is None):
            whole.axes = None  # a .npy file has no other order
            target = FileSpool(self._directory.draft(), _HEADER_BYTES)
            self._rewrite(whole, target)
        target.write_at(0, header)
        target.file.truncate(_HEADER_BYTES + whole.nbytes)
        os.fsync(target.file.fileno())
        target.file.close()
        self.draft = target.file.name
        return True

    def _rewrite(self, whole: Assembly, target: FileSpool) -> None:
        if not self._file.size and not whole.nbytes:
            return
        # Ordinary writes claim the space: a full disk under a mapping would kill the process.
        fill = whole.fill()
        chunk = fill * (min(_CHUNK_BYTES, whole.nbytes) // len(fill) + 1)
        while missing := min(whole.nbytes - target.size, len(chunk)):
            target.write(memoryview(chunk)[:missing], missing)
        target.flush()
        if not self._file.size:
            return
        maps = self._file.map(mmap.ACCESS_WRITE), target.map(mmap.ACCESS_WRITE)
        source, result = (np.frombuffer(memory, np.uint8)[_HEADER_BYTES:] for memory in maps)

        def unload(offset: int) -> None:
            for memory in maps if hasattr(mmap, "MADV_DONTNEED") else ():
                memory.madvise(mmap.MADV_DONTNEED)  # the pages stay in the file

        # Along another axis each piece touches every row, so the rows are done in bands.
        rows = whole.shape[0]
        step = max(_BAND_BYTES * rows // whole.nbytes, 1) if self.form.axis else rows
        for start in range(0, rows, step):
            whole.write(source, result, unload, band=slice(start, start + step))
        maps[1].flush()

    def result(self) -> Any:
        whole = self._written
        if whole is None:
            return super().result()
        data: Bytes = np.empty(0, np.uint8)
        if whole.nbytes:
            path = self._directory.path / self.name
            data = np.memmap(path, np.uint8, "r+", _HEADER_BYTES, (whole.nbytes,))
        return self.form.kind.from_raw(data, whole.signature, whole.shape)
