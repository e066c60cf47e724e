"""A column is all that is joined at one path. These are the ones that keep their pieces whole.

A list of items passes through `join_all` once, and a stream through `append` for each item. Both
check with `admit`. An attribute is replaced and never changed, `parts` aside, so that a shallow
copy of the attributes is a state to go back to.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from .._backend import Backend, LeafOptions, RowNumbers
from .._backends.python import IMMUTABLE, ROWS, WHOLE
from .._backends.registry import noun
from .._errors import OR_WHOLE, Fault
from .._storage.manifest import ResultWriter, Written
from .._tree.leaves import copy_tree, copy_values, move_tree
from .._tree.schema import are_strings, is_rows, is_scalar
from .plan import JoinPlan


class Column:
    has_rows = True

    def __init__(self, backend: Backend, first: Any, options: LeafOptions, plan: JoinPlan) -> None:
        self.backend, self.options, self.plan = backend, options, plan
        self.parts: list[Any] = []
        self._noun = self.describe(first)

    def describe(self, first: Any) -> str:
        return self.backend.summary(first).noun

    @property
    def variety(self) -> int:
        """It grows with each piece that narrows what later ones may be."""
        return 0

    def admit(self, piece: Any, index: int) -> Any:
        """Checks item number `index`'s piece, and gives it as it should be joined."""
        raise NotImplementedError

    def join(self, pieces: Sequence[Any], are_copies: bool) -> Any:
        raise NotImplementedError

    def copy(self, piece: Any) -> Any:
        return copy_tree(piece)

    def append(self, piece: Any, index: int) -> None:
        piece = self.copy(self.admit(piece, index))
        self.parts.append(piece)

    def join_all(self, pieces: Sequence[Any]) -> Any:
        try:
            for index, piece in enumerate(pieces):
                self.parts.append(self.admit(piece, index))
        except Fault as fault:
            raise fault.in_item(len(self.parts)) from None
        return self.join(self.parts, are_copies=False)

    def result(self) -> Any:
        return self.in_order(self.join(self.parts, are_copies=not self.plan.is_reused))

    @property
    def destinations(self) -> RowNumbers | None:
        """The place of each row, or else of each item's value, if they arrive out of order."""
        return self.plan.destinations if self.has_rows else self.plan.item_destinations

    def in_order(self, joined: Any) -> Any:
        """What arrived out of order, in its place."""
        destinations, axis = self.destinations, self.options.axis if self.has_rows else 0
        backend = ROWS if type(joined) is list else self.backend
        if destinations is None or backend.length(joined, axis) is None:
            return joined
        return backend.reordered(joined, np.argsort(destinations), axis)

    def write(self, writer: ResultWriter, stem: str) -> Written:
        """Stores the result."""
        leaf = self.result()
        has_own_file = self.backend.has_rows or hasattr(leaf, "dtype")
        return Written(writer.encode(leaf, stem if has_own_file else None), lambda: leaf)

    def discard(self) -> None:
        self.parts = []

    def mark(self) -> Any:
        return self.__dict__.copy(), len(self.parts)

    def at(self, mark: Any) -> Self:
        """A column that is as this one was. It shares the pieces, which never change."""
        column = object.__new__(type(self))
        column.__dict__.update(mark[0], parts=mark[0]["parts"][: mark[1]])
        return column

    def rewind(self, mark: Any) -> None:
        self.__dict__.update(mark[0])
        del self.parts[mark[1] :]

    def branch(self, plan: JoinPlan) -> None:
        """Makes a column from `at` one that can be appended to."""
        self.plan = plan

    def prepare_sharing(self) -> None:
        """Called before a result that must leave the column as it is."""

    def mismatch(self, piece: Any) -> Fault:
        remedy = f"Give every item the same kind of value there. {OR_WHOLE}"
        return Fault(f"is {noun(piece)}", remedy, f"is {self._noun}")

    def moved(self, piece: Any) -> Any:
        return piece if self.plan.device is None else move_tree(piece, self.plan.device)


class ValueColumn(Column):
    """Scalars, unknown objects and whole values: a list with an entry for each item."""

    has_rows = False

    def admit(self, piece: Any, index: int) -> Any:
        if self.backend is not WHOLE and not is_scalar(piece):
            raise self.mismatch(piece)
        return self.moved(piece)

    def append(self, piece: Any, index: int) -> None:
        if type(piece) in IMMUTABLE:
            self.parts.append(piece)
        else:
            super().append(piece, index)

    def join(self, pieces: Sequence[Any], are_copies: bool) -> Any:
        if self.backend is not WHOLE and all(piece is None for piece in pieces):
            return None
        return list(pieces) if are_copies else copy_values(list(pieces))


class RowsColumn(Column):
    def __init__(self, backend: Backend, first: Any, options: LeafOptions, plan: JoinPlan) -> None:
        super().__init__(backend, first, options, plan)
        is_of_scalars = type(first) is tuple and not are_strings(first)
        self._takes_any_tuple = options.keeps_lists or is_of_scalars

    def admit(self, piece: Any, index: int) -> Any:
        if type(piece) is not list and not is_rows(piece, self._takes_any_tuple):
            raise self.mismatch(piece)
        return self.moved(piece if type(piece) is list else list(piece))

    def copy(self, piece: Any) -> Any:
        return copy_values(list(piece))

    def join(self, pieces: Sequence[Any], are_copies: bool) -> Any:
        rows = self.backend.concat(pieces, self.options, {})
        return rows if are_copies else copy_values(rows)


class DtypeSet(NamedTuple):
    """The dtypes that affect the result's, each with the first item that had it."""

    common: Any
    seen: dict[Any, int]

    def add(
        self,
        dtype: Any,
        index: int,
        common_dtype: Callable[[Collection[Any]], Any],
        name: Callable[[Any], str],
        where: str = "",
    ) -> DtypeSet:
        # By the whole set: pair by pair, the answer would depend on the order of the items.
        seen = self.seen | {dtype: index}
        common = common_dtype(list(seen))
        if common is None:
            at_odds = (other for other in self.seen if common_dtype([other, dtype]) is None)
            other = next(at_odds, next(iter(self.seen)))
            remedy = "No dtype holds every value of both. Cast them to one yourself."
            problem, unlike = f"has dtype {name(dtype)}{where}", f"has {name(other)}"
            raise Fault(problem, remedy, unlike, self.seen[other])
        return DtypeSet(common, seen)
