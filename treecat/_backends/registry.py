"""Which backend a type has. A library is looked for only among the modules already loaded."""

import enum
import importlib
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from types import ModuleType, SimpleNamespace
from typing import Any, TypeGuard

import numpy as np

from .._array import ArrayBackend
from .._backend import Backend, RandomSource
from .._dtypes import dtype_name
from .._errors import Fault, brief
from .compiling import constant_when_compiled, is_compiling
from .python import IMMUTABLE, SCALAR, Refused, Registered

# A module, its classes, and their backend: a name in `_backends`, or else "file" or "file.NAME".
_LIBRARIES = (
    ("numpy", ("ndarray",), "numpy"),
    ("torch", ("Tensor",), "torch"),
    ("torch", ("Size",), "scalar"),
    ("torch.nn.utils.rnn", ("PackedSequence",), "packed"),
    ("jax", ("Array",), "jax"),
    ("jax.core", ("Tracer",), "jax"),
    ("jax.experimental.sparse", ("JAXSparse",), "jax.SPARSE"),
    ("pandas", ("DataFrame", "Series", "Index"), "pandas"),
    ("pandas.api.extensions", ("ExtensionArray",), "pandas"),
    ("polars", ("DataFrame", "Series"), "polars"),
    ("polars", ("LazyFrame",), "lazy"),
    ("pyarrow", ("Table", "RecordBatch", "Array", "ChunkedArray"), "arrow"),
    ("scipy.sparse", ("sparray", "spmatrix"), "scipy"),
    ("tensordict", ("TensorDictBase",), "tensordict"),
    ("dask.array", ("Array",), "dask"),
    ("xarray", ("DataArray", "Dataset"), "xarray"),
    ("h5py", ("Dataset",), "chunked.H5PY"),
    ("zarr", ("Array",), "chunked.ZARR"),
    ("datasets.arrow_dataset", ("Dataset", "Column"), "datasets"),
    (f"{__package__}.datasets", ("View",), "datasets"),
    (f"{__package__}.transformers", ("Encodings",), "transformers"),
)
_BY_LIBRARY = {
    **{name: name for name in ("numpy", "torch", "jax", "pandas", "polars", "scipy", "dask")},
    **{name: name for name in ("tensordict", "xarray")},
    "pyarrow": "arrow",
    "tokenizers": "transformers",
}
_MOST_CACHED = 512  # classes made in a loop must not pile up

# Attributes, not keys: torch.compile freezes a dict at first sight, and would miss a later backend.
_backends = SimpleNamespace(
    none=None,
    scalar=SCALAR,
    packed=Refused("torch", "Unpack it with pad_packed_sequence first."),
    lazy=Refused("polars", "Call collect() on it first."),
)
_claimed: dict[type, str] = {}


class _Cache(dict[type, Backend | None]):
    def __init__(self) -> None:
        self.names: dict[type, str] = {}

    def __missing__(self, cls: type) -> Backend | None:
        if len(self) >= _MOST_CACHED:
            _replace_cache()
        name = self.names[cls] = _recognise(cls)
        backend: Backend | None = self.setdefault(cls, getattr(_backends, name))
        return backend


_cache = _Cache()


def _replace_cache() -> None:
    global _cache
    _cache = _Cache()  # not cleared: another thread may be about to store an old answer


def derives_from(cls: type, module: str, names: tuple[str, ...]) -> bool:
    loaded = sys.modules.get(module)
    return loaded is not None and any(issubclass(cls, getattr(loaded, n, ())) for n in names)


def base_names(cls: type, package: str) -> set[str]:
    """The package's classes among the bases. Asking a lazy package for one could import torch."""
    return {base.__name__ for base in cls.__mro__ if base.__module__.partition(".")[0] == package}


def backend_for(cls: type) -> Backend | None:
    """None for a container, and for an object that is a scalar only if no rule opens it."""
    return getattr(_backends, _backend_name(cls))  # type: ignore[no-any-return]


def backends_for(values: Sequence[Any]) -> list[Any]:
    if is_compiling():
        return [backend_for(type(value)) for value in values]
    return [*map(_cache.__getitem__, map(type, values))]


@constant_when_compiled  # or each new entry in the cache would cause another compilation
def _backend_name(cls: type) -> str:
    cache = _cache
    cache[cls]
    return cache.names[cls]


def _recognise(cls: type) -> str:
    """The name of the type's backend, which is then in `_backends`."""
    for base in cls.__mro__:
        if base in _claimed and (_claimed[base] != "none" or base is cls):
            return _claimed[base]
    if cls in IMMUTABLE or issubclass(cls, (np.generic, enum.Enum)):
        return "scalar"
    for module, names, name in _LIBRARIES:
        if derives_from(cls, module, names):
            return _load(name)
    # is_tensorclass keeps each class that it is asked about alive.
    if hasattr(cls, "to_tensordict") and "tensordict" in sys.modules:
        if sys.modules["tensordict"].is_tensorclass(cls):
            return _load("tensordict")
    if _is_cache(cls):
        return _load("transformers.CACHE")
    if hasattr(cls, "__array_namespace__") or derives_from(cls, "cupy", ("ndarray",)):
        return _generic(cls.__module__.partition(".")[0])
    return "none"


def _is_cache(cls: type) -> bool:
    """One of transformers' caches, or a layer of one. They have no common base."""
    names = base_names(cls, "transformers")
    is_named_so = any(name.endswith(("Cache", "CacheLayerMixin")) for name in names)
    return is_named_so and not derives_from(cls, "torch.nn", ("Module",))


def _load(name: str) -> str:
    file, _, attribute = name.partition(".")
    name = name.replace(".", "_")
    if not hasattr(_backends, name):
        setattr(_backends, name, getattr(_file(file), attribute or "BACKEND"))
    return name


def _file(name: str) -> ModuleType:
    return importlib.import_module(f".{name}", __package__)


def _generic(library: str) -> str:
    vars(_backends).setdefault(f"generic_{library}", ArrayBackend(library, needs_example=True))
    return f"generic_{library}"


def backend_named(library: str) -> Any:
    """The backend whose `library` this is. Only a library that has a file here is imported."""
    if library in _BY_LIBRARY:
        return getattr(_backends, _load(_BY_LIBRARY[library]))
    if not hasattr(sys.modules.get(library), "asarray"):
        raise ImportError(f"The arrays are of the library {library!r}. Import it first.")
    return getattr(_backends, _generic(library))


def conversion_target(argument: str, library: Any) -> ArrayBackend:
    if not isinstance(library, str) or library not in ("numpy", "torch", "jax"):
        raise ValueError(f"{argument} must be 'numpy', 'torch' or 'jax', not {brief(library)}.")
    return backend_named(library)  # type: ignore[no-any-return]


def noun(value: Any) -> str:
    """Any value in a message, without its data."""
    backend = backend_for(type(value))
    return f"a {type(value).__name__}" if backend is None else backend.summary(value).noun


def convert_array(array: Any, source: ArrayBackend, target: ArrayBackend, like: Any = None) -> Any:
    """The array in another library, with no value changed."""
    if source.library == target.library:
        return array
    try:
        return target.from_numpy(source.to_numpy(array), like)
    except (TypeError, BufferError) as error:
        problem = f"has dtype {dtype_name(array.dtype)}, which {target.library} cannot take"
        raise Fault(problem, "Cast it first.") from error


def is_convertible(backend: Backend | None, leaf: Any) -> TypeGuard[ArrayBackend]:
    """Whether it is an array, and not one of text, dates or objects, which only NumPy holds."""
    if not isinstance(backend, ArrayBackend):
        return False
    dtype = leaf.dtype
    return not isinstance(dtype, np.dtype) or dtype.kind in "biufc" or dtype.isbuiltin == 2


# What libraries have besides leaves


def _loaded_torch() -> Any:
    return _file("torch") if "torch" in sys.modules else None


def _generator_files() -> dict[str, Any]:
    files = {"torch": _loaded_torch(), "numpy": _file("numpy"), "random": _file("python")}
    return {name: file for name, file in files.items() if file is not None}


def global_sources() -> dict[str, RandomSource]:
    """The global generator of each library that is loaded."""
    return {name: file.random_source() for name, file in _generator_files().items()}


def random_source(generator: Any) -> RandomSource | None:
    """None for what is no generator."""
    files = () if generator is None else _generator_files().values()
    return next(filter(None, (file.random_source(generator) for file in files)), None)


def holds_tensors(backend: Backend) -> bool:
    return backend.library in ("torch", "tensordict")


def shuffling_library(backends: Iterable[Backend]) -> str:
    """The one whose global generator orders a tree with these leaves."""
    return "torch" if any(map(holds_tensors, backends)) else "numpy"


def resolve_device(device: Any) -> Any:
    """For tensors: the device in a form that means the same on every thread."""
    return _file("torch").resolve_device(device)


def uploader(device: Any) -> Callable[[Any], Any] | None:
    """For tensors: how a prefetching thread may move them to a resolved device, if it may."""
    return _file("torch").uploader(device)  # type: ignore[no-any-return]


def is_jax_compiling() -> bool:
    return sys.modules.get("jax") is not None and bool(_file("jax").is_compiling())


def thread_settings() -> list[Callable[[ExitStack], None]]:
    """For each loaded library, what gives another thread this one's modes, until the stack ends."""
    return [_file(name).thread_settings() for name in ("torch", "jax") if sys.modules.get(name)]


def process_group() -> tuple[int, int]:
    """This process's rank, and the size of its world."""
    torch = _loaded_torch()
    return (0, 1) if torch is None else torch.process_group()


def collating_backend() -> ArrayBackend:
    return _file("torch").collating_backend()  # type: ignore[no-any-return]


# Registering


def claim(cls: type, backend: Backend | None) -> None:
    """Overrides every rule. None leaves exactly this class to the container rules."""
    if cls.__module__ == "builtins" or cls.__module__ == "collections":
        raise TypeError(
            f"{cls.__name__} has a fixed meaning in treecat. Register a subclass of it."
        )
    name = "none" if backend is None else f"registered_{id(cls)}"
    setattr(_backends, name, backend)
    _claimed[cls] = name
    _replace_cache()


def register_leaf(
    cls: type,
    *,
    cat: Callable[[list[Any]], Any],
    take: Callable[[Any, Any], Any],
    length: Callable[[Any], int],
) -> None:
    """Teaches treecat a type that holds rows, such as a reader of your own file format.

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
