"""The result of a job: an ordinary join of its records, with their rows put in the data's order."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._backend import LeafOptions, RowNumbers
from .._cut.epoch import Epoch, of_batches
from .._errors import Fault, Path, TreeError
from .._join.plan import JoinPlan
from .._storage.directory import Directory
from .numbering import cannot_tell_numbering, were_numbered_by_step
from .outputs import OutputChecker, OutputJoiner
from .record import Record, describe_rows
from .rules import Rules


@dataclass(frozen=True)
class Joining:
    """All that joining records depends on, besides them."""

    rules: Rules
    device: Any = None
    directory: Directory | None = None
    pad_last: bool = False
    doubt: TreeError | None = None  # raised if no output has rows to check
    inputs: Callable[[Epoch], Iterable[Any]] | None = None  # the step's batches, if there is data
    ranks: Sequence[int] = ()  # that made each record, for errors

    def into(self, directory: Directory | None, device: Any = None) -> Joining:
        return replace(self, directory=directory, device=device)


class RecordStream:
    """`epoch` has the rows of the records, as they will come. Without it, they are only checked."""

    def __init__(self, joining: Joining, epoch: Epoch | None = None) -> None:
        self._joining, self._epoch = joining, epoch
        self._joiner: OutputJoiner | None = None

    def __enter__(self) -> RecordStream:
        return self

    def __exit__(self, *error: object) -> None:
        if self._joiner is not None:
            self._joiner.columns.clear()  # a traceback must not hold on to the data

    def add(self, record: Record) -> None:
        if self._joiner is None:
            self._joiner, self._first_rows = self._joiner_for(record), record.rows
        index = self._joiner.count
        try:
            self._joiner.add_record(record)
        except Fault as fault:
            raise self._explained(fault, {0: self._first_rows, index: record.rows}) from None

    @property
    def variety(self) -> int:
        return sum(column.variety for column in self._joiner.columns) if self._joiner else 0

    def _explained(self, fault: Fault, rows: Mapping[int | None, RowNumbers] = {}) -> TreeError:
        """`rows` has those of some items, whose numbers tell a user little."""
        error = fault.explain("concatenate", ranks=self._joining.ranks)
        if fault.index in rows:
            error.add_note(f"That is the output for {describe_rows(rows[fault.index])}.")
        if fault.unlike and fault.other in rows:
            error.add_note(f"The other is for {describe_rows(rows[fault.other])}.")
        if self._joining.directory is not None and self._joining.inputs is not None:
            error.add_note(
                "The finished rows are kept. Options apply to them too, and whole= joins any. A "
                "change to their outputs needs another directory."
            )
        return error

    def _joiner_for(self, first: Record) -> OutputJoiner:
        joining, epoch = self._joining, self._epoch
        plan = JoinPlan(joining.rules.options, joining.device, joining.directory)
        if epoch is not None and joining.rules.aligned:
            plan.rows, plan.destinations = epoch.row_count, destinations(epoch)
            if plan.destinations is not None:
                plan.item_destinations = _places(_by_lowest_row(epoch))
        cls = OutputChecker if epoch is None else OutputJoiner
        return cls(plan, joining.rules, first, joining.pad_last, joining.doubt)

    @contextmanager
    def _settled(self) -> Iterator[OutputJoiner]:
        assert self._joiner is not None
        try:
            self._joiner.settle(self._is_numbered_by_step)
            yield self._joiner
        except Fault as fault:
            raise self._explained(fault) from None

    def _is_numbered_by_step(self) -> bool:
        epoch, inputs = self._epoch, self._joining.inputs
        assert epoch is not None
        if epoch.batch_count == 1 and destinations(epoch) is None:
            return False  # it makes no difference
        if inputs is None:
            raise cannot_tell_numbering()
        return were_numbered_by_step(inputs(epoch))

    def result(self) -> Any:
        with self._settled() as joiner:
            return joiner.result()

    def result_by_leaf(self) -> list[JoinedLeaf]:
        with self._settled() as joiner:
            schema, columns = joiner.schema, joiner.columns
            values = schema.map(lambda column: column.result(), columns)
        has_rows = (column.has_rows for column in columns)
        return [*map(JoinedLeaf, schema.paths(), values, has_rows, schema.options)]


class JoinedLeaf(NamedTuple):
    path: Path
    value: Any
    has_rows: bool  # or else it has an entry for each record
    options: LeafOptions


def joined(joining: Joining, epoch: Epoch, records: Iterable[Record]) -> Any:
    """`epoch` has the rows of the records, as they come. None if there are none."""
    with RecordStream(joining, epoch) as stream:
        for record in records:
            stream.add(record)
            del record  # so that it is freed while the next is read
        return stream.result() if epoch.batch_count else None


def in_order(epoch: Epoch) -> tuple[RowNumbers, Epoch]:
    """The batches' numbers and the batches, by their lowest rows and not by when they ran."""
    numbers = _by_lowest_row(epoch)
    return numbers, epoch if epoch.is_ascending() else of_batches([*map(epoch.batch, numbers)])


def _by_lowest_row(epoch: Epoch) -> RowNumbers:
    if epoch.is_ascending():
        return np.arange(epoch.batch_count)
    rows, starts = epoch.all_rows(), epoch.starts()
    return np.lexsort([np.maximum.reduceat(rows, starts), np.minimum.reduceat(rows, starts)])


def destinations(epoch: Epoch) -> RowNumbers | None:
    """The place in the result of each row, as it comes. None if they come in order."""
    if epoch.is_ascending():
        return None
    rows = epoch.all_rows()
    if epoch.has_each_row_once(len(rows)):
        return rows
    return _places(np.argsort(rows, kind="stable"))


def _places(order: RowNumbers) -> RowNumbers:
    places = np.empty(len(order), np.int64)
    places[order] = np.arange(len(order))
    return places
