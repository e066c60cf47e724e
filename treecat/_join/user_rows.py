"""Ragged rows as users hold them: lists of numbers to any depth, arrays, and lists of arrays."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from .._array import ArrayBackend
from .._backend import LeafOptions, Ragged
from .._backends.python import IMMUTABLE
from .._backends.registry import backend_for, noun
from .._errors import Fault, Path
from .._lengths import MOST_AXES, SEQUENCES, shape_of
from .._tree.options import DEFAULTS
from .._tree.schema import flatten
from .array_checks import EMPTY
from .padded_rows import PackedRows, PaddedRows, StackedRows, join_arrays
from .ragged import is_number, pack_numbers

LEAVE_IT = "To leave it as it is, give its path None in pad=."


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


def sizes_within(row: Any) -> dict[tuple[Path, int], int]:
    """Of the lists and arrays in one row, by their path and axis. A list's first entry tells."""
    found: dict[tuple[Path, int], int] = {}
    if type(row) not in IMMUTABLE:
        schema, parts = flatten(row, DEFAULTS, "cut")
        for path, backend, part in zip(schema.paths(), schema.backends, parts):
            if backend.has_rows and not backend.is_handle:
                found |= {(path, axis): size for axis, size in enumerate(shape_of(part))}
    return found


def refuse_ragged(rows: Iterable[Any]) -> None:
    """For rows that `pad` is meant for and cannot pad, such as text or records."""
    first = None
    for sizes in filter(None, map(sizes_within, rows)):
        first = first or sizes
        if sizes != first:
            raise Fault(
                "has ragged rows of text, records or other objects, and pad= pads only numbers",
                f'Make records columns, as with stack(rows, lists="rows"). {LEAVE_IT}',
            )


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
    return join_arrays(parts, options._replace(axis=0, stack=True))


def _of_arrays(arrays: list[Any], options: LeafOptions) -> PaddedRows:
    lengths = np.array([row.shape[0] for row in arrays], np.int64)
    filled = [row for row in arrays if tuple(row.shape) != EMPTY] or arrays
    backend: Any = backend_for(type(filled[0]))
    are_alike = len({tuple(row.shape[1:]) for row in filled}) == 1
    if are_alike and backend.to_host(filled[0]) is not None:
        if (host := backend.to_host(join_arrays(filled, LeafOptions()))) is not None:
            values, dtype, layout = host
            like = values[:0].copy(), dtype, layout._replace(axes=None)
            return PackedRows(Ragged(values, lengths, backend.library), options, like)
    return StackedRows(arrays, lengths, options)
