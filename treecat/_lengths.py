"""Arithmetic on the lengths of ragged rows."""

import array
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ._backend import RowNumbers

SEQUENCES = (list, tuple, range)
MOST_AXES = 32


def stretches(starts: RowNumbers, lengths: RowNumbers) -> RowNumbers:
    """Each `range(start, start + length)`, one after another."""
    positions = (starts - lengths.cumsum() + lengths).repeat(lengths)
    positions += np.arange(len(positions))
    return positions


def edges_of(lengths: RowNumbers) -> RowNumbers:
    """Where stretches of these lengths begin if they lie back to back, and where the last ends."""
    return np.cumulative_sum(lengths, include_initial=True)


def parts_within(costs: RowNumbers, limit: int) -> Iterator[slice]:
    """Consecutive stretches that each cost at most the limit, and their first one's cost."""
    firsts = np.unique(np.cumsum(costs) // limit, return_index=True)[1].tolist()
    return map(slice, firsts, [*firsts[1:], len(costs)])


def axis_sizes(levels: Sequence[RowNumbers]) -> list[RowNumbers]:
    """From the lengths at each depth: each row's largest size along each of its axes."""
    found, rows = list(levels[:1]), np.arange(len(levels[0]))
    for outer, lengths in pairwise(levels):
        rows = rows.repeat(outer)
        found.append(np.zeros_like(levels[0]))
        np.maximum.at(found[-1], rows, lengths)
    return found


def shape_of(row: Any) -> tuple[int, ...]:
    """Of an array, or of a list as its first entries show it."""
    shape: list[int] = []
    while isinstance(row, (*SEQUENCES, array.array)) and len(shape) < MOST_AXES:
        shape.append(len(row))
        row = row[0] if row else None
    return (*shape, *getattr(row, "shape", ()))


def are_equal(lengths: RowNumbers) -> bool:
    return not len(lengths) or bool(lengths.min() == lengths.max())
