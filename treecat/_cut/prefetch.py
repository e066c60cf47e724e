"""Runs an iterator a few steps ahead, on a thread of its own."""

import threading
import weakref
from collections.abc import Generator, Iterator
from queue import SimpleQueue
from typing import Any


def prefetched(items: Iterator[Any], depth: int) -> Generator[Any]:
    """The same items and the same exception. The thread ends when the generator does."""
    permits: SimpleQueue[None] = SimpleQueue()
    ready: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()
    leaving = threading.Event()

    def work() -> None:
        try:
            made = 0
            while not leaving.is_set():
                ready.put((next(items), None))
                made += 1
                if made >= depth:
                    permits.get()
        except BaseException as error:
            ready.put((None, error))

    def stop() -> None:
        leaving.set()
        permits.put(None)
        if thread.is_alive() and thread is not threading.current_thread():
            thread.join()

    thread = threading.Thread(target=work, name="treecat prefetch", daemon=True)
    finish = weakref.finalize(thread, stop)  # also at exit, for a loop that was never left
    try:
        thread.start()
        while True:
            item, error = ready.get()
            if isinstance(error, StopIteration):
                return
            if error is not None:
                raise error
            permits.put(None)
            yield item
    finally:
        finish()
