"""The collectives that we use, and the agreement that keeps a failure from being a hang."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .._errors import TreeError

_NOTES = 3  # every agreement has one size, so that a failure can answer any of them
_LONGEST_MESSAGE = 2000
STAGING_BYTES = 16 * 2**20


class Channel:
    """A process group, or a world of one where there is none. Ranks are by place in the group."""

    def __init__(self, group: Any) -> None:
        self.group = group
        self.ranks, self.own = [0], 0  # `ranks` has the global rank at each place
        self._is_broken = False
        self._staging: Tensor | None = None
        if dist.is_available() and dist.is_initialized():
            self.own = dist.get_rank(group)
            if self.own < 0:
                raise ValueError(f"Rank {dist.get_rank()} is not in the group.")
            self.ranks = dist.get_process_group_ranks(group or dist.group.WORLD)
            pairs = str(dist.get_backend_config(group)).split(",")  # such as "cpu:gloo,cuda:nccl"
            self._backends = dict(pair.split(":") for pair in pairs)

    @cached_property
    def gpu(self) -> torch.device:
        """This rank's accelerator: the one that the group is bound to, or else the current one."""
        group: Any = self.group or dist.group.WORLD
        if group.bound_device_id is not None:
            return torch.device(group.bound_device_id)
        kind = torch.accelerator.current_accelerator()
        if kind is None:
            raise RuntimeError(
                "This rank has no accelerator, and the process group or another rank's tensors "
                'need one. Use the backend "gloo", and pass device="cpu".'
            )
        return torch.device(kind.type, torch.accelerator.current_device_index())

    def _wire(self, device: torch.device) -> torch.device:
        """The device from which the backend moves a tensor that is on `device`."""
        is_direct = device.type != "cpu" and self._backends.get(device.type, "gloo") != "gloo"
        return self.gpu if is_direct or "cpu" not in self._backends else torch.device("cpu")

    def reserve(self) -> None:
        """Gets the memory for staging. Once the ranks have agreed, a lack would hang them."""
        if self._staging is None and len(self.ranks) > 1:
            wire = self._wire(torch.device("cpu"))
            self._staging = torch.empty(STAGING_BYTES, dtype=torch.uint8, device=wire)

    def agree(self, *notes: int, error: Exception | None = None) -> list[list[int]]:
        """Every rank's notes. If any rank has an error, all raise."""
        if len(self.ranks) == 1:
            return [list(notes)]
        self._is_broken = True  # until the end: what is raised from here, all ranks know
        own = [error is not None, *notes, *[0] * (_NOTES - len(notes))]
        sent = torch.tensor(own, device=self._wire(torch.device("cpu")))
        received = sent.new_empty(len(self.ranks), len(own))
        dist.all_gather(list(received), sent, self.group)
        rows = received.tolist()
        if any(failed for failed, *_ in rows):
            self._raise_together(error)
        self._is_broken = error is not None
        return [row[1 : 1 + len(notes)] for row in rows]

    def share(self, value: Any) -> list[Any]:
        """Every rank's small Python object."""
        values = [value] * len(self.ranks)
        if len(values) > 1:
            wire = self._wire(torch.device("cpu"))
            is_on_cpu = wire.type == "cpu"
            with nullcontext() if is_on_cpu else torch.accelerator.device_index(wire.index):
                dist.all_gather_object(values, value, self.group)
        return values

    def _raise_together(self, error: Exception | None) -> None:
        report = None
        if error is not None:
            path = tuple(map(_plain, error.path)) if isinstance(error, TreeError) else None
            report = f"{type(error).__name__}: {str(error)[:_LONGEST_MESSAGE]}", path
        reports = self.share(report)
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

    def collect(self, own: Tensor, parts: Tensor, dst: int | None) -> None:
        """Fills `parts` with every rank's bytes on the CPU, on all ranks or only on `dst`."""
        world = len(self.ranks)
        if self._wire(own.device) == own.device:
            return self._collect(own, parts, dst)
        assert self._staging is not None
        step = len(self._staging) // (world + 1)
        for start in range(0, len(own), step):
            size = min(step, len(own) - start)
            staged = self._staging[: (world + 1) * size].view(world + 1, size)
            self._collect(
                staged[0].copy_(own[start : start + size]), staged[1 : 1 + len(parts)], dst
            )
            parts[:, start : start + size] = staged[1 : 1 + len(parts)]
        return None

    def _collect(self, own: Tensor, parts: Tensor, dst: int | None) -> None:
        if dst is None:
            dist.all_gather(list(parts), own, self.group)
        else:
            dist.gather(own, list(parts) or None, self.ranks[dst], self.group)

    def start(self, data: Tensor, source: int, dst: int | None) -> Callable[[], object]:
        """Starts to move bytes from `source` into the others' `data`. The result waits for it."""
        if self._wire(data.device) == data.device:
            return self._start(data, source, dst)
        assert self._staging is not None
        for part in data.split(len(self._staging)):
            staged = self._staging[: len(part)]
            self._start(staged.copy_(part) if source == self.own else staged, source, dst)()
            if source != self.own:
                part.copy_(staged)
        return lambda: None

    def _start(self, data: Tensor, source: int, dst: int | None) -> Callable[[], object]:
        work: Any
        if dst is None:
            work = dist.broadcast(data, self.ranks[source], self.group, async_op=True)
        elif source == self.own:
            work = dist.isend(data, self.ranks[dst], self.group)
        else:
            work = dist.irecv(data, self.ranks[source], self.group)
        return work.wait  # type: ignore[no-any-return]


def _plain(step: Any) -> Any:
    """A step of a path that is sure to be pickled."""
    return step if isinstance(step, (str, int)) else repr(step)
