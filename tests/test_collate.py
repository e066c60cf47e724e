from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, default_collate

import treecat

from .backends import assert_same, refusal


def sample(n):
    return {
        "tensor": torch.full((2, 3), n),
        "array": np.full(2, n, "float32"),
        "numbers": {"int": n, "float": n / 3, "bool": n > 1, "numpy": np.int16(n)},
        "zero-d": {"torch": torch.tensor(n), "numpy": np.array(n)},
        "text": f"row {n}",
    }


@dataclass
class Tokens:
    ids: object
    words: object
    label: None = None


def test_it_equals_default_collate():
    samples = list(map(sample, range(4)))
    assert_same(treecat.collate(samples), default_collate(samples))


def test_it_takes_what_default_collate_does_not():
    samples = [Tokens([1, 2], ["a", "b"]), Tokens([3], ["c"])]
    expected = Tokens(torch.tensor([[1, 2], [3, 0]]), [["a", "b"], ["c"]])
    assert_same(treecat.collate(samples, pad=0), expected)
    assert "cannot collate item.ids" in str(refusal(treecat.collate, samples))
    assert_same(treecat.collate([np.array(["a"])]), np.array([["a"]]))
    assert_same(treecat.collate([np.arange(2)[::-1]]), torch.tensor([[1, 0]]))


def shared_in_the_worker(samples):
    batch = treecat.collate(samples, pad=0)
    return batch, [batch[key].is_shared() for key in ("tensor", "array", "ragged")]


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_collate_straight_into_shared_memory(start):
    samples = [sample(n) | {"ragged": np.ones(n)} for n in range(6)]
    loader = partial(DataLoader, samples, 3, num_workers=2, multiprocessing_context=start)
    batches, shared = zip(*loader(collate_fn=shared_in_the_worker))
    assert_same(list(batches), [treecat.collate(samples[at : at + 3], pad=0) for at in (0, 3)])
    assert shared == ([True] * 3,) * 2


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_a_worker_s_error_keeps_its_type_and_message():
    loader = DataLoader([[1], [2, 3]], 2, num_workers=1, collate_fn=treecat.collate)
    with pytest.raises(treecat.TreeError, match="pad="):
        list(loader)
