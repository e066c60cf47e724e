import numpy as np
import pytest

import treecat

from .backends import assert_same, refusal, values_of


def test_an_int_drops_the_axis(xp):
    data = {"x": xp.arange(3, 2), "name": list("abc"), "split": "test"}
    for index in (2, -1, np.int64(2), xp(2, "int32")):
        expected = {"x": xp([4, 5], "int32"), "name": "c", "split": "test"}
        assert_same(treecat.take(data, index), expected)


def test_an_index_may_come_from_any_library(xp):
    data = xp.arange(4), np.arange(4), list("abcd")
    expected = xp([1, 3], "int32"), np.array([1, 3]), ["b", "d"]
    mask = [False, True, False, True]
    for index in (
        [1, -1],
        (1, 3),
        range(1, 4, 2),
        mask,
        xp(mask),
        xp([1, -1], "int16"),
        xp([1, 3], "uint8"),
        np.array([3, 1])[::-1],
        [np.int8(1), np.int64(3)],
    ):
        assert_same(treecat.take(data, index), expected)


def test_no_rows_and_one_row_keep_their_axis(xp):
    assert_same(treecat.take(xp.arange(3, 2), []), xp.arange(0, 2))
    assert_same(treecat.take(np.ones((3, 2)), xp([1], "int32")), np.ones((1, 2)))


@pytest.mark.parametrize(
    "index",
    [3, -4, [0, 3], [-4], [2**70], np.array([2**64 - 1], "uint64"), [True], np.zeros((1, 1), int)],
)
def test_out_of_range_is_an_index_error(xp, index):
    with pytest.raises(IndexError):
        treecat.take(xp.arange(3), index)


@pytest.mark.parametrize("index", [1.0, [0.5], "a", None, True, [True, 2, 0], [[0]], ..., {0}])
def test_other_indices_are_a_type_error(index):
    with pytest.raises(TypeError):
        treecat.take(np.arange(3), index)


@pytest.mark.only("numpy", "torch", "cuda", "strict")
def test_a_slice_is_a_view_and_row_numbers_a_copy(xp):
    x, index = xp.arange(3), np.array([-1])
    treecat.take(x, slice(1))[0] = 7
    treecat.take(x, index)[0] = 7
    assert values_of(x).tolist() == [7, 1, 2]
    assert index.tolist() == [-1]


def test_leaves_must_agree_on_their_rows(xp):
    error = refusal(treecat.num_rows, {"n": 1, "x": xp.arange(3), "y": {"z": xp.arange(4)}})
    assert (error.path, error.index) == (("y", "z"), None)
    assert "has 4 rows but tree['x'] has 3" in str(error)
    assert "nothing with rows" in str(refusal(treecat.num_rows, {"n": 1, "loss": xp(1, "int32")}))
    assert treecat.num_rows((xp.arange(2, 5), list("abcde")), dim=1) == 5


def test_unstack_passes_on_what_has_no_rows():
    rows = treecat.unstack({"n": [1, 2], "split": "test"})
    assert rows == [{"n": 1, "split": "test"}, {"n": 2, "split": "test"}]
    assert treecat.unstack({"x": np.ones((0, 2)), "split": "test"}) == []


def test_masks_are_cut_too():
    masked = np.ma.array([1, 2, 3], mask=[0, 1, 0])
    assert treecat.take(masked, [1, 0]).tolist() == [None, 1]
    assert treecat.cat(treecat.iter_batches(masked, 1)).tolist() == [1, None, 3]
    assert treecat.stack(treecat.unstack(masked)).tolist() == [1, None, 3]
