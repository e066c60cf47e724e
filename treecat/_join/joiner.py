"""The one join: of a list of items or a stream, along an axis that they have or a new one."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from .._array import ArrayBackend
from .._backend import Backend, LeafOptions
from .._backends.python import ROWS, WHOLE
from .._backends.registry import backend_for, convert_array, is_convertible
from .._errors import Fault
from .._storage.npy import file_stem
from .._tree.leaves import copy_leaf, copy_values, map_leaves, move_tree
from .._tree.lookahead import MOST_ITEMS, EmptyLists, Lookahead
from .._tree.schema import Schema, flatten
from .array_column import ArrayColumn
from .column import Column, RowsColumn, ValueColumn
from .files import result_in_files
from .plan import JoinPlan
from .rows_in_files import RowsInFiles
from .sample_column import ListSamples, ScalarSamples, TableSamples
from .table_column import TableColumn

JoinColumn = Callable[[Backend, Sequence[Any], LeafOptions, JoinPlan], Any]


def column_for(backend: Backend, first: Any, options: LeafOptions, plan: JoinPlan) -> Column:
    if isinstance(backend, ArrayBackend):
        target = plan.target
        if backend.is_handle:  # it is read, and joined as what it holds
            stand_in = None if plan.directory is None else backend.stand_in(first)
            first = backend.to_numpy(first) if stand_in is None else stand_in
            backend = backend_for(type(first))  # type: ignore[assignment]
        if target is not None and target.shares_results and _goes_to(target, backend, first):
            backend, first = target, convert_array(first, backend, target)
        return ArrayColumn(backend, first, options, plan)
    cls: type[Column]
    if not backend.has_rows:
        cls = ScalarSamples if options.stack and backend is not WHOLE else ValueColumn
    elif backend is ROWS and options.stack:
        cls = ListSamples
    elif backend is ROWS:
        cls = RowsColumn if plan.directory is None else RowsInFiles
    else:
        cls = TableSamples if options.stack and not backend.stacks else TableColumn
    return cls(backend, first, options, plan)


def _goes_to(target: ArrayBackend, backend: Backend | None, leaf: Any) -> bool:
    if not is_convertible(backend, leaf):
        return False
    return backend.library == target.library or backend.traits(leaf, LeafOptions()).form == "dense"


def _in_target(joined: Any, target: ArrayBackend) -> Any:
    backend: Any = backend_for(type(joined))
    return convert_array(joined, backend, target) if _goes_to(target, backend, joined) else joined


def join_column(
    backend: Backend, pieces: Sequence[Any], options: LeafOptions, plan: JoinPlan
) -> Any:
    target = plan.target
    joined = None if target and target.shares_results else backend.try_concat(pieces, options)
    if joined is None:
        try:
            column = column_for(backend, pieces[0], options, plan)
        except Fault as fault:
            raise fault.in_item(0) from None
        joined = column.join_all(pieces)
    else:
        joined = backend.map_objects(joined, copy_values)
    return joined if target is None else _in_target(joined, target)


def join_items(items: Sequence[Any], plan: JoinPlan, join: JoinColumn = join_column) -> Any:
    """Items that are all at hand, a column at a time. They must be on their device already."""
    options = plan.options
    try:
        schema, _ = flatten(items[0], options, "stack" if options.stack else "join")
        if schema.unread or options.varies:
            schema = _read_lists(items, plan)
        columns = schema.structure.columns(items)
        joined = schema.map(
            join, schema.backends, columns, schema.options, [plan] * len(schema.options)
        )
        return schema.structure.build(joined)
    except Fault as fault:
        found = fault
    # A stream is blamed for its first bad item, and so is a list.
    joiner = Joiner(plan)
    for item in items:
        joiner.add(item)
    joiner.conclude()
    raise found


def _read_lists(items: Sequence[Any], plan: JoinPlan) -> Schema:
    lookahead = Lookahead(plan.options, {})
    for item in items[:MOST_ITEMS]:
        lookahead.add(item)
        if lookahead.is_decided:
            break
    else:
        lookahead.conclude()
    schema, empty = lookahead.schema, EmptyLists.of(lookahead, plan.options)
    for index, item in enumerate(items):
        if not empty.paths:
            break
        empty = empty.after(schema, schema.structure.leaves(item), index, None)
    empty.conclude()
    return schema


class Joiner:
    """Items that come one at a time. Each is checked, and copied, before the next is asked for.

    While a list is unclear, the columns only check, and copies of the first items are held.
    """

    schema: Schema
    _empty_lists: EmptyLists

    def __init__(self, plan: JoinPlan, first_rows: int | None = None) -> None:
        """`first_rows` is what the first item is known to have, or `ANY_ROWS`."""
        self.plan = plan
        self.count = 0
        self.columns: list[Column] = []
        self._lookahead: Lookahead | None = Lookahead(plan.options, {}, first_rows)
        self._notes: tuple[Any, ...] = ()

    def add(self, item: Any, rows: int | None = None, note: Any = None) -> None:
        """`rows` is the item's row count, if that is known."""
        index = self.count
        try:
            if self._lookahead is None:
                self._append(item, index, rows, note)
            else:
                self._look(copy.copy(self._lookahead), item, rows, note)
        except Fault as fault:
            raise fault.in_item(index if fault.index is None else fault.index) from None
        self.count = index + 1

    def _look(self, lookahead: Lookahead, item: Any, rows: int | None, note: Any) -> None:
        lookahead.add(item, rows)
        self._notes += (note,)
        if lookahead.is_decided:
            return self._begin(lookahead)
        if not self.count:
            self._make_columns(lookahead, replace(self.plan, directory=None, rows=None))
        self.check(self.schema.structure.leaves(item), self.count)
        device = self.plan.device
        held = map_leaves(copy_leaf, item if device is None else move_tree(item, device))
        lookahead.hold(held)
        self._lookahead = lookahead
        return None

    def _make_columns(self, lookahead: Lookahead, plan: JoinPlan) -> None:
        schema = self.schema = lookahead.schema
        self._empty_lists = EmptyLists.of(lookahead, plan.options)
        count = len(schema.backends)
        try:
            by_leaf = (
                schema.backends,
                lookahead.leaves,
                schema.options,
                [plan] * count,
                range(count),
            )
            self.columns = schema.map(self.column_for, *by_leaf)
        except Fault as fault:
            raise fault.in_item(0) from None

    def column_for(
        self, backend: Backend, first: Any, options: LeafOptions, plan: JoinPlan, position: int
    ) -> Column:
        return column_for(backend, first, options, plan)

    def _begin(self, lookahead: Lookahead) -> None:
        self._make_columns(lookahead, self.plan)
        if self.plan.directory is not None:
            stems = zip(map(file_stem, range(len(self.columns)), self.schema.paths()), self.columns)
            self.plan.directory.prepare(
                [f"{s}.npy" for s, c in stems if isinstance(c, ArrayColumn)]
            )
        for index, ((item, rows), note) in enumerate(zip(lookahead.items, self._notes)):
            try:
                self._append(item, index, rows, note)
            except Fault as fault:
                raise fault.in_item(index if fault.index is None else fault.index) from None
        self._lookahead, self._notes = None, ()

    def check(self, leaves: Sequence[Any], index: int) -> list[Any]:
        """An item's leaves as they would be joined. Nothing is kept."""
        return self.schema.map(lambda c, leaf: c.admit(leaf, index), self.columns, leaves)

    def _append(self, item: Any, index: int, rows: int | None, note: Any) -> None:
        schema = self.schema
        leaves = schema.structure.leaves(item)
        if self._empty_lists.paths:
            self._empty_lists = self._empty_lists.after(schema, leaves, index, rows)
        self.keep(leaves, index, note)

    def keep(self, leaves: Sequence[Any], index: int, note: Any) -> None:
        """Gives each column its leaf. A subclass may change what is kept, as `note` says."""
        try:
            for column, leaf in zip(self.columns, leaves):
                column.append(leaf, index)
        except Fault as fault:
            raise self.schema.locate(fault, self.columns.index(column)) from None

    def conclude(self) -> None:
        """There are no more items, so every list must be clear now."""
        if self._lookahead is not None:
            lookahead = copy.copy(self._lookahead)
            lookahead.conclude()
            self._begin(lookahead)
        self._empty_lists.conclude()

    def result(self) -> Any:
        self.conclude()
        if self.plan.directory is not None:
            return result_in_files(self.schema, self.columns, self.plan.directory)
        return self.schema.structure.build(self.schema.map(self._result_of, self.columns))

    def _result_of(self, column: Column) -> Any:
        joined = column.result()
        if not self.plan.is_reused:
            column.discard()  # so that only one column is held twice
        return joined if self.plan.target is None else _in_target(joined, self.plan.target)

    def mark(self) -> Any:
        """The state after the last item, for `at` and `rewind`."""
        return self.__dict__.copy(), [column.mark() for column in self.columns]

    def at(self, mark: Any) -> Joiner:
        """A joiner that is as this one was, to take a result from."""
        joiner = object.__new__(Joiner)
        joiner.__dict__.update(mark[0])
        joiner.columns = [column.at(own) for column, own in zip(joiner.columns, mark[1])]
        return joiner

    def rewind(self, mark: Any) -> None:
        self.__dict__.update(mark[0])
        for column, own in zip(self.columns, mark[1]):
            column.rewind(own)

    def branch(self, mark: Any) -> Joiner:
        """As `at`, for a joiner that goes on by itself."""
        joiner, directory = self.at(mark), self.plan.directory
        joiner.plan = replace(self.plan, directory=directory and directory.branch())
        for column in joiner.columns:
            column.branch(joiner.plan)
        return joiner
