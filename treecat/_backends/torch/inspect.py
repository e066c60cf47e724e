"""What a tensor is besides its values. torch's private names are all here."""

import sys
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

PLAIN = (Tensor, torch.nn.Parameter)
CHANNELS_LAST = {
    4: (torch.channels_last, (0, 2, 3, 1)),
    5: (torch.channels_last_3d, (0, 2, 3, 4, 1)),
}
_STRIDED = torch.strided


def _private(path: str) -> Any:
    """A private test of torch's. Without it, only tracing by that means stops working."""
    found: Any = torch
    for name in path.split("."):
        found = getattr(found, name, None)
    return found or (lambda *tensor: False)


is_compiling = torch.compiler.is_dynamo_compiling
_is_jit_tracing = _private("_C._is_tracing")
_is_functorch = _private("_C._functorch.is_functorch_wrapped_tensor")
_tangent_level = partial(getattr, forward_ad, "_current_level", 0)
_may_have_mode = _private("utils._python_dispatch.is_in_torch_dispatch_mode")
_MODE_COUNTS = [
    _private("_C._len_torch_dispatch_stack"),
    _private("_ops._len_torch_dispatch_stack_pre_dispatch"),
]


def is_recording() -> bool:
    """Whether a compiler, a tracer or a dispatch mode, such as make_fx's, sees each operation."""
    if is_compiling() or _is_jit_tracing():
        return True
    return _may_have_mode() and any(count() for count in _MODE_COUNTS)


def is_traced(tensor: Tensor) -> bool:
    """Whether the values are unknown, or reading them would make them constants."""
    if is_compiling() or _is_jit_tracing() or _is_functorch(tensor):
        return True
    tracing = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return is_recording() and getattr(tracing, "get_innermost_proxy_mode", bool)() not in (
        None,
        False,
    )


def is_sparse(tensor: Tensor) -> bool:
    return tensor.layout is not _STRIDED


def is_dense(tensor: Tensor) -> bool:
    return tensor.layout is _STRIDED and not tensor.is_quantized and not tensor.is_nested


def has_gradient(tensor: Tensor) -> bool:
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    return _tangent_level() >= 0 and forward_ad.unpack_dual(tensor).tangent is not None


def is_just_data(tensor: Tensor) -> bool:
    """Whether the values are all there is to keep, so that they may go through plain memory."""
    return (  # spelt out: calls would add half to the cost of a small leaf in a stream
        type(tensor) in PLAIN
        and not (is_recording() or _is_functorch(tensor))
        and tensor.layout is _STRIDED
        and not (tensor.is_quantized or tensor.is_nested)
        and not ((tensor.requires_grad or _tangent_level() >= 0) and has_gradient(tensor))
    )


def attributes(tensor: Tensor) -> dict[str, Any]:
    """What a subclass keeps of its own. In a wrapper, such as a DTensor, that is its data."""
    cls = type(tensor)
    if cls in PLAIN or cls.__torch_dispatch__ is not Tensor.__torch_dispatch__:
        return {}
    return vars(tensor)


def as_subclass(tensor: Tensor, cls: Any, kept: Any) -> Tensor:
    """Gives back what an operation dropped: torchvision's classes, and anybody's attributes."""
    if cls in PLAIN or issubclass(cls, torch.nn.Parameter):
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


def shared_storage(nbytes: int) -> Any:
    return torch.UntypedStorage._new_shared(nbytes)
