"""Runs a job's step on batches, and hands on a record for each. A batch that fails is halved."""

from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing, suppress
from contextvars import copy_context
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from .._backend import RowNumbers
from .._backends.registry import thread_settings
from .._cut.epoch import Epoch
from .failures import clear_frames
from .job import Job
from .record import Record, describe_rows, first_rows
from .sources import Batch

if TYPE_CHECKING:
    from concurrent.futures import Future

type Errors = dict[int, Exception]  # by row


class _Once[T]:
    """Hands a value on and forgets it, so that no frame on its way keeps it, or its memory."""

    __slots__ = ("_values",)

    def __init__(self, value: T) -> None:
        self._values = [value]

    def take(self) -> T:
        return self._values.pop()


class _Task(NamedTuple):
    rows: RowNumbers
    batch: _Once[Batch | Exception]
    given: int
    number: int | None = None  # in the epoch. A half has none.


class _Failure(NamedTuple):
    rows: RowNumbers
    error: _Once[Exception]


type _Outcome = Record | _Failure
type _Future = Future[_Outcome | None]


class Runner:
    """Only the step runs on other threads. Reading and `keep` stay on the caller's.

    `count_failures` is called before each of the epoch's batches with the number of rows that have
    failed here, and gives that of the whole job.
    """

    def __init__(
        self,
        job: Job,
        keep: Callable[[Record], object],
        count_failures: Callable[[int], int] = int,
        advance: Callable[[int], object] = int,
    ) -> None:
        self._job, self._keep = job, keep
        self._count_failures, self._advance = count_failures, advance
        self._limit = job.settings.max_failures
        self._errors: Errors = {}
        self._halves: list[RowNumbers] = []  # the next is the last
        self._is_stopped = False

    def run(self, epoch: Epoch) -> Errors:
        with closing(self._planned(epoch)) as planned:
            if self._job.settings.concurrency > 1:
                self._run_on_threads(planned)
                return self._errors
            while task := self._next_task(planned):
                self._settle(self._attempt(task))
        return self._errors

    # Reading

    def _planned(self, epoch: Epoch) -> Generator[_Task]:
        with closing(self._job.read(epoch)) as batches:
            for number, given in enumerate(self._job.given_sizes(epoch).tolist()):
                if self._is_past_limit(self._count_failures(len(self._errors))):
                    self._is_stopped = True
                    return
                yield self._task(next(batches), epoch.batch(number), given, number)

    def _task(self, batch: Batch | Exception, rows: RowNumbers, given: int, number: int) -> _Task:
        if isinstance(batch, Exception) and self._limit is not None:
            clear_frames(batch)
            batch, given = self._job.read_alone(rows)  # it may have been read along with others
        return _Task(rows, _Once(batch), given, number)

    def _next_task(self, planned: Generator[_Task]) -> _Task | None:
        if self._is_stopped:
            return None
        if self._halves:
            rows = self._halves.pop()
            batch, given = self._job.read_alone(rows)
            return _Task(rows, _Once(batch), given)
        return next(planned, None)

    # One batch

    def _attempt(self, task: _Task) -> _Outcome:
        rows, batch, given = task.rows, task.batch.take(), task.given
        if isinstance(batch, Exception):
            return self._failure(task, batch)
        try:
            output = self._job.fn(batch.tree)
        except Exception as error:
            return self._failure(task, error)
        extents = batch.extents if len(rows) == given else first_rows(batch.extents, len(rows))
        return Record(rows, output, given, extents)

    def _failure(self, task: _Task, error: Exception) -> _Failure:
        if self._limit is None:
            rows = describe_rows(task.rows)
            error.add_note(f"treecat.map_batches was at batch {task.number}, with {rows}.")
        else:
            clear_frames(error)  # they hold the memory that the batch took
        return _Failure(task.rows, _Once(error))

    def _settle(self, outcome: _Outcome) -> None:
        if isinstance(outcome, Record):
            self._keep(outcome)
            self._advance(len(outcome.rows))
            return
        if self._limit is None:
            raise outcome.error.take()
        rows, error = outcome.rows, outcome.error.take()
        clear_frames(error)  # now also the one that caught it
        if len(rows) > 1:
            self._halves += [rows[len(rows) // 2 :], rows[: len(rows) // 2]]
        else:
            self._errors[int(rows[0])] = error
            self._is_stopped |= self._is_past_limit(len(self._errors))
            self._advance(1)

    def _is_past_limit(self, failures: int) -> bool:
        return self._limit is not None and failures > self._limit

    # Threads

    def _run_on_threads(self, planned: Generator[_Task]) -> None:
        from concurrent.futures import ThreadPoolExecutor, as_completed  # slow to import
        from queue import SimpleQueue

        threads = self._job.settings.concurrency
        work, pool = partial(self._work, thread_settings()), ThreadPoolExecutor(threads, "treecat")
        waiting: set[_Future] = set()
        done: SimpleQueue[_Future] = SimpleQueue()
        try:
            while True:
                # One more for each thread, so that none waits for this one.
                has_room = len(waiting) < 2 * threads and done.empty()
                if has_room and (task := self._next_task(planned)):
                    waiting.add(future := pool.submit(copy_context().run, work, task))
                    future.add_done_callback(done.put)
                elif waiting:
                    waiting.remove(future := done.get())
                    self._settle_future(future)
                else:
                    break
        except BaseException:
            self._is_stopped = True
            for future in as_completed(waiting):  # what is under way is finished work too
                if future.exception() is None:
                    with suppress(Exception):
                        self._settle_future(future)
            raise
        finally:  # only a second Ctrl-C leaves batches running
            pool.shutdown(wait=all(future.done() for future in waiting))

    def _work(
        self, settings: Iterable[Callable[[ExitStack], None]], task: _Task
    ) -> _Outcome | None:
        if self._is_stopped:
            return None
        with ExitStack() as stack:
            for enter in settings:
                enter(stack)
            outcome = self._attempt(task)
            if isinstance(outcome, Record):  # this thread may soon use its buffers again
                return outcome.copied(self._job.joining.device)
            return outcome

    def _settle_future(self, future: _Future) -> None:
        if (outcome := future.result()) is not None:
            self._settle(outcome)
