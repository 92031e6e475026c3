"""Prepares functions and procs for scheduling and Verilog: every value becomes one string of bits.

A netlist holds the scalar ops that lowering leaves, and these:

- `read_word` and `write_word`, below, for the large arrays that lowering keeps whole;
- `invoke`, of a foreign function only;
- `assert`, whose result nothing reads;
- `send` and `receive`, with the tokens that order them. A receive's result is the channel's data
  wires and, if it does not block, a lowest bit that says whether they hold a value.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from plait.dialects import bits
from plait.dialects.bits import constant, width
from plait.dialects.bits.calls import callee_name
from plait.dialects.bits.layout import bit_count, offset_of
from plait.dialects.bits.procs import blocks
from plait.errors import PlaitError
from plait.hardware.analysis.costs import Timing, cost
from plait.hardware.opt.builder import CircuitBuilder
from plait.hardware.opt.lowering import MAX_OPS, lower
from plait.hardware.opt.rules import SIMPLIFYING
from plait.ir import TOKEN, ArrayType, BitsType, Function, Module, Op, OpDef, Region, Type, Value
from plait.opt.dead_code import without_dead_ops
from plait.opt.rewrite import Rewriter, Rules

# Each has the attribute `words`, the array's length, and an index just wide enough for that.
# Operands: the array, and an index that is in range.
READ_WORD = OpDef("netlist.read_word", lambda op: op.declared_types(), ())
# Operands: the array, the new word, the index, and whether to write at all.
WRITE_WORD = OpDef("netlist.write_word", lambda op: op.operands[:1], ())

# A choice among so few words reads better as `?:`, and shares nothing with other reads.
_MAX_SELECTED_WORDS = 8
_MAX_SIGNED_PRODUCT_BITS = 512  # Verilator refuses a wider one.


def netlist(module: Module) -> Module:
    """The module with its public function, or its procs, flattened.

    It must have no trace or cover, which `without_diagnostics` sees to.
    """
    lowered = lower(module, MAX_OPS, guards_assertions=True)
    return lowered.with_functions(
        function if function.visibility == "private" else _flattened(function, lowered)
        for function in lowered.functions.values()
    )


def delay(op: Op) -> float:
    """How many gates deep an op of a netlist is."""
    return float(op.attributes.get("gate_delay", 0)) or cost(op).delay


def without_diagnostics(module: Module, keep_assertions: bool = False) -> Module:
    """Drop traces and covers, and assertions unless they are to be kept."""
    rules: Rules[CircuitBuilder] = {
        bits.ASSERT: [] if keep_assertions else [lambda b, op: op.operands[0]],
        bits.TRACE: [lambda b, op: op.operands[0]],
        bits.COVER: [lambda b, op: b.apply(bits.TUPLE)],
    }
    return module.map_bodies(lambda body: Rewriter(CircuitBuilder(), rules).region(body))


def _flattened(function: Function, module: Module) -> Function:
    body = function.body
    for op in body.ops:
        if op.kind in bits.LOOPS:
            message = f"{op.kind} could unroll to more than the limit of {MAX_OPS:,} ops"
            raise PlaitError(message, op.location)
    arguments = [Value(_flat(value.type), value.name) for value in body.arguments]
    flattener = _Flattener(module)
    results = flattener.inline(body, arguments)
    flat = Region(arguments, flattener.builder.ops, results)
    return replace(function, body=without_dead_ops(flat, frozenset(module.functions)))


def _flat(type: Type) -> Type:
    return type if type == TOKEN else BitsType(bit_count(type))


class _Flattener(Rewriter[CircuitBuilder]):
    def __init__(self, module: Module) -> None:
        super().__init__(CircuitBuilder(), SIMPLIFYING)
        self.module = module
        # For each receive's result, the bit that says whether it took a value.
        self.took: dict[Value, Value] = {}

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if op.kind not in _FLATTENINGS:
            return self.keep(op, operands)
        start = len(self.builder.ops)
        flat = _FLATTENINGS[op.kind](self, op, *operands)
        self.builder.hand_on_name(op, flat, start)
        return (flat,)

    def copy(self, op: Op, operands: Sequence[Value], **attributes: float) -> Value:
        """The op on flat values, which its type rule would refuse."""
        types, names = [_flat(op.result.type)], [op.result.name]
        flat = Op(
            op.kind, (*operands,), types, {**op.attributes, **attributes}, (), op.location, names
        )
        return self.builder.append(flat)[0]

    def element(self, op: Op, whole: Value, index: int) -> Value:
        if op.result.type == TOKEN:
            return self.builder.append(Op(bits.AFTER_ALL, (whole,), [TOKEN]))[0]
        offset = offset_of(op.operands[0].type, index)
        return self.builder.slice(whole, offset, bit_count(op.result.type))

    def joined(self, parts: Sequence[Value]) -> Value:
        return self.builder.concat(*[part for part in parts if part.type != TOKEN])


def _literal(flattener: _Flattener, op: Op) -> Value:
    if op.result.type == TOKEN:
        return flattener.builder.apply(bits.AFTER_ALL)
    return flattener.builder.literal(op["value"], bit_count(op.result.type))


def _tuple_index(flattener: _Flattener, op: Op, whole: Value) -> Value:
    b, member = flattener.builder, flattener.element(op, whole, op["index"])
    is_data = whole in flattener.took and op["index"] == 1 and bit_count(member.type)
    return b.choose(flattener.took[whole], member, b.like(member, 0)) if is_data else member


def _array_index(flattener: _Flattener, op: Op, array: Value, index: Value) -> Value:
    b, last = flattener.builder, _length(op) - 1
    if (number := constant(index)) is not None or not bit_count(op.result.type):
        return flattener.element(op, array, min(number or 0, last))
    if last < _MAX_SELECTED_WORDS:
        return b.select(index, [flattener.element(op, array, i) for i in range(last + 1)])
    low, in_range = _address(b, index, last)
    address = b.choose(in_range, low, b.like(low, last))
    word, levels = _flat(op.result.type), last.bit_length()
    return b.apply(READ_WORD, array, address, type=word, words=last + 1, gate_delay=levels)


def _array_update(flattener: _Flattener, op: Op, array: Value, word: Value, index: Value) -> Value:
    b, last = flattener.builder, _length(op) - 1
    address, in_range = _address(b, index, last)
    if not width(array) or constant(in_range) == 0:
        return array
    levels = width(address).bit_length() + 1
    return b.apply(WRITE_WORD, array, word, address, in_range, words=last + 1, gate_delay=levels)


def _length(access: Op) -> int:
    array = access.operands[0].type
    assert isinstance(array, ArrayType)
    return array.length


def _address(b: CircuitBuilder, index: Value, last: int) -> tuple[Value, Value]:
    """The bits of an index that tell an array's words apart, and whether it is in range."""
    address = b.resize(index, max(last.bit_length(), 1))
    if last + 1 >> width(index):
        return address, b.literal(1, 1)
    return address, b.apply(bits.ULT, index, b.like(index, last + 1))


def _multiply(flattener: _Flattener, op: Op, left: Value, right: Value) -> Value:
    """Lint tools object to a factor that is wider than its product."""
    b, size, signed = flattener.builder, width(op.result), op.kind is bits.SMUL
    if signed and size > _MAX_SIGNED_PRODUCT_BITS:
        return b.multiply(b.resize(left, size, signed), b.resize(right, size, signed), size)
    left, right = (b.slice(factor, 0, min(width(factor), size)) for factor in (left, right))
    return b.multiply(left, right, size, signed)


def _invoke(flattener: _Flattener, op: Op, *arguments: Value) -> Value:
    """A foreign module is taken to be as slow as its model."""
    model = flattener.module.functions[callee_name(op)].body
    return flattener.copy(op, arguments, gate_delay=Timing(model).longest)


def _assert(flattener: _Flattener, op: Op, token: Value, condition: Value) -> Value:
    if constant(condition) != 1:
        flattener.copy(op, (token, condition))
    return token


def _receive(flattener: _Flattener, op: Op, token: Value, predicate: Value) -> Value:
    wires = flattener.copy(op, (token, predicate))
    flattener.took[wires] = predicate if blocks(op) else flattener.builder.bit(wires, 0)
    return wires


_FLATTENINGS: dict[OpDef, Callable[..., Value]] = {
    bits.LITERAL: _literal,
    bits.TUPLE: lambda flattener, op, *members: flattener.joined(members),
    bits.ARRAY: lambda flattener, op, *elements: flattener.joined(elements[::-1]),
    bits.TUPLE_INDEX: _tuple_index,
    bits.ARRAY_INDEX: _array_index,
    bits.ARRAY_UPDATE: _array_update,
    **dict.fromkeys((bits.UMUL, bits.SMUL), _multiply),
    bits.INVOKE: _invoke,
    bits.ASSERT: _assert,
    bits.RECEIVE: _receive,
}
