"""Which rule opens a class. Nothing is cached, so a late registration anywhere takes effect."""

import dataclasses
import sys
from collections import UserList, deque
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

from .._leaves.compiling import constant_when_compiled
from .._leaves.registry import derives_from
from .mappings import AnyMapping, BatchEncoding
from .node import Node
from .plain import PLAIN, optree_namespace
from .records import Attrs, Dataclass, Pydantic, Record, Tuple
from .registered import REGISTERED, JaxNode, OptreeNode, Registered, TorchNode

NODES: dict[str, Callable[[Any, bool], Node]] = {
    "registered": Registered,
    "encoding": BatchEncoding,
    "mapping": AnyMapping,
    "jax": JaxNode,
    "torch": TorchNode,
    "optree": OptreeNode,
    "tuple": Tuple,
    "dataclass": Dataclass,
    "attrs": Attrs,
    "pydantic": Pydantic,
    "namespace": Record,
}


def _known_to_jax(cls: type) -> bool:
    # The public is_tree_node is missing before JAX 0.10, and says yes to every namedtuple.
    trees = sys.modules.get("jax._src.tree_util")
    return trees is not None and cls in trees._registry


def _known_to_torch(cls: type) -> bool:
    pytree = sys.modules.get("torch.utils._pytree")
    return pytree is not None and cls in pytree.SUPPORTED_NODES


@constant_when_compiled
def rule_for(cls: type) -> str:
    """A key of `NODES`, "plain", "list", or "" for a class that is no container."""
    if cls is list or cls is deque:
        return "list"
    if cls in PLAIN:
        return "plain"
    if cls in REGISTERED:
        return "registered"
    # The registries would rebuild these with their constructor, or in another key order.
    if hasattr(cls, "n_sequence_fields"):
        return "tuple"
    if issubclass(cls, Mapping):
        if derives_from(cls, "transformers.tokenization_utils_base", ("BatchEncoding",)):
            return "encoding"
        if any(base.__name__ in ("ModelOutput", "FrozenDict") for base in cls.__mro__):
            return "mapping"
    # A registry comes before a dataclass's fields, since it knows which of them are static.
    if _known_to_jax(cls):
        return "jax"
    if _known_to_torch(cls):
        return "torch"
    if optree_namespace(cls) is not None:
        return "optree"
    if issubclass(cls, Mapping):
        return "mapping"
    if issubclass(cls, tuple):
        return "tuple"
    if issubclass(cls, (list, UserList, deque)):
        return "list"
    if dataclasses.is_dataclass(cls):
        return "dataclass"
    if hasattr(cls, "__attrs_attrs__"):
        return "attrs"
    if derives_from(cls, "pydantic.main", ("BaseModel",)):
        return "pydantic"
    return "namespace" if issubclass(cls, SimpleNamespace) else ""
