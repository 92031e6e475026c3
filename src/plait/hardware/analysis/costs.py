"""Estimates of an op's area and delay, and the rule by which one is traded for the other.

Area counts an AND or an OR as 1, and an XOR or a two-way multiplexer as 2. Delay counts gates.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from plait.dialects import bits
from plait.dialects.bits import constant, width
from plait.dialects.bits.layout import bit_count, members
from plait.ir import Op, OpDef, Region, Value

_MULTIPLEXER = 2
_HALF_ADDER = 4
_FULL_ADDER = 9

_FREE_DELAY = 2  # Less than the estimates can tell apart.
_MOST_SLOWDOWN = 0.2


class Cost(NamedTuple):
    area: float = 0
    delay: float = 0


def cost(op: Op) -> Cost:
    """Ops that only rearrange wires cost nothing."""
    estimate = _ESTIMATES.get(op.kind)
    return estimate(op) if estimate else Cost()


def area(ops: Iterable[Op]) -> float:
    return sum(cost(op).area for op in ops)


class Timing:
    """When each value of a region is ready, and how long it then takes to reach a result."""

    def __init__(self, region: Region) -> None:
        costs = [cost(op) for op in region.ops]
        self.area = sum(estimate.area for estimate in costs)
        self.ready: dict[Value, float] = dict.fromkeys(region.arguments, 0)
        self._delays = {op: delay for op, (_, delay) in zip(region.ops, costs, strict=True)}
        for op in region.ops:
            self.update(op)
        self.longest = max(self.ready.values(), default=0)

    @functools.cached_property
    def remaining(self) -> dict[Value, float]:
        return self._pass_back(dict.fromkeys(self.ready, 0))

    def _pass_back(self, remaining: dict[Value, float]) -> dict[Value, float]:
        for op, delay in reversed(self._delays.items()):
            through = delay + remaining[op.result]
            for operand in op.operands:
                remaining[operand] = max(remaining[operand], through)
        return remaining

    def update(self, op: Op) -> None:
        """Work out when an op is ready, from when its operands now are."""
        start = max([self.ready[operand] for operand in op.operands], default=0)
        self.ready[op.result] = start + self._delays[op]

    def postpone(self, values: Sequence[Value], inputs: Sequence[Value], ready: float) -> None:
        """Record that `values` now come from `inputs` at `ready`."""
        remaining = self.remaining
        through = max(map(remaining.__getitem__, values))
        through += ready - max(map(self.ready.__getitem__, inputs))
        for value in inputs:
            remaining[value] = max(remaining[value], through)
        for value in values:
            self.ready[value] = max(self.ready[value], ready)
        for op, delay in self._delays.items():
            start = max([self.ready[operand] for operand in op.operands], default=0)
            self.ready[op.result] = max(self.ready[op.result], start + delay)
        self._pass_back(remaining)

    def ready_after(self, ops: Sequence[Op], value: Value) -> float:
        """When `value` would be ready if these ops were added."""
        ready: dict[Value, float] = {}
        for op in ops:
            inputs = [ready[v] if v in ready else self.ready[v] for v in op.operands]
            ready[op.result] = cost(op).delay + max(inputs, default=0)
        return ready[value] if value in ready else self.ready[value]


class Budget:
    """By how much changes that save area may lengthen a body's longest path, all of them together.

    Each is judged against the path that the body had at first, so that many small ones cannot add
    up to a large one.
    """

    def __init__(self, body: Region) -> None:
        self.body = body
        self.saved = 0.0  # Whoever makes a change adds its saving.

    @functools.cached_property
    def at_first(self) -> Timing:
        return Timing(self.body)

    def timing(self, body: Region) -> Timing:
        """The timing of the body as it now is."""
        return self.at_first if body is self.body else Timing(body)

    def affords(self, path: float, saving: float, extra_rate: float = 0) -> bool:
        """Whether a path so long is a fair price for this saving and those before it.

        The path may grow by the share of the area that is saved. With an `extra_rate`, a
        change that by itself saves a large share earns that times the square of its share.
        """
        area = max(self.at_first.area, 1)
        slowdown = min((self.saved + saving) / area, _MOST_SLOWDOWN)
        slowdown += extra_rate * (saving / area) ** 2
        return path <= self.at_first.longest * (1 + min(slowdown, 1)) + _FREE_DELAY


def _levels(count: int) -> int:
    """The depth of a balanced tree with so many leaves."""
    return max(count - 1, 0).bit_length()


def wire_count(value: Value) -> int:
    """How many of a value's bits are not plainly constant."""
    if select := value.made_by(bits.SEL, bits.PRIORITY_SEL):
        first = constant(select.operands[1])
        if first is not None and len(numbers := _constants(select)) == len(select.operands) - 1:
            return functools.reduce(operator.or_, [first ^ n for n in numbers]).bit_count()
    parts = concat.operands if (concat := value.made_by(bits.CONCAT)) else (value,)
    return sum(bit_count(part.type) for part in parts if constant(part) is None)


def _constants(select: Op) -> list[int]:
    return [number for number in map(constant, select.operands[1:]) if number is not None]


def _fewest_and_most(op: Op) -> tuple[int, int]:
    counts = [wire_count(operand) for operand in op.operands]
    return min(counts) if len(counts) > 1 else 0, max(counts)


def _bitwise(op: Op) -> Cost:
    counts = [count for count in map(wire_count, op.operands) if count]
    gates = sum(counts) - max(counts, default=0)
    return Cost(gates * (2 if op.kind is bits.XOR else 1), _levels(len(counts)))


def _reduction(op: Op) -> Cost:
    count = wire_count(op.operands[0])
    return Cost(max(count - 1, 0) * (2 if op.kind is bits.XOR_REDUCE else 1), _levels(count))


def _carry_delay(count: int) -> float:
    return 2 * _levels(count) + 1


def _adder(op: Op) -> Cost:
    both, either = _fewest_and_most(op)
    return Cost(
        _FULL_ADDER * both + _HALF_ADDER * (either - both), _carry_delay(either) + bool(both)
    )


def _multiplier(op: Op) -> Cost:
    result = bit_count(op.result.type) // (2 if op.kind in (bits.UMULP, bits.SMULP) else 1)
    rows, columns = (min(count, result) for count in _fewest_and_most(op))
    products = rows * columns - max(rows + columns - result, 0) ** 2 / 2
    if not rows:  # A constant needs a row for each run of ones, and no AND gates.
        factor = constant(op.operands[0]) or constant(op.operands[1]) or 0
        rows = min((factor ^ 3 * factor).bit_count(), result)
        if rows <= 1:
            return Cost()
        return Cost(_FULL_ADDER * (rows - 1) * columns, 3 * _levels(rows) + _carry_delay(result))
    adders = max(products - columns, 0)
    return Cost(products + _FULL_ADDER * adders, 4 * _levels(rows) + _carry_delay(result))


def _divider(op: Op) -> Cost:
    rows, divisor = width(op.result), constant(op.operands[1])
    if divisor is not None and divisor.bit_count() <= 1:
        return Cost()
    columns = rows if divisor is None else divisor.bit_length()
    return Cost((_FULL_ADDER + _MULTIPLEXER) * rows * columns, rows * _carry_delay(columns))


def _comparator(op: Op) -> Cost:
    both, either = _fewest_and_most(op)
    if op.kind in (bits.EQ, bits.NE):
        return Cost(2 * both + max(either - 1, 0), _levels(either) + bool(both))
    return Cost(5 * both + either - both, _carry_delay(either) if both else _levels(either))


def _shifter(op: Op) -> Cost:
    data, places = op.operands[:2]
    stages = min(wire_count(places), _levels(width(data)) + 1)
    per_bit = _MULTIPLEXER * stages if wire_count(data) else min(stages, 2)
    return Cost(per_bit * width(op.result), stages)


def _select(op: Op) -> Cost:
    arms = [arm for arm, _ in itertools.groupby(op.operands[1:])]  # Equal neighbours are one.
    counts = [count for count in map(wire_count, arms) if count]
    constants = len(arms) - len(counts)
    multiplexers = sum(counts) - max(counts, default=0)
    masks = max(counts, default=0) * bool(constants)
    table = max(constants - 2, 0) * bit_count(op.result.type) / 2
    if op.kind is bits.ONE_HOT_SEL:
        return Cost(sum(counts) + multiplexers + table, _levels(len(arms)) + 1)
    return Cost(_MULTIPLEXER * multiplexers + masks + table, _levels(len(arms)))


def _indexer(op: Op) -> Cost:
    array, *rest = op.operands
    indices = rest[1:] if op.kind is bits.ARRAY_UPDATE else rest
    if not any(map(wire_count, indices)):
        return Cost()
    whole, kept = bit_count(array.type), bit_count(op.result.type)
    choices = whole if op.kind is not bits.ARRAY_INDEX else whole - kept
    per_bit = _MULTIPLEXER if wire_count(array) else 1
    return Cost(per_bit * choices, _levels(len(members(array.type))))


def _coder(op: Op) -> Cost:
    count = max(width(op.result), width(op.operands[0]))
    return Cost(2 * count, _levels(count)) if wire_count(op.operands[0]) else Cost()


_ESTIMATES: dict[OpDef, Callable[[Op], Cost]] = {
    bits.NOT: lambda op: Cost(wire_count(op.operands[0]) / 4),  # Most merge into the next gate.
    **dict.fromkeys((bits.AND, bits.OR, bits.XOR, bits.NAND, bits.NOR), _bitwise),
    **dict.fromkeys(bits.REDUCTIONS, _reduction),
    **dict.fromkeys((bits.ADD, bits.SUB, bits.NEG), _adder),
    **dict.fromkeys((bits.UMUL, bits.SMUL, bits.UMULP, bits.SMULP), _multiplier),
    **dict.fromkeys(bits.DIVISIONS, _divider),
    **dict.fromkeys(bits.COMPARISONS, _comparator),
    **dict.fromkeys((*bits.SHIFTS, bits.DYNAMIC_BIT_SLICE, bits.BIT_SLICE_UPDATE), _shifter),
    **dict.fromkeys(bits.SELECTS, _select),
    **dict.fromkeys((bits.ARRAY_INDEX, bits.ARRAY_UPDATE, bits.ARRAY_SLICE), _indexer),
    **dict.fromkeys((bits.DECODE, bits.ENCODE, bits.ONE_HOT), _coder),
    bits.GATE: lambda op: Cost(wire_count(op.operands[1]), 1),
}
