"""The protocol of leaves. The core plans, and a backend supplies one library's primitives.

A method that cannot give the right result raises Fault.
"""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from ._errors import Fault, Path

RowNumbers = npt.NDArray[np.int64]
Shape = tuple[int, ...]
Dtypes = Mapping[Hashable, Any]  # by column. The key is None for a leaf that is one column.
CopyValues = Callable[[list[Any]], list[Any]]
NOTHING: Mapping[Any, Any] = {}
BLANK = np.array([np.nan])


class Objection(NamedTuple):
    """Why a leaf's fill must not be used, should the leaf need padding."""

    problem: str
    remedy: str
    spares_integers: bool = False


class LeafOptions(NamedTuple):
    """The options of a call, as they apply to one path."""

    axis: Any = 0  # a number, or a name for a backend that has them
    fill: Any = None
    side: str = "right"
    keeps_lists: bool = False  # whether lists="rows" covers the path
    stack: bool = False  # whether pieces are joined along a new axis
    is_fill_its_own: bool = False  # whether `pad` names exactly this path
    objection: Objection | None = None
    infers_categories: bool = False  # whether each piece may have taken them from its own values


class Summary(NamedTuple):
    """What `describe` and errors show of a leaf."""

    noun: str
    dtype: str = ""
    shape: Shape | None = None
    device: str = ""  # as `device=` takes it
    nbytes: int | None = None


class Traits(NamedTuple):
    """What the pieces of a join are compared by."""

    form: str  # such as "dense" or "a pandas Series"
    device: Any = None  # None for a leaf that goes wherever it is needed
    dtypes: Dtypes = NOTHING
    metadata: Mapping[str, Any] = NOTHING  # what the result has only once, such as attributes


class Ragged(NamedTuple):
    """Rows of different lengths, back to back."""

    values: Any  # a NumPy array
    lengths: RowNumbers
    library: str = "numpy"  # in which padded batches are wanted
    inner: tuple[RowNumbers, ...] = ()  # for lists of lists: the lengths at each further depth


class SameInAllRows(NamedTuple):
    value: Any


# Rows in no library's own form. An array has them along its first axis, and a dict by column.
type RowValues = npt.NDArray[Any] | list[Any] | Ragged | SameInAllRows | dict[Any, RowValues]


def unique_names(names: Iterable[Hashable]) -> Iterator[Hashable]:
    """For a table's columns. A name that is repeated gets a number."""
    seen: Counter[Hashable] = Counter()
    for name in names:
        yield (name, seen[name]) if seen[name] else name
        seen[name] += 1


class Numbering(IntEnum):
    """How surely a table's labels count its rows from 0, and are no labels of the data's."""

    NO = 0
    BY_VALUE = 1
    BY_DEFAULT = 2  # its library gave it these for want of others


class Encoded(NamedTuple):
    """Bytes in a library's own file format."""

    data: Any
    suffix: str


class RandomSource(NamedTuple):
    """A random generator, or something else that an order of rows depends on."""

    get_state: Callable[[], Any]
    set_state: Callable[[Any], object]  # also takes a state that has been through JSON
    permutation: Callable[[int], RowNumbers] | None = None
    library: str = ""
    is_global: bool = False


@dataclass
class ReadRequest:
    """What the readers of one pass have in common."""

    order: RowNumbers | None  # None for the data's own order
    rows: int  # how many will be read
    copy: bool
    copy_values: CopyValues
    spare_bytes: int  # what may still be spent on copies that are faster to cut
    cache: dict[Hashable, Any] = field(default_factory=dict)  # such as the order on a device


class Backend:
    """One library's leaves. The defaults suit a table: it has rows along its first axis only."""

    library = "python"
    has_rows = True  # False if no leaf of this backend has
    stacks = False  # whether `concat` can add an axis. If not, `stack` lists the samples.
    is_handle = False  # whether copying a leaf might read a whole file
    has_devices = False
    has_named_axes = False
    is_thread_safe = True  # whether a prefetching thread may make its leaves
    is_stored_as_container = False  # whether a rule for containers takes it apart for a file
    gives_trees = False  # whether `take` gives a container, whose lists `pad=` may be meant for

    def summary(self, leaf: Any) -> Summary:
        name = type(leaf).__name__
        return Summary(f"a {name}", name, (self.length(leaf, 0) or 0,))

    def length(self, leaf: Any, axis: int) -> int | None:
        """The number of rows, or None for a leaf without rows."""
        if axis != 0:
            problem = f"is {self.summary(leaf).noun}, which has rows only along dim=0"
            raise Fault(problem, "Convert it to an array, or give it its own dim={<path>: 0}.")
        return len(leaf)

    def take(self, leaf: Any, index: Any, axis: int) -> Any:
        """One row for an int, a view for a slice where the library has views, else a copy.

        A leaf without rows is passed on.
        """
        raise NotImplementedError

    def copy(self, leaf: Any) -> Any:
        """An equal leaf that shares no buffer with this one, and keeps no larger one alive."""
        return self.take(leaf, np.arange(self.length(leaf, 0) or 0), 0)

    def traits(self, leaf: Any, options: LeafOptions) -> Traits:
        return Traits(f"a {type(leaf).__name__}")

    def common_dtype(self, found: Collection[Any], like: Any, exact_integers: bool = False) -> Any:
        """The dtype that holds every value of several different ones, or None."""
        return None

    def concat(self, pieces: Sequence[Any], options: LeafOptions, dtypes: Dtypes) -> Any:
        """A copy of checked pieces, joined. `dtypes` has the result's columns in order."""
        raise NotImplementedError

    def to_device(self, leaf: Any, device: Any) -> Any:
        return leaf

    def require_storable(self, leaf: Any) -> None:
        """Refuses a leaf of which a file would lose something."""

    def require_local(self, leaf: Any) -> None:
        """Before ranks take different rows: refuses a leaf of which each holds only a part."""

    def encode(self, leaf: Any) -> Any:
        """The leaf as a tree of values that have a stored form, or NotImplemented."""
        return NotImplemented

    def decode(self, parts: Any) -> Any:
        raise NotImplementedError

    def identity(self, leaf: Any) -> Any:
        """The parts by which a job of 0.2 knew its data. They must stay as they are."""
        return self.encode(leaf)

    def row_values(self, leaf: Any, axis: Any) -> RowValues:
        """What the rows hold, whatever the layout, the metadata or the library's version."""
        return list(self.unstack(leaf, axis))

    def is_restored(self, leaf: Any, decoded: Any) -> bool:
        """Whether `decode` gave the leaf back. If not, it is stored in another way."""
        return type(decoded) is type(leaf) and self.summary(decoded)[:3] == self.summary(leaf)[:3]

    # Optional hooks

    def try_concat(self, pieces: Sequence[Any], options: LeafOptions) -> Any:
        """The result of one native call that checks the pieces itself, or else None."""
        return None

    def reader(self, leaf: Any, axis: int, request: ReadRequest) -> Reader:
        return Reader(self, leaf, axis, request)

    def reordered(self, leaf: Any, order: RowNumbers, axis: int) -> Any:
        """`take`, for a result that must keep its type."""
        return self.take(leaf, order, axis)

    def unstack(self, leaf: Any, axis: int) -> Iterable[Any]:
        return [self.take(leaf, row, axis) for row in range(self.length(leaf, axis) or 0)]

    def map_objects(self, leaf: Any, change: CopyValues) -> Any:
        """Replaces the Python objects in a new leaf, which `take` and `copy` leave shared."""
        return leaf

    def without_categories(self, leaf: Any) -> tuple[Any, dict[int, Any]]:
        """The leaf with codes in each column that has more categories than rows, and those."""
        return leaf, {}

    def with_categories(self, leaf: Any, categories: Mapping[int, Any]) -> Any:
        raise NotImplementedError

    def ragged(self, leaf: Any) -> Ragged | list[Any] | None:
        """For `pad=`: rows that may differ in length, packed already or as a list."""
        return None

    def holds_lists(self, leaf: Any) -> bool:
        """For `pad=`: whether a table's column is one of lists. It does not read them."""
        return False

    def stored_sizes(self, leaf: Any) -> dict[Path, list[RowNumbers]] | None:
        """Of a handle's lists by their path, each row's size along each axis, if it knows them."""
        return None

    def padded(self, batch: Any, options: LeafOptions, least: int) -> Any:
        """For `pad=`: a batch of a leaf that describes the rows at its path, at least so wide."""
        return batch

    def as_array(self, leaf: Any, only_plain: bool = False) -> Any:
        """A table's column as a leaf whose batches are arrays. None if none could hold it.

        `only_plain` leaves out lists of a fixed size, and pandas' nullable dtypes.
        """
        return None

    def labels(self, leaf: Any, axis: Any) -> Any:
        """The rows' pandas Index, in a library that aligns by label. Or else None."""
        return None

    def are_labels(self, leaf: Any) -> bool:
        """Whether its library would take the leaf for labels, if it were an index."""
        return False

    def numbering(self, leaf: Any) -> Numbering:
        return Numbering.NO

    def renumbered(self, leaf: Any) -> Any:
        """The table with labels that count from 0."""
        return leaf

    def column_numbers(self, leaf: Any, name: Hashable) -> Any:
        """For dtypes that conflict: a column as a NumPy array, or None if it holds no numbers.

        A column of any dtype that holds only missing values is `BLANK`.
        """
        return np.asarray(leaf if name is None else leaf[name])

    def with_missing(self, dtype: Any, exact_integers: bool) -> Any:
        """The dtype of a column that has missing values too, or None if there is none."""
        return dtype

    def columns(self, leaf: Any) -> dict[Hashable, Any] | None:
        """A table's columns, each a leaf of this backend."""
        return None


class Reader:
    """Cuts one leaf during one pass. Positions count along the pass's order."""

    row_bytes = 0  # 0 to have each batch cut by itself, and not a block of them at once
    batches_per_block: int | None = None  # for batches that do not share their block's memory
    is_stored = False  # whether rows lie in chunks, so that many batches are loaded at once

    def __init__(self, backend: Backend, leaf: Any, axis: int, request: ReadRequest) -> None:
        self.backend, self.leaf, self.axis, self.request = backend, leaf, axis, request
        self.order = request.order
        self.is_thread_safe = backend.is_thread_safe

    def index(self, start: int, stop: int) -> Any:
        return slice(start, stop) if self.order is None else self.order[start:stop]

    def read(self, start: int, stop: int) -> Any:
        """The rows at these positions: a copy, unless the pass is in order and asks for views."""
        index = self.index(start, stop)
        if self.order is None and not self.request.copy:
            return self.backend.take(self.leaf, index, self.axis)
        return self.backend.map_objects(self.gather(index), self.request.copy_values)

    def gather(self, index: Any) -> Any:
        """`take`, with a copy for a slice too."""
        rows = np.arange(index.start, index.stop) if isinstance(index, slice) else index
        return self.backend.take(self.leaf, rows, self.axis)

    def load(self, start: int, stop: int) -> Any:
        """For a stored leaf: the rows at these positions, as a leaf that is quick to cut."""
        return self.backend.take(self.leaf, self.index(start, stop), self.axis)

    def batches(self, edges: range) -> Iterable[Any]:
        """Batches of one size from one read. For small ones, the call is most of the cost."""
        block, first = self.read(edges[0], edges[-1]), edges[0]
        take, axis = self.backend.take, self.axis
        return [take(block, slice(a - first, b - first), axis) for a, b in pairwise(edges)]
