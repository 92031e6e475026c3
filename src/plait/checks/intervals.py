"""Finds the checks that always pass, from the least and the greatest value of each integer.

Most indices in a loop are its counter, or the counter plus something small. They then cost nothing:

    for i in range(1, 100):   # i is in [1, 99], so i - 1 is in [0, 98],
        x[i] += x[i - 1]      # and neither needs a check if x has 100 elements.

A loop's test bounds its counters too: `while j > 0: j -= 1` keeps `j` between 0 and where it began.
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
        """Bound each value that the loop changes by a constant step: inside it, and afterwards."""
        (test, body), trips = loop.regions, counted_trips(loop) or _MOST_TRIPS
        for n, (first, argument) in enumerate(zip(loop.operands, body.arguments, strict=True)):
            if not _is_exact(argument):
                continue
            inside = tested = None
            if (step := _step_from(argument, body.results[n])) is not None:
                passing = self._passing(test, test.arguments[n])
                limits = limits_of(argument.tensor.element)
                inside, tested = _counted(self._of(first), step, trips, passing, limits)
            self._note(argument, inside)
            self._note(test.arguments[n], tested)
            self._note(loop.results[n], tested)

    def _passing(self, test: Region, counter: Value) -> Interval:
        """Where a counter lies if a loop's test holds, by terms such as `counter < n` in that."""
        low, high = limits_of(counter.tensor.element)
        own = {*test.arguments, *[x for op in test.ops for x in op.results]}
        terms = list(test.results)
        for term in terms:
            if both := term.made_by(hlo.AND):
                terms += [x for x in both.operands if x not in terms]
            elif (comparison := term.made_by(hlo.COMPARE)) and counter in comparison.operands:
                is_left = comparison.operands[0] is counter
                other, direction = comparison.operands[is_left], comparison["comparison_direction"]
                if direction in ("EQ", "NE") or (other in own and not other.made_by(hlo.CONSTANT)):
                    continue  # The test's own values have no intervals yet.
                is_strict = direction in ("LT", "GT")
                if is_left == (direction in ("LT", "LE")):
                    high = min(high, self._of(other).high - is_strict)
                else:
                    low = max(low, self._of(other).low + is_strict)
        return Interval(low, high)


def _is_exact(value: Value) -> bool:
    return not value.tensor.element.is_inexact


def _counted(
    first: Interval, step: int, trips: int, passing: Interval, limits: Interval
) -> tuple[Interval, Interval | None]:
    """Where a counter lies in its loop's body, and where in the test, which sees one step more."""
    (low, high), moved = first, step * (trips - 1)
    reached = Interval(low + min(moved, 0), high + max(moved, 0))
    if step > 0:
        inside = Interval(low, max(low, min(reached.high, passing.high)))
    else:
        inside = Interval(min(high, max(reached.low, passing.low)), high)
    tested = Interval(min(low, inside.low + step), max(high, inside.high + step))
    # If a step can wrap round, the test may let the loop go on from the other end.
    return (inside, tested) if tested.is_within(*limits) else (reached, None)


def _step_from(argument: Value, result: Value) -> int | None:
    """The constant `c`, if the result is `argument + c` or `argument - (-c)`."""
    if check := result.made_by(CHECK):
        result = check.operands[0]
    addition = result.made_by(hlo.ADD, hlo.SUBTRACT)
    if addition is None or addition.operands[0] is not argument or argument.shape:
        return None
    constant = addition.operands[1].made_by(hlo.CONSTANT)
    sign = 1 if addition.kind is hlo.ADD else -1
    return None if constant is None else sign * int(constant["value"].first)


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
