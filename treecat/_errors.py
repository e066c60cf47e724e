"""TreeError and its wording."""

import reprlib
from collections.abc import Hashable, Iterable, Sequence
from typing import Self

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
    number `other` has in its place.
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
        message = f"cannot {task} {place}: {subject} {self.problem}{contrast}. {self.remedy}"
        return TreeError(message.rstrip(), self.path, index)


def as_typed(path: Path) -> str:
    """A path as one would type it after the tree's name."""
    steps = [f".{step}" if isinstance(step, Attribute) else f"[{brief(step)}]" for step in path]
    if len(steps) > _SHOWN_STEPS:
        steps[_SHOWN_STEPS - 2 : -2] = ["..."]
    return "".join(steps)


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
    remedy = f"Give every item the same {noun}s."
    if extra:
        return Fault(f"has the {noun} {extra}", remedy, f"has {missing or 'not'}")
    return Fault(f"lacks the {noun} {missing}", remedy, "has it")
