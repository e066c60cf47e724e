"""Writes rows to a file in another order than they arrived in, a block at a time."""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from .._backend import LeafOptions, RowNumbers, Shape
from .._storage.buffer import Store, as_bytes
from .padding import Assembly
from .runs import Run

BLOCK_BYTES = 8 * 2**20


def write_reordered(
    runs: Sequence[Run],
    read: Callable[[Run, int, int], Any],
    file: Store,
    shape: Shape,
    fill: Any,
    options: LeafOptions,
    destinations: RowNumbers,
) -> None:
    """Deals the rows out to their blocks of the file, and then sorts each block.

    Rows written straight to their places would each dirty a page, which can be megabytes.
    """
    rows, row_bytes = shape[0], math.prod(shape[1:]) * fill.itemsize
    size = max(BLOCK_BYTES // row_bytes, 1)
    starts = range(0, rows, size)
    run_starts = [0, *accumulate(run.shape[0] for run in runs)]
    next_free, places_in_block = list(starts), np.empty(rows, np.int32)
    for start in starts:
        stop = min(start + size, rows)
        blocks, places = np.divmod(destinations[start:stop], size)
        order = np.argsort(blocks, kind="stable")
        dealt = np.full((stop - start, *shape[1:]), fill)
        assembly = Assembly(dealt, 0, options, np.argsort(order))
        for at in range(bisect_right(run_starts, start) - 1, bisect_right(run_starts, stop - 1)):
            first, last = max(run_starts[at], start), min(run_starts[at + 1], stop)
            if first < last and runs[at].row_bytes:
                values = read(runs[at], first - run_starts[at], last - run_starts[at])
                assembly.put(values, first - start)
        places, groups = places[order], np.unique(blocks[order], True, return_counts=True)
        for block, first, count in zip(*(group.tolist() for group in groups)):
            free = next_free[block]
            file.write(free * row_bytes, as_bytes(dealt[first : first + count]).data)
            places_in_block[free : free + count] = places[first : first + count]
            next_free[block] += count
    for start in starts:
        stop = min(start + size, rows)
        dealt = file.read(start * row_bytes, stop * row_bytes).reshape(-1, row_bytes)
        file.write(start * row_bytes, as_bytes(dealt[np.argsort(places_in_block[start:stop])]).data)
