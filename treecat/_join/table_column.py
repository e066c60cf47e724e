"""The column of leaves that their own library joins. The checks go by their traits."""

import re
from collections.abc import Collection, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._backend import Backend, LeafOptions, Traits
from .._backends.registry import backend_for
from .._dtypes import EXACT_IN_FLOAT64
from .._errors import OR_WHOLE, Fault, brief, other_keys
from .._tree.leaves import copy_leaf, copy_values
from .._tree.node import require_same
from .column import Column, DtypeSet
from .plan import JoinPlan


class _ByValue(NamedTuple):
    """A named column whose dtypes conflict, as they do when a file is read in chunks."""

    filled: DtypeSet = DtypeSet(None, {})  # of the pieces that hold more than missing values
    blank: frozenset[Any] = frozenset()
    are_exact: bool = True  # whether float64 holds all integers so far


class TableColumn(Column):
    is_renumbered = False  # whether the result's labels count from 0, whatever the pieces' were

    def __init__(self, backend: Backend, first: Any, options: LeafOptions, plan: JoinPlan) -> None:
        super().__init__(backend, first, options, plan)
        self._first = backend.traits(first, options)
        self.has_rows = options.stack or backend.length(first, options.axis) is not None
        self._dtypes: dict[Hashable, DtypeSet] = {}
        self._by_value: dict[Hashable, _ByValue] = {}
        self._origin = 0  # the item that showed the names of the columns

    def describe(self, first: Any) -> str:
        return self.backend.traits(first, self.options).form

    @property
    def variety(self) -> int:
        return sum(len(found.seen) for found in self._dtypes.values())

    def _has_rows(self, piece: Any) -> bool:
        return self.options.stack or self.backend.length(piece, self.options.axis) != 0

    def admit(self, piece: Any, index: int) -> Any:
        if backend_for(type(piece)) is not self.backend:
            raise self.mismatch(piece)
        piece = self.moved(piece)
        has_rows, traits = self._has_rows(piece), self.backend.traits(piece, self.options)
        if traits.form != self._first.form:
            raise self.mismatch(piece)
        remedy = f"The result has only one, so make them equal. {OR_WHOLE}"
        require_same(traits.metadata, self._first.metadata, "shared", remedy)
        if traits.dtypes or (has_rows and self._dtypes):  # `pd.DataFrame()` fits any columns
            self._admit_dtypes(piece, traits, index, has_rows)
        return piece

    def _admit_dtypes(self, piece: Any, traits: Traits, index: int, has_rows: bool) -> None:
        if not self._dtypes:
            self._dtypes = {name: DtypeSet(dtype, {}) for name, dtype in traits.dtypes.items()}
            self._origin = index
        if traits.dtypes.keys() != self._dtypes.keys():
            fault = other_keys(traits.dtypes, self._dtypes, "column")
            fault.other = self._origin
            raise fault
        if changed := {
            name: self._with_dtype(piece, name, dtype, index)
            for name, dtype in traits.dtypes.items()
            if has_rows and (dtype not in self._dtypes[name].seen or name in self._by_value)
        }:
            self._dtypes = self._dtypes | changed

    def _common(self, found: Collection[Any], exact_integers: bool = False) -> Any:
        if len(found) == 1:
            return next(iter(found))
        return self.backend.common_dtype(found, None, exact_integers)

    def _with_dtype(self, piece: Any, name: Hashable, dtype: Any, index: int) -> DtypeSet:
        known, where = self._dtypes[name], "" if name is None else f" in column {brief(name)}"
        state = self._by_value.get(name)
        if state is None:
            try:
                by_dtype = known.add(dtype, index, self._common, _shown, where)
                # Booleans become numbers beside numbers, but not beside a blank.
                if self.backend.stacks or len(set(map(_is_bool, by_dtype.seen))) == 1:
                    return by_dtype
            except Fault:
                if self.backend.stacks:  # it holds arrays, whose dtypes were chosen
                    raise
            state = _ByValue()
            for number, part in enumerate(self.parts):
                if self._has_rows(part):
                    found = self.backend.traits(part, self.options).dtypes[name]
                    state = self._with_values(state, part, name, found, number, where)
        state = self._with_values(state, piece, name, dtype, index, where)
        self._by_value = self._by_value | {name: state}
        common = self._common_by_value(state)
        if common is None:
            known.add(dtype, index, lambda found: None, _shown, where)
        return DtypeSet(common, known.seen | {dtype: known.seen.get(dtype, index)})

    def _common_by_value(self, state: _ByValue) -> Any:
        filled = state.filled
        if not filled.seen:
            return min(state.blank, key=str)
        common = self._common({*filled.seen, *state.blank}, state.are_exact)
        if state.blank and (common is None or _is_bool(filled.common)):
            return self.backend.with_missing(filled.common, state.are_exact)
        return common

    def _with_values(
        self, state: _ByValue, piece: Any, name: Hashable, dtype: Any, index: int, where: str
    ) -> _ByValue:
        values = self.backend.column_numbers(piece, name)
        kind = "" if values is None else values.dtype.kind
        if kind == "f" and np.isnan(values).all():
            return state._replace(blank=state.blank | {dtype})
        if _is_whole(dtype) and kind in ("i", "u", "f"):
            limit = EXACT_IN_FLOAT64 - (kind == "f")  # floats may have been rounded
            are_exact = -limit <= np.nanmin(values).item() and np.nanmax(values).item() <= limit
            state = state._replace(are_exact=state.are_exact and are_exact)
        common = partial(self._common, exact_integers=state.are_exact)
        return state._replace(filled=state.filled.add(dtype, index, common, _shown, where))

    def copy(self, piece: Any) -> Any:
        return copy_leaf(self.backend, piece)

    def result(self) -> Any:
        joined = super().result()
        return self.backend.renumbered(joined) if self.is_renumbered else joined

    def join(self, pieces: Sequence[Any], are_copies: bool) -> Any:
        if self._dtypes:  # an empty piece may have other dtypes, or no columns
            with_columns = (p for p in pieces if self.backend.traits(p, self.options).dtypes)
            pieces = list(filter(self._has_rows, pieces)) or [next(with_columns)]
        dtypes = {name: found.common for name, found in self._dtypes.items()}
        joined = self.backend.concat(pieces, self.options, dtypes)
        return joined if are_copies else self.backend.map_objects(joined, copy_values)


def _shown(dtype: Any) -> str:
    return str(dtype)[:100]


def _is_bool(dtype: Any) -> bool:
    return str(dtype).lower().startswith("bool")


def _is_whole(dtype: Any) -> bool:
    return re.match(r"u?int\d|bool", str(dtype), re.IGNORECASE) is not None
