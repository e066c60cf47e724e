"""How far the batches have got, and the saved form of that. Saving it changes nothing."""

import base64
import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from .._backend import RandomSource
from .epoch import Epoch
from .schedule import Draw, Schedule

FORMAT_VERSION = 2
_READABLE_VERSIONS = (1, 2)
_LARGEST_STATE = 2**20

Sources = Mapping[str, RandomSource]


class Pass:
    """One pass's order, and how many of its batches have been handed out."""

    epoch: Epoch
    number: int | None = None  # if `set_epoch` gave it one

    def __init__(self, schedule: Schedule, rows: int, position: int = 0) -> None:
        """Draws the order."""
        sources = schedule.sources()
        before = {name: source.get_state() for name, source in sources.items()}
        self.draw: Draw = schedule.draw(rows)
        if len(sources) > 1:  # a sampler's. Of the global generators, it may have used any or none.
            unused = [
                name
                for name, source in sources.items()
                if source.is_global and _as_json(source.get_state()) == _as_json(before[name])
            ]
            before = {name: state for name, state in before.items() if name not in unused}
        if schedule.shard is not None and any(sources[name].is_global for name in before):
            raise ValueError(
                "shard= needs the same order on all ranks, but the sampler draws from a global "
                "generator. Give it one of its own, with the same seed on all ranks."
            )
        self.rows, self._before = rows, before
        self.handed_out = 0
        self._positions: Any = [position]

    def begin(self, schedule: Schedule) -> None:
        self.epoch, self._positions = schedule.epoch(self.draw, self.position)
        self.handed_out = 0

    @property
    def position(self) -> int:
        return min(int(self._positions[self.handed_out]), self.draw.rows)

    @cached_property
    def checksum(self) -> int:
        order = self.draw.order
        return 0 if order is None else zlib.crc32(order.astype("<i8", copy=False).data)

    @cached_property
    def _encoded_sources(self) -> dict[str, str]:
        return {name: _encode(state) for name, state in self._before.items()}

    def was_drawn_from(self, generator_state: Any) -> bool:
        return _as_json(self._before["generator"]) == _as_json(generator_state)

    def saved(self) -> str:
        """One text, as torch.distributed.checkpoint loads only the keys that a state has now."""
        place = {"position": self.position, "checksum": self.checksum, "epoch": self.number}
        return _as_json(place | {"sources": self._encoded_sources})


class ResumeState:
    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self._open: list[Pass] = []  # of the loops that have not been left, the outermost first
        self._last: Pass | None = None  # that was left before its end, or was loaded
        self._is_loaded = False  # whether the next pass is the rest of `_last`
        self._number: int | None = None  # of the next pass, if `set_epoch` has given it
        self._is_new = True
        # The last pass whose start in the generator is known, and its state there.
        self._known: tuple[int, Any] | None = None if schedule.seed is None else self._first_pass()
        self._asked: tuple[int, Any] | None = None  # the same for the last that was asked for

    def _first_pass(self) -> tuple[int, Any]:
        return 0, np.random.default_rng(self.schedule.seed).bit_generator.state

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_open": [], "_last": self._current()}

    def _current(self) -> Pass | None:
        return self._open[0] if self._open else self._last

    def begin(self, rows: int) -> Pass:
        found = self._last if self._is_loaded else None
        if found is not None and found.rows != rows:
            raise ValueError(f"The loaded state is for {found.rows} rows, not {rows}.")
        self._last = None  # frees the last order before the next is made
        self._is_loaded = self._is_new = False
        found = found or self._new_pass(rows)
        found.number, self._number = found.number if self._number is None else self._number, None
        found.begin(self.schedule)
        self._open.append(found)
        return found

    def leave(self, left: Pass) -> None:
        if left in self._open:
            self._open.remove(left)
            self._last = left if left.handed_out < left.epoch.batch_count else None

    def _new_pass(self, rows: int) -> Pass:
        found = Pass(self.schedule, rows)
        if self._known is not None and found.was_drawn_from(self._known[1]):
            self._known = self._known[0] + 1, self.schedule.sources()["generator"].get_state()
        return found

    def set_epoch(self, number: int, rows: int) -> None:
        """A loaded pass goes on if it is that one."""
        loaded = self._last if self._is_loaded else None
        if loaded is None or not self._is_pass(loaded, number, rows):
            self._last, self._is_loaded = None, False
            if self._known is not None:
                self.schedule.sources()["generator"].set_state(self._start_of(number, rows))
            elif self._is_new and self.schedule.order_name.endswith("generator"):
                for _ in range(number):  # the user's own is never wound back
                    self.schedule.draw(rows)
        self._number, self._is_new = number, False

    def _is_pass(self, loaded: Pass, number: int, rows: int) -> bool:
        if loaded.number is not None:
            return loaded.number == number
        if self._known is not None:
            return loaded.was_drawn_from(self._start_of(number, rows))
        return not self._is_over(loaded)

    def _is_over(self, loaded: Pass) -> bool:
        return not self.schedule.epoch(loaded.draw, loaded.position)[0].batch_count

    def _start_of(self, number: int, rows: int) -> Any:
        """The state of the seed's generator as that pass begins."""
        assert self._known is not None
        earlier = (start for start in (self._known, self._asked) if start and start[0] <= number)
        known, state = next(earlier, self._first_pass())
        sources = self.schedule.sources()
        with _set_for_now(sources, {"generator": state}):
            for _ in range(known, number):
                self.schedule.draw(rows)
            self._known = self._asked = number, sources["generator"].get_state()
        return self._known[1]

    def begin_trainer_epoch(self, number: int, rows: int) -> None:
        """Lightning may leave a pass early, may load no state, and numbers validation too."""
        if self._is_loaded and self._last is not None:
            if self._is_over(self._last) or self._last.number not in (None, number):
                self._last, self._is_loaded = None, False
        elif self._is_new and self._known is not None:
            self.set_epoch(number, rows)
        self._number, self._is_new = number, False

    def save(self, rows: int) -> dict[str, Any]:
        current, sources = self._current(), self.schedule.sources()
        return {
            "version": FORMAT_VERSION,
            "rows": rows if current is None else current.rows,
            "order": self.schedule.name,
            "pass": current and current.saved(),
            "sources": {n: _encode(s.get_state()) for n, s in sources.items() if not s.is_global},
        }

    def load(self, state: Mapping[str, Any], rows: int) -> None:
        sources = self.schedule.sources()
        try:
            self._require_fit(state, rows)
            own = {n: s for n, s in _decoded(state["sources"]).items() if not sources[n].is_global}
            with _set_for_now(sources, own):  # a state that is refused must change nothing
                saved = state["pass"]  # the first format has it as a dict
                saved = json.loads(saved) if isinstance(saved, str) else saved
                loaded = None if saved is None else self._replay(saved, rows)
        except (
            LookupError,
            TypeError,
            AttributeError,
            RuntimeError,
            OverflowError,
            zlib.error,
            json.JSONDecodeError,
        ) as error:
            raise ValueError("This is not a state_dict() of batches like these.") from error
        for name, source_state in own.items():
            sources[name].set_state(source_state)
        self._open, self._last, self._number = [], loaded, None
        self._is_loaded, self._is_new = loaded is not None, False

    def _require_fit(self, state: Mapping[str, Any], rows: int) -> None:
        if state["version"] not in _READABLE_VERSIONS:
            raise ValueError(f"The state has format version {state['version']}. Upgrade treecat.")
        if state["rows"] != rows:
            raise ValueError(f"The state is for {state['rows']} rows, but the data has {rows}.")
        if state["order"] != self.schedule.name:
            raise ValueError(
                f"The state's order is {state['order']!r}, but these batches' is "
                f"{self.schedule.name!r}. Pass the same shuffle, seed, generator or sampler."
            )

    def _replay(self, saved: Mapping[str, Any], rows: int) -> Pass:
        if type(saved["position"]) is not int or saved["position"] < 0:
            raise TypeError("The position is no number of rows.")
        with _set_for_now(self.schedule.sources(), _decoded(saved["sources"])):
            replayed = Pass(self.schedule, rows, saved["position"])
        if replayed.checksum != saved["checksum"]:
            raise ValueError(
                "The saved pass's order cannot be drawn again. Pass the same batch_size, lengths, "
                "max_tokens, widths or sampler, and keep a sampler's generator in an attribute."
            )
        replayed.number = saved.get("epoch")
        return replayed


@contextmanager
def _set_for_now(sources: Sources, states: Mapping[str, Any]) -> Iterator[None]:
    earlier = {name: source.get_state() for name, source in sources.items()}
    try:
        for name, state in states.items():
            sources[name].set_state(state)
        yield
    finally:
        for name, state in earlier.items():
            sources[name].set_state(state)


def _as_json(state: Any) -> str:
    return json.dumps(state, default=lambda array: array.tolist(), separators=(",", ":"))


def _encode(state: Any) -> str:
    """A state as short text, which every loader takes."""
    return base64.b64encode(zlib.compress(_as_json(state).encode())).decode()


def _decoded(states: Mapping[str, str]) -> dict[str, Any]:
    return {
        name: json.loads(zlib.decompressobj().decompress(base64.b64decode(text), _LARGEST_STATE))
        for name, text in states.items()
    }
