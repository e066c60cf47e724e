"""One call of `map_batches`: its checked arguments, and the loop."""

import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._backend import Numbering, RowNumbers
from .._backends.python import may_have_rows
from .._backends.registry import backend_for, noun
from .._cut.batches import Batches
from .._cut.cutter import Cutter, explain
from .._cut.epoch import Epoch, filled_up, fixed
from .._cut.pad import ExtentLog, Extents
from .._cut.schedule import Schedule
from .._errors import Fault, Path, TreeError, integer, listing
from .._join.cat import progress_bar
from .._join.joiner import Joiner
from .._join.plan import JoinPlan, require_cpu
from .._storage.directory import Where
from .._tree.leaves import leaves_in
from .._tree.options import Options
from .._tree.rules import is_container
from .._tree.schema import ANY_ROWS
from .following import require_no_padding
from .numbering import were_numbered_by_step
from .outputs import Findings, OutputJoiner, Source
from .trimming import Trim, is_trimmed, trim_option

if TYPE_CHECKING:
    from .stored import StoredBatches


class _Batch(NamedTuple):
    tree: Any
    extents: Extents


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
        trim: Trim,
    ) -> None:
        if not callable(fn):
            raise TypeError(f"fn must be a function of one batch, not {type(fn).__name__}.")
        if resume and directory is None:
            raise ValueError("resume=True needs directory=, where the finished batches are kept.")
        if pad_last and not aligned:
            raise ValueError("pad_last=True cannot tell which rows to trim with aligned=False.")
        self.fn, self.options, self.aligned, self.pad_last = fn, options, aligned, pad_last
        self.directory, self.resume = directory, resume
        self.trim = trim_option(trim)
        self.lengths: RowNumbers | None = None
        self.has_own_batches = not isinstance(tree, Batches)
        self._output_device = device
        if isinstance(tree, Batches):
            self._take_batches(tree, batch_size)
        else:
            self._make_batches(tree, batch_size, device)
        if any(map(is_trimmed, self.trim.each())) and not (self.cutter.pads and aligned):
            raise ValueError(
                "trim= cuts each row to the length that it had in the data. So it needs batches "
                "from iter_batches(..., pad=), and outputs that have their rows."
            )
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
        if backend_for(type(tree)) is None and not is_container(type(tree)) and may_have_rows(tree):
            if not isinstance(tree, (range, array.array)):
                raise _not_data(f"it cannot cut {noun(tree)}")
        if batch_size is None:
            raise _not_data("it got no batch_size")
        size = integer("batch_size", batch_size, 1)
        self.cutter = Cutter(tree, self.options, device=device, prefers_rows=self.aligned)
        self.data = self.cutter.measure()
        self._schedule = Schedule(self.data.rows, size)
        self.epoch = fixed(None, 0, self.data.rows, size)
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
        self.cutter, self._schedule, self.lengths = batches._cutter, schedule, schedule.lengths
        self.data = self.cutter.measure()
        try:
            schedule.require_fresh_order()
            self.epoch = schedule.epoch(schedule.draw(self.data.rows))[0]
        except Fault as fault:
            raise explain(fault) from None
        if self.pad_last and schedule.full_sizes(self.epoch) is None:
            raise ValueError("pad_last=True needs a batch_size, or max_tokens with widths=.")

    def batch_destinations(self) -> RowNumbers | None:
        """The place of each batch's own values, by its lowest row. None if they run in order."""
        if self.destinations is None:
            return None
        lowest = -self.epoch.largest(-np.arange(self.data.rows))
        return np.argsort(np.argsort(lowest, kind="stable"))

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
    ) -> OutputJoiner:
        """Joins the outputs of all batches, or of these alone and then in the order run."""
        is_all, sizes = numbers is None, np.diff(self.epoch.edge_array()).tolist()
        numbers = range(len(sizes)) if numbers is None else numbers
        finished = () if stored is None else stored.finished
        to_run = [number for number in numbers if number not in finished]
        rows, given = sum(map(sizes.__getitem__, numbers)), self._given_sizes(self.epoch).tolist()
        plan = JoinPlan(self.options, self._output_device, rows=rows if self.aligned else None)
        plan.directory = None if stored is None else stored.journal
        plan.batch_rows = given[numbers[0]] if numbers and self.aligned else ANY_ROWS
        if is_all:
            plan.destinations, plan.item_destinations = self.destinations, self.batch_destinations()
        doubt = None if self.data.doubt is None else explain(self.data.doubt)
        joiner, bar = OutputJoiner(plan, self.pad_last, self.trim, doubt), None
        with ExitStack() as resources:
            batches = self._batches(to_run, resources)
            earlier = self._batches([number for number in numbers if number in finished], resources)
            if progress:
                done = rows - sum(map(sizes.__getitem__, to_run))
                bar = resources.enter_context(
                    progress_bar(None, total=rows, initial=done, unit="row")
                )
            try:
                for number in numbers:
                    size, full = sizes[number], given[number]
                    if number not in finished:
                        self._compute(joiner, number, size, full, next(batches), stored)
                        if bar is not None:
                            bar.update(size)
                    else:
                        assert stored is not None
                        # Only the batch itself shows how it was padded.
                        is_read = self.cutter.pads and joiner.needs_extents
                        batch = next(earlier) if is_read else None
                        if replayed := stored.replay(number):
                            output, found = replayed
                            extents = {} if batch is None else batch.extents
                            joiner.add(output, found, Source(found, size, _first(extents, size)))
                        else:  # it was torn
                            batch = batch or next(self._batches([number], resources))
                            self._compute(joiner, number, size, full, batch, stored)
                    if after_batch is not None:
                        after_batch()
            except BaseException as error:
                joiner.columns.clear()  # a traceback must not hold on to the data
                if isinstance(error, Fault):
                    raise error.explain("concatenate") from None
                raise
        return joiner

    def _given_sizes(self, epoch: Epoch) -> RowNumbers:
        """The rows that `fn` gets in each batch."""
        sizes = self._schedule.full_sizes(epoch) if self.pad_last else None
        return np.diff(epoch.edge_array()) if sizes is None else sizes

    def _batches(self, numbers: Sequence[int], threads: ExitStack) -> Iterator[_Batch]:
        is_all = len(numbers) == self.epoch.batch_count
        epoch = self.epoch if is_all else self.epoch.select(numbers)
        epoch = filled_up(epoch, self._given_sizes(epoch))
        log: ExtentLog = {}
        try:
            for tree in self.cutter.batches(self.data, epoch, threads, log):
                each = (entries.popleft() for entries in log.values())
                yield _Batch(tree, {key: x for extents in each for key, x in extents.items()})
                del tree  # so that it is freed while the next is made
        except Fault as fault:
            raise explain(fault) from None

    def _compute(
        self,
        joiner: Joiner,
        number: int,
        size: int,
        full: int,
        batch: _Batch,
        stored: StoredBatches | None,
    ) -> None:
        try:
            output = self.fn(batch.tree)
        except Exception as error:
            start = self.epoch.edges[number]
            rows = f"{start} to {start + size - 1}"
            if self.epoch.order is not None:
                rows = listing(self.epoch.rows(start, start + size).tolist())
            error.add_note(f"treecat.map_batches was at batch {number}, with rows {rows}.")
            raise
        given = full if self.aligned else None
        extents = batch.extents if size == full else _first(batch.extents, size)
        leaves = joiner.add(output, given, Source(given, size, extents))
        if stored is not None:
            stored.record(
                number, joiner, output, leaves, given if leaves is None else given and size
            )

    def result(self, joiner: OutputJoiner) -> Any:
        try:
            joiner.conclude()
            joiner.renumber(self.paths_to_renumber(joiner.findings()))
            return joiner.result()
        except Fault as fault:
            raise fault.explain("concatenate") from None

    def paths_to_renumber(self, findings: Mapping[Path, Findings]) -> list[Path]:
        """Once all batches are known: refuses what holds their padding, and settles the labels."""
        paths = []
        for path, found in findings.items():
            try:
                require_no_padding(found.links or {}, found.can_be_joined, is_final=True)
                if self._is_numbered_by_step(found.numbering):
                    paths.append(path)
            except Fault as fault:
                raise fault.under(path) from None
        return paths

    def _is_numbered_by_step(self, numbering: Numbering) -> bool:
        if numbering is not Numbering.BY_VALUE or not self.aligned:
            return numbering is Numbering.BY_DEFAULT
        if self.epoch.batch_count == 1 and self.destinations is None:
            return False  # it makes no difference
        with ExitStack() as threads:
            return were_numbered_by_step(self.cutter.batches(self.data, self.epoch, threads))


def _first(extents: Extents, rows: int) -> Extents:
    return {key: each._replace(lengths=each.lengths[:rows]) for key, each in extents.items()}


def _not_data(problem: str) -> TypeError:
    return TypeError(
        "map_batches takes a tree of data and a batch_size, or batches from iter_batches, but "
        f"{problem}. For a stream of batches, use cat(map(fn, stream))."
    )
