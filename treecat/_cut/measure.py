"""A tree whose leaves have been found to agree on a number of rows."""

import operator
from collections.abc import Callable
from typing import Any

from .._errors import Fault, as_typed
from .._leaves.kind import Kind
from .._tree.flat import Flat
from .._tree.lists import ListRule
from .._tree.rows import ROWS


class Measured(Flat):
    __slots__ = ("lengths", "rows")

    def __init__(self, tree: Any, rule: ListRule) -> None:
        dim = operator.index(rule.dim)
        super().__init__(tree, rule)
        self.require_lists_matched()
        self.lengths: list[int | None] = []
        rows = None
        try:
            for kind, leaf in zip(self.kinds, self.leaves):
                length = kind.length(leaf, dim)
                if rows is None:
                    rows = length
                elif length is not None and length != rows:
                    raise self._disagreement(kind, length, rows)
                self.lengths.append(length)
        except Fault as fault:
            raise self.locate(fault, len(self.lengths)) from None
        if rows is None:
            raise Fault("has nothing with rows", "Give it an array, a list or a table to cut.")
        self.rows = rows

    def _disagreement(self, kind: Kind, length: int, rows: int) -> Fault:
        first = self.lengths.index(rows)
        remedy = "Give every leaf the same number of rows."
        if ROWS in (kind, self.kinds[first]):
            remedy += ' If a list is not rows, pass lists={its path: "fields"}.'
        place = "tree" + as_typed(self.structure.paths()[first])
        return Fault(f"has {length} rows but {place} has {rows}", remedy)

    def each(self, cut: Callable[[Kind, Any], Any], passed_on: Callable[[Kind, Any], Any]) -> Any:
        """`cut(kind, leaf)` for each leaf with rows, and `passed_on(kind, leaf)` for the others."""
        results: list[Any] = []
        try:
            for kind, leaf, length in zip(self.kinds, self.leaves, self.lengths):
                results.append(passed_on(kind, leaf) if length is None else cut(kind, leaf))
        except Fault as fault:
            raise self.locate(fault, len(results)) from None
        return results
