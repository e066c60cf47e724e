"""The dtype rule, on dtype names, so that it is the same for every library."""

import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np


class _Floating(NamedTuple):
    digits: int  # binary, with the implicit one
    largest: float
    smallest: float
    is_complex: bool = False


_INTEGERS = {"bool": (0, 1)}
for _bits in (8, 16, 32, 64):
    _INTEGERS[f"uint{_bits}"] = (0, 2**_bits - 1)
    _INTEGERS[f"int{_bits}"] = (-(2 ** (_bits - 1)), 2 ** (_bits - 1) - 1)

_FLOATS = {
    "float16": _Floating(11, 65504.0, 2.0**-24),
    "bfloat16": _Floating(8, (2 - 2.0**-7) * 2.0**127, 2.0**-133),
    "float32": _Floating(24, (2 - 2.0**-23) * 2.0**127, 2.0**-149),
    "float64": _Floating(53, (2 - 2.0**-52) * 2.0**1023, 2.0**-1074),
}
_FLOATS["complex64"] = _FLOATS["float32"]._replace(is_complex=True)
_FLOATS["complex128"] = _FLOATS["float64"]._replace(is_complex=True)

STANDARD = (*_INTEGERS, *_FLOATS)  # narrowest first

# These join with wider types, but nothing is widened to them.
_FLOATS["float8_e4m3fn"] = _Floating(4, 448.0, 2.0**-9)
_FLOATS["float8_e5m2"] = _Floating(3, 57344.0, 2.0**-16)
_FLOATS["complex32"] = _FLOATS["float16"]._replace(is_complex=True)


NUMPY_DTYPES = {name: np.dtype(name) for name in STANDARD if name != "bfloat16"}
_NUMPY_NAMES = {dtype: name for name, dtype in NUMPY_DTYPES.items()}  # dtype.name takes 2 µs
EXACT_IN_FLOAT64 = 2**53


def dtype_name(dtype: Any) -> str:
    """The name that a dtype has in every library, such as "float32"."""
    if isinstance(dtype, np.dtype):
        return _NUMPY_NAMES.get(dtype) or (dtype.name if dtype.kind in "biufc" else str(dtype))
    return str(dtype).rpartition(".")[2]


def bits_dtype(name: str, itemsize: int) -> np.dtype[Any]:
    """How NumPy holds a dtype that it lacks: its bits, in a field that is named after it."""
    return np.dtype([(name, f"u{itemsize}")])


def is_numeric(name: str) -> bool:
    return name in _INTEGERS or name in _FLOATS


def is_floating(name: str) -> bool:
    return name in _FLOATS and not _FLOATS[name].is_complex


def common_name(
    names: Collection[str],
    exists: Callable[[str], bool] = lambda name: True,
    exact_integers: bool = False,
) -> str | None:
    """The narrowest dtype that holds every value of all of `names`, if there is one.

    `exact_integers` says that float64 holds the integers that actually occur.
    """
    if exact_integers and any(map(is_floating, names)):
        names = ["float64" if name in ("int64", "uint64") else name for name in names]
    if all(map(is_numeric, names)):
        for candidate in (*names, *STANDARD):
            if candidate in STANDARD and all(_contains(candidate, name) for name in names):
                return candidate if exists(candidate) else None
    return None


def _contains(target: str, source: str) -> bool:
    if source in _INTEGERS:
        low, high = _INTEGERS[source]
        if target in _INTEGERS:
            return _INTEGERS[target][0] <= low and high <= _INTEGERS[target][1]
        return bool(high < 2 ** _FLOATS[target].digits)
    if target in _INTEGERS:
        return False
    wide, narrow = _FLOATS[target], _FLOATS[source]
    return (
        wide.digits >= narrow.digits
        and wide.largest >= narrow.largest
        and wide.smallest <= narrow.smallest
        and wide.is_complex >= narrow.is_complex
    )


def can_represent(dtype: Any, fill: Any) -> bool:
    """Whether arrays of a dtype can be padded with `fill`."""
    kind = dtype.kind if isinstance(dtype, np.dtype) else ""
    if isinstance(fill, bool):  # pad=True is more often "please pad" than the number 1
        return dtype_name(dtype) == "bool"
    if kind in ("U", "S"):
        text = str if kind == "U" else bytes
        return isinstance(fill, text) and np.array(fill, dtype).item() == fill
    if kind in ("m", "M"):
        return isinstance(fill, dtype.type) and bool(np.isnat(fill) or fill.astype(dtype) == fill)
    if kind == "T":
        return isinstance(fill, str)
    return kind == "O" or _represents_number(dtype_name(dtype), fill)


def _represents_number(name: str, number: Any) -> bool:
    """Whether a dtype holds a Python number. A float may be rounded, but not to 0 or infinity."""
    if not isinstance(number, (int, float, complex)) or not is_numeric(name):
        return False
    if name in _INTEGERS:
        low, high = _INTEGERS[name]
        return not isinstance(number, complex) and low <= number <= high and number % 1 == 0
    floating = _FLOATS[name]
    if isinstance(number, complex):
        parts = (number.real, number.imag)
        return floating.is_complex and all(_represents_number(name, part) for part in parts)
    if isinstance(number, int):
        lowest_bit = number & -number
        return abs(number) <= floating.largest and abs(number) <= lowest_bit << floating.digits
    if math.isinf(number):
        return not name.endswith("fn")  # "finite"
    return number == 0 or math.isnan(number) or floating.smallest <= abs(number) <= floating.largest
