"""What `libraries_v1/` holds. `write` wrote it, with treecat 0.2 on Python 3.11.

That was with JAX 0.10, Flax 0.12.8, torch 2.13 and NumPy 2.4. Classes are stored by their names
here, so they must keep them.
"""

import contextlib
import dataclasses
import datetime
import fractions
from pathlib import Path
from typing import NamedTuple

import attrs
import equinox
import flax
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pydantic
import scipy.sparse
import torch
import xarray as xr
from jax.experimental.sparse import BCOO
from tensordict import TensorDict
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast
from transformers.modeling_outputs import BaseModelOutput

import treecat

STORED = Path(__file__).with_name("libraries_v1")


@flax.struct.dataclass
class FlaxStep:
    x: jax.Array
    name: str = flax.struct.field(pytree_node=False)


class EquinoxStep(equinox.Module):
    x: jax.Array
    name: str = equinox.field(static=True)


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Episode:
    x: jax.Array
    name: str = dataclasses.field(metadata={"static": True})


class Unregistered(NamedTuple):
    x: jax.Array
    name: str


class Registered(Unregistered):
    pass


jax.tree_util.register_pytree_node(
    Registered, lambda r: ([r.x], r.name), lambda name, xs: Registered(*xs, name)
)


@attrs.frozen(cache_hash=True)
class Hashed:
    name: str


class Model(pydantic.BaseModel):
    name: str


def encodings(texts):
    core = Tokenizer(models.WordLevel({"[PAD]": 0, "a": 1, "b": 2}, "a"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    return PreTrainedTokenizerFast(tokenizer_object=core, pad_token="[PAD]")(texts)


def jax_item():
    x = jnp.arange(2, dtype=jnp.bfloat16)
    linear = equinox.nn.Linear(1, 2, key=jax.random.key(0))
    return {
        "classes": tuple(
            cls(x, "a") for cls in (FlaxStep, EquinoxStep, Episode, Unregistered, Registered)
        ),
        "frozen": flax.core.FrozenDict({"b": x, "a": x}),
        "whole": (jax.tree.map(jnp.ones_like, linear), BCOO.fromdense(jnp.eye(2))),
    }


def other_item():
    columns = {"n": [1, 2], "text": ["a", None]}
    return {
        "output": BaseModelOutput(last_hidden_state=torch.ones(2, 1).bfloat16()),
        "top": torch.eye(2).topk(1),
        "encodings": encodings(["a b", "b"]),
        "tensordict": TensorDict({"x": torch.arange(2)}, [2]),
        "tables": (pd.DataFrame(columns), pl.DataFrame(columns), pa.table(columns)),
        "sparse": scipy.sparse.csr_array(np.eye(2)),
        "xarray": xr.DataArray([1, 2], dims="row", attrs={"unit": "m"}),
        "whole": (
            *(Hashed("a"), Model(name="a"), Path("a/b")),
            *(datetime.date(2020, 1, 2), fractions.Fraction(1, 3)),
        ),
    }


def job(directory, seen, fails_after=None):
    def step(batch):
        if len(seen) == fails_after:
            raise KeyboardInterrupt
        seen.append(batch["id"])
        sums = jnp.asarray(batch["enc"]["input_ids"].sum(1), jnp.int32) + batch["step"].x
        return {"id": batch["id"], "out": EquinoxStep(sums, "sum"), "y": 2 * batch["y"]}

    data = {
        "id": [f"row {n}" for n in range(6)],
        "enc": encodings(["a", "a b", "b", "b b a", "a a", "b"]),
        "step": FlaxStep(jnp.arange(6), "a"),
        "y": torch.arange(6.0),
    }
    batches = treecat.iter_batches(data, 2, shuffle=True, seed=0, pad=0)
    return treecat.map_batches(step, batches, directory=directory, resume=directory is not None)


def write():
    for item in (jax_item, other_item):
        treecat.cat([item(), item()], whole=["whole"], directory=STORED / item.__name__)
    job(STORED / "finished", [])
    with contextlib.suppress(KeyboardInterrupt):
        job(STORED / "unfinished", [], fails_after=2)
