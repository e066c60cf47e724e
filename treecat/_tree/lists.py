"""Is a list, or a tuple of scalars, rows or fields? The rules, given what the items show."""

from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from .._array import ArrayBackend, axis_of
from .._backend import Backend, Shape
from .._backends.python import IMMUTABLE, ROWS
from .._backends.registry import backend_for
from .._dtypes import dtype_name
from .._errors import Fault, Path
from .leaves import leaves_in
from .options import Options
from .records import READ_AS_FIELDS
from .rules import rule_for
from .schema import Decision, are_strings, is_tuple_of_scalars

SHORT = 16  # a longer list or tuple is not written out as fields
SEARCHED = 256  # a list with no array among this many entries has none
ROWS_DECISION, FIELDS_DECISION = Decision("rows"), Decision("fields")


class Sighting(NamedTuple):
    """What one item shows of a list that holds arrays."""

    size: int
    rows: int | None  # the item's row count
    lengths: frozenset[int]  # of the arrays in it
    kinds: tuple[Hashable, ...]  # of its entries
    row_shapes: tuple[tuple[Shape, ...], ...]  # of the arrays in each entry

    @property
    def distinct_kinds(self) -> int:
        return len(set(self.kinds) - {None})

    def fits_count(self) -> tuple[bool, bool]:
        """Whether rows fit the row count, and whether fields do."""
        return self.size == self.rows, self.lengths == {self.rows}


def holds_arrays(entries: Iterable[Any], searched: int = SEARCHED, zero_d: bool = False) -> bool:
    head = list(islice(entries, searched))
    if IMMUTABLE.issuperset(map(type, head)):
        return False
    return any(
        backend.has_rows and backend is not ROWS and (zero_d or getattr(leaf, "ndim", 1) > 0)
        for part in (head[:1], head[1:])  # the first entry nearly always tells
        for backend, leaf in leaves_in(part)
    )


def _measure(backend: Backend, leaf: Any, axis: Any) -> tuple[int, Shape] | None:
    """The length and the shape of a row, along `axis` or, lacking that, the first."""
    if backend is ROWS:
        return None if leaf else (0, ())
    for tried in (axis, 0) if backend.has_named_axes or type(axis) is int else (0,):
        with suppress(Fault):
            if (length := backend.length(leaf, tried)) is None:
                return None
            shape = tuple(leaf.shape) if isinstance(backend, ArrayBackend) else (length,)
            at = axis_of(shape, tried) if len(shape) > 1 else 0
            return length, shape[:at] + shape[at + 1 :]
    return None


def _kind(entry: Any) -> Hashable:
    """None for None and for an empty entry."""
    backend = backend_for(type(entry))
    if isinstance(backend, ArrayBackend) and entry.ndim:
        dtype = entry.dtype
        is_text = getattr(dtype, "kind", "") in ("U", "S")
        is_empty = not getattr(entry, "is_nested", False) and 0 in entry.shape
        return None if is_empty else (entry.ndim, dtype.kind if is_text else dtype_name(dtype))
    if backend is not None and backend.has_rows and not isinstance(backend, ArrayBackend):
        return backend.library
    if backend is not None or not rule_for(type(entry)):
        return None if entry is None else "scalar"
    if isinstance(entry, (list, tuple, dict)) and not entry:
        return None
    return "sequence" if isinstance(entry, Sequence) else "mapping"


def sighting(entries: Sequence[Any], count: int | None, options: Options, path: Path) -> Sighting:
    measures = []
    for position, entry in enumerate(entries):
        place = (*path, position)
        found = () if options.whole.at(place) else leaves_in(entry)
        axis = options.dim.at(place)
        measures.append([m for pair in found if (m := _measure(*pair, axis)) is not None])
    lengths = frozenset(length for found in measures for length, _ in found)
    row_shapes = tuple(tuple(shape for _, shape in found) for found in measures)
    return Sighting(len(entries), count, lengths, tuple(map(_kind, entries)), row_shapes)


def are_columns(entries: Sequence[Sequence[Any]]) -> bool:
    """Whether each holds values of one type, and not all the same, as after `zip(*rows)`."""
    types = [frozenset(map(type, entry)) for entry in entries]
    return all(len(each) == 1 for each in types) and len(set(types)) > 1


def ambiguous(entries: Sequence[Any], is_cutting: bool = False) -> Fault:
    sort = "tuple" if isinstance(entries, tuple) else "list"
    remedy = 'Pass lists={<path>: "rows"} or lists={<path>: "fields"}'
    remedy += ", or whole=[<path>] to pass it on." if is_cutting else "."
    if sort == "list":
        remedy += ' For every list, pass lists="rows" or lists="fields".'
    problem = f"is a {sort} of {len(entries)} entries, each of which could be a row or a field"
    return Fault(problem, remedy)


def list_to_join(
    seen: Sequence[Sighting], is_last_chance: bool, options: Options, path: Path
) -> Decision | None:
    """The reading of a list from the first items, or None if it is not clear."""
    fits_no_count = True
    for item in seen:
        rows, fields = item.fits_count()
        if rows and fields:
            fits_no_count = False
            continue
        by_kinds = not (rows or fields)
        if by_kinds:
            rows = item.size != seen[0].size or len(item.lengths) > 1 >= item.distinct_kinds
            fields = len(item.lengths) == 1 < item.distinct_kinds
        if rows != fields:
            return ROWS_DECISION if rows else _fields(item.kinds if by_kinds else (), options, path)
    filled = [item for item in seen if item.lengths != {0}]
    if is_last_chance and fits_no_count and filled:
        shapes = filled[0].row_shapes
        keep_shapes = all(len(item.lengths) == 1 and item.row_shapes == shapes for item in filled)
        if keep_shapes and len(set(shapes) - {()}) > 1:
            return _fields((), options, path)
    return None


def _fields(kinds: tuple[Hashable, ...], options: Options, path: Path) -> Decision:
    """Fields, with a check that later items show what made them so."""
    passed: list[Any] = []

    def check(entries: Sequence[Any]) -> None:
        with suppress(AttributeError, IndexError, TypeError):  # the quick test is for arrays alone
            signature = None
            signature = [(entry.dtype, entry.ndim) for entry in entries]
            if signature == passed and len({entry.shape[axis] for entry in entries}) == 1:
                return
        item = sighting(entries, None, options, path)
        if len(item.lengths - {0}) > 1:
            raise Fault(
                f"is a list whose arrays have lengths {sorted(item.lengths)[:5]}", READ_AS_FIELDS
            )
        if any(a != b and a is not None and b is not None for a, b in zip(item.kinds, kinds)):
            raise Fault("has entries of other ranks or dtypes than the first", READ_AS_FIELDS)
        if signature and None not in item.kinds and not options.dim.varies:
            passed[:] = signature

    axis = options.dim.at(path)
    return Decision("fields", check)


def list_to_cut(item: Sighting) -> Decision | None:
    if item.rows is not None:
        rows, fields = item.fits_count()
    else:
        kinds = [kind for kind in item.kinds if kind is not None]
        rows = item.size > SHORT or len(item.lengths) > 1 >= item.distinct_kinds
        fields = len(item.lengths) == 1 and len(kinds) == item.distinct_kinds > 1
    return None if rows == fields else ROWS_DECISION if rows else FIELDS_DECISION


def list_to_stack(entries: Sequence[Any]) -> Decision:
    """In a single sample, "rows" is one value for each sample."""
    are_mixed = holds_arrays(entries, zero_d=True) and len(set(map(_kind, entries)) - {None}) > 1
    return FIELDS_DECISION if are_mixed else ROWS_DECISION


def strings_to_join(
    seen: Sequence[tuple[int, int | None]], is_last_chance: bool
) -> Decision | None:
    """The reading of a tuple of strings, from its size and the row count in each item."""
    size, count = seen[0]
    if size == count or any(other != size for other, _ in seen):
        return ROWS_DECISION
    counts = [count for _, count in seen if count is not None]
    if not size and (counts or is_last_chance):
        return FIELDS_DECISION
    return FIELDS_DECISION if is_last_chance and set(counts) - {size} else None


def tuple_to_cut(entries: Sequence[Any], lengths: set[int], is_in_list: bool) -> Decision | None:
    """`lengths` are those of all else that has rows."""
    if not lengths:
        return ROWS_DECISION if entries and is_tuple_of_scalars(entries) else FIELDS_DECISION
    if len(entries) > SHORT:  # also where it is a row short, which is then an error
        return ROWS_DECISION
    if lengths != {len(entries)}:
        return FIELDS_DECISION
    return ROWS_DECISION if is_in_list or not entries else None


def contradicts_count(declared: str, entries: Sequence[Any], count: int | None) -> bool:
    """Whether a `lists=` that was not given for this tuple is not borne out by the count."""
    if declared == "rows":
        return count != len(entries) and not (count is None and are_strings(entries))
    return count == len(entries) and (count > SHORT or are_strings(entries))
