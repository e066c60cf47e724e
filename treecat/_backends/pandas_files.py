"""The stored form of pandas' objects: an Arrow file, and lists for columns of Python objects."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd


def encode(leaf: Any) -> Any:
    if isinstance(leaf, pd.MultiIndex):  # its values would lose the levels' order, and big integers
        levels, codes = zip(*map(_used, leaf.levels, leaf.codes))
        return {"class": "levels", "names": list(leaf.names), "levels": levels, "codes": codes}
    parts = values_of(leaf)
    if parts is not NotImplemented and parts.get("freq"):
        parts["freq"] = _frequency(leaf)
    return parts


def _used(level: Any, codes: Any) -> tuple[Any, Any]:
    """A level without the values that no row has. Each batch of a job would repeat them."""
    used = np.unique(codes[codes >= 0])
    if len(used) == len(level):
        return level, np.asarray(codes)
    return level.take(used), np.where(codes < 0, -1, np.searchsorted(used, codes))


def values_of(leaf: Any) -> Any:
    """NotImplemented where Arrow would change a dtype."""
    try:
        import pyarrow

        from . import arrow
    except ImportError:
        return NotImplemented
    if isinstance(leaf, pd.DataFrame):
        columns = [column for _, column in leaf.items()]
        parts = {"class": "DataFrame", "index": leaf.index, "columns": leaf.columns}
    elif isinstance(leaf, pd.Series):
        columns, parts = [leaf], {"class": "Series", "index": leaf.index, "name": leaf.name}
    elif isinstance(leaf, pd.RangeIndex):
        return {
            "class": "RangeIndex",
            "range": (leaf.start, leaf.stop, leaf.step),
            "name": leaf.name,
        }
    elif isinstance(leaf, pd.Index):
        columns = [leaf.get_level_values(level) for level in range(leaf.nlevels)]
        name = "MultiIndex" if isinstance(leaf, pd.MultiIndex) else "Index"
        parts = {"class": name, "names": list(leaf.names), "freq": getattr(leaf, "freqstr", None)}
    else:
        columns, parts = [leaf], {"class": "array"}
    # Arrow would turn lists into arrays and integers with gaps into floats, and has no complex.
    loose = {
        at: np.asarray(c)
        for at, c in enumerate(columns)
        if c.dtype.kind in "Oc" and isinstance(c.dtype, np.dtype)
    }
    typed = {str(at): getattr(c, "array", c) for at, c in enumerate(columns) if at not in loose}
    frame = pd.DataFrame(typed, copy=False)
    try:
        table = pyarrow.Table.from_pandas(frame, preserve_index=False, nthreads=1)
        if table.slice(0, 1).to_pandas().dtypes.tolist() != frame.dtypes.tolist():
            return NotImplemented
    except TypeError, ValueError, NotImplementedError:
        return NotImplemented
    attrs = dict(getattr(leaf, "attrs", {}))
    return parts | {"file": arrow.write_file(table), "loose": loose, "attrs": attrs}


def _frequency(index: Any) -> Any:
    """Its name, unless that says too little, as of a business day's holidays."""
    name = getattr(index, "freqstr", None)
    if name is None or isinstance(index, pd.PeriodIndex):
        return name
    with suppress(ValueError):
        if pd.tseries.frequencies.to_offset(name) == index.freq:
            return name
    return index.freq


def decode(parts: Any) -> Any:
    from . import arrow

    name = parts["class"]
    if name == "RangeIndex":
        return pd.RangeIndex(*parts["range"], name=parts["name"])
    if name == "levels":
        return pd.MultiIndex(parts["levels"], parts["codes"], names=parts["names"])
    found = {int(at): column for at, column in arrow.read_file(parts["file"]).to_pandas().items()}
    found |= {at: pd.Series(values, dtype=values.dtype) for at, values in parts["loose"].items()}
    columns = [found[at] for at in range(len(found))]
    if name == "array":
        return columns[0].array
    if name == "MultiIndex":
        return pd.MultiIndex.from_arrays(columns, names=parts["names"])
    if name == "Index":
        index = pd.Index(columns[0], dtype=columns[0].dtype, tupleize_cols=False)
        if parts["freq"]:
            with suppress(ValueError):  # the first manifest has only a name, also where that fails
                index = type(index)(index, freq=parts["freq"])
        return index.rename(parts["names"][0])
    if name == "Series":
        leaf = columns[0].set_axis(parts["index"])
        leaf.name = parts["name"]
    else:
        leaf = pd.DataFrame(dict(enumerate(columns)), pd.RangeIndex(len(parts["index"])))
        leaf = leaf.set_axis(parts["index"]).set_axis(parts["columns"], axis=1)
    leaf.attrs = parts["attrs"]
    return leaf


def is_same(a: Any, b: Any) -> bool:
    """In class, labels, dtypes and values. `equals` overlooks some of these."""
    if type(a) is not type(b) or a.shape != b.shape:
        return False
    if isinstance(a, (pd.DataFrame, pd.Series)):
        if a.flags != b.flags:  # its axes are checked as they are stored
            return False
        if isinstance(a, pd.Series):
            return _has_same_values(a.array, b.array)
        return all(
            _has_same_values(x.array, y.array) for (_, x), (_, y) in zip(a.items(), b.items())
        )
    if isinstance(a, pd.MultiIndex):
        return True  # its levels are checked as they are stored
    if isinstance(a, pd.RangeIndex):
        return bool(a.equals(b))
    if isinstance(a, pd.Index):
        has_same_frequency = getattr(a, "freq", None) == getattr(b, "freq", None)
        return has_same_frequency and _has_same_values(a.array, b.array)
    return _has_same_values(a, b)


def _has_same_values(a: Any, b: Any) -> bool:
    if a.dtype != b.dtype:
        return False
    if isinstance(a, pd.Categorical):
        categories = a.categories.array, b.categories.array
        return np.array_equal(a.codes, b.codes) and _has_same_values(*categories)
    if isinstance(a.dtype, pd.ArrowDtype):  # they never left Arrow, whose NaN equals nothing
        return bool(np.array_equal(a.isna(), b.isna()))
    if isinstance(a, pd.arrays.NumpyExtensionArray) and np.asarray(a).dtype == object:
        pairs = zip(np.asarray(a).tolist(), np.asarray(b).tolist())
        return all(x is y or (type(x) is type(y) and (x == y or x != x)) for x, y in pairs)
    return bool(a.equals(b))
