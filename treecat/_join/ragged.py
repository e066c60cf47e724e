"""Lists of numbers, nested to any depth, packed into one array."""

from collections.abc import Sequence
from functools import reduce
from operator import iadd
from typing import Any

import numpy as np

from .._backend import Ragged, RowNumbers
from .._backends.compiling import is_compiling
from .._backends.registry import noun
from .._errors import Fault
from .._lengths import MOST_AXES, SEQUENCES

KEEP_LISTS = 'Pass lists="rows" to keep lists as they are.'
_PYTHON_DTYPES = {bool: np.bool_, int: np.int64, float: np.float64, complex: np.complex128}


def is_number(cls: type) -> bool:
    is_duration = issubclass(cls, np.timedelta64)  # which NumPy counts among the integers
    return not is_duration and issubclass(cls, (int, float, complex, np.number, np.bool_))


def number_array(numbers: Sequence[Any], types: set[type]) -> Any:
    """The numbers as a 1-d array. A Fault's index is the position of one that would change."""
    if len(types) == 1:
        (cls,) = types
        dtype = cls if issubclass(cls, np.generic) else _PYTHON_DTYPES.get(cls)
        try:
            if dtype is not None and is_compiling():
                return np.array(numbers, dtype)
            if dtype is not None:
                return np.fromiter(numbers, dtype, len(numbers))
        except OverflowError:
            pass
    exact = [number.item() if isinstance(number, np.generic) else number for number in numbers]
    found = np.array(numbers)
    if found.dtype.kind not in "biu" and all(isinstance(number, int) for number in exact):
        dtype = np.int64 if min(exact) < 0 or max(exact) < 2**63 else np.uint64
        limits = np.iinfo(dtype)
        found = np.array([min(max(number, limits.min), limits.max) for number in exact], dtype)
    for position, (stored, number) in enumerate(zip(found.tolist(), exact, strict=True)):
        too_large = isinstance(number, int) and not -(2**63) <= number < 2**64
        if too_large or (stored != number and number == number):
            problem = "has a number that no dtype holds exactly together with the others"
            raise Fault(problem, "Convert the numbers to one type.").in_item(position)
    return found


def not_a_number(value: Any) -> Fault:
    problem = f"holds {noun(value)}, but the list was read as numbers"
    return Fault(problem, KEEP_LISTS)


def pack_numbers(lists: Sequence[Sequence[Any]], fill: Any) -> Ragged:
    """If all are empty, the dtype is the fill's. A Fault's index is the row."""
    levels: list[RowNumbers] = []
    entries: Sequence[Any] = lists
    types: set[type] = {list}
    while entries and all(map(_is_sequence, types)):
        if len(levels) == MOST_AXES:
            raise Fault(f"holds lists that are nested more than {MOST_AXES} deep", "Flatten them.")
        levels.append(np.fromiter(map(len, entries), np.int64, len(entries)))
        entries = reduce(iadd, entries, [])
        types = set(map(type, entries))
    lengths, *inner = levels or [np.zeros(0, np.int64)]
    try:
        if not all(map(is_number, types)):
            is_alike = is_number if is_number(type(entries[0])) else _is_sequence
            position = next(at for at, value in enumerate(entries) if not is_alike(type(value)))
            raise not_a_number(entries[position]).in_item(position)
        values = number_array(entries, types) if entries else number_array([fill], {type(fill)})[:0]
    except Fault as fault:
        position = fault.index or 0
        for level in reversed(levels):
            position = int(np.searchsorted(np.cumsum(level), position, "right"))
        raise fault.in_item(position) from None
    return Ragged(values, lengths, inner=tuple(inner))


def _is_sequence(cls: type) -> bool:
    return issubclass(cls, SEQUENCES)
