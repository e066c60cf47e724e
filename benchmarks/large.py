"""Ten times the window"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import h5py
import numpy as np
import zarr

from . import fresh
from .disk import BATCH, PEER
from .timing import Row, in_new_process, once

ROWS = 10_000_000
_WRITTEN_AT_ONCE = 100_000


def _row(name: str, path: Path, data: Any) -> Row:
    own, peak = in_new_process(fresh.epoch_under_a_cap, str(path), 0)
    batches = np.random.default_rng(0).choice(ROWS, (21, BATCH), replace=False)
    peer = median(once(lambda rows=rows: data[np.sort(rows)]) for rows in batches)
    return Row(f"{name}, adding {peak:.0f} MB", PEER, own, peer * ROWS / BATCH)


def _fill(data: Any) -> None:
    values = np.random.default_rng(0).random((_WRITTEN_AT_ONCE, 64), "float32").round(2)
    for start in range(0, ROWS, _WRITTEN_AT_ONCE):
        data[start : start + _WRITTEN_AT_ONCE] = values


def measure() -> Iterator[Row]:
    layouts: dict[str, Any] = {
        "contiguous": {},
        "lzf": {"chunks": (1000, 64), "compression": "lzf"},
    }
    for name, options in layouts.items():
        with tempfile.TemporaryDirectory() as directory:
            with h5py.File(path := Path(directory, "data.h5"), "w") as file:
                _fill(file.create_dataset("x", (ROWS, 64), "float32", **options))
            with h5py.File(path) as file:
                yield _row(f"HDF5, {name}", path, file["x"])
    with tempfile.TemporaryDirectory() as directory:
        _fill(data := zarr.create_array(directory, shape=(ROWS, 64), dtype="f4", chunks=(1000, 64)))
        yield _row("Zarr", Path(directory), data)
