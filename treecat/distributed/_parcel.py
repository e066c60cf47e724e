"""A tree made ready to travel: a pickle with the arrays taken out, and the arrays as bytes."""

import io
import math
import pickle
from collections.abc import Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._array import ArrayBackend
from .._backend import Shape
from .._backends.registry import backend_for, backend_named
from .._backends.torch import inspect
from .._backends.torch.views import numpy_view, tensor_view
from .._backends.torch.wrappers import is_dtensor, is_wrapper, unwrapped, wrapper_fault
from .._errors import TreeError
from .._storage.buffer import Bytes, as_bytes
from ._channel import Channel

_ALIGNMENT = 64
LARGE_BYTES = 256 * 1024  # a smaller array shares a collective, as latency would be most of it


class Label(NamedTuple):
    """An array without its values."""

    library: str
    dtype: Any
    shape: Shape
    axes: Shape | None  # their order in memory, if it is not their own
    on_gpu: bool
    offset: int | None  # among the small arrays' bytes. None for one that travels alone.

    @property
    def nbytes(self) -> int:
        return int(math.prod(self.shape) * self.dtype.itemsize)

    def array(self, data: Tensor) -> Any:
        """A view of its bytes."""
        if self.library != "torch":
            return data.numpy().view(self.dtype).reshape(self.shape)
        axes = self.axes or range(len(self.shape))
        flat = data.view(self.dtype) if len(data) else data.new_empty(0, dtype=self.dtype)
        tensor = flat.view([self.shape[axis] for axis in axes])
        return tensor.permute(*np.argsort(axes).tolist()).detach() if self.axes else tensor.detach()


class Large(NamedTuple):
    array: Any  # as it is in the tree
    data: Tensor


def _array_number(number: int) -> Any:
    raise AssertionError("The unpickler replaces this function.")


def _own_gpu() -> Any:
    raise AssertionError("The unpickler replaces this function.")


def _in_library(array: Any, library: str) -> Any:
    return backend_named(library).from_numpy(array)


def _read_only(entries: dict[Any, Any]) -> Any:
    return MappingProxyType(entries)


def _is_accelerator(device: torch.device) -> bool:
    return device.type not in ("cpu", "meta")


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


class Parcel(pickle.Pickler):
    def __init__(self, contents: Any, channel: Channel) -> None:
        pickled = io.BytesIO()
        super().__init__(pickled, protocol=5)
        self.labels: list[Label] = []
        self.large: list[Large] = []
        self._small, self._channel = bytearray(), channel
        try:
            self.dump(contents)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            remedy = "Define classes and functions at the top level of a module."
            raise TreeError(f"cannot send the tree to other ranks: {error}. {remedy}") from error
        self._head = pickle.dumps((list(map(tuple, self.labels)), pickled.getvalue()), protocol=5)
        self.size = _aligned(len(self._small) + len(self._head) + 8)

    def reducer_override(self, value: Any) -> Any:
        cls = type(value)
        if cls is MappingProxyType:
            return _read_only, (dict(value),)
        if cls is torch.device:  # as a TensorDict has it
            return (_own_gpu, ()) if _is_accelerator(value) else NotImplemented
        if isinstance(value, Tensor):
            return self._reduce_tensor(unwrapped(value))
        backend = backend_for(cls)
        if not isinstance(backend, ArrayBackend):
            return NotImplemented
        if backend.has_devices and isinstance(value.dtype, np.dtype):  # a pickle would name one
            return _in_library, (backend.to_numpy(value), backend.library)
        host = backend.to_host(value)
        return (
            NotImplemented
            if host is None
            else self._take_out(value, backend.library, as_bytes(host[0]))
        )

    def _reduce_tensor(self, tensor: Tensor) -> Any:
        if is_dtensor(tensor):  # its pickle holds this rank's shard, which others take for theirs
            raise wrapper_fault(tensor, "sent to other ranks").explain("gather", "tree")
        if not inspect.is_dense(tensor) or tensor.is_meta:
            return (
                (Tensor.to, (tensor.detach().cpu(), tensor.device))
                if _is_accelerator(tensor.device)
                else NotImplemented
            )
        if type(tensor) not in inspect.PLAIN:
            if is_wrapper(type(tensor)):
                return NotImplemented
            plain = tensor.as_subclass(Tensor)
            return inspect.as_subclass, (plain, type(tensor), dict(inspect.attributes(tensor)))
        packed, axes = tensor.detach().resolve_conj().resolve_neg(), None
        if inspect.memory_format(packed) is not torch.contiguous_format:
            axes = inspect.CHANNELS_LAST[packed.ndim][1]
            packed = packed.permute(axes)
        if _is_accelerator(packed.device) and packed.nbytes >= LARGE_BYTES:
            data = packed.to(self._channel.gpu).contiguous().view(-1).view(torch.uint8)
            return self._take_out(tensor, "torch", data, axes)
        return self._take_out(tensor, "torch", as_bytes(numpy_view(packed.cpu())), axes)

    def _take_out(self, array: Any, library: str, data: Any, axes: Shape | None = None) -> Any:
        offset = None
        if len(data) >= LARGE_BYTES:
            self.large.append(
                Large(array, data if isinstance(data, Tensor) else tensor_view(data, torch.uint8))
            )
        else:
            offset = len(self._small)
            self._small.extend(data.data)
            self._small.extend(bytes(-len(data) % _ALIGNMENT))
        on_gpu = isinstance(array, Tensor) and _is_accelerator(array.device)
        self.labels.append(Label(library, array.dtype, tuple(array.shape), axes, on_gpu, offset))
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

    def __init__(self, payload: Tensor, channel: Channel) -> None:
        self._payload, self._channel = payload, channel
        data: Bytes = payload.numpy()
        labels, pickled = pickle.loads(data[data[-8:].view("<i8")[0] :].data)
        super().__init__(io.BytesIO(pickled))
        self.labels = list(map(Label._make, labels))
        self._arrays: list[Any] = []

    def open(self, large: Sequence[Any]) -> Any:
        """The contents, given the arrays that travelled alone."""
        alone = iter(large)
        self._arrays = [
            next(alone) if x.offset is None else self._small(x, x.offset) for x in self.labels
        ]
        return self.load()

    def _small(self, label: Label, offset: int) -> Any:
        array = label.array(self._payload[offset : offset + label.nbytes])
        return array.to(self._channel.gpu) if label.on_gpu else array

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _array_number.__name__):
            return self._arrays.__getitem__
        if (module, name) == (__name__, _own_gpu.__name__):
            return lambda: self._channel.gpu
        return super().find_class(module, name)
