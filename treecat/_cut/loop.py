"""The one batching loop: each leaf's reader follows the epoch, and the structure zips them."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from functools import cached_property, partial
from itertools import chain, pairwise, repeat, starmap
from typing import Any, NamedTuple

import numpy as np

from .._backend import Backend, Reader, ReadRequest
from .._backends.python import SCALAR, WHOLE
from .._backends.registry import backend_for
from .._errors import Fault, Path, as_typed
from .._tree.leaves import convert_tree, copy_leaf, copy_values, move_tree
from .epoch import Epoch
from .measure import Data
from .pad import ExtentLog, Extents, Padding, Shaping, padding_for
from .prefetch import prefetched
from .windows import windows

BLOCK_BYTES = 2**20  # for each leaf. A larger block leaves the cache before it is used.
_ALL_BLOCKS_BYTES = 64 * 2**20
# A batch that is kept holds on to its block, which is at most this many batches or bytes.
_SHARING_BATCHES, _SHARING_BYTES = 16, 64 * 1000
SPARE_BYTES = 256 * 2**20  # for copies of the data that are faster to cut

Step = Callable[[Any], Any]


def leaf_batches(
    reader: Reader, epoch: Epoch, block_bytes: int, guard: Step = lambda read: read
) -> Iterator[Any]:
    """One leaf's part of each batch. `guard` wraps each call of the reader."""
    edges = epoch.edges
    if isinstance(edges, range) and reader.row_bytes:
        batch_bytes = reader.row_bytes * edges.step
        sharing = reader.batches_per_block or max(_SHARING_BATCHES, _SHARING_BYTES // batch_bytes)
        # Along a later axis, splitting a block copies it again, which pays only for tiny batches.
        batches = min(block_bytes // (32 if reader.axis else 1) // batch_bytes, sharing)
        if batches >= 4 and epoch.batch_count > 1:
            return chain.from_iterable(map(guard(reader.batches), epoch.blocks(batches)))
    return map(guard(reader.read), edges, chain(edges[1:-1], [epoch.stop] * (len(edges) > 1)))


class Delivery(NamedTuple):
    """What batches look like, and how they reach the user."""

    copy: bool
    shaping: Shaping | None  # if `pad` or `to` is given
    target: Any  # the backend that arrays are converted to, or None
    device: Any
    prefetch: int
    upload: Step | None  # how the prefetching thread may move a batch
    log: ExtentLog | None  # for a job: where to say how each batch was padded

    def steps(self, is_ahead: bool, source: Backend) -> tuple[list[Step], list[Step]]:
        """What a prefetching thread may do with a batch, and what only the user's may."""
        early: list[Step] = []
        late: list[Step] = []
        if self.target is not None:
            steps = early if self.target.is_thread_safe else late
            is_known = isinstance(source, Padding) and source.rows.gives_numpy_numbers
            convert = partial(convert_tree, target=self.target)
            steps.append(self.target.from_numpy if is_known else convert)
        if is_ahead and self.upload is not None:
            early.append(self.upload)
        if self.device is not None:  # some devices, such as MPS, allow no second thread
            late.append(partial(move_tree, device=self.device))
        return early, late


class Loop:
    """`threads` gets what ends the prefetching."""

    def __init__(self, data: Data, epoch: Epoch, delivery: Delivery, threads: ExitStack) -> None:
        self._data, self._schema, self._epoch = data, data.schema, epoch
        self._delivery, self._threads = delivery, threads
        self._block_bytes = min(BLOCK_BYTES, _ALL_BLOCKS_BYTES // len(data.leaves))

    def batches(self) -> Iterable[Any]:
        readers, depth = self._readers(), self._delivery.prefetch
        if self._delivery.log is not None and self._delivery.shaping is not None:
            self._delivery.log.update({at: deque() for at in readers})
        stored = {at: reader for at, reader in readers.items() if reader.is_stored}
        ahead = {at for at, reader in readers.items() if depth and reader.is_thread_safe}
        if not ahead.issuperset(stored):  # their batches come from one iterator
            ahead.difference_update(stored)
        columns: dict[int, Iterator[Any]] = dict.fromkeys(stored, self._from_windows(stored))
        late = {}
        for at, reader in readers.items():
            if at not in stored:
                # With blocks, a thread would work in bursts longer than its queue covers.
                block_bytes = 0 if at in ahead else self._block_bytes
                columns[at] = self._cut(at, reader, self._epoch, block_bytes, self._epoch)
            early, late[at] = self._delivery.steps(at in ahead, reader.backend)
            columns[at] = self._then(at, columns[at], early)
        if ahead:
            ready = self._prefetched(zip(*(columns[at] for at in sorted(ahead))), depth)
            columns |= dict.fromkeys(ahead, chain.from_iterable(ready))
        leaves = [
            self._then(at, columns[at], late[at]) if at in columns else self._passed_on(at)
            for at in range(len(self._data.leaves))
        ]
        structure = self._schema.structure
        if self._delivery.log is not None:  # `zip` would keep a batch that ran out of memory
            return map(lambda *parts: structure.build(parts), *leaves)
        return structure.build_each(leaves)

    def _readers(self) -> dict[int, Reader]:
        data, schema, epoch = self._data, self._schema, self._epoch
        copy = self._delivery.copy
        request = ReadRequest(epoch.order, epoch.row_count, copy, copy_values, SPARE_BYTES)

        def reader(backend: Backend, leaf: Any, options: Any, length: int | None) -> Any:
            return None if length is None else backend.reader(leaf, options.axis, request)

        found = schema.map(reader, schema.backends, data.leaves, schema.options, data.lengths)
        return {at: each for at, each in enumerate(found) if each is not None}

    def _prefetched(self, items: Iterator[Any], depth: int) -> Iterator[Any]:
        return self._threads.enter_context(closing(prefetched(items, depth)))

    def _guard(self, position: int, step: Callable[..., Any]) -> Callable[..., Any]:
        """Adds the leaf's path to the errors of a step that runs later."""

        def guarded(*arguments: Any) -> Any:
            try:
                return step(*arguments)
            except Fault as fault:
                raise schema.locate(fault, position) from None
            except Exception as error:
                error.add_note(f"treecat was reading tree{as_typed(schema.paths()[position])}.")
                if isinstance(error, StopIteration):  # it would look like the end of the pass
                    raise RuntimeError("Reading a batch raised StopIteration.") from error
                raise

        schema = self._schema
        return guarded

    def _then(self, position: int, batches: Iterator[Any], steps: Iterable[Step]) -> Iterator[Any]:
        for step in steps:
            batches = map(self._guard(position, step), batches)
        return batches

    def _cut(
        self, position: int, reader: Reader, epoch: Epoch, block_bytes: int, in_data: Epoch
    ) -> Iterator[Any]:
        """`epoch` numbers the reader's rows, and `in_data` is the same batches of the data."""
        backend, shaping = reader.backend, self._delivery.shaping
        guard = partial(self._guard, position)
        if shaping is None:
            return leaf_batches(reader, epoch, block_bytes, guard)
        path, own = self._paths[position], self._schema.options[position]
        least = shaping.least_widths(in_data)
        if isinstance(backend, Padding):
            widths = guard(shaping.widths_at)(path, epoch.largest(backend.rows.lengths), least)
            padded = map(guard(next), repeat(backend.batches(epoch, widths), epoch.batch_count))
            spans = pairwise(epoch.edge_array().tolist())
            extents = (
                backend.extents(path, epoch.rows(*span), width)
                for span, width in zip(spans, widths.tolist())
            )
            return self._logged(position, padded, extents)
        batches = leaf_batches(reader, epoch, block_bytes, guard)
        if backend.is_handle:
            shaped = map(guard(shaping.shaped), batches, least.tolist(), repeat(path), repeat(own))
            return starmap(partial(self._log, position), shaped)
        if own.fill is not None:
            widths = shaping.widths_at(path, np.zeros_like(least), least)
            batches = map(backend.padded, batches, repeat(own), widths.tolist())
        return self._logged(position, batches, repeat({}))

    @cached_property
    def _paths(self) -> list[Path]:
        return self._schema.paths()

    def _log(self, position: int, batch: Any, extents: Extents) -> Any:
        if self._delivery.log is not None:
            self._delivery.log[position].append(extents)
        return batch

    def _logged(
        self, position: int, batches: Iterator[Any], extents: Iterator[Extents]
    ) -> Iterator[Any]:
        if self._delivery.log is None:
            return batches
        return map(self._log, repeat(position), batches, extents)

    def _passed_on(self, position: int) -> Iterator[Any]:
        backend, leaf = self._schema.backends[position], self._data.leaves[position]
        steps = [*chain(*self._delivery.steps(False, backend))]
        if backend is not WHOLE:
            axis = self._schema.options[position].axis
            leaf = self._guard(position, backend.take)(leaf, slice(None), axis)
            backend = backend_for(type(leaf)) or SCALAR
            if self._delivery.copy and (backend.has_rows or backend.copy(leaf) is not leaf):
                return self._then(position, repeat(leaf), [partial(copy_leaf, backend), *steps])
        return repeat(next(self._then(position, iter([leaf]), steps)))

    def _from_windows(self, readers: dict[int, Reader]) -> Iterator[Any]:
        """For each batch, the parts of all stored leaves, one after another."""
        is_prefetched = self._delivery.prefetch > 0
        row_bytes = sum(reader.row_bytes for reader in readers.values())

        def load(window: Epoch) -> list[Any]:
            span = window.edges[0], window.stop
            return [window, [self._guard(at, reader.load)(*span) for at, reader in readers.items()]]

        def cut(loaded: list[Any]) -> Iterator[Any]:
            (window, parts), loaded[:] = loaded, ()  # so that only the readers hold the window
            request = ReadRequest(None, window.row_count, True, copy_values, 0)
            columns = []
            for (at, stored), part in zip(readers.items(), parts):
                options = self._schema.options[at]
                backend: Any = backend_for(type(part))
                if self._delivery.shaping is not None:
                    backend = self._guard(at, padding_for)(backend, part, options) or backend
                reader = backend.reader(part, stored.axis, request)
                columns.append(self._cut(at, reader, window.rebased(), self._block_bytes, window))
            return chain.from_iterable(zip(*columns))

        loaded: Iterator[Any] = map(load, windows(self._epoch, row_bytes, 1 + is_prefetched))
        if is_prefetched and readers:
            loaded = self._prefetched(loaded, 1)
        return chain.from_iterable(map(cut, loaded))
