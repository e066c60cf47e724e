"""The backend of tensors: dense, sparse and quantized."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._array import PLAIN_LAYOUT, ArrayBackend, Host, Layout, along, array_noun, require_numbers
from ..._backend import (
    Dtypes,
    LeafOptions,
    Ragged,
    Reader,
    ReadRequest,
    RowValues,
    Shape,
    Summary,
    Traits,
)
from ..._dtypes import STANDARD, dtype_name
from ..._errors import Fault
from ..compiling import is_compiling
from ..numpy import NUMPY
from .inspect import (
    CHANNELS_LAST,
    PLAIN,
    as_subclass,
    attributes,
    has_gradient,
    is_dense,
    is_just_data,
    is_recording,
    is_sparse,
    is_traced,
    memory_format,
)
from .reader import TensorReader, index_beside
from .views import IN_NUMPY, numpy_view, tensor_view
from .wrappers import is_dtensor, is_fake, is_wrapper, unwrapped, wrapper_fault

_STANDARD = {getattr(torch, name) for name in STANDARD}
# torch promotes anything to these only from dtypes that they hold.
_PROMOTED_SAFELY = {torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
_SHARED_AS_THEY_ARE = {dtype.num for dtype in IN_NUMPY.values()}
_SPARSE_LAYOUTS = {str(layout): layout for layout in (torch.sparse_csr, torch.sparse_csc)}


def _refuse_nested(tensor: Tensor) -> None:
    if tensor.is_nested:
        remedy = "Use a list of its rows, from unbind()."
        raise Fault("is a nested tensor, which cannot be cut or joined", remedy)


def _refuse_gradient(tensor: Tensor, loser: str) -> None:
    if has_gradient(tensor):
        remedy = "Detach it, or run under torch.no_grad()."
        raise Fault(f"has a gradient, which {loser} would lose", remedy)


def _like(source: Tensor, result: Tensor) -> Tensor:
    if type(source) is Tensor:
        return result
    return as_subclass(result, type(source), attributes(source))


def _in_layout_of(like: Tensor, coo: Tensor) -> Tensor:
    if like.layout in (torch.sparse_bsr, torch.sparse_bsc):
        raise Fault("is a block-sparse tensor", "Call to_sparse_coo() on it first.")
    coo = coo.coalesce()
    return coo if like.is_sparse or coo.ndim != 2 else coo.to_sparse(layout=like.layout)


class Torch(ArrayBackend):
    has_read_only_arrays = False

    def namespace(self, array: Any) -> Any:
        return torch

    def summary(self, leaf: Any) -> Summary:
        if leaf.is_nested:
            return Summary("a nested tensor", dtype_name(leaf.dtype), None, str(leaf.device))
        shape, nbytes = tuple(leaf.shape), None if is_sparse(leaf) else leaf.nbytes
        return Summary(array_noun(shape), dtype_name(leaf.dtype), shape, str(leaf.device), nbytes)

    def length(self, leaf: Any, axis: int) -> int | None:
        _refuse_nested(leaf)
        return super().length(leaf, axis)

    def take(self, leaf: Any, index: Any, axis: int) -> Any:
        if not leaf.ndim:
            return leaf
        axis %= leaf.ndim
        if isinstance(index, int):
            if is_sparse(leaf):
                return leaf.to_sparse_coo().select(axis, index)
            return leaf[along(axis, index)[:-1]] if axis else leaf[index]
        if isinstance(index, slice):
            if (index.step or 1) > 0 and not is_sparse(leaf):
                return _like(leaf, leaf[along(axis, index)] if axis else leaf[index])
            rows = range(leaf.shape[axis])[index]
            index = rows.start + rows.step * torch.arange(len(rows), device=leaf.device)
        elif is_compiling() or (isinstance(index, Tensor) and is_traced(index)):
            index = torch.as_tensor(index, device=leaf.device)  # unchecked, and perhaps a mask
            return leaf[along(axis, index if index.dtype is torch.bool else index.long())]
        elif not isinstance(index, Tensor):
            index = index_beside(index, leaf)
        return self._gather(leaf, index, axis)

    def _gather(self, tensor: Tensor, index: Tensor, axis: int) -> Tensor:
        if is_sparse(tensor):
            return _in_layout_of(tensor, tensor.to_sparse_coo().index_select(axis, index))
        if type(tensor) in PLAIN and tensor.is_contiguous():
            return tensor.index_select(axis, index)
        if is_dtensor(tensor):
            # Ranks that draw different rows would each get a mixture of them.
            raise wrapper_fault(tensor, "shuffled or indexed")
        rows = tensor[along(axis, index)] if axis else tensor[index]
        return _like(tensor, rows.contiguous(memory_format=memory_format(tensor)))

    def copy(self, leaf: Any) -> Any:
        if is_sparse(leaf) or leaf.is_nested:
            return leaf.clone()
        return _like(leaf, leaf.clone(memory_format=memory_format(leaf)))

    def traits(self, leaf: Any, options: LeafOptions) -> Traits:
        if type(leaf) is Tensor and is_dense(leaf):
            return Traits("dense", leaf.device)
        _refuse_nested(leaf)
        form = str(leaf.layout).removeprefix("torch.") if is_sparse(leaf) else "dense"
        if leaf.is_quantized:
            if leaf.qscheme() != torch.per_tensor_affine:
                raise Fault("is quantized per channel", "Call dequantize() on it first.")
            form = f"quantized with scale {leaf.q_scale()} and zero point {leaf.q_zero_point()}"
        return Traits(form, leaf.device, {}, attributes(leaf))

    def concat(self, pieces: Sequence[Any], options: LeafOptions, dtypes: Dtypes) -> Any:
        join: Any = torch.stack if options.stack else torch.cat
        if is_sparse(pieces[0]):
            return _in_layout_of(pieces[0], join([p.to_sparse_coo() for p in pieces], options.axis))
        try:
            result = join(tuple(pieces), options.axis)
        except (RuntimeError, TypeError) as error:
            for piece in pieces:
                if is_wrapper(type(piece)) and len(set(map(type, pieces))) > 1:
                    raise wrapper_fault(piece, "joined with other tensors") from error
            raise
        if result.ndim in CHANNELS_LAST and not options.stack and is_dense(result):
            result = result.contiguous(memory_format=memory_format(*pieces))
        subclassed = [piece for piece in pieces if type(piece) not in PLAIN]
        return _like(subclassed[0], result) if subclassed else result

    def to_device(self, leaf: Any, device: Any) -> Any:
        if not isinstance(device, (str, int, torch.device)):
            remedy = 'Pass a name such as "cpu", which every library knows.'
            raise Fault(f"is a torch tensor, which cannot go to a {type(device).__name__}", remedy)
        return _like(leaf, leaf.to(device))

    def require_local(self, leaf: Any) -> None:
        if is_dtensor(leaf):
            raise wrapper_fault(leaf, "cut differently on each rank")

    def encode(self, leaf: Any) -> Any:
        if leaf.layout is not torch.sparse_coo and str(leaf.layout) not in _SPARSE_LAYOUTS:
            return NotImplemented
        coo = leaf.detach().to_sparse_coo().coalesce()
        parts = {"indices": coo.indices(), "values": coo.values(), "shape": tuple(coo.shape)}
        return parts | {"layout": str(leaf.layout)}

    def decode(self, parts: Any) -> Any:
        coo = torch.sparse_coo_tensor(
            parts["indices"], parts["values"], parts["shape"], check_invariants=True
        ).coalesce()
        layout = _SPARSE_LAYOUTS.get(parts["layout"])
        return coo if layout is None else coo.to_sparse(layout=layout)

    def try_concat(self, pieces: Sequence[Any], options: LeafOptions) -> Any:
        """torch checks types, shapes and devices. That leaves dtypes and subclasses to us."""
        first = pieces[0]
        dtype = first.dtype
        if dtype not in _STANDARD or type(first) is not Tensor or is_recording():
            return None
        try:
            if not first.nbytes or first.is_nested:  # it raises for a sparse tensor
                return None
            if dtype not in _PROMOTED_SAFELY:
                for piece in pieces:
                    if piece.dtype is not dtype:
                        return None
            join: Any = torch.stack if options.stack or not first.ndim else torch.cat
            result = join(pieces, options.axis) if options.axis and first.ndim else join(pieces)
        except Exception:  # the checked way finds the fault, or raises this again
            return None
        return result if result.dtype is dtype and type(result) is Tensor else None

    def reader(self, leaf: Any, axis: int, request: ReadRequest) -> Reader:
        return TensorReader(self, leaf, axis % leaf.ndim, request)

    def unstack(self, leaf: Any, axis: int) -> Iterable[Any]:
        if is_sparse(leaf) or type(leaf) not in PLAIN:
            return super().unstack(leaf, axis)
        return torch.unbind(leaf, axis)

    def is_traced(self, array: Any) -> bool:
        return is_traced(array) or array.is_meta or is_fake(array)

    def require_index(self, array: Any) -> None:
        if array.dtype is torch.uint8:
            problem = "is given a uint8 tensor as the index, which torch would read as a mask"
            raise Fault(problem, "Call bool() on it for a mask, or long() for row numbers.")

    def split(self, array: Any, edges: Sequence[int], axis: int = 0) -> list[Any]:
        if array.is_cpu and is_just_data(array):  # each of torch's own views would pickle them all
            parts = NUMPY.split(numpy_view(array), edges, axis)
            if array.dtype in IN_NUMPY:
                return list(map(torch.from_numpy, parts))
            return [tensor_view(part, array.dtype) for part in parts]
        views = array.split(np.diff(edges).tolist())
        return [view.movedim(0, axis) for view in views] if axis else list(views)

    def astype(self, array: Any, dtype: Any) -> Any:
        return _like(
            array, array.to(dtype) if array.numel() else torch.empty_like(array, dtype=dtype)
        )

    def full(self, shape: Shape, fill: Any, like: Any) -> Any:
        if is_sparse(like):
            return torch.zeros(shape, dtype=like.dtype, device=like.device, layout=torch.sparse_coo)
        try:
            return like.new_full(shape, fill)
        except TypeError as error:  # what torch raises for an operation that a wrapper lacks
            if is_wrapper(type(like)):
                raise wrapper_fault(like, "padded") from error
            raise

    def require_storable(self, leaf: Any) -> None:
        _refuse_gradient(leaf, "a file")

    def row_values(self, leaf: Any, axis: Any) -> RowValues:
        leaf = leaf.detach()
        if leaf.is_nested:
            return list(leaf.unbind())
        if not is_sparse(leaf):
            return super().row_values(leaf.dequantize() if leaf.is_quantized else leaf, axis)
        entries = leaf.cpu().to_sparse_coo().transpose(0, axis).coalesce()
        places = entries.indices().numpy()
        lengths = np.bincount(places[0], minlength=len(entries))
        values = super().row_values(entries.values(), 0)
        return {"at": Ragged(places[1:].T, lengths), "values": Ragged(values, lengths)}

    def to_numpy(self, array: Any) -> Any:
        _refuse_gradient(array, "another library")
        if not is_dense(array) or is_traced(array) or array.is_meta:
            form = self.traits(array, LeafOptions()).form
            state = "traced or without values" if form == "dense" else form
            raise Fault(f"is {state}, which only torch can hold", "Keep it in torch.")
        array = unwrapped(array)
        if is_wrapper(type(array)):
            raise wrapper_fault(array, "read by another library")
        values = numpy_view(array.as_subclass(Tensor).cpu())
        if array.dtype in IN_NUMPY:
            return values
        if (dtype := NUMPY.dtype_named(dtype_name(array.dtype), None)) is None:
            remedy = "Cast it to a wider dtype, or install ml_dtypes."
            raise Fault(f"has dtype {dtype_name(array.dtype)}, which NumPy lacks", remedy)
        return values.view(dtype)

    def from_numpy(self, array: Any, like: Any = None) -> Any:
        if (
            type(array) is np.ndarray
            and array.dtype.num in _SHARED_AS_THEY_ARE
            and array.flags.carray
            and array.dtype.isnative
        ):
            return torch.from_numpy(array)
        require_numbers(array, "torch")
        return tensor_view(array, getattr(torch, dtype_name(array.dtype)))

    def to_host(self, array: Any, force: bool = False) -> Host | None:
        layout = PLAIN_LAYOUT
        if not (array.is_cpu and is_just_data(array)):
            if not force:
                return None
            _refuse_gradient(array, "a file")
            if not is_dense(array) or array.is_meta or is_traced(array):
                return None
            array = unwrapped(array)
            if is_wrapper(type(array)):
                return None
            if type(array) not in PLAIN:
                layout = Layout(subclass=(type(array), attributes(array)))
            array = array.as_subclass(Tensor).detach().cpu()
        if array.ndim > 3 and memory_format(array) is not torch.contiguous_format:
            layout = layout._replace(axes=CHANNELS_LAST[array.ndim][1])
        return numpy_view(array), array.dtype, layout

    def from_host(self, values: Any, dtype: Any, layout: Layout) -> Any:
        tensor = tensor_view(values, dtype)
        return tensor if layout.subclass is None else as_subclass(tensor, *layout.subclass)

    def allocate(self, shape: Shape, host: Host) -> tuple[Any, Callable[[], Any]]:
        _, dtype, layout = host
        order = CHANNELS_LAST[len(shape)][0] if layout.axes else torch.contiguous_format
        tensor = torch.empty(shape, dtype=dtype, device="cpu", memory_format=order)
        return numpy_view(tensor), lambda: tensor


class SharedTorch(Torch):
    """Stacks into shared memory, from where a DataLoader's worker sends a batch with no copy."""

    shares_results = True

    def try_concat(self, pieces: Sequence[Any], options: LeafOptions) -> Any:
        return None

    def concat(self, pieces: Sequence[Any], options: LeafOptions, dtypes: Dtypes) -> Any:
        first = pieces[0]
        if not (options.stack and first.is_cpu and all(map(is_just_data, pieces))):
            return super().concat(pieces, options, dtypes)
        return torch.stack(tuple(pieces), out=_shared((len(pieces), *first.shape), first.dtype))

    def allocate(self, shape: Shape, host: Host) -> tuple[Any, Callable[[], Any]]:
        tensor = _shared(shape, host[1])
        return numpy_view(tensor), lambda: tensor


def _shared(shape: Shape, dtype: torch.dtype) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="cpu").share_memory_()  # type: ignore[no-any-return]
