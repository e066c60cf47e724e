"""The checks of a join. A form is what all the pieces at one path have had in common so far.

`admit` never changes a form. It gives the form with one more piece, and that piece as it should be
kept, so a list and a stream pass through the same checks and a refusal leaves no trace.
"""

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, Self

from .._errors import Fault, brief, other_keys
from .._leaves.array import ArrayKind, Shape, axis_of, resized
from .._leaves.kind import Join, Kind
from .._leaves.registry import convert_array, kind_of_type
from .._leaves.scalars import SCALAR
from .._leaves.table import TableKind
from .._tree.node import noun
from .._tree.rows import ROWS
from .._tree.walk import is_container

_EMPTY = (0,)  # the shape of `torch.tensor([])`, which stands for any empty batch


def other_kind(piece: Any, expected: str) -> Fault:
    remedy = "Give every item the same kind of value there."
    return Fault(f"is {noun(piece)}", remedy, f"is {expected}")


class Form:
    has_rows = True

    def __init__(self, kind: Kind, first: Any, join: Join) -> None:
        self.kind = kind
        self.options = join
        self._noun = kind.noun(first)

    def admit(self, piece: Any, index: int) -> tuple[Self, Any]:
        raise NotImplementedError

    def join(self, pieces: Sequence[Any], owned: bool = False) -> Any:
        raise NotImplementedError

    def _twin(self) -> Self:
        twin = object.__new__(type(self))  # copy.copy would be a fifth of a short stream's time
        twin.__dict__.update(self.__dict__)
        return twin

    def _moved(self, kind: Kind, piece: Any) -> Any:
        device = self.options.device
        return piece if device is None else kind.to_device(piece, device)


class ScalarForm(Form):
    has_rows = False

    def admit(self, piece: Any, index: int) -> tuple[Self, Any]:
        kind = kind_of_type(type(piece))
        if kind is not SCALAR and (kind is not None or is_container(type(piece))):
            raise other_kind(piece, self._noun)
        return self, piece

    def join(self, pieces: Sequence[Any], owned: bool = False) -> Any:
        return None if all(piece is None for piece in pieces) else list(map(SCALAR.copy, pieces))


class Dtypes:
    """The dtypes that have a say, each with the first item that had it, and their common one."""

    def __init__(self, dtype: Any, seen: dict[Any, int]) -> None:
        self.common = dtype
        self.seen = seen

    def add(
        self,
        dtype: Any,
        index: int,
        common_dtype: Callable[[Collection[Any]], Any],
        name: Callable[[Any], str],
        where: str = "",
    ) -> "Dtypes":
        # By the whole set: pair by pair, the answer would depend on the order of the items.
        seen = self.seen | {dtype: index}
        common = common_dtype(list(seen))
        if common is None:
            at_odds = (other for other in self.seen if common_dtype([other, dtype]) is None)
            other = next(at_odds, next(iter(self.seen)))
            remedy = "No dtype holds every value of both. Cast them to one yourself."
            problem, unlike = f"has dtype {name(dtype)}{where}", f"has {name(other)}"
            raise Fault(problem, remedy, unlike, self.seen[other])
        return Dtypes(common, seen)


class TableForm(Form):
    kind: TableKind

    def __init__(self, kind: TableKind, first: Any, join: Join) -> None:
        super().__init__(kind, first, join)
        self._family = kind.family(first)
        self._columns: dict[Hashable, Dtypes] | None = None
        self._origin = 0

    def admit(self, piece: Any, index: int) -> tuple[Self, Any]:
        kind = self.kind
        alike = ROWS.accepts(piece) if kind is ROWS else kind_of_type(type(piece)) is kind
        if not alike or kind.family(piece) != self._family:
            raise other_kind(piece, self._noun)
        piece = self._moved(kind, piece)
        has_rows = kind.length(piece, self.options.dim)
        schema = kind.schema(piece, self.options.dim)
        if not schema and not (has_rows and self._columns):
            return self, piece  # such as `pd.DataFrame()`, which has no say in the columns
        known = self._columns or {name: Dtypes(dtype, {}) for name, dtype in schema.items()}
        if schema.keys() != known.keys():
            fault = other_keys(schema, known, "column")
            fault.other = self._origin
            raise fault
        news = {
            name: known[name].add(dtype, index, self._common, _table_dtype, _in_column(name))
            for name, dtype in schema.items()
            if has_rows and dtype not in known[name].seen
        }
        if self._columns and not news:
            return self, piece
        form = self._twin()
        form._columns = known | news
        form._origin = self._origin if self._columns else index
        return form, piece

    def _common(self, found: Collection[Any]) -> Any:
        return next(iter(found)) if len(found) == 1 else self.kind.common_dtype(found)

    def join(self, pieces: Sequence[Any], owned: bool = False) -> Any:
        schema = {name: dtypes.common for name, dtypes in (self._columns or {}).items()}
        return self.kind.concat(pieces, schema, self.options._replace(owned=owned))


def _table_dtype(dtype: Any) -> str:
    return str(dtype)[:100]


def _in_column(name: Hashable) -> str:
    return "" if name is None else f" in column {brief(name)}"


class ArrayForm(Form):
    """Arrays, joined along an axis that they have or, if `stacking`, along a new one."""

    kind: ArrayKind

    def __init__(self, kind: ArrayKind, first: Any, join: Join, stacking: bool) -> None:
        super().__init__(kind, first, join)
        self.shape = kind.shape(first)  # the largest size so far on each axis but the joined one
        self.has_rows = len(self.shape) > 0
        self.stacking = stacking or not self.has_rows
        if not self.has_rows:  # such as a batch's loss, which has no other axis to be joined along
            self.options = join._replace(dim=0)
        self.axis = self._axis(self.shape)
        self.ragged = False
        self.dtypes = Dtypes(first.dtype, {})
        self._home = kind.namespace(first), kind.device(first)
        self._storage = kind.storage(first)
        self._device: Hashable = None
        self._shape_origin = self._device_origin = 0

    def _axis(self, shape: Shape) -> int:
        if self.stacking:
            if not ~len(shape) <= self.options.dim <= len(shape):
                axis_of(shape, self.options.dim)
            return self.options.dim % (len(shape) + 1)
        return 0 if shape == _EMPTY else axis_of(shape, self.options.dim)

    def admit(self, piece: Any, index: int) -> tuple[Self, Any]:
        kind = self.kind
        if kind_of_type(type(piece)) is not kind:
            piece = self._converted(piece)
        piece = self._moved(kind, piece)
        form, shape = self, kind.shape(piece)
        if shape != self.shape:
            form = form._with_shape(shape, index)
        if piece.dtype not in self.dtypes.seen and 0 not in shape:
            form = form._twin()
            form.dtypes = self.dtypes.add(piece.dtype, index, self._common, kind.dtype_name)
        if shape != _EMPTY or self.stacking:
            form = form._with_place(piece, index)
        if form is not self and form.ragged and form.dtypes.seen:
            form.require_fill()
        return form, piece

    def _common(self, found: Collection[Any]) -> Any:
        return self.kind.common_dtype(found, self._home[0])

    def _converted(self, piece: Any) -> Any:
        source = kind_of_type(type(piece))
        if not isinstance(source, ArrayKind):
            raise other_kind(piece, self._noun)
        piece = self._moved(source, piece)
        if source.shape(piece) != _EMPTY and not source.on_host(piece):
            remedy = 'Converting it would lose its place. Use one library, or pass device="cpu".'
            problem = f"is a {source.library} array that is not in main memory"
            raise Fault(problem, remedy, f"is a {self.kind.library} array")
        return convert_array(piece, source, self.kind, self._home)

    def _with_shape(self, shape: Shape, index: int) -> Self:
        known, axis, origin = self.shape, self.axis, self._shape_origin
        if len(shape) != len(known) and not (shape and known and _EMPTY in (shape, known)):
            remedy = "Give them the same number of axes."
            raise Fault(f"has shape {shape}", remedy, f"has {known}", origin)
        ragged = self.stacking
        if shape == _EMPTY:
            largest = known
        elif known == _EMPTY:
            largest, axis, origin = shape, self._axis(shape), index
        else:
            sizes = shape if self.stacking else resized(shape, axis, known[axis])
            ragged = sizes != known
            largest = tuple(map(max, sizes, known)) if ragged else known
        if ragged and self.options.fill is None:
            raise Fault(
                f"has shape {shape}", "Pass pad= to fill the shorter ones.", f"has {known}", origin
            )
        if largest == known and (self.ragged or not ragged):
            return self
        form = self._twin()
        form.shape, form.axis, form._shape_origin = largest, axis, origin
        form.ragged = self.ragged or ragged
        return form

    def _with_place(self, piece: Any, index: int) -> Self:
        storage, device = self.kind.storage(piece), self.kind.device(piece)
        if storage != self._storage:
            remedy = "Convert them to one layout, with to_dense() or dequantize()."
            raise Fault(f"is {storage}", remedy, f"is {self._storage}")
        if device is None or device == self._device:
            return self
        if self._device is not None:
            remedy = "Pass device= to move them to one."
            raise Fault(f"is on {device}", remedy, f"is on {self._device}", self._device_origin)
        form = self._twin()
        form._device, form._device_origin = device, index
        return form

    def require_fill(self) -> None:
        if self._storage.startswith("quantized") or (
            self._storage != "dense" and self.options.fill
        ):
            remedy = "Only dense arrays take any fill, and sparse ones 0."
            raise Fault(f"is {self._storage} and needs padding with {self.options.fill}", remedy)
        if not self.kind.holds(self.dtypes.common, self.options.fill):
            name, fill = self.kind.dtype_name(self.dtypes.common), brief(self.options.fill)
            remedy = "Give this path its own fill, as in pad={path: value}."
            raise Fault(f"needs padding, and its dtype {name} cannot hold {fill}", remedy)

    def joined_shape(self, length: int) -> Shape:
        if self.stacking:
            return (*self.shape[: self.axis], length, *self.shape[self.axis :])
        return resized(self.shape, self.axis, length)

    def with_full_rank(self, shape: Shape) -> Shape:
        return (0,) * len(self.shape) if shape == _EMPTY else shape

    def as_rows(self, piece: Any) -> Any:
        """The piece with the result's rank and dtype."""
        kind = self.kind
        if piece.shape == _EMPTY != self.shape:
            piece = kind.reshape(piece, self.with_full_rank(_EMPTY))
        piece = kind.astype(piece, self.dtypes.common)
        return kind.with_axis(piece, self.axis) if self.stacking else piece

    def join(self, pieces: Sequence[Any], owned: bool = False) -> Any:
        if not self.stacking:
            pieces = [piece for piece in pieces if piece.shape != _EMPTY] or pieces[:1]
        return self.join_rows([self.as_rows(piece) for piece in pieces])

    def join_rows(self, pieces: Sequence[Any]) -> Any:
        if not self.ragged:
            return self.kind.concat(pieces, self.axis)
        self.require_fill()
        shape = self.joined_shape(sum(piece.shape[self.axis] for piece in pieces))
        return self.kind.concat_padded(pieces, shape, self.options._replace(dim=self.axis))


def form_for(kind: Kind, first: Any, join: Join, stacking: bool = False) -> Form:
    """The form before any piece, `first` included, has been admitted."""
    if isinstance(kind, ArrayKind):
        return ArrayForm(kind, first, join, stacking)
    return (
        TableForm(kind, first, join)
        if isinstance(kind, TableKind)
        else ScalarForm(kind, first, join)
    )


def admit_all(
    kind: Kind, pieces: Sequence[Any], join: Join, stacking: bool = False
) -> tuple[Form, list[Any]]:
    admitted: list[Any] = []
    try:
        form = form_for(kind, pieces[0], join, stacking)
        for index, piece in enumerate(pieces):
            form, piece = form.admit(piece, index)
            admitted.append(piece)
    except Fault as fault:
        raise fault.in_item(len(admitted)) from None
    return form, admitted
