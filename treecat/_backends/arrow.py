"""Arrow tables, record batches and arrays."""

from collections.abc import Collection, Hashable, Mapping, Sequence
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
    RowValues,
    SameInAllRows,
    Summary,
    Traits,
    unique_names,
)
from .._errors import Fault, missing_entries
from .arrow_lists import is_dense, is_ragged, unnested
from .arrow_take import has_views, take
from .arrow_types import common_type, is_number
from .chunks import by_chunk

_TABLES = (pa.Table, pa.RecordBatch)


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


def _as_array(column: Any) -> Any:
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _with_columns(leaf: Any, columns: Sequence[Any]) -> Any:
    """A leaf of the same class and names. The columns may have other types."""
    if not isinstance(leaf, _TABLES):
        return columns[0] if isinstance(leaf, pa.Array) else pa.chunked_array(columns)
    fields = [field.with_type(column.type) for field, column in zip(leaf.schema, columns)]
    return type(leaf).from_arrays(columns, schema=pa.schema(fields, leaf.schema.metadata))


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
        return np.asarray(column) if is_number(column.type) else None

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

    def row_values(self, leaf: Any, axis: Any) -> RowValues:
        if isinstance(leaf, _TABLES):
            names = unique_names(leaf.schema.names)
            return {name: self.row_values(column, 0) for name, column in zip(names, leaf.columns)}
        if pa.types.is_dictionary(leaf.type):
            return self.row_values(leaf.cast(leaf.type.value_type), 0)
        if pa.types.is_timestamp(leaf.type) or pa.types.is_duration(leaf.type):
            return {
                "times": np.asarray(leaf),
                "zone": SameInAllRows(getattr(leaf.type, "tz", None)),
            }
        if pa.types.is_time64(leaf.type):  # Python's times have no nanoseconds
            return self.row_values(leaf.cast(pa.time64("ns")).cast(pa.int64()), 0)
        if (is_ragged(leaf.type) or is_dense(leaf)) and (found := unnested(leaf)) is not None:
            values, levels = found
            return Ragged(values, levels[0], inner=tuple(levels[1:])) if levels else values
        return leaf.to_pylist()  # type: ignore[no-any-return]

    def without_categories(self, leaf: Any) -> tuple[Any, dict[int, Any]]:
        columns, found = list(leaf.columns) if isinstance(leaf, _TABLES) else [leaf], {}
        for position, column in enumerate(columns):
            if pa.types.is_dictionary(column.type):
                whole = _as_array(column)
                if len(whole.dictionary) > len(whole):
                    found[position] = whole.dictionary, column.type.ordered
                    columns[position] = whole.indices
        return _with_columns(leaf, columns) if found else leaf, found

    def with_categories(self, leaf: Any, categories: Mapping[int, Any]) -> Any:
        columns = list(leaf.columns) if isinstance(leaf, _TABLES) else [leaf]
        for position, (dictionary, is_ordered) in categories.items():
            codes = _as_array(columns[position])
            columns[position] = pa.DictionaryArray.from_arrays(
                codes, dictionary, ordered=is_ordered
            )
        return _with_columns(leaf, columns)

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
        if (found := unnested(leaf)) is None:
            raise missing_entries()
        values, (lengths, *inner) = found
        return Ragged(values, lengths, inner=tuple(inner))

    def holds_lists(self, leaf: Any) -> bool:
        return is_ragged(leaf.type)

    def as_array(self, leaf: Any, only_plain: bool = False) -> Any:
        if only_plain and not is_number(leaf.type):
            return None
        if not is_dense(leaf) or (found := unnested(leaf)) is None:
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
