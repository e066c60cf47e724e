"""The collectives that we use, and the agreement that keeps a failure from being a hang."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .._errors import TreeError

_NOTES = 3  # every agreement has one size, so that a failure can answer any of them
_LONGEST_MESSAGE = 2000


class Channel:
    """A process group, or a world of one where there is none. Ranks are by place in the group."""

    def __init__(self, group: Any) -> None:
        self.group = group
        self.ranks, self.own = [0], 0  # `ranks` has the global rank at each place
        self._is_broken = False
        if dist.is_available() and dist.is_initialized():
            self.own = dist.get_rank(group)
            if self.own < 0:
                raise ValueError(f"Rank {dist.get_rank()} is not in the group.")
            self.ranks = dist.get_process_group_ranks(group or dist.group.WORLD)
            self._backends = str(dist.get_backend_config(group))

    def _wire(self, device: torch.device) -> torch.device:
        """The device from which the backend moves a tensor that is on `device`."""
        if device.type == "cuda" and "cuda:nccl" in self._backends:
            return device
        if "cpu:" in self._backends:
            return torch.device("cpu")
        return torch.device("cuda", torch.cuda.current_device())

    def agree(self, *notes: int, error: Exception | None = None) -> list[list[int]]:
        """Every rank's notes. If any rank has an error, all raise."""
        if len(self.ranks) == 1:
            return [list(notes)]
        self._is_broken = True  # until the end: what is raised from here, all ranks know
        own = [error is not None, *notes, *[0] * (_NOTES - len(notes))]
        rows = [row.tolist() for row in self.collect(torch.tensor(own, device="cpu"), None)]
        if any(failed for failed, *_ in rows):
            self._raise_together(error)
        self._is_broken = False
        return [row[1 : 1 + len(notes)] for row in rows]

    def _raise_together(self, error: Exception | None) -> None:
        report = None
        if error is not None:
            path = tuple(map(_plain, error.path)) if isinstance(error, TreeError) else None
            report = f"{type(error).__name__}: {str(error)[:_LONGEST_MESSAGE]}", path
        reports: list[Any] = [None] * len(self.ranks)
        dist.all_gather_object(reports, report, self.group)
        if error is not None:
            error.add_note(f"This is rank {self.ranks[self.own]}. The other ranks raise too.")
            return
        rank, (message, path) = next(pair for pair in zip(self.ranks, reports) if pair[1])
        message = f"rank {rank} failed with {message}"
        raise RuntimeError(message) if path is None else TreeError(message, path, rank)

    @contextmanager
    def sharing_failure(self) -> Iterator[None]:
        """An exception in the block is raised on the other ranks too, at their next `agree`."""
        try:
            yield
        except Exception as error:
            if not self._is_broken:
                self.agree(error=error)
            raise

    def collect(self, own: Tensor, dst: int | None) -> Sequence[Tensor]:
        """Every rank's CPU tensor of one size, on all ranks or only on `dst`."""
        own = own.to(self._wire(own.device))
        parts = own.new_empty(len(self.ranks) if dst in (None, self.own) else 0, len(own))
        if dst is None:
            dist.all_gather(list(parts), own, self.group)
        else:
            dist.gather(own, list(parts) or None, self.ranks[dst], self.group)
        return list(parts.cpu())

    def start(self, data: Tensor, source: int, dst: int | None) -> Callable[[], object]:
        """Starts to move bytes from `source` into the others' `data`. The result waits for it."""
        wire, is_source = self._wire(data.device), source == self.own
        staged = data
        if wire != data.device:
            staged = data.to(wire) if is_source else torch.empty_like(data, device=wire)
        work: Any
        if dst is None:
            work = dist.broadcast(staged, self.ranks[source], self.group, async_op=True)
        elif is_source:
            work = dist.isend(staged, self.ranks[dst], self.group)
        else:
            work = dist.irecv(staged, self.ranks[source], self.group)

        def wait() -> None:
            work.wait()
            if staged is not data and not is_source:
                data.copy_(staged)

        return wait


def _plain(step: Any) -> Any:
    """A step of a path that is sure to be pickled."""
    return step if isinstance(step, (str, int)) else repr(step)
