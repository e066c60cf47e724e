"""SciPy's sparse arrays and matrices. Results keep the format of the input."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from .._array import ArrayBackend, Host
from .._backend import (
    Backend,
    Dtypes,
    LeafOptions,
    Ragged,
    Reader,
    ReadRequest,
    RowValues,
    Shape,
    Summary,
    Traits,
)
from .._errors import Fault
from .numpy import NUMPY

_CLASSES = {
    f"{format}_{kind}"
    for format in ("csr", "csc", "coo", "lil", "dok", "dia", "bsr")
    for kind in ("array", "matrix")
}


def _indexable(array: Any, axis: int) -> Any:
    return array.tocsc() if axis else array.tocsr()


def _require_two_axes(ndim: int) -> None:
    if ndim > 2:
        remedy = "Keep to two axes, and join rows with cat."
        raise Fault("is sparse, and more than two axes are not supported", remedy)


class SciPy(ArrayBackend):
    has_devices = False

    def summary(self, leaf: Any) -> Summary:
        return super().summary(leaf)._replace(nbytes=leaf.nnz * leaf.dtype.itemsize)

    def length(self, leaf: Any, axis: int) -> int | None:
        _require_two_axes(leaf.ndim)
        return super().length(leaf, axis)

    def take(self, leaf: Any, index: Any, axis: int) -> Any:
        axis %= leaf.ndim
        rows = _indexable(leaf, axis)[(slice(None), index) if axis else index]
        return rows if isinstance(index, int) else rows.asformat(leaf.format)

    def copy(self, leaf: Any) -> Any:
        return leaf.copy()

    def traits(self, leaf: Any, options: LeafOptions) -> Traits:
        _require_two_axes(leaf.ndim + options.stack)
        return Traits("sparse", "cpu")

    def common_dtype(self, found: Collection[Any], like: Any, exact_integers: bool = False) -> Any:
        return NUMPY.common_dtype(found, like)

    def concat(self, pieces: Sequence[Any], options: LeafOptions, dtypes: Dtypes) -> Any:
        first, axis = pieces[0], options.axis
        if first.ndim == 1:
            rows = [piece.reshape(1, -1) for piece in pieces]
            if not options.stack:
                return type(first)(scipy.sparse.hstack(rows).reshape(-1), copy=True)
            return type(first)(scipy.sparse.vstack(rows).T if axis else scipy.sparse.vstack(rows))
        joined = (scipy.sparse.hstack if axis else scipy.sparse.vstack)(pieces)
        return type(first)(joined, copy=len(pieces) == 1)

    def to_device(self, leaf: Any, device: Any) -> Any:
        return leaf

    def encode(self, leaf: Any) -> Any:
        if type(leaf).__name__ not in _CLASSES:
            return NotImplemented
        rows = leaf.tocsr()
        arrays = rows.data, rows.indices, rows.indptr
        return {"csr": arrays, "shape": leaf.shape, "class": type(leaf).__name__}

    def decode(self, parts: Any) -> Any:
        if parts["class"] not in _CLASSES:
            raise ValueError(parts["class"])
        rows = scipy.sparse.csr_array(parts["csr"], parts["shape"], copy=True)
        rows.check_format()
        return getattr(scipy.sparse, parts["class"])(rows)

    def reader(self, leaf: Any, axis: int, request: ReadRequest) -> Reader:
        return _SparseReader(self, leaf, axis % leaf.ndim, request)

    def unstack(self, leaf: Any, axis: int) -> Any:
        return super().unstack(_indexable(leaf, axis % leaf.ndim), axis)

    def dtype_named(self, name: str, like: Any) -> Any:
        return NUMPY.dtype_named(name, like)

    def astype(self, array: Any, dtype: Any) -> Any:
        return array.astype(dtype)

    def full(self, shape: Shape, fill: Any, like: Any) -> Any:
        return type(like)(shape, dtype=like.dtype)

    def row_values(self, leaf: Any, axis: Any) -> RowValues:
        leaf = leaf.reshape(-1, 1) if leaf.ndim == 1 else leaf.T if axis % 2 else leaf
        rows = leaf.tocsr(copy=True)
        rows.sum_duplicates()
        rows.eliminate_zeros()
        lengths = np.diff(rows.indptr).astype(np.int64)
        return {"at": Ragged(rows.indices, lengths), "values": Ragged(rows.data, lengths)}

    def to_numpy(self, array: Any) -> Any:
        problem = "is a SciPy sparse array, which no other library holds"
        raise Fault(problem, "Call toarray() on it.")

    def from_numpy(self, array: Any, like: Any = None) -> Any:
        raise Fault("is dense", "Make all items sparse, or all dense.", "is sparse")

    def to_host(self, array: Any, force: bool = False) -> Host | None:
        return None


class _SparseReader(Reader):
    def __init__(self, backend: Backend, leaf: Any, axis: int, request: ReadRequest) -> None:
        super().__init__(backend, _indexable(leaf, axis), axis, request)  # once for the pass
        self._format = leaf.format

    def read(self, start: int, stop: int) -> Any:
        rows = self.backend.take(self.leaf, self.index(start, stop), self.axis)
        return rows.asformat(self._format)


BACKEND = SciPy("scipy")
