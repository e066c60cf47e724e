"""One call of `map_batches`: its checked arguments, and the loop."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np

from .._backend import RowNumbers
from .._cut.batches import Batches
from .._cut.cutter import Cutter, explain
from .._cut.epoch import filled_up, fixed
from .._errors import Fault, Path, TreeError, integer, listing
from .._join.cat import progress_bar
from .._join.joiner import Joiner
from .._join.plan import JoinPlan, require_cpu
from .._storage.directory import Where
from .._tree.leaves import leaves_in
from .._tree.options import Options
from .._tree.schema import Decision
from .outputs import OutputJoiner

if TYPE_CHECKING:
    from .stored import StoredBatches


class Job:
    def __init__(
        self,
        fn: Callable[[Any], Any],
        tree: Any,
        batch_size: int | None,
        options: Options,
        aligned: bool,
        pad_last: bool,
        device: Any,
        directory: Where,
        resume: bool,
    ) -> None:
        if not callable(fn):
            raise TypeError(f"fn must be a function of one batch, not {type(fn).__name__}.")
        if resume and directory is None:
            raise ValueError("resume=True needs directory=, where the finished batches are kept.")
        if pad_last and not aligned:
            raise ValueError("pad_last=True cannot tell which rows to trim with aligned=False.")
        self.fn, self.options, self.aligned, self.pad_last = fn, options, aligned, pad_last
        self.directory, self.resume = directory, resume
        self.lengths: RowNumbers | None = None
        self.has_own_batches = not isinstance(tree, Batches)
        self._output_device = device
        if isinstance(tree, Batches):
            self._take_batches(tree, batch_size)
        else:
            self._make_batches(tree, batch_size, device)
        if directory is not None:
            require_cpu(self._output_device)
        if not self.epoch.batch_count:
            raise TreeError("map_batches got no rows, so the result has no structure.")
        self.destinations = self._destinations()
        if self.destinations is not None and not aligned:
            raise ValueError(
                "With aligned=False the outputs cannot be put in the data's order, so the batches "
                "must be in it. Leave out shuffle, lengths and max_tokens, or use cat."
            )

    def _make_batches(self, tree: Any, batch_size: int | None, device: Any) -> None:
        self.size: int | None = integer("batch_size", batch_size, 1)
        self.cutter = Cutter(tree, self.options, device=device, prefers_rows=self.aligned)
        self.data = self.cutter.measure()
        self.epoch = fixed(None, 0, self.data.rows, self.size)
        if device is not None:
            leaves = (pair for leaf in self.data.leaves for pair in leaves_in(leaf))
            homes = (
                backend.summary(leaf).device for backend, leaf in leaves if backend.has_devices
            )
            self._output_device = (
                None
                if self.directory is not None
                else next(filter(None, homes), "cpu").split(",")[0]
            )

    def _take_batches(self, batches: Batches[Any], batch_size: int | None) -> None:
        schedule = batches._schedule
        if batch_size is not None:
            raise TypeError("The batches have their size already, so leave out batch_size.")
        if schedule.shard is not None:
            raise ValueError(
                "These batches are one rank's share, which may repeat rows. Leave out shard=, and "
                "use treecat.distributed.map_batches."
            )
        if self.pad_last and (schedule.size is None or schedule.max_tokens is not None):
            raise ValueError("pad_last=True needs batches of one batch_size.")
        self.cutter, self.size, self.lengths = batches._cutter, schedule.size, schedule.lengths
        self.data = self.cutter.measure()
        self.epoch = schedule.epoch(schedule.draw(self.data.rows))[0]

    def _destinations(self) -> RowNumbers | None:
        """The place in the result of each row, as it runs. None if they run in order."""
        if self.epoch.order is None:
            return None
        rows = self.epoch.rows(self.epoch.edges[0], self.epoch.stop)
        if (rows[1:] >= rows[:-1]).all():
            return None
        if len(rows) == self.data.rows and np.bincount(rows).max() == 1:
            return rows
        places = np.empty(len(rows), np.int64)
        places[np.argsort(rows, kind="stable")] = np.arange(len(rows))
        return places

    def run(
        self,
        numbers: Sequence[int] | None = None,
        stored: StoredBatches | None = None,
        progress: bool = False,
        after_batch: Callable[[], object] | None = None,
    ) -> Joiner:
        """Joins the outputs of all batches, or of these alone and then in the order run."""
        is_all, sizes = numbers is None, np.diff(self.epoch.edge_array()).tolist()
        numbers = range(len(sizes)) if numbers is None else numbers
        finished = () if stored is None else stored.finished
        to_run = [number for number in numbers if number not in finished]
        rows = sum(map(sizes.__getitem__, numbers))
        plan = JoinPlan(self.options, self._output_device, rows=rows if self.aligned else None)
        plan.directory = None if stored is None else stored.journal
        plan.destinations = self.destinations if is_all else None
        joiner, bar = OutputJoiner(plan, self.pad_last), None
        with ExitStack() as resources:
            batches = self._batches(to_run, resources)
            if progress:
                done = rows - sum(map(sizes.__getitem__, to_run))
                bar = resources.enter_context(
                    progress_bar(None, total=rows, initial=done, unit="row")
                )
            try:
                for number in numbers:
                    size = sizes[number]
                    if number not in finished:
                        self._compute(joiner, number, size, batches, stored)
                        if bar is not None:
                            bar.update(size)
                    elif stored is not None and (replayed := stored.replay(number)):
                        output, given = replayed
                        joiner.add(output, given, given and (given, size))
                    else:  # it was torn
                        again = self._batches([number], resources)
                        self._compute(joiner, number, size, again, stored)
                    if after_batch is not None:
                        after_batch()
            except BaseException as error:
                joiner.columns.clear()  # a traceback must not hold on to the data
                if isinstance(error, Fault):
                    raise error.explain("concatenate") from None
                raise
        return joiner

    def _batches(self, numbers: Sequence[int], threads: ExitStack) -> Iterator[Any]:
        is_all = len(numbers) == self.epoch.batch_count
        epoch = self.epoch if is_all else self.epoch.select(numbers)
        if self.pad_last and self.size is not None:
            epoch = filled_up(epoch, self.size)
        return self.cutter.batches(self.data, epoch, threads)

    def _compute(
        self,
        joiner: Joiner,
        number: int,
        size: int,
        batches: Iterator[Any],
        stored: StoredBatches | None,
    ) -> None:
        try:
            batch = next(batches)
        except Fault as fault:
            raise explain(fault) from None
        try:
            output = self.fn(batch)
        except Exception as error:
            start = self.epoch.edges[number]
            rows = f"{start} to {start + size - 1}"
            if self.epoch.order is not None:
                rows = listing(self.epoch.rows(start, start + size).tolist())
            error.add_note(f"treecat.map_batches was at batch {number}, with rows {rows}.")
            raise
        given = (self.size if self.pad_last else size) if self.aligned else None
        leaves = joiner.add(output, given, given and (given, size))
        if stored is not None:
            stored.record(
                number, joiner, output, leaves, given if leaves is None else given and size
            )

    def result(self, joiner: Joiner, decisions: Mapping[Path, Decision] = {}) -> Any:
        """`decisions` are those that other ranks have made on lists."""
        try:
            joiner.conclude(decisions)
            return joiner.result()
        except Fault as fault:
            raise fault.explain("concatenate") from None
