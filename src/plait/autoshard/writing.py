"""Writes the options that were chosen into the module, as shardings."""

from __future__ import annotations

from collections.abc import Sequence

from plait.autoshard.decisions import Decisions, Placement
from plait.autoshard.timeline import Timeline, can_be_split
from plait.dialects import sdy
from plait.ir import Module, Op
from plait.sharding.cleanup import lift_inlined_meshes
from plait.sharding.editing import Edit, Wrapper
from plait.sharding.table import ShardingTable


def with_shardings(timeline: Timeline, decisions: Decisions, options: Sequence[int]) -> Module:
    """Each value gets a closed sharding, and each operand that has to move a constraint."""
    module = timeline.table.module
    table, edit, entry = ShardingTable(module), Edit(), module.entry()

    def chosen(placement: Placement) -> sdy.Sharding:
        return timeline.space.sharding(placement.layouts[options[placement.decision]])

    placements = dict(decisions.placements)
    for position, result in enumerate(table.function_results[entry.name]):
        source = timeline.replaced.get(position, table.home(entry.body.results[position]))
        if placement := placements.get(timeline.results[position], placements.get(source)):
            placements[result] = placement
    for value, placement in placements.items():
        if can_be_split(value) and not value.made_by(sdy.MANUAL_COMPUTATION):
            table[value] = _completed(table[value], chosen(placement))
    for supply in decisions.supplies:
        for need in supply.needs:
            sharding = chosen(need.placement)
            user = need.use and need.use.user
            is_constraint = isinstance(user, Op) and user.kind in sdy.IDENTITIES
            if need.use and not is_constraint and sharding != chosen(supply.placement):
                edit.wrap_use(need.use, Wrapper(sdy.SHARDING_CONSTRAINT, {"sharding": sharding}))
    return lift_inlined_meshes(table.written(edit))


def _completed(written: sdy.Sharding | None, chosen: sdy.Sharding) -> sdy.Sharding:
    if written is None or written.mesh.is_empty:
        return chosen
    if written.is_closed:
        return written
    dims = zip(written.dims, chosen.dims, strict=True)
    return written.with_dims(new if old.is_open else old for old, new in dims).closed()
