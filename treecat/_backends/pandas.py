"""pandas DataFrames, Series, indexes and extension arrays, always by position."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._backend import (
    BLANK,
    Backend,
    CopyValues,
    Dtypes,
    LeafOptions,
    Numbering,
    Ragged,
    Reader,
    ReadRequest,
    RowValues,
    Summary,
    Traits,
)
from .._dtypes import NUMPY_DTYPES, common_name
from .._errors import Fault
from . import pandas_arrow, pandas_files, pandas_values
from .numpy import NUMPY
from .pandas_arrow import is_arrow, to_arrow, with_own_buffers, with_values
from .registry import backend_named

_CLASSES = (pd.DataFrame, pd.Series, pd.Index, pd.api.extensions.ExtensionArray)
_LABELLED = (pd.DataFrame, pd.Series)
_OBJECT = np.dtype(object)


class _Categories(NamedTuple):
    """Any unordered categorical. Comparing the categories piece by piece would be quadratic."""

    dtype: Any  # of the categories. None if there are none.

    def __str__(self) -> str:
        return f"category of {self.dtype}"


def _comparable(dtype: Any) -> Any:
    if isinstance(dtype, pd.CategoricalDtype) and not dtype.ordered:
        return _Categories(dtype.categories.dtype if len(dtype.categories) else None)
    return dtype


def _dtypes(leaf: Any) -> dict[Hashable, Any]:
    if not isinstance(leaf, pd.DataFrame):
        return {None: leaf.dtype}
    if not leaf.columns.is_unique:
        raise Fault("has two columns of one name", "Rename one: columns are matched by name.")
    return dict(zip(leaf.columns.tolist(), leaf.dtypes.tolist(), strict=True))


def _all_categories(found: Iterable[Any], are_inferred: bool) -> Any:
    """pandas sorts the categories that it infers, and so it would for all pieces at once."""
    distinct = {id(dtype): dtype for dtype in found if isinstance(dtype, pd.CategoricalDtype)}
    indexes = [dtype.categories for dtype in distinct.values()]
    first, *others = [index for index in indexes if len(index)] or indexes
    union = first.append(others).unique()
    if are_inferred and all(index.is_monotonic_increasing for index in indexes):
        with suppress(TypeError):
            union = union.sort_values()
    return pd.CategoricalDtype(union)


def _codes(column: Any, dtype: Any) -> Any:
    """The column's codes among all categories, in a time that does not grow with their number."""
    values = pd.Categorical(column)
    if len(values.categories) > len(values):
        found = values.categories.take(values.codes.clip(0))
        return np.where(values.codes < 0, -1, dtype.categories.get_indexer(found))
    return np.append(dtype.categories.get_indexer(values.categories), -1)[values.codes]


def _is_text(dtype: Any) -> bool:
    """Object counts as text."""
    try:
        return bool(pd.api.types.is_string_dtype(dtype))
    except NotImplementedError:  # one of Arrow's layouts that pandas does not know
        return False


def _is_blank(column: Any) -> bool:
    if column.dtype.kind == "f":  # Arrow's NaN is not missing to pandas
        return bool(np.isnan(column.to_numpy(float, na_value=np.nan)).all())
    return not isinstance(column, pd.MultiIndex) and bool(pd.isna(column).all())


def _cast(column: Any, dtype: Any) -> Any:
    if column.dtype == dtype:
        return column
    if is_arrow(dtype):
        return pandas_arrow.cast(column, dtype)
    if dtype == _OBJECT or not _is_blank(column):
        return column.astype(dtype)
    # astype would refuse some missing values, and make others the text "nan".
    return with_values(column, pd.array([], dtype).take([-1] * len(column), allow_fill=True))


def _with_dtypes(frame: Any, dtypes: Dtypes) -> Any:
    found = _dtypes(frame)
    if found != dtypes:
        frame = frame.copy(deep=False)
        for position, (name, dtype) in enumerate(found.items()):
            if dtype != dtypes[name]:
                frame.isetitem(position, _cast(frame.iloc[:, position], dtypes[name]))
    return frame


def _concat(pieces: Iterable[Any]) -> Any:
    return with_own_buffers(pd.concat(pieces, sort=False))


class Pandas(Backend):
    library = "pandas"

    def summary(self, leaf: Any) -> Summary:
        noun = f"a pandas {type(leaf).__name__}"  # Polars has the same names
        if isinstance(leaf, pd.DataFrame):
            return Summary(noun, "DataFrame", leaf.shape, "cpu", int(leaf.memory_usage().sum()))
        return Summary(noun, str(leaf.dtype), leaf.shape, "cpu", leaf.nbytes)

    def take(self, leaf: Any, index: Any, axis: int) -> Any:
        if not isinstance(index, (int, slice)):
            return pandas_arrow.take(leaf, index)
        if isinstance(index, int) and isinstance(leaf, pd.DataFrame) and len(set(leaf.dtypes)) > 1:
            # pandas would cast the row to one numeric dtype, and round large integers.
            return leaf.iloc[index : index + 1].astype(object).iloc[0]
        return getattr(leaf, "iloc", leaf)[index]

    def copy(self, leaf: Any) -> Any:
        if isinstance(leaf, pd.Index):
            return with_own_buffers(leaf.copy(deep=True))
        if not isinstance(leaf, _LABELLED):
            return super().copy(leaf)
        copy = leaf.copy()
        copy.index = leaf.index.copy(deep=True)
        return with_own_buffers(copy)

    def traits(self, leaf: Any, options: LeafOptions) -> Traits:
        cls = next(cls for cls in _CLASSES if isinstance(leaf, cls))
        dtypes = {name: _comparable(dtype) for name, dtype in _dtypes(leaf).items()}
        return Traits(f"a pandas {cls.__name__}", dtypes=dtypes)

    def common_dtype(self, found: Collection[Any], like: Any, exact_integers: bool = False) -> Any:
        if any(isinstance(dtype, _Categories) for dtype in found):
            typed = {dtype for dtype in found if dtype != _Categories(None)}
            return next((d for d in typed if isinstance(d, _Categories) and len(typed) == 1), None)
        if set(found) == {np.dtype(bool), _OBJECT}:  # how a blank among booleans is read
            return _OBJECT
        if all(map(is_arrow, found)):
            return pandas_arrow.common_dtype(found, exact_integers)
        if all(map(_is_text, found)):
            return pd.concat([pd.Series([], dtype=dtype) for dtype in found]).dtype
        names = [getattr(dtype, "numpy_dtype", dtype).name for dtype in found]
        name = common_name(names, exact_integers=exact_integers)
        if name is None or all(isinstance(dtype, np.dtype) for dtype in found):
            return name and np.dtype(name)
        return pd.array(np.empty(0, name)).dtype  # the nullable one

    def column_numbers(self, leaf: Any, name: Hashable) -> Any:
        column = leaf if name is None else leaf[name]
        if _is_blank(column):
            return BLANK
        return np.asarray(column) if column.dtype.kind in "iuf" else None

    def with_missing(self, dtype: Any, exact_integers: bool) -> Any:
        if isinstance(dtype, (pd.SparseDtype, pd.IntervalDtype)) and dtype.subtype.kind in "biu":
            return None
        if not isinstance(dtype, np.dtype) or dtype.kind not in "biu":
            return dtype
        if dtype.kind == "b":
            return _OBJECT
        return self.common_dtype([dtype, np.dtype(float)], None, exact_integers)

    def concat(self, pieces: Sequence[Any], options: LeafOptions, dtypes: Dtypes) -> Any:
        first = pieces[0]
        if not isinstance(first, pd.DataFrame):
            return self._concat_columns(pieces, dtypes[None], options)
        categorical = [name for name, dtype in dtypes.items() if isinstance(dtype, _Categories)]
        plain = {name: dtype for name, dtype in dtypes.items() if name not in categorical}
        frames = [piece[list(plain)] for piece in pieces] if categorical else pieces
        frames = [_with_dtypes(frame, plain) for frame in frames]
        joined = _concat(frames) if len(frames) > 1 else self.copy(frames[0])
        for name in categorical:
            joined[name] = self._concat_columns(
                [piece[name].array for piece in pieces], dtypes[name], options
            )
        return joined if joined.columns.tolist() == list(dtypes) else joined[list(dtypes)].copy()

    def try_concat(self, pieces: Sequence[Any], options: LeafOptions) -> Any:
        """Asking a frame for its dtypes takes longer than joining it, so this asks once."""
        first = pieces[0]
        if (
            options.axis
            or options.stack
            or len(pieces) < 2
            or set(map(type, pieces)) != {pd.DataFrame}
        ):
            return None
        dtypes = first.dtypes.tolist()
        are_alike = first.columns.is_unique and all(
            len(piece) and piece.columns.equals(first.columns) and piece.dtypes.tolist() == dtypes
            for piece in pieces
        )
        return _concat(pieces) if are_alike else None

    def _concat_columns(self, pieces: Sequence[Any], dtype: Any, options: LeafOptions) -> Any:
        first = pieces[0]
        if isinstance(dtype, _Categories):
            dtype = _all_categories((piece.dtype for piece in pieces), options.infers_categories)
            codes = [_codes(piece, dtype) for piece in pieces]
            values = pd.Categorical.from_codes(np.concatenate(codes), dtype=dtype)
            if isinstance(first, pd.Series):
                index = first.index.append([piece.index for piece in pieces[1:]])
                return pd.Series(values, index.copy(deep=True), name=first.name)
            return pd.Index(values, name=first.name) if isinstance(first, pd.Index) else values
        pieces = [_cast(piece, dtype) for piece in pieces]
        if len(pieces) == 1:
            return self.copy(pieces[0])
        if isinstance(first, pd.Index):
            return with_own_buffers(pieces[0].append(pieces[1:]))
        joined = _concat(map(pd.Series, pieces))
        return joined if isinstance(first, pd.Series) else joined.array

    def encode(self, leaf: Any) -> Any:
        return pandas_files.encode(leaf)

    def decode(self, parts: Any) -> Any:
        return pandas_files.decode(parts)

    def identity(self, leaf: Any) -> Any:
        return pandas_files.values_of(leaf)

    def row_values(self, leaf: Any, axis: Any) -> RowValues:
        return pandas_values.row_values(leaf)

    def without_categories(self, leaf: Any) -> tuple[Any, dict[int, Any]]:
        return pandas_values.without_categories(leaf)

    def with_categories(self, leaf: Any, categories: Mapping[int, Any]) -> Any:
        return pandas_values.with_categories(leaf, categories)

    def is_restored(self, leaf: Any, decoded: Any) -> bool:
        return pandas_files.is_same(leaf, decoded)

    def reader(self, leaf: Any, axis: int, request: ReadRequest) -> Reader:
        return _PandasReader(self, leaf, axis, request)

    def map_objects(self, leaf: Any, change: CopyValues) -> Any:
        if isinstance(leaf, pd.DataFrame):
            for position, dtype in enumerate(leaf.dtypes.tolist()):
                if dtype == _OBJECT:
                    column = leaf.iloc[:, position]
                    if (changed := self.map_objects(column, change)) is not column:
                        leaf.isetitem(position, changed)  # an array's dtype would be inferred
        elif isinstance(leaf, pd.Series) and leaf.dtype == _OBJECT:
            values = leaf.tolist()
            if (changed := change(values)) is not values:
                return pd.Series(np.fromiter(changed, object), leaf.index, object, leaf.name)
        return leaf

    def ragged(self, leaf: Any) -> Ragged | list[Any] | None:
        if isinstance(leaf, pd.DataFrame):
            return None
        if is_arrow(leaf.dtype):
            return backend_named("pyarrow").ragged(to_arrow(leaf))  # type: ignore[no-any-return]
        return NUMPY.ragged(np.asarray(leaf)) if leaf.dtype == _OBJECT else None

    def holds_lists(self, leaf: Any) -> bool:
        if leaf.dtype.kind != "O" or not len(leaf):
            return False
        return bool(pd.api.types.is_list_like(leaf.iloc[leaf.notna().argmax()]))

    def as_array(self, leaf: Any, only_plain: bool = False) -> Any:
        is_nullable = not isinstance(leaf.dtype, np.dtype)
        if only_plain and is_nullable:
            return None
        if is_arrow(leaf.dtype):
            return backend_named("pyarrow").as_array(to_arrow(leaf))
        dtype = getattr(leaf.dtype, "numpy_dtype", leaf.dtype)
        if not isinstance(dtype, np.dtype) or dtype not in NUMPY_DTYPES.values():
            return None
        return None if is_nullable and pd.isna(leaf).any() else leaf.to_numpy(dtype)

    def columns(self, leaf: Any) -> dict[Hashable, Any] | None:
        if not isinstance(leaf, pd.DataFrame):
            return None
        return dict(zip(_dtypes(leaf), (column for _, column in leaf.items()), strict=True))

    def labels(self, leaf: Any, axis: Any) -> Any:
        return leaf.index if isinstance(leaf, _LABELLED) else None

    def are_labels(self, leaf: Any) -> bool:
        return isinstance(leaf, pd.Index)

    def numbering(self, leaf: Any) -> Numbering:
        index = self.labels(leaf, 0)
        if index is None or index.dtype.kind not in "iu":
            return Numbering.NO
        if not index.equals(pd.RangeIndex(len(index))):
            return Numbering.NO
        is_default = isinstance(index, pd.RangeIndex) and index.name is None
        return Numbering.BY_DEFAULT if is_default or not len(index) else Numbering.BY_VALUE

    def renumbered(self, leaf: Any) -> Any:
        return leaf.set_axis(pd.RangeIndex(len(leaf), name=leaf.index.name))


class _PandasReader(Reader):
    def __init__(self, backend: Backend, leaf: Any, axis: int, request: ReadRequest) -> None:
        super().__init__(backend, leaf, axis, request)
        if self.order is not None and isinstance(backend.labels(leaf, 0), pd.RangeIndex):
            # Or some batch's labels could look as if a step had numbered them.
            self.leaf = leaf.set_axis(pd.Index(leaf.index.to_numpy(), name=leaf.index.name))
        self._has_objects = _OBJECT in (leaf.dtypes.tolist() if leaf.ndim == 2 else [leaf.dtype])
        self.row_bytes = 8 * (leaf.shape[1] + 1 if leaf.ndim == 2 else 2)

    def read(self, start: int, stop: int) -> Any:
        if self._has_objects or not self.request.copy:
            return super().read(start, stop)
        return self.gather(self.index(start, stop))

    def batches(self, edges: range) -> Iterable[Any]:
        block, first = self.read(edges[0], edges[-1]), edges[0]
        rows = getattr(block, "iloc", block)
        return (rows[start - first : stop - first] for start, stop in pairwise(edges))


BACKEND = Pandas()
