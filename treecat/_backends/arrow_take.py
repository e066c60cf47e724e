"""Arrow's `take`, also for the layouts that it has no kernel for: views and run-end encoding."""

from typing import Any

import numpy as np
import pyarrow as pa

from .._backend import RowNumbers
from .._errors import Fault

_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
_VIEW_BYTES = 16


def has_views(dtype: Any) -> bool:
    """Whether a slice, and a join of slices, would keep all of the array's text."""
    if isinstance(dtype, pa.BaseExtensionType):
        return has_views(dtype.storage_type)
    if dtype.num_fields:
        return any(has_views(dtype.field(position).type) for position in range(dtype.num_fields))
    return bool(pa.types.is_string_view(dtype) or pa.types.is_binary_view(dtype))


def take(leaf: Any, rows: RowNumbers) -> Any:
    """Rows of a table, a record batch or an array, in buffers of their own."""
    try:
        return leaf.take(rows)
    except pa.ArrowNotImplementedError:
        pass
    if isinstance(leaf, (pa.Table, pa.RecordBatch)):
        columns = [take(column, rows) for column in leaf.columns]
        return type(leaf).from_arrays(columns, schema=leaf.schema)
    if isinstance(leaf, pa.ChunkedArray):
        if not len(rows):
            return pa.chunked_array([], leaf.type)
        array = leaf.chunk(0) if leaf.num_chunks == 1 else leaf.combine_chunks()
        return pa.chunked_array([take(array, rows)])
    if isinstance(leaf, pa.ExtensionArray):
        return pa.ExtensionArray.from_storage(leaf.type, take(leaf.storage, rows))
    if isinstance(leaf, pa.RunEndEncodedArray):
        return _take_runs(leaf, rows)
    if isinstance(leaf, (pa.StringViewArray, pa.BinaryViewArray)):
        return _take_views(leaf, rows)
    return _take_nested(leaf, rows)


def _take_runs(array: Any, rows: RowNumbers) -> Any:
    run_ends = array.run_ends.to_numpy()
    if len(rows) > np.iinfo(run_ends.dtype).max:
        problem = f"has run ends of dtype {run_ends.dtype}, which cannot count {len(rows)} rows"
        raise Fault(problem, "Encode it with wider ones.")
    runs = np.searchsorted(run_ends, (rows + array.offset).astype(run_ends.dtype), "right")
    lasts = np.flatnonzero(np.diff(runs, append=-1))
    ends, values = (lasts + 1).astype(run_ends.dtype), take(array.values, runs[lasts])
    return pa.RunEndEncodedArray.from_arrays(ends, values, array.type)


def _take_views(array: Any, rows: RowNumbers) -> Any:
    validity, views, *data = array.buffers()
    as_bytes = pa.binary(_VIEW_BYTES)
    taken = pa.Array.from_buffers(as_bytes, len(array), [validity, views], offset=array.offset)
    sharing = pa.Array.from_buffers(array.type, len(rows), [*taken.take(rows).buffers(), *data])
    return sharing.cast(_VIEWS[array.type]).cast(array.type)


def _take_nested(array: Any, rows: RowNumbers) -> Any:
    dtype, buffers = array.type, [_validity(array, rows)]
    if isinstance(array, pa.StructArray):
        children = [take(array.field(position), rows) for position in range(dtype.num_fields)]
    elif isinstance(array, pa.FixedSizeListArray):
        starts = (rows + array.offset) * dtype.list_size
        children = [take(array.values, (starts[:, None] + np.arange(dtype.list_size)).ravel())]
    elif isinstance(array, (pa.ListArray, pa.LargeListArray)):  # a map is a list too
        offsets = array.offsets.to_numpy()
        starts, lengths = offsets[rows], offsets[rows + 1] - offsets[rows]
        ends = np.cumulative_sum(lengths, dtype=np.int64, include_initial=True)
        buffers.append(pa.array(ends, array.offsets.type).buffers()[1])
        inner = np.arange(ends[-1]) + np.repeat(starts - ends[:-1], lengths)
        children = [take(array.values, inner)]
    else:
        raise Fault(f"has the type {dtype!s:.100}, which Arrow cannot cut", "Cast it first.")
    return pa.Array.from_buffers(dtype, len(rows), buffers, children=children)


def _validity(array: Any, rows: RowNumbers) -> Any:
    bits = array.buffers()[0]
    if bits is None:
        return None
    is_valid = pa.Array.from_buffers(pa.bool_(), len(array), [None, bits], offset=array.offset)
    return is_valid.take(rows).buffers()[1]
