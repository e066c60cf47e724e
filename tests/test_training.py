"""`shard=` in two real processes."""

import json

import pytest
import torch

from . import training
from .test_docs import output_of


@pytest.mark.parametrize("way", ["plain", "with_accelerate", "with_lightning"])
def test_two_ranks_train_and_resume_as_one_process_at_twice_the_batch_size(way, tmp_path):
    options = "--standalone", "--nproc-per-node=2", "--local-addr=127.0.0.1"
    output_of("-m", "torch.distributed.run", *options, "-m", training.__name__, way, tmp_path)
    model, batches = training.make(8)
    expected = training.by_hand(model, model, batches).weight.detach()
    for rank in range(2):
        for weights in json.loads((tmp_path / f"{rank}.json").read_text()):
            torch.testing.assert_close(torch.tensor(weights, dtype=torch.float64), expected)
