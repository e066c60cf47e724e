"""Rows of different lengths, from which any selection is padded into one array."""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import pairwise, zip_longest
from typing import Any

import numpy as np

from .._array import ArrayBackend, Host
from .._backend import LeafOptions, Ragged, RowNumbers
from .._backends.numpy import NUMPY
from .._backends.python import ROWS
from .._backends.registry import backend_for, backend_named
from .._errors import Fault
from .._lengths import are_equal, axis_sizes, edges_of, shape_of, stretches
from .._tree.options import DEFAULTS
from .array_checks import EMPTY, CheckedArrays, require_fill
from .padding import fill_bits, padded
from .plan import JoinPlan

_LONG_ROW_BYTES = 4096  # from here on, a slice for each row beats an index for each part of it
_TILE_BYTES = 256
_PLAN = JoinPlan(DEFAULTS)


class PaddedRows:
    """A batch has its rows along the first axis, and their entries along the second."""

    is_thread_safe = False
    gives_numpy_numbers = False  # whether each batch is a plain NumPy array of numbers

    def __init__(self, lengths: RowNumbers, library: str, options: LeafOptions) -> None:
        self.lengths, self.library, self.options = lengths, library, options

    def batch(self, rows: RowNumbers, width: int) -> Any:
        """It owns its memory."""
        raise NotImplementedError

    def batches(self, rows: RowNumbers, sizes: RowNumbers, widths: RowNumbers) -> Iterator[Any]:
        """For each size and width, a batch of that many of the rows."""
        parts = (rows[start:stop] for start, stop in pairwise(edges_of(sizes).tolist()))
        return map(self.batch, parts, widths.tolist())

    def all(self, width: int = 0) -> Any:
        return self.batch(np.arange(len(self.lengths)), int(self.lengths.max(initial=width)))

    def for_epochs(self) -> PaddedRows:
        """The same rows, in the form that gives many batches soonest."""
        return self

    def sizes(self) -> list[RowNumbers]:
        """Each row's size along each of its axes. The first are the lengths."""
        raise NotImplementedError

    def contents(self) -> Any:
        """All its rows: a `Ragged` of their bits, or a list of arrays."""
        raise NotImplementedError

    def require_fill(self) -> None:
        """For rows that will need padding."""


class PackedRows(PaddedRows):
    """Rows in main memory, back to back. With `like`, the values are the bits of such arrays."""

    def __init__(self, rows: Ragged, options: LeafOptions, like: Host | None = None) -> None:
        super().__init__(rows.lengths, rows.library, options)
        values, inner = rows.values, list(rows.inner)
        while inner and are_equal(inner[-1]):  # such as offset pairs, or frames of features
            lengths = inner.pop()
            values = values.reshape(len(lengths), lengths.max(initial=0), *values.shape[1:])
        self._values, self._like = values, like
        self._levels = [(np.cumsum(each) - each, each) for each in (rows.lengths, *inner)]
        self._are_long = not inner and values.nbytes > _LONG_ROW_BYTES * len(rows.lengths)
        self.is_thread_safe = self._backend.is_thread_safe
        self.gives_numpy_numbers = rows.library == "numpy" and values.dtype.kind in "biufc"
        ndim = values.ndim + len(inner)
        if not ~ndim <= options.axis <= ndim:
            problem = f"has rows with {ndim} axes, so there is no dim={options.axis}"
            raise Fault(problem, "Give it its own, as in dim={<path>: 0}.")
        if inner or not are_equal(rows.lengths):
            self.require_fill()

    @property
    def _backend(self) -> ArrayBackend:
        return backend_named(self.library)  # type: ignore[no-any-return]

    @cached_property
    def fill(self) -> Any:
        require_fill(self._values.dtype if self._like is None else self._like[1], self.options)
        if self._like is None:
            return np.array(self.options.fill, self._values.dtype)
        return fill_bits(self._backend, self._like, self.options.fill)

    def require_fill(self) -> None:
        _ = self.fill

    def sizes(self) -> list[RowNumbers]:
        features = (np.broadcast_to(size, self.lengths.shape) for size in self._values.shape[1:])
        return [*axis_sizes([lengths for _, lengths in self._levels]), *features]

    def contents(self) -> Any:
        inner = tuple(lengths for _, lengths in self._levels[1:])
        return Ragged(self._values, self.lengths, self.library, inner)

    def for_epochs(self) -> PaddedRows:
        if len(self._levels) > 1 or self._are_long or not self._values.size:
            return self
        without_values = copy.copy(self)
        without_values._values = self._values[:0].copy()
        return _TiledRows(without_values, self._values)

    def batch(self, rows: RowNumbers, width: int) -> Any:
        return next(self.as_arrays(iter([self.bits(rows, width)])))

    def as_arrays(self, batches: Iterator[Any]) -> Iterator[Any]:
        """From NumPy arrays with their rows first."""
        if axis := self.options.axis:
            batches = (np.ascontiguousarray(np.moveaxis(batch, 0, axis)) for batch in batches)
        if self._like is not None:
            _, dtype, layout = self._like
            return map(partial(self._backend.from_host, dtype=dtype, layout=layout), batches)
        return batches if self.library == "numpy" else map(self._backend.from_numpy, batches)

    def bits(self, rows: RowNumbers, width: int) -> Any:
        return self._by_row(rows, width) if self._are_long else self._by_entry(rows, width)

    def _by_row(self, rows: RowNumbers, width: int) -> Any:
        starts, lengths = (each[rows].tolist() for each in self._levels[0])
        batch = np.empty((len(rows), width, *self._values.shape[1:]), self._values.dtype)
        for row, start, length in zip(batch, starts, lengths):
            entries, margin = row[:length], row[length:]
            if self.options.side == "left":
                margin, entries = row[: width - length], row[width - length :]
            entries[...] = self._values[start : start + length]
            if length < width:
                margin[...] = self.fill
        return batch

    def _by_entry(self, rows: RowNumbers, width: int) -> Any:
        """Level by level: the entries that the rows hold, and their places in the flat batch."""
        shape, entries, places = [len(rows)], rows, np.arange(len(rows))
        for depth, (all_starts, all_lengths) in enumerate(self._levels):
            starts, lengths = all_starts[entries], all_lengths[entries]
            shape.append(int(lengths.max(initial=0)) if depth else width)
            firsts = places * shape[-1] + (shape[-1] - lengths) * (self.options.side == "left")
            entries, places = stretches(starts, lengths), stretches(firsts, lengths)
        batch = values = self._values.take(entries, 0)
        if len(values) < math.prod(shape):
            batch = np.full((math.prod(shape), *values.shape[1:]), self.fill)
            batch[places] = values
        return batch.reshape(*shape, *values.shape[1:])


class _TiledRows(PaddedRows):
    """Short rows, each padded once to whole tiles. A batch is then one gather of tiles."""

    def __init__(self, packed: PackedRows, values: Any) -> None:
        super().__init__(packed.lengths, packed.library, packed.options)
        self._packed, self.is_thread_safe = packed, packed.is_thread_safe
        self.gives_numpy_numbers = packed.gives_numpy_numbers
        self._is_left = self.options.side == "left"
        # A power of two, as widths tend to be, and at most half of a usual row.
        most = min(_TILE_BYTES // values[:1].nbytes, len(values) // len(self.lengths) // 2)
        self._size = 1 << max(most, 1).bit_length() - 1
        self._counts = -(-self.lengths // self._size)
        self._firsts = np.cumsum(self._counts) - self._counts
        tile_count = self._counts.sum() + 1  # the last is all padding
        entries = np.zeros((tile_count * self._size, *values.shape[1:]), values.dtype)
        with suppress(Fault):  # it is raised if a batch needs the fill
            entries[...] = packed.fill
        entries[self._is_entry()] = values
        self._tiles = entries.reshape(tile_count, self._size, *values.shape[1:])

    def _is_entry(self) -> Any:
        margins = self._counts * self._size - self.lengths
        runs = np.column_stack([margins, self.lengths][:: 1 if self._is_left else -1])
        kinds = np.resize([not self._is_left, self._is_left], runs.size)
        return np.append(kinds.repeat(runs.ravel()), [False] * self._size)

    def sizes(self) -> list[RowNumbers]:
        return self._packed.sizes()

    def contents(self) -> Any:
        entries = self._tiles.reshape(-1, *self._tiles.shape[2:])
        return self._packed.contents()._replace(values=entries[self._is_entry()])

    def batches(self, rows: RowNumbers, sizes: RowNumbers, widths: RowNumbers) -> Iterator[Any]:
        return self._packed.as_arrays(self._bits(rows, sizes, widths))

    def _bits(self, rows: RowNumbers, sizes: RowNumbers, widths: RowNumbers) -> Iterator[Any]:
        if (self.lengths[rows] < widths.repeat(sizes)).any():
            self._packed.require_fill()
        tiles_across = -(-widths // self._size)
        counts, row_tiles = self._counts[rows], tiles_across.repeat(sizes)
        places = np.cumsum(row_tiles) - (counts if self._is_left else row_tiles)
        index = np.full(row_tiles.sum(), -1)
        index[stretches(places, counts)] = stretches(self._firsts[rows], counts)
        spans = pairwise(edges_of(sizes * tiles_across).tolist())
        entry_shape = self._tiles.shape[2:]
        for (start, stop), size, width in zip(spans, sizes.tolist(), widths.tolist()):
            wide = self._tiles.take(index[start:stop], 0).reshape(size, -1, *entry_shape)
            first = wide.shape[1] - width if self._is_left else 0
            yield np.ascontiguousarray(wide[:, first : first + width])


class StackedRows(PaddedRows):
    """Arrays that cannot be packed: ragged along several axes, on a GPU, or with a gradient."""

    def __init__(self, arrays: list[Any], lengths: RowNumbers, options: LeafOptions) -> None:
        backend = _backend_of(next((x for x in arrays if tuple(x.shape) != EMPTY), arrays[0]))
        super().__init__(lengths, "numpy" if backend.is_handle else backend.library, options)
        self._arrays = arrays

    def sizes(self) -> list[RowNumbers]:
        return row_sizes(self._arrays)

    def contents(self) -> Any:
        return self._arrays

    def batch(self, rows: RowNumbers, width: int) -> Any:
        arrays = ROWS.take(self._arrays, rows, 0)
        arrays = [_backend_of(x).to_numpy(x) if _backend_of(x).is_handle else x for x in arrays]
        longest = int(self.lengths[rows].argmax())
        if self.lengths[rows[longest]] < width:  # the others are then padded to its length
            array, options = arrays[longest], self.options._replace(stack=True)
            require_fill(array.dtype, options)
            arrays[longest] = padded(_backend_of(array), array, (width, *array.shape[1:]), options)
        return join_arrays(arrays, self.options._replace(stack=True))


def row_sizes(rows: Sequence[Any]) -> list[RowNumbers]:
    """Each row's size along each axis. An empty row may have fewer axes."""
    by_axis = zip_longest(*map(shape_of, rows), fillvalue=0)
    return [np.array(sizes, np.int64) for sizes in by_axis]


def _backend_of(array: Any) -> ArrayBackend:
    return backend_for(type(array))  # type: ignore[return-value]


def join_arrays(arrays: Sequence[Any], options: LeafOptions) -> Any:
    backend = _backend_of(arrays[0])
    is_plain = backend is not NUMPY or not arrays[0].dtype.hasobject
    joined = backend.try_concat(arrays, options) if is_plain else None
    if joined is None:
        joined = CheckedArrays(backend, arrays[0], options, _PLAN).join_all(arrays)
    return joined
