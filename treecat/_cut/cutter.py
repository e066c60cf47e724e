"""The data that is being cut, and the options that say what its batches look like."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from .._backend import Backend, LeafOptions
from .._backends.python import ROWS, WHOLE
from .._backends.registry import backend_named, holds_tensors, resolve_device, uploader
from .._errors import Fault, TreeError
from .._join.user_rows import refuse_ragged
from .._tree.leaves import leaves_in
from .._tree.options import DEFAULTS, Options
from .._tree.schema import flatten
from .columns import with_columns_apart
from .epoch import Epoch
from .loop import Delivery, Loop
from .measure import Data, measure
from .pad import ExtentLog, Padding, Shaping, Widths, padding_for

_SAMPLED_ROWS = 64


class Cutter:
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
        self.widths: Widths | None = None
        self._is_shaped = False
        self._read: Data | None = None  # the data, if it is not read anew for each pass

    @property
    def pads(self) -> bool:
        return self._is_shaped and self.options.pad.is_given

    def measure(self) -> Data:
        """The data as it is now, or else as it was when it had to be read into a copy."""
        data = self._read or self.as_given()
        self.rows = data.rows
        if data.schema.has_read_files:
            self._tree = data.schema.structure.build(data.leaves)
        return data

    def as_given(self) -> Data:
        """The data as the user holds it, before `shape`."""
        try:
            return measure(self._tree, self.options, self._prefers_rows)
        except Fault as fault:
            raise explain(fault) from None

    def shape(self, data: Data) -> Data:
        """For `pad` and `to`: takes tables apart, and packs ragged rows that are not stored."""
        self._is_shaped = True
        apart = with_columns_apart(data.schema, data.leaves, self.options, self.to is not None)
        if apart is not None:
            data = self._read = measure(apart, self.options)
        if self.pads:
            data = self._read = _packed(data)
        return data

    def backends_of(self, data: Data) -> Iterator[Backend]:
        """Those of all leaves, also within lists, and within what a handle gives."""
        for backend, leaf, length in zip(data.schema.backends, data.leaves, data.lengths):
            yield backend
            if backend.gives_trees and length:
                leaf = backend.take(leaf, slice(0, 1), 0)
            if backend.gives_trees or backend in (ROWS, WHOLE):
                yield from (inner for inner, _ in leaves_in(leaf))

    def require_local(self, data: Data) -> None:
        """For data of which each rank will cut other rows."""

        def check(backend: Backend, leaf: Any, length: int | None) -> None:
            if length is not None:
                backend.require_local(leaf)

        try:
            data.schema.map(check, data.schema.backends, data.leaves, data.lengths)
        except Fault as fault:
            raise explain(fault) from None

    def batches(
        self, data: Data, epoch: Epoch, threads: ExitStack, log: ExtentLog | None = None
    ) -> Iterator[Any]:
        """`threads` gets what ends the prefetching. The iterator may raise Fault, for `explain`."""
        if not epoch.batch_count:
            return iter(())
        target, device, upload = backend_named(self.to) if self.to else None, self.device, None
        backends = self.backends_of(data) if target is None else [target]
        if device is not None and any(map(holds_tensors, backends)):
            device = resolve_device(device)
            upload = uploader(device) if self._prefetch else None
        shaping = Shaping(self.options, bool(self.to), self.widths) if self._is_shaped else None
        delivery = Delivery(self._copy, shaping, target, device, self._prefetch, upload, log)
        try:
            return iter(Loop(data, epoch, delivery, threads).batches())
        except Fault as fault:
            raise explain(fault) from None


def _may_pad(backend: Backend, leaf: Any) -> bool:
    if not backend.is_handle:
        return isinstance(backend, Padding)
    return backend.holds_lists(leaf) or backend.stored_sizes(leaf) != {}


def _require_not_ragged(backend: Backend, leaf: Any) -> None:
    """Of a table or a data set, it looks at the first rows."""
    if _may_pad(backend, leaf) or (backend.stacks and backend.ragged(leaf) is None):
        return
    if backend.gives_trees:
        schema, parts = flatten(backend.take(leaf, slice(0, _SAMPLED_ROWS), 0), DEFAULTS, "cut")
        schema.map(_require_not_ragged, schema.backends, parts)
    elif (columns := backend.columns(leaf)) is not None:
        for column in columns.values():
            _require_not_ragged(backend, column)
    elif length := backend.length(leaf, 0):
        count = length if backend is ROWS or backend.stacks else min(length, _SAMPLED_ROWS)
        refuse_ragged(backend.take(leaf, row, 0) for row in range(count))


def _packed(data: Data) -> Data:
    def pack(backend: Backend, leaf: Any, options: LeafOptions, length: int | None) -> Backend:
        is_at_hand = length is not None and not backend.is_handle
        return (padding_for(backend, leaf, options) if is_at_hand else None) or backend

    def refuse(backend: Backend, leaf: Any, options: LeafOptions, length: int | None) -> None:
        if options.fill is not None and length and (is_in_vain or options.is_fill_its_own):
            _require_not_ragged(backend, leaf)

    schema, before = copy.copy(data.schema), data.schema.backends
    schema.backends = schema.map(pack, before, data.leaves, schema.options, data.lengths)
    is_in_vain = not any(map(_may_pad, schema.backends, data.leaves))  # it was meant for something
    schema.map(refuse, schema.backends, data.leaves, schema.options, data.lengths)
    leaves = [x if a is b else None for x, a, b in zip(data.leaves, schema.backends, before)]
    return data._replace(schema=schema, leaves=leaves)


def explain(fault: Fault) -> TreeError:
    return fault.explain("cut", "tree")
