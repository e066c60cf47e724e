"""The stored form of pandas' objects: an Arrow file, and lists for columns of Python objects."""

from typing import Any

import numpy as np
import pandas as pd


def encode(leaf: Any) -> Any:
    """NotImplemented for what would not come back the same."""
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


def decode(parts: Any) -> Any:
    from . import arrow

    name = parts["class"]
    if name == "RangeIndex":
        return pd.RangeIndex(*parts["range"], name=parts["name"])
    found = {int(at): column for at, column in arrow.read_file(parts["file"]).to_pandas().items()}
    found |= {at: pd.Series(values, dtype=values.dtype) for at, values in parts["loose"].items()}
    columns = [found[at] for at in range(len(found))]
    if name == "array":
        return columns[0].array
    if name == "MultiIndex":
        return pd.MultiIndex.from_arrays(columns, names=parts["names"])
    if name == "Index":
        index = pd.Index(columns[0], dtype=columns[0].dtype, tupleize_cols=False)
        index = type(index)(index, freq=parts["freq"]) if parts["freq"] else index
        return index.rename(parts["names"][0])
    if name == "Series":
        leaf = columns[0].set_axis(parts["index"])
        leaf.name = parts["name"]
    else:
        leaf = pd.DataFrame(dict(enumerate(columns)), pd.RangeIndex(len(parts["index"])))
        leaf = leaf.set_axis(parts["index"]).set_axis(parts["columns"], axis=1)
    leaf.attrs = parts["attrs"]
    return leaf
