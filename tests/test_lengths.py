"""Batches by length, batch samplers, padding, conversion and shards."""

import json
import pickle
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import treecat
from treecat import iter_batches, map_batches

from .backends import assert_same, refusal, values_of

LENGTHS = [3, 1, 9, 2, 2, 5, 2, 0, 4, 2, 2]
TOKENS = [[row + 1] * length for row, length in enumerate(LENGTHS)]


def rows_of(batches):
    return [batch.tolist() for batch in batches]


def test_max_tokens_takes_as_many_rows_as_fit_and_the_longest_first():
    expected = [[2], [5], [8, 0], [3, 4, 6, 9], [10, 1, 7]]
    assert rows_of(iter_batches(np.arange(11), lengths=LENGTHS, max_tokens=8)) == expected
    assert [
        rows.tolist() for rows, _ in iter_batches((np.arange(11), TOKENS), max_tokens=8)
    ] == expected
    capped = iter_batches(np.arange(11), 3, lengths=LENGTHS, max_tokens=8)
    assert rows_of(capped) == [[2], [5], [8, 0], [3, 4, 6], [9, 10, 1], [7]]
    assert rows_of(iter_batches(np.arange(3), 2, lengths=[0.5, 0.7, 0.6])) == [[1, 2], [0]]


def test_shuffling_keeps_the_sizes_and_draws_ties_and_order_anew():
    batches = iter_batches(np.arange(11), lengths=LENGTHS, max_tokens=8, shuffle=True, seed=0)
    passes = [rows_of(batches) for _ in range(20)]
    for found in passes:
        assert (len(found), sorted(np.concatenate(found))) == (len(batches), [*range(11)])
        assert all(len(b) == 1 or len(b) * max(LENGTHS[r] for r in b) <= 8 for b in found)
    assert len({len(found[0]) for found in passes}) > 1
    assert len({frozenset(b) for found in passes for b in found if len(b) == 4}) > 1


def test_drop_last_does_not_always_drop_the_shortest():
    batches = iter_batches(np.arange(11), 4, lengths=LENGTHS, shuffle=True, seed=0, drop_last=True)
    assert {len(batch) for _ in range(20) for batch in batches} == {4}
    assert {row for _ in range(20) for batch in batches for row in batch} == set(range(11))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"prefetch": 2}, {"max_tokens": 9}])
@pytest.mark.parametrize("form", ["lists", "vectors", "frames", "images"])
def test_padded_batches_equal_stack(xp, form, side, options):
    make = {
        "lists": list,
        "vectors": lambda row: xp(row, "int32"),
        "frames": lambda row: xp(np.outer(row, [1, 2]), "float32"),
        "images": lambda row: xp(np.outer(row, row), "int32"),
    }[form]
    data = {"ids": list(map(make, TOKENS)), "row": [*range(11)], "words": [["a"]] * 11}
    for batch in iter_batches(data, 3, pad=-1, pad_side=side, **options):
        samples = [data["ids"][row] for row in batch["row"]]
        assert_same(batch["ids"], treecat.stack(samples, pad=-1, pad_side=side))
        assert batch["words"] == [["a"]] * len(samples)


def test_pad_goes_by_path_and_reads_the_rows_at_the_call():
    data = {"ids": [[1], [2, 3]], "labels": [[4], [5, 6]], "other": [[7], [8, 9]]}
    batches = iter_batches(data, 2, pad={"ids": 0, "labels": -100}, pad_side={"ids": "left"})
    data["ids"][0][0] = 9
    expected = {"ids": np.array([[0, 1], [2, 3]]), "labels": np.array([[4, -100], [5, 6]])}
    for each in (batches, pickle.loads(pickle.dumps(batches))):
        assert_same(next(iter(each)), expected | {"other": [[7], [8, 9]]})
    assert next(iter_batches([[1], [2, 3], [4]], 3, pad=0, dim=1)).shape == (2, 3)
    assert next(iter_batches(np.fromiter([[1], [2, 3]], object), 2, pad=0)).shape == (2, 2)


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        ([[1], None], {"pad": 0}, "None in row 1"),
        ([[1], [2, "a"]], {"pad": 0}, "row 1"),
        ([[1], [2, 3]], {"pad": 0.5}, "cannot hold"),
        ([[1], [2, 3]], {"pad": True}, "value to fill with"),
        ({"ids": [[1]]}, {"pad": {"id": 0}}, "'id'"),
        (["a", "b"], {"max_tokens": 5}, "lengths="),
        (np.ones(2), {"device": "cuda"}, "to="),
        ([[1], [2, 3]], {"device": "cuda", "pad": 0}, "to="),
    ],
)
def test_what_cannot_be_batched_is_refused_at_the_call(data, options, words):
    assert words in str(refusal(iter_batches, data, 2, **options))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"lengths": [1, 2, 3]},
        {"max_tokens": 0, "lengths": [1, 2, 3]},
        {"batch_size": 2, "lengths": [1, 2]},
        {"batch_size": 2, "lengths": [1, -2, 3]},
        {"batch_size": 2, "lengths": [1, float("nan"), 3]},
        {"batch_size": 2, "lengths": [1, 2, 3], "sampler": [0]},
        {"batch_size": 2, "batch_sampler": [[0]]},
        {"batch_sampler": [[0]], "shuffle": True},
        {"batch_sampler": [0, 1]},
        {"batch_sampler": [[0], []]},
        {"batch_sampler": [[3]]},
        {"batch_size": 2, "to": "cupy"},
        {"batch_size": 2, "shard": (2, 2)},
        {"batch_size": 2, "shard": 1},
        {"batch_size": 2, "shard": (0, 2), "shuffle": True},
    ],
)
def test_options_that_conflict_are_refused(options):
    with pytest.raises((TypeError, ValueError, IndexError)):
        iter_batches(np.arange(3), **options)


def test_a_batch_sampler_gives_the_batches(xp):
    chosen = [[4, 0], np.array([1]), (2, 2, -1)]
    batches = iter_batches(xp.arange(5), batch_sampler=chosen)
    assert (len(batches), rows_of(map(values_of, batches))) == (3, [[4, 0], [1], [2, 2, 4]])


@pytest.mark.only("numpy", "torch", "jax")
@pytest.mark.parametrize("prefetch", [0, 2])
def test_to_converts_each_batch(xp, prefetch):
    data = {"x": np.arange(3, dtype="f4"), "t": np.array(1, "f4"), "text": np.array(list("abc"))}
    data["ids"] = [np.ones(n, "i4") for n in (1, 2, 3)]
    first = next(iter_batches(data, 2, pad=0, to=xp.name, prefetch=prefetch))
    expected = {"x": xp([0, 1], "f4"), "t": xp(1, "f4"), "text": np.array(["a", "b"])}
    assert_same(first, expected | {"ids": xp([[1, 0], [1, 1]], "i4")})


def test_map_batches_restores_the_order_of_rows_and_lists_batches_by_their_lowest(xp):
    def step(batch):
        ids, rows = batch
        return {
            "ids": xp(ids, "int32"),
            "rows": rows,
            "n": len(rows),
            "loss": xp(len(rows), "int32"),
        }

    batches = iter_batches((TOKENS, [*range(11)]), max_tokens=8, pad=0)
    expected = {"ids": xp(treecat.stack(TOKENS, pad=0), "int32"), "rows": [*range(11)]}
    sizes = {"n": [2, 3, 1, 4, 1], "loss": xp([2, 3, 1, 4, 1], "int32")}
    assert_same(map_batches(step, batches, pad=0), expected | sizes)
    sampled = iter_batches(np.arange(5), 2, sampler=[4, 1, 4])
    assert map_batches(lambda rows: rows, sampled, pad_last=True).tolist() == [1, 4, 4]


@pytest.mark.parametrize(
    ("options", "own", "words"),
    [
        ({"lengths": [1, 2, 3]}, {"aligned": False}, "aligned=False"),
        ({"shard": (0, 2)}, {}, "distributed.map_batches"),
        ({}, {"batch_size": 2}, "batch_size"),
        ({"lengths": [1, 2, 3], "max_tokens": 3}, {"pad_last": True}, "pad_last"),
        ({}, {"resume": True}, "directory="),
    ],
)
def test_map_batches_refuses_batches_that_it_cannot_use(options, own, words):
    with pytest.raises((TypeError, ValueError), match=words):
        map_batches(lambda x: x, iter_batches(np.arange(3), 2, **options), **own)


@st.composite
def schedules(draw):
    """A number of rows, and options that say which of them share a batch."""
    rows = draw(st.integers(0, 14))
    lengths = draw(st.lists(st.integers(0, 4), min_size=rows, max_size=rows))
    size, order = draw(st.integers(1, 4)), draw(st.permutations(range(rows)))
    edges = sorted({0, rows, *draw(st.lists(st.integers(0, rows), max_size=5))})
    shuffling = draw(st.sampled_from([{}, {"shuffle": True, "seed": 1}]))
    return rows, draw(
        st.sampled_from(
            [
                {"batch_size": size, **shuffling},
                {"batch_size": size, "lengths": lengths, **shuffling},
                {"max_tokens": 2 * size, "lengths": lengths, **shuffling},
                {"batch_size": size, "sampler": order},
                {"batch_sampler": [order[a:b] for a, b in pairwise(edges)]},
            ]
        )
    )


@given(schedule=schedules(), world=st.integers(1, 4), drop_last=st.booleans())
def test_the_shards_of_a_pass_hold_every_row_in_as_many_batches(schedule, world, drop_last):
    rows, options = schedule
    shards = [
        iter_batches(np.arange(rows), shard=(rank, world), drop_last=drop_last, **options)
        for rank in range(world)
    ]
    for _ in range(2):
        found = [rows_of(batches) for batches in shards]
        assert {len(batches) for batches in (*shards, *found)} == {len(found[0])}
        assert all(batch for batches in found for batch in batches)
        seen = [row for batches in found for batch in batches for row in batch]
        if not drop_last:
            assert set(seen) == set(range(rows))
            assert len(seen) < rows + world
        elif "batch_size" in options:
            assert len(set(seen)) == len(seen) == rows - rows % (world * options["batch_size"])
        else:
            assert len(set(seen)) == len(seen)


def test_each_step_s_shards_are_one_process_s_larger_batch():
    options = {"shuffle": True, "seed": 0}
    shards = [iter_batches(np.arange(22), 4, shard=(rank, 2), **options) for rank in (0, 1)]
    together = rows_of(map(np.concatenate, zip(*shards)))
    assert together == rows_of(iter_batches(np.arange(22), 8, **options))
    assert rows_of(iter_batches(np.arange(3), 2, shard=True)) == [[0, 1], [2]]


@given(schedule=schedules(), world=st.integers(1, 3), drop=st.booleans(), stop=st.integers(1, 6))
def test_one_rank_s_state_resumes_every_rank(schedule, world, drop, stop):
    def make(rank):
        return iter_batches(
            np.arange(schedule[0]), shard=(rank, world), drop_last=drop, **schedule[1]
        )

    first = make(0)
    running = iter(first)
    done = len(list(zip(range(min(stop, len(first))), running)))
    state = json.loads(json.dumps(first.state_dict()))
    for rank in range(world):
        whole, resumed = make(rank), make(rank)
        resumed.load_state_dict(state)
        assert rows_of(resumed) == rows_of(whole)[done:]
        assert rows_of(resumed) == rows_of(whole)


def test_shards_refuse_a_sampler_that_ranks_would_not_agree_on():
    class Random:
        def __iter__(self):
            return iter(np.random.permutation(4))

    with pytest.raises(ValueError, match="same order on all ranks"):
        list(iter_batches(np.arange(4), 2, sampler=Random(), shard=(0, 2)))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("block_bytes", [1, 100, 2**20])
def test_rows_on_disk_return_to_the_order_of_the_data(tmp_path, monkeypatch, block_bytes, side):
    monkeypatch.setattr("treecat._join.reordering.BLOCK_BYTES", block_bytes)
    tokens = [np.array(row, np.int32) for row in TOKENS]
    batches = iter_batches(tokens, 2, lengths=LENGTHS, pad=-1, pad_side=side)
    result = map_batches(
        lambda ids: (ids, (ids > 0).sum(1).astype("U3" if ids.shape[1] > 4 else "U1")),
        batches,
        directory=tmp_path,
        pad={0: -1},
        pad_side=side,
    )
    margins = [[-1] * (9 - length) for length in LENGTHS]
    pairs = zip(margins, TOKENS) if side == "left" else zip(TOKENS, margins)
    assert result[0].tolist() == [first + second for first, second in pairs]
    assert result[1].tolist() == [str(length) for length in LENGTHS]
