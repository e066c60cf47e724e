"""The same memory as a tensor and as a NumPy array."""

import mmap
import os
import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._dtypes import NUMPY_DTYPES, bits_dtype, dtype_name
from ..._memory import map_privately

IN_NUMPY = {getattr(torch, name): dtype for name, dtype in NUMPY_DTYPES.items()}
_TYPE_STRINGS = {dtype: in_numpy.str for dtype, in_numpy in IN_NUMPY.items()}
SIGNED = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class _Exported:
    """Tensor.numpy() would forbid resizing the tensor for good, and DLPack may give read-only."""

    __slots__ = ("__array_interface__", "tensor")
    __array_interface__: dict[str, Any]
    tensor: Tensor


def numpy_view(tensor: Tensor) -> Any:
    """The bits of a dense tensor on the CPU."""
    if tensor.is_conj() or tensor.is_neg():
        tensor = tensor.resolve_conj().resolve_neg()
    address, type_string = tensor.data_ptr(), _TYPE_STRINGS.get(tensor.dtype)
    dtype = None if type_string else bits_dtype(dtype_name(tensor.dtype), tensor.itemsize)
    # An empty tensor has no memory, and neither have autograd's zero tensors and their views.
    if not address or address == tensor.storage_offset() * tensor.itemsize:
        return np.zeros(tensor.shape, type_string or dtype)
    exported = _Exported()
    exported.tensor = tensor
    exported.__array_interface__ = interface = {
        "version": 3,
        "data": (address, False),
        "shape": tensor.shape,
        "typestr": type_string or f"u{tensor.itemsize}",
    }
    if not tensor.is_contiguous():
        interface["strides"] = tuple(step * tensor.itemsize for step in tensor.stride())
    return np.asarray(exported) if dtype is None else np.asarray(exported).view(dtype)


def tensor_view(array: Any, dtype: torch.dtype) -> Tensor:
    """A tensor with the array's bits. It is a copy only where torch cannot share the memory."""
    flags = array.flags
    if not flags.writeable:
        array = _writable(array)
    is_shareable = flags.c_contiguous or not any(
        step < 0 or step % array.itemsize for step in array.strides
    )
    if not (is_shareable and flags.aligned and array.dtype.isnative):
        array = np.array(array, array.dtype.newbyteorder("="), order="C")
    if dtype in IN_NUMPY:
        return torch.from_numpy(array.view(IN_NUMPY[dtype]))
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(dtype)


def _writable(array: Any) -> Any:
    """torch has no read-only tensors. A file is mapped again, so that writes stay in memory."""
    root = array
    while isinstance(root.base, np.ndarray):
        root = root.base
    name = getattr(root, "filename", None)
    if name and isinstance(root.base, mmap.mmap) and array.size and _is_mapped_from(root, name):
        margin = root.offset % mmap.ALLOCATIONGRANULARITY
        with open(name, "rb") as file:
            memory = map_privately(file, len(root.base), root.offset - margin)
        offset = array.ctypes.data - root.ctypes.data + margin
        return np.ndarray(array.shape, array.dtype, memory, offset, array.strides)
    return np.array(array, order="C")


def _is_mapped_from(array: Any, name: str) -> bool:
    """Whether the name still stands for the mapped file, and not for one that replaced it."""
    if sys.platform != "linux" or not os.path.exists(name):
        return sys.platform == "win32"  # where a mapped file cannot be replaced
    with open("/proc/self/maps", "rb") as regions:
        for region in regions:
            addresses, _, _, _, inode, *_ = region.split()
            start, stop = (int(address, 16) for address in addresses.split(b"-"))
            if start <= array.ctypes.data < stop:
                return int(inode) == os.stat(name).st_ino
    return False
