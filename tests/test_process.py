"""treecat as a part of a process: imports, threads, forks and caches."""

import gc
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import make_dataclass

import numpy as np
import pytest

import treecat

from .backends import values_of
from .test_directory import run


def test_no_framework_is_imported():
    script = """
treecat.cat(treecat.iter_batches({"x": np.ones(4), "y": [1] * 4, "z": object()}, 2, shuffle=True))
print({"torch", "jax", "pandas", "polars", "pyarrow", "scipy", "transformers"} & set(sys.modules))
"""
    assert run(script).stdout == "set()\n"


@pytest.mark.only("numpy", "torch", "jax")
def test_the_first_use_of_a_library_gives_no_warning(xp):
    script = f"""
import warnings, {xp.module} as xp
warnings.simplefilter("error")
print(treecat.cat(treecat.iter_batches(xp.arange(9), 1)).tolist() == [*range(9)])"""
    done = run(script)
    assert (done.stderr, done.stdout) == ("", "True\n")


def test_threads_can_join_cut_and_register_at_once():
    collector = treecat.Collector()

    def work(number):
        class Box:
            def __init__(self, x):
                self.x = x

        assert type(treecat.cat([Box(1)])) is list
        treecat.register_node(Box, lambda box: ([box.x], None), lambda _, xs: Box(*xs))
        joined = treecat.cat(treecat.iter_batches({"b": Box(np.full(5, number)), "a": 1}, 2))
        collector.add((joined["b"].x, [number] * 5))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(300)))
    finally:
        sys.setswitchinterval(interval)
    x, numbers = collector.result()
    assert x.tolist() == numbers
    assert sorted(numbers[::5]) == list(range(300))


def test_no_cache_keeps_classes_without_bound():
    classes = []
    for _ in range(1500):
        cls = make_dataclass("Made", ["x"])
        treecat.cat([cls(1)])
        classes.append(weakref.ref(cls))
    gc.collect()
    assert sum(cls() is not None for cls in classes) < 600


@pytest.mark.only("numpy", "torch", "jax")
def test_nothing_keeps_an_array_alive(xp):
    x = xp.arange(8)
    alive, collector = weakref.ref(x), treecat.Collector()
    gc.disable()
    try:
        collector.add({"x": x})
        results = [
            treecat.cat([x, x]),
            treecat.stack([x]),
            treecat.take(x, [0]),
            collector.result(),
        ]
        results += treecat.iter_batches({"x": x}, 2, shuffle=True, prefetch=1)
        results += [treecat.map_batches(len, x, 2), treecat.describe(x)]
        del x
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.only("numpy", "torch")
def test_a_large_join_leaves_no_thread(xp):
    threads = threading.active_count()
    for items in ([xp.arange(10**7)] * 2, iter([xp.arange(10**7)] * 2)):
        assert values_of(treecat.cat(items)[-1]) == 10**7 - 1
    assert threading.active_count() == threads


@pytest.mark.parametrize(("setting", "uses_threads"), [("1", False), ("2", True)])
def test_the_user_s_thread_setting_is_respected(setting, uses_threads, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    script = """
import os, threading
seen = set()
threading.setprofile(lambda *_: seen.add(threading.get_ident()))
treecat.cat([np.ones(10**7)] * 2)
print(bool(seen), os.process_cpu_count() > 1)"""
    started, has_cpus = run(script).stdout.split()
    assert started == str(uses_threads and has_cpus == "True")


def test_a_forked_child_and_its_parent_go_on_apart():
    script = """
import os
big = np.ones(5_000_000)
treecat.cat([big] * 2)
collector = treecat.Collector()
collector.add(big)
if child := os.fork():
    collector.add(2 * big)
    os.waitpid(child, 0)
else:
    collector.add(treecat.cat([3 * big] * 2))
print(collector.result().mean().round(2))"""
    assert run(script).stdout.split() == ["2.33", "1.5"]


def test_a_process_exits_in_the_middle_of_a_prefetched_pass():
    script = "import treecat; it = iter(treecat.iter_batches([1] * 99, 1, prefetch=2)); next(it)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
