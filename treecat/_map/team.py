"""The ranks that share a job. This one has a single rank, and `treecat.distributed` any number."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext

from .._cut.epoch import Epoch, of_batches
from .._join.cat import progress_bar
from .job import Job
from .record import Record
from .result import Joining, in_order
from .running import Errors, Runner


class Team:
    rank, size = 0, 1

    def share[T](self, value: T) -> list[T]:
        """Every rank's value. It waits for all of them."""
        return [value]

    def all_errors(self, errors: Errors) -> Errors:
        """Those of every rank."""
        return errors

    def sharing_failure(self) -> AbstractContextManager[None]:
        """An exception leaves the block only once all ranks have stopped."""
        return nullcontext()

    def run(self, job: Job, epoch: Epoch, keep: Callable[[Record], object]) -> Errors:
        """Runs this rank's share of the batches, and gives the errors of all ranks."""
        return run_here(job, epoch, keep, job.epoch.row_count - epoch.row_count)

    def gather(
        self, records: list[Record], joining: Joining
    ) -> tuple[Joining, Epoch, Iterator[Record]]:
        """The arguments of `joined` for the records of all ranks, which it takes over."""
        numbers, epoch = in_order(of_batches([record.rows for record in records]))
        records[:] = [records[number] for number in numbers[::-1]]
        return joining, epoch, (records.pop() for _ in numbers)


def run_here(
    job: Job,
    epoch: Epoch,
    keep: Callable[[Record], object],
    rows_done: int | None,
    count_failures: Callable[[int], int] = int,
) -> Errors:
    """Without `rows_done`, it shows no progress."""
    if rows_done is None or not job.settings.progress:
        return Runner(job, keep, count_failures).run(epoch)
    total = rows_done + epoch.row_count
    with progress_bar(None, total=total, initial=rows_done, unit="row") as bar:
        return Runner(job, keep, count_failures, bar.update).run(epoch)
