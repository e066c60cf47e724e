"""Tensor subclasses that do their own operations. Their own memory does not hold their values."""

from torch import Tensor

from ..._errors import Fault
from ..registry import derives_from


def is_wrapper(cls: type[Tensor]) -> bool:
    return cls.__torch_dispatch__ is not Tensor.__torch_dispatch__


def is_dtensor(tensor: Tensor) -> bool:
    return derives_from(type(tensor), "torch.distributed.tensor", ("DTensor",))


def is_fake(tensor: Tensor) -> bool:
    """Whether it has no values at all, as under FakeTensorMode."""
    return is_wrapper(type(tensor)) and tensor.untyped_storage().device.type == "meta"


def unwrapped(tensor: Tensor) -> Tensor:
    """The values of a wrapper that only waits for them, as after a collective. Else the tensor."""
    if not is_wrapper(type(tensor)) or is_dtensor(tensor):
        return tensor
    values = tensor.clone()
    return tensor if is_wrapper(type(values)) else values


def wrapper_fault(wrapper: Tensor, action: str) -> Fault:
    remedy = "Make it a plain tensor first, as a DTensor's full_tensor() or to_local() does."
    return Fault(f"holds a {type(wrapper).__name__}, which cannot be {action}", remedy)
