"""Arrow's layouts that its own `take` refuses."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import treecat

from .backends import every_way, refusal

TEXT = [None if n % 7 == 3 else f"{n // 2} " * (n % 11) for n in range(40)]
VIEW = pa.string_view()
LISTS = [None if n % 5 == 1 else TEXT[n : n + n % 3] for n in range(40)]
RUNS = pc.run_end_encode(pa.array([None if n // 3 == 2 else n // 3 for n in range(40)]))
COLUMNS = {
    "text": pa.array(TEXT, VIEW),
    "bytes": pa.array(TEXT, VIEW).cast(pa.binary_view()),
    "runs": RUNS,
    "runs of text": pc.run_end_encode(pa.array(sorted(map(str, TEXT))), run_end_type=pa.int16()),
    "list": pa.array(LISTS, pa.list_(VIEW)),
    "large list": pa.array(LISTS, pa.large_list(VIEW)),
    "pairs": pa.array([[text, "b"] if text else None for text in TEXT], pa.list_(VIEW, 2)),
    "map": pa.array([[("key", text)] if text else None for text in TEXT], pa.map_(VIEW, VIEW)),
    "struct": pa.StructArray.from_arrays(
        [pa.array(TEXT, VIEW), RUNS], ["a", "b"], mask=pa.array(np.arange(40) % 6 == 0)
    ),
    "json": pa.array(map(str, range(40)), pa.json_(VIEW)),
}
SHAPES = {
    "array": lambda column: column,
    "chunks": lambda column: pa.chunked_array([column[:9], column[9:9], column[9:]]),
    "table": lambda column: pa.table({"a": pa.chunked_array([column[:9], column[9:]])}),
    "record batch": lambda column: pa.record_batch({"a": column, "n": range(len(column))}),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", COLUMNS)
def test_rows_are_cut_and_keep_their_type(name, shape):
    data = SHAPES[shape](COLUMNS[name][3:])
    rows = data.to_pylist()
    for index in ([36, 0, 0, 4, 5, 12], [], [7]):
        found = treecat.take(data, index)
        found.validate(full=True)
        assert found.to_pylist() == [rows[row] for row in index]
        assert found[:0].equals(data[:0])
    assert treecat.cat([data[20:], data[:20]]).to_pylist() == rows[20:] + rows[:20]
    for options in ({}, {"shuffle": True}, {"copy": False}):
        joined, order = treecat.cat(treecat.iter_batches((data, np.arange(37)), 4, **options))
        assert joined.to_pylist() == [rows[row] for row in order]


def test_a_copy_of_views_holds_only_its_own_text():
    table = pa.table(pl.DataFrame({"text": [f"{n:100}" for n in range(10_000)]}))
    assert table["text"].type == VIEW
    for rows in (treecat.take(table, [5, 9000]), treecat.cat([table[:2]])):
        assert len(pickle.dumps(rows)) < 2000


@every_way
def test_views_join_other_text_and_runs_join_only_runs(cat):
    joined = cat([pa.array(["a"], VIEW), pa.array(["b"])])
    assert joined.equals(pa.array(["a", "b"], pa.large_string()))
    assert "No dtype" in str(refusal(cat, [RUNS, pa.array([1])]))
    assert "No dtype" in str(refusal(cat, [pa.array(["a"], VIEW), pa.array([1])]))


@every_way
def test_sliced_runs_keep_their_rows_beside_columns_that_are_cast(cat):
    first = pa.table({"n": pa.array([1], pa.int8()), "runs": pa.nulls(1)})
    joined = cat([first, pa.table({"runs": RUNS[30:32], "n": [2, 3]})])
    assert joined.to_pydict() == {"n": [1, 2, 3], "runs": [None, 10, 10]}
    assert len(treecat.take(pa.chunked_array([], COLUMNS["struct"].type), [])) == 0


def test_more_rows_than_the_run_ends_can_count_are_refused():
    assert "int16" in str(refusal(treecat.take, COLUMNS["runs of text"], [0] * 40_000))


@pytest.mark.parametrize("cls", [pa.ListViewArray, pa.LargeListViewArray])
def test_list_views_are_padded_and_measured(cls):
    table = pa.table({"ids": cls.from_arrays([0, 3, 0, 1, 2], [1, 2, 3, 0, 1], [1, 2, 3, 4, 5])})[
        1:
    ]
    batches = treecat.iter_batches(table, max_tokens=6, pad=0)
    assert [batch["ids"].tolist() for batch in batches] == [[[1, 2, 3], [4, 5, 0]], [[3], [0]]]


def in_pandas(column):
    return pd.arrays.ArrowExtensionArray(column)


def values_in(column):
    return pa.chunked_array(column.array.__arrow_array__()).to_pylist()


@pytest.mark.parametrize("name", COLUMNS)
def test_pandas_columns_in_these_layouts_are_cut(name):
    rows, labels = COLUMNS[name].to_pylist(), pd.Index(np.arange(40) // 2, name="label")
    frame = pd.DataFrame({"a": in_pandas(COLUMNS[name]), 0: range(40)}, labels)
    frame["objects"] = pd.Series(["text"] * 40, labels, object)
    frame.attrs["unit"] = "m"
    for options in ({}, {"shuffle": True}, {"copy": False}):
        joined, series = treecat.cat(treecat.iter_batches((frame, frame["a"]), 3, **options))
        order = joined[0].tolist()
        assert values_in(joined["a"]) == values_in(series) == [rows[row] for row in order]
        pd.testing.assert_frame_equal(joined[[0, "objects"]], frame[[0, "objects"]].take(order))
        assert (joined["a"].dtype, joined.attrs) == (frame["a"].dtype, frame.attrs)
        assert (series.name, series.index.tolist()) == ("a", joined.index.tolist())


def test_pandas_views_are_an_index_and_lie_beside_padded_rows():
    text = in_pandas(pa.array(["a", "b"], VIEW))
    assert treecat.take(pd.Series([1, 2], pd.Index(text)), [1]).index[0] == "b"
    (batch,) = treecat.iter_batches(pd.DataFrame({"text": text, "ids": [[1], [2, 3]]}), 2, pad=0)
    assert (values_in(batch["text"]), batch["ids"].tolist()) == (["a", "b"], [[1, 0], [2, 3]])


@every_way
def test_pandas_columns_join_as_arrow_s_own_do(cat):
    def joined(*columns):
        return values_in(cat([pd.Series(in_pandas(column)) for column in columns]))

    assert joined(pa.array(["a"], VIEW), pa.array(["b"]), pa.array([np.nan])) == ["a", "b", None]
    assert joined(pa.nulls(1, pa.int8()), pa.array([[1]])) == [None, [1]]
    assert "No dtype" in str(refusal(joined, RUNS, pa.array([1])))


@every_way
@pytest.mark.parametrize(
    "make",
    [
        lambda values: pd.DataFrame({"a": values}, copy=False),
        lambda values: pd.Series(values, copy=False),
        lambda values: pd.Series([0, 0], pd.Index(values, copy=False)),
    ],
)
def test_pandas_columns_do_not_share_a_buffer_with_the_result(cat, make):
    buffer = np.ones(2)
    joined = cat([make(in_pandas(pa.array(buffer)))] * 2)
    expected = pickle.loads(pickle.dumps(joined))
    buffer[:] = 7
    assert joined.equals(expected)


def test_a_table_with_an_empty_chunk_is_loaded(tmp_path):
    table = pa.table({"a": pa.chunked_array([[1, 2], [], [3]], pa.int64()), "b": [7, 8, 9]})
    imported = pa.table(table)  # as from another library: its empty chunk has an offset
    tree = table, imported, imported["b"]
    treecat.cat([tree], directory=tmp_path)
    assert treecat.load(tmp_path) == treecat.cat([tree]) == tree
    assert treecat.cat(treecat.iter_batches(tree, 3)) == tree


@pytest.mark.parametrize("wrap", [lambda table: table, lambda table: [table] * 3])
def test_outputs_with_an_empty_chunk_are_resumed(wrap, tmp_path):
    table = pa.table({"a": pa.chunked_array([[1, 2], [], [3]], pa.int64()), "b": [7, 8, 9]})
    calls = []

    def step(rows):
        calls.append(1 / (len(calls) != 1 or is_resumed))
        return wrap(table)

    options = {"directory": tmp_path, "resume": True, "lists": "rows", "version": "1"}
    is_resumed = False
    with pytest.raises(ZeroDivisionError):
        treecat.map_batches(step, np.arange(6), 3, **options)
    is_resumed = True
    result = treecat.map_batches(step, np.arange(6), 3, **options)
    assert len(calls) == 2
    assert result == treecat.load(tmp_path) == treecat.cat([wrap(table)] * 2, lists="rows")
