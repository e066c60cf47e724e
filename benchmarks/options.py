"""The options, against code written by hand"""

import itertools
import os
import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import dask.array
import h5py
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import torch
import xarray as xr

import treecat
from treecat import iter_batches, map_batches

from .timing import Row, drain
from .wide import LIBRARIES, Case, against_hand

FROM_NUMPY = {"numpy": np.asarray, "torch": torch.from_numpy, "jax": jax.device_put}
BATCH = 256


def _parts(rows: Any, size: int = BATCH) -> Iterator[Any]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


def _padded(rows: list[Any]) -> Any:
    batch = np.zeros((len(rows), max(map(len, rows))), np.int32)
    for at, row in enumerate(rows):
        batch[at, : len(row)] = row
    return batch


def _array_cases(library: str, rows: int, directory: Path) -> Iterator[Case]:
    xp, own, random = LIBRARIES[library], FROM_NUMPY[library], np.random.default_rng(0)
    host = random.random((rows, 64), "float32")
    x, state, weights = own(host), own(random.random((2, rows, 32), "float32")), own(host[0])
    lengths, runs = random.integers(1, 9, rows) * 8, itertools.count()
    tokens = [np.ones(length, np.int32) for length in lengths]
    take = jax.jit(jnp.take, static_argnums=2) if library == "jax" else np.ndarray.take
    take = (lambda x, r, axis: x.index_select(axis, r)) if library == "torch" else take

    def gathers(order: Any) -> None:
        drain(take(x, own(part), 0) for part in _parts(order))

    def in_order(step: Any, source: Any) -> Any:
        order = np.argsort(-lengths, kind="stable")
        outputs = [step(source(part)) for part in _parts(order)]
        return take(xp.concatenate(outputs), own(np.argsort(order)), 0)

    def saved() -> None:
        with open(directory / "x.npy", "wb", buffering=0) as file:
            np.save(file, np.asarray(xp.concatenate([part + 1 for part in _parts(x)])))
            os.fsync(file.fileno())

    def stored(function: Any, *arguments: Any) -> None:
        function(*arguments, directory=(path := directory / str(next(runs))))
        shutil.rmtree(path)

    shuffled = partial(iter_batches, batch_size=BATCH, shuffle=True, seed=0)
    tree, options = (x, state, weights), {"dim": {1: 1}, "whole": [2]}
    yield (
        "an epoch with dim by path and whole",
        lambda: drain(shuffled(tree, **options)),
        lambda: drain(
            (take(x, r, 0), take(state, r, 1), weights)
            for r in map(own, _parts(random.permutation(rows)))
        ),
    )
    items = list(iter_batches(tree, BATCH, **options))
    yield (
        "cat with dim by path and whole",
        partial(treecat.cat, items, **options),
        lambda: (
            xp.concatenate([i[0] for i in items]),
            xp.concatenate([i[1] for i in items], 1),
            [i[2] + 0 for i in items],
        ),
    )
    yield (
        "an epoch with to=",
        lambda: drain(shuffled(host, to=library)),
        lambda: drain(own(host.take(r, 0)) for r in _parts(random.permutation(rows))),
    )
    yield (
        "an epoch with shard=",
        lambda: drain(shuffled(x, shard=(1, 2))),
        lambda: gathers(random.permutation(rows)[1::2].copy()),
    )
    chosen = [part.tolist() for part in _parts(random.permutation(rows))]
    yield (
        "an epoch with batch_sampler=",
        lambda: drain(iter_batches(x, batch_sampler=chosen)),
        lambda: drain(take(x, own(np.array(r)), 0) for r in chosen),
    )
    yield (
        "map_batches by length",
        lambda: map_batches(lambda b: b + 1, iter_batches(x, BATCH, lengths=lengths)),
        lambda: in_order(lambda b: b + 1, lambda part: take(x, own(part), 0)),
    )
    yield (
        "map_batches of padded arrays",
        lambda: map_batches(
            lambda b: b[:, 0], iter_batches(tokens, BATCH, lengths=lengths, pad=0, to=library)
        ),
        lambda: in_order(lambda b: b[:, 0], lambda part: own(_padded([tokens[r] for r in part]))),
    )
    yield (
        "map_batches, not aligned",
        partial(map_batches, lambda b: b[::2] + 1, x, BATCH, aligned=False),
        lambda: xp.concatenate([part[::2] + 1 for part in _parts(x)]),
    )
    yield (
        "cat with directory=",
        lambda: stored(treecat.cat, (part + 1 for part in _parts(x))),
        saved,
    )
    yield (
        "map_batches with directory=",
        partial(stored, map_batches, lambda b: b + 1, x, BATCH),
        saved,
    )
    samples = list(_parts(x, 16))[:-1]
    yield "stack of a stream", lambda: treecat.stack(iter(samples)), lambda: xp.stack(samples)
    doubles = host.astype("f8")
    yield (
        "convert with floats=",
        partial(treecat.convert, doubles, library, floats="float32"),
        lambda: own(doubles.astype("f4")),
    )


def _other_cases(rows: int, directory: Path) -> Iterator[Case]:
    random = np.random.default_rng(0)
    host, order = random.random((rows, 64), "float32"), random.permutation(rows)
    texts = [f"text {row}" for row in range(rows)]
    yield (
        "take, text",
        partial(treecat.take, texts, order),
        lambda: [texts[r] for r in order.tolist()],
    )
    text = np.array(texts)
    yield "take, an array of text", partial(treecat.take, text, order), lambda: text[order]
    records = [{"id": row, "tags": [1, 2]} for row in range(rows // 10)]
    yield (
        "an epoch, records",
        lambda: drain(iter_batches(records, BATCH)),
        lambda: drain([r | {"tags": r["tags"].copy()} for r in part] for part in _parts(records)),
    )
    boxes = [host[: row % 5] for row in range(rows // 10)]
    yield (
        "map_batches, ragged arrays",
        partial(map_batches, lambda b: [2 * x for x in b], boxes, BATCH),
        lambda: [2 * x for part in _parts(boxes) for x in part],
    )
    lazy = dask.array.from_array(host, chunks=(rows // 20, 64))
    pieces = list(_parts(lazy, rows // 20))
    yield "cat, Dask", partial(treecat.cat, pieces), partial(dask.array.concatenate, pieces)
    yield (
        "an epoch, Dask",
        lambda: drain(iter_batches(lazy, rows // 50)),
        lambda: drain(_parts(lazy, rows // 50)),
    )
    yield "take, Dask", partial(treecat.take, lazy, order), lambda: lazy[order]
    leaves = dict.fromkeys(range(rows // 100), host)
    yield (
        "describe",
        partial(treecat.describe, leaves),
        lambda: "\n".join(f"{key!r:8} {x.dtype} {x.shape} {x.nbytes}" for key, x in leaves.items()),
    )
    labelled = xr.DataArray(host, {"row": np.arange(rows)}, ["row", "column"])
    parts = list(_parts(labelled, rows // 20))
    yield "cat, xarray", partial(treecat.cat, parts), partial(xr.concat, parts, "row")
    yield (
        "an epoch, xarray",
        lambda: drain(iter_batches(labelled, BATCH, shuffle=True)),
        lambda: drain(labelled.isel(row=r) for r in _parts(order)),
    )
    frames = list(_parts(pd.DataFrame(host[:, :8]).assign(text=texts), rows // 50))
    yield "cat, pandas", partial(treecat.cat, frames), partial(pd.concat, frames)
    with h5py.File(directory / f"{rows}.h5", "w") as file:
        data = file.create_dataset("x", data=host, chunks=(500, 64))
        yield (
            "an epoch in order, HDF5",
            lambda: drain(iter_batches(data, BATCH)),
            lambda: drain(_parts(data)),
        )
        yield (
            "take, HDF5",
            partial(treecat.take, data, order[:1000]),
            lambda: data[np.sort(order[:1000])],
        )


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as directory:
        for rows in (1000, 20_000, 200_000):
            for library in LIBRARIES:
                for name, ours, by_hand in _array_cases(library, rows, Path(directory)):
                    yield against_hand(f"{name}: {library}, {rows:,} rows", ours, by_hand, library)
            for name, ours, by_hand in _other_cases(rows, Path(directory)):
                yield against_hand(f"{name}: {rows:,} rows", ours, by_hand)
