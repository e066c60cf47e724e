"""The columns of outputs that `trim=` names."""

from dataclasses import replace
from itertools import starmap
from pathlib import Path as FilePath
from typing import Any

import numpy as np

from .._array import PLAIN_LAYOUT, Host
from .._backend import Backend, LeafOptions, Ragged, RowNumbers
from .._backends.python import ROWS
from .._backends.registry import backend_for
from .._errors import Fault
from .._join.array_checks import require_fill
from .._join.array_column import ArrayColumn
from .._join.column import Column, RowsColumn
from .._join.padded_rows import PackedRows
from .._join.plan import JoinPlan
from .._join.reordering import ragged_blocks
from .._join.user_rows import can_be_padded, padded_rows, refuse_ragged
from .._lengths import edges_of
from .._storage.manifest import ResultWriter, Written
from .._storage.npy import write_file
from .trimming import Trimmed


class TrimmedLists(RowsColumn):
    """For lists that `pad` covers."""

    def result(self) -> Any:
        rows, options = super().result(), self.options._replace(axis=0)
        if can_be_padded(rows, options.fill):
            return padded_rows(rows, options).all()
        if options.is_fill_its_own or isinstance(options.fill, str):
            refuse_ragged(rows)
        return rows


class TrimmedArrays(Column):
    """It joins the entries of all rows as they arrive, and parts or pads them at the end."""

    values: ArrayColumn

    def __init__(self, backend: Backend, first: Any, options: LeafOptions, plan: JoinPlan) -> None:
        super().__init__(backend, first, options, plan)
        self._axis = 0
        self._first_length: int | None = None

    @property
    def variety(self) -> int:
        return 0 if self._first_length is None else self.values.variety

    def admit(self, piece: Any, index: int) -> Any:
        if type(piece) is not Trimmed:  # it is checked once it is
            return piece
        values = piece.values
        if self._first_length is None:
            plan = replace(self.plan, rows=None, destinations=None)
            backend: Any = backend_for(type(values))
            self.values = ArrayColumn(backend, values, LeafOptions(), plan)
            self._axis, self._first_length = piece.axis, int(piece.lengths[0])
        shape, known = tuple(values.shape[1:]), self.values.shape[1:]
        if shape != known:
            remedy = "trim= cuts one axis. Give the others one size in all batches."
            raise Fault(f"has entries of shape {shape}", remedy, f"has {known}")
        self.values.admit(values, index)
        if self.options.fill is not None and (piece.lengths != self._first_length).any():
            require_fill(self.values.dtypes.common, self.options)
        return piece

    def append(self, piece: Trimmed, index: int) -> None:
        self.admit(piece, index)
        self.values.append(piece.values, index)
        self.parts.append(piece.lengths)

    def discard(self) -> None:
        super().discard()
        self.values.discard()

    def _order(self, rows: int) -> RowNumbers:
        return np.arange(rows) if self.destinations is None else np.argsort(self.destinations)

    def result(self) -> Any:
        backend, values, lengths = self.values.backend, self.values.result(), np.concat(self.parts)
        order = self._order(len(lengths))
        if self.options.fill is None:
            edges = edges_of(lengths).tolist()
            return ROWS.take(backend.split(values, edges, self._axis), order, 0)
        padded = self._padded(values, lengths, order)
        if not self._axis:
            return padded
        axes = self._axis, self._axis + 1
        return backend.copy(backend.namespace(padded).moveaxis(padded, (0, 1), axes))

    def _padded(self, values: Any, lengths: RowNumbers, order: RowNumbers) -> Any:
        backend, options = self.values.backend, self.options._replace(axis=0)
        if (host := backend.to_host(values)) is not None:
            like = host[0][:0], host[1], host[2]._replace(axes=None)
            rows = PackedRows(Ragged(host[0], lengths, backend.library), options, like)
            return rows.batch(order, int(lengths.max()))
        # Where the values are, with the fill as one more entry.
        total, shape = values.shape[0], tuple(values.shape[1:])
        positions = PackedRows(
            Ragged(np.arange(total), lengths), LeafOptions(0, total, options.side)
        )
        index = positions.batch(order, int(lengths.max()))
        if index.size > total:
            fill = backend.full((1, *shape), options.fill, values)
            values = backend.concat([values, fill], LeafOptions(), {})
        gathered = backend.take(values, index.ravel(), 0)
        return backend.namespace(values).reshape(gathered, (*index.shape, *shape))

    def write(self, writer: ResultWriter, stem: str) -> Written:
        is_padded, backend = self.options.fill is not None, self.values.backend
        found = None if is_padded and self._axis else self.values.write_draft()
        if found is None:
            return super().write(writer, stem)
        lengths = np.concat(self.parts)
        order = self._order(len(lengths))
        if is_padded or self.destinations is not None:
            found = self._rewritten(*found, lengths, order)
        if is_padded:
            return writer.add_array(*found, backend, stem)
        values = writer.add_array(*found, backend, f"{stem}.values")
        return writer.add_ragged(values, lengths[order], self._axis, backend, stem)

    def _rewritten(
        self, source: FilePath, host: Host, lengths: RowNumbers, order: RowNumbers
    ) -> tuple[FilePath, Host]:
        """A draft with the rows in order, and padded if they are to be."""
        assert self.plan.directory is not None
        (like, dtype, _), is_padded = host, self.options.fill is not None
        width = int(lengths.max()) if is_padded else 0
        shape = (len(order), width, *like.shape[1:]) if is_padded else like.shape

        def block(entries: Any, lengths: RowNumbers) -> Any:
            if not is_padded:
                return entries
            rows = Ragged(entries, lengths, self.values.backend.library)
            packed = PackedRows(rows, self.options._replace(axis=0), (entries, dtype, PLAIN_LAYOUT))
            return packed.bits(np.arange(len(lengths)), width)

        draft, blocks = (
            self.plan.directory.new_draft(),
            ragged_blocks(source, like, lengths, order, width),
        )
        write_file(draft, starmap(block, blocks), like.dtype, shape)
        return draft, (np.broadcast_to(np.zeros((), like.dtype), shape), dtype, PLAIN_LAYOUT)
