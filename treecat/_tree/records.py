"""Containers with fixed fields. They are rebuilt without running any of their class's code."""

import dataclasses
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from functools import cached_property, lru_cache
from operator import is_
from types import MemberDescriptorType
from typing import Any

from .._backends.compiling import constant_when_compiled
from .._errors import Attribute, Path, other_keys
from .._private import private
from .node import Node, Purpose, require_length

_UNSET = object()


def instance_attributes(obj: Any) -> dict[str, Any]:
    """What is set on the object itself, in its dict or its slots, less what it has cached."""
    cls = type(obj)
    found = {
        name: value
        for name, value in getattr(obj, "__dict__", {}).items()
        if not isinstance(getattr(cls, name, None), cached_property)
    }
    slots = _slot_names(cls).split()
    return found | {name: getattr(obj, name) for name in slots if hasattr(obj, name)}


@constant_when_compiled
def _slot_names(cls: type) -> str:
    return " ".join(
        name
        for base in cls.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType) and not name.startswith("__")
    )


class Record(Node):
    """A SimpleNamespace, and the base of the classes that declare their fields.

    Attributes that are not declared were derived from one batch, so they are dropped when the rows
    change.
    """

    stored: tuple[str, ...] = ("names",)

    def __init__(self, first: Any, purpose: Purpose) -> None:
        self.cls = type(first)
        self._keeps_attributes = purpose == "map"
        self.names = list(self._fields(first))

    def paths(self) -> Sequence[Path]:
        return [(Attribute(name),) for name in self.names]

    def declared(self, record: Any) -> Iterable[str]:
        return list(record.__dict__)

    def _fields(self, record: Any) -> dict[str, Any]:
        fields = {
            name: value
            for name in self.declared(record)
            if (value := getattr(record, name, _UNSET)) is not _UNSET
        }
        return fields | instance_attributes(record) if self._keeps_attributes else fields

    def open(self, container: Any) -> Sequence[Any]:
        fields = self._fields(container)
        if list(fields) == self.names:
            return list(fields.values())
        if fields.keys() != set(self.names):
            raise other_keys(fields, self.names, "field")
        return [fields[name] for name in self.names]

    def blank(self) -> Any:
        return self.cls.__new__(self.cls)  # type: ignore[call-overload]

    def build(self, children: Sequence[Any]) -> Any:
        record = self.blank()
        for name, child in zip(self.names, children):
            object.__setattr__(record, name, child)
        return record


class Dataclass(Record):
    """A dataclass or an attrs class."""

    def __init__(self, first: Any, purpose: Purpose) -> None:
        self._declared = _field_names(type(first)).split()
        if purpose != "map" and all([hasattr(first, name) for name in self._declared]):  # noqa: C419
            self.cls, self.names, self._keeps_attributes = type(first), self._declared, False
        else:
            super().__init__(first, purpose)

    def declared(self, record: Any) -> Iterable[str]:
        return self._declared

    def open(self, container: Any) -> Sequence[Any]:
        try:
            if self.names is self._declared:
                return [getattr(container, name) for name in self.names]
        except AttributeError:
            pass  # a field is not set, and the general way names it
        return super().open(container)

    def columns(self, containers: Sequence[Any]) -> Iterable[Sequence[Any]]:
        try:
            if self.names is self._declared and set(map(type, containers)) == {self.cls}:
                return [[getattr(each, name) for each in containers] for name in self.names]
        except AttributeError:
            pass
        return super().columns(containers)

    def blank(self) -> Any:
        return object.__new__(self.cls)

    def build(self, children: Sequence[Any]) -> Any:
        record = super().build(children)
        if name := _hash_cache(self.cls):
            object.__setattr__(record, name, None)
        return record


@constant_when_compiled
def _hash_cache(cls: type) -> str:
    """The attribute in which the class's __hash__ keeps its result, if attrs made it so."""
    return _attrs_hash_cache(cls) if hasattr(cls, "__attrs_attrs__") else ""


@lru_cache(256)
def _attrs_hash_cache(cls: type) -> str:
    import attr
    import attrs

    declared = (attrs.inspect(base) for base in cls.__mro__ if "__attrs_attrs__" in vars(base))
    if any(each.hashability is each.Hashability.HASHABLE_CACHED for each in declared):
        return str(private(private(attr, "_make", "attrs"), "_HASH_CACHE_FIELD", "attrs"))
    return ""


@constant_when_compiled
def _field_names(cls: type) -> str:
    return _cached_field_names(cls)


@lru_cache(256)
def _cached_field_names(cls: Any) -> str:
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else cls.__attrs_attrs__
    return " ".join(field.name for field in fields)


class Pydantic(Record):
    stored = ("names", "given", "private")

    def __init__(self, first: Any, purpose: Purpose) -> None:
        super().__init__(first, "join")
        self.given = sorted(first.model_fields_set)
        self.private = first.__pydantic_private__ if purpose == "map" else None

    def declared(self, record: Any) -> Iterable[str]:
        return [*type(record).model_fields, *(record.model_extra or ())]

    def _private_defaults(self, values: dict[str, Any]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, declared in self.cls.__private_attributes__.items():  # type: ignore[attr-defined]
            # A factory that takes the data may not cope with a list where it knew one value.
            takes_data, data = declared.default_factory_takes_validated_data, values | found
            with suppress(Exception) if takes_data else nullcontext():
                default = declared.get_default(call_default_factory=True, validated_data=data)
                if default is not sys.modules["pydantic_core"].PydanticUndefined:
                    found[name] = default
        return found

    def build(self, children: Sequence[Any]) -> Any:
        cls: Any = self.cls
        values = dict(zip(self.names, children, strict=True))
        extra = {name: values.pop(name) for name in self.names if name not in cls.model_fields}
        hidden = dict(self.private or self._private_defaults(values))
        model = cls.__new__(cls)
        model.__setstate__(
            {
                "__dict__": values,
                "__pydantic_fields_set__": set(self.given),
                "__pydantic_extra__": extra if cls.model_config.get("extra") == "allow" else None,
                "__pydantic_private__": hidden if cls.__private_attributes__ else None,
            }
        )
        return model


class Tuple(Node):
    """A tuple of any class: a namedtuple, one of torch's return types, or another subclass."""

    _original: Any = None

    def __init__(self, first: Any, purpose: Purpose) -> None:
        cls = self.cls = type(first)
        names = getattr(
            cls, "__match_args__" if hasattr(cls, "n_sequence_fields") else "_fields", ()
        )
        named = len(names) == len(first)
        self.keys = [Attribute(name) for name in names] if named else range(len(first))
        if purpose == "map":  # it may have more than its entries, as a time.struct_time does
            self._original = first

    def open(self, container: Any) -> Sequence[Any]:
        remedy = ""
        if self.cls is tuple:
            remedy = 'If its entries are rows, pass lists={<path>: "rows"}.'
        return require_length(container, len(self.keys), remedy)

    def build(self, children: Sequence[Any]) -> Any:
        if self._original is not None and all(map(is_, children, self._original)):
            return self._original
        if self.cls is tuple or hasattr(self.cls, "n_sequence_fields"):
            return self.cls(children)
        return tuple.__new__(self.cls, children)


class Fields(Node):
    """A list whose entries are fields, like a tuple's."""

    check: Callable[[Any], None] | None = None  # holds later items to what the first showed

    def __init__(self, first: Any, purpose: Purpose) -> None:
        self.cls = type(first)
        self.keys = range(len(first))

    def open(self, container: Any) -> Sequence[Any]:
        require_length(container, len(self.keys), READ_AS_FIELDS)
        if self.check is not None:
            self.check(container)
        return container  # type: ignore[no-any-return]

    def build(self, children: Sequence[Any]) -> Any:
        return self.cls(children)


READ_AS_FIELDS = (
    'The list was read as fields. If its entries are rows, pass lists={<path>: "rows"}.'
)


class TensorDataset(Node):
    """torch's TensorDataset. Its rows are tuples, as its own indexing gives them."""

    _is_cut = False

    def __init__(self, first: Any, purpose: Purpose) -> None:
        self.cls = type(first)
        self.keys = range(len(first.tensors))
        self._is_cut = purpose == "cut"

    def open(self, container: Any) -> Sequence[Any]:
        return require_length(container.tensors, len(self.keys))

    def build(self, children: Sequence[Any]) -> Any:
        if self._is_cut:
            return tuple(children)
        dataset: Any = object.__new__(self.cls)
        dataset.tensors = tuple(children)
        return dataset
