"""Leaves that their own library joins: what they share, and those that users register."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from .._errors import Fault
from .kind import Cuts, Join, Kind

Schema = Mapping[Hashable, Any]


class TableKind(Kind):
    """A leaf with rows and, perhaps, named columns. The checks go by its schema."""

    def length(self, leaf: Any, dim: int) -> int:
        self.require_first_dim(leaf, dim)
        return len(leaf)

    def require_first_dim(self, leaf: Any, dim: int) -> None:
        if dim != 0:
            remedy = "Convert it to an array, or use dim=0."
            raise Fault(f"is {self.noun(leaf)}, which has rows only along dim=0", remedy)

    def family(self, leaf: Any) -> object:
        """Leaves are joined only if they agree on this."""
        return type(leaf)

    def schema(self, leaf: Any, dim: int) -> Schema:
        """Each column's dtype."""
        return {}

    def common_dtype(self, found: Collection[Any]) -> Any:
        """The dtype that holds every value of several different ones, or None."""
        return None

    def as_batch(self, sample: Any, join: Join) -> Any:
        """A single sample as a batch of one, or None if samples are kept in a list."""
        return None

    def concat(self, pieces: Sequence[Any], schema: Schema, join: Join) -> Any:
        """Joins checked pieces. `schema` gives the result's columns in order."""
        raise NotImplementedError


class Registered(TableKind):
    """A type from `register_leaf`."""

    def __init__(
        self,
        cls: type,
        cat: Callable[[list[Any]], Any],
        take: Callable[[Any, Any], Any],
        length: Callable[[Any], int],
    ) -> None:
        self.library = cls.__module__.partition(".")[0]
        self._cat, self._take, self._length = cat, take, length

    def length(self, leaf: Any, dim: int) -> int:
        self.require_first_dim(leaf, dim)
        return self._length(leaf)

    def family(self, leaf: Any) -> object:
        return self

    def take(self, leaf: Any, index: Any, dim: int) -> Any:
        return self._take(leaf, index)

    def row(self, leaf: Any, position: int, dim: int) -> Any:
        rows = self._take(leaf, slice(position, position + 1))
        return rows[0] if hasattr(rows, "__getitem__") else rows

    def extract(self, leaf: Any, part: Any, cuts: Cuts) -> Any:
        if cuts.copy and isinstance(part, slice):  # the user's `take` may give a view of a slice
            part = np.arange(part.start, part.stop)
        return self._take(leaf, part)

    def concat(self, pieces: Sequence[Any], schema: Schema, join: Join) -> Any:
        return self._cat(list(pieces))


class Refused(TableKind):
    """A type whose parts look like rows but are not."""

    def __init__(self, library: str, remedy: str) -> None:
        self.library = library
        self._remedy = remedy

    def length(self, leaf: Any, dim: int) -> int:
        raise Fault(f"is {self.noun(leaf)}, which cannot be cut or joined by rows", self._remedy)

    def to_device(self, leaf: Any, device: Any) -> Any:
        return leaf.to(device)
