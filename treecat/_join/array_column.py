"""The column of arrays. A stream's plain pieces go to a buffer, a file, or into the result."""

from collections.abc import Callable, Iterable
from pathlib import Path as FilePath
from typing import Any, NamedTuple

import numpy as np

from .._array import PLAIN_LAYOUT, ArrayBackend, Host, along
from .._backend import LeafOptions, Shape
from .._backends.numpy import NUMPY, as_bits
from .._backends.registry import backend_for
from .._storage.buffer import ByteBuffer, NamedFile, ScratchFile
from .._storage.manifest import ResultWriter, Written
from .._storage.npy import HEADER_BYTES, filled_file, finish_file
from .array_checks import EMPTY, CheckedArrays
from .padding import Assembly, fill_bits
from .plan import JoinPlan
from .reordering import write_reordered
from .runs import Run, assemble


class _Allocated(NamedTuple):
    """The result itself, made at the first piece of a join that knows its rows."""

    assembly: Assembly
    like: Host
    finish: Callable[[], Any]


class ArrayColumn(CheckedArrays):
    """`parts` holds runs, and whole pieces for arrays that are more than their bits."""

    def __init__(
        self, backend: ArrayBackend, first: Any, options: LeafOptions, plan: JoinPlan
    ) -> None:
        super().__init__(backend, first, options, plan)
        self._length = 0  # along the joined axis
        self._buffer: ByteBuffer | None = None
        self._allocated: _Allocated | None = None
        self._open: Run | None = None  # the last run, whose rows so far are not in its shape
        self._open_from = 0
        self._expected: Any = None  # what a piece has that extends the last run without a check

    # Appending

    def append(self, piece: Any, index: int) -> None:
        expected = self._expected
        if expected is not None and type(piece) is expected[0]:
            host = self.backend.to_host(piece)
            if host is not None and host[1:] == expected[1]:
                values = host[0][None] if self.options.stack else host[0]
                if values.shape[1:] == expected[2] and values.ndim:
                    if self._allocated is None:
                        expected[3].append(values)
                    else:
                        self._allocated.assembly.put(values, self._length)
                    self._length += len(values)
                    return None
        self._expected = None
        source = backend_for(type(piece))
        if self.plan.directory is not None and isinstance(source, ArrayBackend):
            stand_in = source.stand_in(piece) if self.backend in (source, NUMPY) else None
            if stand_in is not None:
                self.admit(piece if source is self.backend else stand_in, index)
                return self._keep_slabs(stand_in, source.slabs(piece))
        admitted = self.admit(piece, index)
        return self._keep(admitted, admitted is piece)

    def _keep_slabs(self, stand_in: Any, slabs: Iterable[Any]) -> None:
        """For a piece that may be larger than memory."""
        values = as_bits(stand_in[None] if self.options.stack else stand_in)
        self._append_run(values, stand_in.dtype, PLAIN_LAYOUT, map(as_bits, slabs))
        self._length += 1 if self.options.stack else stand_in.shape[self.axis]

    def _keep(self, piece: Any, is_unchanged: bool) -> None:
        directory, is_stacked = self.plan.directory, self.options.stack
        host = self.backend.to_host(piece, force=directory is not None)
        length = 1 if is_stacked else 0 if piece.shape == EMPTY else piece.shape[self.axis]
        if host is None:
            self._close_run()
            self.parts.append(self.copy(piece))
        elif length or not (self.parts or self._open or self._allocated):
            values, dtype, layout = host
            values = values[None] if is_stacked else values
            layout = layout._replace(axes=None) if directory or is_stacked else layout
            if not self._put_in_result(values, dtype, layout):
                self._append_run(values, dtype, layout)
            is_plain = (
                is_unchanged and layout == host[2] and not layout.axes and not layout.subclass
            )
            has_own_buffer = directory is None or not self.plan.is_reused
            if is_plain and has_own_buffer and values.size and (is_stacked or not self.axis):
                self._expected = type(piece), (dtype, layout), values.shape[1:], self._buffer
        self._length += length

    def _put_in_result(self, values: Any, dtype: Any, layout: Any) -> bool:
        plan, allocated = self.plan, self._allocated
        if not self._length and plan.rows and self.has_rows and not plan.directory and values.size:
            like = values[:0].copy(), dtype, layout
            if dtype == self.dtypes.common and not (self.parts or self._open):
                target, finish = self.backend.allocate(self.joined_shape(plan.rows), like)
                assembly = Assembly(target, self.axis, self.options, plan.destinations)
                allocated = self._allocated = _Allocated(assembly, like, finish)
        if allocated is None:
            return False
        assembly = allocated.assembly
        fits = assembly.target.shape == self.joined_shape(plan.rows or 0)
        if not fits or (dtype, layout) != allocated.like[1:]:
            self._close_run()
            return False
        if self.is_ragged and assembly.fill is None:
            assembly.fill = fill_bits(self.backend, allocated.like, self.options.fill)
        assembly.put(values, self._length)
        return True

    def _append_run(
        self, values: Any, dtype: Any, layout: Any, slabs: Iterable[Any] | None = None
    ) -> None:
        """With `slabs`, those have the bytes, and `values` only the shape."""
        if self._buffer is None:
            directory = self.plan.directory
            self._buffer = directory.new_buffer() if directory else ByteBuffer()
        run = Run(self._buffer, self._buffer.size, values.shape, values.dtype, dtype, layout)
        for part in [values] if slabs is None else slabs:
            self._buffer.append(part if layout.axes is None else part.transpose(layout.axes))
        if not (self._is_by_rows and self._open and self._last_run().is_continued_by(run)):
            self._close_run()
            self._open, self._open_from = run, self._length

    @property
    def _is_by_rows(self) -> bool:
        return self.options.stack or not self.axis

    def _last_run(self) -> Run:
        assert self._open is not None
        rows = self._length - self._open_from
        return self._open.with_rows(rows) if self._is_by_rows else self._open

    def _close_run(self) -> None:
        """Ends the last run, or gives up a result that a piece has turned out not to fit."""
        if self._allocated is not None:
            (assembly, like, _), self._allocated = self._allocated, None
            order = self.plan.destinations
            rows = slice(self._length) if order is None else order[: self._length]
            values, length, self._length = assembly.target[along(self.axis, rows)], self._length, 0
            self._append_run(values, *like[1:])
            self._length = length
        if self._open is not None:
            self.parts.append(self._last_run())
            self._open = None

    def discard(self) -> None:
        super().discard()
        self._buffer = self._open = self._expected = self._allocated = None

    # Going back

    def mark(self) -> Any:
        return self.__dict__.copy(), len(self.parts), self._buffer and self._buffer.size

    def rewind(self, mark: Any) -> None:
        super().rewind(mark)
        if self._buffer is not None:
            self._buffer.truncate(mark[2])

    def branch(self, plan: JoinPlan) -> None:
        super().branch(plan)
        self._buffer = self._expected = None

    def prepare_sharing(self) -> None:
        if self._buffer is not None and self._whole_run() and not self.plan.directory:
            self._buffer.move_to_scratch_file()

    # The result

    def _runs(self) -> list[Run] | None:
        """None if some pieces are more than their bits."""
        runs = [*self.parts, *([self._last_run()] if self._open else ())]
        if not all(type(run) is Run for run in runs):
            return None
        return [run for run in runs if run.shape != EMPTY] or runs

    def _whole_run(self) -> Run | None:
        """The run whose buffer starts with the result's bytes, if there is one."""
        runs = [run for run in self._runs() or () if run.stop > run.start]
        if len(runs) != 1 or self.destinations is not None:
            return None
        is_laid_out = runs[0].shape == self.joined_shape(self._length) and not (
            self.options.stack and self.axis
        )
        return (
            runs[0]
            if is_laid_out and not runs[0].start and runs[0].dtype == self.dtypes.common
            else None
        )

    def _cast(self, values: Any, dtype: Any) -> Any:
        if dtype == self.dtypes.common:
            return values
        array = self.backend.from_host(values, dtype, PLAIN_LAYOUT)
        host = self.backend.to_host(self.backend.astype(array, self.dtypes.common), force=True)
        assert host is not None
        return host[0]

    def _read(self, run: Run, first: int, last: int) -> Any:
        values = run.read(first, last)
        return self._cast(values, run.dtype) if values.size else values

    def _like_result(self, runs: list[Run]) -> tuple[Host, Any]:
        """Bits like the result's, and its padding if it has any."""
        layout = self.common_layout(
            [run.layout for run in runs if run.stop > run.start] or [runs[0].layout]
        )
        like = self._cast(np.zeros(0, runs[0].bits), runs[0].dtype), self.dtypes.common, layout
        if not self.is_ragged:
            return like, None
        self.require_fill()
        return like, fill_bits(self.backend, like, self.options.fill)

    def _assembly(self, target: Any, fill: Any = None) -> Assembly:
        return Assembly(target, self.axis, self.options, self.destinations, fill)

    def result(self) -> Any:
        if self._allocated is not None:
            return self._allocated.finish()
        runs, whole, is_final = self._runs(), self._whole_run(), not self.plan.is_reused
        if runs is None:
            return self.in_order(self.join(self._as_pieces(), are_copies=is_final))
        if whole and (is_final or isinstance(whole.buffer.store, ScratchFile)):
            data = whole.buffer.hand_over() if is_final else whole.buffer.read(0, whole.stop)
            return self.backend.from_host(whole.view(data[: whole.stop]), whole.dtype, whole.layout)
        like, fill = self._like_result(runs)
        target, finish = self.backend.allocate(self.joined_shape(self._length), like)
        if fill is not None and not self._is_by_rows:
            target[...], fill = fill, None
        assemble(runs, self._assembly(target, fill), self._read, releases=is_final)
        return finish()

    def _as_pieces(self) -> list[Any]:
        pieces = []
        for part in [*self.parts, *([self._last_run()] if self._open else ())]:
            if type(part) is Run:
                values = part.read(0, part.shape[0])
                each = (
                    [values[at, ...] for at in range(len(values))]
                    if self.options.stack
                    else [values]
                )
                pieces += [self.backend.from_host(one, part.dtype, part.layout) for one in each]
            else:
                pieces.append(part)
        return pieces

    def write(self, writer: ResultWriter, stem: str) -> Written:
        found = self.write_draft()
        if found is None:
            return super().write(writer, stem)
        return writer.add_array(*found, self.backend, stem)

    def write_draft(self) -> tuple[FilePath, Host] | None:
        """A complete .npy file and an array that describes it, if such a file can hold the rows."""
        runs, whole, directory = self._runs(), self._whole_run(), self.plan.directory
        if runs is None or directory is None:
            return None
        (like, dtype, layout), fill = self._like_result(runs)
        shape: Shape = self.joined_shape(self._length)
        if whole and isinstance(file := whole.buffer.store, NamedFile):
            whole.buffer.flush()
            draft = file.path
        else:
            draft = directory.new_draft()
            fill = np.zeros((), like.dtype) if fill is None else fill
            destinations = self.destinations
            if destinations is not None and not self.axis and all(shape) and fill.itemsize:
                file = NamedFile(draft, HEADER_BYTES)
                write_reordered(runs, self._read, file, shape, fill, self.options, destinations)
            else:
                target, unload = filled_file(draft, shape, fill)
                is_scattered = destinations is not None
                assemble(runs, self._assembly(target), self._read, False, unload, is_scattered)
                del target, unload  # Windows cannot rename a file that is mapped
        finish_file(draft, like.dtype, shape)
        return draft, (np.broadcast_to(np.zeros((), like.dtype), shape), dtype, layout)
