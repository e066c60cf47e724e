"""The Encoding objects behind a BatchEncoding's `word_ids()`, and key-value caches."""

import copy
import importlib
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._backend import Backend, Dtypes, LeafOptions, RowValues, SameInAllRows, Summary, Traits
from .python import ROWS, Scalar
from .registry import backend_for


class Encodings(NamedTuple):
    rows: Sequence[Any] | None  # None where there are none, or where they would no longer be true
    width: int | None  # of the array of token ids, if they are in one


class _Padded(Sequence[Any]):
    """Pads an Encoding when it is asked for: copying one takes longer than making its batch."""

    def __init__(self, rows: Sequence[Any], width: int, options: LeafOptions) -> None:
        self.unpadded, self._width, self._options = rows, width, options

    def __len__(self) -> int:
        return len(self.unpadded)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[row] for row in range(len(self))[index]]
        encoding = self.unpadded[index]
        if len(encoding) < self._width:
            encoding, pad_id = copy.copy(encoding), max(int(self._options.fill), 0)
            encoding.pad(self._width, direction=self._options.side, pad_id=pad_id)
        return encoding


def sequence_count(rows: Sequence[Any] | None) -> int | None:
    return getattr(rows, "unpadded", rows)[0].n_sequences if rows else None


class _EncodingsBackend(Backend):
    library = "tokenizers"
    stacks = True

    def summary(self, leaf: Any) -> Summary:
        return Summary("a list of encodings")  # no dtype, so `describe` leaves it out

    def length(self, leaf: Any, axis: int) -> Any:
        return len(leaf.rows) if leaf.rows is not None and axis == 0 else None

    def take(self, leaf: Any, index: Any, axis: int) -> Any:
        if leaf.rows is None or axis:  # along another axis, the tokens are being cut
            return leaf._replace(rows=None)
        rows = [leaf.rows[index]] if isinstance(index, int) else ROWS.take(leaf.rows, index, 0)
        return Encodings(rows, leaf.width)

    def copy(self, leaf: Any) -> Any:
        return leaf._replace(rows=leaf.rows and list(leaf.rows))

    def traits(self, leaf: Any, options: LeafOptions) -> Traits:
        return Traits("encodings")

    def concat(self, pieces: Sequence[Any], options: LeafOptions, dtypes: Dtypes) -> Any:
        if options.axis or any(piece.rows is None for piece in pieces):
            return Encodings(None, None)
        if options.stack:
            if any(len(piece.rows) != 1 for piece in pieces):
                return Encodings(None, None)
            if not options.keeps_lists:
                pieces = [piece._replace(width=len(piece.rows[0])) for piece in pieces]
        width = max(piece.width or 0 for piece in pieces)
        rows: list[Any] = []
        for piece in pieces:
            is_short = options.fill is not None and piece.width not in (None, width)
            rows += _Padded(piece.rows, width, options) if is_short else piece.rows
        return Encodings(rows, width or None)

    def padded(self, batch: Any, options: LeafOptions, least: int) -> Any:
        if not batch.rows or batch.width is not None:
            return batch
        width = max(least, *map(len, batch.rows))
        return Encodings(_Padded(batch.rows, width, options), width)

    def encode(self, leaf: Any) -> Any:
        return leaf.rows and [row.__getstate__().decode() for row in leaf.rows], leaf.width

    def row_values(self, leaf: Any, axis: Any) -> RowValues:
        return SameInAllRows(None)  # the token ids beside them say what they hold

    def decode(self, parts: Any) -> Any:
        states, width = parts
        rows = states and [importlib.import_module("tokenizers").Encoding() for _ in states]
        for row, state in zip(rows or (), states or (), strict=True):
            row.__setstate__(state.encode())
        return Encodings(rows, width)


class _CacheBackend(Scalar):
    """A cache is one object to a join, but its tensors must not stay behind on a device."""

    library = "transformers"

    def to_device(self, leaf: Any, device: Any) -> Any:
        """Of a cache, or of any part of one."""
        cls = type(leaf)
        backend = backend_for(cls)
        if backend is not None and backend is not self:
            return backend.to_device(leaf, device)
        if isinstance(leaf, sys.modules["torch"].device):
            return cls(device)
        if cls is list:
            return [self.to_device(value, device) for value in leaf]
        if cls is tuple or hasattr(cls, "_fields"):
            return tuple.__new__(cls, self.to_device(list(leaf), device))
        if backend is None and not isinstance(leaf, dict):
            return leaf
        moved = copy.copy(leaf)
        if isinstance(leaf, dict):  # as a linear-attention layer keeps its states
            moved.update(self._moved_entries(leaf, device))
        else:
            vars(moved).update(self._moved_entries(vars(leaf), device))
        return moved

    def _moved_entries(self, entries: dict[Any, Any], device: Any) -> dict[Any, Any]:
        return {key: self.to_device(value, device) for key, value in entries.items()}


BACKEND = _EncodingsBackend()
CACHE = _CacheBackend()
