"""Hugging Face data sets and their columns. Rows are gathered in Arrow, and then formatted."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import datasets
import numpy as np
import pyarrow as pa
from datasets.formatting import format_table, get_formatter

from .._backend import (
    Backend,
    Dtypes,
    LeafOptions,
    Ragged,
    Reader,
    ReadRequest,
    RowNumbers,
    RowValues,
    Summary,
)
from .._errors import Fault, Path, missing_entries
from .._private import private
from . import arrow, arrow_lists
from .registry import backend_named

_ARRAY_FORMATS = ("numpy", "torch", "jax")
_EXACT_IN_FLOAT32 = 2**24


class View(NamedTuple):
    """Some rows of a data set, or of one of its columns, and how to format them."""

    table: Any
    indices: Any  # a table of the rows that are ours, or None for all in order
    format: dict[str, Any]
    formatter: Any
    keys: tuple[str, ...] = ()  # the column, and then the fields within it
    is_dense: bool = False  # whether the column gives NumPy arrays, though it has no format
    gappy: tuple[str, ...] = ()  # columns whose dtype is that for missing values, in every batch

    def select(self, index: Any) -> View:
        rows = index
        if self.indices is not None:
            rows = np.asarray(arrow.BACKEND.take(self.indices[0], index, 0)).astype(np.int64)
        return self._replace(table=arrow.BACKEND.take(self.table, rows, 0), indices=None)

    def column(self, name: str) -> View:
        if self.keys or self.format["type"] == "custom":  # a transform may need every column
            return self._replace(keys=(*self.keys, name))
        return self._replace(table=self.table.select([name]), keys=(name,))

    def formatted(self, is_row: bool = False) -> Any:
        if self.is_dense:
            values = arrow.BACKEND.as_array(self.table[self.keys[0]])
            if values is None:
                raise missing_entries()
            return values.astype(_wide(values, None))
        dense = {} if is_row else self._dense_columns() | self._gappy_columns()
        table = self.table.drop_columns(list(dense))
        columns, others = self.format["columns"], self.format["output_all_columns"]
        columns = None if set(table.column_names) <= set(columns) else columns  # None is faster
        rows: Any = {}
        if table.num_columns or not dense:
            key = 0 if is_row else slice(None)
            rows = format_table(table, key, self.formatter, columns, others or bool(self.keys))
        if dense:
            names = sorted(self.table.column_names, key=lambda n: n not in self.format["columns"])
            rows = {name: dense[name] if name in dense else rows[name] for name in names}
        for depth, name in enumerate(self.keys):
            rows = [row[name] for row in rows] if depth and not is_row else rows[name]
        return rows

    def _gappy_columns(self) -> dict[str, Any]:
        """Each is formatted with one more value, which is missing."""
        found = {}
        for name in self.gappy:
            column = self.table[name]
            table = pa.table({name: pa.chunked_array([*column.chunks, pa.nulls(1, column.type)])})
            found[name] = format_table(table, name, self.formatter)[:-1]
        return found

    def with_gaps_found(self) -> View:
        """A format gives a column another dtype where a value is missing. All batches get that."""
        if self.format["type"] not in _ARRAY_FORMATS:
            return self
        names = [name for name in self.table.column_names if name in self.format["columns"]]
        return self._replace(gappy=tuple(filter(self._has_gaps, names)))

    def _has_gaps(self, name: str) -> bool:
        column = self.table[name]
        if not column.null_count or pa.types.is_nested(column.type):
            return False
        if not self.of_own_rows(np.asarray(column.is_null())).any():
            return False
        if not pa.types.is_integer(column.type):
            return True
        values = np.asarray(column.drop_null())  # float32 must not round what was exact
        return bool(np.abs(values.astype(float)).max(initial=0) <= _EXACT_IN_FLOAT32)

    def of_own_rows(self, values: Any) -> Any:
        """From a NumPy array with a value for each row of the table."""
        return values if self.indices is None else values[np.asarray(self.indices[0])]

    def _dense_columns(self) -> dict[str, Any]:
        """Columns of numbers, or of equally long lists of them. The formatter goes row by row."""
        kind, found = self.format["type"], {}
        if kind in ("numpy", "torch") and not self.format["format_kwargs"] and len(self.table):
            for name, column in zip(self.table.column_names, self.table.columns):
                values = (
                    arrow_lists.dense_values(column) if name in self.format["columns"] else None
                )
                if values is not None and values.dtype != np.uint64:
                    found[name] = backend_named(kind).from_numpy(values.astype(_wide(values, kind)))
        return found


def _wide(values: Any, kind: str | None) -> Any:
    """The dtype that a format gives, or without one, that Python's numbers get in `stack`."""
    others = np.uint64 if values.dtype == np.uint64 else np.int64
    return {"f": np.float32 if kind else np.float64, "b": np.bool_}.get(values.dtype.kind, others)


def _view(leaf: Any) -> View:
    if isinstance(leaf, View):
        return leaf
    if not isinstance(leaf, datasets.Dataset):
        return _view(leaf.source).column(leaf.column_name)
    # The public way to apply a shuffle or a selection slices the table for each row.
    mapping = private(leaf, "_indices", "datasets")
    indices = None if mapping is None else mapping.table
    kind, table = leaf.format["type"], leaf.data.table
    formatter = get_formatter(kind, features=leaf.features, **leaf.format["format_kwargs"])
    if not leaf.format["output_all_columns"]:
        table = table.select(
            [name for name in table.column_names if name in leaf.format["columns"]]
        )
    return View(table, indices, leaf.format, formatter)


class Datasets(Backend):
    library = "datasets"
    is_handle = gives_trees = True

    def summary(self, leaf: Any) -> Summary:
        name = type(leaf).__name__
        return Summary(f"a {name}", name, (self.length(leaf, 0) or 0,), "disk")

    def length(self, leaf: Any, axis: int) -> int | None:
        if axis or not isinstance(leaf, View):
            return super().length(leaf, axis)
        return len(leaf.table if leaf.indices is None else leaf.indices)

    def take(self, leaf: Any, index: Any, axis: int) -> Any:
        if isinstance(index, int):
            return _view(leaf).select(slice(index, index + 1)).formatted(is_row=True)
        return _view(leaf).select(index).formatted()

    def copy(self, leaf: Any) -> Any:
        return leaf

    def concat(self, pieces: Sequence[Any], options: LeafOptions, dtypes: Dtypes) -> Any:
        if not isinstance(pieces[0], datasets.Dataset):
            raise Fault("is a data set's column", "Join the data sets, or their rows: column[:].")
        try:
            return datasets.concatenate_datasets(list(pieces))
        except ValueError as error:
            raise Fault("has data sets with different features", "Cast them to one.") from error

    def encode(self, leaf: Any) -> Any:
        if not isinstance(leaf, Loaded):
            return NotImplemented
        return arrow.write_file(leaf.table), leaf.format["type"], leaf.keys  # for `identity`

    def row_values(self, leaf: Any, axis: Any) -> RowValues:
        """As they are stored, since a transform may be slow or random."""
        view = _view(leaf)
        table = view.table if view.indices is None else view.select(slice(None)).table
        return arrow.BACKEND.row_values(table, 0)

    def reader(self, leaf: Any, axis: int, request: ReadRequest) -> Reader:
        if isinstance(leaf, Loaded):
            return _FormattingReader(self, leaf, 0, request)
        return _LoadingReader(self, _view(leaf).with_gaps_found(), 0, request)

    def reordered(self, leaf: Any, order: RowNumbers, axis: int) -> Any:
        return leaf.select(order, keep_in_memory=True)

    def unstack(self, leaf: Any, axis: int) -> Any:
        return super().unstack(_view(leaf), axis)

    def ragged(self, leaf: Any) -> Ragged | None:
        view = _view(leaf)
        kind = view.format["type"]
        if (
            not isinstance(leaf, Loaded)
            or len(view.keys) != 1
            or kind not in (None, *_ARRAY_FORMATS)
        ):
            return None
        rows = arrow.BACKEND.ragged(view.table[view.keys[0]])
        if rows is None:
            return None
        kind = kind if view.keys[0] in view.format["columns"] else None
        values = rows.values.astype(_wide(rows.values, kind), copy=False)
        return rows._replace(values=values, library=kind or "numpy")

    def holds_lists(self, leaf: Any) -> bool:
        view = _view(leaf)
        is_column = len(view.keys) == 1 and view.format["type"] != "custom"
        return is_column and arrow_lists.is_ragged(view.table[view.keys[0]].type)

    def stored_sizes(self, leaf: Any) -> dict[Path, list[RowNumbers]] | None:
        view = _view(leaf)
        if view.format["type"] == "custom" or len(view.keys) > 1:
            return None
        return {
            () if view.keys else (name,): [*map(view.of_own_rows, arrow_lists.list_sizes(column))]
            for name, column in zip(view.table.column_names, view.table.columns)
            if arrow_lists.is_ragged(column.type)
        }

    def as_array(self, leaf: Any, only_plain: bool = False) -> Any:
        view = _view(leaf)
        if len(view.keys) != 1 or view.format["type"] not in (None, *_ARRAY_FORMATS):
            return None
        (name,) = view.keys
        is_formatted = view.format["type"] is not None and name in view.format["columns"]
        is_dense = not is_formatted and arrow_lists.is_dense(view.table[name])
        return view._replace(is_dense=True) if is_dense else None

    def columns(self, leaf: Any) -> dict[Hashable, Any] | None:
        view = _view(leaf)
        kind, kwargs = view.format["type"], view.format["format_kwargs"]
        if view.keys or kwargs or kind not in (None, *_ARRAY_FORMATS):
            return None
        return {name: view.column(name) for name in view.table.column_names}


class Loaded(View):
    """A window's rows, in the order of their batches."""

    __slots__ = ()


class _LoadingReader(Reader):
    is_stored = True

    def __init__(self, backend: Backend, leaf: Any, axis: int, request: ReadRequest) -> None:
        super().__init__(backend, leaf, axis, request)
        self.is_thread_safe = (
            leaf.format["type"] != "jax" and "device" not in leaf.format["format_kwargs"]
        )
        # Twice: rows are gathered chunk by chunk, and then put in order.
        self.row_bytes = 2 * leaf.table.get_total_buffer_size() // max(len(leaf.table), 1)

    def load(self, start: int, stop: int) -> Any:
        return Loaded(*self.leaf.select(self.index(start, stop)))


class _FormattingReader(Reader):
    def read(self, start: int, stop: int) -> Any:
        rows = arrow.BACKEND.copy(self.leaf.table.slice(start, stop - start))
        return self.leaf._replace(table=rows).formatted()


BACKEND = Datasets()
