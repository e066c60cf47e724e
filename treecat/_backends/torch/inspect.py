"""What a tensor is besides its values."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.func import debug_unwrap
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from ..._private import private
from .wrappers import is_wrapper

PLAIN = (Tensor, torch.nn.Parameter)
CHANNELS_LAST = {
    4: (torch.channels_last, (0, 2, 3, 1)),
    5: (torch.channels_last_3d, (0, 2, 3, 4, 1)),
}
_STRIDED = torch.strided

_is_compiling = torch.compiler.is_dynamo_compiling
_is_jit_tracing: Callable[[], bool] = torch.jit.is_tracing  # type: ignore[attr-defined]
_dispatch_mode_count = private(private(torch, "_C", "torch"), "_len_torch_dispatch_stack", "torch")


def _is_tracing() -> bool:
    """Whether operations become a graph: in torch.compile, make_fx or an export."""
    return _is_compiling() or _is_jit_tracing() or get_proxy_mode() is not None


def is_recording() -> bool:
    """Whether a tracer or a dispatch mode sees each operation."""
    return _is_tracing() or _dispatch_mode_count() > 0


def _is_transformed(tensor: Tensor) -> bool:
    """Whether it is one of torch.func's stand-ins, as inside vmap or grad."""
    return debug_unwrap(tensor, recurse=False) is not tensor


def is_traced(tensor: Tensor) -> bool:
    """Whether the values are unknown, or reading them would make them constants."""
    return _is_tracing() or _is_transformed(tensor)


def is_sparse(tensor: Tensor) -> bool:
    return tensor.layout is not _STRIDED


def is_dense(tensor: Tensor) -> bool:
    return tensor.layout is _STRIDED and not tensor.is_quantized and not tensor.is_nested


def has_gradient(tensor: Tensor) -> bool:
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    return unpack_dual(tensor).tangent is not None


def is_just_data(tensor: Tensor) -> bool:
    """Whether the values are all there is to keep, so that they may go through plain memory."""
    return (
        type(tensor) in PLAIN
        and not (is_recording() or _is_transformed(tensor))
        and is_dense(tensor)
        and not has_gradient(tensor)
    )


def attributes(tensor: Tensor) -> dict[str, Any]:
    """What a subclass keeps of its own. In a wrapper, such as a DTensor, that is its data."""
    cls = type(tensor)
    if cls in PLAIN or is_wrapper(cls):
        return {}
    return vars(tensor)


def as_subclass(tensor: Tensor, cls: Any, kept: Any) -> Tensor:
    """Gives back what an operation dropped: torchvision's classes, and anybody's attributes."""
    if cls in PLAIN or issubclass(cls, torch.nn.Parameter) or is_wrapper(cls):
        return tensor
    tensor = tensor.as_subclass(cls) if type(tensor) is Tensor else tensor
    for name, value in kept.items():
        vars(tensor).setdefault(name, value)
    return tensor


def memory_format(*tensors: Tensor) -> torch.memory_format:
    """channels_last if every tensor's strides are in that order, and otherwise row order."""
    if tensors[0].ndim not in CHANNELS_LAST or all(map(Tensor.is_contiguous, tensors)):
        return torch.contiguous_format
    found, axes = CHANNELS_LAST[tensors[0].ndim]
    for tensor in tensors:
        strides = [tensor.stride(axis) for axis in axes if tensor.shape[axis] > 1]
        if tensor.numel() and not all(outer > inner > 0 for outer, inner in pairwise(strides)):
            return torch.contiguous_format
    return found
