"""Jobs that treecat 0.2 stored. They have one hash each of all their data, batches and options.

An unfinished one has a line for each batch's number, which becomes a record of its rows. The bytes
of its arrays stay where they are.
"""

import io
import json
import pickle
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest, xxh3_128, xxh3_128_hexdigest

from .._array import ArrayBackend
from .._backend import Backend, Ragged, RowNumbers
from .._backends.python import ROWS
from .._backends.registry import backend_for
from .._cut.epoch import Epoch, fixed
from .._cut.pad import Extents, Padding
from .._cut.windows import slabs
from .._errors import Fault
from .._errors import Path as TreePath
from .._storage.buffer import as_bytes
from .._storage.directory import sync
from .._storage.encoding import Done, Encoder
from .._storage.job_directory import FORMAT_VERSION, JobDirectory
from .._storage.journal import Hashes, Journal, writers_in
from .._storage.npy import HEADER_BYTES
from .._tree.options import Options
from .._tree.rules import rule_for
from .._tree.schema import open_container
from .comparing import require_alike
from .job import Job
from .record import Record
from .result import JoinedLeaf, destinations
from .same_step import Repeater
from .sources import Batch, CutSource

_HASHED_AS_FILES = {"pandas", "pyarrow", "polars", "datasets", "xarray"}
_USUAL_SIZES = range(4096, 0, -1)
_SLAB_BYTES = 16 * 2**20
_SLAB_ROWS = 1024  # of a registered leaf


class _Hasher(Encoder):
    is_for_loading = False

    def put(self, data: Any, suffix: str, stem: str | None) -> Any:
        return xxh3_128_hexdigest(data)

    def put_array(self, values: Any, stem: str | None) -> Any:
        hashed, rows = xxh3_128(), np.atleast_1d(values)
        step = max(_SLAB_BYTES * len(rows) // max(rows.nbytes, 1), 1)
        for start in range(0, len(rows), step):  # in parts, as a transposed array is copied
            hashed.update(as_bytes(rows[start : start + step]).data)
        return hashed.hexdigest()

    def pickled(self, value: Any) -> bytes:
        file = io.BytesIO()
        _SteadyPickler(file, self).dump(value)
        return file.getvalue()

    def digest(self, value: Any) -> str:
        return xxh3_128_hexdigest(json.dumps(self.encode(value)).encode())


class _SteadyPickler(pickle.Pickler):
    """Leaves out what differs between processes: the order of sets, and tensors' addresses."""

    def __init__(self, file: io.BytesIO, hasher: _Hasher) -> None:
        super().__init__(file, protocol=5)
        self._hasher = hasher

    def persistent_id(self, value: Any) -> Any:
        if type(value) in (set, frozenset):
            return self._hasher.digest(value)
        if type(value) is str:  # or the pickle would depend on which equal strings are one object
            return value.encode(errors="surrogatepass")
        backend = backend_for(type(value))
        if isinstance(backend, ArrayBackend) and hasattr(value, "detach"):
            value = value.detach()
        host = isinstance(backend, ArrayBackend) and backend.to_host(value, force=True)
        return self._hasher.put_array(host[0], None).encode() if host else None


def _as_packed_then(rows: Ragged | list[Any]) -> Any:
    if isinstance(rows, list):
        return rows
    margin = np.zeros((rows.lengths.max(initial=0), *rows.values.shape[1:]), rows.values.dtype)
    return np.concatenate([margin, rows.values, margin]), rows.lengths, *rows.inner, rows.library


def _leaf_digest(hasher: _Hasher, backend: Backend, leaf: Any, axis: int) -> list[str]:
    if isinstance(backend, Padding):
        return [hasher.digest(_as_packed_then(backend.rows.contents()))]
    if not backend.is_handle:
        return [hasher.digest(leaf)]
    hasher.has_lost_values, rows = False, backend.length(leaf, axis)
    if rows is None:
        return [hasher.digest(backend.take(leaf, slice(None), axis))]
    found = [hasher.digest(part) for _, part in slabs(backend, leaf, axis)]
    if hasher.has_lost_values:  # a registered leaf that cannot be pickled
        parts = (
            slice(start, min(start + _SLAB_ROWS, rows)) for start in range(0, rows, _SLAB_ROWS)
        )
        found = [hasher.digest(backend.take(leaf, part, axis)) for part in parts]
    return found


def _given(options: Options) -> list[Any]:
    *others, (side, *sides) = (option.values() for option in options.all)
    return [*others, [side or options.usual_side, *sides]]


def _data_hash(source: CutSource) -> str:
    hasher, schema = _Hasher(), source.data.schema
    axes = [options.axis for options in schema.options]
    try:
        digests = schema.map(
            _leaf_digest, repeat(hasher), schema.backends, source.data.leaves, axes
        )
    except Fault as fault:
        raise fault.explain("read", "tree") from None
    paths = [repr(tuple(map(str, path))) for path in schema.paths()]
    return hasher.digest(sorted(map(list, zip(paths, digests))))


def _batches_hash(source: CutSource, epoch: Epoch) -> str:
    cutting = None if source.is_data else _given(source.cutter.options)
    return _Hasher().digest((epoch.order, epoch.edge_array(), cutting, source.cutter.to))


def _options_hash(job: Job) -> str:
    given = _given(job.rules.options) + [job.rules.trim.values()] * job.rules.trims
    return _Hasher().digest([given, bool(job.rules.aligned), bool(job.settings.pad_last)])


def _other(path: Path, part: str, remedy: str = "") -> ValueError:
    return ValueError(
        f"{path} holds a job of treecat 0.2 with other {part}. Resume it once with the same data "
        f"and batches as in its first run, or use another directory. {remedy}".rstrip()
    )


def _same_source(job: Job, hashes: Mapping[str, str], path: Path) -> CutSource:
    source = job.source
    if not isinstance(source, CutSource):
        raise _other(path, "data")
    if _data_hash(source) == hashes.get("data"):
        return source
    libraries = {backend.library for backend in source.cutter.backends_of(source.data)}
    if not libraries & _HASHED_AS_FILES:
        raise _other(path, "data")
    if job.settings.version is None:
        remedy = (
            "Its hash of a table also changes with the versions of pandas and pyarrow. If the "
            'data and the step are the same, vouch for them with version="some name".'
        )
        raise _other(path, "data", remedy)
    return source


# A finished job


def require_same_result(job: Job, hashes: Mapping[str, str], path: Path) -> None:
    if _batches_hash(_same_source(job, hashes, path), job.epoch) != hashes.get("batches"):
        raise _other(path, "batches", "load gives its result.")
    if _options_hash(job) != hashes.get("options"):
        raise _other(path, "options", "load gives its result.")


def require_same_step(job: Job, repeater: Repeater, stored: Callable[[], Any]) -> None:
    """The result has no records, so its first and its last batch are cut from it again."""
    epoch, places = job.epoch, destinations(job.epoch)
    for number in sorted({0, epoch.batch_count - 1}):
        rows, start = epoch.batch(number), epoch.edges[number]
        again = repeater.run([rows])
        own = (
            start + np.arange(len(rows)) if places is None else np.sort(places[start:][: len(rows)])
        )
        try:
            result = stored()
            for leaf in repeater.joined(again):
                whole = _at(result, leaf.path)
                leaf = leaf._replace(value=_widened(leaf.value, whole))
                if leaf.has_rows:
                    part = _rows_like(leaf, whole, own if job.rules.aligned else None, number)
                    _require_alike(part, leaf)
                elif len(again) == 1 and whole is not None:
                    _require_alike(_rows_like(leaf, whole, np.array([number]), number), leaf)
        except Fault as fault:
            raise repeater.refusal(rows, fault) from None


def _at(tree: Any, path: TreePath) -> Any:
    while path:
        rule = rule_for(type(tree)) if backend_for(type(tree)) is None else ""
        node, children = open_container(tree, rule, "join") if rule else (None, ())
        steps = () if node is None else node.paths()
        found = [pair for pair in zip(steps, children) if pair[0] == path[: len(pair[0])]]
        if not found:
            raise Fault("is new").under(path)
        (step, tree), *_ = found
        path = path[len(step) :]
    return tree


def _widened(value: Any, whole: Any) -> Any:
    """With the result's dtype, which another batch may have brought."""
    backend = backend_for(type(value))
    if not isinstance(backend, ArrayBackend) or backend_for(type(whole)) is not backend:
        return value
    is_wider = backend.common_dtype({value.dtype, whole.dtype}, value) == whole.dtype
    return backend.astype(value, whole.dtype) if is_wider else value


def _rows_like(leaf: JoinedLeaf, whole: Any, places: RowNumbers | None, number: int) -> Any:
    """The batch's part of a result's leaf. Without `places`, that is at one of its ends."""
    backend = ROWS if type(whole) is list else backend_for(type(whole))
    if backend is None or backend is not (backend_for(type(leaf.value)) or ROWS):
        raise Fault("is of another type").under(leaf.path)
    axis = leaf.options.axis if leaf.has_rows else 0
    size, total = (backend.length(each, axis) or 0 for each in (leaf.value, whole))
    if places is None:
        places = np.arange(size) + (total - size if number else 0)
    if len(places) and not 0 <= places.min() <= places.max() < total:
        raise Fault("has more rows").under(leaf.path)
    part = backend.take(whole, places, axis)
    if isinstance(backend, ArrayBackend) and part.ndim == leaf.value.ndim:
        for other, (used, width) in enumerate(zip(leaf.value.shape, part.shape)):
            if used < width and leaf.options.fill is not None:  # other batches were wider
                start = width - used if leaf.options.side == "left" else 0
                part = backend.take(part, slice(start, start + used), other)
    return backend.renumbered(part) if backend.numbering(leaf.value) else part


def _require_alike(part: Any, leaf: JoinedLeaf) -> None:
    try:
        require_alike(part, leaf.value)
    except Fault as fault:
        raise fault.under(leaf.path) from None


# An unfinished job


def upgrade_unfinished(job: Job, directory: JobDirectory, inputs: Hashes) -> None:
    """Until the settings are replaced, at its end, the job is still 0.2's."""
    settings = directory.settings()
    if settings is not None and settings.format == FORMAT_VERSION:
        return
    for index in writers_in(directory.folder):  # of an upgrade or a first run that was cut short
        index.unlink()
    if settings is None:
        return
    source = _same_source(job, settings.contents, directory.path)
    epoch = _first_batches(source, settings.contents, directory)
    with closing(Journal(directory.folder, {})) as journal:
        seen = set()
        for line in _lines(directory.folder):
            if line["batch"] not in seen:
                seen.add(line["batch"])
                rows = epoch.batch(line["batch"])
                given = line["rows"] or len(rows)
                record = Record(rows, Done(line["tree"]), given, _extents(source, rows))
                journal.append(rows, inputs[rows], record.stored())
    for file in directory.folder.iterdir():
        if file.suffix in (".index", ".data"):
            sync(file)
    directory.save_settings(job.stored(None, has_fillers=True))


def _first_batches(source: CutSource, hashes: Mapping[str, str], directory: JobDirectory) -> Epoch:
    """This call's or, as a job may have died of its batch size, those of the size that it had."""
    size = max((line["rows"] or 0 for line in _lines(directory.folder)), default=0)
    sizes = [size] if size else _USUAL_SIZES  # with aligned=False, a line has no count of rows
    for epoch in chain([source.epoch], (fixed(None, 0, source.rows, size) for size in sizes)):
        if _batches_hash(source, epoch) == hashes.get("batches"):
            return epoch
    raise _other(directory.path, "batches")


def _lines(folder: Path) -> Iterator[Any]:
    """Those that are whole, and whose bytes are there."""
    sizes = {file.name: file.stat().st_size - HEADER_BYTES for file in folder.glob("*.bin")}

    def from_file_start(entries: dict[str, Any]) -> dict[str, Any]:
        is_place = entries.keys() == {"file", "start", "size", "hash"}
        if is_place and isinstance(entries["file"], str) and entries["file"] in sizes:
            entries["start"] += HEADER_BYTES
        return entries

    for log in sorted(folder.glob("*.log")):
        with open(log, "rb") as lines:
            for line in lines:
                checksum, _, body = line.rstrip(b"\n").partition(b" ")
                if checksum == xxh3_64_hexdigest(body).encode():
                    found = json.loads(body, object_hook=from_file_start)
                    if all(sizes.get(name, -1) >= end for name, end in found["ends"].items()):
                        yield found


def _extents(source: CutSource, rows: RowNumbers) -> Extents:
    """Only the batch itself shows how it was padded."""
    batch = source.read_alone(rows) if source.pads else Batch(None, {})
    if isinstance(batch, Exception):
        raise batch
    return batch.extents
