"""Sharding groups: values that must be sharded alike though no data flows between them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from plait.dialects import sdy
from plait.dialects.sdy import Sharding
from plait.distributed.sharding.editing import Edit, Wrapper, ops_of
from plait.distributed.sharding.flows import Flows
from plait.distributed.sharding.table import ShardingTable
from plait.errors import PlaitError
from plait.ir import Module, Op, Region, Value


def import_sharding_groups(module: Module) -> Module:
    """Merge sharding groups that share a value, and number the groups from 0."""
    ops = ops_of(module, sdy.SHARDING_GROUP)
    if not ops:
        return module
    _check_groups(module)
    leaders = _leaders(ops)
    numbers: dict[int, int] = {}
    seen: set[Value] = set()
    edit = Edit()
    for op in ops:
        number = numbers.setdefault(leaders[op["group_id"]], len(numbers))
        if op.operands[0] in seen:
            edit.remove(op)
        else:
            edit.update(op, {"group_id": number})
        seen.add(op.operands[0])
    return edit.apply(module)


def remove_sharding_groups(module: Module) -> Module:
    """Remove the sharding groups, which have done their work once propagation is over."""
    edit = Edit()
    for op in ops_of(module, sdy.SHARDING_GROUP):
        edit.remove(op)
    return edit.apply(module)


def _leaders(ops: list[Op]) -> dict[int, int]:
    """For each group, one that stands for all the groups that shared values link it to."""
    parents = {op["group_id"]: op["group_id"] for op in ops}

    def find(group: int) -> int:
        while parents[group] != group:
            parents[group] = parents[parents[group]]
            group = parents[group]
        return group

    first_groups: dict[Value, int] = {}
    for op in ops:
        first = first_groups.setdefault(op.operands[0], op["group_id"])
        parents[find(op["group_id"])] = find(first)
    return {group: find(group) for group in parents}


def _check_groups(module: Module) -> None:
    first: dict[int, tuple[Op, Op | None]] = {}
    for function in module.functions.values():
        for op, scope in _with_manual_scope(function.body, None):
            other, other_scope = first.setdefault(op["group_id"], (op, scope))
            group = f"sharding group {op['group_id']}"
            if scope is not other_scope:
                message = f"{group} crosses the boundary of a manual computation"
                raise PlaitError(message, op.location)
            if op.operands[0].shape != other.operands[0].shape:
                types = f"{other.operands[0].type} and {op.operands[0].type}"
                raise PlaitError(f"{group} has values of different shapes: {types}", op.location)


def _with_manual_scope(region: Region, scope: Op | None) -> Iterator[tuple[Op, Op | None]]:
    for op in region.ops:
        if op.kind is sdy.SHARDING_GROUP:
            yield op, scope
        inner_scope = op if op.kind is sdy.MANUAL_COMPUTATION else scope
        for nested in op.regions:
            yield from _with_manual_scope(nested, inner_scope)


def _members(table: ShardingTable) -> list[list[Value]]:
    ops = [op for op in table.ops if op.kind is sdy.SHARDING_GROUP]
    leaders = _leaders(ops)
    members: defaultdict[int, dict[Value, None]] = defaultdict(dict)
    for op in ops:
        members[leaders[op["group_id"]]][op.operands[0]] = None
    return [list(values) for values in members.values()]


def _written_shardings(table: ShardingTable, members: list[Value]) -> list[Sharding]:
    """The different shardings in a group, leaving out any that says nothing."""
    found = dict.fromkeys(filter(None, map(table.__getitem__, members)))
    return [s for s in found if s != Sharding.unsplit(s.mesh, members[0].type, is_open=True)]


def separate_conflicting_groups(module: Module, flows: Flows) -> Module:
    """Where members of a group are sharded differently, group open copies of them instead."""
    if not ops_of(module, sdy.SHARDING_GROUP):
        return module
    _check_groups(module)
    table, edit = ShardingTable(module, flows), Edit()
    for members in _members(table):
        if len(written := _written_shardings(table, members)) > 1:
            free = Sharding.unsplit(written[0].mesh, members[0].type, is_open=True)
            for member in members:
                edit.wrap(member, Wrapper(sdy.SHARDING_CONSTRAINT, {"sharding": free}))
    return edit.apply(module)


def join_groups(table: ShardingTable) -> dict[Value, list[Value]]:
    """Give each group's members its one written sharding. Gives each member's group, by home."""
    groups = {}
    for members in _members(table):
        homes = [table.home(member) for member in members]
        groups.update(dict.fromkeys(homes, homes))
        for sharding in _written_shardings(table, members)[:1]:
            table.shardings.update(dict.fromkeys(homes, sharding))
    return groups
