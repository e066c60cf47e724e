import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import torch
from tensordict import TensorDict, lazy_stack, tensorclass

import treecat
from treecat import iter_batches

from .backends import assert_same, every_way, refusal

TABLES = {
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "record batch": pa.record_batch,
    "tensordict": lambda columns: TensorDict(columns).auto_batch_size_(1),
}
COLUMNS = {
    "pandas": pd.Series,
    "pandas index": pd.Index,
    "pandas array": pd.array,
    "polars": pl.Series,
    "arrow": pa.array,
    "chunked": lambda values: pa.chunked_array([values]),
}
each_table = pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)


def column(table, name):
    return np.asarray(table[name]).tolist()


@every_way
@each_table
def test_tables_are_cut_and_joined_with_the_other_leaves(cat, table):
    data = table({"a": np.arange(7), "b": np.arange(7) / 2}), np.arange(7)
    for options in ({}, {"shuffle": True}, {"copy": False}, {"prefetch": 1}):
        result, rows = cat(iter_batches(data, 3, **options))
        assert type(result) is type(data[0])
        assert (column(result, "a"), column(result, "b")) == (list(rows), list(rows / 2))
    for index in ([-1, 0], [], slice(None, None, -2), slice(2, 4), data[1] > 4):
        assert column(treecat.take(data[0], index), "a") == data[1][index].tolist()


@every_way
@each_table
def test_columns_are_matched_by_name_and_never_lose_a_value(cat, table):
    first = table({"a": np.array([1], "i4"), "b": np.array([2**60])})
    second = table({"b": np.array([4]), "a": np.array([2**40])})
    empty = table({"a": np.ones(0), "b": np.ones(0)})
    result = cat([empty, first, second])
    assert (column(result, "a"), column(result, "b")) == ([1, 2**40], [2**60, 4])
    assert "'b'" in str(refusal(cat, [first, table({"a": np.array([1])})]))
    assert "'b'" in str(refusal(cat, [first, table({"a": np.array([1]), "b": np.array([0.5])})]))
    refusal(cat, [first, np.ones(1)])


@every_way
@pytest.mark.parametrize("make", COLUMNS.values(), ids=COLUMNS)
def test_single_columns_are_leaves_too(cat, make):
    result = cat(iter_batches(make(np.arange(5)), 2))
    assert type(result) is type(make(np.arange(5)))
    assert np.asarray(result).tolist() == treecat.unstack(result) == [0, 1, 2, 3, 4]
    assert treecat.take(np.arange(5), make(np.array([3]))).tolist() == [3]
    assert np.asarray(cat([result, make(np.array([0.5]))])).tolist() == [0, 1, 2, 3, 4, 0.5]
    refusal(cat, [make(np.array([2**53 + 1])), make(np.array([0.5]))])
    assert "(5,)" in treecat.describe(result)


@every_way
def test_pandas_goes_by_position_and_keeps_categories(cat):
    frame = pd.DataFrame({"c": pd.Categorical(list("xyx")), "n": [2**60 + 1, 1, 2]}, [2, 2, 0])
    pd.testing.assert_frame_equal(cat(iter_batches(frame, 2)), frame)
    pd.testing.assert_frame_equal(treecat.take(frame, [0]), frame.iloc[:1])
    joined = cat([frame["c"], pd.Series(["z"], dtype="category")])
    assert (joined.dtype.name, joined.tolist()) == ("category", list("xyxz"))
    assert treecat.take(frame.assign(c=0.5), 0)["n"] == 2**60 + 1
    assert cat([pd.Series([1]), pd.Series([None], dtype="Int32")]).tolist() == [1, pd.NA]
    pd.testing.assert_frame_equal(cat([pd.DataFrame(), frame]), frame)
    refusal(cat, [pd.Series(pd.Categorical([c], ordered=True)) for c in "ab"])


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_pandas_batch_is_the_user_s_own(shuffle):
    frame, seen = pd.DataFrame({"n": range(6)}), []
    for batch in iter_batches(frame, 2, shuffle=shuffle):
        seen += batch["n"].tolist()
        batch.iloc[:] = -1
    assert sorted(seen) == frame["n"].tolist() == [*range(6)]


@every_way
@pytest.mark.parametrize(
    "name", ["csr_array", "csc_array", "coo_array", "csr_matrix", "lil_matrix"]
)
@pytest.mark.parametrize("dim", [0, 1])
def test_scipy_s_sparse_formats_are_kept(cat, name, dim):
    make, dense = getattr(scipy.sparse, name), np.arange(25).reshape(5, 5)
    result, rows = cat(iter_batches((make(dense), [*range(5)]), 2, shuffle=True, dim=dim), dim)
    assert type(result) is make
    assert_same(result.toarray(), dense.take(rows, dim))
    assert cat([make(dense), make(dense[:, :2])], pad=0).toarray()[-1].tolist() == [20, 21, 0, 0, 0]
    refusal(cat, [make(dense), make(dense / 2)])
    refusal(cat, [make(dense), dense])
    refusal(cat, [dense, make(dense)])


@every_way
def test_tensordicts_keep_their_batch_size_and_other_entries(cat):
    @tensorclass
    class Step:
        x: torch.Tensor

    a, b = (TensorDict({"x": torch.ones(2, 3), "tag": tag}, [2]) for tag in "ab")
    assert list(cat([a, b])["tag"]) == list("aabb")
    assert treecat.stack([a, b]).batch_size == (2, 2)
    assert cat([lazy_stack(a.unbind(0))] * 2)["x"].shape == (4, 3)
    steps = cat(iter_batches(Step(x=torch.arange(5), batch_size=[5]), 2))
    assert (type(steps), steps.x.tolist()) == (Step, [0, 1, 2, 3, 4])
    assert treecat.stack(treecat.unstack(steps)).x.tolist() == [0, 1, 2, 3, 4]
    refusal(cat, [TensorDict({"x": torch.ones(2)})])


def test_a_lazy_frame_is_refused():
    assert "collect()" in str(refusal(treecat.num_rows, pl.LazyFrame({"a": [1]})))


def test_an_h5py_data_set_can_be_registered(tmp_path):
    def take(data, rows):
        if isinstance(rows, slice):
            return data[rows]
        rising, back = np.unique(rows, return_inverse=True)
        return data[rising][back]

    treecat.register_leaf(h5py.Dataset, cat=np.concatenate, take=take, length=len)
    values = np.arange(20).reshape(10, 2)
    with h5py.File(tmp_path / "data.h5", "w") as file:
        data = file.create_dataset("x", data=values)
        x, rows = treecat.cat(iter_batches((data, np.arange(10)), 4, shuffle=True, prefetch=1))
        assert_same(x, values[rows])
        assert_same(treecat.take(data, [3, 3, -1]), values[[3, 3, -1]])
        assert_same(treecat.take(data, 3), values[3])
        assert_same(treecat.cat([data, data]), np.tile(values, (2, 1)))
        assert_same(treecat.cat(iter([data, data])), np.tile(values, (2, 1)))
