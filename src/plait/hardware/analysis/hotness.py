"""How many of a selector's bits can be set at once: can it be none, can it be several?

The logic just behind the selector is turned into decision diagrams, one for each bit, and whatever
lies further back becomes free variables. That answers both questions exactly for that logic, be it
a `one_hot`, a `decode`, a shifted one, or tests that exclude each other or cover every case.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from plait.dialects import bits
from plait.dialects.bits import width
from plait.hardware.analysis.diagrams import FALSE, TRUE, Diagrams, TooLarge
from plait.ir import BitsType, Op, OpDef, Value

_DEPTHS = (1, 3, 8)  # How far to look behind the selector. Each costs more than the last.
_MAX_OPS = 96
_MAX_STEPS = 20_000
_MAX_VARIABLES = 256

Word = Sequence[int]  # A diagram for each bit, the lowest first.


class Hotness(NamedTuple):
    can_be_zero_hot: bool = True
    can_be_multi_hot: bool = True


EXACTLY_ONE = Hotness(can_be_zero_hot=False, can_be_multi_hot=False)


def hotness(selector: Value) -> Hotness:
    """What cannot be ruled out."""
    known = _by_construction(selector)
    for depth in _DEPTHS:
        if known == EXACTLY_ONE:
            break
        try:
            known = Hotness(*map(min, known, _by_diagrams(selector, depth)))
        except TooLarge:
            break
    return known


def _by_construction(selector: Value) -> Hotness:
    """The answers that hold at any width, however large the diagrams would be."""
    if selector.made_by(bits.ONE_HOT):
        return EXACTLY_ONE
    if decode := selector.made_by(bits.DECODE):
        return Hotness(width(selector) < 1 << width(decode.operands[0]), False)
    part = selector.made_by(bits.BIT_SLICE)
    if part and part.operands[0].made_by(bits.ONE_HOT, bits.DECODE):
        return Hotness(can_be_multi_hot=False)
    return Hotness()


def _by_diagrams(selector: Value, depth: int) -> Hotness:
    logic = Diagrams(_MAX_STEPS, _MAX_VARIABLES)
    cone, numbers = _cone(selector, depth), itertools.count()

    @functools.cache
    def word(value: Value) -> Word:
        if value.op is not None and value.op in cone:
            return _MEANINGS[value.op.kind](logic, value.op, *map(word, value.op.operands))
        # Ranking by position keeps the diagram of a comparison small.
        number = next(numbers)
        return [logic.variable(number - (position << 32)) for position in range(width(value))]

    some = several = FALSE
    for bit in word(selector):
        some, several = logic.any([some, bit]), logic.choose(bit, some, several)
    return Hotness(can_be_zero_hot=some != TRUE, can_be_multi_hot=several != FALSE)


def _cone(selector: Value, depth: int) -> set[Op]:
    """The ops to look into: those within `depth` of the selector, and their literals."""
    cone: set[Op] = set()
    frontier = [selector]
    for level in range(depth + 1):
        makers = dict.fromkeys(v.op for v in frontier if v.op and v.op not in cone)
        ops = [op for op in makers if _is_understood(op) and (level < depth or not op.operands)]
        if sum(bool(op.operands) for op in (*cone, *ops)) > _MAX_OPS:
            raise TooLarge
        cone.update(ops)
        frontier = [operand for op in ops for operand in op.operands]
    return cone


def _is_understood(op: Op) -> bool:
    types = [value.type for value in (op.result, *op.operands)]
    return op.kind in _MEANINGS and all(
        isinstance(type, BitsType) and 0 < type.width <= _MAX_VARIABLES for type in types
    )


def _number(number: int, count: int) -> Word:
    return [number >> position & 1 for position in range(count)]


def _inverted(logic: Diagrams, word: Word) -> Word:
    return [logic.invert(bit) for bit in word]


def _chosen(logic: Diagrams, condition: int, if_true: Word, if_false: Word) -> Word:
    return [logic.choose(condition, a, b) for a, b in zip(if_true, if_false, strict=True)]


def _bitwise(logic: Diagrams, op: Op, *words: Word) -> Word:
    columns = zip(*words, strict=True)
    if op.kind is bits.XOR:
        return [functools.reduce(logic.differ, column) for column in columns]
    word = list(map(logic.all if op.kind in (bits.AND, bits.NAND) else logic.any, columns))
    return _inverted(logic, word) if op.kind in (bits.NAND, bits.NOR) else word


def _sum(logic: Diagrams, left: Word, right: Word, carry: int) -> Word:
    total = []
    for a, b in zip(left, right, strict=True):
        odd = logic.differ(a, b)
        total.append(logic.differ(odd, carry))
        carry = logic.choose(odd, carry, a)
    return total


def _equal(logic: Diagrams, left: Word, right: Word) -> int:
    return logic.invert(logic.any(map(logic.differ, left, right)))


def _compare(logic: Diagrams, op: Op, *words: Word) -> Word:
    base, swapped, negated = bits.COMPARISONS[op.kind]
    left, right = reversed(words) if swapped else words
    if base is bits.SLT:  # The operand with its sign bit set is the lesser.
        left, right = [*left[:-1], right[-1]], [*right[:-1], left[-1]]
    holds = TRUE if base is bits.EQ else FALSE
    for a, b in zip(left, right, strict=True):
        holds = logic.choose(logic.differ(a, b), FALSE if base is bits.EQ else b, holds)
    return [logic.invert(holds) if negated else holds]


def _shifted_left(logic: Diagrams, word: Word, places: Word) -> Word:
    for position, bit in enumerate(places):
        step = min(1 << position, len(word))
        word = _chosen(logic, bit, [*[FALSE] * step, *word[: len(word) - step]], word)
    return word


def _one_hot(logic: Diagrams, op: Op, word: Word) -> Word:
    order = 1 if op["lsb_prio"] else -1
    winners, taken = [], FALSE
    for bit in word[::order]:
        winners.append(logic.choose(taken, FALSE, bit))
        taken = logic.any([taken, bit])
    return [*winners[::order], logic.invert(taken)]


def _select(logic: Diagrams, op: Op, selector: Word, *arms: Word) -> Word:
    word = arms[-1]
    for index in reversed(range(len(arms) - 1)):
        if op.kind is bits.SEL:
            chosen = _equal(logic, selector, _number(index, len(selector)))
        else:
            chosen = selector[index]
        word = _chosen(logic, chosen, arms[index], word)
    return word


def _extended(logic: Diagrams, op: Op, word: Word) -> Word:
    fill = word[-1] if op.kind is bits.SIGN_EXT else FALSE
    return [*word, *[fill] * (width(op.result) - len(word))]


_MEANINGS: dict[OpDef, Callable[..., Word]] = {
    bits.LITERAL: lambda logic, op: _number(op["value"], width(op.result)),
    bits.IDENTITY: lambda logic, op, x: x,
    bits.NOT: lambda logic, op, x: _inverted(logic, x),
    **dict.fromkeys((bits.AND, bits.OR, bits.XOR, bits.NAND, bits.NOR), _bitwise),
    bits.AND_REDUCE: lambda logic, op, x: [logic.all(x)],
    bits.OR_REDUCE: lambda logic, op, x: [logic.any(x)],
    bits.NEG: lambda logic, op, x: _sum(logic, _number(0, len(x)), _inverted(logic, x), TRUE),
    bits.ADD: lambda logic, op, x, y: _sum(logic, x, y, FALSE),
    bits.SUB: lambda logic, op, x, y: _sum(logic, x, _inverted(logic, y), TRUE),
    **dict.fromkeys(bits.COMPARISONS, _compare),
    bits.SHLL: lambda logic, op, x, places: _shifted_left(logic, x, places),
    bits.SHRL: lambda logic, op, x, places: _shifted_left(logic, x[::-1], places)[::-1],
    bits.DECODE: lambda logic, op, x: _shifted_left(logic, _number(1, op["width"]), x),
    bits.ONE_HOT: _one_hot,
    bits.ZERO_EXT: _extended,
    bits.SIGN_EXT: _extended,
    bits.BIT_SLICE: lambda logic, op, x: x[op["start"] : op["start"] + op["width"]],
    bits.CONCAT: lambda logic, op, *parts: [bit for part in parts[::-1] for bit in part],
    bits.REVERSE: lambda logic, op, x: x[::-1],
    bits.SEL: _select,
    bits.PRIORITY_SEL: _select,
}
