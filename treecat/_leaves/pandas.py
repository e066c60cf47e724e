"""pandas DataFrames, Series, indexes and extension arrays, always by position."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from .._errors import Fault
from .dtypes import common_name
from .kind import Cuts, Join, Summary
from .table import Schema, TableKind

_FAMILIES = (pd.DataFrame, pd.Series, pd.Index, pd.api.extensions.ExtensionArray)


def _common_categories(found: Collection[Any]) -> Any:
    if any(dtype.ordered for dtype in found):
        return None
    categories = [dtype.categories for dtype in found if len(dtype.categories)]
    if len({index.dtype for index in categories}) != 1:
        return None
    return pd.CategoricalDtype(categories[0].append(categories[1:]).unique())


class Pandas(TableKind):
    library = "pandas"

    def noun(self, leaf: Any) -> str:
        return f"a pandas {type(leaf).__name__}"  # Polars has the same names

    def summary(self, leaf: Any) -> Summary:
        if isinstance(leaf, pd.DataFrame):
            return Summary("DataFrame", leaf.shape, "cpu", int(leaf.memory_usage().sum()))
        return Summary(str(leaf.dtype), leaf.shape, "cpu", leaf.nbytes)

    def family(self, leaf: Any) -> object:
        return next(family for family in _FAMILIES if isinstance(leaf, family))

    def copy(self, leaf: Any) -> Any:
        return (
            leaf.take(np.arange(len(leaf))) if self.family(leaf) in _FAMILIES[2:] else leaf.copy()
        )

    def take(self, leaf: Any, index: Any, dim: int) -> Any:
        return getattr(leaf, "iloc", leaf)[index] if isinstance(index, slice) else leaf.take(index)

    def row(self, leaf: Any, position: int, dim: int) -> Any:
        if isinstance(leaf, pd.DataFrame) and len(set(leaf.dtypes)) > 1:
            # pandas would cast the row to one numeric dtype, and round large integers.
            return leaf.iloc[position : position + 1].astype(object).iloc[0]
        return getattr(leaf, "iloc", leaf)[position]

    def batches(self, leaf: Any, cuts: Cuts) -> Iterator[Any]:
        # Slicing costs a fraction of gathering, so gather many batches and slice them apart.
        row_bytes = 8 * (leaf.shape[1] + 1 if leaf.ndim == 2 else 2)
        for part in cuts.parts(self, leaf, max(cuts.block_bytes // (row_bytes * cuts.size), 1)):
            block = self.extract(leaf, part, cuts)
            rows = getattr(block, "iloc", block)
            for start in range(0, len(block), cuts.size):
                yield rows[start : start + cuts.size]

    def schema(self, leaf: Any, dim: int) -> Schema:
        if not isinstance(leaf, pd.DataFrame):
            return {None: leaf.dtype}
        if not leaf.columns.is_unique:
            raise Fault("has two columns of one name", "Rename one: columns are matched by name.")
        return dict(zip(leaf.columns.tolist(), leaf.dtypes.tolist(), strict=True))

    def common_dtype(self, found: Collection[Any]) -> Any:
        if all(isinstance(dtype, pd.CategoricalDtype) for dtype in found):
            return _common_categories(found)
        if all(map(pd.api.types.is_string_dtype, found)):  # object counts as one
            return pd.concat([pd.Series([], dtype=dtype) for dtype in found]).dtype
        name = common_name([getattr(dtype, "numpy_dtype", dtype).name for dtype in found])
        if name is None or all(isinstance(dtype, np.dtype) for dtype in found):
            return name and np.dtype(name)
        return pd.array(np.empty(0, name)).dtype  # the nullable one

    def concat(self, pieces: Sequence[Any], schema: Schema, join: Join) -> Any:
        pieces = [piece for piece in pieces if len(piece)] or pieces[:1]
        first = pieces[0]
        if isinstance(first, pd.DataFrame):
            frames = [p if self.schema(p, 0) == schema else p.astype(schema) for p in pieces]
            joined = pd.concat(frames, sort=False)
            joined = joined if joined.columns.tolist() == list(schema) else joined[list(schema)]
        else:
            pieces = [p if p.dtype == schema[None] else p.astype(schema[None]) for p in pieces]
            if isinstance(first, pd.Index):
                joined = pieces[0].append(pieces[1:])
            elif isinstance(first, pd.Series):
                joined = pd.concat(pieces)
            else:
                joined = pd.concat(map(pd.Series, pieces)).array
        return joined.copy() if len(pieces) == 1 else joined


KIND = Pandas()
