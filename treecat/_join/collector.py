"""`Collector`."""

import os
import threading
from functools import partial
from typing import Any, overload

from .._errors import Fault, summary_of_paths
from .._storage.directory import Directory, Where
from .._tree.options import Dim, Lists, Paths, Sides, options_for
from .cat import Scalar
from .joiner import Joiner
from .plan import JoinPlan, no_items


class Collector[T]:
    """`cat` for loops and hooks that push batches. It takes `cat`'s options.

    `len()` is the number of items added. Several threads may share one collector.

    Examples:
        >>> collector = treecat.Collector(pad=-1)
        >>> collector.add({"tokens": np.array([[5, 6]])})
        >>> collector.add({"tokens": np.array([[7]])})
        >>> collector.result()["tokens"].tolist()
        [[5, 6], [7, -1]]
    """

    __module__ = "treecat"

    def __init__(
        self,
        dim: Dim = 0,
        *,
        pad: Any = None,
        pad_side: Sides = None,
        lists: Lists = None,
        whole: Paths = None,
        device: Any = None,
        directory: Where = None,
    ) -> None:
        given = {"pad": pad, "pad_side": pad_side, "lists": lists, "whole": whole, "device": device}
        self._anew = partial(type(self), dim, directory=directory, **given)
        options = options_for(dim, lists, whole, pad, pad_side)
        files = None if directory is None else Directory(directory, is_reused=True)
        self._lock = threading.RLock()  # a signal handler may call `result` while `add` runs
        self._is_busy = False
        self._start(Joiner(JoinPlan(options, device, files, is_reused=True)))

    def _start(self, joiner: Joiner) -> None:
        self._state = joiner, joiner.mark()  # after the last item that was added whole
        self._process = os.getpid()

    def _own_joiner(self) -> Joiner:
        """A forked child goes on in buffers of its own, and leaves its parent's files alone."""
        joiner, mark = self._state
        if self._process != os.getpid():
            self._start(joiner.branch(mark))
        return self._state[0]

    def add(self, item: T) -> None:
        """Checks and copies one batch. If that fails, the collector is as it was."""
        with self._lock:
            if self._is_busy:
                raise RuntimeError("Collector.add was called while the collector was at work.")
            joiner = self._own_joiner()
            try:
                self._is_busy = True
                joiner.add(item)
                self._state = joiner, joiner.mark()
            except BaseException as error:
                joiner.rewind(self._state[1])
                if isinstance(error, Fault):
                    raise error.explain("concatenate") from None
                raise
            finally:
                self._is_busy = False

    @overload
    def result[S: Scalar](self: Collector[S]) -> list[S]: ...
    @overload
    def result(self) -> T: ...
    def result(self) -> Any:
        """All that has been added, joined. It shares nothing with other results."""
        with self._lock:
            joiner, was_busy = self._own_joiner(), self._is_busy
            if not len(self):
                raise no_items("The collector")
            try:
                self._is_busy = True
                for column in () if was_busy else joiner.columns:
                    column.prepare_sharing()
                return joiner.at(self._state[1]).result()
            except Fault as fault:
                raise fault.explain("concatenate") from None
            finally:
                self._is_busy = was_busy

    def clear(self) -> None:
        """Forgets all items, so that the next may have any structure. Earlier results stay."""
        with self._lock:
            plan = self._own_joiner().plan
            if plan.directory is not None:
                plan.directory.forget_items()
            self._start(Joiner(plan))

    def __len__(self) -> int:
        return self._state[1][0]["count"]  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        joiner = self._state[0].at(self._state[1])
        holding = f" with {summary_of_paths(joiner.schema.paths())}" if joiner.count else ""
        return f"<treecat.Collector of {joiner.count} item{'s' * (joiner.count != 1)}{holding}>"

    def __deepcopy__(self, memo: Any = None) -> Collector[T]:
        # Frameworks copy a model, and the collector that it holds.
        with self._lock:
            twin: Collector[T] = self._anew()
            joiner, mark = self._state
            twin._start(joiner.branch(mark))
        return twin

    __copy__ = __deepcopy__

    def __reduce__(self) -> tuple[Any, ...]:
        if len(self):
            raise TypeError("Only an empty Collector can be pickled. Pickle its result() instead.")
        return self._anew, ()
