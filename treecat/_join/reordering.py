"""Writes rows to a file in another order than they arrived in, a block at a time."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from .._backend import LeafOptions, RowNumbers, Shape
from .._lengths import edges_of, parts_within
from .._storage.buffer import Store, as_bytes, read_all
from .._storage.npy import HEADER_BYTES
from .padding import Assembly
from .runs import Run

BLOCK_BYTES = 8 * 2**20
_INDEX_BYTES = 8  # for each entry of a block that is padded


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


def ragged_blocks(
    source: Path, like: Any, lengths: RowNumbers, order: RowNumbers, least: int = 0
) -> Iterator[tuple[Any, RowNumbers]]:
    """Rows that lie back to back in a .npy file, in this order: their entries and their lengths.

    A block leaves room to pad its rows to `least`. Through a map, each row would bring all the
    pages around it into memory.
    """
    entry_bytes = math.prod(like.shape[1:]) * like.itemsize
    starts, lengths = HEADER_BYTES + edges_of(lengths)[order] * entry_bytes, lengths[order]
    costs = np.maximum(lengths, least) * (entry_bytes + _INDEX_BYTES)
    with open(source, "rb", buffering=0) as file:
        for rows in parts_within(costs, BLOCK_BYTES):
            entries = np.empty((lengths[rows].sum(), *like.shape[1:]), like.dtype)
            data, edges = as_bytes(entries).data, (edges_of(lengths[rows]) * entry_bytes).tolist()
            for start, first, last in zip(starts[rows].tolist(), edges, edges[1:]):
                read_all(file, start, data[first:last])
            yield entries, lengths[rows]
