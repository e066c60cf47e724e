"""Large jobs"""

import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

import treecat

from .timing import Figure, in_new_process

FINISHED, BATCH_SIZE = 100_000, 32
OUTPUT_BYTES = 5 * 10**9


def seconds_to_resume(directory: str) -> float:
    """Runs until the first batch after the finished ones."""
    rows = (FINISHED + 1000) * BATCH_SIZE
    data = {"x": np.arange(rows), "id": [f"row {row}" for row in range(rows)]}

    def step(batch: Any) -> Any:
        if batch["x"][0] >= FINISHED * BATCH_SIZE:
            raise KeyboardInterrupt
        return {"id": batch["id"], "y": batch["x"] / 2}

    start = time.perf_counter()
    with suppress(KeyboardInterrupt):
        treecat.map_batches(step, data, BATCH_SIZE, directory=directory, resume=True)
    return time.perf_counter() - start


def _kilobytes(name: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(name))


def added_bytes(kind: str) -> int:
    """To the peak of resident memory, mapped files included."""
    lengths = np.random.default_rng(0).integers(1, 64, OUTPUT_BYTES // (32 * 384 * 4))
    tokens = [[1] * length for length in lengths]
    many = np.arange(OUTPUT_BYTES // (384 * 4), dtype=np.int32)

    def vectors(array: Any) -> Any:
        return np.ones((*array.shape, 384), np.float32)

    def listed(batch: Any) -> Any:
        return [np.ones((length, 384), np.float32) for length in batch]

    step, batches, options = {
        "dense": (vectors, treecat.iter_batches(many, 256), {}),
        "trimmed": (vectors, treecat.iter_batches(tokens, max_tokens=2048, pad=0), {"trim": [()]}),
        "listed": (listed, treecat.iter_batches(lengths, 64, shuffle=True), {}),
    }[kind]
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts anew
    before = _kilobytes("VmRSS")
    with tempfile.TemporaryDirectory() as directory:
        treecat.map_batches(step, batches, directory=directory, **options)
        return 1024 * (_kilobytes("VmHWM") - before)


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as directory:
        _, *turns = (in_new_process(seconds_to_resume, directory) for _ in range(6))
    work = f"the first new batch, after {FINISHED:,} finished ones of {BATCH_SIZE} rows"
    yield Figure(work, f"{statistics.median(turns):.1f} s", "3 s")
    for kind, work in {
        "dense": "3,300,000 vectors",
        "trimmed": "100,000 trimmed rows, batched by length",
        "listed": "100,000 arrays in lists, shuffled",
    }.items():
        added = in_new_process(added_bytes, kind)
        yield Figure(f"memory added for 5 GB: {work}", f"{added / 1e6:.0f} MB", "100 MB")
