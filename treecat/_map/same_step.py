"""Makes sure that a job goes on with the step that began it, by running finished rows again."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .._backend import RowNumbers
from .._cut.epoch import Epoch, of_batches
from .._errors import Fault, TreeError, as_typed
from .._storage.encoding import Encoder
from .comparing import require_alike
from .job import Job
from .record import Record, describe_rows, first_rows
from .result import JoinedLeaf, RecordStream
from .running import Runner


def needs_checking(job: Job, version: str | None, path: Path) -> bool:
    """`version` is the stored job's."""
    given = job.settings.version
    if version is not None and given != version:
        raise ValueError(
            f"{path} holds a job with version={version!r:.100}, and this call has {given!r:.100}. "
            "If the step is the same, pass that version. If not, use another directory."
        )
    return given is None


def checks_of(finished: Epoch, is_known_by_values: bool, has_grown: bool) -> list[int]:
    """The numbers of two finished batches to run again: as a rule, the first and the last.

    Without hashes, they must also show whether rows have moved. A new row moves the highest, and
    a bad row that is replaced by one elsewhere moves one of its neighbours.
    """
    last = finished.batch_count - 1
    if is_known_by_values or last < 1:
        return sorted({0, last}) if last >= 0 else []
    rows = finished.all_rows()
    order = np.argsort(rows, kind="stable")
    gaps = np.flatnonzero(np.diff(rows[order]) > 1)
    positions = [0, order[-1]] if has_grown or not len(gaps) else order[gaps[0] : gaps[0] + 2]
    found = {*(np.searchsorted(finished.starts(), positions, "right") - 1).tolist()}
    return sorted(found if len(found) > 1 else {*found, 0 if found == {last} else last})


def fullest_of(sizes: RowNumbers) -> list[int]:
    """For a filter, whose batches may be empty: the largest early record, and the largest late."""
    half = len(sizes) // 2
    return [int(sizes[:half].argmax()), len(sizes) - 1 - int(sizes[half:][::-1].argmax())]


class Repeater:
    """`classes` gets those of the outputs, since stored ones may have no other way to be found."""

    def __init__(self, job: Job, path: Path, classes: dict[str, type]) -> None:
        self._job, self._path, self._classes = job, path, classes

    def run(self, batches: Sequence[RowNumbers], may_fill_up: bool = True) -> list[Record]:
        """Raises if any row fails."""
        records: list[Record] = []
        job, device = copy.copy(self._job), self._job.joining.device
        job.settings = replace(job.settings, pad_last=job.settings.pad_last and may_fill_up)
        try:
            runner = Runner(job, lambda record: records.append(record.copied(device)))
            for error in runner.run(of_batches(batches)).values():
                raise error
        except Exception as error:
            error.add_note(
                f"These rows are finished in {self._path}. They ran again to check that the step "
                'is the same. To vouch for it instead, pass version="some name".'
            )
            raise
        for record in records:
            _ClassFinder(self._classes).encode(record.output)
        return sorted(records, key=lambda record: record.rows.min())

    def require_same(self, rows: RowNumbers, stored: Callable[[], Record]) -> None:
        """The batch may be too large now, so it runs as it was only if this call's leave doubt."""
        parts = self._job.within_limits(rows)
        again = self.run(parts)
        record = stored()
        fault, is_certain = self._compared(record, again)
        was_as_then = len(again) == 1 and again[0].given == record.given
        if (fault or not is_certain) and not was_as_then:
            try:
                whole = self.run([np.pad(rows, (0, record.given - len(rows)), "edge")], False)
            except Exception as error:  # as for lack of memory
                if fault is not None:
                    fault.problem += f" in other batches, and its own raises {type(error).__name__}"
            else:
                if len(whole) == 1:
                    extents = first_rows(whole[0].extents, len(rows))
                    exact = whole[0]._replace(rows=rows, extents=extents)
                    fault, _ = self._compared(record, [exact])
        if fault is not None:
            raise self.refusal(rows, fault)

    def _compared(self, record: Record, again: list[Record]) -> tuple[Fault | None, bool]:
        """A difference, and whether all values could be compared."""
        fault = None
        if len(again) == 1 and (fault := _difference(record.output, again[0].output)) is None:
            return None, True
        try:  # the join takes padding and fillers out, which may be all that differs
            old, new = self.joined([record]), self.joined(again)
        except TreeError as error:
            unclear = Fault("cannot be compared in batches of this size").under(error.path)
            return fault or unclear, False
        by_path = {leaf.path: leaf for leaf in reversed(new)}
        if by_path.keys() != {leaf.path for leaf in old}:
            return Fault("has other keys or fields"), True
        if [leaf.path for leaf in old] != [leaf.path for leaf in new]:
            new = [by_path[leaf.path] for leaf in old]
        pairs = [(a, b) for a, b in zip(old, new) if a.has_rows or b.has_rows or len(again) == 1]
        if not pairs:
            return Fault("has only values of the whole batch, which now ran in parts"), False
        for a, b in pairs:
            if (fault := _difference(a.value, b.value)) is not None:
                return fault.under(a.path), True
        return None, len(pairs) == len(old)

    def joined(self, records: Sequence[Record]) -> list[JoinedLeaf]:
        epoch = of_batches([record.rows for record in records])
        with RecordStream(self._job.joining.into(None, "cpu"), epoch) as stream:
            for record in records:
                stream.add(record)
            return stream.result_by_leaf()

    def refusal(self, rows: RowNumbers, fault: Fault) -> ValueError:
        return ValueError(
            f"{self._path} holds the outputs of another step. In {describe_rows(rows)} run again, "
            f"output{as_typed(fault.path)} {fault.problem}. For other weights, code or data, use "
            "another directory. If it is the same step, and samples or depends on its batch, "
            'vouch for it with version="some name".'
        )


def _difference(old: Any, new: Any) -> Fault | None:
    try:
        require_alike(old, new)
    except Fault as fault:
        return fault
    return None


class _ClassFinder(Encoder):
    def __init__(self, classes: dict[str, type]) -> None:
        super().__init__()
        self.classes = classes

    def put(self, data: Any, suffix: str, stem: str | None) -> Any:
        return None
