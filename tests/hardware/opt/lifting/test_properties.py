"""Proves with z3 each property that the legality of a lift rests on."""

import contextlib
import itertools

import pytest
import z3

from plait.dialects import bits
from plait.dialects.bits.builder import BitsBuilder
from plait.dialects.bits.layout import bit_count
from plait.errors import PlaitError
from plait.hardware.opt.lifting.properties import distributes_over_or, identity, maps_zero_to_zero
from plait.hardware.proofs.formulas import Encoder, number
from plait.ir import ArrayType, BitsType, Function, Region, TupleType, Value

WORD = BitsType(3)
TYPES = (WORD, BitsType(1), ArrayType(WORD, 3), TupleType((WORD, WORD)))
ATTRIBUTES = {"start": 1, "width": 2, "index": 1, "new_bit_count": 5, "lsb_prio": True}
UNLIFTABLE = (*bits.CALLS, bits.LITERAL, bits.ASSERT, bits.TRACE, bits.COVER, bits.MIN_DELAY)
KINDS = [kind for kind in bits.OPS.values() if kind not in (*UNLIFTABLE, bits.AFTER_ALL)]


def instances(kind):
    """The op on each mix of types that it accepts, and with each constant beside a variable."""
    b = BitsBuilder()
    mixes = [types for count in (1, 2, 3) for types in itertools.product(TYPES, repeat=count)]
    lists = [[Value(type) for type in types] for types in mixes]
    lists += [[b.literal(k, 3), Value(WORD)][::order] for k in range(8) for order in (1, -1)]
    results = {bits.UMULP: TYPES[3:], bits.SMULP: TYPES[3:]}.get(kind, [None])
    results = [WORD, BitsType(5)] if kind in (bits.UMUL, bits.SMUL) else results
    for operands, type in itertools.product(lists, results):
        with contextlib.suppress(PlaitError):
            yield b.apply(kind, *operands, type=type, **ATTRIBUTES).op


def term(value, name):
    count, known = bit_count(value.type), bits.constant(value)
    return z3.BitVec(name, count) if known is None else number(known, count)


def applied(op, position, operand):
    function = Function("f", Region(op.operands, [op], op.results))
    terms = [operand if i == position else term(v, f"x{i}") for i, v in enumerate(op.operands)]
    return Encoder(None, float("inf")).run(function, terms)


def holds(claim):
    return z3.SimpleSolver().check(z3.Not(claim)) == z3.unsat


def truths(op, position):
    a, b = (term(op.operands[position], name) for name in "ab")
    zero = applied(op, position, number(0, a.size())) == 0
    return zero, applied(op, position, a | b) == applied(op, position, a) | applied(op, position, b)


@pytest.mark.parametrize("kind", KINDS, ids=bits.mnemonic)
def test_every_claim_is_true(kind):
    ops, claims = list(instances(kind)), []
    assert ops
    for op in ops:
        for position in (i for i, v in enumerate(op.operands) if v.op is None):
            claimed = maps_zero_to_zero(op, position), distributes_over_or(op, position)
            claims += itertools.compress(truths(op, position), claimed) if any(claimed) else []
            if (neutral := identity(op, position)) is not None:
                result = applied(op, position, number(neutral, bits.width(op.operands[position])))
                claims.append(result == term(op.operands[1 - position], f"x{1 - position}"))
    assert holds(z3.And(claims))


@pytest.mark.parametrize(
    "kind",
    [
        bits.ADD,
        bits.SUB,
        bits.UMUL,
        bits.SMUL,
        bits.AND,
        bits.OR,
        bits.XOR,
        *bits.SHIFTS,
        *bits.COMPARISONS,
    ],
    ids=bits.mnemonic,
)
def test_nothing_true_of_two_variables_is_missed(kind):
    op = next(op for op in instances(kind) if [v.type for v in op.operands] == [WORD, WORD])
    for position in (0, 1):
        claimed = maps_zero_to_zero(op, position), distributes_over_or(op, position)
        assert claimed == tuple(map(holds, truths(op, position)))
