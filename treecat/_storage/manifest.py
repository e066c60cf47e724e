"""The manifest, which describes a whole result, and `load`."""

import json
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from .._array import ArrayBackend, Host
from .._backend import RowNumbers, Shape
from .._errors import Fault
from .._lengths import edges_of
from .._memory import map_bytes
from .buffer import ByteBuffer, Bytes, NamedFile
from .decoding import DAMAGE, Decoder
from .directory import MANIFEST, UNFINISHED, Directory
from .encoding import Encoder
from .npy import map_file, write_file

FORMAT_VERSION = 2
_READABLE_VERSIONS = (1, 2)  # the second only adds forms
_SMALL_PARTS = "treecat"  # the stem of the file for all bytes that are not a whole leaf's
ALIGNMENT = 64
_HASHED_BYTES = 2**20


def inside(directory: Path, name: Any) -> Path:
    """The path of a file that a stored description names."""
    if not (isinstance(name, str) and re.fullmatch(r"\.?\w[\w.-]*", name, re.ASCII)):
        raise ValueError(f"{name!r:.80} is no file name")
    if (directory / name).is_symlink():
        raise ValueError(f"{name} is a link, which may lead out of the directory")
    return directory / name


def append_aligned(buffer: ByteBuffer, data: Any) -> tuple[int, int]:
    """Appends bytes where any dtype can start. Gives their start and their size."""
    buffer.append(np.zeros(-buffer.size % ALIGNMENT, np.uint8))
    start = buffer.size
    buffer.append(np.frombuffer(data, np.uint8))
    return start, buffer.size - start


def _checksum(body: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(body).encode())


def _hash(chunks: Iterable[Any]) -> str:
    from xxhash import xxh3_64  # most results need none

    hashed = xxh3_64()
    for chunk in chunks:
        hashed.update(chunk)
    return hashed.hexdigest()


class Written(NamedTuple):
    """A leaf whose drafts are complete."""

    json: Any
    open: Callable[[], Any]  # gives the leaf, once the drafts have their names


class ResultWriter(Encoder):
    """Collects the drafts of one result, and then has the directory publish them."""

    def __init__(self, directory: Directory) -> None:
        super().__init__()
        self._directory = directory
        self._drafts: dict[str, Path] = {}
        self._small: tuple[str, ByteBuffer] | None = None

    def add_draft(self, draft: Path, stem: str, suffix: str) -> str:
        name = self._directory.name_for(stem, suffix)
        self._drafts[name] = draft
        return name

    def add_array(self, draft: Path, host: Host, backend: ArrayBackend, stem: str) -> Written:
        """For a complete .npy file, which `host` describes."""
        name, (like, dtype, layout) = self.add_draft(draft, stem, "npy"), host

        def mapped() -> Any:
            bits = map_file(self._directory.path / name, like.dtype, like.shape, "c")
            return backend.from_host(bits, dtype, layout)

        return Written(self.array(backend, host, {"file": name}), mapped)

    def add_ragged(
        self, values: Written, lengths: RowNumbers, axis: int, backend: ArrayBackend, stem: str
    ) -> Written:
        """A list of arrays, whose `values` lie back to back."""
        encoded = self.ragged(values.json, lengths, axis, stem)
        edges = edges_of(lengths)
        return Written(encoded, lambda: backend.split(values.open(), edges.tolist(), axis))

    def put(self, data: Any, suffix: str, stem: str | None) -> Any:
        """An array is only mapped. All else is read, so it has a hash."""
        place = self._put(data, suffix, stem)
        return place if suffix == "npy" else place | {"hash": _hash([data])}

    def _put(self, data: Any, suffix: str, stem: str | None) -> dict[str, Any]:
        if stem is not None:
            draft = self._directory.new_draft()
            draft.write_bytes(data)
            return {"file": self.add_draft(draft, stem, suffix), "start": 0, "size": len(data)}
        if self._small is None:
            draft = self._directory.new_draft()
            self._small = self.add_draft(draft, _SMALL_PARTS, "bin"), ByteBuffer(NamedFile(draft))
        start, size = append_aligned(self._small[1], data)
        return {"file": self._small[0], "start": start, "size": size}

    def put_array(self, values: Any, stem: str | None) -> Any:
        if stem is None:
            return super().put_array(values, None)
        draft = self._directory.new_draft()
        write_file(draft, [values], values.dtype, values.shape)
        return {"file": self.add_draft(draft, stem, "npy")}

    def reader(self) -> Decoder:
        """For what this has encoded, once it is published."""
        return ResultReader(self._directory.path, True, self.classes, writable=True)

    def publish(self, tree: Any) -> None:
        """`tree` is the encoded result."""
        body = {"version": FORMAT_VERSION, "job": self._directory.notes(self), "tree": tree}
        if self._small is not None:
            self._small[1].flush()
        draft = self._directory.new_draft()
        draft.write_text(json.dumps(body | {"checksum": _checksum(body)}))
        self._directory.publish(self._drafts | {MANIFEST: draft})


class ResultReader(Decoder):
    def __init__(
        self, path: Path, allow_pickle: bool, classes: Mapping[str, type], writable: bool
    ) -> None:
        super().__init__(allow_pickle, classes)
        self._path, self._writable = path, writable
        self._mapped: dict[str, Bytes] = {}

    def get(self, place: Any) -> Bytes:
        name, start, size = place["file"], place["start"], place["size"]
        if name not in self._mapped and size:
            with open(inside(self._path, name), "rb") as file:
                self._mapped[name] = np.frombuffer(map_bytes(file, 0, "c"), np.uint8)
        data = self._mapped[name][start : start + size] if size else np.empty(0, np.uint8)
        if len(data) != size:
            raise ValueError(f"{name} is too short")
        if "hash" in place and _hash(self._chunks(name, start, size)) != place["hash"]:
            raise ValueError(f"{name} does not hold what was written to it")
        return data

    def _chunks(self, name: str, start: int, size: int) -> Iterator[Any]:
        """Read and not mapped, so that a large table does not stay in memory."""
        file, stop = NamedFile(inside(self._path, name)), start + size
        for first in range(start, stop, _HASHED_BYTES):
            yield file.read(first, min(first + _HASHED_BYTES, stop)).data

    def get_array(self, place: Any, dtype: np.dtype[Any], shape: Shape, writable: bool) -> Any:
        if "start" in place:
            return super().get_array(place, dtype, shape, writable)
        mode: Literal["r", "c"] = "c" if writable or self._writable else "r"
        return map_file(inside(self._path, place["file"]), dtype, shape, mode)


def damaged(path: Path, error: Exception) -> ValueError:
    cause = f"{type(error).__name__}: {error!s:.200}"
    return ValueError(f"The result in {path} is damaged, or {MANIFEST} was edited ({cause}).")


def read_manifest(path: Path) -> dict[str, Any]:
    file = path / MANIFEST
    if (path / UNFINISHED).exists() and not (file.exists() and file.stat().st_size):
        raise FileNotFoundError(
            f"{path} holds an unfinished job. Finish it with map_batches(..., resume=True), or "
            "get its finished rows with load_partial."
        )
    if not file.exists():
        raise FileNotFoundError(
            f"{path} has no finished result, as it lacks {MANIFEST}. "
            "Files that treecat 0.1 wrote have none: open each with np.load."
        )
    try:
        manifest: dict[str, Any] = json.loads(inside(path, MANIFEST).read_bytes())
        version, _, _ = manifest["version"], manifest["job"], manifest["tree"]
    except DAMAGE as error:
        raise damaged(path, error) from error
    if version not in _READABLE_VERSIONS:
        raise ValueError(f"{file} has format version {version!r:.20}. Upgrade treecat.")
    return manifest


def rewrite_notes(path: Path, notes: Any) -> None:
    """Replaces what a finished result's manifest says of its job, in one step."""
    body = read_manifest(path)
    if body.pop("checksum", None) != _checksum(body):
        raise damaged(path, ValueError("its checksum does not match"))
    body["job"] = notes
    directory = Directory(path)
    try:
        directory.replace(path / MANIFEST, json.dumps(body | {"checksum": _checksum(body)}))
    finally:
        directory.discard_drafts()


def read_result(
    path: Path, allow_pickle: bool, classes: Mapping[str, type] = {}, writable: bool = False
) -> Any:
    manifest = read_manifest(path)
    is_whole = manifest.pop("checksum", None) == _checksum(manifest)
    try:
        # An edited one is read too, without pickles, since the error can then say what is wrong.
        result = ResultReader(path, allow_pickle and is_whole, classes, writable).decode(
            manifest["tree"]
        )
    except Fault as fault:
        fault.remedy = fault.remedy if is_whole else f"{MANIFEST} is damaged, or was edited."
        raise fault.explain("load", "result") from None
    except (*DAMAGE, FileNotFoundError, IsADirectoryError) as error:
        raise damaged(path, error) from error
    except Exception as error:  # any library may object to an edited value
        if is_whole:
            raise
        raise damaged(path, error) from error
    if not is_whole:
        raise damaged(path, ValueError("its checksum does not match"))
    return result


def load(directory: str | os.PathLike[str], *, allow_pickle: bool = False) -> Any:
    """The result that was written with `directory=`. No array is read, or copied.

    Arrays are mapped from their files, in their own library, and cannot change the files. The
    classes of containers must have been imported.

    Args:
        directory: What was passed as `directory=`.
        allow_pickle: Whether to load values that have no plain form. That can run any code.

    Raises:
        FileNotFoundError: If the directory holds no finished result.
        ValueError: If the files are damaged, or a value cannot be loaded. It says which.

    Examples:
        >>> import tempfile
        >>> directory = tempfile.mkdtemp()
        >>> _ = treecat.cat([{"id": ["a", "b"], "score": np.ones(2)}] * 2, directory=directory)
        >>> result = treecat.load(directory)
        >>> result["id"], result["score"].shape
        (['a', 'b', 'a', 'b'], (4,))
    """
    return read_result(Path(directory), allow_pickle)
