"""What each process of a training run does. `test_training.py` starts them."""

import json
import os
import sys
from pathlib import Path

import torch

import treecat

EPOCHS, SAVED_STEP = 2, 3


def make(size, **options):
    torch.manual_seed(0)
    data = torch.rand(44, 3, dtype=torch.float64), torch.rand(44, 1, dtype=torch.float64)
    model = torch.nn.Linear(3, 1).double()
    return model, treecat.iter_batches(data, size, shuffle=True, seed=0, **options)


def loss_of(model, batch):
    return torch.nn.functional.mse_loss(model(batch[0]), batch[1])


def by_hand(
    model, wrapped, batches, checkpoint=None, resumes=False, backward=torch.Tensor.backward
):
    optimizer = torch.optim.SGD(wrapped.parameters(), 0.1)
    if resumes:
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        batches.load_state_dict(saved["batches"])
    for epoch in range(EPOCHS):
        for step, batch in enumerate(batches, 1):
            optimizer.zero_grad()
            backward(loss_of(wrapped, batch))
            optimizer.step()
            if checkpoint and (epoch, step, resumes) == (0, SAVED_STEP, False):
                if not torch.distributed.get_rank():
                    torch.save(
                        {"model": model.state_dict(), "batches": batches.state_dict()}, checkpoint
                    )
    return model


def plain(directory, resumes):
    model, batches = make(4, shard=True)
    if not resumes:
        torch.distributed.init_process_group("gloo")  # after the batches are made
    wrapped = torch.nn.parallel.DistributedDataParallel(model)
    return by_hand(model, wrapped, batches, directory / "checkpoint.pt", resumes)


def with_accelerate(directory, resumes):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    model, batches = make(4, shard=True)
    wrapped, batches = accelerator.prepare(model, batches)
    return by_hand(
        model, wrapped, batches, directory / "checkpoint.pt", resumes, accelerator.backward
    )


def with_lightning(directory, resumes):
    import lightning

    class Module(lightning.LightningModule):
        def training_step(self, batch):
            return loss_of(self.model, batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    module = Module()
    module.model, batches = make(4, shard=True)
    saving = lightning.pytorch.callbacks.ModelCheckpoint(
        directory, "{step}", every_n_train_steps=SAVED_STEP, save_top_k=-1
    )
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(
        accelerator="cpu", devices=2, strategy="ddp", max_epochs=EPOCHS, callbacks=[saving], **quiet
    )
    trainer.fit(
        module, batches, ckpt_path=directory / f"step={SAVED_STEP}.ckpt" if resumes else None
    )
    return module.model


if __name__ == "__main__":
    train, directory = globals()[sys.argv[1]], Path(sys.argv[2])
    weights = [train(directory, resumes).weight.tolist() for resumes in (False, True)]
    (directory / f"{torch.distributed.get_rank()}.json").write_text(json.dumps(weights))
    torch.distributed.barrier()
    os._exit(0)  # gloo's threads may abort an orderly exit
