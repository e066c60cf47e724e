"""Rows of different lengths: packed once, and then padded for any selection of them."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from .._backend import LeafOptions, Ragged, RowNumbers
from .._backends.compiling import is_compiling
from .._backends.registry import noun
from .._errors import Fault
from .array_checks import require_fill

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


def not_a_number(value: Any) -> Fault:
    problem = f"holds {noun(value)}, but the list was read as numbers"
    return Fault(problem, 'Pass lists="rows" to keep lists as they are.')


def pack_numbers(lists: Sequence[Sequence[Any]], fill: Any) -> Ragged:
    """Lists of numbers. If all are empty, the dtype is the fill's."""
    numbers = list(chain.from_iterable(lists))
    lengths = np.fromiter(map(len, lists), np.int64, len(lists))
    if not numbers:
        return Ragged(number_array([fill], {type(fill)})[:0], lengths)
    types = set(map(type, numbers))
    try:
        if not all(map(is_number, types)):
            position = next(at for at, value in enumerate(numbers) if not is_number(type(value)))
            raise not_a_number(numbers[position]).in_item(position)
        return Ragged(number_array(numbers, types), lengths)
    except Fault as fault:
        row = np.searchsorted(np.cumsum(lengths), fault.index or 0, "right")
        raise fault.in_item(int(row)) from None


class PaddedRows:
    """Gathers rows through a window that slides over the packed values, and then fills the rest."""

    def __init__(self, rows: Ragged, options: LeafOptions, fill_bits: Any = None) -> None:
        values, self.lengths = rows.values, rows.lengths
        longest = int(self.lengths.max(initial=0))
        self._fill = options.fill if fill_bits is None else fill_bits
        if fill_bits is None and self.lengths.min(initial=longest) < longest:
            require_fill(values.dtype, options.fill)
        margin = np.zeros((longest, *values.shape[1:]), values.dtype)
        self.values = np.concatenate([margin, values, margin], dtype=values.dtype)
        self._ends = np.cumsum(self.lengths) + longest
        self._longest, self._is_left, self._axis = longest, options.side == "left", options.axis
        self._slide()

    def _slide(self) -> None:
        values, longest = self.values, self._longest
        shape = (len(values) - longest + 1, longest, *values.shape[1:])
        self._windows = np.ndarray(
            shape, values.dtype, values, 0, values.strides[:1] + values.strides
        )
        steps = (np.arange(2 * longest) < longest) == self._is_left
        self._masks = np.ndarray((longest + 1, longest), bool, steps, 0, (1, 1))

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_windows": None, "_masks": None}  # pickling would copy them out

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state
        self._slide()

    def gather(self, rows: RowNumbers | slice) -> Any:
        lengths, ends = self.lengths[rows], self._ends[rows]
        sizes = lengths.tolist()  # for a batch, Python's max is three times as fast as NumPy's
        width = max(sizes, default=0)
        batch = self._windows[ends - (width if self._is_left else lengths), :width]
        if min(sizes, default=0) < width:
            first = self._longest - (width - lengths if self._is_left else lengths)
            batch[self._masks[first, :width]] = self._fill
        if self._axis:
            axis = self._axis if ~(batch.ndim - 1) <= self._axis < batch.ndim else None
            if axis is None:
                raise Fault(
                    f"has rows with {batch.ndim - 1} axes, so there is no dim={self._axis}",
                    "Give it its own, as in dim={<path>: 0}.",
                )
            batch = np.moveaxis(batch, 0, axis)
        return np.ascontiguousarray(batch)
