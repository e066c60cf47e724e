"""A table whose batches are padded or converted is cut as a dict of its columns."""

from collections.abc import Sequence
from typing import Any

from .._backend import Backend
from .._errors import Fault, Path
from .._tree.options import Options
from .._tree.schema import Schema


def with_columns_apart(
    schema: Schema, leaves: Sequence[Any], options: Options, converts: bool, root: Path = ()
) -> Any:
    """The tree with such tables as dicts, and their numbers in arrays. None if it has none."""

    def apart(backend: Backend, leaf: Any, path: Path) -> Any:
        try:
            columns = backend.columns(leaf)
        except Fault:  # columns of one name make no dict, but the table is cut as well whole
            if converts:
                raise
            return None
        if columns is None:
            return backend.as_array(leaf) if converts else None
        is_covered = any(options.pad.at((*root, *path, name)) is not None for name in columns)
        is_padded = is_covered and any(map(backend.holds_lists, columns.values()))
        if backend.gives_trees and not converts:  # it has a format of its own
            return columns if is_padded else None
        if not (is_padded or converts):
            return None
        arrays = {name: backend.as_array(column, not converts) for name, column in columns.items()}
        arrays = {name: array for name, array in arrays.items() if array is not None}
        return columns | arrays if is_padded or arrays else None

    found = schema.map(apart, schema.backends, leaves, schema.paths())
    if all(each is None for each in found):
        return None
    return schema.structure.build([old if new is None else new for old, new in zip(leaves, found)])
