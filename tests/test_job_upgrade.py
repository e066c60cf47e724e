"""Jobs that treecat 0.2 stored. It wrote `job_v1/`, and `jobs_v1/` by `write` on Python 3.14."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import treecat

from .backends import assert_same
from .test_job_changes import begin, refused, resume
from .test_jobs import DATA, Step

STORED = Path(__file__).with_name("jobs_v1")
TOKENS = [[n + 1] * length for n, length in enumerate([2, 1, 3, 1, 2, 4, 1])]
either = pytest.mark.parametrize("state", ["unfinished", "finished"])


def step(batch, scale=2):
    frame = pd.DataFrame({"a": batch["frame"]["a"].to_numpy() * scale})
    return {"ids": batch["ids"], "frame": frame, "sum": int(batch["ids"].sum())}


def batches():
    data = {"ids": TOKENS, "frame": pd.DataFrame({"a": np.arange(7) / 2})}
    return treecat.iter_batches(data, 2, pad={"ids": 0}, shuffle=True, seed=1)


def write():
    begin(STORED / "unfinished", step, batches(), pad=0)
    treecat.map_batches(step, batches(), pad=0, directory=STORED / "finished")


def copy(state, tmp_path, is_outdated=False):
    """An outdated one has the hash that another version of pandas would have given."""
    path = shutil.copytree(STORED / state, tmp_path / state)
    if is_outdated:
        file = path / ".unfinished/job.json"
        stored = json.loads(file.read_text())
        stored["contents"]["data"] = "0" * 32
        file.write_text(json.dumps(stored))
    return path


def assert_right(result):
    assert [row[row > 0].tolist() for row in result["ids"]] == TOKENS
    assert result["frame"]["a"].tolist() == [*range(7)]


@either
def test_a_job_with_a_table_is_resumed_on_a_version(state, tmp_path):
    """The version also covers whichever pandas this is."""
    path, seen = copy(state, tmp_path), []
    assert_right(resume(path, lambda x: step(seen.append(x) or x), batches(), pad=0, version="1"))
    assert len(seen) == 2 * (state == "unfinished")
    refused(path, "version='1'", step, batches(), pad=0, version="2")
    assert_right(treecat.load(path))


def test_a_table_whose_hash_has_changed_needs_a_version(tmp_path):
    path = copy("unfinished", tmp_path, is_outdated=True)
    refused(path, "pandas.*version=", step, batches(), pad=0)
    result = resume(path, step, batches(), trim=["ids"], version="1")
    assert [row.tolist() for row in result["ids"]] == TOKENS


@pytest.fixture
def path(tmp_path):
    shutil.copytree(Path(__file__).with_name("job_v1"), tmp_path / ".unfinished")
    return tmp_path


@pytest.mark.parametrize(("size", "seen"), [(2, [0, 4, 6]), (1, [0, 1, 4, 5, 6, 7])])
def test_a_job_is_resumed_with_any_batch_size(path, size, seen):
    assert_same(resume(path, counting := Step(), DATA, size), Step()(DATA))
    assert counting.seen == seen


def test_other_data_and_another_step_are_refused(path):
    with pytest.raises(ValueError, match="resume it"):
        treecat.load_partial(path)
    refused(path, "other data", Step(), DATA + 1, 2, version="1")
    with pytest.raises(ValueError, match="another step"):
        resume(path, lambda x: Step()(x + 1), DATA, 2)
    assert_same(treecat.load_partial(path), (DATA[:6], Step()(DATA[:6])))


@pytest.mark.parametrize("name", ["0.log", "0-0.bin", "0-other.bin"])
@pytest.mark.parametrize("tail", [b"", bytes(9)])
def test_a_torn_last_write_is_done_again(path, name, tail):
    file = path / ".unfinished" / name
    file.write_bytes(file.read_bytes()[:-9] + tail)
    assert_same(resume(path, counting := Step(), DATA, 2, version="1"), Step()(DATA))
    assert sorted(counting.seen) == [4, 6]


def test_an_upgrade_that_is_cut_short_is_done_again(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("os.replace", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            resume(path, Step(), DATA, 2)
    assert_same(resume(path, counting := Step(), DATA, 2, version="1"), Step()(DATA))
    assert counting.seen == [6]
