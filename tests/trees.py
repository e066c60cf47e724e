"""Recipes for trees. One gives each item and, by plain NumPy, what joining them must give."""

import dataclasses
from collections import OrderedDict, UserDict, defaultdict, namedtuple
from types import MappingProxyType, SimpleNamespace

import numpy as np
from hypothesis import strategies as st

import treecat

Pair = namedtuple("Pair", "a b")


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    a: object
    b: object


class Subdict(dict):
    pass


@treecat.register_node
class Custom:
    def __init__(self, a, b):
        self.a, self.b = a, b

    def tree_flatten(self):
        return (self.a, self.b), "static"

    @classmethod
    def tree_unflatten(cls, static, children):
        return cls(*children)


MAPPINGS = {
    "dict": dict,
    "ordered": OrderedDict,
    "default": lambda entries: defaultdict(list, entries),
    "user": UserDict,
    "subdict": Subdict,
    "proxy": MappingProxyType,
    "namespace": lambda entries: SimpleNamespace(**entries),
}
RECORDS = {"tuple": lambda a, b: (a, b), "pair": Pair, "record": Record, "custom": Custom}


@dataclasses.dataclass(frozen=True)
class Leaf:
    sort: str
    dtype: str = "int32"
    row_shape: tuple = ()
    layout: str = "C"
    salt: int = 0


@dataclasses.dataclass(frozen=True)
class Branch:
    container: str
    a: object
    b: object


def recipes(xp, sorts=("array", "array", "array", "names", "records", "loss", "scalar", "none")):
    leaves = st.builds(
        Leaf,
        st.sampled_from(sorts),
        st.sampled_from(xp.dtypes),
        # Few shapes: JAX compiles for each.
        st.sampled_from([(), (1,), (3,), (2, 3), (0,), (2, 3, 2)]),
        st.sampled_from(["C", "F", "strided"]),
        st.integers(0, 50),
    )
    containers = st.sampled_from([*MAPPINGS, *RECORDS])
    return st.recursive(
        leaves, lambda inner: st.builds(Branch, containers, inner, inner), max_leaves=5
    )


def build(recipe, make_leaf, reorder=False, path=()):
    if isinstance(recipe, Leaf):
        return make_leaf(recipe, path)
    keys = (0, 1) if recipe.container == "tuple" else "ab"
    a, b = (build(x, make_leaf, reorder, (*path, k)) for x, k in zip((recipe.a, recipe.b), keys))
    if recipe.container in RECORDS:
        return RECORDS[recipe.container](a, b)
    return MAPPINGS[recipe.container]({"a": a, "b": b} if reorder else {"b": b, "a": a})


def leaves_by_path(recipe):
    found = {}
    build(recipe, lambda leaf, path: found.update({path: leaf}))
    return found


def numbers(leaf, rows, dim=0):
    """Values that depend on the row's number, so that any mix-up shows."""
    size = int(np.prod(leaf.row_shape))
    values = (np.asarray(rows, int)[:, None] * 7 + np.arange(size) + leaf.salt) % 101
    values = values % 2 if leaf.dtype == "bool" else values
    return np.moveaxis(values.reshape(len(rows), *leaf.row_shape), 0, dim).astype(leaf.dtype)


def laid_out(xp, values, layout):
    if layout == "F" and xp.name in ("numpy", "torch", "cuda"):
        reverse = tuple(range(values.ndim))[::-1]
        array = xp(np.ascontiguousarray(values.T))
        return array.T if xp.name == "numpy" else array.permute(reverse)
    if layout == "strided" and len(values):
        return xp(np.repeat(values, 2, axis=0))[::2, ...]
    return xp(np.ascontiguousarray(values))


def with_rows(xp, leaf, rows, dim=0):
    if leaf.sort == "array":
        return laid_out(xp, numbers(leaf, rows, dim), leaf.layout)
    return [f"id{row}" if leaf.sort == "names" else {"id": [int(row)]} for row in rows]


def item_leaf(xp, leaf, rows, number, dim=0):
    if leaf.sort == "loss":
        return xp(number, "float32")
    if leaf.sort in ("scalar", "none"):
        return number + 0.5 if leaf.sort == "scalar" else None
    return with_rows(xp, leaf, rows, dim)


def joined_leaf(xp, leaf, rows, count, dim=0):
    if leaf.sort == "loss":
        return xp(range(count), "float32")
    if leaf.sort in ("scalar", "none"):
        return [number + 0.5 for number in range(count)] if leaf.sort == "scalar" else None
    return with_rows(xp, leaf, rows, dim)
