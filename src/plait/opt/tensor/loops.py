"""Finds what a loop does not change, and moves such work out of it."""

from __future__ import annotations

from plait.dialects import stablehlo as hlo
from plait.ir import Builder, Op, Rebuilder, Region, Trait, Value

# These cost no more to compute on the spot than to read from memory.
_FREE = (
    hlo.BROADCAST_IN_DIM,
    hlo.CONSTANT,
    hlo.DYNAMIC_SLICE,
    hlo.IOTA,
    hlo.RESHAPE,
    hlo.REVERSE,
    hlo.SLICE,
    hlo.TRANSPOSE,
)
# Nothing crosses a barrier. The rest might fail, or never end, where no trip would have run them.
_NEVER_HOISTED = (hlo.WHILE, hlo.IF, hlo.CASE, hlo.CUSTOM_CALL, hlo.OPTIMIZATION_BARRIER)


def is_invariant(loop: Op, position: int) -> bool:
    """Whether the body hands on this carried value unchanged, through inner loops or not."""
    body = loop.regions[1]
    value = body.results[position]
    while value is not loop.operands[position] and (inner := value.made_by(hlo.WHILE)):
        index = inner.results.index(value)
        if not is_invariant(inner, index):
            return False
        value = inner.operands[index]
    return value in (body.arguments[position], loop.operands[position])


def hoist_invariants(builder: Builder, region: Region) -> Region:
    """Add to `builder` the work that is the same on every trip, and give the region without it."""
    invariant = _invariant_ops(region)
    hoisted = _worth_hoisting(invariant)
    if not hoisted:
        return region
    results = [result for op in invariant if op in hoisted for result in op.results]
    inside = Rebuilder(Builder())
    outside = Rebuilder(builder).inline(Region((), invariant, results), ())
    inside.mapping.update(zip(results, outside, strict=True))
    remaining = [op for op in region.ops if op not in hoisted]
    return inside.region(Region(region.arguments, remaining, region.results))


def _invariant_ops(region: Region) -> list[Op]:
    varying, invariant = set(region.arguments), []
    for op in region.ops:
        if op.kind in _NEVER_HOISTED or not varying.isdisjoint(op.inputs()) or op.has_effects():
            varying.update(op.results)
        else:
            invariant.append(op)
    return invariant


def _worth_hoisting(invariant: list[Op]) -> set[Op]:
    """All but views, and elementwise ops that would store more than they read, such as masks."""
    hoisted = set()
    elements_read: dict[Value, int] = {}  # For each value that stays, and is computed on the spot.
    for op in invariant:
        if op.kind in _FREE or Trait.ELEMENTWISE in op.kind.traits:
            read = max((elements_read.get(v, v.tensor.size) for v in op.operands), default=1)
            if op.kind in _FREE or op.result.tensor.size > read:
                elements_read[op.result] = read
                continue
        hoisted.add(op)
    return hoisted
