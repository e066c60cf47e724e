import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import treecat
from treecat.distributed import all_gather, gather, map_batches

from .backends import assert_same
from .conftest import asked_for
from .ranks import CHECKS


def launch(directory, world, names, backend="gloo", device="cpu"):
    """What each process of a group on loopback printed."""
    settings = {"OMP_NUM_THREADS": "1", "RANKS_DEVICE": device}
    settings["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    command = [sys.executable, "-m", "tests.ranks", backend, str(directory / "store")]
    processes = [
        subprocess.Popen(
            [*command, str(rank), str(world), *names],
            cwd=Path(__file__).parents[1],
            env=os.environ | settings,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for rank in range(world)
    ]
    try:
        return [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()


def assert_passed(name, outputs):
    assert all(f"passed {name}" in output for output in outputs), "\n".join(outputs)


@pytest.fixture(scope="module", params=[2, 3], ids=["2 ranks", "3 ranks"])
def outputs(request, tmp_path_factory):
    return launch(tmp_path_factory.mktemp("group"), request.param, CHECKS)


@pytest.mark.parametrize("name", CHECKS)
def test_on_real_processes(outputs, name):
    assert_passed(name, outputs)


def test_a_killed_rank_ends_the_others(tmp_path):
    first, _, third = launch(tmp_path, 3, [name := "a_killed_rank_ends_the_others"])
    assert_passed(name, [first, third])


def test_a_job_in_a_directory_resumes_with_any_number_of_ranks(tmp_path, monkeypatch):
    monkeypatch.setenv("JOB", str(tmp_path / "job"))
    ran = []
    for turn, (world, fails_at) in enumerate([(2, 8), (1, 30), (3, -1), (2, 0)]):
        monkeypatch.setenv("FAILS_AT", str(fails_at))
        (tmp_path / str(turn)).mkdir()
        outputs = launch(tmp_path / str(turn), world, ["stored_job"])
        ran += re.findall(r"^ran (\d+)", "".join(outputs), re.M)
        if turn < 2:
            assert all("ZeroDivisionError" in output for output in outputs)
        else:
            assert_passed("stored_job", outputs)
    assert len(ran) == len(set(ran)) == 20
    assert sorted(os.listdir(tmp_path / "job")) == ["0-x.npy", "treecat.bin", "treecat.json"]


def test_jax_and_tables_travel_too(tmp_path, pytestconfig):
    if not {"jax", "ecosystem"} <= asked_for(pytestconfig):
        pytest.skip("not asked for")
    assert_passed(name := "jax_and_tables_travel_too", launch(tmp_path, 2, [name]))


def test_without_a_group_this_process_is_the_world():
    tree = {"x": torch.tensor([5, 3, 5]), "loss": 0.5}
    assert_same(all_gather(tree), treecat.cat([tree]))
    assert_same(gather(tree, index=tree["x"]), {"x": torch.tensor([3, 5]), "loss": [0.5]})
    assert all_gather(None) is None
    assert map_batches(len, tree["x"], 2) == [2, 1]
    with pytest.raises(ValueError, match="dst"):
        gather(tree, 1)
    with pytest.raises(ValueError, match="negative"):
        gather(tree, index=[0, 1, -1])
