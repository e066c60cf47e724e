"""The files of one result. They get their names only once all are complete and on the disk."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from .buffer import ByteBuffer, NamedFile, ScratchFile
from .encoding import Encoder
from .npy import HEADER_BYTES

Where = str | os.PathLike[str] | None

MANIFEST = "treecat.json"
UNFINISHED = ".unfinished"  # the folder of a job that can be resumed


def taken(path: Path) -> FileExistsError:
    return FileExistsError(f"{path} exists, and treecat overwrites nothing. Use another directory.")


def sync(path: Path) -> None:
    with open(path, "r+b", buffering=0) as file:
        os.fsync(file.fileno())


class Directory:
    """`is_reused` says that results are written again and again, each replacing the last."""

    def __init__(self, path: str | os.PathLike[str], is_reused: bool = False) -> None:
        self.path = Path(path).absolute()  # the working directory may change while it runs
        self._drafts_path = self.path
        self._is_reused = is_reused
        self._is_prepared = False
        self._scratch: ByteBuffer | None = None
        self._drafts: list[Path] = []
        self._ours: dict[str, list[os.stat_result]] = {}

    def prepare(self, array_names: list[str]) -> None:
        """Fails at the first item where the result could not be written."""
        self.path.mkdir(parents=True, exist_ok=True)
        if (self.path / UNFINISHED).exists() and self._drafts_path == self.path:
            raise FileExistsError(f"{self.path} holds an unfinished job. Use another directory.")
        for name in [*array_names, MANIFEST]:
            self._require_free(name)
        self._is_prepared = True

    def _require_free(self, name: str) -> None:
        path = self.path / name
        if os.path.lexists(path):
            ours, found = self._ours.get(name), path.lstat()
            # An empty file is a name that we claimed and were then interrupted.
            if ours is None or (
                found.st_size and not any(os.path.samestat(s, found) for s in ours)
            ):
                raise taken(path)

    def notes(self, encoder: Encoder) -> Any:
        """What the manifest says of how the result was made, encoded."""
        return None

    def new_buffer(self) -> ByteBuffer:
        """Where the arrays of one leaf are appended."""
        if not self._is_reused:
            return ByteBuffer(NamedFile(self.new_draft(), HEADER_BYTES))
        if self._scratch is None:  # nameless, as nobody says when a collector is finished
            self.path.mkdir(parents=True, exist_ok=True)
            self._scratch = ByteBuffer(ScratchFile(self.path))
        return self._scratch

    def forget_items(self) -> None:
        self._scratch = None

    def new_draft(self) -> Path:
        """An empty file that `discard_drafts` removes unless it has been published."""
        self._drafts_path.mkdir(parents=True, exist_ok=True)
        self._drafts.append(self._drafts_path / f".{os.urandom(8).hex()}.partial")
        self._drafts[-1].touch(exist_ok=False)
        return self._drafts[-1]

    def replace(self, path: Path, text: str) -> None:
        """Writes a small file, so that a crash leaves the old text or the new."""
        draft = self.new_draft()
        draft.write_text(text)
        sync(draft)
        os.replace(draft, path)

    def discard_drafts(self) -> None:
        while self._drafts:
            with suppress(OSError):  # it must not hide the error that led here
                self._drafts.pop().unlink()

    def branch(self) -> Directory:
        """For a copy of the writer. Once there are items, the names here are the original's."""
        folder = f"copy-{os.urandom(4).hex()}" if self._is_prepared else ""
        twin = Directory(self.path / folder, self._is_reused)
        twin._is_prepared = self._is_prepared
        return twin

    def name_for(self, stem: str, suffix: str) -> str:
        """The file's usual name, unless an earlier result keeps that file from being replaced."""
        name, number = f"{stem}.{suffix}", 1
        while name in self._ours and _is_locked(self.path / name):
            number += 1
            name = f"{stem}.{number}.{suffix}"
        return name

    def publish(self, drafts: Mapping[str, Path]) -> None:
        """Gives the drafts their names, the manifest last. New names are given up on a failure."""
        for draft in drafts.values():
            sync(draft)
        claimed = []
        try:
            for name, draft in drafts.items():
                self._require_free(name)
                self._ours[name] = [*self._ours.get(name, ()), draft.stat()]
                if not (self.path / name).exists():
                    claimed.append(self.path / name)
                    try:
                        claimed[-1].touch(exist_ok=False)  # a rename would replace another's file
                    except FileExistsError:
                        raise taken(claimed.pop()) from None
            for name, draft in drafts.items():
                os.replace(draft, self.path / name)
                del self._ours[name][:-1]
        except BaseException:
            for path in claimed:
                with suppress(OSError):
                    path.unlink()
            raise


def _is_locked(path: Path) -> bool:
    """Whether the file is mapped on a system, such as Windows, that then cannot replace it."""
    try:
        os.replace(path, path)
    except OSError as error:
        return isinstance(error, PermissionError)
    return False
