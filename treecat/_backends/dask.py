"""Dask arrays, which stay lazy."""

from collections.abc import Sequence
from typing import Any

import dask.array
import numpy as np

from .._array import ArrayBackend, Layout, require_numbers
from .._backend import Dtypes, LeafOptions, Traits
from .._errors import Fault
from .numpy import NUMPY


def _require_known_shape(array: Any) -> None:
    if any(size != size for size in array.shape):
        remedy = "Call compute_chunk_sizes() on it first."
        raise Fault(f"has the unknown shape {array.shape}", remedy)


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
        return np.asarray(array)

    def from_numpy(self, array: Any, like: Any = None) -> Any:
        require_numbers(array, self.library)
        return dask.array.from_array(array, name=False)

    def from_host(self, values: Any, dtype: Any, layout: Layout) -> Any:
        if not isinstance(values, np.memmap):
            return self.from_numpy(values)
        meta = np.empty((0,) * values.ndim, values.dtype)
        return dask.array.from_array(_Uncopied(values), name=False, meta=meta)


BACKEND = Dask("dask")
