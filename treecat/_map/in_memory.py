"""`map_batches` without `directory=`."""

from typing import Any

import numpy as np

from .failures import failed_rows
from .job import Job
from .record import Record
from .result import RecordStream, joined
from .team import Team


def run_in_memory(job: Job, team: Team) -> Any:
    limit = job.settings.max_failures
    if team.size == job.settings.concurrency == 1 and limit is None:
        # The records come as planned, so they can go straight to their places.
        with RecordStream(job.joining, job.epoch) as stream:
            team.run(job, job.epoch, stream.add)
            return stream.result()
    records: list[Record] = []

    def keep(record: Record) -> None:
        checker.add(record)
        records.append(record.copied(job.joining.device))

    try:
        with RecordStream(job.joining) as checker:
            errors = team.run(job, job.epoch, keep)
        joining, epoch, arriving = team.gather(records, job.joining)
        result = joined(joining, epoch, arriving)
    finally:
        records.clear()  # a traceback must not hold on to the data
    if errors:
        raise failed_rows(errors, np.sort(epoch.all_rows()), result, limit or 0, "")
    return result
