"""What is true of a proc's state in every activation.

The proof is by induction: the facts hold of the initial state, and if they hold before an
activation they hold after it. Facts alone cannot bound a counter such as

    next = sel(eq(count, 9), cases=[add(count, 1), 0])

since they do not know that the sum is chosen only below 9. So an element that feeds itself is also
studied case by case: its values are cut into intervals at the numbers that it is compared with, and
only the intervals that can be reached count. Here those are 0 to 8, and 9.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Mapping, MutableMapping, Sequence

from plait.dialects import bits
from plait.dialects.bits import constant, width
from plait.dialects.bits.layout import mask, trailing_zeros
from plait.hardware.analysis.facts import (
    TRANSFERS,
    Facts,
    Range,
    exactly,
    infer,
    join,
    meet,
    possible_arms,
    transfer,
)
from plait.interp.bits import evaluate_bits
from plait.ir import BitsType, Op, Region, Value

# A counter's facts would take a sweep for each of its values. After this many changes an element's
# range is given up, and after one more its known low bits.
_PATIENCE = 2
# A delay line takes a sweep for each element. After this many, nothing is assumed of any.
_MAX_SWEEPS = 24
_MAX_CUTS = 32  # For one element.
_MAX_VISITS = 100_000  # Of ops, in all the cases of one proc; about a second.

Table = MutableMapping[Value, Facts]


def state_invariants(body: Region, initial: Sequence[int]) -> dict[Value, Facts]:
    """The facts about each state element that is bits. The body must be lowered."""
    induction = _Induction(body, initial)
    known = induction.fixed_point()
    budget = _MAX_VISITS
    for element, loop in _feedback_loops(body).items():
        if not (cuts := _cuts(element, loop, known)):
            continue
        # A count downwards stays below where it starts, and below what it is reloaded with.
        for start in (induction.first[element], *induction.next_facts(element, known)):
            cuts |= {start.unsigned.low, start.unsigned.high + 1}
        if len(cuts) <= _MAX_CUTS and (budget := budget - len(loop) * len(cuts)) > 0:
            known[element] = meet(known[element], induction.by_cases(element, loop, cuts, known))
    return {element: known[element] for element in induction.first}


class _Induction:
    def __init__(self, body: Region, initial: Sequence[int]) -> None:
        self.ops = body.ops
        self.following = dict(zip(body.arguments, body.results, strict=True))
        self.first = {
            element: exactly(number, width(element))
            for element, number in zip(body.arguments, initial, strict=True)
            if isinstance(element.type, BitsType)
        }

    def fixed_point(self) -> Table:
        """Facts about the state and all that follows from it, found by weakening the first."""
        assumed, changes = dict(self.first), dict.fromkeys(self.first, 0)
        for _ in range(_MAX_SWEEPS):
            known = _swept(self.ops, dict(assumed))
            for element, facts in assumed.items():
                if (weaker := join([facts, *self.next_facts(element, known)])) != facts:
                    changes[element] += 1
                    assumed[element] = _widened(weaker, changes[element])
            if all(known[element] is facts for element, facts in assumed.items()):
                break
        else:
            known = _swept(self.ops, {})
        # Widening overshoots. One more activation wins back what the next values alone show.
        for element, facts in self.first.items():
            assumed[element] = join([facts, *self.next_facts(element, known)])
        return _swept(self.ops, assumed)

    def next_facts(self, element: Value, known: Table) -> list[Facts]:
        """The facts about each value that selects can pass to an element, other than itself."""
        pending, seen, found = [self.following[element]], {element}, []
        while pending:
            if (value := pending.pop()) in seen:
                continue
            seen.add(value)
            if select := value.made_by(bits.SEL, bits.PRIORITY_SEL):
                pending += possible_arms(select, _facts(select.operands[0], known))
            else:
                found.append(_facts(value, known))
        return found

    def by_cases(self, element: Value, loop: Sequence[Op], cuts: set[int], known: Table) -> Facts:
        """The facts about the values that an element can reach, interval by interval."""
        count, step = width(element), 1 << known[element].low_zeros
        bounds = sorted({0, *(-(-cut // step) * step for cut in cuts), 1 << count})
        unreached = [Range(low, stop - step) for low, stop in itertools.pairwise(bounds)]
        images = [self.first[element]]
        for image in images:
            reached = [interval for interval in unreached if _overlaps(image, interval)]
            unreached = [interval for interval in unreached if interval not in reached]
            for interval in reached:
                case = ChainMap({element: infer(count, interval, zeros=step - 1)}, known)
                images += self.next_facts(element, _swept(loop, case))
        return join(images)


def _facts(value: Value, known: Mapping[Value, Facts]) -> Facts:
    if (facts := known.get(value)) is not None:
        return facts
    number = constant(value)
    return infer(width(value)) if number is None else exactly(number, width(value))


def _swept(ops: Iterable[Op], known: Table) -> Table:
    """`known`, with the facts about each op's result added."""
    for op in ops:
        if op.kind not in TRANSFERS:
            continue
        operands = [_facts(operand, known) for operand in op.operands]
        if not any(facts.unknown for facts in operands):
            number = evaluate_bits(op, [facts.ones for facts in operands])
            known[op.result] = exactly(number, width(op.result))
        else:
            known[op.result] = _let_through(op, operands) or transfer(op, operands)
    return known


def _let_through(op: Op, operands: Sequence[Facts]) -> Facts | None:
    """The facts about a gate or a mask whose control is known, where that leaves one value."""
    if op.kind is bits.AND:
        passed = [facts for facts in operands if facts.ones != mask(facts.width)]
    elif op.kind in (bits.GATE, bits.ONE_HOT_SEL) and not operands[0].unknown:
        passed = [facts for i, facts in enumerate(operands[1:]) if operands[0].ones >> i & 1]
        passed = passed or [exactly(0, width(op.result))]
    else:
        return None
    return passed[0] if len(passed) == 1 else None


def _widened(facts: Facts, changes: int) -> Facts:
    if changes <= _PATIENCE:
        return facts
    low = mask(trailing_zeros(facts.unknown)) if changes == _PATIENCE + 1 else 0
    return infer(facts.width, zeros=facts.zeros & low, ones=facts.ones & low)


def _overlaps(facts: Facts, interval: Range) -> bool:
    return facts.unsigned.low <= interval.high and interval.low <= facts.unsigned.high


def _feedback_loops(body: Region) -> dict[Value, list[Op]]:
    """For each element of several bits, the ops on the paths from it to its own next value."""
    elements = [v for v in body.arguments if isinstance(v.type, BitsType) and width(v) > 1]
    flags = {element: 1 << index for index, element in enumerate(elements)}
    ops = [op for op in body.ops if op.kind in TRANSFERS]
    sources, sinks = defaultdict(int, flags), defaultdict[Value, int](int)  # Masks of elements.
    for op in ops:
        sources[op.result] = functools.reduce(operator.or_, map(sources.__getitem__, op.operands))
    for element, result in zip(body.arguments, body.results, strict=True):
        sinks[result] |= flags.get(element, 0)
    for op in reversed(ops):
        for operand in op.operands:
            sinks[operand] |= sinks[op.result]
    loops = defaultdict(list)
    for op in ops:
        through = sources[op.result] & sinks[op.result]
        while through:
            loops[elements[trailing_zeros(through)]].append(op)
            through &= through - 1
    return loops


def _cuts(element: Value, loop: Sequence[Op], known: Table) -> set[int]:
    """The values of an element at which a test in its loop may change its answer.

    These are guesses. Poor ones give weak facts, but never wrong ones.
    """
    cuts: dict[Value, set[int]] = defaultdict(set)
    for op in reversed(loop):
        points = set(sorted(cuts[op.result])[:_MAX_CUTS])
        for operand, other in zip(op.operands, reversed(op.operands), strict=True):
            if op.kind in (bits.EQ, bits.ULT, bits.SLT):
                cuts[operand] |= {end + i for end in _facts(other, known).unsigned for i in (0, 1)}
                cuts[operand] |= {1 << width(operand) >> 1} if op.kind is bits.SLT else set()
            elif op.kind is bits.BIT_SLICE:
                tests = {1, 2} if op["width"] == 1 else points
                cuts[operand] |= {point << op["start"] for point in tests}
            elif op.kind in (bits.ADD, bits.SUB) and (step := constant(other)) is not None:
                step = step if op.kind is bits.ADD else -step
                cuts[operand] |= {(point - step) & mask(width(operand)) for point in points}
            elif op.kind not in bits.SELECTS or operand is not op.operands[0]:
                cuts[operand] |= points
            elif op.kind is bits.SEL and width(operand) > 1:
                cuts[operand] |= set(range(1, len(op.operands) - 1))
    return {cut for cut in cuts[element] if 0 < cut <= mask(width(element))}
