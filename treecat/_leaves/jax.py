"""JAX arrays and tracers. JAX compiles for each new list of shapes, so the aim is few of them."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec, SingleDeviceSharding

from .._errors import Fault
from .array import COPIED_BYTES, ArrayKind, Bytes, Raw, Shape, along
from .kind import Cuts, Join, Summary
from .numpy import NumPy, refuse_special

_GROUP = 32  # arrays going into or out of one compiled call; compiling grows faster than that
_FEW = 4  # up to this many, a warm native join beats the trip through NumPy
_HOST = NumPy(aligned_from=COPIED_BYTES)  # so that JAX takes its results without a copy


def _is_tracer(array: Any) -> bool:
    return isinstance(array, jax.core.Tracer)


def _on_cpus(sharding: Any) -> bool:
    return bool(next(iter(sharding.device_set)).platform == "cpu")


def _is_host_data(array: Any) -> bool:
    """Whether NumPy can view the array for free, and nothing is lost on the way back."""
    if _is_tracer(array) or not isinstance(array, jax.Array):
        return False
    sharding = array.sharding
    on_one_cpu = type(sharding) is SingleDeviceSharding and _on_cpus(sharding)
    return on_one_cpu and isinstance(array.dtype, np.dtype)


def _put_beside(array: Any, pieces: Iterable[Any]) -> Any:
    """Our own NumPy array as a JAX array, committed to a device only if a piece is."""
    committed = next((piece for piece in pieces if piece.committed), None)
    return jax.device_put(array, None if committed is None else committed.sharding)


def _gather(array: Any, rows: Any, axis: int, mode: str = "promise_in_bounds") -> Any:
    sharding = jax.typeof(array).sharding
    placed = {}
    if any(sharding.spec):  # on an explicit mesh JAX will not choose where the rows go
        if np.ndim(rows) == 0:
            return _gather(array, rows[None], axis, mode).squeeze(axis)
        spec = [*sharding.spec[:axis], *[None] * np.ndim(rows), *sharding.spec[axis + 1 :]]
        placed["out_sharding"] = NamedSharding(sharding.mesh, PartitionSpec(*spec))
    return array.at[along(axis, rows)].get(mode=mode, **placed)


_take = jax.jit(_gather, static_argnums=(2, 3))


@partial(jax.jit, static_argnums=2)
def _take_each(array: Any, rows: Any, axis: int) -> list[Any]:
    return [_gather(array, batch, axis) for batch in rows]


def _is_spread(array: Any) -> bool:
    return any(jax.typeof(array).sharding.spec)


class Jax(ArrayKind):
    library = "jax"

    def namespace(self, array: Any) -> Any:
        return jnp

    def summary(self, leaf: Any) -> Summary:
        devices = [] if _is_tracer(leaf) else sorted(map(str, leaf.devices()))
        return Summary(str(leaf.dtype), self.shape(leaf), ",".join(devices), leaf.nbytes)

    def is_traced(self, array: Any) -> bool:
        return _is_tracer(array)

    def dtype_named(self, name: str, namespace: Any) -> Any:
        dtype = jnp.dtype(name)
        return dtype if jax.dtypes.canonicalize_dtype(dtype) == dtype else None

    def astype(self, array: Any, dtype: Any) -> Any:
        return super().astype(array, dtype) if array.size else jnp.zeros(array.shape, dtype)

    def device(self, leaf: Any) -> Hashable:
        if _is_tracer(leaf) or not leaf.committed:
            return None
        devices: list[Hashable] = sorted(leaf.devices(), key=str)
        return devices[0] if len(devices) == 1 else tuple(devices)

    def device_name(self, leaf: Any) -> str | None:
        if _is_tracer(leaf):
            return None
        device = min(leaf.sharding.addressable_devices, key=str)
        return f"{device.platform}:{jax.local_devices(backend=device.platform).index(device)}"

    def to_device(self, leaf: Any, device: Any) -> Any:
        if isinstance(device, tuple):  # from `device` above: replicate over them
            device = NamedSharding(jax.sharding.Mesh(np.array(device), "all"), PartitionSpec())
        elif not isinstance(device, (jax.Device, jax.sharding.Sharding)):
            platform, _, number = str(device).partition(":")
            try:
                device = jax.local_devices(backend=platform)[int(number or 0)]
            except (RuntimeError, IndexError):
                problem = f"is a JAX array, and JAX has no device {device}"
                raise Fault(problem, "Pass one of jax.devices().") from None
        return jax.device_put(leaf, device)

    def copy(self, leaf: Any) -> Any:
        # Immutable, but it can be donated to a later call, or be a view of a NumPy buffer.
        return leaf if _is_tracer(leaf) else jnp.copy(leaf)

    # Joining

    def full(self, shape: Shape, fill: Any, like: Any) -> Any:
        return jnp.full(shape, fill, like.dtype)

    def with_axis(self, array: Any, axis: int) -> Any:
        if _is_host_data(array) and array.nbytes > COPIED_BYTES:  # JAX's own reshape copies
            return _put_beside(np.expand_dims(np.asarray(array), axis), [array])
        return super().with_axis(array, axis)

    def try_cat(self, pieces: Sequence[Any], dim: int) -> Any:
        return self._try_on_host(_HOST.try_cat, pieces, dim)

    def try_stack(self, pieces: Sequence[Any], dim: int) -> Any:
        return self._try_on_host(_HOST.try_stack, pieces, dim)

    def _try_on_host(self, join: Any, pieces: Sequence[Any], dim: int) -> Any:
        first = pieces[0]
        if len(pieces) <= _FEW or not _is_host_data(first):
            return None
        cls, sharding, dtype = type(first), first.sharding, first.dtype
        for piece in pieces:
            if type(piece) is not cls or piece.sharding != sharding or piece.dtype != dtype:
                return None
        joined = join(list(map(np.asarray, pieces)), dim)
        return None if joined is None else _put_beside(joined, pieces)

    def concat(self, pieces: Sequence[Any], axis: int) -> Any:
        if len(pieces) > _FEW and all(map(_is_host_data, pieces)):
            return _put_beside(_HOST.concat(list(map(np.asarray, pieces)), axis), pieces)
        if len(pieces) == 1:
            return self.copy(pieces[0])
        while len(pieces) > _GROUP:
            starts = range(0, len(pieces), _GROUP)
            pieces = [jax.lax.concatenate(pieces[at : at + _GROUP], axis) for at in starts]
        return jax.lax.concatenate(pieces, axis)

    def concat_padded(self, pieces: Sequence[Any], shape: Shape, join: Join) -> Any:
        if not all(map(_is_host_data, pieces)):
            return super().concat_padded(pieces, shape, join)
        return _put_beside(_HOST.concat_padded(list(map(np.asarray, pieces)), shape, join), pieces)

    # Cutting

    def take(self, leaf: Any, index: Any, dim: int) -> Any:
        axis = dim % leaf.ndim
        if isinstance(index, slice):
            if not _is_spread(leaf):
                return leaf[along(axis, index)]
            index = np.arange(*index.indices(leaf.shape[axis]))
        return _take(leaf, index, axis)

    def take_traced(self, leaf: Any, index: Any, dim: int) -> Any:
        return _take(leaf, index, dim % leaf.ndim, "fill")

    def row(self, leaf: Any, position: int, dim: int) -> Any:
        return _take(leaf, position, dim % leaf.ndim)

    def unstack(self, leaf: Any, dim: int) -> Iterable[Any]:
        axis = dim % leaf.ndim
        return self._each(leaf, np.arange(leaf.shape[axis]), axis, _GROUP)

    def can_prefetch(self, leaf: Any) -> bool:
        return False  # JAX dispatches ahead by itself, and its settings belong to the thread

    def batches(self, leaf: Any, cuts: Cuts) -> Iterator[Any]:
        axis = cuts.dim % leaf.ndim
        rows = np.arange(cuts.stop) if cuts.order is None else cuts.order.rows
        rows = rows[cuts.start : cuts.stop]
        whole = len(rows) - len(rows) % cuts.size
        batch_bytes = max(leaf.nbytes // leaf.shape[axis] * cuts.size, 1)
        per_call = min(max(cuts.block_bytes // batch_bytes, 1), _GROUP)
        batches = chain(
            self._each(leaf, rows[:whole].reshape(-1, cuts.size), axis, per_call),
            self._each(leaf, rows[None, whole:], axis, 1) if whole < len(rows) else (),
        )
        if cuts.device is None:
            return batches
        return (self.to_device(batch, cuts.device) for batch in batches)

    def _each(self, leaf: Any, indices: Any, axis: int, per_call: int) -> Iterator[Any]:
        """The gather for each of `indices`, from one compiled function of many results."""
        count = len(indices)
        per_call = max(min(per_call, count), 1)
        calls = -(-count // per_call)
        groups = np.resize(indices, (calls, per_call, *indices.shape[1:]))  # the last is filled up
        return islice(chain.from_iterable(_take_each(leaf, rows, axis) for rows in groups), count)

    # Other libraries

    def on_host(self, array: Any) -> bool:
        return not _is_tracer(array) and _on_cpus(array.sharding)

    def to_numpy(self, array: Any) -> Any:
        if _is_tracer(array) or not isinstance(array.dtype, np.dtype):
            state = "traced" if _is_tracer(array) else "a random key"
            raise Fault(f"is {state}, which only JAX can hold", "Keep it in JAX.")
        return np.asarray(array)

    def from_numpy(self, array: Any, home: Any = None) -> Any:
        refuse_special(array, "JAX")
        dtype = jax.dtypes.canonicalize_dtype(array.dtype.newbyteorder("="))
        with np.errstate(over="ignore"):
            own = np.array(array, dtype)  # a copy: JAX relies on memory that never changes
        if own.itemsize < array.itemsize and not np.array_equal(own, array, equal_nan=True):
            remedy = f"Cast it to {dtype} yourself, or turn on jax_enable_x64."
            raise Fault(f"has {array.dtype} values that would change in JAX's {dtype}", remedy)
        return jax.device_put(own)

    # Bytes

    def raw(self, piece: Any) -> Raw | None:
        if not _is_host_data(piece):
            return None
        data = np.asarray(piece, order="C").reshape(-1).view(np.uint8)
        signature = piece.dtype, piece.sharding if piece.committed else None
        return signature, piece.shape, data.data, len(data)

    def signature_with(self, dtype: Any, signatures: Sequence[Any]) -> Any:
        return dtype, next((sharding for _, sharding in signatures if sharding is not None), None)

    def from_raw(self, data: Bytes, signature: Any, shape: Shape, axes: Shape | None = None) -> Any:
        dtype, sharding = signature
        return jax.device_put(np.asarray(data).view(dtype).reshape(shape), sharding)


KIND = Jax()
