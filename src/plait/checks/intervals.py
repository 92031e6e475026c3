"""Finds the checks that always pass, from the least and the greatest value of each integer.

Most indices in a loop are its counter, or the counter plus something small. They then cost nothing:

    for i in range(1, 100):   # i is in [1, 99], so i - 1 is in [0, 98],
        x[i] += x[i - 1]      # and neither needs a check if x has 100 elements.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Mapping
from functools import cache
from typing import NamedTuple

from plait.checks.ops import CHECK, checks_in, erase_checks
from plait.dialects import stablehlo as hlo
from plait.ir import ElementType, Op, OpDef, Region, Value
from plait.opt.tensor.constants import integer_of
from plait.opt.tensor.loops import trip_count

_MOST_TRIPS = 2**60  # Of any loop. At a nanosecond each, they would take 36 years.


class Interval(NamedTuple):
    low: int
    high: int

    def is_within(self, low: int, high: int) -> bool:
        return low <= self.low and self.high <= high


@cache
def limits_of(element: ElementType) -> Interval:
    """All the values of an integer or boolean type."""
    return Interval(*[int(hlo.identity(kind, element)) for kind in (hlo.MAXIMUM, hlo.MINIMUM)])


def counted_trips(loop: Op, bindings: Mapping[Value, Value] | None = None) -> int | None:
    """`trip_count`, for a loop whose counter may pass through a check for overflow."""
    regions = tuple(map(erase_checks, loop.regions))
    return trip_count(Op(loop.kind, loop.operands, loop.types, loop.attributes, regions), bindings)


def without_passing_checks(region: Region) -> Region:
    if not checks_in(region):
        return region
    analysis = _Analysis()
    analysis.walk(region)
    # Regions may be shared, so an op may be met twice.
    return erase_checks(region, analysis.passing - analysis.doubtful)


class _Analysis:
    def __init__(self) -> None:
        self.passing: set[Op] = set()
        self.doubtful: set[Op] = set()
        self._known: dict[Value, Interval] = {}  # Of values that cannot have wrapped round.

    def _of(self, value: Value) -> Interval:
        if value not in self._known and (number := integer_of(value)) is not None:
            return Interval(number, number)  # One that the region captures.
        return self._known.get(value) or limits_of(value.tensor.element)

    def _note(self, value: Value, interval: Interval | None) -> None:
        if interval and interval.is_within(*limits_of(value.tensor.element)):
            self._known[value] = interval
        else:
            self._known.pop(value, None)

    def walk(self, region: Region) -> None:
        for op in region.ops:
            if op.kind is CHECK:
                (self.passing if self._passes(op) else self.doubtful).add(op)
            elif op.kind is hlo.WHILE:
                self._note_counters(op)
            for nested in op.regions:
                self.walk(nested)
            if op.kind in _RULES:
                self._apply_rule(op)

    def _apply_rule(self, op: Op) -> None:
        if op.result.tensor.size and all(map(_is_exact, (*op.operands, op.result))):
            self._note(op.result, _RULES[op.kind](op, *map(self._of, op.operands)))

    def _passes(self, op: Op) -> bool:
        (value, witness), check = op.operands, op["check"]
        if check.is_for_overflow and value.made_by(*_MONOTONIC) and value in self._known:
            return True
        return not witness.tensor.size or self._of(witness).is_within(check.low, check.high)

    def _note_counters(self, loop: Op) -> None:
        """In the body, bound each value that the loop changes by a constant step."""
        body, trips = loop.regions[1], counted_trips(loop) or _MOST_TRIPS
        for first, argument, result in zip(
            loop.operands, body.arguments, body.results, strict=True
        ):
            if _is_exact(argument):
                step, interval = _step_from(argument, result), None
                if step is not None:
                    (low, high), moved = self._of(first), step * (trips - 1)
                    interval = Interval(low + min(moved, 0), high + max(moved, 0))
                self._note(argument, interval)


def _is_exact(value: Value) -> bool:
    return not value.tensor.element.is_inexact


def _step_from(argument: Value, result: Value) -> int | None:
    """The constant `c`, if the result is `argument + c`."""
    if check := result.made_by(CHECK):
        result = check.operands[0]
    addition = result.made_by(hlo.ADD)
    if addition is None or addition.operands[0] is not argument or argument.shape:
        return None
    constant = addition.operands[1].made_by(hlo.CONSTANT)
    return None if constant is None else int(constant["value"].first)


# Each rule takes an op and its operands' intervals. It computes without wrapping round.


def _of_first(op: Op, first: Interval, *others: Interval) -> Interval:
    return first


def _of_any(op: Op, *operands: Interval) -> Interval:
    return Interval(min(x.low for x in operands), max(x.high for x in operands))


def _at_corners(function: Callable[[int, int], int], x: Interval, y: Interval) -> Interval:
    found = list(itertools.starmap(function, itertools.product(x, y)))
    return Interval(min(found), max(found))


_MONOTONIC: dict[OpDef, Callable[[int, int], int]] = {
    hlo.ADD: operator.add,
    hlo.SUBTRACT: operator.sub,
    hlo.MULTIPLY: operator.mul,
    hlo.MAXIMUM: max,
    hlo.MINIMUM: min,
}


def _constant(op: Op) -> Interval:
    if (number := integer_of(op.result)) is not None:
        return Interval(number, number)
    values = op["value"].array
    return Interval(int(values.min()), int(values.max()))


def _quotient(op: Op, x: Interval, y: Interval) -> Interval | None:
    return _at_corners(operator.floordiv, x, y) if x.low >= 0 and y.low > 0 else None


def _remainder(op: Op, x: Interval, y: Interval) -> Interval | None:
    return Interval(0 if x.low >= 0 else 1 - y.high, y.high - 1) if y.low > 0 else None


def _conjunction(op: Op, *operands: Interval) -> Interval | None:
    masks = [x.high for x in operands if x.low >= 0]
    return Interval(0, min(masks)) if masks else None


def _comparison(op: Op, x: Interval, y: Interval) -> Interval:
    """A comparison has the truths that it has for each sign that the difference can have."""
    test = getattr(operator, op["comparison_direction"].lower())
    low, high = _at_corners(operator.sub, x, y)
    truths = [int(test(difference, 0)) for difference in (low, high, min(max(low, 0), high))]
    return Interval(min(truths), max(truths))


def _selection(op: Op, condition: Interval, if_true: Interval, if_false: Interval) -> Interval:
    return _of_any(op, *[(if_false, if_true)[truth] for truth in condition])


_VIEWS = (hlo.BROADCAST_IN_DIM, hlo.RESHAPE, hlo.REVERSE, hlo.SLICE, hlo.TRANSPOSE)
_RULES: dict[OpDef, Callable[..., Interval | None]] = {
    **dict.fromkeys(_MONOTONIC, lambda op, x, y: _at_corners(_MONOTONIC[op.kind], x, y)),
    **dict.fromkeys((CHECK, hlo.CONVERT, hlo.GATHER, hlo.DYNAMIC_SLICE), _of_first),
    **dict.fromkeys(_VIEWS, _of_first),
    **dict.fromkeys((hlo.CONCATENATE, hlo.PAD), _of_any),
    hlo.CONSTANT: _constant,
    hlo.IOTA: lambda op: Interval(0, op.result.shape[op["iota_dimension"]] - 1),
    hlo.DIVIDE: _quotient,
    hlo.REMAINDER: _remainder,
    hlo.AND: _conjunction,
    hlo.COMPARE: _comparison,
    hlo.SELECT: _selection,
}
