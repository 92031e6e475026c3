"""Which devices take part in a collective together, and which of them get the same results."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from plait.dialects import stablehlo as hlo
from plait.ir import Op

COLLECTIVES = frozenset(
    [
        hlo.ALL_GATHER,
        hlo.ALL_REDUCE,
        hlo.ALL_TO_ALL,
        hlo.COLLECTIVE_BROADCAST,
        hlo.COLLECTIVE_PERMUTE,
        hlo.REDUCE_SCATTER,
    ]
)

# Attributes that plait adds to a collective while it compiles it.
DEVICE_COUNT = "plait.devices"  # How many devices run the program.
RANKS = "plait.ranks"  # The MPI ranks that they are dealt out to, unless all are in one process.
AGREES_ON = "plait.agrees_on"  # It only checks that all devices go one way in the op of this name.

DeviceGroup = tuple[int, ...]  # Of device ids.
# For each of a process's devices, the position of the first that holds the same value. That one,
# its leader, computes and stores the value for both.
Leaders = tuple[int, ...]


class Replication(NamedTuple):
    """The devices of a process, and which of them hold the same arguments and results.

    The process's program takes and gives each of a device's tensors once for each leader.
    """

    device_count: int  # In all processes.
    ranks: tuple[int, ...]  # Those that the devices are dealt out to; none if all are here.
    local: range  # The ids of the devices here.
    arguments: tuple[Leaders, ...]
    results: tuple[Leaders, ...]


def communicates(op: Op) -> bool:
    """Whether the op is a collective or holds one, so that no device can run it alone."""
    return any(inner.kind in COLLECTIVES for inner in op.walk())


def groups_of(op: Op, device_count: int) -> list[DeviceGroup]:
    """A collective's groups, without the -1 that pads short ones. By default, all make one."""
    written = op["replica_groups"] or [range(device_count)]
    return [tuple([device for device in group if device >= 0]) for group in written]


def leaders_by(keys: Iterable[Hashable]) -> Leaders:
    """The leaders of devices that hold the same value wherever their keys are equal.

    >>> leaders_by("abab")
    (0, 1, 0, 1)
    """
    firsts: dict[Hashable, int] = {}
    return tuple([firsts.setdefault(key, position) for position, key in enumerate(keys)])


def result_leaders(op: Op, device_count: int, local: range) -> Leaders:
    """The leaders of a collective's results on the `local` devices."""
    if op.kind not in (hlo.ALL_GATHER, hlo.ALL_REDUCE):
        return leaders_by(local)
    group_of = {d: n for n, group in enumerate(groups_of(op, device_count)) for d in group}
    return leaders_by([group_of[device] for device in local])
