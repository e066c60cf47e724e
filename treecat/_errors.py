"""TreeError and its wording."""

import operator
import reprlib
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Self

Path = tuple[Hashable, ...]

_SHOWN_STEPS = 12
_SHOWN_KEYS = 5
_short = reprlib.Repr()
_short.maxstring = _short.maxother = 60
brief = _short.repr


class Attribute(str):
    """A step of a path that one types as `.name`. It equals the plain string."""

    __slots__ = ()


class TreeError(ValueError):
    """A tree cannot be joined or cut rightly. The message says where and what to do.

    Attributes:
        path: The keys, positions and attribute names from the root to the fault.
        index: The number of the item at fault (its rank in `treecat.distributed`), or None.

    Examples:
        >>> try:
        ...     treecat.cat([{"ids": np.ones((4, 8))}, {"ids": np.ones((4, 12))}])
        ... except treecat.TreeError as error:
        ...     print(error.path, error.index)
        ('ids',) 1
    """

    __module__ = "treecat"

    def __init__(self, message: str, path: Path = (), index: int | None = None) -> None:
        super().__init__(message)
        self.path = path
        self.index = index


class Fault(Exception):
    """A TreeError in the making: callers add the place, and the entry point the task.

    `problem` continues a sentence about an item ("has shape (4, 12)"). `unlike` is what item
    number `other` has in its place. In `remedy`, `<path>` stands for the place, as an option's key.
    """

    def __init__(self, problem: str, remedy: str = "", unlike: str = "", other: int = 0) -> None:
        self.problem = problem
        self.remedy = remedy
        self.unlike = unlike
        self.other = other
        self.path: Path = ()
        self.index: int | None = None

    def under(self, path: Path) -> Self:
        self.path = path + self.path
        return self

    def in_item(self, index: int) -> Self:
        self.index = index
        return self

    def explain(self, task: str, root: str = "item", ranks: Sequence[int] = ()) -> TreeError:
        """The error for users. With `ranks`, items are named by the rank that they came from."""
        noun, index, other = "item", self.index, self.other
        if ranks and index is not None:
            noun, index, other = "rank", ranks[index], ranks[other]
        subject = "it" if index is None else f"{noun} {index}"
        contrast = f" but {noun} {other} {self.unlike}" if self.unlike else ""
        place = root + as_typed(self.path)
        remedy = self.remedy.replace("<path>", _as_key(self.path))
        message = f"cannot {task} {place}: {subject} {self.problem}{contrast}. {remedy}"
        return TreeError(message.rstrip(), self.path, index)


OR_WHOLE = "To keep each item's value as it is, pass whole=[<path>]."


def as_typed(path: Path) -> str:
    """A path as one would type it after the tree's name."""
    steps = [f".{step}" if isinstance(step, Attribute) else f"[{brief(step)}]" for step in path]
    if len(steps) > _SHOWN_STEPS:
        steps[_SHOWN_STEPS - 2 : -2] = ["..."]
    return "".join(steps)


def _as_key(path: Path) -> str:
    """A path as one would write it in an option."""
    if len(path) == 1 and not isinstance(path[0], (str, tuple)):
        return brief(path[0])
    words = [str(step) if isinstance(step, (str, int)) else "" for step in path]
    if path and all(word.replace("_", "a").isalnum() for word in words):
        return brief(".".join(words)).replace("'", '"')
    return brief(tuple(str(step) if isinstance(step, Attribute) else step for step in path))


def summary_of_paths(paths: Sequence[Path]) -> str:
    shown = ", ".join(
        as_typed(path) or "the root" for path in list(dict.fromkeys(paths))[:_SHOWN_KEYS]
    )
    return (shown or "none") + ", ..." * (len(paths) > _SHOWN_KEYS)


def listing(keys: Iterable[object]) -> str:
    """The first few of `keys`, for a message."""
    keys = list(keys)
    more = f" and {len(keys) - _SHOWN_KEYS} more" if len(keys) > _SHOWN_KEYS else ""
    return ", ".join(map(brief, keys[:_SHOWN_KEYS])) + more


def other_keys(found: Iterable[Hashable], expected: Iterable[Hashable], noun: str = "key") -> Fault:
    """Explains how two sets of keys differ."""
    found, expected = dict.fromkeys(found), dict.fromkeys(expected)
    extra = listing(key for key in found if key not in expected)
    missing = listing(key for key in expected if key not in found)
    remedy = f"Give every item the same {noun}s. {OR_WHOLE}"
    if extra:
        return Fault(f"has the {noun} {extra}", remedy, f"has {missing or 'not'}")
    return Fault(f"lacks the {noun} {missing}", remedy, "has it")


def missing_entries() -> Fault:
    return Fault("has missing values, which an array cannot hold", "Fill or drop them first.")


def integer(name: str, value: Any, least: int | None = None) -> int:
    """An argument that must be an integer."""
    if type(value) is not int:
        if (
            isinstance(value, bool)
            or getattr(value, "ndim", False)
            or not hasattr(value, "__index__")
        ):
            raise TypeError(f"{name} must be an integer, not {type(value).__name__}.")
        value = operator.index(value)
    if least is not None and value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}.")
    return int(value)
