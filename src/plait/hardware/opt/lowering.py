"""Inlines calls, unrolls loops and takes tuples and arrays apart."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from plait.dialects import bits
from plait.dialects.bits import constant, width
from plait.dialects.bits.calls import callee_name, inlined_sizes, invariants, is_foreign
from plait.dialects.bits.layout import is_aggregate, leaf_range, members, split
from plait.errors import PlaitError
from plait.hardware.opt.builder import CircuitBuilder
from plait.hardware.opt.rules import SIMPLIFYING
from plait.ir import TOKEN, ArrayType, BitsType, Function, Module, Op, OpDef, Region, Type, Value
from plait.opt.dead_code import pure_functions, without_dead_ops
from plait.opt.rewrite import Rewriter

MAX_OPS = 500_000

# The bits and tokens that a value is made of, in the order of `layout.leaf_types`.
Leaves = list[Value]


def lower(module: Module, loop_limit: int = 100_000) -> Module:
    """Inline, unroll and scalarise, simplifying on the way.

    Tuples and arrays remain only where parameters are taken apart and results put together. A loop
    that would come to more than `loop_limit` ops stays, as does one with a variable trip count
    whose body has effects, and an `invoke` of a foreign function. Private functions that are no
    longer called are dropped.
    """
    plan = _Plan(module, loop_limit)
    needed = {name for name, f in module.functions.items() if f.visibility != "private"}
    lowered: list[Function] = []
    for function in reversed(list(module.functions.values())):
        if function.name in needed:
            lowered.append(_Lowerer(plan).function(function))
            needed.update(callee_name(op) for op in lowered[-1].body.ops if op.kind in bits.CALLS)
    return module.with_functions(reversed(lowered))


def without_effects(module: Module) -> Module:
    """Drop `assert`, `trace` and `cover`, which have no counterpart in hardware."""
    rules = {
        bits.ASSERT: [lambda b, op: op.operands[0]],
        bits.TRACE: [lambda b, op: op.operands[0]],
        bits.COVER: [lambda b, op: b.apply(bits.TUPLE)],
    }
    return module.map_bodies(lambda body: Rewriter(CircuitBuilder(), rules).region(body))


class _Plan:
    """Which loops to unroll."""

    def __init__(self, module: Module, loop_limit: int) -> None:
        self.module = module
        self.loop_limit = loop_limit
        self.pure = pure_functions(module)
        self.sizes = inlined_sizes(module, self._copies)

    def _copies(self, call: Op, size: int) -> int:
        if call.kind is bits.COUNTED_FOR:
            trips: int = call["trip_count"]
            return trips if trips * size <= self.loop_limit else 1
        return len(members(call.result.type)) if call.kind is bits.MAP else 1

    def unrolls(self, loop: Op, trips: int) -> bool:
        return trips * max(self.sizes[callee_name(loop)], 1) <= self.loop_limit


class _Lowerer:
    def __init__(self, plan: _Plan) -> None:
        self.plan = plan
        self.builder = Rewriter(CircuitBuilder(), SIMPLIFYING).builder
        self.work = 0

    def function(self, function: Function) -> Function:
        self.builder.location = function.location
        self.spend(self.plan.sizes[function.name])
        self.work = 0
        parameters = [Value(value.type, value.name) for value in function.body.arguments]
        leaves = self.results(function, [self.unpack(parameter) for parameter in parameters])
        results = list(map(self.pack, function.type.results, leaves))
        body = Region(parameters, self.builder.ops, results)
        return replace(function, body=without_dead_ops(body, self.plan.pure))

    def spend(self, work: int) -> None:
        self.work += work
        if self.work > MAX_OPS:
            message = f"once inlined and unrolled, this is past the limit of {MAX_OPS:,} ops"
            raise PlaitError(message, self.builder.location)

    def run(self, function: Function, arguments: Sequence[Leaves]) -> Leaves:
        return self.results(function, arguments)[0]

    def results(self, function: Function, arguments: Sequence[Leaves]) -> list[Leaves]:
        self.spend(1)  # Even an empty body takes time, and nested loops multiply it.
        values = dict(zip(function.body.arguments, arguments, strict=True))
        for op in function.body.ops:
            self.builder.location, start = op.location, len(self.builder.ops)
            leaves = _LOWERINGS.get(op.kind, _scalar)(self, op, *[values[v] for v in op.operands])
            if op.kind not in bits.CALLS:
                self.spend(max(1, len(self.builder.ops) - start))
                if len(leaves) == 1:
                    self.builder.hand_on_name(op, leaves[0], start)
            values[op.result] = leaves
        return [values[result] for result in function.body.results]

    def callee(self, op: Op) -> Function:
        return self.plan.module.functions[callee_name(op)]

    def unpack(self, value: Value) -> Leaves:
        if value.type == BitsType(0):
            return [self.builder.literal(0, 0)]
        if not is_aggregate(value.type):
            return [value]
        count = len(members(value.type))
        return [leaf for i in range(count) for leaf in self.unpack(self._element(value, i))]

    def _element(self, whole: Value, index: int) -> Value:
        names = [f"{whole.name}_{index}"]
        if isinstance(whole.type, ArrayType):
            position = self.builder.literal(index, whole.type.length.bit_length())
            return self.builder.create(bits.ARRAY_INDEX, [whole, position], names=names)[0]
        return self.builder.create(bits.TUPLE_INDEX, [whole], {"index": index}, names=names)[0]

    def pack(self, type: Type, leaves: Leaves) -> Value:
        if not is_aggregate(type):
            return leaves[0]
        elements = map(self.pack, members(type), _elements(type, leaves))
        kind = bits.ARRAY if isinstance(type, ArrayType) else bits.TUPLE
        return self.builder.apply(kind, *elements)

    def select(self, index: Value, arms: Sequence[Leaves]) -> Leaves:
        if (number := constant(index)) is not None:
            return arms[min(number, len(arms) - 1)]
        reachable = arms[: self.builder.facts[index].unsigned.high + 1]
        return [self.choose(bits.SEL, index, column) for column in zip(*reachable, strict=True)]

    def choose(self, kind: OpDef, selector: Value, arms: Sequence[Value]) -> Value:
        if arms[0].type == TOKEN:
            return self.builder.apply(bits.AFTER_ALL, *arms)
        if kind is bits.SEL:
            return self.builder.select(selector, arms)
        return self.builder.apply(kind, selector, *arms)


def _elements(type: Type, leaves: Leaves) -> list[Leaves]:
    return [leaves[leaf_range(type, i)] for i in range(len(members(type)))]


def _joined(parts: Sequence[Leaves]) -> Leaves:
    return [leaf for part in parts for leaf in part]


def _scalar(lowerer: _Lowerer, op: Op, *operands: Leaves) -> Leaves:
    """An op on bits and tokens, which only needs copying."""
    copy = Op(op.kind, tuple(_joined(operands)), op.types, op.attributes, (), op.location)
    return list(lowerer.builder.append(copy))


def _whole(lowerer: _Lowerer, op: Op, *operands: Leaves) -> Leaves:
    """An op that stays as it is, with its tuples and arrays."""
    packed = map(lowerer.pack, [value.type for value in op.operands], operands)
    (copy,) = lowerer.builder.create(op.kind, packed, op.attributes, (), op.types, [op.result.name])
    return lowerer.unpack(copy)


def _invoke(lowerer: _Lowerer, op: Op, *arguments: Leaves) -> Leaves:
    callee = lowerer.callee(op)
    return _whole(lowerer, op, *arguments) if is_foreign(callee) else lowerer.run(callee, arguments)


def _literal(lowerer: _Lowerer, op: Op) -> Leaves:
    def leaves(number: int, type: Type) -> Leaves:
        if isinstance(type, BitsType):
            return [lowerer.builder.literal(number, type.width)]
        if type == TOKEN:
            return [lowerer.builder.apply(bits.AFTER_ALL)]
        return _joined(list(map(leaves, split(number, type), members(type))))

    return leaves(op["value"], op.result.type)


def _equality(lowerer: _Lowerer, op: Op, left: Leaves, right: Leaves) -> Leaves:
    b, pairs = lowerer.builder, zip(left, right, strict=True)
    tests = [b.apply(bits.EQ, x, y) for x, y in pairs if x.type != TOKEN]
    equal = b.combine(bits.AND, tests or [b.literal(1, 1)])
    return [equal if op.kind is bits.EQ else b.invert(equal)]


def _partial_product(lowerer: _Lowerer, op: Op, left: Leaves, right: Leaves) -> Leaves:
    b, half = lowerer.builder, members(op.result.type)[0]
    product = b.apply(bits.UMUL if op.kind is bits.UMULP else bits.SMUL, *left, *right, type=half)
    offset = b.like(product, bits.partial_product_offset(width(product)))
    return [offset, b.apply(bits.SUB, product, offset)]


def _select(lowerer: _Lowerer, op: Op, selector: Leaves, *arms: Leaves) -> Leaves:
    return [lowerer.choose(op.kind, selector[0], column) for column in zip(*arms, strict=True)]


def _array_index(lowerer: _Lowerer, op: Op, array: Leaves, *indices: Leaves) -> Leaves:
    type = op.operands[0].type
    for (index,) in indices:
        assert isinstance(type, ArrayType)
        if (number := constant(index)) is None:
            array = lowerer.select(index, _elements(type, array))
        else:
            array = array[leaf_range(type, min(number, type.length - 1))]
        type = type.element
    return array


def _array_update(lowerer: _Lowerer, op: Op, array: Leaves, new: Leaves, *path: Leaves) -> Leaves:
    b = lowerer.builder

    def updated(type: Type, old: Leaves, chosen: Value, depth: int) -> Leaves:
        if depth == len(path):
            return lowerer.select(chosen, [old, new])
        assert isinstance(type, ArrayType)
        (index,), leaves = path[depth], list(old)
        low, high = b.facts[index].unsigned
        for i in range(low, min(high + 1, type.length)):
            here, place = b.apply(bits.AND, chosen, b.equals(index, i)), leaf_range(type, i)
            leaves[place] = updated(type.element, old[place], here, depth + 1)
        return leaves

    return updated(op.result.type, array, b.literal(1, 1), 0)


def _array_slice(lowerer: _Lowerer, op: Op, array: Leaves, start: Leaves) -> Leaves:
    elements = _elements(op.operands[0].type, array)
    if constant(start[0]) is None:
        lowerer.spend(len(array) * op["width"] // 16)  # Arms are cheaper than ops, but not free.
    windows = (elements[min(i, len(elements) - 1) :] for i in range(op["width"]))
    return _joined([lowerer.select(start[0], window) for window in windows])


def _map(lowerer: _Lowerer, op: Op, array: Leaves) -> Leaves:
    elements = _elements(op.operands[0].type, array)
    return _joined([lowerer.run(lowerer.callee(op), [element]) for element in elements])


def _counted_for(lowerer: _Lowerer, op: Op, state: Leaves, *fixed: Leaves) -> Leaves:
    if not lowerer.plan.unrolls(op, op["trip_count"]):
        return _whole(lowerer, op, state, *fixed)
    body = lowerer.callee(op)
    for trip in range(op["trip_count"]):
        counter = lowerer.builder.like(body.body.arguments[0], trip * op["stride"])
        state = lowerer.run(body, [[counter], state, *fixed])
    return state


def _dynamic_counted_for(lowerer: _Lowerer, op: Op, *operands: Leaves) -> Leaves:
    """Run as many trips as there could be, and keep those that count."""
    state, (trips,), (stride,) = operands[:3]
    b, body = lowerer.builder, lowerer.callee(op)
    most = b.facts[trips].unsigned.high
    if body.name not in lowerer.plan.pure or not lowerer.plan.unrolls(op, most):
        return _whole(lowerer, op, *operands)
    counter = b.like(body.body.arguments[0], 0)
    step, moves = b.resize(stride, width(counter), signed=True), b.any(stride)
    for trip in range(most):
        counts = b.apply(bits.AND, moves, b.apply(bits.ULT, b.like(trips, trip), trips))
        following = lowerer.run(body, [[counter], state, *operands[invariants(op)]])
        state = lowerer.select(counts, [state, following])
        counter = b.apply(bits.ADD, counter, step)
    return state


_LOWERINGS: dict[OpDef, Callable[..., Leaves]] = {
    bits.LITERAL: _literal,
    **dict.fromkeys(
        (bits.IDENTITY, bits.TUPLE, bits.ARRAY, bits.ARRAY_CONCAT),
        lambda lowerer, op, *parts: _joined(parts),
    ),
    **dict.fromkeys((bits.EQ, bits.NE), _equality),
    **dict.fromkeys((bits.UMULP, bits.SMULP), _partial_product),
    **dict.fromkeys((*bits.SELECTS, bits.GATE), _select),
    bits.TUPLE_INDEX: lambda lowerer, op, x: x[leaf_range(op.operands[0].type, op["index"])],
    bits.ARRAY_INDEX: _array_index,
    bits.ARRAY_UPDATE: _array_update,
    bits.ARRAY_SLICE: _array_slice,
    bits.INVOKE: _invoke,
    bits.MAP: _map,
    bits.COUNTED_FOR: _counted_for,
    bits.DYNAMIC_COUNTED_FOR: _dynamic_counted_for,
    **dict.fromkeys((bits.TRACE, bits.COVER, *bits.TRANSFERS), _whole),
}
