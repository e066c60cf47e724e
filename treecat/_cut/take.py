"""`take`, `unstack` and `num_rows`."""

from collections.abc import Iterable
from itertools import repeat
from typing import Any

from .._array import ArrayBackend
from .._backend import Backend, LeafOptions
from .._backends.compiling import is_compiling
from .._backends.python import ROWS, WHOLE
from .._backends.registry import backend_for, noun
from .._errors import Fault
from .._tree.leaves import copy_leaf, copy_values
from .._tree.options import Dim, Lists, Paths, options_for
from .index import as_array, require_in_range, row_numbers
from .labels import are_labels, labels_of, require_positions, require_same_labels
from .measure import Data, measure

_ALL = slice(None)


def _measure(tree: Any, dim: Dim, lists: Lists, whole: Paths) -> Data:
    options = options_for(dim, lists, whole)
    data = measure(tree, options)
    data.schema.require_paths_used(options)
    return data


def num_rows(tree: Any, dim: Dim = 0, *, lists: Lists = None, whole: Paths = None) -> int:
    """The number of rows that all the leaves have. It is a TreeError if they disagree.

    Examples:
        >>> treecat.num_rows({"x": np.zeros((3, 8)), "names": ["a", "b", "c"], "split": "test"})
        3
    """
    try:
        return _measure(tree, dim, lists, whole).rows
    except Fault as fault:
        raise fault.explain("count the rows of", "tree") from None


def take[T](tree: T, index: Any, dim: Dim = 0, *, lists: Lists = None, whole: Paths = None) -> T:
    """The same rows of every leaf. Leaves without rows are passed on.

    Args:
        tree: The data.
        index: An int (drops the axis) or a slice, which give views where the library has them.
            Or integers or a boolean mask, in a list or any library's array, which give a copy.
            Negative numbers count from the end.
        dim: The axis along which arrays have their rows, or a dict by path.
        lists: "rows" or "fields" to say how lists are read, or a dict by path.
        whole: Paths whose values have no rows, and are passed on as they are.

    Raises:
        IndexError: If a row is out of range.

    Examples:
        >>> data = {"score": np.array([0.9, 0.2, 0.7]), "name": ["a", "b", "c"]}
        >>> treecat.take(data, data["score"] > 0.5)
        {'score': array([0.9, 0.7]), 'name': ['a', 'c']}
    """
    try:
        data = _measure(tree, dim, lists, whole)
        schema = data.schema
        _require_one_reading(index)
        if type(index) is not int and type(index) is not slice and _is_traced(index):
            cut = _take_traced
        else:
            index = _checked(index, data)
            cut = _view if isinstance(index, (int, slice)) else _copy
        by_leaf = (
            schema.backends,
            data.leaves,
            schema.options,
            data.lengths,
            [index] * len(data.leaves),
        )
        return schema.structure.build(schema.map(cut, *by_leaf))  # type: ignore[no-any-return]
    except Fault as fault:
        raise fault.explain("cut", "tree") from None


def _require_one_reading(index: Any) -> None:
    if type(index) is tuple:
        raise Fault(
            "is given a tuple as the index, which an array would read as one entry for each axis",
            "Pass a list of rows. Of what nonzero() or where() gives, pass the first entry.",
        )
    backend = backend_for(type(index))
    if isinstance(backend, ArrayBackend):
        backend.require_index(index)


def _is_traced(index: Any) -> bool:
    """Whether its values are unknown to Python, as inside a compiled function."""
    backend = backend_for(type(index))
    return is_compiling() or (isinstance(backend, ArrayBackend) and backend.is_traced(index))


def _checked(index: Any, data: Data) -> Any:
    """An int or a slice that is not negative, or an array of such row numbers."""
    rows = data.rows
    if type(index) is int:
        require_in_range(index, rows)
        return index % rows
    if isinstance(index, slice):
        start, stop, step = index.indices(rows)
        is_empty = stop <= start if step > 0 else stop >= start
        return slice(0, 0) if is_empty else slice(start, None if stop < 0 else stop, step)
    if are_labels(index):
        require_positions(index, labels_of(data))
    array = as_array(index, "index")
    if array.ndim == 0:
        if array.dtype.kind == "b":
            raise TypeError("The index is a single boolean. A mask has one for each row.")
        return _checked(int(array), data)
    numbers = row_numbers(array, rows, "index")
    if array.dtype.kind == "b":
        require_same_labels(index, data)
    return numbers


def _view(backend: Backend, leaf: Any, options: LeafOptions, length: int | None, index: Any) -> Any:
    return backend.take(leaf, _ALL if length is None else index, options.axis)


def _copy(backend: Backend, leaf: Any, options: LeafOptions, length: int | None, index: Any) -> Any:
    if length is not None:
        return backend.map_objects(backend.take(leaf, index, options.axis), copy_values)
    passed = backend.take(leaf, _ALL, options.axis)
    return passed if backend is WHOLE or backend.is_handle else copy_leaf(backend, passed)


def _take_traced(
    backend: Backend, leaf: Any, options: LeafOptions, length: int | None, index: Any
) -> Any:
    source = backend_for(type(index))
    is_listed = isinstance(index, list) and not any(isinstance(entry, bool) for entry in index)
    is_array = isinstance(backend, ArrayBackend) and backend.has_devices
    if (
        length is None
        or (backend is ROWS and is_listed)
        or (is_array and (source is backend or is_compiling()))
    ):
        return _copy(backend, leaf, options, length, index)
    remedy = "Inside a traced function, cut only that library's arrays."
    raise Fault(f"is {noun(leaf)}, which a traced index cannot cut", remedy)


def unstack(tree: Any, dim: Dim = 0, *, lists: Lists = None, whole: Paths = None) -> list[Any]:
    """A list of the single rows, as views where the library has them. It undoes `stack`.

    Examples:
        >>> treecat.unstack({"box": np.array([[0, 1], [2, 3]]), "label": ["cat", "dog"]})
        [{'box': array([0, 1]), 'label': 'cat'}, {'box': array([2, 3]), 'label': 'dog'}]
    """

    def rows(
        backend: Backend, leaf: Any, options: LeafOptions, length: int | None
    ) -> Iterable[Any]:
        if length is None:
            return repeat(backend.take(leaf, _ALL, options.axis), data.rows)
        return backend.unstack(leaf, options.axis)

    try:
        data = _measure(tree, dim, lists, whole)
        schema = data.schema
        columns = schema.map(rows, schema.backends, data.leaves, schema.options, data.lengths)
        return list(schema.structure.build_each(columns))
    except Fault as fault:
        raise fault.explain("unstack", "tree") from None
