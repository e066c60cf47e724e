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
import re
import uuid
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from .._array import ArrayBackend, Host
from .._backend import Backend, Encoded, RowNumbers
from .._backends.registry import backend_for
from .._dtypes import dtype_name, is_numeric
from .._errors import Fault
from .._tree.node import Node, Root
from .._tree.plain import Plain
from .._tree.rules import rule_for
from .._tree.schema import open_container
from .._tree.structure import Structure
from .buffer import as_bytes
from .values import value_parts

JSON_SCALARS = frozenset({type(None), bool, int, float, str})
FACTORIES = {cls.__name__: cls for cls in (list, dict, set, int, float, str)}
_SURROGATES = re.compile("[\ud800-\udbff][\udc00-\udfff]")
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


def container_key(container: Mapping[str, Any]) -> str:
    """Classes that are made as a program runs may share a name, as those of `itertuples` do."""
    return f"{container['class']} {container.get('fields', container['state'].get('names'))}"


def alike_hosts(rows: Sequence[Any]) -> list[Host] | None:
    """The bits of plain arrays that differ only in their length. None for any other rows."""
    backend = backend_for(type(rows[0]))
    if not isinstance(backend, ArrayBackend) or len(set(map(type, rows))) > 1:
        return None
    if not all(row.ndim for row in rows) or len({(x.dtype, x.shape[1:]) for x in rows}) > 1:
        return None
    hosts: list[Any] = []
    with suppress(Fault):  # such as for a tensor with a gradient
        hosts = [backend.to_host(row, force=True) for row in rows]
    return hosts if hosts and all(host and not host[2].subclass for host in hosts) else None


def _checked_parts(backend: Backend, leaf: Any) -> Any:
    """A leaf is stored as its parts only if they have been seen to give it back."""
    try:
        parts = backend.encode(leaf)
        if parts is not NotImplemented and backend.is_restored(leaf, backend.decode(parts)):
            return parts
    except MemoryError:
        raise
    except Exception:  # whatever its library objects to, the leaf has no such form
        pass
    return NotImplemented


class Encoder:
    """A subclass says where bytes go."""

    # False for the hashes of 0.2's jobs. They are never decoded, and must stay as they were.
    is_for_loading = True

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

    def lost(self, value: Any) -> Any:
        """For a value that cannot be stored."""
        self.has_lost_values = True
        return {"lost": type(value).__name__}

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
        described: dict[str, Any] = {
            "class": self._class(node.cls),
            "rule": rule_for(node.cls),
            "state": state,
        }
        if self.is_for_loading and issubclass(node.cls, tuple) and hasattr(node.cls, "_fields"):
            described["fields"] = list(node.cls._fields)
        self.classes[container_key(described)] = node.cls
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
        if cls is str and self._is_garbled([value]):
            return {"surrogates": value.encode(errors="surrogatepass").hex()}
        if cls in JSON_SCALARS or cls is Done:
            return value.json if cls is Done else value
        if cls is list:
            return self._list(value, stem)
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
                if (encoded := self.leaf(backend, value, stem)) is not None:
                    return encoded
        return self._scalar(value) or self._object(value)

    def _is_garbled(self, texts: Iterable[str]) -> bool:
        """Whether JSON might merge two lone surrogates into one character."""
        text = "".join(texts)
        return self.is_for_loading and not text.isascii() and bool(_SURROGATES.search(text))

    def _list(self, values: list[Any], stem: str | None) -> Any:
        types = set(map(type, values))
        if types <= JSON_SCALARS:
            texts = values if types == {str} else (x for x in values if type(x) is str)
            if str not in types or not self._is_garbled(texts):
                return values
        elif self.is_for_loading and len(types) == 1 < len(values):
            if (encoded := self._arrays(values, stem)) is not None:
                return encoded
        return [*map(self.encode, values)]

    def _arrays(self, arrays: list[Any], stem: str | None) -> Any:
        """Arrays that differ only in their length, as one. None for any others."""
        hosts = alike_hosts(arrays)
        if hosts is None:
            return None
        backend: Any = backend_for(type(arrays[0]))
        values = np.concatenate([host[0] for host in hosts], dtype=hosts[0][0].dtype)
        place = self.put_array(values, stem and f"{stem}.values")
        encoded = self.array(backend, (values, hosts[0][1], hosts[0][2]), place)
        return self.ragged(encoded, np.array([len(host[0]) for host in hosts]), 0, stem)

    def ragged(self, values: Any, lengths: RowNumbers, axis: int, stem: str | None) -> Any:
        """A list of arrays, from their encoded values. Each has its length along `axis`."""
        offsets = np.cumulative_sum(lengths, dtype=np.int64, include_initial=True)
        encoded = self.encode(offsets, stem and f"{stem}.offsets")
        return {"ragged": {"values": values, "offsets": encoded, "axis": axis}}

    def _dict(self, value: Any, stem: str | None) -> Any:
        has_text_keys = type(value) is dict and all(type(key) is str for key in value)
        if has_text_keys and not self._is_garbled(value):
            return {
                "dict": {k: self.encode(v, stem if k == "file" else None) for k, v in value.items()}
            }
        pairs = [[self.encode(key), self.encode(entry)] for key, entry in value.items()]
        factory = self.encode(getattr(value, "default_factory", None))
        return {"items": {"class": type(value).__name__, "pairs": pairs, "factory": factory}}

    def leaf(self, backend: Backend, leaf: Any, stem: str | None) -> Any:
        if isinstance(backend, ArrayBackend) and (host := backend.to_host(leaf, force=True)):
            return self.array(backend, host, self.put_array(host[0], stem))
        parts = _checked_parts(backend, leaf) if self.is_for_loading else backend.identity(leaf)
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
            # An array drops the NULs at the end of text.
            is_whole = not isinstance(value, (str, bytes)) or len(array[()]) == len(value)
            if array.dtype.isbuiltin != 2 and is_whole:
                descr = self.encode(np.lib.format.dtype_to_descr(array.dtype))
                return {"scalar": [descr, array.tobytes().hex()]}
        is_shape = isinstance(value, tuple) and not (
            self.is_for_loading and hasattr(cls, "_fields")
        )
        if is_shape or isinstance(value, enum.Enum):
            given = value.value if isinstance(value, enum.Enum) else list(value)
            return {"instance": [self._class(cls), self.encode(given)]}
        with suppress(KeyError, ValueError):
            again = FROM_TEXT[cls.__name__](str(value))
            if type(again) is cls and repr(again) == repr(value):
                return {"text": [cls.__name__, str(value)]}
        parts = value_parts(value) if self.is_for_loading else None
        return parts and {"value": self.encode(parts)}

    def _object(self, value: Any) -> Any:
        try:
            data = self.pickled(value)
        except Exception:  # pickling runs the object's own code, which may raise anything
            return self.lost(value)
        return {"pickle": [type(value).__name__, self.put(data, "pickle", None)]}
