"""`trim=`: cuts each row of an output to the length that it had before it was padded."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._array import ArrayBackend
from .._backend import LeafOptions, RowNumbers
from .._backends.numpy import NUMPY
from .._backends.registry import backend_for, noun
from .._backends.transformers import Encodings
from .._cut.pad import Extent, Extents
from .._errors import Fault, Path, brief, summary_of_paths
from .._join.plan import JoinPlan
from .._join.user_rows import is_row_of_entries
from .._lengths import stretches
from .._tree.options import ByPath, Paths, as_paths, spellings

Trim = Paths | Mapping[Any, Any]

_NAME_IT = (
    "Name only outputs that have an entry for each token, along the axis after their rows. "
    "Fill up one that is shifted by a token."
)


class Trimmed(NamedTuple):
    """One batch of an output, on its way to the result."""

    values: Any  # an array of all rows' entries, back to back along its first axis
    lengths: RowNumbers
    axis: int  # along which the output had its rows


def trim_option(trim: Trim) -> ByPath:
    """By path: True to trim, the path in the data to trim by, False to keep, and else None."""
    given = trim if isinstance(trim, Mapping) else as_paths("trim", trim)
    return ByPath("trim", given or (None if trim is None else False), None, lambda value: value)


def is_trimmed(value: Any) -> bool:
    return value is not None and value is not False


class Trimmer:
    """For one output. Of several padded leaves, it goes by those whose width it has always had."""

    def __init__(self, source: Any, options: LeafOptions, plan: JoinPlan) -> None:
        self._source, self._axis, self._plan = source, options.axis, plan
        self._candidates: list[tuple[Path, int]] | None = None

    def __call__(self, leaf: Any, extents: Extents, is_kept: bool) -> Any:
        """An array that is only checked gives the entries of just its first row."""
        backend = backend_for(type(leaf))
        if type(leaf) is Encodings:  # they would still have the padding
            return Encodings(None, None)
        if isinstance(leaf, (list, tuple)):
            return self._rows(leaf, extents)
        if (
            not isinstance(backend, ArrayBackend)
            or backend.traits(leaf, LeafOptions()).form != "dense"
        ):
            raise Fault(f"is {noun(leaf)}, and trim= cuts only dense arrays and lists", _NAME_IT)
        shape = tuple(leaf.shape)
        axis = self._axis % max(len(shape), 1)
        if axis + 1 >= len(shape):
            raise Fault(f"has shape {shape}, with no axis after its rows to trim", _NAME_IT)
        extent = self._extent(extents, lambda extent: extent.width == shape[axis + 1])
        if extent is None:
            raise self._unfit(f"has shape {shape}", extents)
        lengths = extent.lengths
        if not is_kept:
            leaf, extent = (
                backend.take(leaf, slice(0, 1), axis),
                extent._replace(lengths=lengths[:1]),
            )
        return Trimmed(self._entries(backend, leaf, axis, extent), lengths, axis)

    def _extent(self, extents: Extents, fits: Callable[[Extent], bool]) -> Extent | None:
        if self._candidates is None:
            self._candidates = [key for key in extents if self._is_meant(key[0])]
            if not self._candidates:
                what = "nothing" if self._source is True else f"nothing at {brief(self._source)}"
                remedy = f"Its padded paths are {summary_of_paths([path for path, _ in extents])}."
                raise Fault(f"is named in trim=, but {what} was padded in its batch", remedy)
        keys = [key for key in self._candidates if key in extents and fits(extents[key])]
        if not keys:
            return None
        first, *others = (extents[key] for key in keys)
        for other in others:
            is_padded = (first.lengths < first.width).any()
            if not np.array_equal(first.lengths, other.lengths) or (
                is_padded and first.side != other.side
            ):
                paths = summary_of_paths([path for path, _ in keys])
                raise Fault(
                    f"is as wide as {paths} of its batch, whose rows differ",
                    "Say which it follows, as in trim={<path>: its path in the data}.",
                )
        self._candidates = keys
        return first

    def _is_meant(self, path: Path) -> bool:
        starts = (path[:length] for length in range(len(path) + 1))
        return self._source is True or any(self._source in spellings(start) for start in starts)

    def _unfit(self, found: str, extents: Extents) -> Fault:
        widths = sorted({extents[key].width for key in self._candidates or () if key in extents})
        padded = " or ".join(map(str, widths[:5]))
        return Fault(f"{found}, but its batch was padded to a width of {padded}", _NAME_IT)

    def _rows(self, rows: Sequence[Any], extents: Extents) -> list[Any]:
        if not all(map(is_row_of_entries, rows)):
            raise Fault("has a row that is no list or array, which trim= cannot cut", _NAME_IT)
        found = np.array([len(row) for row in rows])
        extent = self._extent(
            extents, lambda e: bool((found == e.width).all()) or np.array_equal(found, e.lengths)
        )
        if extent is None:
            raise self._unfit(f"has rows of up to {found.max()} entries", extents)
        starts = (found - extent.lengths) * (extent.side == "left")
        spans = zip(starts.tolist(), (starts + extent.lengths).tolist())
        return [row[start:stop] for row, (start, stop) in zip(rows, spans)]

    def _entries(self, backend: ArrayBackend, array: Any, axis: int, extent: Extent) -> Any:
        if self._plan.device is not None:
            array = backend.to_device(array, self._plan.device)
        lengths, width = extent.lengths, extent.width
        starts = np.arange(len(lengths)) * width + (width - lengths) * (extent.side == "left")

        def gathered(backend: ArrayBackend, array: Any) -> Any:
            xp = backend.namespace(array)
            rows = xp.moveaxis(array, (axis, axis + 1), (0, 1)) if axis else array
            flat = xp.reshape(rows, (len(lengths) * width, *rows.shape[2:]))
            return backend.take(flat, stretches(starts, lengths), 0)

        host = backend.to_host(array, force=True) if backend.compiles_each_shape else None
        if host is None:
            return gathered(backend, array)
        values = backend.from_host(gathered(NUMPY, host[0]), *host[1:])
        if self._plan.directory is not None or backend.to_host(array) is not None:
            return values
        return backend.to_device(values, backend.summary(array).device.split(",")[0])
