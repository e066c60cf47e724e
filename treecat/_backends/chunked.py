"""Arrays in HDF5 files and Zarr stores. Their rows come out as NumPy arrays."""

import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._array import Host, along, resized
from .._backend import Backend, LeafOptions, Reader, ReadRequest, RowNumbers, Summary, Traits
from .._errors import Fault
from .chunks import by_chunk
from .numpy import NumPy

PAGE_BYTES = 64 * 1024  # skipping less than this saves no time
SLAB_BYTES = 4 * 2**20  # neighbouring chunks are read in one call, up to this size
_SAMPLED_ROWS = 64  # from which the size of text is estimated
_OBJECT_BYTES = 64


class Chunked(NumPy):
    is_handle = True

    def _source(self, leaf: Any) -> Any:
        """What to index."""
        return leaf

    def _read(self, leaf: Any, index: Any) -> Any:
        return np.asarray(self._source(leaf)[index])

    def summary(self, leaf: Any) -> Summary:
        self._source(leaf)
        return super().summary(leaf)._replace(device="disk")

    def length(self, leaf: Any, axis: int) -> int | None:
        self._source(leaf)
        return super().length(leaf, axis)

    def take(self, leaf: Any, index: Any, axis: int) -> Any:
        if not self._source(leaf).shape:
            return self._read(leaf, ())
        axis %= leaf.ndim
        if isinstance(index, int):
            return self._read(leaf, along(axis, index)[:-1])[()]
        if isinstance(index, slice):
            if (index.step or 1) == 1:
                return np.ascontiguousarray(self._read(leaf, along(axis, index)[:-1]))
            index = np.arange(*index.indices(leaf.shape[axis]))
        dtype = self.take(leaf, slice(0, 0), axis).dtype
        rows = np.empty(resized(leaf.shape, axis, len(index)), dtype)
        for positions in self._slabs(leaf, index, axis):
            wanted = index[positions]
            first = int(wanted.min())
            slab = self.take(leaf, slice(first, int(wanted.max()) + 1), axis)
            rows[along(axis, positions)] = slab.take(wanted - first, axis)
        return rows

    def _slabs(self, leaf: Any, index: RowNumbers, axis: int) -> Iterator[RowNumbers]:
        """The positions in `index`, grouped by stretches of chunks that are all needed."""
        row_bytes = max(math.prod(resized(leaf.shape, axis, 1)) * leaf.dtype.itemsize, 1)
        chunk_rows = leaf.chunks[axis] if leaf.chunks else 1
        chunk_rows *= max(PAGE_BYTES // (chunk_rows * row_bytes), 1)
        per_slab = max(SLAB_BYTES // (chunk_rows * row_bytes), 1)
        chunks = index // chunk_rows
        for _, positions in by_chunk(chunks // per_slab):
            within = chunks[positions] % per_slab
            gaps_before = np.cumsum(np.bincount(within) == 0)
            if not gaps_before[-1]:
                yield positions
            else:
                yield from (positions[part] for _, part in by_chunk(gaps_before[within]))

    def copy(self, leaf: Any) -> Any:
        return self.to_numpy(leaf)

    def traits(self, leaf: Any, options: LeafOptions) -> Traits:
        return Traits("dense", "cpu")

    def reader(self, leaf: Any, axis: int, request: ReadRequest) -> Reader:
        return _ChunkedReader(self, leaf, axis % leaf.ndim, request)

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
ZARR = Chunked("zarr")
