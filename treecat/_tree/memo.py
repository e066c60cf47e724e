"""Remembers how small trees were read: that is most of the cost of a call on them."""

from collections.abc import Hashable
from typing import Any

from .._leaves import registry
from .._leaves.compiling import is_compiling
from .._leaves.kind import Kind
from .plain import may_be_names
from .structure import Structure

_MOST_ENTRIES = 128
_MOST_LEAVES = 4096

readings: dict[Hashable, tuple[Structure, list[Kind]]] = {}


def key_and_leaves(tree: Any) -> tuple[Hashable, list[Any]]:
    """All that the reading of one layer depends on, and the leaves if it is only one layer."""
    if is_compiling():
        return None, []
    cls = type(tree)
    if cls is dict:
        leaves = [*tree.values()]
        return (registry.edition, cls, *tree, *map(type, tree), *map(type, leaves)), leaves
    leaves = [*tree] if cls is tuple else [tree]
    return (registry.edition, cls, *map(type, leaves)), leaves


def remember(key: Hashable, tree: Any, leaves: list[Any], reading: Any) -> None:
    """Keeps a reading that follows from the types alone. Those of lists and names do not."""
    if not 0 < len(leaves) <= _MOST_LEAVES or may_be_names(tree):
        return
    has_plain_keys = type(tree) is not dict or {str, int}.issuperset(map(type, tree))
    if has_plain_keys and all(map(registry.kind_of_type, map(type, leaves))):
        if len(readings) >= _MOST_ENTRIES:
            readings.clear()
        readings[key] = reading
