"""Finds the schema of a join's items. Where the first leaves a list unclear, it reads on."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from .._backends.python import ROWS
from .._backends.registry import backend_for
from .._errors import Fault, Path
from . import lists
from .node import Purpose
from .options import Options
from .schema import (
    Decision,
    Schema,
    Unread,
    are_strings,
    fits_batch,
    flatten,
    is_rows,
    is_scalar,
    is_square,
)

MOST_ITEMS = 8


def row_count(schema: Schema, leaves: Sequence[Any]) -> int | None:
    """The length on which an item's arrays, tables and lists without arrays agree."""
    lengths = set()
    for backend, leaf, options in zip(schema.backends, leaves, schema.options):
        own = backend_for(type(leaf))  # a later item has not been checked yet
        if backend.has_rows and own is not None:
            with suppress(Fault):  # the join will explain it
                lengths.add(own.length(leaf, options.axis))
        elif backend is ROWS and type(leaf) is list and leaf and not lists.holds_arrays(leaf):
            lengths.add(len(leaf))
    lengths.discard(None)
    return lengths.pop() if len(lengths) == 1 else None


class _Survey(NamedTuple):
    """One item's lists and tuples that are not read yet."""

    sequences: dict[Path, Any]
    rows: int | None
    sightings: dict[Path, lists.Sighting]


class Lookahead:
    """Takes items until `is_decided`. Until then, `schema` has the unclear lists as rows."""

    schema: Schema
    leaves: list[Any]  # of the first item

    def __init__(
        self, options: Options, decisions: Mapping[Path, Decision], batch_rows: int | None = None
    ) -> None:
        self._options, self._batch_rows = options, batch_rows
        self._purpose: Purpose = "stack" if options.stack else "join"
        self.items: tuple[tuple[Any, int | None], ...] = ()  # each with its rows, if known
        self.decisions = dict(decisions)
        self.unclear: list[Unread] = []
        self._surveys: tuple[_Survey, ...] = ()

    @property
    def is_decided(self) -> bool:
        return bool(self.items) and not self.unclear

    def add(self, item: Any, rows: int | None = None) -> None:
        self.items += ((item, rows),)
        if len(self.items) == 1:
            self._walk()
        self._decide(len(self.items) == MOST_ITEMS)

    def hold(self, copy: Any) -> None:
        """Puts a copy in the place of the last item, which its maker may change."""
        self.items = (*self.items[:-1], (copy, self.items[-1][1]))
        if len(self.items) == 1:
            self._walk()
        self._surveys = self._surveys[: len(self.items) - 1]

    def conclude(self) -> None:
        """There are no more items."""
        self._decide(is_last_chance=True)

    def _walk(self) -> None:
        try:
            first = self.items[0][0]
            self.schema, self.leaves = flatten(
                first, self._options, self._purpose, self.decisions, self._batch_rows
            )
        except Fault as fault:
            raise fault.in_item(0) from None
        # An empty list is a leaf of rows, which `EmptyLists` watches.
        self.unclear = [entry for entry in self.schema.unread if self.leaves[entry.position] != []]
        self._surveys = ()

    def _decide(self, is_last_chance: bool) -> None:
        """Fields may give the lists beside them a row count, so weak evidence is used last."""
        is_patient = True
        while self.unclear:
            found = {}
            for entry in self.unclear:
                try:
                    if decision := self._decision(entry, not is_patient):
                        found[entry.path] = decision
                except Fault as fault:
                    raise fault.under(entry.path).in_item(fault.index or 0) from None
            self.decisions = self.decisions | found
            if any(decision.reading == "fields" for decision in found.values()):
                self._walk()
                is_patient = True
                continue
            self.unclear = [entry for entry in self.unclear if entry.path not in found]
            if not (self.unclear and is_last_chance):
                break
            if not is_patient:
                position, path, _ = self.unclear[0]
                raise lists.ambiguous(self.leaves[position]).under(path).in_item(0)
            is_patient = False
        if not self.unclear:
            try:
                self.schema.require_paths_used(self._options)
            except Fault as fault:
                raise fault.in_item(0) from None

    def _decision(self, entry: Unread, is_last_chance: bool) -> Decision | None:
        first, path = self.leaves[entry.position], entry.path
        if self._purpose == "stack":
            return lists.list_to_stack(first)
        if type(first) is list and not lists.holds_arrays(first):
            if is_square(first, self._batch_rows, (tuple, list)) and lists.are_columns(first):
                raise lists.ambiguous(first)
            return lists.ROWS_DECISION
        surveys = [survey for survey in self._all_surveys() if path in survey.sequences]
        if type(first) is tuple:
            return self._tuple_decision(entry, surveys, is_last_chance)
        for survey in surveys:
            if path not in survey.sightings:
                entries = survey.sequences[path]
                survey.sightings[path] = lists.sighting(entries, survey.rows, self._options, path)
        seen = [survey.sightings[path] for survey in surveys]
        return lists.list_to_join(seen, is_last_chance, self._options, path)

    def _tuple_decision(
        self, entry: Unread, surveys: Sequence[_Survey], is_last_chance: bool
    ) -> Decision | None:
        first = self.leaves[entry.position]
        if fits_batch(first, self._batch_rows) and not are_strings(first):
            return self._output_decision(first, entry.path)
        count = surveys[0].rows
        if declared := self._options.lists.at(entry.path):
            if not (self.schema.has_lists and lists.contradicts_count(declared, first, count)):
                return Decision(declared)
            if not entry.is_in_list:  # where it is, the option was meant for that list
                raise lists.ambiguous(first)
        if not are_strings(first):
            return lists.FIELDS_DECISION
        seen = [(len(survey.sequences[entry.path]), survey.rows) for survey in surveys]
        return lists.strings_to_join(seen, is_last_chance or self.items[0][1] is not None)

    def _output_decision(self, entries: Sequence[Any], path: Path) -> Decision:
        """For a tuple as long as its batch, whose own path `lists` does not name."""
        option = self._options.lists
        declared = option.at(path)
        is_for_tuples = not (option.varies or self.schema.has_lists)
        if declared and (declared == "rows" or is_for_tuples) and all(map(is_scalar, entries)):
            return Decision(declared)
        if len(entries) > lists.SHORT:
            return lists.ROWS_DECISION
        if declared == "fields" and is_for_tuples:
            return lists.FIELDS_DECISION
        raise lists.ambiguous(entries)

    def _all_surveys(self) -> Sequence[_Survey]:
        for index in range(len(self._surveys), len(self.items)):
            item, rows = self.items[index]
            leaves = self.leaves
            if index:
                try:
                    leaves = list(self.schema.structure.leaves(item))
                except Fault:
                    leaves = []  # the join will explain it
            found = {e.path: leaves[e.position] for e in self.schema.unread if leaves}
            sequences = {path: value for path, value in found.items() if is_rows(value, True)}
            if rows is None and leaves:
                rows = row_count(self.schema, leaves)
            self._surveys += (_Survey(sequences, rows, {}),)
        return self._surveys


class EmptyLists(NamedTuple):
    """The lists that have been empty, or unclear, in every item so far. They can only be rows."""

    options: Options
    paths: dict[int, Path]  # by position
    unclear: dict[int, tuple[int, Any]]  # how often, and the fault to raise

    @classmethod
    def of(cls, lookahead: Lookahead, options: Options) -> EmptyLists:
        empty = [
            entry for entry in lookahead.schema.unread if lookahead.leaves[entry.position] == []
        ]
        return cls(options, {entry.position: entry.path for entry in empty}, {})

    def after(
        self, schema: Schema, leaves: Sequence[Any], index: int, rows: int | None
    ) -> EmptyLists:
        filled = [at for at in self.paths if is_rows(leaves[at]) and len(leaves[at])]
        if not filled:
            return self
        count = row_count(schema, leaves) if rows is None else rows
        paths, unclear = dict(self.paths), dict(self.unclear)
        for at in filled:
            entries, (times, fault) = leaves[at], unclear.pop(at, (0, None))
            decision = self._decision(entries, count, paths[at])
            if decision is None:
                fault = fault or lists.ambiguous(entries).under(paths[at]).in_item(index)
                unclear[at] = times + 1, fault
                if times + 1 == MOST_ITEMS:
                    raise fault
            elif decision.reading == "fields":
                remedy = 'If its entries are rows, pass lists={<path>: "rows"}.'
                problem = f"is a list of {len(entries)} fields"
                raise Fault(problem, remedy, "is an empty list").under(paths[at])
            else:
                del paths[at]
        return self._replace(paths=paths, unclear=unclear)

    def _decision(self, entries: Any, count: int | None, path: Path) -> Decision | None:
        if self.options.stack:
            return lists.list_to_stack(entries)
        if not lists.holds_arrays(entries):
            return lists.ROWS_DECISION
        seen = [lists.sighting(e, n, self.options, path) for e, n in (([], None), (entries, count))]
        return lists.list_to_join(seen, False, self.options, path)

    def conclude(self) -> None:
        for _, fault in self.unclear.values():
            raise fault


def schema_to_show(tree: Any, options: Options) -> tuple[Schema, list[Any]]:
    """As a join would read it, except that an unclear list shows its entries unless it is long."""
    decisions: dict[Path, Decision] = {}
    while True:
        lookahead = Lookahead(options, decisions)
        lookahead.add(tree)
        if lookahead.is_decided:
            return lookahead.schema, lookahead.leaves
        decisions = lookahead.decisions
        for position, path, _ in lookahead.unclear:
            is_long = len(lookahead.leaves[position]) > lists.SHORT
            decisions[path] = lists.ROWS_DECISION if is_long else lists.FIELDS_DECISION
