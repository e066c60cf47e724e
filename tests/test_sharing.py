"""What is handed out is the user's own, and time and memory grow no faster than the job."""

import array
import signal
import sys
import tracemalloc

import numpy as np
import pytest

import treecat
from treecat import iter_batches

from .backends import assert_same, collected, every_way, streamed, values_of
from .test_directory import run

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
MEMORY = """
def memory(name):
    line = next(line for line in open("/proc/self/status") if line.startswith(name))
    return int(line.split()[1]) * 1024
"""


def objects(*values):
    return np.fromiter(values, object)


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_batch_of_an_object_array_has_its_own_objects(shuffle):
    data = objects(np.full(1, 255.0), np.full(2, 255.0), np.full(3, 255.0))
    copies = [*iter_batches(data, 2, shuffle=shuffle), treecat.take(data, [0, 1])]
    for batch in [*copies, treecat.cat([data]), streamed([data]), treecat.stack([data])[0]]:
        batch[0] /= 255
    assert np.concatenate(data).tolist() == [255] * 6


@pytest.mark.only("numpy", "torch", "cuda")
def test_a_zero_d_leaf_is_each_batch_s_own(xp):
    data = {"x": xp.arange(4), "t": xp(8, "float32"), "tags": {"a"}}
    for batch in [treecat.take(data, [0]), *iter_batches(data, 1)]:
        assert (float(batch["t"]), batch["tags"]) == (8, {"a"})
        batch["t"] /= 2
        batch["tags"].clear()


@pytest.mark.parametrize("cat", [streamed, collected])
def test_a_stream_may_reuse_an_array_from_the_standard_library(cat):
    def refilled():
        values = array.array("i", [0])
        for values[0] in range(3):
            yield values

    assert [values[0] for values in cat(refilled())] == [0, 1, 2]


@pytest.mark.only("numpy", "torch")
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("width", [1, 64])
def test_a_kept_batch_holds_little_more_than_itself(xp, shuffle, width):
    data = xp.arange(200_000, width)
    next(iter_batches(data, 1, shuffle=True))  # so that no import is counted
    tracemalloc.start()
    try:
        kept = [x for n, x in enumerate(iter_batches(data, 32, shuffle=shuffle)) if n % 625 == 0]
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert kept[0].nbytes * len(kept) < held < 1.1 * len(kept) * max(16 * kept[0].nbytes, 64_000)


def test_overlapping_windows_are_not_copied_out():
    windows = np.lib.stride_tricks.sliding_window_view(np.zeros((8, 20_000)).T, 100, axis=0)
    tracemalloc.start()
    try:
        assert next(iter_batches(windows, 32, shuffle=True)).shape == (32, 8, 100)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 3 * 2**20 < windows.nbytes / 40


@on_linux
@pytest.mark.only("numpy", "torch")
@pytest.mark.parametrize("way", ["cat", "padded", "stack", "collector", "reordered"])
def test_a_stream_peaks_near_the_size_of_its_result(xp, way):
    script = f"""{MEMORY}
import {xp.module} as xp
ones = lambda *shape: xp.ones(shape, dtype=xp.float32)
way, before = sys.argv[1], memory("VmRSS")
items = (ones(256, 1024 - (way == "padded") * (n % 3)) for n in range(400))
if way == "collector":
    collector = treecat.Collector()
    for item in items:
        collector.add(item)
    result = collector.result()
    del collector
    result /= 2
elif way == "reordered":
    batches = treecat.iter_batches(np.arange(102_400), 256, shuffle=True)
    result = treecat.map_batches(lambda rows: ones(len(rows), 1024), batches)
else:
    result = (treecat.stack if way == "stack" else treecat.cat)(items, pad=1)
result.sum()
print((memory("VmHWM") - before) / result.nbytes)"""
    done = run(script, way)
    assert 0.95 < float(done.stdout or 0) < 1.15, done.stderr


@on_linux
def test_putting_rows_in_order_on_disk_holds_little_of_them(tmp_path):
    script = f"""{MEMORY}
before = memory("VmRSS")
batches = treecat.iter_batches(np.arange(100_000), 256, shuffle=True)
wide = lambda rows: np.repeat(rows[:, None], 400, axis=1)
result = treecat.map_batches(wide, batches, directory=sys.argv[1])
print((memory("VmHWM") - before) / result.nbytes)
assert (result == np.arange(100_000)[:, None]).all()"""
    done = run(script, tmp_path)
    assert not done.returncode, done.stderr
    assert float(done.stdout) < 0.2


def calls(work):
    """A measure of work that the machine's load does not affect."""
    count = [0]
    sys.setprofile(lambda *_: count.__setitem__(0, count[0] + 1))
    try:
        work()
    finally:
        sys.setprofile(None)
    return count[0]


def take_from_ragged(n):
    data = {"y": np.zeros(n), "clips": [np.zeros(row % 7) for row in range(n)]}
    return lambda: [treecat.take(data, [row]) for row in range(0, n, 10)]


def fill_empty_lists(n):
    return lambda: treecat.cat([dict.fromkeys(range(n), rows) for rows in ([], [np.ones(2)] * 2)])


@pytest.mark.parametrize("prepare", [take_from_ragged, fill_empty_lists])
def test_work_grows_in_step_with_the_data(prepare):
    assert calls(prepare(2000)) < 11 * calls(prepare(200))


def test_saving_at_each_step_reads_the_order_once(monkeypatch):
    checksums = []
    monkeypatch.setattr("zlib.crc32", lambda data: checksums.append(1) or 0)
    batches = iter_batches(np.arange(100), 10, shuffle=True)
    states = [batches.state_dict() for _ in batches]
    assert (len(states), len(checksums)) == (10, 1)


@pytest.mark.parametrize("rows", [3, 1_500_000])
@pytest.mark.parametrize("on_disk", [False, True])
def test_a_handler_gets_the_finished_items_wherever_add_is_interrupted(rows, on_disk, tmp_path):
    collector, seen = treecat.Collector(directory=tmp_path if on_disk else None), set()
    item = {"x": np.ones(rows), "ids": ["a"], "y": np.ones(1)}
    collector.add(item)
    collector.add(item)

    def handler(frame, event, _):
        if "treecat" in frame.f_code.co_filename and (
            rows < 10 or "buffer" in frame.f_code.co_filename
        ):
            result = collector.result()
            seen.add((result["x"].sum() / rows, len(result["ids"]), len(result["y"])))

    sys.setprofile(handler)
    try:
        collector.add(item)
    finally:
        sys.setprofile(None)
    assert (2, 2, 2) in seen
    assert seen <= {(2, 2, 2), (3, 3, 3)}
    assert_same(collector.result(), treecat.cat([item] * 3))


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="no timer signals")
def test_a_real_signal_handler_does_not_deadlock():
    script = """
import signal
collector, seen = treecat.Collector(), []
collector.add((np.ones(5), ["a"] * 5))
def handler(*_):
    seen.append(set(map(len, collector.result())))
    signal.setitimer(signal.ITIMER_REAL, 0.002)
signal.signal(signal.SIGALRM, handler)
signal.setitimer(signal.ITIMER_REAL, 0.002)
while len(seen) < 30:
    collector.add((np.ones(5), ["a"] * 5))
signal.signal(signal.SIGALRM, signal.SIG_IGN)
print(set(map(len, seen)))"""
    assert run(script).stdout == "{1}\n"


@pytest.mark.parametrize("method", ["add", "result"])
@pytest.mark.parametrize("on_disk", [False, True])
def test_a_collector_goes_on_after_ctrl_c_at_any_moment(method, on_disk, tmp_path, small_limits):
    items, tracebacks = [{"x": np.full((50, n), n), "ids": [n]} for n in (1, 2, 3)], []
    for moment in range(1, 10**4, 3):
        directory = tmp_path / str(moment) if on_disk else None
        collector, left = treecat.Collector(pad=0, directory=directory), [moment]
        collector.add(items[0])
        collector.add(items[1])

        def interrupt(frame, event, function, left=left):
            if event.startswith("c_") and function.__name__ in ("open", "__enter__"):
                return  # between open() and its `with`, no code could close the file
            left[0] -= event in ("call", "c_call") and "treecat" in frame.f_code.co_filename
            if (not left[0] and event != "c_call") or left[0] < 0:
                raise KeyboardInterrupt

        sys.setprofile(interrupt)
        try:
            collector.add(items[2]) if method == "add" else collector.result()
            break
        except KeyboardInterrupt as error:
            tracebacks.append(error)
        finally:
            sys.setprofile(None)
        count = len(collector)
        collector.add(items[2])
        assert_same(collector.result(), treecat.cat([*items[:count], items[2]], pad=0))
        tracebacks.clear()
    assert 10 < moment < 9000


@pytest.mark.skipif(sys.platform == "win32", reason="no fork")
def test_a_forked_child_leaves_its_parent_s_files_alone(tmp_path):
    script = """
import os
collector = treecat.Collector(directory=sys.argv[1])
collector.add(np.zeros(100_000))
ready, go = os.pipe()
if child := os.fork():
    collector.add(np.full(100_000, 2.0))
    os.write(go, b"x")
    os.waitpid(child, 0)
    print(collector.result().mean(), treecat.load(sys.argv[1]).mean())
else:
    os.read(ready, 1)
    collector.add(np.full(100_000, 6.0))
    print(collector.result().mean(), flush=True)"""
    assert run(script, tmp_path).stdout.split() == ["3.0", "1.0", "1.0"]


@every_way
def test_a_result_that_outgrows_each_store_is_right(cat, xp, small_limits):
    items = [xp.arange(n, 4, start=100 * n) for n in (1, 2, 40, 1, 300, 2)]
    assert_same(cat(items), xp(np.concatenate(list(map(values_of, items)))))


def test_clear_forgets_the_items_and_their_structure(tmp_path):
    collector = treecat.Collector(directory=tmp_path)
    collector.add({"x": np.ones(2), "ids": ["a"]})
    assert repr(collector) == "<treecat.Collector of 1 item with ['x'], ['ids']>"
    first = collector.result()
    collector.clear()
    assert (len(collector), repr(collector)) == (0, "<treecat.Collector of 0 items>")
    collector.add({"x": np.zeros((1, 3))})
    assert collector.result()["x"].shape == treecat.load(tmp_path)["x"].shape == (1, 3)
    assert first["x"].tolist() == [1, 1]
