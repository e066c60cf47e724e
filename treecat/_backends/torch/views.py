"""The same memory as a tensor and as a NumPy array."""

import mmap
import os
import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._dtypes import NUMPY_DTYPES, bits_dtype, dtype_name
from ..._memory import map_bytes

IN_NUMPY = {getattr(torch, name): dtype for name, dtype in NUMPY_DTYPES.items()}
SIGNED = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def numpy_view(tensor: Tensor) -> Any:
    """The bits of a dense tensor on the CPU. Tensor.numpy() would forbid resizing it for good."""
    if tensor.requires_grad or tensor.is_conj() or tensor.is_neg():
        tensor = tensor.detach().resolve_conj().resolve_neg()
    # Autograd's zero tensors and their views have no memory, and DLPack would not notice.
    if tensor.data_ptr() == tensor.storage_offset() * tensor.itemsize:
        tensor = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor)
    if tensor.dtype in IN_NUMPY:
        return np.from_dlpack(tensor)
    bits = np.from_dlpack(tensor.view(SIGNED[tensor.itemsize]))
    return bits.view(bits_dtype(dtype_name(tensor.dtype), tensor.itemsize))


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
            memory = map_bytes(file, len(root.base), "c", root.offset - margin)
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
