"""Memory and overheads"""

import compileall
import statistics
from collections.abc import Iterator
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

import treecat

from . import fresh
from .joins import small_trees
from .timing import Figure, in_new_process, medians


def _collected(items: Any) -> Any:
    collector: Any = treecat.Collector()
    for item in items:
        collector.add(item)
    return collector.result()


def _streamed(items: Any) -> Any:
    return treecat.cat(iter(items))


def _overheads() -> Iterator[Figure]:
    for library in ("torch", "numpy"):
        items = treecat.convert(small_trees(1000), library)
        ways = treecat.cat, _streamed, _collected
        as_list, *others = medians([partial(way, items) for way in ways])
        extra = " and ".join(f"{(seconds - as_list) / 3000 * 1e6:.1f} µs" for seconds in others)
        yield Figure(f"a small {library} leaf in a stream and a Collector, over a list", extra)
    item = treecat.take(small_trees(1)[0], slice(2))
    few, many = medians([lambda n=n: treecat.cat(repeat(item, n)) for n in (10**4, 10**6)])
    yield Figure("time per item, at a million items ÷ at 10,000", f"{many / few / 100:.2f}×", "1×")


def measure() -> Iterator[Figure]:
    yield from _overheads()
    for library in ("torch", "numpy"):
        ways = "cat", "cat with pad", "a Collector"
        peak = max(in_new_process(fresh.peak_over_result, library, way) for way in ways)
        work = f"peak ÷ result, a {library} stream of 1 GB: the worst of cat, pad and a Collector"
        yield Figure(work, f"{peak:.2f}×", "1.15×")
    for ragged in (False, True):
        peak, size = in_new_process(fresh.peak_with_directory, ragged)
        work = f"the process's peak, {size / 1000:.0f} GB into directory=" + ", ragged" * ragged
        yield Figure(work, f"{peak:.0f} MB", "100 MB")
    peak, size = in_new_process(fresh.peak_of_restoring_order, False)
    yield Figure("peak ÷ result, 1 GB restored to its order", f"{peak / size:.2f}×", "1.15×")
    peak, size = in_new_process(fresh.peak_of_restoring_order, True)
    yield Figure(
        f"memory added, {size / 1000:.0f} GB restored to its order in directory=",
        f"{peak:.0f} MB",
        "100 MB",
    )
    lengths = np.random.default_rng(0).integers(1, 512, 10**6)
    (seconds,) = medians(
        [
            lambda: next(
                treecat.iter_batches(lengths, lengths=lengths, max_tokens=1024, shuffle=True)
            )
        ]
    )
    yield Figure("planning a million rows by length", f"{seconds:.2f} s", "1 s")
    compileall.compile_dir(treecat.__path__[0], quiet=1)  # as pip does
    seconds = statistics.median(in_new_process(fresh.import_seconds) for _ in range(9))
    yield Figure("import treecat, after NumPy", f"{seconds * 1000:.0f} ms", "50 ms")
