"""Estimates of how long work takes, and the division of layers into stages that they lead to."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from plait.dialects import stablehlo as hlo
from plait.ir import Op, Region, TensorType, Trait

# The unit is one multiplication and addition inside a matrix product.
_PER_ELEMENT = 8


def estimated_cost(region: Region) -> float:
    """The work in a region, by which stages are balanced.

    A loop's body counts once, since its number of trips is not known.
    """
    return sum(map(_op_cost, region.walk()))


def _op_cost(op: Op) -> float:
    if op.kind is hlo.DOT_GENERAL:
        terms = math.prod(op.operands[0].shape[d] for d in op["lhs_contracting_dimensions"])
        return op.result.tensor.size * terms
    if op.kind is hlo.CONVOLUTION:
        kernel = op.operands[1].tensor
        features = kernel.shape[op["kernel_output_feature_dimension"]]
        return op.result.tensor.size * kernel.size / max(features, 1)
    if Trait.VIEW in op.kind.traits or not op.operands:
        return 0
    # A lookup reads only the rows that it gives.
    touched = op.results if op.kind is hlo.GATHER else op.operands + op.results
    sizes = [value.type.size for value in touched if isinstance(value.type, TensorType)]
    return _PER_ELEMENT * max(sizes, default=0)


def balance(costs: Sequence[float], stages: int) -> list[range]:
    """Cut a list into runs, none empty, so that the dearest costs least and the rest are even.

    >>> balance([1, 1, 1, 1, 4], 2)
    [range(0, 4), range(4, 5)]
    """
    sums = [0.0, *itertools.accumulate(costs)]
    # By how many items are covered: the dearest run, the sum of squares, and the cuts.
    best: dict[int, tuple[float, float, tuple[int, ...]]] = {0: (0, 0, (0,))}
    for stage in range(1, stages + 1):
        best = {
            end: min(
                (max(most, cost := sums[end] - sums[start]), squares + cost**2, (*cuts, end))
                for start, (most, squares, cuts) in best.items()
                if start < end
            )
            for end in range(stage, len(costs) - (stages - stage) + 1)
        }
    return list(itertools.starmap(range, itertools.pairwise(best[len(costs)][2])))
