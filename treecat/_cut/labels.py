"""pandas goes by labels, and treecat by position. Where the two would differ, it is an error."""

from collections.abc import Iterator, ValuesView
from typing import Any

import numpy as np

from .._backend import Backend, LeafOptions
from .._backends.registry import backend_for
from .._errors import Fault
from .measure import Data


def require_same_labels(mask: Any, data: Data) -> None:
    source = backend_for(type(mask))
    labels = source and source.labels(mask, 0)

    def check(backend: Backend, leaf: Any, options: LeafOptions) -> None:
        own = backend.labels(leaf, options.axis) if backend is source else None
        if own is not None and not own.equals(labels):
            raise Fault(
                "has other labels than the mask, or has them in another order",
                "Reindex the mask to them, or pass its values to go by position.",
            )

    if labels is not None:
        data.schema.map(check, data.schema.backends, data.leaves, data.schema.options)


def require_positions(data: Data, index: Any, indexes: Any = None) -> None:
    """Refuses an index of labels, as in `df[mask].index`, unless they are positions too."""
    for each in _of_labels(index, indexes):
        rows = np.asarray(each)

        def check(backend: Backend, leaf: Any, options: LeafOptions, rows: Any = rows) -> None:
            own = backend.labels(leaf, options.axis)
            if own is None or rows.dtype.kind == "b" or not len(rows):
                return
            are_in_range = rows.dtype.kind in "iu" and 0 <= rows.min() <= rows.max() < len(own)
            if not (are_in_range and own.is_unique and np.array_equal(own[rows], rows)):
                raise Fault(
                    "has labels that are not its positions, and the rows are given as labels",
                    "Pass a mask, or the positions from index.get_indexer(labels).",
                )

        data.schema.map(check, data.schema.backends, data.leaves, data.schema.options)


def _of_labels(index: Any, indexes: Any) -> Iterator[Any]:
    """Only a collection of indexes is looked into, as an iterator would be used up."""
    is_collection = isinstance(indexes, (list, tuple, ValuesView))
    for each in (index, *(indexes if is_collection else ())):
        backend = backend_for(type(each))
        if backend is not None and backend.are_labels(each):
            yield each
