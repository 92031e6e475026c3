"""The ways in which one op can run on a mesh, and what each costs.

Costs are the partitioner's: bytes that a device sends, with work counted as bytes too.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from plait.dialects import sdy
from plait.dialects import stablehlo as hlo
from plait.dialects.sdy import Factor, FactorKind, Sharding, ShardingRule
from plait.dialects.sdy.shardings import shape_of
from plait.distributed.autoshard.space import SearchSpace
from plait.distributed.sharding.rules import identity_rule, rule_for
from plait.distributed.spmd.division import (
    Assignment,
    Party,
    Problem,
    bytes_to_reshard,
    keeping_whole,
    layouts_of,
    merge,
    project,
    work,
)
from plait.distributed.spmd.grid import digits_of, layout_of
from plait.distributed.spmd.layout import Digits, Layout, after, count, joined, split
from plait.distributed.spmd.memory import bytes_of
from plait.distributed.spmd.partitioner import PRODUCTS
from plait.distributed.spmd.plans import PLANS
from plait.distributed.spmd.plans.by_rule import local_rule
from plait.ir import Op, TensorType, Type
from plait.ir.types import U8

_PER_RESHARD = 8  # Bytes. Of two plans that send as much, the simpler one wins.
_MOST_PADDING = 1.25
_WINDOWED = (hlo.CONVOLUTION, hlo.REDUCE_WINDOW, hlo.SELECT_AND_SCATTER)
_HALO_ROWS = 2


class Task(NamedTuple):
    """All that matters of an op. Equal tasks have the same strategies."""

    problem: Problem
    written: tuple[Sharding | None, ...]  # The user's sharding of each result.
    has_windows: bool = False


class Strategy(NamedTuple):
    """One way to divide an op: the layouts of its operands and results, and its cost."""

    operands: tuple[Layout, ...]
    results: tuple[Layout, ...]
    cost: float


def task_of(op: Op, written: tuple[Sharding | None, ...], space: SearchSpace) -> Task:
    """An op's task, given the shardings that the user wrote on its results."""
    operands, results = (
        tuple([Party(value.type, ()) for value in values]) for values in (op.operands, op.results)
    )
    rule = _splittable_rule(op) or _whole_rule(operands, results)
    is_product = op.kind in PRODUCTS
    problem = Problem(rule, operands, results, space.mesh.size, hlo.ADD, is_product=is_product)
    return Task(problem, written, has_windows=op.kind in _WINDOWED)


def holding(type: Type, written: Sharding | None, space: SearchSpace) -> Task:
    """The task of having a value, as an argument or as a loop's state. It is never padded."""
    rule = identity_rule(shape_of(type), 0, 1)
    exact = frozenset(range(len(rule.factors)))
    return Task(Problem(rule, (), (Party(type, ()),), space.mesh.size, exact=exact), (written,))


def _splittable_rule(op: Op) -> ShardingRule | None:
    """The op's rule, in which only what the partitioner can divide may be split."""
    if op.kind in sdy.IDENTITIES:
        return identity_rule(shape_of(op.result.type), 1, 1)
    rule = rule_for(op)
    if rule is None or any(factor.size == 0 for factor in rule.factors):
        return None
    if op.kind is hlo.CUSTOM_CALL and not rule.is_custom:
        return None
    if op.kind not in PLANS or op.kind in (hlo.RESHAPE, hlo.CUSTOM_CALL):
        return local_rule(op, rule)
    in_results = {factor for tensor in rule.results for dim in tensor for factor in dim}
    minor = {factor for tensor in rule.tensors for dim in tensor for factor in dim[1:]}

    def is_whole(index: int, factor: Factor) -> bool:
        return index in minor or (index not in in_results and factor.kind != FactorKind.REDUCTION)

    return keeping_whole(rule, is_whole)


def _whole_rule(operands: tuple[Party, ...], results: tuple[Party, ...]) -> ShardingRule:
    before, after = (
        tuple([((),) * len(shape_of(party.type)) for party in side]) for side in (operands, results)
    )
    return ShardingRule((), before, after)


@lru_cache(maxsize=4096)
def all_strategies(task: Task, space: SearchSpace) -> tuple[Strategy, ...]:
    """Each way to deal the mesh out to the factors. The first splits as little as it may."""
    rule = task.problem.rule
    wishes = [*space.dealings(len(rule.factors)), *_written_wishes(task)]
    wishes += [_spilled(rule, wish) for wish in wishes]
    cheapest: dict[tuple[Layout, ...], Strategy] = {}
    for assignment in dict.fromkeys(_granted(task, wish, space) for wish in dict.fromkeys(wishes)):
        for strategy in _strategies(task, assignment, space):
            layouts = strategy.operands + strategy.results
            if strategy.cost <= cheapest.get(layouts, strategy).cost:
                cheapest[layouts] = strategy
    return tuple(cheapest.values())


@lru_cache(maxsize=65536)
def matching_strategy(task: Task, position: int, layout: Layout, space: SearchSpace) -> Strategy:
    """The strategy that comes nearest to giving one tensor a layout. Operands count first."""
    rule = task.problem.rule
    wish = project(rule, rule.tensors[position], layout)
    return next(_strategies(task, _granted(task, wish, space), space))


def _written_wishes(task: Task) -> Iterator[Assignment]:
    problem = task.problem
    for tensor, party, written in zip(
        problem.rule.results, problem.results, task.written, strict=True
    ):
        yield project(problem.rule, tensor, layout_of(written, party.type))


def _spilled(rule: ShardingRule, wish: Assignment) -> Assignment:
    """What a short factor has no room for goes to the next, as it does when a reshape cuts one."""
    spilled: list[Digits] = []
    rest: Digits = ()
    for factor, wished in zip(rule.factors, wish, strict=True):
        digits = joined(rest + wished)
        kept, rest = split(digits, factor.size) if count(digits) > factor.size else (digits, ())
        spilled.append(kept)
    return tuple(spilled)


def _granted(task: Task, wish: Assignment, space: SearchSpace) -> Assignment:
    """As much of a wish as the rule allows, without much padding."""
    problem = task.problem
    wasteful = {
        index
        for index, (factor, digits) in enumerate(zip(problem.rule.factors, wish, strict=True))
        if math.ceil(factor.size / count(digits)) * count(digits) > _MOST_PADDING * factor.size
    }
    granted = merge(problem._replace(exact=problem.exact | wasteful), [wish])
    operands, results = layouts_of(problem, granted)
    return granted if all(map(space.can_name, operands + results)) else ((),) * len(wish)


def _strategies(task: Task, assignment: Assignment, space: SearchSpace) -> Iterator[Strategy]:
    """One for each way to finish the op's partial results. The all-reduce is first."""
    problem = task.problem
    operands, made = layouts_of(problem, assignment)
    cost = work(problem, assignment, operands + made) + _neighbours_cost(task, assignment, operands)
    endings = [
        _endings(party.type, layout, written, space)
        for party, layout, written in zip(problem.results, made, task.written, strict=True)
    ]
    for results in zip(*endings, strict=False):
        moves = zip(problem.results, made, results, strict=True)
        sent = sum(reshard_cost(party.type, a, b, problem.devices) for party, a, b in moves)
        yield Strategy(operands, results, cost + sent)


def _neighbours_cost(task: Task, assignment: Assignment, operands: tuple[Layout, ...]) -> float:
    """What devices pass each other: a halo around a window, and at worst the tile in a shift."""
    shares = [
        min(1, _HALO_ROWS * count(digits) / factor.size) if task.has_windows else 1
        for factor, digits in zip(task.problem.rule.factors, assignment, strict=True)
        if digits and factor.kind is FactorKind.PERMUTATION
    ]
    if not shares:
        return 0
    return sum(shares) * bytes_of(operands[0].local_type(task.problem.operands[0].type))


def _endings(
    type: Type, made: Layout, written: Sharding | None, space: SearchSpace
) -> list[Layout]:
    """The layouts that a result may be left in."""
    layouts = [made.reduced]
    for dim, extent in enumerate(shape_of(type) if made.partial else ()):
        scattered = made.reduced.with_dim(dim, made.dims[dim] + made.partial)
        if extent % scattered.counts[dim] == 0 and space.can_name(scattered):
            layouts.append(scattered)
    if written is None:
        return layouts
    allowed = [layout for layout in layouts if _allows(written, type, layout)]
    return allowed or [layout_of(written, type).reduced]


def _allows(written: Sharding, type: Type, layout: Layout) -> bool:
    """Whether a layout only adds free axes to the open dimensions of the user's sharding."""
    start = layout_of(written, type)
    if len(written.dims) != len(layout.dims):
        return layout == start
    barred = digits_of(written.mesh, written.replicated + written.unreduced)
    return all(a.is_independent_of(b) for a in layout.digits for b in barred) and all(
        after(first, digits) is not None if dim.is_open else first == digits
        for dim, first, digits in zip(written.dims, start.dims, layout.dims, strict=True)
    )


def reshard_cost(type: Type, source: Layout, target: Layout, devices: int) -> float:
    """The estimated cost of moving a tensor from one layout to another."""
    if source == target:
        return 0
    return _PER_RESHARD + bytes_of(type) * _share_sent(source, target, devices)


@lru_cache(maxsize=65536)
def _share_sent(source: Layout, target: Layout, devices: int) -> float:
    """The part of a tensor that a device sends. Only the dimensions that are split matter."""
    pairs = sorted(pair for pair in zip(source.dims, target.dims, strict=True) if any(pair))
    before, after = (tuple([pair[side] for pair in pairs]) for side in (0, 1))
    type = TensorType((devices,) * len(pairs), U8)
    sent = bytes_to_reshard(type, source._replace(dims=before), Layout(after), devices, ())
    return sent / type.size
