"""A record: some rows' numbers, and what the step made of them."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from .._backend import RowNumbers
from .._cut.pad import Extent, Extents
from .._errors import Attribute, listing
from .._tree.leaves import copy_tree, move_tree


class Record(NamedTuple):
    """It holds the output as the step gave it, so that any options can join it."""

    rows: RowNumbers
    output: Any
    given: int  # the rows that the step got, with those that only filled its batch up
    extents: Extents

    def copied(self, device: Any) -> Record:
        """One that the step cannot change, should it use its buffers again."""
        output = self.output if device is None else move_tree(self.output, device)
        return self._replace(output=copy_tree(output))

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


def _plain(step: Hashable) -> Hashable:
    return str(step) if type(step) is Attribute else step


def describe_rows(rows: RowNumbers) -> str:
    if len(rows) == 1:
        return f"row {rows[0]}"
    if (np.diff(rows) == 1).all():
        return f"rows {rows[0]} to {rows[-1]}"
    return f"rows {listing(rows.tolist())}"
