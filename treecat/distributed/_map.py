"""`map_batches`, with the batches shared among the ranks."""

import heapq
import time
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._backend import Backend, LeafOptions
from .._backends.python import ROWS
from .._cut.batches import Batches
from .._cut.epoch import Epoch
from .._errors import Fault, Path
from .._join.joiner import JoinColumn
from .._join.plan import JoinPlan
from .._map.job import Job
from .._map.outputs import Findings, OutputJoiner
from .._map.stored import StoredBatches, finish_job, open_job
from .._map.trimming import Trim
from .._storage.directory import Where
from .._storage.journal import Journal
from .._tree.lists import FIELDS_DECISION, ROWS_DECISION
from .._tree.options import Dim, Lists, Options, Paths, Sides
from .._tree.schema import Decision
from ._channel import Channel
from ._exchange import exchange
from ._gather import join_landed, join_ranks, rows_at, with_trees

_ROLL_CALL_MICROSECONDS = 500_000


def map_batches[T, R](
    fn: Callable[[T], R],
    tree: T | Batches[T],
    batch_size: int | None = None,
    *,
    group: Any = None,
    aligned: bool = True,
    pad_last: bool = False,
    device: Any = None,
    dim: Dim = 0,
    pad: Any = None,
    pad_side: Sides = None,
    trim: Trim = None,
    lists: Lists = None,
    whole: Paths = None,
    directory: Where = None,
    resume: bool = False,
    progress: bool = False,
) -> R:
    """`treecat.map_batches`, with each rank doing a share. Every rank gets all of the result.

    Every rank passes the same, whole `tree`, or the same batches. `directory` must be one that all
    ranks share, and a job in it resumes with any number of ranks. Only the first rank shows a
    progress bar, of its own share.

    Examples:
        >>> import treecat.distributed
        >>> treecat.distributed.map_batches(lambda x: 2 * x, torch.arange(5), 2)
        tensor([0, 2, 4, 6, 8])
    """
    channel = Channel(group)
    with channel.sharing_failure():
        options = Options(dim, lists, whole, pad, pad_side)
        job = Job(fn, tree, batch_size, options, aligned, pad_last, device, directory, resume, trim)
        job.cutter.require_local(job.data)
        _require_same_job(channel, job)
        progress = progress and not channel.own
        if directory is not None:
            result = _run_in_directory(channel, job, progress)
        elif len(channel.ranks) == 1:
            result = job.result(job.run(progress=progress))
        else:
            result = _run_in_memory(
                channel, job, Options(dim, pad=pad, pad_side=pad_side), progress
            )
        channel.agree()
    return result  # type: ignore[no-any-return]


def _require_same_job(channel: Channel, job: Job) -> None:
    epoch = job.epoch
    checksum = zlib.crc32(
        epoch.edge_array().data, 0 if epoch.order is None else zlib.crc32(epoch.order.data)
    )
    jobs = channel.agree(job.data.rows, epoch.batch_count, checksum)
    for rank, (rows, count, checksum) in zip(channel.ranks, jobs):
        if [rows, count] != jobs[0][:2]:
            raise ValueError(
                f"map_batches needs the same data on every rank, but rank {rank} has {rows} rows "
                f"in {count} batches, and rank {channel.ranks[0]} has {jobs[0][0]} in {jobs[0][1]}."
            )
        if checksum != jobs[0][2]:
            raise ValueError(
                f"map_batches needs the same data and batches on every rank, but rank {rank}'s "
                f"differ from rank {channel.ranks[0]}'s. To shuffle, pass seed=."
            )


def _shares(job: Job, numbers: Sequence[int], world: int) -> list[list[int]]:
    """Each rank's batches, at about the same cost: rows, times their longest if that is known."""
    edges = job.epoch.edge_array()
    costs = np.diff(edges)
    if job.lengths is not None:
        lengths = job.lengths[job.epoch.rows(0, job.epoch.stop)]
        costs = costs * np.maximum(np.maximum.reduceat(lengths, edges[:-1]), 1)
    if job.has_own_batches or not job.aligned:  # runs of batches, which are quickest to read
        return [part.tolist() for part in np.array_split(np.asarray(numbers, np.int64), world)]
    shares: list[list[int]] = [[] for _ in range(world)]
    loads = [(0, rank) for rank in range(world)]
    for number in sorted(numbers, key=costs.tolist().__getitem__, reverse=True):
        load, rank = loads[0]
        shares[rank].append(number)
        heapq.heapreplace(loads, (load + costs[number], rank))
    return list(map(sorted, shares))


def _run_share(
    channel: Channel,
    job: Job,
    shares: list[list[int]],
    progress: bool,
    stored: StoredBatches | None = None,
) -> OutputJoiner:
    roll_call = RollCall(channel, max(map(len, shares)))
    joiner = job.run(shares[channel.own], stored, progress, roll_call.step)
    roll_call.finish()
    return joiner


def _run_in_directory(channel: Channel, job: Job, progress: bool) -> Any:
    """Each rank journals its share. The first then finishes the job, as if it were resuming it."""
    assert job.directory is not None
    with Journal(job.directory, channel.own) as journal:
        if not channel.own:
            open_job(job, journal)
        channel.agree()
        if len(channel.ranks) > 1 and not channel.agree(journal.is_finished)[0][0]:
            if channel.own:
                journal.join()
            stored = StoredBatches(journal)
            channel.agree()
            finished = stored.finished = channel.share(stored.finished)[0]
            left = [number for number in range(job.epoch.batch_count) if number not in finished]
            _run_share(channel, job, _shares(job, left, len(channel.ranks)), progress, stored)
            progress = False
        if channel.own:
            journal.close()
        channel.agree()
        result = None if channel.own else finish_job(job, journal, progress)
    channel.agree()
    return finish_job(job, journal) if channel.own else result


def _run_in_memory(channel: Channel, job: Job, options: Options, progress: bool) -> Any:
    world, rows = len(channel.ranks), job.data.rows
    if job.has_own_batches and job.epoch.batch_count < world:  # so that no rank is idle
        edges = sorted({-(-rows * rank // world) for rank in range(world + 1)})
        job.epoch = Epoch(None, edges, rows)
    shares = _shares(job, range(job.epoch.batch_count), world)
    joiner = _run_share(channel, job, shares, progress)
    channel.agree()
    # A list that is unclear in one rank's batches may be clear in another's.
    shared = channel.share({path: found.reading for path, found in joiner.decisions.items()})
    decisions = {path: Decision(reading) for own in shared[::-1] for path, reading in own.items()}
    contents = None
    try:
        if joiner.count:
            joiner.conclude(decisions)
            findings, result = joiner.findings(), joiner.result()
            has_rows = (column.has_rows for column in joiner.columns)
            contents = result, [*zip(joiner.schema.paths(), has_rows)], findings
    except Fault as fault:
        raise fault.explain("concatenate") from None
    arrived = exchange(channel, (contents, shares[channel.own]), None)
    assert arrived is not None
    ranks, parts, shares = with_trees(channel, arrived[0])
    results, layouts, found = zip(*parts)
    merged = {path: Findings.merged(own[path] for own in found if path in own) for path in found[0]}
    try:
        renumbered = job.paths_to_renumber(merged)
    except Fault as fault:
        raise fault.explain("concatenate") from None
    # Lists are read as the batches behind them were, and the options' paths have been checked.
    paths = [path for path, _ in layouts[0]]
    read = {path[:depth]: FIELDS_DECISION for path in paths for depth in range(len(path))}
    plan = JoinPlan(options, decisions=read | dict.fromkeys(paths, ROWS_DECISION))
    options.excuse_paths()
    return join_ranks(
        ranks,
        results,
        plan,
        _as_one_stream(job, join_landed(arrived[1]), layouts, shares, renumbered),
    )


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


def _as_one_stream(
    job: Job,
    join_rows: JoinColumn,
    layouts: Sequence[Any],
    shares: Sequence[Any],
    renumbered: Sequence[Path],
) -> JoinColumn:
    """A leaf without rows has become an entry for each batch, or None if all those were None."""
    numbers = np.concatenate(shares)
    are_in_order = (numbers[1:] > numbers[:-1]).all()
    row_order = None
    if not are_in_order or job.destinations is not None:
        positions = job.epoch._replace(order=job.destinations).select(numbers)
        row_order = np.argsort(positions.rows(positions.edges[0], positions.stop))
    places = job.batch_destinations()
    batch_order = np.argsort(numbers if places is None else places[numbers])
    in_order = iter(layouts[0])
    by_path = [dict(reversed(layout)) for layout in layouts]  # Encodings share their ids' path

    def join(backend: Backend, pieces: Sequence[Any], options: LeafOptions, plan: JoinPlan) -> Any:
        path, has_rows = next(in_order)
        for place, layout in enumerate(by_path):
            if layout.get(path, has_rows) != has_rows:
                words = ("has no rows", "has") if has_rows else ("has rows", "has none")
                remedy = "Return the same kind of value for every batch."
                raise Fault(words[0], remedy, words[1]).in_item(place)
        if has_rows:
            joined = join_rows(backend, pieces, options, plan)
            joined = joined if row_order is None else rows_at(joined, row_order, options.axis)
            return backend.renumbered(joined) if path in renumbered else joined
        if any(isinstance(piece, list) for piece in pieces):
            backend = ROWS
            pieces = [[None] * len(share) if x is None else x for x, share in zip(pieces, shares)]
        joined = join_rows(backend, pieces, options._replace(axis=0), plan)
        return joined if are_in_order and places is None else rows_at(joined, batch_order, 0)

    return join
