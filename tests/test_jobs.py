"""`map_batches(directory=)` never loses finished work, however the job ends."""

import dataclasses
import os
import random
import selectors
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np
import pytest

import treecat
from treecat import map_batches

from .backends import assert_same
from .test_directory import names, run

JOB = """
import time
def step(rows):
    print(rows[0], flush=True)
    time.sleep(float(sys.argv[3]))
    wide = np.repeat(rows[:, None], 500 + rows[0] % 3, 1)
    x = rows[:, None] * np.ones(2000)
    return {"x": x, "wide": wide, "ids": [*map(str, rows)], "n": rows[0]}
options = {"lengths": np.arange(400) % 7} if sys.argv[2] == "by length" else {}
batches = treecat.iter_batches(np.arange(400), 4, **options)
treecat.map_batches(step, batches, pad=-1, directory=sys.argv[1], resume=True, version="1")
"""
FILES = ["0-x.npy", "1-wide.npy", "treecat.bin"]
orders = pytest.mark.parametrize("order", ["in order", "by length"])


def start(script, *arguments):
    command = [sys.executable, "-c", "import sys, numpy as np, treecat\n" + script]
    return subprocess.Popen([*command, *map(str, arguments)], stdout=subprocess.PIPE, text=True)


def assert_equals_an_uninterrupted_run(directory, order):
    assert run(JOB, directory.with_name("whole"), order, 0).stderr == ""
    assert_same(treecat.load(directory), treecat.load(directory.with_name("whole")))
    assert names(directory) == FILES


@orders
def test_a_job_that_is_killed_again_and_again_ends_the_same(order, tmp_path):
    chance, directory, ran, kills = random.Random(0), tmp_path / "job", [], 0
    while not (directory / "treecat.json").exists():
        with start(JOB, directory, order, 0.001) as job:
            for _ in range(chance.randrange(25)):
                ran += job.stdout.readline().split()
            time.sleep(chance.uniform(0, 0.003) + 0.15 * (kills % 3 == 1))
            job.kill()
            ran += job.stdout.read().split()
        kills += 1
    assert run(JOB, directory, order, 0).stdout == ""
    assert len(set(ran)) == 100 <= len(ran) <= 100 + kills
    assert_equals_an_uninterrupted_run(directory, order)


@orders
def test_a_kill_at_each_step_of_finishing_loses_nothing(order, tmp_path):
    killing = """
import os
left = [int(sys.argv[4])]
def deadly(function):
    def call(*arguments, **options):
        left[0] -= 1
        if not left[0]:
            os._exit(9)
        return function(*arguments, **options)
    return call
os.fsync, os.replace, os.unlink, os.rmdir = map(deadly, (os.fsync, os.replace, os.unlink, os.rmdir))
"""
    for moment in range(1, 30):
        directory = tmp_path / str(moment) / "job"
        first = run(killing + JOB, directory, order, 0, moment)
        if not (directory / "treecat.json").exists():
            with pytest.raises(FileNotFoundError):
                treecat.load(directory)
        assert len((first.stdout + run(JOB, directory, order, 0).stdout).split()) == 100
        assert names(directory) == FILES
        assert_same(treecat.load(directory), treecat.load(tmp_path / "1" / "job"))
        if not first.returncode:
            break
    assert 10 < moment < 29
    assert_equals_an_uninterrupted_run(directory, order)


@pytest.mark.skipif(sys.platform == "win32", reason="no such limit")
@pytest.mark.parametrize("limit", [5_000, 1_000_000, 6_400_500])
@orders
def test_a_full_disk_is_an_error_after_which_the_job_goes_on(order, limit, tmp_path):
    limited = f"import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))\n"
    first = run(limited + JOB, tmp_path / "job", order, 0)
    message = first.stderr.splitlines()[-1]
    assert all(word in message for word in ("OSError", str(tmp_path / "job"), "resume=True"))
    assert len((first.stdout + run(JOB, tmp_path / "job", order, 0).stdout).split()) == 101
    assert_equals_an_uninterrupted_run(tmp_path / "job", order)


def test_a_second_writer_is_refused(tmp_path):
    with start(JOB, tmp_path / "job", "in order", 0.05) as job:
        job.stdout.readline()
        second = run(JOB, tmp_path / "job", "in order", 0)
        job.kill()
    assert (second.stdout, "is in use" in second.stderr) == ("", True)
    assert run(JOB, tmp_path / "job", "in order", 0).stderr == ""
    assert_equals_an_uninterrupted_run(tmp_path / "job", "in order")


class Step:
    def __init__(self, fails_at=None, error=ZeroDivisionError):
        self.fails_at, self.error, self.seen = fails_at, error, []

    def __call__(self, x):
        if x[0] == self.fails_at:
            raise self.error
        self.seen.append(int(x[0]))
        return {"x": x * 2, "boxes": [np.ones(n + 3) for n in x], "ids": x.tolist()}


DATA = np.arange(8)


def interrupted(directory, error=ZeroDivisionError):
    with pytest.raises(error):
        map_batches(Step(6, error), DATA, 2, directory=directory)


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_resuming_runs_only_what_is_left(error, tmp_path, capsys):
    interrupted(tmp_path, error)
    with pytest.raises(FileNotFoundError, match="resume=True"):
        treecat.load(tmp_path)
    for file in tmp_path.glob("**/*.*"):
        with pytest.raises((ValueError, EOFError, OSError)):
            np.load(file)
    for expected in ([0, 4, 6], [0, 6]):  # the first two check the step
        result = map_batches(
            step := Step(), DATA, 2, directory=tmp_path, resume=True, progress=True
        )
        assert step.seen == expected
        assert_same(result, map_batches(Step(), DATA, 2))
    shown = capsys.readouterr().err
    assert ("6/8" in shown, "0/8" in shown) == (True, False)
    assert names(tmp_path) == [
        "0-x.npy",
        "1-boxes.offsets.npy",
        "1-boxes.values.npy",
        "treecat.bin",
    ]


@pytest.mark.parametrize("suffix", ["index", "data"])
@pytest.mark.parametrize("damage", ["cut short", "zeroed", "extended"])
@pytest.mark.parametrize("version", [None, "1"])
def test_a_torn_last_write_is_done_again(suffix, damage, version, tmp_path):
    interrupted(tmp_path)
    (file,) = tmp_path.glob(f"*/*.{suffix}")
    data = file.read_bytes()
    file.write_bytes(
        {"cut short": data[:-9], "zeroed": data[:-9] + bytes(9), "extended": data + b"\n{x"}[damage]
    )
    finished = 6 if damage == "extended" else 4
    rows, result = treecat.load_partial(tmp_path)
    assert_same([rows, result], [DATA[:finished], Step()(DATA[:finished])])
    result = map_batches(step := Step(), DATA, 2, directory=tmp_path, resume=True, version=version)
    assert version is None or sorted(step.seen) == [*range(finished, 8, 2)]
    assert_same([result, treecat.load(tmp_path)], [map_batches(Step(), DATA, 2)] * 2)


@pytest.mark.parametrize("suffix", ["index", "data"])
def test_no_changed_byte_reaches_the_result(suffix, tmp_path):
    interrupted(tmp_path / "job")
    size = next(tmp_path.glob(f"job/*/*.{suffix}")).stat().st_size
    for position in range(0, size, size // 40):
        directory = shutil.copytree(tmp_path / "job", tmp_path / str(position))
        (file,) = directory.glob(f"*/*.{suffix}")
        data = bytearray(file.read_bytes())
        data[position] ^= 4
        file.write_bytes(data)
        assert_same(map_batches(Step(), DATA, 3, directory=directory, resume=True), Step()(DATA))


@pytest.mark.parametrize("is_finished", [False, True])
def test_a_job_needs_resume_and_keeps_its_directory(is_finished, tmp_path):
    interrupted(tmp_path)
    if is_finished:
        map_batches(Step(), DATA, 2, directory=tmp_path, resume=True)
    with pytest.raises(FileExistsError, match=r"resume=True") as caught:
        map_batches(Step(), DATA, 2, directory=tmp_path)
    assert str(tmp_path) in str(caught.value)
    with pytest.raises(FileExistsError):
        treecat.cat([np.ones(1)], directory=tmp_path)
    assert len(treecat.load_partial(tmp_path)[0]) == (8 if is_finished else 6)


def test_racing_writers_that_are_killed_end_the_same(tmp_path):
    chance, directory = random.Random(0), tmp_path / "job"
    quiet = "sys.stderr = None\n" + JOB
    while not (directory / "treecat.json").exists():
        with ExitStack() as stack:
            jobs = [stack.enter_context(start(quiet, directory, "by length", 0.002)) for _ in "abc"]
            with selectors.DefaultSelector() as selector:
                for job in jobs:
                    selector.register(job.stdout, selectors.EVENT_READ)
                selector.select()
            time.sleep(chance.uniform(0, 0.3))
            for job in jobs:
                job.kill()
    assert run(JOB, directory, "by length", 0).stderr == ""
    assert_equals_an_uninterrupted_run(directory, "by length")


def test_a_running_job_s_rows_can_be_had_at_any_moment(tmp_path):
    directory, counts = tmp_path / "job", set()
    with start(JOB, directory, "by length", 0.005) as job:
        job.stdout.readline()
        while 400 not in counts:
            rows, result = treecat.load_partial(directory)
            counts.add(len(rows))
            assert not len(rows) or result["x"][:, 0].tolist() == sorted(rows)
    assert len(counts) > 2
    assert_equals_an_uninterrupted_run(directory, "by length")


def test_the_same_data_is_known_again_in_another_process(tmp_path):
    script = """
class Settings:
    def __init__(self):
        self.names, self.scale = set("abcdef"), np.ones(2)
data = {"x": np.ones((2, 3)), "tags": [set("abcdef")] * 2, "settings": Settings()}
if sys.argv[2] == "again":
    data = dict(reversed(data.items())) | {"x": np.ones((3, 2)).T}
options = {"directory": sys.argv[1], "resume": True, "version": "1"}
print(treecat.map_batches(lambda _: sys.argv[2], data, 2, **options))"""
    assert [run(script, tmp_path, name).stdout for name in ("first", "again")] == [
        "['first']\n"
    ] * 2


def test_a_failure_before_any_batch_is_done_leaves_the_directory_free(tmp_path):
    with pytest.raises(ZeroDivisionError):
        map_batches(Step(0), DATA, 2, directory=tmp_path)
    assert os.listdir(tmp_path) == []


def test_unclear_lists_a_padded_last_batch_and_a_local_class_are_resumed(tmp_path):
    @dataclasses.dataclass
    class Output:
        x: object
        layers: list

    def step(x, stop=None):
        return Output(x + 0 // (int(x[0]) != stop), [x] * 2)

    for options in ({}, {"pad_last": True, "lists": "fields"}):
        directory = tmp_path / str(len(options))
        with pytest.raises(ZeroDivisionError):
            map_batches(lambda x: step(x, 6), DATA[:7], 2, directory=directory, **options)
        result = map_batches(step, DATA[:7], 2, directory=directory, resume=True, **options)
        assert_same(result, step(DATA[:7]))
