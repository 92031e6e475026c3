"""Ops that apply a region at every index: `map` and `scan`."""

from __future__ import annotations

from collections.abc import Sequence

from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.ir import Op, Rebuilder, Region, TensorType, Trait, Value


def map_(b: TensorBuilder, op: Op) -> Value:
    return apply_to_elements(b, op.regions[0], op.operands)


def apply_to_elements(b: TensorBuilder, region: Region, inputs: Sequence[Value]) -> Value:
    """Apply a region from scalars to one scalar at each index of tensors of one shape."""
    shape = inputs[0].shape
    if all(map(works_on_any_shape, region.ops)):
        return _widen(b, region, inputs)
    flat = [b.reshape(x, [x.tensor.size]) for x in inputs]
    output = region.results[0].tensor.with_shape(flat[0].shape)
    return b.reshape(_loop(b, region, flat, [], [output], 0, range(output.size))[0], shape)


def works_on_any_shape(op: Op) -> bool:
    traits = op.kind.traits
    is_simple = Trait.ELEMENTWISE in traits or Trait.CONSTANT in traits
    values = (*op.operands, *op.results)
    return (is_simple or op.kind is hlo.BITCAST_CONVERT) and not any(v.shape for v in values)


def _widen(b: TensorBuilder, region: Region, inputs: Sequence[Value]) -> Value:
    shape = inputs[0].shape
    wide = dict(zip(region.arguments, inputs, strict=True))
    wide |= {scalar: b.broadcast(scalar, shape, ()) for scalar in region.captures()}
    for op in region.ops:
        operands = [wide[operand] for operand in op.operands]
        type = op.result.tensor.with_shape(shape if operands else ())
        (result,) = b.create(op.kind, operands, op.attributes, types=[type])
        wide[op.result] = result if operands else b.broadcast(result, shape, ())
    return wide[region.results[0]]


def scan(b: TensorBuilder, op: Op) -> Sequence[Value]:
    count, dimension = chlo.scan_input_count(op.attributes), op["dimension"]
    inputs, carries = op.operands[:count], op.operands[count:]
    outputs = [result.tensor for result in op.results[: len(op.results) - len(carries)]]
    steps = range(inputs[0].shape[dimension] if inputs else op["scan_dim_size"])
    steps = steps[::-1] if op.attributes.get("is_reverse") else steps
    return _loop(b, op.regions[0], inputs, carries, outputs, dimension, steps)


def _loop(
    b: TensorBuilder,
    body: Region,
    inputs: Sequence[Value],
    carries: Sequence[Value],
    outputs: Sequence[TensorType],
    dimension: int,
    steps: range,
) -> Sequence[Value]:
    """`body` takes a slice of each input and the carries; it gives output slices and carries."""

    def corner(x: Value, i: Value) -> list[Value]:
        return [i if d == dimension else b.scalar(0) for d in range(x.tensor.rank)]

    def thin(x: Value) -> list[int]:
        return [1 if d == dimension else n for d, n in enumerate(x.shape)]

    def trip(i: Value, *state: Value) -> list[Value]:
        slices = [
            b.reshape(b.dynamic_slice(x, corner(x, i), thin(x)), argument.shape)
            for x, argument in zip(inputs, body.arguments, strict=False)
        ]
        results = Rebuilder(b).inline(body, [*slices, *state[len(outputs) :]])
        written = [
            b.dynamic_update_slice(x, b.reshape(result, thin(x)), corner(x, i))
            for x, result in zip(state[: len(outputs)], results, strict=False)
        ]
        return [b.add(i, steps.step), *written, *results[len(outputs) :]]

    state = [*(b.full(type, 0) for type in outputs), *carries]
    if not steps:
        return state
    initial = [b.scalar(steps.start), *state]
    return b.while_loop(initial, lambda i, *_: b.compare("NE", i, steps.stop), trip)[1:]
