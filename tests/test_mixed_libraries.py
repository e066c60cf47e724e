import itertools

import jax.numpy as jnp
import numpy as np
import pytest
import torch

import treecat

from .backends import BACKENDS, assert_same, every_way, refusal

PAIRS = list(itertools.permutations(["numpy", "torch", "jax"], 2))


@every_way
@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_arrays_are_joined_in_the_first_item_s_library(cat, first, second):
    a, b = BACKENDS[first], BACKENDS[second]
    assert_same(cat([a.arange(2), b.arange(2, start=2), b([], "float32")]), a.arange(4))
    assert_same(cat([a.arange(1)] * 6 + [b.arange(1)]), a([0] * 7, "int32"))
    assert_same(treecat.stack([a.arange(2), b.arange(2, start=2)]), a.arange(2, 2))


@every_way
@pytest.mark.parametrize(
    ("items", "words"),
    [
        ([np.ones(1, "f4"), torch.ones(1, requires_grad=True)], "gradient"),
        ([np.ones(1, "f4"), torch.ones(1, device="meta")], "main memory"),
        ([torch.ones(1), np.ma.array([1.0], mask=[1])], "mask"),
        ([torch.ones(1), np.array(["a"])], "lacks"),
        ([jnp.arange(1), np.array([2**40])], "would change"),
        ([jnp.ones(1), np.array([0.1])], "would change"),
    ],
)
def test_a_conversion_that_would_lose_something_is_refused(cat, items, words):
    assert words in str(refusal(cat, items))


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_convert_reaches_every_array(source, target):
    def tree(xp):
        return {"x": xp.arange(2, 3).T, "rows": [xp.arange(1), "a"], "loss": xp(1, "float32")}

    assert_same(treecat.convert(tree(BACKENDS[source]), target), tree(BACKENDS[target]))
    halves = treecat.convert(torch.arange(3, dtype=torch.bfloat16), source)
    converted = treecat.convert(halves, target)
    assert ("bfloat16" in str(converted.dtype), converted.tolist()) == (True, [0, 1, 2])


def test_convert_shares_memory_only_where_that_is_safe():
    array, frozen = np.zeros(64, "f4"), jnp.zeros(64)
    tensor, in_jax = treecat.convert(array, "torch"), treecat.convert(array, "jax")
    treecat.convert(tensor, "numpy")[0] = 1
    treecat.convert(frozen, "torch")[0] = 1
    assert (array[0], in_jax[0], frozen[0]) == (1, 0, 0)
    assert not treecat.convert(frozen, "numpy").flags.writeable


def test_convert_refuses_to_lose_values_or_gradients():
    assert treecat.convert(np.arange(2), "jax").tolist() == [0, 1]
    assert refusal(treecat.convert, {"a": [np.array([2**40])]}, "jax").path == ("a", 0)
    assert "gradient" in str(refusal(treecat.convert, torch.ones(1, requires_grad=True), "numpy"))


def test_one_order_serves_every_library():
    data = tuple(BACKENDS[name].arange(9) for name in ("numpy", "torch", "jax"))
    for a, b, c in treecat.iter_batches(data, 4, shuffle=True):
        assert a.tolist() == b.tolist() == c.tolist()
