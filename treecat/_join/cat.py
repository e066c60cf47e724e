"""`cat` and `Collector`."""

import threading
from collections.abc import Iterable
from contextlib import nullcontext
from functools import partial
from typing import Any, Generic, TypeVar

from .._errors import Fault
from .._leaves.compiling import is_compiling
from .._tree.lists import Lists, list_rule
from .._tree.walk import copy_tree, move_tree
from .columns import cat_column, join_columns
from .options import JoinOptions, Sides, no_items, require_many
from .stream import Stream, Where, progress_bar

T = TypeVar("T")

_DEFAULTS = JoinOptions(list_rule(None, 0), None, "right")


def cat(
    items: Iterable[T],
    dim: int = 0,
    *,
    pad: Any = None,
    pad_side: Sides = "right",
    lists: Lists = None,
    device: Any = None,
    directory: Where = None,
    progress: bool = False,
) -> T:
    """Joins batches into one tree of the same structure.

    Arrays are joined along `dim` and lists of rows are chained. A 0-d array, such as a loss, gives
    an array with an entry for each item, and any other object a list. The result is a copy.

    Args:
        items: The batches. Anything but a list or a tuple is read as a stream: each item is
            checked and copied before the next is asked for.
        dim: The axis along which arrays are joined.
        pad: The value that fills every other axis up to its largest size, or a dict by path.
        pad_side: "right" or "left", or a dict by path.
        lists: "rows" or "fields" to say how lists are read, or a dict by path.
        device: Where each item is moved as it arrives.
        directory: Where arrays are written as `.npy` files. They come back memory-mapped.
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
    options = _DEFAULTS
    if dim or not (pad is lists is device is None and pad_side == "right" and type(dim) is int):
        options = JoinOptions(list_rule(lists, dim), pad, pad_side, device)
    at_hand = type(items) is list or type(items) is tuple
    if not at_hand:
        require_many(items, "cat")
    if not (at_hand and device is directory is None and not progress):
        if directory is not None or not is_compiling():
            bar = progress_bar(items) if progress else nullcontext(items)
            with bar as items, Stream(options, directory, final=True) as stream:
                for item in items:
                    stream.add(item)
                    del item  # so that it is freed while the next is made
                return stream.result()  # type: ignore[no-any-return]
        items = [copy_tree(item if device is None else move_tree(item, device)) for item in items]
    if not items:
        raise no_items("cat")
    try:
        return join_columns(items, options, cat_column)  # type: ignore[arg-type, no-any-return]
    except Fault as fault:
        raise fault.explain("concatenate") from None


class Collector(Generic[T]):
    """`cat` for loops and hooks that push batches. It takes `cat`'s options.

    `len()` is the number of items added. Several threads may share one collector.

    Examples:
        >>> collector = treecat.Collector(pad=-1)
        >>> collector.add({"tokens": np.array([[5, 6]])})
        >>> collector.add({"tokens": np.array([[7]])})
        >>> collector.result()["tokens"].tolist()
        [[5, 6], [7, -1]]
    """

    __module__ = "treecat"

    def __init__(
        self,
        dim: int = 0,
        *,
        pad: Any = None,
        pad_side: Sides = "right",
        lists: Lists = None,
        device: Any = None,
        directory: Where = None,
    ) -> None:
        options = JoinOptions(list_rule(lists, dim), pad, pad_side, device)
        self._stream = Stream(options, directory, final=False)
        self._lock = threading.Lock()
        self._anew = partial(
            type(self),
            dim,
            pad=pad,
            pad_side=pad_side,
            lists=lists,
            device=device,
            directory=directory,
        )

    def add(self, item: T) -> None:
        """Checks and copies one batch. If that fails, the collector is as it was."""
        with self._lock:
            self._stream.add_or_undo(item)

    def result(self) -> T:
        """All that has been added, joined. It shares nothing with other results."""
        with self._lock:
            return self._stream.result()  # type: ignore[no-any-return]

    def __len__(self) -> int:
        return self._stream.count

    def __reduce__(self) -> tuple[Any, ...]:
        # Frameworks copy a model, and the collector that it holds, before they run it.
        if len(self):
            raise TypeError("Only an empty Collector can be copied. Copy its result() instead.")
        return self._anew, ()
