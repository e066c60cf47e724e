"""`map_batches`, with the rows shared among the ranks."""

import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .._errors import Fault, Path
from .._join.columns import JoinColumn
from .._join.options import JoinOptions, Sides
from .._leaves.kind import Join, Kind
from .._map import Job
from .._tree.lists import ListRule, Lists, Reading
from .._tree.rows import ROWS
from ._channel import Channel
from ._exchange import exchange
from ._gather import join_landed, join_ranks, with_trees

T = TypeVar("T")
R = TypeVar("R")

_ROLL_CALL_MICROSECONDS = 500_000


def map_batches(
    fn: Callable[[T], R],
    tree: T,
    batch_size: int,
    *,
    group: Any = None,
    pad_last: bool = False,
    device: Any = None,
    dim: int = 0,
    pad: Any = None,
    pad_side: Sides = "right",
    lists: Lists = None,
    progress: bool = False,
) -> R:
    """`treecat.map_batches`, with each rank doing a share. Every rank gets all of the result.

    Every rank passes the same, whole `tree`. Only the first shows a progress bar.

    Examples:
        >>> import treecat.distributed
        >>> treecat.distributed.map_batches(lambda x: 2 * x, torch.arange(5), 2)
        tensor([0, 2, 4, 6, 8])
    """
    channel = Channel(group)
    with channel.sharing_failure():
        job = Job(tree, batch_size, pad_last, device, dim, pad, pad_side, lists)
        _require_same_job(channel, job)
        shares = _shares(job.data.rows, job.size, len(channel.ranks))
        counts = [len(share[:: job.size]) for share in shares]
        roll_call = RollCall(channel, max(counts))
        contents: Any = None
        if rows := shares[channel.own]:
            contents = job.run(fn, rows, progress and not channel.own, roll_call.step)
        roll_call.finish()
        if len(channel.ranks) == 1:
            return contents[0]  # type: ignore[no-any-return]
        arrived = exchange(channel, (contents, counts[channel.own]), None)
        assert arrived is not None
        ranks, parts, counts = with_trees(channel, arrived[0])
        results, layouts = zip(*parts)
        options = JoinOptions(AlreadyRead(layouts[0], dim), pad, pad_side)
        join = _as_one_stream(join_landed(arrived[1]), layouts, counts)
        joined = join_ranks(ranks, results, options, join)
        channel.agree()
    return joined  # type: ignore[no-any-return]


def _require_same_job(channel: Channel, job: Job) -> None:
    jobs = channel.agree(job.data.rows, job.size)
    for rank, (rows, size) in zip(channel.ranks, jobs):
        if [rows, size] != jobs[0]:
            raise ValueError(
                f"map_batches needs the same data on every rank, but rank {rank} has {rows} rows "
                f"in batches of {size}, and rank {channel.ranks[0]} has {jobs[0][0]} in batches "
                f"of {jobs[0][1]}."
            )


def _shares(rows: int, size: int, world: int) -> list[range]:
    """Whole batches where there are enough, so that `fn` sees what one process would give it."""
    unit = size if rows > size * (world - 1) else 1
    units = -(-rows // unit)
    edges = [min(-(-units * rank // world) * unit, rows) for rank in range(world + 1)]
    return list(map(range, edges, edges[1:]))


class RollCall:
    """Asks now and then whether a rank has failed.

    It goes by the count of batches, and not by each rank's clock, so that it keeps its place among
    any collectives of the user's function.
    """

    def __init__(self, channel: Channel, steps: int) -> None:
        self._channel = channel
        self._left = steps
        self._interval = self._until_next = 1
        self._began = time.monotonic()

    def step(self) -> None:
        self._left -= 1
        self._until_next -= 1
        if not self._until_next:
            notes = self._channel.agree(int((time.monotonic() - self._began) * 1e6) + 1)
            fitting = self._interval * _ROLL_CALL_MICROSECONDS // max(notes)[0]
            self._interval = self._until_next = max(min(fitting, 2 * self._interval), 1)
            self._began = time.monotonic()

    def finish(self) -> None:
        while self._left:
            self.step()


class AlreadyRead(ListRule):
    """Reads the lists of a result as the batches behind it were read."""

    def __init__(self, layout: dict[Path, bool], dim: int) -> None:
        super().__init__({}, dim)  # a dict, so that each Join has its path
        self._layout = layout

    def read(self, entries: Sequence[Any], path: Path) -> Reading:
        return "rows" if path in self._layout else "fields"


def _as_one_stream(join_rows: JoinColumn, layouts: Sequence[Any], counts: Any) -> JoinColumn:
    """A leaf without rows has become an entry for each batch, or None if all those were None."""

    def join_column(kind: Kind, column: Sequence[Any], join: Join) -> Any:
        has_rows = layouts[0][join.path]
        for place, layout in enumerate(layouts):
            if layout.get(join.path, has_rows) != has_rows:
                words = ("has no rows", "has") if has_rows else ("has rows", "has none")
                remedy = "Return the same kind of value for every batch."
                raise Fault(words[0], remedy, words[1]).in_item(place)
        if has_rows:
            return join_rows(kind, column, join)
        if any(isinstance(piece, list) for piece in column):
            kind = ROWS
            column = [[None] * n if piece is None else piece for piece, n in zip(column, counts)]
        return join_rows(kind, column, join._replace(dim=0))

    return join_column
