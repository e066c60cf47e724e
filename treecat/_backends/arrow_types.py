"""Which of Arrow's types hold numbers, and which one holds all values of several."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa

from .._dtypes import common_name

RAGGED_TYPES = (pa.ListType, pa.LargeListType, pa.ListViewType, pa.LargeListViewType)
LIST_TYPES = (*RAGGED_TYPES, pa.FixedSizeListType)
_TEXT_TYPES = {
    pa.large_string(): {pa.string(), pa.large_string(), pa.string_view()},
    pa.large_binary(): {pa.binary(), pa.large_binary(), pa.binary_view()},
}
_FLOAT_NAMES = {"halffloat": "float16", "float": "float32", "double": "float64"}


def is_number(dtype: Any) -> bool:
    types = pa.types
    return bool(types.is_integer(dtype) or types.is_floating(dtype) or types.is_boolean(dtype))


def common_type(found: Collection[Any], exact_integers: bool = False) -> Any:
    typed = {dtype for dtype in found if dtype != pa.null()} or {pa.null()}
    if len(typed) == 1:
        return typed.pop()
    for widest, alike in _TEXT_TYPES.items():
        if typed <= alike:
            return widest
    if all(type(dtype) in LIST_TYPES for dtype in typed):
        return _common_list_type(typed)
    if all(map(pa.types.is_struct, typed)):
        return _common_struct_type(typed)
    names = [_FLOAT_NAMES.get(str(dtype), str(dtype)) for dtype in typed]
    name = common_name(names, exact_integers=exact_integers)
    return name and pa.from_numpy_dtype(np.dtype(name))


def _common_list_type(typed: set[Any]) -> Any:
    inner = common_type([dtype.value_type for dtype in typed])
    sizes = {getattr(dtype, "list_size", -1) for dtype in typed}
    if inner is None or len(sizes) > 1:
        return None
    classes = set(map(type, typed))
    if classes <= {pa.ListType, pa.FixedSizeListType}:
        return pa.list_(inner, sizes.pop())
    return pa.large_list(inner) if classes <= {pa.ListType, pa.LargeListType} else None


def _common_struct_type(typed: set[Any]) -> Any:
    names, *others = {tuple(dtype.names) for dtype in typed}
    if others:
        return None
    fields = [common_type([dtype[at].type for dtype in typed]) for at in range(len(names))]
    return None if any(field is None for field in fields) else pa.struct(zip(names, fields))
