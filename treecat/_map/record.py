"""A record: some rows' numbers, and what the step made of them."""

from collections.abc import Callable, Hashable
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

from .._backend import Backend, RowNumbers
from .._cut.pad import Extent, Extents
from .._errors import Attribute, Fault, listing
from .._tree.leaves import copy_tree, leaves_in, map_leaves, move_tree


class Record(NamedTuple):
    """It holds the output as the step gave it, so that any options can join it."""

    rows: RowNumbers
    output: Any
    given: int  # the rows that the step got, with those that only filled its batch up
    extents: Extents

    def copied(self, device: Any) -> Record:
        """One that the step cannot change, should it use its buffers again."""
        return self._changed(
            lambda tree: copy_tree(tree if device is None else move_tree(tree, device))
        )

    def on_cpu(self) -> Record:
        return self._changed(_on_cpu)

    def _changed(self, change: Callable[[Any], Any]) -> Record:
        try:
            return self._replace(output=change(self.output))
        except Fault as fault:
            raise fault.explain("concatenate") from None

    def stored(self) -> dict[str, Any]:
        """All but its row numbers, in plain containers."""
        padding = [
            [[*map(_plain, path)], axis, extent.lengths.tolist(), extent.width, extent.side]
            for (path, axis), extent in self.extents.items()
        ]
        return {"output": self.output, "given": self.given, "padding": padding}

    @classmethod
    def restored(cls, rows: RowNumbers, stored: dict[str, Any]) -> Record:
        extents = {
            (tuple(path), axis): Extent(np.array(lengths, np.int64), width, side)
            for path, axis, lengths, width, side in stored["padding"]
        }
        return cls(rows, stored["output"], stored["given"], extents)


def _on_cpu(tree: Any) -> Any:
    """What is there stays as it is: a move would give a TensorDict a device."""

    def is_elsewhere(backend: Backend, leaf: Any) -> bool:
        device = backend.summary(leaf).device if backend.has_devices else ""
        return bool(device) and "cpu" not in device.lower()

    def moved(backend: Backend, leaf: Any) -> Any:
        return backend.to_device(leaf, "cpu") if is_elsewhere(backend, leaf) else leaf

    return map_leaves(moved, tree) if any(starmap(is_elsewhere, leaves_in(tree))) else tree


def _plain(step: Hashable) -> Hashable:
    return str(step) if type(step) is Attribute else step


def first_rows(extents: Extents, count: int) -> Extents:
    return {key: each._replace(lengths=each.lengths[:count]) for key, each in extents.items()}


def describe_rows(rows: RowNumbers) -> str:
    if len(rows) == 1:
        return f"row {rows[0]}"
    if (np.diff(rows) == 1).all():
        return f"rows {rows[0]} to {rows[-1]}"
    return f"rows {listing(rows.tolist())}"
