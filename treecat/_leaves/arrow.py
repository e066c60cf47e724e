"""Arrow tables, record batches and arrays."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from .._errors import Fault
from .dtypes import common_name
from .kind import Join, RowNumbers, Summary
from .table import Schema, TableKind

_TABLES = (pa.Table, pa.RecordBatch)
_FLOAT_NAMES = {"halffloat": "float16", "float": "float32", "double": "float64"}


class Arrow(TableKind):
    library = "pyarrow"

    def summary(self, leaf: Any) -> Summary:
        if isinstance(leaf, _TABLES):
            return Summary(type(leaf).__name__, leaf.shape, "cpu", leaf.nbytes)
        return Summary(str(leaf.type), (len(leaf),), "cpu", leaf.nbytes)

    def family(self, leaf: Any) -> object:
        return pa.Array if isinstance(leaf, pa.Array) else type(leaf)

    def index(self, rows: RowNumbers, leaf: Any) -> Any:
        return pa.array(rows)

    def take(self, leaf: Any, index: Any, dim: int) -> Any:
        if not isinstance(index, slice):
            return leaf.take(index)
        start, stop, step = index.indices(len(leaf))
        if step == 1:
            return leaf.slice(start, max(stop - start, 0))
        return leaf.take(np.arange(start, stop, step))

    def row(self, leaf: Any, position: int, dim: int) -> Any:
        return leaf.slice(position, 1).to_pylist()[0]

    def schema(self, leaf: Any, dim: int) -> Schema:
        if not isinstance(leaf, _TABLES):
            return {None: leaf.type}
        schema = dict(zip(leaf.schema.names, leaf.schema.types, strict=True))
        if len(schema) < leaf.num_columns:
            raise Fault("has two columns of one name", "Rename one: columns are matched by name.")
        return schema

    def common_dtype(self, found: Collection[Any]) -> Any:
        typed = {dtype for dtype in found if dtype != pa.null()}
        if len(typed) == 1:
            return typed.pop()
        if typed == {pa.string(), pa.large_string()}:
            return pa.large_string()
        name = common_name([_FLOAT_NAMES.get(str(dtype), str(dtype)) for dtype in typed])
        return name and pa.from_numpy_dtype(np.dtype(name))

    def concat(self, pieces: Sequence[Any], schema: Schema, join: Join) -> Any:
        pieces = [piece for piece in pieces if len(piece)] or pieces[:1]
        first = pieces[0]
        if isinstance(first, pa.Array):
            return pa.concat_arrays([piece.cast(schema[None]) for piece in pieces])
        if isinstance(first, pa.ChunkedArray):
            chunks = [chunk for piece in pieces for chunk in piece.cast(schema[None]).chunks]
            return pa.chunked_array(chunks, schema[None])
        target = first.schema
        if not all(piece.schema == target for piece in pieces):
            target = pa.schema(schema.items(), target.metadata)
            pieces = [piece.select(target.names).cast(target) for piece in pieces]
        return (pa.concat_tables if isinstance(first, pa.Table) else pa.concat_batches)(pieces)


KIND = Arrow()
