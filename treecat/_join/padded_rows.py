"""Rows of different lengths, from which any selection is padded into one array."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np

from .._array import ArrayBackend, Host
from .._backend import LeafOptions, Ragged, RowNumbers
from .._backends.numpy import NUMPY
from .._backends.python import ROWS
from .._backends.registry import backend_for, backend_named, noun
from .._errors import Fault
from .._tree.options import DEFAULTS
from .array_checks import EMPTY, CheckedArrays, require_fill
from .padding import fill_bits, padded
from .plan import JoinPlan
from .ragged import MOST_AXES, SEQUENCES, is_number, pack_numbers

_LONG_ROW_BYTES = 1024  # from here on, a slice for each row beats an index for each entry
_PLAN = JoinPlan(DEFAULTS)


def stretches(starts: RowNumbers, lengths: RowNumbers) -> RowNumbers:
    """Each `range(start, start + length)`, one after another."""
    positions = np.repeat(starts - np.cumsum(lengths) + lengths, lengths)
    positions += np.arange(len(positions))
    return positions


class PaddedRows:
    """A batch has its rows along the first axis, and their entries along the second."""

    lengths: RowNumbers
    library: str
    entry_bytes = 0  # 0 where nothing is gained by padding several batches at once
    is_thread_safe = False

    def __init__(self, lengths: RowNumbers, library: str, options: LeafOptions) -> None:
        self.lengths, self.library, self.options = lengths, library, options

    def batches(self, rows: RowNumbers, sizes: RowNumbers, widths: RowNumbers) -> Iterator[Any]:
        """For each size and width, a batch of that many of the rows. It owns its memory."""
        raise NotImplementedError

    def contents(self) -> Any:
        """All its data, for a fingerprint."""
        raise NotImplementedError

    def require_fill(self) -> None:
        """For rows that will need padding."""

    def batch(self, rows: RowNumbers, width: int) -> Any:
        return next(self.batches(rows, np.array([len(rows)]), np.array([width])))

    def all(self, width: int = 0) -> Any:
        return self.batch(np.arange(len(self.lengths)), int(self.lengths.max(initial=width)))


class PackedRows(PaddedRows):
    """Rows in main memory, back to back. With `like`, the values are the bits of such arrays."""

    def __init__(self, rows: Ragged, options: LeafOptions, like: Host | None = None) -> None:
        super().__init__(rows.lengths, rows.library, options)
        values, inner = rows.values, list(rows.inner)
        while inner and _are_equal(inner[-1]):  # such as offset pairs, or frames of features
            lengths = inner.pop()
            values = values.reshape(len(lengths), lengths.max(initial=0), *values.shape[1:])
        self._values, self._like = values, like
        self._levels = [(np.cumsum(each) - each, each) for each in (rows.lengths, *inner)]
        self.entry_bytes = 0 if inner else max(values[:1].nbytes, 1)
        self.is_thread_safe = self._backend.is_thread_safe
        if not ~values.ndim - len(inner) <= options.axis <= values.ndim + len(inner):
            problem = f"has rows with {values.ndim + len(inner)} axes, so there is no dim="
            raise Fault(f"{problem}{options.axis}", "Give it its own, as in dim={<path>: 0}.")
        if inner or not _are_equal(rows.lengths):
            self.require_fill()

    @property
    def _backend(self) -> ArrayBackend:
        return backend_named(self.library)  # type: ignore[no-any-return]

    @cached_property
    def _fill(self) -> Any:
        require_fill(self._values.dtype if self._like is None else self._like[1], self.options)
        if self._like is None:
            return np.array(self.options.fill, self._values.dtype)
        return fill_bits(self._backend, self._like, self.options.fill)

    def require_fill(self) -> None:
        _ = self._fill

    def contents(self) -> Any:
        values = self._values
        margin = np.zeros((self.lengths.max(initial=0), *values.shape[1:]), values.dtype)
        values = np.concatenate([margin, values, margin])  # as stored jobs know their data
        return values, *(lengths for _, lengths in self._levels), self.library

    def batches(self, rows: RowNumbers, sizes: RowNumbers, widths: RowNumbers) -> Iterator[Any]:
        arrays = self.bits(rows, sizes, widths)
        if self.options.axis:
            arrays = (np.ascontiguousarray(np.moveaxis(x, 0, self.options.axis)) for x in arrays)
        if self._like is not None:
            _, dtype, layout = self._like
            return map(partial(self._backend.from_host, dtype=dtype, layout=layout), arrays)
        return arrays if self.library == "numpy" else map(self._backend.from_numpy, arrays)

    def bits(self, rows: RowNumbers, sizes: RowNumbers, widths: RowNumbers) -> Iterator[Any]:
        if not self.entry_bytes:
            return map(self._nested, _parts(rows, sizes), widths.tolist())
        if self.lengths[rows].sum() * self.entry_bytes >= _LONG_ROW_BYTES * len(rows):
            return map(self._by_row, _parts(rows, sizes), widths.tolist())
        return self._by_entry(rows, sizes, widths)

    def _blank(self, shape: Sequence[int], entries: int) -> Any:
        """An array for this many entries, which holds the fill if they leave any room."""
        array = np.empty((*shape, *self._values.shape[1:]), self._values.dtype)
        if entries < math.prod(shape):
            array[...] = self._fill
        return array

    def _by_entry(self, rows: RowNumbers, sizes: RowNumbers, widths: RowNumbers) -> Iterator[Any]:
        """One gather for all the batches, and one scatter for each."""
        starts, lengths = (each[rows] for each in self._levels[0])
        values, row_widths = self._values.take(stretches(starts, lengths), 0), widths.repeat(sizes)
        row_starts = stretches(np.zeros_like(sizes), sizes) * row_widths
        if self.options.side == "left":
            row_starts += row_widths - lengths
        places, entry_shape = stretches(row_starts, lengths), values.shape[1:]
        edges = np.cumulative_sum(lengths, include_initial=True)[_edges(sizes)].tolist()
        for size, width, (start, stop) in zip(sizes.tolist(), widths.tolist(), pairwise(edges)):
            if stop - start == size * width:
                batch = values[start:stop].copy()
            else:
                batch = self._blank((size * width,), stop - start)
                batch[places[start:stop]] = values[start:stop]
            yield batch.reshape(size, width, *entry_shape)

    def _by_row(self, rows: RowNumbers, width: int) -> Any:
        starts, lengths = (each[rows].tolist() for each in self._levels[0])
        batch, is_left = self._blank((len(rows), width), sum(lengths)), self.options.side == "left"
        for row, start, length in zip(batch, starts, lengths):
            first = width - length if is_left else 0
            row[first : first + length] = self._values[start : start + length]
        return batch

    def _nested(self, rows: RowNumbers, width: int) -> Any:
        """For rows whose entries are ragged too."""
        shape, index, entries = [len(rows)], [np.arange(len(rows))], rows
        for depth, (all_starts, all_lengths) in enumerate(self._levels):
            starts, lengths = all_starts[entries], all_lengths[entries]
            shape.append(int(lengths.max(initial=0)) if depth else width)
            firsts = (shape[-1] - lengths) * (self.options.side == "left")
            index = [*(each.repeat(lengths) for each in index), stretches(firsts, lengths)]
            entries = stretches(starts, lengths)
        batch = self._blank(shape, len(entries))
        batch[tuple(index)] = self._values[entries]
        return batch


class _StackedRows(PaddedRows):
    """Arrays that cannot be packed: ragged along several axes, on a GPU, or with a gradient."""

    def __init__(self, arrays: list[Any], lengths: RowNumbers, options: LeafOptions) -> None:
        backend = _backend_of(next((x for x in arrays if tuple(x.shape) != EMPTY), arrays[0]))
        super().__init__(lengths, "numpy" if backend.is_handle else backend.library, options)
        self._arrays = arrays

    def contents(self) -> Any:
        return self._arrays

    def batches(self, rows: RowNumbers, sizes: RowNumbers, widths: RowNumbers) -> Iterator[Any]:
        return map(self._batch, _parts(rows, sizes), widths.tolist())

    def _batch(self, rows: RowNumbers, width: int) -> Any:
        arrays = ROWS.take(self._arrays, rows, 0)
        arrays = [_backend_of(x).to_numpy(x) if _backend_of(x).is_handle else x for x in arrays]
        longest = int(self.lengths[rows].argmax())
        if self.lengths[rows[longest]] < width:  # the others are then padded to its length
            array, options = arrays[longest], self.options._replace(stack=True)
            require_fill(array.dtype, options)
            arrays[longest] = padded(_backend_of(array), array, (width, *array.shape[1:]), options)
        return _join(arrays, self.options._replace(stack=True))


def _are_equal(lengths: RowNumbers) -> bool:
    return not len(lengths) or bool(lengths.min() == lengths.max())


def _edges(sizes: RowNumbers) -> RowNumbers:
    return np.cumulative_sum(sizes, include_initial=True)


def _parts(rows: RowNumbers, sizes: RowNumbers) -> Iterator[RowNumbers]:
    return (rows[start:stop] for start, stop in pairwise(_edges(sizes).tolist()))


def _backend_of(array: Any) -> ArrayBackend:
    return backend_for(type(array))  # type: ignore[return-value]


def _join(arrays: Sequence[Any], options: LeafOptions) -> Any:
    backend = _backend_of(arrays[0])
    is_plain = backend is not NUMPY or not arrays[0].dtype.hasobject
    joined = backend.try_concat(arrays, options) if is_plain else None
    if joined is None:
        joined = CheckedArrays(backend, arrays[0], options, _PLAN).join_all(arrays)
    return joined


# From rows as users hold them


def _is_array(value: Any) -> bool:
    return isinstance(backend_for(type(value)), ArrayBackend)


def _is_list(value: Any) -> bool:
    """An array of objects is one too: it is how pandas holds Parquet's lists of lists."""
    if isinstance(value, SEQUENCES):
        return not hasattr(value, "_fields") or all(map(is_number, map(type, value)))
    return type(value) is np.ndarray and value.dtype.kind == "O" and value.ndim == 1


def is_row_of_entries(value: Any) -> bool:
    return _is_list(value) or (_is_array(value) and value.ndim > 0)


def _innermost(entries: Any, depth: int = 0) -> Iterator[Any]:
    """What is neither a list nor None, lazily and in order."""
    for entry in entries:
        if _is_list(entry) and depth < MOST_AXES:
            yield from _innermost(entry, depth + 1)
        elif entry is not None:
            yield entry


def can_be_padded(rows: Sequence[Any], fill: Any) -> bool:
    """Whether the rows are arrays, or lists of numbers or arrays. The first ones tell."""
    if not is_row_of_entries(next((row for row in rows if row is not None), None)):
        return False
    first = next(_innermost(rows), fill)
    return is_number(type(first)) or _is_array(first)


def padded_rows(rows: Any, options: LeafOptions) -> PaddedRows:
    """For a `Ragged`, or rows that `can_be_padded`. A Fault's index is the row."""
    if isinstance(rows, Ragged):
        return PackedRows(rows, options)
    types = set(map(type, rows))
    if not all(issubclass(cls, SEQUENCES) for cls in types):
        _require_entries(rows)
    elif not _is_array(next(_innermost(rows), None)):
        try:
            return PackedRows(pack_numbers(rows, options.fill), options)
        except Fault as fault:
            if fault.index is None or not any(map(_is_array, _innermost([rows[fault.index]]))):
                raise
    arrays = []
    for number, row in enumerate(rows):
        try:
            arrays.append(_as_array(row, options))
        except Fault as fault:
            raise fault.in_item(number) from None
    return _of_arrays(arrays, options)


def _require_entries(rows: Sequence[Any]) -> None:
    for number, row in enumerate(rows):
        if not is_row_of_entries(row):
            remedy = "Make it a list or an array, which may be empty."
            raise Fault(f"has {noun(row)}", remedy).in_item(number)


def _as_array(row: Any, options: LeafOptions) -> Any:
    if not _is_list(row):
        return row if _is_array(row) else pack_numbers([[row]], None).values.reshape(())
    if not any(map(_is_list, row)) and not any(map(_is_array, row)):
        return pack_numbers([list(row)], options.fill).values
    parts = [_as_array(entry, options) for entry in row]
    return _join(parts, options._replace(axis=0, stack=True))


def _of_arrays(arrays: list[Any], options: LeafOptions) -> PaddedRows:
    lengths = np.array([array.shape[0] for array in arrays], np.int64)
    filled = [array for array in arrays if tuple(array.shape) != EMPTY] or arrays
    backend = _backend_of(filled[0])
    are_alike = len({tuple(array.shape[1:]) for array in filled}) == 1
    if are_alike and backend.to_host(filled[0]) is not None:
        if (host := backend.to_host(_join(filled, LeafOptions()))) is not None:
            values, dtype, layout = host
            like = values[:0].copy(), dtype, layout._replace(axes=None)
            return PackedRows(Ragged(values, lengths, backend.library), options, like)
    return _StackedRows(arrays, lengths, options)
