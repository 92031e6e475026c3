"""Reads a tree of additions, subtractions and constant multiplications as one weighted sum."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from plait.dialects import bits
from plait.dialects.bits import constant, width
from plait.dialects.bits.layout import signed, trailing_zeros
from plait.hardware.analysis.facts import Knowledge, Range, full_range
from plait.ir import Op, Region, Value
from plait.opt.rewrite import count_uses

_SIGNS = {bits.ADD: (1, 1), bits.SUB: (1, -1), bits.NEG: (-1,)}
# A product with a constant stays whole if its adders would come to more bits than this, which is
# enough for any of 256 bits. LLVM takes 16 seconds over those of one with 3,400.
_MAX_ADDER_BITS = 1 << 15


class Number(NamedTuple):
    """A value read as an integer."""

    value: Value
    is_signed: bool


@dataclass
class LinearForm:
    weights: dict[Number, int] = field(default_factory=dict)
    offset: int = 0


def linear_forms(body: Region) -> dict[Op, LinearForm]:
    """The root of each tree, and a form that equals it modulo its width.

    A tree takes in only ops that nothing else uses. It reaches through extensions wherever the
    ranges show that the narrower op cannot overflow.
    """
    if not any(map(_is_arithmetic, body.ops)):
        return {}
    reader = _Reader(body)
    roots = (op for op in reversed(body.ops) if _is_arithmetic(op) and op not in reader.absorbed)
    return {root: reader.read(root) for root in roots}


def _is_arithmetic(op: Op) -> bool:
    if op.kind in (bits.UMUL, bits.SMUL) and (factor := constant(op.operands[1])) is not None:
        return (factor ^ 3 * factor).bit_count() * width(op.result) <= _MAX_ADDER_BITS
    return op.kind in _SIGNS


class _Reader:
    def __init__(self, body: Region) -> None:
        self.uses = count_uses(body)
        self.absorbed: set[Op] = set()
        self.facts = Knowledge()
        for op in body.ops:
            self.facts.learn(op)

    def read(self, root: Op) -> LinearForm:
        total = LinearForm(defaultdict(int))
        pending = [(Number(root.result, False), 1, True)]
        while pending:
            number, weight, is_private = pending.pop()
            op = number.value.op
            wraps_anyway = width(number.value) + trailing_zeros(weight) >= width(root.result)
            can_open = op is not None and (is_private or not _is_arithmetic(op))
            form = self._opened(number, wraps_anyway) if can_open else None
            if op is None or form is None:
                is_signed = number.is_signed and not self.facts[number.value].is_natural
                total.weights[Number(number.value, is_signed and not wraps_anyway)] += weight
                continue
            self.absorbed.add(op)
            total.offset += weight * form.offset
            for part, factor in reversed(form.weights.items()):
                if factor:
                    is_only_use = is_private and self.uses[part.value] == 1
                    pending.append((part, weight * factor, is_only_use))
        return total

    def _opened(self, number: Number, wraps_anyway: bool) -> LinearForm | None:
        """The number in terms of its op's operands, if it is exactly that."""
        assert number.value.op is not None
        room = full_range(width(number.value), number.is_signed)
        forms = [form for s in (False, True) for form in _congruent_forms(number.value.op, s)]
        exact = [form for form in forms if self._range(form).within(room)]
        return next(iter(exact or (forms if wraps_anyway else ())), None)

    def _range(self, form: LinearForm) -> Range:
        total = Range(form.offset, form.offset)
        for (value, is_signed), weight in form.weights.items():
            total = total.plus(self.facts[value].ranges[is_signed].scaled(weight))
        return total


def _integer(literal: Value, is_signed: bool) -> int:
    number = constant(literal)
    assert number is not None
    return signed(number, width(literal)) if is_signed else number


def _congruent_forms(op: Op, is_signed: bool) -> Iterator[LinearForm]:
    """A form, if any, that equals the op modulo its width when operands are read in this way."""
    is_truncation = op.kind is bits.BIT_SLICE and op["start"] == 0
    if op.kind is bits.LITERAL:
        yield LinearForm({}, _integer(op.result, is_signed))
    elif op.kind in _SIGNS:
        weights: dict[Number, int] = defaultdict(int)
        for operand, sign in zip(op.operands, _SIGNS[op.kind], strict=True):
            weights[Number(operand, is_signed)] += sign
        yield LinearForm(weights)
    elif _is_arithmetic(op) and is_signed == (op.kind is bits.SMUL):
        value, factor = op.operands
        yield LinearForm({Number(value, is_signed): _integer(factor, is_signed)})
    elif is_truncation or (op.kind is bits.SIGN_EXT and is_signed):
        yield LinearForm({Number(op.operands[0], is_signed): 1})
    elif op.kind is bits.CONCAT:
        form, position = LinearForm(), width(op.result)
        variables = [part for part in op.operands if constant(part) is None]
        for part in op.operands:
            position -= width(part)
            if (number := constant(part)) is None:
                form.weights[Number(part, is_signed)] = 1 << position
            else:
                form.offset += number << position
        if len(variables) == 1 and (not is_signed or variables[0] is op.operands[0]):
            yield form
