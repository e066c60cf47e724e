"""What a finished result keeps of its job, and how a later call is checked against that."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .._backend import RowNumbers
from .._errors import Fault, TreeError
from .._storage.decoding import DAMAGE, MissingClass
from .._storage.encoding import Encoder
from .._storage.journal import Hashes
from .._storage.manifest import ResultReader, damaged, read_manifest, read_result, rewrite_notes
from . import upgrade
from .job import Job
from .record import Record
from .remaining import require_same_inputs
from .rules import Rules
from .same_step import Repeater, needs_checking
from .team import Team


def _result_rows(job: Job) -> RowNumbers | None:
    """None for each row once."""
    return None if job.epoch.has_each_row_once(job.source.rows) else np.sort(job.epoch.all_rows())


def job_notes(job: Job, inputs: Hashes, checks: Sequence[Record], encoder: Encoder) -> Any:
    """`checks` are the batches that a later call runs again."""
    return {
        "version": job.settings.version,
        "join": job.rules.stored(),
        "rows": encoder.encode(_result_rows(job)),
        "inputs": encoder.encode(inputs),
        "checks": [[check.rows.tolist(), encoder.encode(check.stored())] for check in checks],
    }


class FinishedJob:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._classes: dict[str, type] = {}
        self._notes = read_manifest(path)["job"]
        if not isinstance(self._notes, dict):
            raise FileExistsError(f"{path} holds a result that map_batches did not write.")

    @property
    def is_from_0_2(self) -> bool:
        return "join" not in self._notes

    @property
    def join(self) -> dict[str, Any]:
        return self._notes["join"]  # type: ignore[no-any-return]

    def _decoded(self, json: Any, allow_pickle: bool = False) -> Any:
        try:
            return ResultReader(self.path, allow_pickle, self._classes, False).decode(json)
        except Fault as fault:
            raise fault.explain("load", "record") from None
        except (*DAMAGE, FileNotFoundError) as error:
            raise damaged(self.path, error) from error

    def rows(self) -> RowNumbers:
        rows = self._decoded(self._notes["rows"])
        return np.arange(len(self._decoded(self._notes["inputs"]))) if rows is None else rows.copy()

    def resume(self, job: Job, team: Team, inputs: Hashes) -> Any:
        """The result, if this call would give the same."""
        repeater, version = Repeater(job, self.path, self._classes), self._notes.get("version")
        is_checked = needs_checking(job, version, self.path)
        if self.is_from_0_2:
            upgrade.require_same_result(job, self._notes, self.path)
            if is_checked:
                upgrade.require_same_step(job, repeater, partial(self.result, job))
        else:
            self._require_same_call(job, inputs)
            for listed, stored in self._notes["checks"] if is_checked else ():
                rows = np.array(listed, np.int64)
                repeater.require_same(rows, partial(self._record, rows, stored))
        result = self.result(job)
        team.share(None)  # no rank has refused
        if version != job.settings.version and not team.rank:
            rewrite_notes(self.path, self._notes | {"version": job.settings.version})
        return result

    def _record(self, rows: RowNumbers, stored: Any) -> Record:
        return Record.restored(rows, self._decoded(stored, allow_pickle=True))

    def _require_same_call(self, job: Job, inputs: Hashes) -> None:
        rows = self.rows()
        require_same_inputs(rows, self._decoded(self._notes["inputs"])[rows], inputs, self.path)
        if not np.array_equal(rows, np.sort(job.epoch.all_rows())):
            raise ValueError(
                f"{self.path} holds a finished result of {len(rows)} rows, and these data and "
                f"batches have other rows: {job.epoch.row_count}. Use another directory."
            )
        self.require_same_join(job.rules)

    def require_same_join(self, rules: Rules) -> None:
        if names := rules.other_than(self.join):
            raise ValueError(
                f"{self.path} holds a finished result, which was joined with other options: "
                f"{', '.join(names)}. Pass the same, get it with load, or use another directory."
            )

    def result(self, job: Job) -> Any:
        return load_for(job, self.path, self._classes)


def load_for(job: Job, path: Path, classes: dict[str, type]) -> Any:
    """A result of this job. Its step runs once if only that brings a class, as for a local one."""
    try:
        return read_result(path, True, classes, writable=True)
    except TreeError as error:
        if not isinstance(error.__context__, MissingClass):
            raise
    Repeater(job, path, classes).run([job.epoch.batch(0)])
    return read_result(path, True, classes, writable=True)
