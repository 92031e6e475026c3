"""Inlines calls, unrolls loops and takes tuples and arrays apart."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from plait.dialects import bits
from plait.dialects.bits import constant, width
from plait.dialects.bits.calls import callee_name, inlined_sizes, is_foreign
from plait.dialects.bits.layout import is_aggregate, members
from plait.errors import PlaitError
from plait.hardware.opt.aggregates import Aggregate, AggregateBuilder, Lowered, aggregate, is_large
from plait.hardware.opt.builder import CircuitBuilder
from plait.hardware.opt.rules import SIMPLIFYING
from plait.ir import TOKEN, Function, Module, Op, OpDef, Region, Value
from plait.opt.dead_code import pure_functions, without_dead_ops
from plait.opt.rewrite import Rewriter

MAX_OPS = 500_000


def lower(module: Module, loop_limit: int = 100_000, guards_assertions: bool = False) -> Module:
    """Inline, unroll and take tuples and arrays apart, simplifying on the way.

    A large array stays whole where a computed index reads or writes it (see `aggregates`). Other
    tuples and arrays remain only where they enter and leave. A loop that would come to more than
    `loop_limit` ops stays, as does one with a variable trip count whose body has effects, and an
    `invoke` of a foreign function. Private functions that are no longer called are dropped.

    With `guards_assertions`, effects keep no loop whole: each copy of an assertion holds if its
    trip does not run. That is only for Verilog, where no other effect is left and no loop stays.
    """
    unrolling = _Unrolling(module, loop_limit, guards_assertions)
    needed = {name for name, f in module.functions.items() if f.visibility != "private"}
    lowered: list[Function] = []
    for function in reversed(list(module.functions.values())):
        if function.name in needed:
            lowered.append(_Lowerer(unrolling).function(function))
            needed.update(callee_name(op) for op in lowered[-1].body.ops if op.kind in bits.CALLS)
    return module.with_functions(reversed(lowered))


class _Unrolling:
    """Which loops to unroll."""

    def __init__(self, module: Module, loop_limit: int, guards_assertions: bool) -> None:
        self.module = module
        self.loop_limit = loop_limit
        self.guards_assertions = guards_assertions
        self.pure = pure_functions(module)
        self.sizes = inlined_sizes(module, self._copies)

    def _copies(self, call: Op, size: int) -> int:
        if call.kind is bits.COUNTED_FOR:
            trips: int = call["trip_count"]
            return trips if trips * size <= self.loop_limit else 1
        return len(members(call.result.type)) if call.kind is bits.MAP else 1

    def unrolls(self, loop: Op, trips: int) -> bool:
        return trips * max(self.sizes[callee_name(loop)], 1) <= self.loop_limit


class _Lowerer(AggregateBuilder):
    """Lowers one function, by running it on lowered values."""

    def __init__(self, unrolling: _Unrolling) -> None:
        super().__init__(Rewriter(CircuitBuilder(), SIMPLIFYING).builder)
        self.unrolling = unrolling
        self.work = 0
        self.running: list[Value] = []  # Whether the trip of each enclosing loop really runs.
        self.calls: dict[tuple[str, tuple[Lowered, ...]], Lowered] = {}

    def function(self, function: Function) -> Function:
        self.builder.location = function.location
        self.spend(self.unrolling.sizes[function.name])
        self.work = 0
        parameters = [Value(value.type, value.name) for value in function.body.arguments]
        results = list(map(self.packed, self.run(function, list(map(self.opened, parameters)))))
        body = Region(parameters, self.builder.ops, results)
        return replace(function, body=without_dead_ops(body, self.unrolling.pure))

    def spend(self, work: int) -> None:
        self.work += work
        if self.work > MAX_OPS:
            message = f"once inlined and unrolled, this is past the limit of {MAX_OPS:,} ops"
            raise PlaitError(message, self.builder.location)

    def run(self, function: Function, arguments: Sequence[Lowered]) -> list[Lowered]:
        self.spend(1)  # Even an empty body takes time, and nested loops multiply it.
        values = dict(zip(function.body.arguments, arguments, strict=True))
        for op in function.body.ops:
            self.builder.location, start = op.location, len(self.builder.ops)
            result = _LOWERINGS.get(op.kind, _copy)(self, op, *[values[v] for v in op.operands])
            if op.kind not in bits.CALLS:
                self.spend(max(1, len(self.builder.ops) - start))
                if heir := result if isinstance(result, Value) else result.base:
                    self.builder.hand_on_name(op, heir, start)
            values[op.result] = result
        return [values[result] for result in function.body.results]

    def callee(self, op: Op) -> Function:
        return self.unrolling.module.functions[callee_name(op)]

    def call(self, op: Op, *arguments: Lowered) -> Lowered:
        """One run of the function that `op` names, unless an earlier one has the answer."""
        key = callee_name(op), arguments
        if key in self.calls:
            self.spend(1)
            return self.calls[key]
        (result,) = self.run(self.callee(op), arguments)
        # Remembering arrays would keep every version of them alive.
        if key[0] in self.unrolling.pure and all(isinstance(x, Value) for x in arguments):
            self.calls[key] = result
        return result


def _copy(lowerer: _Lowerer, op: Op, *operands: Lowered) -> Lowered:
    """An op that stays as it is, with any tuples and arrays that it takes or gives."""
    names = [op.result.name] if is_aggregate(op.result.type) or op.kind in bits.CALLS else []
    packed = tuple(map(lowerer.packed, operands))
    copy = Op(op.kind, packed, op.types, op.attributes, (), op.location, names)
    return lowerer.opened(lowerer.builder.append(copy)[0])


def _invoke(lowerer: _Lowerer, op: Op, *arguments: Lowered) -> Lowered:
    if is_foreign(lowerer.callee(op)):
        return _copy(lowerer, op, *arguments)
    return lowerer.call(op, *arguments)


def _assert(lowerer: _Lowerer, op: Op, token: Value, condition: Value) -> Lowered:
    b = lowerer.builder
    return _copy(
        lowerer, op, token, b.combine(bits.OR, [condition, *map(b.invert, lowerer.running)])
    )


def _equality(lowerer: _Lowerer, op: Op, left: Lowered, right: Lowered) -> Lowered:
    b, pairs = lowerer.builder, zip(lowerer.leaves(left), lowerer.leaves(right), strict=True)
    tests = [b.apply(bits.EQ, x, y) for x, y in pairs if x.type != TOKEN]
    equal = b.combine(bits.AND, tests or [b.literal(1, 1)])
    return equal if op.kind is bits.EQ else b.invert(equal)


def _partial_product(lowerer: _Lowerer, op: Op, left: Value, right: Value) -> Lowered:
    b, half = lowerer.builder, members(op.result.type)[0]
    product = b.apply(bits.UMUL if op.kind is bits.UMULP else bits.SMUL, left, right, type=half)
    offset = b.like(product, bits.partial_product_offset(width(product)))
    return aggregate(op.result.type, [offset, b.apply(bits.SUB, product, offset)])


def _select(lowerer: _Lowerer, op: Op, selector: Value, *arms: Lowered) -> Lowered:
    if op.kind is bits.SEL:
        return lowerer.select(selector, arms)
    return lowerer.choose(op.kind, selector, arms)


def _array_index(lowerer: _Lowerer, op: Op, array: Lowered, *path: Value) -> Lowered:
    return functools.reduce(lowerer.read, path, array)


def _array_update(lowerer: _Lowerer, op: Op, array: Lowered, new: Lowered, *path: Value) -> Lowered:
    return lowerer.write(array, new, path, lowerer.builder.literal(1, 1))


def _array_slice(lowerer: _Lowerer, op: Op, array: Aggregate, start: Value) -> Lowered:
    b, count = lowerer.builder, op["width"]
    if constant(start) is None and not is_large(array.type):
        elements = lowerer.members(array)
        windows = (elements[min(i, len(elements) - 1) :] for i in range(count))
        return aggregate(op.result.type, [lowerer.select(start, window) for window in windows])
    first = b.resize(start, max(width(start), count.bit_length()) + 1)
    indices = (b.apply(bits.ADD, first, b.like(first, i)) for i in range(count))
    return aggregate(op.result.type, [lowerer.read(array, index) for index in indices])


def _array_concat(lowerer: _Lowerer, op: Op, *arrays: Lowered) -> Lowered:
    return aggregate(op.result.type, [x for array in arrays for x in lowerer.members(array)])


def _map(lowerer: _Lowerer, op: Op, array: Lowered) -> Lowered:
    call = Op(bits.INVOKE, (), members(op.result.type)[:1], op.attributes, (), op.location)
    return aggregate(op.result.type, [_invoke(lowerer, call, x) for x in lowerer.members(array)])


def _counted_for(lowerer: _Lowerer, op: Op, state: Lowered, *fixed: Lowered) -> Lowered:
    if not lowerer.unrolling.unrolls(op, op["trip_count"]):
        return _copy(lowerer, op, state, *fixed)
    counter = lowerer.callee(op).body.arguments[0]
    for trip in range(op["trip_count"]):
        state = lowerer.call(op, lowerer.builder.like(counter, trip * op["stride"]), state, *fixed)
    return state


def _dynamic_counted_for(
    lowerer: _Lowerer, op: Op, state: Lowered, trips: Value, stride: Value, *fixed: Lowered
) -> Lowered:
    """Run as many trips as there could be, and keep those that count."""
    b, body = lowerer.builder, lowerer.callee(op)
    most = b.facts[trips].unsigned.high
    may_unroll = body.name in lowerer.unrolling.pure or lowerer.unrolling.guards_assertions
    if not (may_unroll and lowerer.unrolling.unrolls(op, most)):
        return _copy(lowerer, op, state, trips, stride, *fixed)
    counter = b.like(body.body.arguments[0], 0)
    step, moves = b.resize(stride, width(counter), signed=True), b.any(stride)
    for trip in range(most):
        counts = b.apply(bits.AND, moves, b.apply(bits.ULT, b.like(trips, trip), trips))
        lowerer.running.append(counts)
        state = lowerer.select(counts, [state, lowerer.call(op, counter, state, *fixed)])
        lowerer.running.pop()
        counter = b.apply(bits.ADD, counter, step)
    return state


_LOWERINGS: dict[OpDef, Callable[..., Lowered]] = {
    bits.LITERAL: lambda lowerer, op: lowerer.literal(op["value"], op.result.type),
    bits.IDENTITY: lambda lowerer, op, x: x,
    **dict.fromkeys((bits.TUPLE, bits.ARRAY), lambda _, op, *xs: aggregate(op.result.type, xs)),
    **dict.fromkeys((bits.EQ, bits.NE), _equality),
    **dict.fromkeys((bits.UMULP, bits.SMULP), _partial_product),
    **dict.fromkeys((*bits.SELECTS, bits.GATE), _select),
    bits.TUPLE_INDEX: lambda lowerer, op, whole: lowerer.member(whole, op["index"]),
    bits.ARRAY_INDEX: _array_index,
    bits.ARRAY_UPDATE: _array_update,
    bits.ARRAY_SLICE: _array_slice,
    bits.ARRAY_CONCAT: _array_concat,
    bits.ASSERT: _assert,
    bits.INVOKE: _invoke,
    bits.MAP: _map,
    bits.COUNTED_FOR: _counted_for,
    bits.DYNAMIC_COUNTED_FOR: _dynamic_counted_for,
}
