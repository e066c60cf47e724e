"""`map_batches` with `directory=`. The ranks add records to a journal, and the first joins them."""

import os
import shutil
from collections.abc import Iterable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .._cut.epoch import Epoch, of_rows
from .._errors import Fault
from .._storage.decoding import MissingClass
from .._storage.directory import Directory
from .._storage.encoding import Encoder
from .._storage.job_directory import JobDirectory
from .._storage.journal import Hashes, Journal, Torn
from . import upgrade
from .failures import failed_rows
from .finished import FinishedJob, job_notes, load_for
from .job import Job
from .record import Record
from .remaining import KEEP_PLACES, misfits, remaining, require_same_inputs
from .result import RecordStream, in_order, joined
from .running import Errors
from .same_step import Repeater, checks_of, fullest_of, needs_checking
from .team import Team, run_here

_MOST_UNREADABLE = 10_000  # rows, beyond `max_failures`. Each is found by a read of its own.
_MOST_EXAMPLES = 64  # records that each showed a new dtype


def run_in_directory(job: Job, team: Team) -> Any:
    assert job.settings.directory is not None
    directory = JobDirectory(job.settings.directory, team.rank)
    with closing(directory), team.sharing_failure():
        if not team.rank:
            with directory.writing():
                directory.open(job.settings.resume)
        is_finished = team.share(directory.is_finished)[0]
        inputs = _hashes(job, team)
        if is_finished:
            return FinishedJob(directory.path).resume(job, team, inputs)
        with closing(Journal(directory.folder, {}, team.rank)) as journal:
            return _StoredJob(job, team, directory, journal, inputs).run()


def _hashes(job: Job, team: Team) -> Hashes:
    start, stop = (job.source.rows * rank // team.size for rank in (team.rank, team.rank + 1))
    most_unreadable = _MOST_UNREADABLE + (job.settings.max_failures or 0)
    return np.concat(team.share(job.source.hashes(start, stop, most_unreadable)))


class _StoredJob:
    _finished: Epoch  # the rows of each record, by its number in the journal

    def __init__(
        self, job: Job, team: Team, directory: JobDirectory, journal: Journal, inputs: Hashes
    ) -> None:
        self._job, self._team, self._inputs = job, team, inputs
        self._directory, self._journal = directory, journal
        self._repeater = Repeater(job, directory.path, journal.classes)
        self._joining = job.joining.into(directory)

    def run(self) -> Any:
        team, directory = self._team, self._directory
        if team.rank:
            directory.join()
        else:
            with directory.writing():
                upgrade.upgrade_unfinished(self._job, directory, self._inputs)
        team.share(None)
        self._require_same_job()
        with self._checker() as checker:
            team.share(None)  # no rank has refused
            left = team.share(None if team.rank else self._begin())[0]
            assert left is not None
            errors = team.run(self._job, left, partial(self._keep, checker))
        del left
        self._journal.close()
        if team.rank:
            directory.close()
        team.share(None)
        return self._conclude(errors)

    # Before the work

    def _scan(self) -> Hashes:
        contents = self._journal.scan()
        self._finished = of_rows(contents.rows, contents.sizes)
        return contents.inputs

    def _require_same_job(self) -> None:
        """It changes nothing, so a refusal costs no work."""
        inputs, job, path = self._scan(), self._job, self._directory.path
        settings = self._directory.settings()
        if settings is None or not self._finished.batch_count:
            return
        is_checked = needs_checking(job, settings.contents["version"], path)
        require_same_inputs(self._finished.all_rows(), inputs, self._inputs, path)
        if job.source.rows < settings.contents["rows"] and not self._inputs.any():
            raise ValueError(
                f"{path} holds a job with other data: {settings.contents['rows']} rows, and not "
                f"{job.source.rows}. {KEEP_PLACES}"
            )
        self._set_misfits_aside()
        while is_checked:
            try:
                for number in self._checks(job.source.rows > settings.contents["rows"]):
                    record = partial(self._record, number)
                    self._repeater.require_same(self._finished.batch(number), record)
                return
            except Torn:
                self._set_aside(self._journal.torn())

    def _set_aside(self, numbers: Iterable[int]) -> None:
        if numbers := list(numbers):
            self._journal.ignore(numbers)
            self._scan()

    def _set_misfits_aside(self) -> None:
        job = self._job
        if not job.rules.aligned and self._may_have_fillers():  # their outputs could not be cut off
            self._set_aside(self._journal.torn())
            records = map(self._record, range(self._finished.batch_count))
            self._set_aside(at for at, each in enumerate(records) if each.given > len(each.rows))
        self._set_aside(misfits(job, self._finished, self._directory.path))

    def _may_have_fillers(self) -> bool:
        stored = self._directory.settings()
        return self._job.settings.pad_last or (stored is not None and stored.contents["fillers"])

    def _checks(self, has_grown: bool = True) -> list[int]:
        if not self._job.rules.aligned and self._finished.batch_count > 1:
            return fullest_of(self._journal.sizes())
        return checks_of(self._finished, bool(self._inputs.any()), has_grown)

    def _begin(self) -> Epoch:
        """Takes the job over, and gives what is left of it."""
        job = self._job
        with self._directory.writing():
            self._journal.cancel_ignored()
            self._directory.save_settings(
                job.stored(job.settings.version, self._may_have_fillers())
            )
        return remaining(job, self._finished.all_rows())

    # Records

    def _record(self, number: int) -> Record:
        rows = self._finished.batch(number)
        try:
            try:
                return Record.restored(rows, self._journal.read(number))
            except MissingClass:  # such as one that the step defines
                self._repeater.run(self._job.within_limits(rows))
                return Record.restored(rows, self._journal.read(number))
        except Fault as fault:
            raise fault.explain("load", "record") from None

    def _checker(self) -> RecordStream:
        """It starts from stored records, so that no new one is kept that they could not join."""
        checker = RecordStream(self._joining)
        for number in sorted({*self._checks(), *self._journal.marked()[:_MOST_EXAMPLES]}):
            with suppress(Torn):
                checker.add(self._record(number))
        return checker

    def _keep(self, checker: RecordStream, record: Record) -> None:
        record, variety = record.on_cpu(), checker.variety
        checker.add(record)
        inputs, is_example = self._inputs[record.rows], checker.variety != variety
        with self._directory.writing():
            self._journal.append(record.rows, inputs, record.stored(), is_example)

    # The result

    def _conclude(self, errors: Errors) -> Any:
        team, directory, result, rows = self._team, self._directory, None, None
        partial_path = directory.folder / team.share(f".{os.urandom(8).hex()}.partial")[0]
        try:
            if not team.rank:
                result = self._result(errors, partial_path)
                rows = np.sort(self._finished.all_rows()) if errors else None
            errors, rows = team.all_errors(errors), team.share(rows)[0]
            if team.rank and (rows is None or len(rows)):
                path = directory.path if rows is None else partial_path
                result = load_for(self._job, path, self._journal.classes)
            team.share(None)
        finally:
            if not team.rank:  # what is mapped stays, so a large result needs no memory
                shutil.rmtree(partial_path, ignore_errors=True)
        if rows is None:
            return result
        remedy = f"The finished rows are kept in {directory.path}. resume=True tries the others."
        raise failed_rows(errors, rows, result, self._job.settings.max_failures or 0, remedy)

    def _result(self, errors: Errors, partial_path: Path) -> Any:
        """Adds to `errors`, as it runs rows again whose records turn out to be missing or torn."""
        job = self._job
        while True:
            self._scan()
            if not errors and self._finished.row_count != job.epoch.row_count:
                self._set_misfits_aside()
                left = self._begin()
                with self._checker() as checker:
                    errors |= run_here(job, left, partial(self._keep, checker), None)
                self._scan()
            target = Directory(partial_path) if errors else self._directory
            try:
                return self._joined(target)
            except Torn:
                self._set_aside(self._journal.torn())
                self._journal.cancel_ignored()
            finally:
                target.discard_drafts()

    def _joined(self, target: Directory) -> Any:
        numbers, epoch = in_order(self._finished)
        self._directory.describe_job = self._notes
        with self._directory.writing():
            return joined(self._joining.into(target), epoch, map(self._record, numbers.tolist()))

    def _notes(self, encoder: Encoder) -> Any:
        return job_notes(self._job, self._inputs, [*map(self._record, self._checks())], encoder)
