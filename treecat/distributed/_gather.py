"""`all_gather` and `gather`: transport, then the ordinary join."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from .._cut.index import as_array
from .._errors import Fault
from .._join.columns import JoinColumn, cat_column, join_columns
from .._join.options import JoinOptions, Sides
from .._leaves.kind import Join, Kind, Selection
from .._leaves.registry import kind_of_type
from .._tree.lists import Lists, list_rule
from ._channel import Channel
from ._exchange import Landing, exchange

T = TypeVar("T")


def all_gather(
    tree: T | None,
    *,
    index: Any = None,
    group: Any = None,
    pad: Any = None,
    pad_side: Sides = "right",
    lists: Lists = None,
) -> T:
    """`cat` of every rank's tree, in rank order, on every rank. The result is a copy.

    Args:
        tree: This rank's part, or None if it has none. If no rank has one, the result is None.
        index: The data set's row number for each local row. The result is then in that order,
            with each row once. Leaves without rows keep one entry for each rank with a tree.
        group: The process group. Without one, and without a default one, this rank is the world.
        pad: As in `cat`.
        pad_side: As in `cat`.
        lists: As in `cat`.

    Examples:
        >>> import treecat.distributed
        >>> treecat.distributed.all_gather({"name": ["c", "a", "c"]}, index=[2, 0, 2])
        {'name': ['a', 'c']}
    """
    return _gather(tree, None, index, group, pad, pad_side, lists)  # type: ignore[no-any-return]


def gather(
    tree: T | None,
    dst: int = 0,
    *,
    index: Any = None,
    group: Any = None,
    pad: Any = None,
    pad_side: Sides = "right",
    lists: Lists = None,
) -> T | None:
    """`all_gather` to the one global rank `dst`. The others get None. The result is a copy.

    Examples:
        >>> import treecat.distributed
        >>> treecat.distributed.gather({"name": ["a", "b"], "loss": 0.5})
        {'name': ['a', 'b'], 'loss': [0.5]}
    """
    return _gather(tree, dst, index, group, pad, pad_side, lists)  # type: ignore[no-any-return]


def _gather(
    tree: Any, dst: int | None, index: Any, group: Any, pad: Any, pad_side: Sides, lists: Lists
) -> Any:
    channel, result = Channel(group), None
    with channel.sharing_failure():
        options = JoinOptions(list_rule(lists, 0), pad, pad_side)
        if dst is not None and dst not in channel.ranks:
            raise ValueError(f"dst={dst} is not a rank of the group.")
        contents = tree, None if index is None else _row_numbers(index)
        arrived = exchange(channel, contents, None if dst is None else channel.ranks.index(dst))
        if arrived is not None:
            ranks, trees, indices = with_trees(channel, arrived[0])
            join = join_landed(arrived[1])
            if any(index is not None for index in indices):
                join = _in_data_order(join, indices)
            result = join_ranks(ranks, trees, options, join) if trees else None
        channel.agree()
    return result


def _row_numbers(index: Any) -> Any:
    array = as_array(index, "index")
    if array.ndim != 1 or array.dtype.kind == "b" or (array.astype(np.int64) < 0).any():
        raise ValueError("index must hold one row number for each row, none of them negative.")
    return array.astype(np.int64)


def with_trees(channel: Channel, contents: Sequence[Any]) -> tuple[Any, ...]:
    """The ranks that have a tree, their trees, and what else they sent."""
    present = [(rank, *pair) for rank, pair in zip(channel.ranks, contents) if pair[0] is not None]
    return tuple(zip(*present)) or ((), (), ())


def join_landed(landing: Landing) -> JoinColumn:
    def join_column(kind: Kind, column: Sequence[Any], join: Join) -> Any:
        joined = landing.joined(column) if join.dim == 0 else None
        return cat_column(kind, column, join) if joined is None else joined

    return join_column


def join_ranks(ranks: Sequence[int], trees: Any, options: JoinOptions, join: JoinColumn) -> Any:
    try:
        return join_columns(trees, options, join)
    except Fault as fault:
        raise fault.explain("gather", "tree", ranks) from None


def _in_data_order(join_all: JoinColumn, indices: Sequence[Any]) -> JoinColumn:
    given = np.concatenate([index for index in indices if index is not None])
    firsts = Selection(np.unique(given, return_index=True)[1].astype(np.int64))

    def join_column(kind: Kind, column: Sequence[Any], join: Join) -> Any:
        joined = join_all(kind, column, join)
        if kind.length(column[0], 0) is None or kind.length(joined, 0) is None:
            return joined
        for place, (piece, index) in enumerate(zip(column, indices)):
            rows = (kind_of_type(type(piece)) or kind).length(piece, 0)
            if rows != (0 if index is None else len(index)):
                found = "no index" if index is None else f"an index of {len(index)}"
                remedy = "Pass index= on every rank, with one number for each row."
                raise Fault(f"has {rows} rows and {found}", remedy).in_item(place)
        return kind.take(joined, firsts.beside(kind, joined), 0)

    return join_column
