"""Row numbers as users hold them, checked and made into one NumPy array of our own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._array import ArrayBackend
from .._backend import RowNumbers
from .._backends.registry import backend_for, noun
from .._errors import Fault

_BOOLS = frozenset({bool, np.bool_})


def as_array(index: Any, name: str, kinds: str = "biu") -> Any:
    """An array of one of these kinds of dtype, which may be a view."""
    if type(index) is np.ndarray:
        array = index
    elif isinstance(backend := backend_for(type(index)), ArrayBackend):
        try:
            array = backend.to_numpy(index)
        except Fault as fault:
            raise TypeError(f"The {name} {fault.problem}.") from None
        if np.any(getattr(array, "mask", False)):
            raise TypeError(f"The {name} has masked entries. Call .filled() on it first.")
    elif isinstance(index, range):
        array = np.arange(index.start, index.stop, index.step)
    elif isinstance(index, Sequence) and not isinstance(index, (str, bytes)):
        array = _from_sequence(index, name)
    else:
        try:
            array = np.asarray(index)
        except ValueError:  # such as pd.col("a") > 1, which answers to any attribute
            raise TypeError(f"The {name} must hold numbers, not {noun(index)}.") from None
    if array.size and array.dtype.kind not in kinds:
        found = f"dtype {array.dtype}" if array.ndim else noun(index)
        raise TypeError(
            f"The {name} must hold {'numbers' if 'f' in kinds else 'integers'}, not {found}."
        )
    return np.asarray(array)


def _from_sequence(index: Sequence[Any], name: str) -> Any:
    index = index if type(index) in (list, tuple) else list(index)
    types = set(map(type, index))
    if types == {int}:
        try:
            return np.fromiter(index, np.int64, len(index))
        except OverflowError:
            raise IndexError(f"The {name} holds a number that is out of range.") from None
    if types & _BOOLS and not types <= _BOOLS:
        raise TypeError(f"The {name} mixes booleans with row numbers.")
    if types & {list, tuple}:
        raise TypeError(f"The {name} must hold single row numbers, not lists of them.")
    return np.array([entry.tolist() if hasattr(entry, "tolist") else entry for entry in index])


def row_numbers(array: Any, rows: int, name: str) -> RowNumbers:
    """The rows that a 1-d array selects, none of them negative."""
    if array.ndim != 1:
        raise IndexError(f"The {name} must have one axis, not shape {array.shape}.")
    if array.dtype.kind == "b":
        if len(array) != rows:
            raise IndexError(f"The mask has {len(array)} entries but the tree has {rows} rows.")
        return array.nonzero()[0].astype(np.int64, copy=False)  # type: ignore[no-any-return]
    numbers: RowNumbers = array.astype(np.int64)  # a copy: autograd and read-ahead hold on to it
    unsigned = numbers.view(np.uint64)  # negative numbers are then huge: one pass finds both
    if len(numbers) and unsigned.item(unsigned.argmax()) >= rows:
        for extreme in (int(array.min()), int(array.max())):
            require_in_range(extreme, rows)
        numbers[numbers < 0] += rows
    return numbers


def require_in_range(position: int, rows: int) -> None:
    if not -rows <= position < rows:
        raise IndexError(f"Row {position} is out of range for a tree of {rows} rows.")
