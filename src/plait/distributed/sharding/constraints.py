"""Sharding constraints: applied to their operands before propagation, and reshards after it."""

from __future__ import annotations

from dataclasses import replace

from plait.dialects import sdy
from plait.dialects.sdy import Sharding
from plait.distributed.sharding.editing import Edit, Use, Wrapper, all_regions, ops_of, uses_of
from plait.distributed.sharding.rules import rule_for
from plait.distributed.sharding.table import ShardingTable
from plait.ir import Module, Op, Region, Value

_CONSTRAINING = (sdy.SHARDING_CONSTRAINT, sdy.MANUAL_COMPUTATION)


def apply_sharding_constraints(module: Module) -> Module:
    """Copy each closed constraint onto its operand, if that has no sharding and no rival one.

    Propagation alone would not do, since it carries axes but not the fact that a dimension is
    closed. The `in_shardings` of a manual computation count as constraints. Where a value goes
    through a chain of constraints, its uses after the chain get the chain's result.
    """
    ops = ops_of(module, *_CONSTRAINING)
    if not ops:
        return module
    applier = _ConstraintApplier(module, ops)
    for op in ops:
        if op.kind is sdy.SHARDING_CONSTRAINT:
            applier.follow_chain(op)
        for position in range(len(op.operands)):
            applier.apply(op, position)
    return applier.table.written(applier.edit)


def _demand(use: Use) -> Sharding | None:
    """The sharding that a use asks of its value, if it is a constraint."""
    if isinstance(use.user, Region) or use.user.kind not in _CONSTRAINING:
        return None
    written = use.user.attributes.get("in_shardings") or sdy.result_shardings(use.user)
    return written[use.position]


class _ConstraintApplier:
    def __init__(self, module: Module, ops: list[Op]) -> None:
        self.table, self.edit = ShardingTable(module), Edit()
        self.uses = uses_of(module, {value for op in ops for value in op.operands + op.results})
        self.wrapped: set[Value] = set()
        self.function_bodies = {function.body for function in module.functions.values()}
        self.places: dict[Op | Region, tuple[Region, int]] = {}

    def _is_settled(self, value: Value) -> bool:
        return value in self.wrapped or self.table[value] is not None

    def apply(self, op: Op, position: int) -> None:
        value, sharding = op.operands[position], _demand(Use(op, position))
        if sharding is None or not sharding.is_closed or self._is_settled(value):
            return
        has_rival = any(_demand(use) not in (None, sharding) for use in self.uses[value])
        if has_rival or not self.table.can_hold(value):
            return
        if not self.table.home(value).made_by(sdy.DATA_FLOW_EDGE):
            self.table[value] = sharding
            if rule := rule_for(op):
                self.edit.update(op, {sdy.SHARDING_RULE: rule})
            return
        # An edge speaks for other values too, so all of this one's uses get a constraint instead.
        self.wrapped.add(value)
        if op.kind is sdy.SHARDING_CONSTRAINT:
            self.edit.remove(op, op.operands)
            self.edit.wrap(value, Wrapper(op.kind, op.attributes))
        else:
            self.edit.wrap(value, Wrapper(sdy.SHARDING_CONSTRAINT, {"sharding": sharding}))
        if sharding.unreduced:
            free = Sharding.unsplit(sharding.mesh, value.type, is_open=True)
            self.table[value] = replace(sharding, dims=free.dims, replicated=())

    def follow_chain(self, head: Op) -> None:
        (value,) = head.operands
        if self._is_settled(value) or not self._only_user(head):
            return
        if any(_demand(use) for use in self.uses[value] if use.user is not head):
            return
        tail = head
        while following := self._only_user(tail):
            tail = following
        if any(map(_demand, self.uses[tail.result])):
            return
        region, end = self._place(tail)
        for use in self.uses[value]:
            use_region, index = self._place(use.user)
            if use_region is region and index > end and use.user not in self.function_bodies:
                self.edit.redirect(use, tail.result)

    def _only_user(self, op: Op) -> Op | None:
        """The constraint that is the one user of this op, if there is one."""
        match self.uses[op.result]:
            case [Use(Op(kind=sdy.SHARDING_CONSTRAINT) as user, _)]:
                return user
        return None

    def _place(self, user: Op | Region) -> tuple[Region, int]:
        if not self.places:
            for region in all_regions(self.table.module):
                users: list[Op | Region] = [*region.ops, region]
                self.places.update({each: (region, index) for index, each in enumerate(users)})
        return self.places[user]


def sharding_constraint_to_reshard(module: Module) -> Module:
    """Turn each `sdy.sharding_constraint` into an `sdy.reshard`."""
    edit = Edit()
    for op in ops_of(module, sdy.SHARDING_CONSTRAINT):
        edit.change(op, op.attributes, sdy.RESHARD)
    return edit.apply(module)
