"""Writes a join's result to its directory."""

from collections.abc import Sequence
from typing import Any

from .._errors import Path
from .._storage.directory import Directory
from .._storage.manifest import ResultWriter, Written
from .._storage.npy import file_stem
from .._tree.schema import Schema
from .column import Column


def result_in_files(schema: Schema, columns: Sequence[Column], directory: Directory) -> Any:
    """The result, with its dense arrays mapped from their files."""
    writer = ResultWriter(directory)

    def write(position: int, path: Path, column: Column) -> Written:
        return column.write(writer, file_stem(position, path))

    try:
        leaves = schema.map(write, range(len(columns)), schema.paths(), columns)
        writer.publish(writer.structure(schema.structure, [leaf.json for leaf in leaves]))
    finally:
        directory.discard_drafts()
    return schema.structure.build([leaf.open() for leaf in leaves])
