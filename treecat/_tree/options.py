"""The options of a call. Each is one value for the whole tree, or a dict of values by path."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, Literal

import numpy as np

from .._array import ArrayBackend
from .._backend import LeafOptions
from .._backends.registry import backend_for, noun
from .._errors import Fault, Path, brief, integer, summary_of_paths
from .rules import is_container

Dim = int | Mapping[Any, int]
Reading = Literal["rows", "fields"]
Lists = Reading | Mapping[Any, Reading] | None
Side = Literal["left", "right"]
Sides = Side | Mapping[Any, Side]
Paths = Iterable[Any] | None


class ByPath:
    def __init__(self, name: str, option: Any, default: Any, checked: Callable[[Any], Any]) -> None:
        self._name = name
        self._given: dict[Hashable, Any] = {}
        self._default = default
        if isinstance(option, Mapping):
            self._given = {key: checked(value) for key, value in option.items()}
        elif option is not default:
            self._default = checked(option)
        self.varies = bool(self._given)
        self.is_given = self.varies or self._default is not default
        self._unused = dict.fromkeys(self._given)

    def at(self, path: Path) -> Any:
        """The value of the longest given path that covers this one."""
        value = self._default
        if self.varies:
            for length in range(len(path) + 1):
                for key in _spellings(path[:length]):
                    if key in self._given:
                        value = self._given[key]
                        self._unused.pop(key, None)
        return value

    def names(self, path: Path) -> bool:
        """Whether the option is given for exactly this path."""
        return any(key in self._given for key in _spellings(path)) or not (path or self.varies)

    def require_used(self, paths: list[Path]) -> None:
        for path in paths:
            self.at(path)
        if self._unused:
            raise Fault(
                f"has nothing at {brief(next(iter(self._unused)))}, which {self._name}= names",
                f"Its paths are {summary_of_paths(paths)}. "
                "Write a key that has a dot in it as a tuple.",
            )

    def excuse_paths(self) -> None:
        self._unused = {}

    def values(self) -> list[Any]:
        """All that was given, in a form that does not depend on the order of keys."""
        return [self._default, *sorted(self._given.items(), key=repr)]


def _spellings(path: Path) -> list[Hashable]:
    """The keys of an option that name exactly this path."""
    spellings: list[Hashable] = []
    words = [str(step) if isinstance(step, (str, int)) else "." for step in path]
    if path and not any("." in word for word in words):
        spellings.append(".".join(words))
    if len(path) == 1 and not isinstance(path[0], (str, tuple)):
        spellings.append(path[0])
    return [*spellings, path]


def _one_of(name: str, *choices: str | None) -> Callable[[Any], Any]:
    def checked(value: Any) -> Any:
        if not (value is None or isinstance(value, str)) or value not in choices:
            allowed = " or ".join(repr(choice) for choice in choices if choice is not None)
            shown = brief(value) if isinstance(value, str) else noun(value)
            raise ValueError(f"{name} must be {allowed}, not {shown}.")
        return value

    return checked


def _as_axis(dim: Any) -> int:
    try:
        return integer("dim", dim)
    except TypeError as error:
        raise TypeError(f"{error} Several trees go in one list, as in cat([a, b]).") from None


def _as_fill(fill: Any) -> Any:
    backend = backend_for(type(fill))
    if isinstance(fill, (np.datetime64, np.timedelta64)):
        return fill
    if isinstance(fill, np.generic) or (isinstance(backend, ArrayBackend) and fill.ndim == 0):
        return fill.item()
    if is_container(type(fill)) or (backend is not None and backend.has_rows):
        raise TypeError(f"pad must be one fill value or a dict of them by path, not {noun(fill)}.")
    return fill


def _as_paths(whole: Paths) -> dict[Hashable, bool]:
    if isinstance(whole, (str, int)) and not isinstance(whole, bool):
        return {whole: True}
    if whole is not None and not isinstance(whole, (list, tuple, set, frozenset)):
        raise TypeError(f"whole must be a list of paths, not {noun(whole)}.")
    return {tuple(path) if isinstance(path, list) else path: True for path in whole or ()}


class Options:
    def __init__(
        self,
        dim: Dim = 0,
        lists: Lists = None,
        whole: Paths = None,
        pad: Any = None,
        pad_side: Sides = "right",
        stack: bool = False,
    ) -> None:
        self.dim = ByPath("dim", dim, 0, _as_axis)
        self.lists = ByPath("lists", lists, None, _one_of("lists", None, "rows", "fields"))
        self.whole = ByPath("whole", _as_paths(whole), False, bool)
        self.pad = ByPath("pad", pad, None, _as_fill)
        self.side = ByPath("pad_side", pad_side, "right", _one_of("pad_side", "left", "right"))
        self.all = self.dim, self.lists, self.whole, self.pad, self.side
        self.varies = any(option.varies for option in self.all)
        self.stack = stack
        self.uniform = None if self.varies else self.at(())

    def excuse_paths(self) -> None:
        """For options whose paths have been matched against another tree."""
        for option in self.all:
            option.excuse_paths()

    def at(self, path: Path) -> LeafOptions:
        keeps_lists = self.lists.at(path) == "rows"
        fill, side = self.pad.at(path), self.side.at(path)
        return LeafOptions(self.dim.at(path), fill, side, keeps_lists, self.stack)


DEFAULTS = Options()
_STACKING = Options(stack=True)


def options_for(
    dim: Dim,
    lists: Lists,
    whole: Paths,
    pad: Any = None,
    side: Sides = "right",
    stack: bool = False,
) -> Options:
    """`Options`, which take longer to make than a small call takes."""
    if lists is whole is pad is None and type(dim) is int and type(side) is str:
        if not dim and side == "right":
            return _STACKING if stack else DEFAULTS
    return Options(dim, lists, whole, pad, side, stack)
