"""What all arrays share. A library's file supplies the primitives and overrides for speed."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import numpy.typing as npt

from .._errors import Fault
from . import dtypes
from .kind import Cuts, Join, Kind, Summary

Shape = tuple[int, ...]
Bytes = npt.NDArray[np.uint8]
# The signature (all that tells arrays of one shape apart), the shape, the buffer and its size.
Raw = tuple[Any, Shape, Any, int]

COPIED_BYTES = 64 * 1024  # `raw` copies this much out sooner than it makes a view
# Batches larger than this gain nothing from being gathered together.
_SINGLE_BATCH_BYTES = 256 * 1024


def along(axis: int, index: Any) -> tuple[Any, ...]:
    return (*(slice(None),) * axis, index, ...)


def resized(shape: Sequence[int], axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def axis_of(shape: Sequence[int], dim: int) -> int:
    if not -len(shape) <= dim < len(shape):
        remedy = "Pass a dim= that every array has."
        raise Fault(f"has shape {tuple(shape)}, so there is no dim={dim}", remedy)
    return dim % len(shape)


def padded_region(sizes: Sequence[int], shape: Sequence[int], side: str) -> list[slice]:
    """Where values of `shape` go in a padded array of `sizes`."""
    if side == "right":
        return list(map(slice, shape))
    return [slice(size - used, size) for size, used in zip(sizes, shape, strict=True)]


class ArrayKind(Kind):
    def namespace(self, array: Any) -> Any:
        """The module with the Array API's functions."""
        raise NotImplementedError

    def noun(self, leaf: Any) -> str:
        shape = self.shape(leaf)
        return f"an array of shape {shape}" if shape else "a 0-d array"

    def summary(self, leaf: Any) -> Summary:
        device = str(self.device(leaf) or "")
        nbytes = getattr(leaf, "nbytes", None)
        return Summary(self.dtype_name(leaf.dtype), self.shape(leaf), device, nbytes)

    def shape(self, array: Any) -> Shape:
        return tuple(array.shape)

    def storage(self, array: Any) -> str:
        """How the values are held, in words. Only arrays that agree on it are joined."""
        return "dense"

    def is_traced(self, array: Any) -> bool:
        """Whether the values are unknown to Python, as inside a compiled function."""
        return False

    # Dtypes

    def dtype_name(self, dtype: Any) -> str:
        return str(dtype).rpartition(".")[2]

    def dtype_named(self, name: str, namespace: Any) -> Any:
        """The library's dtype of that name, or None if it has none."""
        return getattr(namespace, name, None)

    def common_dtype(self, found: Collection[Any], namespace: Any) -> Any:
        """The dtype that holds every value of several, or None."""
        if len(found) == 1:
            return next(iter(found))
        names = [self.dtype_name(dtype) for dtype in found]
        name = dtypes.common_name(names, lambda name: self.dtype_named(name, namespace) is not None)
        return None if name is None else self.dtype_named(name, namespace)

    def holds(self, dtype: Any, fill: Any) -> bool:
        return dtypes.holds_number(self.dtype_name(dtype), fill)

    def astype(self, array: Any, dtype: Any) -> Any:
        return array if array.dtype == dtype else self.namespace(array).astype(array, dtype)

    # Joining

    def reshape(self, array: Any, shape: Shape) -> Any:
        return self.namespace(array).reshape(array, shape)

    def with_axis(self, array: Any, axis: int) -> Any:
        shape = self.shape(array)
        return self.reshape(array, (*shape[:axis], 1, *shape[axis:]))

    def full(self, shape: Shape, fill: Any, like: Any) -> Any:
        return self.namespace(like).full(shape, fill, dtype=like.dtype, device=self.device(like))

    def concat(self, pieces: Sequence[Any], axis: int) -> Any:
        """Joins pieces of one dtype that are known to fit."""
        return self.namespace(pieces[0]).concat(list(pieces), axis=axis)

    def concat_padded(self, pieces: Sequence[Any], shape: Shape, join: Join) -> Any:
        """Joins ragged pieces of one dtype into `shape`. This way needs no writable arrays."""
        padded = []
        for piece in pieces:
            for axis, size in enumerate(shape):
                missing = size - piece.shape[axis]
                if missing and axis != join.dim:
                    margin = self.full(resized(piece.shape, axis, missing), join.fill, piece)
                    pair = (piece, margin) if join.side == "right" else (margin, piece)
                    piece = self.concat(pair, axis)
            padded.append(piece)
        return self.concat(padded, join.dim)

    # Cutting

    def length(self, leaf: Any, dim: int) -> int | None:
        shape = self.shape(leaf)
        return shape[axis_of(shape, dim)] if shape else None

    def row(self, leaf: Any, position: int, dim: int) -> Any:
        return leaf[along(dim % leaf.ndim, position)]

    def gathered_batches(self, leaf: Any, cuts: Cuts) -> Iterator[Any]:
        """Batches copied out a block at a time: for small ones the call is most of the cost."""
        axis = cuts.dim % leaf.ndim
        batch_bytes = leaf.nbytes // leaf.shape[axis] * cuts.size
        worthwhile = 0 < batch_bytes <= min(_SINGLE_BATCH_BYTES, cuts.block_bytes // 2)
        if not worthwhile or cuts.stop - cuts.start < 2 * cuts.size:
            return Kind.batches(self, leaf, cuts)
        parts = cuts.parts(self, leaf, cuts.block_bytes // batch_bytes)
        return chain.from_iterable(self.gather_block(leaf, part, axis, cuts) for part in parts)

    def gather_block(self, leaf: Any, part: Any, axis: int, cuts: Cuts) -> Iterable[Any]:
        """One copy of the rows in `part`, as dense batches that behave like separate arrays."""
        raise NotImplementedError

    def batched_shape(self, block: Any, axis: int, size: int) -> Shape:
        """The block's shape with `axis` divided into batches and their rows."""
        shape = tuple(block.shape)
        return (*shape[:axis], -1, min(size, shape[axis]), *shape[axis + 1 :])

    def worth_laying_out(self, leaf: Any, strides: Sequence[int], cuts: Cuts) -> bool:
        """Whether to copy column-major data into rows first: each row is scattered in memory."""
        if cuts.order is None or cuts.dim % len(strides):
            return False
        if not 0 < abs(strides[0]) < max(map(abs, strides)):
            return False
        reads_most = 4 * (cuts.stop - cuts.start) >= len(leaf)
        if not reads_most or leaf.nbytes > cuts.spare[0]:
            return False
        cuts.spare[0] -= leaf.nbytes
        return True

    # Other libraries

    def on_host(self, array: Any) -> bool:
        return True

    def to_numpy(self, array: Any) -> Any:
        """The same values as a NumPy array, which may be a view."""
        raise NotImplementedError

    def from_numpy(self, array: Any, home: Any = None) -> Any:
        """The same values in this library, perhaps as a view. `home`: its namespace and device."""
        raise NotImplementedError

    # Bytes, for streams, files and other processes

    def raw(self, piece: Any) -> Raw | None:
        """The bytes of a plain C-ordered array of this library on the CPU. None for all else."""
        return None

    def packed(self, array: Any) -> tuple[Any, Shape | None]:
        """The array in a form that `raw` takes if any does, and the order its axes were put in."""
        return array, None

    def from_raw(self, data: Bytes, signature: Any, shape: Shape, axes: Shape | None = None) -> Any:
        """The inverse of `packed` and `raw`, as a view of `data`. `shape` is the unpacked one."""
        raise NotImplementedError

    def signature_with(self, dtype: Any, signatures: Sequence[Any]) -> Any:
        """The signature of what pieces of these signatures are joined into."""
        return dtype

    def for_other_process(self) -> "ArrayKind":
        """The kind to join with if the result may be on its way out of a DataLoader's worker."""
        return self

    def file_dtype(self, dtype: Any) -> np.dtype[Any]:
        """The dtype in a .npy file. One that NumPy lacks is a field of that name with its bits."""
        name = self.dtype_name(dtype)
        if name in dtypes.STANDARD and name != "bfloat16":
            return np.dtype(name)
        return np.dtype([(name, f"u{dtype.itemsize}")])

    def refuse_gradient(self, array: Any, loser: str) -> None:
        """Raises if the array has a gradient, which `loser` cannot keep."""


def count_bytes(shape: Shape, dtype: Any) -> int:
    return int(math.prod(shape) * dtype.itemsize)
