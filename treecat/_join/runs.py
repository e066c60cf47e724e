"""Runs: stretches of an array column's pieces that lie in a buffer."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from mmap import PAGESIZE
from typing import Any, NamedTuple

import numpy as np

from .._array import Layout
from .._backend import Shape
from .._storage.buffer import ByteBuffer
from .padding import Assembly

SLAB_BYTES = 4 * 2**20  # moved at once, so that little is held twice
MAPPED_BYTES = 16 * 2**20  # of a file that is being written, after which it is unloaded


class Run(NamedTuple):
    """One piece or, along the first axis, any number of like pieces back to back."""

    buffer: ByteBuffer
    start: int
    shape: Shape
    bits: np.dtype[Any]
    dtype: Any
    layout: Layout

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.bits.itemsize

    @property
    def stop(self) -> int:
        return self.start + self.shape[0] * self.row_bytes

    def with_rows(self, rows: int) -> Run:
        return self._replace(shape=(rows, *self.shape[1:]))

    def is_continued_by(self, other: Run) -> bool:
        is_alike = self.shape[1:] == other.shape[1:] and self.dtype == other.dtype
        is_next = self.buffer is other.buffer and self.stop == other.start
        return is_next and is_alike and self.layout[:2] == other.layout[:2]

    def view(self, data: Any) -> Any:
        """Bytes of whole rows as an array."""
        shape, axes = (
            (len(data) // self.row_bytes if len(data) else self.shape[0], *self.shape[1:]),
            self.layout.axes,
        )
        if axes is None:
            return data.view(self.bits).reshape(shape)
        return (
            data.view(self.bits).reshape([shape[axis] for axis in axes]).transpose(np.argsort(axes))
        )

    def read(self, first: int, last: int) -> Any:
        size = self.row_bytes
        return self.view(self.buffer.read(self.start + first * size, self.start + last * size))

    def slabs(self, rows: range, most_rows: int) -> Iterator[tuple[int, int]]:
        """The run's part of `rows`, in stretches, the last first."""
        step = (
            min(max(SLAB_BYTES // self.row_bytes, 1), most_rows)
            if self.row_bytes
            else self.shape[0]
        )
        stops = range(min(rows.stop, self.shape[0]), rows.start, -max(step, 1))
        return ((max(stop - step, rows.start), stop) for stop in stops)


def assemble(
    runs: Sequence[Run],
    assembly: Assembly,
    read: Callable[[Run, int, int], Any],
    releases: bool = False,
    unload: Callable[[], None] | None = None,
    is_scattered: bool = False,
) -> None:
    """Copies the runs into the target, the last first, so that their buffer can shrink.

    `unload` takes a target that is a file out of memory.
    """
    axis, rows = assembly.axis, len(assembly.target)
    pages = MAPPED_BYTES // PAGESIZE
    # Along another axis, each piece touches a page in every row, so the rows are done in bands.
    band_rows = pages if axis and unload else max(rows, 1)
    ends = list(accumulate(run.shape[axis] for run in runs))
    touched = 0
    for band in range(0, rows, band_rows):
        for run, end in zip(reversed(runs), reversed(ends)):
            for first, last in run.slabs(range(band, band + band_rows), pages if unload else rows):
                values = read(run, first, last)
                assembly.put(values, end - run.shape[axis], run.shape, first)
                if releases:
                    run.buffer.release(run.start + first * run.row_bytes)
                touched += values.nbytes + is_scattered * (last - first) * PAGESIZE
                if unload and touched >= MAPPED_BYTES:
                    unload()
                    touched = 0
