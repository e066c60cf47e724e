"""The one batching loop: each leaf's reader follows the epoch, and the structure zips them."""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain, repeat
from typing import Any

from .._backend import Backend, Reader, ReadRequest
from .._backends.python import SCALAR, WHOLE
from .._backends.registry import (
    backend_for,
    backend_named,
    holds_tensors,
    resolve_device,
    uploader,
)
from .._errors import Fault, TreeError, as_typed
from .._tree.leaves import convert_tree, copy_leaf, copy_values, leaves_in, move_tree
from .._tree.options import Options
from .epoch import Epoch
from .measure import Data, measure
from .pad import Padding, padded_batch, padding_for, with_columns_apart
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


class Cutter:
    """The data, and what its batches look like."""

    def __init__(
        self,
        tree: Any,
        options: Options,
        copy: bool = True,
        to: str | None = None,
        device: Any = None,
        prefetch: int = 0,
        prefers_rows: bool = False,
    ) -> None:
        self._tree, self.options, self._prefers_rows = tree, options, prefers_rows
        self._copy, self.to, self.device, self._prefetch = copy, to, device, prefetch
        self._padded: Data | None = None

    def measure(self) -> Data:
        """The data as it is now. With `pad`, as it was when `pack` read it."""
        try:
            data = self._padded or measure(self._tree, self.options, self._prefers_rows)
        except Fault as fault:
            raise explain(fault) from None
        self.rows = data.rows
        return data

    def pack(self, data: Data) -> Data:
        """Reads the ragged rows that `pad` covers, unless they are stored."""
        apart = with_columns_apart(data, lambda path: self.options.pad.at(path) is not None)
        data = data if apart is None else measure(apart, self.options)

        def pack_leaf(backend: Backend, leaf: Any, options: Any, length: int | None) -> Backend:
            is_wanted = options.fill is not None and length is not None and not backend.is_handle
            return (is_wanted and padding_for(backend, leaf, options)) or backend

        schema = copy.copy(data.schema)
        schema.backends = schema.map(
            pack_leaf, schema.backends, data.leaves, schema.options, data.lengths
        )
        pairs = zip(data.leaves, schema.backends, data.schema.backends)
        self._padded = data._replace(
            schema=schema, leaves=[x if a is b else None for x, a, b in pairs]
        )
        return self._padded

    def backends_of(self, data: Data) -> Iterator[Backend]:
        """Those of all leaves, also within lists, and within what a handle gives."""
        for backend, leaf, length in zip(data.schema.backends, data.leaves, data.lengths):
            yield backend
            if backend.gives_trees and length:
                leaf = backend.take(leaf, slice(0, 1), 0)
            if (
                backend is not SCALAR and backend_for(type(leaf)) in (None, SCALAR)
            ) or backend.gives_trees:
                yield from (inner for inner, _ in leaves_in(leaf))

    def batches(self, data: Data, epoch: Epoch, threads: ExitStack) -> Iterator[Any]:
        """`threads` gets what ends the prefetching. The iterator may raise Fault, for `explain`."""
        try:
            return iter(_Pass(self, data, epoch, threads).batches() if epoch.batch_count else ())
        except Fault as fault:
            raise explain(fault) from None


def explain(fault: Fault) -> TreeError:
    return fault.explain("cut", "tree")


class _Pass:
    def __init__(self, cutter: Cutter, data: Data, epoch: Epoch, threads: ExitStack) -> None:
        self._cutter, self._data, self._epoch, self._threads = cutter, data, epoch, threads
        self._request = ReadRequest(
            epoch.order, epoch.row_count, cutter._copy, copy_values, SPARE_BYTES
        )
        self._block_bytes = min(BLOCK_BYTES, _ALL_BLOCKS_BYTES // len(data.leaves))
        self._target = cutter.to and backend_named(cutter.to)
        self._device, self._upload = cutter.device, None
        if self._device is not None:
            backends = [self._target] if self._target else cutter.backends_of(data)
            if any(map(holds_tensors, backends)):
                self._device = resolve_device(self._device)
                self._upload = uploader(self._device) if cutter._prefetch else None

    def batches(self) -> Iterable[Any]:
        data, schema, depth = self._data, self._data.schema, self._cutter._prefetch
        readers = schema.map(
            self._reader, schema.backends, data.leaves, schema.options, data.lengths
        )
        stored = [at for at, reader in enumerate(readers) if reader and reader.is_stored]
        are_stored_safe = all(readers[at].is_thread_safe for at in stored)
        ahead = [
            at
            for at, reader in enumerate(readers)
            if depth and reader and (are_stored_safe if reader.is_stored else reader.is_thread_safe)
        ]
        is_ahead = set(ahead)
        from_windows = (
            self._from_windows({at: readers[at] for at in stored}) if stored else iter(())
        )
        columns: list[Any] = []
        for at, reader in enumerate(readers):
            if reader is None:
                columns.append(self._passed_on(at))
                continue
            # With blocks, a prefetching thread would work in bursts longer than the queue covers.
            block_bytes = 0 if at in is_ahead else self._block_bytes
            batches = (
                from_windows
                if reader.is_stored
                else self._cut(at, reader, self._epoch, block_bytes)
            )
            columns.append(self._then(at, batches, self._early_steps(at in is_ahead)))
        if ahead:
            ready = self._threads.enter_context(
                closing(prefetched(zip(*(columns[at] for at in ahead)), depth))
            )
            from_thread = chain.from_iterable(ready)
            columns = [
                from_thread if at in is_ahead else column for at, column in enumerate(columns)
            ]
        if late_steps := self._late_steps():
            columns = [
                c if r is None else self._then(at, c, late_steps)
                for at, (c, r) in enumerate(zip(columns, readers))
            ]
        return schema.structure.build_each(columns)

    def _reader(
        self, backend: Backend, leaf: Any, options: Any, length: int | None
    ) -> Reader | None:
        return None if length is None else backend.reader(leaf, options.axis, self._request)

    def _guard(self, position: int, step: Callable[..., Any]) -> Callable[..., Any]:
        """Adds the leaf's path to the errors of a step that runs later."""

        def guarded(*arguments: Any) -> Any:
            try:
                return step(*arguments)
            except Fault as fault:
                raise schema.locate(fault, position) from None
            except Exception as error:
                error.add_note(f"treecat was reading tree{as_typed(schema.paths()[position])}.")
                raise

        schema = self._data.schema
        return guarded

    def _then(self, position: int, batches: Iterator[Any], steps: Iterable[Step]) -> Iterator[Any]:
        for step in steps:
            batches = map(self._guard(position, step), batches)
        return batches

    def _early_steps(self, is_ahead: bool) -> list[Step]:
        """What a prefetching thread may do with a batch."""
        target = self._target
        steps: list[Step] = (
            [partial(convert_tree, target=target)] if target and target.is_thread_safe else []
        )
        return [*steps, self._upload] if is_ahead and self._upload else steps

    def _late_steps(self) -> list[Step]:
        """What only the user's thread may do: other devices, such as MPS, allow no second one."""
        target, device = self._target, self._device
        steps: list[Step] = (
            [partial(convert_tree, target=target)] if target and not target.is_thread_safe else []
        )
        return steps if device is None else [*steps, partial(move_tree, device=device)]

    def _cut(self, position: int, reader: Reader, epoch: Epoch, block_bytes: int) -> Iterator[Any]:
        batches = leaf_batches(reader, epoch, block_bytes, partial(self._guard, position))
        backend, options = reader.backend, self._cutter.options
        if self._cutter._padded is None:
            return batches
        if backend.gives_trees:
            path = self._data.schema.paths()[position]
            return self._then(
                position, batches, [partial(padded_batch, options=options, path=path)]
            )
        own = self._data.schema.options[position]
        is_padded = own.fill is None or isinstance(backend, Padding)
        return batches if is_padded else map(backend.padded, batches, repeat(own))

    def _passed_on(self, position: int) -> Iterator[Any]:
        schema, leaf = self._data.schema, self._data.leaves[position]
        backend, steps = schema.backends[position], [*self._early_steps(False), *self._late_steps()]
        if backend is not WHOLE:
            leaf = self._guard(position, backend.take)(
                leaf, slice(None), schema.options[position].axis
            )
            backend = backend_for(type(leaf)) or SCALAR
            if self._cutter._copy and (backend.has_rows or backend.copy(leaf) is not leaf):
                return self._then(position, repeat(leaf), [partial(copy_leaf, backend), *steps])
        return repeat(next(self._then(position, iter([leaf]), steps)))

    def _from_windows(self, readers: dict[int, Reader]) -> Iterator[Any]:
        """For each batch, the parts of all stored leaves, one after another."""
        is_prefetched = self._cutter._prefetch > 0
        row_bytes = sum(reader.row_bytes for reader in readers.values())

        def load(window: Epoch) -> list[Any]:
            span = window.edges[0], window.stop
            return [window, [self._guard(at, reader.load)(*span) for at, reader in readers.items()]]

        def cut(loaded: list[Any]) -> Iterator[Any]:
            (window, parts), loaded[:] = loaded, ()  # so that only this generator holds the window
            request = ReadRequest(None, window.row_count, True, copy_values, 0)
            columns = []
            for (at, stored), part in zip(readers.items(), parts):
                options = self._data.schema.options[at]
                backend: Any = backend_for(type(part))
                if self._cutter._padded is not None and options.fill is not None:
                    backend = self._guard(at, padding_for)(backend, part, options) or backend
                reader = backend.reader(part, stored.axis, request)
                columns.append(self._cut(at, reader, window.rebased(), self._block_bytes))
            return chain.from_iterable(zip(*columns))

        loaded: Any = map(load, windows(self._epoch, row_bytes, 1 + is_prefetched))
        if is_prefetched:
            loaded = self._threads.enter_context(closing(prefetched(loaded, 1)))
        return chain.from_iterable(map(cut, loaded))
