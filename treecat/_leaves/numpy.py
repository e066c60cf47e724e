"""NumPy arrays, masked and memory-mapped ones included."""

import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import accumulate
from operator import countOf
from typing import Any

import numpy as np

from .._errors import Fault
from . import dtypes
from .array import (
    COPIED_BYTES,
    ArrayKind,
    Bytes,
    Raw,
    Shape,
    along,
    count_bytes,
    padded_region,
    resized,
)
from .kind import Cuts, Join
from .memory import LARGE_BYTES, copy_into, share_out

_PLAIN = (np.ndarray, np.memmap)
_ALIGNMENT = 64  # JAX takes memory with this alignment without a copy


def is_masked(array: Any) -> bool:
    return "numpy.ma" in sys.modules and isinstance(array, np.ma.MaskedArray)


def refuse_special(array: Any, library: str) -> None:
    """Raises for a NumPy array that has no equal in another library."""
    if is_masked(array):
        raise Fault(f"has a mask, which {library} would lose", "Call .filled() on it first.")
    if not dtypes.is_numeric(array.dtype.name):
        remedy = "Make it a list, or encode it as numbers."
        raise Fault(f"has dtype {array.dtype}, which {library} lacks", remedy)


def in_rows(array: Any) -> Any:
    """A C-ordered copy."""
    return copy_into(np.empty(array.shape, array.dtype), array)


class NumPy(ArrayKind):
    library = "numpy"

    def __init__(self, aligned_from: int = LARGE_BYTES) -> None:
        self._aligned_from = aligned_from  # in bytes. Aligning costs some microseconds.

    def _allocate(self, shape: Shape, dtype: np.dtype[Any]) -> Any:
        nbytes = count_bytes(shape, dtype)
        if nbytes < self._aligned_from or dtype.hasobject:
            return np.empty(shape, dtype)
        memory = np.empty(nbytes + _ALIGNMENT, np.uint8)
        return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _ALIGNMENT)

    def namespace(self, array: Any) -> Any:
        return np

    def device(self, leaf: Any) -> str:
        return "cpu"

    def copy(self, leaf: Any) -> Any:
        return np.array(leaf, order="C") if type(leaf) in _PLAIN else leaf.copy()

    def dtype_name(self, dtype: Any) -> str:
        return str(dtype.name if dtype.kind in "biufc" else dtype)

    def dtype_named(self, name: str, namespace: Any) -> Any:
        return np.dtype(name)

    def common_dtype(self, found: Collection[Any], namespace: Any) -> Any:
        native = {dtype if dtype.isnative else dtype.newbyteorder("=") for dtype in found}
        kinds = {dtype.kind for dtype in native}
        if len(native) == 1 or kinds <= {"U", "T"} or kinds == {"S"}:
            return np.result_type(*native)
        return super().common_dtype(native, namespace)

    def holds(self, dtype: Any, fill: Any) -> bool:
        if dtype.kind in "US":
            text = str if dtype.kind == "U" else bytes
            return isinstance(fill, text) and np.array(fill, dtype).item() == fill
        if dtype.kind in "mM":
            if not isinstance(fill, dtype.type):
                return False
            return bool(np.isnat(fill) or fill.astype(dtype) == fill)
        if dtype.kind == "T":
            return isinstance(fill, str)
        return dtype.kind == "O" or super().holds(dtype, fill)

    def astype(self, array: Any, dtype: Any) -> Any:
        if array.size == 0:  # its dtype has no say, and may have no cast to this one
            return np.empty(array.shape, dtype)
        return array.astype(dtype, copy=False)

    def try_cat(self, pieces: Sequence[Any], dim: int) -> Any:
        if countOf(map(type, pieces), np.ndarray) != len(pieces):
            return None
        first = pieces[0]
        if first.ndim == 0:
            return self.try_stack(pieces, 0)
        if first.nbytes * len(pieces) >= LARGE_BYTES or not first.flags.c_contiguous:
            return None
        try:
            out = None
            if first.nbytes >= self._aligned_from:
                length = sum(piece.shape[dim] for piece in pieces)
                out = self._allocate(resized(first.shape, dim % first.ndim, length), first.dtype)
            result = np.concatenate(pieces, dim, out, casting="no")
        except (IndexError, TypeError, ValueError):
            return None
        return np.ascontiguousarray(result)

    def try_stack(self, pieces: Sequence[Any], dim: int) -> Any:
        first, count = pieces[0], len(pieces)
        if countOf(map(type, pieces), np.ndarray) != count or not ~first.ndim <= dim <= first.ndim:
            return None
        if first.ndim == 0:
            tidy = all(piece.ndim == 0 and piece.dtype == first.dtype for piece in pieces)
            return np.array(pieces) if tidy and first.dtype.kind in "biufc" else None
        # Joining and then reshaping is three times as fast as np.stack.
        joined = self.try_cat(pieces, 0)
        if joined is None or countOf(map(len, pieces), len(first)) != count:
            return None
        stacked = joined.reshape(count, *first.shape)
        return stacked if dim == 0 else np.ascontiguousarray(np.moveaxis(stacked, 0, dim))

    def concat(self, pieces: Sequence[Any], axis: int) -> Any:
        if not all(type(piece) in _PLAIN for piece in pieces):
            return self._concat_subclasses(pieces, axis)
        starts = [0, *accumulate(piece.shape[axis] for piece in pieces)]
        result = self._allocate(resized(pieces[0].shape, axis, starts[-1]), pieces[0].dtype)
        if result.nbytes < LARGE_BYTES or result.dtype.hasobject:
            return np.concatenate(pieces, axis, out=result)

        def copy_share(start: int, stop: int) -> None:
            for piece, first, end in zip(pieces, starts, starts[1:]):
                low, high = max(start, first), min(stop, end)
                if low < high:
                    part = piece[along(axis, slice(low - first, high - first))]
                    result[along(axis, slice(low, high))] = part

        share_out(copy_share, starts[-1])
        return result

    def _concat_subclasses(self, pieces: Sequence[Any], axis: int) -> Any:
        masked = next(filter(is_masked, pieces), None)
        if masked is None:
            result = np.concatenate(pieces, axis)
            result = result.view(np.recarray) if isinstance(pieces[0], np.recarray) else result
        else:
            result = np.ma.concatenate(pieces, axis)
            result.fill_value = masked.fill_value
        return result if result.flags.c_contiguous else result.copy()

    def concat_padded(self, pieces: Sequence[Any], shape: Shape, join: Join) -> Any:
        if not all(type(piece) in _PLAIN for piece in pieces):
            return super().concat_padded(pieces, shape, join)
        result = self._allocate(shape, pieces[0].dtype)
        result.fill(join.fill)
        start = 0
        for piece in pieces:
            region = padded_region(shape, piece.shape, join.side)
            region[join.dim] = slice(start, start := start + piece.shape[join.dim])
            result[tuple(region)] = piece
        return result

    def take(self, leaf: Any, index: Any, dim: int) -> Any:
        axis = dim % leaf.ndim
        if isinstance(index, slice):
            return leaf[along(axis, index)]
        # ndarray.take is twice as fast as indexing, but first copies a source of another layout.
        if type(leaf) in _PLAIN and leaf.flags.c_contiguous and leaf.flags.aligned:
            return np.asarray(leaf).take(index, axis)
        rows = leaf[along(axis, index)]
        return rows if rows.flags.c_contiguous else rows.copy()

    def row(self, leaf: Any, position: int, dim: int) -> Any:
        return leaf[position] if leaf.ndim == 1 else super().row(leaf, position, dim)

    def unstack(self, leaf: Any, dim: int) -> Iterable[Any]:
        if leaf.ndim > 1 or (type(leaf) in _PLAIN and leaf.dtype.kind in "biufc"):
            return np.moveaxis(leaf, dim, 0) if dim else leaf  # type: ignore[no-any-return]
        # Only 0-d arrays remember these dtypes, and a mask, for `stack`.
        return [leaf[position : position + 1].reshape(()) for position in range(len(leaf))]

    def batches(self, leaf: Any, cuts: Cuts) -> Iterator[Any]:
        if cuts.order is None and not cuts.copy and cuts.dim == 0:
            return map(leaf.__getitem__, cuts.parts(self, leaf))
        if type(leaf) not in _PLAIN or (cuts.order is None and not cuts.copy):
            return super().batches(leaf, cuts)
        if type(leaf) is np.ndarray and self.worth_laying_out(leaf, leaf.strides, cuts):
            leaf = in_rows(leaf)
        return self.gathered_batches(leaf, cuts)

    def gather_block(self, leaf: Any, part: Any, axis: int, cuts: Cuts) -> Iterable[Any]:
        block = self.extract(leaf, part, cuts)
        batches = block.reshape(self.batched_shape(block, axis, cuts.size))
        return np.ascontiguousarray(np.moveaxis(batches, axis, 0)) if axis else batches

    def to_numpy(self, array: Any) -> Any:
        return array

    def from_numpy(self, array: Any, home: Any = None) -> Any:
        return array

    def raw(self, piece: Any) -> Raw | None:
        if type(piece) in _PLAIN:
            dtype, nbytes = piece.dtype, piece.nbytes
            if dtype.hasobject or not dtype.itemsize:
                return None
            if nbytes <= COPIED_BYTES:
                return dtype, piece.shape, piece.tobytes(), nbytes
            if piece.flags.c_contiguous:
                return dtype, piece.shape, piece.reshape(-1).view(np.uint8), nbytes
        return None

    def packed(self, array: Any) -> tuple[Any, Shape | None]:
        return np.asarray(array, order="C") if type(array) in _PLAIN else array, None

    def from_raw(self, data: Bytes, signature: Any, shape: Shape, axes: Shape | None = None) -> Any:
        return data.view(signature).reshape(shape)

    def file_dtype(self, dtype: Any) -> np.dtype[Any]:
        from_another_package = dtype.isbuiltin == 2
        return super().file_dtype(dtype) if from_another_package else np.dtype(dtype)


NUMPY = KIND = NumPy()
