"""The collectives on the host, written once over the three ways in which `Devices` move tiles.

Partial results are always combined in the order of their group, so a result does not depend on
how the devices are spread over processes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.device_groups import (
    AGREES_ON,
    DEVICE_COUNT,
    RANKS,
    DeviceGroup,
    groups_of,
    result_leaders,
)
from plait.errors import PlaitError
from plait.interp import evaluate_op
from plait.interp.combiners import as_ufunc
from plait.ir import Op, OpDef, Value
from plait.runtime import buffers
from plait.runtime.devices import Array, Devices, Shards
from plait.runtime.mpi_devices import MpiDevices

# Above this, it pays to have each process combine only a part of an all-reduce.
_SHARED_REDUCTION_BYTES = 32 << 10


def collective_routine(op: Op) -> Callable[..., None]:
    """What a compiled program calls for a collective that `replicate` has placed on devices."""
    count, ranks = op[DEVICE_COUNT], op[RANKS]
    return Collective(op, MpiDevices(count, ranks) if ranks else Devices(count))


class Collective:
    """Runs one collective for the devices in this process.

    Call it with each operand's tile on each of them, and then with an array to fill for each
    result and each of the `leaders`.
    """

    def __init__(self, op: Op, devices: Devices) -> None:
        self._op, self._devices = op, devices
        self.leaders = result_leaders(op, devices.count, devices.local)
        self._owners = [devices.local[position] for position in dict.fromkeys(self.leaders)]
        self._ufunc = as_ufunc(op.regions[0]) if op.regions else None
        if op.kind is hlo.COLLECTIVE_PERMUTE:
            self._run = functools.partial(self._forward, op["source_target_pairs"])
        elif op.kind is hlo.COLLECTIVE_BROADCAST:
            groups = groups_of(op, devices.count)
            self._run = functools.partial(self._forward, [(g[0], d) for g in groups for d in g])
        else:
            groups = [g for g in groups_of(op, devices.count) if devices.members_here(g)]
            self._run = functools.partial(self._in_each_group, groups)

    def __call__(self, *arrays: Array) -> None:
        op, local, remaining = self._op, self._devices.local, iter(arrays)
        operands = [dict(zip(local, remaining, strict=False)) for _ in op.operands]
        results = [dict(zip(self._owners, remaining, strict=False)) for _ in op.results]
        with np.errstate(all="ignore"):
            if op.kind is hlo.ALL_REDUCE and len(operands) > 1 and self._devices.ranks:
                self._in_one_message(operands, results)
            else:
                for shards, into in zip(operands, results, strict=True):
                    self._run(shards, into)

    def _in_one_message(self, operands: list[Shards], results: list[Shards]) -> None:
        """Small all-reduces between ranks cost mostly latency, so their operands go end to end."""
        packed = {d: np.concatenate([x[d].ravel() for x in operands]) for d in operands[0]}
        totals = {d: buffers.empty(packed[d].shape, x.dtype) for d, x in results[0].items()}
        self._run(packed, totals)
        for device, total in totals.items():
            start = 0
            for result in [into[device] for into in results]:
                result[...] = total[start : start + result.size].reshape(result.shape)
                start += result.size

    def _forward(self, pairs: Sequence[DeviceGroup], shards: Shards, into: Shards) -> None:
        """A device that is sent nothing gets zeros."""
        for device in into.keys() - {target for _, target in pairs}:
            into[device].fill(0)
        self._devices.forward(pairs, shards, into)

    def _in_each_group(self, groups: Sequence[DeviceGroup], shards: Shards, into: Shards) -> None:
        for group in groups:
            own = {device: into[device] for device in group if device in into}
            _WITHIN_GROUP[self._op.kind](self, group, shards, own)

    # Within a group. All its members here have one array `into` for a gather or a reduction.

    def _all_gather(self, group: DeviceGroup, shards: Shards, into: Shards) -> None:
        (whole,) = into.values()
        np.concatenate(self._devices.share(group, shards), self._op["all_gather_dim"], out=whole)

    def _all_reduce(self, group: DeviceGroup, shards: Shards, into: Shards) -> None:
        (total,), here = into.values(), self._devices.members_here(group)
        if len(here) == len(group) or total.nbytes <= _SHARED_REDUCTION_BYTES:
            self._combine(self._devices.share(group, shards), total)
            return
        flat = {device: shards[device].ravel() for device in here}
        if padding := -total.size % len(group):
            flat = {device: np.pad(row, (0, padding)) for device, row in flat.items()}
        received = self._exchanged(group, flat, 0)
        sums = {d: buffers.empty(parts[0].shape, total.dtype) for d, parts in received.items()}
        for device, parts in received.items():
            self._combine(parts, sums[device])
        rest = total.reshape(-1)
        for part in self._devices.share(group, sums):
            rest[: part.size], rest = part[: rest.size], rest[part.size :]

    def _reduce_scatter(self, group: DeviceGroup, shards: Shards, into: Shards) -> None:
        for device, parts in self._exchanged(group, shards, self._op["scatter_dimension"]).items():
            self._combine(parts, into[device])

    def _all_to_all(self, group: DeviceGroup, shards: Shards, into: Shards) -> None:
        for device, parts in self._exchanged(group, shards, self._op["split_dimension"]).items():
            np.concatenate(parts, self._op["concat_dimension"], out=into[device])

    def _exchanged(self, group: DeviceGroup, shards: Shards, dim: int) -> dict[int, list[Array]]:
        here = self._devices.members_here(group)
        return self._devices.swap(group, {d: np.split(shards[d], len(group), dim) for d in here})

    def _combine(self, arrays: Sequence[Array], total: Array) -> None:
        """Fold the arrays into `total`, from first to last."""
        op, (so_far, *rest) = self._op, [x.astype(total.dtype, copy=False) for x in arrays]
        if (control := op.attributes.get(AGREES_ON)) and any(x != so_far for x in rest):
            message = f"{control}: it holds collectives, so all devices must go the same way in it"
            raise PlaitError(message, op.location)
        for x in rest:
            so_far = self._ufunc(so_far, x, out=total) if self._ufunc else _mapped(op, so_far, x)
        if so_far is not total:
            total[...] = so_far


_WITHIN_GROUP: dict[OpDef, Callable[[Collective, DeviceGroup, Shards, Shards], None]] = {
    hlo.ALL_GATHER: Collective._all_gather,
    hlo.ALL_REDUCE: Collective._all_reduce,
    hlo.ALL_TO_ALL: Collective._all_to_all,
    hlo.REDUCE_SCATTER: Collective._reduce_scatter,
}


def _mapped(op: Op, first: Array, second: Array) -> Array:
    """The op's region, applied to each pair of elements by the interpreter."""
    type = op.regions[0].results[0].tensor.with_shape(first.shape)
    dimensions = {"dimensions": tuple(range(first.ndim))}
    each = Op(hlo.MAP, (Value(type), Value(type)), (type,), dimensions, op.regions, op.location)
    return np.asarray(evaluate_op(each, (first, second))[0])
