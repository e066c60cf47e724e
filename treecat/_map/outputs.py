"""Joins a step's outputs, and checks that each has its batch's rows and nothing of its padding."""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from functools import cache
from itertools import repeat
from typing import Any

from .._array import ArrayBackend
from .._backend import Backend, LeafOptions, Numbering
from .._backends.python import IMMUTABLE, ROWS, SCALAR, WHOLE, may_have_rows
from .._backends.registry import backend_for, derives_from, noun
from .._cut.pad import Extents
from .._errors import Fault, Path, TreeError
from .._join.array_column import ArrayColumn
from .._join.column import Column
from .._join.joiner import Joiner
from .._join.plan import JoinPlan
from .._join.table_column import TableColumn
from .._tree.rules import is_container
from .._tree.schema import ANY_ROWS, is_rows
from . import following
from .output_sizes import holds_lists
from .record import Record
from .rules import Rules
from .trimmed_column import TrimmedArrays, TrimmedLists
from .trimming import Trimmed, Trimmer, is_trimmed


class OutputJoiner(Joiner):
    """An item's note is its `Record`. `doubt` is raised if no output has rows to check."""

    is_keeping = True

    def __init__(
        self, plan: JoinPlan, rules: Rules, first: Record, pad_last: bool, doubt: TreeError | None
    ) -> None:
        super().__init__(plan, first.given if rules.aligned else ANY_ROWS)
        self._trim, self._is_aligned = rules.trim, rules.aligned
        self._pad_last, self._doubt = pad_last, doubt
        self._paths: list[Path] | None = None
        self._trimmers: dict[int, Trimmer] = {}
        self._links: dict[int, following.Links | None] = {}
        self._lacks_fill: set[int] = set()  # the arrays among those that `pad` does not cover
        self._numbering: dict[int, Numbering] = {}

    def add_record(self, record: Record) -> None:
        self.add(record.output, record.given if self._is_aligned else None, record)

    def column_for(
        self, backend: Backend, first: Any, options: LeafOptions, plan: JoinPlan, position: int
    ) -> Column:
        _require_evaluated(backend, first)
        if self._trim.varies and is_trimmed(self._trim.at(self.schema.paths()[position])):
            if backend is ROWS and options.fill is not None:
                return TrimmedLists(backend, first, options, plan)
            if isinstance(backend, ArrayBackend) and first.ndim:
                return TrimmedArrays(backend, first, options, plan)
        options = options._replace(infers_categories=True)
        return super().column_for(backend, first, options, plan, position)

    def _prepare(self) -> None:
        self._paths = paths = self.schema.paths()
        self._trim.require_used(paths)
        if self._doubt is not None and not any(column.has_rows for column in self.columns):
            raise self._doubt
        for position, (path, column) in enumerate(zip(paths, self.columns)):
            is_named = self._trim.names(path) and is_trimmed(self._trim.at(path))
            if is_named and column.backend is WHOLE:
                raise Fault("is named in both whole= and trim=", "Leave one out.").under(path)
            if not column.has_rows:
                continue
            if is_trimmed(source := self._trim.at(path)):
                self._trimmers[position] = Trimmer(source, column.options, self.plan)
            elif source is None:
                self._links[position] = None
            if isinstance(column, TableColumn):
                self._numbering[position] = Numbering.BY_DEFAULT

    def keep(self, leaves: Sequence[Any], index: int, note: Record) -> None:
        if self._paths is None:
            self._prepare()
        kept: list[Any] = []
        try:
            for position, (backend, leaf) in enumerate(zip(self.schema.backends, leaves)):
                kept.append(self._kept(position, backend, leaf, note))
        except Fault as fault:
            raise self.schema.locate(fault, len(kept)) from None
        self._append_kept(kept, index)
        for position, numbering in self._numbering.items():
            if numbering:
                found = self.columns[position].backend.numbering(kept[position])
                self._numbering[position] = min(numbering, found)

    def _append_kept(self, kept: Sequence[Any], index: int) -> None:
        Joiner.keep(self, kept, index, None)

    def _kept(self, position: int, backend: Backend, leaf: Any, record: Record) -> Any:
        options = self.schema.options[position]
        _require_evaluated(backend, leaf)
        if self._is_aligned:
            leaf = self._aligned(backend, leaf, options, record.given, len(record.rows))
        if position in self._trimmers:
            is_listed = isinstance(leaf, (list, tuple)) and backend_for(type(leaf)) is None
            if is_listed != (backend is ROWS):
                raise self.columns[position].mismatch(leaf)
            return self._trimmers[position](leaf, record.extents, self.is_keeping)
        if position in self._links:
            self._follow(position, leaf, record.extents)
        return leaf

    def _follow(self, position: int, leaf: Any, extents: Extents) -> None:
        options = self.schema.options[position]
        links = (
            following.links_after(self._links[position], leaf, extents, options) if extents else {}
        )
        self._links[position] = links
        if links:
            if options.fill is None and not holds_lists(leaf):
                self._lacks_fill.add(position)
            following.require_no_padding(links, position not in self._lacks_fill, False)
        elif links is not None:
            del self._links[position]

    def settle(self, is_numbered_by_step: Callable[[], bool]) -> None:
        """Once all batches are known: refuses what holds their padding, and settles the labels."""
        self.conclude()
        self.schema.map(self._settle, range(len(self.columns)), repeat(cache(is_numbered_by_step)))

    def _settle(self, position: int, is_numbered_by_step: Callable[[], bool]) -> None:
        links, column = self._links.get(position) or {}, self.columns[position]
        following.require_no_padding(links, position not in self._lacks_fill, is_final=True)
        if isinstance(column, TableColumn):
            numbering = self._numbering.get(position)
            column.is_renumbered = numbering is Numbering.BY_DEFAULT or (
                numbering is Numbering.BY_VALUE and self._is_aligned and is_numbered_by_step()
            )

    def _aligned(
        self, expected: Backend, leaf: Any, options: LeafOptions, rows: int, kept: int
    ) -> Any:
        backend = ROWS if expected is ROWS and is_rows(leaf, True) else backend_for(type(leaf))
        has_rows = backend is not None and expected.has_rows
        length = backend.length(leaf, options.axis) if backend and has_rows else None
        if length is None:
            is_value = expected is WHOLE or not (
                leaf is None or (backend and not backend.summary(leaf).dtype)
            )
            if (self._pad_last or kept < rows) and is_value:
                remedy = "With pad_last=True, return a value for each row and reduce afterwards."
                raise Fault(f"is {noun(leaf)}, without the batch's {rows} rows to trim", remedy)
            return leaf
        if length != rows:
            raise _misaligned(leaf, length, rows)
        assert backend is not None
        return leaf if kept == rows else backend.take(leaf, slice(0, kept), options.axis)


class OutputChecker(OutputJoiner):
    """Refuses at once what the join would refuse only after the last batch. It gives no result."""

    is_keeping = False

    def _append_kept(self, kept: Sequence[Any], index: int) -> None:
        self.schema.map(self._check, self.columns, kept, repeat(index))

    def _check(self, column: Column, leaf: Any, index: int) -> None:
        if isinstance(column, TableColumn):  # its dtypes may depend on earlier values
            return column.append(leaf, index)
        column.admit(leaf, index)
        array = leaf.values if type(leaf) is Trimmed else leaf
        if self.plan.directory is not None and isinstance(column, (ArrayColumn, TrimmedArrays)):
            (backend_for(type(array)) or column.backend).require_storable(array)
        return None


def _require_evaluated(expected: Backend, leaf: Any) -> None:
    """Such an object would be listed, one for each batch, in the place of its rows."""
    cls = type(leaf)
    if expected is not SCALAR or cls in IMMUTABLE or backend_for(cls) or is_container(cls):
        return
    or_whole = "To keep one for each batch, pass whole=[<path>]."
    if isinstance(leaf, Awaitable) or derives_from(cls, "concurrent.futures", ("Future",)):
        if isinstance(leaf, Coroutine):
            leaf.close()  # or Python would add a warning
        remedy = f"Wait for it in the step, as with asyncio.run or result(). {or_whole}"
        raise Fault(f"is a {cls.__name__}, which has not been evaluated", remedy)
    if may_have_rows(leaf):
        remedy = f"Make it a list or an array, or teach treecat with register_leaf. {or_whole}"
        raise Fault(f"is a {cls.__name__}, which may have rows that treecat cannot see", remedy)


def _misaligned(leaf: Any, length: int, rows: int) -> Fault:
    shape = tuple(getattr(leaf, "shape", ()))
    remedy = (
        "If it is a value of the whole batch, pass whole=[<path>]. "
        "If the step filters or multiplies rows, pass aligned=False. "
        "If it is one row of a tuple, make that a list."
    )
    if rows in shape:
        axis = shape.index(rows)
        remedy = f"If its rows are along axis {axis}, pass dim={{<path>: {axis}}}. {remedy}"
    elif isinstance(leaf, (list, tuple)):
        remedy += ' If its entries are fields, pass lists={<path>: "fields"}.'
    found = f"{length} rows, in shape {shape}," if len(shape) > 1 else f"{length} rows,"
    return Fault(f"has {found} but its batch has {rows}", remedy)
