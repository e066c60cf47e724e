"""pandas' objects apart from how they hold their values: as plain rows, and as bare codes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from .._backend import RowValues, unique_names
from .pandas_arrow import is_arrow, to_arrow, with_values
from .registry import backend_named


def row_values(leaf: Any) -> RowValues:
    if isinstance(leaf, pd.DataFrame):
        columns = (_column_values(column.array) for _, column in leaf.items())
        values = dict(zip(unique_names(leaf.columns.tolist()), columns))
        return {"labels": row_values(leaf.index), "values": values}
    if isinstance(leaf, pd.Series):
        return {"labels": row_values(leaf.index), "values": _column_values(leaf.array)}
    if isinstance(leaf, pd.MultiIndex):
        return {level: row_values(leaf.get_level_values(level)) for level in range(leaf.nlevels)}
    return _column_values(getattr(leaf, "array", leaf))


def _column_values(column: Any) -> RowValues:
    if is_arrow(column.dtype):
        return backend_named("pyarrow").row_values(to_arrow(column), 0)  # type: ignore[no-any-return]
    if isinstance(column, pd.Categorical) and len(column.categories):
        return _column_values(column.categories.array.take(column.codes, allow_fill=True))
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return {
            "utc": np.asarray(column.tz_convert(None)),
            "local": np.asarray(column.tz_localize(None)),
        }
    dtype = getattr(column.dtype, "numpy_dtype", column.dtype)
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        if dtype.kind not in "biu" or not column.isna().any():  # the others have NaN or NaT
            return np.asarray(column, dtype)
    values = np.array(column.astype(object))
    values[np.asarray(column.isna())] = None
    return values


def without_categories(leaf: Any) -> tuple[Any, dict[int, Any]]:
    is_frame = isinstance(leaf, pd.DataFrame)
    found = {
        position: dtype
        for position, dtype in enumerate(leaf.dtypes.tolist() if is_frame else [leaf.dtype])
        if isinstance(dtype, pd.CategoricalDtype) and len(dtype.categories) > len(leaf)
    }
    codes = {at: pd.Categorical(_column(leaf, at)).codes for at in found}
    return _with_columns(leaf, codes), found


def with_categories(leaf: Any, categories: Mapping[int, Any]) -> Any:
    columns = {
        at: pd.Categorical.from_codes(np.asarray(_column(leaf, at)), dtype=dtype)
        for at, dtype in categories.items()
    }
    return _with_columns(leaf, columns)


def _column(leaf: Any, position: int) -> Any:
    return leaf.iloc[:, position] if isinstance(leaf, pd.DataFrame) else leaf


def _with_columns(leaf: Any, columns: Mapping[int, Any]) -> Any:
    if not isinstance(leaf, pd.DataFrame):
        if columns and not isinstance(leaf, (pd.Series, pd.Index)):
            return pd.array(columns[0])
        return with_values(leaf, columns[0]) if columns else leaf
    leaf = leaf.copy(deep=False) if columns else leaf
    for position, values in columns.items():
        leaf.isetitem(position, values)
    return leaf
