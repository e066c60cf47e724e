"""`Batches`, and one loop over them."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from typing import Any

from .._errors import Fault, TreeError, integer, summary_of_paths
from .cutter import Cutter, explain
from .resume import Pass, ResumeState
from .schedule import Schedule


class _Iterator(Iterator[Any]):
    """One loop over the batches. After an error, `next` tries the same batch again.

    It does not know its Batches: in a cycle, its thread would outlive the loop.
    """

    def __init__(self, cutter: Cutter, state: ResumeState) -> None:
        self._cutter, self._state = cutter, state
        self._pass: Pass | None = None
        self._batches: Iterator[Any] | None = None
        self._threads = ExitStack()
        self.is_over = False

    def __next__(self) -> Any:
        try:
            batch = next(self._batches or self._start())
        except StopIteration:
            self.close()
            raise
        except BaseException as error:
            self._batches = None
            self._threads.close()
            if isinstance(error, Fault):
                raise explain(error) from None
            raise
        self._pass.handed_out += 1  # type: ignore[union-attr]
        return batch

    def _start(self) -> Iterator[Any]:
        if self.is_over:
            raise StopIteration
        if self._pass is None:
            self._data = self._cutter.measure()
            self._state.schedule.require_fresh_order()
            self._pass = self._state.begin(self._data.rows)
        epoch = self._pass.epoch
        self._batches = self._cutter.batches(
            self._data, epoch.part(self._pass.handed_out, epoch.batch_count), self._threads
        )
        return self._batches

    def close(self) -> None:
        self._batches, self.is_over = None, True
        self._threads.close()
        if self._pass is not None:
            self._state.leave(self._pass)
            self._pass = None

    __del__ = close


class _TrainerHook:
    """Lightning calls `loader.batch_sampler.sampler.set_epoch` as each epoch begins."""

    def __init__(self, cutter: Cutter, state: ResumeState, inner: Any) -> None:
        self._cutter, self._state, self._inner = cutter, state, inner

    @property
    def sampler(self) -> _TrainerHook:
        return self

    def set_epoch(self, number: int) -> None:
        self._state.begin_trainer_epoch(number, self._cutter.measure().rows)
        if hasattr(self._inner, "set_epoch"):
            self._inner.set_epoch(number)


class Batches[T]:
    """What `iter_batches` returns. Each `for` loop over it is a new pass, and `len()` counts one.

    Attributes:
        batch_size: The rows in a full batch, or None if none was given.
        sampler: The sampler, if one was given.
    """

    __module__ = "treecat"

    def __init__(self, cutter: Cutter, schedule: Schedule) -> None:
        self.batch_size = schedule.size
        self._cutter, self._schedule = cutter, schedule
        self._state = ResumeState(schedule)
        self._begun: _Iterator | None = None  # the loop that `next(batches)` is in
        given = schedule.sampler and schedule.sampler.given
        if schedule.order_name == "sampler":
            self.sampler, given = given, None
        self.batch_sampler = _TrainerHook(cutter, self._state, getattr(given, "sampler", given))

    def __len__(self) -> int:
        return self._schedule.batch_count(self._cutter.measure().rows)

    def __iter__(self) -> Iterator[T]:
        begun, self._begun = self._begun, None
        return _Iterator(self._cutter, self._state) if begun is None or begun.is_over else begun

    def __next__(self) -> T:
        """As on a generator: a loop that follows goes on from here."""
        if self._begun is None:
            self._begun = _Iterator(self._cutter, self._state)
        return next(self._begun)  # type: ignore[no-any-return]

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_begun": None}

    def __repr__(self) -> str:
        schedule = self._schedule
        try:
            data = self._cutter.measure()
        except TreeError:
            return "<treecat.Batches of data that can no longer be cut>"
        settings = {
            "batch_size": schedule.size,
            "max_tokens": schedule.max_tokens,
            "widths": self._cutter.widths and self._cutter.widths.allowed.tolist(),
            "drop_last": schedule.drop_last,
            "shard": schedule.shard,
        }
        is_shuffled = schedule.sampler is None and schedule.order_name != "unshuffled"
        words = [f"{name}={value}" for name, value in settings.items() if value]
        words.append(
            schedule.name.replace(schedule.order_name, "shuffled") if is_shuffled else schedule.name
        )
        has_len = schedule.sampler is None or hasattr(schedule.sampler.given, "__len__")
        count = f"{len(self)} batches" if has_len else "batches"
        paths = summary_of_paths(data.schema.paths())
        return f"<treecat.Batches: {count} of {data.rows} rows with {paths}; {', '.join(words)}>"

    def set_epoch(self, number: int) -> None:
        """Makes the next pass the one with this number, counting from 0, as trainers expect.

        With `seed`, it has the order that the seed gives that pass. A sampler's own `set_epoch`
        is called. A loaded state goes on only if it was saved in that pass.

        Examples:
            >>> batches = treecat.iter_batches(np.arange(6), 6, shuffle=True, seed=0)
            >>> first, second = list(batches), list(batches)
            >>> batches.set_epoch(1)
            >>> np.array_equal(list(batches), second)
            True
        """
        number = integer("The epoch's number", number, 0)
        self._state.set_epoch(number, self._cutter.measure().rows)
        self._begun = None
        given = self._schedule.sampler and self._schedule.sampler.given
        for sampler in (given, getattr(given, "sampler", None)):
            if sampler is not None and hasattr(sampler, "set_epoch"):
                sampler.set_epoch(number)

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch handed out, as a small dict of text and numbers.

        Examples:
            >>> batches = treecat.iter_batches(np.arange(6), 2, shuffle=True, seed=0)
            >>> running = iter(batches)
            >>> first = next(running)
            >>> resumed = treecat.iter_batches(np.arange(6), 2, shuffle=True, seed=0)
            >>> resumed.load_state_dict(batches.state_dict())
            >>> np.array_equal(list(resumed), list(running))
            True
        """
        with suppress(TreeError):  # the place must survive a file that has been closed
            self._cutter.measure()
        return self._state.save(self._cutter.rows)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass the rest of the saved one.

        With `seed` or `generator`, later passes are those that would have followed.

        Raises:
            ValueError: If the state is for another number of rows or another kind of order.
        """
        self._state.load(state, self._cutter.measure().rows)
        self._begun = None
