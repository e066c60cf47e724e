"""SciPy's sparse arrays and matrices. Results keep the format of the input."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from .._errors import Fault
from .array import ArrayKind, Shape
from .kind import Cuts, Summary


def _indexable(array: Any, axis: int) -> Any:
    return array.tocsc() if axis else array.tocsr()


class SciPy(ArrayKind):
    library = "scipy"

    def namespace(self, array: Any) -> Any:
        return np

    def summary(self, leaf: Any) -> Summary:
        return Summary(str(leaf.dtype), leaf.shape, "cpu", leaf.nnz * leaf.dtype.itemsize)

    def shape(self, array: Any) -> Shape:
        if array.ndim > 2:
            raise Fault("is a sparse array of more than two axes", "Reshape it to two.")
        return tuple(array.shape)

    def storage(self, array: Any) -> str:
        return "sparse"

    def copy(self, leaf: Any) -> Any:
        return leaf.copy()

    def astype(self, array: Any, dtype: Any) -> Any:
        return array.astype(dtype, copy=False)

    def reshape(self, array: Any, shape: Shape) -> Any:
        if len(shape) > 2:
            raise Fault("is a sparse matrix, which cannot gain an axis", "Join rows with cat.")
        return array.reshape(shape)

    def full(self, shape: Shape, fill: Any, like: Any) -> Any:
        return type(like)(shape, dtype=like.dtype)

    def concat(self, pieces: Sequence[Any], axis: int) -> Any:
        first = pieces[0]
        if first.ndim == 1:
            return type(first)(scipy.sparse.hstack([p.reshape(1, -1) for p in pieces]).reshape(-1))
        joined = (scipy.sparse.hstack if axis else scipy.sparse.vstack)(pieces)
        return type(first)(joined, copy=len(pieces) == 1)

    def take(self, leaf: Any, index: Any, dim: int) -> Any:
        axis = dim % leaf.ndim
        source = _indexable(leaf, axis)
        return (source[:, index] if axis else source[index]).asformat(leaf.format)

    def row(self, leaf: Any, position: int, dim: int) -> Any:
        axis = dim % leaf.ndim
        return _indexable(leaf, axis)[(slice(None), position) if axis else position]

    def unstack(self, leaf: Any, dim: int) -> Any:
        return super().unstack(_indexable(leaf, dim % leaf.ndim), dim)

    def batches(self, leaf: Any, cuts: Cuts) -> Iterator[Any]:
        source = _indexable(leaf, cuts.dim % leaf.ndim)  # once, not for each batch
        for part in cuts.parts(self, leaf):
            yield self.take(source, part, cuts.dim).asformat(leaf.format)

    def to_numpy(self, array: Any) -> Any:
        raise Fault(
            "is a SciPy sparse array, which no other library holds", "Call toarray() on it."
        )

    def from_numpy(self, array: Any, home: Any = None) -> Any:
        raise Fault("is dense", "Make all items sparse, or all dense.", "is sparse")


KIND = SciPy()
