"""Where a job's batches come from, and the source for data that treecat cuts."""

import zlib
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from .._backend import RowNumbers
from .._cut.cutter import Cutter, explain
from .._cut.epoch import Epoch, fixed, of_batches
from .._cut.measure import Data
from .._cut.pad import ExtentLog, Extents
from .._cut.schedule import Schedule
from .._errors import Fault, TreeError
from .._tree.leaves import leaves_in

STREAM_REMEDY = "For a stream of batches, use cat(map(fn, stream))."
_SAMPLED_ROWS = 16  # at the start, in the middle and at the end


class Batch(NamedTuple):
    tree: Any
    extents: Extents


class Source:
    """`epoch` has the batches that the user asked for. A job may ask for any others."""

    rows: int
    schedule: Schedule
    epoch: Epoch
    pads = False
    is_data = False  # whether the user gave data, and left the batches to the job
    doubt: TreeError | None = None  # about how a list in the data was read

    def read(self, epoch: Epoch) -> Generator[Batch | Exception]:
        """Each batch, or what went wrong at its turn."""
        done = 0
        while done < epoch.batch_count:
            with closing(self.read_until_broken(epoch.part(done, epoch.batch_count))) as batches:
                while found := [*islice(batches, 1)]:  # so that nothing here holds it while in use
                    done += 1
                    yield found.pop()

    def read_until_broken(self, epoch: Epoch) -> Generator[Batch | Exception]:
        """The same, but it may end after an error."""
        raise NotImplementedError

    def read_alone(self, rows: RowNumbers) -> Batch | Exception:
        """One batch, also while `read` is under way. An error is this batch's own."""
        with closing(self.read(of_batches([rows]))) as batches:
            return next(batches)

    def trees(self, epoch: Epoch) -> Iterator[Any]:
        with closing(self.read(epoch)) as batches:
            for batch in batches:
                if isinstance(batch, Exception):
                    raise batch
                yield batch.tree

    def hashes(self, start: int, stop: int, most_unreadable: int) -> Any:
        """For each of these rows, a hash of its values, or 0 where they are not known."""
        return np.zeros(stop - start, np.uint32)

    def sample_hash(self) -> int:
        """Of a few rows, to tell other data at little cost."""
        return 0

    def require_local(self) -> None:
        """For data of which each rank will cut other rows."""

    def close(self) -> None:
        pass


class CutSource(Source):
    def __init__(self, cutter: Cutter, schedule: Schedule | int) -> None:
        """For a batch size in place of a schedule, the rows come in their order."""
        self.cutter, self.data = cutter, cutter.measure()
        self.rows, self.pads = self.data.rows, cutter.pads
        self.doubt = None if self.data.doubt is None else explain(self.data.doubt)
        if isinstance(schedule, int):
            self.schedule, self.is_data = Schedule(self.rows, schedule), True
            self.epoch = fixed(None, 0, self.rows, schedule)
            return
        self.schedule = schedule
        try:
            schedule.require_fresh_order()
            self.epoch = schedule.epoch(schedule.draw(self.rows))[0]
        except Fault as fault:
            raise explain(fault) from None

    def read_until_broken(self, epoch: Epoch) -> Generator[Batch | Exception]:
        log: ExtentLog = {}

        def with_extents(tree: Any) -> Batch:
            if not log:
                return Batch(tree, {})
            each = (entries.popleft() for entries in log.values())
            return Batch(tree, {key: x for extents in each for key, x in extents.items()})

        try:
            with ExitStack() as threads:
                yield from map(with_extents, self.cutter.batches(self.data, epoch, threads, log))
        except Exception as error:
            yield explain(error) if isinstance(error, Fault) else error

    def hashes(self, start: int, stop: int, most_unreadable: int) -> Any:
        return _hashed(self._as_given(), start, stop, most_unreadable)

    def sample_hash(self) -> int:
        data = self._as_given()
        own = [None if length is None else x for x, length in zip(data.leaves, data.lengths)]
        size = min(self.rows, _SAMPLED_ROWS)
        starts = {(self.rows - size) * part // 2 for part in range(3)}
        found = (
            _hashed(data._replace(leaves=own), at, at + size, self.rows) for at in sorted(starts)
        )
        return zlib.crc32(np.concat(list(found)).data)

    def _as_given(self) -> Data:
        data = self.cutter.as_given()
        if data.rows != self.rows:
            raise ValueError(
                f"The data had {self.rows} rows when its batches were made, and now has "
                f"{data.rows}. Call iter_batches again."
            )
        return data

    def require_local(self) -> None:
        self.cutter.require_local(self.data)

    def home(self) -> str:
        """The device of the data."""
        leaves = (pair for leaf in self.data.leaves for pair in leaves_in(leaf))
        homes = (backend.summary(leaf).device for backend, leaf in leaves if backend.has_devices)
        return next(filter(None, homes), "cpu").split(",")[0]


def _hashed(data: Data, start: int, stop: int, most_unreadable: int) -> Any:
    from .row_hashes import hash_data  # most jobs need nothing of what it imports

    try:
        return hash_data(data, start, stop, most_unreadable)
    except Fault as fault:
        raise fault.explain("read", "tree") from None
