"""The options of a call. Each is one value for the whole tree, or a dict of values by path."""

from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from typing import Any, Literal

from .._backend import LeafOptions
from .._backends.registry import noun
from .._errors import Fault, Path, brief, integer, summary_of_paths
from .fills import Tokenizer, as_fill, fill_at

Dim = int | str | Mapping[Any, int | str]
Reading = Literal["rows", "fields"]
Lists = Reading | Mapping[Any, Reading] | None
Side = Literal["left", "right"]
Sides = Side | Mapping[Any, Side] | None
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
                for key in spellings(path[:length]):
                    if key in self._given:
                        value = self._given[key]
                        self._unused.pop(key, None)
        return value

    def names(self, path: Path) -> bool:
        """Whether the option is given for exactly this path."""
        if not self.varies:
            return not path
        return any(key in self._given for key in spellings(path))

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

    def each(self) -> list[Any]:
        return [self._default, *self._given.values()]

    def given(self) -> Any:
        """The option in a form that makes the same one, whatever the order of its keys."""
        return dict(self.values()[1:]) if self.varies else self._default

    def values(self) -> list[Any]:
        """All that was given, in a form that does not depend on the order of keys."""
        return [self._default, *sorted(self._given.items(), key=repr)]


def spellings(path: Path) -> list[Hashable]:
    """The keys of an option that name exactly this path."""
    keys: list[Hashable] = []
    words = [str(step) if isinstance(step, (str, int)) else "." for step in path]
    if path and not any("." in word for word in words):
        keys.append(".".join(words))
    if len(path) == 1 and not isinstance(path[0], (str, tuple)):
        keys.append(path[0])
    return [*keys, path]


def _one_of(name: str, *choices: str | None) -> Callable[[Any], Any]:
    def checked(value: Any) -> Any:
        if not (value is None or isinstance(value, str)) or value not in choices:
            allowed = " or ".join(repr(choice) for choice in choices if choice is not None)
            shown = brief(value) if isinstance(value, str) else noun(value)
            raise ValueError(f"{name} must be {allowed}, not {shown}.")
        return value

    return checked


def _as_axis(dim: Any) -> int | str:
    if isinstance(dim, str):
        return dim
    try:
        return integer("dim", dim)
    except TypeError as error:
        raise TypeError(f"{error} Several trees go in one list, as in cat([a, b]).") from None


def as_paths(name: str, paths: Paths) -> dict[Hashable, bool]:
    if isinstance(paths, (str, int)) and not isinstance(paths, bool):
        return {paths: True}
    if paths is not None and not isinstance(paths, (list, tuple, set, frozenset)):
        raise TypeError(f"{name} must be a list of paths, not {noun(paths)}.")
    return {tuple(path) if isinstance(path, list) else path: True for path in paths or ()}


class Options:
    def __init__(
        self,
        dim: Dim = 0,
        lists: Lists = None,
        whole: Paths = None,
        pad: Any = None,
        pad_side: Sides = None,
        stack: bool = False,
    ) -> None:
        self.dim = ByPath("dim", dim, 0, _as_axis)
        self.lists = ByPath("lists", lists, None, _one_of("lists", None, "rows", "fields"))
        self.whole = ByPath("whole", as_paths("whole", whole), False, bool)
        self.pad = ByPath("pad", pad, None, as_fill)
        self.side = ByPath("pad_side", pad_side, None, _one_of("pad_side", "left", "right"))
        self.all = self.dim, self.lists, self.whole, self.pad, self.side
        self.varies = any(option.varies for option in self.all)
        self.stack = stack
        self.names_axes = any(isinstance(axis, str) for axis in self.dim.each())
        if stack and self.names_axes:
            raise TypeError("stack adds an axis, so its dim must be a number.")
        # Values for each token must line up with the tokens, also where they have their own fill.
        sides = {fill.side for fill in self.pad.each() if isinstance(fill, Tokenizer)}
        self.usual_side = sides.pop() if len(sides) == 1 else "right"
        self.uniform = None if self.varies or self.pad.is_given else self.at(())

    def at(self, path: Path, names: Container[Any] = ()) -> LeafOptions:
        given, is_its_own = self.pad.at(path), self.pad.names(path)
        fill, objection = fill_at(given, path, is_its_own, names)
        usual_side = given.side if isinstance(given, Tokenizer) else self.usual_side
        return LeafOptions(
            axis=self.dim.at(path),
            fill=fill,
            side=self.side.at(path) or usual_side,
            keeps_lists=self.lists.at(path) == "rows",
            stack=self.stack,
            is_fill_its_own=is_its_own,
            objection=objection,
        )

    def of_leaves(self, paths: Sequence[Path]) -> list[LeafOptions]:
        names = {path[-1] for path in paths if path}
        return [self.at(path, names) for path in paths]


DEFAULTS = Options()
_STACKING = Options(stack=True)


def options_for(
    dim: Dim,
    lists: Lists,
    whole: Paths,
    pad: Any = None,
    side: Sides = None,
    stack: bool = False,
) -> Options:
    """`Options`, which take longer to make than a small call takes."""
    if lists is whole is pad is side is None and type(dim) is int and not dim:
        return _STACKING if stack else DEFAULTS
    return Options(dim, lists, whole, pad, side, stack)
