"""For a step that treats rows independently, batches make no difference. treecat may ask."""

import itertools
import os
import tempfile
from contextlib import suppress
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import treecat

from .backends import assert_same, lowered_limits

small = st.integers(1, 4)
sides = st.sampled_from(["left", "right"])
many = settings(max_examples=4 * settings.default.max_examples)


@st.composite
def jobs(draw):
    """Data, and options that say which of its rows share a batch and how they are padded."""
    rows = draw(st.integers(1, 6))
    lengths = draw(st.lists(small, min_size=rows, max_size=rows))
    labels = draw(
        st.permutations(range(rows))
        | st.lists(st.integers(0, 1), min_size=rows, max_size=rows)
        | st.sampled_from([range(rows), range(rows)[::-1]])
    )
    data = {
        "row": np.arange(rows),
        "tokens": [[10 * row + n + 1 for n in range(size)] for row, size in enumerate(lengths)],
        "frame": pd.DataFrame({"a": np.arange(rows) + 0.5}, labels),
    }
    return data, draw(plans(data))


@st.composite
def plans(draw, data):
    lengths = [*map(len, data["tokens"])]
    rows = len(lengths)
    size, order = draw(small), draw(st.permutations(range(rows)))
    edges = sorted({0, rows, *draw(st.lists(st.integers(0, rows), max_size=4))})
    shuffling = draw(st.sampled_from([{}, {"shuffle": True, "seed": 1}]))
    choices = [
        {"batch_size": size, **shuffling},
        {"batch_size": size, "lengths": lengths, **shuffling},
        {"max_tokens": 2 * size, **shuffling},
        {"batch_size": size, "sampler": order},
        {"batch_sampler": [order[a:b] for a, b in pairwise(edges)]},
    ]
    plan = draw(st.sampled_from(choices)) | {"pad": 0, "pad_side": draw(sides)}
    widths = draw(st.sampled_from([{}, {}, {"widths": [2, 4]}, {"widths": [3, 5]}]))
    return plan | widths


class Stop(BaseException):
    pass


def stopped_after(count, step):
    calls = itertools.count()

    def stopping(batch):
        if next(calls) >= count:
            raise Stop
        return step(batch)

    return stopping


@st.composite
def histories(draw):
    """A job, and earlier runs of it with other plans, each with the batches that it got through."""
    data, plan = draw(jobs())
    runs = st.tuples(plans(data), st.integers(0, 4))
    return data, plan, draw(st.lists(runs, min_size=1, max_size=3))


def run(step, data, plan, on_disk=False, **options):
    batches = treecat.iter_batches(data, **plan)
    if not on_disk:
        return treecat.map_batches(step, batches, **options)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory, lowered_limits():
        treecat.map_batches(step, batches, directory=directory, **options)
        return treecat.load(directory)


def run_or_answer(step, data, plan, on_disk, question, answer, **options):
    """The result, with the options in `answer` if treecat asks the question."""
    try:
        return run(step, data, plan, on_disk, **options)
    except treecat.TreeError as error:
        if question not in str(error):
            raise
    return run(step, data, plan, on_disk, **options | answer)


ROW_WISE = {
    "array": lambda xp, rows, n: xp(np.outer(rows, range(n)), "int32"),
    "numbers": lambda xp, rows, n: [row / 2 for row in rows],
    "lists": lambda xp, rows, n: [[row] * (row % n) for row in rows],
    "arrays": lambda xp, rows, n: [xp([row] * n, "int32") for row in rows],
    "records": lambda xp, rows, n: [{"row": row} for row in rows],
    "zipped text": lambda xp, rows, n: tuple(map(str, rows)),
    "zipped numbers": lambda xp, rows, n: tuple(row / 2 for row in rows),
    "zipped 0-d arrays": lambda xp, rows, n: tuple(xp(row, "int32") for row in rows),
    "zipped records": lambda xp, rows, n: tuple({"row": row} for row in rows),
}


@many
@pytest.mark.only("numpy", "torch", "jax")
@given(job=jobs(), kind=st.sampled_from(list(ROW_WISE)), n=small, on_disk=st.booleans())
def test_values_for_each_row_stay_on_their_rows(xp, job, kind, n, on_disk):
    def step(batch):
        return {"out": ROW_WISE[kind](xp, batch["row"].tolist(), n)}

    expected = step(job[0])["out"]
    answer = {"lists": {"out": "rows"}}
    found = run_or_answer(step, *job, on_disk, "a row or a field", answer)
    assert_same(found["out"], list(expected) if kind.startswith("zipped") else expected)


TABLES = {
    "built": lambda batch: pd.DataFrame({"row": batch["row"]}),
    "series": lambda batch: pd.Series(map(str, batch["row"])),
    "reset": lambda batch: batch["frame"].reset_index(),
    "assigned": lambda batch: batch["frame"].assign(row=batch["row"]),
    "column": lambda batch: 2 * batch["frame"]["a"],
    "by row number": lambda batch: pd.Series(batch["row"] / 2, batch["row"]),
}


@many
@given(job=jobs(), kind=st.sampled_from(list(TABLES)), on_disk=st.booleans())
def test_a_table_has_the_labels_that_it_would_have_in_one_batch(job, kind, on_disk):
    found, expected = run(TABLES[kind], *job, on_disk), TABLES[kind](job[0])
    pd.testing.assert_frame_equal(pd.DataFrame(found), pd.DataFrame(expected))


@many
@pytest.mark.only("numpy", "torch", "jax")
@given(job=jobs(), features=st.integers(0, 4), side=sides, pads=st.booleans(), disk=st.booleans())
def test_values_for_each_token_hold_nothing_of_the_padding(xp, job, features, side, pads, disk):
    def tags(tokens):
        values = np.asarray(tokens) + 1
        return xp(np.stack([values] * features, -1) if features else values, "int32")

    data, plan = job
    expected = list(map(tags, data["tokens"]))
    options = {"pad": -1, "pad_side": side} if pads else {}
    found = run(lambda batch: tags(batch["tokens"]), *job, disk, trim=[()], **options)
    assert_same(found, treecat.stack(expected, **options) if pads else expected)

    try:
        found = run(lambda batch: tags(batch["tokens"]), *job, disk, **options)
    except treecat.TreeError as error:
        if "trim=" not in str(error):
            raise
        return
    # No padding was joined: either there was none, or it is what one batch would have had.
    padding = {name: plan[name] for name in ("pad", "pad_side", "widths") if name in plan}
    (at_once,) = treecat.iter_batches(data["tokens"], len(expected), **padding)
    allowed = [tags(at_once), treecat.stack(expected, pad=-1, pad_side=side)]
    assert found.tolist() in [each.tolist() for each in allowed]


@many
@given(job=jobs())
def test_lists_for_each_token_hold_nothing_of_the_padding(job):
    found = run(lambda batch: batch["tokens"].tolist(), *job, trim=[()])
    assert found == job[0]["tokens"]


@many
@pytest.mark.only("numpy", "torch", "jax")
@given(job=jobs(), order=st.randoms(), on_disk=st.booleans())
def test_scalars_of_one_row_batches_lie_beside_their_rows(xp, job, order, on_disk):
    def step(batch):
        (row,) = batch["row"].tolist()
        return {"row": [row], "text": str(row), "loss": xp(row, "int32"), "whole": {row: None}}

    rows = job[0]["row"].tolist()
    plan = {"batch_size": 1, "sampler": order.sample(rows, len(rows))}
    expected = {"row": rows, "text": list(map(str, rows)), "loss": xp(rows, "int32")}
    expected["whole"] = [{row: None} for row in rows]
    assert_same(run(step, job[0], plan, on_disk, whole=["whole"]), expected)


@many
@pytest.mark.only("numpy", "torch", "jax")
@given(
    history=histories(),
    kind=st.sampled_from(list(ROW_WISE)),
    table=st.sampled_from(list(TABLES)),
    n=small,
    bad=st.sets(st.integers(0, 5), max_size=2),
    threads=st.integers(1, 2),
)
def test_a_job_may_be_stopped_and_batched_anew(xp, history, kind, table, n, bad, threads):
    def step(batch, bad=frozenset()):
        rows = batch["row"].tolist()
        assert not bad & set(rows)
        tags = xp(np.asarray(batch["tokens"]) + 1, "int32")
        return {"out": ROW_WISE[kind](xp, rows, n), "table": TABLES[table](batch), "tags": tags}

    def assert_right(rows, found):
        expected = ROW_WISE[kind](xp, rows, n)
        assert_same(found["out"], list(expected) if kind.startswith("zipped") else expected)
        assert_same(found["tags"], [xp(np.add(data["tokens"][row], 1), "int32") for row in rows])

    data, plan, earlier = history
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory, lowered_limits():
        options = {"directory": directory, "resume": True, "trim": ["tags"], "concurrency": threads}
        options["lists"] = {"out": "rows"}
        for other, count in earlier:
            stopping = stopped_after(count, lambda batch: step(batch, bad))
            with suppress(Stop, treecat.FailedRows):
                run(stopping, data, other, max_failures=1, **options)
            with suppress(FileNotFoundError):
                is_finished = os.path.exists(f"{directory}/treecat.json")
                rows, found = treecat.load_partial(
                    directory, whole=None if is_finished else ["table"]
                )
                assert not bad & set(rows)
                if len(rows):
                    assert_right(rows.tolist(), found)
        found = run(step, data, plan, **options)
    assert_right(data["row"].tolist(), found)
    pd.testing.assert_frame_equal(pd.DataFrame(found["table"]), pd.DataFrame(TABLES[table](data)))
