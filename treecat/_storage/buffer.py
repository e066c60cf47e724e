"""Bytes of unknown total size, kept so that they become an array without a second copy."""

import io
import mmap
import sys
import weakref
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Protocol

import numpy as np
import numpy.typing as npt

from .._memory import map_bytes

Bytes = npt.NDArray[np.uint8]

HEAP_BYTES = 32 * 2**20  # up to here malloc reuses memory, which is faster than fresh pages
WRITE_BYTES = 128 * 1024  # smaller writes to a store are gathered to this size
_POPULATE_WRITE = 23  # Linux 5.14; an older kernel refuses it, and pages come one by one


def as_bytes(values: Any) -> Bytes:
    """An array's bytes in row order, as a view if it is in that order."""
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8)


def write_all(file: IO[bytes], position: int, data: Any) -> None:
    rest = memoryview(data)
    file.seek(position)
    while len(rest):  # an unbuffered write may stop short
        rest = rest[file.write(rest) :]


def read_all(file: io.RawIOBase, position: int, target: memoryview) -> None:
    file.seek(position)
    while len(target):  # an unbuffered read may stop short
        count = file.readinto(target)
        if not count:
            raise EOFError("A file is shorter than what was written to it.")
        target = target[count:]


class Store(Protocol):
    def write(self, position: int, data: Any) -> None: ...
    def read(self, start: int, stop: int) -> Bytes: ...


class MappedMemory:
    """Anonymous memory, which Linux grows and shrinks by moving pages and not their contents."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE)

    def write(self, position: int, data: Any) -> None:
        end = position + len(data)
        if end > len(self._memory):
            try:
                self._memory.resize(5 * end // 4)  # free until it is touched
            except BufferError:  # a traceback holds a view
                larger = mmap.mmap(-1, 5 * end // 4, mmap.MAP_PRIVATE)
                larger[:position] = memoryview(self._memory)[:position]
                self._memory = larger
        with suppress(OSError):
            margin = position % mmap.PAGESIZE
            self._memory.madvise(_POPULATE_WRITE, position - margin, len(data) + margin)
        self._memory[position:end] = data

    def read(self, start: int, stop: int) -> Bytes:
        return np.frombuffer(self._memory, np.uint8, stop - start, start)

    def release(self, start: int) -> None:
        first_page = start + -start % mmap.PAGESIZE
        if first_page < len(self._memory):
            self._memory.madvise(mmap.MADV_DONTNEED, first_page)


class NamedFile:
    """Opened for each use: a tree may have more leaves than a process may have open files."""

    def __init__(self, path: Path, offset: int = 0) -> None:
        self.path, self._offset = path, offset

    def write(self, position: int, data: Any) -> None:
        with open(self.path, "r+b", buffering=0) as file:
            write_all(file, self._offset + position, data)

    def read(self, start: int, stop: int) -> Bytes:
        data = np.empty(stop - start, np.uint8)
        with open(self.path, "rb", buffering=0) as file:
            read_all(file, self._offset + start, data.data)
        return data


class ScratchFile:
    """A file without a name. What is read shares its pages until somebody writes to them."""

    def __init__(self, directory: Path | None = None) -> None:
        import tempfile  # slow to import, and rarely needed

        self._file = tempfile.TemporaryFile(buffering=0, dir=directory, suffix=".partial")  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def write(self, position: int, data: Any) -> None:
        write_all(self._file, position, data)

    def read(self, start: int, stop: int) -> Bytes:
        margin = start % mmap.ALLOCATIONGRANULARITY
        memory = map_bytes(self._file, stop - start + margin, "c", start - margin)
        return np.frombuffer(memory, np.uint8)[margin:]


class ByteBuffer:
    """The latest bytes are in a bytearray, and all before them in a store.

    Bytes that have been appended can be read at any moment, also by a signal handler that has
    interrupted `append`. That is why the state is one attribute.
    """

    def __init__(
        self,
        store: Store | None = None,
    ) -> None:
        self._state = store, 0, bytearray()
        self._limit = WRITE_BYTES if store else HEAP_BYTES
        if store is None and sys.platform != "linux":
            self._limit = sys.maxsize

    @property
    def store(self) -> Store | None:
        return self._state[0]

    @property
    def size(self) -> int:
        return self._state[1] + len(self._state[2])

    def append(self, values: Any) -> None:
        nbytes, tail = values.nbytes, self._state[2]
        if len(tail) + nbytes < self._limit:
            tail.extend(values if values.flags.c_contiguous else values.tobytes())
        elif nbytes:
            store, size = self.flush()
            store.write(size, as_bytes(values).data)
            self._state = store, size + nbytes, bytearray()

    def flush(self) -> tuple[Store, int]:
        store, size, tail = self._state
        store = store or MappedMemory()
        if tail:
            store.write(size, tail)
        self._state, self._limit = (
            (store, size + len(tail), bytearray()),
            min(self._limit, WRITE_BYTES),
        )
        return store, size + len(tail)

    def read(self, start: int, stop: int) -> Bytes:
        """A view of the store, or a copy. A view of the bytearray would stop it from growing."""
        store, size, tail = self._state
        latest = np.frombuffer(tail[max(start - size, 0) : max(stop - size, 0)], np.uint8)
        if store is None or start >= min(stop, size):
            return latest
        stored = store.read(start, min(stop, size))
        return np.concatenate([stored, latest]) if len(latest) else stored

    def truncate(self, length: int) -> None:
        store, size, tail = self._state
        if length < size + len(tail):
            self._state = store, min(size, length), tail[: max(length - size, 0)]

    def release(self, start: int) -> None:
        """Gives up the bytes from `start` on, where that frees memory."""
        if isinstance(self.store, MappedMemory):
            self.store.release(start)

    def hand_over(self) -> Bytes:
        """All the bytes, with no copy. Nothing may be appended afterwards."""
        if self.store is None:
            return np.frombuffer(self._state[2], np.uint8)
        store, size = self.flush()
        self.release(size)
        return store.read(0, size)

    def move_to_scratch_file(self) -> None:
        """For large results that must not change with the buffer, and should not double it."""
        if isinstance(self.store, MappedMemory):
            memory, size = self.flush()
            with suppress(OSError):  # without room there, the result is a copy
                file = ScratchFile()
                file.write(0, memory.read(0, size).data)
                self._state = file, size, bytearray()
        elif self.store is not None:
            self.flush()
