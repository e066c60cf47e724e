"""Samplers and batch samplers, and the generators and epochs that they depend on."""

import operator
from collections.abc import Iterable, Iterator, Sized
from itertools import chain, islice
from typing import Any

import numpy as np

from .._backend import RandomSource, RowNumbers
from .._backends.registry import backend_for, global_sources, random_source
from .index import as_array, row_numbers
from .labels import Labels, require_positions

# A sampler without a length may never end. It is refused past the larger of these.
_MOST_UNSIZED_ROWS = 10_000_000
_MOST_UNSIZED_PASSES = 16
_DEEPEST_WRAPPING = 4


class Sampler:
    """`name` is the argument's: "sampler" or "batch_sampler"."""

    def __init__(self, name: str, given: Any, rows: int, labels: Labels) -> None:
        if not isinstance(given, Iterable) and not hasattr(given, "__getitem__"):
            what = "row numbers" if name == "sampler" else "lists of row numbers"
            raise TypeError(f"{name} must be an iterable of {what}.")
        self.name, self.given, self._labels = name, given, labels
        require_positions(given, labels)
        self.is_fixed = backend_for(type(given)) is not None or type(given) in (list, range)
        self._is_used_up = False
        if self.is_fixed:
            self.read(rows)  # any other would draw random numbers, or be used up

    def sources(self) -> dict[str, RandomSource]:
        return {} if self.is_fixed else global_sources() | _sources_in(self.given, "sampler", 0)

    def length(self) -> int:
        if getattr(self.given, "shape", ()):
            return int(self.given.shape[0])
        if not isinstance(self.given, Sized):
            raise TypeError(f"These batches have no len(), because their {self.name} has none.")
        return len(self.given)

    def read(self, rows: int) -> tuple[RowNumbers, RowNumbers | None]:
        """One pass's rows and, for a batch sampler, the sizes of its batches."""
        if self._is_used_up:
            raise ValueError(f"The {self.name} is an iterator, and an earlier pass has used it up.")
        self._is_used_up = isinstance(self.given, Iterator) and not hasattr(self.given, "__len__")
        sizes: list[int] = []
        if self.name == "batch_sampler":
            batches = _batches(self.given, sizes, self._labels)
            listed = self._listed(chain.from_iterable(batches), rows)
        else:
            listed = self.given if self.is_fixed else self._listed(self.given, rows)
        array = as_array(listed, self.name)
        if array.dtype.kind == "b":
            raise TypeError(f"The {self.name} must hold row numbers. Apply a mask with take.")
        found = row_numbers(array, rows, self.name)
        return found, np.array(sizes, np.int64) if self.name == "batch_sampler" else None

    def _listed(self, numbers: Iterable[Any], rows: int) -> list[Any]:
        declared = operator.length_hint(self.given)
        if declared and self.name == "batch_sampler":
            return list(numbers)
        limit = max(_MOST_UNSIZED_ROWS, _MOST_UNSIZED_PASSES * rows, declared)
        listed = list(islice(numbers, limit + 1))
        if len(listed) > limit:
            raise ValueError(
                f"The {self.name} gives more than {limit} rows. Give it its true len()."
            )
        return listed


def _batches(batch_sampler: Any, sizes: list[int], labels: Labels) -> Iterator[list[Any]]:
    declared = operator.length_hint(batch_sampler)
    for batch in batch_sampler:
        require_positions(batch, labels)
        rows = batch.tolist() if hasattr(batch, "tolist") else batch
        if not isinstance(rows, Iterable):
            raise TypeError("The batch_sampler must give lists. For single rows, pass sampler=.")
        rows = list(rows)
        if not rows:
            raise ValueError(f"The batch_sampler's batch {len(sizes)} has no rows.")
        if len(sizes) > declared + _MOST_UNSIZED_ROWS // 100 and declared:
            raise ValueError(f"The batch_sampler gives far more than its len() of {declared}.")
        sizes.append(len(rows))
        yield rows


def _sources_in(sampler: Any, name: str, depth: int) -> dict[str, RandomSource]:
    """The generators and epochs that a sampler holds, or a sampler that it wraps."""
    found = {}
    for key, value in getattr(sampler, "__dict__", {}).items():
        if key == "epoch" and isinstance(value, int):
            found[f"{name}.epoch"] = RandomSource(
                lambda: int(sampler.epoch), lambda epoch: setattr(sampler, "epoch", epoch)
            )
        elif source := random_source(value):
            found[f"{name}.{key}"] = source
        elif "sampler" in key and depth < _DEEPEST_WRAPPING:
            found |= _sources_in(value, f"{name}.{key}", depth + 1)
    return found
