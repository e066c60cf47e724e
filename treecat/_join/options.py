"""The options of a join, checked at the call and then laid out by leaf."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np

from .._errors import TreeError, brief
from .._leaves.array import ArrayKind
from .._leaves.kind import Join
from .._leaves.registry import kind_of_type
from .._leaves.scalars import SCALAR
from .._tree.flat import Flat
from .._tree.lists import ListRule
from .._tree.node import noun
from .._tree.options import ByPath
from .._tree.rules import rule_for

Side = Literal["left", "right"]
Sides = Side | Mapping[Any, Side]


def _as_fill(fill: Any) -> Any:
    kind = kind_of_type(type(fill))
    if isinstance(fill, (np.datetime64, np.timedelta64)):
        return fill
    if isinstance(fill, np.generic) or (isinstance(kind, ArrayKind) and fill.ndim == 0):
        return fill.item()
    if kind is not SCALAR and (kind is not None or rule_for(type(fill))):
        raise TypeError(f"pad must be one fill value or a dict of them by path, not {noun(fill)}.")
    return fill


class JoinOptions:
    def __init__(self, rule: ListRule, pad: Any, pad_side: Sides, device: Any = None) -> None:
        self.rule = rule
        self._pad = self._side = None
        if pad is not None or pad_side != "right" or rule.option.is_given:
            if isinstance(pad, Mapping):
                pad = {path: _as_fill(fill) for path, fill in pad.items()}
            self._pad = ByPath("pad", pad if isinstance(pad, Mapping) else _as_fill(pad), None)
            self._side = ByPath("pad_side", pad_side, "right", ("left", "right"))
        self.device = device
        self._join = Join(operator.index(rule.dim), None, "right", device)

    def by_leaf(self, flat: Flat) -> list[Join]:
        flat.require_lists_matched()
        pad, side = self._pad, self._side
        if pad is None or side is None:
            return [self._join] * len(flat.leaves)
        paths = flat.structure.paths()
        pad.require_matches(paths)
        side.require_matches(paths)
        dim, lists = self._join.dim, self.rule.option
        return [
            Join(dim, pad.at(path), side.at(path), self.device, path, lists.at(path) == "rows")
            for path in paths
        ]


def require_many(items: Iterable[Any], function: str) -> None:
    """Refuses one tree in the place of the items, though Python could iterate over it."""
    cls = type(items)
    is_leaf = kind_of_type(cls) is not None
    is_record = not isinstance(items, tuple) and rule_for(cls) not in ("", "list")
    if is_leaf or is_record or hasattr(cls, "_fields") or hasattr(cls, "n_sequence_fields"):
        raise TreeError(
            f"{function} needs an iterable of trees, but got {noun(items)}. "
            f"Put the trees in a list, as in {function}([a, b])."
        )
    if isinstance(items, (set, frozenset)):
        raise TreeError(f"{function} needs items in an order, which a {brief(cls.__name__)} lacks.")


def no_items(function: str) -> TreeError:
    return TreeError(f"{function} got no items, so the result has no structure. Pass at least one.")
