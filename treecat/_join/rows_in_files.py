"""A list of rows on its way to a directory. Its arrays leave memory as they arrive."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from pathlib import Path as FilePath
from typing import Any, NamedTuple

import numpy as np

from .._array import PLAIN_LAYOUT, ArrayBackend
from .._backend import RowNumbers, Shape
from .._backends.python import are_immutable
from .._backends.registry import backend_for
from .._lengths import edges_of
from .._storage.buffer import ByteBuffer, Bytes, NamedFile, as_bytes
from .._storage.decoding import Decoder
from .._storage.encoding import Encoder, alike_hosts
from .._storage.manifest import ResultWriter, Written, append_aligned
from .._storage.npy import finish_file, write_file
from .._tree.leaves import copy_values, leaves_in
from .column import RowsColumn
from .plan import JoinPlan
from .reordering import BLOCK_BYTES, ragged_blocks

LARGE_ROW_BYTES = 4096  # a smaller row takes less memory than its description would


class _Kind(NamedTuple):
    """What arrays have in common that differ only in their length."""

    backend: ArrayBackend
    dtype: Any
    bits: np.dtype[Any]
    entry_shape: Shape


class _Packed(NamedTuple):
    """Rows of one kind, back to back in a buffer."""

    buffer: ByteBuffer
    start: int
    stop: int
    lengths: RowNumbers
    kind: _Kind

    def rows(self) -> Iterator[Any]:
        backend, dtype, bits, shape = self.kind
        edges = self.start + edges_of(self.lengths) * math.prod(shape) * bits.itemsize
        for length, span in zip(self.lengths.tolist(), pairwise(edges.tolist())):
            values = self.buffer.read(*span).view(bits).reshape(length, *shape)
            yield backend.from_host(values, dtype, PLAIN_LAYOUT)

    def blocks(self) -> Iterator[Bytes]:
        for start in range(self.start, self.stop, BLOCK_BYTES):
            yield self.buffer.read(start, min(start + BLOCK_BYTES, self.stop))


class _Encoded(Encoder, Decoder):
    """Any other rows, with their bytes in a buffer."""

    def __init__(self, buffer: ByteBuffer, rows: Sequence[Any]) -> None:
        Encoder.__init__(self)
        Decoder.__init__(self, True, self.classes)
        self._buffer = buffer
        self._rows = [self.encode(row) for row in rows]

    def put(self, data: Any, suffix: str, stem: str | None) -> Any:
        return append_aligned(self._buffer, data)

    def get(self, place: Any) -> Bytes:
        start, size = place
        return self._buffer.read(start, start + size)

    def rows(self) -> Iterator[Any]:
        return map(self.decode, self._rows)


def _array_bytes(rows: Sequence[Any]) -> int:
    arrays = (pair for pair in leaves_in(rows) if isinstance(pair[0], ArrayBackend))
    return sum(backend.summary(leaf).nbytes or 0 for backend, leaf in arrays)


class RowsInFiles(RowsColumn):
    """Each of `parts` is `_Packed`, `_Encoded`, or a list that stays in memory."""

    _buffer: ByteBuffer | None = None

    def copy(self, piece: Any) -> Any:
        if are_immutable(piece):
            return list(piece)
        if (hosts := alike_hosts(piece)) is not None:
            buffer, (first, dtype, _) = self._own_buffer(), hosts[0]
            start, backend = buffer.size, backend_for(type(piece[0]))
            assert isinstance(backend, ArrayBackend)
            for values, _, _ in hosts:
                buffer.append(as_bytes(values))
            lengths = np.array([len(values) for values, _, _ in hosts], np.int64)
            kind = _Kind(backend, dtype, first.dtype, first.shape[1:])
            return _Packed(buffer, start, buffer.size, lengths, kind)
        if _array_bytes(piece) >= LARGE_ROW_BYTES * len(piece):
            encoded = _Encoded(self._own_buffer(), piece)
            if not encoded.has_lost_values:
                return encoded
        return super().copy(piece)

    def _own_buffer(self) -> ByteBuffer:
        assert self.plan.directory is not None
        if self._buffer is None:
            self._buffer = self.plan.directory.new_buffer()
        return self._buffer

    def branch(self, plan: JoinPlan) -> None:
        super().branch(plan)
        self._buffer = None

    def write(self, writer: ResultWriter, stem: str) -> Written:
        parts = [part for part in self.parts if part]
        if all(type(part) is list for part in parts):
            return super().write(writer, stem)
        if all(type(part) is _Packed and part.kind == parts[0].kind for part in parts):
            return self._write_packed(parts, writer, stem)
        return self._write_each(parts, writer)

    def _write_packed(self, parts: list[_Packed], writer: ResultWriter, stem: str) -> Written:
        assert self.plan.directory is not None
        backend, dtype, bits, entry_shape = parts[0].kind
        lengths = np.concat([part.lengths for part in parts])
        like = np.broadcast_to(np.zeros((), bits), (int(lengths.sum()), *entry_shape))
        draft = self._draft(parts, like)
        if self.destinations is not None:
            order, arrived = np.argsort(self.destinations), draft
            blocks = (entries for entries, _ in ragged_blocks(arrived, like, lengths, order))
            write_file(draft := self.plan.directory.new_draft(), blocks, bits, like.shape)
            lengths = lengths[order]
        values = writer.add_array(draft, (like, dtype, PLAIN_LAYOUT), backend, f"{stem}.values")
        return writer.add_ragged(values, lengths, 0, backend, stem)

    def _draft(self, parts: list[_Packed], like: Any) -> FilePath:
        """A file of the rows as they arrived."""
        assert self.plan.directory is not None
        buffer = parts[0].buffer
        if isinstance(file := buffer.store, NamedFile):  # then it holds nothing else
            buffer.flush()
            finish_file(file.path, like.dtype, like.shape)
            return file.path
        draft = self.plan.directory.new_draft()
        write_file(draft, chain.from_iterable(map(_Packed.blocks, parts)), like.dtype, like.shape)
        return draft

    def _write_each(self, parts: list[Any], writer: ResultWriter) -> Written:
        encoded = [
            [writer.encode(row) for row in (part if type(part) is list else part.rows())]
            for part in parts
        ]

        def mapped() -> Any:
            reader = writer.reader()
            rows: list[Any] = []
            for part, json in zip(parts, encoded):
                rows += copy_values(part) if type(part) is list else reader.decode(json)
            return self.in_order(rows)

        return Written(self.in_order([*chain.from_iterable(encoded)]), mapped)
