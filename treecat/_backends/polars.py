"""Polars DataFrames and Series."""

import io
from collections.abc import Collection, Hashable, Sequence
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
    Summary,
    Traits,
)
from .._dtypes import common_name, is_numeric
from .._errors import Fault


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
        typed = [dtype for dtype in found if dtype != pl.Null]
        if len(typed) == 1:
            return typed[0]
        if pl.Int128 in typed or pl.UInt128 in typed:  # which NumPy lacks
            if all(dtype.is_unsigned_integer() or dtype == pl.Boolean for dtype in typed):
                return pl.UInt128()
            are_whole = all(dtype.is_integer() or dtype == pl.Boolean for dtype in typed)
            return pl.Int128() if are_whole and pl.UInt128 not in typed else None
        name = common_name(list(map(_name, typed)), exact_integers=exact_integers)
        return name and pl.Series(np.empty(0, name)).dtype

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
        frame.write_ipc(file)
        return {"class": type(leaf).__name__, "file": Encoded(file.getbuffer(), "arrow")}

    def decode(self, parts: Any) -> Any:
        frame = pl.read_ipc(bytes(parts["file"].data))
        return frame.to_series() if parts["class"] == "Series" else frame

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
        dtype = getattr(leaf, "dtype", None)
        if not isinstance(dtype, pl.List) or not is_numeric(_name(dtype.inner)):
            return None
        lengths = leaf.list.len()
        values = leaf.filter(lengths > 0).explode()
        if leaf.null_count() or (lengths.sum() and values.null_count()):
            raise Fault(
                "has missing values, which an array cannot hold", "Fill or drop them first."
            )
        return Ragged(values.drop_nulls().to_numpy(), lengths.to_numpy().astype(np.int64))

    def columns(self, leaf: Any) -> dict[Hashable, Any] | None:
        if isinstance(leaf, pl.Series) or not any(isinstance(t, pl.List) for t in leaf.dtypes):
            return None
        return {
            c.name: c.to_numpy() if is_numeric(_name(c.dtype)) and not c.null_count() else c
            for c in leaf.get_columns()
        }


BACKEND = Polars()
