"""Puts fragments in the order that a schedule asks for, or says why that would deadlock."""

from __future__ import annotations

import graphlib
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence

from plait.dialects import mpmd
from plait.distributed.mpmd.fragments import (
    describe,
    is_backward,
    is_named,
    map_pipelines,
    microbatch_of,
    producers,
    reordered,
    without_transfers,
)
from plait.distributed.mpmd.schedules import Depth, PipelineSchedule, Unit, UnitKind, read_schedule
from plait.errors import PlaitError
from plait.ir import Function, Module, Op, Region

SCHEDULE = "plait.pipeline_schedule"

_DEFAULT = "1F1B"  # As in Shardy.
_LONGEST_CYCLE_SHOWN = 8


def schedule_of(function: Function, name: str | None = None) -> PipelineSchedule | None:
    """The schedule that is named, or else the one that the function's attribute asks for."""
    text = function.attributes.get(SCHEDULE, _DEFAULT) if name is None else name
    try:
        return read_schedule(text, len(mpmd.topology_of(function).meshes))
    except PlaitError as error:
        raise error.at(function.location) from None


def _kind_of(fragment: Op) -> UnitKind:
    if mpmd.WEIGHT_GRADIENTS in fragment.attributes:
        return "W"
    return "B" if is_backward(fragment) else "F"


def units_of(function: Function) -> dict[Op, Unit]:
    """The fragments that a schedule orders: the named ones that belong to a microbatch."""
    names = mpmd.topology_of(function).names
    counted = [(op, microbatch_of(op)) for op in function.body.ops if is_named(op)]
    microbatches = {op: microbatch for op, microbatch in counted if microbatch is not None}
    places = {
        op: (op.attributes.get("stage_id", 0), names.index(op["mesh_name"])) for op in microbatches
    }
    stages = {place: stage for stage, place in enumerate(sorted(set(places.values())))}
    return {
        op: Unit(_kind_of(op), microbatch, stages[places[op]], places[op][1])
        for op, microbatch in microbatches.items()
    }


def schedule_fragments(module: Module, *, must_happen_before: str | None = None) -> Module:
    """Order each mesh's fragments by a schedule, having checked that it cannot deadlock.

    The option names the schedule; by default the function's attribute does. In the result each
    value is made before it is used, so meshes that run their own fragments in order all finish.
    """

    def schedule(function: Function) -> Region:
        chosen = schedule_of(function, must_happen_before)
        ops = without_transfers(function.body)
        waits = {op: producers(op) for op in ops}
        for order in _orders(function, chosen) if chosen else ():
            for first, second in itertools.pairwise(order):
                waits[second].append(first)
        return reordered(function.body, _sorted(ops, waits))

    return map_pipelines(module, schedule)


def _orders(function: Function, schedule: PipelineSchedule) -> list[list[Op]]:
    """Each mesh's units, in order."""
    units = units_of(function)
    stages = len({unit.stage for unit in units.values()})
    depth = Depth(stages, len(mpmd.topology_of(function).meshes))
    keys, by_mesh = {}, defaultdict(list)
    for op, unit in units.items():
        try:
            keys[op] = schedule.key(unit, depth)
        except PlaitError as error:
            raise PlaitError(f"{error.message}, which is {describe(op)}", op.location) from None
        by_mesh[unit.mesh].append(op)
    return [sorted(ops, key=keys.__getitem__) for ops in by_mesh.values()]


def _sorted(ops: Sequence[Op], waits: Mapping[Op, Sequence[Op]]) -> list[Op]:
    """The order of going through the ops again and again, each time taking those that are ready."""
    position = {op: index for index, op in enumerate(ops)}
    sweeps: dict[Op, int] = {}
    try:
        for op in graphlib.TopologicalSorter(waits).static_order():
            after = [sweeps[other] + (position[other] > position[op]) for other in waits[op]]
            sweeps[op] = max(after, default=0)
    except graphlib.CycleError as error:
        raise _deadlock(error.args[1][::-1]) from None
    return sorted(ops, key=sweeps.__getitem__)


def _deadlock(cycle: Sequence[Op]) -> PlaitError:
    """The error for a schedule that cannot run.

    Each op of the cycle waits for the next, and the last is the first again.
    """
    links = [
        f"{'needs a result of' if second in producers(first) else 'is to run after'} "
        f"{describe(second) if second.kind in mpmd.FRAGMENTS else second.kind}"
        for first, second in itertools.pairwise(cycle)
    ]
    if len(links) > _LONGEST_CYCLE_SHOWN:
        links[_LONGEST_CYCLE_SHOWN - 1 :] = [f"in the end waits for {describe(cycle[0])}"]
    message = f"the schedule would deadlock: {describe(cycle[0])} " + ",\n  which ".join(links)
    return PlaitError(message, cycle[0].location)
