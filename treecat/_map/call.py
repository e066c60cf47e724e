"""`map_batches`."""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, Protocol, Unpack, overload

from .._cut.batches import Batches
from .._join.cat import CatOptions, Scalar
from .._storage.directory import Where
from .._tree.options import Dim, Lists, Paths, Sides, options_for
from .in_memory import run_in_memory
from .job import Job, Settings
from .rules import Rules
from .team import Team
from .trimming import Trim, trim_option


class Loader(Protocol):
    """A torch DataLoader, for type checkers that have no torch."""

    @property
    def num_workers(self) -> int: ...
    def __iter__(self) -> Iterator[Any]: ...


class _MapOptions(CatOptions, total=False):
    aligned: bool
    pad_last: bool
    dim: Dim
    resume: bool
    trim: Trim
    version: str | None
    max_failures: int | None
    concurrency: int


@overload
def map_batches[T, S: Scalar](
    fn: Callable[[T], S],
    tree: T | Batches[T] | Loader,
    batch_size: int | None = None,
    **options: Unpack[_MapOptions],
) -> list[S]: ...
@overload
def map_batches[T, R](
    fn: Callable[[T], R],
    tree: T | Batches[T] | Loader,
    batch_size: int | None = None,
    **options: Unpack[_MapOptions],
) -> R: ...
def map_batches[T](
    fn: Callable[[T], Any],
    tree: T | Batches[T] | Loader,
    batch_size: int | None = None,
    *,
    aligned: bool = True,
    pad_last: bool = False,
    device: Any = None,
    dim: Dim = 0,
    pad: Any = None,
    pad_side: Sides = None,
    trim: Trim = None,
    lists: Lists = None,
    whole: Paths = None,
    directory: Where = None,
    resume: bool = False,
    version: str | None = None,
    max_failures: int | None = None,
    concurrency: int = 1,
    progress: bool = False,
) -> Any:
    """Calls `fn` on each batch, and joins what it returns in the order of the data's rows.

    `fn` gets copies, and the result is a copy. The options not listed here are those of `cat`.
    `dim`, `lists` and `whole` apply to the data as well as to the outputs. With batches from
    `iter_batches` or a DataLoader in place of the data, all options apply to the outputs alone.

    Args:
        fn: Takes a batch and returns a tree.
        tree: The data, with at least one row, or its batches, or a DataLoader.
        batch_size: The rows in each batch, unless `tree` is batches.
        aligned: Whether each output that has rows must have its batch's. Pass False for a step
            that filters or multiplies rows.
        pad_last: Whether to fill up the last batch by repeating its last row, so that a compiled
            `fn` sees one shape. The extra rows are trimmed, so every output must have rows.
            With `max_tokens` and `widths`, it fills up the last batch of each width.
        device: Where batches are moved. Outputs come back to where the data is.
        trim: Paths of outputs with an entry for each token of padded batches. Each row is cut to
            its own length, which gives a list of arrays or, with `pad`, one array. `[]` keeps
            what `fn` computed for the padding.
        directory: Where the result is written, for `load`. Finished rows survive a crash there.
        resume: Whether to go on with the job in `directory`, or return it if it is finished.
            Batches and the options of the join may differ. Two finished batches are run again,
            and must give the same outputs.
        version: Your name for the step, in place of that check. Only an equal one resumes.
        max_failures: How many rows may fail before the job stops. A batch that raises an
            exception is then halved until its parts pass or are single rows.
        concurrency: On how many threads `fn` runs.
        progress: Whether to show a progress bar, which counts rows.

    Raises:
        FailedRows: If any row failed under `max_failures`. It has the outputs of the others.

    Examples:
        >>> def step(texts):
        ...     return {"upper": [text.upper() for text in texts], "size": np.char.str_len(texts)}
        >>> treecat.map_batches(step, ["a", "bb", "ccc"], 2)
        {'upper': ['A', 'BB', 'CCC'], 'size': array([1, 2, 3])}
    """
    rules = Rules(options_for(dim, lists, whole, pad, pad_side), trim_option(trim), aligned)
    settings = Settings(
        pad_last=pad_last,
        device=device,
        directory=directory,
        resume=resume,
        version=version,
        max_failures=max_failures,
        concurrency=concurrency,
        progress=progress,
    )
    return run(Job(fn, tree, batch_size, rules, settings), Team())


def run(job: Job, team: Team) -> Any:
    with closing(job.source):
        if job.settings.directory is None:
            return run_in_memory(job, team)
        from .stored import run_in_directory  # what it imports takes longer than all of treecat

        return run_in_directory(job, team)
