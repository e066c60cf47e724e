"""`rebatch`: chunks of any sizes become batches of one size."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any

from .._backend import ReadRequest
from .._backends.python import WHOLE
from .._errors import Fault, integer
from .._join.array_checks import EMPTY
from .._join.joiner import Joiner, join_column, join_items
from .._join.plan import JoinPlan, require_many
from .._tree.leaves import copy_tree, copy_values
from .._tree.node import are_equal
from .._tree.options import Dim, Lists, Paths, Sides, options_for
from .epoch import fixed
from .loop import BLOCK_BYTES, leaf_batches
from .measure import common_length


def rebatch[T](
    items: Iterable[T],
    batch_size: int,
    *,
    drop_last: bool = False,
    dim: Dim = 0,
    pad: Any = None,
    pad_side: Sides = None,
    lists: Lists = None,
    whole: Paths = None,
) -> Iterator[T]:
    """Batches of one size from chunks of any sizes, in order. Each batch is a copy.

    Chunks are checked as in `cat`, whose options these are. One is read only when the next batch
    needs it, so the stream may be endless. A leaf without rows is passed on, and must be equal in
    all chunks.

    Args:
        items: The chunks.
        batch_size: The rows in each batch but the last.
        drop_last: Whether to leave out a short last batch.

    Examples:
        >>> chunks = ({"x": np.arange(n), "tag": ["a"] * n} for n in (3, 0, 4))
        >>> [batch["x"].tolist() for batch in treecat.rebatch(chunks, 2)]
        [[0, 1], [2, 0], [1, 2], [3]]
    """
    size, options = (
        integer("batch_size", batch_size, 1),
        options_for(dim, lists, whole, pad, pad_side),
    )
    if type(items) is not list and type(items) is not tuple:
        require_many(items, "rebatch")
    return _Rebatcher(JoinPlan(options), size).batches(iter(items), drop_last)


class _Rebatcher(Joiner):
    """A joiner whose columns only check."""

    def __init__(self, plan: JoinPlan, size: int) -> None:
        super().__init__(plan)
        self._size = size
        self._chunks: list[tuple[list[Any], int]] = []  # checked, each with its rows
        self._passed: dict[int, Any] | None = None  # the leaves without rows
        self._carried: list[list[Any]] = []  # the start of the next batch, in pieces
        self._carried_rows = 0

    def keep(self, leaves: Sequence[Any], index: int, note: Any) -> None:
        leaves = self.check(leaves, index)
        lengths = self.schema.map(self._length, self.columns, leaves)
        rows = common_length(self.schema, lengths, "item")
        if self._passed is None:
            self._passed = {at: copy_tree(leaves[at]) for at, n in enumerate(lengths) if n is None}
        for at, value in self._passed.items():
            if lengths[at] is not None or not are_equal(leaves[at], value):
                remedy = "A batch may have rows of several items, so give it a value for each row."
                raise self.schema.locate(
                    Fault("has one value without rows", remedy, "has another"), at
                )
        self._chunks.append((leaves, rows))

    def _length(self, column: Any, leaf: Any) -> int | None:
        if not column.has_rows:
            return None
        return (
            0
            if getattr(leaf, "shape", None) == EMPTY
            else column.backend.length(leaf, column.options.axis)
        )

    def batches(self, items: Iterator[Any], drop_last: bool) -> Iterator[Any]:
        try:
            for item in items:
                self.add(item)
                del item
                while self._chunks:
                    yield from self._cut(*self._chunks.pop(0))
            if self.count:
                self.conclude()
            while self._chunks:
                yield from self._cut(*self._chunks.pop(0))
            if self._carried_rows and not drop_last:
                yield self._joined()
        except Fault as fault:
            raise fault.explain("rebatch") from None

    def _cut(self, leaves: list[Any], rows: int) -> Iterator[Any]:
        passed, size = self._passed or {}, self._size
        request = ReadRequest(None, rows, True, copy_values, 0)
        readers = [
            None
            if at in passed or not rows
            else column.backend.reader(leaf, column.options.axis, request)
            for at, (column, leaf) in enumerate(zip(self.columns, leaves))
        ]
        start = min(size - self._carried_rows, rows) if self._carried_rows else 0
        if start and self._carried_rows + start == size:
            self._carried.append(
                [
                    r and r.backend.take(leaf, slice(0, start), r.axis)
                    for r, leaf in zip(readers, leaves)
                ]
            )
            yield self._joined()
        elif start:
            self._carry(readers, 0, start)
        epoch = fixed(None, start, rows, size, drop_last=True)
        if epoch.batch_count:
            columns = [
                leaf_batches(r, epoch, BLOCK_BYTES) if r else self._passed_on(at)
                for at, r in enumerate(readers)
            ]
            yield from self.schema.structure.build_each(columns)
        if epoch.stop < rows:
            self._carry(readers, epoch.stop, rows)

    def _passed_on(self, position: int) -> Iterator[Any]:
        values = repeat((self._passed or {})[position])
        return values if self.schema.backends[position] is WHOLE else map(copy_tree, values)

    def _carry(self, readers: list[Any], start: int, stop: int) -> None:
        self._carried.append([reader and reader.read(start, stop) for reader in readers])
        self._carried_rows += stop - start

    def _joined(self) -> Any:
        def join(position: int, column: Any, pieces: Sequence[Any]) -> Any:
            if position in (self._passed or ()):
                return next(self._passed_on(position))
            if column.backend.gives_trees:
                return join_items(pieces, self.plan)
            return join_column(column.backend, pieces, column.options, self.plan)

        carried, self._carried, self._carried_rows = self._carried, [], 0
        leaves = self.schema.map(join, range(len(self.columns)), self.columns, zip(*carried))
        return self.schema.structure.build(leaves)
