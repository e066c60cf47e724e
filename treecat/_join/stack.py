"""`stack` and `collate`: single samples become a batch."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, chain
from operator import countOf
from typing import Any

import numpy as np

from .._errors import Fault
from .._leaves.array import ArrayKind
from .._leaves.dtypes import is_numeric
from .._leaves.kind import Join, Kind
from .._leaves.numpy import NUMPY
from .._leaves.registry import array_kind, convert_array, kind_of_type
from .._leaves.scalars import SCALAR, is_number, number_array
from .._leaves.table import TableKind
from .._tree.lists import Lists, SampleRule
from .._tree.node import noun
from .._tree.rows import ROWS
from .._tree.walk import copy_tree
from .columns import JoinColumn, cat_column, join_columns
from .forms import admit_all, other_kind
from .options import JoinOptions, Sides, no_items, require_many

_BY_SAMPLE = SampleRule()


def stack(
    items: Iterable[Any],
    dim: int = 0,
    *,
    pad: Any = None,
    pad_side: Sides = "right",
    lists: Lists = None,
) -> Any:
    """Makes a batch of single samples. The result is a copy.

    Arrays gain an axis at `dim`. Numbers, and lists of numbers, become NumPy arrays. Anything else
    gives a list with one value for each sample. The checks and options are those of `cat`, and
    `lists="rows"` keeps lists of numbers as lists.

    Examples:
        >>> steps = [{"seen": np.zeros(4), "reward": 0.5 * t, "note": "ok"} for t in range(3)]
        >>> rollout = treecat.stack(steps)
        >>> rollout["seen"].shape, rollout["reward"].tolist(), rollout["note"]
        ((3, 4), [0.0, 0.5, 1.0], ['ok', 'ok', 'ok'])
    """
    return _join_samples("stack", _stack_column, items, dim, pad, pad_side, lists)


def collate(
    samples: Iterable[Any], *, pad: Any = None, pad_side: Sides = "right", lists: Lists = None
) -> Any:
    """`stack`, with torch tensors out: a `collate_fn` for a DataLoader. The result is a copy.

    Python's floats become float64 and its integers int64, as in torch's `default_collate`.
    Arrays of text, dates or objects stay in NumPy.

    Examples:
        >>> from functools import partial
        >>> from torch.utils.data import DataLoader
        >>> samples = [{"ids": [5, 6, 7], "tags": ["a", "b"]}, {"ids": [8], "tags": ["c"]}]
        >>> (batch,) = DataLoader(samples, 2, collate_fn=partial(treecat.collate, pad=0))
        >>> batch["ids"].tolist(), batch["tags"]
        ([[5, 6, 7], [8, 0, 0]], [['a', 'b'], ['c']])
    """
    torch = array_kind("torch")
    outbound = torch.for_other_process()

    def collate_column(kind: Kind, column: Sequence[Any], join: Join) -> Any:
        if outbound is not torch and kind is NUMPY and _are_plain_numbers(column):
            kind, column = torch, list(map(torch.from_numpy, column))
        if kind is torch:
            return _stack_arrays(torch, column, join, outbound)
        batch = _stack_column(kind, column, join)
        source = kind_of_type(type(batch))
        if not isinstance(source, ArrayKind) or source is torch or source.library == "scipy":
            return batch
        if source is NUMPY and not is_numeric(batch.dtype.name):
            return batch
        return convert_array(batch, source, torch)

    return _join_samples("collate", collate_column, samples, 0, pad, pad_side, lists)


def _are_plain_numbers(arrays: Sequence[Any]) -> bool:
    if countOf(map(type, arrays), np.ndarray) < len(arrays):
        return False
    return all(is_numeric(dtype.name) for dtype in {array.dtype for array in arrays})


def _join_samples(
    task: str, join: JoinColumn, items: Any, dim: int, pad: Any, pad_side: Sides, lists: Lists
) -> Any:
    rule = _BY_SAMPLE if lists is None and dim == 0 else SampleRule(lists, dim)
    options = JoinOptions(rule, pad, pad_side)
    try:
        if type(items) not in (list, tuple):
            require_many(items, task)
            items = _copies(items)
        if not items:
            raise no_items(task)
        return join_columns(items, options, join)
    except Fault as fault:
        raise fault.explain(task) from None


def _copies(items: Iterable[Any]) -> list[Any]:
    """A generator may fill the same buffer for each sample."""
    copies: list[Any] = []
    try:
        for item in items:
            copies.append(copy_tree(item))
    except Fault as fault:
        raise fault.in_item(len(copies)) from None
    return copies


def _stack_column(kind: Kind, column: Sequence[Any], join: Join) -> Any:
    if isinstance(kind, ArrayKind):
        return _stack_arrays(kind, column, join, kind)
    if kind is SCALAR:
        return _stack_scalars(column, join)
    if kind is ROWS:
        return _stack_lists(column, join)
    assert isinstance(kind, TableKind)
    for index, sample in enumerate(column):
        if kind_of_type(type(sample)) is not kind:
            raise other_kind(sample, noun(column[0])).in_item(index)
    batches = [kind.as_batch(sample, join) for sample in column]
    return copy_tree(list(column)) if batches[0] is None else cat_column(kind, batches, join)


def _stack_arrays(kind: ArrayKind, column: Sequence[Any], join: Join, joiner: ArrayKind) -> Any:
    stacked = joiner.try_stack(column, join.dim)
    if stacked is None:
        form, pieces = admit_all(kind, column, join, stacking=True)
        form.kind = joiner
        return form.join(pieces)
    return stacked


def _stack_scalars(column: Sequence[Any], join: Join) -> Any:
    types = set(map(type, column))
    numeric = [is_number(cls) for cls in types]
    if all(numeric):
        return number_array(column, types)
    if any(numeric):  # a list here would make the batch's type depend on the samples drawn
        first = is_number(type(column[0]))
        index = next(at for at, value in enumerate(column) if is_number(type(value)) != first)
        raise other_kind(column[index], noun(column[0])).in_item(index)
    return cat_column(SCALAR, column, join)


def _stack_lists(column: Sequence[Any], join: Join) -> Any:
    if countOf(map(type, column), list) < len(column):
        for index, sample in enumerate(column):
            if not ROWS.accepts(sample):
                raise other_kind(sample, "a list").in_item(index)
        column = list(map(list, column))
    first = next(filter(None, column), None)
    if not join.keeps_lists and first is not None and all(map(is_number, map(type, first))):
        return _stack_number_lists(column, join)
    return copy_tree(list(column))


def _stack_number_lists(column: Sequence[Any], join: Join) -> Any:
    numbers = list(chain.from_iterable(column))
    lengths = list(map(len, column))
    ends = list(accumulate(lengths))
    types = set(map(type, numbers))
    try:
        if not all(map(is_number, types)):
            position = next(at for at, value in enumerate(numbers) if not is_number(type(value)))
            problem = f"holds {noun(numbers[position])}, but the list was read as numbers"
            raise Fault(problem, 'Pass lists="rows" to keep lists as they are.').in_item(position)
        flat = number_array(numbers, types)
    except Fault as fault:
        raise fault.in_item(int(np.searchsorted(ends, fault.index or 0, "right"))) from None
    if join.dim == 0 and countOf(lengths, lengths[0]) == len(column):
        return flat.reshape(len(column), -1)
    rows = [flat[end - length : end] for end, length in zip(ends, lengths, strict=True)]
    return _stack_column(NUMPY, rows, join)
