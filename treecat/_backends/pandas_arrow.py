"""pandas columns with an ArrowDtype. Arrow's backend does for them what pandas cannot."""

from collections.abc import Collection
from typing import Any

import pandas as pd

from .._backend import RowNumbers
from .registry import backend_named


def is_arrow(dtype: Any) -> bool:
    return isinstance(dtype, pd.ArrowDtype)


def to_arrow(column: Any) -> Any:
    return getattr(column, "array", column).__arrow_array__()


def common_dtype(found: Collection[Any], exact_integers: bool) -> Any:
    types = [dtype.pyarrow_dtype for dtype in found]
    common = backend_named("pyarrow").common_dtype(types, None, exact_integers)
    return None if common is None else pd.ArrowDtype(common)


def cast(column: Any, dtype: Any) -> Any:
    import pyarrow

    from . import arrow

    values = to_arrow(column) if is_arrow(column.dtype) else pyarrow.array(column, from_pandas=True)
    return _with_arrow(column, arrow.cast(values, dtype.pyarrow_dtype))


def _with_arrow(column: Any, values: Any) -> Any:
    return with_values(column, pd.arrays.ArrowExtensionArray(values))


def with_values(column: Any, values: Any, labels: Any = None) -> Any:
    """A Series, an index or an array, as `column` is. A Series keeps its labels by default."""
    if isinstance(column, pd.Series):
        labels = column.index if labels is None else labels
        return pd.Series(values, labels, values.dtype, copy=False).__finalize__(column)
    if isinstance(column, pd.Index):
        return pd.Index(values, values.dtype, name=column.name)
    return values


def take(leaf: Any, rows: RowNumbers) -> Any:
    """`leaf.take`, also for Arrow's views and run-end encoding."""
    try:
        return leaf.take(rows)
    except NotImplementedError:
        pass
    if isinstance(leaf, pd.DataFrame):
        numbered = leaf.reset_index(drop=True)
        columns = [take(column, rows).reset_index(drop=True) for _, column in numbered.items()]
        frame = pd.DataFrame(dict(enumerate(columns)), range(len(rows)))
        frame.columns, frame.index = leaf.columns, take(leaf.index, rows)
        return frame.__finalize__(leaf)
    if isinstance(leaf, pd.Series):
        return with_values(leaf, take(leaf.array, rows), take(leaf.index, rows))
    return _with_arrow(leaf, backend_named("pyarrow").take(to_arrow(leaf), rows, 0))


def with_own_buffers(fresh: Any) -> Any:
    """Finishes a copy or a join. pandas shares Arrow's buffers, which may be a NumPy array's."""
    if isinstance(fresh, (pd.DataFrame, pd.Series)) and is_arrow(fresh.index.dtype):
        fresh.index = with_own_buffers(fresh.index)
    if isinstance(fresh, pd.DataFrame):
        for position, dtype in enumerate(fresh.dtypes.tolist()):
            if is_arrow(dtype):
                fresh.isetitem(position, with_own_buffers(fresh.iloc[:, position].array))
    elif is_arrow(fresh.dtype):
        return _with_arrow(fresh, backend_named("pyarrow").copy(to_arrow(fresh)))
    return fresh
