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
from .._errors import Fault, missing_entries
from .arrow_take import has_views, take
from .chunks import by_chunk

_TABLES = (pa.Table, pa.RecordBatch)
_RAGGED_TYPES = (pa.ListType, pa.LargeListType, pa.ListViewType, pa.LargeListViewType)
_LIST_TYPES = (*_RAGGED_TYPES, pa.FixedSizeListType)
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


def _stored_type(dtype: Any) -> Any:
    """The arrays of a Hugging Face data set are lists of lists under another name."""
    is_lists = isinstance(dtype, pa.ExtensionType) and type(dtype.storage_type) in _RAGGED_TYPES
    return dtype.storage_type if is_lists else dtype


def _holds_numbers(dtype: Any, lists: tuple[type, ...]) -> bool:
    while type(dtype) in lists:
        dtype = dtype.value_type
    return _is_number(dtype)


def is_ragged(dtype: Any) -> bool:
    """Whether it is lists of numbers, to any depth. Lists that are all empty have no type yet."""
    dtype = _stored_type(dtype)
    if type(dtype) not in _RAGGED_TYPES:
        return False
    return dtype.value_type == pa.null() or _holds_numbers(dtype, _LIST_TYPES)


def is_dense(column: Any) -> bool:
    """Whether its type is that of an array's rows, and none is missing."""
    return _holds_numbers(column.type, (pa.FixedSizeListType,)) and not column.null_count


def _as_lists(column: Any) -> Any:
    dtype = _stored_type(column.type)
    if dtype == column.type:
        return column
    return pa.chunked_array([chunk.storage for chunk in getattr(column, "chunks", [column])], dtype)


def list_lengths(column: Any) -> RowNumbers:
    import pyarrow.compute as pc  # slow to import

    return np.asarray(pc.list_value_length(_as_lists(column)).fill_null(0)).astype(np.int64)


def _unnested(column: Any) -> tuple[Any, list[RowNumbers]] | None:
    """The numbers in lists, and the lengths at each depth. None if a value is missing."""
    import pyarrow.compute as pc

    values, levels = _as_lists(column), []
    while type(values.type) in _LIST_TYPES and not values.null_count:
        levels.append(list_lengths(values))
        values = pc.list_flatten(values)
    if values.null_count:
        return None
    return np.asarray(values) if values.type != pa.null() else np.zeros(0, np.int64), levels


def common_type(found: Collection[Any], exact_integers: bool = False) -> Any:
    typed = {dtype for dtype in found if dtype != pa.null()} or {pa.null()}
    if len(typed) == 1:
        return typed.pop()
    for widest, alike in _TEXT_TYPES.items():
        if typed <= alike:
            return widest
    if all(type(dtype) in _LIST_TYPES for dtype in typed):
        return _common_list_type(typed)
    if all(map(pa.types.is_struct, typed)):
        return _common_struct_type(typed)
    names = [_FLOAT_NAMES.get(str(dtype), str(dtype)) for dtype in typed]
    name = common_name(names, exact_integers=exact_integers)
    return name and pa.from_numpy_dtype(np.dtype(name))


def _common_list_type(typed: set[Any]) -> Any:
    inner = common_type([dtype.value_type for dtype in typed])
    sizes = {getattr(dtype, "list_size", -1) for dtype in typed}
    if inner is None or len(sizes) > 1:
        return None
    classes = set(map(type, typed))
    if classes <= {pa.ListType, pa.FixedSizeListType}:
        return pa.list_(inner, sizes.pop())
    return pa.large_list(inner) if classes <= {pa.ListType, pa.LargeListType} else None


def _common_struct_type(typed: set[Any]) -> Any:
    names, *others = {tuple(dtype.names) for dtype in typed}
    if others:
        return None
    fields = [common_type([dtype[at].type for dtype in typed]) for at in range(len(names))]
    return None if any(field is None for field in fields) else pa.struct(zip(names, fields))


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
        return common_type(found, exact_integers)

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

    def is_restored(self, leaf: Any, decoded: Any) -> bool:
        """A file holds Arrow's own buffers, so only a type can be lost."""
        if isinstance(leaf, _TABLES):
            return bool(leaf.schema.equals(decoded.schema) and leaf.shape == decoded.shape)
        return bool(leaf.type == decoded.type and len(leaf) == len(decoded))

    def reader(self, leaf: Any, axis: int, request: ReadRequest) -> Reader:
        return _ArrowReader(self, leaf, axis, request)

    def ragged(self, leaf: Any) -> Ragged | None:
        if isinstance(leaf, _TABLES) or not is_ragged(leaf.type):
            return None
        if (found := _unnested(leaf)) is None:
            raise missing_entries()
        values, (lengths, *inner) = found
        return Ragged(values, lengths, inner=tuple(inner))

    def holds_lists(self, leaf: Any) -> bool:
        return is_ragged(leaf.type)

    def as_array(self, leaf: Any) -> Any:
        if not is_dense(leaf) or (found := _unnested(leaf)) is None:
            return None
        values, levels = found
        return values.reshape(len(leaf), *(lengths.max(initial=0) for lengths in levels))

    def columns(self, leaf: Any) -> dict[Hashable, Any] | None:
        if not isinstance(leaf, _TABLES):
            return None
        return dict(zip(self.traits(leaf, LeafOptions()).dtypes, leaf.columns, strict=True))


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
