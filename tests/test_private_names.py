"""A private name that a library drops causes an error, and never another result."""

import sys

import attr
import attrs
import datasets
import optree
import pytest
import torch

import treecat

from .backends import assert_same
from .test_directory import run
from .trees import Record


def test_optree_s_registry(monkeypatch):
    monkeypatch.delattr(optree.registry, "_NODETYPE_REGISTRY")
    with pytest.raises(ImportError, match=r"_NODETYPE_REGISTRY.*optree"):
        treecat.cat([Record(1, 2)])


def test_attrs_cached_hash(monkeypatch):
    value = attrs.make_class("Hashed", ["x"], frozen=True, unsafe_hash=True, cache_hash=True)(1)
    monkeypatch.delattr(attr._make, "_HASH_CACHE_FIELD")
    with pytest.raises(ImportError, match=r"_HASH_CACHE_FIELD.*attrs"):
        treecat.convert(value, "numpy")


@pytest.mark.parametrize("name", ["torch.utils._pytree", "torch.utils._pytree.SUPPORTED_NODES"])
def test_torch_s_registry(name, monkeypatch, tmp_path):
    treecat.cat([Record(torch.ones(1), 2)], directory=tmp_path)
    monkeypatch.delattr(name)
    for call in (lambda: treecat.take(Record([1], [2]), 0), lambda: treecat.load(tmp_path)):
        with pytest.raises(ImportError, match=f"{name.rpartition('.')[2]}.*torch"):
            call()


def test_torch_s_dispatch_modes():
    script = """
import torch
del torch._C._len_torch_dispatch_stack
treecat.cat([torch.ones(1)])"""
    assert "ImportError: treecat needs _len_torch_dispatch_stack" in run(script).stderr


def test_the_mark_of_a_constant_function(monkeypatch):
    """Without it, torch.compile traces what it should run."""
    compiled = torch.compile(lambda x: treecat.cat([Record(x, x)]), fullgraph=True, backend="eager")
    assert_same(compiled(torch.ones(2)), Record(torch.ones(2), torch.ones(2)))
    for name, module in list(sys.modules.items()):
        for value in vars(module).values() if name.startswith("treecat") else ():
            if "_dynamo_marked_constant" in getattr(value, "__dict__", ()):
                monkeypatch.delattr(value, "_dynamo_marked_constant")
    torch.compiler.reset()
    with pytest.raises(Exception, match=r"(?i)dynamo|graph"):
        compiled(torch.ones(2))
    torch.compiler.reset()


def test_a_data_set_s_indices():
    data = datasets.Dataset.from_dict({"n": [0, 1, 2]}).select([2, 0])
    assert treecat.take(data, [0]) == {"n": [2]}

    class Renamed(datasets.Dataset):
        def __len__(self):
            return 2

    data.__class__ = Renamed
    del data._indices
    with pytest.raises(ImportError, match=r"_indices.*datasets"):
        treecat.take(data, [0])
