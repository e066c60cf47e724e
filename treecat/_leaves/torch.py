"""torch tensors on any device: dense, sparse and quantized."""

import ctypes
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise, repeat
from operator import mul, sub
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._errors import Fault
from . import dtypes
from .array import (
    COPIED_BYTES,
    ArrayKind,
    Raw,
    Shape,
    along,
    count_bytes,
    resized,
)
from .kind import Cuts, Join, RowNumbers, Summary
from .memory import LARGE_BYTES, fault_in
from .numpy import NUMPY, in_rows, refuse_special

_PLAIN = (Tensor, torch.nn.Parameter)
_ORDINARY = {getattr(torch, name) for name in dtypes.STANDARD}
_NUMPY_HAS = _ORDINARY - {torch.bfloat16}
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
# torch promotes anything to these only from dtypes that they hold.
_PROMOTED_SAFELY = {torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
_NO_INDEX_SELECT = {torch.uint16, torch.uint32, torch.uint64}
_CHANNELS_LAST = {
    4: (torch.channels_last, (0, 2, 3, 1)),
    5: (torch.channels_last_3d, (0, 2, 3, 4, 1)),
}
_VIEWS_AT_ONCE = 256
# NumPy gathers such rows as fast as torch's threads, and never waits milliseconds for a busy core.
_NARROW_ROW_BYTES = 256
_STRIDED = torch.strided
_is_compiling = torch.compiler.is_dynamo_compiling
_is_tracing = torch._C._is_tracing
_is_functorch = torch._C._functorch.is_functorch_wrapped_tensor
# Slicing this copies a tensor's bytes in a third of the time of ctypes.string_at.
_MEMORY = (ctypes.c_char * sys.maxsize).from_address(0)


def _memory_format(*tensors: Tensor) -> torch.memory_format:
    """channels_last if every tensor's strides are in that order, and otherwise row order."""
    if tensors[0].ndim not in _CHANNELS_LAST or all(map(Tensor.is_contiguous, tensors)):
        return torch.contiguous_format
    memory_format, axes = _CHANNELS_LAST[tensors[0].ndim]
    for tensor in tensors:
        strides = [tensor.stride(axis) for axis in axes if tensor.shape[axis] > 1]
        if tensor.numel() and not all(outer > inner > 0 for outer, inner in pairwise(strides)):
            return torch.contiguous_format
    return memory_format


def _is_dense(tensor: Tensor) -> bool:
    return tensor.layout is _STRIDED and not tensor.is_quantized and not tensor.is_nested


def _has_gradient(tensor: Tensor) -> bool:
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None


def _is_transformed(tensor: Tensor) -> bool:
    """Whether a compiler, a tracer or torch.func must see every operation on the tensor."""
    return _is_compiling() or _is_tracing() or _is_functorch(tensor)


def _is_just_data(tensor: Tensor) -> bool:
    """Whether the values are all there is to keep, so that they may go through plain memory."""
    return (  # spelt out: the three calls would add half to a streamed leaf's cost
        type(tensor) in _PLAIN
        and not (_is_compiling() or _is_tracing() or _is_functorch(tensor))
        and tensor.layout is _STRIDED
        and not (tensor.is_quantized or tensor.is_nested)
        and not ((tensor.requires_grad or forward_ad._current_level >= 0) and _has_gradient(tensor))
    )


def _is_sparse(tensor: Tensor) -> bool:
    return tensor.layout is not _STRIDED


def _upload(tensor: Tensor, device: torch.device, user_stream: Any) -> Tensor:
    """Copies to a GPU on a stream of its own, beside the work on the user's stream."""
    stream = torch.cuda.Stream(device)
    with torch.cuda.stream(stream):
        uploaded = tensor.pin_memory().to(device, non_blocking=True)
    stream.synchronize()  # only the prefetching thread waits
    uploaded.record_stream(user_stream)
    return uploaded


class Torch(ArrayKind):
    library = "torch"

    def namespace(self, array: Any) -> Any:
        return torch

    def shape(self, array: Any) -> Shape:
        if array.is_nested:
            remedy = "Use a list of its rows, from unbind()."
            raise Fault("is a nested tensor, which cannot be cut or joined", remedy)
        return tuple(array.shape)

    def summary(self, leaf: Any) -> Summary:
        nbytes = None if _is_sparse(leaf) else leaf.nbytes
        return Summary(self.dtype_name(leaf.dtype), self.shape(leaf), str(leaf.device), nbytes)

    def storage(self, array: Any) -> str:
        if array.is_quantized:
            if array.qscheme() != torch.per_tensor_affine:
                raise Fault("is quantized per channel", "Call dequantize() on it first.")
            return f"quantized with scale {array.q_scale()} and zero point {array.q_zero_point()}"
        return str(array.layout).removeprefix("torch.") if _is_sparse(array) else "dense"

    def is_traced(self, array: Any) -> bool:
        return _is_transformed(array) or array.is_meta

    def device(self, leaf: Any) -> torch.device:
        device: torch.device = leaf.device
        return device

    def device_name(self, leaf: Any) -> str:
        return str(leaf.device)

    def to_device(self, leaf: Any, device: Any) -> Any:
        if not isinstance(device, (str, int, torch.device)):
            remedy = 'Pass a name such as "cpu", which every library knows.'
            raise Fault(f"is a torch tensor, which cannot go to a {type(device).__name__}", remedy)
        return leaf.to(device)

    def copy(self, leaf: Any) -> Any:
        if _is_sparse(leaf) or leaf.is_nested:
            return leaf.clone()
        return leaf.clone(memory_format=_memory_format(leaf))

    def astype(self, array: Any, dtype: Any) -> Any:
        if array.dtype is dtype:
            return array
        return array.to(dtype) if array.numel() else torch.empty_like(array, dtype=dtype)

    # Joining

    def try_cat(self, pieces: Sequence[Any], dim: int, join: Any = torch.cat) -> Any:
        """torch checks types, shapes and devices. That leaves dtypes to us."""
        first = pieces[0]
        dtype = first.dtype
        if dtype not in _ORDINARY or first.is_nested or _is_compiling():
            return None
        if not first.ndim:
            join, dim = torch.stack, 0
        try:
            if not 0 < first.nbytes * len(pieces) < LARGE_BYTES:
                return None
            if dtype not in _PROMOTED_SAFELY:
                for piece in pieces:
                    if piece.dtype is not dtype:
                        return None
            result = join(pieces, dim)
        except Exception:  # the checked way finds the fault, or raises this again
            return None
        return result if result.dtype is dtype else None

    def try_stack(self, pieces: Sequence[Any], dim: int) -> Any:
        return self.try_cat(pieces, dim, torch.stack)

    def with_axis(self, array: Any, axis: int) -> Any:
        if _is_sparse(array):
            return array.to_sparse_coo().unsqueeze(axis)
        return array.unsqueeze(axis)

    def full(self, shape: Shape, fill: Any, like: Any) -> Any:
        if _is_dense(like):
            return like.new_full(shape, fill)
        return torch.zeros(shape, dtype=like.dtype, device=like.device, layout=torch.sparse_coo)

    def allocate(self, shape: Shape, pieces: Sequence[Any]) -> Tensor:
        """An unfilled result for plain pieces."""
        like, memory_format = pieces[0], _memory_format(*pieces)
        result = torch.empty(
            shape, dtype=like.dtype, device=like.device, memory_format=memory_format
        )
        if result.is_cpu and result.nbytes >= LARGE_BYTES:
            fault_in(result.data_ptr(), result.nbytes)
        return result

    def worth_allocating(self, nbytes: int) -> bool:
        return nbytes >= LARGE_BYTES

    def concat(self, pieces: Sequence[Any], axis: int) -> Any:
        first = pieces[0]
        if _is_sparse(first):
            joined = torch.cat([piece.to_sparse_coo() for piece in pieces], axis)
            return self._in_layout_of(first, joined)
        shape = resized(first.shape, axis, sum(piece.shape[axis] for piece in pieces))
        if self.worth_allocating(count_bytes(shape, first.dtype)) and all(
            map(_is_just_data, pieces)
        ):
            return torch.cat(tuple(pieces), axis, out=self.allocate(shape, pieces))
        return torch.cat(tuple(pieces), axis)

    def concat_padded(self, pieces: Sequence[Any], shape: Shape, join: Join) -> Any:
        # Autograd would copy the whole result's gradient for each piece written into it.
        if not all(map(_is_just_data, pieces)):
            joined = super().concat_padded(pieces, shape, join)
            if _is_dense(joined):
                return joined.contiguous(memory_format=_memory_format(*pieces))
            return joined
        result = self.allocate(shape, pieces).fill_(join.fill)
        strides, start = result.stride(), 0
        for piece in pieces:  # as_strided takes a third of the time of indexing
            sizes = piece.shape
            margin = 0
            if join.side == "left":
                gaps = map(sub, resized(shape, join.dim, sizes[join.dim]), sizes)
                margin = sum(map(mul, gaps, strides))
            result.as_strided(sizes, strides, start + margin).copy_(piece)
            start += sizes[join.dim] * strides[join.dim]
        return result

    def _in_layout_of(self, like: Tensor, coo: Tensor) -> Tensor:
        if like.layout in (torch.sparse_bsr, torch.sparse_bsc):
            raise Fault("is a block-sparse tensor", "Call to_sparse_coo() on it first.")
        coo = coo.coalesce()
        return coo if like.is_sparse or coo.ndim < 2 else coo.to_sparse(layout=like.layout)

    # Cutting

    def index(self, rows: RowNumbers, leaf: Any) -> Any:
        index = torch.from_numpy(rows)
        if leaf.is_cuda:  # from pageable memory, the copy would wait for all earlier work
            return index.pin_memory().to(leaf.device, non_blocking=True)
        return index.to(leaf.device)

    def take(self, leaf: Any, index: Any, dim: int) -> Any:
        axis = dim % leaf.ndim
        if isinstance(index, slice):
            if (index.step or 1) > 0 and not _is_sparse(leaf):
                return leaf[along(axis, index)] if axis else leaf[index]
            rows = range(leaf.shape[axis])[index]
            index = rows.start + rows.step * torch.arange(len(rows), device=leaf.device)
        if _is_sparse(leaf):
            return self._in_layout_of(leaf, leaf.to_sparse_coo().index_select(axis, index))
        if leaf.is_contiguous() and leaf.dtype not in _NO_INDEX_SELECT:
            return leaf.index_select(axis, index)
        return leaf[along(axis, index)].contiguous(memory_format=_memory_format(leaf))

    def take_traced(self, leaf: Any, index: Any, dim: int) -> Any:
        index = torch.as_tensor(index, device=leaf.device)
        return leaf[along(dim % leaf.ndim, index if index.dtype is torch.bool else index.long())]

    def row(self, leaf: Any, position: int, dim: int) -> Any:
        return (leaf.to_sparse_coo() if _is_sparse(leaf) else leaf).select(dim, position)

    def unstack(self, leaf: Any, dim: int) -> Iterable[Any]:
        return super().unstack(leaf, dim) if _is_sparse(leaf) else torch.unbind(leaf, dim)

    def can_prefetch(self, leaf: Any) -> bool:
        # Autograd's mode and a GPU's current stream belong to the user's thread.
        return bool(leaf.is_cpu and not leaf.requires_grad and not _is_transformed(leaf))

    def batches(self, leaf: Any, cuts: Cuts) -> Iterator[Any]:
        if leaf.requires_grad or not _is_just_data(leaf):
            return super().batches(leaf, cuts)
        if cuts.device is None:
            return self._batches_in_place(leaf, cuts)
        target = self.to_device(leaf.new_empty(0), cuts.device).device
        staying = cuts._replace(device=None)
        if target == leaf.device:
            return self._batches_in_place(leaf, staying)
        if target.type == "cuda" and leaf.is_cpu and cuts.background:
            stream = torch.cuda.current_stream(target)
            return (_upload(rows, target, stream) for rows in self._batches_in_place(leaf, staying))
        return (rows.to(target) for rows in self._batches_in_place(leaf, staying))

    def _batches_in_place(self, leaf: Tensor, cuts: Cuts) -> Iterator[Any]:
        if cuts.order is None and not cuts.copy:
            parts = cuts.parts(self, leaf, _VIEWS_AT_ONCE)
            blocks = (self.take(leaf, part, cuts.dim) for part in parts)
            return chain.from_iterable(block.split(cuts.size, cuts.dim) for block in blocks)
        if _memory_format(leaf) is not torch.contiguous_format or leaf.is_conj() or leaf.is_neg():
            return super().batches(leaf, cuts)
        if self.worth_laying_out(leaf, leaf.stride(), cuts):
            # NumPy transposes four times as fast.
            through_numpy = leaf.is_cpu and leaf.dtype in _NUMPY_HAS
            leaf = (
                self.from_numpy(in_rows(self.to_numpy(leaf)))
                if through_numpy
                else leaf.contiguous()
            )
        return self.gathered_batches(leaf, cuts)

    def gather_block(self, leaf: Any, part: Any, axis: int, cuts: Cuts) -> Iterable[Any]:
        # Plain views would share a version counter, so a write to one batch would break the
        # backward pass of another. On the CPU they would also each pickle the whole block.
        if leaf.is_cpu and leaf.dtype not in _NUMPY_HAS:
            bits = self.gather_block(leaf.view(_BITS[leaf.itemsize]), part, axis, cuts)
            return map(Tensor.view, bits, repeat(leaf.dtype))
        if leaf.is_cpu and leaf.nbytes <= _NARROW_ROW_BYTES * leaf.shape[axis]:
            # A new view for each block: share_memory_() or resize_() may move the tensor's memory.
            array, rows = np.from_dlpack(leaf), part if cuts.order is None else part.numpy()
            return map(torch.from_numpy, NUMPY.gather_block(array, rows, axis, cuts))
        block = self.extract(leaf, part, cuts)
        batches = block.view(self.batched_shape(block, axis, cuts.size))
        if axis:
            batches = batches.movedim(axis, 0).contiguous()
        if block.is_cpu:
            return map(torch.from_numpy, batches.numpy())
        return batches.flatten(0, 1).unsafe_split(batches.shape[1])  # type: ignore[no-any-return]

    # Other libraries

    def on_host(self, array: Any) -> bool:
        return bool(array.is_cpu)

    def refuse_gradient(self, array: Any, loser: str) -> None:
        if _has_gradient(array):
            remedy = "Detach it, or run under torch.no_grad()."
            raise Fault(f"has a gradient, which {loser} would lose", remedy)

    def to_numpy(self, array: Any) -> Any:
        self.refuse_gradient(array, "another library")
        self.shape(array)
        if not _is_dense(array) or self.is_traced(array):
            state = "traced or without values" if _is_dense(array) else self.storage(array)
            raise Fault(f"is {state}, which only torch can hold", "Keep it in torch.")
        # Tensor.numpy() would forbid resizing the user's tensor for good.
        tensor = array.detach().cpu().resolve_conj().resolve_neg()
        if tensor.dtype in _NUMPY_HAS:
            return np.from_dlpack(tensor)
        name = self.dtype_name(tensor.dtype)
        try:
            import ml_dtypes

            dtype = getattr(ml_dtypes, name)
        except (ImportError, AttributeError):
            remedy = "Cast it to a wider dtype, or install ml_dtypes."
            raise Fault(f"has dtype {name}, which NumPy lacks", remedy) from None
        return np.from_dlpack(tensor.view(_BITS[tensor.itemsize])).view(dtype)

    def from_numpy(self, array: Any, home: Any = None) -> Any:
        refuse_special(array, "torch")
        shareable = array.flags.writeable and array.flags.aligned and array.dtype.isnative
        if not shareable or any(step < 0 or step % array.itemsize for step in array.strides):
            array = np.array(array, array.dtype.newbyteorder("="), order="C")
        dtype = getattr(torch, array.dtype.name)
        if dtype in _NUMPY_HAS:
            return torch.from_numpy(array.view(array.dtype.name))
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(dtype)

    # Bytes

    def raw(self, piece: Any) -> Raw | None:
        if not _is_just_data(piece) or not piece.is_cpu:
            return None
        if not piece.is_contiguous() or piece.is_conj() or piece.is_neg():
            return None
        nbytes = piece.nbytes
        if nbytes <= COPIED_BYTES:
            start = piece.data_ptr()
            return piece.dtype, piece.shape, _MEMORY[start : start + nbytes], nbytes
        data = np.from_dlpack(piece.detach().view(-1).view(torch.uint8))
        return piece.dtype, piece.shape, data, nbytes

    def packed(self, array: Any) -> tuple[Any, Shape | None]:
        if not _is_just_data(array):
            return array, None
        array = array.resolve_conj().resolve_neg()
        if _memory_format(array) is torch.contiguous_format:
            return array.contiguous(), None
        axes = _CHANNELS_LAST[array.ndim][1]
        return array.permute(axes).contiguous(), axes

    def from_raw(self, data: Any, signature: Any, shape: Shape, axes: Shape | None = None) -> Any:
        shape = tuple(shape[axis] for axis in axes) if axes else shape
        data = data if isinstance(data, Tensor) else torch.from_numpy(data)
        if len(data):
            tensor = data.view(signature).view(shape)
        else:
            tensor = data.new_empty(shape, dtype=signature)
        return (tensor.permute(*map(axes.index, range(len(axes)))) if axes else tensor).detach()

    def for_other_process(self) -> ArrayKind:
        return self if torch.utils.data.get_worker_info() is None else _SHARED


class SharedTorch(Torch):
    """Joins into shared memory, from where a DataLoader's worker sends a batch with no copy."""

    def try_stack(self, pieces: Sequence[Any], dim: int) -> Any:
        return None

    def worth_allocating(self, nbytes: int) -> bool:
        return nbytes > 0

    def allocate(self, shape: Shape, pieces: Sequence[Any]) -> Tensor:
        like = pieces[0]
        if not like.is_cpu or 0 in shape:
            return super().allocate(shape, pieces)
        storage = torch.UntypedStorage._new_shared(count_bytes(shape, like.dtype))
        return like.new_empty(0).set_(storage).view(shape)  # type: ignore[no-any-return]


KIND = Torch()
_SHARED = SharedTorch()
