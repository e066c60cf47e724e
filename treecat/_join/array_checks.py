"""The checks of a column of arrays, and the join of pieces that are at hand."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from .._array import ArrayBackend, Host, Layout, array_noun, axis_of, resized
from .._backend import LeafOptions, Shape
from .._backends.registry import backend_for, convert_array
from .._backends.threads import copy_into
from .._dtypes import can_represent, dtype_name
from .._errors import OR_WHOLE, Fault, brief
from .._tree.leaves import copy_leaf, copy_values
from .._tree.node import require_same
from .column import Column, DtypeSet
from .padding import Assembly, fill_bits, padded
from .plan import JoinPlan

EMPTY = (0,)  # the shape of `torch.tensor([])`, which stands for any empty batch


def ragged_fault(shape: Shape, known: Shape, origin: int, options: LeafOptions) -> Fault:
    remedy = "Pass pad= to fill the shorter ones."
    differing = [axis for axis, (a, b) in enumerate(zip(shape, known)) if a != b]
    if options.stack:
        remedy += f" {OR_WHOLE}"
    elif len(differing) == 1 and (len(shape) > 2 or shape < known):  # as in a short last batch
        remedy = f"If its rows are along that axis, pass dim={{<path>: {differing[0]}}}. If not, "
        remedy += "pass pad= to fill the shorter ones."
    return Fault(f"has shape {shape}", remedy, f"has {known}", origin)


def require_fill(dtype: Any, options: LeafOptions) -> None:
    """For a leaf that needs padding."""
    fill, objection = options.fill, options.objection
    if objection is not None and not (objection.spares_integers and "int" in dtype_name(dtype)):
        raise Fault(objection.problem, objection.remedy)
    if not can_represent(dtype, fill):
        remedy = "Give this path its own fill, as in pad={<path>: value}."
        if isinstance(fill, bool):
            remedy = f"pad= is the value to fill with, such as 0. {remedy}"
        problem = f"needs padding, and its dtype {dtype_name(dtype)} cannot hold {brief(fill)}"
        raise Fault(problem, remedy)


class CheckedArrays(Column):
    backend: ArrayBackend

    def __init__(
        self, backend: ArrayBackend, first: Any, options: LeafOptions, plan: JoinPlan
    ) -> None:
        super().__init__(backend, first, options, plan)
        self._traits = backend.traits(first, options)._replace(device=None)
        self.shape: Shape = tuple(first.shape)  # the largest size on each axis but the joined one
        self.has_rows = bool(self.shape)
        if not self.shape:  # such as a batch's loss, which has no other axis to be joined along
            self.options = options._replace(axis=0, stack=True)
        self.axis = self._axis(self.shape)
        self.is_ragged = False
        self.dtypes = DtypeSet(first.dtype, {})
        self._like = backend.full((), 0, first) if backend.needs_example else None
        self._shape_origin = self._device_origin = 0

    def describe(self, first: Any) -> str:
        self.backend.traits(first, self.options)  # it refuses an array that has no shape
        return array_noun(tuple(first.shape))

    @property
    def variety(self) -> int:
        return len(self.dtypes.seen) + (self.shape != EMPTY)

    def _axis(self, shape: Shape) -> int:
        dim = self.options.axis
        if self.options.stack:
            return (
                dim % (len(shape) + 1) if ~len(shape) <= dim <= len(shape) else axis_of(shape, dim)
            )
        return 0 if shape == EMPTY else axis_of(shape, dim)

    def admit(self, piece: Any, index: int) -> Any:
        backend, source = self.backend, backend_for(type(piece))
        if not isinstance(source, ArrayBackend):
            raise self.mismatch(piece)
        if self.plan.device is not None:
            piece = source.to_device(piece, self.plan.device)
        if source is not backend:
            piece = self._converted(piece, source)
        traits, shape = backend.traits(piece, self.options), tuple(piece.shape)
        was_ragged, dtypes = self.is_ragged, self.dtypes
        if shape != self.shape:
            self._admit_shape(shape, index)
        if piece.dtype not in dtypes.seen and 0 not in shape:
            common = partial(backend.common_dtype, like=self._like)
            self.dtypes = dtypes.add(piece.dtype, index, common, dtype_name)
        if shape != EMPTY or self.options.stack:
            if traits.metadata or self._traits.metadata or traits[:2] != self._traits[:2]:
                self._admit_traits(traits, index)
        if self.is_ragged and self.dtypes.seen and not (was_ragged and dtypes is self.dtypes):
            self.require_fill()
        return piece

    def _converted(self, piece: Any, source: ArrayBackend) -> Any:
        if source.library != self.backend.library and tuple(piece.shape) != EMPTY:
            device = source.summary(piece).device
            if device and not any(word in device.lower() for word in ("cpu", "disk")):
                remedy = (
                    'Converting it would lose its place. Use one library, or pass device="cpu".'
                )
                problem = f"is a {source.library} array that is not in main memory"
                raise Fault(problem, remedy, f"is a {self.backend.library} array")
        return convert_array(piece, source, self.backend, self._like)

    def _admit_shape(self, shape: Shape, index: int) -> None:
        known, is_stacked = self.shape, self.options.stack
        if len(shape) != len(known) and not (shape and known and EMPTY in (shape, known)):
            remedy = f"Give them the same number of axes. {OR_WHOLE}"
            raise Fault(f"has shape {shape}", remedy, f"has {known}", self._shape_origin)
        is_ragged, largest = is_stacked, shape if known == EMPTY else known
        if EMPTY not in (shape, known):
            is_resized = not is_stacked and shape[self.axis] != known[self.axis]
            sizes = resized(shape, self.axis, known[self.axis]) if is_resized else shape
            is_ragged = sizes != known
            largest = tuple(map(max, sizes, known)) if is_ragged else known
        if is_ragged and self.options.fill is None:
            raise ragged_fault(shape, known, self._shape_origin, self.options)
        if known == EMPTY:
            self.axis, self._shape_origin = self._axis(shape), index
        self.shape, self.is_ragged = largest, self.is_ragged or is_ragged

    def _admit_traits(self, traits: Any, index: int) -> None:
        known = self._traits
        if traits.form != known.form:
            remedy = "Convert them to one layout, with to_dense() or dequantize()."
            raise Fault(f"is {traits.form}", remedy, f"is {known.form}")
        remedy = f"The result has only one, so keep such data beside the array. {OR_WHOLE}"
        require_same(traits.metadata, known.metadata, "attribute", remedy)
        if traits.device is not None and known.device is None:
            self._traits, self._device_origin = known._replace(device=traits.device), index
        elif traits.device is not None and traits.device != known.device:
            remedy = "Pass device= to move them to one."
            raise Fault(
                f"is on {traits.device}", remedy, f"is on {known.device}", self._device_origin
            )

    def require_fill(self) -> None:
        form, fill = self._traits.form, self.options.fill
        if form.startswith("quantized") or (form != "dense" and fill):
            remedy = "Only dense arrays take any fill, and sparse ones 0."
            raise Fault(f"is {form} and needs padding with {fill}", remedy)
        require_fill(self.dtypes.common, self.options)

    def joined_shape(self, length: int) -> Shape:
        if self.options.stack:
            return (*self.shape[: self.axis], length, *self.shape[self.axis :])
        return resized(self.shape, self.axis, length)

    def copy(self, piece: Any) -> Any:
        return copy_leaf(self.backend, piece)

    def join_all(self, pieces: Sequence[Any]) -> Any:
        """Of plain pieces that need padding, one of each shape and dtype stands for the others."""
        may_pad = self.options.fill is not None and len(set(map(type, pieces))) == 1
        hosts: Any = (
            may_pad
            and backend_for(type(pieces[0])) is self.backend
            and [*map(self.backend.to_host, pieces)]
        )
        if not hosts or None in hosts or len({host[1:] for host in hosts}) > 1:
            return super().join_all(pieces)
        for index in {host[0].shape: at for at, host in enumerate(hosts)}.values():
            self.admit(pieces[index], index)  # after a fault, the items are read again in order
        is_uniform = pieces[0].dtype == self.dtypes.common and all(
            host[0].shape != EMPTY for host in hosts
        )
        return (
            self._join_on_host(hosts) if self.is_ragged and is_uniform else self.join(pieces, False)
        )

    def join(self, pieces: Sequence[Any], are_copies: bool) -> Any:
        backend, dtype = self.backend, self.dtypes.common
        options = self.options._replace(axis=self.axis)
        if not options.stack:
            pieces = [piece for piece in pieces if piece.shape != EMPTY] or pieces[:1]
        pieces = [p if p.dtype == dtype else backend.astype(p, dtype) for p in pieces]
        if self.is_ragged:
            self.require_fill()
            hosts = [backend.to_host(piece) for piece in pieces]
            if None not in hosts:
                return self._join_on_host(hosts)  # type: ignore[arg-type]
            pieces = [padded(backend, piece, self.shape, options) for piece in pieces]
        joined = backend.concat(pieces, options, {})
        return joined if are_copies else backend.map_objects(joined, copy_values)

    def _join_on_host(self, hosts: Sequence[Host]) -> Any:
        pieces = [values[None] if self.options.stack else values for values, _, _ in hosts]
        lengths = [piece.shape[0 if self.options.stack else self.axis] for piece in pieces]
        like = *hosts[0][:2], self.common_layout([layout for v, _, layout in hosts if v.size])
        target, finish = self.backend.allocate(self.joined_shape(sum(lengths)), like)
        copy_into(target, fill_bits(self.backend, like, self.options.fill))
        assembly, position = Assembly(target, self.axis, self.options), 0
        for piece, length in zip(pieces, lengths):
            assembly.put(piece, position)
            position += length
        return finish()

    def common_layout(self, layouts: Sequence[Layout]) -> Layout:
        orders = {layout.axes for layout in layouts}
        axes = orders.pop() if len(orders) == 1 and not self.options.stack else None
        place = next((layout.place for layout in layouts if layout.place is not None), None)
        return Layout(axes, place, next(filter(None, (x.subclass for x in layouts)), None))
