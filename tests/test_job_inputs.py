"""A job knows its rows by their values, in every library."""

import datetime
import shutil
from pathlib import Path

import dask.array
import datasets
import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import torch
import xarray as xr
import zarr
from tensordict import TensorDict

import treecat
from treecat import iter_batches, load_partial, map_batches

from .test_job_changes import begin, refused, resume
from .test_large_files import peak_bytes

STORED = Path(__file__).with_name("jobs_v2")


def matrix(n):
    return np.outer(n, [1, 0, 2])


def texts(n):
    return ["a" * each for each in n]


def lists(n):
    return [[1] * each for each in n]


def with_gap(values, n):
    """A last row that is missing, until the rows are changed."""
    return [*values[:-1], None] if n[-1] == 4 else values


def days(n):
    return [datetime.datetime(2020, 1, each) for each in n]


def padded_records(n):
    dtype = np.dtype([("a", "u1"), ("b", "g")], align=True)
    records = np.frombuffer(np.random.default_rng().bytes(len(n) * dtype.itemsize), dtype).copy()
    records["a"], records["b"] = 1, n
    return records


class Point:
    def __init__(self, x):
        self.x = np.array([x])


HOLDERS = {
    "integers": lambda n: np.array(n) + 2**60,
    "column-major": lambda n: np.asfortranarray(matrix(n)),
    "text": lambda n: np.array(texts(n)),
    "dates": lambda n: np.array(days(n), "M8[ns]" if n[-1] == 4 else "M8[us]"),
    "days": lambda n: np.array(days(n), "M8[D]" if n[-1] == 4 else "M8[ms]"),
    "durations": lambda n: [np.timedelta64(each, "Y" if each == 1 else "ns") for each in n],
    "matrix of any dtype": lambda n: matrix(n).astype(int if n[-1] == 4 else "f4"),
    "pixels": lambda n: matrix(n).astype("u1"),
    "local objects": lambda n: [type("Local", (Point,), {})(each) for each in n],
    "other zones": lambda n: [
        pd.Series(days([1])).dt.tz_localize("UTC").dt.tz_convert(f"Etc/GMT+{each}") for each in n
    ],
    "nanoseconds": lambda n: pa.array(n, pa.time64("ns")),
    "records": padded_records,
    "masked": lambda n: np.ma.array([*n[:-1], 0], mask=np.arange(len(n)) == 3),
    "lists": lists,
    "huge": lambda n: [each << 70 for each in n],
    "dicts": lambda n: [{"n": each, "path": Path("a"), "x": np.ones(2)} for each in n],
    "objects": lambda n: [*map(Point, n)],
    "arrays": lambda n: [torch.ones(each) for each in n],
    "bfloat16": lambda n: torch.tensor(matrix(n)).bfloat16(),
    "gradient": lambda n: torch.tensor(n, dtype=float, requires_grad=True),
    "sparse tensor": lambda n: torch.tensor(matrix(n)).to_sparse(),
    "tensordict": lambda n: TensorDict({"in": {"x": torch.tensor(n)}}, [len(n)]),
    "jax": lambda n: jax.numpy.array(n),
    "keys": lambda n: jax.vmap(jax.random.key)(np.array(n)),
    "scipy": lambda n: scipy.sparse.csc_array(matrix(n)),
    "dask": lambda n: dask.array.from_array(matrix(n), n[-1]),
    "zarr": lambda n: zarr.array(matrix(n), chunks=(n[-1], 3)),
    "xarray": lambda n: xr.DataArray(matrix(n), {"k": [*"abc"]}, ("row", "k"), attrs={"a": n[-1]}),
    "frame": lambda n: pd.DataFrame({"n": with_gap(n, n), "text": with_gap(texts(n), n)}),
    "nullable": lambda n: pd.array(with_gap(n, n), "Int64"),
    "objects or text": lambda n: pd.Series(texts(n), dtype=object if n[-1] == 4 else "str"),
    "categories": lambda n: pd.Series(with_gap(n, n), dtype="category"),
    "labels": lambda n: pd.Series(0, pd.MultiIndex.from_arrays([texts(n), days(n)])),
    "zone": lambda n: pd.DatetimeIndex(with_gap(days(n), n), tz="UTC"),
    "arrow": lambda n: pa.table({"n": pa.chunked_array([n[: n[-1] - 2], n[n[-1] - 2 :]], "int8")}),
    "arrow lists": lambda n: pa.array(with_gap(lists(n), n)),
    "arrow metadata": lambda n: pa.table({"n": with_gap(n, n)}, metadata={"by": str(n[-1])}),
    "dictionary": lambda n: pa.array(texts(n)[::-1]).dictionary_encode()[::-1],
    "polars": lambda n: pl.DataFrame({"l": with_gap(lists(n), n), "day": with_gap(days(n), n)}),
    "data set": lambda n: datasets.Dataset.from_dict({"n": n[::-1]}).select(range(len(n))[::-1]),
}


@pytest.mark.parametrize("name", HOLDERS)
def test_a_row_is_known_whatever_happens_to_the_others(name, tmp_path):
    def data(*n):
        return {"row": np.arange(len(n)), "values": HOLDERS[name](list(n))}

    def step(batch):
        return batch["row"]

    begin(tmp_path, step, data(1, 2, 3, 4), 1, batches=3)
    refused(tmp_path, "row 1 has changed", step, data(1, 7, 3, 4), 1)
    assert resume(tmp_path, step, data(1, 2, 3, 9, 5), 2).tolist() == [*range(5)]


def test_rows_are_the_same_whether_or_not_they_are_padded_or_converted(tmp_path):
    table = pa.table({"ids": lists([1, 2, 3]), "n": [1, 2, 3]})
    begin(tmp_path, lambda batch: np.array(batch["n"]), table, 1)
    batches = iter_batches(table, max_tokens=4, pad=0, to="numpy")
    assert resume(tmp_path, lambda batch: batch["n"], batches).tolist() == [1, 2, 3]


def test_another_transform_is_refused(tmp_path):
    data = datasets.Dataset.from_dict({"n": range(6)})
    begin(tmp_path, dict, data.with_transform(lambda rows: {"n": np.array(rows["n"])}), 2)
    other = data.with_transform(lambda rows: {"n": np.array(rows["n"]) + 1})
    refused(tmp_path, "another step", dict, other, 2)


def test_a_row_that_a_transform_cannot_read_fails_alone():
    data = datasets.Dataset.from_dict({"n": [*"012x456789"]})
    data = data.with_transform(lambda rows: {"n": [*map(int, rows["n"])]})
    with pytest.raises(treecat.FailedRows) as caught:
        map_batches(lambda batch: (batch["n"], len(batch["n"])), data, 3, max_failures=1)
    assert caught.value.result == ([0, 1, 2, 4, 5, 6, 7, 8, 9], [3, 2, 3, 1])


def test_a_finished_job_of_itertuples_is_returned(tmp_path):
    frame = pd.DataFrame({"a": [0.5, 1.5, 2.5]})
    for _ in range(2):
        rows = resume(tmp_path, lambda batch: list(batch.itertuples()), frame, 2)
        assert [(row.Index, row.a) for row in rows] == [(0, 0.5), (1, 1.5), (2, 2.5)]


@pytest.mark.parametrize("plan", [{"batch_size": 1}, {"batch_size": 2, "sampler": [3, 1, 2, 0]}])
def test_categories_that_a_step_infers_are_those_of_one_batch(plan):
    def step(names):
        return pd.Series(names, dtype="category")

    names = [*"cadb"]
    pd.testing.assert_series_equal(map_batches(step, iter_batches(names, **plan)), step(names))


CATEGORIES = {
    "frame": lambda names: pd.DataFrame({"n": 1, "c": pd.Categorical(names, names)}),
    "ordered": lambda names: pd.Series(pd.Categorical(names, names, ordered=True), name="c"),
    "array": lambda names: pd.Categorical([None, *names[1:]], names),
    "index": lambda names: pd.Series(1, pd.CategoricalIndex(names, name="c")),
    "arrow": lambda names: pa.table({"c": pa.array(names).dictionary_encode()}),
    "polars": lambda names: pl.DataFrame({"c": pl.Series(names, dtype=pl.Enum(names))}),
}


@pytest.mark.parametrize("name", CATEGORIES)
def test_categories_are_stored_once(name, tmp_path):
    data = CATEGORIES[name]([f"{n:0100}" for n in range(1000, 0, -1)])
    begin(tmp_path, lambda batch: batch, data, 50, batches=19)
    assert sum(file.stat().st_size for file in tmp_path.rglob("*.*")) < 300_000
    assert len(load_partial(tmp_path)[1]) == 950
    for result in (resume(tmp_path, lambda batch: batch, data, 30), treecat.load(tmp_path)):
        assert (type(result), result.equals(data)) == (type(data), True)
        assert name == "arrow" or repr(result) == repr(data)


def test_threads_inherit_jax_s_precision():
    with jax.enable_x64(True):
        result = map_batches(jax.numpy.array, np.arange(4) + 2**40, 1, concurrency=2)
    assert (np.asarray(result) - 2**40).tolist() == [0, 1, 2, 3]


def test_no_output_is_kept_that_an_earlier_one_could_not_join(tmp_path):
    def step(rows, last=1):
        return pl.Series([{1: 5, 3: last}.get(rows[0])])

    begin(tmp_path, step, range(4), 1, batches=3)
    with pytest.raises(treecat.TreeError, match="String"):
        resume(tmp_path, lambda rows: step(rows, "text"), range(4), 1)
    assert resume(tmp_path, step, range(4), 1).to_list() == [None, 5, None, 1]


def test_data_sets_from_a_step_are_put_in_order_as_one():
    batches = iter_batches({"n": [*range(5)]}, 2, shuffle=True, seed=0)
    assert map_batches(datasets.Dataset.from_dict, batches).to_dict() == {"n": [*range(5)]}


WHOLE = {
    "on disk": lambda n: zarr.full((200, 10**5), n, chunks=(5, 10**5), dtype=float),
    "large": lambda n: np.broadcast_to(np.float32(n), (200, 10**5)),
    "unclear": lambda n: xr.Dataset({"a": ("x", [n]), "b": ("y", [n])}),
    "packed": lambda n: torch.nn.utils.rnn.pack_sequence([torch.tensor([n])]),
    "model": lambda n: torch.nn.Embedding.from_pretrained(torch.full((1, 1), n / 2)),
}


@pytest.mark.parametrize("name", WHOLE)
def test_a_value_without_rows_counts_towards_every_row(name, tmp_path):
    def step(batch):
        return {"row": batch["row"], "all": batch["all"] if name in ("unclear", "packed") else None}

    first, other = ({"row": np.arange(4), "all": WHOLE[name](n)} for n in (1, 2))
    assert peak_bytes(lambda: begin(tmp_path, step, first, 1, whole=["all"])) < 80e6
    refused(tmp_path, "rows 0, 1 have changed", step, other, 1, whole=["all"])
    assert resume(tmp_path, step, first, 2, whole=["all"])["row"].tolist() == [0, 1, 2, 3]


def every_kind_of_input():
    """`jobs_v2/` holds this job, as `write_jobs` stored it. Its hashes must stay as they are."""
    data = {name: holder([1, 2, 3, 4]) for name, holder in HOLDERS.items()}
    return iter_batches(data | {"row": np.arange(4)}, 1, pad={"lists": 0}, lists="rows")


def tagged(batch):
    kinds = pd.Categorical.from_codes(batch["row"], [*"dcba"])
    return {"tags": batch["lists"] + 1, "kind": kinds}


def write_jobs():
    for name, batches in {"unfinished": 3, "finished": 4}.items():
        begin(STORED / name, tagged, every_kind_of_input(), trim=["tags"], batches=batches)


@pytest.mark.parametrize("name", ["unfinished", "finished"])
def test_a_job_stored_in_format_2_is_resumed(name, tmp_path):
    path = shutil.copytree(STORED / name, tmp_path / name)
    assert len(load_partial(path)[0]) == 3 + (name == "finished")
    result = resume(path, tagged, every_kind_of_input(), trim=["tags"])
    assert [*map(list, result["tags"])] == [[2] * n for n in (1, 2, 3, 4)]
    assert list(result["kind"]) == [*"dcba"]


def test_classes_of_one_name_keep_their_own_fields(tmp_path):
    def step(batch):
        return {name: list(batch[[name]].itertuples()) for name in batch}

    frame = pd.DataFrame({"a": [1, 2], "b": [3, 4]})
    begin(tmp_path, step, frame, 1, batches=1)
    for result in (load_partial(tmp_path)[1], *(resume(tmp_path, step, frame, 1) for _ in "ab")):
        assert (result["a"][0].a, result["b"][0].b) == (1, 3)
