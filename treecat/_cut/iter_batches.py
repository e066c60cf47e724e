"""`iter_batches`, and what it checks at the call."""

from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any, Literal

import numpy as np

from .._array import ArrayBackend
from .._backend import Backend, RowNumbers
from .._backends.registry import backend_named, conversion_target, shuffling_library
from .._errors import Fault, integer
from .._tree.leaves import leaves_in
from .._tree.options import Dim, Lists, Paths, Sides, options_for
from .batches import Batches
from .cutter import Cutter, explain
from .epoch import fixed
from .labels import labels_of
from .lengths import checked_budget, checked_lengths, longest_entries, measured_widths
from .measure import Data
from .pad import Padding, Widths
from .schedule import Schedule

_PROBED_ROWS = 256


def iter_batches[T](
    tree: T,
    batch_size: int | None = None,
    *,
    shuffle: bool = False,
    seed: int | None = None,
    generator: Any = None,
    sampler: Iterable[Any] | None = None,
    batch_sampler: Iterable[Any] | None = None,
    lengths: Any = None,
    max_tokens: float | None = None,
    drop_last: bool = False,
    shard: tuple[int, int] | bool | None = None,
    copy: bool = True,
    dim: Dim = 0,
    lists: Lists = None,
    whole: Paths = None,
    pad: Any = None,
    pad_side: Sides = None,
    widths: Iterable[int] | None = None,
    to: Literal["numpy", "torch", "jax"] | None = None,
    device: Any = None,
    prefetch: int = 0,
) -> Batches[T]:
    """Cuts data into batches of the same structure, as a DataLoader would.

    Each batch is a copy that you may change. Leaves without rows are passed on.

    Args:
        tree: The data. All its leaves must have the same number of rows.
        batch_size: The rows in each batch but the last. With `max_tokens`, the most in any.
        shuffle: Whether each pass has a new random order. Without `seed` or `generator`,
            `torch.manual_seed` governs a tree that holds a tensor, and `np.random.seed` any other.
        seed: Gives the same orders on every backend.
        generator: A NumPy or torch generator to draw orders from.
        sampler: Row numbers, read anew on each pass.
        batch_sampler: A list of row numbers for each batch, read anew on each pass.
        lengths: A number for each row. Rows of like length share a batch.
        max_tokens: The limit on a batch's rows × its longest. Without `lengths`, a row is as long
            as its longest ragged entry. With them, it may be a float.
        drop_last: Whether to leave out a short last batch, or that of each width.
        shard: `(rank, world)`, or True for the process group's: this process's share of each pass.
        copy: False gives unshuffled batches as views.
        dim: The axis along which arrays have their rows, or a dict by path.
        lists: "rows" or "fields" to say how lists are read, or a dict by path.
        whole: Paths whose values have no rows, and are passed on as they are.
        pad: What fills ragged rows up to their batch's longest: a tokenizer, a value, or a dict
            of them by path.
        pad_side: "right" or "left", or a dict by path. By default the tokenizer's, or else right.
        widths: Pads each batch to the least of these that fits, so that a step sees few shapes.
        to: The library to which each batch's arrays, and its tables' numbers, are converted.
        device: Where each batch is moved.
        prefetch: How many batches a background thread prepares ahead.

    Raises:
        TreeError: If the leaves differ in length, or none has rows.

    Examples:
        >>> data = {"x": np.zeros((5, 3)), "name": list("abcde")}
        >>> for batch in treecat.iter_batches(data, 2):
        ...     print(batch["x"].shape, batch["name"])
        (2, 3) ['a', 'b']
        (2, 3) ['c', 'd']
        (1, 3) ['e']
    """
    if batch_size is None and max_tokens is None and batch_sampler is None:
        raise TypeError("iter_batches needs batch_size, max_tokens= or batch_sampler=.")
    size = None if batch_size is None else integer("batch_size", batch_size, 1)
    budget = None if max_tokens is None else checked_budget(max_tokens, lengths is not None)
    if to is not None:
        conversion_target("to", to)
    options = options_for(dim, lists, whole, pad, pad_side)
    cutter = Cutter(tree, options, copy, to, device, integer("prefetch", prefetch, 0))
    data = cutter.measure()
    try:
        labels = {} if sampler is batch_sampler is None else labels_of(data)
        data = cutter.shape(data) if options.pad.is_given or to is not None else data
        _require_paths_used(cutter, data)
        _require_something_to_convert(cutter, data)
        _require_something_to_move(cutter, data)
        cutter.widths = None if widths is None else measured_widths(widths, data, options)
        lengths = _lengths(data, lengths, budget, cutter.widths)
    except Fault as fault:
        raise explain(fault) from None
    has_widths = widths is not None and budget is not None
    schedule = Schedule(data.rows, size, bool(drop_last), lengths, budget, has_widths)
    schedule.set_shard(shard)
    if schedule.shard is not None:
        cutter.require_local(data)
    is_global = shuffle and seed is None and generator is None
    library = shuffling_library(cutter.backends_of(data) if is_global else ())
    try:
        schedule.set_order(shuffle, seed, generator, sampler, batch_sampler, library, labels)
        schedule.require_fresh_order()
    except Fault as fault:
        raise explain(fault) from None
    return Batches(cutter, schedule)


def _lengths(
    data: Data, given: Any, budget: float | None, widths: Widths | None
) -> RowNumbers | None:
    """What rows are batched by."""
    lengths = None if given is None else checked_lengths(given, data.rows)
    if budget is None:
        return lengths
    if widths is None:
        return longest_entries(data) if lengths is None else lengths
    if isinstance(budget, float) or (lengths is not None and lengths.dtype.kind == "f"):
        raise ValueError("With widths=, max_tokens counts entries. Leave out lengths=.")
    return np.asarray(widths.fitting(widths.longest))


def _require_paths_used(cutter: Cutter, data: Data) -> None:
    """A batch shows what a data set holds: its paths, and rows that their fill does not suit."""
    schema = data.schema
    by_leaf = zip(schema.backends, data.leaves, schema.options)
    rows = int(cutter.options.pad.varies and any(each.gives_trees for each in schema.backends))
    if any(own.objection and each.is_handle and each.holds_lists(x) for each, x, own in by_leaf):
        rows = _PROBED_ROWS
    with ExitStack() as threads:
        list(cutter.batches(data, fixed(None, 0, min(data.rows, rows), _PROBED_ROWS), threads))
    schema.require_paths_used(cutter.options)


def _require_something_to_convert(cutter: Cutter, data: Data) -> None:
    def holds_arrays(backends: Iterable[Backend]) -> bool:
        return any(isinstance(x, (ArrayBackend, Padding)) or x.has_devices for x in backends)

    if cutter.to is None or not data.rows or holds_arrays(cutter.backends_of(data)):
        return
    with ExitStack() as threads:  # a data set's arrays may come from padding or converting
        batch = list(cutter.batches(data, fixed(None, 0, 1, 1), threads))
    if not holds_arrays(backend for backend, _ in leaves_in(batch)):
        raise Fault(
            f"has nothing that to={cutter.to!r} could convert",
            "Keep numbers in arrays or tables, pass pad= for ragged ones, or leave out to=.",
        )


def _require_something_to_move(cutter: Cutter, data: Data) -> None:
    if cutter.device is not None and not str(cutter.device).startswith("cpu"):
        backends = [backend_named(cutter.to)] if cutter.to else cutter.backends_of(data)
        if not any(backend.has_devices for backend in backends):
            raise Fault(
                f"has nothing that device={cutter.device!s:.60} could move",
                'Pass to="torch" or to="jax" as well.',
            )
