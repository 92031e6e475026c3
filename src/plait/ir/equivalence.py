"""Keys that are equal for ops, and for regions, that compute the same thing."""

from __future__ import annotations

from collections.abc import Hashable

from plait.ir.attributes import attribute_key
from plait.ir.nodes import Op, Region, Value


def op_key(op: Op) -> Hashable:
    """Equal for ops of one kind with the same operands and equal attributes and regions."""
    operands = op.operands
    if op.commutes():
        operands = tuple(sorted(operands, key=id))
    attributes = attribute_key(op.attributes) if op.attributes else None
    return op.kind, operands, attributes, op.types, tuple([region_key(r) for r in op.regions])


def region_key(region: Region, numbers: dict[Value, int] | None = None) -> Hashable:
    """Equal for regions that differ only in names and locations, and capture the same values."""
    numbers = {} if numbers is None else numbers
    for argument in region.arguments:
        numbers[argument] = len(numbers)
    steps = []
    for op in region.ops:
        operands = tuple([numbers.get(v, v) for v in op.operands])
        nested = tuple([region_key(r, numbers) for r in op.regions])
        steps.append((op.kind, operands, attribute_key(op.attributes), op.types, nested))
        for result in op.results:
            numbers[result] = len(numbers)
    return region.type.arguments, tuple(steps), tuple([numbers.get(v, v) for v in region.results])
