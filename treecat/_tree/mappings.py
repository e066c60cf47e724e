"""Mappings other than the plain dicts, Hugging Face's ModelOutput and BatchEncoding included."""

from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from typing import Any

from .._errors import Attribute, Fault, other_keys
from .._leaves.encodings import Encodings
from .._leaves.registry import kind_of_type
from .._leaves.scalars import SCALAR
from .node import Node, require_same_static
from .records import instance_attributes


def _has_rows(value: Any) -> bool:
    return kind_of_type(type(value)) not in (None, SCALAR)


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

    handled: tuple[str, ...] = ()

    def __init__(self, first: Any, whole: bool) -> None:
        self.cls = type(first)
        self._entries = list(first)
        self._is_own_dict = getattr(first, "__dict__", None) is first
        attributes = self._attributes(first)
        self._stores = {name: type(v) for name, v in attributes.items() if _stores(v, first)}
        self._mirrors = [
            name for name, v in attributes.items() if name in first and first[name] is v
        ]
        self._is_assembled = bool(
            isinstance(first, dict) or self._stores or len(self._mirrors) == len(first) > 0
        )
        self._factory = first.default_factory if isinstance(first, defaultdict) else None
        others = self._other_attributes(first)
        self._arrays = [name for name, value in others.items() if _has_rows(value)]
        self._static = {name: v for name, v in others.items() if name not in self._arrays}
        self.keys = [Attribute(key) if key in self._mirrors else key for key in self._entries]
        self.keys = [*self.keys, *map(Attribute, self._arrays)]

    def _attributes(self, mapping: Any) -> dict[str, Any]:
        found = {} if self._is_own_dict else instance_attributes(mapping)
        return {name: value for name, value in found.items() if name not in self.handled}

    def _other_attributes(self, mapping: Any) -> dict[str, Any]:
        found = self._attributes(mapping) if self._is_assembled else {}
        return {n: v for n, v in found.items() if n not in self._stores and n not in self._mirrors}

    def open(self, container: Any) -> list[Any]:
        if len(container) != len(self._entries) or not all(k in container for k in self._entries):
            raise other_keys(container, self._entries)
        static = self._other_attributes(container)
        arrays = [static.pop(name, None) for name in self._arrays]
        require_same_static(static, self._static)
        return [container[key] for key in self._entries] + arrays

    def build(self, children: Sequence[Any]) -> Any:
        entries = dict(zip(self._entries, children))
        if not self._is_assembled:
            return self._construct(entries)
        base: Any = next(b for b in (OrderedDict, dict, object) if issubclass(self.cls, b))
        mapping = base.__new__(self.cls)
        if base is not object:
            for key, value in entries.items():
                base.__setitem__(mapping, key, value)
        attributes = self._static | {name: entries[name] for name in self._mirrors}
        attributes |= dict(zip(self._arrays, children[len(entries) :]))
        for name, store in self._stores.items():
            attributes[name] = store(entries) if store is OrderedDict else dict(entries)
        if self._is_own_dict:
            attributes["__dict__"] = mapping
        if self._factory is not None:
            attributes["default_factory"] = self._factory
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
        if list(mapping) != self._entries or not all(
            mapping[key] is value for key, value in entries.items() if _has_rows(value)
        ):
            raise fault
        return mapping


class BatchEncoding(AnyMapping):
    """Its Encoding objects are a last child, with the path and the options of the token ids."""

    handled: tuple[str, ...] = ("_encodings", "_n_sequences")

    def __init__(self, first: Any, whole: bool) -> None:
        super().__init__(first, whole)
        self._ids = "input_ids" if "input_ids" in first else next(iter(first), None)
        self.keys = [*self.keys, self._ids]

    def open(self, container: Any) -> list[Any]:
        shape: Any = getattr(container.get(self._ids), "shape", ())
        encodings = Encodings(container.encodings, shape[-1] if len(shape) else None)
        return [*super().open(container), encodings]

    def build(self, children: Sequence[Any]) -> Any:
        mapping = super().build(children[:-1])
        rows = mapping._encodings = children[-1].rows
        mapping._n_sequences = rows[0].n_sequences if rows else None
        return mapping
