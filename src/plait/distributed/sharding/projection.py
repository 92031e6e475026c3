"""Converts between the axes on a tensor's dimensions and the axes on a rule's factors."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from plait.dialects.sdy import (
    Axes,
    Axis,
    DimSharding,
    Mesh,
    Sharding,
    ShardingRule,
    merged,
    size_of,
)
from plait.dialects.sdy.factors import TensorFactors
from plait.dialects.sdy.shardings import OPEN


@dataclass(slots=True)
class FactorSharding:
    """The axes that split one factor of one tensor."""

    axes: Axes
    is_open: bool
    is_minor_most: bool  # Only the last factor of a dimension may be split unevenly.
    overflow: Axes = ()  # The dimension's further axes, if they do not divide this factor.


class Projection:
    """One tensor's sharding, by factor.

    >>> from plait.dialects.sdy import Factor
    >>> mesh = Mesh((("x", 4),))
    >>> rule = ShardingRule((Factor(2), Factor(8)), (((0, 1),),), (((0,), (1,)),))
    >>> tensor = Projection(rule, rule.operands[0], Sharding.of(mesh, [mesh.axes]))
    >>> print(*tensor.factors[0].axes, *tensor.factors[1].axes)
    "x":(1)2 "x":(2)2
    """

    def __init__(
        self, rule: ShardingRule, tensor: TensorFactors, sharding: Sharding | None
    ) -> None:
        self.rule = rule
        self.tensor = tensor
        self.original = sharding
        self.factors: dict[int, FactorSharding] = {}
        dims = sharding.dims if sharding and sharding.dims else (OPEN,) * len(tensor)
        for factors, dim in zip(tensor, dims, strict=True):
            self._spread(factors, dim)

    def _spread(self, factors: tuple[int, ...], dim: DimSharding) -> None:
        left, is_open = dim.axes, dim.is_open
        for factor in factors[:-1]:
            size = self.rule.factors[factor].size
            taken, left = take_dividing(left, size)
            self.factors[factor] = FactorSharding(taken, is_open, False)
            if left and size_of(taken) < size:
                self.factors[factor].overflow, left, is_open = left, (), False
        self.factors[factors[-1]] = FactorSharding(left, is_open, True)

    @property
    def reserved(self) -> Axes:
        """The axes that no factor may take."""
        return self.original.replicated + self.original.unreduced if self.original else ()

    def axes_off(self, factor: int | None) -> list[Axis]:
        """The axes that split the other factors."""
        others = (split for index, split in self.factors.items() if index != factor)
        return [axis for split in others for axis in split.overflow + split.axes]

    def sharding(self, mesh: Mesh, *, closed: bool = False) -> Sharding:
        """The sharding by dimension again. It has no priorities."""
        dims = tuple(
            DimSharding(self._gather(factors), self.factors[factors[0]].is_open and not closed)
            for factors in self.tensor
        )
        if (old := self.original) is None:
            return Sharding(mesh, dims)
        return Sharding(mesh, dims, old.replicated, old.unreduced, old.reduction)

    def _gather(self, factors: tuple[int, ...]) -> Axes:
        axes: list[Axis] = []
        for factor in factors:
            split = self.factors[factor]
            axes += split.axes + split.overflow
            # Splitting a minor factor under one that is not fully split would give strided pieces.
            if split.overflow or size_of(split.axes) < self.rule.factors[factor].size:
                break
        return merged(axes)


def project(rule: ShardingRule, shardings: Sequence[Sharding | None]) -> list[Projection]:
    """A projection for each operand, then for each result."""
    pairs = zip(rule.tensors, shardings, strict=True)
    return [Projection(rule, tensor, sharding) for tensor, sharding in pairs]


def take_dividing(axes: Axes, size: int) -> tuple[Axes, Axes]:
    """The longest prefix of the axes that divides `size`, and the rest. One axis may be cut."""
    for index, axis in enumerate(axes):
        common = math.gcd(size, axis.size)
        if common == axis.size:
            size //= common
        elif common == 1:
            return axes[:index], axes[index:]
        else:
            major, minor = axis.split(common)
            return (*axes[:index], major), (minor, *axes[index + 1 :])
    return axes, ()


def common_mesh(shardings: Iterable[Sharding | None]) -> Mesh | None:
    """The one mesh of the shardings, not counting empty ones; None if there are two or none."""
    meshes = [sharding.mesh for sharding in shardings if sharding is not None]
    real = [mesh for mesh in meshes if not mesh.is_empty]
    if not real:
        return meshes[-1] if meshes else None
    return real[0] if all(real[0].same_layout(mesh) for mesh in real) else None
