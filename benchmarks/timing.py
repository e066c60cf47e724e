"""How things are timed: ratios of medians, taken in turns in one run."""

import gc
import json
import statistics
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

Work = Callable[[], object]

_LEAST_TURNS = 7
_SHORTEST_SAMPLE = 0.004


class Row(NamedTuple):
    work: str
    peer: str
    ours: float  # seconds
    theirs: float
    target: float | None = None

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


class Figure(NamedTuple):
    """A measurement that is no ratio of times."""

    work: str
    value: str
    target: str = ""


def drain(items: Iterable[object]) -> None:
    deque(items, maxlen=0)


def _seconds(work: Work, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        work()
    return (time.perf_counter() - start) / calls


def medians(works: list[Work], seconds: float = 2, turns: int = _LEAST_TURNS) -> list[float]:
    gc.collect()
    gc.freeze()  # or a collection's time would depend on which libraries happen to be loaded
    for work in works * bool(seconds):  # work that takes seconds needs no warming up
        work()
    calls = [int(_SHORTEST_SAMPLE / _seconds(work, 1)) + 1 if seconds else 1 for work in works]
    taken, deadline = [], time.perf_counter() + seconds
    while len(taken) < turns or time.perf_counter() < deadline:
        taken.append(list(map(_seconds, works, calls)))
    gc.unfreeze()
    return list(map(statistics.median, zip(*taken)))


def race(
    work: str,
    ours: Work,
    peers: Mapping[str, Work],
    target: float | None = None,
    seconds: float = 2,
) -> Row:
    """Ours against the fastest of the peers."""
    own, *others = medians([ours, *peers.values()], seconds)
    theirs, peer = min(zip(others, peers))
    return Row(work, peer, own, theirs, target)


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    name = function.__name__
    script = f"import json; from {function.__module__} import {name}; "
    script += f"print(json.dumps({name}(*{arguments!r})))"
    return json.loads(subprocess.check_output([sys.executable, "-c", script]).splitlines()[-1])


def race_first_calls(
    work: str, peer: str, target: float, function: Callable[..., float], *arguments: Any
) -> Row:
    """`function(is_ours, *arguments)` gives the seconds of one call in a new process."""
    turns = [[in_new_process(function, own, *arguments) for own in (True, False)] for _ in range(7)]
    own, theirs = map(statistics.median, zip(*turns))
    return Row(work, peer, own, theirs, target)


def once(work: Work) -> float:
    start = time.perf_counter()
    result = work()
    seconds = time.perf_counter() - start
    del result
    return seconds
