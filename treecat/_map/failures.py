"""`FailedRows`."""

import traceback
from collections.abc import Mapping
from typing import Any

from .._backend import RowNumbers
from .._errors import listing


class FailedRows(Exception):
    """Some rows of a job with `max_failures` failed. It has the outputs of those that finished.

    Attributes:
        errors: The exception of each row that failed, by the row's number.
        rows: The numbers of the rows that finished, ascending.
        result: Their outputs, joined. None if no row finished.

    Examples:
        >>> def step(texts):
        ...     return [int(text) for text in texts]
        >>> try:
        ...     treecat.map_batches(step, ["1", "x", "3"], 3, max_failures=5)
        ... except treecat.FailedRows as failed:
        ...     print(list(failed.errors), failed.rows, failed.result)
        [1] [0 2] [1, 3]
    """

    __module__ = "treecat"

    def __init__(
        self, message: str, errors: dict[int, Exception], rows: RowNumbers, result: Any
    ) -> None:
        super().__init__(message)
        self.errors, self.rows, self.result = errors, rows, result

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.args[0], self.errors, self.rows, self.result)


def failed_rows(
    errors: Mapping[int, Exception], rows: RowNumbers, result: Any, limit: int, remedy: str
) -> FailedRows:
    errors = dict(sorted(errors.items()))
    row, first = next(iter(errors.items()))
    stopped = f" That is more than max_failures={limit}, so the job stopped." * (
        len(errors) > limit
    )
    last_line = (str(first).strip().splitlines() or [""])[-1]  # a worker's has a traceback first
    message = (
        f"{len(rows)} rows finished, and {len(errors)} failed: {listing(errors)}.{stopped} "
        f"Row {row} raised {type(first).__name__}: {last_line:.200}\n"
        f"See this error's errors, rows and result. {remedy}"
    )
    failure = FailedRows(message.rstrip(), errors, rows, result)
    failure.__cause__ = first
    return failure


def clear_frames(error: BaseException) -> None:
    """Frees the variables that its traceback holds, and those of the errors behind it."""
    waiting: list[BaseException | None] = [error]
    seen = set()
    while waiting:
        found = waiting.pop()
        if found is not None and id(found) not in seen:
            seen.add(id(found))
            traceback.clear_frames(found.__traceback__)
            waiting += [found.__cause__, found.__context__]
            if isinstance(found, AttributeError):
                found.obj = None
            if isinstance(found, BaseExceptionGroup):
                waiting += found.exceptions
