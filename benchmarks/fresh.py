"""Work that is measured in a new process. Each function imports only what it needs."""

import importlib
import resource
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from .timing import once

MB = 10**6


def large_batches(library: str) -> list[Any]:
    """300 MB in batches of 1 MB."""
    return [
        importlib.import_module(library).ones((256, 1024), **_float32(library)) for _ in range(286)
    ]


def _float32(library: str) -> dict[str, Any]:
    return {"dtype": importlib.import_module(library).float32}


def first_large_cat(is_ours: bool, library: str) -> float:
    import treecat

    batches = large_batches(library)
    join = treecat.cat if is_ours else importlib.import_module(library).concatenate
    return once(lambda: join(batches))


def small_jax_batches() -> list[Any]:
    import jax

    return [jax.device_put(np.full((32, 10), number, "float32")) for number in range(1000)]


def first_jax_cat(is_ours: bool) -> float:
    import jax.numpy as jnp

    import treecat

    batches = small_jax_batches()
    return once(lambda: (treecat.cat if is_ours else jnp.concatenate)(batches).block_until_ready())


def import_seconds() -> float:
    return once(lambda: importlib.import_module("treecat"))


def _status(name: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(name))


def stream(library: str, count: int, ragged: bool = False) -> Any:
    ones, dtype = importlib.import_module(library).ones, _float32(library)
    return (ones((256, 1024 - ragged * (number % 7)), **dtype) for number in range(count))


def peak_over_result(library: str, way: str) -> float:
    import treecat

    treecat.cat(stream(library, 8)).sum()
    before = _status("VmRSS")
    if way == "a Collector":
        collector: Any = treecat.Collector()
        for batch in stream(library, 954):
            collector.add(batch)
        result = collector.result()
    elif way == "cat":
        result = treecat.cat(stream(library, 954))
    elif way == "cat with pad":
        result = treecat.cat(stream(library, 954, ragged=True), pad=-1)
    else:
        result = importlib.import_module(library).concatenate(list(stream(library, 954)))
    result.sum()  # pages count once they are touched
    return float((_status("VmHWM") - before) / result.nbytes)


def peak_with_directory(ragged: bool) -> tuple[float, float]:
    """The peak of the whole process and the result's size, with its own memory capped."""
    import treecat

    cap = _status("VmData") + 100 * MB
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    with tempfile.TemporaryDirectory() as directory:
        result = treecat.cat(stream("numpy", 4769, ragged), pad=0, directory=directory)
        return _status("VmHWM") / MB, result.nbytes / MB
