"""Memory for results: allocated, or mapped from a file."""

import math
import mmap
import sys
from typing import IO, Any, Literal

import numpy as np

type MapMode = Literal["r", "r+", "c"]  # as in np.memmap. With "c", writes stay in memory.

_ACCESS = {"r": mmap.ACCESS_READ, "r+": mmap.ACCESS_WRITE, "c": mmap.ACCESS_COPY}
_ALIGNMENT = 64  # JAX takes memory with this alignment without a copy
ALIGNED_BYTES = 64 * 1024  # aligning takes longer than copying less than this


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """`np.empty`, in memory that any library can take over."""
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < ALIGNED_BYTES or dtype.hasobject:
        return np.empty(shape, dtype)
    memory = np.empty(nbytes + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _ALIGNMENT)


def map_bytes(file: IO[bytes], size: int, mode: MapMode, offset: int = 0) -> mmap.mmap:
    """A file as memory. It holds no descriptor, as a tree may have more leaves than the limit."""
    if sys.platform == "win32":  # which has no such limit
        return mmap.mmap(file.fileno(), size, access=_ACCESS[mode], offset=offset)
    if sys.platform == "linux" and mode == "c":
        flags = mmap.MAP_PRIVATE | mmap.MAP_NORESERVE  # or it refuses a file larger than memory
        return mmap.mmap(file.fileno(), size, flags, offset=offset, trackfd=False)
    return mmap.mmap(file.fileno(), size, access=_ACCESS[mode], offset=offset, trackfd=False)
