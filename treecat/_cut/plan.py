"""How a tree becomes batches: each leaf is cut by its own kind, and the structure zips them."""

import operator
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import repeat
from typing import Any, NamedTuple

from .._errors import Fault
from .._leaves.kind import Cuts, Kind, Selection
from .._tree.lists import ListRule
from .measure import Measured
from .prefetch import prefetched

_BLOCK_BYTES = 2**20  # for each leaf. A larger block leaves the cache before it is used.
_ALL_BLOCKS_BYTES = 64 * 2**20
_SPARE_BYTES = 256 * 2**20  # for laying column-major leaves out in rows


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}.")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}.")
    return operator.index(value)


class Plan(NamedTuple):
    tree: Any
    rule: ListRule
    size: int
    drop_last: bool = False
    copy: bool = True
    device: Any = None
    prefetch: int = 0

    def measure(self) -> Measured:
        try:
            return Measured(self.tree, self.rule)
        except Fault as fault:
            raise fault.explain("cut", "tree") from None

    def cut(self, data: Measured, order: Any, start: int, stop: int) -> Generator[Any, None, None]:
        """Batches of the positions `start` to `stop` of an order, or of the data's own."""
        cuts = Cuts(
            start,
            stop,
            self.size,
            None if order is None else Selection(order),
            self.rule.dim,
            self.copy,
            self.device,
            background=False,
            block_bytes=min(_BLOCK_BYTES, _ALL_BLOCKS_BYTES // len(data.leaves)),
            spare=[_SPARE_BYTES],
        )
        try:
            if self.prefetch:
                yield from self._cut_ahead(data, cuts)
            else:
                columns = data.each(lambda kind, leaf: kind.batches(leaf, cuts), self._passed_on)
                yield from data.structure.build_each(columns)
        except Fault as fault:
            raise fault.explain("cut", "tree") from None

    def _passed_on(self, kind: Kind, leaf: Any) -> Iterable[Any]:
        leaf = kind.whole(leaf)
        return repeat(leaf if self.device is None else kind.to_device(leaf, self.device))

    def _cut_ahead(self, data: Measured, cuts: Cuts) -> Iterator[Any]:
        # With blocks, the thread would work in bursts longer than the queue covers.
        in_background = cuts._replace(background=True, block_bytes=0)
        ahead = []

        def cut(kind: Kind, leaf: Any) -> Iterator[Any] | None:
            if not kind.can_prefetch(leaf):
                return kind.batches(leaf, cuts)
            ahead.append(kind.batches(leaf, in_background))
            return None

        columns = data.each(cut, self._passed_on)
        if not ahead:
            yield from data.structure.build_each(columns)
            return
        with closing(prefetched(zip(*ahead), self.prefetch)) as batches:
            for ready in map(iter, batches):
                yield data.structure.build([next(column or ready) for column in columns])
