"""A tree made ready to travel: a pickle with the arrays taken out, and the arrays as bytes."""

import io
import pickle
from collections.abc import Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._errors import TreeError
from .._leaves.array import ArrayKind, Bytes, Shape, count_bytes
from .._leaves.numpy import NUMPY
from .._leaves.registry import array_kind, kind_of_type
from .._leaves.torch import KIND as TORCH

_ALIGNMENT = 64
_LARGE_BYTES = 256 * 1024  # a smaller array shares a collective, as latency would be most of it


class Label(NamedTuple):
    """An array without its values."""

    library: str
    dtype: Any
    shape: Shape
    axes: Shape | None
    on_gpu: bool
    offset: int | None  # among the small arrays' bytes. None for one that travels alone.

    @property
    def nbytes(self) -> int:
        return count_bytes(self.shape, self.dtype)

    def array(self, data: Any) -> Any:
        kind = TORCH if self.library == "torch" else NUMPY
        return kind.from_raw(data, self.dtype, self.shape, self.axes)


class Large(NamedTuple):
    array: Any  # as it is in the tree
    data: Tensor


def _array_number(number: int) -> Any:
    raise AssertionError("The unpickler replaces this function.")


def _in_jax(array: Any) -> Any:
    return array_kind("jax").from_numpy(array)


def _read_only(entries: dict[Any, Any]) -> Any:
    return MappingProxyType(entries)


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


class Parcel(pickle.Pickler):
    def __init__(self, contents: Any) -> None:
        pickled = io.BytesIO()
        super().__init__(pickled, protocol=5)
        self.labels: list[Label] = []
        self.large: list[Large] = []
        self._small = bytearray()
        try:
            self.dump(contents)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            remedy = "Define classes and functions at the top level of a module."
            raise TreeError(f"cannot send the tree to other ranks: {error}. {remedy}") from error
        self._head = pickle.dumps((list(map(tuple, self.labels)), pickled.getvalue()), protocol=5)
        self.size = _aligned(len(self._small) + len(self._head) + 8)

    def reducer_override(self, value: Any) -> Any:
        cls = type(value)
        if cls is Tensor:
            return self._take_out(TORCH, value, value.detach())
        if cls is np.ndarray or cls is np.memmap:
            return self._take_out(NUMPY, value, value)
        if cls is MappingProxyType:
            return _read_only, (dict(value),)
        kind = kind_of_type(cls)
        if kind is not None and kind.library == "jax" and isinstance(value.dtype, np.dtype):
            return _in_jax, (np.asarray(value),)
        return NotImplemented

    def _take_out(self, kind: ArrayKind, original: Any, array: Any) -> Any:
        packed, axes = kind.packed(array)
        on_gpu = kind is TORCH and array.is_cuda and kind.storage(array) == "dense"
        raw = kind.raw(packed)
        offset = None
        if on_gpu:
            self.large.append(Large(original, packed.reshape(-1).view(torch.uint8)))
        elif raw is None:
            return NotImplemented
        elif raw[3] >= _LARGE_BYTES:
            self.large.append(Large(original, TORCH.from_numpy(raw[2])))
        else:
            offset = len(self._small)
            self._small.extend(raw[2])
            self._small.extend(bytes(-raw[3] % _ALIGNMENT))
        label = Label(kind.library, array.dtype, tuple(array.shape), axes, on_gpu, offset)
        self.labels.append(label)
        return _array_number, (len(self.labels) - 1,)

    def payload(self, size: int) -> Tensor:
        """`size` bytes: the small arrays, the pickle, a gap, and last where the pickle starts."""
        data, start = np.zeros(size, np.uint8), len(self._small)
        data[:start] = self._small
        data[start : start + len(self._head)] = memoryview(self._head)
        data[-8:].view("<i8")[0] = start
        return torch.from_numpy(data)


class Received(pickle.Unpickler):
    """Another rank's parcel."""

    def __init__(self, payload: Tensor) -> None:
        self._payload: Bytes = payload.numpy()
        labels, pickled = pickle.loads(self._payload[self._payload[-8:].view("<i8")[0] :].data)
        super().__init__(io.BytesIO(pickled))
        self.labels = list(map(Label._make, labels))
        self._arrays: list[Any] = []

    def open(self, large: Sequence[Any]) -> Any:
        """The contents, given the arrays that travelled alone."""
        alone = iter(large)
        self._arrays = [
            next(alone)
            if label.offset is None
            else label.array(self._payload[label.offset : label.offset + label.nbytes])
            for label in self.labels
        ]
        return self.load()

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _array_number.__name__):
            return self._arrays.__getitem__
        return super().find_class(module, name)
