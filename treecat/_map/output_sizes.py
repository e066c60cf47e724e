"""An output's sizes along its axes, and how much of the fill it has at their ends."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._array import ArrayBackend
from .._backend import LeafOptions, RowNumbers
from .._backends.numpy import NUMPY
from .._backends.python import ROWS
from .._backends.registry import backend_for
from .._dtypes import can_represent
from .._join.user_rows import sizes_within


def holds_lists(leaf: Any) -> bool:
    """Whether its rows are not those of an array, and so are never padded to one length."""
    backend = backend_for(type(leaf))
    is_of_objects = backend is NUMPY and leaf.dtype == object and leaf.ndim == 1
    return backend is None or not backend.stacks or is_of_objects


def sizes_of(leaf: Any, options: LeafOptions) -> dict[Any, int] | None:
    """Along each axis but that of the rows. None if the leaf has no rows to tell."""
    backend = backend_for(type(leaf))
    if not (isinstance(leaf, Sequence) if backend is None else backend.has_rows):
        return {}  # the join will explain it
    if holds_lists(leaf):
        return _list_sizes(leaf) if (backend or ROWS).length(leaf, 0) else None
    if not isinstance(backend, ArrayBackend) or backend.traits(leaf, options).form != "dense":
        return {}
    shape = tuple(leaf.shape)
    if len(shape) < 2:
        return None if shape == (0,) else {}
    rows_axis = options.axis % len(shape)
    return (
        {at: size for at, size in enumerate(shape) if at != rows_axis} if shape[rows_axis] else None
    )


def _list_sizes(leaf: Any) -> dict[Any, int]:
    """The lengths that the lists of all its rows have, in records and tables too."""
    backend = backend_for(type(leaf)) or ROWS
    if (columns := backend.columns(leaf)) is not None:
        each = {name: _list_sizes(column) for name, column in columns.items()}
        return {(name, at): size for name, sizes in each.items() for at, size in sizes.items()}
    common = None
    for number in range(0 if backend.is_handle else backend.length(leaf, 0) or 0):
        if (row := backend.take(leaf, number, 0)) is not None:
            sizes = sizes_within(row)
            common = sizes if common is None else dict(common.items() & sizes.items())
            if not common:
                break
    # Its own lists count as the axes of an array would.
    return {(path, at) if path else at + 1: size for (path, at), size in (common or {}).items()}


def margins_of(leaf: Any, axis: Any, options: LeafOptions) -> RowNumbers:
    """For each row, how many entries at the join's side hold nothing but the fill."""
    if holds_lists(leaf):
        return np.zeros(len(leaf), np.int64)
    backend: Any = backend_for(type(leaf))
    rows_axis, fill = options.axis % leaf.ndim, options.fill
    is_usable = fill is not None and can_represent(leaf.dtype, fill)
    if not (is_usable and leaf.shape[axis]) or backend.is_traced(leaf):
        return np.zeros(leaf.shape[rows_axis], np.int64)
    host = backend.to_host(leaf, force=backend.compiles_each_shape)
    if host is not None and host[0].dtype.kind in "biuf":  # NumPy starts sooner than the others
        backend, leaf = NUMPY, host[0]
    is_fill = leaf != leaf if fill != fill else leaf == backend.full((), fill, leaf)
    others = [each for each in range(leaf.ndim) if each not in (rows_axis, axis)]
    is_fill = np.asarray(backend.to_numpy(is_fill)).all(tuple(others))
    is_fill = is_fill if rows_axis < axis else is_fill.T
    from_edge = is_fill if options.side == "left" else is_fill[:, ::-1]
    return np.where(from_edge.all(1), from_edge.shape[1], from_edge.argmin(1))
