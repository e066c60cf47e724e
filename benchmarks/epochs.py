"""One epoch"""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import delu
import jax
import numpy as np
import pandas as pd
import torch
from tensordict import TensorDict

import treecat

from .timing import Row, Work, drain, race

ROWS = 100_000


def three_tensors(rows: int = ROWS, width: int = 32) -> tuple[torch.Tensor, ...]:
    return torch.rand(rows, width), torch.randint(10, (rows,)), torch.rand(rows)


def epoch(data: Any, size: int, **options: Any) -> Work:
    return lambda: drain(treecat.iter_batches(data, size, **options))


def index_select_loop(data: Any, size: int) -> Any:
    x, y, w = data
    for rows in torch.randperm(len(x), device=x.device).split(size):
        batch = x.index_select(0, rows), y.index_select(0, rows), w.index_select(0, rows)
    return batch


def _tensordict_loop(data: Any, size: int) -> None:
    for rows in torch.randperm(len(data)).split(size):
        data[rows]


def _numpy_loop(gather: Any, count: int, size: int) -> Any:
    order = np.random.permutation(count)
    for start in range(0, count, size):
        batch = gather(order[start : start + size])
    return batch


def _torch_rows() -> Iterator[Row]:
    data = three_tensors()
    in_dict = TensorDict(dict(zip("xyw", data)), [ROWS])
    for size, target in ((32, 2), (256, 1.5)):
        peers = {
            "delu": lambda size=size: drain(delu.iter_batches(data, size, shuffle=True)),
            "tensordict": partial(_tensordict_loop, in_dict, size),
            "an index_select loop": partial(index_select_loop, data, size),
        }
        yield race(f"torch, shuffled, batch {size}", epoch(data, size, shuffle=True), peers, target)
    for size in (32, 256):
        views = {"delu (views)": lambda size=size: drain(delu.iter_batches(data, size))}
        yield race(f"torch, in order, batch {size}", epoch(data, size), views, 3)
    wide = three_tensors(50_000, 3072)
    by_hand = {"an index_select loop": partial(index_select_loop, wide, 128)}
    yield race("torch, shuffled, 50k × 3072", epoch(wide, 128, shuffle=True), by_hand, 1)


def _other_rows() -> Iterator[Row]:
    x, y, w = data = tuple(tensor.numpy().copy() for tensor in three_tensors())
    loop = {"an x[rows] loop": partial(_numpy_loop, lambda r: (x[r], y[r], w[r]), ROWS, 64)}
    yield race("NumPy, shuffled, batch 64", epoch(data, 64, shuffle=True), loop, 2)

    in_jax = treecat.convert(data, "jax")
    gather = partial(jax.jit(lambda data, rows: [leaf[rows] for leaf in data]), in_jax)

    def ours() -> None:
        for batch in treecat.iter_batches(in_jax, 64, shuffle=True):  # noqa: B007
            pass
        jax.block_until_ready(batch)

    loop = {"a jitted gather": lambda: jax.block_until_ready(_numpy_loop(gather, ROWS, 64))}
    yield race("JAX, shuffled, batch 64", ours, loop, 2)

    frame = pd.DataFrame(x).assign(y=y, kind=pd.Categorical(y))
    loop = {"an iloc loop": partial(_numpy_loop, lambda rows: frame.iloc[rows], ROWS, 256)}
    yield race("DataFrame, shuffled, batch 256", epoch(frame, 256, shuffle=True), loop, 2)

    columns = np.random.rand(64, 200_000).T
    loop = {"an x[rows] loop": partial(_numpy_loop, columns.__getitem__, len(columns), 256)}
    yield race("NumPy, column-major, shuffled", epoch(columns, 256, shuffle=True), loop, 3)
    tensor = torch.from_numpy(columns)
    loop = {"an x[rows] loop": partial(_tensordict_loop, tensor, 256)}
    yield race("torch, column-major, shuffled", epoch(tensor, 256, shuffle=True), loop, 3)


class _SlowStorage:
    def read(self, rows: Any) -> Any:
        time.sleep(0.002)
        return rows


def _prefetch_row() -> Row:
    treecat.register_leaf(_SlowStorage, cat=list, take=_SlowStorage.read, length=lambda _: 6400)

    def train(prefetch: int) -> None:
        for _ in treecat.iter_batches(_SlowStorage(), 64, prefetch=prefetch):
            time.sleep(0.002)

    work = "prefetch=2, with 2 ms to load and 2 ms a step"
    return race(work, partial(train, 2), {"no prefetch": partial(train, 0)}, 1.7)


def measure() -> Iterator[Row]:
    yield from _torch_rows()
    yield from _other_rows()
    yield _prefetch_row()
