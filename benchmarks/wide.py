"""Against code written by hand"""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

import treecat

from .timing import Row, drain, race

Case = tuple[str, Any, Any]
LIBRARIES: dict[str, Any] = {"numpy": np, "torch": torch, "jax": jnp}


def _gather(library: str) -> Any:
    if library == "jax":
        return jax.jit(lambda x, rows, axis: jnp.take(x, rows, axis), static_argnums=2)
    return np.ndarray.take if library == "numpy" else lambda x, r, axis: x.index_select(axis, r)


def _cases(library: str, leaves: int, rows: int) -> Iterator[Case]:
    xp, gather, size = LIBRARIES[library], _gather(library), max(rows // 50, 4)

    def own(array: Any) -> Any:
        return treecat.convert(array, library)

    tree = {f"k{n}": own(np.random.rand(rows, 64).astype("f4")) for n in range(leaves)}
    items, order = [tree] * 8, own(np.random.permutation(rows).astype("i4"))
    starts = range(0, rows, size)

    def each(function: Any) -> Any:
        return lambda: {key: function(x) for key, x in tree.items()}

    def joined(join: Any, *options: Any, items: Any = items) -> Any:
        return {key: join([item[key] for item in items], *options) for key in tree}

    def shuffled() -> None:
        order = own(np.random.permutation(rows))
        for index in (order[start : start + size] for start in starts):
            {key: gather(x, index, 0) for key, x in tree.items()}

    def mapped() -> Any:
        outputs = [{key: x[at : at + size] + 1 for key, x in tree.items()} for at in starts]
        return joined(xp.concatenate, items=outputs)

    def step(batch: Any) -> Any:
        return {key: x + 1 for key, x in batch.items()}

    yield "cat", partial(treecat.cat, items), partial(joined, xp.concatenate)
    yield "cat, dim=1", partial(treecat.cat, items, 1), partial(joined, xp.concatenate, 1)
    yield "cat of a stream", lambda: treecat.cat(iter(items)), partial(joined, xp.concatenate)
    yield "stack", partial(treecat.stack, items), partial(joined, xp.stack)
    yield "take", partial(treecat.take, tree, order), each(lambda x: gather(x, order, 0))
    yield "take, a slice", partial(treecat.take, tree, slice(2, 6)), each(lambda x: x[2:6])
    yield "num_rows", partial(treecat.num_rows, tree), each(len)
    yield "an epoch", lambda: drain(treecat.iter_batches(tree, size, shuffle=True)), shuffled
    yield "map_batches", partial(treecat.map_batches, step, tree, size), mapped
    if rows < 1000:
        yield (
            "unstack",
            partial(treecat.unstack, tree),
            lambda: [dict(zip(tree, row)) for row in zip(*tree.values())],
        )
    if library != "numpy":
        device = "cpu" if library == "torch" else jax.devices()[0]
        yield "convert", partial(treecat.convert, tree, "numpy"), each(np.asarray)
        yield "to_device", partial(treecat.to_device, tree, device), each(lambda x: _to(x, device))


def _to(array: Any, device: Any) -> Any:
    return array.to(device) if device == "cpu" else jax.device_put(array, device)


def _special_cases(scale: int) -> Iterator[Case]:
    trained = [torch.rand(32, 64, requires_grad=True) for _ in range(100 * scale)]
    yield (
        "cat with gradients, and backward",
        lambda: treecat.cat(trained).sum().backward(),
        lambda: torch.cat(trained).sum().backward(),
    )
    table = torch.rand(2000 * scale, 64, requires_grad=True)
    yield (
        "an epoch with gradients",
        lambda: drain(treecat.iter_batches(table, 64, shuffle=True)),
        lambda: drain(table.index_select(0, r) for r in torch.randperm(len(table)).split(64)),
    )
    images = torch.rand(1000 * scale, 3, 32, 32).contiguous(memory_format=torch.channels_last)
    for name, x in (("channels_last", images), ("strided", images.contiguous()[..., ::2])):
        pieces = x.split(50)
        yield f"cat, {name}", partial(treecat.cat, pieces), partial(torch.cat, pieces)
        yield (
            f"an epoch, {name}",
            lambda x=x: drain(treecat.iter_batches(x, 64, shuffle=True)),
            lambda x=x: drain(x[rows] for rows in torch.randperm(len(x)).split(64)),
        )
    steps = torch.rand(16, 5000 * scale, 8)
    yield (
        "an epoch, dim=1",
        lambda: drain(treecat.iter_batches(steps, 64, shuffle=True, dim=1)),
        lambda: drain(steps.index_select(1, r) for r in torch.randperm(5000 * scale).split(64)),
    )
    texts = [f"text {number}" for number in range(100_000 * scale)]
    lists = [texts[start : start + 100] for start in range(0, len(texts), 100)]
    chosen = np.random.permutation(len(texts))[:1000].tolist()

    def shuffled_texts() -> None:
        order = np.random.permutation(len(texts)).tolist()
        drain([texts[row] for row in order[at : at + 100]] for at in range(0, len(texts), 100))

    yield "cat, strings", partial(treecat.cat, lists), lambda: list(chain.from_iterable(lists))
    yield "take, strings", partial(treecat.take, texts, chosen), lambda: [texts[r] for r in chosen]
    yield (
        "an epoch, strings",
        lambda: drain(treecat.iter_batches(texts, 100, shuffle=True)),
        shuffled_texts,
    )


def against_hand(name: str, ours: Any, by_hand: Any, library: str = "") -> Row:
    if library == "jax":
        ours, by_hand = (lambda f=f: jax.block_until_ready(f()) for f in (ours, by_hand))
    return race(name, ours, {"by hand": by_hand}, seconds=0.3)


def measure() -> Iterator[Row]:
    for library in LIBRARIES:
        for leaves, rows in ((1, 8), (1000, 8), (1, 10_000), (1, 100_000)):
            for name, ours, by_hand in _cases(library, leaves, rows):
                yield against_hand(
                    f"{name}: {library}, {leaves:,} × {rows:,}", ours, by_hand, library
                )
    for scale in (1, 10):
        for name, ours, by_hand in _special_cases(scale):
            yield against_hand(f"{name}: size {scale}", ours, by_hand)
