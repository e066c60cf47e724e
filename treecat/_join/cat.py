"""`cat`, `stack` and `collate`."""

from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any, TypedDict, Unpack, overload

from .._backends.compiling import is_compiling
from .._backends.registry import collating_backend
from .._errors import Fault
from .._storage.directory import Directory, Where
from .._tree.leaves import copy_tree, move_tree
from .._tree.options import DEFAULTS, Dim, Lists, Paths, Sides, options_for
from .joiner import Joiner, join_items
from .plan import JoinPlan, no_items, require_many

type Scalar = complex | str | bytes

_DEFAULT_PLAN = JoinPlan(DEFAULTS)


class CatOptions(TypedDict, total=False):
    pad: Any
    pad_side: Sides
    lists: Lists
    whole: Paths
    device: Any
    directory: Where
    progress: bool


@overload
def cat[S: Scalar](items: Iterable[S], dim: Dim = 0, **options: Unpack[CatOptions]) -> list[S]: ...
@overload
def cat[T](items: Iterable[T], dim: Dim = 0, **options: Unpack[CatOptions]) -> T: ...
def cat(
    items: Iterable[Any],
    dim: Dim = 0,
    *,
    pad: Any = None,
    pad_side: Sides = None,
    lists: Lists = None,
    whole: Paths = None,
    device: Any = None,
    directory: Where = None,
    progress: bool = False,
) -> Any:
    """Joins batches into one tree of the same structure.

    Arrays are joined along `dim` and lists of rows are chained. A 0-d array, such as a loss, gives
    an array with an entry for each item, and any other object a list. The result is a copy.

    Args:
        items: The batches. Anything but a list or a tuple is read as a stream: each item is
            checked and copied before the next is asked for.
        dim: The axis along which arrays are joined, or a dict by path.
        pad: What fills every other axis up to its largest size: a tokenizer, a value, or a dict
            of them by path.
        pad_side: "right" or "left", or a dict by path. By default the tokenizer's, or else right.
        lists: "rows" or "fields" to say how lists are read, or a dict by path.
        whole: Paths whose values are listed as they are, one for each item.
        device: Where each item is moved as it arrives.
        directory: Where the result is written, for `load`. Its arrays come back memory-mapped.
        progress: Whether to show a progress bar.

    Raises:
        TreeError: If the items do not fit together, or a value would change.

    Examples:
        >>> def step(names):
        ...     return {"name": names, "scores": np.ones((len(names), 10)), "loss": 0.5}
        >>> result = treecat.cat(map(step, [["a", "b"], ["c"]]))
        >>> result["name"], result["scores"].shape, result["loss"]
        (['a', 'b', 'c'], (3, 10), [0.5, 0.5])
    """
    options, plan = options_for(dim, lists, whole, pad, pad_side), _DEFAULT_PLAN
    if options is not DEFAULTS or device is not None or directory is not None:
        plan = JoinPlan(options, device, None if directory is None else Directory(directory))
    return _join("cat", "concatenate", items, plan, progress)


def stack(
    items: Iterable[Any],
    dim: Dim = 0,
    *,
    pad: Any = None,
    pad_side: Sides = None,
    lists: Lists = None,
    whole: Paths = None,
    device: Any = None,
    directory: Where = None,
    progress: bool = False,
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
    options = options_for(dim, lists, whole, pad, pad_side, stack=True)
    plan = JoinPlan(options, device, None if directory is None else Directory(directory))
    return _join("stack", "stack", items, plan, progress)


def collate(
    samples: Iterable[Any],
    *,
    pad: Any = None,
    pad_side: Sides = None,
    lists: Lists = None,
    whole: Paths = None,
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
    options = options_for(0, lists, whole, pad, pad_side, stack=True)
    return _join(
        "collate", "collate", samples, JoinPlan(options, target=collating_backend()), False
    )


def _join(function: str, task: str, items: Any, plan: JoinPlan, progress: bool) -> Any:
    is_at_hand = type(items) is list or type(items) is tuple
    if not is_at_hand:
        require_many(items, function)
    try:
        if not (is_at_hand and plan.device is plan.directory is None and not progress):
            if plan.directory is not None or not is_compiling():
                return _join_stream(function, items, plan, progress)
            device, plan = plan.device, JoinPlan(plan.options, target=plan.target)
            items = [copy_tree(x if device is None else move_tree(x, device)) for x in items]
        if not items:
            raise no_items(function)
        return join_items(items, plan)
    except Fault as fault:
        raise fault.explain(task) from None


def _join_stream(function: str, items: Iterable[Any], plan: JoinPlan, progress: bool) -> Any:
    joiner = Joiner(plan)
    unit = "sample" if plan.options.stack else "batch"
    try:
        with progress_bar(items, unit=unit) if progress else nullcontext(items) as items:
            for item in items:
                joiner.add(item)
                del item  # so that it is freed while the next is made
        if not joiner.count:
            raise no_items(function)
        return joiner.result()
    finally:
        joiner.columns.clear()  # a traceback must not hold on to the data
        if plan.directory is not None:
            plan.directory.discard_drafts()


def progress_bar(items: Iterable[Any] | None, **options: Any) -> Any:
    """A tqdm bar, to be used in a `with` block."""
    from tqdm.auto import tqdm  # it takes longer to import than all of treecat

    without_thread = type("Bar", (tqdm,), {"monitor_interval": 0})
    return without_thread(items, miniters=1, **options)
