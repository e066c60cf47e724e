"""The leaf that is a list of rows. It lives among the containers because a row may be a tree."""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from operator import iadd
from typing import Any

from .._leaves.kind import Cuts, Join, RowNumbers, Summary
from .._leaves.table import Schema, TableKind
from .rules import rule_for
from .walk import are_immutable, copy_tree, leaves_in, move_tree


def are_names(value: Any) -> bool:
    return type(value) is tuple and all(isinstance(entry, (str, bytes)) for entry in value)


class Rows(TableKind):
    def summary(self, leaf: Any) -> Summary:
        return Summary("list", (len(leaf),))

    def length(self, leaf: Any, dim: int) -> int:
        return len(leaf)

    def family(self, leaf: Any) -> object:
        return list

    def accepts(self, value: Any) -> bool:
        return rule_for(type(value)) == "list" or are_names(value)

    def copy(self, leaf: Any) -> Any:
        return copy_tree(leaf if type(leaf) is list else list(leaf))

    def to_device(self, leaf: Any, device: Any) -> Any:
        return move_tree(list(leaf), device)

    def try_cat(self, pieces: Sequence[Any], dim: int) -> Any:
        return self.concat(pieces, {}, Join()) if set(map(type, pieces)) == {list} else None

    def concat(self, pieces: Sequence[Any], schema: Schema, join: Join) -> Any:
        rows: list[Any] = reduce(iadd, pieces, [])
        return rows if join.owned or are_immutable(rows) else copy_tree(rows)

    def index(self, rows: RowNumbers, leaf: Any) -> Any:
        return rows.tolist()

    def take(self, leaf: Any, index: Any, dim: int) -> Any:
        return leaf[index] if isinstance(index, slice) else self.copy([leaf[at] for at in index])

    def take_traced(self, leaf: Any, index: Any, dim: int) -> Any:
        if isinstance(index, list) and not any(isinstance(entry, bool) for entry in index):
            return self.take(leaf, index, dim)
        return super().take_traced(leaf, index, dim)

    def row(self, leaf: Any, position: int, dim: int) -> Any:
        return leaf[position]

    def unstack(self, leaf: Any, dim: int) -> Iterable[Any]:
        return leaf  # type: ignore[no-any-return]

    def batches(self, leaf: Any, cuts: Cuts) -> Iterator[Any]:
        if not are_immutable(leaf):
            return super().batches(leaf, cuts)
        parts = cuts.parts(self, leaf)
        if cuts.order is None:
            return map(leaf.__getitem__, parts)
        return ([leaf[at] for at in part] for part in parts)

    def can_prefetch(self, leaf: Any) -> bool:
        return all(kind.can_prefetch(entry) for kind, entry in leaves_in(leaf))


ROWS = Rows()
