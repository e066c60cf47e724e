"""Dicts and tuples, any number of layers of which optree takes apart and rebuilds in one call."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from operator import countOf, itemgetter
from typing import Any

import optree

from .._backends.compiling import constant_when_compiled
from .._errors import Fault, Path, other_keys
from .._private import private
from .node import Node, other_type, require_length

NAMESPACE = "treecat"
MAX_DEPTH = 100
_DICTS = (dict, OrderedDict, defaultdict)
PLAIN = frozenset({*_DICTS, tuple})
_MANY = 48  # items, from which reading by column beats reading item by item

# optree has no setter for this, so the context is entered and kept. Other namespaces still sort.
_insertion_order = optree.dict_insertion_ordered(True, namespace=NAMESPACE)
_insertion_order.__enter__()


class Plain(Node):
    """All the plain containers down to the first things that are not. These are its children."""

    def __init__(self, spec: optree.PyTreeSpec) -> None:
        self.spec = spec
        self.build = spec.unflatten  # type: ignore[method-assign, assignment]

    def __reduce__(self) -> tuple[Any, ...]:
        return Plain, (self.spec,)

    def paths(self) -> Sequence[Path]:
        return self.spec.paths()

    def children(self, container: Any) -> Sequence[Any]:
        try:
            return self.spec.flatten_up_to(container)
        except ValueError:
            _find_difference(self.spec, container)
            raise

    def columns(self, containers: Sequence[Any]) -> Iterable[Sequence[Any]]:
        try:
            if len(containers) < _MANY:
                return zip(*map(self.spec.flatten_up_to, containers))
            return _columns(self.spec, containers)
        except ValueError, LookupError:
            return super().columns(containers)

    def build_each(self, rows: Iterable[Sequence[Any]]) -> Iterable[Any]:
        spec = self.spec
        if spec.type is tuple and spec.num_nodes == spec.num_leaves + 1 > 2:
            # Quicker than unflatten. zip's own tuple would not do: it keeps an old batch alive.
            return map(itemgetter(*spec.entries()), rows)
        return map(spec.unflatten, rows)


def _columns(spec: optree.PyTreeSpec, containers: Sequence[Any]) -> list[Sequence[Any]]:
    cls, count = spec.type, len(containers)
    if cls is None:
        return [containers]
    if cls is defaultdict or countOf(map(type, containers), cls) != count:
        return list(zip(*map(spec.flatten_up_to, containers)))
    if sum(map(len, containers)) != count * spec.num_children:
        raise ValueError
    return [
        column
        for key, child in zip(spec.entries(), spec.children())
        for column in _columns(child, [container[key] for container in containers])
    ]


def open_plain(tree: Any, is_child: Callable[[Any], bool], depth: int) -> tuple[Plain, list[Any]]:
    try:
        children, spec = optree.tree_flatten(tree, is_child, none_is_leaf=True, namespace=NAMESPACE)
    except RecursionError:
        raise too_deep() from None
    room = MAX_DEPTH - depth
    if spec.num_nodes - len(children) > room and max(map(len, spec.paths()), default=0) > room:
        raise too_deep()
    return Plain(spec), children


def too_deep() -> Fault:
    return Fault(f"contains itself, or is nested more than {MAX_DEPTH} deep", "Flatten it.")


def _find_difference(spec: optree.PyTreeSpec, value: Any) -> None:
    """Explains a refusal of optree's, whose own message has no path and prints the data."""
    if spec.type is None:
        return
    if type(value) not in (_DICTS if spec.type in _DICTS else (tuple,)):
        raise other_type(value, spec.type)
    if spec.type is tuple:
        require_length(value, spec.num_children)
    elif value.keys() != set(spec.entries()):
        raise other_keys(value, spec.entries())
    for key, child in zip(spec.entries(), spec.children(), strict=True):
        try:
            _find_difference(child, value[key])
        except Fault as fault:
            raise fault.under((key,)) from None


def optree_namespace(cls: type) -> str | None:
    """A namespace in which the class is registered. optree has no public list of them."""
    registry = _registry()
    return _namespaces(len(registry), next(reversed(registry), None)).get(cls)


def _registry() -> Any:
    return private(optree.registry, "_NODETYPE_REGISTRY", "optree")


@lru_cache(1)
def _namespaces(size: int, latest: Any) -> dict[type, str]:
    """The arguments change with each registration."""
    entries = list(_registry().values())
    named = {entry.type: entry.namespace for entry in entries}
    return named | {entry.type: NAMESPACE for entry in entries if not entry.namespace}


def optree_functions(cls: type) -> tuple[Any, Any]:
    """The functions that flatten and rebuild a class registered with optree."""
    entry: Any = optree.register_pytree_node.get(cls, namespace=_namespace_for(cls))
    return entry.flatten_func, entry.unflatten_func


@constant_when_compiled
def _namespace_for(cls: type) -> str:
    return optree_namespace(cls) or ""
