"""xarray's DataArrays and Datasets. `dim` counts their dimensions, which xarray matches by name."""

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from .._array import axis_of
from .._backend import Backend, Dtypes, LeafOptions, RowValues, SameInAllRows, Summary, Traits
from .._errors import Fault, listing
from .numpy import NUMPY

_STACKED = "sample"


def _variables(leaf: Any) -> dict[Hashable, Any]:
    if isinstance(leaf, xr.Dataset):
        return dict(leaf.variables)
    return {None: leaf.variable, **leaf.coords.variables}


def _row_dimension(leaf: Any, axis: int | str) -> Hashable | None:
    """A Dataset has no order of dimensions, so its variables with the most of them decide."""
    arrays = list(leaf.data_vars.values()) if isinstance(leaf, xr.Dataset) else [leaf]
    ndim = max((array.ndim for array in arrays), default=0)
    if not (leaf.dims if isinstance(axis, str) else ndim):
        return None
    if isinstance(axis, str):
        if axis not in leaf.dims:
            problem = f"has the dimensions {listing(leaf.dims)}, so there is no dim={axis!r}"
            raise Fault(problem, "Give it its own, as in dim={<path>: name}.")
        return axis
    names = {array.dims[axis_of(array.shape, axis)] for array in arrays if array.ndim == ndim}
    # A variable that has a dimension of its own there may be the one with rows.
    covered = {name for array in arrays if names.intersection(array.dims) for name in array.dims}
    names |= {array.dims[axis] for array in arrays if -array.ndim <= axis < array.ndim} - covered
    if len(names) > 1:
        shown = sorted(map(repr, names))
        problem = f"is a Dataset whose rows could be along {' or '.join(shown[:5])}"
        remedy = f"Name the dimension, as in dim={shown[-1]}. Transpose any that are swapped."
        raise Fault(problem, remedy)
    return names.pop()  # type: ignore[no-any-return]


def _new_dimension(leaf: Any) -> str:
    name = _STACKED
    while name in leaf.dims or name in _variables(leaf):
        name += "_"
    return name


def _values(variable: Any) -> Any:
    return variable.dims, variable.values, dict(variable.attrs)


def _stored(variable: Any) -> Any:
    """What is pandas' own stays so, such as a time zone or an index's frequency."""
    is_index = isinstance(variable, xr.IndexVariable)
    has_frequency = is_index and getattr(variable.to_index(), "freq", None) is not None
    if isinstance(variable.dtype, np.dtype) and not has_frequency:
        return _values(variable)
    return variable.dims, variable.to_index(), dict(variable.attrs)


def _parts(leaf: Any, stored: Callable[[Any], Any], skipped: Collection[Hashable] = ()) -> Any:
    coords = {k: stored(v) for k, v in leaf.coords.variables.items() if k not in skipped}
    if isinstance(leaf, xr.DataArray):
        return {"array": stored(leaf.variable), "coords": coords, "name": leaf.name}
    variables = {key: stored(array.variable) for key, array in leaf.data_vars.items()}
    return {"variables": variables, "coords": coords, "attrs": dict(leaf.attrs)}


def _index_types(leaf: Any) -> dict[Hashable, type]:
    return {key: type(index) for key, index in leaf.xindexes.items()}


class Xarray(Backend):
    library = "xarray"
    stacks = has_named_axes = True

    def summary(self, leaf: Any) -> Summary:
        name, shape = type(leaf).__name__, tuple(leaf.sizes.values())
        return Summary(
            f"an xarray {name}", str(getattr(leaf, "dtype", name)), shape, "", leaf.nbytes
        )

    def length(self, leaf: Any, axis: int) -> int | None:
        name = _row_dimension(leaf, axis)
        return None if name is None else int(leaf.sizes[name])

    def take(self, leaf: Any, index: Any, axis: int) -> Any:
        name = _row_dimension(leaf, axis)
        if name is None:
            return leaf
        rows = leaf.isel({name: index})
        # Indexing leaves the attributes, and the variables without this dimension, shared.
        is_own = isinstance(index, (int, slice)) or not (leaf.attrs or _has_static(leaf, name))
        return rows if is_own else rows.copy(deep=True)

    def copy(self, leaf: Any) -> Any:
        return leaf.compute().copy(deep=True) if not leaf.chunks else leaf.copy(deep=True)

    def traits(self, leaf: Any, options: LeafOptions) -> Traits:
        name = None if options.stack else _row_dimension(leaf, options.axis)
        variables = _variables(leaf)
        metadata = {"attrs": dict(leaf.attrs), "rows": name}
        metadata["sizes"] = {other: size for other, size in leaf.sizes.items() if other != name}
        for key, variable in variables.items():
            is_joined = (
                name in variable.dims if name else key not in leaf.coords or not variable.ndim
            )
            values = None if is_joined else variable.values
            metadata[str(key or "values")] = set(variable.dims), dict(variable.attrs), values
        dtypes = {key: variable.dtype for key, variable in variables.items()}
        form = f"an xarray {type(leaf).__name__}"
        return Traits(form, None, dtypes, metadata)

    def labels(self, leaf: Any, axis: Any) -> Any:
        return leaf.indexes.get(_row_dimension(leaf, axis))

    def common_dtype(self, found: Collection[Any], like: Any, exact_integers: bool = False) -> Any:
        are_numpy = all(isinstance(dtype, np.dtype) for dtype in found)
        return NUMPY.common_dtype(found, None) if are_numpy else None

    def concat(self, pieces: Sequence[Any], options: LeafOptions, dtypes: Dtypes) -> Any:
        first = pieces[0]
        name = None if options.stack else _row_dimension(first, options.axis)
        checked: Any = {"compat": "override", "join": "override", "combine_attrs": "override"}
        if name is not None:
            minimal = {"data_vars": "minimal"} if isinstance(first, xr.Dataset) else {}
            joined = xr.concat(pieces, name, coords="minimal", **minimal, **checked)
            return (
                joined.copy(deep=True) if len(pieces) == 1 or _has_static(first, name) else joined
            )
        name = _new_dimension(first)
        scalars = [key for key, coordinate in first.coords.items() if not coordinate.ndim]
        pieces = [piece.expand_dims(name, options.axis if first.dims else 0) for piece in pieces]
        everything = {"data_vars": "all"} if isinstance(first, xr.Dataset) else {}
        return xr.concat(pieces, name, coords=scalars, **everything, **checked).copy(deep=True)

    def encode(self, leaf: Any) -> Any:
        stacked = {
            name: index
            for name, index in leaf.indexes.items()
            if name in leaf.dims and isinstance(index, pd.MultiIndex)
        }
        levels = {*stacked, *(name for index in stacked.values() for name in index.names)}
        return _parts(leaf, _stored, levels) | {"stacked": stacked}

    def identity(self, leaf: Any) -> Any:
        return _parts(leaf, _values)

    def row_values(self, leaf: Any, axis: Any) -> RowValues:
        name = _row_dimension(leaf, axis)
        return {
            key: variable.transpose(name, ...).values
            if name in variable.dims
            else SameInAllRows(variable.values)
            for key, variable in _variables(leaf).items()
        }

    def decode(self, parts: Any) -> Any:
        leaf: Any
        if "variables" in parts:
            leaf = xr.Dataset(parts["variables"], parts["coords"], parts["attrs"])
        else:
            dims, values, attrs = parts["array"]
            leaf = xr.DataArray(values, parts["coords"], dims, parts["name"], attrs)
        for name, index in parts.get("stacked", {}).items():
            leaf = leaf.assign_coords(xr.Coordinates.from_pandas_multiindex(index, name))
        return leaf

    def is_restored(self, leaf: Any, decoded: Any) -> bool:
        dtypes = [{k: v.dtype for k, v in _variables(each).items()} for each in (leaf, decoded)]
        is_alike = type(leaf) is type(decoded) and _index_types(leaf) == _index_types(decoded)
        return is_alike and dtypes[0] == dtypes[1] and bool(leaf.identical(decoded))


def _has_static(leaf: Any, name: Hashable) -> bool:
    """Whether the result would share a variable with the first piece. Indexes are immutable."""
    return any(name not in v.dims and k not in leaf.indexes for k, v in _variables(leaf).items())


BACKEND = Xarray()
