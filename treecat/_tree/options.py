"""Options that are one value for the whole tree, or a dict of values by path."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from .._errors import Fault, Path, as_typed, brief

_SHOWN_PATHS = 5


class ByPath:
    def __init__(self, name: str, option: Any, default: Any, choices: Iterable[Any] = ()) -> None:
        self._name = name
        self._default = default
        self._given: Mapping[Any, Any] = {}
        if option is not default:
            if isinstance(option, Mapping):
                self._given = dict(option)
            else:
                self._default = option
            for value in self._given.values() if isinstance(option, Mapping) else [option]:
                if choices and value not in choices:
                    allowed = " or ".join(repr(choice) for choice in choices if choice is not None)
                    raise ValueError(f"{name} must be {allowed}, not {brief(value)}.")
        self.is_given = option is not default
        self.varies = bool(self._given)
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

    def note(self, paths: Iterable[Path]) -> None:
        """Counts these as places that the option may be meant for."""
        for path in paths:
            self.at(path)

    def require_matches(self, paths: list[Path]) -> None:
        self.note(paths)
        if self._unused:
            known = ", ".join(as_typed(path) or "the root" for path in paths[:_SHOWN_PATHS])
            known += ", ..." if len(paths) > _SHOWN_PATHS else ""
            raise Fault(
                f"has nothing at {brief(next(iter(self._unused)))}, which {self._name}= names",
                f"Its paths are {known or 'none'}. Write a key that has a dot in it as a tuple.",
            )


def _spellings(path: Path) -> list[Hashable]:
    """The keys of an option that name exactly this path."""
    spellings: list[Hashable] = []
    words = [str(step) if isinstance(step, (str, int)) else "." for step in path]
    if path and not any("." in word for word in words):
        spellings.append(".".join(words))
    if len(path) == 1 and not isinstance(path[0], (str, tuple)):
        spellings.append(path[0])
    return [*spellings, path]
