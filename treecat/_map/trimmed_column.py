"""The columns of outputs that `trim=` names."""

from dataclasses import replace
from pathlib import Path as FilePath
from typing import Any

import numpy as np

from .._array import PLAIN_LAYOUT, Host
from .._backend import Backend, LeafOptions, Ragged, RowNumbers
from .._backends.python import ROWS
from .._backends.registry import backend_for
from .._backends.trimmed import Trimmed
from .._errors import Fault
from .._join.array_checks import require_fill
from .._join.array_column import ArrayColumn
from .._join.column import Column, RowsColumn
from .._join.padded_rows import PackedRows
from .._join.plan import JoinPlan
from .._join.user_rows import can_be_padded, padded_rows, refuse_ragged
from .._lengths import edges_of, parts_within, stretches
from .._storage.buffer import NamedFile, as_bytes
from .._storage.manifest import ResultWriter, Written
from .._storage.npy import HEADER_BYTES, finish_file, map_file

SLAB_BYTES = 4 * 2**20  # of rows that are put in order at once, with their index
_INDEX_BYTES = 8


class TrimmedLists(RowsColumn):
    def result(self) -> Any:
        rows, options = super().result(), self.options._replace(axis=0)
        if options.fill is not None and can_be_padded(rows, options.fill):
            return padded_rows(rows, options).all()
        if options.fill is not None and (options.is_fill_its_own or isinstance(options.fill, str)):
            refuse_ragged(rows)
        return rows


class TrimmedArrays(Column):
    """It joins the entries of all rows as they arrive, and parts or pads them at the end."""

    values: ArrayColumn

    def __init__(
        self, backend: Backend, first: Any, options: LeafOptions, plan: JoinPlan, position: int
    ) -> None:
        super().__init__(backend, first, options, plan)
        self._position, self._axis = position, 0

    def admit(self, piece: Any, index: int) -> Any:
        return piece  # it is checked once it is trimmed

    def append(self, piece: Trimmed, index: int) -> None:
        values = piece.values
        if not self.parts:
            plan = replace(self.plan, rows=None, destinations=None)
            backend: Any = backend_for(type(values))
            self.values = ArrayColumn(backend, values, LeafOptions(), plan, self._position)
        shape, known = tuple(values.shape[1:]), self.values.shape[1:]
        if shape != known:
            remedy = "trim= cuts one axis. Give the others one size in all batches."
            raise Fault(f"has entries of shape {shape}", remedy, f"has {known}")
        self.values.append(values, index)
        self.parts.append(piece.lengths)
        self._axis = piece.axis
        if self.options.fill is not None and (piece.lengths != self.parts[0][0]).any():
            require_fill(self.values.dtypes.common, self.options)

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
        values, lengths = writer.add_array(*found, backend, f"{stem}.values"), lengths[order]
        edges = edges_of(lengths).tolist()
        encoded = writer.ragged(values.json, lengths, self._axis, stem)
        return Written(encoded, lambda: backend.split(values.open(), edges, self._axis))

    def _rewritten(
        self, source: FilePath, host: Host, lengths: RowNumbers, order: RowNumbers
    ) -> tuple[FilePath, Host]:
        """A draft with the rows in order, and padded if they are to be."""
        assert self.plan.directory is not None
        (like, dtype, _), width = host, int(lengths.max())
        starts, lengths = (np.cumsum(lengths) - lengths)[order], lengths[order]
        shape, sizes = like.shape, lengths
        if self.options.fill is not None:
            shape, sizes = (len(order), width, *like.shape[1:]), np.full(len(order), width)
        draft, written = self.plan.directory.new_draft(), 0
        for rows in parts_within(sizes * (like[:1].nbytes + _INDEX_BYTES), SLAB_BYTES):
            mapped = map_file(source, like.dtype, like.shape, "r")  # anew, to leave memory again
            slab = np.asarray(mapped).take(stretches(starts[rows], lengths[rows]), 0)
            if self.options.fill is not None:
                packed = Ragged(slab, lengths[rows], self.values.backend.library)
                padding = PackedRows(
                    packed, self.options._replace(axis=0), (slab, dtype, PLAIN_LAYOUT)
                )
                slab = padding.bits(np.arange(len(packed.lengths)), width)
            NamedFile(draft, HEADER_BYTES).write(written, as_bytes(slab).data)
            written += slab.nbytes
        finish_file(draft, like.dtype, shape)
        return draft, (np.broadcast_to(np.zeros((), like.dtype), shape), dtype, PLAIN_LAYOUT)
