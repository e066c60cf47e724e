"""Reads the finished rows of a job, with no lock, no data and no step."""

from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .._backend import RowNumbers
from .._cut.epoch import Epoch, of_rows
from .._errors import Fault
from .._join.cat import cat, progress_bar
from .._storage.decoding import StandIns
from .._storage.directory import Directory, Where
from .._storage.job_directory import FORMAT_VERSION, JobDirectory
from .._storage.journal import Journal, Torn
from .._storage.manifest import read_result
from .._whole import to_device
from .finished import FinishedJob
from .record import Record
from .result import Joining, in_order, joined
from .rules import OPTION_NAMES, Rules, decoded_arguments


@dataclass
class Peek:
    path: Path
    options: dict[str, Any]  # in the place of the job's own
    device: Any
    directory: Where
    progress: bool
    allow_pickle: bool

    def finished_rows(self) -> tuple[RowNumbers, Any]:
        job = JobDirectory(self.path)
        if not job.is_finished:
            try:
                return self._of_unfinished(job)
            except FileNotFoundError:
                if not job.is_finished:  # or else it has finished meanwhile
                    raise
        return self._of_finished()

    def _rules(self, stored: dict[str, Any]) -> Rules:
        rules = Rules.of(decoded_arguments(stored) | self.options)
        for name, option in zip(OPTION_NAMES, rules.options.all):
            if name not in self.options:  # the job's own may have been meant for its data
                option.excuse_paths()
        return rules

    def _of_unfinished(self, job: JobDirectory) -> tuple[RowNumbers, Any]:
        settings = job.settings()
        if settings is None and job.folder.exists() and not job.is_finished:  # it is about to begin
            return np.zeros(0, np.int64), None
        if settings is None:
            raise FileNotFoundError(f"{self.path} holds no job, or one that finished no rows.")
        if settings.format != FORMAT_VERSION:
            raise ValueError(
                f"{self.path} holds a job of treecat 0.2, which does not know its row numbers. "
                "Begin to resume it with map_batches first."
            )
        journal = Journal(job.folder, StandIns(), allow_pickle=self.allow_pickle)
        target = None if self.directory is None else Directory(self.directory)
        joining = Joining(self._rules(settings.contents["join"]), self.device, target)
        while True:
            rows, sizes, _ = journal.scan()
            if job.is_finished:  # its records may be half removed
                raise FileNotFoundError(job.folder)
            finished = of_rows(rows, sizes)
            numbers, epoch = in_order(finished)
            records = map(partial(_record, journal, finished), numbers.tolist())
            bar = progress_bar(records, total=len(numbers), unit="batch") if self.progress else None
            try:
                with nullcontext(records) if bar is None else bar as records:
                    return np.sort(rows), joined(joining, epoch, records)
            except Torn:
                journal.ignore(list(journal.torn()))
            finally:
                if target is not None:
                    target.discard_drafts()

    def _of_finished(self) -> tuple[RowNumbers, Any]:
        job = FinishedJob(self.path)
        if job.is_from_0_2:
            raise ValueError(
                f"{self.path} holds a result of treecat 0.2, which does not know its row numbers. "
                "Get it with load."
            )
        job.require_same_join(self._rules(job.join))
        result = read_result(self.path, self.allow_pickle, StandIns(), writable=True)
        if self.directory is not None and result is not None:
            result = cat([result], lists="rows", device=self.device, directory=self.directory)
        return job.rows(), result if self.device is None else to_device(result, self.device)


def _record(journal: Journal, finished: Epoch, number: int) -> Record:
    try:
        return Record.restored(finished.batch(number), journal.read(number))
    except Fault as fault:
        raise fault.explain("load", "record") from None
