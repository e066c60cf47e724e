"""Arrow tables, record batches and arrays."""

from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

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
    Summary,
    Traits,
)
from .._dtypes import common_name
from .._errors import Fault
from .arrow_take import has_views, take
from .chunks import by_chunk

_TABLES = (pa.Table, pa.RecordBatch)
_RAGGED_TYPES = (pa.ListType, pa.LargeListType, pa.ListViewType, pa.LargeListViewType)
_TEXT_TYPES = {
    pa.large_string(): {pa.string(), pa.large_string(), pa.string_view()},
    pa.large_binary(): {pa.binary(), pa.large_binary(), pa.binary_view()},
}
_FLOAT_NAMES = {"halffloat": "float16", "float": "float32", "double": "float64"}


def _chunk_count(leaf: Any) -> int:
    if isinstance(leaf, pa.Table):
        return max((column.num_chunks for column in leaf.columns), default=0)
    return int(getattr(leaf, "num_chunks", 1))


def gather(leaf: Any, rows: RowNumbers) -> Any:
    """`leaf.take`, which by itself would first join all the chunks."""
    if _chunk_count(leaf) <= 1 or not len(rows):
        return take(leaf if len(rows) else leaf.slice(0, 0), rows)
    is_table = isinstance(leaf, pa.Table)
    chunks = leaf.to_batches() if is_table else leaf.chunks
    starts = np.cumsum([0, *map(len, chunks)])
    groups = list(by_chunk(np.searchsorted(starts, rows, "right") - 1))
    parts = [take(chunks[chunk], rows[positions] - starts[chunk]) for chunk, positions in groups]
    places = np.empty(len(rows), np.int64)
    places[np.concatenate([positions for _, positions in groups])] = np.arange(len(rows))
    grouped = pa.Table.from_batches(parts, leaf.schema) if is_table else pa.chunked_array(parts)
    return take(grouped, places)


def _is_number(dtype: Any) -> bool:
    types = pa.types
    return bool(types.is_integer(dtype) or types.is_floating(dtype) or types.is_boolean(dtype))


def cast(column: Any, dtype: Any) -> Any:
    if column.type == dtype:  # Arrow's cast would lose the offset of a slice of runs
        return column
    is_blank = pa.types.is_floating(column.type) and not pa.types.is_floating(dtype)  # all NaN
    if is_blank or column.null_count == len(column):
        return pa.nulls(len(column), dtype)
    return column.cast(dtype)


def _with_schema(table: Any, schema: Any) -> Any:
    columns = [cast(table[field.name], field.type) for field in schema]
    return type(table).from_arrays(columns, schema=schema)


def is_ragged(dtype: Any) -> bool:
    return type(dtype) in _RAGGED_TYPES and _is_number(dtype.value_type)


def dense_values(column: Any) -> Any:
    """A chunked column of numbers, or of equally long lists of them, as an array. Or else None."""
    values, shape = (
        column.combine_chunks() if column.num_chunks != 1 else column.chunk(0),
        [len(column)],
    )
    while not values.null_count and isinstance(
        values, (pa.ListArray, pa.LargeListArray, pa.FixedSizeListArray)
    ):
        if not isinstance(values, pa.FixedSizeListArray):
            offsets = values.offsets.to_numpy()
            if (np.diff(offsets) != offsets[1] - offsets[0]).any() or offsets[1] == offsets[0]:
                return None
        flat = values.flatten()
        values, shape = flat, [*shape, len(flat) // len(values)]
    is_dense = _is_number(values.type) and not values.null_count
    return values.to_numpy(zero_copy_only=False).reshape(shape) if is_dense else None


def write_file(table: Any) -> Encoded:
    """It is read back, since Arrow may write a broken file from an empty chunk with an offset."""
    encoded = _written(table)
    try:
        read_file(encoded)
    except OSError, pa.ArrowInvalid:
        encoded = _written(gather(table, np.arange(len(table))))
        read_file(encoded)
    return encoded


def _written(table: Any) -> Encoded:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table.unify_dictionaries())
    return Encoded(memoryview(sink.getvalue()), "arrow")


def read_file(encoded: Encoded) -> Any:
    table = pa.ipc.open_file(pa.py_buffer(encoded.data)).read_all()
    table.validate()
    return table


class Arrow(Backend):
    library = "pyarrow"

    def summary(self, leaf: Any) -> Summary:
        noun = f"a {type(leaf).__name__}"
        if isinstance(leaf, _TABLES):
            return Summary(noun, type(leaf).__name__, leaf.shape, "cpu", leaf.nbytes)
        return Summary(noun, str(leaf.type), (len(leaf),), "cpu", leaf.nbytes)

    def take(self, leaf: Any, index: Any, axis: int) -> Any:
        if isinstance(index, int):
            return leaf.slice(index, 1).to_pylist()[0]
        if isinstance(index, slice):
            start, stop, step = index.indices(len(leaf))
            if step == 1:
                return leaf.slice(start, max(stop - start, 0))
            index = np.arange(start, stop, step)
        return gather(leaf, index)

    def copy(self, leaf: Any) -> Any:
        """Arrow's own joins share buffers, and a buffer may be a NumPy array's."""
        if isinstance(leaf, _TABLES):
            return type(leaf).from_arrays(list(map(self.copy, leaf.columns)), schema=leaf.schema)
        if isinstance(leaf, pa.ChunkedArray):
            return pa.chunked_array(list(map(self.copy, leaf.chunks)), leaf.type)
        if has_views(leaf.type) or not len(leaf):  # an empty one may have an offset and no buffer
            return take(leaf, np.arange(len(leaf)))
        return pa.concat_arrays([leaf])

    def traits(self, leaf: Any, options: LeafOptions) -> Traits:
        form = "an Arrow array" if isinstance(leaf, pa.Array) else f"a {type(leaf).__name__}"
        if not isinstance(leaf, _TABLES):
            return Traits(form, dtypes={None: leaf.type})
        dtypes = dict(zip(leaf.schema.names, leaf.schema.types, strict=True))
        if len(dtypes) < leaf.num_columns:
            raise Fault("has two columns of one name", "Rename one: columns are matched by name.")
        return Traits(form, dtypes=dtypes)

    def common_dtype(self, found: Collection[Any], like: Any, exact_integers: bool = False) -> Any:
        typed = {dtype for dtype in found if dtype != pa.null()}
        if len(typed) == 1:
            return typed.pop()
        for widest, alike in _TEXT_TYPES.items():
            if typed and typed <= alike:
                return widest
        names = [_FLOAT_NAMES.get(str(dtype), str(dtype)) for dtype in typed]
        name = common_name(names, exact_integers=exact_integers)
        return name and pa.from_numpy_dtype(np.dtype(name))

    def column_numbers(self, leaf: Any, name: Hashable) -> Any:
        column = leaf if name is None else leaf[name]
        if column.null_count == len(column):
            return BLANK
        return np.asarray(column) if _is_number(column.type) else None

    def concat(self, pieces: Sequence[Any], options: LeafOptions, dtypes: Dtypes) -> Any:
        first = pieces[0]
        if isinstance(first, pa.Array):
            return pa.concat_arrays([cast(piece, dtypes[None]) for piece in pieces])
        if isinstance(first, pa.ChunkedArray):
            chunks = [chunk for piece in pieces for chunk in piece.chunks]
            chunks = [cast(chunk, dtypes[None]) for chunk in chunks]
            return self.copy(pa.chunked_array(chunks, dtypes[None]))
        target = first.schema
        if not all(piece.schema == target for piece in pieces):
            target = pa.schema(dtypes.items(), target.metadata)
            pieces = [_with_schema(piece, target) for piece in pieces]
        if isinstance(first, pa.Table):
            return self.copy(pa.concat_tables(pieces))
        return pa.concat_batches(pieces)

    def encode(self, leaf: Any) -> Any:
        if isinstance(leaf, _TABLES):
            return {"class": type(leaf).__name__, "file": write_file(pa.table(leaf))}
        name = "Array" if isinstance(leaf, pa.Array) else "ChunkedArray"
        return {"class": name, "file": write_file(pa.table({"values": leaf}))}

    def decode(self, parts: Any) -> Any:
        table = read_file(parts["file"])
        if parts["class"] == "RecordBatch":
            columns = [column.combine_chunks() for column in table.columns]
            return pa.RecordBatch.from_arrays(columns, schema=table.schema)
        if parts["class"] == "Table":
            return table
        return table[0].combine_chunks() if parts["class"] == "Array" else table[0]

    def reader(self, leaf: Any, axis: int, request: ReadRequest) -> Reader:
        return _ArrowReader(self, leaf, axis, request)

    def ragged(self, leaf: Any) -> Ragged | None:
        if isinstance(leaf, _TABLES) or not is_ragged(leaf.type):
            return None
        import pyarrow.compute as pc  # slow to import

        values = pc.list_flatten(leaf)
        if leaf.null_count or values.null_count:
            raise Fault(
                "has missing values, which an array cannot hold", "Fill or drop them first."
            )
        return Ragged(np.asarray(values), np.asarray(pc.list_value_length(leaf)).astype(np.int64))

    def columns(self, leaf: Any) -> dict[Hashable, Any] | None:
        if not isinstance(leaf, _TABLES) or not any(map(is_ragged, leaf.schema.types)):
            return None
        return {
            name: np.asarray(column)
            if _is_number(column.type) and not column.null_count
            else column
            for name, column in zip(leaf.schema.names, leaf.columns, strict=True)
        }


class _ArrowReader(Reader):
    def __init__(self, backend: Backend, leaf: Any, axis: int, request: ReadRequest) -> None:
        super().__init__(backend, leaf, axis, request)
        nbytes = leaf.get_total_buffer_size()  # `nbytes` takes a microsecond for each chunk
        self.row_bytes = max(nbytes // max(len(leaf), 1), 1)
        if self.order is not None and _chunk_count(leaf) > 1:
            self.is_stored = nbytes > request.spare_bytes or 16 * request.rows < len(leaf)
            if not self.is_stored:
                request.spare_bytes -= nbytes
                is_table = isinstance(leaf, pa.Table)
                self.leaf = leaf.combine_chunks() if is_table else _one_chunk(leaf)

    def gather(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self.backend.copy(self.backend.take(self.leaf, index, 0))
        return gather(self.leaf, index)


def _one_chunk(column: Any) -> Any:
    return pa.chunked_array([column.combine_chunks()])


BACKEND = Arrow()
