"""Whether the labels of a step's tables are the data's, or only count the rows of each batch."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .._array import ArrayBackend
from .._backend import Backend
from .._backends.python import ROWS
from .._backends.registry import backend_for
from .._errors import Fault
from .._tree.options import DEFAULTS
from .._tree.schema import flatten


def were_numbered_by_step(batches: Iterable[Any]) -> bool:
    """For labels that a step gave itself, and that count from 0 in every batch. So may the data."""
    sources = {"labels", "values"}
    for batch in batches:
        schema, leaves = flatten(batch, DEFAULTS, "cut")
        sources &= {each for pair in zip(schema.backends, leaves) for each in _counting(*pair)}
        if not sources:
            return True
    if "labels" in sources:
        return False
    raise Fault(
        "has labels that count from 0 in each batch, and so do some values of the data",
        "To number the result from 0, call reset_index(drop=True) in the step. To keep the "
        "labels, return them as a column.",
    )


def cannot_tell_numbering() -> Fault:
    return Fault(
        "has labels that count from 0 in each batch. Only the data shows if they are its own",
        "To get each batch's table, pass whole=[<path>].",
    )


def _counting(backend: Backend, leaf: Any) -> Iterator[str]:
    """What of the leaf counts from 0."""
    if backend.numbering(leaf):
        yield "labels"
    if (columns := backend.columns(leaf)) is not None:
        for column in columns.values():
            yield from _counting(backend, column)
        return
    if backend is ROWS:
        values = leaf if all(isinstance(value, (int, np.integer)) for value in leaf) else None
    else:
        values = leaf if isinstance(backend, ArrayBackend) else backend.as_array(leaf)
        is_of_integers = getattr(values, "ndim", 0) == 1 and "int" in str(values.dtype)
        own: Any = backend_for(type(values))
        values = own.to_numpy(values) if is_of_integers else None
    if values is not None and np.array_equal(values, np.arange(len(values))):
        yield "values"
