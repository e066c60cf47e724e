"""What an order of rows can depend on: random generators, and a sampler's epoch."""

import base64
import json
import random
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from .._leaves.registry import derives_from

_LARGEST_STATE = 2**20
_DEEPEST_WRAPPING = 4


class Source(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], object]  # also takes a state that has been through JSON
    is_global: bool = False


Sources = Mapping[str, Source]


def is_torch_generator(value: Any) -> bool:
    return derives_from(type(value), "torch", ("Generator",))


def source_of(generator: Any) -> Source | None:
    """None for what is no generator."""
    if is_torch_generator(generator):
        torch = sys.modules["torch"]
        return Source(
            generator.get_state,
            lambda s: generator.set_state(torch.as_tensor(s, dtype=torch.uint8, device="cpu")),
        )
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        return Source(lambda: bits.state, lambda state: setattr(bits, "state", state))
    if isinstance(generator, np.random.RandomState) or generator is np.random:
        return Source(lambda: generator.get_state(legacy=False), generator.set_state)
    if isinstance(generator, random.Random) or generator is random:
        return Source(generator.getstate, lambda s: generator.setstate((s[0], tuple(s[1]), s[2])))
    return None


def global_source(library: str) -> dict[str, Source]:
    if library not in sys.modules:
        return {}
    generator = {"numpy": np.random, "random": random}.get(library)
    source = source_of(generator or sys.modules["torch"].default_generator)
    assert source is not None
    return {library: source._replace(is_global=True)}


def sources_in(sampler: Any, name: str = "sampler", depth: int = 0) -> dict[str, Source]:
    """The generators and epochs that a sampler holds, or a sampler that it wraps."""
    found = {}
    for key, value in getattr(sampler, "__dict__", {}).items():
        if key == "epoch" and isinstance(value, int):
            found[f"{name}.epoch"] = Source(
                lambda: int(sampler.epoch), lambda epoch: setattr(sampler, "epoch", epoch)
            )
        elif source := source_of(value):
            found[f"{name}.{key}"] = source
        elif "sampler" in key and depth < _DEEPEST_WRAPPING:
            found |= sources_in(value, f"{name}.{key}", depth + 1)
    return found


def states_of(sources: Sources) -> dict[str, Any]:
    return {name: source.get() for name, source in sources.items()}


@contextmanager
def set_for_now(sources: Sources, states: Mapping[str, Any]) -> Iterator[None]:
    earlier = {name: sources[name].get() for name in states}
    try:
        for name, state in states.items():
            sources[name].set(state)
        yield
    finally:
        for name, state in earlier.items():
            sources[name].set(state)


def encode(state: Any) -> str:
    """A state as short text, which every loader takes."""
    text = json.dumps(state, default=lambda array: array.tolist(), separators=(",", ":"))
    return base64.b64encode(zlib.compress(text.encode())).decode()


def decode(text: str) -> Any:
    return json.loads(zlib.decompressobj().decompress(base64.b64decode(text), _LARGEST_STATE))
