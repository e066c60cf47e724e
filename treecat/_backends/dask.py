"""Dask arrays, which stay lazy."""

from collections.abc import Sequence
from typing import Any

import dask.array
import numpy as np

from .._array import PLAIN_LAYOUT, ArrayBackend, Host, Layout, require_numbers
from .._backend import Dtypes, LeafOptions, RowValues, Traits
from .._errors import Fault
from .numpy import NUMPY, is_masked


def _require_known_shape(array: Any) -> None:
    if any(size != size for size in array.shape):
        remedy = "Call compute_chunk_sizes() on it first."
        raise Fault(f"has the unknown shape {array.shape}", remedy)


def _require_no_mask(values: Any) -> None:
    if is_masked(values):
        remedy = "Call dask.array.ma.filled on it, or compute() it first."
        raise Fault("is a Dask array with a mask, which a file would lose", remedy)


class _Uncopied:
    """An array without the `copy` that Dask would call, which reads all of a mapped file."""

    def __init__(self, values: Any) -> None:
        self._values = np.asarray(values)
        self.shape, self.dtype, self.ndim = values.shape, values.dtype, values.ndim

    def __getitem__(self, index: Any) -> Any:
        return self._values[index]


class Dask(ArrayBackend):
    has_devices = False

    def length(self, leaf: Any, axis: int) -> int | None:
        _require_known_shape(leaf)
        return super().length(leaf, axis)

    def take(self, leaf: Any, index: Any, axis: int) -> Any:
        if isinstance(index, np.ndarray) and leaf.ndim:
            return dask.array.take(leaf, index, axis % leaf.ndim)
        return super().take(leaf, index, axis)

    def copy(self, leaf: Any) -> Any:
        return leaf.copy()

    def traits(self, leaf: Any, options: LeafOptions) -> Traits:
        _require_known_shape(leaf)
        return Traits("dense")

    def concat(self, pieces: Sequence[Any], options: LeafOptions, dtypes: Dtypes) -> Any:
        return super().concat(pieces, options, dtypes).copy()  # of one piece, it is that piece

    def to_device(self, leaf: Any, device: Any) -> Any:
        return leaf

    def chunk_rows(self, array: Any) -> int | None:
        _require_known_shape(array)
        return max(array.chunks[0]) if array.ndim else None

    def dtype_named(self, name: str, like: Any) -> Any:
        return NUMPY.dtype_named(name, like)

    def to_numpy(self, array: Any) -> Any:
        return np.asanyarray(array.compute())

    def row_values(self, leaf: Any, axis: Any) -> RowValues:
        return NUMPY.row_values(self.to_numpy(leaf), axis)

    def require_storable(self, leaf: Any) -> None:
        _require_no_mask(dask.array.utils.meta_from_array(leaf))

    def evaluated(self, rows: Any) -> Any:
        values = self.to_numpy(rows)
        _require_no_mask(values)
        if not rows.size:
            return np.empty(rows.shape, rows.dtype)
        if (values.dtype, values.shape) != (rows.dtype, rows.shape):
            raise Fault(
                f"declares {rows.dtype} of shape {rows.shape} for a part that computes "
                f"{values.dtype} of shape {values.shape}",
                "Give map_blocks the true dtype and chunks.",
            )
        return values

    def to_host(self, array: Any, force: bool = False) -> Host | None:
        return (self.evaluated(array), array.dtype, PLAIN_LAYOUT) if force else None

    def from_numpy(self, array: Any, like: Any = None) -> Any:
        require_numbers(array, self.library)
        return dask.array.from_array(array, name=False)

    def from_host(self, values: Any, dtype: Any, layout: Layout) -> Any:
        if not isinstance(values, np.memmap):
            return self.from_numpy(values)
        meta = np.empty((0,) * values.ndim, values.dtype)
        return dask.array.from_array(_Uncopied(values), name=False, meta=meta)


BACKEND = Dask("dask")
