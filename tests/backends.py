"""The array libraries under test, and a comparison that does not use treecat."""

import dataclasses
import importlib
import mmap
from collections import UserList, deque
from collections.abc import Mapping
from contextlib import contextmanager
from types import SimpleNamespace

import array_api_compat
import numpy as np
import pytest

import treecat

NUMBERS = ("bool", "uint8", "int16", "int32", "float32", "complex64")


@dataclasses.dataclass(frozen=True)
class Backend:
    name: str
    module: str
    dtypes: tuple
    is_writable: bool = True

    def __call__(self, values, dtype=None):
        """A new array of this library."""
        values = np.array(values, dtype)
        library = importlib.import_module(self.module)
        if self.module == "torch":
            return library.from_numpy(values).to("cuda" if self.name == "cuda" else "cpu")
        return library.asarray(values)

    def arange(self, *shape, dtype="int32", start=0):
        return self(np.arange(start, start + np.prod(shape, dtype=int)).reshape(shape), dtype)


WIDE = (*NUMBERS, "int64", "float64")
BACKENDS = {
    backend.name: backend
    for backend in [
        Backend("numpy", "numpy", (*WIDE, "float16", "uint64", "U3", "M8[s]", "object")),
        Backend("torch", "torch", (*WIDE, "float16", "uint16")),
        Backend("cuda", "torch", (*WIDE, "float16")),
        Backend("jax", "jax.numpy", (*NUMBERS, "float16"), is_writable=False),
        Backend("strict", "array_api_strict", WIDE),
        Backend("dask", "dask.array", WIDE, is_writable=False),
    ]
}


def is_array(value):
    return array_api_compat.is_array_api_obj(value) and not isinstance(value, np.generic)


def values_of(array):
    if array_api_compat.is_torch_array(array):
        array = array.detach().cpu().to_dense().resolve_conj()
        return (array.float() if "bfloat" in str(array.dtype) else array).clone().numpy()
    if type(array).__module__.startswith("array_api_strict"):
        return np.from_dlpack(array)
    return np.asarray(array)


def assert_same(found, expected, at="tree"):
    """Equal in container types, key order, library, dtype, device and values."""
    types = [np.ndarray if type(x) is np.memmap else type(x) for x in (found, expected)]
    assert types[0] is types[1], at
    if is_array(expected):
        assert (found.dtype, tuple(found.shape)) == (expected.dtype, tuple(expected.shape)), at
        if not array_api_compat.is_dask_array(found):
            assert array_api_compat.device(found) == array_api_compat.device(expected), at
        np.testing.assert_array_equal(values_of(found), values_of(expected), at)
    elif isinstance(expected, Mapping):
        assert list(found) == list(expected), at
        for key in expected:
            assert_same(found[key], expected[key], f"{at}[{key!r}]")
    elif isinstance(expected, (list, tuple, deque, UserList)):
        assert len(found) == len(expected), at
        for position, pair in enumerate(zip(found, expected)):
            assert_same(*pair, f"{at}[{position}]")
    elif dataclasses.is_dataclass(expected):
        for field in dataclasses.fields(expected):
            assert_same(getattr(found, field.name), getattr(expected, field.name), at)
    elif isinstance(expected, SimpleNamespace) or hasattr(expected, "tree_flatten"):
        assert_same(vars(found), vars(expected), at)
    else:
        assert found == expected, at


def collected(items, *args, **options):
    collector = treecat.Collector(*args, **options)
    for item in items:
        collector.add(item)
    return collector.result()


def streamed(items, *args, **options):
    return treecat.cat(iter(items), *args, **options)


every_way = pytest.mark.parametrize("cat", [treecat.cat, streamed, collected])


def refusal(function, *args, **options):
    with pytest.raises(treecat.TreeError) as caught:
        function(*args, **options)
    assert len(str(caught.value)) < 500
    return caught.value


# Low enough that the paths for large data get small input.
LIMITS = {
    "treecat._storage.buffer.HEAP_BYTES": 40,
    "treecat._storage.buffer.WRITE_BYTES": 16,
    "treecat._join.runs.SLAB_BYTES": 24,
    "treecat._join.runs.MAPPED_BYTES": 2 * mmap.PAGESIZE,
    "treecat._join.reordering.BLOCK_BYTES": 50,
    "treecat._backends.threads.LARGE_BYTES": 64,
    "treecat._backends.chunked.PAGE_BYTES": 1,
    "treecat._backends.chunked.SLAB_BYTES": 100,
    "treecat._cut.loop.BLOCK_BYTES": 100,
    "treecat._cut.pad.BLOCK_ENTRIES": 400,
    "treecat._array.SLAB_BYTES": 60,
    "treecat._map.row_hashes.SLAB_BYTES": 60,
    "treecat._join.rows_in_files.LARGE_ROW_BYTES": 1,
    "treecat._cut.loop.SPARE_BYTES": 100,
    "treecat._cut.windows.WINDOW_BYTES": 1000,
    "treecat._memory.ALIGNED_BYTES": 16,
}


@contextmanager
def lowered_limits(are_lowered=True):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in LIMITS.items() if are_lowered else ():
            patch.setattr(name, value)
        yield
