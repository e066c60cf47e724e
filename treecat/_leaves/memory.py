"""Large copies on several threads. Most of their time goes to first touches of fresh pages."""

import ctypes
import mmap
import os
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from itertools import pairwise
from typing import Any

import numpy as np

LARGE_BYTES = 32 * 2**20  # below this, malloc reuses pages that are already there
_MOST_THREADS = 8  # memory bandwidth is used up by then
_POPULATE_WRITE = 23  # Linux 5.14; an older kernel refuses it, and pages come one by one


def thread_count() -> int:
    """As many threads as the user allows torch or OpenMP, and the process has CPUs for."""
    allowed = os.environ.get("OMP_NUM_THREADS", "")
    limits = [_MOST_THREADS, int(allowed) if allowed.isdigit() else _MOST_THREADS]
    limits.append(len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1)
    if "torch" in sys.modules:
        limits.append(sys.modules["torch"].get_num_threads())
    return max(min(limits), 1)


def share_out(work: Callable[[int, int], object], total: int) -> None:
    """Calls `work(start, stop)` on equal shares of `range(total)`, each on its own thread."""
    count = thread_count()
    own, *others = pairwise(total * share // count for share in range(count + 1))
    errors: list[Exception] = []

    def attempt(start: int, stop: int) -> None:
        try:
            work(start, stop)
        except Exception as error:
            errors.append(error)

    # No thread outlives the call, so a fork finds nothing half alive. Importing an executor would
    # add a fifth to a first join of 300 MB.
    with ExitStack() as running:
        for share in others:
            thread = threading.Thread(target=attempt, args=share)
            thread.start()
            running.callback(thread.join)
        work(*own)
    if errors:
        raise errors[0]


def fault_in(address: int, nbytes: int) -> None:
    """Has the kernel supply the pages of fresh memory in bulk."""
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)  # unlike mmap.madvise, it releases the GIL
        page, pointer, size = mmap.PAGESIZE, ctypes.c_void_p, ctypes.c_size_t
        first, count = address - address % page, nbytes // page
        status = ctypes.create_string_buffer(1)
        libc.mincore(pointer(first + count // 2 * page), size(page), status)
        if status.raw[0] & 1:  # malloc has reused memory: going over its pages would add half
            return
        # Huge pages are three times as fast in a loop. In a new process on a virtual machine, they
        # take one thread 1.6 times as long as small ones, and two threads no longer.
        if thread_count() > 1:
            libc.madvise(pointer(first), size(nbytes), mmap.MADV_HUGEPAGE)

        def populate(start: int, stop: int) -> None:
            libc.madvise(
                pointer(first + start * page), size((stop - start) * page), _POPULATE_WRITE
            )

        share_out(populate, count)


def copy_into(target: Any, source: Any) -> Any:
    """Copies one NumPy array into another of its shape, and returns that."""
    if target.nbytes < LARGE_BYTES // 4:
        target[...] = source
    else:
        share_out(
            lambda start, stop: np.copyto(target[start:stop], source[start:stop]), len(target)
        )
    return target
