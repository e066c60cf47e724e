"""Trees as JSON, with the bytes of their arrays and tables kept beside it.

None, booleans, numbers, text and lists stand for themselves. Any other value is an object with one
key, which names its form. docs/formats.md lists them.
"""

import base64
import datetime
import decimal
import enum
import pathlib
import pickle
import uuid
from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from .._array import ArrayBackend, Host
from .._backend import Backend, Encoded
from .._backends.registry import backend_for
from .._dtypes import dtype_name, is_numeric
from .._errors import Fault
from .._tree.node import Node, Root
from .._tree.plain import Plain
from .._tree.rules import rule_for
from .._tree.schema import open_container
from .._tree.structure import Structure
from .buffer import as_bytes

JSON_SCALARS = frozenset({type(None), bool, int, float, str})
FACTORIES = {cls.__name__: cls for cls in (list, dict, set, int, float, str)}
_ISO = (datetime.date, datetime.datetime, datetime.time)
# Classes whose instances can be made from their `str`.
FROM_TEXT: dict[str, Any] = {
    **{cls.__name__: cls.fromisoformat for cls in _ISO},
    **{cls.__name__: cls for cls in (complex, decimal.Decimal, uuid.UUID, pathlib.PurePosixPath)},
    "PosixPath": pathlib.Path,
    "WindowsPath": pathlib.Path,
}


class Done(NamedTuple):
    """A value that is encoded already."""

    json: Any


def class_name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


class Encoder:
    """A subclass says where bytes go."""

    def __init__(self) -> None:
        self.classes: dict[str, type] = {}  # all that were named, local ones too
        self.has_lost_values = False

    def put(self, data: Any, suffix: str, stem: str | None) -> Any:
        """Keeps bytes, and says where. `stem` names a file for those of a whole leaf."""
        raise NotImplementedError

    def put_array(self, values: Any, stem: str | None) -> Any:
        return self.put(as_bytes(values).data, "npy", None)

    def pickled(self, value: Any) -> bytes:
        return pickle.dumps(value, protocol=5)

    def structure(self, structure: Structure, leaves: Sequence[Any]) -> Any:
        """A tree from its encoded leaves, without building it."""
        node, children = structure.node, structure.children(leaves, self.structure)
        if isinstance(node, (Plain, Root)):
            return self.encode(node.build(list(map(Done, children))))
        return self._node(node, children)

    def _node(self, node: Node, children: Sequence[Any]) -> Any:
        if node.cls in (list, tuple):
            return list(children) if node.cls is list else {"tuple": list(children)}
        state = {name: self.encode(getattr(node, name)) for name in node.stored}
        described = {"class": self._class(node.cls), "rule": rule_for(node.cls), "state": state}
        return {"container": described | {"children": list(children)}}

    def _class(self, cls: type) -> str:
        self.classes[class_name(cls)] = cls
        return class_name(cls)

    def array(self, backend: Backend, host: Host, place: Any) -> Any:
        values, dtype, layout = host
        name = dtype_name(dtype)
        is_named = is_numeric(name) or not isinstance(dtype, np.dtype) or dtype != values.dtype
        described = {
            "library": backend.library,
            "dtype": name if is_named else None,
            "bits": self.encode(np.lib.format.dtype_to_descr(values.dtype)),
            "shape": list(values.shape),
            "at": place,
        }
        if layout.subclass is not None:
            cls, attributes = layout.subclass
            described["subclass"] = [self._class(cls), self.encode(dict(attributes))]
        return {"array": described}

    def encode(self, value: Any, stem: str | None = None) -> Any:
        cls = type(value)
        if cls in JSON_SCALARS or cls is Done:
            return value.json if cls is Done else value
        if cls is list:
            return (
                value if JSON_SCALARS.issuperset(map(type, value)) else [*map(self.encode, value)]
            )
        if cls in (dict, OrderedDict, defaultdict):
            return self._dict(value, stem)
        if cls is Encoded:
            return {"file": [value.suffix, self.put(value.data, value.suffix, stem)]}
        backend, rule = backend_for(cls), rule_for(cls)
        with suppress(Fault):  # such as for a tensor with a gradient
            if rule and (backend is None or backend.is_stored_as_container):
                node, children = open_container(value, rule, "map")
                if getattr(node, "static", None) is not value:  # as with JAX's register_static
                    return self._node(node, [*map(self.encode, children)])
            if backend is not None and backend.has_rows:
                if (encoded := self._leaf(backend, value, stem)) is not None:
                    return encoded
        return self._scalar(value) or self._object(value)

    def _dict(self, value: Any, stem: str | None) -> Any:
        if type(value) is dict and all(type(key) is str for key in value):
            return {
                "dict": {k: self.encode(v, stem if k == "file" else None) for k, v in value.items()}
            }
        pairs = [[self.encode(key), self.encode(entry)] for key, entry in value.items()]
        factory = self.encode(getattr(value, "default_factory", None))
        return {"items": {"class": type(value).__name__, "pairs": pairs, "factory": factory}}

    def _leaf(self, backend: Backend, leaf: Any, stem: str | None) -> Any:
        if isinstance(backend, ArrayBackend) and (host := backend.to_host(leaf, force=True)):
            return self.array(backend, host, self.put_array(host[0], stem))
        parts = backend.encode(leaf)
        if parts is NotImplemented:
            return None
        return {"leaf": [backend.library, self.encode(parts, stem)]}

    def _scalar(self, value: Any) -> Any:
        cls = type(value)
        if cls in (bytes, bytearray):
            return {cls.__name__: base64.b64encode(value).decode()}
        if cls in (set, frozenset):
            return {cls.__name__: sorted(map(self.encode, value), key=repr)}
        if cls is range:
            return {"range": [value.start, value.stop, value.step]}
        if cls is type and value in FACTORIES.values():
            return {"type": value.__name__}
        if isinstance(value, np.generic) and not value.dtype.hasobject:
            array = np.array(value)
            if array.dtype.isbuiltin != 2:
                descr = self.encode(np.lib.format.dtype_to_descr(array.dtype))
                return {"scalar": [descr, array.tobytes().hex()]}
        if isinstance(value, (enum.Enum, tuple)):  # such a tuple is a shape
            given = value.value if isinstance(value, enum.Enum) else list(value)
            return {"instance": [self._class(cls), self.encode(given)]}
        with suppress(KeyError, ValueError):
            again = FROM_TEXT[cls.__name__](str(value))
            if type(again) is cls and repr(again) == repr(value):
                return {"text": [cls.__name__, str(value)]}
        return None

    def _object(self, value: Any) -> Any:
        try:
            data = self.pickled(value)
        except Exception:  # pickling runs the object's own code, which may raise anything
            self.has_lost_values = True
            return {"lost": type(value).__name__}
        return {"pickle": [type(value).__name__, self.put(data, "pickle", None)]}
