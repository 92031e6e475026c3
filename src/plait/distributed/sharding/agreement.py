"""Picks one set of axes for each factor of an op whose tensors are sharded in conflicting ways."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from plait.dialects.sdy import Axes, FactorKind, ShardingRule, merged, size_of
from plait.dialects.sdy.meshes import is_prefix, prefix_avoiding
from plait.distributed.sharding.projection import Projection

_PREFERENCE = (
    FactorKind.NEED_REPLICATION,
    FactorKind.PERMUTATION,
    FactorKind.REDUCTION,
    FactorKind.PASS_THROUGH,
)


def agreed_axes(rule: ShardingRule, tensors: list[Projection], sizes: Sequence[int]) -> list[Axes]:
    """For each factor, axes that no other factor has, chosen so that little data has to move."""
    whole = [i for i, f in enumerate(rule.factors) if f.kind is FactorKind.NEED_REPLICATION]
    arrays = [(tensor, size) for tensor, size in zip(tensors, sizes, strict=True) if tensor.factors]
    has_compound_dims = any(len(dim) > 1 for tensor in rule.tensors for dim in tensor)
    if len(arrays) == 2 and not whole and not has_compound_dims:
        return _from_better_side(rule, arrays)
    chosen = _by_vote(rule, arrays)
    for factor in whole:
        displaced, chosen[factor] = chosen[factor], ()
        if all(factor in tensor.factors for tensor, _ in arrays):
            _move_to_batch(rule, [tensor for tensor, _ in arrays], displaced, chosen)
    return chosen


def _from_better_side(rule: ShardingRule, arrays: list[tuple[Projection, int]]) -> list[Axes]:
    """With one operand and one result, keep one of them as it is."""

    def merit(array: tuple[Projection, int]) -> tuple[bool, int, int]:
        tensor, size = array
        split = [rule.factors[f].kind for f, factor in tensor.factors.items() if factor.axes]
        return FactorKind.PERMUTATION not in split, size, size_of(tensor.axes_off(None))

    (kept, _), (other, _) = sorted(arrays, key=merit, reverse=True)
    chosen = {f: prefix_avoiding(s.axes, kept.axes_off(None)) for f, s in other.factors.items()}
    chosen |= {factor: split.axes for factor, split in kept.factors.items()}
    return [chosen.get(factor, ()) for factor in range(len(rule.factors))]


@dataclass(slots=True)
class _Proposal:
    factor: int
    axes: Axes
    votes: int  # The elements of the tensors that have these axes on this factor.


def _by_vote(rule: ShardingRule, arrays: list[tuple[Projection, int]]) -> list[Axes]:
    """Take the best candidate, trim the others so that they do not clash with it, and repeat."""
    chosen: list[Axes] = [()] * len(rule.factors)
    majors = [pair for tensor in rule.tensors for dim in tensor for pair in itertools.pairwise(dim)]

    def is_ready(candidate: _Proposal) -> bool:
        above = [major for major, minor in majors if minor == candidate.factor]
        return all(size_of(chosen[major]) == rule.factors[major].size for major in above)

    def merit(candidate: _Proposal) -> tuple[object, ...]:
        preference = _PREFERENCE.index(rule.factors[candidate.factor].kind)
        gain = size_of(candidate.axes) // size_of(chosen[candidate.factor])
        order = [(axis.name, axis.pre_size, axis.size) for axis in candidate.axes]
        return candidate.votes, preference, gain, candidate.factor, len(order), order

    candidates = _candidates(arrays)
    while best := max(filter(is_ready, candidates), key=merit, default=None):
        factor, axes = best.factor, best.axes
        chosen[factor] = axes
        for candidate in candidates:
            if candidate.factor != factor:
                candidate.axes = prefix_avoiding(candidate.axes, axes)
        candidates = [c for c in candidates if _extends(c.axes, chosen[c.factor])]
    return chosen


def _extends(axes: Axes, prefix: Axes) -> bool:
    return axes != prefix and is_prefix(prefix, axes)


def _candidates(arrays: list[tuple[Projection, int]]) -> list[_Proposal]:
    held = [(f, split.axes, size) for tensor, size in arrays for f, split in tensor.factors.items()]
    prefixes = dict.fromkeys((f, axes[: n + 1]) for f, axes, _ in held for n in range(len(axes)))

    def votes(factor: int, prefix: Axes) -> int:
        return sum(size for f, axes, size in held if f == factor and is_prefix(prefix, axes))

    return [_Proposal(factor, prefix, votes(factor, prefix)) for factor, prefix in prefixes]


def _move_to_batch(
    rule: ShardingRule, tensors: list[Projection], axes: Axes, chosen: list[Axes]
) -> None:
    """Put axes that had to leave a factor onto the factors that all tensors pass through."""
    for index, factor in enumerate(rule.factors):
        if factor.kind is FactorKind.PASS_THROUGH and all(index in t.factors for t in tensors):
            while (
                axes and factor.size and factor.size % (size_of(chosen[index]) * axes[0].size) == 0
            ):
                chosen[index], axes = merged((*chosen[index], axes[0])), axes[1:]


def spread_over_factors(tensor: Projection, axes: Axes) -> None:
    """Deal out axes afresh: each to the first factors that it divides."""
    room = {factor: tensor.rule.factors[factor].size for factor in tensor.factors}
    for split in tensor.factors.values():
        split.axes = split.overflow = ()
    left = list(axes)
    while left:
        shares = [(factor, math.gcd(size, left[0].size)) for factor, size in room.items()]
        factor, share = next(((f, n) for f, n in shares if n > 1), (None, 1))
        if factor is None:
            return
        axis = left.pop(0)
        if share < axis.size:
            axis, rest = axis.split(share)
            left.insert(0, rest)
        room[factor] //= share
        tensor.factors[factor].axes = merged((*tensor.factors[factor].axes, axis))
