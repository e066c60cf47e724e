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
        range(1, 4, 2),
        mask,
        xp(mask),
        xp([1, -1], "int16"),
        np.array([1, 3], "uint8"),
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


@pytest.mark.parametrize("index", [(3, 1), (), np.nonzero([0, 1, 0, 1])])
def test_a_tuple_is_no_index(xp, index):
    assert "Pass a list" in str(refusal(treecat.take, xp.arange(4, 4), index))


@pytest.mark.only("torch", "cuda")
def test_a_uint8_tensor_is_no_index(xp):
    for data in (xp.arange(3), ["a", "b", "c"]):
        assert "bool()" in str(refusal(treecat.take, data, xp([0, 1, 1], "uint8")))


class Stream:
    def __iter__(self):
        return iter(range(3))


@pytest.mark.parametrize("unknown", [Stream(), iter([1, 2, 3]), enumerate("abc"), reversed("abc")])
def test_an_unknown_iterable_is_not_passed_on(unknown):
    data = {"x": unknown, "y": np.arange(3), "tags": {"a", "b", "c"}}
    assert refusal(treecat.iter_batches, data, 2, shuffle=True).path == ("x",)
    assert treecat.take(data, [1], whole=["x"])["tags"] == {"a", "b", "c"}


def test_a_long_tuple_of_scalars_is_rows_even_if_one_is_missing():
    data = {"x": np.arange(40), "names": tuple(map(str, range(39)))}
    assert "has 39 rows" in str(refusal(treecat.take, data, [0]))
    assert treecat.take(data, [0], whole=["names"])["names"] is data["names"]


def test_an_open_npz_file_is_cut_as_a_dict_and_read_once(tmp_path):
    np.savez(tmp_path / "data.npz", x=np.arange(4), y=np.eye(4))
    with np.load(tmp_path / "data.npz") as file:
        assert_same(treecat.take(file, [2]), {"x": np.array([2]), "y": np.eye(4)[[2]]})
        batches = treecat.iter_batches({"file": file}, 3)
    assert_same(treecat.cat(batches), {"file": {"x": np.arange(4), "y": np.eye(4)}})
    assert "closed" in str(refusal(treecat.num_rows, file))


@pytest.mark.parametrize("info", [{}, {"lost": np.zeros(3)}, "text"])
def test_a_list_along_time_is_not_cut_along_the_environments(info):
    rollout = treecat.stack([{"reward": np.arange(3), "info": info}] * 3, whole=["info"])
    assert 'whole=["info"]' in str(refusal(treecat.iter_batches, rollout, 2, dim=1))
    assert len(treecat.take(rollout, [0], 1, whole=["info"])["info"]) == 3
    assert len(treecat.take(rollout, [0], {(): 1, "info": 0}, lists="rows")["info"]) == 1
