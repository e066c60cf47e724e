"""Joins items that come one at a time. Each is checked and copied before the next is asked for."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._errors import Fault, Path
from .._tree.flat import Flat
from .files import Directory, FileStore, file_name
from .forms import ArrayForm, form_for
from .options import JoinOptions, no_items
from .stores import Store, store_for

Where = str | os.PathLike[str] | None
Edit = Callable[[Flat, Sequence[Any]], Sequence[Any]]


class Stream:
    """`final` says that the first result, or the first error, is the end of the stream."""

    _flat: Flat  # the first item, without its leaves

    def __init__(self, options: JoinOptions, directory: Where, final: bool) -> None:
        if directory is not None and str(options.device or "cpu") != "cpu":
            raise ValueError("directory= gives arrays on the CPU, so it conflicts with device=.")
        self.count = 0
        self._options = options
        self._final = final
        self._directory = None if directory is None else Directory(directory)
        self._stores: list[Store] = []
        self._undecided: list[int] = []

    def _begin(self, item: Any) -> None:
        flat = self._flat = Flat(item, self._options.rule)
        joins = self._options.by_leaf(flat)
        paths = flat.structure.paths() if self._directory else []
        self._stores, self._undecided = [], flat.undecided
        for position, (kind, leaf) in enumerate(zip(flat.kinds, flat.leaves, strict=True)):
            try:
                form = form_for(kind, leaf, joins[position])
            except Fault as fault:
                raise flat.locate(fault, position) from None
            if self._directory and isinstance(form, ArrayForm):
                name = file_name(position, paths[position])
                self._stores.append(FileStore(form, self._final, self._directory, name))
            else:
                self._stores.append(store_for(form, self._final))
        flat.leaves = []  # they would keep the first item alive

    def add(self, item: Any, edit: Edit | None = None) -> None:
        """`edit` may change the item's leaves before they are kept."""
        index = self.count
        try:
            if not index:
                self._begin(item)
            leaves = self._flat.structure.leaves(item)
            undecided = self._undecided and self._flat.still_undecided(self._undecided, leaves)
            if edit is not None:
                leaves = edit(self._flat, leaves)
            try:
                for store, leaf in zip(self._stores, leaves):
                    store.add(leaf, index)
            except Fault as fault:
                raise self._flat.locate(fault, self._stores.index(store)) from None
        except Fault as fault:
            raise fault.in_item(index).explain("concatenate") from None
        self._undecided = undecided
        self.count = index + 1

    def add_or_undo(self, item: Any) -> None:
        count, stores = self.count, self._stores
        marks = [store.mark() for store in stores]
        try:
            self.add(item)
        except BaseException:
            self.count, self._stores = count, stores
            for store, mark in zip(stores, marks, strict=True):
                store.rewind(mark)
            raise

    def result(self) -> Any:
        if not self.count:
            raise no_items("cat" if self._final else "The collector")
        if self._directory is None:
            return self._build()
        try:
            drafted = self._each(lambda store: isinstance(store, FileStore) and store.write_draft())
            files: Any = [
                store for store, ready in zip(self._stores, drafted, strict=True) if ready
            ]
            with self._directory.publishing(files):
                return self._build()
        finally:
            self._directory.discard_drafts()

    def layout(self) -> dict[Path, bool]:
        """The path of each leaf, and whether the items had rows there."""
        paths = self._flat.structure.paths()
        # Reversed: a BatchEncoding's Encodings share a path with the token ids before them.
        return {path: store.form.has_rows for path, store in zip(paths[::-1], self._stores[::-1])}

    def _each(self, step: Callable[[Store], Any]) -> list[Any]:
        results: list[Any] = []
        try:
            for store in self._stores:
                results.append(step(store))
        except Fault as fault:
            raise self._flat.locate(fault, len(results)).explain("concatenate") from None
        return results

    def _build(self) -> Any:
        leaves = self._each(lambda store: store.result())
        try:
            return self._flat.structure.build(leaves)
        except Fault as fault:
            raise fault.explain("concatenate") from None

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *error: object) -> None:
        self._stores = []  # a traceback must not hold on to the data or its files
        if self._directory is not None:
            self._directory.discard_drafts()


def progress_bar(items: Iterable[Any]) -> Any:
    """A tqdm bar over the items, to be used in a `with` block."""
    from tqdm.auto import tqdm  # it takes longer to import than all of treecat

    without_thread = type("Bar", (tqdm,), {"monitor_interval": 0})
    return without_thread(items, unit="batch", miniters=1)
