"""A tree read into its structure, its leaves and their kinds."""

from collections.abc import Sequence
from typing import Any

from .._errors import Fault, Path
from .._leaves.kind import Kind
from .._leaves.registry import kind_of_type
from .._leaves.scalars import SCALAR
from .lists import ListRule, Reading
from .memo import key_and_leaves, readings, remember
from .node import Node
from .plain import MAX_DEPTH, Plain, may_be_names, open_plain, too_deep
from .rows import ROWS, are_names
from .rules import rule_for
from .structure import Structure
from .walk import open_container


class Flat:
    """One tree, flattened. Raises Fault for one that cannot be read."""

    __slots__ = ("_length", "_waiting", "kinds", "leaves", "rule", "structure", "undecided")
    leaves: list[Any]
    kinds: list[Kind]
    undecided: list[int]  # the leaves that are empty lists

    def __init__(self, tree: Any, rule: ListRule) -> None:
        self.rule = rule
        key, leaves = key_and_leaves(tree)
        if key is not None and (reading := readings.get(key)):
            self.structure, self.kinds = reading
            self.leaves, self.undecided = leaves, []
            return
        self._waiting = False
        self._length: list[int | None] | None = None  # of the other arrays, once it is known
        self._read_root(tree)
        if self._waiting:
            self._length = [rule.agreed_length(self.kinds, self.leaves)]
            self._read_root(tree)
        remember(key, tree, leaves, (self.structure, self.kinds))

    def _read_root(self, tree: Any) -> None:
        self.leaves, self.kinds, self.undecided = [], [], []
        node, children = open_plain(tree)
        self.structure = self._read(node, children, ())

    def _read(self, node: Node, children: Sequence[Any], path: Path) -> Structure:
        if isinstance(node, Plain) and node.nests_deeper(MAX_DEPTH - len(path)):
            raise too_deep().under(path)
        leaves, kinds = self.leaves, self.kinds
        before = len(leaves)
        inner = {}
        paths = None
        for position, child in enumerate(children):
            kind = kind_of_type(type(child))
            if kind is None:
                paths = paths or node.paths()
                place = path + paths[position]
                try:
                    opened = self._open(child, place)
                except Fault as fault:
                    raise fault.under(place) from None
                if not isinstance(opened, Kind):
                    inner[position] = self._read(*opened, place)
                    continue
                kind = opened
                child = list(child) if kind is ROWS and type(child) is not list else child
            leaves.append(child)
            kinds.append(kind)
        return Structure(node, inner, len(leaves) - before)

    def _open(self, value: Any, path: Path) -> Kind | tuple[Node, Sequence[Any]]:
        """The node and children of a container, or else the kind of leaf that the value is."""
        rule = rule_for(type(value))
        if not rule:
            return SCALAR
        if len(path) >= MAX_DEPTH:
            raise too_deep()
        if rule == "list":
            if self._reading(value, path) == "rows":
                if not value:
                    self.undecided.append(len(self.leaves))
                return ROWS
        elif self.rule.names_are_rows and may_be_names(value) and are_names(value):
            self._waiting = True
            if self._length is None or self._length == [len(value)]:
                return ROWS
        return open_container(value, rule)

    def _reading(self, entries: Sequence[Any], path: Path) -> Reading:
        reading = self.rule.read(entries, path)
        if reading is None and self._length is not None:
            return self.rule.beside(entries, self._length[0])
        self._waiting = self._waiting or reading is None
        return reading or "rows"

    def still_undecided(self, undecided: list[int], leaves: Sequence[Any]) -> list[int]:
        """Judges the lists that are not empty for the first time in a later item's `leaves`."""
        filled = [at for at in undecided if ROWS.accepts(leaves[at]) and leaves[at]]
        for at in filled:
            path = self.structure.paths()[at]
            try:
                reading = self.rule.read(leaves[at], path) or self.rule.beside(
                    leaves[at], self.rule.agreed_length(self.kinds, leaves)
                )
                if reading == "fields":
                    remedy = 'If its entries are rows, pass lists="rows".'
                    raise Fault(
                        f"is a list of {len(leaves[at])} fields", remedy, "is an empty list"
                    )
            except Fault as fault:
                raise fault.under(path) from None
        return [at for at in undecided if at not in filled] if filled else undecided

    def locate(self, fault: Fault, position: int) -> Fault:
        """The fault, under the path of the leaf at `position`."""
        return fault.under(self.structure.paths()[position])

    def require_lists_matched(self) -> None:
        if self.rule.option.varies and self.rule.checks_paths:
            self.rule.option.require_matches(self.structure.paths())
