"""`map_batches`: cut, call, join."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, nullcontext
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from ._cut.measure import Measured
from ._cut.plan import Plan, whole_number
from ._errors import Fault, Path, TreeError
from ._join.options import JoinOptions, Sides
from ._join.stream import Stream, Where, progress_bar
from ._leaves.encodings import ENCODINGS
from ._leaves.registry import kind_of_type
from ._leaves.scalars import SCALAR
from ._tree.flat import Flat
from ._tree.lists import ListRule, Lists
from ._tree.node import noun
from ._tree.rows import ROWS
from ._tree.walk import leaves_in

T = TypeVar("T")
R = TypeVar("R")


def map_batches(
    fn: Callable[[T], R],
    tree: T,
    batch_size: int,
    *,
    pad_last: bool = False,
    device: Any = None,
    dim: int = 0,
    pad: Any = None,
    pad_side: Sides = "right",
    lists: Lists = None,
    directory: Where = None,
    progress: bool = False,
) -> R:
    """Calls `fn` on each batch of `tree`, in order, and joins what it returns as it goes.

    `fn` gets copies, and the result is a copy. The options not listed here are those of `cat`.
    `dim` and `lists` apply to the data as well as to the outputs.

    Args:
        fn: Takes a batch and returns a tree.
        tree: The data, with at least one row.
        batch_size: The rows in each batch.
        pad_last: Whether to fill up the last batch by repeating its last row, so that a compiled
            `fn` sees one shape. The extra rows are trimmed, so every output must have rows.
        device: Where batches are moved. Outputs come back to where the data is.

    Examples:
        >>> def step(texts):
        ...     return {"upper": [text.upper() for text in texts], "size": np.char.str_len(texts)}
        >>> treecat.map_batches(step, ["a", "bb", "ccc"], 2)
        {'upper': ['A', 'BB', 'CCC'], 'size': array([1, 2, 3])}
    """
    job = Job(tree, batch_size, pad_last, device, dim, pad, pad_side, lists, directory)
    return job.run(fn, range(job.data.rows), progress)[0]  # type: ignore[no-any-return]


class Job:
    """The checked arguments of `map_batches`."""

    def __init__(
        self,
        tree: Any,
        batch_size: int,
        pad_last: bool,
        device: Any,
        dim: int,
        pad: Any,
        pad_side: Sides,
        lists: Lists,
        directory: Where = None,
    ) -> None:
        rule = ListRule(lists, dim)
        rule.checks_paths = False  # a path may be meant for the outputs
        self.size = whole_number("batch_size", batch_size, 1)
        self._plan = Plan(tree, rule, self.size, device=device)
        self.data = self._plan.measure()
        rule.option.note(self.data.structure.paths())
        rule.checks_paths = True
        if not self.data.rows:
            raise TreeError("map_batches got no rows, so the result has no structure.")
        home = None if device is None or directory is not None else _home(self.data)
        self._options = JoinOptions(rule, pad, pad_side, home)
        self._pad_last = pad_last
        self._directory = directory

    def run(
        self,
        fn: Callable[[Any], Any],
        rows: range,
        progress: bool,
        after_batch: Callable[[], object] = lambda: None,
    ) -> tuple[Any, dict[Path, bool]]:
        """The joined outputs for some of the rows, and their layout, as `Stream` gives it."""
        size = self.size
        counts: Any = [min(size, rows.stop - start) for start in rows[::size]]
        with (
            closing(self._batches(rows)) as batches,
            progress_bar(counts) if progress else nullcontext(counts) as counts,
            Stream(self._options, self._directory, final=True) as stream,
        ):
            for count in counts:
                trim = partial(self._trimmed, count) if self._pad_last else None
                stream.add(fn(next(batches)), trim)
                after_batch()
            return stream.result(), stream.layout()

    def _batches(self, rows: range) -> Any:
        plan, size = self._plan, self.size
        short = len(rows) % size if self._pad_last else 0
        stop = rows.stop - short
        parts: list[Iterator[Any]] = []
        if rows.start < stop:
            parts.append(plan.cut(self.data, None, rows.start, stop))
        if short:
            last = np.minimum(np.arange(stop, stop + size), rows.stop - 1)
            parts.append(plan.cut(self.data, last, 0, size))
        yield from chain(*parts)

    def _trimmed(self, count: int, flat: Flat, leaves: Sequence[Any]) -> list[Any]:
        size, dim, trimmed = self.size, self._plan.rule.dim, []
        for position, leaf in enumerate(leaves):
            kind = kind_of_type(type(leaf)) or (ROWS if ROWS.accepts(leaf) else SCALAR)
            try:
                length = kind.length(leaf, dim)
                if length != size and leaf is not None and (length or kind is not ENCODINGS):
                    problem = f"is {noun(leaf)}, without the batch's {size} rows to trim"
                    remedy = (
                        "With pad_last=True, return a value for each row and reduce afterwards."
                    )
                    raise Fault(problem, remedy)
            except Fault as fault:
                raise flat.locate(fault, position) from None
            is_padded = length is not None and count < size
            trimmed.append(kind.take(leaf, slice(0, count), dim) if is_padded else leaf)
        return trimmed


def _home(data: Measured) -> str:
    names = (kind.device_name(leaf) for kind, leaf in leaves_in(data.leaves))
    return next(filter(None, names), "cpu")
