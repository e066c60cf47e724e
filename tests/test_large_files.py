"""With `directory=`, lists of arrays and arrays on disk pass through memory a part at a time."""

import copy
import sys
import threading
import tracemalloc

import dask.array
import numpy as np
import polars as pl
import pytest
import zarr

import treecat

from .backends import assert_same, collected, every_way, refusal
from .hdf5 import h5py, needs_hdf5
from .test_directory import names, run

X = np.arange(60.0).reshape(10, 6)
RAGGED = ["0-array.offsets.npy", "0-array.values.npy"]


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


LISTS = {
    "alike": lambda xp, n: [xp.arange(n, 2), xp.arange(0, 2)],
    "dtypes": lambda xp, n: [xp.arange(n, dtype="int32" if n else "float32")] * 2,
    "shapes": lambda xp, n: [xp.arange(n, 2), xp.arange(2, n)],
    "records": lambda xp, n: [{"x": xp.arange(n + 1), "n": n}, None],
    "mixed": lambda xp, n: [xp.arange(n)] * 2 if n else ["a", {"b": 1}],
    "empty": lambda xp, n: [xp.arange(n)] * 2 if n else [],
}


@every_way
@pytest.mark.only("numpy", "torch", "jax")
@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize("kind", LISTS)
def test_a_list_of_rows_comes_back_from_files(xp, cat, kind, tmp_path):
    items = [LISTS[kind](xp, n) for n in (3, 0, 1)]
    result = cat(items, lists="rows", directory=tmp_path)
    assert_same([result, treecat.load(tmp_path)], [[row for item in items for row in item]] * 2)
    assert names(tmp_path) == (RAGGED if kind in ("alike", "empty") else ["treecat.bin"])


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize("kind", [*LISTS][:-1])
@pytest.mark.only("numpy", "torch")
def test_a_job_puts_such_rows_in_order(xp, kind, tmp_path):
    def step(rows):
        return [LISTS[kind](xp, row % 3)[row % 2] for row in rows]

    batches = treecat.iter_batches(range(9), 2, shuffle=True, seed=0)
    result = treecat.map_batches(step, batches, lists="rows", directory=tmp_path)
    assert_same([result, treecat.load(tmp_path)], [step(range(9))] * 2)


def test_a_collector_s_earlier_results_keep_their_rows(tmp_path):
    collector, lock = treecat.Collector(lists="rows", directory=tmp_path), threading.Lock()
    collector.add([X[0], X[1, :2]])
    first = collector.result()
    collector.add([{"x": np.ones(2000), "lock": lock}])
    first[0][:] = -1
    assert_same(collector.result(), [X[0], X[1, :2], {"x": np.ones(2000), "lock": lock}])
    assert_same(first[1], X[1, :2])


@pytest.mark.parametrize("cat", [treecat.cat, collected])
@pytest.mark.parametrize("wrap", [lambda row: row, lambda row: {"mask": row}])
def test_lists_of_arrays_leave_memory_as_they_arrive(cat, wrap, tmp_path):
    items = ([wrap(np.ones(10_000 + n)) for n in range(10)] for _ in range(100))
    assert peak_bytes(lambda: cat(items, directory=tmp_path)) < 20e6


def in_hdf5(values, path):
    return h5py.File(path / "data.h5", "w").create_dataset("x", data=values, chunks=(3, 2))


SOURCES = [
    pytest.param(in_hdf5, marks=needs_hdf5),
    lambda values, path: zarr.array(values, chunks=(len(values) // 3, 4)),
    lambda values, path: dask.array.from_array(values, (len(values) // 5, 4)),
]


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("join", [treecat.cat, treecat.stack])
@pytest.mark.parametrize("options", [{}, {"dim": 1}, {"pad": -1, "pad_side": "left"}])
def test_an_array_on_disk_is_joined_as_it_would_be_in_memory(source, join, options, tmp_path):
    other = (X[:, :5] if "pad" in options else X).astype("f4")
    stored = source(X, tmp_path)
    result = join([stored, other, stored], directory=tmp_path / "result", **options)
    assert_same(np.asarray(result), join([X, other, X], **options))


@pytest.mark.parametrize(
    "lazy",
    [
        zarr.full((200, 10**5), 1.0, chunks=(5, 10**5)),
        dask.array.ones((200, 10**5), chunks=(5, -1)),
    ],
)
def test_an_array_on_disk_is_read_a_slab_at_a_time(lazy, tmp_path):
    def step(batch):
        return np.asarray(batch).sum(1)

    assert peak_bytes(lambda: treecat.cat([lazy], directory=tmp_path / "a")) < 80e6
    assert peak_bytes(lambda: treecat.map_batches(step, lazy, 5, directory=tmp_path / "b")) < 80e6


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_polars_table_is_mapped(tmp_path):
    frame = pl.DataFrame({"n": np.arange(10**7), "x": 0.5})
    treecat.cat([frame], directory=tmp_path)
    script = """
import polars, pyarrow
resident = lambda: int(open("/proc/self/statm").read().split()[1]) * 4096
before, result = resident(), treecat.load(sys.argv[1])
print(resident() - before)
"""
    assert int(run(script, tmp_path).stdout) < 50e6
    assert treecat.load(tmp_path).equals(frame)


@pytest.mark.parametrize(
    "column",
    [
        pl.Series("", [1, 2]),
        pl.Series("n", [1, 2], pl.Int128),
        pl.Series("e", [*"ab"], pl.Enum([*"ba"])),
    ],
)
def test_a_large_polars_column_keeps_its_name_and_dtype(column, tmp_path):
    column = column.gather(np.arange(2 * 10**6) % 2)
    treecat.cat([column], directory=tmp_path)
    assert treecat.load(tmp_path).equals(column, check_dtypes=True, check_names=True)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x: dask.array.ma.masked_greater(x, 3), "mask"),
        (lambda x: x.map_blocks(lambda block: block / 2, dtype=int), "float64"),
        (lambda x: x.map_blocks(lambda block: block[::2], dtype=int), "shape"),
    ],
)
def test_a_dask_array_that_a_file_would_change_is_refused(change, words, tmp_path):
    lazy = dask.array.arange(8, chunks=4)
    assert words in str(refusal(treecat.cat, [change(lazy)], directory=tmp_path / "a"))
    assert words in str(refusal(treecat.map_batches, change, lazy, 4, directory=tmp_path / "b"))


def test_a_copy_of_a_collector_s_copy_has_files_of_its_own(tmp_path):
    collector = treecat.Collector(directory=tmp_path)
    for count in range(1, 4):
        collector.add(X[0])
        assert len(collector.result()) == 6 * count
        collector = copy.copy(collector)
