"""`map_batches`."""

from collections.abc import Callable
from typing import Any, Unpack, overload

from .._cut.batches import Batches
from .._join.cat import CatOptions, Scalar
from .._storage.directory import Where
from .._tree.options import Dim, Lists, Paths, Sides, options_for
from .job import Job
from .trimming import Trim


class _MapOptions(CatOptions, total=False):
    aligned: bool
    pad_last: bool
    dim: Dim
    resume: bool
    trim: Trim


@overload
def map_batches[T, S: Scalar](
    fn: Callable[[T], S],
    tree: T | Batches[T],
    batch_size: int | None = None,
    **options: Unpack[_MapOptions],
) -> list[S]: ...
@overload
def map_batches[T, R](
    fn: Callable[[T], R],
    tree: T | Batches[T],
    batch_size: int | None = None,
    **options: Unpack[_MapOptions],
) -> R: ...
def map_batches[T](
    fn: Callable[[T], Any],
    tree: T | Batches[T],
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
    progress: bool = False,
) -> Any:
    """Calls `fn` on each batch, and joins what it returns in the order of the data's rows.

    `fn` gets copies, and the result is a copy. The options not listed here are those of `cat`.
    `dim`, `lists` and `whole` apply to the data as well as to the outputs. With batches from
    `iter_batches` in place of the data, all options apply to the outputs alone.

    Args:
        fn: Takes a batch and returns a tree.
        tree: The data, with at least one row, or its batches.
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
        directory: Where the result is written, for `load`. Finished batches survive a crash there.
        resume: Whether to go on with the job in `directory`, or return it if it is finished.
        progress: Whether to show a progress bar, which counts rows.

    Examples:
        >>> def step(texts):
        ...     return {"upper": [text.upper() for text in texts], "size": np.char.str_len(texts)}
        >>> treecat.map_batches(step, ["a", "bb", "ccc"], 2)
        {'upper': ['A', 'BB', 'CCC'], 'size': array([1, 2, 3])}
    """
    options = options_for(dim, lists, whole, pad, pad_side)
    job = Job(fn, tree, batch_size, options, aligned, pad_last, device, directory, resume, trim)
    if directory is None:
        return job.result(job.run(progress=progress))
    from .stored import run_in_directory  # what it imports takes longer than all of treecat

    return run_in_directory(job, progress)
