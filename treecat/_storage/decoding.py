"""The inverse of `encoding`. It imports nothing that the files name, and calls none of it."""

import base64
import enum
import pickle
import sys
from collections import OrderedDict, defaultdict, namedtuple
from collections.abc import Iterable, Mapping
from types import MappingProxyType, SimpleNamespace
from typing import Any

import numpy as np

from .._array import Layout
from .._backend import Encoded, Shape
from .._backends.registry import backend_for, backend_named
from .._errors import Attribute, Fault, brief
from .._tree.rules import NODES, rules_for
from .buffer import Bytes
from .encoding import FACTORIES, FROM_TEXT, JSON_SCALARS, class_name, container_key
from .values import value_of

# What a damaged description makes our code, or a library, raise.
DAMAGE = (
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    EOFError,
    RuntimeError,
    ArithmeticError,
)
_DICTS = {"dict": dict, "OrderedDict": OrderedDict}
_SIMPLE: dict[str, Any] = {
    "bytes": base64.b64decode,
    "bytearray": lambda text: bytearray(base64.b64decode(text)),
    "range": lambda numbers: range(*numbers),
    "surrogates": lambda text: bytes.fromhex(text).decode(errors="surrogatepass"),
    "type": FACTORIES.__getitem__,
    "text": lambda parts: FROM_TEXT[parts[0]](parts[1]),
}


class MissingClass(Fault):
    """Running the code that made the value may bring it."""


class StandIns(dict[str, type]):
    """As a decoder's classes: it fills them with plain ones for records that no import brings."""


class Decoder:
    """A subclass says where bytes come from."""

    def __init__(self, allow_pickle: bool, classes: Mapping[str, type]) -> None:
        self._allow_pickle = allow_pickle
        self._classes = classes

    def get(self, place: Any) -> Bytes:
        raise NotImplementedError

    def get_array(self, place: Any, dtype: np.dtype[Any], shape: Shape, writable: bool) -> Any:
        return self.get(place).view(dtype).reshape(shape)

    def decode(self, json: Any) -> Any:
        if type(json) is list:
            return (
                json
                if JSON_SCALARS.issuperset(map(type, json))
                else self._each(json, range(len(json)))
            )
        if type(json) is not dict:
            return json
        ((form, parts),) = json.items()
        if form in _SIMPLE:
            return _SIMPLE[form](parts)
        if form in ("tuple", "set", "frozenset"):
            return {"tuple": tuple, "set": set, "frozenset": frozenset}[form](self.decode(parts))
        return getattr(self, f"_decode_{form}")(parts)

    def _each(self, values: Iterable[Any], keys: Iterable[Any]) -> list[Any]:
        decoded = []
        for value, key in zip(values, keys, strict=True):
            try:
                decoded.append(self.decode(value))
            except Fault as fault:
                raise fault.under((key,)) from None
        return decoded

    def _find_class(self, name: str) -> Any:
        if name == class_name(MappingProxyType) or name in self._classes:
            return self._classes.get(name, MappingProxyType)
        module, _, qualified = name.partition(":")
        found: Any = sys.modules.get(module)
        for step in qualified.split("."):
            found = getattr(found, "__dict__", {}).get(step)  # getattr might import
        if found is None:
            remedy = "Import its module first. A class must be defined at a module's top level."
            raise MissingClass(f"is of the class {_shown(name)}, which is not loaded", remedy)
        if not isinstance(found, type):
            raise _wrong_class(name, "container")
        return found

    def _dtype(self, json: Any) -> np.dtype[Any]:
        dtype: np.dtype[Any] = np.lib.format.descr_to_dtype(self.decode(json))
        if dtype.hasobject:
            raise ValueError("bytes cannot hold objects")
        return dtype

    def _decode_dict(self, entries: Any) -> Any:
        return dict(zip(entries, self._each(entries.values(), entries)))

    def _decode_items(self, parts: Any) -> Any:
        keys = [self.decode(key) for key, _ in parts["pairs"]]
        pairs = zip(keys, self._each((value for _, value in parts["pairs"]), keys))
        if parts["class"] == "defaultdict":
            return defaultdict(self.decode(parts["factory"]), pairs)
        return _DICTS[parts["class"]](pairs)

    def _decode_container(self, parts: Any) -> Any:
        key = container_key(parts)
        try:
            cls: Any = self._classes.get(key) or self._find_class(parts["class"])
        except MissingClass:
            if not isinstance(self._classes, StandIns) or (cls := _stand_in(parts)) is None:
                raise
            self._classes[key] = cls
        if cls is SimpleNamespace:
            parts = parts | {"rule": "namespace"}
        if parts["rule"] not in rules_for(cls):  # the best one depends on what is registered
            raise _wrong_class(parts["class"], "container of the kind that was stored")
        node: Any = NODES[parts["rule"]].restored(cls, self._decode_dict(parts["state"]))
        names = [*map(Attribute, getattr(node, "names", ())), *getattr(node, "entries", ())]
        children = parts["children"]
        return node.build(self._each(children, [*names, *range(len(names), len(children))]))

    def _decode_array(self, parts: Any) -> Any:
        backend, bits = backend_named(parts["library"]), self._dtype(parts["bits"])
        layout = Layout()
        if "subclass" in parts:
            name, attributes = parts["subclass"]
            if backend_for(cls := self._find_class(name)) is not backend:
                raise _wrong_class(name, "array")
            layout = Layout(subclass=(cls, self.decode(attributes)))
        writable = not backend.has_read_only_arrays
        values = self.get_array(parts["at"], bits, tuple(parts["shape"]), writable)
        dtype = bits if parts["dtype"] is None else backend.dtype_named(parts["dtype"], None)
        return backend.from_host(values, dtype, layout)

    def _decode_leaf(self, parts: Any) -> Any:
        backend, decoded = backend_named(parts[0]), self.decode(parts[1])
        try:
            return backend.decode(decoded)
        except Exception as error:
            if isinstance(error, (ImportError, MemoryError)) or "file" not in decoded:
                raise
            # Each library has its own errors for a damaged file, which may have no hash.
            raise ValueError(f"{parts[0]} cannot read its part: {error}") from error

    def _decode_ragged(self, parts: Any) -> Any:
        values, offsets = self.decode(parts["values"]), self.decode(parts["offsets"])
        if offsets[0] or offsets[-1] != values.shape[0] or (np.diff(offsets) < 0).any():
            raise ValueError("the offsets do not fit the values")
        backend = backend_named(parts["values"]["array"]["library"])
        return backend.split(values, offsets.tolist(), parts["axis"])

    def _decode_value(self, parts: Any) -> Any:
        return value_of(*self.decode(parts))

    def _decode_file(self, parts: Any) -> Any:
        return Encoded(self.get(parts[1]).data, parts[0])

    def _decode_scalar(self, parts: Any) -> Any:
        return np.frombuffer(bytearray.fromhex(parts[1]), self._dtype(parts[0]))[0]

    def _decode_instance(self, parts: Any) -> Any:
        cls = self._find_class(parts[0])
        if not issubclass(cls, (enum.Enum, tuple)) or backend_for(cls) is None:
            raise _wrong_class(parts[0], "enumeration")
        return cls(self.decode(parts[1]))

    def _decode_pickle(self, parts: Any) -> Any:
        if not self._allow_pickle:
            remedy = (
                "Loading a pickle can run code. If you trust the files, pass allow_pickle=True."
            )
            raise Fault(f"is a pickled {_shown(parts[0])}", remedy)
        return pickle.loads(self.get(parts[1]).data)

    def _decode_lost(self, name: Any) -> Any:
        remedy = "np.load still opens the arrays. Leave such values out of the outputs."
        raise Fault(f"was a {_shown(name)}, which could not be stored", remedy)


def _stand_in(container: Any) -> type | None:
    module, _, name = container["class"].partition(":")
    if module not in sys.modules and "<locals>" not in name:
        return None
    if container["rule"] == "tuple" and "fields" in container:
        return namedtuple(name.rpartition(".")[2], container["fields"], rename=True)
    return SimpleNamespace if container["rule"] in ("dataclass", "pydantic") else None


def _shown(name: str) -> str:
    return name.replace(":", ".") if len(name) < 200 else brief(name)


def _wrong_class(name: str, expected: str) -> Fault:
    remedy = "If it was registered with treecat, register it before loading."
    return Fault(f"is of the class {_shown(name)}, which is no {expected}", remedy)
