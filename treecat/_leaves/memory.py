"""Large copies on several threads. Most of their time goes to first touches of fresh pages."""

import ctypes
import mmap
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import pairwise
from typing import Any

import numpy as np

LARGE_BYTES = 32 * 2**20  # below this, malloc reuses pages that are already there
HUGE_PAGE = 2 * 2**20
# Huge pages come four times as fast as small ones, or five times as slowly where a virtual machine
# must first get them back from its host. So they are taken only while they beat this pace.
SMALL_PAGES_SECONDS = 0.0005  # for as many as make a huge one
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
    if sys.platform != "linux":
        return
    libc, pointer, size = ctypes.CDLL(None), ctypes.c_void_p, ctypes.c_size_t
    first = address + -address % HUGE_PAGE
    count = (address + nbytes - first) // HUGE_PAGE

    def advise(advice: int, start: int, stop: int) -> None:  # mmap.madvise would hold the GIL
        libc.madvise(pointer(first + start * HUGE_PAGE), size((stop - start) * HUGE_PAGE), advice)

    status = ctypes.create_string_buffer(1)
    libc.mincore(pointer(first + count // 2 * HUGE_PAGE), size(1), status)
    if status.raw[0] & 1:  # malloc has reused memory: going over its pages would add half
        return
    advise(mmap.MADV_HUGEPAGE, 0, count)
    done, began = 0, time.perf_counter()
    while done < count and time.perf_counter() - began < (done + 1) * SMALL_PAGES_SECONDS:
        advise(_POPULATE_WRITE, done, done + 1)
        done += 1
    if done < count:
        advise(mmap.MADV_NOHUGEPAGE, done, count)
        share_out(lambda low, high: advise(_POPULATE_WRITE, done + low, done + high), count - done)


def copy_into(target: Any, source: Any) -> Any:
    """Copies one NumPy array into another of its shape, and returns that."""
    if target.nbytes < LARGE_BYTES // 4:
        target[...] = source
    else:
        share_out(
            lambda start, stop: np.copyto(target[start:stop], source[start:stop]), len(target)
        )
    return target
