"""The meaning of a function on bits, as z3 terms.

This shares nothing with the optimiser, so that a proof of one of its steps means something. A value
of any type is one bit vector, laid out as `layout` says. z3 has no empty vectors, so a value with
no bits is one zero bit.
"""

from __future__ import annotations

import functools
import operator
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import z3

from plait.dialects import bits
from plait.dialects.bits import width
from plait.dialects.bits.calls import callee_name, invariants
from plait.dialects.bits.layout import bit_count, mask, members, offset_of
from plait.ir import ArrayType, Function, Module, Op, OpDef, Type

Term = Any  # z3 has no type annotations.

_MAX_TRIP_BITS = 12
_LONGEST_TIMEOUT = 2**32 - 1  # Milliseconds, as z3 counts them.


class GaveUp(Exception):
    """The formula could not be built; the message says why."""


# Is given an op, the terms of its operands and that of its result. Gives an equal term to use.
Merger = Callable[[Op, Sequence[Term], Term], Term]


class Encoder:
    """Runs a module's functions on terms."""

    def __init__(self, module: Module, deadline: float, merger: Merger | None = None) -> None:
        self.merger = merger
        self.module = module
        self.deadline = deadline
        self.failures: list[Term] = []  # For each `assert`, when it fails.
        self._invoked: dict[Hashable, tuple[Term, Sequence[Term]]] = {}

    def run(self, function: Function, arguments: Sequence[Term], active: Term = True) -> Term:
        self._check_time()
        values = dict(zip(function.body.arguments, arguments, strict=True))
        for op in function.body.ops:
            operands, count = [values[v] for v in op.operands], bit_count(op.result.type)
            if op.kind in bits.CALLS:
                result = self._call(op, operands, active)
            else:
                result = MEANINGS[op.kind](op, *operands) if count else 0
            if op.kind is bits.ASSERT:
                self.failures.append(z3.And(active, operands[1] == 0))
            result = resized(result, count) if count else number(0, 0)
            if self.merger and count and op.kind not in bits.CALLS:
                self._check_time()
                result = self.merger(op, operands, result)
            values[op.result] = result
        return values[function.body.results[0]]

    def _check_time(self) -> None:
        if time.monotonic() > self.deadline:
            raise GaveUp("timeout")

    def _call(self, op: Op, operands: Sequence[Term], active: Term) -> Term:
        callee = self.module.functions[callee_name(op)]
        if op.kind is bits.INVOKE:
            terms = z3.BoolSort().cast(active), *operands
            key = callee.name, *[term.get_id() for term in terms]
            if key not in self._invoked:  # An id is unique only while its term lives, so keep it.
                self._invoked[key] = self.run(callee, operands, active), terms
            return self._invoked[key][0]
        if op.kind is bits.MAP:
            elements = _split(operands[0], op.operands[0].type)
            return _join([self.run(callee, [x], active) for x in elements], op.result.type)
        state, fixed, count = operands[0], operands[invariants(op)], width(callee.body.arguments[0])
        if op.kind is bits.COUNTED_FOR:
            for trip in range(op["trip_count"]):
                counter = number(trip * op["stride"], count)
                state = self.run(callee, [counter, state, *fixed], active)
            return state
        trips, stride = operands[1], resized(operands[2], count, signed=True)
        if width(op.operands[1]) > _MAX_TRIP_BITS:
            raise GaveUp(f"a loop's trip count has more than {_MAX_TRIP_BITS} bits")
        for trip in range(mask(width(op.operands[1]))):
            counts = z3.And(z3.UGT(trips, trip), stride != 0)
            following = self.run(callee, [stride * trip, state, *fixed], z3.And(active, counts))
            state = z3.If(counts, following, state)
        return state


def solve(claim: Term, deadline: float) -> tuple[Any, z3.Solver]:
    """Whether the claim can hold (`sat`, `unsat` or `unknown`), and the solver that says so."""
    solver = z3.SolverFor("QF_BV")
    solver.set(timeout=int(min(max(1, 1000 * (deadline - time.monotonic())), _LONGEST_TIMEOUT)))
    solver.add(claim)
    return solver.check(), solver


def number(value: int, count: int) -> Term:
    if count <= 1024:
        return z3.BitVecVal(value & mask(count), max(count, 1))
    # z3 is given numbers in decimal, and Python will not print very long ones.
    half = count // 2
    return z3.Concat(number(value >> half, count - half), number(value, half))


def integer(constant: Term) -> int:
    """The reverse of `number`. It too avoids decimal."""
    return int(constant.as_binary_string(), 2)


def resized(term: Term, count: int, signed: bool = False) -> Term:
    if count < term.size():
        return z3.Extract(count - 1, 0, term)
    extend = z3.SignExt if signed else z3.ZeroExt
    return extend(count - term.size(), term) if count > term.size() else term


def _field(term: Term, start: int, count: int) -> Term:
    return z3.Extract(start + count - 1, start, term) if count else number(0, 0)


def _concat(terms: Sequence[Term], types: Sequence[Type]) -> Term:
    present = [term for term, type in zip(terms, types, strict=True) if bit_count(type)]
    if len(present) > 1:
        return z3.Concat(present)
    return present[0] if present else number(0, 0)


def _member(term: Term, type: Type, index: int) -> Term:
    member = type.element if isinstance(type, ArrayType) else members(type)[index]
    return _field(term, offset_of(type, index), bit_count(member))


def _split(term: Term, type: Type) -> list[Term]:
    return [_member(term, type, index) for index in range(len(members(type)))]


def _join(elements: Sequence[Term], array: Type) -> Term:
    return _concat(elements[::-1], members(array))


def _bit(condition: Term) -> Term:
    return z3.If(condition, number(1, 1), number(0, 1))


def _is_set(term: Term, position: int) -> Term:
    return _field(term, position, 1) == 1


def _equals(term: Term, value: int) -> Term:
    return term == value if value >> term.size() == 0 else z3.BoolVal(False)


def _pick(index: Term, count: int, arm: Callable[[int], Term]) -> Term:
    """One of `count` arms, or the last if `index` is past it. A constant index builds only one."""
    if z3.is_bv_value(known := z3.simplify(index)):
        return arm(min(integer(known), count - 1))
    return _first([_equals(index, i) for i in range(count - 1)], list(map(arm, range(count))))


def _first(conditions: Sequence[Term], arms: Sequence[Term]) -> Term:
    """The arm of the first condition that holds, or else the last arm."""
    result = arms[-1]
    for condition, arm in reversed(list(zip(conditions, arms[:-1], strict=True))):
        result = z3.If(condition, arm, result)
    return result


def _folded(function: Callable[[Term, Term], Term], inverted: bool = False) -> Callable[..., Term]:
    def meaning(op: Op, *operands: Term) -> Term:
        result = functools.reduce(function, operands)
        return ~result if inverted else result

    return meaning


def _test(function: Callable[[Term, Term], Term]) -> Callable[..., Term]:
    return lambda op, left, right: _bit(function(left, right))


def _product(left: Term, right: Term, count: int, signed: bool) -> Term:
    return resized(left, count, signed) * resized(right, count, signed)


def _partial_product(op: Op, left: Term, right: Term) -> Term:
    half = bit_count(op.result.type) // 2
    offset = number(bits.partial_product_offset(half), half)
    return z3.Concat(offset, _product(left, right, half, op.kind is bits.SMULP) - offset)


def _signed_quotient(op: Op, dividend: Term, divisor: Term) -> Term:
    most = number(mask(dividend.size() - 1), dividend.size())
    return z3.If(divisor == 0, z3.If(dividend < 0, ~most, most), dividend / divisor)


def _shifted(shift: Callable[[Term, Term], Term], value: Term, places: Term) -> Term:
    count = max(value.size(), places.size())
    wide = resized(value, count, signed=shift is operator.rshift)
    return resized(shift(wide, resized(places, count)), value.size())


def _update_slice(op: Op, whole: Term, start: Term, part: Term) -> Term:
    hole = _shifted(operator.lshift, number(mask(width(op.operands[2])), whole.size()), start)
    return whole & ~hole | _shifted(operator.lshift, resized(part, whole.size()), start)


def _bits_of(term: Term) -> list[Term]:
    return [_field(term, position, 1) for position in range(term.size())]


def _one_hot(op: Op, value: Term) -> Term:
    count = width(op.operands[0])
    order = range(count) if op["lsb_prio"] else range(count)[::-1]
    answers = [number(1 << position, count + 1) for position in (*order, count)]
    return _first([_is_set(value, position) for position in order], answers)


def _one_hot_sel(op: Op, selector: Term, *arms: Term) -> Term:
    chosen = [z3.If(_is_set(selector, i), arm, 0) for i, arm in enumerate(arms)]
    return functools.reduce(operator.or_, chosen)


def _encode(op: Op, value: Term) -> Term:
    return _one_hot_sel(op, value, *[number(i, width(op.result)) for i in range(value.size())])


def _array_index(op: Op, array: Term, *indices: Term) -> Term:
    type = op.operands[0].type
    for index in indices:
        assert isinstance(type, ArrayType)
        array = _pick(index, type.length, functools.partial(_member, array, type))
        type = type.element
    return array


def _updated(array: Term, type: Type, element: Term, indices: Sequence[Term]) -> Term:
    if not indices:
        return element
    assert isinstance(type, ArrayType)
    elements = [
        z3.If(_equals(indices[0], i), _updated(old, type.element, element, indices[1:]), old)
        for i, old in enumerate(_split(array, type))
    ]
    return _join(elements, type)


def _array_slice(op: Op, array: Term, start: Term) -> Term:
    elements = _split(array, op.operands[0].type)
    windows = [elements[min(i, len(elements) - 1) :] for i in range(op["width"])]
    return _join([_pick(start, len(w), w.__getitem__) for w in windows], op.result.type)


def _side_by_side(op: Op, *parts: Term) -> Term:
    order = 1 if op.kind in (bits.CONCAT, bits.TUPLE) else -1
    return _concat(parts[::order], [operand.type for operand in op.operands][::order])


# Each takes an op whose result has bits. What it gives is then resized to fit.
MEANINGS: dict[OpDef, Callable[..., Term]] = {
    bits.LITERAL: lambda op: number(op["value"], bit_count(op.result.type)),
    **dict.fromkeys((bits.IDENTITY, bits.ZERO_EXT), lambda op, x: x),
    bits.NOT: lambda op, x: ~x,
    bits.AND: _folded(operator.and_),
    bits.OR: _folded(operator.or_),
    bits.XOR: _folded(operator.xor),
    bits.NAND: _folded(operator.and_, inverted=True),
    bits.NOR: _folded(operator.or_, inverted=True),
    bits.AND_REDUCE: lambda op, x: _bit(x == number(-1, width(op.operands[0]))),
    bits.OR_REDUCE: lambda op, x: _bit(x != 0),
    bits.XOR_REDUCE: lambda op, x: functools.reduce(operator.xor, _bits_of(x)),
    bits.NEG: lambda op, x: -x,
    bits.ADD: _folded(operator.add),
    bits.SUB: _folded(operator.sub),
    bits.UMUL: lambda op, x, y: _product(x, y, width(op.result), signed=False),
    bits.SMUL: lambda op, x, y: _product(x, y, width(op.result), signed=True),
    **dict.fromkeys((bits.UMULP, bits.SMULP), _partial_product),
    bits.UDIV: _folded(z3.UDiv),
    bits.SDIV: _signed_quotient,
    bits.UMOD: lambda op, x, y: z3.If(y == 0, y, z3.URem(x, y)),
    bits.SMOD: lambda op, x, y: z3.If(y == 0, y, z3.SRem(x, y)),
    bits.EQ: _test(operator.eq),
    bits.NE: _test(operator.ne),
    bits.ULT: _test(z3.ULT),
    bits.ULE: _test(z3.ULE),
    bits.UGT: _test(z3.UGT),
    bits.UGE: _test(z3.UGE),
    bits.SLT: _test(operator.lt),
    bits.SLE: _test(operator.le),
    bits.SGT: _test(operator.gt),
    bits.SGE: _test(operator.ge),
    bits.SHLL: lambda op, x, places: _shifted(operator.lshift, x, places),
    bits.SHRA: lambda op, x, places: _shifted(operator.rshift, x, places),
    **dict.fromkeys(
        (bits.SHRL, bits.DYNAMIC_BIT_SLICE), lambda op, x, places: _shifted(z3.LShR, x, places)
    ),
    bits.SIGN_EXT: lambda op, x: resized(x, width(op.result), signed=True),
    bits.BIT_SLICE: lambda op, x: _field(x, op["start"], op["width"]),
    bits.BIT_SLICE_UPDATE: _update_slice,
    bits.REVERSE: lambda op, x: z3.Concat(_bits_of(x)) if x.size() > 1 else x,
    bits.DECODE: lambda op, x: _shifted(operator.lshift, number(1, op["width"]), x),
    bits.ENCODE: _encode,
    bits.ONE_HOT: _one_hot,
    bits.SEL: lambda op, selector, *arms: _pick(selector, len(arms), arms.__getitem__),
    bits.PRIORITY_SEL: lambda op, s, *arms: _first([bit == 1 for bit in _bits_of(s)], arms),
    **dict.fromkeys((bits.ONE_HOT_SEL, bits.GATE), _one_hot_sel),
    **dict.fromkeys((bits.CONCAT, bits.TUPLE, bits.ARRAY, bits.ARRAY_CONCAT), _side_by_side),
    bits.TUPLE_INDEX: lambda op, x: _member(x, op.operands[0].type, op["index"]),
    bits.ARRAY_INDEX: _array_index,
    bits.ARRAY_UPDATE: lambda op, array, new, *path: _updated(array, op.result.type, new, path),
    bits.ARRAY_SLICE: _array_slice,
}
