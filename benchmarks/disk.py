"""Data on disk"""

import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import datasets
import h5py
import numpy as np
import polars as pl
import pyarrow as pa
import zarr

import treecat

from .epochs import epoch
from .timing import Row, drain, medians, race

ROWS, BATCH = 100_000, 256
PEER = "sorted fancy indexing"


def sorted_reads(data: Any, batches: int) -> None:
    for rows in np.random.permutation(data.shape[0])[: batches * BATCH].reshape(batches, BATCH):
        order = np.argsort(rows)
        data[rows[order]][np.argsort(order)]


def _stored_row(name: str, data: Any, sampled: int) -> Row:
    """The peer takes the same time for each batch, so it reads only some."""
    own, theirs = medians(
        [epoch(data, BATCH, shuffle=True), partial(sorted_reads, data, sampled)], 3
    )
    return Row(f"a shuffled epoch from {name}", PEER, own, theirs * ROWS / BATCH / sampled, 10)


def _stored_rows(values: Any, directory: Path) -> Iterator[Row]:
    with h5py.File(directory / "data.h5", "w") as file:
        yield _stored_row("HDF5, contiguous", file.create_dataset("plain", data=values), 40)
        file.create_dataset("lzf", data=values, chunks=(1000, 64), compression="lzf")
    with h5py.File(directory / "data.h5") as file:
        yield _stored_row("HDF5 with lzf", file["lzf"], 10)
    stored = zarr.create_array(directory / "data.zarr", data=values, chunks=(1000, 64))
    yield _stored_row("Zarr", stored, 5)
    datasets.disable_progress_bars()
    datasets.Dataset.from_dict({"x": values}).save_to_disk(directory / "data")
    ds = datasets.load_from_disk(directory / "data").with_format("numpy")
    peer = {"ds.shuffle().iter(256)": lambda: drain(ds.shuffle(keep_in_memory=True).iter(BATCH))}
    yield race(
        "a shuffled epoch from a Hugging Face data set", epoch(ds, BATCH, shuffle=True), peer, 4
    )


def _chunked_rows(values: Any) -> Iterator[Row]:
    one = pa.table(
        {
            "text": [f"row {row} " * 5 for row in range(ROWS)],
            **dict(zip(map(str, range(64)), values.T.copy())),
        }
    )
    many = pa.concat_tables(one.take(rows) for rows in np.array_split(np.arange(ROWS), 300))
    frames = pl.from_arrow(one), pl.from_arrow(many, rechunk=False)
    for name, tables in (("Arrow", (one, many)), ("Polars", frames)):
        peer = {"the same in one chunk": epoch(tables[0], BATCH, shuffle=True)}
        yield race(
            f"a shuffled epoch from {name} in 300 chunks",
            epoch(tables[1], BATCH, shuffle=True),
            peer,
            0.7,
        )


def _by_hand(chunks: list[Any]) -> Iterator[Any]:
    rest = None
    for chunk in chunks:
        rest = (
            chunk
            if rest is None
            else {key: np.concatenate([rest[key], chunk[key]]) for key in chunk}
        )
        full = len(rest["y"]) // BATCH * BATCH
        for start in range(0, full, BATCH):
            yield {key: x[start : start + BATCH] for key, x in rest.items()}
        rest = {key: x[full:] for key, x in rest.items()}
    yield rest


def _rebatch_rows(values: Any) -> Iterator[Row]:
    for mean in (1000, 10_000):
        edges = [0, *np.sort(np.random.default_rng(0).integers(ROWS, size=ROWS // mean)), ROWS]
        chunks = [{"x": values[a:b], "y": np.arange(a, b)} for a, b in pairwise(edges)]
        peer = {"concatenate and slice": lambda chunks=chunks: drain(_by_hand(chunks))}
        ours = lambda chunks=chunks: drain(treecat.rebatch(chunks, BATCH))  # noqa: E731
        yield race(f"rebatch, uneven chunks of about {mean:,} rows", ours, peer, 1)


def measure() -> Iterator[Row]:
    values = np.random.default_rng(0).random((ROWS, 64), "float32").round(2)
    with tempfile.TemporaryDirectory() as directory:
        yield from _stored_rows(values, Path(directory))
    yield from _chunked_rows(values)
    yield from _rebatch_rows(values)
