"""What may change between the runs of a job, and what may not."""

import dataclasses
import threading
from collections import namedtuple
from contextlib import suppress

import numpy as np
import pytest

import treecat
from treecat import iter_batches, load_partial, map_batches

from .backends import assert_same, refusal

X = np.arange(12)
TOKENS = [[n + 1] * length for n, length in enumerate([2, 2, 2, 2, 1, 3, 4, 2])]


class Stop(BaseException):
    pass


def stopping(step, batches):
    """A step that is interrupted after so many batches."""
    left = [batches]

    def stopped(batch):
        left[0] -= 1
        if left[0] < 0:
            raise Stop
        return step(batch)

    return stopped


def begin(path, step, *data, batches=2, **options):
    with suppress(Stop):
        map_batches(stopping(step, batches), *data, directory=path, **options)


def resume(path, step, *data, **options):
    return map_batches(step, *data, directory=path, resume=True, **options)


def contents(path):
    files = (file for file in path.rglob("*") if file.is_file() and file.suffix != ".lock")
    return {file: file.read_bytes() for file in files}


def refused(path, words, step, *data, **options):
    before = contents(path)
    with pytest.raises(ValueError, match=words):
        resume(path, step, *data, **options)
    assert contents(path) == before


def double(x):
    return 2 * x


any_state = pytest.mark.parametrize("batches", [2, 99], ids=["unfinished", "finished"])


@pytest.mark.parametrize(
    "plan",
    [
        {"batch_size": 1},
        {"batch_size": 5, "shuffle": True},
        {"max_tokens": 7, "lengths": X % 4 + 1},
        {"batch_sampler": [[11, 0, 5], [1, 2, 3, 4], [10, 9, 8, 7, 6]]},
    ],
)
def test_other_batches_run_only_the_rows_that_are_left(plan, tmp_path):
    begin(tmp_path, double, X, 3)
    seen = []
    result = resume(
        tmp_path, lambda x: double(seen.extend(x) or x), iter_batches(X, **plan), version="1"
    )
    assert_same([result, sorted(seen)], [2 * X, [*X[6:]]])


@pytest.mark.parametrize("has_loss", [False, True])
def test_a_smaller_batch_goes_on_where_a_finished_one_no_longer_fits(has_loss, tmp_path):
    def step(x, most=4):
        sizes.append(len(x))
        if len(x) > most:
            raise MemoryError
        return {"y": x / 3, "loss": len(x) if has_loss else [0] * len(x)}

    sizes = []
    begin(tmp_path, step, X, 4)
    sizes.clear()
    result = resume(tmp_path, lambda x: step(x, 2), X, 2)
    assert_same(result["y"], X / 3)
    assert result["loss"] == ([4, 4, 2, 2] if has_loss else [0] * 12)
    assert has_loss or max(sizes) == 2


@pytest.mark.parametrize(
    ("step", "words", "options", "expected"),
    [
        (lambda ids: np.ones((len(ids), 9 - ids[0, 0] // 5)), "pad=", {"pad": 0}, None),
        (lambda ids: ids + 1, "trim=", {"trim": [()]}, [[n + 1 for n in row] for row in TOKENS]),
        (lambda ids: ids[:2, 0][ids[:, 0] != 6], "aligned=False", {"aligned": False}, None),
        (lambda ids: ids[:, 0][ids[:, 0] != 6], "whole=", {"whole": [()]}, None),
    ],
)
def test_following_an_error_s_advice_costs_no_finished_row(
    step, words, options, expected, tmp_path
):
    batches, seen = iter_batches(TOKENS, 2, pad=0), []
    assert words in str(refusal(map_batches, step, batches, directory=tmp_path))
    finished, _ = load_partial(tmp_path)
    result = resume(tmp_path, lambda x: step(seen.append(x) or x), batches, **options)
    assert (finished.tolist(), len(seen)) == ([0, 1, 2, 3], 4)
    assert_same(result, map_batches(step, batches, **options))
    assert expected is None or [row.tolist() for row in result] == expected


def test_rows_that_were_filled_up_or_shuffled_are_run_again_for_a_filter(tmp_path):
    begin(tmp_path, double, iter_batches(X[:5], 3, sampler=[0, 2, 1, 3, 4]), batches=1)
    begin(
        tmp_path,
        double,
        iter_batches(X[:5], batch_sampler=[[0, 1, 2], [3], [4]]),
        batches=1,
        resume=True,
        version="1",
    )
    assert_same(resume(tmp_path, double, X[:5], 2, aligned=False, version="1"), 2 * X[:5])
    with pytest.raises(treecat.FailedRows):
        map_batches(
            lambda x: x + 0 // int(min(x)),
            X[:3],
            3,
            pad_last=True,
            max_failures=1,
            directory=tmp_path / "b",
        )
    assert_same(resume(tmp_path / "b", lambda x: x, X[:3], 3, aligned=False), X[:3])


def test_a_filter_keeps_the_data_s_order_around_finished_rows(tmp_path):
    def step(x, bad=()):
        assert not set(bad) & set(x)
        return x.repeat(x % 3)

    with pytest.raises(treecat.FailedRows):
        resume(tmp_path, lambda x: step(x, (1, 10)), X, 4, aligned=False, max_failures=2)
    assert_same(resume(tmp_path, step, X, 4, aligned=False), step(X))


def test_rows_may_be_mended_and_appended_until_the_job_is_finished(tmp_path):
    def step(texts):
        return texts.astype(int)

    with pytest.raises(ValueError, match="invalid literal"):
        map_batches(step, np.array(["1", "2", "x"]), 2, directory=tmp_path)
    assert resume(tmp_path, step, np.array(["1", "2", "300", "4"]), 2).tolist() == [1, 2, 300, 4]
    refused(tmp_path, "finished result of 4 rows", step, np.array(["1", "2", "300", "4", "5"]), 2)


@any_state
@pytest.mark.parametrize("version", [None, "1"])
def test_a_finished_row_that_has_changed_is_named(batches, version, tmp_path):
    data, options = {"x": X, "name": [*map(str, X)], "scale": 2}, {"version": version}
    begin(tmp_path, lambda batch: batch["x"], data, 3, batches=batches, **options)
    for changed, words in [
        (data | {"x": np.where(X == 4, 0, X)}, "row 4 has changed"),
        (data | {"name": ["1", "0", *data["name"][2:]]}, "rows 0, 1 have changed"),
        (data | {"scale": 3}, "rows 0, 1, 2"),
        (treecat.take(data, slice(5)), "only 5 rows"),
    ]:
        refused(tmp_path, words, lambda batch: batch["x"], changed, 3, **options)


@any_state
def test_batches_that_leave_out_a_finished_row_are_refused(batches, tmp_path):
    begin(tmp_path, double, X, 3, batches=batches)
    refused(tmp_path, "row 0 has no place|other rows", double, iter_batches(X, 3, sampler=X[1:]))


def test_rows_that_a_sampler_repeats_are_finished_as_often(tmp_path):
    begin(tmp_path, double, iter_batches(X, 2, sampler=[3, 3, 1, 3, 5, 3, 1]))
    result = resume(tmp_path, double, iter_batches(X, 3, sampler=[1, 1, 3, 3, 5]))
    assert result.tolist() == [2, 2, 6, 6, 10]
    assert load_partial(tmp_path)[0].tolist() == [1, 1, 3, 3, 5]


def outputs(x, **changed):
    values = np.sin(x[:, None] + np.arange(5.0))
    masked = np.where(np.arange(5) > 1, -1e30, values).astype("f4")
    found = {"y": values.astype("f4"), "masked": masked, "wide": values, "time": 1e9 + x}
    found |= {"n": x, "text": [*map(str, x)], "scores": values[:, 0].tolist(), "loss": len(x) / 7}
    found["moments"] = (1.7e9 + x / 3).tolist()
    found["nothing"], found["ones"] = [None] * len(x), [1] * len(x)
    found["boxes"] = [{"box": row, "label": "a"} for row in values]
    return found | {name: change(found.get(name)) for name, change in changed.items()}


@any_state
@pytest.mark.parametrize("size", [2, 3, 5])
@pytest.mark.parametrize(
    "change",
    [
        {"y": lambda y: y * np.float32(1.001)},
        {"y": lambda y: y.astype("f8")},
        {"y": lambda y: y[:, :4]},
        {"y": lambda y: y * np.nan},
        {"masked": lambda y: y + np.float32(0.01)},
        {"wide": lambda y: y + 1e-4},
        {"time": lambda time: time + 1},
        {"moments": lambda times: [time + 0.5 for time in times]},
        {"nothing": lambda values: [float("nan")] * len(values)},
        {"ones": lambda values: [*map(bool, values)]},
        {"n": lambda n: n + (n == 1)},
        {"text": lambda texts: [text + " " for text in texts]},
        {"scores": lambda scores: [1.01 * score for score in scores]},
        {"loss": lambda loss: 2 * loss},
        {"boxes": lambda boxes: [box | {"label": "b"} for box in boxes]},
        {"new": lambda _: None},
    ],
    ids=lambda change: next(iter(change)),
)
def test_another_step_is_refused(batches, size, change, tmp_path):
    begin(tmp_path, outputs, X, 3, batches=batches)
    refused(tmp_path, "another step.*version=", lambda x: outputs(x, **change), X, size)


@any_state
@pytest.mark.parametrize("size", [2, 3, 5])
def test_a_step_that_differs_by_rounding_goes_on(batches, size, tmp_path):
    begin(tmp_path, outputs, X, 3, batches=batches)
    rounding = {"y": lambda y: np.nextafter(y, 2), "wide": lambda y: y * (1 + 1e-13)}
    rounding["scores"] = lambda scores: np.float32(scores).tolist()
    result = resume(tmp_path, lambda x: outputs(x, **rounding), X, size)
    np.testing.assert_allclose(result["y"], outputs(X)["y"], atol=1e-6)


@any_state
def test_a_late_batch_is_checked_too(batches, tmp_path):
    begin(tmp_path, double, X, 3, batches=batches)
    refused(tmp_path, "another step", lambda x: 2 * x + (x > 2), X, 3)


def test_values_for_each_token_are_compared_without_their_padding(tmp_path):
    def step(ids, shift=1, most=8):
        assert len(ids) <= most
        return ids + shift

    begin(tmp_path, step, iter_batches(TOKENS[::-1], 3, pad=0), trim=[()])
    batches = iter_batches(TOKENS[::-1], 1, pad=0, pad_side="left", widths=[5])
    refused(tmp_path, "another step", lambda ids: step(ids, 2, 1), batches, trim=[()])
    result = resume(tmp_path, lambda ids: step(ids, 1, 1), batches, trim=[()])
    assert [(row - 1).tolist() for row in result] == TOKENS[::-1]


@any_state
def test_a_version_stands_in_for_the_check(batches, tmp_path):
    def sample(x):
        seen.extend(x)
        return np.random.default_rng().random(len(x))

    seen = []
    begin(tmp_path, sample, X, 3, batches=batches)
    refused(tmp_path, "version=", sample, X, 3)
    _, before = load_partial(tmp_path)
    seen.clear()
    result = resume(tmp_path, sample, X, 3, version="a")
    assert_same([result[: len(before)], seen], [np.array(before), [*X[len(before) :]]])
    for other in ("b", None):
        refused(tmp_path, "version='a'", sample, X, 3, version=other)
    assert_same(resume(tmp_path, lambda x: 1 / 0, X, 3, version="a"), result)


def test_a_finished_result_is_not_given_for_options_that_would_change_it(tmp_path):
    batches = iter_batches(TOKENS, 2, pad=0)
    map_batches(double, batches, pad=0, directory=tmp_path / "padded")
    for options in ({"pad": -1}, {"pad": 0, "trim": [()]}, {"pad": 0, "pad_side": "left"}):
        refused(tmp_path / "padded", "other options", double, batches, **options)
        with pytest.raises(ValueError, match="other options"):
            load_partial(tmp_path / "padded", **options)
    map_batches(double, X, 3, directory=tmp_path / "plain")
    assert_same(resume(tmp_path / "plain", double, X, 4, pad=0, pad_last=True), 2 * X)


@any_state
@pytest.mark.parametrize("version", [None, "1"])
def test_classes_that_only_the_step_has_are_resumed(batches, version, tmp_path):
    @dataclasses.dataclass
    class Output:
        rows: list

    def step(x):
        return Output([*map(namedtuple("Row", "n"), x.tolist())])

    begin(tmp_path, step, X, 3, batches=batches, version=version)
    rows, peeked = load_partial(tmp_path)
    assert [row.n for row in peeked.rows] == rows.tolist()
    result = resume(tmp_path, step, X, 3, version=version)
    assert (type(result), [row.n for row in result.rows]) == (Output, X.tolist())


class Unloadable(Exception):
    def __init__(self, code, text):
        super().__init__(text)


@pytest.mark.parametrize("value", [threading.Lock(), Unloadable(1, "a")], ids=["lock", "error"])
def test_a_batch_with_a_value_that_cannot_be_stored_is_run_again(value, tmp_path):
    def step(x):
        return {"x": x, "odd": value if x[0] == 3 else None}

    begin(tmp_path, step, X, 3)
    assert load_partial(tmp_path)[0].tolist() == [0, 1, 2]
    result = resume(tmp_path, step, X, 3)
    assert_same(result, {"x": X, "odd": [None, value, None, None]})


@any_state
def test_finished_rows_are_loaded_or_written_elsewhere(batches, tmp_path):
    def step(ids):
        return {"tags": ids + 1, "first": ids[:, 0], "names": [*map(str, ids[:, 0])]}

    plan = iter_batches(TOKENS, 2, pad=0, lengths=[*map(len, TOKENS)])
    begin(tmp_path / "job", step, plan, trim=["tags"], batches=batches)
    before = contents(tmp_path / "job")
    rows, result = load_partial(tmp_path / "job")
    assert rows.tolist() == ([0, 1, 5, 6] if batches == 2 else [*range(8)])
    assert_same(result, treecat.take(map_batches(step, plan, trim=["tags"]), rows))
    _, written = load_partial(tmp_path / "job", directory=tmp_path / "copy")
    assert_same([written, treecat.load(tmp_path / "copy")], [result] * 2)
    assert contents(tmp_path / "job") == before


def test_load_partial_takes_other_options_and_asks_before_it_unpickles(tmp_path):
    batches = iter_batches(TOKENS[4:], 1, pad=0)
    begin(tmp_path, lambda ids: {"ids": ids, "odd": slice(1)}, batches, trim=["ids"])
    assert "allow_pickle" in str(refusal(load_partial, tmp_path))
    _, result = load_partial(tmp_path, pad=-1, allow_pickle=True)
    assert (result["ids"].tolist(), result["odd"]) == ([[5, -1, -1], [6, 6, 6]], [slice(1)] * 2)
    with pytest.raises(FileNotFoundError, match="no job"):
        load_partial(tmp_path / "other")


def test_rows_that_cannot_be_read_do_not_keep_a_job_from_starting(tmp_path):
    @dataclasses.dataclass
    class Files:
        texts: list

    treecat.register_leaf(
        Files,
        cat=list,
        take=lambda files, rows: {"n": np.array(files.texts)[rows].astype(int)},
        length=lambda files: len(files.texts),
    )
    with pytest.raises(treecat.FailedRows) as caught:
        resume(tmp_path, dict, Files(["1", "x", "3", "4"]), 2, max_failures=1)
    assert list(caught.value.errors) == [1]
    refused(tmp_path, "row 2 has changed", dict, Files(["1", "2", "0", "4"]), 2)
    assert resume(tmp_path, dict, Files(["1", "2", "3", "4"]), 2)["n"].tolist() == [1, 2, 3, 4]


def test_a_filter_is_checked_on_batches_that_have_rows(tmp_path):
    begin(tmp_path, lambda x: x[x == 4], X, 3, batches=3, aligned=False)
    refused(tmp_path, "another step", lambda x: 10 * x[x == 4], X, 3, aligned=False)


def test_a_batch_that_was_filled_up_is_checked_as_it_was(tmp_path):
    def step(x):
        return [np.ones(3 - n) for n in x]

    map_batches(step, X[:3], 2, pad_last=True, directory=tmp_path)
    assert_same(resume(tmp_path, step, X[:3], 2), step(X[:3]))


def test_options_that_the_finished_rows_do_not_take_are_not_kept(tmp_path):
    begin(tmp_path, double, X, 3)
    refused(tmp_path, "no dim=1", double, iter_batches(X, 3), dim=1)
