"""Joins a step's outputs, and checks that each has its batch's rows."""

from collections.abc import Sequence
from typing import Any

from .._backend import Backend, LeafOptions
from .._backends.python import ROWS, WHOLE
from .._backends.registry import backend_for, noun
from .._errors import Fault
from .._join.joiner import Joiner
from .._join.plan import JoinPlan
from .._tree.schema import is_rows


class OutputJoiner(Joiner):
    """An item's note is the rows that it must have and those to keep, or None to take any."""

    def __init__(self, plan: JoinPlan, pad_last: bool) -> None:
        super().__init__(plan)
        self._pad_last = pad_last

    def keep(self, leaves: Sequence[Any], index: int, note: Any) -> Sequence[Any]:
        if note is not None:
            schema, notes = self.schema, [note] * len(leaves)
            leaves = schema.map(self._aligned, schema.backends, leaves, schema.options, notes)
        return Joiner.keep(self, leaves, index, note)

    def _aligned(self, expected: Backend, leaf: Any, options: LeafOptions, note: Any) -> Any:
        rows, kept = note
        backend = ROWS if expected is ROWS and is_rows(leaf, True) else backend_for(type(leaf))
        has_rows = backend is not None and expected.has_rows
        length = backend.length(leaf, options.axis) if backend and has_rows else None
        if length is None:
            is_value = expected is WHOLE or not (
                leaf is None or (backend and not backend.summary(leaf).dtype)
            )
            if self._pad_last and is_value:
                remedy = "With pad_last=True, return a value for each row and reduce afterwards."
                raise Fault(f"is {noun(leaf)}, without the batch's {rows} rows to trim", remedy)
            return leaf
        if length != rows:
            raise _misaligned(leaf, length, rows)
        assert backend is not None
        return leaf if kept == rows else backend.take(leaf, slice(0, kept), options.axis)


def _misaligned(leaf: Any, length: int, rows: int) -> Fault:
    shape = tuple(getattr(leaf, "shape", ()))
    remedy = (
        "If it is a value of the whole batch, pass whole=[<path>]. "
        "If the step filters or multiplies rows, pass aligned=False."
    )
    if rows in shape:
        axis = shape.index(rows)
        remedy = f"If its rows are along axis {axis}, pass dim={{<path>: {axis}}}. {remedy}"
    elif isinstance(leaf, (list, tuple)):
        remedy += ' If its entries are fields, pass lists={<path>: "fields"}.'
    found = f"{length} rows, in shape {shape}," if len(shape) > 1 else f"{length} rows,"
    return Fault(f"has {found} but its batch has {rows}", remedy)
