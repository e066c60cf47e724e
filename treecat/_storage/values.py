"""Dates, time zones, categories and pandas' scalars, as a name and the parts that make them."""

import datetime
import importlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np


class _Form(NamedTuple):
    parts: Callable[[Any], list[Any]]
    make: Callable[..., Any]


def _pandas() -> Any:
    return importlib.import_module("pandas")


def _timestamp(utc: np.datetime64, zone: Any) -> Any:
    naive = _pandas().Timestamp(utc)
    return naive if zone is None else naive.tz_localize("UTC").tz_convert(zone)


def _offset(name: str, count: int, normalize: bool, settings: dict[str, Any]) -> Any:
    offsets = _pandas().offsets
    cls = vars(offsets)[name]
    if not issubclass(cls, offsets.BaseOffset):
        raise ValueError(f"{name!r:.80} is no offset")
    return cls(count, normalize, **settings)


def _offset_parts(offset: Any) -> list[Any]:
    # The calendar follows from the holidays and the weekmask.
    settings = {name: value for name, value in offset.kwds.items() if name != "calendar"}
    return [type(offset).__name__, offset.n, offset.normalize, settings]


_FORMS = {
    "datetime": _Form(
        lambda x: [x.replace(tzinfo=None, fold=0), x.tzinfo, x.fold],
        lambda naive, zone, fold: naive.replace(tzinfo=zone, fold=fold),
    ),
    "timedelta": _Form(lambda x: [x.days, x.seconds, x.microseconds], datetime.timedelta),
    "timezone": _Form(lambda x: list(x.__getinitargs__()), datetime.timezone),
    "ZoneInfo": _Form(
        lambda x: [x.key], lambda key: importlib.import_module("zoneinfo").ZoneInfo(key)
    ),
    "Timestamp": _Form(lambda x: [x.asm8, x.tzinfo], _timestamp),
    "Timedelta": _Form(lambda x: [x.asm8], lambda value: _pandas().Timedelta(value)),
    "Period": _Form(
        lambda x: [x.ordinal, x.freq], lambda at, freq: _pandas().Period(ordinal=at, freq=freq)
    ),
    "Interval": _Form(lambda x: [x.left, x.right, x.closed], lambda *x: _pandas().Interval(*x)),
    "CategoricalDtype": _Form(
        lambda x: [x.categories, x.ordered], lambda *x: _pandas().CategoricalDtype(*x)
    ),
    "Enum": _Form(
        lambda x: [x.categories], lambda names: importlib.import_module("polars").Enum(names)
    ),
    "NaTType": _Form(lambda x: [], lambda: _pandas().NaT),
    "NAType": _Form(lambda x: [], lambda: _pandas().NA),
    "BaseOffset": _Form(_offset_parts, _offset),
}
_LIBRARIES = ("datetime", "zoneinfo", "pandas", "polars")


def value_parts(value: Any) -> list[Any] | None:
    """A name and the parts, if `value_of` makes the same value from them."""
    cls = type(value)
    name = next((base.__name__ for base in cls.__mro__ if base.__name__ in _FORMS), None)
    if name is not None and cls.__module__.partition(".")[0] in _LIBRARIES:
        with suppress(Exception):  # whatever the library objects to, the value has no such form
            parts = [name, *_FORMS[name].parts(value)]
            again = value_of(*parts)
            if again is value or (type(again), repr(again), again) == (cls, repr(value), value):
                return parts
    return None


def value_of(name: str, *parts: Any) -> Any:
    return _FORMS[name].make(*parts)
