"""Which kind of leaf a type is. A library is looked for only among the modules already loaded."""

import enum
import importlib
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from .._errors import Fault
from .array import ArrayKind
from .compiling import constant_when_compiled
from .encodings import ENCODINGS, Encodings
from .kind import Kind
from .scalars import IMMUTABLE, SCALAR
from .table import Refused, Registered

# A module, its classes, and the name of their kind: one in `_kinds`, or else our file for it.
_LIBRARIES = (
    ("numpy", ("ndarray",), "numpy"),
    ("torch", ("Tensor",), "torch"),
    ("torch", ("Size",), "scalar"),
    ("torch.nn.utils.rnn", ("PackedSequence",), "packed"),
    ("jax", ("Array",), "jax"),
    ("jax.core", ("Tracer",), "jax"),
    ("pandas", ("DataFrame", "Series", "Index"), "pandas"),
    ("pandas.api.extensions", ("ExtensionArray",), "pandas"),
    ("polars", ("DataFrame", "Series"), "polars"),
    ("polars", ("LazyFrame",), "lazy"),
    ("pyarrow", ("Table", "RecordBatch", "Array", "ChunkedArray"), "arrow"),
    ("scipy.sparse", ("sparray", "spmatrix"), "scipy"),
    ("tensordict", ("TensorDictBase",), "tensordict"),
)
_ARRAY_API_WITHOUT_NAMESPACE = (("dask.array", ("Array",)), ("cupy", ("ndarray",)))
_MOST_CACHED = 512  # classes made in a loop must not pile up

# Attributes, not keys: torch.compile freezes a dict at first sight, and would miss a later kind.
_kinds = SimpleNamespace(
    none=None,
    scalar=SCALAR,
    encodings=ENCODINGS,
    packed=Refused("torch", "Unpack it with pad_packed_sequence first."),
    lazy=Refused("polars", "Call collect() on it first."),
)
_claimed: dict[type, str] = {Encodings: "encodings"}
_cache: dict[type, str] = {}
edition = object()  # a new one after each registration


def derives_from(cls: type, module: str, names: tuple[str, ...]) -> bool:
    loaded = sys.modules.get(module)
    return loaded is not None and any(issubclass(cls, getattr(loaded, n, ())) for n in names)


def kind_of_type(cls: type) -> Kind | None:
    """None for a container, and for an object that is a scalar only if no rule opens it."""
    return getattr(_kinds, _cached_name(cls))  # type: ignore[no-any-return]


@constant_when_compiled  # or each new entry in the cache would cause another compilation
def _cached_name(cls: type) -> str:
    try:
        return _cache[cls]
    except KeyError:
        if len(_cache) >= _MOST_CACHED:
            _replace_cache()
    cache = _cache  # a registration on another thread replaces it, and this answer with it
    return cache.setdefault(cls, _recognise(cls))


def _replace_cache() -> None:
    global _cache, edition
    _cache = {}
    edition = object()


def _recognise(cls: type) -> str:
    """The name of the type's kind, which is then in `_kinds`."""
    for base in cls.__mro__:
        if base in _claimed and (_claimed[base] != "none" or base is cls):
            return _claimed[base]
    if cls in IMMUTABLE or issubclass(cls, (np.generic, enum.Enum)):
        return "scalar"
    for module, names, name in _LIBRARIES:
        if derives_from(cls, module, names):
            return load(name)
    if getattr(cls, "_is_tensorclass", False):
        return load("tensordict")
    if hasattr(cls, "__array_namespace__") or any(
        derives_from(cls, *entry) for entry in _ARRAY_API_WITHOUT_NAMESPACE
    ):
        library = cls.__module__.partition(".")[0]
        generic = importlib.import_module(".array_api", __package__).ArrayApi
        vars(_kinds).setdefault(f"array_api_{library}", generic(library))
        return f"array_api_{library}"
    return "none"


def load(name: str) -> str:
    if not hasattr(_kinds, name):
        setattr(_kinds, name, importlib.import_module(f".{name}", __package__).KIND)
    return name


def array_kind(library: str) -> ArrayKind:
    kind = getattr(_kinds, load(library))
    assert isinstance(kind, ArrayKind)
    return kind


def claim(cls: type, kind: Kind | None) -> None:
    """Overrides every rule. None leaves exactly this class to the container rules."""
    if cls.__module__ == "builtins" or cls.__module__ == "collections":
        raise TypeError(
            f"{cls.__name__} has a fixed meaning in treecat. Register a subclass of it."
        )
    name = "none" if kind is None else f"registered_{id(cls)}"
    setattr(_kinds, name, kind)
    _claimed[cls] = name
    _replace_cache()


def convert_array(array: Any, source: ArrayKind, target: ArrayKind, home: Any = None) -> Any:
    """The array in another library, with no value changed."""
    if source is target:
        return array
    try:
        return target.from_numpy(source.to_numpy(array), home)
    except (TypeError, BufferError) as error:
        problem = f"has dtype {source.dtype_name(array.dtype)}, which {target.library} cannot take"
        raise Fault(problem, "Cast it first.") from error


def register_leaf(
    cls: type,
    *,
    cat: Callable[[list[Any]], Any],
    take: Callable[[Any, Any], Any],
    length: Callable[[Any], int],
) -> None:
    """Teaches treecat a type that holds rows, such as a data set in a file.

    It applies to subclasses too, wins over every automatic rule, and may be called again.

    Args:
        cls: The type.
        cat: Joins a list of such objects.
        take: Gives the rows of an object for a slice, or a copy of them for a 1-d NumPy array of
            row numbers. These are in range and not negative, but may repeat and come in any order.
        length: Gives an object's number of rows.

    Examples:
        >>> class Words:
        ...     def __init__(self, words):
        ...         self.words = np.asarray(words)
        >>> treecat.register_leaf(
        ...     Words,
        ...     cat=lambda parts: Words(np.concatenate([part.words for part in parts])),
        ...     take=lambda obj, rows: Words(obj.words[rows]),
        ...     length=lambda obj: len(obj.words),
        ... )
        >>> treecat.take({"text": Words(["a", "b", "c"])}, [2, 0])["text"].words.tolist()
        ['c', 'a']
    """
    if not isinstance(cls, type) or not all(map(callable, (cat, take, length))):
        raise TypeError("register_leaf needs a class, and functions for cat, take and length.")
    claim(cls, Registered(cls, cat, take, length))
