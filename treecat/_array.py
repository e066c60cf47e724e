"""The generic array, on array-api-compat's namespaces. A library overrides what it does better."""

import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import array_api_compat
import numpy as np

from ._backend import (
    Backend,
    Dtypes,
    LeafOptions,
    Reader,
    ReadRequest,
    RowValues,
    Shape,
    Summary,
    Traits,
)
from ._dtypes import common_name, dtype_name, is_numeric
from ._errors import Fault
from ._memory import empty

SLAB_BYTES = 16 * 2**20
_MOST_SLABS_IN_CHUNK = 2


class Layout(NamedTuple):
    """What an array has besides its values and its dtype."""

    axes: Shape | None = None  # their order in memory, if it is not their own
    place: Any = None  # where its library keeps it
    subclass: tuple[type, Mapping[str, Any]] | None = None  # with the instance's attributes


PLAIN_LAYOUT = Layout()
# An array as the core handles it: a NumPy view of its bits, its own dtype and its layout.
Host = tuple[Any, Any, Layout]


def along(axis: int, index: Any) -> tuple[Any, ...]:
    return (*(slice(None),) * axis, index, ...)


def resized(shape: Sequence[int], axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def axis_of(shape: Sequence[int], dim: int) -> int:
    if not -len(shape) <= dim < len(shape):
        remedy = "Pass a dim= that every array has, or one for each path, as in dim={<path>: 0}."
        raise Fault(f"has shape {tuple(shape)}, so there is no dim={dim}", remedy)
    return dim % len(shape)


def with_rows_first(values: Any, axis: int) -> RowValues:
    """A NumPy array without axes counts as one row."""
    rows: RowValues = np.moveaxis(values, axis, 0) if values.ndim else values[None]
    return rows


def array_noun(shape: Shape) -> str:
    return f"an array of shape {shape}" if shape else "a 0-d array"


def require_numbers(array: Any, library: str) -> None:
    """Raises for a NumPy array that has no equal in another library."""
    if type(array) is not np.ndarray and hasattr(array, "filled"):
        raise Fault(f"has a mask, which {library} would lose", "Call .filled() on it first.")
    if not is_numeric(dtype_name(array.dtype)):
        remedy = "Make it a list, or encode it as numbers."
        raise Fault(f"has dtype {array.dtype}, which {library} lacks", remedy)


class ArrayBackend(Backend):
    """Arrays of any library that follows the Array API."""

    stacks = has_devices = True
    has_read_only_arrays = True
    compiles_each_shape = False
    shares_results = False  # whether it joins into memory that other processes can map

    def __init__(self, library: str, needs_example: bool = False) -> None:
        self.library = library
        self.needs_example = needs_example  # whether only an array tells its namespace and device

    def namespace(self, array: Any) -> Any:
        return array_api_compat.array_namespace(array)

    def summary(self, leaf: Any) -> Summary:
        shape = tuple(leaf.shape)
        device = str(self.traits(leaf, LeafOptions()).device or "")
        return Summary(
            array_noun(shape), dtype_name(leaf.dtype), shape, device, getattr(leaf, "nbytes", None)
        )

    def length(self, leaf: Any, axis: int) -> int | None:
        shape = leaf.shape
        return shape[axis_of(shape, axis) if axis else 0] if shape else None

    def take(self, leaf: Any, index: Any, axis: int) -> Any:
        if not leaf.ndim:
            return leaf
        axis %= leaf.ndim
        if isinstance(index, (int, slice)):
            return leaf[along(axis, index)]
        return self.namespace(leaf).take(leaf, self.from_numpy(index, leaf), axis=axis)

    def copy(self, leaf: Any) -> Any:
        return self.namespace(leaf).asarray(leaf, copy=True)

    def traits(self, leaf: Any, options: LeafOptions) -> Traits:
        return Traits("dense", array_api_compat.device(leaf))

    def common_dtype(self, found: Collection[Any], like: Any, exact_integers: bool = False) -> Any:
        if len(found) == 1:
            return next(iter(found))
        names = list(map(dtype_name, found))
        name = common_name(names, lambda name: self.dtype_named(name, like) is not None)
        return name and self.dtype_named(name, like)

    def concat(self, pieces: Sequence[Any], options: LeafOptions, dtypes: Dtypes) -> Any:
        xp = self.namespace(pieces[0])
        return (xp.stack if options.stack else xp.concat)(list(pieces), axis=options.axis)

    def to_device(self, leaf: Any, device: Any) -> Any:
        if device == "cpu" and leaf.__dlpack_device__()[0] == 1:  # kDLCPU
            return leaf
        return array_api_compat.to_device(leaf, device)

    def row_values(self, leaf: Any, axis: Any) -> RowValues:
        host = self.to_host(leaf, force=True)
        return with_rows_first(self.to_numpy(leaf) if host is None else host[0], axis)

    def reader(self, leaf: Any, axis: int, request: ReadRequest) -> Reader:
        return ArrayReader(self, leaf, axis % leaf.ndim, request)

    # What only arrays have

    def is_traced(self, array: Any) -> bool:
        """Whether the values are unknown to Python, as inside a compiled function."""
        return False

    def require_index(self, array: Any) -> None:
        """Refuses an index that its own library would read in another way than `take` does."""

    def split(self, array: Any, edges: Sequence[int], axis: int = 0) -> list[Any]:
        """The stretches of the first axis between the edges, each with that axis at `axis`."""
        parts = [self.take(array, slice(*edge), 0) for edge in pairwise(edges)]
        return [self.namespace(array).moveaxis(part, 0, axis) for part in parts] if axis else parts

    def chunk_rows(self, array: Any) -> int | None:
        """How much of the first axis is read at once. None if the values are in memory."""
        return None

    def evaluated(self, rows: Any) -> Any:
        """What `take` gave of such an array, as a plain NumPy array."""
        return rows

    def stand_in(self, array: Any) -> Any:
        """For an array that has `slabs`: a NumPy array of its shape and dtype, with no memory."""
        if self.chunk_rows(array) is None or not all(array.shape):
            return None
        no_rows = self.evaluated(self.take(array, slice(0, 0), 0))
        if no_rows.dtype.hasobject or no_rows.dtype.names or not no_rows.itemsize:
            return None
        return np.broadcast_to(np.zeros((), no_rows.dtype), (array.shape[0], *no_rows.shape[1:]))

    def slabs(self, array: Any) -> Iterator[Any]:
        """Its stretches along the first axis, as NumPy arrays. Few chunks are read twice."""
        step = max(SLAB_BYTES * array.shape[0] // array.nbytes, 1)
        chunk = self.chunk_rows(array) or 1
        if chunk <= _MOST_SLABS_IN_CHUNK * step:
            step = max(step // chunk, 1) * chunk
        for start in range(0, array.shape[0], step):
            yield self.evaluated(self.take(array, slice(start, start + step), 0))

    def dtype_named(self, name: str, like: Any) -> Any:
        """The library's dtype of that name, or None if it has none."""
        return getattr(
            sys.modules[self.library] if like is None else self.namespace(like), name, None
        )

    def astype(self, array: Any, dtype: Any) -> Any:
        return self.namespace(array).astype(array, dtype)

    def full(self, shape: Shape, fill: Any, like: Any) -> Any:
        device = array_api_compat.device(like)
        return self.namespace(like).full(shape, fill, dtype=like.dtype, device=device)

    def to_numpy(self, array: Any) -> Any:
        """The same values as a NumPy array, which may be a view."""
        return np.from_dlpack(self.to_device(array, "cpu"))

    def from_numpy(self, array: Any, like: Any = None) -> Any:
        """The same values in this library, perhaps as a view, beside `like` if that is given."""
        require_numbers(array, self.library)
        if like is None:
            return sys.modules[self.library].asarray(array)
        return self.namespace(like).asarray(array, device=array_api_compat.device(like))

    def to_host(self, array: Any, force: bool = False) -> Host | None:
        """The bits of a plain dense array in main memory, without a copy. None for all else.

        With `force`, any dense array is brought there, and a gradient is an error.
        """
        return (self.to_numpy(array), array.dtype, PLAIN_LAYOUT) if force else None

    def from_host(self, values: Any, dtype: Any, layout: Layout) -> Any:
        """The inverse of `to_host`. It takes `values` over."""
        return self.from_numpy(values)

    def allocate(self, shape: Shape, host: Host) -> tuple[Any, Callable[[], Any]]:
        """Unfilled bits like `host`'s, and a function that then makes them an array."""
        like, dtype, layout = host
        values = empty(shape, like.dtype)
        return values, lambda: self.from_host(values, dtype, layout)


class ArrayReader(Reader):
    def gather(self, index: Any) -> Any:
        rows = self.backend.take(self.leaf, index, self.axis)
        return self.backend.copy(rows) if isinstance(index, slice) else rows

    def is_worth_transposing(self, strides: Sequence[int]) -> bool:
        """Whether to copy column-major data into rows first. `strides` are in bytes."""
        leaf, request = self.leaf, self.request
        if self.order is None or self.axis or not 0 < abs(strides[0]) < max(map(abs, strides)):
            return False
        extent = sum(abs(step) * (size - 1) for step, size in zip(strides, leaf.shape))
        overlaps = extent + leaf.itemsize < leaf.nbytes  # as sliding windows do
        if overlaps or 4 * request.rows < leaf.shape[0] or leaf.nbytes > request.spare_bytes:
            return False
        request.spare_bytes -= leaf.nbytes
        return True
