"""The tables of rules that the steps of the optimiser run with."""

from __future__ import annotations

from plait.dialects import bits
from plait.dialects.bits import constant, width
from plait.hardware.analysis.facts import TRANSFERS
from plait.hardware.opt import division, expansions, logic, narrowing, rotations, selects, wiring
from plait.hardware.opt.builder import CircuitBuilder
from plait.interp.bits import evaluate_bits
from plait.ir import Op, Value
from plait.opt.rewrite import Rules

_ON_BITS = (
    *TRANSFERS,
    *expansions.RULES,
    *(bits.SDIV, bits.SMOD, bits.XOR_REDUCE, bits.REVERSE, bits.ONE_HOT),
)


def known_result(b: CircuitBuilder, op: Op) -> Value | None:
    """Fold an op that can give only one value. For any other, record the facts."""
    numbers = [number for number in map(constant, op.operands) if number is not None]
    if len(numbers) == len(op.operands):
        return b.like(op.result, evaluate_bits(op, numbers))
    if not width(op.result):
        return b.like(op.result, 0)
    b.facts.learn(op)
    facts = b.facts[op.result]
    return None if facts.unknown else b.like(op.result, facts.ones)


def _merged(*tables: Rules[CircuitBuilder]) -> Rules[CircuitBuilder]:
    kinds = {kind for table in tables for kind in table}
    return {kind: [rule for table in tables for rule in table.get(kind, ())] for kind in kinds}


# These keep the shape of a design. They need tuples and arrays to have been taken apart.
SIMPLIFYING = _merged(
    dict.fromkeys(_ON_BITS, (known_result,)),
    expansions.RULES,
    wiring.RULES,
    logic.RULES,
    selects.RULES,
)
NARROWING = _merged(SIMPLIFYING, narrowing.RULES, division.RULES, logic.LATE_RULES)
RESHAPING = _merged(NARROWING, selects.SELECTOR_RULES, rotations.RULES)
