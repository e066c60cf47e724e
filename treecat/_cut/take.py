"""`take`, `unstack` and `num_rows`."""

from collections.abc import Callable
from itertools import repeat
from typing import Any, TypeVar

from .._errors import Fault
from .._leaves.array import ArrayKind
from .._leaves.compiling import is_compiling
from .._leaves.kind import Kind, Selection
from .._leaves.registry import kind_of_type
from .._tree.lists import Lists, list_rule
from .index import as_array, require_in_range, row_numbers
from .measure import Measured

T = TypeVar("T")


def num_rows(tree: Any, dim: int = 0, *, lists: Lists = None) -> int:
    """The number of rows that all the leaves have. It is a TreeError if they disagree.

    Examples:
        >>> treecat.num_rows({"x": np.zeros((3, 8)), "names": ["a", "b", "c"], "split": "test"})
        3
    """
    try:
        return Measured(tree, list_rule(lists, dim)).rows
    except Fault as fault:
        raise fault.explain("count the rows of", "tree") from None


def take(tree: T, index: Any, dim: int = 0, *, lists: Lists = None) -> T:
    """The same rows of every leaf. Leaves without rows are passed on.

    Args:
        tree: The data.
        index: An int (drops the axis) or a slice, which give views where the library has them.
            Or integers or a boolean mask, in a list or any library's array, which give a copy.
            Negative numbers count from the end.
        dim: The axis along which arrays have their rows.
        lists: "rows" or "fields" to say how lists are read, or a dict by path.

    Raises:
        IndexError: If a row is out of range.

    Examples:
        >>> data = {"score": np.array([0.9, 0.2, 0.7]), "name": ["a", "b", "c"]}
        >>> treecat.take(data, data["score"] > 0.5)
        {'score': array([0.9, 0.7]), 'name': ['a', 'c']}
    """
    try:
        data = Measured(tree, list_rule(lists, dim))
        leaves = data.each(_cutter(index, data.rows, dim), _whole)
        return data.structure.build(leaves)  # type: ignore[no-any-return]
    except Fault as fault:
        raise fault.explain("cut", "tree") from None


def _whole(kind: Kind, leaf: Any) -> Any:
    return kind.whole(leaf)


def _cutter(index: Any, rows: int, dim: int) -> Callable[[Kind, Any], Any]:
    if type(index) is int:
        require_in_range(index, rows)
        return lambda kind, leaf: kind.row(leaf, index % rows, dim)
    if isinstance(index, slice):
        start, stop, step = index.indices(rows)
        is_empty = stop <= start if step > 0 else stop >= start
        part = slice(0, 0) if is_empty else slice(start, None if stop < 0 else stop, step)
        return lambda kind, leaf: kind.take(leaf, part, dim)
    source = kind_of_type(type(index))
    if is_compiling() or (isinstance(source, ArrayKind) and source.is_traced(index)):
        return lambda kind, leaf: kind.take_traced(leaf, index, dim)
    array = as_array(index, "index")
    if array.ndim == 0:
        if array.dtype.kind == "b":
            raise TypeError("The index is a single boolean. A mask has one for each row.")
        return _cutter(int(array), rows, dim)
    selection = Selection(row_numbers(array, rows, "index"))
    return lambda kind, leaf: kind.take(leaf, selection.beside(kind, leaf), dim)


def unstack(tree: Any, dim: int = 0, *, lists: Lists = None) -> list[Any]:
    """A list of the single rows, as views where the library has them. It undoes `stack`.

    Examples:
        >>> treecat.unstack({"box": np.array([[0, 1], [2, 3]]), "label": ["cat", "dog"]})
        [{'box': array([0, 1]), 'label': 'cat'}, {'box': array([2, 3]), 'label': 'dog'}]
    """
    try:
        data = Measured(tree, list_rule(lists, dim))
        columns = data.each(
            lambda kind, leaf: kind.unstack(leaf, dim),
            lambda kind, leaf: repeat(kind.whole(leaf), data.rows),
        )
        return list(data.structure.build_each(columns))
    except Fault as fault:
        raise fault.explain("unstack", "tree") from None
