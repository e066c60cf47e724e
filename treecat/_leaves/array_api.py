"""Arrays of any other library that follows the Array API, through array-api-compat."""

from collections.abc import Hashable, Sequence
from typing import Any

import array_api_compat
import numpy as np

from .._errors import Fault
from .array import ArrayKind, Shape, along
from .kind import RowNumbers
from .numpy import refuse_special


class ArrayApi(ArrayKind):
    def __init__(self, library: str) -> None:
        self.library = library

    def namespace(self, array: Any) -> Any:
        return array_api_compat.array_namespace(array)

    def shape(self, array: Any) -> Shape:
        shape = tuple(array.shape)
        if any(size is None or size != size for size in shape):
            remedy = "Work out its size first (in Dask, with compute_chunk_sizes())."
            raise Fault(f"has the unknown shape {shape}", remedy)
        return shape

    def dtype_name(self, dtype: Any) -> str:
        return dtype.name if isinstance(dtype, np.dtype) else super().dtype_name(dtype)

    def dtype_named(self, name: str, namespace: Any) -> Any:
        dtype = super().dtype_named(name, namespace)  # in Dask, a class that stands for one
        return None if dtype is None else namespace.empty(0, dtype=dtype).dtype

    def device(self, leaf: Any) -> Hashable:
        device: Hashable = array_api_compat.device(leaf)
        return None if self._is_lazy(leaf) else device

    def to_device(self, leaf: Any, device: Any) -> Any:
        if self._is_lazy(leaf) or (device == "cpu" and self.on_host(leaf)):
            return leaf
        return array_api_compat.to_device(leaf, device)

    def copy(self, leaf: Any) -> Any:
        return self.namespace(leaf).asarray(leaf, copy=True)

    def concat(self, pieces: Sequence[Any], axis: int) -> Any:
        return self.copy(pieces[0]) if len(pieces) == 1 else super().concat(pieces, axis)

    def index(self, rows: RowNumbers, leaf: Any) -> Any:
        if self._is_lazy(leaf):
            return rows
        return self.namespace(leaf).asarray(rows, device=self.device(leaf))

    def take(self, leaf: Any, index: Any, dim: int) -> Any:
        axis = dim % leaf.ndim
        if isinstance(index, slice):
            return leaf[along(axis, index)]
        return self.namespace(leaf).take(leaf, index, axis=axis)

    def on_host(self, array: Any) -> bool:
        return not self._is_lazy(array) and array.__dlpack_device__()[0] == 1  # kDLCPU

    def to_numpy(self, array: Any) -> Any:
        if self._is_lazy(array):
            return np.asarray(array)
        return np.from_dlpack(self.to_device(array, "cpu"))

    def from_numpy(self, array: Any, home: Any = None) -> Any:
        refuse_special(array, self.library)
        namespace, device = home
        return namespace.asarray(array, device=device)

    def _is_lazy(self, array: Any) -> bool:
        return bool(array_api_compat.is_dask_array(array))
