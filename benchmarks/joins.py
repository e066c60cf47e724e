"""Joining"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import delu
import jax.numpy as jnp
import numpy as np
import optree
import torch
from torch.utils.data import default_collate
from transformers.trainer_pt_utils import nested_concat

import treecat

from . import fresh
from .timing import Row, race, race_first_calls


def small_trees(count: int) -> list[Any]:
    return [
        {"logits": torch.rand(32, 10), "label": torch.randint(10, (32,)), "weight": torch.rand(32)}
        for _ in range(count)
    ]


def _tree_map(join: Any, items: list[Any]) -> Any:
    return lambda: optree.tree_map(lambda *leaves: join(leaves), *items)


@dataclass
class Heads:
    logits: Any
    label: Any


@dataclass
class Output:
    heads: Any
    weight: Any
    states: Any


def nested_trees(count: int, heads: Any = dict, output: Any = dict) -> list[Any]:
    return [
        output(
            heads=heads(logits=torch.rand(32, 10), label=torch.randint(10, (32,))),
            weight=torch.rand(32),
            states=(torch.rand(32, 4), torch.rand(32, 4)),
        )
        for _ in range(count)
    ]


def _small_rows() -> Iterator[Row]:
    for count in (6, 1300):
        items = nested_trees(count)
        ours, peer = partial(treecat.cat, items), {"delu.cat": partial(delu.cat, items)}
        yield race(f"cat, {count:,} small nested torch trees", ours, peer, 0.8)
        records = partial(treecat.cat, nested_trees(count, Heads, Output))
        yield race(
            f"cat, {count:,} such trees of dataclasses", records, {"the same as dicts": ours}, 0.5
        )
    items = optree.tree_map(lambda x: x.numpy().copy(), items)
    peer = {"tree_map with np.concatenate": _tree_map(np.concatenate, items)}
    yield race("cat, 1,300 small nested NumPy trees", partial(treecat.cat, items), peer, 1)

    batches = fresh.small_jax_batches()
    peer = {"jnp.concatenate": lambda: jnp.concatenate(batches).block_until_ready()}
    yield race("cat, 1,000 JAX batches", lambda: treecat.cat(batches).block_until_ready(), peer, 1)
    yield race_first_calls(
        "cat, 1,000 JAX batches, first call", "jnp.concatenate", 20, fresh.first_jax_cat
    )


def _stream_rows() -> Iterator[Row]:
    peer = "a list and torch.cat"
    for rows, size in ((8_000, 128), (100_000, 512)):
        x = torch.rand(rows, 64)
        by_hand = {peer: lambda x=x, size=size: torch.cat([part + 1 for part in x.split(size)])}
        work = f"{x.nbytes / 1e6:.0f} MB with a trivial step"
        mapped = partial(treecat.map_batches, lambda part: part + 1, x, size)
        yield race(f"map_batches, {work}", mapped, by_hand, 0.65)
        streamed = lambda x=x, size=size: treecat.cat(part + 1 for part in x.split(size))  # noqa: E731
        yield race(f"cat, a stream of {work}", streamed, by_hand, 0.65)


def _large_rows() -> Iterator[Row]:
    for library, name, join in (
        ("torch", "torch.cat", torch.cat),
        ("numpy", "np.concatenate", np.concatenate),
    ):
        batches = fresh.large_batches(library)
        ours, peer = partial(treecat.cat, batches), {name: partial(join, batches)}
        yield race(f"cat, 300 MB of {library} batches", ours, peer, 0.95)
        del batches, ours, peer
        yield race_first_calls(
            f"cat, 300 MB of {library} batches, first call",
            name,
            0.95,
            fresh.first_large_cat,
            library,
        )
        stream = partial(fresh.stream, library, 954)
        peer = {f"{name}(list(stream))": lambda stream=stream, join=join: join(list(stream()))}
        yield race(
            f"cat, a {library} stream of 1 GB", lambda stream=stream: treecat.cat(stream()), peer, 1
        )


def _padded_rows() -> Iterator[Row]:
    ragged = [torch.randint(999, (32, int(width))) for width in torch.randint(16, 129, (1000,))]

    def pad_then_cat() -> Any:
        width = max(x.shape[1] for x in ragged)
        return torch.cat([torch.nn.functional.pad(x, (0, width - x.shape[1])) for x in ragged])

    ours, work = partial(treecat.cat, ragged, pad=0), "cat with pad, 1,000 ragged batches"
    yield race(work, ours, {"a nested_concat loop": partial(reduce, nested_concat, ragged)}, 10)
    yield race(work, ours, {"pad, then torch.cat": pad_then_cat}, 1)


def _sample_rows() -> Iterator[Row]:
    samples = [
        {"x": torch.rand(32), "a": np.random.rand(16), "label": number, "weight": number / 2}
        for number in range(256)
    ]
    peer = {"default_collate": partial(default_collate, samples)}
    yield race("collate, 256 samples", partial(treecat.collate, samples), peer, 2.5)
    steps = [
        {"seen": np.random.rand(17), "action": np.random.rand(6), "reward": 0.5, "done": False}
        for _ in range(2048)
    ]
    peer = {"tree_map with np.stack": _tree_map(np.stack, steps)}
    yield race("stack, 2,048 NumPy steps", partial(treecat.stack, steps), peer, 2.5)
    for library in ("torch", "numpy"):
        tree = treecat.convert(treecat.take(treecat.cat(small_trees(313)), slice(10_000)), library)
        peer = {"tree_map for each row": partial(_index_each_row, tree)}
        yield race(f"unstack, 10,000 {library} rows", partial(treecat.unstack, tree), peer, 2)


def _index_each_row(tree: Any) -> list[Any]:
    return [optree.tree_map(lambda x: x[row], tree) for row in range(10_000)]  # noqa: B023


def measure() -> Iterator[Row]:
    yield from _small_rows()
    yield from _padded_rows()
    yield from _sample_rows()
    yield from _stream_rows()
    yield from _large_rows()
