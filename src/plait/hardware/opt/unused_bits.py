"""Stops computing the bits that nothing reads."""

from __future__ import annotations

from collections import defaultdict

from plait.dialects import bits
from plait.dialects.bits import width
from plait.dialects.bits.layout import mask, trailing_zeros
from plait.hardware.opt.narrowing import BY_COLUMN, DATA_OPERANDS, some_bits
from plait.hardware.opt.sweeps import Sweep
from plait.ir import Op, Region, Value

_ALL = -1


def drop_unused_bits(body: Region) -> Region:
    """Narrow each op to the span of bits that its users read. The others become zeros."""
    demands = _demands(body)
    spans = {op: _span(op, demands[op.result]) for op in body.ops if op.kind in DATA_OPERANDS}
    narrower = {op: span for op, span in spans.items() if span != (0, width(op.result))}
    return _Trimmer(body, narrower).run() if narrower else body


def _demands(body: Region) -> dict[Value, int]:
    """For each value, a mask of the bits that can affect a result or an effect."""
    demands: dict[Value, int] = defaultdict(int, dict.fromkeys(body.results, _ALL))
    for op in reversed(body.ops):
        for operand, demand in zip(op.operands, needed_bits(op, demands[op.result]), strict=True):
            demands[operand] |= demand
    return demands


def needed_bits(op: Op, demand: int) -> list[int]:
    """The bits of each operand that these bits of the result depend on."""
    needs = [_ALL] * len(op.operands)
    if op.kind in (*DATA_OPERANDS, bits.BIT_SLICE, bits.SIGN_EXT):
        demand &= mask(width(op.result))
    if op.kind in DATA_OPERANDS:
        data = DATA_OPERANDS[op.kind]
        need = demand if op.kind in BY_COLUMN else mask(demand.bit_length())
        needs[data] = [need] * len(needs[data])
    elif op.kind is bits.BIT_SLICE:
        needs[0] = demand << op["start"]
    elif op.kind is bits.SIGN_EXT:
        sign = width(op.operands[0]) - 1
        needs[0] = (demand | 1 << sign) if demand >> sign else demand
    elif op.kind is bits.CONCAT:
        for index in reversed(range(len(needs))):
            needs[index], demand = demand, demand >> width(op.operands[index])
    return needs


def _span(op: Op, demand: int) -> tuple[int, int]:
    """The first bit that the op must make, and the one after the last."""
    demand &= mask(width(op.result))
    return trailing_zeros(demand) if demand and op.kind in BY_COLUMN else 0, demand.bit_length()


class _Trimmer(Sweep):
    def __init__(self, body: Region, spans: dict[Op, tuple[int, int]]) -> None:
        super().__init__(body)
        self.spans = spans

    def replace(self, op: Op, operands: tuple[Value, ...]) -> Value | None:
        if op not in self.spans:
            return None
        b, wide, (start, stop) = self.builder, width(op.result), self.spans[op]
        if not stop:
            return b.literal(0, wide)
        return b.shifted_left(b.resize(some_bits(b, op, operands, start, stop), wide), start)
