"""Tables and data sets: their list columns, `to=`, their labels and their dimensions."""

from types import SimpleNamespace

import datasets
import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import torch
import xarray as xr
import zarr

import treecat
from treecat import iter_batches, map_batches, take

from .backends import assert_same, every_way, lowered_limits, refusal

LENGTHS = [1, 4, 2, 0, 2, 3, 1]
COLUMNS = {
    "input_ids": [[row + 1] * n for row, n in enumerate(LENGTHS)],
    "attention_mask": [[1] * n for n in LENGTHS],
    "offset_mapping": [[[at, at + 1] for at in range(n)] for n in LENGTHS],
    "pieces": [[[7] * (at + 1) for at in range(n)] for n in LENGTHS],
    "embedding": [[0.5] * 20] * 7,
    "row": [*range(7)],
    "text": list("abcdefg"),
}


def data_set(columns):
    return datasets.Dataset.from_dict(columns)


SOURCES = {
    "lists": lambda columns: columns | {"row": np.array(columns["row"])},
    "arrow": lambda columns: pa.Table.from_batches(pa.table(columns).to_batches(3)),
    "polars": pl.DataFrame,
    "pandas": pd.DataFrame,
    "pandas from arrow": lambda columns: pa.table(columns).to_pandas(),
    "pandas on arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "data set": data_set,
    "selected": lambda columns: data_set(take(columns, slice(None, None, -1))).select(
        range(len(columns["row"]))[::-1]
    ),
    "torch format": lambda columns: data_set(columns).with_format("torch"),
    "pandas format": lambda columns: data_set(columns).with_format("pandas"),
    "arrow format": lambda columns: data_set(columns).with_format("arrow"),
    "transform": lambda columns: data_set(columns).with_transform(dict),
}
every_source = pytest.mark.parametrize("source", SOURCES)
TOKENIZER = SimpleNamespace(pad_token_id=9, padding_side="left")


@every_source
@pytest.mark.parametrize("widths", [None, [2, 6]])
@pytest.mark.parametrize("prefetch", [0, 2])
def test_every_source_gives_the_same_padded_batches(source, widths, prefetch):
    options = {"pad": {(): TOKENIZER, "pieces": -1}, "widths": widths, "to": "torch"}
    options |= {"max_tokens": 6, "shuffle": True, "seed": 0, "prefetch": prefetch}
    expected = iter_batches(SOURCES["lists"](COLUMNS), **options)
    lengths = LENGTHS if source == "transform" else None
    with lowered_limits():
        batches = iter_batches(SOURCES[source](COLUMNS), lengths=lengths, **options)
        assert len(batches) == len(expected) == 4
        for found, batch in zip(batches, expected, strict=True):
            for name in ("input_ids", "attention_mask", "offset_mapping", "pieces", "embedding"):
                assert found[name].tolist() == batch[name].tolist()
            assert found["embedding"].shape[1] == 20
        tags = map_batches(lambda batch: batch["input_ids"], batches, trim=[()])
    assert [row.tolist() for row in tags] == COLUMNS["input_ids"]


@every_source
def test_every_source_refuses_a_wrong_fill_and_a_long_row(source):
    data = SOURCES[source](COLUMNS)
    assert "pad=tokenizer" in str(refusal(lambda: list(iter_batches(data, 2, pad=1))))
    assert "4 entries in row 1" in str(refusal(iter_batches, data, 2, pad=0, widths=[3]))
    batches = iter_batches(data, 2, pad=0)
    assert "trim=" in str(refusal(map_batches, lambda b: b["input_ids"] + 1, batches, pad=0))


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("tag", [int, str])
def test_a_table_does_not_hide_values_for_the_padding(table, tag):
    def step(ids, is_cut=False):
        rows = [[tag(token) for token in row if token or not is_cut] for row in ids.tolist()]
        return table({"first": ids[:, 0], "tags": rows})

    batches = iter_batches(COLUMNS["input_ids"], 2, pad=0)
    assert "of their own" in str(refusal(map_batches, step, batches))
    assert len(map_batches(lambda ids: step(ids, is_cut=True), batches)) == 7


def test_a_data_set_s_arrays_of_frames_are_padded_and_measured():
    frames = [np.ones((n, 3), "float32") for n in (1, 4, 2, 2)]
    features = datasets.Features({"frames": datasets.Array2D((None, 3), "float32")})
    data = datasets.Dataset.from_dict({"frames": frames}, features).with_format("numpy")
    shapes = [batch["frames"].shape for batch in iter_batches(data, max_tokens=4, pad=0)]
    assert shapes == [(1, 4, 3), (2, 2, 3), (1, 1, 3)]


@pytest.mark.parametrize("source", [name for name in SOURCES if name != "transform"])
@pytest.mark.parametrize("rows", [[["a"], ["b", "c"]], [{"ids": [1]}, {"ids": [1, 2]}]])
def test_a_table_with_ragged_rows_and_nothing_to_pad_is_refused(source, rows):
    data = SOURCES[source]({"x": rows, "row": [0, 1]})
    assert "pads only numbers" in str(refusal(iter_batches, data, 2, pad=0))


@pytest.mark.parametrize("source", ["arrow", "polars", "data set"])
def test_max_tokens_counts_a_later_axis_if_the_first_has_one_size(source):
    data = SOURCES[source]({"mel": [np.ones((7, n)).tolist() for n in (1, 3, 2, 5)]})
    assert len(iter_batches(data, max_tokens=6)) == 3


def test_a_list_of_arrays_on_disk_is_padded():
    rows = [zarr.array(np.ones(n)) for n in (1, 2)]
    assert next(iter_batches(rows, 2, pad=0, to="torch")).tolist() == [[1, 0], [1, 1]]


@pytest.mark.parametrize("source", [name for name in SOURCES if name not in ("lists", "transform")])
def test_to_converts_a_table_s_numbers(source):
    table = SOURCES[source]({name: COLUMNS[name] for name in ("row", "text")})
    batch, labels = next(iter_batches((table, np.arange(7)), 3, to="torch"))
    assert_same([batch["row"], labels], [torch.arange(3)] * 2)
    assert np.asarray(batch["text"]).tolist() == ["a", "b", "c"]


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([[1, 2], [3, 4]], dtype=pd.ArrowDtype(pa.list_(pa.int64(), 2))),
        pd.Series([1, 3], dtype="Int64"),
        pa.array([[1, 2], [3, 4]], pa.list_(pa.int64(), 2)),
        pl.Series([[1, 2], [3, 4]], dtype=pl.Array(pl.Int64, 2)),
        pl.Series([1, 3]),
    ],
)
def test_to_converts_a_column(column):
    (batch,) = iter_batches(column, 2, to="torch")
    assert (batch.dtype, batch.reshape(2, -1)[:, 0].tolist()) == (torch.int64, [1, 3])


@pytest.mark.parametrize(
    "data",
    [pd.DataFrame({"a": ["x"]}), pa.table({"a": [1, None]}), [[1], []], data_set({"a": ["x"]})],
)
def test_to_refuses_data_that_it_would_leave_as_it_is(data):
    assert "could convert" in str(refusal(iter_batches, data, 2, to="torch"))


@every_way
@pytest.mark.parametrize("source", ["arrow", "polars", "pandas on arrow"])
@pytest.mark.parametrize("value", [1, "a", [1], {"a": [0.5]}])
def test_a_column_of_empty_lists_joins_any_other_lists(cat, source, value):
    empty = {"a": []} if isinstance(value, dict) else None
    parts = [[[empty] if empty else []], [[value]], [[]]]
    joined = cat([SOURCES[source]({"x": part}) for part in parts])
    assert pa.table(joined)["x"].to_pylist() == [part[0] for part in parts]


@pytest.mark.parametrize("kind", ["numpy", "torch"])
@pytest.mark.parametrize("size", [1, 2])
def test_a_data_set_s_batches_have_the_dtypes_of_all_its_rows(kind, size):
    columns = {"n": [1, 2, 3, None], "b": [True, False, None, True], "s": ["a", "b", "c", None]}
    data = data_set(columns).with_format(kind)
    assert_same(map_batches(lambda batch: batch["n"], data, size), data[:]["n"])
    if kind == "numpy":
        assert_same(map_batches(dict, data, size), data[:])
    assert_same(map_batches(dict, data.select([1, 0]), size), data.select([1, 0])[:])


@pytest.mark.parametrize("index", [[2, 0, 1], [10, 11, 12], [0, 0, 1]])
def test_labels_that_are_not_positions_are_no_index(index):
    frame = pd.DataFrame({"a": [0, 1, 2]}, index)
    labels = frame[frame["a"] > 0].index
    assert "get_indexer" in str(refusal(take, {"frame": frame, "y": np.ones(3)}, labels))
    refusal(iter_batches, frame, 2, sampler=labels)
    refusal(iter_batches, frame, batch_sampler=[labels])
    refusal(list, iter_batches(frame, batch_sampler=iter([labels])))


def test_labels_that_are_positions_are_an_index():
    frame = pd.DataFrame({"a": [0, 1, 2]})
    assert take(frame, frame[frame["a"] > 0].index)["a"].tolist() == [1, 2]


@pytest.mark.parametrize("number", [range, np.arange])
def test_a_column_that_a_step_numbered_lands_on_its_rows(number):
    frame = pd.DataFrame({"text": ["a", "bbb", "cc", "dddd", ""]})
    batches = iter_batches(frame, 2, lengths=frame["text"].str.len())
    frame["n"] = map_batches(lambda b: pd.Series(map(len, b["text"]), number(len(b))), batches)
    assert frame["n"].tolist() == [1, 3, 2, 4, 0]


def test_filtered_tables_are_numbered_through_or_keep_their_labels():
    frame = pd.DataFrame({"a": range(6)})
    for step in (lambda b: b[b["a"] != 1], lambda b: b[b["a"] != 1].reset_index(drop=True)):
        pd.testing.assert_frame_equal(map_batches(step, frame, 2, aligned=False), step(frame))


def test_labels_that_could_be_the_data_s_or_the_step_s_are_refused():
    frame = pd.DataFrame({"turn": [0, 1, 0, 1], "a": 0.5})
    assert "reset_index" in str(refusal(map_batches, lambda b: b.set_index("turn"), frame, 2))


def test_a_scalar_of_xarray_lies_beside_its_row():
    batches = iter_batches(xr.DataArray([5, 6, 7], dims="x"), 1, sampler=[2, 0, 1])
    assert map_batches(lambda batch: batch.sum(), batches).values.tolist() == [5, 6, 7]


def test_a_dataset_whose_largest_variable_is_static_needs_the_dimension_s_name():
    variables = {
        "t": (("time", "lat"), np.eye(3, 2)),
        "static": (("lev", "lat", "lon"), np.ones((3, 2, 2))),
    }
    data = xr.Dataset(variables)
    assert "dim='time'" in str(refusal(iter_batches, data, 2))
    found, names = take((data, ["a", "b", "c"]), [2, 0], "time")
    assert (found.identical(data.isel(time=[2, 0])), names) == (True, ["c", "a"])
    assert map_batches(lambda batch: batch, data, 2, dim="time").identical(data)
    assert refusal(take, (data, np.eye(3)), [0], "time").path == (1,)
    assert treecat.num_rows(xr.Dataset(coords={"time": [1, 2]}), "time") == 2
    assert "no dim='day'" in str(refusal(take, data, [0], "day"))


def test_the_parts_of_a_sparse_matrix_are_not_rows(tmp_path):
    matrix = scipy.sparse.csr_array([[1, 1], [0, 1]])
    group = zarr.open_group(tmp_path / "group")
    for name in ("data", "indices", "indptr"):
        group.create_array(f"X/{name}", data=getattr(matrix, name))
    assert "sparse matrix" in str(refusal(iter_batches, group, 2))


def test_other_processes_see_what_was_written_to_a_result(tmp_path):
    result = treecat.cat([np.ones(300_000)], directory=tmp_path)
    result /= 2
    calls = (joblib.delayed(np.max)(x) for x in (result, result[1:]))
    assert joblib.Parallel(2, idle_worker_timeout=1)(calls) == [0.5, 0.5]


@pytest.mark.parametrize("pad", [0, {"ids": 0}])
def test_a_table_with_columns_of_one_name_stays_whole_beside_padded_rows(pad):
    table = pd.DataFrame([[1, 2], [3, 4]], columns=["a", "a"])
    data = {"ids": [[1], [2, 3]], "table": table}
    [batch] = iter_batches(data, 2, pad=pad)
    assert_same(batch["ids"], np.array([[1, 0], [2, 3]]))
    pd.testing.assert_frame_equal(batch["table"], table)
    with pytest.raises(treecat.TreeError, match="two columns of one name"):
        list(iter_batches(data, 2, pad=pad, to="torch"))
