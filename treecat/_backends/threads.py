"""Large copies on several threads."""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from itertools import pairwise
from typing import Any

import numpy as np

LARGE_BYTES = 32 * 2**20  # below this, malloc reuses pages and one thread is enough
_MOST_THREADS = 8  # memory bandwidth is used up by then


def _thread_count() -> int:
    """As many threads as the user allows torch or OpenMP, and the process has CPUs for."""
    allowed = os.environ.get("OMP_NUM_THREADS", "")
    limits = [_MOST_THREADS, int(allowed) if allowed.isdigit() else _MOST_THREADS]
    limits.append(os.process_cpu_count() or 1)
    if "torch" in sys.modules:
        limits.append(sys.modules["torch"].get_num_threads())
    return max(min(limits), 1)


def parallel_for(work: Callable[[int, int], object], total: int) -> None:
    """Calls `work(start, stop)` on equal parts of `range(total)`, each on its own thread."""
    count = _thread_count()
    own, *others = pairwise(total * part // count for part in range(count + 1))
    errors: list[Exception] = []

    def attempt(start: int, stop: int) -> None:
        try:
            work(start, stop)
        except Exception as error:
            errors.append(error)

    # No thread outlives the call, so forking stays safe. Importing an executor would add a fifth
    # to a first join of 300 MB.
    with ExitStack() as running:
        for part in others:
            thread = threading.Thread(target=attempt, args=part)
            thread.start()
            running.callback(thread.join)
        work(*own)
    if errors:
        raise errors[0]


def copy_into(target: Any, source: Any) -> Any:
    """Copies a NumPy array, or one item, into all of `target`, and returns that."""
    if 4 * target.nbytes < LARGE_BYTES:
        target[...] = source
    else:
        source = np.broadcast_to(source, target.shape)
        parallel_for(lambda a, b: np.copyto(target[a:b], source[a:b]), len(target))
    return target
