"""The protocol that every kind of leaf follows, with the behaviour that most of them share."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain, pairwise, starmap
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from .._errors import Fault, Path

RowNumbers = npt.NDArray[np.int64]


class Join(NamedTuple):
    """The options of a join, as they apply to one path."""

    dim: int = 0
    fill: Any = None
    side: str = "right"
    device: Any = None
    path: Path = ()  # only if an option goes by path
    keeps_lists: bool = False  # whether the user asked for rows here
    owned: bool = False  # whether the pieces are copies that nobody else will see


class Summary(NamedTuple):
    """What `describe` shows of a leaf."""

    dtype: str = ""
    shape: tuple[int, ...] | None = None
    device: str = ""
    nbytes: int | None = None


class Selection:
    """Valid row numbers, which are sent once to each library and device that needs them."""

    def __init__(self, rows: RowNumbers) -> None:
        self.rows = rows
        self._sent: dict[Hashable, Any] = {}

    def beside(self, kind: "Kind", leaf: Any) -> Any:
        place = kind, kind.device(leaf)
        if place not in self._sent:
            self._sent[place] = kind.index(self.rows, leaf)
        return self._sent[place]


class Cuts(NamedTuple):
    """One pass over the data: positions `start` to `stop` of an order, in batches of `size`."""

    start: int
    stop: int
    size: int
    order: Selection | None  # None for the data's own order
    dim: int
    copy: bool
    device: Any
    background: bool  # whether a prefetching thread does the cutting
    block_bytes: int  # what one leaf may gather ahead
    spare: list[int]  # the bytes still to spend on copies in a faster layout, shared by all leaves

    def parts(self, kind: "Kind", leaf: Any, per_part: int = 1) -> Iterator[Any]:
        """Indices of `per_part` whole batches each. A short last batch has its own."""
        whole = self.stop - (self.stop - self.start) % self.size
        ends = (whole, self.stop) if whole < self.stop else (whole,)
        edges = chain(range(self.start, whole, self.size * per_part), ends)
        slices = starmap(slice, pairwise(edges))
        if self.order is None:
            return slices
        return map(self.order.beside(kind, leaf).__getitem__, slices)


class Kind:
    """What one library's leaves can do. A method that cannot give the right result raises Fault."""

    library = "python"

    def noun(self, leaf: Any) -> str:
        """The leaf in a message, without its data."""
        return f"a {type(leaf).__name__}"

    def summary(self, leaf: Any) -> Summary:
        return Summary(type(leaf).__name__, (self.length(leaf, 0) or 0,))

    def length(self, leaf: Any, dim: int) -> int | None:
        """The number of rows, or None for a leaf that is passed on whole."""
        raise NotImplementedError

    def whole(self, leaf: Any) -> Any:
        """What a batch gets of a leaf without rows."""
        return leaf

    def device(self, leaf: Any) -> Hashable:
        """Where the leaf is, or None if it goes wherever it is needed."""
        return None

    def device_name(self, leaf: Any) -> str | None:
        """Where the leaf is, as `device=` takes it, for a library that has devices."""
        return None

    def to_device(self, leaf: Any, device: Any) -> Any:
        return leaf

    def copy(self, leaf: Any) -> Any:
        """An equal leaf that shares nothing mutable and keeps no larger buffer alive."""
        return self.take(leaf, np.arange(self.length(leaf, 0) or 0), 0)

    def index(self, rows: RowNumbers, leaf: Any) -> Any:
        """`rows` in the form that `take` wants."""
        return rows

    def take(self, leaf: Any, index: Any, dim: int) -> Any:
        """A view for a slice, where the library has views, and a copy for row numbers."""
        raise NotImplementedError

    def take_traced(self, leaf: Any, index: Any, dim: int) -> Any:
        """`take` for an index whose values cannot be read, so that the library must check it."""
        remedy = "Inside a traced function, cut only that library's arrays."
        raise Fault(f"is {self.noun(leaf)}, which a traced index cannot cut", remedy)

    def row(self, leaf: Any, position: int, dim: int) -> Any:
        """One row, without the axis."""
        raise NotImplementedError

    def unstack(self, leaf: Any, dim: int) -> Iterable[Any]:
        return [self.row(leaf, position, dim) for position in range(self.length(leaf, dim) or 0)]

    def batches(self, leaf: Any, cuts: Cuts) -> Iterator[Any]:
        """The leaf's part of each batch, cut as late as speed allows."""
        batches = (self.extract(leaf, part, cuts) for part in cuts.parts(self, leaf))
        if cuts.device is None:
            return batches
        return (self.to_device(batch, cuts.device) for batch in batches)

    def extract(self, leaf: Any, part: Any, cuts: Cuts) -> Any:
        rows = self.take(leaf, part, cuts.dim)
        return self.copy(rows) if cuts.copy and cuts.order is None else rows

    def can_prefetch(self, leaf: Any) -> bool:
        """Whether another thread may cut the leaf ahead of time."""
        return True

    def try_cat(self, pieces: Sequence[Any], dim: int) -> Any:
        """The joined pieces if a quick native call proves them tidy, and otherwise None."""
        return None

    def try_stack(self, pieces: Sequence[Any], dim: int) -> Any:
        """As `try_cat`, along a new axis."""
        return None
