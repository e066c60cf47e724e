"""What `pad=` means for a leaf: a tokenizer's fills, and the numbers that cannot be right."""

from collections.abc import Container
from typing import Any, NamedTuple

import numpy as np

from .._array import ArrayBackend
from .._backend import Objection
from .._backends.registry import backend_for, noun
from .._errors import Path, brief, integer
from .rules import is_container

IGNORED_LABEL = -100
_FIXED_FILLS = {
    "attention_mask": 0,
    "assistant_masks": 0,
    "offset_mapping": 0,
    "special_tokens_mask": 1,
    "labels": IGNORED_LABEL,
}
_NOT_A_FIELD = Objection(
    "needs padding, and is none of a tokenizer's fields",
    "Give it its own fill, as in pad={(): tokenizer, <path>: 0}, or None to leave it as it is.",
)
_NOT_TOKEN_IDS = Objection(
    "needs padding, and holds no token ids", "Give it a number to fill with.", spares_integers=True
)


class Tokenizer(NamedTuple):
    """All that padding needs of one."""

    token_id: int
    type_id: int
    side: str

    def fill_for(self, name: Any) -> int | None:
        if not isinstance(name, str):
            return None
        fills = _FIXED_FILLS | {"input_ids": self.token_id, "token_type_ids": self.type_id}
        return fills.get(name.removeprefix("decoder_"))


def as_fill(fill: Any) -> Any:
    """One value of `pad=`, checked."""
    if hasattr(fill, "pad_token_id"):
        return _as_tokenizer(fill)
    backend = backend_for(type(fill))
    if isinstance(fill, (np.datetime64, np.timedelta64)):
        return fill
    if isinstance(fill, np.generic) or (isinstance(backend, ArrayBackend) and fill.ndim == 0):
        return fill.item()
    if is_container(type(fill)) or (backend is not None and backend.has_rows):
        raise TypeError(
            f"pad must be a fill value, a tokenizer or a dict of them by path, not {noun(fill)}."
        )
    return fill


def _as_tokenizer(given: Any) -> Tokenizer:
    if given.pad_token_id is None:
        raise ValueError(
            "The tokenizer in pad= has no padding token. Give it one, as in "
            "tokenizer.pad_token = tokenizer.eos_token."
        )
    side = getattr(given, "padding_side", "right")
    if side not in ("left", "right"):
        raise ValueError(f"padding_side must be 'left' or 'right', not {brief(side)}.")
    type_id = integer("pad_token_type_id", getattr(given, "pad_token_type_id", 0))
    return Tokenizer(integer("pad_token_id", given.pad_token_id), type_id, side)


def fill_at(
    given: Any, path: Path, is_its_own: bool, names: Container[Any]
) -> tuple[Any, Objection | None]:
    """The fill of a leaf that `given` covers. `names` are those of all the tree's leaves."""
    name = path[-1] if path else None
    if isinstance(given, Tokenizer):
        if (fill := given.fill_for(name)) is not None:
            return fill, None
        return (given.token_id, _NOT_TOKEN_IDS) if is_its_own else (0, _NOT_A_FIELD)
    if is_its_own or not isinstance(given, (int, float)) or not isinstance(name, str):
        return given, None
    if name.endswith("attention_mask") and given != 0:
        return given, _wrong_number(given, "the model would attend to the padding", 0)
    if name.endswith("labels") and not given < 0 and _has_token_ids(name, names):
        return given, _wrong_number(given, "a model would train on the padding", IGNORED_LABEL)
    return given, None


def _has_token_ids(labels: str, names: Container[Any]) -> bool:
    """As `chosen_labels` has `chosen_input_ids`."""
    ids = labels.removesuffix("labels") + "input_ids"
    return ids in names or f"decoder_{ids}" in names


def _wrong_number(given: float, harm: str, usual: int) -> Objection:
    return Objection(
        f"would be padded with {given}, so that {harm}",
        f"Pass pad=tokenizer, or give it its own fill, as in pad={{(): {given}, <path>: {usual}}}.",
    )
