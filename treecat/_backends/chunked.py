"""Arrays in HDF5 files and Zarr stores. Their rows come out as NumPy arrays."""

import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._array import Host, along, array_noun, axis_of, resized
from .._backend import Backend, LeafOptions, Reader, ReadRequest, RowNumbers, Shape, Summary, Traits
from .._dtypes import dtype_name
from .._errors import Fault
from .chunks import by_chunk
from .numpy import NumPy

PAGE_BYTES = 64 * 1024  # skipping less than this saves no time
SLAB_BYTES = 4 * 2**20  # neighbouring chunks are read in one call, up to this size
_SAMPLED_ROWS = 64  # from which the size of text is estimated
_OBJECT_BYTES = 64


def _shape(leaf: Any) -> Shape:
    """As it is read. An HDF5 dtype such as ("f4", (3,)) adds axes."""
    return (*leaf.shape, *np.empty(0, leaf.dtype).shape[1:]) if leaf.shape else ()


def _stored_axis(leaf: Any, dim: int) -> int:
    axis = axis_of(_shape(leaf), dim)
    if axis >= len(leaf.shape):
        problem = f"has dim={dim} within its dtype {leaf.dtype}, where a file cannot be cut"
        raise Fault(problem, "Read it into memory first, with [()].")
    return axis


class Chunked(NumPy):
    is_handle = True

    def _source(self, leaf: Any) -> Any:
        """What to index."""
        return leaf

    def _read(self, leaf: Any, index: Any) -> Any:
        return np.asarray(self._source(leaf)[index])

    def _chunk_numbers(self, leaf: Any, index: RowNumbers, axis: int) -> tuple[RowNumbers, int]:
        """The chunk of each row, and the rows of the largest."""
        raise NotImplementedError

    def summary(self, leaf: Any) -> Summary:
        shape = _shape(self._source(leaf))
        dtype = dtype_name(np.empty(0, leaf.dtype).dtype)
        return Summary(array_noun(shape), dtype, shape, "disk", leaf.nbytes)

    def length(self, leaf: Any, axis: int) -> int | None:
        shape = _shape(self._source(leaf))
        return shape[_stored_axis(leaf, axis)] if shape else None

    def take(self, leaf: Any, index: Any, axis: int) -> Any:
        if not self._source(leaf).shape:
            return self._read(leaf, ())
        axis = _stored_axis(leaf, axis)
        if isinstance(index, int):
            return self._read(leaf, along(axis, index)[:-1])[()]
        if isinstance(index, slice):
            if (index.step or 1) == 1:
                return np.ascontiguousarray(self._read(leaf, along(axis, index)[:-1]))
            index = np.arange(*index.indices(leaf.shape[axis]))
        dtype = self.take(leaf, slice(0, 0), axis).dtype
        rows = np.empty(resized(_shape(leaf), axis, len(index)), dtype)
        for positions in self._slabs(leaf, index, axis):
            wanted = index[positions]
            first = int(wanted.min())
            slab = self.take(leaf, slice(first, int(wanted.max()) + 1), axis)
            rows[along(axis, positions)] = slab.take(wanted - first, axis)
        return rows

    def _slabs(self, leaf: Any, index: RowNumbers, axis: int) -> Iterator[RowNumbers]:
        """The positions in `index`, grouped by stretches of chunks that are all needed."""
        row_bytes = max(math.prod(resized(leaf.shape, axis, 1)) * leaf.dtype.itemsize, 1)
        chunks, chunk_rows = self._chunk_numbers(leaf, index, axis)
        per_page = max(PAGE_BYTES // (chunk_rows * row_bytes), 1)
        per_slab = max(SLAB_BYTES // (per_page * chunk_rows * row_bytes), 1)
        chunks //= per_page
        for _, positions in by_chunk(chunks // per_slab):
            within = chunks[positions] % per_slab
            gaps_before = np.cumsum(np.bincount(within) == 0)
            if not gaps_before[-1]:
                yield positions
            else:
                yield from (positions[part] for _, part in by_chunk(gaps_before[within]))

    def chunk_rows(self, array: Any) -> int | None:
        first_row = np.zeros(1, np.int64)
        return self._chunk_numbers(array, first_row, 0)[1] if self._source(array).shape else None

    def copy(self, leaf: Any) -> Any:
        return self.to_numpy(leaf)

    def traits(self, leaf: Any, options: LeafOptions) -> Traits:
        return Traits("dense", "cpu")

    def reader(self, leaf: Any, axis: int, request: ReadRequest) -> Reader:
        return _ChunkedReader(self, leaf, _stored_axis(leaf, axis), request)

    def unstack(self, leaf: Any, axis: int) -> Any:
        return super().unstack(self.to_numpy(leaf), axis)

    def map_objects(self, leaf: Any, change: Any) -> Any:
        return leaf  # each read makes new ones

    def ragged(self, leaf: Any) -> None:
        return None

    def to_numpy(self, array: Any) -> Any:
        return self._read(array, ...)

    def to_host(self, array: Any, force: bool = False) -> Host | None:
        return None

    def encode(self, leaf: Any) -> Any:
        return NotImplemented


class Hdf5(Chunked):
    def _source(self, leaf: Any) -> Any:
        if not leaf:
            raise Fault("is in an HDF5 file that is closed", "Keep the file open while reading it.")
        return leaf

    def _read(self, leaf: Any, index: Any) -> Any:
        text = sys.modules["h5py"].check_string_dtype(self._source(leaf).dtype)
        if text is not None and text.length is None and text.encoding == "utf-8":
            return np.asarray(leaf.asstr()[index], object)
        return super()._read(leaf, index)

    def _chunk_numbers(self, leaf: Any, index: RowNumbers, axis: int) -> tuple[RowNumbers, int]:
        rows = leaf.chunks[axis] if leaf.chunks else 1
        return index // rows, rows


class Zarr(Chunked):
    def _chunk_numbers(self, leaf: Any, index: RowNumbers, axis: int) -> tuple[RowNumbers, int]:
        try:
            rows = leaf.chunks[axis]
        except NotImplementedError:  # they are rectilinear: each has a size of its own
            sizes = leaf.read_chunk_sizes[axis]
            return np.searchsorted(np.cumsum(sizes), index, "right"), max(sizes, default=1)
        return index // rows, rows


class _ChunkedReader(Reader):
    is_stored = True

    def __init__(self, backend: Backend, leaf: Any, axis: int, request: ReadRequest) -> None:
        super().__init__(backend, leaf, axis, request)
        item_bytes = leaf.dtype.itemsize
        if leaf.dtype.hasobject:
            sample = backend.take(leaf, slice(0, _SAMPLED_ROWS), axis).ravel().tolist()
            sizes = [getattr(value, "nbytes", 0) or sys.getsizeof(value) for value in sample]
            item_bytes = _OBJECT_BYTES + sum(sizes) // max(len(sizes), 1)
        self.row_bytes = math.prod(resized(leaf.shape, axis, 1)) * item_bytes


H5PY = Hdf5("h5py")
ZARR = Zarr("zarr")
