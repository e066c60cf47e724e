"""A job's finished work: records of row numbers and their outputs, each with a checksum.

Each run of each rank appends to a pair of files of its own. The data file has a span of bytes for
each record. The index has a short entry, so that finding the finished rows reads no output.
"""

import json
import os
import pickle
import re
import struct
from array import array
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import numpy.typing as npt
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from .._backend import Backend, RowNumbers
from .._backends.registry import backend_named
from .._errors import Fault
from .buffer import Bytes, NamedFile, write_all
from .decoding import Decoder
from .encoding import Encoder
from .manifest import ALIGNMENT, inside

type Hashes = npt.NDArray[np.uint32]

_CHECKSUM = struct.Struct("<Q")
_HEAD = struct.Struct("<QQQI??")  # a span's start, size and hash, its rows, if whole, if marked
_LENGTH = struct.Struct("<Q")
_ROW, _INPUT = np.dtype("<i8"), np.dtype("<u4")
_REMEMBERED = 64  # sets of categories


class Torn(Exception):
    """A record's bytes are not those that were written, as after a power failure."""


class Contents(NamedTuple):
    """The rows of all records, back to back, in the order in which they were written."""

    rows: RowNumbers
    sizes: RowNumbers
    inputs: Hashes  # of those rows' data


class _Entry(NamedTuple):
    writer: int
    position: int  # in that writer's index
    start: int
    size: int
    hash: int
    is_marked: int


class Journal:
    """Records are numbered by the last `scan`. `classes` gets those that outputs have shown."""

    def __init__(
        self, folder: Path, classes: dict[str, type], rank: int = 0, allow_pickle: bool = True
    ) -> None:
        self.folder, self.classes, self.allow_pickle = folder, classes, allow_pickle
        self._rank = rank
        self._writers: list[Path] = []
        self._entries = array("Q")
        self._ignored: set[tuple[Path, int]] = set()
        self._data_files: dict[str, NamedFile] = {}
        self._files = ExitStack()
        self._own: tuple[IO[bytes], IO[bytes]] | None = None
        self._lost: dict[tuple[str, int], list[Any]] = {}  # values that only this run has
        self._latest_shared: deque[tuple[Any, Any]] = deque(maxlen=_REMEMBERED)
        self._shared_places: dict[str, Any] = {}
        self._shared_values: dict[str, Any] = {}

    def close(self) -> None:
        self._own = None
        self._files.close()

    # Writing

    def append(self, rows: RowNumbers, inputs: Hashes, value: Any, is_marked: bool = False) -> None:
        span = _SpanWriter(self)
        place = self._write(span.finish(value))
        if span.lost_values:
            self._lost[place["file"], place["start"]] = span.lost_values
        digest, is_whole = int(place["hash"], 16), not span.lost_values
        entry = _HEAD.pack(place["start"], place["size"], digest, len(rows), is_whole, is_marked)
        entry += rows.astype(_ROW).tobytes() + inputs.astype(_INPUT).tobytes()
        index = self._own_files()[0]
        write_all(index, index.tell(), _CHECKSUM.pack(xxh3_64_intdigest(entry)) + entry)

    def share(self, value: Any) -> Any:
        """The place of a value that many records have. It is written once."""
        for known, place in self._latest_shared:
            if known is value:
                return place
        data = _SpanWriter(self).finish(value)
        digest = xxh3_64_hexdigest(data)
        if digest not in self._shared_places:
            self._shared_places[digest] = self._write(data)
        self._latest_shared.appendleft((value, self._shared_places[digest]))
        return self._shared_places[digest]

    def _write(self, data: bytearray) -> dict[str, Any]:
        file = self._own_files()[1]
        start = file.tell()
        write_all(file, start, data)
        name = os.path.basename(file.name)
        return {"file": name, "start": start, "size": len(data), "hash": xxh3_64_hexdigest(data)}

    def _own_files(self) -> tuple[IO[bytes], IO[bytes]]:
        if self._own is None:
            run = 1 + max((_numbers(path)[0] for path in writers_in(self.folder)), default=0)
            stem = self.folder / f"{run}-{self._rank}"
            index = self._files.enter_context(stem.with_suffix(".index").open("xb", buffering=0))
            data = self._files.enter_context(stem.with_suffix(".data").open("wb", buffering=0))
            self._own = index, data
        return self._own

    # Reading

    def scan(self) -> Contents:
        self._writers, self._entries = writers_in(self.folder), array("Q")
        rows, inputs, sizes = bytearray(), bytearray(), array("q")
        for writer in range(len(self._writers)):
            for entry, count, numbers in self._entries_of(writer):
                self._entries.extend(entry)
                sizes.append(count)
                rows += numbers[: count * _ROW.itemsize]
                inputs += numbers[count * _ROW.itemsize :]
        return Contents(np.frombuffer(rows, _ROW), np.array(sizes), np.frombuffer(inputs, _INPUT))

    def _entries_of(self, writer: int) -> Iterator[tuple[tuple[int, ...], int, bytes]]:
        """Those whose bytes are all there, each with the count and the bytes of its rows."""
        path, head_size = self._writers[writer], _CHECKSUM.size + _HEAD.size
        data = path.with_suffix(".data")
        index_size, data_size = path.stat().st_size, data.stat().st_size if data.exists() else 0
        name, position = data.name, 0
        with open(path, "rb") as index:
            while len(head := index.read(head_size)) == head_size:
                start, size, digest, count, is_whole, is_marked = _HEAD.unpack(
                    head[_CHECKSUM.size :]
                )
                end = position + head_size + count * (_ROW.itemsize + _INPUT.itemsize)
                if end > index_size:
                    return
                numbers = index.read(end - position - head_size)
                checksum = xxh3_64_intdigest(head[_CHECKSUM.size :] + numbers)
                is_intact = (checksum,) == _CHECKSUM.unpack_from(head) and start + size <= data_size
                is_ignored = self._ignored and (path, position) in self._ignored
                if is_intact and not is_ignored and (is_whole or (name, start) in self._lost):
                    yield (writer, position, start, size, digest, is_marked), count, numbers
                position = end

    def marked(self) -> list[int]:
        return np.flatnonzero(self._field("is_marked")).tolist()

    def sizes(self) -> Any:
        """The bytes of each record."""
        return self._field("size")

    def _field(self, name: str) -> Any:
        return np.array(self._entries[_Entry._fields.index(name) :: len(_Entry._fields)])

    def _entry(self, number: int) -> _Entry:
        width = len(_Entry._fields)
        return _Entry(*self._entries[number * width : (number + 1) * width])

    def _place(self, number: int) -> dict[str, Any]:
        entry = self._entry(number)
        name = f"{self._writers[entry.writer].stem}.data"
        return {
            "file": name,
            "start": entry.start,
            "size": entry.size,
            "hash": f"{entry.hash:016x}",
        }

    def read(self, number: int) -> Any:
        place = self._place(number)
        lost = self._lost.get((place["file"], place["start"]), [])
        return _SpanReader(self, self.bytes_at(place), lost).value()

    def shared(self, place: Any) -> Any:
        known = self._shared_values
        if place["hash"] not in known:
            if len(known) == _REMEMBERED:
                known.clear()
            known[place["hash"]] = _SpanReader(self, self.bytes_at(place), []).value()
        return known[place["hash"]]

    def bytes_at(self, place: Any) -> Bytes:
        name, start = place["file"], place["start"]
        if name not in self._data_files:
            self._data_files[name] = NamedFile(inside(self.folder, name))
        try:
            data = self._data_files[name].read(start, start + place["size"])
        except (EOFError, FileNotFoundError) as error:
            raise Torn from error
        if xxh3_64_hexdigest(data.data) != place["hash"]:
            raise Torn
        return data

    # Giving records up

    def torn(self) -> Iterator[int]:
        """It reads all records."""
        for number in range(len(self.sizes())):
            try:
                with suppress(Fault):  # such as for a class that is not loaded
                    self.read(number)
            except Torn:
                yield number

    def ignore(self, numbers: Iterable[int]) -> None:
        """Leaves these records out of later scans."""
        entries = map(self._entry, numbers)
        self._ignored |= {(self._writers[entry.writer], entry.position) for entry in entries}

    def cancel_ignored(self) -> None:
        """Leaves them out for every reader, so that their rows can be done again."""
        for index, position in self._ignored:
            NamedFile(index).write(position, bytes(_CHECKSUM.size))
        self._ignored.clear()


def writers_in(folder: Path) -> list[Path]:
    """The index files, the earliest first."""
    found = (path for path in folder.glob("*.index") if re.fullmatch(r"\d+-\d+", path.stem))
    return sorted(found, key=_numbers)


def _numbers(index: Path) -> list[int]:
    return [*map(int, index.stem.split("-"))]


class _SpanWriter(Encoder):
    """A span has the bytes of one value's arrays, then its JSON, and last that JSON's length."""

    def __init__(self, journal: Journal) -> None:
        super().__init__()
        self.classes, self._journal = journal.classes, journal
        self.lost_values: list[Any] = []
        self._data = bytearray()

    def finish(self, value: Any) -> bytearray:
        text = json.dumps(self.encode(value)).encode()
        self._data += text + _LENGTH.pack(len(text))
        return self._data

    def put(self, data: Any, suffix: str, stem: str | None) -> Any:
        self._data += bytes(-len(self._data) % ALIGNMENT)
        start = len(self._data)
        self._data += data
        return [start, len(self._data)]

    def pickled(self, value: Any) -> bytes:
        data = super().pickled(value)
        pickle.loads(data)  # some exceptions, for one, fail only now
        return data

    def lost(self, value: Any) -> Any:
        self.lost_values.append(value)
        return {"lost": len(self.lost_values) - 1}

    def leaf(self, backend: Backend, leaf: Any, stem: str | None) -> Any:
        codes, categories = backend.without_categories(leaf)
        if not categories:
            return super().leaf(backend, leaf, stem)
        places = [[position, self._journal.share(each)] for position, each in categories.items()]
        return {"coded": [backend.library, self.encode(codes), places]}


class _SpanReader(Decoder):
    def __init__(self, journal: Journal, data: Bytes, lost_values: list[Any]) -> None:
        super().__init__(journal.allow_pickle, journal.classes)
        self._journal, self._data, self._lost_values = journal, data, lost_values

    def value(self) -> Any:
        end = len(self._data) - _LENGTH.size
        (length,) = _LENGTH.unpack_from(self._data.data, end)
        return self.decode(json.loads(self._data[end - length : end].tobytes()))

    def get(self, place: Any) -> Bytes:
        if isinstance(place, dict):
            return self._journal.bytes_at(place)
        return self._data[place[0] : place[1]]

    def _decode_lost(self, name: Any) -> Any:
        return self._lost_values[name]

    def _decode_coded(self, parts: Any) -> Any:
        library, codes, places = parts
        categories = {position: self._journal.shared(place) for position, place in places}
        return backend_named(library).with_categories(self.decode(codes), categories)
