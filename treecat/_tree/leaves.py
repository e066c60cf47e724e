"""Operations on every leaf of one tree, those inside lists included. No list needs to be read."""

from collections.abc import Callable
from functools import partial
from typing import Any

from .._array import ArrayBackend
from .._backend import Backend
from .._backends.python import IMMUTABLE, ROWS, are_immutable
from .._backends.registry import backend_for, convert_array, holds_tensors, is_convertible
from .._errors import Fault
from .options import DEFAULTS
from .schema import flatten


def leaves_in(tree: Any) -> list[tuple[Backend, Any]]:
    """Each leaf with its backend. A list that is empty, or long and without arrays, may be one."""
    backend = backend_for(type(tree))
    if backend is not None:
        return [(backend, tree)]
    schema, leaves = flatten(tree, DEFAULTS, "map")
    return list(zip(schema.backends, leaves))


def map_leaves(change: Callable[[Backend, Any], Any], tree: Any) -> Any:
    """The tree with `change(backend, leaf)` for each leaf. Lists and dicts are always new ones."""
    backend = backend_for(type(tree))
    if backend is not None:
        return change(backend, tree)

    def changed(backend: Backend, leaf: Any) -> Any:
        if backend is not ROWS:
            return change(backend, leaf)
        are_scalars = not leaf or type(leaf[0]) in IMMUTABLE
        return list(leaf) if are_scalars else [entry.copy() for entry in leaf]

    schema, leaves = flatten(tree, DEFAULTS, "map")
    if not IMMUTABLE.issuperset(map(type, leaves)):
        leaves = schema.map(changed, schema.backends, leaves)
    return schema.structure.build(leaves)


def copy_leaf(backend: Backend, leaf: Any) -> Any:
    return backend.map_objects(backend.copy(leaf), copy_values)


def copy_tree(tree: Any) -> Any:
    """An equal tree that shares no container and no array with this one. Handles stay shared."""
    return map_leaves(lambda backend, x: x if backend.is_handle else copy_leaf(backend, x), tree)


def copy_values(values: list[Any]) -> list[Any]:
    """The list itself if its entries are immutable, and else a list of their copies."""
    return values if are_immutable(values) else copy_tree(values)


def move_tree(tree: Any, device: Any) -> Any:
    return map_leaves(lambda backend, leaf: backend.to_device(leaf, device), tree)


def convert_leaf(backend: Backend, leaf: Any, target: ArrayBackend) -> Any:
    if is_convertible(backend, leaf):
        return convert_array(leaf, backend, target)
    if holds_tensors(backend) and backend.stacks and not holds_tensors(target):
        raise Fault("is a TensorDict, which holds only tensors", "Call to_dict() on it first.")
    return leaf


def convert_tree(tree: Any, target: ArrayBackend) -> Any:
    backend = backend_for(type(tree))
    if backend is not None:
        return convert_leaf(backend, tree, target)
    return map_leaves(partial(convert_leaf, target=target), tree)
