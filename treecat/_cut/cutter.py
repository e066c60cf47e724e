"""The data that is being cut, and the options that say what its batches look like."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from .._backend import Backend
from .._backends.python import ROWS, WHOLE
from .._backends.registry import backend_named, holds_tensors, resolve_device, uploader
from .._errors import Fault, TreeError
from .._tree.leaves import leaves_in
from .._tree.options import Options
from .epoch import Epoch
from .loop import Delivery, Loop
from .measure import Data, measure
from .pad import padding_for, with_columns_apart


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

    def batches(self, data: Data, epoch: Epoch, threads: ExitStack) -> Iterator[Any]:
        """`threads` gets what ends the prefetching. The iterator may raise Fault, for `explain`."""
        if not epoch.batch_count:
            return iter(())
        target, device, upload = backend_named(self.to) if self.to else None, self.device, None
        backends = self.backends_of(data) if target is None else [target]
        if device is not None and any(map(holds_tensors, backends)):
            device = resolve_device(device)
            upload = uploader(device) if self._prefetch else None
        padding = None if self._padded is None else self.options
        delivery = Delivery(self._copy, padding, target, device, self._prefetch, upload)
        try:
            return iter(Loop(data, epoch, delivery, threads).batches())
        except Fault as fault:
            raise explain(fault) from None


def explain(fault: Fault) -> TreeError:
    return fault.explain("cut", "tree")
