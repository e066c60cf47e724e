"""Puts pieces of different shapes into one array."""

from typing import Any

import numpy as np

from .._array import PLAIN_LAYOUT, ArrayBackend, Host, along, resized
from .._backend import LeafOptions, RowNumbers, Shape


class Assembly:
    """Writes pieces into a NumPy array of the result's bits. A stacked piece has a first axis of 1.

    `fill` is for a target that does not hold the padding yet.
    """

    def __init__(
        self,
        target: Any,
        axis: int,
        options: LeafOptions,
        destinations: RowNumbers | None = None,
        fill: Any = None,
    ) -> None:
        if options.stack:
            target, axis = np.moveaxis(target, axis, 0), 0
        self.target, self.axis, self.fill = target, axis, fill
        self._row_shape = target.shape[1:]
        self._is_left, self._destinations = options.side == "left", destinations

    def put(self, values: Any, position: int, shape: Shape | None = None, first: int = 0) -> None:
        """A piece, at a position along the joined axis.

        With `shape`, that is the piece's, and `values` are only its rows from `first` on.
        """
        target, axis = self.target, self.axis
        if not axis or shape is None:
            position, shape, first = position + first, values.shape, 0
        rows: Any = slice(position, position + shape[axis])
        if self._destinations is not None:
            rows = self._destinations[rows]
        if not axis and shape[1:] == self._row_shape:
            target[rows] = values
            return
        if (
            self.fill is not None
            and not first
            and shape != resized(target.shape, axis, shape[axis])
        ):
            target[along(axis, rows)] = self.fill
        if values.size:
            region = [*map(slice, shape)]
            if self._is_left:
                region = [slice(size - used, size) for size, used in zip(target.shape, shape)]
            if axis:
                start = first + (region[0].start or 0)
                region[0] = slice(start, start + len(values))
            region[axis] = rows
            target[tuple(region)] = values


def fill_bits(backend: ArrayBackend, like: Host, fill: Any) -> Any:
    """One item of padding, as a 0-d array of bits."""
    array = backend.from_host(np.zeros(1, like[0].dtype), like[1], PLAIN_LAYOUT)
    host = backend.to_host(backend.full((1,), fill, array), force=True)
    assert host is not None
    return host[0].reshape(())


def padded(backend: ArrayBackend, piece: Any, shape: Shape, options: LeafOptions) -> Any:
    """One piece filled up to `shape`, for arrays that are more than their bits."""
    if len(piece.shape) != len(shape):  # it is empty
        return backend.full(shape, options.fill, piece)
    for axis, size in enumerate(shape):
        missing = size - piece.shape[axis]
        if missing and (options.stack or axis != options.axis):
            margin = backend.full(resized(piece.shape, axis, missing), options.fill, piece)
            pair = (piece, margin) if options.side == "right" else (margin, piece)
            piece = backend.concat(pair, LeafOptions(axis), {})
    return piece
