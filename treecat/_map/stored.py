"""`map_batches` with `directory=`."""

from collections.abc import Sequence
from typing import Any

from .._join.array_column import ArrayColumn
from .._join.column import Column
from .._join.joiner import Joiner
from .._storage.encoding import Done
from .._storage.journal import Journal
from .._storage.manifest import read_result
from .fingerprint import fingerprint
from .job import Job
from .trimmed_column import TrimmedArrays


class StoredBatches:
    """Moves outputs between a job's joiner and its journal."""

    def __init__(self, journal: Journal) -> None:
        journal.scan()
        self.journal = journal
        self.finished = set(journal.finished)

    def replay(self, number: int) -> tuple[Any, Any] | None:
        return self.journal.replay(number)

    def record(
        self,
        number: int,
        joiner: Joiner,
        output: Any,
        leaves: Sequence[Any] | None,
        rows: int | None,
    ) -> None:
        """`leaves` are what the joiner kept of the output, if it did not hold it back."""
        journal = self.journal
        journal.located.clear()
        if leaves is None:
            return journal.record(number, rows, journal.encode(output))
        encoded = list(map(self._encoded, joiner.columns, leaves))
        return journal.record(number, rows, journal.structure(joiner.schema.structure, encoded))

    def _encoded(self, column: Column, leaf: Any) -> Any:
        if isinstance(column, TrimmedArrays):
            leaf = leaf._replace(values=Done(self._encoded(column.values, leaf.values)))
        elif isinstance(column, ArrayColumn) and column.latest is not None:
            return self.journal.appended(column.backend, *column.latest)
        return self.journal.encode(leaf)


def open_job(job: Job, journal: Journal) -> None:
    journal.lock(job.resume)
    journal.begin(fingerprint(job))


def finish_job(job: Job, journal: Journal, progress: bool = False) -> Any:
    """Runs what is left, and gives the result."""
    if journal.is_finished:
        return read_result(journal.path, True, journal.classes, writable=True)
    return job.result(job.run(stored=StoredBatches(journal), progress=progress))


def run_in_directory(job: Job, progress: bool) -> Any:
    assert job.directory is not None
    with Journal(job.directory) as journal:
        open_job(job, journal)
        return finish_job(job, journal, progress)
