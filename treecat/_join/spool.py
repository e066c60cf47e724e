"""Bytes of unknown total size, kept so that they become an array without a second copy."""

import mmap
import os
import sys
import time
import weakref
from contextlib import suppress
from typing import IO, Any

import numpy as np

from .._leaves.array import Bytes
from .._leaves.memory import HUGE_PAGE, SMALL_PAGES_SECONDS, copy_into

_SMALL_BYTES = 4 * 2**20  # up to here a spool is a bytearray, and a copy of it costs little
_BUFFER_BYTES = 128 * 1024  # after that, smaller writes are gathered to this size
_RETRY_SHARE = 0.1  # of the time spent on small pages, which goes into trying huge ones again


class Spool:
    """A bytearray. Subclasses move all but the latest bytes to a store that suits large sizes."""

    def __init__(self, limit: int = sys.maxsize) -> None:
        self.size = 0
        self._stored = 0
        self._buffer = bytearray()
        self._limit = limit

    def write(self, data: Any, nbytes: int) -> None:
        if self.size - self._stored + nbytes < self._limit:
            self._buffer.extend(data)
        else:
            self.flush()
            self._store(data, nbytes)
            self._stored += nbytes
        self.size += nbytes

    def flush(self) -> None:
        self._limit = _BUFFER_BYTES
        if self._buffer:
            self._store(self._buffer, len(self._buffer))
        self._stored, self._buffer = self.size, bytearray()

    def _store(self, data: Any, nbytes: int) -> None:
        raise NotImplementedError

    def truncate(self, size: int) -> None:
        self._stored = min(self._stored, size)
        self._buffer = self._buffer[: size - self._stored]
        self.size = size

    def view(self) -> Bytes:
        """The bytes themselves. Nothing may be written while the view lives."""
        if not self._stored:
            return np.frombuffer(self._buffer, np.uint8)
        self.flush()
        return self._view_stored(self.size)

    def _view_stored(self, size: int) -> Bytes:
        raise NotImplementedError

    def snapshot(self) -> Bytes:
        """The bytes so far, apart from the spool: neither sees a later write to the other."""
        return self.view().copy()

    def release(self, size: int) -> None:
        """Gives up the bytes from `size` on, if that frees memory."""


class MappedSpool(Spool):
    """Anonymous memory, which Linux grows and shrinks by moving pages and not their contents."""

    def __init__(self) -> None:
        super().__init__(_SMALL_BYTES)
        self._memory: mmap.mmap | None = None
        self._lead = SMALL_PAGES_SECONDS  # the time that huge pages have saved so far

    def _store(self, data: Any, nbytes: int) -> None:
        end = self._stored + nbytes
        if self._memory is None:
            self._memory = mmap.mmap(-1, HUGE_PAGE, mmap.MAP_PRIVATE)
        if end > len(self._memory):
            self._memory.resize(HUGE_PAGE * (5 * end // 4 // HUGE_PAGE + 1))  # free until touched
        with suppress(OSError):  # the kernel may have no huge pages
            self._memory.madvise(mmap.MADV_HUGEPAGE if self._lead > 0 else mmap.MADV_NOHUGEPAGE)
        began = time.perf_counter()
        copy_into(self._view_stored(end)[self._stored :], np.frombuffer(data, np.uint8))
        spent, usual = time.perf_counter() - began, nbytes / HUGE_PAGE * SMALL_PAGES_SECONDS
        self._lead += usual - spent if self._lead > 0 else _RETRY_SHARE * spent

    def _view_stored(self, size: int) -> Bytes:
        assert self._memory is not None
        return np.frombuffer(self._memory, np.uint8, size)

    def release(self, size: int) -> None:
        if self._memory is not None:
            first_page = size + -size % mmap.PAGESIZE
            if first_page < len(self._memory):
                self._memory.madvise(mmap.MADV_DONTNEED, first_page)


class FileSpool(Spool):
    """A file, after `offset` bytes of room for a header."""

    def __init__(self, file: IO[bytes] | None, offset: int = 0, limit: int = _BUFFER_BYTES) -> None:
        super().__init__(limit)
        self.file: Any = None
        self.offset = offset
        if file is not None:
            self._own(file)

    def _own(self, file: IO[bytes]) -> None:
        self.file = file
        weakref.finalize(self, file.close)

    def _store(self, data: Any, nbytes: int) -> None:
        self.write_at(self.offset + self._stored, data)

    def write_at(self, position: int, data: Any) -> None:
        rest = np.frombuffer(data, np.uint8)
        self.file.seek(position)
        while len(rest):  # an unbuffered write may stop short
            rest = rest[self.file.write(rest) :]

    def _view_stored(self, size: int) -> Bytes:
        return np.frombuffer(self.map(mmap.ACCESS_COPY), np.uint8, size, self.offset)

    def map(self, access: int) -> mmap.mmap:
        return mmap.mmap(self.file.fileno(), self.offset + self.size, access=access)


class CopyOnWriteSpool(FileSpool):
    """A Linux file in memory. A snapshot shares its pages until somebody writes to them."""

    def __init__(self) -> None:
        super().__init__(None, limit=4 * _SMALL_BYTES)  # later: each takes a file descriptor
        self._owner = 0

    def _store(self, data: Any, nbytes: int) -> None:
        if self._owner != os.getpid():  # no file yet, or one that a fork shares with its parent
            inherited = self.file
            self._own(open(os.memfd_create("treecat"), "r+b", buffering=0))  # noqa: SIM115
            self._owner = os.getpid()
            if inherited is not None:
                with inherited, mmap.mmap(inherited.fileno(), 0) as memory:
                    self.write_at(0, np.frombuffer(memory, np.uint8, self._stored))
        super()._store(data, nbytes)

    def snapshot(self) -> Bytes:
        return self.view() if self._stored else super().snapshot()


def memory_spool(snapshots: bool) -> Spool:
    if sys.platform != "linux":
        return Spool()
    return CopyOnWriteSpool() if snapshots else MappedSpool()


def fresh_bytes(nbytes: int) -> Bytes:
    """Zeros that take memory only as they are written, a small page at a time."""
    if nbytes < _SMALL_BYTES:
        return np.zeros(nbytes, np.uint8)
    return np.frombuffer(mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY), np.uint8)
