"""Hugging Face data sets and their columns. Rows are gathered in Arrow, and then formatted."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import datasets
import numpy as np
from datasets.formatting import format_table, get_formatter

from .._backend import Backend, Dtypes, LeafOptions, Ragged, Reader, ReadRequest, Summary
from .._errors import Fault
from .._private import private
from . import arrow
from .registry import backend_named

_ARRAY_FORMATS = ("numpy", "torch", "jax")


class View(NamedTuple):
    """Some rows of a data set, or of one of its columns, and how to format them."""

    table: Any
    indices: Any  # a table of the rows that are ours, or None for all in order
    format: dict[str, Any]
    formatter: Any
    keys: tuple[str, ...] = ()  # the column, and then the fields within it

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
        dense = {} if is_row else self._dense_columns()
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

    def _dense_columns(self) -> dict[str, Any]:
        """Columns of numbers, or of equally long lists of them. The formatter goes row by row."""
        kind, found = self.format["type"], {}
        if kind in ("numpy", "torch") and not self.format["format_kwargs"] and len(self.table):
            for name, column in zip(self.table.column_names, self.table.columns):
                values = arrow.dense_values(column) if name in self.format["columns"] else None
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
        return arrow.write_file(leaf.table), leaf.format["type"], leaf.keys  # for a fingerprint

    def reader(self, leaf: Any, axis: int, request: ReadRequest) -> Reader:
        is_loaded = isinstance(leaf, Loaded)
        return (_FormattingReader if is_loaded else _LoadingReader)(self, _view(leaf), 0, request)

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
        return Ragged(values, rows.lengths, kind or "numpy")

    def columns(self, leaf: Any) -> dict[Hashable, Any] | None:
        view = _view(leaf)
        kind, kwargs = view.format["type"], view.format["format_kwargs"]
        has_lists = any(map(arrow.is_ragged, view.table.schema.types))
        if not has_lists or view.keys or kwargs or kind not in (None, *_ARRAY_FORMATS):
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
