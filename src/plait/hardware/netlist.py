"""Prepares a function for scheduling and Verilog: no calls, no effects, and only bits inside."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from plait.dialects import bits
from plait.dialects.bits.calls import with_models
from plait.dialects.bits.layout import bit_count, offset_of
from plait.errors import PlaitError
from plait.hardware.opt.builder import CircuitBuilder
from plait.hardware.opt.lowering import MAX_OPS, lower, without_effects
from plait.hardware.opt.rules import SIMPLIFYING
from plait.ir import BitsType, Function, Module, Op, Region, Value
from plait.opt.dead_code import without_dead_ops
from plait.opt.rewrite import Rewriter


def netlist(module: Module) -> Function:
    """The entry function, with each parameter and the result as one flat string of bits."""
    function = lower(without_effects(with_models(module)), MAX_OPS, whole_arrays=False).entry()
    body = function.body
    for op in body.ops:
        if op.kind in bits.LOOPS:
            message = f"{op.kind} could unroll to more than the limit of {MAX_OPS:,} ops"
            raise PlaitError(message, op.location)
    ports = [Value(BitsType(bit_count(value.type)), value.name) for value in body.arguments]
    flattener = _Flattener(CircuitBuilder(), SIMPLIFYING)
    results = flattener.inline(body, ports)
    return replace(function, body=without_dead_ops(Region(ports, flattener.builder.ops, results)))


class _Flattener(Rewriter[CircuitBuilder]):
    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        b, start = self.builder, len(self.builder.ops)
        if op.kind in (bits.TUPLE_INDEX, bits.ARRAY_INDEX):
            index = op["index"] if op.kind is bits.TUPLE_INDEX else bits.constant(operands[1])
            offset = offset_of(op.operands[0].type, index or 0)
            flat = b.slice(operands[0], offset, bit_count(op.result.type))
        elif op.kind in (bits.TUPLE, bits.AFTER_ALL, bits.MIN_DELAY):
            flat = b.concat(*operands)
        elif op.kind is bits.ARRAY:
            flat = b.concat(*reversed(operands))
        else:
            return self.keep(op, operands)
        b.hand_on_name(op, flat, start)
        return (flat,)
