"""Work that is measured in a new process. Each function imports only what it needs."""

import importlib
import resource
import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from .timing import drain, once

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
    else:
        result = treecat.cat(stream(library, 954, ragged=way == "cat with pad"), pad=-1)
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


def peak_of_restoring_order(on_disk: bool) -> tuple[float, float]:
    """The growth of the peak and the result's size, for rows of 1.5 KB that run by length."""
    import treecat

    rows = 3_260_000 if on_disk else 650_000
    batches = treecat.iter_batches(range(rows), 256, lengths=np.arange(rows) * 7919 % 256)
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts from here
    before = _status("VmRSS")
    with tempfile.TemporaryDirectory() as directory:
        options = {"directory": directory} if on_disk else {}
        result = treecat.map_batches(lambda b: np.ones((len(b), 384), "f4"), batches, **options)
        return (_status("VmHWM") - before) / MB, result.nbytes / MB


def epoch_under_a_cap(path: str, prefetch: int) -> tuple[float, float]:
    """The seconds and the growth of the peak for a shuffled epoch, with 400 MB to spare."""
    import h5py

    import treecat

    with h5py.File(path) if path.endswith(".h5") else nullcontext() as file:
        data = file["x"] if file else importlib.import_module("zarr").open_array(path)
        next(treecat.iter_batches(data, 1))
        cap, before = _status("VmData") + 400 * MB, _status("VmRSS")
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
        seconds = once(
            lambda: drain(treecat.iter_batches(data, 256, shuffle=True, prefetch=prefetch))
        )
    return seconds, (_status("VmHWM") - before) / MB
