"""Writes a join's result to its directory."""

from collections.abc import Sequence
from typing import Any

from .._errors import Path
from .._storage.directory import Directory
from .._storage.manifest import ResultWriter
from .._storage.npy import file_stem, map_file
from .._tree.schema import Schema
from .array_column import ArrayColumn
from .column import Column


def result_in_files(schema: Schema, columns: Sequence[Column], directory: Directory) -> Any:
    """The result, with its dense arrays mapped from their files."""
    writer = ResultWriter(directory)

    def write(position: int, path: Path, column: Column) -> tuple[Any, Any]:
        """The leaf's description, and a function that gives the leaf once its file has its name."""
        stem = file_stem(position, path)
        written = column.write_draft() if isinstance(column, ArrayColumn) else None
        if written is None:
            leaf = column.result()
            return writer.encode(
                leaf, stem if column.backend.has_rows or hasattr(leaf, "dtype") else None
            ), lambda: leaf
        draft, (values, dtype, layout) = written
        name, backend = writer.add_draft(draft, stem, "npy"), column.backend

        def mapped() -> Any:
            bits = map_file(directory.path / name, values.dtype, values.shape, "r+")
            return backend.from_host(bits, dtype, layout)  # type: ignore[attr-defined]

        return writer.array(backend, written[1], {"file": name}), mapped

    try:
        leaves = schema.map(write, range(len(columns)), schema.paths(), columns)
        writer.publish(writer.structure(schema.structure, [described for described, _ in leaves]))
    finally:
        directory.discard_drafts()
    return schema.structure.build([leaf() for _, leaf in leaves])
