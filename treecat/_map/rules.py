"""The options by which a job's outputs are joined, and their stored form."""

import base64
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from .._storage.buffer import Bytes
from .._storage.decoding import Decoder
from .._storage.encoding import Encoder
from .._tree.fills import Tokenizer
from .._tree.options import ByPath, Options
from .trimming import is_trimmed, trim_option

OPTION_NAMES = "dim", "lists", "whole", "pad", "pad_side"  # in the order of `Options.all`


class Rules(NamedTuple):
    options: Options
    trim: ByPath
    aligned: bool

    @classmethod
    def of(cls, arguments: dict[str, Any]) -> Rules:
        """The inverse of `arguments`."""
        options = Options(*(arguments[name] for name in OPTION_NAMES))
        return cls(options, trim_option(arguments["trim"]), bool(arguments["aligned"]))

    @property
    def trims(self) -> bool:
        return any(map(is_trimmed, self.trim.each()))

    def arguments(self) -> dict[str, Any]:
        options, trim = self.options, self.trim.given()
        pad = options.pad.given()
        return {
            "dim": options.dim.given(),
            "lists": options.lists.given(),
            "whole": list(options.whole.given() or ()),
            "pad": {k: _plain(x) for k, x in pad.items()} if options.pad.varies else _plain(pad),
            "pad_side": options.side.given(),
            "trim": [] if trim is False else trim,
            "aligned": self.aligned,
        }

    def stored(self) -> dict[str, Any]:
        """Each argument as JSON."""
        return {name: _InJson().encode(value) for name, value in self.arguments().items()}

    def other_than(self, stored: dict[str, Any]) -> list[str]:
        """The arguments by which these rules might give another result than those gave."""
        own, earlier = self.stored(), Rules.of(decoded_arguments(stored))
        names = ["dim", "lists", "whole"]
        if earlier.trims or earlier.options.pad.is_given:  # or nothing was ragged
            names += ["pad", "pad_side"]
        if earlier.trims or self.trims:
            names.append("trim")
        return [name for name in names if repr(own[name]) != repr(stored[name])]  # NaN is a fill


def decoded_arguments(stored: dict[str, Any]) -> dict[str, Any]:
    return {name: _InJson().decode(value) for name, value in stored.items()}


def _plain(fill: Any) -> Any:
    if not isinstance(fill, Tokenizer):
        return fill
    return SimpleNamespace(
        pad_token_id=fill.token_id, pad_token_type_id=fill.type_id, padding_side=fill.side
    )


class _InJson(Encoder, Decoder):
    def __init__(self) -> None:
        Encoder.__init__(self)
        Decoder.__init__(self, False, {})

    def put(self, data: Any, suffix: str, stem: str | None) -> Any:
        return base64.b64encode(data).decode()

    def get(self, place: Any) -> Bytes:
        return np.frombuffer(base64.b64decode(place), np.uint8)
