"""JAX arrays and tracers. JAX compiles for each new list of shapes, so the aim is few of them."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import batched, chain, islice
from typing import Any

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec, is_single_device_sharding

from .._array import PLAIN_LAYOUT, ArrayBackend, ArrayReader, Host, Layout, along, require_numbers
from .._backend import (
    Backend,
    Dtypes,
    LeafOptions,
    Reader,
    ReadRequest,
    RowValues,
    Shape,
    Summary,
    Traits,
)
from .._errors import Fault
from .numpy import NUMPY, as_bits
from .python import Refused

_GROUP = 32  # arrays going into or out of one compiled call; compiling grows faster than that
_FEW = 4  # up to this many, a warm native join beats the trip through NumPy
_LARGE_PIECE_BYTES = 2**20  # so it does for a group of such pieces, as it has several threads
_MOST_NATIVE_BYTES = 32 * 2**20  # from here on it waits for fresh memory


def _is_tracer(array: Any) -> bool:
    return isinstance(array, jax.core.Tracer)


def _is_host_data(array: Any) -> bool:
    """Whether NumPy can view the array for free, and nothing is lost on the way back."""
    if _is_tracer(array) or not isinstance(array.dtype, np.dtype):
        return False
    return is_single_device_sharding(array.sharding) and array.device.platform == "cpu"


def _device_name(device: Any) -> str:
    local = jax.local_devices(backend=device.platform)
    return f"{device.platform}:{local.index(device) if device in local else device.id}"


def _is_sharded(array: Any) -> bool:
    if not _is_tracer(array) and is_single_device_sharding(array.sharding):
        return False  # without asking for its type, which takes longer
    return any(jax.typeof(array).sharding.spec)


def _sharded_alike(pieces: Sequence[Any]) -> Sequence[Any]:
    """On an explicit mesh, JAX joins only arrays of one sharding. Padding has none, for one."""
    like = next(filter(_is_sharded, pieces), None)
    if like is None or len({jax.typeof(piece).sharding for piece in pieces}) == 1:
        return pieces
    mesh = jax.typeof(like).sharding.mesh if _is_tracer(like) else like.sharding.mesh
    spec = []
    for axis, names in enumerate(jax.typeof(like).sharding.spec):
        parts = math.prod(mesh.shape[name] for name in jax.tree.leaves(names))
        spec.append(None if any(piece.shape[axis] % parts for piece in pieces) else names)
    return jax.reshard(list(pieces), NamedSharding(mesh, PartitionSpec(*spec)))  # type: ignore[no-any-return]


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


class Jax(ArrayBackend):
    is_thread_safe = False  # JAX dispatches ahead by itself, and its settings belong to the thread
    compiles_each_shape = True

    def namespace(self, array: Any) -> Any:
        return jnp

    def summary(self, leaf: Any) -> Summary:
        devices = [] if _is_tracer(leaf) else sorted(map(_device_name, leaf.devices()))
        return super().summary(leaf)._replace(device=",".join(devices))

    def take(self, leaf: Any, index: Any, axis: int) -> Any:
        if not leaf.ndim:
            return leaf
        axis %= leaf.ndim
        if isinstance(index, slice):
            if not _is_sharded(leaf):
                return leaf[along(axis, index)]
            index = np.arange(*index.indices(leaf.shape[axis]))
        return _take(leaf, index, axis, "fill") if _is_tracer(index) else _take(leaf, index, axis)

    def copy(self, leaf: Any) -> Any:
        # Immutable, but it can be donated to a later call, or be a view of a NumPy buffer.
        return leaf if _is_tracer(leaf) else jnp.copy(leaf)

    def traits(self, leaf: Any, options: LeafOptions) -> Traits:
        if _is_tracer(leaf) or not leaf.committed:
            return Traits("dense")
        return Traits("dense", ",".join(sorted(map(str, leaf.devices()))))

    def concat(self, pieces: Sequence[Any], options: LeafOptions, dtypes: Dtypes) -> Any:
        axis = options.axis
        if self._is_faster_on_host(pieces) and all(map(_is_host_data, pieces)):
            return self._beside(NUMPY.concat(list(map(np.asarray, pieces)), options, {}), pieces)
        pieces = _sharded_alike(pieces)
        if options.stack:
            pieces = [_stack(group, axis) for group in batched(pieces, _GROUP, strict=False)]
        elif len(pieces) == 1:
            pieces = [self.copy(pieces[0])]
        while len(pieces) > 1:
            groups = batched(pieces, _GROUP, strict=False)
            pieces = [jax.lax.concatenate(group, axis) for group in groups]
        (joined,) = pieces
        # Through NumPy a weak type is lost, so it is on every path.
        is_weak = jax.typeof(joined).weak_type
        return jax.lax.convert_element_type(joined, joined.dtype) if is_weak else joined

    def _is_faster_on_host(self, pieces: Sequence[Any]) -> bool:
        if len(pieces) <= _FEW or len(pieces) > _GROUP:
            return len(pieces) > _FEW
        nbytes = pieces[0].nbytes
        return not (nbytes >= _LARGE_PIECE_BYTES and nbytes * len(pieces) < _MOST_NATIVE_BYTES)

    def _beside(self, array: Any, pieces: Iterable[Any]) -> Any:
        """Our own NumPy array as a JAX array, committed to a device only if a piece is."""
        committed = next((piece for piece in pieces if piece.committed), None)
        return jax.device_put(array, None if committed is None else committed.sharding)

    def to_device(self, leaf: Any, device: Any) -> Any:
        if isinstance(device, NamedSharding) and not leaf.ndim:
            device = NamedSharding(device.mesh, PartitionSpec())
        elif not isinstance(device, (jax.Device, jax.sharding.Sharding)):
            platform, _, number = str(device).partition(":")
            try:
                device = jax.local_devices(backend=platform)[int(number or 0)]
            except RuntimeError, IndexError:
                problem = f"is a JAX array, and JAX has no device {device}"
                raise Fault(problem, "Pass one of jax.devices(), or a sharding.") from None
        try:
            return jax.device_put(leaf, device)
        except ValueError as error:
            remedy = "Make the rows divide evenly: drop_last=True, or map_batches' pad_last=True."
            raise Fault(
                f"has shape {leaf.shape}, which the sharding does not fit", remedy
            ) from error

    def encode(self, leaf: Any) -> Any:
        return {"key": jax.random.key_data(leaf), "impl": str(jax.random.key_impl(leaf))}

    def row_values(self, leaf: Any, axis: Any) -> RowValues:
        if isinstance(leaf.dtype, np.dtype):
            return super().row_values(leaf, axis)
        return super().row_values(jax.random.key_data(leaf), axis % max(leaf.ndim, 1))

    def decode(self, parts: Any) -> Any:
        return jax.random.wrap_key_data(parts["key"], impl=parts["impl"])

    def try_concat(self, pieces: Sequence[Any], options: LeafOptions) -> Any:
        first = pieces[0]
        if not (self._is_faster_on_host(pieces) and _is_host_data(first)):
            return None
        cls, sharding, dtype = type(first), first.sharding, first.dtype
        for piece in pieces:
            if type(piece) is not cls or piece.sharding != sharding or piece.dtype != dtype:
                return None
        joined = NUMPY.try_concat(list(map(np.asarray, pieces)), options)
        return None if joined is None else self._beside(joined, pieces)

    def reader(self, leaf: Any, axis: int, request: ReadRequest) -> Reader:
        return _JaxReader(self, leaf, axis % leaf.ndim, request)

    def unstack(self, leaf: Any, axis: int) -> Iterable[Any]:
        axis %= leaf.ndim
        count = leaf.shape[axis]
        size = max(min(_GROUP, count), 1)
        groups = np.resize(np.arange(count), (-(-count // size), size))  # the last is filled up
        return islice(chain.from_iterable(_take_each(leaf, rows, axis) for rows in groups), count)

    def is_traced(self, array: Any) -> bool:
        return _is_tracer(array)

    def split(self, array: Any, edges: Sequence[int], axis: int = 0) -> list[Any]:
        if _is_tracer(array) or not isinstance(array.dtype, np.dtype):
            return super().split(array, edges, axis)
        parts = NUMPY.split(np.asarray(array), edges, axis)
        return jax.device_put(parts, array.sharding if array.committed else None)  # type: ignore[no-any-return]

    def dtype_named(self, name: str, like: Any) -> Any:
        dtype = jnp.dtype(name)
        return dtype if jax.dtypes.canonicalize_dtype(dtype) == dtype else None

    def astype(self, array: Any, dtype: Any) -> Any:
        return array.astype(dtype) if array.size else jnp.zeros(array.shape, dtype)

    def full(self, shape: Shape, fill: Any, like: Any) -> Any:
        return jnp.full(shape, fill, like.dtype)

    def to_numpy(self, array: Any) -> Any:
        if _is_tracer(array) or not isinstance(array.dtype, np.dtype):
            state = "traced" if _is_tracer(array) else "a random key"
            raise Fault(f"is {state}, which only JAX can hold", "Keep it in JAX.")
        return np.asarray(array)

    def from_numpy(self, array: Any, like: Any = None) -> Any:
        require_numbers(array, "JAX")
        dtype = jax.dtypes.canonicalize_dtype(array.dtype.newbyteorder("="))
        with np.errstate(over="ignore"):
            own = np.array(array, dtype)  # a copy: JAX relies on memory that never changes
        if own.itemsize < array.itemsize and not np.array_equal(own, array, equal_nan=True):
            remedy = f"Cast it to {dtype} first, as with astype, or set jax_enable_x64. In "
            remedy += 'iter_batches, you can also pass to="numpy" and cast each batch.'
            raise Fault(f"has {array.dtype} values that would change in JAX's {dtype}", remedy)
        return jax.device_put(own)

    def to_host(self, array: Any, force: bool = False) -> Host | None:
        if _is_host_data(array):
            layout = Layout(place=array.sharding) if array.committed else PLAIN_LAYOUT
        elif force and not _is_tracer(array) and isinstance(array.dtype, np.dtype):
            layout = PLAIN_LAYOUT
        else:
            return None
        return as_bits(np.asarray(array)), array.dtype, layout

    def from_host(self, values: Any, dtype: Any, layout: Layout) -> Any:
        if dtype is None:
            raise Fault(f"has dtype {values.dtype}, which JAX lacks here", "Set jax_enable_x64.")
        place = layout.place
        if place is None and jax.default_backend() != "cpu":
            place = jax.local_devices(backend="cpu")[0]
        return jax.device_put(np.asarray(values).view(dtype), place)


_stack = jax.jit(jnp.stack, static_argnums=1)


class _JaxReader(ArrayReader):
    batches_per_block = _GROUP

    def __init__(self, backend: Backend, leaf: Any, axis: int, request: ReadRequest) -> None:
        super().__init__(backend, leaf, axis, request)
        self.row_bytes = leaf.nbytes // max(leaf.shape[axis], 1)
        self._group = 0

    def _rows(self, start: int, stop: int) -> Any:
        return np.arange(start, stop) if self.order is None else self.order[start:stop]

    def read(self, start: int, stop: int) -> Any:
        return _take(self.leaf, self._rows(start, stop), self.axis)

    def batches(self, edges: range) -> Iterable[Any]:
        count = len(edges) - 1
        if count == 1:
            return [self.read(*edges)]
        self._group = max(self._group, count)  # a shorter block is filled up, not compiled anew
        rows = self._rows(edges[0], edges[-1])
        rows = rows if count == self._group else np.resize(rows, self._group * edges.step)
        return _take_each(self.leaf, rows.reshape(self._group, -1), self.axis)[:count]  # type: ignore[no-any-return]


class _Sparse(Refused):
    has_devices = is_stored_as_container = True

    def to_device(self, leaf: Any, device: Any) -> Any:
        return jax.tree.map(partial(BACKEND.to_device, device=device), leaf)


BACKEND = Jax("jax")
SPARSE = _Sparse("jax", "Call todense() on it first, or pass whole=[<path>].")


def thread_settings() -> Callable[[ExitStack], None]:
    """What gives another thread this one's precision and default device, until the stack ends."""
    settings: Any = jax.enable_x64, jax.default_device, jax.default_matmul_precision
    values = [setting.value for setting in settings]

    def enter(stack: ExitStack) -> None:
        for setting, value in zip(settings, values):
            stack.enter_context(setting(value))

    return enter


def is_compiling() -> bool:
    """Whether Python's code runs once for many calls, as inside jit or scan but not grad."""
    trace = jax.extend.core.find_top_trace(())
    with jax.core.eval_context():
        if jax.extend.core.find_top_trace(()) is trace:
            return False  # without a computation, which would start JAX's devices
    return _is_tracer(jax.jit(lambda: 0)())
