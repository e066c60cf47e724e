"""Fills, rows with more axes, and `widths=`."""

import pickle
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import treecat
from treecat import iter_batches, map_batches

from .backends import assert_same, lowered_limits, refusal

TOKENIZER = SimpleNamespace(pad_token_id=1, pad_token_type_id=3, padding_side="left")
FIELDS = {
    "input_ids": 1,
    "attention_mask": 0,
    "token_type_ids": 3,
    "special_tokens_mask": 1,
    "labels": -100,
    "decoder_input_ids": 1,
}


def cut(columns, **options):
    return next(iter_batches(columns, 2, **options))


def stacked(columns, **options):
    return treecat.stack(treecat.unstack(columns), **options)


def joined(columns, **options):
    rows = treecat.unstack(columns)
    return treecat.cat(({k: np.array([v]) for k, v in row.items()} for row in rows), **options)


every_function = pytest.mark.parametrize("padded", [cut, stacked, joined])


def ragged(*names):
    return {name: [[7], [8, 9]] for name in names}


@every_function
def test_a_tokenizer_fills_each_of_its_fields_on_its_side(padded):
    columns = ragged(*FIELDS) | {"offset_mapping": [[(0, 1)], [(0, 1), (2, 5)]]}
    expected = {name: np.array([[fill, 7], [8, 9]]) for name, fill in FIELDS.items()}
    expected["offset_mapping"] = np.array([[[0, 0], [0, 1]], [[0, 1], [2, 5]]])
    assert_same(padded(columns, pad=TOKENIZER), expected)
    assert padded(columns, pad=TOKENIZER, pad_side="right")["labels"][0].tolist() == [7, -100]


@every_function
def test_any_other_ragged_leaf_needs_its_own_fill_and_lines_up_with_the_tokens(padded):
    columns = ragged("input_ids", "weights") | {"features": [[1, 2], [3, 4]]}
    assert refusal(padded, columns, pad=TOKENIZER).path == ("weights",)
    for pad in ({(): TOKENIZER, "weights": 5}, {"input_ids": TOKENIZER, "weights": 5}):
        assert padded(columns, pad=pad)["weights"][0].tolist() == [5, 7]


def test_a_tokenizer_that_is_given_for_one_leaf_fills_token_ids():
    assert cut([[7], [8, 9]], pad=TOKENIZER).tolist() == [[1, 7], [8, 9]]
    assert cut(ragged("ids"), pad={"ids": TOKENIZER})["ids"].tolist() == [[1, 7], [8, 9]]
    assert "no token ids" in str(refusal(cut, [[0.5], [0.5, 0.5]], pad=TOKENIZER))
    with pytest.raises(ValueError, match="eos_token"):
        cut([[7]], pad=SimpleNamespace(pad_token_id=None))


@every_function
@pytest.mark.parametrize(
    ("name", "wrong", "right"), [("attention_mask", 1, 0), ("labels", 0, -1), ("labels", 5, -100)]
)
def test_a_blanket_fill_that_would_mislead_a_model_is_refused(padded, name, wrong, right):
    columns = ragged("input_ids", name)
    for pad in (wrong, {(): wrong}):
        error = refusal(padded, columns, pad=pad)
        assert (error.path, "pad=tokenizer" in str(error)) == ((name,), True)
    assert padded(columns, pad=right)[name][0].tolist() == [7, right]
    assert padded(columns, pad={(): right, name: wrong})[name][0].tolist() == [7, wrong]


def test_labels_are_refused_only_if_they_are_ragged_and_for_tokens():
    assert cut(ragged("labels"), pad=0)["labels"][0].tolist() == [7, 0]
    assert cut(ragged("input_ids") | {"labels": [[0, 1], [1, 0]]}, pad=0)["labels"].shape == (2, 2)
    assert refusal(cut, {"enc": ragged("input_ids"), **ragged("labels")}, pad=0).path == ("labels",)


def reference(rows, side, width=0):
    """Nested lists, padded with -1 along every axis."""
    shape, level = [len(rows)], rows
    while level and isinstance(level[0], list):
        shape.append(max(width if len(shape) == 1 else 0, *map(len, level)))
        level = [entry for each in level for entry in each]

    def filled(value, shape):
        if not shape:
            return value
        entries = [filled(entry, shape[1:]) for entry in value]
        margin = [np.full(shape[1:], -1).tolist()] * (shape[0] - len(entries))
        return entries + margin if side == "right" else margin + entries

    return np.array(filled(rows, shape))


def nested(depth):
    entries = st.integers(0, 9) if depth == 1 else nested(depth - 1)
    return st.lists(entries, min_size=1, max_size=3)


@given(
    rows=st.integers(1, 3).flatmap(lambda depth: st.lists(nested(depth), min_size=1, max_size=6)),
    size=st.integers(1, 4),
    side=st.sampled_from(["left", "right"]),
    widths=st.sampled_from([None, [2, 5]]),
    are_tuples=st.booleans(),
)
def test_rows_are_padded_along_all_their_axes(rows, size, side, widths, are_tuples):
    def as_tuples(value):
        return tuple(map(as_tuples, value)) if isinstance(value, list) else value

    data = [list(as_tuples(row)) for row in rows] if are_tuples else rows
    options = {"pad": -1, "pad_side": side}
    with lowered_limits():
        batches = list(iter_batches(data, size, widths=widths, **options))
    for start, batch in zip(range(0, len(rows), size), batches, strict=True):
        part = rows[start : start + size]
        width = min(w for w in widths if w >= max(map(len, part))) if widths else 0
        assert_same(batch, reference(part, side, width))
    assert_same(treecat.stack(data, **options), reference(rows, side))


@pytest.mark.parametrize("length", [2, 500])
def test_rows_that_are_lists_of_arrays_are_padded(xp, length):
    rows = [[xp([1, 2], "int32")] * length, [xp([3, 4], "int32")]]
    expected = xp([[[1, 2]] * length, [[3, 4]] + [[0, 0]] * (length - 1)], "int32")
    assert_same(cut(rows, pad=0, lists="rows"), expected)
    assert_same(treecat.stack(rows, pad=0), expected)


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([[None, 0], [None]], "None"),
        ([[(0, 1)], [(0, 1), None]], "row 1"),
        ([[1], [[1], [2]]], "row 1"),
        ([[1], 2], "row 1"),
        ([["a"], ["b", "c"]], "pads only numbers"),
        ([{"ids": [1]}, {"ids": [1, 2]}], "stack(rows"),
    ],
)
def test_rows_that_pad_is_meant_for_never_stay_ragged(rows, words):
    assert words in str(refusal(cut, {"x": rows}, pad=0))
    assert words in str(refusal(cut, {"x": rows, **ragged("ids")}, pad={"x": 0, "ids": 0}))
    assert cut({"x": rows, **ragged("ids")}, pad={(): 0, "x": None})["x"] == rows


def test_words_stay_lists_beside_their_padded_tokens():
    words = [["a"], ["b", "c"]]
    assert cut({"words": words, **ragged("input_ids")}, pad=TOKENIZER)["words"] == words


@pytest.mark.parametrize("pad", [None, 0])
def test_max_tokens_counts_frames_and_not_features(pad):
    data = {"frames": [[[0.5] * 80] * n for n in (1, 4, 2, 2)], "embedding": [[0.5] * 384] * 4}
    sizes = [len(batch["frames"]) for batch in iter_batches(data, max_tokens=4, pad=pad)]
    assert sizes == [1, 2, 1]
    assert len(iter_batches(data["embedding"], max_tokens=768, pad=pad)) == 2


def test_max_tokens_may_be_a_float_beside_lengths():
    batches = iter_batches(np.arange(4), max_tokens=0.75, lengths=[0.25, 0.5, 0.25, 0.25])
    assert [batch.tolist() for batch in batches] == [[1], [0, 2, 3]]
    for options in ({"max_tokens": 1.5}, {"max_tokens": np.nan, "lengths": [1]}):
        with pytest.raises((TypeError, ValueError), match="max_tokens"):
            iter_batches([[1]], **options)


@given(
    lengths=st.lists(st.integers(0, 8), min_size=1, max_size=30),
    budget=st.integers(1, 24),
    size=st.none() | st.integers(1, 4),
    shuffle=st.booleans(),
    world=st.integers(1, 3),
)
def test_each_width_has_its_own_number_of_rows(lengths, budget, size, shuffle, world):
    data = {"ids": [[1] * n for n in lengths], "row": np.arange(len(lengths))}
    options = {"max_tokens": budget, "pad": 0, "widths": [8, 2, 3], "shuffle": shuffle}
    make = partial(iter_batches, data, size, **options, seed=0 if shuffle else None)
    full = {(min(max(budget // width, 1), size or 99), width) for width in (2, 3, 8)}

    batches = pickle.loads(pickle.dumps(make()))
    shapes = [batch["ids"].shape for batch in batches]
    short = [width for rows, width in shapes if (rows, width) not in full]
    assert (len(shapes), len(short)) == (len(batches), len(set(short)))
    for batch in batches:
        assert batch["ids"].sum(1).tolist() == [lengths[row] for row in batch["row"]]
        assert batch["ids"].shape[1] == min(w for w in (2, 3, 8) if w >= batch["ids"].sum(1).max())

    def step(batch):
        assert batch["ids"].shape in full
        return batch["row"]

    assert map_batches(step, batches, pad_last=True).tolist() == list(range(len(lengths)))
    for rank in range(world):
        share = make(drop_last=True, shard=(rank, world))
        assert [batch["ids"].shape in full for batch in share] == [True] * len(share)
        assert len(share) == (len(shapes) - len(short)) // world


def test_widths_apply_to_all_ragged_leaves_at_once_and_not_to_features(xp):
    images = [xp(np.ones((n, n)), "int32") for n in (1, 2)]
    data = {
        "a": [[1], [1, 1, 1]],
        "b": [[1, 1], [1]],
        "features": [[0.5] * 9] * 2,
        "images": images,
    }
    batch = cut(data, pad=0, widths=[2, 4])
    assert [tuple(x.shape) for x in batch.values()] == [(2, 4), (2, 4), (2, 9), (2, 4, 2)]


def test_widths_that_cannot_be_kept_are_refused_at_the_call():
    assert "3 entries in row 1" in str(refusal(iter_batches, [[1], [1] * 3], 1, pad=0, widths=[2]))
    assert "no ragged rows" in str(refusal(iter_batches, np.ones((2, 2)), 1, pad=0, widths=[2]))
    mask = {"attention_mask": [[1], [1]]}
    assert "pad=tokenizer" in str(refusal(iter_batches, mask, 1, pad=1, widths=[2]))
    for options in ({"widths": [2]}, *({"widths": w, "pad": 0} for w in ([], [0], [1.5], 2))):
        with pytest.raises((TypeError, ValueError), match="width"):
            iter_batches([[1]], 1, **options)


@pytest.mark.parametrize("names", [("decoder_input_ids", "labels"), ("a_input_ids", "a_labels")])
def test_labels_are_known_beside_their_ids_by_a_prefix(names):
    assert refusal(cut, ragged(*names), pad=0).path == names[1:]
