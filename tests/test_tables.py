import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import torch
import xarray as xr
from tensordict import TensorDict, lazy_stack, tensorclass

import treecat
from treecat import iter_batches

from .backends import assert_same, every_way, refusal
from .hdf5 import h5py, needs_hdf5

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


@every_way
@pytest.mark.parametrize("make", [lambda column: column, pl.Series.to_frame])
def test_polars_widest_integers_join_where_one_type_holds_both(cat, make):
    def piece(value, dtype):
        return make(pl.Series("n", [value], dtype))

    for narrow, wide in [(pl.Int64, pl.Int128), (pl.UInt64, pl.Int128), (pl.UInt8, pl.UInt128)]:
        joined = cat([piece(1, narrow), piece(2**100 + 1, wide)])
        assert joined.equals(make(pl.Series("n", [1, 2**100 + 1], wide)))
    for other in (piece(1, pl.UInt128), piece(0.5, pl.Float64), piece("a", pl.String)):
        assert "No dtype" in str(refusal(cat, [piece(2**100 + 1, pl.Int128), other]))


@every_way
@pytest.mark.parametrize("make", [pa.table, pa.record_batch, pl.DataFrame])
@pytest.mark.parametrize("value", ["x", datetime.date(2020, 1, 2), [1], True, 2**60 + 1])
def test_a_blank_chunk_gives_missing_values(cat, make, value):
    blank_text = make({"a": ["text", None]})[1:]
    joined = cat([make({"a": [np.nan]}), blank_text, make({"a": [value]})])
    assert joined.equals(make({"a": [None, None, value]}))


def test_a_lazy_frame_is_refused():
    assert "collect()" in str(refusal(treecat.num_rows, pl.LazyFrame({"a": [1]})))


@needs_hdf5
def test_a_registration_wins_over_a_library_s_own_rule(tmp_path):
    class Doubled(h5py.Dataset):
        pass

    treecat.register_leaf(
        Doubled, cat=np.concatenate, take=lambda x, rows: 2 * x[:][rows], length=len
    )
    values = np.arange(20).reshape(10, 2)
    with h5py.File(tmp_path / "data.h5", "w") as file:
        data = Doubled(file.create_dataset("x", data=values).id)
        x, rows = treecat.cat(iter_batches((data, np.arange(10)), 4, shuffle=True, prefetch=1))
        assert_same(x, 2 * values[rows])
        assert_same(treecat.take(data, 3), 2 * values[3])
        assert_same(treecat.cat([data, data]), np.tile(values, (2, 1)))
        assert_same(treecat.cat(iter([data, data])), np.tile(2 * values, (2, 1)))
        doubled = treecat.map_batches(lambda x: x, data, 4, directory=tmp_path / "out")
        assert_same(doubled, 2 * values)


@every_way
@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("name", ["arrow", "record batch", "polars"])
def test_a_table_that_wraps_numpy_s_memory_is_copied(cat, name, count):
    values = np.arange(3)
    table = TABLES[name]({"a": values})
    results = cat([table] * count), next(iter_batches(table, 3)), treecat.take(table, [0, 1, 2])
    values[:] = -1
    assert [column(result, "a") for result in results] == [[0, 1, 2] * count, [0, 1, 2], [0, 1, 2]]


@pytest.mark.parametrize("name", [*TABLES, *(f"one {name}" for name in COLUMNS)])
def test_tables_are_stored_and_resumed_without_pickles(name, tmp_path):
    data = TABLES[name]({"a": np.arange(5)}) if name in TABLES else COLUMNS[name[4:]](np.arange(5))
    with pytest.raises(ZeroDivisionError):
        treecat.map_batches(lambda x: x if len(x) > 1 else 1 / 0, data, 2, directory=tmp_path)
    treecat.map_batches(lambda x: x, data, 2, directory=tmp_path, resume=True)
    found = treecat.load(tmp_path)
    assert type(found) is type(data)
    assert np.asarray(found["a"] if name in TABLES else found).tolist() == [*range(5)]


def test_a_frame_s_dtypes_and_labels_are_stored(tmp_path):
    days = pd.date_range("2020-01-01", periods=3, tz="UTC", name="day")
    columns = {
        "text": ["a", None, "c"],
        7: pd.array([1, None, 2**60], "Int64"),
        ("a", "b"): pd.Categorical(list("xyx"), list("yx"), ordered=True),
        "lists": [[1], {"a": None}, 2**70],
        "when": days,
        "z": [1j, 2, 3],
    }
    levels = pd.MultiIndex.from_arrays([[1, 1, 2], list("abc")], names=["n", None])
    frames = [pd.DataFrame(columns, index) for index in (None, days, levels)]
    treecat.cat([frames], lists="fields", directory=tmp_path)
    for found, frame in zip(treecat.load(tmp_path), frames, strict=True):
        pd.testing.assert_frame_equal(found, frame)
    assert len(pa.ipc.open_file(tmp_path / "0-0.arrow").read_all()) == 3


def test_sparse_arrays_and_tensordicts_are_stored(tmp_path):
    tagged = TensorDict({"x": torch.ones(2), "tag": "a", "inner": {"y": torch.ones(2, 3)}}, [2])
    treecat.cat([(scipy.sparse.coo_matrix(np.eye(2)), tagged)] * 2, directory=tmp_path)
    matrix, found = treecat.load(tmp_path)
    assert (type(matrix), matrix.toarray().tolist()) == (
        scipy.sparse.coo_matrix,
        [[1, 0], [0, 1]] * 2,
    )
    assert (list(found["tag"]), found["inner", "y"].shape) == (["a"] * 4, (4, 3))


def test_a_tensordict_is_reversed_whatever_the_default_device():
    data = TensorDict({"x": torch.arange(3)}, [3])
    with torch.device("meta"):
        found = treecat.take(data, slice(None, None, -1)), treecat.take(data, [2, 1, 0])
    assert [rows["x"].tolist() for rows in found] == [[2, 1, 0]] * 2


def weather():
    variables = {
        "rain": (("day", "place"), np.arange(10.0).reshape(5, 2)),
        "height": ("place", [7, 8]),
    }
    return xr.Dataset(variables, {"day": np.arange(10, 15), "place": ["a", "b"]}, {"unit": "mm"})


@every_way
@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("data", [weather(), weather()["rain"].assign_attrs(unit="mm")], ids=type)
def test_xarray_is_cut_and_joined_with_its_attributes(cat, data, dim):
    batches = list(iter_batches(data, 2 - dim, dim=dim))
    assert batches[0].attrs == {"unit": "mm"}
    xr.testing.assert_identical(cat(batches, dim), data)
    xr.testing.assert_identical(
        treecat.take(data, [1, 0], dim), data.isel({["day", "place"][dim]: [1, 0]})
    )


@every_way
def test_xarray_pieces_that_differ_are_refused(cat):
    data = weather()
    for other in (
        data.assign_attrs(unit="in"),
        data.assign_coords(place=["b", "a"]),
        data.assign(height=("place", [0, 0])),
        data.assign(rain=data["rain"].astype("int64")),
        data.drop_vars("height"),
        data["rain"],
    ):
        assert refusal(cat, [data, other]).index == 1
    assert "Transpose" in str(refusal(treecat.num_rows, data.assign(wind=data["rain"].T)))


def test_xarray_is_stacked_copied_and_stored(tmp_path):
    data = weather()
    stacked = treecat.stack(treecat.unstack(data["rain"]))
    assert (stacked.dims, stacked["day"].values.tolist()) == (("sample", "place"), [*range(10, 15)])
    assert treecat.stack([data] * 3)["height"].shape == (3, 2)
    for own in (next(iter_batches(data, 2)), treecat.cat([data, data])):
        own["rain"][:] = own["height"][:] = -1
    treecat.cat([data], directory=tmp_path)
    xr.testing.assert_identical(treecat.load(tmp_path), weather())
