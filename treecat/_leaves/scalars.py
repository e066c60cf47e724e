"""Leaves without rows: Python and NumPy scalars, None, and any object that no rule knows."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._errors import Fault
from .compiling import is_compiling
from .kind import Kind, Summary

IMMUTABLE = frozenset({type(None), bool, int, float, complex, str, bytes})
_BUFFERS = (bytearray, set, np.void)  # a np.void is a view of its array
_PYTHON_DTYPES = {bool: np.bool_, int: np.int64, float: np.float64, complex: np.complex128}


class Scalar(Kind):
    def noun(self, leaf: Any) -> str:
        return "None" if leaf is None else f"a scalar ({type(leaf).__name__})"

    def summary(self, leaf: Any) -> Summary:
        return Summary("None" if leaf is None else type(leaf).__name__)

    def length(self, leaf: Any, dim: int) -> None:
        return None

    def copy(self, leaf: Any) -> Any:
        return copy.copy(leaf) if isinstance(leaf, _BUFFERS) else leaf

    def try_cat(self, pieces: Sequence[Any], dim: int) -> Any:
        types = set(map(type, pieces))
        return list(pieces) if types <= IMMUTABLE and types != {type(None)} else None


SCALAR = Scalar()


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
    array = np.array(numbers)
    if array.dtype.kind not in "biu" and all(isinstance(number, int) for number in exact):
        dtype = np.int64 if min(exact) < 0 or max(exact) < 2**63 else np.uint64
        limits = np.iinfo(dtype)
        array = np.array([min(max(number, limits.min), limits.max) for number in exact], dtype)
    for position, (stored, number) in enumerate(zip(array.tolist(), exact, strict=True)):
        too_large = isinstance(number, int) and not -(2**63) <= number < 2**64
        if too_large or (stored != number and number == number):
            problem = "has a number that no dtype holds exactly together with the others"
            raise Fault(problem, "Convert the numbers to one type.").in_item(position)
    return array
