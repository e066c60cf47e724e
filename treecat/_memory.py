"""Memory for results: allocated, or mapped from a file."""

import math
import mmap
import sys
from typing import IO, Any

import numpy as np

_ALIGNMENT = 64  # JAX takes memory with this alignment without a copy
ALIGNED_BYTES = 64 * 1024  # aligning takes longer than copying less than this
_MAP_NORESERVE = 0x4000  # or Linux refuses a private map of a file that is larger than memory


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """`np.empty`, in memory that any library can take over."""
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < ALIGNED_BYTES or dtype.hasobject:
        return np.empty(shape, dtype)
    memory = np.empty(nbytes + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _ALIGNMENT)


def map_privately(file: IO[bytes], size: int, offset: int = 0) -> mmap.mmap:
    """A file as writable memory. Writes do not reach the file."""
    if sys.platform == "linux":
        return mmap.mmap(file.fileno(), size, mmap.MAP_PRIVATE | _MAP_NORESERVE, offset=offset)
    return mmap.mmap(file.fileno(), size, access=mmap.ACCESS_COPY, offset=offset)
