"""Dicts and tuples, any number of layers of which optree takes apart and rebuilds in one call."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Sequence
from operator import countOf, itemgetter
from typing import Any

import optree

from .._errors import Fault, Path, other_keys
from .node import Node, other_type, require_length

NAMESPACE = "treecat"
_DICTS = (dict, OrderedDict, defaultdict)
PLAIN = frozenset({*_DICTS, tuple})

# optree has no setter for this, so the context is entered and kept. Other namespaces still sort.
_insertion_order = optree.dict_insertion_ordered(True, namespace=NAMESPACE)
_insertion_order.__enter__()


def may_be_names(value: Any) -> bool:
    """Whether a tuple could be a DataLoader's strings, one for each row."""
    return type(value) is tuple and (len(value) == 0 or isinstance(value[0], (str, bytes)))


def _ends_layer(value: Any) -> bool:
    cls = type(value)
    return cls not in PLAIN or (cls is tuple and may_be_names(value))


class Plain(Node):
    """All the plain containers down to the first things that are not. These are its children."""

    def __init__(self, spec: optree.PyTreeSpec) -> None:
        self.spec = spec
        self._layer: tuple[type | None, Sequence[Any]] | None = None

    def paths(self) -> Sequence[Path]:
        return self.spec.paths()

    def nests_deeper(self, limit: int) -> bool:
        if self.spec.num_nodes - self.spec.num_leaves <= limit:
            return False
        return max(map(len, self.paths()), default=0) > limit

    def children(self, container: Any) -> Sequence[Any]:
        try:
            return self.spec.flatten_up_to(container)
        except ValueError:
            _find_difference(self.spec, container)
            raise

    def columns(self, containers: Sequence[Any]) -> Iterable[Sequence[Any]]:
        layer = self._layer = self._layer or self._as_one_layer()
        cls, keys = layer
        count = len(containers)
        try:
            # For one dict or tuple, reading by column takes 40% of the time of reading by item.
            if cls is not None and countOf(map(type, containers), cls) == count:  # noqa: SIM102
                if sum(map(len, containers)) == count * len(keys):
                    return [[container[key] for container in containers] for key in keys]
            if self.spec.is_leaf():
                return [containers]
            return zip(*map(self.spec.flatten_up_to, containers), strict=True)
        except (ValueError, LookupError):
            return super().columns(containers)

    def _as_one_layer(self) -> tuple[type | None, Sequence[Any]]:
        spec = self.spec
        if spec.num_nodes == spec.num_leaves + 1 and spec.type is not defaultdict:
            return spec.type, spec.entries()
        return None, ()

    def build(self, children: Sequence[Any]) -> Any:
        return self.spec.unflatten(children)

    def build_each(self, rows: Iterable[Sequence[Any]]) -> Iterable[Any]:
        cls, keys = self._as_one_layer()
        # Quicker than unflatten. The row itself would not do: zip keeps it, and an old batch in it.
        copy_tuple = cls is tuple and len(keys) > 1
        return map(itemgetter(*keys) if copy_tuple else self.spec.unflatten, rows)


def open_plain(tree: Any) -> tuple[Plain, list[Any]]:
    try:
        children, spec = optree.tree_flatten(
            tree, _ends_layer, none_is_leaf=True, namespace=NAMESPACE
        )
    except RecursionError:
        raise too_deep() from None
    return Plain(spec), children


MAX_DEPTH = 100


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
    """A namespace in which the class is registered with optree, which offers no way to ask."""
    found = None
    for key in list(optree.registry._NODETYPE_REGISTRY):
        if key is cls:
            found = found or NAMESPACE  # the global namespace shows through ours
        elif type(key) is tuple and key[1] is cls and found != NAMESPACE:
            found = key[0]
    return found


def optree_functions(cls: type) -> tuple[Any, Any]:
    """The functions that flatten and rebuild a class registered with optree."""
    entry: Any = optree.register_pytree_node.get(cls, namespace=optree_namespace(cls) or "")
    return entry.flatten_func, entry.unflatten_func
