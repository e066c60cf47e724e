"""`pad=` and `widths=` when cutting: ragged rows become one array for each batch."""

from collections import deque
from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from .._backend import Backend, LeafOptions, RowNumbers
from .._backends.registry import backend_named
from .._errors import Fault, Path
from .._join.padded_rows import PaddedRows
from .._join.ragged import KEEP_LISTS
from .._join.user_rows import LEAVE_IT, can_be_padded, padded_rows, refuse_ragged
from .._lengths import are_equal, parts_within
from .._tree.options import DEFAULTS, Options
from .._tree.schema import flatten
from .columns import with_columns_apart
from .epoch import Epoch

BLOCK_ENTRIES = 2**20  # of the padded batches whose index is made at once
_ROW_ENTRIES = 64  # a row's own part of that index is as large as that of so many entries


class Extent(NamedTuple):
    """How one leaf of one batch was padded, along one axis."""

    lengths: RowNumbers
    width: int
    side: str


Extents = dict[tuple[Path, int], Extent]  # by the leaf's path, and the axis of its rows
ExtentLog = dict[int, deque[Extents]]  # for each leaf of the data, an entry for each batch


class Widths(NamedTuple):
    """`widths=`, with what has been measured for it."""

    allowed: RowNumbers  # ascending
    longest: RowNumbers  # each row's longest entry
    paths: frozenset[Path]  # of the leaves that are padded to these

    def fitting(self, lengths: Any) -> Any:
        places = np.searchsorted(self.allowed, lengths)
        if np.any(places == len(self.allowed)):
            problem = f"has a row of length {np.max(lengths)}, which none of the widths fits"
            raise Fault(problem, "Add a larger one to widths=, or truncate the rows.")
        return self.allowed[places]


class Padding(Backend):
    """The backend of one ragged leaf, which it holds. Rows come out padded."""

    def __init__(self, rows: PaddedRows) -> None:
        self.rows, self.library = rows, rows.library
        self.has_devices = backend_named(rows.library).has_devices
        self.is_thread_safe = rows.is_thread_safe

    @cached_property
    def _ragged_sizes(self) -> dict[int, RowNumbers]:
        """An axis of one size holds features, unless there is no other."""
        sizes = dict(enumerate(self.rows.sizes()))
        return {axis: each for axis, each in sizes.items() if not are_equal(each)} or sizes

    def extents(self, path: Path, rows: RowNumbers | slice, width: int) -> Extents:
        found = {}
        for axis, sizes in self._ragged_sizes.items():
            lengths = sizes[rows]
            size = int(lengths.max(initial=0)) if axis else width
            found[path, axis] = Extent(lengths, size, self.rows.options.side)
        return found

    def batches(self, epoch: Epoch, widths: RowNumbers) -> Iterator[Any]:
        rows, edges = epoch.all_rows(), epoch.edge_array() - epoch.edges[0]
        self.rows, sizes = self.rows.for_epochs(), np.diff(edges)
        return chain.from_iterable(
            self.rows.batches(rows[edges[part.start] : edges[part.stop]], sizes[part], widths[part])
            for part in parts_within(sizes * (widths + _ROW_ENTRIES), BLOCK_ENTRIES)
        )


def padding_for(backend: Backend, leaf: Any, options: LeafOptions) -> Padding | None:
    """None for a leaf without ragged rows of numbers."""
    rows = None if options.fill is None else backend.ragged(leaf)
    if rows is None:
        return None
    if isinstance(rows, list) and not can_be_padded(rows, options.fill):
        if options.is_fill_its_own or isinstance(options.fill, str):
            refuse_ragged(rows)
        return None
    try:
        return Padding(padded_rows(rows, options))
    except Fault as fault:
        if fault.index is not None:
            fault.problem, fault.index = f"{fault.problem} in row {fault.index}", None
            fault.remedy = f"{fault.remedy.replace(KEEP_LISTS, '')} {LEAVE_IT}".lstrip()
        fault.unlike = ""
        raise


class Shaping(NamedTuple):
    """What `pad`, `widths` and `to` do to the leaves of batches."""

    options: Options
    converts: bool
    widths: Widths | None = None

    def least_widths(self, epoch: Epoch) -> RowNumbers:
        """What each batch must fit, for `widths`."""
        if self.widths is None:
            return np.zeros(epoch.batch_count, np.int64)
        return epoch.largest(self.widths.longest)

    def widths_at(self, path: Path, longest: Any, least: Any) -> Any:
        """For batches whose rows at this path are no longer than `longest`."""
        if self.widths is None or path not in self.widths.paths:
            return longest
        return self.widths.fitting(np.maximum(longest, least))

    def shaped(self, batch: Any, least: int, path: Path, own: LeafOptions) -> tuple[Any, Extents]:
        """For a handle at this path, of which only a batch shows what it holds."""
        schema, leaves = flatten(batch, DEFAULTS, "cut")
        apart = with_columns_apart(schema, leaves, self.options, self.converts, path)
        if apart is not None:
            schema, leaves = flatten(apart, DEFAULTS, "cut")
        paths = [path + inner for inner in schema.paths()]
        extents: Extents = {}

        def padded(backend: Backend, leaf: Any, at: Path, options: LeafOptions) -> Any:
            padding = padding_for(backend, leaf, own if at == path else options)
            if padding is None:
                return leaf
            width = int(self.widths_at(at, padding.rows.lengths.max(initial=0), least))
            extents.update(padding.extents(at, slice(None), width))
            return padding.rows.all(width)

        by_leaf = schema.backends, leaves, paths, self.options.of_leaves(paths)
        return schema.structure.build(schema.map(padded, *by_leaf)), extents
