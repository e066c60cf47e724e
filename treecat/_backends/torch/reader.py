"""Cuts tensors a block of batches at a time."""

from collections.abc import Iterable
from itertools import repeat
from typing import Any

import torch
from torch import Tensor

from ..._array import ArrayReader
from ..._backend import Backend, Reader, ReadRequest
from ..numpy import NUMPY, in_row_order, split_block
from .inspect import PLAIN, is_just_data, is_recording, is_traced, memory_format
from .views import IN_NUMPY, SIGNED, numpy_view, tensor_view

# NumPy gathers such rows as fast as torch's threads, and never waits milliseconds for a busy core.
_NARROW_ROW_BYTES = 256


def index_beside(rows: Any, tensor: Tensor) -> Tensor:
    index = torch.from_numpy(rows)
    if tensor.is_cuda:  # from pageable memory, the copy would wait for all earlier work
        return index.pin_memory().to(tensor.device, non_blocking=True)
    return index.to(tensor.device)


class TensorReader(ArrayReader):
    _bits: Reader

    def __init__(self, backend: Backend, leaf: Any, axis: int, request: ReadRequest) -> None:
        super().__init__(backend, leaf, axis, request)
        # Autograd's mode and a GPU's current stream belong to the user's thread.
        self.is_thread_safe = (
            leaf.is_cpu and not leaf.requires_grad and not (is_recording() or is_traced(leaf))
        )
        self._gives_views = self.order is None and not request.copy
        self._is_narrow, self._address = False, -1
        if is_just_data(leaf) and not leaf.requires_grad:
            self._prepare_blocks(leaf)
        if self.order is not None and not self._is_narrow and type(leaf) in PLAIN:
            if leaf.device not in request.cache:
                request.cache[leaf.device] = index_beside(self.order, leaf)
            self.order = request.cache[leaf.device]

    def _prepare_blocks(self, leaf: Tensor) -> None:
        if self._gives_views:
            self.row_bytes = 1
        elif memory_format(leaf) is torch.contiguous_format:
            self.row_bytes = leaf.nbytes // max(leaf.shape[self.axis], 1)
            if self.is_worth_transposing([step * leaf.itemsize for step in leaf.stride()]):
                self.leaf = leaf.contiguous() if not leaf.is_cpu else _transposed(leaf)
            is_lazy = leaf.is_conj() or leaf.is_neg()  # a view of it would be a copy of it all
            self._is_narrow = leaf.is_cpu and not is_lazy and self.row_bytes <= _NARROW_ROW_BYTES

    def read(self, start: int, stop: int) -> Any:
        if self._is_narrow:
            return tensor_view(self._read_bits(start, stop), self.leaf.dtype)
        return super().read(start, stop)

    def _read_bits(self, start: int, stop: int) -> Any:
        if self.leaf.data_ptr() != self._address:  # share_memory_() and resize_() move the memory
            self._bits = NUMPY.reader(numpy_view(self.leaf), self.axis, self.request)
            self._address = self.leaf.data_ptr()
        return self._bits.read(start, stop)

    def batches(self, edges: range) -> Iterable[Any]:
        # Views of one block would share a version counter, so a write to one batch would break the
        # backward pass of another. On the CPU they would also each pickle the whole block.
        start, stop, dtype, axis = edges[0], edges[-1], self.leaf.dtype, self.axis
        if self._gives_views or not self.leaf.is_cpu:
            block = self.read(start, stop)
            if self._gives_views:
                return block.split(edges.step, axis)  # type: ignore[no-any-return]
            return map(Tensor.contiguous, block.unsafe_split(edges.step, axis))
        bits = (
            self._read_bits(start, stop) if self._is_narrow else numpy_view(self.read(start, stop))
        )
        if dtype in IN_NUMPY:
            return map(torch.from_numpy, split_block(bits, edges, axis))
        signed = split_block(bits.view(IN_NUMPY[SIGNED[dtype.itemsize]]), edges, axis)
        return map(Tensor.view, map(torch.from_numpy, signed), repeat(dtype))


def _transposed(tensor: Tensor) -> Tensor:
    """NumPy does this four times as fast."""
    return tensor_view(in_row_order(numpy_view(tensor)), tensor.dtype)
