"""The lengths of the rows, for `lengths=`, `max_tokens=` and `widths=`."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from .._backend import Backend, RowNumbers
from .._errors import Fault, Path, integer
from .._join.padded_rows import row_sizes
from .._join.user_rows import can_be_padded, is_row_of_entries
from .._lengths import are_equal, axis_sizes
from .._tree.options import DEFAULTS, Options
from .._tree.schema import flatten
from .index import as_array
from .measure import Data
from .pad import Padding, Widths
from .windows import slabs

_TRANSFORMED_ROWS = 256  # that are read at once, from a handle that shows its rows only so

Lengths = dict[Path, RowNumbers]
Sizes = list[RowNumbers]  # of each row, along each of its axes


def checked_lengths(lengths: Any, rows: int) -> RowNumbers:
    array = as_array(lengths, "lengths", kinds="iuf")
    if array.shape != (rows,):
        raise ValueError(
            f"lengths must have a number for each of the {rows} rows, not shape {array.shape}."
        )
    if not ((array >= 0) & (array < 2**62)).all():
        raise ValueError("lengths must be finite, and not negative.")
    return array.astype(np.float64 if array.dtype.kind == "f" else np.int64)  # type: ignore[no-any-return]


def checked_budget(max_tokens: Any, has_lengths: bool) -> float:
    """It may be a float where `lengths` are, say, in seconds."""
    is_fraction = isinstance(max_tokens, Real) and not isinstance(max_tokens, Integral)
    if not (has_lengths and is_fraction):
        return integer("max_tokens", max_tokens, 1)
    if not 0 < float(max_tokens) < math.inf:
        raise ValueError(f"max_tokens must be finite and above 0, not {max_tokens}.")
    return float(max_tokens)


def longest_entries(data: Data) -> RowNumbers:
    """The length of each row's longest ragged entry."""
    found = _ragged(_measured(data, None))
    if not found and data.rows:
        raise Fault(
            "has no ragged rows that max_tokens= could measure",
            "Pass lengths= too, with a number for each row.",
        )
    return _longest(found)


def measured_widths(widths: Any, data: Data, options: Options) -> Widths:
    if not isinstance(widths, Iterable):
        raise TypeError(f"widths must be a list of numbers, not {type(widths).__name__}.")
    allowed = np.unique([integer("Each of the widths", width, 1) for width in widths])
    if not len(allowed) or not options.pad.is_given:
        raise ValueError("widths= needs at least one width, and pad= with the value to fill with.")
    found = _ragged(_measured(data, options))
    if not found and data.rows:
        raise Fault("has no ragged rows that pad= covers", "Leave out widths=.")
    for path, lengths in found.items():
        if lengths.max(initial=0) > allowed[-1]:
            problem = f"has {lengths.max()} entries in row {lengths.argmax()}"
            remedy = "Add a larger one to widths=, or truncate the rows."
            raise Fault(f"{problem}, and the largest width is {allowed[-1]}", remedy).under(path)

    def require_fill(backend: Backend, path: Path) -> None:
        if isinstance(backend, Padding) and path in found:
            if not np.isin(found[path], allowed).all():
                backend.rows.require_fill()

    data.schema.map(require_fill, data.schema.backends, data.schema.paths())
    return Widths(allowed, _longest(found), frozenset(found))


def _ragged(found: Lengths) -> Lengths:
    """A column whose rows have one length holds features, unless there is no other."""
    return {path: each for path, each in found.items() if not are_equal(each)} or found


def _longest(found: Lengths) -> RowNumbers:
    return np.maximum.reduce(list(found.values())) if found else np.zeros(0, np.int64)


def _measured(data: Data, padding: Options | None) -> Lengths:
    """Along each leaf's first ragged axis. With `padding`, of just the leaves that it pads."""

    def measure(backend: Backend, leaf: Any, path: Path) -> dict[Path, Sizes]:
        return dict(_sizes_in(backend, leaf, path, padding is not None))

    schema, lengths = data.schema, {}
    for found in schema.map(measure, schema.backends, data.leaves, schema.paths()):
        for path, sizes in found.items():
            if len(sizes[0]) != data.rows or (padding and padding.pad.at(path) is None):
                continue
            axis = next((axis for axis, each in enumerate(sizes) if not are_equal(each)), 0)
            if axis and padding:
                problem = (
                    f"has rows that are ragged along axis {axis}, and widths= pads their first"
                )
                raise Fault(problem, "Transpose them.").under(path)
            lengths[path] = sizes[axis]
    return lengths


def _sizes_in(
    backend: Backend, leaf: Any, path: Path, is_for_padding: bool
) -> Iterator[tuple[Path, Sizes]]:
    """Only `is_for_padding` runs a transform to see them."""
    if isinstance(backend, Padding):
        yield path, backend.rows.sizes()
    elif (stored := backend.stored_sizes(leaf)) is not None:
        yield from ((path + inner, sizes) for inner, sizes in stored.items())
    elif (columns := backend.columns(leaf)) is not None:
        for name, column in columns.items():
            yield from _sizes_in(backend, column, (*path, name), is_for_padding)
    elif backend.is_handle and not backend.stacks:
        if is_for_padding:
            yield from _transformed_sizes(backend, leaf, path).items()
    elif backend.has_rows and getattr(leaf, "ndim", 1) == 1:
        parts = []
        for part in slabs(backend, leaf, 0):
            if not (sizes := _own_sizes(*part, is_for_padding)):
                return
            parts.append(sizes)
        yield path, _joined(parts)


def _own_sizes(backend: Backend, leaf: Any, is_for_padding: bool) -> Sizes:
    rows = backend.ragged(leaf)
    if not isinstance(rows, list):
        return [] if rows is None else axis_sizes([rows.lengths, *rows.inner])
    if is_for_padding and not can_be_padded(rows, 0):
        return []
    if set(map(type, rows)) == {list}:
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        if not are_equal(lengths):  # so the later axes do not matter
            return [lengths]
    return row_sizes(rows) if all(map(is_row_of_entries, rows)) else []


def _joined(parts: Sequence[Sizes]) -> Sizes:
    """A part with only empty rows has fewer axes."""
    return [
        np.concatenate([part[axis] if axis < len(part) else 0 * part[0] for part in parts])
        for axis in range(max(map(len, parts)))
    ]


def _transformed_sizes(backend: Backend, leaf: Any, path: Path) -> dict[Path, Sizes]:
    parts, rows = defaultdict(list), backend.length(leaf, 0) or 0
    for start in range(0, rows, _TRANSFORMED_ROWS):
        batch = backend.take(leaf, slice(start, min(start + _TRANSFORMED_ROWS, rows)), 0)
        schema, leaves = flatten(batch, DEFAULTS, "cut")
        for inner, own, value in zip(schema.paths(), schema.backends, leaves):
            for at, sizes in () if own.is_handle else _sizes_in(own, value, path + inner, True):
                parts[at].append(sizes)
    return {at: _joined(each) for at, each in parts.items()}
