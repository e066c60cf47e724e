"""Which rows share a batch, and in which order: the options of `iter_batches` that make epochs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._backend import RandomSource, RowNumbers
from .._backends.registry import global_sources, is_jax_compiling, process_group, random_source
from .._errors import Fault, integer
from . import epoch as epochs
from .epoch import Epoch
from .labels import Labels
from .samplers import Sampler


class Draw(NamedTuple):
    """One pass's order, which all ranks have in common."""

    order: RowNumbers | None
    rows: int
    batches: Epoch | None = None  # if they do not simply follow from the batch size


def _require_one_of(**options: Any) -> None:
    given = [name for name, value in options.items() if value is not None and value is not False]
    if len(given) > 1:
        raise ValueError(f"{given[0]}= and {given[1]}= conflict. Pass one of them.")


class Schedule:
    def __init__(
        self,
        rows: int,
        size: int | None,
        drop_last: bool = False,
        lengths: RowNumbers | None = None,
        max_tokens: float | None = None,
        has_widths: bool = False,
    ) -> None:
        """`has_widths` says that `lengths` are widths, each with its own number of rows."""
        self.size, self.drop_last, self.lengths = size, drop_last, lengths
        self.max_tokens, self._has_widths = max_tokens, has_widths
        self.order_name = "unshuffled"
        self.sampler: Sampler | None = None
        self.shard: Any = None
        self._rows = rows
        self.seed: int | None = None
        self._generator: Any = None
        self._is_seeded_anew = False  # in each call, whose order is then rightly the same
        self._budget_sizes = None
        if lengths is not None and max_tokens is not None:
            sizes = epochs.sizes_by_width if has_widths else epochs.sizes_within
            self._budget_sizes = sizes(lengths, max_tokens, size)

    def set_order(
        self,
        shuffle: bool,
        seed: Any,
        generator: Any,
        sampler: Any,
        batch_sampler: Any,
        library: str,
        labels: Labels,
    ) -> None:
        """`library` is the one whose global generator shuffles, if no other is given."""
        _require_one_of(
            seed=seed, generator=generator, sampler=sampler, batch_sampler=batch_sampler
        )
        if sampler is not None or batch_sampler is not None:
            given = (
                {"sampler": sampler} if batch_sampler is None else {"batch_sampler": batch_sampler}
            )
            _require_one_of(**given, shuffle=bool(shuffle))
            _require_one_of(**given, max_tokens=self.max_tokens, lengths=self.lengths)
            _require_one_of(batch_sampler=batch_sampler, batch_size=self.size)
            if self.drop_last and batch_sampler is not None and self.shard is None:
                raise ValueError(
                    "drop_last= has no effect with batch_sampler=, unless with shard=."
                )
            ((self.order_name, value),) = given.items()
            self.sampler = Sampler(self.order_name, value, self._rows, labels)
        elif not shuffle:
            if seed is not None or generator is not None:
                name = "generator" if seed is None else "seed"
                raise ValueError(f"{name}= has no effect without shuffle=True.")
        elif seed is not None:
            self.order_name, self.seed = "seed", integer("seed", seed, 0)
            self._generator = np.random.default_rng(self.seed)
            self._is_seeded_anew = is_jax_compiling()
        elif self.shard is not None:
            raise ValueError(
                "shard= needs seed= to shuffle, so that all ranks draw the same order."
            )
        elif generator is None:
            self.order_name = library
        else:
            source = random_source(generator)
            if source is None or source.permutation is None:
                raise TypeError(
                    "generator must be a NumPy or torch generator. For JAX, pass seed=."
                )
            self.order_name, self._generator = f"{source.library} generator", generator

    def set_shard(self, shard: Any) -> None:
        if shard is not None and shard is not True and shard is not False:
            if not isinstance(shard, Sequence) or len(shard) != 2:
                raise TypeError("shard must be True, or a pair (rank, world).")
            shard = integer("shard's rank", shard[0], 0), integer("shard's world", shard[1], 1)
            if shard[0] >= shard[1]:
                raise ValueError(f"shard has rank {shard[0]}, in a world of only {shard[1]}.")
        self.shard = shard or None

    @property
    def name(self) -> str:
        """As a saved state has it."""
        return self.order_name + " by length" * (self.lengths is not None)

    def place(self) -> tuple[int, int]:
        """This process's rank, and the size of the world."""
        return process_group() if self.shard is True else self.shard or (0, 1)

    def require_fresh_order(self) -> None:
        """Python draws an order only once for a compiled function, and not for each call."""
        is_fixed = self.order_name == "unshuffled" or (self.sampler and self.sampler.is_fixed)
        if not (is_fixed or self._is_seeded_anew) and is_jax_compiling():
            raise Fault(
                "would have the same order in every call of the function that JAX is compiling",
                "Loop outside it, or take(tree, jax.random.permutation(key, rows)) inside.",
            )

    def sources(self) -> dict[str, RandomSource]:
        """All that the next order depends on."""
        if self.sampler is not None:
            return self.sampler.sources()
        if self._generator is not None:
            return {"generator": random_source(self._generator)}  # type: ignore[dict-item]
        name = self.order_name
        return {} if name == "unshuffled" else {name: global_sources()[name]}

    def _sizes_by_length(self, world: int) -> RowNumbers:
        if self._budget_sizes is not None:
            return self._budget_sizes
        assert self.size is not None
        rows = self._rows - self._rows % (self.size * world) * self.drop_last
        return np.diff(epochs.fixed(None, 0, rows, self.size).edge_array())

    def draw(self, rows: int) -> Draw:
        if self.sampler is not None:
            order, sizes = self.sampler.read(rows)
            if sizes is None:
                return Draw(order, len(order))
            # Only whole batches are dropped, so that len() follows from the sampler's.
            found = epochs.of_sizes(order, sizes)
            found = found.part(0, len(sizes) - len(sizes) % self.place()[1] * self.drop_last)
            return Draw(order, found.stop, found)
        permutation = next((source.permutation for source in self.sources().values()), None)
        if self.lengths is None:
            return Draw(permutation and permutation(rows), rows)
        if rows != len(self.lengths):
            raise ValueError(f"The data now has {rows} rows, but lengths has {len(self.lengths)}.")
        found = epochs.by_length(self.lengths, self._sizes_by_length(self.place()[1]), permutation)
        if self._has_widths and self.drop_last:
            found = self._full_batches(found)
        return Draw(found.order, found.stop, found)

    def full_sizes(self, epoch: Epoch) -> RowNumbers | None:
        """The rows that each batch would have if it were full. None if there is no such number."""
        if self.lengths is not None and self.max_tokens is not None and self._has_widths:
            return epochs.rows_within(epoch.largest(self.lengths), self.max_tokens, self.size)
        if self.size is None or self.max_tokens is not None:
            return None
        return np.full(epoch.batch_count, self.size)

    def _full_batches(self, epoch: Epoch) -> Epoch:
        """As many for each rank, so that none is split into further shapes."""
        full = np.flatnonzero(np.diff(epoch.edge_array()) == self.full_sizes(epoch))
        found = epoch.select(full[: len(full) - len(full) % self.place()[1]])
        return found.rebased()._replace(order=found.all_rows())

    def epoch(self, draw: Draw, position: int = 0) -> tuple[Epoch, Sequence[int]]:
        """This rank's batches from a position in the common order, and their positions in it."""
        (rank, world), common, drop_last = self.place(), draw.batches, self.drop_last
        if common is None or position >= draw.rows:
            size = self.size or 1
            stop = draw.rows - max(draw.rows - position, 0) % (size * world) * drop_last
            common = epochs.fixed(draw.order, position, stop, size)
        elif position:
            common = epochs.evened_out(common, world, drop_last, False).after(position)
        if world == 1:
            return common, common.edges
        common = epochs.evened_out(common, world, drop_last, draw.batches is None)
        return common.select(range(rank, common.batch_count, world)), common.edges[::world]

    def batch_count(self, rows: int) -> int:
        """Of one pass. It draws no random number."""
        world = self.place()[1]
        if self.lengths is not None:
            sizes = self._sizes_by_length(world)
            if self._has_widths and self.drop_last:
                unshuffled = epochs.by_length(self.lengths, sizes, None)
                return self._full_batches(unshuffled).batch_count // world
            count, rows = len(sizes), int(sizes.sum())
        elif self.size is None:
            assert self.sampler is not None
            if self.drop_last:
                return self.sampler.length() // world
            count = rows = self.sampler.length()
        else:
            rows = rows if self.sampler is None else self.sampler.length()
            return (
                rows // (self.size * world) if self.drop_last else -(-rows // (self.size * world))
            )
        steps = -(-count // world)
        return steps - (self.drop_last and rows < steps * world)
