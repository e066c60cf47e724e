"""What it takes to be traced by torch.compile, without importing torch."""

import sys
from collections.abc import Callable
from typing import Any


def constant_when_compiled[F: Callable[..., Any]](function: F) -> F:
    """`torch.compiler.assume_constant_result`: it is run, not traced. It may return only text."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def is_compiling() -> bool:
    return "torch" in sys.modules and bool(sys.modules["torch"].compiler.is_compiling())
