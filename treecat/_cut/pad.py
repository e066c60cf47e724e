"""`pad=` and `max_tokens=` when cutting: ragged rows become one array for each batch."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .._array import ArrayBackend
from .._backend import Backend, LeafOptions, Ragged, Reader, RowNumbers
from .._backends.python import ROWS
from .._backends.registry import backend_for, backend_named
from .._errors import Fault, Path
from .._join.array_checks import require_fill
from .._join.joiner import join_column
from .._join.padding import fill_bits
from .._join.plan import JoinPlan
from .._join.ragged import PaddedRows, is_number, pack_numbers
from .._tree.options import DEFAULTS, Options
from .._tree.schema import flatten
from .measure import Data
from .windows import slabs

_SEQUENCES = (list, tuple, range)
_PLAN = JoinPlan(DEFAULTS)


class Padding(Backend):
    """The backend of one ragged leaf, which it holds. Rows come out padded."""

    def __init__(self, lengths: RowNumbers, library: str) -> None:
        self.lengths, self.library = lengths, library
        self.has_devices = self.target.has_devices
        self.is_thread_safe = self.target.is_thread_safe

    @cached_property
    def target(self) -> Any:
        return backend_named(self.library)

    def contents(self) -> Any:
        """All its data, for a fingerprint."""
        raise NotImplementedError

    def reader(self, leaf: Any, axis: int, request: Any) -> Reader:
        return _PaddingReader(self, leaf, axis, request)


class _PaddingReader(Reader):
    def read(self, start: int, stop: int) -> Any:
        return self.backend.take(self.leaf, self.index(start, stop), 0)


class _Packed(Padding):
    def __init__(self, rows: PaddedRows, library: str, like: Any = None) -> None:
        super().__init__(rows.lengths, library)
        self._rows, self._like = rows, like

    def contents(self) -> Any:
        return self._rows.values, self.lengths, self.library

    def take(self, leaf: Any, index: Any, axis: int) -> Any:
        values = self._rows.gather(index)
        if self._like is not None:
            return self.target.from_host(values, *self._like)
        return self.target.from_numpy(values)


class _Stacked(Padding):
    """Arrays that cannot be packed: ragged along several axes, on a GPU, or with a gradient."""

    def __init__(self, arrays: list[Any], lengths: RowNumbers, options: LeafOptions) -> None:
        super().__init__(lengths, backend_for(type(arrays[0])).library)  # type: ignore[union-attr]
        self._arrays, self._options = arrays, options._replace(stack=True)
        self.is_thread_safe = False

    def contents(self) -> Any:
        return self._arrays

    def take(self, leaf: Any, index: Any, axis: int) -> Any:
        arrays = ROWS.take(self._arrays, index, 0)
        return join_column(backend_for(type(arrays[0])), arrays, self._options, _PLAN)  # type: ignore[arg-type]


def _sort_of(entries: Sequence[Any]) -> str:
    """ "arrays", "numbers" for lists of them, or "" for rows that `stack` would only list."""
    present = [entry for entry in entries if entry is not None]
    if present and all(
        isinstance(backend_for(cls), ArrayBackend) for cls in set(map(type, present))
    ):
        sort = "arrays" if all(entry.ndim for entry in present) else ""
    elif present and all(issubclass(cls, _SEQUENCES) for cls in set(map(type, present))):
        sort = "numbers" if all(map(is_number, map(type, next(filter(None, present), ())))) else ""
    else:
        is_mixed = any(getattr(entry, "ndim", 0) for entry in present) and all(
            isinstance(entry, _SEQUENCES) or getattr(entry, "ndim", 0) for entry in present
        )
        sort = "mixed" if is_mixed else ""
    if sort and len(present) < len(entries):
        problem = f"has None in row {[entry is None for entry in entries].index(True)}"
        raise Fault(problem, "Make it an empty row, or leave this path out of pad=.")
    return sort


def padding_for(backend: Backend, leaf: Any, options: LeafOptions) -> Padding | None:
    """None for a leaf without ragged rows."""
    rows = backend.ragged(leaf)
    if isinstance(rows, list):
        sort = _sort_of(rows)
        try:
            if sort == "mixed":  # as where an empty row is []
                rows = [
                    pack_numbers([row], options.fill).values if isinstance(row, _SEQUENCES) else row
                    for row in rows
                ]
            if sort in ("arrays", "mixed"):
                return _padding_for_arrays(rows, options)
            rows = (
                pack_numbers(rows, options.fill)
                if sort and (any(rows) or is_number(type(options.fill)))
                else None
            )
        except Fault as fault:
            if fault.index is not None:
                fault.problem, fault.index = f"{fault.problem} in row {fault.index}", None
            fault.unlike = ""
            raise
    return None if rows is None else _Packed(PaddedRows(rows, options), rows.library)


def _padding_for_arrays(arrays: list[Any], options: LeafOptions) -> Padding:
    lengths = np.array([array.shape[0] for array in arrays], np.int64)
    filled = [array for array in arrays if tuple(array.shape) != (0,)] or arrays
    backend: Any = backend_for(type(filled[0]))
    are_alike = len({tuple(array.shape[1:]) for array in filled}) == 1
    if are_alike and backend.to_host(filled[0]) is not None:
        host = backend.to_host(join_column(backend, filled, LeafOptions(), _PLAN))
        if host is not None:
            fill = None
            if lengths.min() < lengths.max():
                require_fill(host[1], options.fill)
                fill = fill_bits(backend, host, options.fill)
            rows = PaddedRows(Ragged(host[0], lengths), options, fill)
            return _Packed(rows, backend.library, (host[1], host[2]._replace(axes=None)))
    return _Stacked(arrays, lengths, options)


def padded_batch(batch: Any, options: Options, path: Path) -> Any:
    """For a leaf whose batches are trees, such as those of a transform: pads the lists in one."""
    schema, leaves = flatten(batch, DEFAULTS, "cut")

    def padded(backend: Backend, leaf: Any, inner: Path) -> Any:
        if (columns := backend.columns(leaf)) is not None:
            return padded_batch(columns, options, path + inner)
        own = options.at(path + inner)
        padding = None if own.fill is None else padding_for(backend, leaf, own)
        return leaf if padding is None else padding.take(None, slice(None), 0)

    return schema.structure.build(schema.map(padded, schema.backends, leaves, schema.paths()))


def with_columns_apart(data: Data, is_wanted: Callable[[Path], bool]) -> Any:
    """The tree with a dict in the place of each table that has ragged columns. None if none has."""
    schema, found = data.schema, False
    leaves = list(data.leaves)
    for position, (backend, path) in enumerate(zip(schema.backends, schema.paths())):
        columns = backend.columns(leaves[position])
        if columns is not None and any(is_wanted((*path, name)) for name in columns):
            leaves[position], found = columns, True
    return schema.structure.build(leaves) if found else None


def longest_entries(data: Data) -> RowNumbers:
    """The length of each row's longest ragged entry."""
    found = data.schema.map(lambda *pair: [*_row_lengths(*pair)], data.schema.backends, data.leaves)
    lengths = [each for leaf in found for each in leaf]
    if not lengths and data.rows:
        raise Fault(
            "has no ragged rows that max_tokens= could measure",
            "Pass lengths= too, with a number for each row.",
        )
    return np.maximum.reduce(lengths) if lengths else np.zeros(0, np.int64)


def _row_lengths(backend: Backend, leaf: Any) -> Iterator[RowNumbers]:
    if isinstance(backend, Padding):
        yield backend.lengths
    elif columns := backend.columns(leaf):
        for column in columns.values():
            yield from _row_lengths(backend_for(type(column)), column)  # type: ignore[arg-type]
    elif backend.has_rows and getattr(leaf, "ndim", 1) == 1:
        parts = []
        for part_backend, part in slabs(backend, leaf, 0):
            rows = part_backend.ragged(part)
            if isinstance(rows, list):
                if not all(isinstance(row, _SEQUENCES) or getattr(row, "ndim", 0) for row in rows):
                    return
                parts.append(np.fromiter(map(len, rows), np.int64, len(rows)))
            elif rows is None:
                return
            else:
                parts.append(rows.lengths)
        if parts:
            yield np.concatenate(parts)
