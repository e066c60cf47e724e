"""Stretches of like pieces in a spool, and how they are put together when they differ."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._leaves.array import ArrayKind, Bytes, Shape, count_bytes, padded_region
from .forms import ArrayForm

_SLAB_BYTES = 4 * 2**20  # moved at once, so that little is held twice


class Run(NamedTuple):
    """Units of one shape and dtype, back to back. A unit is a row, or along other axes a piece."""

    signature: Any
    dtype: Any
    unit: Shape
    axes: Shape | None  # the order of the axes in memory, if it is not their own
    offset: int
    repeats: int = 1

    @property
    def unit_bytes(self) -> int:
        return count_bytes(self.unit, self.dtype)

    def part(self, start: int, stop: int) -> "Run":
        return self._replace(offset=self.offset + start * self.unit_bytes, repeats=stop - start)

    def data(self, spooled: Bytes) -> Bytes:
        return spooled[self.offset : self.offset + self.repeats * self.unit_bytes]

    def pieces(self, kind: ArrayKind, spooled: Bytes, axis: int) -> list[Any]:
        """The run as arrays of its library, which are views of the spool."""
        if axis and self.repeats > 1:
            units = (self.part(at, at + 1) for at in range(self.repeats))
            return [piece for unit in units for piece in unit.pieces(kind, spooled, axis)]
        shape = (self.repeats * self.unit[0], *self.unit[1:])
        return [kind.from_raw(self.data(spooled), self.signature, shape, self.axes)]

    def slabs_from_the_end(self) -> Iterator["Run"]:
        step = max(_SLAB_BYTES // max(self.unit_bytes, 1), 1)
        if step >= self.repeats:
            return iter((self,))
        return (self.part(max(stop - step, 0), stop) for stop in range(self.repeats, 0, -step))


def as_bits(data: Any, itemsize: int, shape: Shape, axes: Shape | None = None) -> Any:
    """Bytes as a NumPy array of opaque items: copying needs no library's idea of the dtype."""
    items = np.frombuffer(data, f"u{itemsize}" if itemsize in (1, 2, 4, 8) else f"V{itemsize}")
    if axes is None:
        return items.reshape(shape)
    return items.reshape([shape[axis] for axis in axes]).transpose(np.argsort(axes))


class Assembly:
    """The result that runs make together."""

    def __init__(self, form: ArrayForm, runs: Sequence[Run]) -> None:
        self._form = form
        self._runs = runs
        self.dtype = form.dtypes.common
        self.signature = form.kind.signature_with(self.dtype, [run.signature for run in runs])
        self.shape = form.joined_shape(sum(run.repeats * run.unit[form.axis] for run in runs))
        self.nbytes = count_bytes(self.shape, self.dtype)
        orders = {run.axes for run in runs if run.unit_bytes}
        self.axes = orders.pop() if len(orders) == 1 else None

    def is_laid_out(self) -> bool:
        """Whether the spool's bytes are the result's already."""
        full = [run for run in self._runs if run.unit[self._form.axis]]
        return not full or (
            len(full) == 1
            and (self._form.axis == 0 or full[0].repeats == 1)
            and full[0].dtype == self.dtype
            and full[0].repeats * full[0].unit_bytes == self.nbytes
        )

    def fill(self) -> bytes:
        """One item of padding."""
        form, blank = self._form, np.zeros(self.dtype.itemsize, np.uint8)
        if not form.ragged:
            return blank.tobytes()
        form.require_fill()
        like = form.kind.from_raw(blank, self.signature, (1,))
        return bytes(self._bytes_of(form.kind.full((1,), form.options.fill, like)))

    def _bytes_of(self, array: Any) -> Any:
        raw = self._form.kind.raw(array)
        assert raw is not None
        return raw[2]

    def write(
        self,
        spooled: Bytes,
        target: Bytes,
        done_with: Callable[[int], object],
        fill: bytes | None = None,
        band: slice = slice(None),
    ) -> None:
        """Copies the runs into `target`, the last first, and reports each offset that it passes.

        `fill` is for a target that does not hold the padding yet. With `band`, only that part of
        each unit's first axis is copied.
        """
        axis, itemsize = self._form.axis, self.dtype.itemsize
        result = as_bits(target, itemsize, self.shape, self.axes)
        end = self.shape[axis]
        for run in reversed(self._runs):
            for slab in run.slabs_from_the_end():
                length = slab.repeats * run.unit[axis]
                rows = result[(*(slice(None),) * axis, slice(end - length, end))]
                end -= length
                if fill and rows.size > slab.repeats * math.prod(run.unit):
                    rows[...] = as_bits(fill, itemsize, ())
                if run.unit_bytes:
                    region = padded_region(rows.shape, run.unit, self._form.options.side)
                    region[axis] = slice(None)
                    divided = (*run.unit[:axis], slab.repeats, *run.unit[axis:])
                    place = rows[tuple(region)].reshape(divided)  # dividing an axis never copies
                    place[band] = self._units(slab, spooled, axis)[band]
                done_with(slab.offset)

    def _units(self, slab: Run, spooled: Bytes, axis: int) -> Any:
        """The slab in the result's dtype, with its units along a new axis at `axis`."""
        kind, data, itemsize = self._form.kind, slab.data(spooled), self.dtype.itemsize
        if slab.dtype != self.dtype:
            flat = kind.from_raw(data, slab.signature, (len(data) // slab.dtype.itemsize,))
            data = self._bytes_of(kind.astype(flat, self.dtype))
        axes = slab.axes and (0, *(position + 1 for position in slab.axes))
        units = as_bits(data, itemsize, (slab.repeats, *slab.unit), axes)
        return np.moveaxis(units, 0, axis) if axis else units
