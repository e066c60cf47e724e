"""Polars DataFrames and Series."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import polars as pl

from .dtypes import common_name
from .kind import Join, Summary
from .table import Schema, TableKind


def _name(dtype: Any) -> str:
    return "bool" if dtype == pl.Boolean else str(dtype).lower()


class Polars(TableKind):
    library = "polars"

    def summary(self, leaf: Any) -> Summary:
        dtype = str(leaf.dtype) if isinstance(leaf, pl.Series) else "DataFrame"
        return Summary(dtype, leaf.shape, "cpu", int(leaf.estimated_size()))

    def take(self, leaf: Any, index: Any, dim: int) -> Any:
        return leaf[index] if isinstance(index, slice) or len(index) else leaf.clear()

    def row(self, leaf: Any, position: int, dim: int) -> Any:
        return leaf[position] if isinstance(leaf, pl.Series) else leaf.row(position, named=True)

    def schema(self, leaf: Any, dim: int) -> Schema:
        return {None: leaf.dtype} if isinstance(leaf, pl.Series) else dict(leaf.schema)

    def common_dtype(self, found: Collection[Any]) -> Any:
        typed = [dtype for dtype in found if dtype != pl.Null]
        if len(typed) == 1:
            return typed[0]
        name = common_name(list(map(_name, typed)))
        return name and pl.Series(np.empty(0, name)).dtype

    def concat(self, pieces: Sequence[Any], schema: Schema, join: Join) -> Any:
        pieces = [piece for piece in pieces if len(piece)] or pieces[:1]
        if isinstance(pieces[0], pl.Series):
            pieces = [piece.cast(schema[None]) for piece in pieces]
        else:
            names, dtypes = list(schema), list(schema.values())
            pieces = [
                p if p.columns == names and p.dtypes == dtypes else p[names].cast(dict(schema))
                for p in pieces
            ]
        return self.copy(pieces[0]) if len(pieces) == 1 else pl.concat(pieces, rechunk=True)


KIND = Polars()
