"""The transport that moves tiles between devices in different processes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from plait.dialects.stablehlo.device_groups import DeviceGroup
from plait.errors import PlaitError
from plait.runtime import buffers, mpi
from plait.runtime.devices import Array, Devices, Shards


def spread_devices(count: int) -> Devices:
    """Gives devices in this process, or under `mpiexec` an equal share of them in each."""
    if count == 1 or mpi.process_count() == 1:
        return Devices(count)
    return MpiDevices(count, range(mpi.process_count()))


class MpiDevices(Devices):
    """Devices dealt out in order to some ranks. On any other rank, none is local."""

    def __init__(self, count: int, ranks: Sequence[int]) -> None:
        if count % len(ranks):
            raise PlaitError(
                f"{len(ranks)} ranks do not divide the mesh's {count} devices; "
                f"start a number of processes that {count} is a multiple of"
            )
        super().__init__(count)
        self._job = mpi.job()
        self.ranks = tuple(ranks)
        self._share = count // len(ranks)
        self.local = range(0)
        if mpi.process_index() in ranks:
            first = ranks.index(mpi.process_index()) * self._share
            self.local = range(first, first + self._share)

    def rank_of(self, device: int) -> int:
        return self.ranks[device // self._share]

    def _by_rank(self, group: DeviceGroup) -> dict[int, list[int]]:
        """The members of a group on each rank, in the order of ranks."""
        members: dict[int, list[int]] = {}
        for device in group:
            members.setdefault(self.rank_of(device), []).append(device)
        return dict(sorted(members.items()))

    def share(self, group: DeviceGroup, shards: Shards) -> list[Array]:
        here, by_rank = self.members_here(group), self._by_rank(group)
        if len(by_rank) == 1:
            return super().share(group, shards)
        sent = shards[here[0]][None] if len(here) == 1 else _stacked([shards[d] for d in here])
        table = buffers.empty((len(group), *sent.shape[1:]), sent.dtype)
        self._job.all_gather(tuple(by_rank), sent, table, [len(m) for m in by_rank.values()])
        senders = [device for members in by_rank.values() for device in members]
        rows = {device: table[row, ...] for row, device in enumerate(senders)}
        return [rows[device] for device in group]

    def swap(self, group: DeviceGroup, parts: dict[int, list[Array]]) -> dict[int, list[Array]]:
        here, by_rank = self.members_here(group), self._by_rank(group)
        if len(by_rank) == 1:
            return super().swap(group, parts)
        place = {device: index for index, device in enumerate(group)}
        outgoing = [(s, t) for members in by_rank.values() for t in members for s in here]
        incoming = [(s, t) for members in by_rank.values() for t in here for s in members]
        sent = _stacked([parts[s][place[t]] for s, t in outgoing])
        table = buffers.empty(sent.shape, sent.dtype)
        counts = [len(members) * len(here) for members in by_rank.values()]
        self._job.all_to_all(tuple(by_rank), sent, table, counts)
        rows = {pair: table[row, ...] for row, pair in enumerate(incoming)}
        return {target: [rows[source, target] for source in group] for target in here}

    def forward(self, pairs: Sequence[DeviceGroup], shards: Shards, into: Shards) -> None:
        requests = []
        for source, target in pairs:
            if source in self.local and target in self.local:
                np.copyto(into[target], shards[source])
            elif source in self.local:
                requests.append(self._job.send(shards[source], self.rank_of(target)))
            elif target in self.local:
                requests.append(self._job.receive(into[target], self.rank_of(source)))
        self._job.wait(requests)

    def roll_call(self, errand: bytes) -> None:
        self._job.roll_call(errand)

    def give_up(self) -> None:
        self._job.has_given_up = True


def _stacked(arrays: Sequence[Array]) -> Array:
    """The arrays as the rows of one, in recycled memory: fresh pages cost more than a send."""
    table = buffers.empty((len(arrays), *arrays[0].shape), arrays[0].dtype)
    return np.stack(arrays, out=table)
