"""Ragged rows"""

import os
import statistics
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import count, pairwise
from pathlib import Path
from typing import Any

import numpy as np

import treecat

from .timing import Row, drain, in_new_process, once, race

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
WIDTHS = [64, 128, 256, 512]


def token_lists(rows: int) -> list[list[int]]:
    random = np.random.default_rng(0)
    lengths = np.clip(random.lognormal(3.8, 0.7, rows).astype(int), 3, 512)
    return [random.integers(1, 30_000, length).tolist() for length in lengths]


def _padded_rows() -> Iterator[Row]:
    import torch
    from torch.nn.utils.rnn import pad_sequence
    from torch.utils.data import DataLoader
    from transformers import AutoTokenizer, DataCollatorWithPadding

    tokens, tokenizer = token_lists(15_000), AutoTokenizer.from_pretrained(MODEL)
    tensors = list(map(torch.tensor, tokens))

    def by_hand() -> None:
        for rows in torch.randperm(len(tensors)).split(24):
            pad_sequence([tensors[row] for row in rows.tolist()], batch_first=True)

    make = partial(treecat.iter_batches, batch_size=24, shuffle=True, pad=tokenizer, to="torch")
    work = "a shuffled, padded epoch of token lists"
    yield race(work, partial(drain, make(tokens)), {"pad_sequence over tensors": by_hand}, 4)
    peer = {"torch.tensor, then pad_sequence": lambda: (list(map(torch.tensor, tokens)), by_hand())}
    yield race("the first such epoch, with packing", lambda: drain(make(tokens)), peer)
    columns = {"input_ids": tokens, "attention_mask": [[1] * len(row) for row in tokens]}
    collator = DataCollatorWithPadding(tokenizer)
    loader = DataLoader(treecat.unstack(columns), 24, shuffle=True, collate_fn=collator)
    peer = {"DataLoader with DataCollatorWithPadding": partial(drain, loader)}
    yield race(f"{work}, with masks", partial(drain, make(columns)), peer, 30)


def _padded_by_hand(rows: list[list[int]]) -> Any:
    longest = max(map(len, rows))
    batch = np.zeros((len(rows), next(width for width in WIDTHS if width >= longest)), np.int32)
    for target, row in zip(batch, rows):
        target[: len(row)] = row
    return batch


def jax_epoch(way: str) -> tuple[float, list[int]]:
    """The seconds of a first epoch of 125 steps, and the width at each compilation."""
    import grain
    import jax

    tokens, compiled = token_lists(4000), []
    keys = jax.random.split(jax.random.key(0), 2)
    weights = jax.random.normal(keys[0], (30_000, 64)), jax.random.normal(keys[1], (64, 64))

    @jax.jit
    def step(weights: Any, ids: Any) -> Any:
        compiled.append(ids.shape[1])
        hidden = jax.nn.gelu(weights[0][ids] @ weights[1])
        return (hidden * (ids > 0)[..., None]).sum(1)

    ours = partial(treecat.iter_batches, tokens, 32, shuffle=True, seed=0, pad=0, to="jax")
    shuffled = grain.MapDataset.source(tokens).shuffle(seed=0)
    ready = list(ours(widths=WIDTHS)) if way == "batches made beforehand" else []
    make: Any = {
        "treecat": partial(ours, widths=WIDTHS),
        "Grain with the same widths": lambda: shuffled.to_iter_dataset().batch(
            32, batch_fn=_padded_by_hand
        ),
        "the same, without its threads": lambda: shuffled.batch(
            32, batch_fn=_padded_by_hand
        ).to_iter_dataset(grain.ReadOptions(0, 0)),
        "treecat without widths": ours,
        "batches made beforehand": lambda: ready,
    }[way]
    jax.block_until_ready(weights)
    return once(lambda: jax.block_until_ready([step(weights, ids) for ids in make()])), compiled


def _jax_rows() -> Iterator[Row]:
    targets = {
        "Grain with the same widths": 2,
        "the same, without its threads": None,
        "treecat without widths": None,
        "batches made beforehand": None,
    }
    turns = [[in_new_process(jax_epoch, way) for way in ("treecat", *targets)] for _ in range(7)]
    own, *others = (statistics.median(seconds for seconds, _ in each) for each in zip(*turns))
    compiled = turns[0][0][1]
    assert max(map(compiled.count, WIDTHS)) <= 2
    work = f"a first epoch of a jitted model, in {len(compiled)} compilations"
    for (peer, target), seconds in zip(targets.items(), others):
        yield Row(work, peer, own, seconds, target)


def _stored_rows(root: Path) -> Iterator[Row]:
    tokens, runs = token_lists(100_000), count()
    batches = treecat.iter_batches(tokens, max_tokens=16_384, pad=0)
    values = np.concatenate(tokens)
    offsets = np.cumsum([0, *map(len, tokens)])
    job = partial(treecat.map_batches, lambda ids: ids, batches, trim=[()])

    def save() -> None:
        for array in (values, offsets):
            with open(root / f"{next(runs)}.npy", "wb") as file:
                np.save(file, array)
                file.flush()
                os.fsync(file.fileno())

    def place() -> Path:
        return root / str(next(runs))

    peer = {"the job in memory, then np.save": lambda: (job(), save())}
    yield race("trim and store 100,000 rows", lambda: job(directory=place()), peer, 1)

    def views() -> list[Any]:
        mapped = np.asarray(np.load(root / "job" / "0-array.values.npy", "r"))
        edges = np.load(root / "job" / "0-array.offsets.npy").tolist()
        return [mapped[start:stop] for start, stop in pairwise(edges)]

    job(directory=root / "job")
    yield race(
        "load them", partial(treecat.load, root / "job"), {"np.load, and a view for each": views}
    )


def measure() -> Iterator[Row]:
    yield from _padded_rows()
    yield from _jax_rows()
    with tempfile.TemporaryDirectory() as root:
        yield from _stored_rows(Path(root))
