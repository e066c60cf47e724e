"""CUDA"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

import treecat

from .timing import Row, Work, drain, race


def _finished(work: Work) -> Work:
    return lambda: (work(), torch.cuda.synchronize())


def _by_hand(x: Any, y: Any, w: Any, size: int) -> None:
    for rows in torch.randperm(len(x), device="cuda").split(size):
        x.index_select(0, rows), y.index_select(0, rows), w.index_select(0, rows)


def measure() -> Iterator[Row]:
    data = torch.rand(100_000, 32), torch.randint(10, (100_000,)), torch.rand(100_000)
    data = treecat.to_device(data, "cuda")
    for size, target in ((32, None), (256, 3)):
        ours = _finished(partial(drain, treecat.iter_batches(data, size, shuffle=True)))
        peer = {"an index_select loop": _finished(partial(_by_hand, *data, size))}
        yield race(f"CUDA, shuffled, batch {size}", ours, peer, target)

    images, weights = torch.rand(8192, 8192), torch.rand(8192, 8192, device="cuda")

    def train(prefetch: int) -> None:
        for x in treecat.iter_batches(images, 256, device="cuda", prefetch=prefetch):
            x @ weights

    peer = {"no prefetch": _finished(partial(train, 0))}
    yield race("to CUDA with prefetch=2", _finished(partial(train, 2)), peer)
