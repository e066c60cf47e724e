"""`max_failures=` and `concurrency=`."""

import contextvars
import gc
import pickle
import threading
import time
import weakref

import numpy as np
import pytest

import treecat
from treecat import FailedRows, iter_batches, load_partial, map_batches

from .backends import assert_same

X = np.arange(20)
any_threads = pytest.mark.parametrize("concurrency", [1, 3])


@pytest.fixture(params=["in memory", "on disk"])
def where(request, tmp_path):
    return {"directory": tmp_path, "resume": True} if request.param == "on disk" else {}


def failing_at(*bad):
    def step(x):
        for row in set(bad) & set(x):
            raise KeyError(row)
        return {"x": 2 * x, "name": [*map(str, x)]}

    return step


def failure(*arguments, **options):
    with pytest.raises(FailedRows) as caught:
        map_batches(*arguments, **options)
    return caught.value


@any_threads
@pytest.mark.parametrize("plan", [{}, {"shuffle": True, "prefetch": 2}, {"lengths": X % 3}])
@pytest.mark.parametrize("pad_last", [False, True])
def test_bad_rows_are_set_apart(where, concurrency, plan, pad_last):
    options = {"concurrency": concurrency, "pad_last": pad_last, **where}
    failed = failure(failing_at(0, 7, 19), iter_batches(X, 6, **plan), max_failures=3, **options)
    assert [(row, error.args) for row, error in failed.errors.items()] == [
        (row, (row,)) for row in (0, 7, 19)
    ]
    good = np.delete(X, [0, 7, 19])
    assert_same([failed.rows, failed.result], [good, failing_at()(good)])
    assert "3 failed: 0, 7, 19" in str(failed)
    assert_same(pickle.loads(pickle.dumps(failed)).result, failed.result)
    if where:
        assert_same(load_partial(where["directory"]), (failed.rows, failed.result))
        assert_same(map_batches(failing_at(), X, 6, **options), failing_at()(X))
        assert_same(failed.result, failing_at()(good))


@any_threads
def test_too_many_failures_stop_the_job(where, concurrency):
    step = failing_at(*range(4, 2000))
    failed = failure(step, np.arange(2000), 4, max_failures=2, concurrency=concurrency, **where)
    assert 3 <= len(failed.errors) <= 2 + 2 * concurrency
    assert failed.rows.tolist() == [0, 1, 2, 3]
    assert "more than max_failures=2" in str(failed)


def test_a_job_in_which_no_row_finishes_has_no_result(where):
    failed = failure(failing_at(*X), X, 4, max_failures=0, **where)
    assert (list(failed.errors), len(failed.rows), failed.result) == ([0], 0, None)


@any_threads
def test_a_batch_that_is_too_large_costs_no_failure_and_is_freed_first(where, concurrency):
    held = []

    def step(x):
        assert not any(ref() is not None for ref, rows in held if x[0] in rows)
        activations = np.ones(len(x))
        if len(x) > 2:
            held.extend((weakref.ref(array), x.tolist()) for array in (activations, x))

            try:
                raise MemoryError
            except MemoryError as error:
                raise RuntimeError("out of memory") from error
        return x

    gc.disable()
    try:
        assert_same(map_batches(step, X, 10, max_failures=0, concurrency=concurrency, **where), X)
    finally:
        gc.enable()
    assert held


def test_halves_get_their_rows_afresh():
    def step(x):
        x += 100
        return x + 0 // (len(x) == 1)

    assert_same(map_batches(step, X, 4, max_failures=0), X + 100)


def test_an_interrupt_and_a_fault_of_the_join_are_no_failures_of_rows():
    def interrupted(x):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        map_batches(interrupted, X, 4, max_failures=99, concurrency=2)
    with pytest.raises(treecat.TreeError, match="its batch has 4"):
        map_batches(lambda x: x[1:], X, 4, max_failures=99)


@pytest.mark.parametrize(
    "options", [{"max_failures": -1}, {"max_failures": 0.1}, {"concurrency": 0}, {"version": 1}]
)
def test_bad_arguments_are_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        map_batches(len, X, 4, **options)


def test_a_slow_batch_holds_up_no_other_and_few_wait(where):
    others_are_done, together, seen = threading.Event(), threading.Barrier(3), []

    def step(x):
        if x[0] < 3:
            together.wait(30)
        assert x[0] or others_are_done.wait(30)
        seen.append(x[0])
        if len(seen) == 19:
            others_are_done.set()
        return {"x": x, "first": int(x[0])}

    threads = threading.active_count()
    assert_same(map_batches(step, X, 1, concurrency=3, **where), {"x": X, "first": X.tolist()})
    assert (seen[-1], threading.active_count()) == (0, threads)


def test_reading_stays_a_few_batches_ahead_of_the_threads():
    class Counted:
        read = 0

    def take(counted, rows):
        counted.read += 1
        assert counted.read - len(done) <= 6
        return np.arange(100)[rows]

    def step(x):
        time.sleep(0.001)
        done.append(x)
        return x

    done = []
    treecat.register_leaf(Counted, cat=list, take=take, length=lambda _: 100)
    assert_same(map_batches(step, Counted(), 1, concurrency=3), np.arange(100))


def test_a_thread_may_use_its_buffer_again(where):
    own = threading.local()

    def step(x):
        own.buffer = getattr(own, "buffer", np.empty(2, int))
        own.buffer[:] = x
        return own.buffer

    assert_same(map_batches(step, np.arange(600), 2, concurrency=4, **where), np.arange(600))


def test_threads_inherit_context_variables_and_share_no_change():
    name = contextvars.ContextVar("name")
    name.set("caller's")

    def step(x):
        found = name.get()
        name.set("step's")
        return found

    assert map_batches(step, X, 2, concurrency=2) == ["caller's"] * 10


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_batches_under_way_are_kept_when_another_ends_the_job(error, tmp_path):
    together = threading.Barrier(3)

    def step(x):
        if x[0] < 3:
            together.wait(30)
        if x[0] == 0:
            raise error
        time.sleep(0.2)
        return x

    with pytest.raises(error):
        map_batches(step, X, 1, concurrency=3, directory=tmp_path)
    assert load_partial(tmp_path)[1].tolist() in ([1, 2], [1, 2, 3])


def test_after_an_error_each_batch_is_kept_as_it_ends(tmp_path):
    together = threading.Barrier(3)

    def step(x):
        together.wait(30)
        time.sleep(0.1 * x[0])
        deadline = time.monotonic() + 10
        while x[0] == 2 and not len(load_partial(tmp_path)[0]):
            assert time.monotonic() < deadline
        return x + 0 // int(x[0])

    with pytest.raises(ZeroDivisionError):
        map_batches(step, X[:3], 1, concurrency=3, directory=tmp_path)
    assert load_partial(tmp_path)[0].tolist() == [1, 2]
