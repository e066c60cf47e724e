"""The protocol of containers, and the checks that they share."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any, Literal, Self

import numpy as np

from .._array import ArrayBackend
from .._backends.registry import backend_for, noun
from .._errors import OR_WHOLE, Fault, Path, brief

# Why a tree is taken apart. "map" visits every leaf, those in lists too, and changes no rows.
Purpose = Literal["join", "stack", "cut", "map"]
_SAME_STRUCTURE = "Give every item the same structure."


class Node:
    """One container of the first item. It takes its counterparts apart, and builds new ones."""

    cls: type
    keys: Sequence[Hashable]
    stored: tuple[str, ...] = ()  # the attributes that `build` needs. They are in the manifest.

    def __init__(self, first: Any, purpose: Purpose) -> None:
        raise NotImplementedError

    @classmethod
    def restored(cls, container_class: type, state: Mapping[str, Any]) -> Self:
        """A node that can only build."""
        node = object.__new__(cls)
        vars(node).update({name: state[name] for name in cls.stored}, cls=container_class)
        return node

    def paths(self) -> Sequence[Path]:
        return [(key,) for key in self.keys]

    def children(self, container: Any) -> Sequence[Any]:
        """The children in the order of `keys`. Raises Fault for a container that is unlike ours."""
        if type(container) is not self.cls:
            raise other_type(container, self.cls)
        return self.open(container)

    def open(self, container: Any) -> Sequence[Any]:
        raise NotImplementedError

    def columns(self, containers: Sequence[Any]) -> Iterable[Sequence[Any]]:
        """For each child, its value in every container."""
        return zip(*map(self.children, containers), strict=True)

    def build(self, children: Sequence[Any]) -> Any:
        raise NotImplementedError

    def build_each(self, rows: Iterable[Sequence[Any]]) -> Iterable[Any]:
        return map(self.build, rows)


class Root(Node):
    """Stands above a tree that is no dict or tuple, which is its only child."""

    def __init__(self) -> None:
        pass

    def paths(self) -> Sequence[Path]:
        return [()]

    def children(self, container: Any) -> Sequence[Any]:
        return [container]

    def columns(self, containers: Sequence[Any]) -> Iterable[Sequence[Any]]:
        return [containers]

    def build(self, children: Sequence[Any]) -> Any:
        return children[0]

    def build_each(self, rows: Iterable[Sequence[Any]]) -> Iterable[Any]:
        return map(itemgetter(0), rows)


def other_type(found: Any, expected: type) -> Fault:
    problem, unlike = f"is {noun(found)}", f"is a {expected.__name__}"
    if type(found).__name__ == expected.__name__:
        unlike = "is of another class with that name"
    return Fault(problem, f"{_SAME_STRUCTURE} {OR_WHOLE}", unlike)


def require_length(children: Sequence[Any], expected: int, remedy: str = "") -> Sequence[Any]:
    if len(children) != expected:
        remedy = f"{remedy or _SAME_STRUCTURE} {OR_WHOLE}"
        raise Fault(f"has {len(children)} entries", remedy, f"has {expected}")
    return children


def require_same(found: Any, expected: Any, what: str, remedy: str) -> None:
    """For data that a result has only once."""
    if are_equal(found, expected):
        return
    if not (isinstance(found, dict) and isinstance(expected, dict)):
        raise Fault(f"has {what} data", remedy, f"has other {what} data")
    absent = object()
    name = next(
        name
        for name in found | expected
        if not are_equal(found.get(name, absent), expected.get(name, absent))
    )
    raise Fault(f"has one value for the {what} {brief(name)}", remedy, "has another")


def require_same_static(found: Any, expected: Any) -> None:
    remedy = "Static data must be equal in all items. Make it a child with register_node."
    require_same(found, expected, "static", remedy)


def are_equal(a: Any, b: Any) -> bool:
    """Equality that copes with arrays and NaN."""
    if a is b:
        return True
    backend = backend_for(type(a))
    if isinstance(backend, ArrayBackend):
        return (
            backend_for(type(b)) is backend
            and a.shape == b.shape
            and bool(backend.namespace(a).all((a == b) | ((a != a) & (b != b))))
        )
    if isinstance(a, (tuple, list)) and type(a) is type(b):
        return len(a) == len(b) and all(map(are_equal, a, b))
    if isinstance(a, Mapping) and type(a) is type(b):
        return a.keys() == b.keys() and all(are_equal(a[key], b[key]) for key in a)
    if isinstance(a, (float, np.floating)) and a != a:
        return bool(b != b)
    try:
        return bool(a == b)
    except ValueError, RuntimeError:  # it compared arrays of its own, so equality is unproven
        return False
