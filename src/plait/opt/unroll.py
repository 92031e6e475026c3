"""Writes out short elementwise loops, so that their trips fuse into one pass over memory."""

from __future__ import annotations

from collections.abc import Sequence

from plait.dialects import stablehlo as hlo
from plait.ir import Builder, Module, Op, Rebuilder, Trait, Value
from plait.opt.tensor import simplify
from plait.opt.tensor.constants import splat_of

_MOST_OPS = 600
_LARGEST_INCIDENTAL = 64  # Elements. Ops on so few, such as picking a round's constants, are free.


def unroll_short_loops(module: Module) -> Module:
    """Unroll counted loops that only do elementwise work, such as a random generator's rounds.

    Needs a simplified module, and leaves one.
    """
    if not any(op.kind is hlo.WHILE and _trips_to_unroll(op) for op in module.walk()):
        return module
    return simplify(module.map_bodies(_Unroller(Builder()).region))


def trip_count(loop: Op) -> int | None:
    """The trips of `for (i = a; i < b; i += c)`, where a, b and c are constant integers."""
    condition, body = loop.regions
    test = condition.results[0].made_by(hlo.COMPARE)
    if test is None or test["comparison_direction"] != "LT":
        return None
    counter, bound = test.operands
    if counter not in condition.arguments or not counter.tensor.element.is_integer:
        return None
    position = condition.arguments.index(counter)
    increment = body.results[position].made_by(hlo.ADD)
    if increment is None or increment.operands[0] is not body.arguments[position]:
        return None
    numbers = [splat_of(value) for value in (loop.operands[position], bound, increment.operands[1])]
    known = [int(number) for number in numbers if number is not None]
    if len(known) < 3 or known[2] <= 0:
        return None
    start, stop, step = known
    wraps = stop + step - 1 > int(hlo.identity(hlo.MINIMUM, counter.tensor.element))
    return None if wraps else max(0, -((start - stop) // step))


def _trips_to_unroll(loop: Op) -> int:
    trips, body = trip_count(loop), loop.regions[1]
    large = [op for op in body.ops if any(x.tensor.size > _LARGEST_INCIDENTAL for x in op.results)]
    fuses = all(
        op.kind is hlo.BROADCAST_IN_DIM or Trait.ELEMENTWISE in op.kind.traits for op in large
    )
    is_plain = not loop.has_effects() and not any(op.regions for op in body.ops)
    return (
        trips
        if trips and large and fuses and is_plain and trips * len(body.ops) <= _MOST_OPS
        else 0
    )


class _Unroller(Rebuilder[Builder]):
    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        trips = _trips_to_unroll(op) if op.kind is hlo.WHILE else 0
        for _ in range(trips):
            operands = self.inline(op.regions[1], operands)
        return operands if trips else self.keep(op, operands)
