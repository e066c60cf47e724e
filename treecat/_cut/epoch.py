"""An epoch: an order of rows and the edges of its batches. Small functions make one."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from .._backend import RowNumbers
from .._lengths import stretches


class Epoch(NamedTuple):
    order: RowNumbers | None  # None for the data's own
    edges: Sequence[int]  # positions in the order. A range may end after `stop`.
    stop: int

    @property
    def batch_count(self) -> int:
        return len(self.edges) - 1

    @property
    def row_count(self) -> int:
        return self.stop - self.edges[0]

    def rows(self, start: int, stop: int) -> RowNumbers:
        return np.arange(start, stop) if self.order is None else self.order[start:stop]

    def all_rows(self) -> RowNumbers:
        return self.rows(self.edges[0], self.stop)

    def batch(self, number: int) -> RowNumbers:
        return self.rows(self.edges[number], min(self.edges[number + 1], self.stop))

    def starts(self) -> RowNumbers:
        """Where each batch begins in `all_rows`."""
        starts: RowNumbers = self.edge_array()[:-1] - self.edges[0]
        return starts

    def is_ascending(self) -> bool:
        if self.order is None:
            return True
        rows = self.all_rows()
        return bool((rows[1:] >= rows[:-1]).all())

    def has_each_row_once(self, rows: int) -> bool:
        """Of data with so many."""
        if self.row_count != rows or self.order is None:
            return self.row_count == rows == self.stop
        is_there, own = np.zeros(rows + 1, bool), self.all_rows()
        is_there[own if own.max(initial=0) < rows else rows] = True
        return bool(is_there[:-1].all())

    def edge_array(self) -> RowNumbers:
        edges = self.edges
        found = (
            np.arange(edges.start, edges.stop, edges.step) if isinstance(edges, range) else edges
        )
        return np.minimum(found, self.stop)

    def largest(self, values: RowNumbers) -> RowNumbers:
        """Of a value for each row of the data, the largest in each batch."""
        return np.maximum.reduceat(values[self.all_rows()], self.starts())

    def part(self, first: int, last: int) -> Epoch:
        """The batches from number `first` up to `last`."""
        edges = self.edges[first : last + 1]
        return Epoch(self.order, edges, min(edges[-1], self.stop))

    def select(self, numbers: Sequence[int] | RowNumbers) -> Epoch:
        """Any of the batches, in a new order."""
        numbers = np.asarray(numbers, np.int64)
        if len(numbers) and (np.diff(numbers) == 1).all():
            return self.part(int(numbers[0]), int(numbers[-1]) + 1)
        edges = self.edge_array()
        starts, sizes = edges[numbers], np.diff(edges)[numbers]
        positions = stretches(starts, sizes)
        return of_sizes(positions if self.order is None else self.order[positions], sizes)

    def rebased(self) -> Epoch:
        """The same batches, of data that holds just these rows, in this order."""
        edges, start = self.edges, self.edges[0]
        if isinstance(edges, range):
            return Epoch(None, range(0, edges.stop - start, edges.step), self.stop - start)
        return Epoch(None, [edge - start for edge in edges], self.stop - start)

    def after(self, position: int) -> Epoch:
        position = min(position, self.stop)
        later = [edge for edge in self.edge_array().tolist() if edge > position]
        return Epoch(self.order, [position, *later], self.stop)

    def blocks(self, batches: int) -> Iterator[range]:
        """For batches of one size: their edges, `batches` at a time. A short one is by itself."""
        edges = self.edges
        assert isinstance(edges, range)
        full = self.row_count // edges.step
        for first in range(0, full, batches):
            yield edges[first : min(first + batches, full) + 1]
        if full < self.batch_count:
            yield range(edges[full], self.stop + 1, self.stop - edges[full])


def fixed(
    order: RowNumbers | None, start: int, stop: int, size: int, drop_last: bool = False
) -> Epoch:
    start = min(start, stop)
    stop -= (stop - start) % size * drop_last
    return Epoch(order, range(start, stop + size, size), stop)


def of_sizes(order: RowNumbers, sizes: RowNumbers) -> Epoch:
    if len(sizes) and (sizes[:-1] == sizes[0]).all() and sizes[-1] <= sizes[0]:
        return fixed(order, 0, len(order), int(sizes[0]))
    return Epoch(order, [0, *np.cumsum(sizes).tolist()], len(order))


def of_rows(order: RowNumbers, sizes: RowNumbers) -> Epoch:
    """`of_sizes`, but with no order for consecutive rows, which are quicker to read."""
    if not len(order) or order[-1] - order[0] != len(order) - 1 or (order[1:] <= order[:-1]).any():
        return of_sizes(order, sizes)
    first, edges = int(order[0]), of_sizes(order, sizes).edges
    if isinstance(edges, range):
        return fixed(None, first, first + len(order), edges.step)
    return Epoch(None, [first + edge for edge in edges], first + len(order))


def of_batches(batches: Sequence[RowNumbers]) -> Epoch:
    sizes = np.fromiter(map(len, batches), np.int64, len(batches))
    return of_rows(np.concat([sizes[:0], *batches]), sizes)


def rows_within(lengths: RowNumbers, max_tokens: float, size: int | None) -> RowNumbers:
    """How many rows of each of these lengths a batch can take."""
    fitting = np.clip(max_tokens // np.where(lengths, lengths, 1), 1, size or 2**62)
    return fitting.astype(np.int64)


def sizes_by_width(widths: RowNumbers, max_tokens: float, size: int | None) -> RowNumbers:
    """The sizes of batches that each hold rows of one width, the widest first."""
    found, counts = np.unique(widths, return_counts=True)
    sizes = []
    for full, count in zip(rows_within(found, max_tokens, size)[::-1], counts[::-1]):
        sizes += [full] * (count // full) + [count % full] * bool(count % full)
    return np.array(sizes, np.int64)


def sizes_within(lengths: RowNumbers, max_tokens: float, size: int | None) -> RowNumbers:
    """The sizes of batches that take the longest rows first and keep to a budget of tokens."""
    fitting = rows_within(np.sort(lengths)[::-1], max_tokens, size).tolist()
    edges = [0]
    while edges[-1] < len(fitting):
        edges.append(edges[-1] + fitting[edges[-1]])
    return np.diff(np.minimum(edges, len(fitting)))


def by_length(
    lengths: RowNumbers, sizes: RowNumbers, permutation: Callable[[int], RowNumbers] | None
) -> Epoch:
    """Rows of like length together, the longest first, or else in batches of a random order."""
    rows = np.arange(len(lengths)) if permutation is None else permutation(len(lengths))
    if permutation is not None:
        rows = rows[: sizes.sum()]  # so that it is not always the shortest that are dropped
    shortfall = lengths.max(initial=0) - lengths[rows]
    if shortfall.dtype.kind == "i":  # narrow integers are sorted by radix
        shortfall = shortfall.astype(np.min_scalar_type(shortfall.max(initial=0)))
    epoch = of_sizes(rows[np.argsort(shortfall, kind="stable")][: sizes.sum()], sizes)
    return epoch if permutation is None else epoch.select(permutation(len(sizes)))


def filled_up(epoch: Epoch, sizes: RowNumbers) -> Epoch:
    """The batches with these sizes: a shorter one repeats its last row."""
    edges = epoch.edge_array()
    if (np.diff(edges) == sizes).all():
        return epoch
    positions = np.minimum(stretches(edges[:-1], sizes), np.repeat(edges[1:] - 1, sizes))
    return of_sizes(positions if epoch.order is None else epoch.order[positions], sizes)


def evened_out(epoch: Epoch, world: int, drop_last: bool, splits_last_step: bool) -> Epoch:
    """The epoch with as many batches for each of `world` ranks, who take them in turns.

    Batches are split for that. Rows are repeated, or dropped, only where there are too few.
    """
    count, edges = epoch.batch_count, epoch.edge_array()
    if not count or world == 1:
        return epoch
    if (
        splits_last_step
    ):  # evenly, as one process would have had it with batches `world` times as large
        first = (count - 1) // world * world
        rows = max(epoch.stop - int(edges[first]), world)
        found = [
            *edges[:first].tolist(),
            *(int(edges[first]) - (-rows * rank // world) for rank in range(world + 1)),
        ]
    else:
        found = _split(edges.tolist(), -count % world)
        found += range(epoch.stop + 1, epoch.stop + 1 + (1 - len(found)) % world)
    if found[-1] == epoch.stop:
        return Epoch(epoch.order, found, epoch.stop)
    if drop_last:
        return Epoch(epoch.order, found[:-world], found[-1 - world])
    order = epoch.rows(0, epoch.stop)
    repeats = np.resize(order[found[-1 - world] :], found[-1] - epoch.stop)
    return Epoch(np.concatenate([order, repeats]), found, found[-1])


def _split(edges: list[int], times: int) -> list[int]:
    """Halves the largest batch, `times` times or until each has one row."""
    largest: list[Any] = heapq.nsmallest(times, ((a - b, a) for a, b in pairwise(edges)))
    for _ in range(times):
        negative_size, start = heapq.heappop(largest)
        if negative_size == -1:
            break
        edges.append(middle := start - negative_size // 2)
        heapq.heappush(largest, (start - middle, start))
        heapq.heappush(largest, (negative_size + middle - start, middle))
    return sorted(edges)
