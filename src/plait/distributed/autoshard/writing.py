"""Writes the options that were chosen into the module, as shardings."""

from __future__ import annotations

from collections.abc import Sequence

from plait.dialects import sdy
from plait.dialects import stablehlo as hlo
from plait.distributed.autoshard.decisions import Decisions, Placement
from plait.distributed.autoshard.timeline import Timeline, can_be_split
from plait.distributed.sharding.cleanup import lift_inlined_meshes
from plait.distributed.sharding.editing import Edit, Wrapper
from plait.distributed.sharding.flows import Flow
from plait.distributed.sharding.table import ShardingTable
from plait.ir import Module, Value


def with_shardings(timeline: Timeline, decisions: Decisions, options: Sequence[int]) -> Module:
    """Each value gets a closed sharding, and each operand that has to move a constraint."""

    def chosen(placement: Placement) -> sdy.Sharding:
        return timeline.space.sharding(placement.layouts[options[placement.decision]])

    table, edit = ShardingTable(timeline.table.module), Edit()
    placements = decisions.placements | _result_placements(table, timeline, decisions)
    for value, placement in placements.items():
        if not can_be_split(value) or value.made_by(sdy.MANUAL_COMPUTATION):
            continue
        if value.made_by(hlo.WHILE) and table[value] is None:
            _constrain_state(edit, table.flows[value], chosen(placement))
        else:
            table[value] = _completed(table[value], chosen(placement))
    for supply in decisions.supplies:
        for need in supply.needs:
            if need.use and (sharding := chosen(need.placement)) != chosen(supply.placement):
                edit.wrap_use(need.use, _constraint(sharding))
    return lift_inlined_meshes(table.written(edit))


def _result_placements(
    table: ShardingTable, timeline: Timeline, decisions: Decisions
) -> dict[Value, Placement]:
    """A result lies as was decided for it; else as the argument it replaces; else as it is made."""
    entry, found = table.module.entry(), {}
    for position, result in enumerate(table.function_results[entry.name]):
        made = table.home(entry.body.results[position])
        for source in (made, timeline.replaced.get(position), timeline.results[position]):
            if source and source in decisions.placements:
                found[result] = decisions.placements[source]
    return found


def _constrain_state(edit: Edit, flow: Flow, sharding: sdy.Sharding) -> None:
    """Shard a loop's state by constraints around it.

    XLA cannot read a sharding on a loop that hands some of its state on unchanged.
    """
    for use in flow.sources:
        edit.wrap_use(use, _constraint(sharding))
    for value in (flow.owner, *flow.aliases):
        edit.wrap(value, _constraint(sharding))


def _constraint(sharding: sdy.Sharding) -> Wrapper:
    return Wrapper(sdy.SHARDING_CONSTRAINT, {"sharding": sharding})


def _completed(written: sdy.Sharding | None, chosen: sdy.Sharding) -> sdy.Sharding:
    if written is None or written.mesh.is_empty:
        return chosen
    if written.is_closed:
        return written
    dims = zip(written.dims, chosen.dims, strict=True)
    return written.with_dims(new if old.is_open else old for old, new in dims).closed()
