"""One step of propagation: from the shardings around an op, and its rule, to larger ones.

Both strategies first find, for each factor, the axes that its tensors agree on. They differ when
two factors want the same axis: the basic one gives it to neither, the aggressive one picks.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile

from plait.dialects.sdy import Axes, Axis, Sharding, ShardingRule, size_of
from plait.dialects.sdy.meshes import common_prefix, is_prefix, prefix_avoiding
from plait.distributed.sharding.projection import FactorSharding, Projection, common_mesh, project
from plait.records import record


class Direction(enum.Flag):
    """The ways in which shardings may cross an op."""

    NONE = 0
    FORWARD = 1  # From operands to results.
    BACKWARD = 2
    BOTH = 3


@record
class StepPolicy:
    """Everything but the shardings that decides the outcome of a step."""

    rule: ShardingRule
    directions: tuple[Direction, ...]  # By factor.
    is_elementwise: bool = False
    conservative: bool = False  # Never cut an axis into sub-axes.
    allow_sideways: bool = False

    def may_change(self, tensor: int, factor: int) -> bool:
        """Whether the tensor may gain axes on the factor.

        Going forward only results change, and going backward only operands.
        """
        toward = Direction.BACKWARD if tensor < len(self.rule.operands) else Direction.FORWARD
        return self.allow_sideways or toward in self.directions[factor]


# Yields (tensor, factor, axes) to offer. Each offer is settled before the strategy goes on.
ConflictStrategy = Callable[[StepPolicy, list[Projection]], Iterator[tuple[int, int, Axes]]]


def step(
    strategy: ConflictStrategy, policy: StepPolicy, shardings: Sequence[Sharding | None]
) -> list[tuple[int, Sharding]]:
    """The position and the new sharding of each tensor that changes."""
    if not any(sharding and sharding.is_split for sharding in shardings):
        return []
    mesh = common_mesh(shardings)
    if mesh is None:
        return []
    tensors = project(policy.rule, shardings)
    grown = set()
    for position, factor, axes in strategy(policy, tensors):
        split = tensors[position].factors[factor]
        if (
            axes != split.axes
            and is_prefix(split.axes, axes)
            and policy.may_change(position, factor)
        ):
            split.axes = axes
            grown.add(position)
    changes = [(position, tensors[position].sharding(mesh)) for position in sorted(grown)]
    return [
        (i, new) for i, new in changes if new != shardings[i] and (shardings[i] or new.is_split)
    ]


def basic(policy: StepPolicy, tensors: list[Projection]) -> Iterator[tuple[int, int, Axes]]:
    """Offer a factor only the axes that every tensor of the op can take."""
    for factor in range(len(policy.directions)):
        axes = _agreed_axes(policy, tensors, factor)
        for tensor in tensors if axes else ():
            axes = prefix_avoiding(axes, tensor.axes_off(factor))
            if factor in tensor.factors:
                axes = _acceptable(axes, tensor, factor)
        for position, tensor in enumerate(tensors):
            if factor in tensor.factors:
                yield position, factor, _permitted(policy, axes)


def aggressive(policy: StepPolicy, tensors: list[Projection]) -> Iterator[tuple[int, int, Axes]]:
    """Offer each tensor what it can take. Factors whose axes come from larger tensors go first."""
    agreed = {f: _agreed_axes(policy, tensors, f) for f in range(len(policy.directions))}
    wanted = [factor for factor, axes in agreed.items() if axes]
    wanted.sort(key=lambda factor: _precedence(policy, tensors, factor, agreed[factor]))
    operand_count = len(policy.rule.operands)
    for position in (*range(operand_count, len(tensors)), *range(operand_count)):
        tensor = tensors[position]
        for factor in filter(tensor.factors.__contains__, wanted):
            axes = _acceptable(agreed[factor], tensor, factor)
            axes = _permitted(policy, prefix_avoiding(axes, tensor.axes_off(factor)))
            if policy.is_elementwise and position < operand_count:
                axes = _no_more_than(tensors[operand_count:], factor, axes)
            yield position, factor, axes


def _precedence(
    policy: StepPolicy, tensors: list[Projection], factor: int, axes: Axes
) -> tuple[int, int, int]:
    sources = [
        (-math.prod([policy.rule.factors[f].size for f in tensor.factors]), position)
        for position, tensor in enumerate(tensors)
        if factor in tensor.factors and is_prefix(axes, tensor.factors[factor].axes)
    ]
    negated_size, position = min(sources, default=(1, -1))
    return negated_size, -size_of(axes) if policy.is_elementwise else 0, position


def _no_more_than(results: list[Projection], factor: int, axes: Axes) -> Axes:
    """The axes, cut down to those that the results have on the factor.

    Splitting an operand further than the result would only have to be undone.
    """
    for result in results:
        if factor in result.factors and is_prefix(result.factors[factor].axes, axes):
            axes = result.factors[factor].axes
    return axes


def _agreed_axes(policy: StepPolicy, tensors: list[Projection], factor: int) -> Axes:
    """The longest axes that extend, or are a prefix of, those of each tensor with the factor."""
    direction = policy.directions[factor]
    if not direction:
        return ()
    operand_count = len(policy.rule.operands)
    sources, targets = tensors[:operand_count], tensors[operand_count:]
    if direction is Direction.BACKWARD:
        sources, targets = targets, sources
    agreed: Axes = ()
    can_grow = True
    for group in (sources, targets):
        for axes in (tensor.factors[factor].axes for tensor in group if factor in tensor.factors):
            if is_prefix(agreed, axes):
                agreed = axes if can_grow else agreed
            elif not is_prefix(axes, agreed):
                agreed, can_grow = common_prefix(agreed, axes), False
        can_grow &= direction is Direction.BOTH
    return agreed


def _acceptable(axes: Axes, tensor: Projection, factor: int) -> Axes:
    """The longest prefix that one factor of a tensor has already or could take."""
    axes = prefix_avoiding(axes, tensor.reserved)
    size = tensor.rule.factors[factor].size
    for index, axis in enumerate(axes):
        room, uneven = divmod(size, size_of(axes[:index]))
        part = _acceptable_part(axis, tensor.factors[factor], 1 if uneven else room)
        if part != axis:
            return (*axes[:index], part) if part else axes[:index]
    return axes


def _acceptable_part(axis: Axis, split: FactorSharding, room: int) -> Axis | None:
    if any(present.contains(axis) for present in split.axes):
        return axis
    if split.is_open and not split.overflow:
        fitting = math.gcd(room, axis.size)
        if split.is_minor_most or fitting == axis.size:
            return axis
        if fitting > 1:
            return axis.split(fitting)[0]
    return split.axes[-1] if split.axes and split.axes[-1].is_prefix_of(axis) else None


def _permitted(policy: StepPolicy, axes: Axes) -> Axes:
    return tuple(takewhile(lambda axis: axis.is_whole, axes)) if policy.conservative else axes
