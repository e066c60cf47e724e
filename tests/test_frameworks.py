"""Other libraries' classes, and programs that were written for other libraries."""

from collections import namedtuple
from dataclasses import dataclass

import delu
import equinox
import flax
import jax
import jax.numpy as jnp
import lightning
import numpy as np
import pytest
import torch
from jax.experimental.sparse import BCOO, BCSR
from transformers import BatchFeature
from transformers.modeling_outputs import BaseModelOutput, SequenceClassifierOutput

import treecat

from .backends import assert_same, every_way, refusal


@flax.struct.dataclass
class FlaxStep:
    x: jax.Array
    name: str = flax.struct.field(pytree_node=False)


class EquinoxStep(equinox.Module):
    x: jax.Array
    name: str = equinox.field(static=True)

    def __init__(self, values, name):
        self.x, self.name = values + 0, name


@pytest.mark.parametrize("cls", [FlaxStep, EquinoxStep])
def test_flax_and_equinox_classes_work_inside_jit(cls):
    @jax.jit
    def forward(step, rows):
        return treecat.stack([treecat.take(treecat.cat([step, step]), rows)] * 2)

    result = forward(cls(jnp.arange(2), "a"), jnp.array([3, 0]))
    assert (type(result), result.name, result.x.tolist()) == (cls, "a", [[1, 0]] * 2)
    assert "static" in str(refusal(treecat.cat, [cls(jnp.ones(1), name) for name in "ab"]))


@every_way
@pytest.mark.parametrize("cls", [BCOO, BCSR])
def test_jax_s_sparse_arrays_are_moved_and_stored_but_never_cut(cat, cls, tmp_path):
    sparse = cls.fromdense(jnp.array([[0, 1], [0, 2]]))  # as many values as rows
    for call in (treecat.take, treecat.iter_batches):
        assert "todense()" in str(refusal(call, (sparse, np.ones(2)), 1))
    assert "todense()" in str(refusal(cat, [sparse, sparse]))
    assert cls.__name__ in treecat.describe({"x": sparse})
    assert treecat.to_device(sparse, "cpu:1").data.device == jax.devices()[1]
    cat([{"x": sparse}], whole=["x"], directory=tmp_path)
    assert treecat.load(tmp_path)["x"][0].todense().tolist() == [[0, 1], [0, 2]]


@every_way
def test_a_frozen_dict_keeps_its_type(cat):
    def frozen(n):
        return flax.core.FrozenDict({"b": jnp.ones(n), "a": {"c": jnp.ones(n)}})

    assert_same(cat([frozen(1), frozen(2)]), frozen(3))


@every_way
def test_a_model_output_keeps_its_keys_and_attributes_in_step(cat):
    def output(n):
        out = SequenceClassifierOutput(loss=torch.tensor(1.0), logits=torch.ones(n, 2))
        out["extra"] = torch.ones(n)
        return out

    result = cat([output(1), output(2)])
    assert list(result) == ["loss", "logits", "extra"]
    assert (result.logits is result["logits"] is result[1], result.hidden_states) == (True, None)
    assert (result.loss.shape, result.extra.shape) == ((2,), (3,))
    assert cat([BaseModelOutput(last_hidden_state=torch.ones(1))] * 2).attentions is None
    assert cat([BatchFeature({"pixels": np.ones((1, 2))})] * 2).pixels.shape == (2, 2)


Pair = namedtuple("Pair", "x y")


@dataclass
class Fields:
    x: torch.Tensor
    y: torch.Tensor


@pytest.mark.parametrize(
    "make", [lambda x, y: x, lambda x, y: (x, y), lambda x, y: {"x": x, "y": y}, Pair, Fields]
)
@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"drop_last": True}])
def test_programs_written_for_delu_give_the_same_results(make, options):
    data, results = make(torch.rand(10, 2), torch.rand(10, 3)), []
    for library in (treecat, delu):
        torch.manual_seed(0)
        batches = list(library.iter_batches(data, batch_size=4, **options))
        results.append((batches, library.cat(batches), library.cat(batches[:2], dim=1)))
    assert_same(*results)


def test_programs_written_for_zero_run():
    def step(batch):
        return 2 * batch, np.ones(len(batch)), batch.tolist(), len(batch)

    y_pred, y, rows, sizes = treecat.cat(map(step, torch.arange(3).split(2)))
    assert (y_pred.tolist(), y.shape, rows, sizes) == ([0, 2, 4], (3,), [0, 1, 2], [2, 1])


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.seen = []
        self.outputs = treecat.Collector()

    def training_step(self, batch):
        self.seen.append(batch["x"].tolist())
        return (self.weight * batch["x"]).sum()

    def validation_step(self, batch):
        self.outputs.add(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("steps", [2, 3, 4, "end of epoch"])
def test_lightning_trains_and_resumes_on_batches(steps, tmp_path):
    data = {"x": torch.arange(10)}

    def fit(validation=None, checkpoint=None, **options):
        when = {} if steps == "end of epoch" else {"every_n_train_steps": 1}
        saving = lightning.pytorch.callbacks.ModelCheckpoint(
            tmp_path / str(bool(checkpoint)), "{step}", save_top_k=-1, **when
        )
        quiet = {"logger": False, "enable_progress_bar": False, "num_sanity_val_steps": 0}
        trainer = lightning.Trainer(accelerator="cpu", callbacks=[saving], **quiet, **options)
        model, batches = Recorder(), treecat.iter_batches(data, 4, shuffle=True, seed=0)
        trainer.fit(model, batches, validation, ckpt_path=checkpoint)
        return model

    whole = fit(treecat.iter_batches(data, 4), max_epochs=3)
    assert len(whole.seen) == 9
    assert whole.outputs.result()["x"].tolist() == [*range(10)] * 3
    done = 3 if steps == "end of epoch" else steps
    resumed = fit(None, tmp_path / f"False/step={done}.ckpt", max_epochs=3).seen
    assert len(resumed) == 9 - done
    assert resumed == whole.seen[done:]


def registered_with_torch(cls):
    torch.export.register_dataclass(cls := dataclass(cls))
    return cls


@pytest.mark.parametrize(
    "declare",
    [
        flax.struct.dataclass,
        lambda cls: jax.tree_util.register_dataclass(dataclass(cls)),
        registered_with_torch,
    ],
)
def test_post_init_changes_a_registered_class_s_fields_only_once(declare, tmp_path):
    @declare
    class Images:
        pixels: object

        def __post_init__(self):
            object.__setattr__(self, "pixels", self.pixels / 255)
            object.__setattr__(self, "count", len(self.pixels))

    images = Images(np.array([0.0, 255.0, 255.0]))
    taken = treecat.take(images, [1])
    assert (taken.pixels.tolist(), taken.count) == ([1], 1)
    assert treecat.map_batches(lambda b: b, images, 2, directory=tmp_path).pixels.sum() == 2
