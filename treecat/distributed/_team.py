"""The ranks of a process group, as they share a job."""

import heapq
import pickle
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace

import numpy as np

from .._cut.epoch import Epoch, of_batches
from .._map.job import Job
from .._map.record import Record
from .._map.result import Joining, in_order
from .._map.running import Errors
from .._map.team import Team, run_here
from .._tree.leaves import leaves_in
from ._channel import Channel
from ._exchange import exchange

ROUND_BYTES = 32 * 2**20  # of each rank's records that travel at once
_ROLL_CALL_MICROSECONDS = 500_000


class Ranks(Team):
    def __init__(self, channel: Channel) -> None:
        self._channel, self.rank, self.size = channel, channel.own, len(channel.ranks)

    def share[T](self, value: T) -> list[T]:
        self._channel.agree()  # a rank that has failed is waiting here
        return self._channel.share(value)

    def all_errors(self, errors: Errors) -> Errors:
        shared = self.share({row: _portable(error) for row, error in errors.items()})
        return {row: error for own in shared for row, error in own.items()} | errors

    def sharing_failure(self) -> AbstractContextManager[None]:
        return self._channel.sharing_failure()

    def run(self, job: Job, epoch: Epoch, keep: Callable[[Record], object]) -> Errors:
        shares = _shares(job, epoch, self.size)
        roll_call = _RollCall(self._channel, max(map(len, shares)), job.settings.max_failures)
        own, done = epoch.select(shares[self.rank]), (job.epoch.row_count - epoch.row_count)
        errors = run_here(job, own, keep, None if self.rank else done // self.size, roll_call.step)
        roll_call.finish(len(errors))
        return self.all_errors(errors)

    def gather(
        self, records: list[Record], joining: Joining
    ) -> tuple[Joining, Epoch, Iterator[Record]]:
        """In rounds, so that no rank holds all records beside their result."""
        _, _, own = super().gather(records, joining)
        waiting, nbytes = [record.rows for record in reversed(records)], sum(map(_bytes, records))
        all_rows, all_bytes = zip(*self.share((waiting, nbytes)))
        # Outputs without their rows have no other place than that in which they come.
        count = max(all_bytes) // ROUND_BYTES + 1 if joining.rules.aligned else 1
        parts = [np.array_split(np.arange(len(rows)), count) for rows in all_rows]
        rounds, batches, ranks = [], [], []
        for turn in zip(*parts):
            members = [(rank, number) for rank, part in enumerate(turn) for number in part.tolist()]
            order, _ = in_order(of_batches([all_rows[rank][number] for rank, number in members]))
            rounds.append((len(turn[self.rank]), order.tolist()))
            for rank, number in map(members.__getitem__, order.tolist()):
                batches.append(all_rows[rank][number])
                ranks.append(self._channel.ranks[rank])
        return replace(joining, ranks=ranks), of_batches(batches), self._arriving(own, rounds)

    def _arriving(
        self, own: Iterator[Record], rounds: list[tuple[int, list[int]]]
    ) -> Iterator[Record]:
        """`rounds` has how many of its own this rank sends, and the order of all that arrive."""
        for count, order in rounds:
            arrived = exchange(self._channel, [next(own) for _ in range(count)], None)
            assert arrived is not None
            records = [record for sent in arrived[0] for record in sent]
            yield from map(records.__getitem__, order)
            del arrived, records


def _bytes(record: Record) -> int:
    return sum(backend.summary(leaf).nbytes or 0 for backend, leaf in leaves_in(record.output))


def _portable(error: Exception) -> Exception:
    """A copy that can be pickled, with its traceback in a note."""
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:  # pickling runs the error's own code
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy.add_note("".join(traceback.format_tb(error.__traceback__)))
    return copy


def _shares(job: Job, epoch: Epoch, world: int) -> list[list[int]]:
    """Each rank's batches, at about the same cost: rows, times their longest if that is known."""
    numbers, lengths = np.arange(epoch.batch_count), job.source.schedule.lengths
    if job.source.is_data or not job.rules.aligned or not len(numbers):
        return [part.tolist() for part in np.array_split(numbers, world)]  # runs are quick to read
    costs = np.diff(epoch.edge_array())
    if lengths is not None:
        costs = costs * np.maximum(epoch.largest(lengths), 1)
    shares: list[list[int]] = [[] for _ in range(world)]
    loads = [(0, rank) for rank in range(world)]
    for number in np.argsort(-costs, kind="stable").tolist():
        load, rank = loads[0]
        shares[rank].append(number)
        heapq.heapreplace(loads, (load + costs[number], rank))
    return list(map(sorted, shares))


class _RollCall:
    """Asks now and then whether a rank has failed, and how many rows have.

    It goes by the count of batches, and not by each rank's clock, so that it keeps its place among
    any collectives of the user's function.
    """

    def __init__(self, channel: Channel, steps: int, limit: int | None) -> None:
        self._channel, self._limit = channel, limit
        self._left = steps
        self._interval = self._until_next = 1
        self._failures = 0
        self._began = time.monotonic()

    def step(self, own_failures: int) -> int:
        """Gives the failed rows of all ranks, as of the last call."""
        self._left -= 1
        self._until_next -= 1
        if not self._until_next:
            elapsed = int((time.monotonic() - self._began) * 1e6) + 1
            times, failures = zip(*self._channel.agree(elapsed, own_failures))
            fitting = self._interval * _ROLL_CALL_MICROSECONDS // max(times)
            self._interval = self._until_next = max(min(fitting, 2 * self._interval), 1)
            self._began, self._failures = time.monotonic(), sum(failures)
        return self._failures

    def finish(self, own_failures: int) -> None:
        while self._left and (self._limit is None or self._failures <= self._limit):
            self.step(own_failures)
