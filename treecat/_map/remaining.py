"""What a job's finished rows leave to do, for this call's data and batches."""

from pathlib import Path

import numpy as np

from .._backend import RowNumbers
from .._cut.epoch import Epoch, of_rows
from .._errors import listing
from .._storage.journal import Hashes
from .job import Job

KEEP_PLACES = (
    "Each row must keep its place, so mend a bad one or leave it out with a sampler. "
    "Or use another directory."
)


def require_same_inputs(rows: RowNumbers, old: Hashes, new: Hashes, path: Path) -> None:
    """`old` has the hashes of these finished rows, and `new` those of all the data."""
    if len(rows) and rows.max() >= len(new):
        raise ValueError(
            f"{path} holds a job with other data: its row {rows.max()} is finished, and this data "
            f"has only {len(new)} rows. {KEEP_PLACES}"
        )
    now = new[rows]
    changed = np.unique(rows[(old != now) & (old != 0) & (now != 0)])
    if len(changed):
        raise ValueError(
            f"{path} holds a job with other data: the finished {_named(changed)} changed, in "
            "value or in type. Only rows that have not finished may be mended, and each must keep "
            "its place. Put the old values back, or use another directory."
        )


def _named(rows: RowNumbers) -> str:
    return f"row {rows[0]} has" if len(rows) == 1 else f"rows {listing(rows.tolist())} have"


def _counts(epoch: Epoch, rows: int) -> RowNumbers:
    return np.bincount(epoch.all_rows(), minlength=rows)


def misfits(job: Job, finished: Epoch, path: Path) -> list[int]:
    """The numbers of finished batches that have no place in this call's result."""
    if not finished.batch_count:
        return []
    wanted, rows = _counts(job.epoch, job.source.rows), finished.all_rows()
    surplus = _counts(finished, job.source.rows) - wanted
    if (left_out := np.flatnonzero((surplus > 0) & (wanted == 0))).size:
        raise ValueError(
            f"{path} holds a job with other batches: the finished {_named(left_out)} no place in "
            "these. Pass batches with all finished rows, or use another directory."
        )
    found, starts = set(), finished.starts()
    if not job.rules.aligned:  # then a batch's outputs must stay together, and so its rows
        steps = np.diff(np.cumsum(wanted > 0)[rows], prepend=0)
        steps[starts] = 0
        found = {
            *np.flatnonzero(np.logical_or.reduceat((steps < 0) | (steps > 1), starts)).tolist()
        }
    for number in found:
        np.subtract.at(surplus, finished.batch(number), 1)
    for number in np.flatnonzero(finished.largest(surplus) > 0)[::-1].tolist():
        if number not in found and (surplus[finished.batch(number)] > 0).any():
            found.add(number)
            np.subtract.at(surplus, finished.batch(number), 1)
    return sorted(found)


def remaining(job: Job, finished: RowNumbers) -> Epoch:
    """The job's batches without these rows. A row that they repeat is taken out as often."""
    epoch, schedule = job.epoch, job.source.schedule
    if not len(finished):
        return epoch
    rows, done = epoch.all_rows(), np.bincount(finished, minlength=job.source.rows)
    is_once = epoch.has_each_row_once(job.source.rows)
    positions = np.flatnonzero(done[rows] <= (0 if is_once else _earlier_copies(rows)))
    groups = np.zeros(len(positions), np.int64)  # only rows of one group may share a batch
    if not job.rules.aligned:  # no finished row may lie between them
        groups += positions - np.arange(len(positions))
    if schedule.size is None or schedule.lengths is not None:
        groups += np.searchsorted(epoch.starts(), positions, "right")
    return of_rows(rows[positions], _sizes(groups, schedule.size or len(rows)))


def _earlier_copies(rows: RowNumbers) -> RowNumbers:
    order = np.argsort(rows, kind="stable")
    copies = np.empty_like(rows)
    copies[order] = np.arange(len(rows)) - np.searchsorted(rows[order], rows[order])
    return copies


def _sizes(groups: RowNumbers, most: int) -> RowNumbers:
    """Of batches within each group. The groups are ascending."""
    places = np.arange(len(groups)) - np.searchsorted(groups, groups)
    return np.diff(np.flatnonzero(places % most == 0), append=len(groups))
