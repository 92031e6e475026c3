"""Decides how an op's work is divided: which digits split each of its factors.

The operands and results of an op may disagree. Each in turn gets to have its way, and the
division that costs least wins.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

from plait.dialects.sdy import Factor, FactorKind, ShardingRule
from plait.dialects.sdy.factors import TensorFactors
from plait.dialects.sdy.shardings import shape_of
from plait.distributed.spmd.layout import (
    Digits,
    Layout,
    after,
    count,
    independent_prefix,
    joined,
    split,
)
from plait.distributed.spmd.routes import find_route
from plait.index import ceil_div
from plait.ir import OpDef, TensorType, Type

# What work costs, in bytes sent. Multiplications are priced so high that devices next to never
# repeat each other's: dividing them is what the user sharded the operands for.
_PER_ELEMENT = 1 / 16
_PER_MULTIPLICATION = 1

Assignment = tuple[Digits, ...]  # By factor.


class Party(NamedTuple):
    """An operand and the layouts it is at hand in, or a result and the one it is wanted in."""

    type: Type
    layouts: tuple[Layout, ...]


class Problem(NamedTuple):
    """An op to be divided among devices: its factors, and the layouts around it."""

    rule: ShardingRule
    operands: tuple[Party, ...]
    results: tuple[Party, ...]
    devices: int
    reducer: OpDef | None = None  # What combines the results of a split reduction.
    exact: frozenset[int] = frozenset()  # Factors that must not be padded.
    is_product: bool = False  # Whether it multiplies once for each combination of its factors.
    held: Digits = ()  # The manual axes, along which nothing may be moved.


class Division(NamedTuple):
    """How each factor is split, and the layouts and the cost that follow."""

    factors: Assignment
    operands: tuple[Layout, ...]
    results: tuple[Layout, ...]
    cost: float  # Bytes sent, with work counted as bytes too.


def keeping_whole(rule: ShardingRule, is_whole: Callable[[int, Factor], bool]) -> ShardingRule:
    """The rule in which some factors, picked by index and value, cannot be split."""
    factors = [
        factor._replace(kind=FactorKind.NEED_REPLICATION) if is_whole(index, factor) else factor
        for index, factor in enumerate(rule.factors)
    ]
    return replace(rule, factors=tuple(factors))


def bytes_to_reshard(
    type: Type, source: Layout, target: Layout, devices: int, held: Digits
) -> float:
    """What each device sends to move a tensor from one layout to another."""
    if source == target or not isinstance(type, TensorType):
        return 0
    route = find_route(type.shape, source, target.reduced, devices, held)
    return route.sent * type.element.dtype.itemsize


@lru_cache(maxsize=8192)
def divide(problem: Problem) -> Division:
    """The cheapest division. Every factor but those that need replication may be split."""
    divisions = [_division(problem, choice) for choice in dict.fromkeys(_assignments(problem))]
    return min(divisions, key=lambda division: division.cost)


def _assignments(problem: Problem) -> Iterator[Assignment]:
    rule = problem.rule
    parties = zip(rule.results + rule.operands, problem.results + problem.operands, strict=True)
    # Equal wishes count once, or a concatenation of many operands would take quadratic time.
    wishes = dict.fromkeys((tensor, at) for tensor, party in parties for at in party.layouts)
    projected = [project(rule, tensor, layout) for tensor, layout in wishes]
    for leader, (_, layout) in zip(projected, wishes, strict=True):
        agreed = merge(problem, [leader, *projected])
        yield agreed
        yield merge(problem, [leader])
        yield _relocate(problem, agreed, layout)


def project(rule: ShardingRule, tensor: TensorFactors, layout: Layout) -> Assignment:
    """The digits that a tensor's layout puts on each factor."""
    assignment: list[Digits] = [()] * len(rule.factors)
    for factors, digits in zip(tensor, layout.dims, strict=True):
        if len(factors) == 1:
            assignment[factors[0]] = digits
            continue
        for factor in factors:
            assignment[factor], digits = split(digits, rule.factors[factor].size)
    return tuple(assignment)


def merge(problem: Problem, wishes: Sequence[Assignment]) -> Assignment:
    """Grant each wish as far as the earlier ones allow."""
    granted: list[Digits] = [()] * len(problem.rule.factors)
    for wish in wishes:
        for factor, digits in enumerate(wish):
            if digits and (more := after(granted[factor], digits)):
                _grant(problem, granted, factor, more)
    return tuple(granted)


def _relocate(problem: Problem, assignment: Assignment, layout: Layout) -> Assignment:
    """Move the digits that found no place to other factors, as when sorting a split dimension."""
    granted = list(assignment)
    for digit in itertools.chain(*layout.dims):
        for index, factor in enumerate(problem.rule.factors):
            if factor.kind is FactorKind.PASS_THROUGH and factor.size >= digit.size:
                _grant(problem, granted, index, (digit,))
    return tuple(granted)


def _grant(problem: Problem, granted: list[Digits], index: int, more: Digits) -> None:
    """Split a factor further, along as many of `more` as it can take."""
    factors = problem.rule.factors
    if factors[index].kind is FactorKind.NEED_REPLICATION:
        return
    digits = joined(granted[index] + independent_prefix(more, [*itertools.chain(*granted)]))
    compound = [
        dim for tensor in problem.rule.tensors for dim in tensor if index in dim and dim[1:]
    ]
    # A tile is contiguous, so a factor is split only once those above it are split completely.
    majors = [major for dim in compound for major in dim[: dim.index(index)]]
    if all(count(granted[major]) == factors[major].size for major in majors):
        is_exact = compound or index in problem.exact
        granted[index] = split(digits, factors[index].size)[0] if is_exact else digits


def _division(problem: Problem, assignment: Assignment) -> Division:
    operands, results = layouts_of(problem, assignment)
    cost = _bytes_sent(problem, operands, results) + work(problem, assignment, operands + results)
    return Division(assignment, operands, results, cost)


def layouts_of(
    problem: Problem, assignment: Assignment
) -> tuple[tuple[Layout, ...], tuple[Layout, ...]]:
    """Those that the operands are needed in, and those that the results come out in."""
    rule = problem.rule
    summed = [
        digit
        for factor, digits in zip(rule.factors, assignment, strict=True)
        if factor.kind is FactorKind.REDUCTION
        for digit in digits
    ]

    def layout(tensor: TensorFactors) -> Layout:
        return Layout(tuple([joined(d for f in dim for d in assignment[f]) for dim in tensor]))

    results = [layout(tensor).with_partial(summed, problem.reducer) for tensor in rule.results]
    return tuple(map(layout, rule.operands)), tuple(results)


def work(problem: Problem, assignment: Assignment, layouts: Sequence[Layout]) -> float:
    """The cost of one device's arithmetic, counted in bytes sent."""
    if problem.is_product:
        splits = zip(problem.rule.factors, map(count, assignment), strict=True)
        return _PER_MULTIPLICATION * math.prod(ceil_div(factor.size, k) for factor, k in splits)
    tiles = zip(problem.operands + problem.results, layouts, strict=True)
    return _PER_ELEMENT * sum(math.prod(at.local_shape(shape_of(x.type))) for x, at in tiles)


def _bytes_sent(problem: Problem, operands: Sequence[Layout], results: Sequence[Layout]) -> float:
    to_reshard = partial(bytes_to_reshard, devices=problem.devices, held=problem.held)
    sent = 0.0
    for (type, at_hand), needed in zip(problem.operands, operands, strict=True):
        sent += min(to_reshard(type, layout, needed) for layout in at_hand)
    for (type, wanted), made in zip(problem.results, results, strict=True):
        sent += to_reshard(type, made, wanted[0] if wanted else made.reduced)
    return sent
