"""Counts the trips of a loop, finds what it does not change, and moves such work out of it."""

from __future__ import annotations

from collections.abc import Mapping

from plait.dialects import stablehlo as hlo
from plait.dialects.lengths import EXTENT, LENGTH, mentions
from plait.index.extents import bound
from plait.ir import Builder, Op, Rebuilder, Region, Trait, Value
from plait.opt.tensor.constants import integer_of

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
    EXTENT,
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


def trip_count(loop: Op, bindings: Mapping[Value, Value] | None = None) -> int | None:
    """The trips of `for (i = a; i < b; i += c)`, where a, b and c are constant integers.

    `bindings` gives what some of the loop's operands and captures are known to be. A loop whose
    counter would wrap round has no count.
    """
    condition, body = loop.regions
    test = condition.results[0].made_by(hlo.COMPARE)
    if test is None or test["comparison_direction"] != "LT":
        return None
    counter, limit = test.operands
    if counter not in condition.arguments or not counter.tensor.element.is_integer:
        return None
    position = condition.arguments.index(counter)
    increment = body.results[position].made_by(hlo.ADD)
    if increment is None or increment.operands[0] is not body.arguments[position]:
        return None
    start, stop, step = (
        _fixed_integer(loop, value, bindings or {})
        for value in (loop.operands[position], limit, increment.operands[1])
    )
    if start is None or stop is None or step is None or step <= 0:
        return None
    trips = max(0, -((start - stop) // step))
    largest = int(hlo.identity(hlo.MINIMUM, counter.tensor.element))
    return trips if start + trips * step <= largest else None


def _fixed_integer(loop: Op, value: Value, bindings: Mapping[Value, Value]) -> int | None:
    """The constant that a value is on every trip, even if the loop carries it."""
    for region in loop.regions:
        if value in region.arguments and is_invariant(loop, i := region.arguments.index(value)):
            value = loop.operands[i]
    return integer_of(bindings.get(value, value))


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
    own_lengths = {op["length"] for op in region.ops if op.kind is LENGTH}
    for op in region.ops:
        stays = op.kind in _NEVER_HOISTED or op.has_effects() or mentions(op, own_lengths)
        if stays or not varying.isdisjoint(op.inputs()):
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
            sizes = [elements_read.get(v, bound(v.tensor.size)) for v in op.operands]
            read = max(sizes, default=1)
            if op.kind in _FREE or bound(op.result.tensor.size) > read:
                elements_read[op.result] = read
                continue
        hoisted.add(op)
    return hoisted
