import itertools
import pickle

import numpy as np
import pytest

from treecat._backends.threads import LARGE_BYTES
from treecat._storage.buffer import HEAP_BYTES

from .backends import assert_same, every_way, refusal, values_of

pytestmark = every_way


def test_each_kind_of_leaf_is_joined_its_own_way(cat, xp):
    marker = object()
    items = [
        {"x": xp([[1, 2]], "int32"), "loss": xp(1, "float32"), "id": ["a"], "n": 1, "no": None},
        {
            "no": None,
            "n": marker,
            "id": ["b"],
            "loss": xp(2, "float32"),
            "x": xp([[3, 4]], "int32"),
        },
    ]
    expected = {"x": xp([[1, 2], [3, 4]], "int32"), "loss": xp([1, 2], "float32")}
    assert_same(cat(items), expected | {"id": ["a", "b"], "n": [1, marker], "no": None})


def test_a_leaf_may_be_the_whole_tree(cat):
    assert cat([[0, 1], [2]]) == [0, 1, 2]
    assert_same(cat(["a", 0, 1.0, None, np.int8(1)]), ["a", 0, 1.0, None, np.int8(1)])
    assert cat([None, None]) is None
    assert cat([{}, {}]) == {}
    assert cat([(), ()]) == ()


def test_dim_moves_arrays_but_not_lists_or_losses(cat, xp):
    item = xp.arange(2, 3), ["a"], xp(1, "int32")
    joined = xp(np.tile(np.arange(6).reshape(2, 3), 2), "int32")
    assert_same(cat([item, item], 1), (joined, ["a", "a"], xp([1, 1], "int32")))
    assert "dim=2" in str(refusal(cat, [item, item], 2))


@pytest.mark.only("numpy", "torch", "cuda", "strict")
@pytest.mark.parametrize("count", [1, 2])
def test_the_result_shares_nothing_with_the_input(cat, xp, count):
    item = {"x": xp.arange(3), "rows": [[1], [2], [3]], "boxes": [xp.arange(n) for n in (1, 2, 4)]}
    result = cat([item] * count)
    result["x"][0] = 9
    result["rows"][0].append(9)
    result["boxes"][0][0] = 9
    assert (int(item["x"][0]), item["rows"][0], int(item["boxes"][0][0])) == (0, [1], 0)


@pytest.mark.parametrize(
    ("first", "second", "common"),
    [
        ("bool", "int32", "int32"),
        ("int32", "int64", "int64"),
        ("uint8", "int8", "int16"),
        ("float16", "float32", "float32"),
        ("int16", "float32", "float32"),
        ("int16", "float16", "float32"),
        ("int32", "float32", "float64"),
        ("float32", "complex64", "complex64"),
        ("int64", "float64", None),
        ("int64", "float16", None),
        ("uint64", "int64", None),
        ("U3", "int32", None),
        ("object", "int32", None),
    ],
)
def test_dtypes_join_only_where_no_value_can_change(cat, xp, first, second, common):
    if not {first, second} <= {"int8", *xp.dtypes}:
        return
    for a, b in ((first, second), (second, first)):
        items = [xp([1], a), xp([0], b)]
        if common in xp.dtypes:
            assert_same(cat(items), xp([1, 0], common))
        else:
            assert refusal(cat, items).index == 1


def test_the_common_dtype_does_not_depend_on_the_order_of_items(cat):
    for order in itertools.permutations(["uint8", "int8", "float16"]):
        assert cat([np.ones(1, dtype) for dtype in order]).dtype == "float16"


def test_text_and_dates_keep_their_values(cat):
    assert cat([np.array(["a"]), np.array(["long"])]).tolist() == ["a", "long"]
    assert_same(cat([np.array([1], ">i4"), np.array([2], "<i4")]), np.array([1, 2], "i4"))
    assert_same(cat([np.array([1], ">i4")]), np.array([1], "i4"))
    refusal(cat, [np.array(["a"]), np.array([b"a"])])
    refusal(cat, [np.array([1], "M8[s]"), np.array([1], "M8[ns]")])
    table = np.array([(1, "a")], [("n", "i4"), ("s", "U2")])
    assert cat([table, table]).tolist() == [(1, "a")] * 2
    text = np.array(["a" * 40], np.dtypes.StringDType())
    assert cat([text, text]).tolist() == ["a" * 40] * 2
    none, nan = (np.array([x], np.dtypes.StringDType(na_object=x)) for x in (None, np.nan))
    assert cat([text, none]).tolist() == ["a" * 40, None]
    assert "No dtype" in str(refusal(cat, [none, nan]))


@pytest.mark.parametrize("place", [0, 1, 2])
def test_empty_batches_have_no_say(cat, xp, place):
    for empty in (xp([], "float32"), xp(np.zeros((0, 2)), "float32")):
        items = [xp([[1, 2]], "int32"), xp([[3, 4]], "int32")]
        items.insert(place, empty)
        assert_same(cat(items), xp([[1, 2], [3, 4]], "int32"))
    assert_same(cat([xp([], "int32"), xp.arange(0, 2)]), xp.arange(0, 2))
    assert_same(cat([xp([], "int32")] * 2), xp([], "int32"))
    assert_same(cat([xp([], "int32"), xp.arange(2, 2)], 1), xp.arange(2, 2))


def test_masks_are_kept(cat):
    masked = np.ma.array([1, 2], mask=[0, 1], fill_value=7)
    result = cat([np.array([0]), masked])
    assert (result.tolist(), result.fill_value) == ([0, 1, None], 7)
    wide = np.ma.array([[1, 2]], mask=[[0, 1]])
    assert cat([wide, np.array([[3]])], pad=0).tolist() == [[1, None], [3, 0]]
    assert cat([np.array(1), np.ma.array(2, mask=True)]).tolist() == [1, None]


def test_the_result_is_in_row_order(cat):
    assert cat([np.ones((3, 4)).T] * 2).flags.c_contiguous


def test_an_error_gives_the_path_the_item_and_the_remedy(cat, xp):
    items = [{"out": (1, {"h": xp.arange(4, size)})} for size in (8, 8, 8, 12)]
    error = refusal(cat, items)
    assert str(error) == (
        "cannot concatenate item['out'][1]['h']: item 3 has shape (4, 12) but item 0 has (4, 8). "
        "Pass pad= to fill the shorter ones."
    )
    again = pickle.loads(pickle.dumps(error))
    assert (again.path, again.index, str(again)) == (("out", 1, "h"), 3, str(error))


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ({"a": 1}, "lacks the key 'b'"),
        ({"a": 1, "b": (1, 2), "c": 1}, "has the key 'c'"),
        ({"a": 1, "c": (1, 2)}, "has the key 'c'"),
        ({"a": 1, "b": (1, 2, 3)}, "has 3 entries"),
        ({"a": 1, "b": [1, 2]}, "is a list"),
        (None, "is None"),
    ],
)
def test_every_item_is_checked(cat, other, words):
    error = refusal(cat, [{"a": 1, "b": (1, 2)}] * 50 + [other])
    assert error.index == 50
    assert words in str(error)


def test_no_items_is_an_error(cat):
    assert "no items" in str(refusal(cat, []))


def test_cycles_and_deep_nesting_are_refused(cat):
    for make in (lambda x: {"a": x}, lambda x: [x], lambda x: (x,), lambda x: [np.ones(2), x]):
        deep = 1
        for _ in range(150):
            deep = make(deep)
        assert "100 deep" in str(refusal(cat, [deep]))
    ring, loop = {}, []
    ring["a"] = ring["b"] = ring
    loop += [loop, loop]
    for cyclic in (ring, loop, {"rows": loop}):
        assert "contains itself" in str(refusal(cat, [cyclic]))


def test_nesting_of_100_is_allowed(cat):
    deep = np.ones(1)
    for _ in range(100):
        deep = {"a": deep}
    result = cat([deep, deep])
    for _ in range(100):
        result = result["a"]
    assert result.shape == (2,)


def test_pad_and_its_side_go_by_path(cat, xp):
    def item(width):
        ones = xp(np.ones((1, width)), "int32")
        return {"labels": ones, "out": (ones, ones), "a.b": ones}

    pad = {"labels": -100, "out": 0, "out.1": 5, ("a.b",): 7}
    result = cat([item(1), item(2)], pad=pad, pad_side={"out.0": "left"})
    leaves = result["labels"], *result["out"], result["a.b"]
    assert [values_of(leaf)[0].tolist() for leaf in leaves] == [[1, -100], [0, 1], [1, 5], [1, 7]]


def test_a_path_that_matches_nothing_is_an_error(cat):
    for option in ({"pad": {"lables": 0}}, {"lists": {"lables": "rows"}}):
        assert "'lables'" in str(refusal(cat, [{"labels": np.ones(2)}], **option))


@pytest.mark.parametrize(
    ("dtype", "fill"), [("uint8", -100), ("bool", -100), ("int32", 0.5), ("int32", float("nan"))]
)
def test_a_fill_that_the_dtype_cannot_hold_is_an_error(cat, xp, dtype, fill):
    items = [xp(np.ones((1, width)), dtype) for width in (1, 2)]
    assert "cannot hold" in str(refusal(cat, items, pad=fill))
    assert cat([items[0]] * 2, pad=fill).shape == (2, 1)


def test_text_and_floats_are_padded(cat):
    words = [np.array([["a"]]), np.array([["bb", "c"]])]
    assert cat(words, pad="").tolist() == [["a", ""], ["bb", "c"]]
    padded = cat([np.ones((1, 1)), np.ones((1, 2))], pad=float("nan"))
    assert_same(padded, np.array([[1, np.nan], [1, 1]]))


def test_bad_options_are_refused(cat):
    with pytest.raises(ValueError, match="pad_side"):
        cat([1], pad_side="top")
    with pytest.raises(ValueError, match="lists"):
        cat([1], lists="columns")
    with pytest.raises(TypeError, match="pad"):
        cat([1], pad=[0])
    with pytest.raises(TypeError):
        cat([np.ones(1)], None)


@pytest.mark.only("numpy", "torch", "jax")
@pytest.mark.parametrize("rows", [4_000, 400_000], ids=["small", "past the limits"])
@pytest.mark.parametrize("how", ["tidy", "dim", "padded", "widened"])
def test_large_joins_equal_small_ones(cat, xp, rows, how):
    random = np.random.default_rng(0)
    pieces = [random.integers(100, size=(n, 8), dtype="i4") for n in (rows, 3, 0, rows, rows)]
    options, expected = {}, np.concatenate(pieces)
    assert (expected.nbytes > max(HEAP_BYTES, LARGE_BYTES)) == (rows > 4_000)
    if how == "dim":
        pieces, options, expected = [piece.T for piece in pieces], {"dim": 1}, expected.T
    elif how == "padded":
        pieces[0], options = pieces[0][:, 2:], {"pad": -1, "pad_side": "left"}
        expected[:rows, :2] = -1
    elif how == "widened":
        pieces[0] = pieces[0].astype("uint8")
    assert_same(cat(list(map(xp, pieces)), **options), xp(expected))
