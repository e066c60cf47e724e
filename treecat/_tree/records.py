"""Containers with fixed fields. They are rebuilt without running any of their class's code."""

import copy
import dataclasses
from collections.abc import Iterable, Sequence
from functools import cached_property
from types import MemberDescriptorType
from typing import Any

from .._errors import Attribute, other_keys
from .._leaves.compiling import constant_when_compiled
from .node import Node, require_length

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

    Attributes that are not declared were derived from one batch, so they are dropped unless the
    rows stay as they are (`whole`).
    """

    def __init__(self, first: Any, whole: bool) -> None:
        self.cls = type(first)
        self.whole = whole
        self.names = list(self._fields(first))
        self.keys = [Attribute(name) for name in self.names]

    def declared(self, record: Any) -> Iterable[str]:
        return list(record.__dict__)

    def _fields(self, record: Any) -> dict[str, Any]:
        fields = {name: getattr(record, name, _UNSET) for name in self.declared(record)}
        fields = {name: value for name, value in fields.items() if value is not _UNSET}
        return fields | instance_attributes(record) if self.whole else fields

    def open(self, container: Any) -> Sequence[Any]:
        fields = self._fields(container)
        if len(fields) != len(self.names) or not all(name in fields for name in self.names):
            raise other_keys(fields, self.names, "field")
        return [fields[name] for name in self.names]

    def blank(self) -> Any:
        return self.cls.__new__(self.cls)  # type: ignore[call-overload]

    def build(self, children: Sequence[Any]) -> Any:
        record = self.blank()
        for name, child in zip(self.names, children, strict=True):
            object.__setattr__(record, name, child)
        return record


class Dataclass(Record):
    def __init__(self, first: Any, whole: bool) -> None:
        self._declared = self._field_names(first)
        super().__init__(first, whole)

    def _field_names(self, record: Any) -> list[str]:
        return [field.name for field in dataclasses.fields(record)]

    def declared(self, record: Any) -> Iterable[str]:
        return self._declared

    def blank(self) -> Any:
        return object.__new__(self.cls)


class Attrs(Dataclass):
    def _field_names(self, record: Any) -> list[str]:
        return [field.name for field in record.__attrs_attrs__]

    def blank(self) -> Any:
        record = super().blank()
        if hasattr(self.cls, "_attrs_cached_hash"):
            object.__setattr__(record, "_attrs_cached_hash", None)
        return record


class Pydantic(Record):
    def __init__(self, first: Any, whole: bool) -> None:
        super().__init__(first, False)
        self._given = set(first.model_fields_set)
        self._private = first.__pydantic_private__ if whole else None

    def declared(self, record: Any) -> Iterable[str]:
        return [*type(record).model_fields, *(record.model_extra or ())]

    def _private_defaults(self) -> dict[str, Any]:
        return {
            name: made() if (made := private.default_factory) else copy.deepcopy(private.default)
            for name, private in self.cls.__private_attributes__.items()  # type: ignore[attr-defined]
            if private.default_factory or type(private.default).__name__ != "PydanticUndefinedType"
        }

    def build(self, children: Sequence[Any]) -> Any:
        cls: Any = self.cls
        values = dict(zip(self.names, children, strict=True))
        extra = {name: values.pop(name) for name in self.names if name not in cls.model_fields}
        model = self.blank()
        model.__setstate__(
            {
                "__dict__": values,
                "__pydantic_fields_set__": set(self._given),
                "__pydantic_extra__": extra if cls.model_config.get("extra") == "allow" else None,
                "__pydantic_private__": dict(self._private or self._private_defaults()) or None,
            }
        )
        return model


class Tuple(Node):
    """A tuple of any class: a namedtuple, one of torch's return types, or another subclass."""

    def __init__(self, first: Any, whole: bool) -> None:
        cls = self.cls = type(first)
        self._is_structseq = hasattr(cls, "n_sequence_fields")
        names = getattr(cls, "__match_args__" if self._is_structseq else "_fields", ())
        named = len(names) == len(first)
        self.keys = [Attribute(name) for name in names] if named else range(len(first))

    def open(self, container: Any) -> Sequence[Any]:
        return require_length(container, len(self.keys))

    def build(self, children: Sequence[Any]) -> Any:
        if self._is_structseq or self.cls is tuple:
            return self.cls(children)
        return tuple.__new__(self.cls, children)


class Fields(Node):
    """A list whose entries are fields, like a tuple's."""

    def __init__(self, first: Any) -> None:
        self.cls = type(first)
        self.keys = range(len(first))

    def open(self, container: Any) -> Sequence[Any]:
        remedy = 'The list was read as fields. If its entries are rows, pass lists="rows".'
        return require_length(container, len(self.keys), remedy)

    def build(self, children: Sequence[Any]) -> Any:
        return self.cls(children)
