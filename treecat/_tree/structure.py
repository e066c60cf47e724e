"""The shape of a tree without its leaves: read once from the first item, applied to all."""

from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from typing import Any

from .._errors import Fault, Path
from .node import Node


class Structure:
    """A container, and the structures of those children (by position) that are no leaves."""

    __slots__ = ("inner", "node", "size")

    def __init__(self, node: Node, inner: dict[int, Structure], size: int) -> None:
        self.node = node
        self.inner = inner
        self.size = size  # the number of leaves

    def paths(self) -> list[Path]:
        return [
            path + rest
            for position, path in enumerate(self.node.paths())
            for rest in (self.inner[position].paths() if position in self.inner else [()])
        ]

    def leaves(self, tree: Any) -> Sequence[Any]:
        """Whatever the tree has in the places of the leaves. Raises Fault for other containers."""
        children = self.node.children(tree)
        return self._descend(children, Structure.leaves) if self.inner else children

    def columns(self, trees: Sequence[Any]) -> Iterable[Sequence[Any]]:
        """`leaves` for many trees at once, grouped by place."""
        columns = self.node.columns(trees)
        return self._descend(columns, Structure.columns) if self.inner else columns

    def _descend(self, children: Iterable[Any], read: Callable[..., Iterable[Any]]) -> list[Any]:
        found: list[Any] = []
        for position, child in enumerate(children):
            if position not in self.inner:
                found.append(child)
                continue
            try:
                found.extend(read(self.inner[position], child))
            except Fault as fault:
                raise fault.under(self.node.paths()[position]) from None
        return found

    def build(self, leaves: Sequence[Any]) -> Any:
        return self.node.build(self.children(leaves, Structure.build) if self.inner else leaves)

    def build_each(self, columns: Sequence[Iterable[Any]]) -> Iterable[Any]:
        """A tree for each row of the columns, lazily, with no Python step for a leaf."""
        if self.inner:
            columns = self.children(columns, Structure.build_each)
        return self.node.build_each(zip(*columns) if columns else repeat(()))

    def children(self, leaves: Sequence[Any], make: Callable[..., Any]) -> list[Any]:
        """The node's children, with `make(structure, its leaves)` for those that are no leaves."""
        children = list(leaves)
        for position, inner in self.inner.items():
            end = position + inner.size
            children[position:end] = [make(inner, children[position:end])]
        return children
