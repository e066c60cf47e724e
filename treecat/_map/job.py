"""One call of `map_batches`: its checked arguments, and the batches that it may ask for."""

import array
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._backend import RowNumbers
from .._backends.python import may_have_rows
from .._backends.registry import backend_for, derives_from, noun
from .._cut.batches import Batches
from .._cut.cutter import Cutter
from .._cut.epoch import Epoch, filled_up, of_batches, rows_within
from .._errors import TreeError, integer
from .._join.plan import require_cpu
from .._storage.directory import Where
from .._tree.options import Options
from .._tree.rules import is_container
from .result import Joining
from .rules import Rules
from .sources import STREAM_REMEDY, Batch, CutSource, Source


@dataclass(kw_only=True)
class Settings:
    """The arguments that say how a job runs. None of them changes a row's output."""

    pad_last: bool
    device: Any
    directory: Where
    resume: bool
    version: str | None
    max_failures: int | None
    concurrency: int
    progress: bool

    def __post_init__(self) -> None:
        if self.resume and self.directory is None:
            raise ValueError("resume=True needs directory=, where the finished rows are kept.")
        if not (self.version is None or isinstance(self.version, str)):
            raise TypeError(f"version must be text, not {type(self.version).__name__}.")
        if self.max_failures is not None:
            self.max_failures = integer("max_failures", self.max_failures, 0)
        self.concurrency = integer("concurrency", self.concurrency, 1)


class Job:
    def __init__(
        self,
        fn: Callable[[Any], Any],
        tree: Any,
        batch_size: int | None,
        rules: Rules,
        settings: Settings,
    ) -> None:
        if not callable(fn):
            raise TypeError(f"fn must be a function of one batch, not {type(fn).__name__}.")
        if settings.pad_last and not rules.aligned:
            raise ValueError("pad_last=True cannot tell which rows to trim with aligned=False.")
        self.fn, self.rules, self.settings = fn, rules, settings
        source = _source_for(tree, batch_size, rules.options, settings.device, rules.aligned)
        self.source, self.epoch = source, source.epoch
        if not self.epoch.batch_count:
            raise TreeError("map_batches got no rows, so the result has no structure.")
        self._require_fitting_batches()
        device = self._output_device()
        self.joining = Joining(rules, device, None, settings.pad_last, source.doubt, source.trees)

    def _require_fitting_batches(self) -> None:
        if self.settings.pad_last and self.source.schedule.full_sizes(self.epoch) is None:
            raise ValueError("pad_last=True needs a batch_size, or max_tokens with widths=.")
        if self.rules.trims and not (self.source.pads and self.rules.aligned):
            raise ValueError(
                "trim= cuts each row to the length that it had in the data. So it needs batches "
                "from iter_batches(..., pad=), and outputs that have their rows."
            )
        if not (self.rules.aligned or self.epoch.is_ascending()):
            raise ValueError(
                "With aligned=False the outputs cannot be put in the data's order, so the batches "
                "must be in it. Leave out shuffle, lengths and max_tokens, or use cat."
            )

    def _output_device(self) -> Any:
        device, source = self.settings.device, self.source
        if device is not None and isinstance(source, CutSource) and source.is_data:
            return source.home() if self.settings.directory is None else None
        if self.settings.directory is not None:
            require_cpu(device)
        return device

    def stored(self, version: str | None, has_fillers: bool) -> dict[str, Any]:
        """What an unfinished job keeps of its latest call."""
        rows, join = self.source.rows, self.rules.stored()
        return {"version": version, "rows": rows, "join": join, "fillers": has_fillers}

    def given_sizes(self, epoch: Epoch) -> RowNumbers:
        """The rows that `fn` gets in each batch."""
        sizes = np.diff(epoch.edge_array())
        full = self.source.schedule.full_sizes(epoch) if self.settings.pad_last else None
        return sizes if full is None else np.maximum(sizes, full)

    def read(self, epoch: Epoch) -> Generator[Batch | Exception]:
        if self.settings.pad_last:
            epoch = filled_up(epoch, self.given_sizes(epoch))
        return self.source.read(epoch)

    def read_alone(self, rows: RowNumbers) -> tuple[Batch | Exception, int]:
        """One batch, and the rows that it has."""
        given = int(self.given_sizes(of_batches([rows]))[0])
        return self.source.read_alone(np.pad(rows, (0, given - len(rows)), "edge")), given

    def within_limits(self, rows: RowNumbers) -> list[RowNumbers]:
        """These rows, in batches that are no larger than this call's."""
        schedule, most = self.source.schedule, int(self.given_sizes(self.epoch).max())
        if schedule.lengths is not None and schedule.max_tokens is not None:
            most = int(
                rows_within(schedule.lengths[rows], schedule.max_tokens, schedule.size).min()
            )
        return [rows[start : start + most] for start in range(0, len(rows), most)]


def _source_for(
    tree: Any, batch_size: int | None, options: Options, device: Any, aligned: bool
) -> Source:
    is_loader = derives_from(type(tree), "torch.utils.data", ("DataLoader",))
    if batch_size is not None and (is_loader or isinstance(tree, Batches)):
        raise TypeError("The batches have their size already, so leave out batch_size.")
    if is_loader:
        from .loader import LoaderSource  # it imports torch

        return LoaderSource(tree)
    if isinstance(tree, Batches):
        if tree._schedule.shard is not None:
            raise ValueError(
                "These batches are one rank's share, which may repeat rows. Leave out shard=, and "
                "use treecat.distributed.map_batches."
            )
        return CutSource(tree._cutter, tree._schedule)
    if backend_for(type(tree)) is None and not is_container(type(tree)) and may_have_rows(tree):
        if not isinstance(tree, (range, array.array)):
            raise _not_data(f"it cannot cut {noun(tree)}")
    if batch_size is None:
        raise _not_data("it got no batch_size")
    size = integer("batch_size", batch_size, 1)
    return CutSource(Cutter(tree, options, device=device, prefers_rows=aligned), size)


def _not_data(problem: str) -> TypeError:
    return TypeError(
        "map_batches takes a tree of data and a batch_size, batches from iter_batches, or a "
        f"DataLoader, but {problem}. {STREAM_REMEDY}"
    )
