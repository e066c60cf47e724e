"""The settings that torch keeps for each thread, and that a new thread lacks."""

from collections.abc import Callable
from contextlib import ExitStack

import torch


def thread_settings() -> Callable[[ExitStack], None]:
    """What gives another thread this one's modes, until the stack ends."""
    is_inference, has_gradients = torch.is_inference_mode_enabled(), torch.is_grad_enabled()
    accelerator, default_device = (
        torch.accelerator.current_accelerator(),
        torch.get_default_device(),
    )
    kinds = ["cpu"] if accelerator is None else ["cpu", accelerator.type]
    casts = {
        kind: torch.get_autocast_dtype(kind) for kind in kinds if torch.is_autocast_enabled(kind)
    }
    caches_casts, thread_count = torch.is_autocast_cache_enabled(), torch.get_num_threads()
    stream = torch.accelerator.current_stream() if _is_in_use(accelerator) else None

    def enter(stack: ExitStack) -> None:
        if torch.get_num_threads() != thread_count:  # asking is what sets a new thread up
            torch.set_num_threads(thread_count)
        stack.enter_context(torch.inference_mode(is_inference))
        stack.enter_context(torch.set_grad_enabled(has_gradients))
        for kind, dtype in casts.items():
            stack.enter_context(torch.autocast(kind, dtype, cache_enabled=caches_casts))
        if default_device.type != "cpu":
            stack.enter_context(default_device)
        if stream is not None:
            torch.accelerator.set_stream(stream)  # and with it, the device

    return enter


def _is_in_use(accelerator: torch.device | None) -> bool:
    """Asking for a stream would start one that is not."""
    module = None if accelerator is None else torch.get_device_module(accelerator)
    return hasattr(module, "is_initialized") and bool(module.is_initialized())  # type: ignore[union-attr]
