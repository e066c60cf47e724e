import numpy as np
import pytest

import treecat
from treecat import map_batches

from .backends import assert_same, refusal, values_of


def test_outputs_are_joined_in_order(xp):
    def step(batch):
        return {"y": batch["x"] + batch["x"], "names": batch["names"], "n": len(batch["names"])}

    result = map_batches(step, {"x": xp.arange(5), "names": list("abcde")}, 2)
    assert_same(result, {"y": xp([0, 2, 4, 6, 8], "int32"), "names": list("abcde"), "n": [2, 2, 1]})


@pytest.mark.parametrize("rows", [1, 4, 5])
def test_pad_last_shows_the_function_one_shape(xp, rows):
    seen = []

    def step(x):
        seen.append(values_of(x).tolist())
        return x, seen[-1], None

    expected = xp.arange(rows), list(range(rows)), None
    assert_same(map_batches(step, xp.arange(rows), 4, pad_last=True), expected)
    assert seen == {1: [[0] * 4], 4: [[0, 1, 2, 3]], 5: [[0, 1, 2, 3], [4] * 4]}[rows]


@pytest.mark.parametrize("reduce", [np.mean, lambda x: np.array(1.0), lambda x: x[:1], str])
def test_pad_last_refuses_an_output_without_rows(reduce):
    error = refusal(map_batches, lambda x: {"loss": reduce(x)}, np.ones(4), 2, pad_last=True)
    assert (error.path, error.index) == (("loss",), 0)


def test_lists_may_name_a_path_of_the_data_or_of_the_outputs():
    data, lists = {"in": [np.ones(4)] * 2}, {"in": "fields", "out": "fields"}
    result = map_batches(lambda batch: {"out": batch["in"]}, data, 3, lists=lists)
    assert_same(result, {"out": data["in"]})
    refusal(map_batches, lambda batch: 1, data, 3, lists=lists)


def test_the_function_s_exception_passes_through_with_a_note():
    def step(x):
        if x[0]:
            raise StopIteration("mine")
        return x

    with pytest.raises(StopIteration, match="mine") as caught:
        map_batches(step, np.arange(4), 2)
    assert caught.value.__notes__ == ["treecat.map_batches was at batch 1, with rows 2 to 3."]


def test_no_rows_is_an_error():
    assert "no rows" in str(refusal(map_batches, len, np.ones(0), 2))


def test_describe_has_a_line_for_each_leaf(xp):
    tree = {"x": xp.arange(1000, 2), "pair": [np.ones(1)] * 2, "none": None}
    lines = [line.split() for line in treecat.describe(tree).splitlines()]
    assert [line[0] for line in lines] == [
        "path",
        "['x']",
        "['pair'][0]",
        "['pair'][1]",
        "['none']",
    ]
    assert lines[1][2:5] == ["int32", "(1000,", "2)"]
    assert lines[2][1:] == ["numpy", "float64", "(1,)", "cpu", "8", "B"]


def test_any_library_converts_to_numpy(xp):
    tree = {"x": xp.arange(2), "rows": [xp.arange(1), "a"]}
    expected = {"x": np.arange(2, dtype="int32"), "rows": [np.zeros(1, "int32"), "a"]}
    assert_same(treecat.convert(tree, "numpy"), expected)
    with pytest.raises(ValueError, match="library"):
        treecat.convert(tree, "cupy")
