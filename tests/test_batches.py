import itertools
import pickle
import threading
import time
import weakref

import numpy as np
import pytest

import treecat
from treecat import iter_batches

from .backends import assert_same, refusal, values_of


def order(batches):
    return [row for batch in batches for row in values_of(batch).tolist()]


@pytest.mark.parametrize(
    ("rows", "drop_last", "sizes"),
    [(7, False, [3, 3, 1]), (7, True, [3, 3]), (6, False, [3, 3]), (2, True, []), (0, False, [])],
)
def test_len_counts_the_batches_of_each_pass(xp, rows, drop_last, sizes):
    for shuffle in (False, True):
        batches = iter_batches(xp.arange(rows), 3, drop_last=drop_last, shuffle=shuffle)
        assert len(batches) == len(sizes)
        assert [x.shape[0] for x in batches] == [x.shape[0] for x in batches] == sizes


def test_a_seed_gives_the_same_new_orders_on_every_backend(xp):
    batches, random = iter_batches(xp.arange(20), 8, shuffle=True, seed=3), np.random.default_rng(3)
    for _ in range(2):
        assert order(batches) == random.permutation(20).tolist()


def test_numpy_s_generators_govern_the_order():
    for make in (np.random.default_rng, np.random.RandomState):
        batches = iter_batches(np.arange(20), 8, shuffle=True, generator=make(1))
        assert order(batches) == make(1).permutation(20).tolist()
    batches = iter_batches(np.arange(20), 8, shuffle=True)
    for _ in range(2):
        np.random.seed(1)
        assert order(batches) == np.random.RandomState(1).permutation(20).tolist()


@pytest.mark.only("numpy", "torch", "cuda", "jax")
@pytest.mark.parametrize(("width", "size"), [(1, 7), (300, 50), (300, 1000), (3000, 30)])
@pytest.mark.parametrize("layout", ["rows", "columns", "dim 1"])
@pytest.mark.parametrize("shuffle", [False, True])
def test_blocks_equal_a_gather_for_each_batch(xp, width, size, layout, shuffle):
    values = np.arange(2500 * width, dtype="int32").reshape(2500, width)
    across = xp(np.ascontiguousarray(values.T))
    x, dim = {"rows": (xp(values), 0), "columns": (across.T, 0), "dim 1": (across, 1)}[layout]
    for batch, rows in iter_batches((x, list(range(2500))), size, shuffle=shuffle, dim=dim):
        assert np.array_equal(values_of(batch), values[rows].T if dim else values[rows])
        assert values_of(batch).flags.c_contiguous


@pytest.mark.only("numpy", "torch", "cuda", "strict")
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("size", [2, 8])
def test_a_batch_is_the_user_s_own(xp, shuffle, size):
    def make():
        return xp.arange(8), [[n] for n in range(8)], [xp.arange(n + 1) for n in range(8)]

    data, seen = make(), []
    for x, rows, boxes in iter_batches(data, size, shuffle=shuffle):
        seen += values_of(x).tolist()
        x[...] = boxes[0][...] = -1
        rows[0].clear()
    assert sorted(seen) == list(range(8))
    assert_same(data, make())


@pytest.mark.only("torch")  # NumPy never saves more than a view's own rows
def test_a_saved_batch_holds_only_its_own_rows(xp):
    for shuffle in (False, True):
        batch = next(iter(iter_batches(xp.arange(100_000), 4, shuffle=shuffle)))
        assert len(pickle.dumps(batch)) < 1000


@pytest.mark.only("numpy", "torch", "cuda", "strict")
def test_copy_false_gives_views(xp):
    x = xp.arange(5)
    for batch in iter_batches(x, 2, copy=False):
        batch[0] = -1
    assert values_of(x).tolist() == [-1, 1, -1, 3, -1]


def test_changes_to_the_data_are_seen_from_the_next_pass():
    data = {"x": np.zeros(4), "names": list("abcd")}
    batches = iter_batches(data, 2)
    assert len(list(batches)) == 2
    data["x"] = np.ones(5)
    refusal(list, batches)
    data["names"].append("e")
    assert_same(treecat.cat(batches), data)


def test_next_works_as_on_a_generator():
    batches = iter_batches(np.arange(5), 2)
    assert next(batches).tolist() == [0, 1]
    assert order(batches) == [2, 3, 4]
    assert order(batches) == [0, 1, 2, 3, 4]


def test_two_passes_can_run_at_once():
    batches = iter_batches(np.arange(4), 2)
    assert [order(pair) for pair in zip(batches, batches)] == [[0, 1, 0, 1], [2, 3, 2, 3]]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"batch_size": 0}, ValueError),
        ({"batch_size": 2.0}, TypeError),
        ({"batch_size": True}, TypeError),
        ({"prefetch": -1}, ValueError),
        ({"seed": 0}, ValueError),
        ({"generator": np.random.default_rng()}, ValueError),
        ({"shuffle": True, "seed": 0, "generator": np.random.default_rng()}, ValueError),
        ({"shuffle": True, "sampler": [0]}, ValueError),
        ({"shuffle": True, "generator": 0}, TypeError),
        ({"sampler": 3}, TypeError),
        ({"sampler": [3]}, IndexError),
        ({"sampler": [[0, 1]]}, TypeError),
        ({"sampler": np.ones(3, bool)}, TypeError),
        ({"dim": 1}, treecat.TreeError),
    ],
)
def test_bad_arguments_are_refused_at_the_call(options, error):
    with pytest.raises(error):
        iter_batches(np.arange(3), **{"batch_size": 2} | options)


def test_a_sampler_is_read_anew_on_each_pass(xp):
    sampler = [4, 4, 0]
    batches = iter_batches(xp.arange(5), 2, sampler=sampler)
    assert (len(batches), order(batches)) == (2, [4, 4, 0])
    sampler[:] = [-1]
    assert (len(batches), order(batches)) == (1, [4])
    assert order(iter_batches(np.arange(5), 2, sampler=xp([3, 1], "int32"))) == [3, 1]


def test_a_used_up_or_endless_sampler_is_an_error():
    batches = iter_batches(np.arange(5), 2, sampler=iter([1, 2]))
    assert order(batches) == [1, 2]
    with pytest.raises(ValueError, match="used it up"):
        order(batches)
    with pytest.raises(ValueError, match="more than"):
        order(iter_batches(np.arange(5), 2, sampler=itertools.repeat(0)))


class Slow:
    def __init__(self, fails_at=None):
        self.fails_at = fails_at
        self.threads = []

    def take(self, rows):
        if self.fails_at in rows:
            raise OSError("unreadable")
        self.threads.append(threading.current_thread())
        return rows


treecat.register_leaf(Slow, cat=np.concatenate, take=Slow.take, length=lambda _: 20)


class Lines:
    def __init__(self, take):
        self.take = take


treecat.register_leaf(
    Lines, cat=list, take=lambda lines, rows: lines.take(rows), length=lambda _: 4
)


def test_a_reader_s_stop_iteration_does_not_end_the_pass_quietly():
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(iter_batches(Lines(lambda rows: next(iter(()))), 2))


def test_a_registered_leaf_s_lists_are_padded():
    batches = iter_batches(Lines(lambda rows: [[1] * row for row in rows]), 4, pad=0)
    assert next(batches).sum(1).tolist() == [0, 1, 2, 3]


def test_prefetch_keeps_the_order_and_stays_that_far_ahead():
    data = Slow()
    running = iter(iter_batches(data, 2, prefetch=3))
    first = next(running)
    deadline = time.monotonic() + 30
    while len(data.threads) < 4 and time.monotonic() < deadline:
        time.sleep(0.01)
    time.sleep(0.05)
    assert len(data.threads) == 4
    assert order([first, *running]) == list(range(20))
    assert threading.current_thread() not in data.threads


def test_prefetch_passes_an_error_on_in_its_turn():
    running = iter(iter_batches(Slow(fails_at=4), 2, prefetch=5))
    assert order([next(running), next(running)]) == [0, 1, 2, 3]
    with pytest.raises(OSError, match="unreadable"):
        next(running)


@pytest.mark.parametrize("way_out", ["break", "interrupt", "end"])
def test_the_prefetching_thread_ends_with_the_loop(way_out):
    data = Slow()
    batches = iter_batches(data, 2, prefetch=2)
    try:
        for _ in batches:
            if way_out == "break":
                break
            if way_out == "interrupt":
                raise KeyboardInterrupt
    except KeyboardInterrupt:
        pass
    assert not data.threads[0].is_alive()


def test_a_pass_holds_no_earlier_batch():
    earlier = []
    for x, _ in iter_batches((np.ones((8, 100_000)), np.ones(8)), 1, shuffle=True):
        assert all(reference() is None for reference in earlier)
        earlier.append(weakref.ref(x))
