"""pandas goes by labels, and treecat by position. Where the two would differ, it is an error."""

from typing import Any

import numpy as np

from .._backend import Backend, LeafOptions
from .._backends.registry import backend_for
from .._errors import Fault, Path
from .measure import Data

Labels = dict[Path, Any]  # a pandas Index for each leaf that has one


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


def labels_of(data: Data) -> Labels:
    schema = data.schema
    by_leaf = zip(schema.paths(), schema.backends, data.leaves, schema.options)
    found = {path: backend.labels(leaf, own.axis) for path, backend, leaf, own in by_leaf}
    return {path: labels for path, labels in found.items() if labels is not None}


def are_labels(index: Any) -> bool:
    backend = backend_for(type(index))
    return backend is not None and backend.are_labels(index)


def require_positions(index: Any, labels: Labels) -> None:
    """Refuses an index of labels, as in `df[mask].index`, unless they are positions too."""
    if not (labels and are_labels(index) and len(index)) or index.dtype.kind == "b":
        return
    rows = np.asarray(index)
    for path, own in labels.items():
        are_in_range = rows.dtype.kind in "iu" and 0 <= rows.min() <= rows.max() < len(own)
        if not (are_in_range and own.is_unique and np.array_equal(own[rows], rows)):
            raise Fault(
                "has labels that are not its positions, and the rows are given as labels",
                "Pass a mask, or the positions from index.get_indexer(labels).",
            ).under(path)
