"""Data that lies in chunks is loaded a window of many batches at a time."""

from bisect import bisect_right
from collections.abc import Iterator
from typing import Any

from .._backend import Backend, ReadRequest
from .._backends.registry import backend_for
from .._tree.leaves import copy_values
from .epoch import Epoch

WINDOW_BYTES = 224 * 2**20  # for all leaves. With what loading takes besides, under 256 MB.
_IN_ORDER_BYTES = 16 * 2**20  # in the data's order, a larger window reads no less
_INDEX_BYTES = 48  # for each row, while a window is sorted by chunk
_GROWTH = 8


def windows(epoch: Epoch, row_bytes: int, at_once: int) -> Iterator[Epoch]:
    """Parts of the epoch. The first is one batch, so that it comes soon."""
    budget = WINDOW_BYTES // at_once
    budget = min(budget, _IN_ORDER_BYTES) if epoch.order is None else budget
    most_rows = budget // (row_bytes + _INDEX_BYTES)
    first, wanted = 0, 1
    while first < epoch.batch_count:
        fitting = bisect_right(epoch.edges, epoch.edges[first] + most_rows) - 1
        last = max(min(first + wanted, fitting), first + 1)
        yield epoch.part(first, last)
        first, wanted = last, min(wanted * _GROWTH, epoch.batch_count)


def slabs(backend: Backend, leaf: Any, axis: int) -> Iterator[tuple[Backend, Any]]:
    """A stored leaf as consecutive parts in memory. Any other is its own only part."""
    rows = backend.length(leaf, axis)
    if backend.is_handle and rows:
        reader = backend.reader(leaf, axis, ReadRequest(None, rows, False, copy_values, 0))
        if reader.is_stored:
            step = max(_IN_ORDER_BYTES // max(reader.row_bytes, 1), 1)
            for start in range(0, rows, step):
                part = reader.load(start, min(start + step, rows))
                yield backend_for(type(part)), part  # type: ignore[misc]
            return
    yield backend, leaf
