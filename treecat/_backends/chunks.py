"""Reading scattered rows from data that lies in chunks, so that each chunk is read once."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from .._backend import RowNumbers


def by_chunk(chunks: RowNumbers) -> Iterator[tuple[int, RowNumbers]]:
    """Given the chunk of each wanted row: each such chunk, and the positions of its rows."""
    if len(chunks):
        # Narrow integers are sorted by radix, in a fifth of the time.
        positions = np.argsort(chunks.astype(np.min_scalar_type(chunks.max())), kind="stable")
        ordered = chunks[positions]
        starts = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1
        for start, stop in pairwise([0, *starts.tolist(), len(chunks)]):
            yield int(ordered[start]), positions[start:stop]
