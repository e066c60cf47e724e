"""The per-row Encoding objects behind a Hugging Face BatchEncoding's `word_ids()` and the like."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

from .kind import Join
from .table import Schema, TableKind


class Encodings(NamedTuple):
    rows: list[Any] | None  # None where there are none, or where they would no longer be true
    width: int | None  # of the array of token ids, if they are in one


def _padded(encoding: Any, width: int, join: Join) -> Any:
    encoding = copy.copy(encoding)
    encoding.pad(width, direction=join.side, pad_id=max(int(join.fill), 0))
    return encoding


class EncodingsKind(TableKind):
    library = "tokenizers"

    def length(self, leaf: Any, dim: int) -> Any:
        return len(leaf.rows) if leaf.rows is not None and dim == 0 else None

    def whole(self, leaf: Any) -> Any:
        return leaf._replace(rows=None)  # the tokens are being cut along another axis

    def copy(self, leaf: Any) -> Any:
        return leaf._replace(rows=leaf.rows and list(leaf.rows))

    def take(self, leaf: Any, index: Any, dim: int) -> Any:
        if isinstance(index, slice):
            return leaf._replace(rows=leaf.rows[index])
        return leaf._replace(rows=[leaf.rows[position] for position in index.tolist()])

    def row(self, leaf: Any, position: int, dim: int) -> Any:
        return leaf._replace(rows=[leaf.rows[position]])

    def as_batch(self, sample: Any, join: Join) -> Any:
        if sample.rows is None or len(sample.rows) != 1:
            return Encodings(None, None)
        return sample if join.keeps_lists else sample._replace(width=len(sample.rows[0]))

    def concat(self, pieces: Sequence[Any], schema: Schema, join: Join) -> Any:
        if join.dim != 0 or any(piece.rows is None for piece in pieces):
            return Encodings(None, None)
        width = max(piece.width or 0 for piece in pieces)
        rows: list[Any] = []
        for piece in pieces:
            is_short = join.fill is not None and piece.width is not None and piece.width < width
            rows += [_padded(row, width, join) for row in piece.rows] if is_short else piece.rows
        return Encodings(rows, width or None)


ENCODINGS = EncodingsKind()
