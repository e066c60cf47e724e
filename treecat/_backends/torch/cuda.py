"""Moving batches to a GPU. The current device and stream belong to a thread."""

from typing import Any

import torch
from torch import Tensor

from .inspect import is_just_data


def resolve_device(device: Any) -> Any:
    """ "cuda" with the number that it has on this thread. A new thread would take it for GPU 0."""
    if isinstance(device, (str, torch.device)) and str(device) == "cuda":
        return f"cuda:{torch.cuda.current_device()}"
    return f"cuda:{device}" if type(device) is int and torch.cuda.is_available() else device


class Uploader:
    """Copies to a GPU beside the user's work. Made on the user's thread, called on another.

    A pass has one stream, because the allocator reuses a freed block only on its own stream.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._user_stream = torch.cuda.current_stream(device)
        self._stream = torch.cuda.Stream(device)

    def __call__(self, tensor: Any) -> Any:
        """Anything but a plain tensor in main memory is left to the user's thread."""
        if not (type(tensor) is Tensor and tensor.is_cpu and is_just_data(tensor)):
            return tensor
        # Set for good: going back to the thread's first device would open a context on GPU 0.
        torch.cuda.set_device(self._device)
        torch.cuda.set_stream(self._stream)
        uploaded = tensor.pin_memory().to(self._device, non_blocking=True)
        self._stream.synchronize()  # only this thread waits
        uploaded.record_stream(self._user_stream)
        return uploaded


def uploader(device: Any) -> Uploader | None:
    return Uploader(torch.device(device)) if str(device).startswith("cuda") else None
