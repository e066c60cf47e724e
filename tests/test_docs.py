import os
import re
import subprocess
import sys

import numpy as np
import pytest
import torch

import treecat
import treecat.distributed

from .hdf5 import needs_hdf5
from .pages import INFERENCE, ROOT, blocks, run_page, run_transcript

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (treecat, treecat.distributed)
    for name in module.__all__
}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page) and page != INFERENCE], ids=lambda p: p.name
)
def test_a_page_s_examples_run(page, monkeypatch, tmp_path):
    run_page(page, monkeypatch, tmp_path)


@needs_hdf5
@pytest.mark.parametrize("page", [page for page in PAGES if "h5py" in str(blocks(page))])
def test_a_page_s_hdf5_examples_run(page, monkeypatch, tmp_path):
    run_page(page, monkeypatch, tmp_path, with_hdf5=True)


@pytest.mark.parametrize("name", PUBLIC)
def test_each_public_name_is_in_the_reference_with_an_example_that_runs(name):
    assert f"::: {name}\n" in (ROOT / "docs" / "api.md").read_text("utf-8")
    described = treecat.Batches.state_dict if name == "treecat.Batches" else PUBLIC[name]
    names = {"__name__": "example", "np": np, "torch": torch, "treecat": treecat}
    run_transcript(described.__doc__, names)


def output_of(*arguments):
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    command = [sys.executable, *arguments]
    return subprocess.check_output(command, env=os.environ | loopback, text=True, timeout=300)


@pytest.mark.parametrize(("number", "expected"), [(0, "7 steps"), (1, "11 rows from 2 ranks")])
def test_the_distributed_guide_runs_under_torchrun(number, expected, tmp_path):
    script = blocks(ROOT / "docs" / "guides" / "distributed.md")[number][1]
    # gloo's threads may abort an orderly exit.
    (tmp_path / "script.py").write_text(f"{script}\nprint(flush=True)\nos._exit(0)")
    options = "--standalone", "--nproc-per-node=2", "--local-addr=127.0.0.1"
    output = output_of("-m", "torch.distributed.run", *options, tmp_path / "script.py")
    assert expected in output


def test_the_demo_learns_the_digits():
    output = output_of(ROOT / "docs" / "demo.py")
    assert float(re.search(r"accuracy: ([\d.]+)%", output)[1]) > 93
    assert "DataLoader" in output
