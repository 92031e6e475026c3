"""The collectives, written once over three ways of moving tiles between devices.

Partial results are always combined in the order of their group, so a result does not depend on
how the devices are spread over processes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.dialects import stablehlo as hlo
from plait.errors import PlaitError
from plait.interp import evaluate_op
from plait.interp.combiners import as_ufunc
from plait.ir import Op, OpDef, Value
from plait.runtime.cuda.arrays import DeviceArray, upload

Array = NDArray[Any]
Group = tuple[int, ...]  # Of device ids.
Shards = dict[int, Array]  # By the id of each device in this process.

# Above this, it pays to have each process combine only a part of an all-reduce.
_SHARED_REDUCTION_BYTES = 32 << 10


class Devices:
    """Devices that all live in this process. `mpi_devices.Ranks` spreads them over several."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.local = range(count)  # The ids of those in this process.

    def share(self, group: Group, shards: Shards) -> list[Array]:
        """Every member's array. All have one type."""
        return [shards[device] for device in group]

    def swap(self, group: Group, parts: dict[int, list[Array]]) -> dict[int, list[Array]]:
        """Each member has a part for every member, and gets one from every member."""
        return {device: [parts[other][i] for other in group] for i, device in enumerate(group)}

    def forward(self, pairs: Sequence[Group], shards: Shards) -> Shards:
        """For each (source, target) pair whose target is here, a copy of the source's array."""
        return {target: shards[source].copy() for source, target in pairs}

    def roll_call(self, errand: bytes) -> None:
        """Before something that all processes must take part in, check that all are about to."""

    def give_up(self) -> None:
        """Note that this process has left such a thing unfinished."""

    def members_here(self, group: Group) -> list[int]:
        return [device for device in group if device in self.local]


def collective(op: Op, devices: Devices) -> Callable[[list[Shards]], list[Shards]]:
    """The function that runs an op on the devices in this process."""
    run = _between_hosts(op, devices)
    return lambda operands: run([on_host(shards) for shards in operands])


def on_host(shards: Shards) -> Shards:
    """Tiles on a GPU reach other devices through the host's memory."""
    return _moved(shards, DeviceArray, np.asarray)


def on_gpu(shards: Shards) -> Shards:
    return _moved(shards, np.ndarray, upload)


def _moved(shards: Shards, kind: type, move: Callable[[Any], Any]) -> Shards:
    """Tiles that were one array still are."""
    distinct = {id(x): x for x in shards.values() if isinstance(x, kind)}
    moved = {key: move(x) for key, x in distinct.items()}
    return {device: moved.get(id(x), x) for device, x in shards.items()} if moved else shards


def _between_hosts(op: Op, devices: Devices) -> Callable[[list[Shards]], list[Shards]]:
    _check_devices(op, devices.count)
    if op.kind in (hlo.COLLECTIVE_PERMUTE, hlo.COLLECTIVE_BROADCAST):
        run = _permute if op.kind is hlo.COLLECTIVE_PERMUTE else _broadcast
        return lambda operands: [run(op, devices, shards) for shards in operands]
    groups = [group for group in _groups(op, devices) if devices.members_here(group)]
    within = _WITHIN_GROUP[op.kind]

    def run_each(shards: Shards) -> Shards:
        return {d: x for group in groups for d, x in within(op, devices, group, shards).items()}

    if op.kind is hlo.ALL_REDUCE and len(op.operands) > 1:
        return lambda operands: _unpacked(op, run_each(_packed(operands)))
    return lambda operands: [run_each(shards) for shards in operands]


def _check_devices(op: Op, count: int) -> None:
    groups = op.attributes.get("replica_groups") or op.attributes.get("source_target_pairs", ())
    named = {device for group in groups for device in group if device >= 0}
    if max(named, default=0) >= count:
        message = f"{op.kind}: it names device {max(named)}, but there are only {count}"
        raise PlaitError(message, op.location)
    if op.kind in _WITHIN_GROUP and 0 < len(named) < count:
        message = f"{op.kind}: its replica_groups must hold all {count} devices"
        raise PlaitError(message, op.location)


def _groups(op: Op, devices: Devices) -> list[Group]:
    """Short groups are written padded with -1. With none written, all the devices make one."""
    written = op["replica_groups"] or [range(devices.count)]
    return [tuple([device for device in group if device >= 0]) for group in written]


def _packed(operands: list[Shards]) -> Shards:
    return {d: np.concatenate([shards[d].ravel() for shards in operands]) for d in operands[0]}


def _unpacked(op: Op, packed: Shards) -> list[Shards]:
    ends = np.cumsum([result.tensor.size for result in op.results]).tolist()
    distinct = {id(flat): flat for flat in packed.values()}
    results = []
    for result, end in zip(op.results, ends, strict=True):
        part = slice(end - result.tensor.size, end)
        views = {key: flat[part].reshape(result.shape) for key, flat in distinct.items()}
        results.append({device: views[id(flat)] for device, flat in packed.items()})
    return results


def _combine(op: Op, arrays: Sequence[Array]) -> Array:
    (body,) = op.regions
    element = body.results[0].tensor.element
    total = np.array(arrays[0], element.dtype, order="C")
    if ufunc := as_ufunc(body):
        with np.errstate(all="ignore"):
            for x in arrays[1:]:
                ufunc(total, x.astype(element.dtype, copy=False), out=total)
        return total
    type = body.results[0].tensor.with_shape(total.shape)
    dimensions = {"dimensions": tuple(range(total.ndim))}
    each = Op(hlo.MAP, (Value(type), Value(type)), (type,), dimensions, op.regions, op.location)
    for x in arrays[1:]:
        (total,) = evaluate_op(each, (total, x.astype(element.dtype)))
    return np.asarray(total, order="C")


def _all_gather(op: Op, devices: Devices, group: Group, shards: Shards) -> Shards:
    whole = _joined(devices.share(group, shards), op["all_gather_dim"])
    return dict.fromkeys(devices.members_here(group), whole)


def _all_reduce(op: Op, devices: Devices, group: Group, shards: Shards) -> Shards:
    here = devices.members_here(group)
    x = shards[here[0]]
    if len(here) == len(group) or x.nbytes <= _SHARED_REDUCTION_BYTES:
        return dict.fromkeys(here, _combine(op, devices.share(group, shards)))
    flat = {device: shards[device].ravel() for device in here}
    if padding := -x.size % len(group):
        flat = {device: np.pad(row, (0, padding)) for device, row in flat.items()}
    received = _exchanged(devices, group, flat, 0)
    combined = {device: _combine(op, parts) for device, parts in received.items()}
    total = _joined(devices.share(group, combined), 0)
    return dict.fromkeys(here, total[: x.size].reshape(x.shape))


def _reduce_scatter(op: Op, devices: Devices, group: Group, shards: Shards) -> Shards:
    received = _exchanged(devices, group, shards, op["scatter_dimension"])
    return {device: _combine(op, parts) for device, parts in received.items()}


def _all_to_all(op: Op, devices: Devices, group: Group, shards: Shards) -> Shards:
    received = _exchanged(devices, group, shards, op["split_dimension"])
    return {device: _joined(parts, op["concat_dimension"]) for device, parts in received.items()}


def _exchanged(devices: Devices, group: Group, shards: Shards, dim: int) -> dict[int, list[Array]]:
    here = devices.members_here(group)
    return devices.swap(group, {d: np.split(shards[d], len(group), dim) for d in here})


def _joined(parts: Sequence[Array], dim: int) -> Array:
    return np.ascontiguousarray(np.concatenate(parts, dim))


_WITHIN_GROUP: dict[OpDef, Callable[[Op, Devices, Group, Shards], Shards]] = {
    hlo.ALL_GATHER: _all_gather,
    hlo.ALL_REDUCE: _all_reduce,
    hlo.ALL_TO_ALL: _all_to_all,
    hlo.REDUCE_SCATTER: _reduce_scatter,
}


def _permute(op: Op, devices: Devices, shards: Shards) -> Shards:
    return _or_zeros(devices.forward(op["source_target_pairs"], shards), shards)


def _broadcast(op: Op, devices: Devices, shards: Shards) -> Shards:
    pairs = [(group[0], device) for group in _groups(op, devices) for device in group]
    return _or_zeros(devices.forward(pairs, shards), shards)


def _or_zeros(received: Shards, shards: Shards) -> Shards:
    return {d: received[d] if d in received else np.zeros_like(x) for d, x in shards.items()}
