"""Arrays in .npy files."""

import errno
import mmap
import os
import re
import struct
from collections.abc import Callable, Iterable
from pathlib import Path as FilePath
from typing import Any, Literal

import numpy as np

from .._backend import Shape
from .._errors import Fault, Path
from .._memory import map_bytes
from .buffer import as_bytes, write_all

HEADER_BYTES = 4096  # room for any shape, and the data starts on a page
_NAME_LENGTH = 100
_CHUNK_BYTES = 4 * 2**20


def file_stem(position: int, path: Path) -> str:
    """The position keeps names apart. Of a key, only plain letters and digits get in."""
    steps = (str(step) if isinstance(step, (str, int)) else "key" for step in path)
    label = ".".join(re.sub(r"[^A-Za-z0-9_]+", "_", step) for step in steps)[:_NAME_LENGTH]
    return f"{position}-{label or 'array'}"


def finish_file(path: FilePath, dtype: np.dtype[Any], shape: Shape) -> None:
    """Gives a file whose data is complete its header. Until then, `np.load` refuses it."""
    fields = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    start = np.lib.format.magic(1, 0) + struct.pack("<H", HEADER_BYTES - 10)
    header = (start + ascii(fields).encode()).ljust(HEADER_BYTES - 1) + b"\n"
    if len(header) > HEADER_BYTES:
        raise Fault("has a dtype with too many fields for a file", "Make it a dict of arrays.")
    with open(path, "r+b", buffering=0) as file:
        file.truncate(HEADER_BYTES + int(np.prod(shape)) * dtype.itemsize)
        write_all(file, 0, header)


def write_file(path: FilePath, blocks: Iterable[Any], dtype: np.dtype[Any], shape: Shape) -> None:
    """Fills an empty file with an array's consecutive parts."""
    with open(path, "r+b") as file:
        file.seek(HEADER_BYTES)
        for block in blocks:
            file.write(as_bytes(block).data)
    finish_file(path, dtype, shape)


def filled_file(path: FilePath, shape: Shape, fill: Any) -> tuple[Any, Callable[[], None]]:
    """The file's data as an array full of `fill`, and a function that takes it out of memory."""
    nbytes = int(np.prod(shape)) * fill.itemsize
    chunk = memoryview(fill.tobytes() * (min(_CHUNK_BYTES, nbytes) // fill.itemsize + 1))
    with open(path, "r+b", buffering=0) as file:
        file.truncate(HEADER_BYTES)
        # Ordinary writes claim the space: a full disk under a mapping would kill the process.
        for start in range(0, nbytes, len(chunk)):
            write_all(file, HEADER_BYTES + start, chunk[: nbytes - start])
        memory = map_bytes(file, HEADER_BYTES + nbytes, "r+")

    def unload() -> None:
        if hasattr(mmap, "MADV_DONTNEED"):
            memory.madvise(mmap.MADV_DONTNEED)  # the pages stay in the file

    return np.frombuffer(memory, np.uint8)[HEADER_BYTES:].view(fill.dtype).reshape(shape), unload


def _mapped_copy(path: FilePath, size: int, start: int) -> mmap.mmap:
    """Against a limit such as `ulimit -d` a private map counts in full, and this does not."""
    import shutil
    import tempfile

    with open(path, "rb") as file, tempfile.TemporaryFile(dir=path.parent) as copy:
        shutil.copyfileobj(file, copy)
        copy.flush()
        return map_bytes(copy, size, "r+", start)


def map_file(path: FilePath, dtype: np.dtype[Any], shape: Shape, mode: Literal["r", "c"]) -> Any:
    """The array in a file of ours, which must have this dtype and shape. It cannot change it."""
    with open(path, "rb") as file:
        np.lib.format.read_magic(file)
        found = np.lib.format.read_array_header_1_0(file)
        size = HEADER_BYTES + int(np.prod(shape)) * dtype.itemsize
        if (
            found != (shape, False, dtype)
            or file.tell() != HEADER_BYTES
            or os.fstat(file.fileno()).st_size < size
        ):
            raise ValueError(f"{path.name} does not hold the array that was written to it")
        if size == HEADER_BYTES:
            return np.empty(shape, dtype)
        margin = HEADER_BYTES % mmap.ALLOCATIONGRANULARITY
        start = HEADER_BYTES - margin
        try:
            memory = map_bytes(file, size - start, mode, start)
        except OSError as error:
            if mode == "r" or error.errno != errno.ENOMEM:
                raise
            memory = _mapped_copy(path, size - start, start)
    array: Any
    if mode == "c":
        # joblib would send a memmap that owns its map by the file's name, and lose the writes.
        array = np.ndarray(shape, dtype, memory, margin).view(np.memmap)
    else:  # np.memmap's own constructor would keep the file open
        array = np.ndarray.__new__(np.memmap, shape, dtype, memory, margin)
    array.filename, array.offset, array.mode = path.resolve(), HEADER_BYTES, mode
    return array
