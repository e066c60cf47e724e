"""Brings every rank's tree to the ranks that want it. Large arrays land side by side."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from operator import is_
from typing import Any

import torch
from torch import Tensor

from ._channel import Channel
from ._parcel import Label, Large, Parcel, Received


class Landing:
    """Memory for the large arrays. Those that will probably be joined share one buffer.

    It is a guess, since paths are matched later. `joined` checks it, and a wrong one costs a copy.
    """

    def __init__(
        self, labels: Sequence[Sequence[Label]], channel: Channel, large: Sequence[Large]
    ) -> None:
        self._labels = [[label for label in rank if label.offset is None] for rank in labels]
        self._channel, self._own, self._large = channel, channel.own, large
        self.slots: list[list[Any]] = [[None] * len(rank) for rank in self._labels]
        self._buffers: list[tuple[Tensor, list[tuple[int, int]]]] = []
        self._wholes: dict[int, tuple[list[Any], Any]] = {}
        groups: dict[Hashable, list[tuple[int, int]]] = defaultdict(list)
        for rank, found in enumerate(self._labels):
            seen: Counter[Hashable] = Counter()
            for number, label in enumerate(found):
                rows = label._replace(shape=label.shape[1:])
                seen[rows] += 1
                groups[rows, seen[rows]].append((rank, number))
        for members in groups.values():
            self._allocate(members)

    def _allocate(self, members: list[tuple[int, int]]) -> None:
        labels = [self._labels[rank][number] for rank, number in members]
        sizes = [label.nbytes for label in labels]
        device = self._channel.gpu if labels[0].on_gpu else "cpu"
        buffer = torch.empty(sum(sizes), dtype=torch.uint8, device=device)
        for (rank, number), slot in zip(members, buffer.split(sizes)):
            self.slots[rank][number] = slot
        if all(label.shape for label in labels):
            self._buffers.append((buffer, members))

    def fill_own(self) -> None:
        for slot, array in zip(self.slots[self._own], self._large):
            slot.copy_(array.data)

    def arrays(self) -> list[list[Any]]:
        """Each rank's large arrays, once their bytes have arrived."""
        arrays = [list(map(Label.array, *pair)) for pair in zip(self._labels, self.slots)]
        arrays[self._own] = [array.array for array in self._large]
        for buffer, members in self._buffers:
            labels = [self._labels[rank][number] for rank, number in members]
            shape = (sum(label.shape[0] for label in labels), *labels[0].shape[1:])
            pieces = [arrays[rank][number] for rank, number in members]
            self._wholes[id(pieces[0])] = pieces, labels[0]._replace(shape=shape).array(buffer)
        return arrays

    def joined(self, column: Sequence[Any]) -> Any:
        """The buffer that holds exactly these pieces, in this order, or None."""
        pieces, whole = self._wholes.pop(id(column[0]), ((), None))
        fits = len(pieces) == len(column) and all(map(is_, pieces, column))
        if not fits or any(getattr(piece, "requires_grad", False) for piece in pieces):
            return None
        return whole


def exchange(channel: Channel, contents: Any, dst: int | None) -> tuple[list[Any], Landing] | None:
    """Every rank's contents, or None off `dst`. To be called inside `sharing_failure`."""
    own = channel.own
    if len(channel.ranks) == 1:
        return [contents], Landing([], channel, [])
    parcel = Parcel(contents, channel)
    channel.reserve()
    notes = channel.agree(parcel.size, len(parcel.large), -1 if dst is None else dst)
    sizes, counts, destinations = zip(*notes)
    for rank, destination in zip(channel.ranks, destinations):
        if destination != destinations[0]:
            raise ValueError(f"Rank {rank} gathers to another dst than rank {channel.ranks[0]}.")
    payload = parcel.payload(max(sizes))
    payloads = payload.new_empty(len(sizes) if dst in (None, own) else 0, len(payload))
    channel.collect(payload, payloads, dst)
    if dst not in (None, own):
        if any(counts):
            channel.agree()
        for wait in [channel.start(array.data, own, dst) for array in parcel.large]:
            wait()
        return None
    received = [Received(payload, channel) for payload in payloads]
    landing = Landing([other.labels for other in received], channel, parcel.large)
    if any(counts):
        channel.agree()  # all have the memory, so nobody is left waiting for a rank without
    sent = [array.data for array in parcel.large] if dst is None else []
    waits = [
        channel.start(data, rank, dst)
        for rank, slots in enumerate(landing.slots)
        for data in (sent if rank == own else slots)
    ]
    landing.fill_own()
    for wait in waits:
        wait()
    arrived = enumerate(zip(received, landing.arrays()))
    everything = [
        contents if rank == own else other.open(large) for rank, (other, large) in arrived
    ]
    return everything, landing
