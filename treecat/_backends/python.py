"""Python's own leaves: scalars, lists of rows, whole values, and the types that users register."""

import array
import copy
import enum
import random
from collections import UserString
from collections.abc import AsyncIterable, Callable, Iterable, Sequence
from contextlib import suppress
from functools import reduce
from itertools import pairwise
from operator import iadd, itemgetter
from typing import Any

import numpy as np

from .._backend import (
    Backend,
    CopyValues,
    Dtypes,
    LeafOptions,
    RandomSource,
    Reader,
    ReadRequest,
    Summary,
    Traits,
)
from .._errors import Fault

IMMUTABLE = frozenset({type(None), bool, int, float, complex, str, bytes})
_BUFFERS = (bytearray, set, array.array, np.void)  # a np.void is a view of its array
# A tuple here is a shape.
_NO_SEQUENCES = (str, bytes, UserString, tuple, set, frozenset, enum.Enum, np.generic, np.dtype)
_LONG = 32  # values, from which a quicker test pays for setting it up


def are_immutable(values: Sequence[Any]) -> bool:
    if len(values) >= _LONG and type(values[0]) is str:
        with suppress(TypeError):  # raised for anything but text. Five times as fast as types.
            return not "".startswith(tuple(values), 1)
    return IMMUTABLE.issuperset(map(type, values))


class Scalar(Backend):
    """Python and NumPy scalars, None, and any object that no rule knows."""

    has_rows = False

    def summary(self, leaf: Any) -> Summary:
        name = type(leaf).__name__
        return Summary("None", "None") if leaf is None else Summary(f"a scalar ({name})", name)

    def length(self, leaf: Any, axis: int) -> None:
        return None

    def take(self, leaf: Any, index: Any, axis: int) -> Any:
        return leaf

    def copy(self, leaf: Any) -> Any:
        return copy.copy(leaf) if isinstance(leaf, _BUFFERS) else leaf

    def try_concat(self, pieces: Sequence[Any], options: LeafOptions) -> Any:
        types = set(map(type, pieces))
        is_plain = types <= IMMUTABLE and types != {type(None)}
        return list(pieces) if is_plain and (types == {str} or not options.stack) else None


def may_have_rows(value: Any) -> bool:
    """Whether an object that no rule knows looks like a sequence."""
    cls = type(value)
    if cls in IMMUTABLE or isinstance(value, _NO_SEQUENCES):
        return False
    is_sized = hasattr(cls, "__len__") or hasattr(value, "shape")
    is_iterable = isinstance(value, (Iterable, AsyncIterable))
    return is_iterable or (is_sized and hasattr(cls, "__getitem__"))


class Whole(Scalar):
    """Anything at a path that `whole=` names."""

    def summary(self, leaf: Any) -> Summary:
        return Summary(f"a {type(leaf).__name__}", type(leaf).__name__)

    def copy(self, leaf: Any) -> Any:
        return leaf

    def try_concat(self, pieces: Sequence[Any], options: LeafOptions) -> Any:
        return None


class Rows(Backend):
    """A list of rows, or another of Python's sequences that is cut into lists."""

    def length(self, leaf: Any, axis: int) -> int:
        return len(leaf)

    def take(self, leaf: Any, index: Any, axis: int) -> Any:
        if isinstance(index, int):
            return leaf[index]
        if isinstance(index, slice):
            return leaf[index] if type(leaf) is list else list(leaf[index])
        rows = index if isinstance(index, list) else index.tolist()
        return list(itemgetter(*rows)(leaf)) if len(rows) > 1 else [leaf[row] for row in rows]

    def copy(self, leaf: Any) -> Any:
        return list(leaf)

    def concat(self, pieces: Sequence[Any], options: LeafOptions, dtypes: Dtypes) -> Any:
        return reduce(iadd, pieces, [])

    def try_concat(self, pieces: Sequence[Any], options: LeafOptions) -> Any:
        applies = not options.stack and set(map(type, pieces)) == {list}
        return self.concat(pieces, options, {}) if applies else None

    def reader(self, leaf: Any, axis: int, request: ReadRequest) -> Reader:
        return _RowsReader(self, leaf, 0, request)

    def unstack(self, leaf: Any, axis: int) -> Iterable[Any]:
        return leaf  # type: ignore[no-any-return]

    def map_objects(self, leaf: Any, change: CopyValues) -> Any:
        return change(leaf)

    def ragged(self, leaf: Any) -> list[Any] | None:
        return None if are_immutable(leaf[:_LONG]) and leaf[:1] != [None] else list(leaf)


class _RowsReader(Reader):
    def __init__(self, backend: Backend, leaf: Any, axis: int, request: ReadRequest) -> None:
        super().__init__(backend, leaf, axis, request)
        # Other rows may be large, or be tensors whose copies depend on the thread's settings.
        self.is_thread_safe = isinstance(leaf, (range, array.array)) or are_immutable(leaf[:_LONG])
        self.row_bytes = 256 if self.is_thread_safe else 0

    def gather(self, index: Any) -> Any:
        return self.backend.take(self.leaf, index, 0)

    def batches(self, edges: range) -> Iterable[Any]:
        block, first = self.read(edges[0], edges[-1]), edges[0]
        return [block[start - first : stop - first] for start, stop in pairwise(edges)]


class Registered(Backend):
    """A type from `register_leaf`."""

    is_handle = has_devices = True  # its rows may be tensors

    def __init__(
        self,
        cls: type,
        cat: Callable[[list[Any]], Any],
        take: Callable[[Any, Any], Any],
        length: Callable[[Any], int],
    ) -> None:
        self.library = cls.__module__.partition(".")[0]
        self._form = f"a {cls.__name__}"
        self._cat, self._take, self._length = cat, take, length

    def length(self, leaf: Any, axis: int) -> int | None:
        return super().length(leaf, axis) if axis else self._length(leaf)

    def take(self, leaf: Any, index: Any, axis: int) -> Any:
        if not isinstance(index, int):
            return self._take(leaf, index)
        rows = self._take(leaf, slice(index, index + 1))
        return rows[0] if hasattr(rows, "__getitem__") else rows

    def traits(self, leaf: Any, options: LeafOptions) -> Traits:
        return Traits(self._form)

    def concat(self, pieces: Sequence[Any], options: LeafOptions, dtypes: Dtypes) -> Any:
        return self._cat(list(pieces))


class Refused(Backend):
    """A type whose parts look like rows but are not."""

    is_handle = True

    def __init__(self, library: str, remedy: str) -> None:
        self.library = library
        self._remedy = remedy

    def summary(self, leaf: Any) -> Summary:
        return Summary(f"a {type(leaf).__name__}", type(leaf).__name__)

    def length(self, leaf: Any, axis: int) -> int:
        problem = f"is a {type(leaf).__name__}, which cannot be cut or joined by rows"
        raise Fault(problem, self._remedy)

    def to_device(self, leaf: Any, device: Any) -> Any:
        return leaf.to(device) if hasattr(leaf, "to") else leaf


def random_source(generator: Any = None) -> RandomSource | None:
    """None for what is no generator of this library. Without one, the global generator."""
    if (
        generator is not None
        and generator is not random
        and not isinstance(generator, random.Random)
    ):
        return None
    source: Any = generator or random
    return RandomSource(
        source.getstate,
        lambda state: source.setstate((state[0], tuple(state[1]), state[2])),
        is_global=source is random,
    )


SCALAR = Scalar()
WHOLE = Whole()
ROWS = Rows()
