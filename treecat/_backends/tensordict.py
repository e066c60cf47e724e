"""TensorDicts and tensorclasses. Their own operations keep the batch size right."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import tensordict
import torch

from .._array import along, axis_of, resized
from .._backend import (
    Backend,
    Dtypes,
    LeafOptions,
    Reader,
    ReadRequest,
    RowValues,
    SameInAllRows,
    Summary,
    Traits,
)
from .._dtypes import dtype_name
from .._errors import Fault
from .torch import BACKEND as TORCH


class _Entry(NamedTuple):
    dtype: torch.dtype
    row_shape: tuple[int, ...]
    device: torch.device

    def __str__(self) -> str:
        return f"{dtype_name(self.dtype)} (rows of shape {self.row_shape} on {self.device})"


def _tensors(leaf: Any) -> Iterable[tuple[Any, torch.Tensor]]:
    entries = leaf.items(include_nested=True, leaves_only=True)
    return [(key, value) for key, value in entries if isinstance(value, torch.Tensor)]


def _unshared(rows: Any) -> Any:
    """A lazy stack holds the very TensorDicts that it was made of."""
    return rows.clone() if isinstance(rows, tensordict.LazyStackedTensorDict) else rows


class TensorDict(Backend):
    library = "tensordict"
    stacks = has_devices = True

    def summary(self, leaf: Any) -> Summary:
        name, device = type(leaf).__name__, next((str(t.device) for _, t in _tensors(leaf)), "")
        return Summary(f"a {name}", name, tuple(leaf.shape), device, leaf.bytes())

    def length(self, leaf: Any, axis: int) -> int:
        if not leaf.batch_size:
            raise Fault("is a TensorDict with no batch size", "Set its batch_size.")
        return int(leaf.batch_size[axis_of(leaf.batch_size, axis)])

    def take(self, leaf: Any, index: Any, axis: int) -> Any:
        axis %= leaf.ndim
        if isinstance(index, slice) and (index.step or 1) < 0:
            index = range(leaf.shape[axis])[index]
        if isinstance(index, (int, slice)):
            return leaf[along(axis, index)[:-1]]
        index = torch.as_tensor(index, dtype=torch.int64, device="cpu")
        return _unshared(leaf[along(axis, index)[:-1]])

    def copy(self, leaf: Any) -> Any:
        return leaf.clone()

    def traits(self, leaf: Any, options: LeafOptions) -> Traits:
        dtypes: dict[Hashable, Any] = dict.fromkeys(leaf.keys(include_nested=True), "not a tensor")
        for key, tensor in _tensors(leaf):
            shape = tuple(tensor.shape)
            if leaf.ndim and not options.stack:
                shape = resized(shape, options.axis % leaf.ndim, -1)
            dtypes[key] = _Entry(tensor.dtype, shape, tensor.device)
        cls = tensordict.TensorDict if isinstance(leaf, tensordict.TensorDictBase) else type(leaf)
        return Traits(f"a {cls.__name__}", dtypes=dtypes)

    def common_dtype(self, found: Collection[Any], like: Any, exact_integers: bool = False) -> Any:
        if "not a tensor" in found or len({entry[1:] for entry in found}) > 1:
            return None
        dtype = TORCH.common_dtype({entry.dtype for entry in found}, None)
        return dtype and next(iter(found))._replace(dtype=dtype)

    def concat(self, pieces: Sequence[Any], options: LeafOptions, dtypes: Dtypes) -> Any:
        if options.stack:
            pieces = [piece.unsqueeze(options.axis) for piece in pieces]
        return _unshared(torch.cat([self._cast(piece, dtypes) for piece in pieces], options.axis))

    def _cast(self, piece: Any, dtypes: Dtypes) -> Any:
        narrow = [(key, t) for key, t in _tensors(piece) if t.dtype != dtypes[key].dtype]
        piece = piece.clone(recurse=False) if narrow else piece
        for key, tensor in narrow:
            piece.set(key, tensor.to(dtypes[key].dtype))
        return piece

    def to_device(self, leaf: Any, device: Any) -> Any:
        return leaf.to(device)

    def encode(self, leaf: Any) -> Any:
        parts = self.identity(leaf)
        if parts is NotImplemented:
            return parts
        return parts | {"names": list(leaf.names), "has_device": leaf.device is not None}

    def identity(self, leaf: Any) -> Any:
        if type(leaf) is not tensordict.TensorDict:
            return NotImplemented
        entries = dict(leaf.items())
        others = {key: value for key, value in entries.items() if tensordict.is_non_tensor(value)}
        entries |= {key: value.tolist() for key, value in others.items()}
        return {"entries": entries, "lists": list(others), "batch_size": tuple(leaf.batch_size)}

    def row_values(self, leaf: Any, axis: Any) -> RowValues:
        if not leaf.batch_size:
            return SameInAllRows(leaf.to_dict())
        rows, found = leaf.transpose(0, axis % leaf.ndim), {}
        for key in rows.keys():  # noqa: SIM118
            entry = rows.get(key)
            if tensordict.is_non_tensor(entry):
                found[key] = entry.tolist()
            else:
                found[key] = (TORCH if isinstance(entry, torch.Tensor) else self).row_values(
                    entry, 0
                )
        return found

    def decode(self, parts: Any) -> Any:
        device = "cpu" if parts.get("has_device") else None
        leaf = tensordict.TensorDict({}, parts["batch_size"], device, parts.get("names"))
        for key, value in parts["entries"].items():
            is_list = key in parts["lists"]
            leaf.set(key, _non_tensors(value, leaf.ndim) if is_list else value)
        return leaf

    def is_restored(self, leaf: Any, decoded: Any) -> bool:
        keys = [set(each.keys(include_nested=True)) for each in (leaf, decoded)]
        return keys[0] == keys[1] and (leaf.shape, leaf.names) == (decoded.shape, decoded.names)

    def reader(self, leaf: Any, axis: int, request: ReadRequest) -> Reader:
        reader = Reader(self, leaf, axis, request)
        reader.is_thread_safe = all(t.is_cpu and not t.requires_grad for _, t in _tensors(leaf))
        return reader


def _non_tensors(values: Any, depth: int) -> Any:
    if not depth:
        return tensordict.NonTensorData(values)
    return tensordict.NonTensorStack(*(_non_tensors(value, depth - 1) for value in values))


BACKEND = TensorDict()
