"""torch: tensors on any device, its random generators and its process group."""

from typing import Any

import torch

from ..._array import ArrayBackend
from ..._backend import RandomSource
from .cuda import resolve_device, uploader
from .modes import thread_settings
from .tensors import SharedTorch, Torch

__all__ = [
    "BACKEND",
    "collating_backend",
    "process_group",
    "random_source",
    "resolve_device",
    "thread_settings",
    "uploader",
]

BACKEND = Torch("torch")
_SHARED = SharedTorch("torch")


def collating_backend() -> ArrayBackend:
    return BACKEND if torch.utils.data.get_worker_info() is None else _SHARED


def process_group() -> tuple[int, int]:
    group = torch.distributed
    is_running = group.is_available() and group.is_initialized()
    return (group.get_rank(), group.get_world_size()) if is_running else (0, 1)


def random_source(generator: Any = None) -> RandomSource | None:
    """None for what is no generator of this library. Without one, the global generator."""
    source = torch.default_generator if generator is None else generator
    if not isinstance(source, torch.Generator):
        return None
    return RandomSource(
        source.get_state,
        lambda state: source.set_state(torch.as_tensor(state, dtype=torch.uint8, device="cpu")),
        lambda rows: torch.randperm(rows, generator=source, device=source.device).cpu().numpy(),
        "torch",
        is_global=generator is None,
    )
