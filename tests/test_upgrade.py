"""What 0.2 stored, on Python 3.11 and with the libraries of its day, opens."""

import shutil

import equinox
import jax.numpy as jnp
import pandas as pd
import pytest
import torch

import treecat

from .backends import assert_same
from .stored_by_0_2 import STORED, Hashed, jax_item, job, other_item


def loaded_and_expected(item, **options):
    expected = treecat.cat([item(), item()], whole=["whole"])
    return treecat.load(STORED / item.__name__, **options), expected


def test_classes_registered_with_jax_are_loaded():
    found, expected = loaded_and_expected(jax_item)
    assert [each.name for each in found["classes"]] == ["a", "a", "a", ["a", "a"], "a"]
    assert_same(found["classes"], expected["classes"])
    assert_same(found["frozen"], expected["frozen"])
    for linear, sparse in found["whole"]:
        assert equinox.tree_equal(linear, expected["whole"][0][0])
        assert linear(jnp.ones(1)).tolist() == [2, 2]
        assert sparse.todense().tolist() == [[1, 0], [0, 1]]


def test_other_libraries_are_loaded():
    found, expected = loaded_and_expected(other_item, allow_pickle=True)
    for name in ("output", "top", "encodings", "whole"):
        assert_same(found[name], expected[name])
    assert found["encodings"].word_ids(2) == [0, 1]
    assert hash(found["whole"][0][0]) == hash(Hashed("a"))
    assert_same(found["tensordict"].to_dict(), expected["tensordict"].to_dict())
    pd.testing.assert_frame_equal(found["tables"][0], expected["tables"][0])
    assert all(a.equals(b) for a, b in zip(found["tables"], expected["tables"], strict=True))
    assert_same(found["sparse"].toarray(), expected["sparse"].toarray())
    assert found["xarray"].identical(expected["xarray"])


@pytest.mark.parametrize(("name", "batches_left"), [("finished", 0), ("unfinished", 1)])
def test_a_job_is_resumed(name, batches_left, tmp_path):
    directory, seen = shutil.copytree(STORED / name, tmp_path / name), []
    result = job(directory, seen)
    assert len(seen) == batches_left + 2  # that are run again
    assert_same(result["y"], 2 * torch.arange(6.0))
    assert_same([result, treecat.load(directory)], [job(None, [])] * 2)


@pytest.mark.parametrize("name", ["finished", "unfinished"])
def test_a_job_is_not_resumed_with_another_step(name, tmp_path, monkeypatch):
    directory = shutil.copytree(STORED / name, tmp_path / name)
    monkeypatch.setattr(torch.Tensor, "__rmul__", lambda y, factor: y + factor + 1)
    with pytest.raises(ValueError, match="another step"):
        job(directory, [])
