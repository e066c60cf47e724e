"""Data on disk: HDF5, Zarr, Hugging Face data sets, and tables in chunks."""

import json
import threading
import time
import tracemalloc

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import zarr

import treecat
from treecat import iter_batches, take

from .backends import assert_same, lowered_limits, refusal
from .hdf5 import h5py, needs_hdf5

X = np.arange(1200, dtype="float32").reshape(200, 6)
TEXT = [f"row {n} ü" for n in range(200)]
TOKENS = [[n + 1] * (n % 5) for n in range(200)]
INDICES = [
    [5, 199, 5, -200, 64],
    [],
    slice(3, 90),
    slice(None, None, -7),
    slice(5, 5),
    X[:, 0] > 600,
]


@pytest.fixture(
    params=[
        pytest.param("contiguous", marks=needs_hdf5),
        pytest.param("lzf", marks=needs_hdf5),
        "zarr",
        "rectilinear zarr",
    ]
)
def group(request, tmp_path):
    if request.param.endswith("zarr"):
        chunks = (7, 4) if request.param == "zarr" else [[1, 90, 3, 3, 60, 43], [1, 5]]
        with zarr.config.set({"array.rectilinear_chunks": True}):
            root = zarr.open_group(tmp_path / "data.zarr")
            root.create_array("x", data=X, chunks=chunks)
            root.create_array("meta/text", shape=200, dtype=str, chunks=(16,))[:] = TEXT
            root.create_array("rate", shape=(), dtype="i8")[()] = 8
            yield root
        return
    options = {"chunks": (7, 4), "compression": "lzf"} if request.param == "lzf" else {}
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file.create_dataset("x", data=X, **options)
        file["meta/text"], file["rate"] = TEXT, 8
        yield file


@pytest.mark.parametrize("is_small", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shuffle": True, "seed": 0},
        {"sampler": [9, 9, 150, 2] * 5, "prefetch": 2},
        {"copy": False},
    ],
)
def test_a_group_gives_the_batches_that_memory_would(group, options, is_small):
    expected = list(iter_batches(np.arange(200), 3, **options))
    with lowered_limits(is_small):
        found = list(iter_batches((group, np.arange(200)), 3, **options))
    assert_same([rows for _, rows in found], expected)
    for batch, rows in found:
        assert_same(batch["x"], X[rows])
        assert batch["meta"]["text"].tolist() == [TEXT[row] for row in rows]
        assert (type(batch), batch["rate"]) == (dict, 8)


def test_take_reads_any_rows(group):
    for index in INDICES:
        found = take(group, index)
        assert_same(found["x"], X[index])
        assert found["meta"]["text"].tolist() == np.array(TEXT)[index].tolist()
    assert (take(group, 7)["meta"]["text"], treecat.num_rows(group)) == (TEXT[7], 200)
    assert_same(take(group["x"], [5, 0], dim=1), X[:, [5, 0]])
    assert_same(treecat.cat(iter_batches(group["x"], 4, dim=1), 1), X)
    assert "disk" in treecat.describe(group)


def test_stored_arrays_are_mapped_converted_and_joined(group, tmp_path):
    x = group["x"]
    assert_same(treecat.map_batches(lambda b: b + 1, x, 64, directory=tmp_path / "out"), X + 1)
    assert_same(next(iter_batches(x, 2, to="torch")), torch.from_numpy(X[:2]))
    assert_same(
        [treecat.cat([x, x]), treecat.cat(treecat.rebatch([x, x], 64))], [np.tile(X, (2, 1))] * 2
    )
    assert "to=" in str(refusal(iter_batches, x, 2, device="meta"))


@pytest.fixture
def counted(tmp_path):
    """A compressed HDF5 data set, and the reads that were made of it."""
    reads = []

    class Counted(h5py.Dataset):
        fails = False

        def __getitem__(self, index):
            if self.fails:
                raise OSError("unreadable")
            rows = super().__getitem__(index)
            reads.append((len(rows), threading.current_thread()))
            return rows

    with h5py.File(tmp_path / "data.h5", "w") as file:
        values = np.arange(40_000, dtype="f4")[:, None] * np.ones(64, "f4")
        yield (
            Counted(file.create_dataset("x", data=values, chunks=(500, 64), compression="lzf").id),
            reads,
        )


@needs_hdf5
def test_a_shuffled_pass_reads_the_data_a_few_times_and_starts_small(counted):
    data, reads = counted
    running = iter(iter_batches(data, 8, shuffle=True))
    next(running)
    assert sum(rows for rows, _ in reads) <= 8 * 500
    assert sum(1 for _ in running) == 4999
    assert sum(rows for rows, _ in reads) < 5 * len(data)


@pytest.mark.parametrize("prefetch", [0, 2])
@needs_hdf5
def test_the_window_is_bounded_for_the_whole_tree(counted, prefetch, monkeypatch):
    monkeypatch.setattr("treecat._cut.windows.WINDOW_BYTES", 4 * 2**20)
    monkeypatch.setattr("treecat._backends.chunked.SLAB_BYTES", 2**17)
    batches = iter_batches((counted[0],) * 3, 64, shuffle=True, prefetch=prefetch)
    tracemalloc.start()
    try:
        total = sum(float(a[:, 0].sum(dtype="f8")) for a, _, _ in batches)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert total == sum(range(40_000))
    assert 2 * 2**20 < peak < 6 * 2**20  # of 30 MB


@needs_hdf5
def test_prefetch_reads_the_next_window(counted):
    data, reads = counted
    running = iter(iter_batches(data, 8, prefetch=1))
    assert len([next(running) for _ in range(3)]) == 3
    deadline = time.monotonic() + 30
    while sum(rows for rows, _ in reads) < 8 * (1 + 8 + 64) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert sum(rows for rows, _ in reads) == 8 * (1 + 8 + 64)
    running.close()
    assert not any(thread.is_alive() for _, thread in reads)


@pytest.mark.parametrize("prefetch", [0, 2])
@needs_hdf5
def test_a_failed_read_names_its_leaf_and_loses_no_place(counted, prefetch):
    data = {"x": counted[0]}
    batches, resumed = (
        iter_batches(data, 50, shuffle=True, seed=0, prefetch=prefetch) for _ in "ab"
    )
    running = iter(batches)
    seen = [next(running)]
    type(data["x"]).fails = True
    with pytest.raises(OSError, match=r"(?s)unreadable.*tree\['x'\]"):
        seen.extend(running)
    type(data["x"]).fails = False
    resumed.load_state_dict(batches.state_dict())
    expected = np.random.default_rng(0).permutation(40_000).tolist()
    for rest in (resumed, running):
        assert treecat.cat([*seen, *rest])["x"][:, 0].tolist() == expected


@needs_hdf5
def test_a_closed_file_is_a_clear_error(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        data = {"x": file.create_dataset("x", data=X)}
        batches = iter_batches(data, 2)
        next(batches)
    for call in (lambda: next(batches), lambda: take(data, 0), lambda: iter_batches(file, 2)):
        assert "closed" in str(refusal(call))
    assert json.loads(batches.state_dict()["pass"])["position"] == 2


@needs_hdf5
def test_ragged_rows_in_hdf5_are_padded(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        ids = file.create_dataset("ids", (200,), h5py.vlen_dtype("int64"))
        for row, tokens in enumerate(TOKENS):
            ids[row] = tokens
        assert_same(
            treecat.map_batches(lambda x: x, iter_batches(ids, max_tokens=16, pad=0), pad=0),
            treecat.stack(TOKENS, pad=0),
        )


@needs_hdf5
@pytest.mark.parametrize("options", [{}, {"shuffle": True, "seed": 0}])
def test_the_axes_of_an_hdf5_dtype_are_axes_of_its_rows(options, tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        data = file.create_dataset("x", (200,), ("f4", (6,)))
        data[:] = X
        assert_same(list(iter_batches(data, 6, **options)), list(iter_batches(X, 6, **options)))
        assert_same([take(data, index) for index in INDICES], [X[index] for index in INDICES])
        assert_same([take(data, 3, dim=-2), treecat.cat([data])], [X[3], X])
        nested = file.create_dataset("nested", (4,), (("f4", (3,)), (2,)))
        assert take(nested, [3, 0]).shape == (2, 2, 3)
        assert "(200, 6)" in treecat.describe(data)
        assert "dtype" in str(refusal(iter_batches, data, 2, dim=-1, **options))


@needs_hdf5
def test_hdf5_values_without_rows_are_passed_on(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["x"], file["nothing"] = X, h5py.Empty("f4")
        file.create_dataset("mean", (), ("f4", (6,)))
        assert (treecat.num_rows(file), take(file, [0])["mean"].tolist()) == (200, [0] * 6)


def dataset():
    parts = (
        {"x": X[a : a + 50], "text": TEXT[a : a + 50], "n": range(a, a + 50)}
        for a in range(0, 200, 50)
    )
    return datasets.concatenate_datasets([*map(datasets.Dataset.from_dict, parts)])


def doubled(batch):
    return {"twice": [2 * n for n in batch["n"]]}


VIEWS = {
    "plain": lambda ds: ds,
    "shuffled": lambda ds: ds.shuffle(0).select(range(1, 200, 2)),
    "numpy": lambda ds: ds.shuffle(0).with_format("numpy"),
    "torch": lambda ds: ds.with_format("torch", ["x"], output_all_columns=True),
    "some columns": lambda ds: ds.with_format("numpy", ["n"]),
    "transform": lambda ds: ds.shuffle(0).with_transform(doubled),
    "column": lambda ds: ds.shuffle(0)["text"],
    "formatted column": lambda ds: ds.with_format("torch")["x"],
    "nested column": lambda ds: ds.map(lambda row: {"meta": {"id": row["n"]}})["meta"]["id"],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("options", [{}, {"shuffle": True, "prefetch": 1}])
def test_a_data_set_s_batch_is_what_its_indexing_gives(view, options):
    ds = view(dataset())
    for batch, rows in iter_batches((ds, [*range(len(ds))]), 16, **options):
        assert_same(batch, ds[rows])
    assert treecat.num_rows(ds) == len(ds)
    for index in ([7, 7, 2], slice(3, 9), 4):
        assert_same(take(ds, index), ds[index])


def test_a_data_set_may_give_tables_and_is_mapped(tmp_path):
    ds = dataset().shuffle(0)
    pd.testing.assert_frame_equal(
        next(iter_batches(ds.with_format("pandas"), 4)), ds.with_format("pandas")[:4]
    )
    assert next(iter_batches(ds.with_format("arrow"), 4)) == ds.with_format("arrow")[:4]
    options = {"directory": tmp_path, "resume": True}
    assert treecat.map_batches(doubled, ds, 16, **options) == doubled(ds[:])
    with pytest.raises(ValueError, match="other data"):
        treecat.map_batches(doubled, dataset().shuffle(1), 16, **options)
    assert "to=" in str(refusal(iter_batches, ds, 2, device="meta"))
    assert next(iter_batches(ds.with_format("torch"), 2, device="meta"))["x"].is_meta


COLUMNS = {"ids": TOKENS, "labels": TOKENS, "n": [*range(200)], "text": TEXT}
WITH_TOKENS = {
    "data set": lambda: datasets.Dataset.from_dict(COLUMNS).shuffle(0),
    "torch data set": lambda: datasets.Dataset.from_dict(COLUMNS).with_format("torch"),
    "transform": lambda: datasets.Dataset.from_dict(COLUMNS).with_transform(dict),
    "pandas data set": lambda: datasets.Dataset.from_dict(COLUMNS).with_format("pandas"),
    "its columns": lambda: {name: datasets.Dataset.from_dict(COLUMNS)[name] for name in COLUMNS},
    "arrow": lambda: pa.Table.from_batches(pa.table(COLUMNS).to_batches(30)),
    "arrow columns": lambda: {name: pa.array(values) for name, values in COLUMNS.items()},
    "polars": lambda: pl.DataFrame(COLUMNS),
    "pandas": lambda: pd.DataFrame(COLUMNS),
    "pandas on arrow": lambda: pa.table(COLUMNS).to_pandas(types_mapper=pd.ArrowDtype),
}


@pytest.mark.parametrize("name", WITH_TOKENS)
def test_token_columns_are_padded_and_measured(name):
    data, seen = WITH_TOKENS[name](), []
    options = {"lengths": [*map(len, TOKENS)]} if name == "transform" else {}
    pad = {"ids": 0, "labels": -100}
    for batch in iter_batches(data, max_tokens=16, shuffle=True, pad=pad, to="torch", **options):
        rows = np.asarray(batch["n"]).tolist()
        for key, fill in pad.items():
            assert_same(batch[key], treecat.collate([TOKENS[row] for row in rows], pad=fill))
        assert (batch["ids"].numel() <= 16, len(batch["text"])) == (True, len(rows))
        seen += rows
    assert sorted(seen) == [*range(200)]
    assert "'lables'" in str(refusal(iter_batches, data, 2, pad={"lables": 0}))


def test_missing_tokens_are_refused():
    for column in (pa.array([[1], None]), pa.array([[1], [None]]), pl.Series([[1], None])):
        assert "missing" in str(refusal(iter_batches, column, 2, pad=0))


@pytest.mark.parametrize("is_small", [False, True])
@pytest.mark.parametrize("library", ["arrow", "arrow column", "polars"])
def test_a_table_in_chunks_gives_the_rows_of_one_in_one(library, is_small):
    table = pa.Table.from_batches(pa.table({"text": TEXT}).to_batches(7))
    data = {
        "arrow": table,
        "arrow column": table["text"],
        "polars": pl.from_arrow(table, rechunk=False),
    }[library]
    with lowered_limits(is_small):
        found, rows = treecat.cat(iter_batches((data, [*range(200)]), 9, shuffle=True))
    for part, rows in ((found, rows), (take(data, [150, 3, 150]), [150, 3, 150])):  # noqa: B020
        assert np.asarray(part if library == "arrow column" else part["text"]).tolist() == [
            TEXT[r] for r in rows
        ]


def test_row_groups_and_csv_chunks_are_rebatched(tmp_path):
    table = pa.table({"n": range(200), "text": TEXT})
    pq.write_table(table, tmp_path / "data.parquet", row_group_size=37)
    file = pq.ParquetFile(tmp_path / "data.parquet")
    batches = list(treecat.rebatch(map(file.read_row_group, range(file.num_row_groups)), 64))
    assert ([*map(len, batches)], pa.concat_tables(batches)) == ([64, 64, 64, 8], table)
    (tmp_path / "data.csv").write_text("n,note\n1,\n2,\n3,a\n,b\n5,c\n")
    with pd.read_csv(tmp_path / "data.csv", chunksize=2) as chunks:
        found = treecat.cat(treecat.rebatch(chunks, 3))
    pd.testing.assert_frame_equal(found, pd.read_csv(tmp_path / "data.csv"))
