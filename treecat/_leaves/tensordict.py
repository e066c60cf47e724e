"""TensorDicts and tensorclasses. Their own operations keep the batch size right."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import tensordict
import torch

from .._errors import Fault
from .array import along, axis_of, resized
from .kind import Join, RowNumbers, Summary
from .table import Schema, TableKind
from .torch import KIND as TORCH


class _Entry(NamedTuple):
    dtype: torch.dtype
    row_shape: tuple[int, ...]
    device: torch.device

    def __str__(self) -> str:
        return f"{TORCH.dtype_name(self.dtype)} (rows of shape {self.row_shape} on {self.device})"


def _tensors(leaf: Any) -> Iterable[tuple[Any, torch.Tensor]]:
    entries = leaf.items(include_nested=True, leaves_only=True)
    return [(key, value) for key, value in entries if isinstance(value, torch.Tensor)]


class TensorDict(TableKind):
    library = "tensordict"

    def summary(self, leaf: Any) -> Summary:
        return Summary(type(leaf).__name__, tuple(leaf.shape), str(leaf.device or ""), leaf.bytes())

    def length(self, leaf: Any, dim: int) -> int:
        if not leaf.batch_size:
            raise Fault("is a TensorDict with no batch size", "Set its batch_size.")
        return int(leaf.batch_size[axis_of(leaf.batch_size, dim)])

    def family(self, leaf: Any) -> object:
        return tensordict.TensorDict if isinstance(leaf, tensordict.TensorDictBase) else type(leaf)

    def device_name(self, leaf: Any) -> str | None:
        return next((str(tensor.device) for _, tensor in _tensors(leaf)), None)

    def to_device(self, leaf: Any, device: Any) -> Any:
        return leaf.to(device)

    def copy(self, leaf: Any) -> Any:
        return leaf.clone()

    def can_prefetch(self, leaf: Any) -> bool:
        return all(TORCH.can_prefetch(tensor) for _, tensor in _tensors(leaf))

    def index(self, rows: RowNumbers, leaf: Any) -> Any:
        return torch.from_numpy(rows)

    def take(self, leaf: Any, index: Any, dim: int) -> Any:
        axis = dim % leaf.ndim
        if isinstance(index, slice) and (index.step or 1) < 0:
            index = torch.tensor(range(leaf.shape[axis])[index], dtype=torch.int64)
        rows = leaf[along(axis, index)[:-1]]
        shares_rows = isinstance(leaf, tensordict.LazyStackedTensorDict)
        return rows.clone() if shares_rows and not isinstance(index, slice) else rows

    def row(self, leaf: Any, position: int, dim: int) -> Any:
        return leaf[along(dim % leaf.ndim, position)[:-1]]

    def schema(self, leaf: Any, dim: int) -> Schema:
        schema: dict[Hashable, Any] = dict.fromkeys(leaf.keys(include_nested=True), "not a tensor")
        for key, tensor in _tensors(leaf):
            shape = tuple(tensor.shape)
            row_shape = resized(shape, dim % leaf.ndim, -1) if leaf.ndim else shape
            schema[key] = _Entry(tensor.dtype, row_shape, tensor.device)
        return schema

    def common_dtype(self, found: Collection[Any]) -> Any:
        if "not a tensor" in found or len({entry[1:] for entry in found}) > 1:
            return None
        dtype = TORCH.common_dtype({entry.dtype for entry in found}, torch)
        return dtype and next(iter(found))._replace(dtype=dtype)

    def as_batch(self, sample: Any, join: Join) -> Any:
        return sample.unsqueeze(join.dim)

    def concat(self, pieces: Sequence[Any], schema: Schema, join: Join) -> Any:
        pieces = [piece for piece in pieces if piece.shape[join.dim]] or pieces[:1]
        joined = torch.cat([self._cast(piece, schema) for piece in pieces], join.dim)
        shares_rows = isinstance(joined, tensordict.LazyStackedTensorDict)
        return joined.clone() if shares_rows else joined

    def _cast(self, piece: Any, schema: Schema) -> Any:
        narrow = [(key, t) for key, t in _tensors(piece) if t.dtype != schema[key].dtype]
        piece = piece.clone(recurse=False) if narrow else piece
        for key, tensor in narrow:
            piece.set(key, tensor.to(schema[key].dtype))
        return piece


KIND = TensorDict()
