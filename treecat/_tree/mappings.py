"""Mappings other than the plain dicts, Hugging Face's ModelOutput and BatchEncoding included."""

import builtins
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from .._backends.registry import backend_for
from .._backends.transformers import Encodings, sequence_count
from .._errors import Attribute, Fault, listing, other_keys
from .node import Node, Purpose, require_same_static
from .records import instance_attributes

FROZEN_DICTS: tuple[type, ...] = ()
if sys.version_info >= (3, 15):
    FROZEN_DICTS = (builtins.frozendict,)
_DICTS = (dict, *FROZEN_DICTS)
# How SciPy and AnnData store these. The arrays have no rows, even where they are equally long.
_NOT_COLUMNS = {
    ("data", "indices", "indptr"): "a sparse matrix",
    ("data", "row", "col", "shape"): "a sparse matrix",
    ("codes", "categories"): "a Categorical",
}


def _has_rows(value: Any) -> bool:
    backend = backend_for(type(value))
    return backend is not None and backend.has_rows


def _stores(value: Any, mapping: Any) -> bool:
    """Whether an attribute is the dict in which the mapping keeps its entries."""
    return (
        isinstance(value, dict)
        and len(value) == len(mapping)
        and all(key in value and value[key] is mapping[key] for key in mapping)
    )


class AnyMapping(Node):
    """A constructor may take anything and do anything, so the instance is put together instead.

    Each attribute is the store of the entries, a mirror of one entry, an array (a further child),
    or static. Only a mapping that keeps its entries some other way is built by calling its class.
    """

    stored = (
        *("entries", "is_assembled", "is_own_dict", "factory"),
        *("stores", "mirrors", "arrays", "static"),
    )

    def __init__(self, first: Any, purpose: Purpose) -> None:
        self.cls = type(first)
        self.entries = list(first)
        self.is_own_dict = getattr(first, "__dict__", None) is first
        attributes = self._attributes(first)
        self.stores = {  # whether each is an OrderedDict
            name: type(v) is OrderedDict for name, v in attributes.items() if _stores(v, first)
        }
        self.mirrors = [
            name for name, v in attributes.items() if name in first and first[name] is v
        ]
        self.is_assembled = bool(
            isinstance(first, _DICTS) or self.stores or len(self.mirrors) == len(first) > 0
        )
        self.factory = first.default_factory if isinstance(first, defaultdict) else None
        others = self._other_attributes(first)
        self.arrays = [name for name, value in others.items() if _has_rows(value)]
        self.static = {name: v for name, v in others.items() if name not in self.arrays}
        self.keys = [Attribute(key) if key in self.mirrors else key for key in self.entries]
        self.keys = [*self.keys, *map(Attribute, self.arrays)]

    def _attributes(self, mapping: Any) -> dict[str, Any]:
        return {} if self.is_own_dict else instance_attributes(mapping)

    def _other_attributes(self, mapping: Any) -> dict[str, Any]:
        found = self._attributes(mapping) if self.is_assembled else {}
        return {n: v for n, v in found.items() if n not in self.stores and n not in self.mirrors}

    def open(self, container: Any) -> list[Any]:
        if len(container) != len(self.entries) or not all(k in container for k in self.entries):
            raise other_keys(container, self.entries)
        static = self._other_attributes(container)
        arrays = [static.pop(name, None) for name in self.arrays]
        require_same_static(static, self.static)
        return [container[key] for key in self.entries] + arrays

    def build(self, children: Sequence[Any]) -> Any:
        entries = dict(zip(self.entries, children))
        if not self.is_assembled:
            return self._construct(entries)
        base: Any = next(b for b in (OrderedDict, *_DICTS, object) if issubclass(self.cls, b))
        is_frozen = base in FROZEN_DICTS
        mapping = base.__new__(self.cls, entries) if is_frozen else base.__new__(self.cls)
        if base is not object and not is_frozen:
            for key, value in entries.items():
                base.__setitem__(mapping, key, value)
        attributes = self.static | {name: entries[name] for name in self.mirrors}
        attributes |= dict(zip(self.arrays, children[len(entries) :]))
        for name, is_ordered in self.stores.items():
            attributes[name] = OrderedDict(entries) if is_ordered else dict(entries)
        if self.is_own_dict:
            attributes["__dict__"] = mapping
        if self.factory is not None:
            attributes["default_factory"] = self.factory
        for name, value in attributes.items():
            object.__setattr__(mapping, name, value)
        return mapping

    def _construct(self, entries: dict[Any, Any]) -> Any:
        problem = f"is a {self.cls.__name__}, which cannot be rebuilt from a dict of its entries"
        fault = Fault(problem, "Tell treecat how with register_node.")
        try:
            mapping = self.cls(entries)
        except TypeError as error:
            raise fault from error
        if list(mapping) != self.entries or not all(
            mapping[key] is value for key, value in entries.items() if _has_rows(value)
        ):
            raise fault
        return mapping


class BatchEncoding(AnyMapping):
    """Its Encoding objects are a last child, with the path and the options of the token ids."""

    def __init__(self, first: Any, purpose: Purpose) -> None:
        super().__init__(first, purpose)
        self._ids = "input_ids" if "input_ids" in first else next(iter(first), None)
        self.keys = [*self.keys, self._ids]

    def _attributes(self, mapping: Any) -> dict[str, Any]:
        own = _encoding_attributes(None)
        return {name: v for name, v in super()._attributes(mapping).items() if name not in own}

    def open(self, container: Any) -> list[Any]:
        shape: Any = getattr(container.get(self._ids), "shape", ())
        encodings = Encodings(container.encodings, shape[-1] if len(shape) else None)
        return [*super().open(container), encodings]

    def build(self, children: Sequence[Any]) -> Any:
        mapping = super().build(children[:-1])
        # With whole= at the path of the token ids, a join gives a list of them.
        vars(mapping).update(_encoding_attributes(getattr(children[-1], "rows", None)))
        return mapping


def _encoding_attributes(rows: Sequence[Any] | None) -> dict[str, Any]:
    """Where a BatchEncoding keeps these Encoding objects, as its own constructor shows."""
    cls = sys.modules["transformers"].BatchEncoding
    attributes: dict[str, Any] = vars(cls(encoding=rows, n_sequences=sequence_count(rows)))
    del attributes["data"]
    return attributes


class Group(Node):
    """A group in an HDF5 file or a Zarr store. It comes back as a dict."""

    stored = ("names",)

    def __init__(self, first: Any, purpose: Purpose) -> None:
        self.cls = type(first)
        self.keys = self.names = self._names(first)
        if purpose == "cut":
            for parts, what in _NOT_COLUMNS.items():
                if set(parts).issubset(self.names):
                    remedy = f"Read it as {what} first, or pass it on with whole=[<path>]."
                    raise Fault(f"holds {listing(parts)}, the parts of {what}", remedy)

    def _names(self, group: Any) -> list[str]:
        if not getattr(group, "id", True):
            raise Fault("is in an HDF5 file that is closed", "Keep the file open while reading it.")
        return list(group.keys()) if isinstance(group, Mapping) else sorted(group.keys())

    def open(self, container: Any) -> list[Any]:
        if set(names := self._names(container)) != set(self.names):
            raise other_keys(names, self.names)
        return [container[name] for name in self.names]

    def build(self, children: Sequence[Any]) -> Any:
        return dict(zip(self.names, children, strict=True))


class Archive(Group):
    """An open .npz file. Opening it reads its arrays."""

    def _names(self, group: Any) -> list[str]:
        if group.zip is None:
            raise Fault("is an .npz file that is closed", "Keep the file open while reading it.")
        return list(group)

    def open(self, container: Any) -> list[Any]:
        try:
            return super().open(container)
        except ValueError as error:
            problem = f"is an .npz file that NumPy cannot read ({error!s:.100})"
            remedy = "If it holds objects and you trust it, open it with allow_pickle=True."
            raise Fault(problem, remedy) from error
