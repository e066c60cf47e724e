"""The order of the rows in each pass, and what it takes to draw the same orders again."""

import operator
import sys
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sized
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from .._leaves.kind import RowNumbers
from .._leaves.registry import kind_of_type
from .index import as_array, row_numbers
from .sources import (
    Source,
    global_source,
    is_torch_generator,
    set_for_now,
    source_of,
    sources_in,
    states_of,
)

# A sampler without a length may never end. It is refused past the larger of these.
_MOST_UNSIZED_ROWS = 10_000_000
_MOST_UNSIZED_PASSES = 16


class Draw(NamedTuple):
    """One pass's order, and the states of its sources on either side of drawing it."""

    rows: RowNumbers | None
    before: dict[str, Any]
    after: dict[str, Any]  # empty where nothing depends on it

    def checksum(self) -> int:
        return 0 if self.rows is None else zlib.crc32(self.rows.astype("<i8", copy=False).data)


class Order:
    """The data's own order."""

    name = "unshuffled"

    def __init__(self) -> None:
        # A saved state cannot own a global generator, so orders go on from a private copy of it.
        self.private: dict[str, Any] = {}

    def sources(self) -> dict[str, Source]:
        return {}

    def length(self, rows: int) -> int:
        return rows

    def _read(self, rows: int) -> RowNumbers | None:
        return None

    def draw(self, rows: int, replaying: Mapping[str, Any] | None = None) -> Draw:
        """The next order or, with the states `before` an earlier draw, that one again."""
        sources = self.sources()
        if not sources:
            return Draw(self._read(rows), {}, {})
        with set_for_now(sources, self.private if replaying is None else replaying):
            before = states_of(sources)
            order = self._read(rows)
            # NumPy takes 30 µs to give its state, and a sole source is known to have been used.
            is_needed = self.private or len(sources) > 1
            draw = Draw(order, before, states_of(sources) if is_needed else {})
        if replaying is None:
            self.private = {name: draw.after[name] for name in self.private}
        return draw


class Shuffled(Order):
    def __init__(self, name: str, generator: Any) -> None:
        super().__init__()
        self.name = name
        self._generator = generator

    def sources(self) -> dict[str, Source]:
        if self._generator is None:
            return global_source(self.name)
        source = source_of(self._generator)
        assert source is not None
        return {"generator": source}

    def _read(self, rows: int) -> Any:
        generator = self._generator
        if self.name.startswith("torch"):
            device = "cpu" if generator is None else generator.device
            order = sys.modules["torch"].randperm(rows, generator=generator, device=device)
            return order.cpu().numpy()
        return (generator or np.random).permutation(rows).astype(np.int64, copy=False)


class Sampled(Order):
    name = "sampler"

    def __init__(self, sampler: Any, rows: int) -> None:
        super().__init__()
        self._sampler = sampler
        self._is_fixed = kind_of_type(type(sampler)) is not None or type(sampler) in (list, range)
        self._is_used_up = False
        if self._is_fixed:
            self._read(rows)  # any other would draw random numbers, or be used up

    def sources(self) -> dict[str, Source]:
        if self._is_fixed:
            return {}
        shared = global_source("torch") | global_source("numpy") | global_source("random")
        return shared | sources_in(self._sampler)

    def length(self, rows: int) -> int:
        if getattr(self._sampler, "shape", ()):
            return int(self._sampler.shape[0])
        if not isinstance(self._sampler, Sized):
            raise TypeError("These batches have no len(), because their sampler has none.")
        return len(self._sampler)

    def _read(self, rows: int) -> RowNumbers:
        array = as_array(self._sampler if self._is_fixed else self._listed(rows), "sampler")
        if array.dtype.kind == "b":
            raise TypeError("The sampler must hold row numbers. Apply a mask with take.")
        return row_numbers(array, rows, "sampler")

    def _listed(self, rows: int) -> list[Any]:
        if self._is_used_up:
            raise ValueError("The sampler is an iterator, and an earlier pass has used it up.")
        self._is_used_up = isinstance(self._sampler, Iterator) and not hasattr(
            self._sampler, "__len__"
        )
        limit = max(
            _MOST_UNSIZED_ROWS, _MOST_UNSIZED_PASSES * rows, operator.length_hint(self._sampler)
        )
        listed = list(islice(self._sampler, limit + 1))
        if len(listed) > limit:
            raise ValueError(f"The sampler gives more than {limit} rows. Give it its true len().")
        return listed


def choose_order(
    shuffle: bool, seed: int | None, generator: Any, sampler: Any, rows: int, has_tensor: bool
) -> Order:
    options = {"seed=": seed, "generator=": generator, "sampler=": sampler}
    given = [name for name, value in options.items() if value is not None]
    if len(given) > 1:
        raise ValueError(f"{' and '.join(given)} conflict. Pass one of them.")
    if sampler is not None:
        if shuffle:
            raise ValueError("shuffle=True and sampler= conflict. The sampler gives the order.")
        if not isinstance(sampler, Iterable) and not hasattr(sampler, "__getitem__"):
            raise TypeError("sampler must be an iterable of row numbers.")
        return Sampled(sampler, rows)
    if not shuffle:
        if given:
            raise ValueError(f"{given[0]} has no effect without shuffle=True.")
        return Order()
    if seed is not None:
        return Shuffled("seed", np.random.default_rng(operator.index(seed)))
    if generator is None:
        return Shuffled("torch" if has_tensor else "numpy", None)
    if is_torch_generator(generator):
        return Shuffled("torch generator", generator)
    if isinstance(generator, (np.random.Generator, np.random.RandomState)):
        return Shuffled("numpy generator", generator)
    raise TypeError("generator must be a NumPy or torch generator. For JAX, pass seed=.")
