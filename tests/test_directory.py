import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import treecat

from .backends import assert_same, collected, refusal, values_of


def names(directory):
    """All files but the manifest."""
    return sorted(set(os.listdir(directory)) - {"treecat.json"})


def run(script, *arguments):
    command = [sys.executable, "-c", "import sys, numpy as np, treecat\n" + script]
    return subprocess.run([*command, *map(str, arguments)], capture_output=True, text=True)


@pytest.mark.only("numpy", "torch", "jax")
@pytest.mark.parametrize("cat", [treecat.cat, collected])
def test_np_load_opens_the_files(xp, cat, tmp_path):
    items = [{"out": {"h": xp.arange(2, n)}, "id": ["a"], "loss": xp(n, "int32")} for n in (1, 3)]
    result = cat(items, pad=-1, directory=tmp_path / "new")
    assert_same(result, treecat.cat(items, pad=-1))
    assert names(tmp_path / "new") == ["0-out.h.npy", "2-loss.npy"]
    assert_same(np.load(tmp_path / "new/0-out.h.npy"), values_of(result["out"]["h"]))
    assert np.load(tmp_path / "new/2-loss.npy").tolist() == [1, 3]


@pytest.mark.only("numpy", "torch")
def test_the_result_is_mapped_from_its_file(xp, tmp_path):
    result = treecat.cat([xp.arange(3)], directory=tmp_path)
    np.load(tmp_path / "0-array.npy", "r+")[0] = 7
    assert result.tolist() == [7, 1, 2]


@pytest.mark.only("numpy", "torch")
@pytest.mark.parametrize("cat", [treecat.cat, collected])
def test_writing_to_a_result_leaves_its_files_alone(xp, cat, tmp_path):
    result = cat([xp.arange(3)], directory=tmp_path)
    result[0] = 7
    assert (result.tolist(), treecat.load(tmp_path).tolist()) == ([7, 1, 2], [0, 1, 2])


@pytest.mark.parametrize("dim", [0, 1])
def test_large_ragged_results_are_rewritten_rightly(dim, tmp_path):
    random = np.random.default_rng(0)
    items = [random.random(shape) for shape in [(3000, 800), (2000, 900), (2000, 900), (7, 1)]]
    options = {"dim": dim, "pad": -1, "pad_side": "left"}
    assert_same(treecat.cat(items, directory=tmp_path, **options), treecat.cat(items, **options))
    assert names(tmp_path) == ["0-array.npy"]


def test_a_key_never_becomes_a_path(tmp_path):
    keys = ["../../up", "/etc/x", "a\0b", "A", "a", "x" * 999, "", (1, 2), "ü"]
    item = {key: np.full(1, number) for number, key in enumerate(keys)}
    assert_same(treecat.cat([item], directory=tmp_path / "in"), item)
    assert names(tmp_path) == ["in"]
    assert [np.load(tmp_path / "in" / name)[0] for name in names(tmp_path / "in")] == [*range(9)]


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "1-b.npy").write_text("mine")
    items = iter([{"a": np.ones(1), "b": np.ones(1)}, "not reached"])
    with pytest.raises(FileExistsError):
        treecat.cat(items, directory=tmp_path)
    assert list(items) == ["not reached"]
    assert names(tmp_path) == ["1-b.npy"]
    assert (tmp_path / "1-b.npy").read_text() == "mine"


def test_a_file_that_appears_meanwhile_is_not_overwritten(tmp_path):
    def items():
        yield {"a": np.ones(1), "b": np.ones(1)}
        (tmp_path / "1-b.npy").write_text("mine")

    with pytest.raises(FileExistsError):
        treecat.cat(items(), directory=tmp_path)
    assert names(tmp_path) == ["1-b.npy"]
    assert (tmp_path / "1-b.npy").read_text() == "mine"


def test_a_collector_s_files_hold_its_latest_result(tmp_path):
    collector = treecat.Collector(directory=tmp_path)
    collector.add(np.arange(2))
    first = collector.result()
    first[0] = 9
    collector.add(np.arange(2, 4))
    assert collector.result().tolist() == np.load(tmp_path / "0-array.npy").tolist() == [0, 1, 2, 3]
    assert first.tolist() == [9, 1]
    assert names(tmp_path) == ["0-array.npy"]


def test_what_no_npy_file_can_hold_stays_in_memory_and_is_loaded(tmp_path):
    item = {"masked": np.ma.array([1], mask=[1]), "objects": np.array([None])}
    result = treecat.cat([item, item], directory=tmp_path)
    for found in (result, treecat.load(tmp_path)):
        assert found["masked"].tolist() == found["objects"].tolist() == [None, None]
    assert names(tmp_path) == ["treecat.bin"]


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_an_interrupted_run_leaves_no_file(error, tmp_path):
    def items():
        yield np.ones(10**6)
        raise error

    with pytest.raises(error):
        treecat.cat(items(), directory=tmp_path)
    refusal(treecat.cat, [np.ones(10**6), None], directory=tmp_path)
    assert names(tmp_path) == []


def test_a_killed_run_leaves_nothing_that_loads(tmp_path):
    script = """
import os
def items():
    yield from [np.ones(10**6)] * 2
    os.kill(os.getpid(), 9)
treecat.cat(items(), directory=sys.argv[1])"""
    assert run(script, tmp_path).returncode == -signal.SIGKILL
    (left,) = names(tmp_path)
    assert left.endswith(".partial")
    with pytest.raises(ValueError, match="pickled"):
        np.load(tmp_path / left)
    assert treecat.cat([np.ones(1)], directory=tmp_path).tolist() == [1]


@pytest.mark.parametrize("rows", [4000, 10], ids=["while appending", "while padding"])
def test_a_full_disk_is_an_error_and_leaves_no_file(rows, tmp_path):
    script = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))
items = [np.ones((int(sys.argv[2]), 100)), np.ones((1, 50_000))]
treecat.cat([(np.ones(1), item) for item in items], pad=0, directory=sys.argv[1])"""
    assert "OSError" in run(script, tmp_path, rows).stderr
    assert names(tmp_path) == []


def test_a_collector_goes_on_after_a_full_disk(tmp_path):
    script = """
import resource
collector = treecat.Collector(directory=sys.argv[1])
collector.add(np.arange(5))
resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))
try:
    collector.add(np.arange(10**6))
except OSError:
    collector.add(np.arange(2))
print(collector.result().tolist())"""
    assert run(script, tmp_path).stdout == "[0, 1, 2, 3, 4, 0, 1]\n"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts mappings in RLIMIT_DATA")
def test_data_larger_than_memory_is_written_and_then_batched(tmp_path):
    script = """
import resource
used = int(open("/proc/self/statm").read().split()[5]) * 4096
resource.setrlimit(resource.RLIMIT_DATA, (used + 100 * 2**20,) * 2)
batches = (np.full((1000, 250 + n % 2), n, "f8") for n in range(200))
data = treecat.cat(batches, pad=0, directory=sys.argv[1])
total = sum(x[:, 0].sum() for x in treecat.iter_batches(data, 64, shuffle=True))
print(data.nbytes // 10**6, total)
"""
    assert run(script, tmp_path).stdout == f"401 {1000.0 * sum(range(200))}\n"


def test_directory_conflicts_with_a_device(tmp_path):
    with pytest.raises(ValueError, match="conflicts"):
        treecat.cat([1], directory=tmp_path, device="cuda")
