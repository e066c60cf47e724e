"""A job's finished batches, kept so that it can be resumed.

Each writer has a log with a line for each batch, and a file for each array leaf. That file becomes
the result's if it holds just the result. Lines and bytes have checksums, so that whatever a crash
has torn is computed again.
"""

import json
import os
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from xxhash import xxh3_64_hexdigest

from .._array import Host
from .._backend import Backend
from .._errors import Fault
from .buffer import ByteBuffer, Bytes, NamedFile, as_bytes
from .decoding import DAMAGE, Decoder
from .directory import MANIFEST, UNFINISHED, Directory, sync, taken
from .encoding import Encoder
from .manifest import append_aligned, inside, read_manifest
from .npy import HEADER_BYTES

FORMAT_VERSION = 1
_JOB = "job.json"
_RENAMES = "renames.json"  # once this exists, the result is complete and only lacks its names


class Journal(Directory, Encoder, Decoder):
    """The directory of a `map_batches` job. Writer 0 opens and closes it for all writers."""

    keeps_journal = True

    def __init__(self, path: str | os.PathLike[str], writer: int = 0) -> None:
        Directory.__init__(self, path)
        Encoder.__init__(self)
        Decoder.__init__(self, True, self.classes)
        self.finished: dict[int, tuple[Path, int]] = {}  # the place of each batch's line
        self._folder = self._drafts_path = self.path / UNFINISHED
        self._writer = writer
        self._ends: dict[str, int] = {}  # of the bytes that lines refer to, in each file
        self._written: dict[str, int] = {}  # the same for the line that is being made
        self._buffers: dict[str, ByteBuffer] = {}
        self._resources = ExitStack()
        self._log: Any = None
        self._is_locked = False

    def __enter__(self) -> Journal:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self.discard_drafts()
        self._resources.close()
        if self._is_locked and not self._writer:
            has_work = any(log.stat().st_size for log in self._folder.glob("*.log"))
            if self.is_finished or not has_work:
                shutil.rmtree(self._folder, ignore_errors=True)

    @property
    def is_finished(self) -> bool:
        return (self.path / MANIFEST).exists() and not (self._folder / _RENAMES).exists()

    def lock(self, resume: bool) -> None:
        if not resume:
            if self.is_finished:
                raise FileExistsError(
                    f"{self.path} holds a finished result. Pass resume=True to get it, "
                    "or use another directory."
                )
            if (self._folder / _JOB).exists():
                raise FileExistsError(
                    f"{self.path} holds an unfinished job. Pass resume=True to go on with it, "
                    "or use another directory."
                )
        self._folder.mkdir(parents=True, exist_ok=True)
        try:
            self._resources.enter_context(
                FileLock(self._folder / f"{self._writer}.lock", timeout=0)
            )
        except Timeout:
            raise FileExistsError(f"{self.path} is in use: another job is writing to it.") from None
        self._is_locked = True

    def join(self) -> None:
        """For a writer other than the first, once that has begun the job."""
        if not (self._folder / _JOB).exists():
            raise FileNotFoundError(
                f"{self.path} is not the directory that the first rank writes to. "
                "Use one on a file system that all ranks share."
            )
        self.lock(resume=True)

    def begin(self, job: Mapping[str, str]) -> None:
        """Starts the job, or makes sure that the directory holds this one."""
        self.job = dict(job)
        if (self._folder / _RENAMES).exists():
            self._rename()
        for draft in self._folder.glob(".*.partial"):
            draft.unlink()
        if self.is_finished:
            stored = read_manifest(self.path)["job"]
        elif (self._folder / _JOB).exists():
            stored = self._read(_JOB)
        else:
            return self._write(_JOB, self.job)
        if not isinstance(stored, dict):
            raise FileExistsError(f"{self.path} holds a result that map_batches did not write.")
        for part, fingerprint in job.items():
            if stored.get(part) != fingerprint:
                raise ValueError(
                    f"{self.path} holds a job with other {part}. Pass the same data, batches and "
                    "options as in the first run, or use another directory."
                )
        return None

    def _read(self, name: str) -> Any:
        try:
            stored = json.loads((self._folder / name).read_bytes())
            version, contents = stored["version"], stored["contents"]
        except DAMAGE as error:
            raise ValueError(f"{self._folder / name} is damaged, or was edited.") from error
        if version != FORMAT_VERSION:
            raise ValueError(f"{self._folder} has format version {version!r:.20}. Upgrade treecat.")
        return contents

    def _write(self, name: str, contents: Any) -> None:
        draft = self.new_draft()
        draft.write_text(json.dumps({"version": FORMAT_VERSION, "contents": contents}))
        sync(draft)
        os.replace(draft, self._folder / name)

    # Finished batches

    def scan(self) -> None:
        """Finds the batches whose line and files are complete."""
        sizes = {
            file.name: file.stat().st_size - HEADER_BYTES for file in self._folder.glob("*.bin")
        }
        for log in sorted(self._folder.glob("*.log")):
            with open(log, "rb") as lines:
                position = 0
                for line in lines:
                    record = _parsed(line)
                    if record and all(sizes.get(f, -1) >= end for f, end in record["ends"].items()):
                        self.finished[record["batch"]] = log, position
                        for name, end in record["ends"].items():
                            self._ends[name] = max(self._ends.get(name, 0), end)
                    position += len(line)

    def replay(self, number: int) -> tuple[Any, Any] | None:
        """A finished batch's output and its rows. None if it must be computed again."""
        self.located.clear()
        if number not in self.finished:
            return None
        log, position = self.finished[number]
        with open(log, "rb") as lines:
            lines.seek(position)
            record = _parsed(lines.readline())
        try:
            return self.decode(record["tree"]), record["rows"]
        except (Fault, *DAMAGE):  # a Fault for a class that only running `fn` will bring
            self.located.clear()
            return None

    def record(self, number: int, rows: int | None, tree: Any) -> None:
        """Adds an output that this journal has encoded."""
        ends, self._written = self._written, {}
        is_complete, self.has_lost_values = not self.has_lost_values, False
        if is_complete:
            if self._log is None:
                log = open(self._folder / f"{self._writer}.log", "ab", buffering=0)  # noqa: SIM115
                self._log = self._resources.enter_context(log)
            body = json.dumps({"batch": number, "rows": rows, "ends": ends, "tree": tree}).encode()
            # The line break comes first, in case the last line was torn.
            line = memoryview(b"\n%s %s" % (xxh3_64_hexdigest(body).encode(), body))
            while line:
                line = line[self._log.write(line) :]

    def _buffer(self, name: str) -> ByteBuffer:
        if name not in self._buffers:
            file = NamedFile(inside(self._folder, name), HEADER_BYTES)
            self._buffers[name] = ByteBuffer(file, self._ends.get(name, 0), gathers=False)
        return self._buffers[name]

    def buffer_for(self, position: int | str) -> ByteBuffer:
        name = f"{self._writer}-{position}.bin"
        if name not in self._buffers or not (self._folder / name).exists():
            (self._folder / name).touch()
        return self._buffer(name)

    def _place(self, buffer: ByteBuffer, start: int, data: Any) -> Any:
        name = buffer.store.path.name  # type: ignore[union-attr]
        if len(data):
            self._written[name] = max(self._written.get(name, 0), start + len(data))
        return {"file": name, "start": start, "size": len(data), "hash": xxh3_64_hexdigest(data)}

    def appended(self, backend: Backend, host: Host, buffer: ByteBuffer, start: int) -> Any:
        """Encodes an array that is in one of our files already."""
        return self.array(backend, host, self._place(buffer, start, as_bytes(host[0]).data))

    def put(self, data: Any, suffix: str, stem: str | None) -> Any:
        buffer = self.buffer_for("other")
        return self._place(buffer, append_aligned(buffer, data)[0], data)

    def get(self, place: Any) -> Bytes:
        data = self._buffer(place["file"]).read(place["start"], place["start"] + place["size"])
        if xxh3_64_hexdigest(data.data) != place["hash"]:
            raise ValueError("The bytes were torn.")
        return data

    def _decode_array(self, parts: Any) -> Any:
        array, place = super()._decode_array(parts), parts["at"]
        self.located[id(array)] = (
            array,
            self._buffer(place["file"]),
            place["start"],
        )  # it keeps its id
        return array

    # The result

    def publish(self, drafts: Mapping[str, Path]) -> None:
        for name, draft in drafts.items():
            self._require_free(name)
            sync(draft)
        self._drafts.clear()  # from here on, a crash must find them
        self._write(_RENAMES, {name: draft.name for name, draft in drafts.items()})
        self._rename()

    def _rename(self) -> None:
        try:
            renames = [
                (inside(self._folder, a), inside(self.path, b))
                for b, a in self._read(_RENAMES).items()
            ]
        except AttributeError as error:
            raise ValueError(f"{self._folder / _RENAMES} is damaged, or was edited.") from error
        for draft, path in renames:
            if draft.exists():
                if os.path.lexists(path):
                    raise taken(path)
                os.replace(draft, path)
        (self._folder / _RENAMES).unlink()


def _parsed(line: bytes) -> Any:
    checksum, _, body = line.rstrip(b"\n").partition(b" ")
    return json.loads(body) if checksum == xxh3_64_hexdigest(body).encode() else None
