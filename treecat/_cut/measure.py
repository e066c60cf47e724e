"""Reads a tree for cutting: its schema, and the number of rows on which its leaves agree."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .._array import ArrayBackend
from .._backend import Backend, LeafOptions
from .._backends.python import ROWS, SCALAR, may_have_rows
from .._errors import Fault, Path, as_typed
from .._join.ragged import is_number
from .._tree import lists
from .._tree.options import Options
from .._tree.schema import Decision, Schema, Unread, flatten, is_tuple_of_scalars


class Data(NamedTuple):
    schema: Schema
    leaves: list[Any]
    lengths: list[int | None]  # None for a leaf that is passed on
    rows: int
    doubt: Fault | None = None  # about a list that was read as rows, and could be fields


def measure(tree: Any, options: Options, prefers_rows: bool = False) -> Data:
    """`prefers_rows` reads an unclear list as rows, for a caller that would notice a mistake."""
    decisions: dict[Path, Decision] = {}
    doubts: list[Fault] | None = [] if prefers_rows else None
    while True:
        schema, leaves = flatten(tree, options, "cut", decisions)
        lengths = schema.map(_length, schema.backends, leaves, schema.options)
        if not schema.unread or _decide(schema, leaves, lengths, options, doubts, decisions):
            break
    rows = common_length(schema, lengths, "tree")
    if options.dim.is_given and ROWS in schema.backends:
        _refuse_lists_across(schema, leaves, options)
    return Data(schema, leaves, lengths, rows, doubts[0] if doubts else None)


def _length(backend: Backend, leaf: Any, options: LeafOptions) -> int | None:
    if backend is SCALAR and may_have_rows(leaf):
        raise Fault(
            f"is a {type(leaf).__name__}, which may have rows, and treecat cannot cut it",
            "Make it a list, teach treecat with register_leaf, or pass it on with whole=[<path>].",
        )
    return backend.length(leaf, options.axis)


def common_length(schema: Schema, lengths: Sequence[int | None], root: str) -> int:
    found = set(lengths)
    found.discard(None)
    if not found:
        raise Fault("has nothing with rows", "Give it an array, a list or a table to cut.")
    if len(found) == 1:
        return found.pop()  # type: ignore[return-value]
    first, *others = (at for at, length in enumerate(lengths) if length is not None)
    other = next(at for at in others if lengths[at] != lengths[first])
    remedy = "Give every leaf the same number of rows, or pass one on with whole=[its path]."
    if ROWS in (schema.backends[other], schema.backends[first]):
        remedy += ' If a list or a tuple is not rows, pass lists={its path: "fields"}.'
    problem = f"has {lengths[other]} rows but {root}{as_typed(schema.paths()[first])} has"
    raise schema.locate(Fault(f"{problem} {lengths[first]}", remedy), other)


def _refuse_lists_across(schema: Schema, leaves: Sequence[Any], options: Options) -> None:
    """A list is cut by its own entries, whatever `dim` is. Those may be another axis's."""
    first_sizes = {
        leaf.shape[0]
        for backend, leaf, own in zip(schema.backends, leaves, schema.options)
        if isinstance(backend, ArrayBackend) and 0 < own.axis < leaf.ndim
    }
    for path, backend, leaf, own in zip(schema.paths(), schema.backends, leaves, schema.options):
        if backend is ROWS and own.axis and len(leaf) > 1:
            # `stack` lists what is no number along the first axis of the arrays beside it.
            may_be_stacked = own.axis > 0 and not is_number(type(leaf[0]))
            is_beside_square = may_be_stacked and len(leaf) in first_sizes
            if is_beside_square or all(_has_length(row, len(leaf)) for row in leaf):
                raise Fault(
                    f"is a list of {len(leaf)} entries, which could be along dim={own.axis} or "
                    "along the first axis",
                    "A list is cut by its own entries. If that is right, pass dim={<path>: 0} "
                    "beside the other dims. If not, make it an array, or pass whole=[<path>].",
                ).under(path)


def _has_length(row: Any, length: int) -> bool:
    """Whether it is a list of that length, or a record with such a list or array."""
    if type(row) is list:
        return len(row) == length
    return isinstance(row, Mapping) and any(
        getattr(value, "shape", ())[:1] == (length,) or _has_length(value, length)
        for value in row.values()
    )


def _decide(
    schema: Schema,
    leaves: Sequence[Any],
    lengths: Sequence[int | None],
    options: Options,
    doubts: list[Fault] | None,
    decisions: dict[Path, Decision],
) -> bool:
    """Adds to `decisions`, and says whether all are rows, so that the schema stands."""
    unread = {entry.position: entry for entry in schema.unread}
    known = {n for at, n in enumerate(lengths) if n is not None and at not in unread}
    tuples = [entry for entry in schema.unread if type(leaves[entry.position]) is tuple]
    pending = [entry for entry in schema.unread if type(leaves[entry.position]) is not tuple]
    # If all agree on many rows, the start of a list tells enough: `take` must not read it all.
    sizes = known | {len(leaves[entry.position]) for entry in pending}
    searched = lists.SHORT + 1 if len(sizes) == 1 else lists.SEARCHED
    with_arrays = []
    for entry in pending:
        if lists.holds_arrays(leaves[entry.position], searched):
            with_arrays.append(entry)
        else:
            decisions[entry.path] = lists.ROWS_DECISION
            known |= {len(leaves[entry.position])} - {0}
    while with_arrays:
        count = next(iter(known)) if len(known) == 1 else None
        found = {e: _list_decision(e, leaves[e.position], count, options) for e in with_arrays}
        if not any(found.values()):
            entry = with_arrays[0]
            doubt = lists.ambiguous(leaves[entry.position], is_cutting=True).under(entry.path)
            if doubts is None:
                raise doubt
            doubts.append(doubt)
            found = {entry: lists.ROWS_DECISION}
        decisions |= {entry.path: decision for entry, decision in found.items() if decision}
        if lists.FIELDS_DECISION in found.values():
            return False
        known |= {len(leaves[entry.position]) for entry, decision in found.items() if decision}
        with_arrays = [entry for entry in with_arrays if entry.path not in decisions]
    known = known or {n for e in tuples if (n := len(leaves[e.position])) > lists.SHORT}
    found = {e: _tuple_decision(e, leaves[e.position], known, schema, options) for e in tuples}
    if lists.FIELDS_DECISION in found.values():  # they may hold more tuples, so these come first
        decisions |= {e.path: d for e, d in found.items() if d == lists.FIELDS_DECISION}
        return False
    for entry, decision in found.items():
        if decision is None:
            raise lists.ambiguous(leaves[entry.position], is_cutting=True).under(entry.path)
    return True


def _list_decision(
    entry: Unread, entries: Sequence[Any], count: int | None, options: Options
) -> Decision | None:
    if len(entries) > lists.SHORT and count in (None, len(entries)):
        # One array of another length settles it, without a look at all the others.
        each = (lists.sighting([one], count, options, entry.path) for one in entries)
        if count is None or any(one.lengths - {count} for one in each):
            return lists.ROWS_DECISION
    return lists.list_to_cut(lists.sighting(entries, count, options, entry.path))


def _tuple_decision(
    entry: Unread, entries: Sequence[Any], known: set[int], schema: Schema, options: Options
) -> Decision | None:
    own = lists.tuple_to_cut(entries, known, entry.is_in_list)
    declared = options.lists.at(entry.path)
    if not declared or not is_tuple_of_scalars(entries):
        return own
    count = next(iter(known)) if len(known) == 1 else None
    if schema.has_lists and (not known or lists.contradicts_count(declared, entries, count)):
        return own if entry.is_in_list or declared == "rows" or not known else None
    return own if entry.is_in_list and schema.has_lists else Decision(declared)
