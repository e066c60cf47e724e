"""NumPy arrays, masked and memory-mapped ones included."""

import sys
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from itertools import accumulate
from operator import countOf
from typing import Any

import numpy as np

from .._array import (
    PLAIN_LAYOUT,
    ArrayBackend,
    ArrayReader,
    Host,
    Layout,
    along,
    resized,
    with_rows_first,
)
from .._backend import (
    Backend,
    CopyValues,
    Dtypes,
    LeafOptions,
    RandomSource,
    Reader,
    ReadRequest,
    RowValues,
    Shape,
    Traits,
)
from .._dtypes import NUMPY_DTYPES, bits_dtype
from .._memory import empty
from . import threads

_PLAIN = (np.ndarray, np.memmap)
_PLAIN_TRAITS = Traits("dense", "cpu")
_FIRST_AXIS = LeafOptions()


def is_masked(array: Any) -> bool:
    return "numpy.ma" in sys.modules and isinstance(array, np.ma.MaskedArray)


def _attributes(array: Any) -> dict[str, Any]:
    """What a subclass keeps of its own. NumPy's subclasses keep only their bookkeeping."""
    return {} if type(array).__module__.startswith("numpy") else getattr(array, "__dict__", {})


def _as_subclass(array: Any, cls: type, attributes: Any) -> Any:
    array = array if type(array) is cls else array.view(cls)
    getattr(array, "__dict__", {}).update(attributes)
    return array


def as_bits(array: Any) -> Any:
    """The array, with a dtype from another package, such as bfloat16, as a file holds it."""
    dtype = array.dtype
    return array.view(bits_dtype(dtype.name, dtype.itemsize)) if dtype.isbuiltin == 2 else array


def _is_npy(dtype: Any) -> bool:
    """Whether a .npy file can name the dtype's fields."""
    with suppress(ValueError, TypeError):
        return bool(np.lib.format.descr_to_dtype(dtype.descr) == dtype)
    return False


def in_row_order(array: Any) -> Any:
    return threads.copy_into(np.empty(array.shape, array.dtype), array)


def split_block(block: Any, edges: range, axis: int) -> Any:
    """A C-ordered block as C-ordered batches."""
    shape = block.shape
    batches = block.reshape(shape[:axis] + (len(edges) - 1, edges.step) + shape[axis + 1 :])  # noqa: RUF005
    return np.ascontiguousarray(np.moveaxis(batches, axis, 0)) if axis else batches


class NumPy(ArrayBackend):
    has_devices = False

    def namespace(self, array: Any) -> Any:
        return np

    def take(self, leaf: Any, index: Any, axis: int) -> Any:
        if not leaf.ndim:
            return leaf
        axis %= leaf.ndim
        if isinstance(index, (int, slice)):
            return leaf[along(axis, index)] if axis else leaf[index]
        # ndarray.take is twice as fast as indexing, but first copies a source of another layout.
        if type(leaf) in _PLAIN and leaf.flags.c_contiguous and leaf.flags.aligned:
            return np.asarray(leaf).take(index, axis)
        rows = leaf[along(axis, index)]
        return rows if rows.flags.c_contiguous else rows.copy()

    def copy(self, leaf: Any) -> Any:
        if type(leaf) in _PLAIN:
            return np.array(leaf, order="C")
        copy = leaf.copy()
        return _as_subclass(copy, type(copy), _attributes(leaf) | _attributes(copy))

    def traits(self, leaf: Any, options: LeafOptions) -> Traits:
        if type(leaf) in _PLAIN:
            return _PLAIN_TRAITS
        return _PLAIN_TRAITS._replace(metadata=_attributes(leaf))

    def common_dtype(self, found: Collection[Any], like: Any, exact_integers: bool = False) -> Any:
        native = {dtype if dtype.isnative else dtype.newbyteorder("=") for dtype in found}
        kinds = {dtype.kind for dtype in native}
        if len(native) == 1 or kinds <= {"U", "T"} or kinds == {"S"}:
            with suppress(TypeError):  # StringDTypes with different missing values
                return np.result_type(*native)
        return super().common_dtype(native, like)

    def concat(self, pieces: Sequence[Any], options: LeafOptions, dtypes: Dtypes) -> Any:
        axis = options.axis
        if not all(type(piece) in _PLAIN for piece in pieces):
            return self._concat_subclasses(pieces, options)
        if options.stack:
            pieces = [piece[along(axis, None)] for piece in pieces]
        starts = [0, *accumulate(piece.shape[axis] for piece in pieces)]
        result = empty(resized(pieces[0].shape, axis, starts[-1]), pieces[0].dtype)
        if result.nbytes < threads.LARGE_BYTES or result.dtype.hasobject:
            return np.concatenate(pieces, axis, out=result)

        def copy_part(start: int, stop: int) -> None:
            for piece, first, end in zip(pieces, starts, starts[1:]):
                low, high = max(start, first), min(stop, end)
                if low < high:
                    part = piece[along(axis, slice(low - first, high - first))]
                    result[along(axis, slice(low, high))] = part

        threads.parallel_for(copy_part, starts[-1])
        return result

    def _concat_subclasses(self, pieces: Sequence[Any], options: LeafOptions) -> Any:
        like = next(piece for piece in pieces if type(piece) not in _PLAIN)
        masked = next(filter(is_masked, pieces), None)
        xp = np if masked is None else np.ma
        result = (xp.stack if options.stack else xp.concatenate)(pieces, options.axis)
        result = result if result.flags.c_contiguous else result.copy()
        if masked is not None:
            result.fill_value = masked.fill_value
        elif type(result) is np.ndarray:
            result = _as_subclass(result, type(like), _attributes(like))
        return result

    def to_device(self, leaf: Any, device: Any) -> Any:
        return leaf

    def encode(self, leaf: Any) -> Any:
        if is_masked(leaf):
            fill = np.array(leaf.fill_value)
            return {"data": np.asarray(leaf.data), "mask": np.ma.getmaskarray(leaf), "fill": fill}
        if leaf.dtype.kind not in "OT":
            return NotImplemented
        parts = {"values": leaf.ravel().tolist(), "shape": leaf.shape, "dtype": leaf.dtype.kind}
        if leaf.dtype.kind == "T" and leaf.dtype != np.dtypes.StringDType():
            names = [name for name in ("na_object", "coerce") if hasattr(leaf.dtype, name)]
            parts["text"] = {name: getattr(leaf.dtype, name) for name in names}
        return parts

    def decode(self, parts: Any) -> Any:
        if "mask" in parts:
            return np.ma.array(parts["data"], mask=parts["mask"], fill_value=parts["fill"])
        values = np.fromiter(parts["values"], object).reshape(parts["shape"])
        dtype = np.dtypes.StringDType(**parts["text"]) if "text" in parts else parts["dtype"]
        return values.astype(dtype, copy=False)

    def identity(self, leaf: Any) -> Any:
        parts = self.encode(leaf)
        return parts if parts is NotImplemented else {k: parts[k] for k in parts if k != "text"}

    def row_values(self, leaf: Any, axis: Any) -> RowValues:
        if is_masked(leaf):
            parts = {
                "data": leaf.filled(np.zeros((), leaf.dtype)),
                "mask": np.ma.getmaskarray(leaf),
            }
            return {name: self.row_values(part, axis) for name, part in parts.items()}
        return with_rows_first(as_bits(np.asarray(self.to_numpy(leaf))), axis)

    def is_restored(self, leaf: Any, decoded: Any) -> bool:
        is_hard = [getattr(each, "hardmask", False) for each in (leaf, decoded)]
        return super().is_restored(leaf, decoded) and is_hard[0] == is_hard[1]

    def try_concat(self, pieces: Sequence[Any], options: LeafOptions) -> Any:
        first, axis = pieces[0], options.axis
        if countOf(map(type, pieces), np.ndarray) != len(pieces) or not first.dtype.isnative:
            return None
        if not first.ndim:
            are_alike = all(not piece.ndim and piece.dtype == first.dtype for piece in pieces)
            return np.array(pieces) if are_alike and first.dtype.kind in "biufc" else None
        if first.nbytes * len(pieces) >= threads.LARGE_BYTES or not first.flags.c_contiguous:
            return None
        if options.stack:
            return self._try_stack(pieces, axis)
        try:
            return np.ascontiguousarray(np.concatenate(pieces, axis, casting="no"))
        except IndexError, TypeError, ValueError:
            return None

    def _try_stack(self, pieces: Sequence[Any], axis: int) -> Any:
        """Joining and then reshaping is three times as fast as np.stack."""
        first = pieces[0]
        joined = self.try_concat(pieces, _FIRST_AXIS) if ~first.ndim <= axis <= first.ndim else None
        if joined is None or countOf(map(len, pieces), len(first)) != len(pieces):
            return None
        stacked = joined.reshape(len(pieces), *first.shape)
        return np.ascontiguousarray(np.moveaxis(stacked, 0, axis)) if axis else stacked

    def reader(self, leaf: Any, axis: int, request: ReadRequest) -> Reader:
        cls = _BlockReader if type(leaf) in _PLAIN else ArrayReader
        return cls(self, leaf, axis % leaf.ndim, request)

    def unstack(self, leaf: Any, axis: int) -> Iterable[Any]:
        if type(leaf) not in _PLAIN and not is_masked(leaf):
            return super().unstack(leaf, axis)
        if leaf.ndim > 1 or (type(leaf) in _PLAIN and leaf.dtype.kind in "biufc"):
            return np.moveaxis(leaf, axis, 0) if axis else leaf  # type: ignore[no-any-return]
        # Only 0-d arrays remember these dtypes, and a mask, for `stack`.
        return [leaf[position : position + 1].reshape(()) for position in range(len(leaf))]

    def map_objects(self, leaf: Any, change: CopyValues) -> Any:
        if leaf.dtype.hasobject:
            for name in leaf.dtype.names or ():
                self.map_objects(leaf[name], change)
            if leaf.dtype.kind == "O":
                plain = np.asarray(leaf)
                values = plain.ravel().tolist()
                if (changed := change(values)) is not values:
                    plain[...] = np.fromiter(changed, object).reshape(plain.shape)
        return leaf

    def ragged(self, leaf: Any) -> list[Any] | None:
        return leaf.tolist() if leaf.dtype.kind == "O" and leaf.ndim == 1 else None

    def split(self, array: Any, edges: Sequence[int], axis: int = 0) -> list[Any]:
        array = np.asarray(array) if type(array) in _PLAIN else array  # a memmap is slow to slice
        parts = list(map(array.__getitem__, map(slice, edges, edges[1:])))
        return [np.moveaxis(part, 0, axis) for part in parts] if axis else parts

    def dtype_named(self, name: str, like: Any) -> Any:
        if name in NUMPY_DTYPES:
            return NUMPY_DTYPES[name]
        try:
            import ml_dtypes

            return np.dtype(getattr(ml_dtypes, name))
        except ImportError, AttributeError:
            return None

    def astype(self, array: Any, dtype: Any) -> Any:
        # An empty array does not affect the dtype, so it may have no cast to this one.
        return array.astype(dtype) if array.size else np.empty(array.shape, dtype)

    def full(self, shape: Shape, fill: Any, like: Any) -> Any:
        return np.full(shape, fill, like.dtype)

    def to_numpy(self, array: Any) -> Any:
        return array

    def from_numpy(self, array: Any, like: Any = None) -> Any:
        return array

    def to_host(self, array: Any, force: bool = False) -> Host | None:
        layout = PLAIN_LAYOUT
        if type(array) not in _PLAIN:
            if not force or is_masked(array):
                return None
            array, layout = np.asarray(array), Layout(subclass=(type(array), _attributes(array)))
        dtype = array.dtype
        if dtype.hasobject or not dtype.itemsize or (force and dtype.names and not _is_npy(dtype)):
            return None
        return as_bits(array), dtype, layout

    def from_host(self, values: Any, dtype: Any, layout: Layout) -> Any:
        array = values.view(dtype) if values.dtype.names and not dtype.names else values
        return array if layout.subclass is None else _as_subclass(array, *layout.subclass)


class _BlockReader(ArrayReader):
    def __init__(self, backend: Backend, leaf: Any, axis: int, request: ReadRequest) -> None:
        super().__init__(backend, leaf, axis, request)
        if type(leaf) is np.ndarray and self.is_worth_transposing(leaf.strides):
            self.leaf = in_row_order(leaf)
        self._gives_views = self.order is None and not request.copy
        if not leaf.dtype.hasobject:
            self.row_bytes = 1 if self._gives_views else leaf.nbytes // max(leaf.shape[axis], 1)
        self._takes = self.row_bytes and self.leaf.flags.c_contiguous and self.leaf.flags.aligned
        self.leaf = self.leaf if self._gives_views else np.asarray(self.leaf)

    def read(self, start: int, stop: int) -> Any:
        if not self._takes or self._gives_views or (self.order is None and self.axis):
            return super().read(start, stop)
        if self.order is None:  # the same, without five calls that small batches would feel
            return self.leaf[start:stop].copy()
        return self.leaf.take(self.order[start:stop], self.axis)

    def batches(self, edges: range) -> Iterable[Any]:
        if not self._gives_views:
            return split_block(self.read(edges[0], edges[-1]), edges, self.axis)  # type: ignore[no-any-return]
        parts = map(slice, edges, edges[1:])
        return super().batches(edges) if self.axis else map(self.leaf.__getitem__, parts)


def random_source(generator: Any = None) -> RandomSource | None:
    """None for what is no generator of this library. Without one, the global generator."""
    source = np.random if generator is None else generator

    def permutation(rows: int) -> Any:
        return source.permutation(rows).astype(np.int64, copy=False)

    if isinstance(source, np.random.Generator):
        bits = source.bit_generator
        return RandomSource(
            lambda: bits.state, lambda state: setattr(bits, "state", state), permutation, "numpy"
        )
    if isinstance(source, np.random.RandomState) or source is np.random:
        get_state = lambda: source.get_state(legacy=False)  # noqa: E731
        return RandomSource(get_state, source.set_state, permutation, "numpy", source is np.random)
    return None


NUMPY = BACKEND = NumPy("numpy")
