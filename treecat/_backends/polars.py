"""Polars DataFrames and Series."""

import io
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from .._backend import (
    BLANK,
    Backend,
    Dtypes,
    Encoded,
    LeafOptions,
    Ragged,
    Reader,
    ReadRequest,
    RowNumbers,
    RowValues,
    SameInAllRows,
    Summary,
    Traits,
)
from .._dtypes import common_name, is_numeric
from .._errors import Fault, missing_entries

MAPPED_BYTES = 2**20  # a smaller file is read sooner than pyarrow is imported


def _name(dtype: Any) -> str:
    return "bool" if dtype == pl.Boolean else str(dtype).lower()


def _cast(column: Any, dtype: Any) -> Any:
    is_nan = column.dtype.is_float() and not dtype.is_float()  # which would become text
    if is_nan or column.null_count() == len(column):
        return pl.Series(column.name, dtype=dtype).clear(len(column))
    return column.cast(dtype)


def _with_dtypes(frame: Any, dtypes: Dtypes) -> Any:
    if frame.columns == list(dtypes) and frame.dtypes == list(dtypes.values()):
        return frame
    return pl.DataFrame([_cast(frame[name], dtype) for name, dtype in dtypes.items()])


def _innermost(dtype: Any, lists: tuple[type[Any], ...]) -> Any:
    while isinstance(dtype, lists):
        dtype = dtype.inner
    return dtype


def _unnested(column: Any) -> tuple[Any, list[RowNumbers]] | None:
    """The numbers in lists, and the lengths at each depth. None if a value is missing."""
    levels = []
    while isinstance(column.dtype, (pl.List, pl.Array)) and not column.null_count():
        lengths = (column.list if isinstance(column.dtype, pl.List) else column.arr).len()
        levels.append(lengths.to_numpy().astype(np.int64))
        column = column.filter(lengths > 0).explode().head(int(levels[-1].sum()))
    if column.null_count():
        return None
    return column.to_numpy() if column.dtype != pl.Null else np.zeros(0, np.int64), levels


def _common_dtype(found: Collection[Any], exact_integers: bool = False) -> Any:
    typed = list({dtype for dtype in found if dtype != pl.Null}) or [pl.Null()]
    if len(typed) == 1:
        return typed[0]
    if all(dtype.is_nested() for dtype in typed):
        return _common_nested_dtype(typed)
    if pl.Int128 in typed or pl.UInt128 in typed:  # which NumPy lacks
        if all(dtype.is_unsigned_integer() or dtype == pl.Boolean for dtype in typed):
            return pl.UInt128()
        are_whole = all(dtype.is_integer() or dtype == pl.Boolean for dtype in typed)
        return pl.Int128() if are_whole and pl.UInt128 not in typed else None
    name = common_name(list(map(_name, typed)), exact_integers=exact_integers)
    return name and pl.Series(np.empty(0, name)).dtype


def _common_nested_dtype(typed: Sequence[Any]) -> Any:
    if all(isinstance(dtype, pl.List) for dtype in typed):
        inner = _common_dtype([dtype.inner for dtype in typed])
        return None if inner is None else pl.List(inner)
    if not all(isinstance(dtype, pl.Struct) for dtype in typed):
        return None
    schemas = [dtype.to_schema() for dtype in typed]
    if any(list(schema) != list(schemas[0]) for schema in schemas):
        return None
    fields = {name: _common_dtype([schema[name] for schema in schemas]) for name in schemas[0]}
    return None if any(field is None for field in fields.values()) else pl.Struct(fields)


def _with_columns(leaf: Any, columns: list[Any]) -> Any:
    return columns[0] if isinstance(leaf, pl.Series) else leaf.with_columns(columns)


def _mapped(data: Any) -> Any:
    """A frame on the very bytes of an Arrow file, which Polars itself would copy. Or else None."""
    try:
        import pyarrow

        table = pyarrow.ipc.open_file(pyarrow.py_buffer(data)).read_all()
    except ImportError, NotImplementedError:  # Arrow has no 128-bit integers
        return None
    return None if "" in table.column_names else pl.from_arrow(table, rechunk=False)


class Polars(Backend):
    library = "polars"

    def summary(self, leaf: Any) -> Summary:
        dtype = str(leaf.dtype) if isinstance(leaf, pl.Series) else "DataFrame"
        noun = f"a Polars {type(leaf).__name__}"
        return Summary(noun, dtype, leaf.shape, "cpu", int(leaf.estimated_size()))

    def take(self, leaf: Any, index: Any, axis: int) -> Any:
        if isinstance(index, int) and isinstance(leaf, pl.DataFrame):
            return leaf.row(index, named=True)
        return leaf[index] if isinstance(index, (int, slice)) or len(index) else leaf.clear()

    def traits(self, leaf: Any, options: LeafOptions) -> Traits:
        dtypes = {None: leaf.dtype} if isinstance(leaf, pl.Series) else dict(leaf.schema)
        return Traits(f"a Polars {type(leaf).__name__}", dtypes=dtypes)

    def common_dtype(self, found: Collection[Any], like: Any, exact_integers: bool = False) -> Any:
        return _common_dtype(found, exact_integers)

    def column_numbers(self, leaf: Any, name: Hashable) -> Any:
        column = leaf if name is None else leaf[name]
        if column.null_count() == len(column):
            return BLANK
        return column.to_numpy() if is_numeric(_name(column.dtype)) else None

    def concat(self, pieces: Sequence[Any], options: LeafOptions, dtypes: Dtypes) -> Any:
        if isinstance(pieces[0], pl.Series):
            pieces = [_cast(piece, dtypes[None]) for piece in pieces]
        else:
            pieces = [_with_dtypes(piece, dtypes) for piece in pieces]
        return self.copy(pieces[0]) if len(pieces) == 1 else pl.concat(pieces, rechunk=True)

    def encode(self, leaf: Any) -> Any:
        frame, file = leaf.to_frame() if isinstance(leaf, pl.Series) else leaf, io.BytesIO()
        if pl.Object in frame.dtypes:
            return NotImplemented
        frame.write_ipc(file, record_batch_size=max(len(frame), 1))  # mapping reads a part of each
        return {"class": type(leaf).__name__, "file": Encoded(file.getbuffer(), "arrow")}

    def decode(self, parts: Any) -> Any:
        data = parts["file"].data
        frame = _mapped(data) if len(data) >= MAPPED_BYTES else None
        frame = pl.read_ipc(bytes(data)) if frame is None else frame
        return frame.to_series() if parts["class"] == "Series" else frame

    def row_values(self, leaf: Any, axis: Any) -> RowValues:
        if isinstance(leaf, pl.DataFrame):
            return {column.name: self.row_values(column, 0) for column in leaf.get_columns()}
        if isinstance(leaf.dtype, (pl.Datetime, pl.Duration)):
            zone = getattr(leaf.dtype, "time_zone", None)
            return {"times": leaf.to_numpy(), "zone": SameInAllRows(zone)}
        if leaf.dtype == pl.Time:  # Python's times have no nanoseconds
            return self.row_values(leaf.to_physical(), 0)
        is_of_numbers = is_numeric(_name(_innermost(leaf.dtype, (pl.List, pl.Array))))
        if is_of_numbers and (found := _unnested(leaf)) is not None:
            values, levels = found
            return Ragged(values, levels[0], inner=tuple(levels[1:])) if levels else values
        return leaf.to_list()  # type: ignore[no-any-return]

    def without_categories(self, leaf: Any) -> tuple[Any, dict[int, Any]]:
        columns, found = [leaf] if isinstance(leaf, pl.Series) else leaf.get_columns(), {}
        for position, column in enumerate(columns):
            if isinstance(column.dtype, pl.Enum) and len(column.dtype.categories) > len(column):
                found[position], columns[position] = column.dtype, column.to_physical()
        return _with_columns(leaf, columns) if found else leaf, found

    def with_categories(self, leaf: Any, categories: Mapping[int, Any]) -> Any:
        columns = [leaf] if isinstance(leaf, pl.Series) else leaf.get_columns()
        for position, dtype in categories.items():
            columns[position] = (
                dtype.categories.gather(columns[position]).cast(dtype).alias(columns[position].name)
            )
        return _with_columns(leaf, columns)

    def is_restored(self, leaf: Any, decoded: Any) -> bool:
        traits = [self.traits(each, LeafOptions()) for each in (leaf, decoded)]
        return traits[0] == traits[1] and leaf.shape == decoded.shape

    def reader(self, leaf: Any, axis: int, request: ReadRequest) -> Reader:
        reader, nbytes = Reader(self, leaf, axis, request), int(leaf.estimated_size())
        reader.row_bytes = max(nbytes // max(len(leaf), 1), 1)
        if leaf.n_chunks() > 1:  # Polars looks up each row's chunk, or joins them all each time
            reader.is_stored = nbytes > request.spare_bytes or 16 * request.rows < len(leaf)
            if not reader.is_stored:
                request.spare_bytes -= nbytes
                reader.leaf = leaf.rechunk()
        return reader

    def ragged(self, leaf: Any) -> Ragged | None:
        if isinstance(leaf, pl.DataFrame) or not isinstance(leaf.dtype, pl.List):
            return None
        innermost = _innermost(leaf.dtype, (pl.List, pl.Array))
        if innermost.is_integer() and not is_numeric(_name(innermost)):
            raise Fault(f"holds {innermost}, which no array can", "Cast it to a narrower type.")
        if not (is_numeric(_name(innermost)) or innermost == pl.Null):
            return None
        if (found := _unnested(leaf)) is None:
            raise missing_entries()
        values, (lengths, *inner) = found
        return Ragged(values, lengths, inner=tuple(inner))

    def holds_lists(self, leaf: Any) -> bool:
        return isinstance(leaf.dtype, pl.List)

    def as_array(self, leaf: Any, only_plain: bool = False) -> Any:
        is_dense = is_numeric(_name(_innermost(leaf.dtype, () if only_plain else (pl.Array,))))
        if not is_dense or (found := _unnested(leaf)) is None:
            return None
        return found[0].reshape(len(leaf), *getattr(leaf.dtype, "shape", ()))

    def columns(self, leaf: Any) -> dict[Hashable, Any] | None:
        return None if isinstance(leaf, pl.Series) else {c.name: c for c in leaf.get_columns()}


BACKEND = Polars()
