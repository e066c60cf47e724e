"""Tensor subclasses whose values are not in their own memory."""

import sys

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch._subclasses import FakeTensorMode
from torch.distributed.functional_collectives import AsyncCollectiveTensor
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

import treecat
import treecat.distributed

from .backends import assert_same, every_way, refusal

X = torch.arange(1.0, 9.0).reshape(4, 2)


@pytest.fixture
def dtensor(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    dist.init_process_group("gloo", (tmp_path / "store").as_uri(), world_size=1, rank=0)
    yield distribute_tensor(X, init_device_mesh("cpu", (1,)), [Shard(0)])
    dist.destroy_process_group()


@every_way
def test_a_dtensor_is_cut_in_order_and_joined_with_its_kind(cat, dtensor):
    assert_same(cat(treecat.iter_batches(dtensor, 3)).full_tensor(), X)
    for error in (
        refusal(treecat.convert, dtensor, "numpy"),
        refusal(treecat.take, dtensor, [2]),
        refusal(list, treecat.iter_batches(dtensor, 2, shuffle=True)),
        refusal(treecat.iter_batches, dtensor, 2, shard=(0, 2)),
        refusal(treecat.distributed.map_batches, len, {"x": dtensor}, 2),
        refusal(cat, [X, dtensor]),
        refusal(cat, [X.numpy(), dtensor]),
    ):
        assert "full_tensor()" in str(error)
    with pytest.raises(TypeError, match="DTensor"):
        treecat.take(X, dtensor[:1].flatten().long())


@every_way
@pytest.mark.filterwarnings("ignore:.*MaskedTensor")
def test_a_masked_tensor_never_loses_its_mask(cat):
    masked = torch.masked.masked_tensor(X, X > 2)
    joined = cat([treecat.take(masked, [1, 0]), masked[:1]])
    assert joined.to_tensor(0).tolist() == [[3, 4], [0, 0], [0, 0]]
    assert "MaskedTensor" in str(refusal(treecat.convert, masked, "numpy"))
    assert "MaskedTensor" in str(refusal(cat, [masked, X]))
    assert "MaskedTensor" in str(refusal(cat, [masked, masked[:, :1]], pad=0))


@every_way
def test_the_result_of_a_collective_gives_its_values(cat, tmp_path):
    def pending(values=X):
        return AsyncCollectiveTensor(values.clone())

    assert_same(treecat.convert(pending(), "numpy"), X.numpy())
    assert_same(treecat.take(pending(), [2, 0]), X[[2, 0]])
    assert_same(treecat.take(np.arange(4), pending(torch.tensor([3, 1]))), np.array([3, 1]))
    assert_same(cat([pending(), pending()]), X.repeat(2, 1))
    assert_same(cat([pending()], directory=tmp_path), treecat.load(tmp_path))
    assert_same(treecat.load(tmp_path), X)
    treecat.map_batches(pending, X, 2, directory=tmp_path / "job")
    assert_same(treecat.load(tmp_path / "job"), X)


def test_tensors_without_values_are_cut_by_their_shapes():
    with FakeTensorMode():
        assert treecat.take(torch.ones(4, 3), torch.arange(2)).shape == (2, 3)

    class Cut(torch.nn.Module):
        def forward(self, x):
            return treecat.take(x, [2, 0])

    assert_same(torch.export.export(Cut(), (torch.zeros(4, 2),)).module()(X), X[[2, 0]])
