"""The devices of a mesh, and three ways of moving tiles between those of one process."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.dialects.stablehlo.device_groups import DeviceGroup

Array = NDArray[Any]
Shards = dict[int, Array]  # A tile for each device in this process, by its id.
# Takes the shards of each argument, and gives new shards for each result. Devices that hold the
# same tile of an argument must have equal shards, and those of a result may be one array.
ShardsRunner = Callable[[Sequence[Shards]], list[Shards]]


class Devices:
    """Devices that all live in this process. `mpi_devices.MpiDevices` spreads them over several."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.local = range(count)  # The ids of those in this process.
        self.ranks: tuple[int, ...] = ()  # The MPI ranks that they are dealt out to, if any.

    def members_here(self, group: DeviceGroup) -> list[int]:
        return [device for device in group if device in self.local]

    def share(self, group: DeviceGroup, shards: Shards) -> list[Array]:
        """Every member's array. All have one type."""
        return [shards[device] for device in group]

    def swap(self, group: DeviceGroup, parts: dict[int, list[Array]]) -> dict[int, list[Array]]:
        """The part that each member here gets from every member, which has one for each."""
        return {device: [parts[other][i] for other in group] for i, device in enumerate(group)}

    def forward(self, pairs: Sequence[DeviceGroup], shards: Shards, into: Shards) -> None:
        """For each (source, target) pair, copy the source's shard into the target's array."""
        for source, target in pairs:
            np.copyto(into[target], shards[source])

    def roll_call(self, errand: bytes) -> None:
        """Before something that all processes must take part in, check that all are about to."""

    def give_up(self) -> None:
        """Note that this process has left such a thing unfinished."""
