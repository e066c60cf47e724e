"""Batches in other libraries' trainers and checkpoints."""

import pytest
import torch
import torch.distributed.checkpoint as checkpoint
from transformers import Trainer, TrainingArguments

import treecat


def make():
    return treecat.iter_batches({"x": torch.arange(12.0)}, 4, shuffle=True, seed=0)


def rows_of(batches):
    return [batch["x"].tolist() for batch in batches]


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
@pytest.mark.parametrize("done", [0, 1])
def test_a_distributed_checkpoint_resumes_batches(done, tmp_path):
    batches, resumed = make(), make()
    running = iter(batches)
    for _ in range(done):
        next(running)
    checkpoint.save({"batches": batches}, checkpoint_id=tmp_path, no_dist=True)
    checkpoint.load({"batches": resumed}, checkpoint_id=tmp_path, no_dist=True)
    assert rows_of(resumed) + rows_of(resumed) == rows_of(running) + rows_of(batches)


def test_a_trainer_that_resumes_at_an_epoch_s_end_gets_the_next_order(tmp_path):
    def train(resume_from=None):
        seen = []

        class Model(torch.nn.Linear):
            def forward(self, x):
                seen.append(x.tolist())
                return {"loss": super().forward(x[:, None]).sum()}

        class OnBatches(Trainer):
            def get_train_dataloader(self):
                return make()

        options = {"save_strategy": "epoch", "use_cpu": True, "disable_tqdm": True}
        arguments = TrainingArguments(tmp_path, num_train_epochs=3, report_to=[], **options)
        OnBatches(Model(1, 1), arguments, train_dataset=range(12)).train(resume_from)
        return seen

    batches = make()
    expected = rows_of(batches) + rows_of(batches) + rows_of(batches)
    assert train() == expected
    assert train(str(tmp_path / "checkpoint-3")) == expected[3:]
