"""Hashes of a job's data, batches and options, by which `resume=True` knows it again."""

import io
import json
import pickle
from typing import Any

import numpy as np
from xxhash import xxh3_128, xxh3_128_hexdigest

from .._array import ArrayBackend
from .._backend import Backend
from .._backends.registry import backend_for
from .._cut.pad import Padding
from .._cut.windows import slabs
from .._errors import Fault
from .._storage.buffer import as_bytes
from .._storage.encoding import Encoder
from .._tree.options import Options
from .job import Job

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


def _leaf_digest(hasher: _Hasher, backend: Backend, leaf: Any, axis: int) -> list[str]:
    if isinstance(backend, Padding):
        return [hasher.digest(backend.rows.contents())]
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


def fingerprint(job: Job) -> dict[str, str]:
    hasher, schema, epoch = _Hasher(), job.data.schema, job.epoch
    axes = [options.axis for options in schema.options]
    try:
        digests = schema.map(
            _leaf_digest, [hasher] * len(axes), schema.backends, job.data.leaves, axes
        )
    except Fault as fault:
        raise fault.explain("read", "tree") from None
    paths = [repr(tuple(map(str, path))) for path in schema.paths()]
    cutting, joining = _given(job.cutter.options), _given(job.options)
    if job.cutter.widths is not None:
        cutting.append(job.cutter.widths.allowed.tolist())
    if job.trim.varies:
        joining.append(job.trim.values())
    batches = (
        epoch.order,
        epoch.edge_array(),
        None if job.has_own_batches else cutting,
        job.cutter.to,
    )
    return {
        "data": hasher.digest(sorted(map(list, zip(paths, digests)))),
        "batches": hasher.digest(batches),
        "options": hasher.digest([joining, bool(job.aligned), bool(job.pad_last)]),
    }
