"""Is a list rows or fields?"""

import warnings
from collections import deque

import numpy as np
import pytest

import treecat

from .backends import assert_same, every_way, refusal


@every_way
def test_a_list_without_arrays_is_rows(cat, xp):
    assert cat([[[1, 2], {"a": 1}], [None]]) == [[1, 2], {"a": 1}, None]
    assert len(cat([[xp(1, "int32"), xp(2, "int32")]] * 2)) == 4
    assert cat([deque([1]), deque([2])]) == [1, 2]


@every_way
def test_entries_of_different_kinds_are_fields(cat, xp):
    x, y = xp.arange(2, 3), xp.arange(2)
    twice = treecat.cat([x, x]), treecat.cat([y, y])
    assert_same(cat([[x, None, y]] * 2), [twice[0], None, twice[1]])
    assert_same(cat([[y, 1.0]] * 2), [twice[1], [1.0, 1.0]])
    assert cat([[y, xp.arange(2, dtype="float32")]] * 2)[1].shape == (4,)


@every_way
def test_arrays_of_different_lengths_are_rows(cat, xp):
    boxes = [xp.arange(1, 4), xp.arange(3, 4), xp([], "float32")]
    assert_same(cat([boxes, boxes[:1]]), boxes + boxes[:1])


@every_way
def test_the_other_arrays_tell_rows_from_layers(cat, xp):
    item = {"y": xp.arange(2), "boxes": [xp.arange(3)] * 2, "layers": [xp.arange(2, 1)] * 3}
    result = cat([item, item])
    assert [box.shape for box in result["boxes"]] == [(3,)] * 4
    assert [layer.shape for layer in result["layers"]] == [(4, 1)] * 3


@every_way
def test_an_ambiguous_list_is_an_error_that_lists_settles(cat, xp):
    item = {"y": xp.arange(2), "z": [xp.arange(2)] * 2}
    error = refusal(cat, [item, item])
    assert error.path == ("z",)
    assert 'lists="rows"' in str(error)
    assert 'lists="fields"' in str(error)
    assert len(cat([item, item], lists="rows")["z"]) == 4
    assert cat([item, item], lists={"z": "fields"})["z"][0].shape == (4,)


@every_way
def test_the_first_list_that_is_not_empty_decides(cat):
    boxes = [np.ones(1), np.ones(2)]
    assert_same(cat([[], boxes, []]), boxes)
    assert cat([{"a": []}, {"a": []}]) == {"a": []}
    assert_same(cat([[], [np.ones(2)] * 2]), [np.ones(2)] * 2)
    assert refusal(cat, [[], [np.ones(2), 1]]).index == 1
    assert refusal(cat, [[np.ones(2), 1], [np.ones(2)]]).index == 1


@every_way
def test_a_tuple_of_names_beside_arrays_is_rows(cat, xp):
    items = [[xp.arange(2), ("a", "b")], [xp.arange(1), ("c",)]]
    assert cat(items)[1] == ["a", "b", "c"]
    assert cat([(xp.arange(3), ("a", "b"))] * 2)[1] == (["a", "a"], ["b", "b"])
    assert "lists=" in str(refusal(cat, [("a", "b")] * 2))
    assert cat([("a", "b")] * 2, lists="fields") == (["a", "a"], ["b", "b"])
    assert cat([("a", "b"), ("c",)]) == ["a", "b", "c"]


@every_way
def test_a_row_is_copied_all_the_way_down(cat):
    row = [*range(40), [1], 0]
    result = cat([[row]])
    result[0][40].append(2)
    assert row[40] == [1]


def test_cutting_reads_lists_the_same_way(xp):
    x, y = xp.arange(4, 3), xp.arange(4)
    assert_same(treecat.take([x, y], slice(2)), [xp.arange(2, 3), xp.arange(2)])
    assert treecat.take([y, tuple("abcd")], [3])[1] == ["d"]
    assert "lists=" in str(refusal(treecat.num_rows, [y, y]))
    assert treecat.num_rows([y, y], lists="fields") == 4
    assert treecat.num_rows([y, y], lists="rows") == 2


@pytest.mark.parametrize("classes", [["cat", "dog"], []])
def test_a_list_of_settings_needs_to_be_called_fields(classes):
    data = {"x": np.ones(3), "classes": classes}
    assert "fields" in str(refusal(treecat.num_rows, data))
    assert treecat.take(data, [0], lists={"classes": "fields"})["classes"] == classes


@pytest.mark.parametrize("count", [3, 300])
@pytest.mark.parametrize("entry", ["", "text", 1, 0.5])
@pytest.mark.parametrize("last", [[1], np.ones(()), np.ones(2)], ids=["list", "0-d", "array"])
def test_a_mutable_row_after_many_scalars_is_copied(count, entry, last):
    rows = [entry] * count + [last]
    (batch,) = treecat.iter_batches(rows, count + 1, lists="rows")
    joined = treecat.cat([rows], lists="rows"), treecat.cat(iter([rows]), lists="rows")
    for result in (batch, *joined):
        assert_same(result, rows)
        assert result[-1] is not last


@every_way
def test_numpy_scalars_among_numbers_cause_no_warning(cat):
    tokens = [101, *np.full(50, 60_000, "uint16")]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")  # as an error, it would be swallowed
        assert cat([tokens, tokens]) == tokens * 2
        assert cat([[tokens], [tokens]]) == [tokens] * 2
    assert not caught
