"""What a stream has kept at one path: a copy of each piece, made as it arrived."""

from collections.abc import Callable
from typing import Any

from .._leaves.array import Shape
from .._leaves.scalars import IMMUTABLE
from .._tree.rows import ROWS
from .._tree.walk import are_immutable
from .forms import ArrayForm, Form, ScalarForm
from .runs import Assembly, Run
from .spool import Spool, fresh_bytes, memory_spool


class Store:
    """Keeps whole pieces. `final` says that nothing is added after the first result."""

    def __init__(self, form: Form, final: bool) -> None:
        self.form = form
        self.final = final
        self._pieces: list[Any] = []

    def add(self, piece: Any, index: int) -> None:
        self.form, piece = self.form.admit(piece, index)
        self._pieces.append(self.form.kind.copy(piece))

    def mark(self) -> Any:
        """What `rewind` needs in order to undo all later additions."""
        return self.form, len(self._pieces)

    def rewind(self, mark: Any) -> None:
        self.form, count = mark
        del self._pieces[count:]

    def result(self) -> Any:
        return self.form.join(self._pieces, owned=self.final)


class ScalarStore(Store):
    def add(self, piece: Any, index: int) -> None:
        if type(piece) in IMMUTABLE:
            self._pieces.append(piece)
        else:
            super().add(piece, index)


class RowStore(Store):
    def add(self, piece: Any, index: int) -> None:
        if type(piece) is list and are_immutable(piece):
            self._pieces.append(piece.copy())
        else:
            super().add(piece, index)


class ArrayStore(Store):
    """Keeps plain arrays as runs of bytes in a spool, and any other array as a whole piece."""

    form: ArrayForm

    def __init__(self, form: ArrayForm, final: bool, spool: Spool | None = None) -> None:
        super().__init__(form, final)
        self._spool = spool or memory_spool(not final)
        self._raw = form.kind.raw
        # A piece with this signature and this shape, or rows of this shape, extends the last run.
        self._signature: Any = None
        self._shape: Shape | None = None
        self._row_shape: Shape | None = None

    def add(self, piece: Any, index: int) -> None:
        raw = self._raw(piece)
        if raw is not None and (known := self._shape) is not None:
            signature, shape, data, nbytes = raw
            fits = shape == known or (shape and tuple(shape)[1:] == self._row_shape)
            if fits and signature == self._signature:
                self._spool.write(data, nbytes)
                return
        self.form, piece = self.form.admit(piece, index)
        self._keep(piece)

    def _keep(self, piece: Any) -> None:
        form, kind = self.form, self.form.kind
        packed, axes = kind.packed(piece)
        raw = kind.raw(packed)
        self._shape = None
        if raw is None:
            self._pieces.append(kind.copy(piece))
            return
        signature, shape, data, nbytes = raw
        unit = tuple(piece.shape) or (1,)
        if form.axis == 0 and nbytes:
            unit = (1, *unit[1:])
        run = Run(signature, piece.dtype, unit, axes, self._spool.size)
        last = self._pieces[-1] if self._pieces else None
        if not (nbytes and type(last) is Run and last[:4] == run[:4]):
            if last is not None and piece.shape[form.axis : form.axis + 1] in ((0,), ()) and shape:
                return  # no rows: the form has noted all that it has to say
            self._pieces.append(run)
        self._spool.write(data, nbytes)
        if nbytes and axes is None:
            self._signature, self._shape = signature, shape
            self._row_shape = shape[1:] if shape and form.axis == 0 else None

    def mark(self) -> Any:
        return self.form, len(self._pieces), self._spool.size

    def rewind(self, mark: Any) -> None:
        super().rewind(mark[:2])
        self._spool.truncate(mark[2])
        self._shape = None

    def _counted(self) -> list[Any]:
        """The pieces, with each run's rank and number of units filled in."""
        pieces, end = [], self._spool.size
        for piece in reversed(self._pieces):
            if type(piece) is Run:
                size = piece.unit_bytes
                repeats, end = (end - piece.offset) // size if size else 1, piece.offset
                piece = piece._replace(unit=self.form.with_full_rank(piece.unit), repeats=repeats)
            pieces.append(piece)
        return pieces[::-1]

    def assembly(self) -> Assembly | None:
        """None if some pieces are more than their bytes."""
        if all(type(piece) is Run for piece in self._pieces):
            return Assembly(self.form, self._counted())
        return None

    def result(self) -> Any:
        spool, kind, whole = self._spool, self.form.kind, self.assembly()
        if whole is None:
            return self._join_pieces()
        release: Callable[[int], object] = spool.release if self.final else int
        if whole.is_laid_out():
            data = spool.view() if self.final else spool.snapshot()
            release(spool.size)
        else:
            data, fill = fresh_bytes(whole.nbytes), whole.fill()
            whole.write(spool.view(), data, release, fill if any(fill) else None)
        return kind.from_raw(data, whole.signature, whole.shape, whole.axes)

    def _join_pieces(self) -> Any:
        form, spooled, pieces = self.form, self._spool.snapshot(), []
        for piece in self._counted():
            pieces += piece.pieces(form.kind, spooled, form.axis) if type(piece) is Run else [piece]
        if form.stacking:  # the runs of 0-d arrays have their axis already
            pieces = [form.kind.reshape(piece, (-1,)) for piece in pieces]
            return form.join_rows([form.kind.astype(p, form.dtypes.common) for p in pieces])
        return form.join(pieces)


def store_for(form: Form, final: bool) -> Store:
    if isinstance(form, ArrayForm):
        return ArrayStore(form, final)
    if isinstance(form, ScalarForm):
        return ScalarStore(form, final)
    return RowStore(form, final) if form.kind is ROWS else Store(form, final)
