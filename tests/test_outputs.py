"""What a step may return, and `trim=`."""

import asyncio
import os
from concurrent.futures import Future
from contextlib import suppress

import numpy as np
import pytest

import treecat
from treecat import iter_batches, map_batches

from .backends import assert_same, refusal

TOKENS = [[1], [2, 2, 2], [3, 3], [4, 4, 4, 4], [5], [6, 6]]


def padded(size=2, **options):
    return iter_batches(TOKENS, size, **{"pad": 0} | options)


def test_a_string_for_a_batch_of_one_lies_beside_its_row():
    batches = iter_batches(["a", "ccc", "bb"], 1, lengths=[1, 3, 2])
    result = map_batches(lambda texts: {"in": texts, "out": texts[0].upper()}, batches)
    assert result == {"in": ["a", "ccc", "bb"], "out": ["A", "CCC", "BB"]}


def zipped(rows):
    labels, scores = zip(*((f"label {row}", row / 2) for row in rows))
    return labels, scores


@pytest.mark.parametrize("size", [1, 2, 3, 16])
@pytest.mark.parametrize("aligned", [True, False])
def test_a_short_tuple_as_long_as_its_batch_must_be_declared(size, aligned):
    expected = tuple(map(list, zipped(range(48))))
    error = refusal(map_batches, zipped, range(48), size, aligned=aligned, lists={0: "rows"})
    assert error.path == (1,)
    for lists in ({0: "rows", 1: "rows"}, "rows"):
        assert map_batches(zipped, range(48), size, aligned=aligned, lists=lists) == expected


@pytest.mark.parametrize("rows", [34, 35])
def test_a_long_tuple_as_long_as_its_batch_is_rows(rows):
    assert map_batches(zipped, range(rows), 17) == tuple(map(list, zipped(range(rows))))


def test_two_values_of_a_batch_are_fields_unless_it_has_two_rows():
    def step(x):
        return x.min(), x.max()

    assert map_batches(step, np.arange(5), 3) == ([0, 3], [2, 4])
    refusal(map_batches, step, np.arange(4), 2)
    for lists in ({(): "fields"}, "fields"):
        assert map_batches(step, np.arange(4), 2, lists=lists) == ([0, 2], [1, 3])


def test_fields_of_an_outer_tuple_say_nothing_of_an_inner_one():
    def step(rows):
        return tuple(rows), 0.5

    assert refusal(map_batches, step, range(4), 2, lists={(): "fields"}).path == (0,)


def test_a_square_of_scalars_is_not_read_by_its_size():
    def pairs(rows):
        return tuple((str(row), row) for row in rows)

    assert map_batches(pairs, range(5), 3, lists={(): "rows"}) == list(pairs(range(5)))
    assert "make it a list" in str(refusal(map_batches, pairs, range(4), 2, lists={(): "rows"}))
    assert map_batches(lambda rows: list(pairs(rows)), range(4), 2) == list(pairs(range(4)))
    assert "a row or a field" in str(refusal(map_batches, lambda r: list(zipped(r)), range(4), 2))


def test_an_unclear_list_is_rows_only_if_an_output_bears_that_out():
    data = [np.arange(6), np.arange(6) % 3]

    def accuracy(pair):
        return float(np.mean(pair[0] == pair[1]))

    assert "a row or a field" in str(refusal(map_batches, accuracy, data, 3))
    assert map_batches(accuracy, data, 3, lists="fields") == [1, 0]
    assert map_batches(lambda rows: [row.sum() for row in rows], data, 3) == [15, 6]


class Matrix:
    shape = (2, 2)

    def __getitem__(self, index):
        return 0


async def later(x):
    return x


async def lazily(x):
    yield x


@pytest.mark.parametrize(
    "step",
    [later, lazily, iter, lambda x: map(abs, x), lambda x: Matrix(), lambda x: Future(), enumerate],
)
@pytest.mark.parametrize("from_row", [0, 2])
def test_an_output_whose_rows_cannot_be_seen_is_refused(step, from_row):
    error = refusal(
        map_batches, lambda x: {"a": step(x) if x[0] >= from_row else None}, range(4), 2
    )
    assert (error.path, error.index) == (("a",), from_row // 2)


def test_such_an_output_may_be_kept_whole():
    found = map_batches(lambda x: {"a": later(x)}, range(4), 2, whole=["a"])
    assert [asyncio.run(each) for each in found["a"]] == [[0, 1], [2, 3]]


@pytest.mark.parametrize("size", [None, 2])
def test_a_stream_is_told_what_map_batches_takes(size):
    with pytest.raises(TypeError, match=r"cat\(map\(fn, stream\)\)"):
        map_batches(len, ([n] for n in range(3)), size)


@pytest.mark.only("numpy", "torch")
@pytest.mark.parametrize("options", [{}, {"trim": [()]}, {"trim": [()], "pad": 0}])
def test_writing_to_a_job_s_result_does_not_change_the_job(xp, options, tmp_path):
    def step(ids):
        return xp(ids if options else ids[:, :1], "float32")

    for _ in range(2):
        result = map_batches(step, padded(), directory=tmp_path, resume=True, **options)
        result[0] /= 10
        assert result[0][0].item() == pytest.approx(0.1)


@pytest.mark.parametrize("options", [{}, {"pad": -100}, {"pad": 0, "pad_side": "left"}])
@pytest.mark.parametrize(
    "step",
    [
        lambda ids: ids + 1,
        lambda ids: ids[:, 1:] + 1,
        lambda ids: np.pad(ids + 1, [(0, 0), (0, 3)]),
        lambda ids: np.ones((len(ids), 2, ids.shape[1])),
        lambda ids: ids.tolist(),
        lambda ids: [{"id": 0, "tags": row} for row in ids.tolist()],
        lambda ids: [*enumerate(ids.tolist())],
    ],
)
def test_values_for_the_padding_are_not_joined_unasked(step, options):
    assert "trim=" in str(refusal(map_batches, step, padded(), **options))
    assert len(map_batches(step, padded(), trim=[], **{"pad": 0} | options)) == 6


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("fill", [0.0, np.nan])
def test_an_output_that_holds_the_fill_on_the_join_s_side_needs_no_trim(xp, side, fill):
    def step(ids):
        return xp(np.where(ids, ids, -fill), "float32")

    expected = xp(treecat.stack([[*map(float, x)] for x in TOKENS], pad=fill, pad_side=side), "f4")
    assert_same(map_batches(step, padded(pad_side=side), pad=fill, pad_side=side), expected)
    other = "left" if side == "right" else "right"
    assert "trim=" in str(
        refusal(map_batches, step, padded(pad_side=other), pad=fill, pad_side=side)
    )


def test_filtered_rows_are_checked_for_padding_too():
    options = {"pad": 0, "aligned": False}
    assert map_batches(lambda ids: ids[:1], padded(), **options).shape == (3, 4)
    refusal(map_batches, lambda ids: ids.repeat(2, 0) + 1, padded(), **options)


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize("pad", [None, -1])
def test_trim_goes_by_the_axis_after_the_rows(xp, pad, on_disk, tmp_path):
    def step(ids):
        return {"layers": xp(np.stack([ids, 2 * ids]), "int32"), "loss": 0.5, "none": None}

    where = {"directory": tmp_path} if on_disk else {}
    found = map_batches(step, padded(max_tokens=6), trim=[()], dim=1, pad=pad, **where)
    expected = [xp(np.outer([1, 2], row), "int32") for row in TOKENS]
    assert_same(found["layers"], expected if pad is None else treecat.stack(expected, 1, pad=pad))
    if on_disk:
        assert_same(treecat.load(tmp_path), found)


@pytest.mark.only("torch", "cuda")
@pytest.mark.parametrize("pad", [None, 0])
def test_trim_keeps_gradients(xp, pad):
    weight = xp(1, "float32").requires_grad_()
    found = map_batches(lambda ids: weight * xp(ids + 1), padded(), trim=[()], pad=pad)
    sum(row.sum() for row in found).backward()
    assert weight.grad == sum(sum(row) + len(row) for row in TOKENS)


def test_trim_asks_which_of_two_lengths_an_output_has():
    data = {"source": [[1], [2, 2]], "target": [[3, 3], [4]]}
    batches = iter_batches(data, 2, pad=0)

    def step(batch):
        return {"out": batch["target"].tolist()}

    assert 'trim={"out"' in str(refusal(map_batches, step, batches, trim=["out"]))
    assert map_batches(step, batches, trim={"out": "target"}) == {"out": data["target"]}
    data["source"][0] *= 3
    assert map_batches(step, iter_batches(data, 2, pad=0), trim=["out"]) == {"out": data["target"]}


def test_an_output_that_trim_leaves_out_is_still_checked():
    def step(ids):
        return {"a": ids + 1, "b": ids + 1}

    assert refusal(map_batches, step, padded(), trim=["a"], pad=0).path == ("b",)
    found = map_batches(step, padded(), trim={"a": True, "b": False}, pad=0)
    assert (found["a"][0].tolist(), found["b"][0].tolist()) == ([2, 0, 0, 0], [2, 1, 1, 0])


@pytest.mark.parametrize(
    ("output", "trim", "words"),
    [
        (lambda ids: ids.sum(1), ["out"], "no axis after"),
        (lambda ids: ids[:, 1:], ["out"], "padded to a width of 3"),
        (lambda ids: ids[:, None] * ids[..., None], ["out"], "cuts one axis"),
        (lambda ids: ["a"] * len(ids), ["out"], "no list or array"),
        (lambda ids: ids, ["uot"], "'uot'"),
        (lambda ids: ids, {"out": "ids"}, "nothing at 'ids'"),
    ],
)
def test_what_cannot_be_trimmed_is_refused(output, trim, words):
    assert words in str(refusal(map_batches, lambda ids: {"out": output(ids)}, padded(), trim=trim))


def test_trim_needs_padded_batches():
    for data, size in ((TOKENS, 2), (iter_batches(TOKENS, 2), None)):
        with pytest.raises(ValueError, match="iter_batches"):
            map_batches(list, data, size, trim=[()])


@pytest.mark.parametrize("stop", range(4))
@pytest.mark.parametrize("options", [{"trim": ["tags"]}, {"trim": ["tags"], "pad": -1}, {"pad": 0}])
def test_a_stop_changes_nothing_about_trimming(stop, options, tmp_path):
    calls = []

    def step(ids):
        calls.append(None)
        if len(calls) == stop + 1:
            raise KeyboardInterrupt
        return {"tags": ids + 1, "pair": [ids[:, 0]] * 2}

    def run(**where):
        batches = padded(pad_side="left", lengths=[0, 5, 4, 3, 2, 1])
        lists = {"pair": "fields"}
        try:
            return map_batches(step, batches, lists=lists, **options, **where)
        except treecat.TreeError as error:
            return str(error)

    with suppress(KeyboardInterrupt):
        run(directory=tmp_path, resume=True)
    calls += [None] * 5
    assert_same(run(directory=tmp_path, resume=True), run())


@pytest.mark.parametrize("options", [{}, {"max_tokens": 6}])
def test_ragged_rows_are_stored_as_values_and_offsets(options, tmp_path):
    map_batches(lambda ids: {"tags": ids}, padded(**options), trim=["tags"], directory=tmp_path)
    names = ["0-tags.offsets.npy", "0-tags.values.npy", "treecat.bin", "treecat.json"]
    assert sorted(os.listdir(tmp_path)) == names
    assert np.load(tmp_path / names[0]).tolist() == [0, 1, 4, 6, 10, 11, 13]
    rows, values = treecat.load(tmp_path)["tags"], np.load(tmp_path / names[1], "r+")
    assert [row.tolist() for row in rows] == TOKENS
    values[0] = 7
    assert rows[0].tolist() == [7]


@pytest.mark.parametrize(
    "step", [lambda x: x[:, ::2] + 1, lambda x: x.repeat(3, 1) + 1, lambda x: x[:, 3:-2:7] + 1]
)
def test_an_output_in_proportion_to_its_batch_s_width_holds_padding_too(step):
    rows = [[1] * length for length in (20, 40, 60, 80, 100, 120)]
    assert "trim=[]" in str(refusal(map_batches, step, iter_batches(rows, 2, pad=0), pad=0))
    assert len(map_batches(step, iter_batches(rows, 1, pad=0), pad=0)) == 6


def test_an_output_with_widths_of_its_own_needs_no_trim():
    widths = iter([5, 2, 9])
    assert map_batches(lambda ids: np.ones((2, next(widths))), padded(), pad=0).shape == (6, 9)


def test_a_leaf_without_padding_does_not_excuse_one_with():
    data = {"ids": [[1], [2, 2], [1], [3, 3, 3]], "other": [[1] * n for n in (2, 2, 3, 3)]}
    refusal(map_batches, lambda batch: batch["ids"] + 1, iter_batches(data, 2, pad=0), pad=0)


@pytest.mark.parametrize("form", [np.array, np.ndarray.tolist])
def test_rows_that_are_ragged_along_a_later_axis_are_followed_and_trimmed(form):
    frames = [form(np.ones((7, n), int)) for n in (1, 3, 2, 5)]
    batches = iter_batches(frames, 2, pad=0, lists="rows")
    assert "trim=" in str(refusal(map_batches, lambda x: x.sum(1) + 1, batches, pad=0))
    assert "trim=" in str(refusal(map_batches, lambda x: x.tolist(), batches))
    found = map_batches(lambda x: x.sum(1), batches, trim=[()])
    assert [row.tolist() for row in found] == [[7] * n for n in (1, 3, 2, 5)]
    refusal(map_batches, lambda x: x, batches, trim=[()])
    for pad in (None, 0):
        assert len(iter_batches(frames, max_tokens=6, pad=pad, lists="rows")) == 3
    assert "Transpose" in str(refusal(iter_batches, frames, 2, pad=0, widths=[8], lists="rows"))


def test_a_tuple_of_scalars_from_a_filter_must_be_declared():
    def step(rows):
        return zipped(row for row in rows if row % 3)

    assert refusal(map_batches, step, range(6), 3, aligned=False, lists={0: "rows"}).path == (1,)
    found = map_batches(step, range(6), 3, aligned=False, lists="rows")
    assert found == tuple(map(list, step(range(6))))


def test_whole_and_trim_conflict():
    refusal(map_batches, lambda ids: {"a": ids}, padded(), trim=["a"], whole=["a"])
