"""`iter_batches`."""

from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing
from itertools import chain
from typing import Any, Generic, TypeVar

from .._tree.lists import Lists, list_rule
from .._tree.walk import leaves_in
from .order import choose_order
from .plan import Plan, whole_number
from .progress import Progress

T = TypeVar("T")


# No method: a pass that knew its Batches would form a cycle, and its thread would outlive the loop.
def _one_pass(plan: Plan, progress: Progress) -> Generator[Any, None, None]:
    data, is_counted = plan.measure(), progress.is_counted
    current = progress.begin(data.rows)
    order, start = current.draw.rows, current.position or 0
    stop = data.rows if order is None else len(order)
    stop -= (stop - start) % plan.size if plan.drop_last and start < stop else 0
    if start < stop:
        ends = chain(range(start + plan.size, stop, plan.size), [None if is_counted else stop])
        with closing(plan.cut(data, order, start, stop)) as batches:
            for current.position, batch in zip(ends, batches):
                yield batch
    current.position = None


class Batches(Generic[T]):
    """What `iter_batches` returns. Each `for` loop over it is a new pass, and `len()` counts one.

    Attributes:
        batch_size: The rows in a full batch.
        sampler: The sampler, if one was given.
    """

    __module__ = "treecat"

    def __init__(self, plan: Plan, progress: Progress, sampler: Any) -> None:
        self.batch_size = plan.size
        if sampler is not None:  # Lightning takes these two for signs of a shuffled order
            self.sampler, self.batch_sampler = sampler, None
        self._plan = plan
        self._progress = progress
        self._begun: Any = None  # the pass that `next(batches)` is in

    def __len__(self) -> int:
        self._progress.is_counted = True
        rows, size = self._progress.order.length(self._plan.measure().rows), self._plan.size
        return rows // size if self._plan.drop_last else -(-rows // size)

    def __iter__(self) -> Iterator[T]:
        begun, self._begun = self._begun, None
        if begun is not None and begun.gi_suspended:
            return begun  # type: ignore[no-any-return]
        self._progress.is_counted = False
        return _one_pass(self._plan, self._progress)

    def __next__(self) -> T:
        """As on a generator: a loop that follows goes on from here."""
        if self._begun is None:
            self._begun = iter(self)
        return next(self._begun)  # type: ignore[no-any-return]

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_begun": None}

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch handed out, as a small dict of text and numbers.

        Examples:
            >>> batches = treecat.iter_batches(np.arange(6), 2, shuffle=True, seed=0)
            >>> running = iter(batches)
            >>> first = next(running)
            >>> resumed = treecat.iter_batches(np.arange(6), 2, shuffle=True, seed=0)
            >>> resumed.load_state_dict(batches.state_dict())
            >>> np.array_equal(list(resumed), list(running))
            True
        """
        return self._progress.save(self._plan.measure().rows)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass the rest of the saved one, and later passes those that followed it.

        Raises:
            ValueError: If the state is for another number of rows or another kind of order.
        """
        self._progress.load(state, self._plan.measure().rows)
        self._begun = None


def iter_batches(
    tree: T,
    batch_size: int,
    *,
    shuffle: bool = False,
    seed: int | None = None,
    generator: Any = None,
    sampler: Iterable[Any] | None = None,
    drop_last: bool = False,
    copy: bool = True,
    dim: int = 0,
    lists: Lists = None,
    device: Any = None,
    prefetch: int = 0,
) -> Batches[T]:
    """Cuts data into batches of the same structure, as a DataLoader would.

    Each batch is a copy that you may change. Leaves without rows are passed on.

    Args:
        tree: The data. All its leaves must have the same number of rows.
        batch_size: The rows in each batch but the last.
        shuffle: Whether each pass has a new random order. Without `seed` or `generator`,
            `torch.manual_seed` governs a tree that holds a tensor, and `np.random.seed` any other.
        seed: Gives the same orders on every backend.
        generator: A NumPy or torch generator to draw orders from.
        sampler: Row numbers, read anew on each pass.
        drop_last: Whether to leave out a short last batch.
        copy: False gives unshuffled batches as views.
        dim: The axis along which arrays have their rows.
        lists: "rows" or "fields" to say how lists are read, or a dict by path.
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
    size, depth = whole_number("batch_size", batch_size, 1), whole_number("prefetch", prefetch, 0)
    plan = Plan(tree, list_rule(lists, dim), size, drop_last, copy, device, depth)
    data = plan.measure()
    libraries = (kind.library for kind, _ in leaves_in(data.leaves))
    has_tensor = shuffle and seed is None and not {"torch", "tensordict"}.isdisjoint(libraries)
    order = choose_order(shuffle, seed, generator, sampler, data.rows, has_tensor)
    return Batches(plan, Progress(order), sampler)
