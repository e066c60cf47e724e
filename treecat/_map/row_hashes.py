"""A hash of each row's values, by which a job knows its finished rows again.

Stored jobs need the hashes to stay as they are. Equal values have equal hashes in any layout:
text of any width, a number of nearly any dtype, and every kind of missing value. So a row's hash
does not change when another row is mended.
"""

import datetime
import decimal
import io
import math
import pathlib
import pickle
import uuid
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import chain, repeat
from operator import iadd
from types import FunctionType
from typing import Any, TypeGuard

import numpy as np
import numpy.typing as npt
from xxhash import xxh3_64, xxh3_64_intdigest

from .._backend import Backend, Ragged, ReadRequest, RowNumbers, RowValues, SameInAllRows
from .._backends.python import Refused, Registered
from .._backends.registry import backend_for
from .._cut.measure import Data
from .._errors import Fault
from .._lengths import edges_of, stretches
from .._storage.buffer import as_bytes
from .._tree.leaves import copy_values
from .._tree.rules import rule_for
from .._tree.schema import open_container

type Words = npt.NDArray[np.uint64]

SLAB_BYTES = 16 * 2**20
_SLAB_ROWS = 2**16
_OBJECT_ROWS = 256  # of unknown size
_CACHED_ENTRIES = 2**15
_LARGE_ENTRIES = 2**22
_ODD = np.uint64(0x9E3779B97F4A7C15)
_MISSING = np.uint64(0x7FF8000000000001)
_KNOWN_BY_TEXT = (
    *(datetime.date, datetime.time, datetime.timedelta),
    *(decimal.Decimal, pathlib.PurePath, uuid.UUID, range),
)


def hash_data(data: Data, start: int, stop: int, most_unreadable: int) -> npt.NDArray[np.uint32]:
    """0 for a row that cannot be read. Its batch will fail, but need not end the job."""
    schema, total = data.schema, np.zeros(stop - start, np.uint32)
    unreadable: list[int] = []

    def add(backend: Backend, leaf: Any, options: Any, length: int | None, path: Any) -> None:
        name = of_values([repr([*map(str, path)])])
        if length is None:
            total[:] += _folded(of_values([leaf]), name)
            return
        for first, last, values in _slabs(backend, leaf, options.axis, start, stop):
            if not isinstance(values, Exception):
                total[first - start : last - start] += _folded(of_rows(values), name)
                continue
            unreadable.append(first - start)
            if len(unreadable) > most_unreadable or len(unreadable) == data.rows:
                raise values

    schema.map(add, schema.backends, data.leaves, schema.options, data.lengths, schema.paths())
    np.maximum(total, 1, out=total)
    total[unreadable] = 0
    return total


def _folded(hashes: Words, name: Words) -> npt.NDArray[np.uint32]:
    return _mixed(_mixed(hashes) + name).astype(np.uint32)


def _slabs(
    backend: Backend, leaf: Any, axis: Any, start: int, stop: int
) -> Iterator[tuple[int, int, RowValues | Exception]]:
    """The values of consecutive stretches, or the error of a single row."""
    rows = backend.length(leaf, axis) or 1
    reader = backend.reader(leaf, axis, ReadRequest(None, rows, False, copy_values, 0))
    nbytes = backend.summary(leaf).nbytes or 0
    row_bytes = nbytes // rows if nbytes and not reader.is_stored else reader.row_bytes
    step = min(max(SLAB_BYTES // row_bytes, 1), _SLAB_ROWS) if row_bytes else _OBJECT_ROWS
    for first in range(start, stop, step):
        spans = [(first, min(first + step, stop))]
        while spans:
            low, high = spans.pop()
            try:
                values = _values_of(reader.load(low, high), axis)
            except Exception as error:
                if high - low > 1:
                    spans += [((low + high) // 2, high), (low, (low + high) // 2)]
                    continue
                yield low, high, error
            else:
                yield low, high, values


def _values_of(part: Any, axis: Any) -> RowValues:
    """A registered leaf may give its rows as any tree."""
    if type(part) is list:
        return part
    if (backend := backend_for(type(part))) is not None:
        return backend.row_values(part, axis) if backend.has_rows else SameInAllRows(part)
    if (fields := _fields(part)) is None:
        return SameInAllRows(part)
    return {key: _values_of(child, axis) for key, child in fields.items()}


def _fields(value: Any) -> dict[Any, Any] | None:
    """Of a container."""
    rule = rule_for(type(value))
    if not rule:
        return None
    node, children = open_container(value, rule, "map")
    return dict(zip((tuple(map(str, path)) for path in node.paths()), children))


def of_rows(rows: RowValues) -> Words:
    """One hash stands for all rows, if they are the same."""
    if isinstance(rows, SameInAllRows):
        return of_values([rows.value])
    if isinstance(rows, Ragged):
        return reduce(_of_sequences, [*rows.inner[::-1], rows.lengths], of_rows(rows.values))
    if isinstance(rows, dict):
        fields = (_of_fields(of_values([key]), of_rows(each)) for key, each in rows.items())
        return reduce(np.add, fields, np.zeros(1, np.uint64))
    return of_values(rows) if isinstance(rows, list) else _of_array(rows)


def _mixed(words: Words) -> Words:
    """The finaliser of SplitMix64: each bit comes to depend on all."""
    words = (words ^ (words >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    words ^= words >> 27
    words *= np.uint64(0x94D049BB133111EB)
    return words ^ (words >> 31)


def _of_fields(keys: Words, values: Words) -> Words:
    return _mixed(_mixed(keys + _ODD) + _mixed(values))


def _sums(words: Words, lengths: RowNumbers) -> Words:
    return np.diff(np.cumulative_sum(words, include_initial=True)[edges_of(lengths)])


def _of_sequences(entries: Words, lengths: RowNumbers) -> Words:
    places = stretches(np.ones_like(lengths), lengths).view(np.uint64)
    return _sums(_mixed(_mixed(entries) + places * _ODD), lengths) + _ODD


def _of_bytes(parts: Iterable[Any], seed: int) -> Words:
    return np.fromiter(map(xxh3_64_intdigest, parts, repeat(seed)), np.uint64)


# Arrays


def _of_array(array: Any) -> Words:
    dtype, shape = array.dtype, array.shape
    if dtype.names:  # field by field, as the bytes between them may hold anything
        return of_rows({name: array[name] for name in dtype.names})
    if dtype.kind not in "biufcmM":
        return of_values(array.tolist())
    if not dtype.isnative:
        return _of_array(array.astype(dtype.newbyteorder("=")))
    if dtype.kind == "c":
        return of_rows({"real": array.real, "imaginary": array.imag})
    if dtype.char == "g":  # it has unused bytes
        rounded = array.astype(float)
        return of_rows({"rounded": rounded, "rest": (array - rounded).astype(float)})
    if array.ndim == 1:
        return _of_times(array) if dtype.kind in "mM" else _of_numbers(array)
    seed = xxh3_64_intdigest(repr(shape[1:]).encode())
    rows = array.reshape(len(array), math.prod(shape[1:]))
    if dtype.itemsize <= 2:  # pixels and sound, which would take several times as long as numbers
        return _of_bytes(as_bytes(rows).reshape(len(rows), rows[:1].nbytes), seed ^ ord(dtype.char))
    words, step = np.empty(len(rows), np.uint64), _CACHED_ENTRIES // max(rows.shape[1], 1) + 1
    for start in range(0, len(rows), step):
        part = rows[start : start + step]
        words[start : start + step] = _of_bytes(_of_array(part.ravel()).reshape(part.shape), seed)
    return words


def _of_numbers(numbers: Any) -> Words:
    """A number's bits as a float64, unless that would round it."""
    with np.errstate(invalid="ignore"):
        floats = numbers.astype(np.float64)
    words: Words = floats.view(np.uint64)
    if numbers.dtype.kind == "f":
        words[np.isnan(floats)] = _MISSING
    elif numbers.itemsize == 8:
        are_large = np.abs(floats) >= 2**53
        words[are_large] = _mixed(numbers[are_large].astype(np.uint64))
    return words


def _of_times(times: Any) -> Words:
    kind = times.dtype.kind
    if np.datetime_data(times.dtype)[0] in ("Y", "M", "ps", "fs", "as", "generic"):
        return of_values(times.astype(str).tolist())  # these have no count of seconds
    seconds = times.astype(f"{kind}8[s]")
    fraction = (times - seconds) / np.timedelta64(1, "s")
    words = _mixed(seconds.view(np.uint64) + _ODD) + fraction.view(np.uint64)
    return np.where(np.isnat(times), _MISSING, words)


# Python's values


def of_values(values: Sequence[Any]) -> Words:
    types = set(map(type, values))
    if len(types) == 1:
        return _of_one_type(values, types.pop())
    positions: dict[type, list[int]] = {cls: [] for cls in types}
    for position, value in enumerate(values):
        positions[type(value)].append(position)
    words = np.empty(len(values), np.uint64)
    for cls, own in positions.items():
        words[own] = _of_one_type([values[position] for position in own], cls)
    return words


def _of_one_type(values: Sequence[Any], cls: type) -> Words:
    if cls is type(None):
        return np.full(len(values), _MISSING)
    if issubclass(cls, str):
        return _of_bytes(_utf8(values), 0)
    if issubclass(cls, (bytes, bytearray, memoryview)):
        return _of_bytes(map(bytes, values), 1)
    if cls is int:
        return _of_integers(values)
    if cls in (np.datetime64, np.timedelta64, np.void, np.record):  # each has a dtype of its own
        return np.concat([_of_array(np.array([value])) for value in values])
    if cls in (bool, float, complex) or issubclass(cls, (np.number, np.bool)):
        return _of_array(np.array(values))
    if cls in (list, tuple):
        return _of_sequences(of_values(reduce(iadd, values, [])), _lengths(values))
    if cls is dict:
        keys = of_values([*chain.from_iterable(values)])
        entries = of_values([*chain.from_iterable(map(dict.values, values))])
        return _sums(_of_fields(keys, entries), _lengths(values)) - _ODD
    if cls in (set, frozenset):
        members = of_values([*chain.from_iterable(values)])
        return _sums(_mixed(members + _ODD), _lengths(values)) ^ _MISSING
    if issubclass(cls, _KNOWN_BY_TEXT):
        return _of_bytes(_utf8(map(str, values)), 2)
    backend = backend_for(cls)
    if shows_rows(backend):
        return np.fromiter(map(_of_leaf, repeat(backend), values), np.uint64, len(values))
    if backend is None and rule_for(cls):
        return _of_fields(of_values([cls.__name__]), of_values([*map(_fields, values)]))
    return _of_bytes(map(_pickled, values), 3)


def _utf8(texts: Iterable[str]) -> Iterator[bytes]:
    return map(str.encode, texts, repeat("utf-8"), repeat("surrogatepass"))


def _lengths(values: Sequence[Any]) -> RowNumbers:
    return np.fromiter(map(len, values), np.int64, len(values))


def _of_integers(values: Sequence[int]) -> Words:
    try:
        return _of_numbers(np.fromiter(values, np.int64, len(values)))
    except OverflowError:
        return of_values([*map(_fitting, values)])


def _fitting(number: int) -> Any:
    if not -(2**63) <= number < 2**64:
        return hex(number)
    return np.int64(number) if number < 0 else np.uint64(number)


def shows_rows(backend: Backend | None) -> TypeGuard[Backend]:
    """Whether its leaves have `row_values` that are no such leaves again."""
    return (
        backend is not None and backend.has_rows and not isinstance(backend, (Registered, Refused))
    )


def _of_leaf(backend: Backend, leaf: Any) -> int:
    """Of a whole array or table, which may be larger than memory."""
    try:
        if backend.is_handle or math.prod(backend.summary(leaf).shape or ()) > _LARGE_ENTRIES:
            return _of_large_leaf(backend, leaf)
        rows = backend.row_values(leaf, 0)
    except Fault:  # it has no rows to speak of, or no values
        parts = backend.encode(leaf)
        return int(of_values([type(leaf).__name__ if parts is NotImplemented else parts])[0])
    hashes = _of_array(rows[None]) if isinstance(rows, np.ndarray) else of_rows(rows)
    return xxh3_64_intdigest(hashes.tobytes())


def _of_large_leaf(backend: Backend, leaf: Any) -> int:
    rows, hashed = backend.length(leaf, 0), xxh3_64()
    if rows is None:
        return xxh3_64_intdigest(of_rows(backend.row_values(leaf, 0)).tobytes())
    for first, last, values in _slabs(backend, leaf, 0, 0, rows):
        if isinstance(values, Exception):
            raise values
        hashed.update(np.broadcast_to(of_rows(values), last - first).tobytes())
    return hashed.intdigest()


def _pickled(value: Any) -> bytes:
    file = io.BytesIO()
    try:
        _SteadyPickler(file, protocol=5).dump(value)
    except Exception:  # pickling runs the object's own code, which may raise anything
        return type(value).__name__.encode()
    return file.getvalue()


class _SteadyPickler(pickle.Pickler):
    """Leaves out what differs between processes: the order of sets, and tensors' addresses."""

    def persistent_id(self, value: Any) -> Any:
        if type(value) is str:  # or the pickle would depend on which equal strings are one object
            return value.encode(errors="surrogatepass")
        if isinstance(value, (type, FunctionType)):  # a local one could not be pickled
            return value.__qualname__.encode()
        backend = backend_for(type(value))
        is_leaf = shows_rows(backend) and not backend.is_handle
        return int(of_values([value])[0]) if is_leaf or type(value) in (set, frozenset) else None
