"""How far the batches have got, and the saved form of that."""

import zlib
from collections.abc import Mapping
from typing import Any

from .order import Draw, Order
from .sources import decode, encode, set_for_now

FORMAT_VERSION = 1


class Pass:
    def __init__(self, draw: Draw, rows: int, position: int) -> None:
        self.draw = draw
        self.rows = rows  # of the data
        self.position: int | None = position  # the rows handed out so far, or None after the end


class Progress:
    def __init__(self, order: Order) -> None:
        self.order = order
        # Whoever asks for len() between iter() and the first batch, as Lightning does, counts the
        # batches and never runs into the end. Their pass is over with its last batch.
        self.is_counted = False
        self._latest: Pass | None = None
        self._is_loaded = False  # whether the next pass is the rest of `_latest`

    def begin(self, rows: int) -> Pass:
        is_loaded, self._is_loaded = self._is_loaded, False
        if self._latest is None or not is_loaded:
            self._latest = None  # frees the last order before the next is made
            self._latest = Pass(self.order.draw(rows), rows, 0)
        elif self._latest.rows != rows:
            raise ValueError(f"The loaded state is for {self._latest.rows} rows, not {rows}.")
        return self._latest

    def save(self, rows: int) -> dict[str, Any]:
        order, latest, sources = self.order, self._latest, self.order.sources()
        if latest is not None:  # it shows which of the global generators matter
            before, after = latest.draw.before, latest.draw.after
            sources = {
                name: source
                for name, source in sources.items()
                if not source.is_global or encode(before.get(name)) != encode(after.get(name))
            }
        states = {name: order.private.get(name, source.get()) for name, source in sources.items()}
        order.private = {name: states[name] for name in sources if sources[name].is_global}
        current = None
        if latest is not None and latest.position is not None:
            rows = latest.rows
            current = {
                "position": latest.position,
                "checksum": latest.draw.checksum(),
                "sources": {name: encode(before[name]) for name in sources if name in before},
            }
        return {
            "version": FORMAT_VERSION,
            "rows": rows,
            "order": order.name,
            "pass": current,
            "sources": {name: encode(state) for name, state in states.items()},
        }

    def load(self, state: Mapping[str, Any], rows: int) -> None:
        order, sources = self.order, self.order.sources()
        try:
            self._require_fit(state, rows)
            states = _decoded(state["sources"])
            latest = None
            with set_for_now(sources, states):  # a state that is refused must change nothing
                if state["pass"] is not None:
                    latest = self._replay(state["pass"], rows)
        except (KeyError, TypeError, AttributeError, RuntimeError, zlib.error) as error:
            raise ValueError("This is not a state_dict() of batches like these.") from error
        order.private = {name: states.pop(name) for name in list(states) if sources[name].is_global}
        for name, source_state in states.items():
            sources[name].set(source_state)
        self._latest, self._is_loaded = latest, latest is not None

    def _require_fit(self, state: Mapping[str, Any], rows: int) -> None:
        if state["version"] != FORMAT_VERSION:
            raise ValueError(f"The state has format version {state['version']}. Upgrade treecat.")
        if state["rows"] != rows:
            raise ValueError(f"The state is for {state['rows']} rows, but the data has {rows}.")
        if state["order"] != self.order.name:
            raise ValueError(
                f"The state's order is {state['order']!r}, but these batches' is "
                f"{self.order.name!r}. Pass the same shuffle, seed, generator or sampler."
            )

    def _replay(self, saved: Mapping[str, Any], rows: int) -> Pass:
        if type(saved["position"]) is not int or saved["position"] < 0:
            raise TypeError("The position is no number of rows.")
        draw = self.order.draw(rows, _decoded(saved["sources"]))
        if draw.checksum() != saved["checksum"]:
            raise ValueError(
                "The saved pass's order cannot be drawn again. Pass the same sampler, and keep its "
                "random generator in an attribute."
            )
        return Pass(draw, rows, saved["position"])


def _decoded(states: Mapping[str, str]) -> dict[str, Any]:
    return {name: decode(text) for name, text in states.items()}
