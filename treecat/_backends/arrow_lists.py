"""Arrow's lists of numbers, as NumPy arrays and lengths."""

from typing import Any

import numpy as np
import pyarrow as pa

from .._backend import RowNumbers
from .._lengths import are_equal, axis_sizes
from .arrow_types import LIST_TYPES, RAGGED_TYPES, is_number


def _stored_type(dtype: Any) -> Any:
    """The arrays of a Hugging Face data set are lists of lists under another name."""
    is_lists = isinstance(dtype, pa.ExtensionType) and type(dtype.storage_type) in RAGGED_TYPES
    return dtype.storage_type if is_lists else dtype


def _holds_numbers(dtype: Any, lists: tuple[type, ...]) -> bool:
    while type(dtype) in lists:
        dtype = dtype.value_type
    return is_number(dtype)


def is_ragged(dtype: Any) -> bool:
    """Whether it is lists of numbers, to any depth. Lists that are all empty have no type yet."""
    dtype = _stored_type(dtype)
    if type(dtype) not in RAGGED_TYPES:
        return False
    return dtype.value_type == pa.null() or _holds_numbers(dtype, LIST_TYPES)


def is_dense(column: Any) -> bool:
    """Whether its type is that of an array's rows, and none is missing."""
    return _holds_numbers(column.type, (pa.FixedSizeListType,)) and not column.null_count


def _as_lists(column: Any) -> Any:
    dtype = _stored_type(column.type)
    if dtype == column.type:
        return column
    return pa.chunked_array([chunk.storage for chunk in getattr(column, "chunks", [column])], dtype)


def _list_lengths(column: Any) -> RowNumbers:
    import pyarrow.compute as pc  # slow to import

    return np.asarray(pc.list_value_length(_as_lists(column)).fill_null(0)).astype(np.int64)


def list_sizes(column: Any) -> list[RowNumbers]:
    """Each row's size along each axis, up to the first that is ragged. It reads no number."""
    import pyarrow.compute as pc

    values, levels = _as_lists(column), [_list_lengths(column)]
    while are_equal(levels[-1]) and type(values.type.value_type) in LIST_TYPES:
        values = pc.list_flatten(values)
        levels.append(_list_lengths(values))
    return axis_sizes(levels)


def unnested(column: Any) -> tuple[Any, list[RowNumbers]] | None:
    """The numbers in lists, and the lengths at each depth. None if a value is missing."""
    import pyarrow.compute as pc

    values, levels = _as_lists(column), []
    while type(values.type) in LIST_TYPES and not values.null_count:
        levels.append(_list_lengths(values))
        values = pc.list_flatten(values)
    if values.null_count:
        return None
    return np.asarray(values) if values.type != pa.null() else np.zeros(0, np.int64), levels


def dense_values(column: Any) -> Any:
    """A chunked column of numbers, or of equally long lists of them, as an array. Or else None."""
    values, shape = (
        column.combine_chunks() if column.num_chunks != 1 else column.chunk(0),
        [len(column)],
    )
    while not values.null_count and isinstance(
        values, (pa.ListArray, pa.LargeListArray, pa.FixedSizeListArray)
    ):
        if not isinstance(values, pa.FixedSizeListArray):
            offsets = values.offsets.to_numpy()
            if (np.diff(offsets) != offsets[1] - offsets[0]).any() or offsets[1] == offsets[0]:
                return None
        flat = values.flatten()
        values, shape = flat, [*shape, len(flat) // len(values)]
    is_dense = is_number(values.type) and not values.null_count
    return values.to_numpy(zero_copy_only=False).reshape(shape) if is_dense else None
