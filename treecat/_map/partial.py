"""`load_partial`."""

import os
from pathlib import Path
from typing import Any

from .._backend import RowNumbers
from .._storage.directory import Where
from .._tree.options import Dim, Lists, Paths, Sides
from .trimming import Trim


def load_partial(
    path: str | os.PathLike[str],
    *,
    dim: Dim | None = None,
    pad: Any = None,
    pad_side: Sides = None,
    trim: Trim = None,
    lists: Lists = None,
    whole: Paths = None,
    device: Any = None,
    directory: Where = None,
    progress: bool = False,
    allow_pickle: bool = False,
) -> tuple[RowNumbers, Any]:
    """The finished rows of a job that has stopped, is running or is finished. It changes nothing.

    The outputs are joined with the options of the job's latest run. An unfinished job takes others.

    Args:
        path: What `map_batches` got as `directory=`.
        directory: Where the outputs are written, as an ordinary result. Without it, those of an
            unfinished job are read into memory.
        allow_pickle: Whether to load values that have no plain form. That can run any code.

    Returns:
        The rows' numbers, ascending, and their outputs. Those are None if no row has finished.

    Examples:
        >>> import contextlib, tempfile
        >>> path = tempfile.mkdtemp()
        >>> with contextlib.suppress(ZeroDivisionError):
        ...     treecat.map_batches(lambda b: [1 / x for x in b], [1, 2, 0], 2, directory=path)
        >>> treecat.load_partial(path)
        (array([0, 1]), [1.0, 0.5])
    """
    from .peeking import Peek  # what it imports takes longer than all of treecat

    given = {"dim": dim, "pad": pad, "pad_side": pad_side, "trim": trim}
    given |= {"lists": lists, "whole": whole}
    options = {name: value for name, value in given.items() if value is not None}
    return Peek(Path(path), options, device, directory, progress, allow_pickle).finished_rows()
