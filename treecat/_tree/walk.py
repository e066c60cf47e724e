"""Visits every leaf of one tree, those inside lists included. No list needs to be read for it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from operator import is_
from typing import Any

import numpy as np

from .._errors import Fault
from .._leaves.compiling import is_compiling
from .._leaves.kind import Kind
from .._leaves.registry import kind_of_type
from .._leaves.scalars import IMMUTABLE, SCALAR
from .._leaves.table import Refused, Registered
from .node import Node
from .plain import MAX_DEPTH, open_plain, too_deep
from .records import Fields, Tuple
from .rules import NODES, rule_for

_LONG = 32  # values, from which a quicker test pays for setting it up


def is_container(cls: type) -> bool:
    return kind_of_type(cls) is None and rule_for(cls) != ""


def open_container(container: Any, rule: str, whole: bool = False) -> tuple[Node, Sequence[Any]]:
    """The container's node and its children. A list is opened as fields."""
    node: Node
    if rule == "plain":
        node, children = open_plain(container)
        if len(children) != 1 or children[0] is not container:
            return node, children
        rule = "tuple"  # optree stopped at it, as it might have been names
    node = Fields(container) if rule == "list" else NODES[rule](container, whole)
    return node, node.open(container)


def are_immutable(values: Sequence[Any]) -> bool:
    if len(values) >= _LONG:
        first = type(values[0])
        if first in (int, float) and _adds_up(lambda: sum(values)):
            return True
        if first is str:
            with suppress(TypeError):  # for anything but text. It is five times as fast as types.
                return not "".startswith(tuple(values), 1)
    return IMMUTABLE.issuperset(map(type, values))


def _adds_up(total: Callable[[], Any]) -> bool:
    """Adding values up is three times as fast as looking at their types."""
    if is_compiling():
        return False
    try:
        with np.errstate(all="raise"):  # NumPy's scalars would warn of an overflow in our sum
            return type(total()) in (int, float)
    except Exception:
        return False


def _hold_only_immutables(entries: Sequence[Any]) -> bool:
    """Whether the entries are all lists or all dicts of scalars, as tokens and records are."""
    types = set(map(type, entries))
    if types == {dict}:
        values = chain.from_iterable(map(dict.values, entries))
    elif types == {list}:
        are_tokens = entries[0] and type(entries[0][0]) in (int, float)
        if are_tokens and _adds_up(lambda: sum(map(sum, entries))):
            return True
        values = chain.from_iterable(entries)
    else:
        return False
    return IMMUTABLE.issuperset(map(type, values))


def leaves_in(tree: Any, depth: int = 0) -> Iterator[tuple[Kind, Any]]:
    """Each leaf that is not a scalar, with its kind."""
    kind = kind_of_type(type(tree))
    if kind is not None:
        if kind is not SCALAR:
            yield kind, tree
    elif rule := rule_for(type(tree)):
        if depth >= MAX_DEPTH:
            raise too_deep()
        children = tree if rule == "list" else open_container(tree, rule)[1]
        if not are_immutable(children) and not _hold_only_immutables(children):
            for child in children:
                yield from leaves_in(child, depth + 1)


def map_leaves(change: Callable[[Kind, Any], Any], tree: Any, depth: int = 0) -> Any:
    """The tree with `change(kind, leaf)` for each leaf. Lists and dicts are always new ones."""
    kind = kind_of_type(type(tree))
    if kind is not None:
        return change(kind, tree)
    rule = rule_for(type(tree))
    if not rule:
        return change(SCALAR, tree)
    if depth >= MAX_DEPTH:
        raise too_deep()
    if type(tree) is list:
        if are_immutable(tree):
            return list(tree)
        if _hold_only_immutables(tree):
            return [entry.copy() for entry in tree]
    node, children = open_container(tree, rule, whole=True)
    changed: list[Any] = []
    try:
        for child in children:
            changed.append(map_leaves(change, child, depth + 1))
    except Fault as fault:
        raise fault.under(node.paths()[len(changed)]) from None
    is_frozen = isinstance(node, Tuple) and all(map(is_, changed, children))
    return tree if is_frozen else node.build(changed)


def _copy_leaf(kind: Kind, leaf: Any) -> Any:
    # In a list, these are handles or opaque values: copying one might read a whole file.
    return leaf if isinstance(kind, (Registered, Refused)) else kind.copy(leaf)


def copy_tree(tree: Any) -> Any:
    """An equal tree that shares no container and no array with this one."""
    return map_leaves(_copy_leaf, tree)


def move_tree(tree: Any, device: Any) -> Any:
    return map_leaves(lambda kind, leaf: kind.to_device(leaf, device), tree)
