"""Which rule opens a class. Registries are asked each time, so a late registration takes effect."""

import dataclasses
import sys
from collections import UserList, deque
from collections.abc import Iterator, Mapping
from functools import lru_cache
from types import SimpleNamespace

from .._backends.compiling import constant_when_compiled
from .._backends.registry import backend_for, base_names, derives_from
from .mappings import FROZEN_DICTS, AnyMapping, Archive, BatchEncoding, Group
from .node import Node
from .plain import PLAIN, optree_namespace
from .records import Dataclass, Fields, Pydantic, Record, TensorDataset, Tuple
from .registered import (
    REGISTERED,
    JaxNode,
    OptreeNode,
    Registered,
    TorchNode,
    is_jax_node,
    torch_registry,
)

NODES: dict[str, type[Node]] = {
    "list": Fields,
    "registered": Registered,
    "encoding": BatchEncoding,
    "mapping": AnyMapping,
    "group": Group,
    "archive": Archive,
    "jax": JaxNode,
    "torch": TorchNode,
    "optree": OptreeNode,
    "tuple": Tuple,
    "dataclass": Dataclass,
    "pydantic": Pydantic,
    "namespace": Record,
    "tensor dataset": TensorDataset,
}


def is_container(cls: type) -> bool:
    return backend_for(cls) is None and rule_for(cls) != ""


@constant_when_compiled
def rule_for(cls: type) -> str:
    """A key of `NODES`, "plain", or "" for a class that is no container."""
    if cls is list or cls is deque:
        return "list"
    if cls in PLAIN:
        return "plain"
    return next(rules_for(cls), "")


def rules_for(cls: type) -> Iterator[str]:
    """Each key of `NODES` that can open the class, the best first."""
    if cls in REGISTERED:
        yield "registered"
    rule, beats_registries = _own_rule(cls)
    if beats_registries:
        yield rule
    # A registry comes before a dataclass's fields, since it knows which of them are static.
    if is_jax_node(cls):
        yield "jax"
    if cls in torch_registry():
        yield "torch"
    if optree_namespace(cls) is not None:
        yield "optree"
    if rule and not beats_registries:
        yield rule


@lru_cache(256)
def _own_rule(cls: type) -> tuple[str, bool]:
    """The rule by the class alone, and whether a registry would rebuild it wrongly."""
    if hasattr(cls, "n_sequence_fields"):
        return "tuple", True
    if derives_from(cls, "h5py", ("Group",)) or derives_from(cls, "zarr", ("Group",)):
        return "group", True
    if derives_from(cls, "numpy.lib.npyio", ("NpzFile",)):
        return "archive", True
    if issubclass(cls, Mapping):
        in_transformers = base_names(cls, "transformers")
        if "BatchEncoding" in in_transformers:
            return "encoding", True
        is_sorted_by_them = cls in FROZEN_DICTS or "FrozenDict" in base_names(cls, "flax")
        return "mapping", is_sorted_by_them or "ModelOutput" in in_transformers
    if issubclass(cls, tuple):
        return "tuple", False
    if issubclass(cls, (list, UserList, deque)):
        return "list", False
    if dataclasses.is_dataclass(cls) or hasattr(cls, "__attrs_attrs__"):
        return "dataclass", False
    if derives_from(cls, "pydantic", ("BaseModel",)):
        return "pydantic", False
    if derives_from(cls, "torch.utils.data", ("TensorDataset",)):
        base = sys.modules["torch.utils.data"].TensorDataset
        # A subclass may transform its rows, or have fewer.
        is_as_base = all(getattr(cls, n) is getattr(base, n) for n in ("__getitem__", "__len__"))
        return "tensor dataset" if is_as_base else "", False
    return "namespace" if issubclass(cls, SimpleNamespace) else "", False
