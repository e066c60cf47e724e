"""What the columns of one join have in common, and the checks of its arguments."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from .._array import ArrayBackend
from .._backend import RowNumbers
from .._backends.registry import backend_for, noun
from .._errors import TreeError
from .._storage.directory import Directory
from .._tree.options import Options
from .._tree.rules import rule_for


@dataclass(slots=True)
class JoinPlan:
    options: Options
    device: Any = None  # where each item is moved
    directory: Directory | None = None
    target: ArrayBackend | None = None  # the library of the result's arrays, if not their own
    is_reused: bool = False  # whether more may be added after a result
    rows: int | None = None  # of every leaf of the result that has rows, if that is known
    destinations: RowNumbers | None = None  # each arriving row's place, if they are out of order
    item_destinations: RowNumbers | None = None  # the same for the values of whole items

    def __post_init__(self) -> None:
        if self.directory is not None:
            require_cpu(self.device)


def require_cpu(device: Any) -> None:
    if str(device or "cpu") != "cpu":
        raise ValueError("directory= gives arrays on the CPU, so it conflicts with device=.")


def require_many(items: Iterable[Any], function: str) -> None:
    """Refuses one tree in the place of the items, though Python could iterate over it."""
    cls = type(items)
    backend = backend_for(cls)
    is_leaf = backend is not None and not backend.is_handle  # a data set iterates over its samples
    is_record = not isinstance(items, tuple) and rule_for(cls) not in ("", "list", "tensor dataset")
    if is_leaf or is_record or hasattr(cls, "_fields") or hasattr(cls, "n_sequence_fields"):
        raise TreeError(
            f"{function} needs an iterable of trees, but got {noun(items)}. "
            f"Put the trees in a list, as in {function}([a, b])."
        )
    if isinstance(items, (set, frozenset)):
        raise TreeError(f"{function} needs items in an order, which a {cls.__name__} lacks.")


def no_items(function: str) -> TreeError:
    return TreeError(f"{function} got no items, so the result has no structure. Pass at least one.")
