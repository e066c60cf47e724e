"""`all_gather` and `gather`: transport, then the ordinary join."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._backend import Backend, LeafOptions, RowNumbers
from .._backends.python import ROWS
from .._backends.registry import backend_for
from .._cut.index import as_array
from .._errors import Fault
from .._join.joiner import JoinColumn, join_column, join_items
from .._join.plan import JoinPlan
from .._tree.leaves import move_tree
from .._tree.options import Dim, Lists, Options, Paths, Sides
from ._channel import Channel
from ._exchange import Landing, exchange


def all_gather[T](
    tree: T | None,
    *,
    index: Any = None,
    group: Any = None,
    dim: Dim = 0,
    pad: Any = None,
    pad_side: Sides = None,
    lists: Lists = None,
    whole: Paths = None,
    device: Any = None,
) -> T:
    """`cat` of every rank's tree, in rank order, on every rank. The result is a copy.

    The options not listed here are those of `cat`.

    Args:
        tree: This rank's part, or None if it has none. If no rank has one, the result is None.
        index: The data set's row number for each local row. The result is then in that order,
            with each row once. Leaves without rows keep one entry for each rank with a tree.
        group: The process group. Without one, and without a default one, this rank is the world.
        device: Where the result's arrays go.

    Examples:
        >>> import treecat.distributed
        >>> treecat.distributed.all_gather({"name": ["c", "a", "c"]}, index=[2, 0, 2])
        {'name': ['a', 'c']}
    """
    options = dim, lists, whole, pad, pad_side
    return _gather(tree, None, index, group, options, device)  # type: ignore[no-any-return]


def gather[T](
    tree: T | None,
    dst: int = 0,
    *,
    index: Any = None,
    group: Any = None,
    dim: Dim = 0,
    pad: Any = None,
    pad_side: Sides = None,
    lists: Lists = None,
    whole: Paths = None,
    device: Any = None,
) -> T | None:
    """`all_gather` to the one global rank `dst`. The others get None. The result is a copy.

    Examples:
        >>> import treecat.distributed
        >>> treecat.distributed.gather({"name": ["a", "b"], "loss": 0.5})
        {'name': ['a', 'b'], 'loss': [0.5]}
    """
    options = dim, lists, whole, pad, pad_side
    return _gather(tree, dst, index, group, options, device)  # type: ignore[no-any-return]


def _gather(tree: Any, dst: int | None, index: Any, group: Any, options: Any, device: Any) -> Any:
    channel, result = Channel(group), None
    with channel.sharing_failure():
        plan = JoinPlan(Options(*options))
        if dst is not None and dst not in channel.ranks:
            raise ValueError(f"dst={dst} is not a rank of the group.")
        try:
            is_to_cpu = str(device).startswith("cpu")  # first, so that no GPU holds every rank's
            tree = move_tree(tree, device) if is_to_cpu else tree
        except Fault as fault:
            raise fault.explain("gather", "tree") from None
        contents = tree, None if index is None else _row_numbers(index)
        arrived = exchange(channel, contents, None if dst is None else channel.ranks.index(dst))
        if arrived is not None:
            ranks, trees, indices = with_trees(channel, arrived[0])
            join = join_landed(arrived[1])
            if any(index is not None for index in indices):
                join = _in_data_order(join, indices)
            result = join_ranks(ranks, trees, plan, join, device) if trees else None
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
    def join(backend: Backend, pieces: Sequence[Any], options: LeafOptions, plan: JoinPlan) -> Any:
        joined = landing.joined(pieces) if options.axis == 0 and backend.has_rows else None
        return join_column(backend, pieces, options, plan) if joined is None else joined

    return join


def join_ranks(
    ranks: Sequence[int], trees: Any, plan: JoinPlan, join: JoinColumn, device: Any = None
) -> Any:
    try:
        trees = trees if device is None else [move_tree(tree, device) for tree in trees]
        return join_items(trees, plan, join)
    except Fault as fault:
        raise fault.explain("gather", "tree", ranks) from None


def rows_at(joined: Any, rows: RowNumbers, axis: int) -> Any:
    """These rows of a joined leaf, if it has any."""
    backend = ROWS if isinstance(joined, list) else backend_for(type(joined))
    if backend is None or backend.length(joined, axis) is None:
        return joined
    return backend.take(joined, rows, axis)


def _in_data_order(join_all: JoinColumn, indices: Sequence[Any]) -> JoinColumn:
    given = [index for index in indices if index is not None]
    local = [
        len(index)
        for index in given
        if len(index) and np.array_equal(np.sort(index), np.arange(len(index)))
    ]
    if len(local) > 1 and max(local) > 1:
        raise ValueError(
            "index= counts from 0 on several ranks, so all but one rank's rows would be dropped as "
            "repeats. Pass the data set's row numbers, or leave index= out."
        )
    firsts = np.unique(np.concatenate(given), return_index=True)[1].astype(np.int64)

    def join(backend: Backend, pieces: Sequence[Any], options: LeafOptions, plan: JoinPlan) -> Any:
        joined = join_all(backend, pieces, options, plan)
        for place, (piece, index) in enumerate(zip(pieces, indices)):
            own = (
                backend
                if backend is ROWS or not backend.has_rows
                else backend_for(type(piece)) or backend
            )
            rows = (
                0
                if getattr(piece, "shape", None) == (0,) and backend.has_rows
                else own.length(piece, options.axis)
            )
            if rows is None:
                return joined
            if rows != (0 if index is None else len(index)):
                found = "no index" if index is None else f"an index of {len(index)}"
                remedy = (
                    "Pass index= on every rank, with one number for each row. "
                    "If this is no value for each row, pass whole=[<path>]."
                )
                raise Fault(f"has {rows} rows and {found}", remedy).in_item(place)
        return rows_at(joined, firsts, options.axis)

    return join
