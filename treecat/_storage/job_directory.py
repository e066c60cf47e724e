"""The directory of a `map_batches` job: its lock, its settings, and the naming of its result."""

import errno
import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from .decoding import DAMAGE
from .directory import MANIFEST, UNFINISHED, Directory, sync, taken
from .encoding import Encoder
from .manifest import inside

FORMAT_VERSION = 2
_READABLE_VERSIONS = (1, 2)
_SETTINGS = "job.json"
_RENAMES = "renames.json"  # once this exists, the result is complete and only lacks its names
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Settings(NamedTuple):
    format: int
    contents: Any


class JobDirectory(Directory):
    """The first rank opens and closes it for all ranks."""

    def __init__(self, path: str | os.PathLike[str], rank: int = 0) -> None:
        super().__init__(path)
        self.folder = self._drafts_path = self.path / UNFINISHED
        self.describe_job: Callable[[Encoder], Any] = super().notes
        self._rank = rank
        self._lock = ExitStack()
        self._is_locked = False

    @property
    def is_finished(self) -> bool:
        return (self.path / MANIFEST).exists() and not (self.folder / _RENAMES).exists()

    def open(self, resume: bool) -> None:
        """For the first rank. A finished result is only read, so it needs no lock."""
        self._require_resumed(resume)
        if self.is_finished and not self.folder.exists():
            return
        self._take_lock()
        self._require_resumed(resume)  # another job may have come and gone
        for lock in self.folder.glob("*.lock"):  # a rank may outlive the first
            if lock != self._lock_path:
                with self._locked(lock):
                    pass
        if (self.folder / _RENAMES).exists():
            self._rename()
        for draft in self.folder.glob(".*.partial"):
            _remove(draft)

    def _require_resumed(self, resume: bool) -> None:
        if resume:
            return
        if self.is_finished:
            raise FileExistsError(
                f"{self.path} holds a finished result. Pass resume=True to get it, "
                "or use another directory."
            )
        if (self.folder / _SETTINGS).exists():
            raise FileExistsError(
                f"{self.path} holds an unfinished job. Pass resume=True to go on with it, "
                "or use another directory."
            )

    def join(self) -> None:
        """For any other rank, once the first has opened it."""
        if not (self.folder / "0.lock").exists():
            raise FileNotFoundError(
                f"{self.path} is not the directory that the first rank writes to. "
                "Use one on a file system that all ranks share."
            )
        self._take_lock()

    @property
    def _lock_path(self) -> Path:
        return self.folder / f"{self._rank}.lock"

    def _take_lock(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        self._lock.enter_context(self._locked(self._lock_path))
        self._is_locked = True

    def _locked(self, path: Path) -> Any:
        try:
            return FileLock(path).acquire(timeout=0)
        except Timeout:
            raise FileExistsError(f"{self.path} is in use: another job is writing to it.") from None

    def close(self) -> None:
        self.discard_drafts()
        is_ours, self._is_locked = self._is_locked and not self._rank, False
        with self._lock:
            if not is_ours or (self._has_work() and not self.is_finished):
                return
            # The lock goes last, or another job could begin among files that are being removed.
            for file in self.folder.iterdir():
                if file != self._lock_path:
                    _remove(file)
            is_gone = _remove(self._lock_path)
        if not is_gone:  # Windows keeps a file that is open
            _remove(self._lock_path)
        with suppress(OSError):
            self.folder.rmdir()

    def _has_work(self) -> bool:
        return any(file.stat().st_size for file in self.folder.iterdir() if _is_index(file))

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Explains a full disk."""
        try:
            yield
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            raise OSError(
                error.errno,
                f"{error.strerror}: there is no room for the job in {self.path}. Its finished rows "
                "are kept. Make room, or move the directory, and go on with resume=True.",
            ) from error

    # Settings

    def settings(self) -> Settings | None:
        return self._read(_SETTINGS) if (self.folder / _SETTINGS).exists() else None

    def save_settings(self, contents: Any) -> None:
        self._write(_SETTINGS, contents)

    def _read(self, name: str) -> Settings:
        try:
            stored = json.loads((self.folder / name).read_bytes())
            found = Settings(stored["version"], dict(stored["contents"]))
        except DAMAGE as error:
            raise ValueError(f"{self.folder / name} is damaged, or was edited.") from error
        if found.format not in _READABLE_VERSIONS:
            version = f"{found.format!r:.20}"
            raise ValueError(f"{self.folder} has format version {version}. Upgrade treecat.")
        return found

    def _write(self, name: str, contents: Any) -> None:
        text = json.dumps({"version": FORMAT_VERSION, "contents": contents})
        self.replace(self.folder / name, text)

    # The result

    def notes(self, encoder: Encoder) -> Any:
        return self.describe_job(encoder)

    def publish(self, drafts: Mapping[str, Path]) -> None:
        for name, draft in drafts.items():
            self._require_free(name)
            sync(draft)
        published = set(drafts.values())  # from here on, a crash must find them
        self._drafts = [draft for draft in self._drafts if draft not in published]
        self._write(_RENAMES, {name: draft.name for name, draft in drafts.items()})
        self._rename()

    def _rename(self) -> None:
        for name, draft in self._read(_RENAMES).contents.items():
            source, path = inside(self.folder, draft), inside(self.path, name)
            if source.exists():
                if os.path.lexists(path):
                    raise taken(path)
                os.replace(source, path)
        (self.folder / _RENAMES).unlink()


def _is_index(file: Path) -> bool:
    return file.suffix in (".index", ".log")  # the second is 0.2's


def _remove(path: Path) -> bool:
    with suppress(OSError):  # it must not hide the error that led here
        (shutil.rmtree if path.is_dir() else os.unlink)(path)
        return True
    return False
