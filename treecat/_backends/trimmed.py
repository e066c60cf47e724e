"""One batch of an output that `trim=` has cut, on its way to the result or the journal."""

from typing import Any, NamedTuple

import numpy as np

from .._backend import Backend, RowNumbers, Summary


class Trimmed(NamedTuple):
    values: Any  # an array of all rows' entries, back to back along its first axis
    lengths: RowNumbers
    axis: int  # along which the output had its rows


class _TrimmedBackend(Backend):
    library = "trimmed"

    def summary(self, leaf: Any) -> Summary:
        return Summary("an array", "array", leaf.lengths.shape)

    def length(self, leaf: Any, axis: int) -> int:
        return len(leaf.lengths)

    def copy(self, leaf: Any) -> Any:
        return leaf  # no user holds it

    def encode(self, leaf: Any) -> Any:
        return leaf.values, leaf.lengths.tolist(), leaf.axis

    def decode(self, parts: Any) -> Any:
        values, lengths, axis = parts
        return Trimmed(values, np.array(lengths, np.int64), axis)


BACKEND = _TrimmedBackend()
