"""The protocol of containers, and the checks that they share."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .._errors import Fault, Path, brief
from .._leaves.array import ArrayKind
from .._leaves.registry import kind_of_type
from .._leaves.scalars import SCALAR


class Node:
    """One container of the first item. It takes its counterparts apart, and builds new ones."""

    cls: type
    keys: Sequence[Hashable]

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


def noun(value: Any) -> str:
    """Any value in a message, without its data."""
    kind = kind_of_type(type(value))
    return f"a {type(value).__name__}" if kind is None else kind.noun(value)


def other_type(found: Any, expected: type) -> Fault:
    problem, unlike = f"is {noun(found)}", f"is a {expected.__name__}"
    if type(found).__name__ == expected.__name__:
        unlike = "is of another class with that name"
    return Fault(problem, "Give every item the same structure.", unlike)


def require_length(children: Sequence[Any], expected: int, remedy: str = "") -> Sequence[Any]:
    if len(children) != expected:
        remedy = remedy or "Give every item the same structure."
        raise Fault(f"has {len(children)} entries", remedy, f"has {expected}")
    return children


def require_same_static(found: Any, expected: Any) -> None:
    if not _same(found, expected):
        problem, unlike = "has static data", "has other static data"
        if isinstance(found, dict) and isinstance(expected, dict):
            absent = object()
            differing = (
                name
                for name in found | expected
                if not _same(found.get(name, absent), expected.get(name, absent))
            )
            problem, unlike = (
                f"has one value for the static {brief(next(differing))}",
                "has another",
            )
        remedy = "Static data must be equal in all items. Make it a child with register_node."
        raise Fault(problem, remedy, unlike)


def _same(a: Any, b: Any) -> bool:
    """Equality that copes with arrays and NaN."""
    if a is b:
        return True
    kind = kind_of_type(type(a))
    if isinstance(kind, ArrayKind):
        return (
            kind_of_type(type(b)) is kind
            and a.shape == b.shape
            and bool(kind.namespace(a).all((a == b) | ((a != a) & (b != b))))
        )
    if isinstance(a, (tuple, list)) and type(a) is type(b):
        return len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, Mapping) and type(a) is type(b):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if kind is SCALAR and isinstance(a, (float, np.floating)) and a != a:
        return bool(b != b)
    try:
        return bool(a == b)
    except (ValueError, RuntimeError):  # it compared arrays of its own, so equality is unproven
        return False
