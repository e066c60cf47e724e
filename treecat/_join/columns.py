"""Joins items that are all at hand, one leaf position (a column) at a time."""

from collections.abc import Callable, Sequence
from typing import Any

from .._errors import Fault
from .._leaves.kind import Join, Kind
from .._tree.flat import Flat
from .forms import admit_all
from .options import JoinOptions

JoinColumn = Callable[[Kind, Sequence[Any], Join], Any]


def cat_column(kind: Kind, column: Sequence[Any], join: Join) -> Any:
    joined = kind.try_cat(column, join.dim)
    if joined is None:
        form, pieces = admit_all(kind, column, join)
        return form.join(pieces)
    return joined


def join_columns(items: Sequence[Any], options: JoinOptions, join_column: JoinColumn) -> Any:
    try:
        flat = Flat(items[0], options.rule)
        joins = options.by_leaf(flat)
    except Fault as fault:
        raise fault.in_item(0) from None
    try:
        columns = flat.structure.columns(items)
    except Fault:
        _read_one_by_one(flat, items, to_the_end=True)
        raise
    if flat.undecided:
        _read_one_by_one(flat, items, to_the_end=False)
    results: list[Any] = []
    try:
        for kind, column, join in zip(flat.kinds, columns, joins):
            results.append(join_column(kind, column, join))
    except Fault as fault:
        raise flat.locate(fault, len(results)) from None
    return flat.structure.build(results)


def _read_one_by_one(flat: Flat, items: Sequence[Any], to_the_end: bool) -> None:
    """Judges the lists that were empty at first, and finds the number of an item at fault."""
    undecided = flat.undecided
    for index, item in enumerate(items):
        try:
            undecided = flat.still_undecided(undecided, flat.structure.leaves(item))
        except Fault as fault:
            raise fault.in_item(index) from None
        if not undecided and not to_the_end:
            return
