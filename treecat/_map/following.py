"""Notices an output that holds what the step computed for its batch's padding."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._array import ArrayBackend
from .._backend import LeafOptions, RowNumbers
from .._backends.numpy import NUMPY
from .._backends.python import IMMUTABLE, ROWS
from .._backends.registry import backend_for
from .._cut.pad import Extent, Extents
from .._dtypes import can_represent
from .._errors import Fault, Path
from .._tree.options import DEFAULTS
from .._tree.schema import flatten

_CONVINCING_WIDTHS = 3  # two may differ by as much as their batches' do by chance


class Link(NamedTuple):
    """That an output's size along an axis is the width of a padded leaf, plus a constant."""

    axis: int | Path  # or the path to lists within the output's rows
    source: Path
    excess: int


class Evidence(NamedTuple):
    widths: frozenset[int] = frozenset()  # that the batches have had
    holds_padding: bool = False  # other than the fill, on the join's side


Links = Mapping[Link, Evidence]


def links_after(
    links: Links | None, leaf: Any, extents: Extents, options: LeafOptions
) -> Links | None:
    """Those that one more batch bears out too. None until a batch has shown any."""
    sizes = _sizes(leaf, options)
    if sizes is None:
        return links
    found = {}
    for axis, size in sizes.items():
        margins = None
        for source, extent in extents.items():
            link = Link(axis, source, size - extent.width)
            if links is not None and link not in links:
                continue
            widths, holds_padding = Evidence() if links is None else links[link]
            if not holds_padding and (extent.lengths < extent.width).any():
                margins = _margins(leaf, axis, options) if margins is None else margins
                holds_padding = extent.side != options.side or not _cover(margins, extent, size)
            found[link] = Evidence(widths | {extent.width}, holds_padding)
    return found


def merged(parts: Iterable[Links | None]) -> Links:
    """From ranks that have each seen other batches."""
    first, *others = [links for links in parts if links is not None] or [{}]
    found = {}
    for link in first:
        if all(link in links for links in others):
            each = [links[link] for links in (first, *others)]
            widths = frozenset().union(*(evidence.widths for evidence in each))
            found[link] = Evidence(widths, any(evidence.holds_padding for evidence in each))
    return found


def require_no_padding(links: Links, can_be_joined: bool, is_final: bool) -> None:
    """`can_be_joined` is False for arrays without a fill, which fail at their second width."""
    for axis in {link.axis for link, evidence in links.items() if len(evidence.widths) > 1}:
        own = {link: each for link, each in links.items() if link.axis == axis}
        exact = {link: each for link, each in own.items() if not link.excess}
        seen = (exact or own).values()
        is_sure = exact or is_final or all(len(each.widths) >= _CONVINCING_WIDTHS for each in seen)
        if not can_be_joined or (is_sure and all(each.holds_padding for each in seen)):
            raise _fault(bool(exact), can_be_joined, isinstance(axis, tuple))


def _fault(is_exact: bool, can_be_joined: bool, is_within_rows: bool) -> Fault:
    remedy = "Pass trim=[<path>] to cut each row to its own length."
    if is_within_rows:
        remedy = "Return the values for each token as an output of their own, and name it in trim=."
    elif not is_exact:
        remedy = (
            "Leave the padded part out, or return an entry for each token and pass trim=[<path>]."
        )
    remedy += f" To keep those values, pass trim=[]{'' if can_be_joined else ' and pad='}."
    problem = "has a width that follows its batch's, so it holds what was computed for the padding"
    return Fault(problem, remedy)


def holds_lists(leaf: Any) -> bool:
    """Whether its rows are not those of an array, and so are never padded to one length."""
    backend = backend_for(type(leaf))
    is_of_objects = backend is NUMPY and leaf.dtype == object and leaf.ndim == 1
    return backend is None or not backend.stacks or is_of_objects


def _sizes(leaf: Any, options: LeafOptions) -> dict[Any, int] | None:
    """Along each axis but that of the rows. None if the leaf has no rows to tell."""
    backend = backend_for(type(leaf))
    if not (isinstance(leaf, Sequence) if backend is None else backend.has_rows):
        return {}  # the join will explain it
    if holds_lists(leaf):
        return _list_sizes(leaf) if (backend or ROWS).length(leaf, 0) else None
    if not isinstance(backend, ArrayBackend) or backend.traits(leaf, options).form != "dense":
        return {}
    shape = tuple(leaf.shape)
    if len(shape) < 2:
        return None if shape == (0,) else {}
    rows_axis = options.axis % len(shape)
    return (
        {at: size for at, size in enumerate(shape) if at != rows_axis} if shape[rows_axis] else None
    )


def _list_sizes(leaf: Any) -> dict[Any, int]:
    """The lengths that the lists of all its rows have, in records and tables too."""
    backend = backend_for(type(leaf)) or ROWS
    if (columns := backend.columns(leaf)) is not None:
        each = {name: _list_sizes(column) for name, column in columns.items()}
        return {(name, at): size for name, sizes in each.items() for at, size in sizes.items()}
    sizes = _lengths_within(backend.take(leaf, 0, 0)) if not backend.is_handle else {}
    for row in backend.unstack(leaf, 0) if sizes else ():
        sizes = dict(sizes.items() & _lengths_within(row).items())
        if not sizes:
            break
    return sizes


def _lengths_within(row: Any) -> dict[Any, int]:
    """Its own at 1, as the axis of an array would be, and those of its parts by their paths."""
    found: dict[Any, int] = {}
    if type(row) not in IMMUTABLE:
        schema, parts = flatten(row, DEFAULTS, "cut")
        for path, backend, part in zip(schema.paths(), schema.backends, parts):
            if backend.has_rows and not backend.is_handle and getattr(part, "ndim", 1):
                found[path or 1] = backend.length(part, 0) or 0
    return found


def _margins(leaf: Any, axis: Any, options: LeafOptions) -> RowNumbers:
    """For each row, how many entries at the join's side hold nothing but the fill."""
    if holds_lists(leaf):
        return np.zeros(len(leaf), np.int64)
    backend: Any = backend_for(type(leaf))
    rows_axis, fill = options.axis % leaf.ndim, options.fill
    if fill is None or not can_represent(leaf.dtype, fill) or backend.is_traced(leaf):
        return np.zeros(leaf.shape[rows_axis], np.int64)
    if backend.compiles_each_shape:
        backend, leaf = NUMPY, backend.to_numpy(leaf)
    is_fill = leaf != leaf if fill != fill else leaf == backend.full((), fill, leaf)
    is_fill = np.moveaxis(np.asarray(backend.to_numpy(is_fill)), (rows_axis, axis), (0, 1))
    is_fill = is_fill.all(tuple(range(2, is_fill.ndim)))
    from_edge = is_fill if options.side == "left" else is_fill[:, ::-1]
    return np.logical_and.accumulate(from_edge, 1).sum(1)


def _cover(margins: RowNumbers, extent: Extent, size: int) -> bool:
    padding = np.minimum(extent.width - extent.lengths, size)
    if len(margins) != len(padding):  # rows were filtered or multiplied, so any may be any
        count = min(len(margins), len(padding))
        margins, padding = np.sort(margins)[-count:], np.sort(padding)[:count]
    return bool((margins >= padding).all())
