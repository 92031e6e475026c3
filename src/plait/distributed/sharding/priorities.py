"""Who goes first. Propagation runs to a fixed point many times, letting more through each time."""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from plait.dialects import sdy
from plait.dialects import stablehlo as hlo
from plait.dialects.sdy import Factor, FactorKind, Sharding
from plait.dialects.sdy.shardings import CLOSED
from plait.distributed.sharding.strategies import Direction
from plait.ir import Op, Trait, Value


class Role(enum.Enum):
    """What the order of ops depends on."""

    ELEMENTWISE = enum.auto()
    FORWARDING = enum.auto()  # Its result is its operand, at most rearranged.
    DYNAMIC_SLICE = enum.auto()
    BROADCAST = enum.auto()
    OTHER = enum.auto()


class OpPriority(enum.IntEnum):
    """A round of propagation by op priority.

    Each lets through what the one before does, and more.
    """

    CHEAP_OPS_WITH_UNSHARED_OPERANDS = enum.auto()
    CHEAP_OPS = enum.auto()
    PASS_THROUGH_FACTORS = enum.auto()
    ALL_BUT_BROADCASTS_FORWARD = enum.auto()
    ALL = enum.auto()


_ROLES = {
    hlo.BROADCAST_IN_DIM: Role.BROADCAST,
    hlo.DYNAMIC_SLICE: Role.DYNAMIC_SLICE,
    hlo.DYNAMIC_UPDATE_SLICE: Role.DYNAMIC_SLICE,
    hlo.RESHAPE: Role.FORWARDING,
    hlo.TRANSPOSE: Role.FORWARDING,
    sdy.DATA_FLOW_EDGE: Role.FORWARDING,
    sdy.FUNC_DATA_FLOW_EDGE: Role.FORWARDING,
    **dict.fromkeys(
        (hlo.CLAMP, hlo.SELECT, sdy.PROPAGATION_BARRIER, sdy.RESHARD, sdy.SHARDING_CONSTRAINT),
        Role.ELEMENTWISE,
    ),
}
_CHEAP = {
    Role.ELEMENTWISE: Direction.BOTH,
    Role.FORWARDING: Direction.BOTH,
    Role.DYNAMIC_SLICE: Direction.FORWARD,
}


def role_of(op: Op) -> Role:
    """The op's role, which decides in which round shardings first cross it."""
    if op.kind is hlo.BITCAST_CONVERT:
        return Role.ELEMENTWISE if op.operands[0].shape == op.result.shape else Role.OTHER
    if op.kind is hlo.CUSTOM_CALL and op["call_target_name"] in ("MoveToDevice", "MoveToHost"):
        return Role.FORWARDING
    if Trait.ELEMENTWISE in op.kind.traits:
        return Role.ELEMENTWISE
    return _ROLES.get(op.kind, Role.OTHER)


def direction_at(stage: OpPriority, role: Role, shares_operands: bool, factor: Factor) -> Direction:
    """Which way shardings may cross one factor of an op."""
    if stage is OpPriority.CHEAP_OPS_WITH_UNSHARED_OPERANDS and shares_operands:
        return Direction.NONE
    if stage is OpPriority.ALL:
        return Direction.BOTH
    passes_through = (
        stage is OpPriority.PASS_THROUGH_FACTORS and factor.kind is FactorKind.PASS_THROUGH
    )
    if passes_through or stage is OpPriority.ALL_BUT_BROADCASTS_FORWARD:
        # A broadcast's users know better than its small operand how its result should be split.
        return Direction.BACKWARD if role is Role.BROADCAST else Direction.BOTH
    return _CHEAP.get(role, Direction.NONE)


def user_priority_rounds(shardings: dict[Value, Sharding]) -> Iterator[int]:
    """Yield each priority in turn, having changed the table to hold what it may propagate.

    A dimension whose turn has not come is closed and empty, and its axes are kept free for it.
    """
    waiting: defaultdict[int, dict[Value, Sharding]] = defaultdict(dict)
    for value, sharding in list(shardings.items()):
        priorities = {dim.priority for dim in sharding.dims if dim.priority is not None}
        if priorities:
            shardings[value] = _held_back(sharding)
        for priority in priorities - {0}:
            waiting[priority][value] = sharding
    yield 0
    for priority in sorted(waiting):
        for value, written in waiting[priority].items():
            shardings[value] = _released(shardings[value], written, priority)
        yield priority


def _held_back(sharding: Sharding) -> Sharding:
    later = [axis for dim in sharding.dims if dim.priority for axis in dim.axes]
    dims = tuple([CLOSED if d.priority else d._replace(priority=None) for d in sharding.dims])
    replicated = sharding.mesh.in_order((*sharding.replicated, *later))
    return replace(sharding, dims=dims, replicated=replicated)


def _released(current: Sharding, written: Sharding, priority: int) -> Sharding:
    due = {i: dim for i, dim in enumerate(written.dims) if dim.priority == priority}
    axes = {axis for dim in due.values() for axis in dim.axes}
    dims = tuple([due.get(i, dim)._replace(priority=None) for i, dim in enumerate(current.dims)])
    replicated = tuple([axis for axis in current.replicated if axis not in axes])
    return replace(current, dims=dims, replicated=replicated)
