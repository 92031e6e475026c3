"""Other spellings of `dot_general`."""

from __future__ import annotations

from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.dialects.stablehlo.linear_algebra import DOT_DIMENSIONS
from plait.ir import Op, TensorType, Value
from plait.ir.types import I64


def dot(b: TensorBuilder, op: Op) -> Value:
    x, y = op.operands
    return b.dot(x, y, ([x.tensor.rank - 1], [0]), type=op.result.tensor)


def einsum(b: TensorBuilder, op: Op) -> Value:
    """Of one operand or two."""
    inputs, output = op["einsum_config"].replace(" ", "").split("->")
    labels, element = inputs.split(","), op.result.tensor.element
    operands = [b.convert(x, element) for x in op.operands]
    x, left = _keep_labels(b, operands[0], labels[0], output + "".join(labels[1:]))
    if len(operands) == 2:
        y, right = _keep_labels(b, operands[1], labels[1], output + left)
        batch = [c for c in left if c in right and c in output]
        summed = [c for c in left if c in right and c not in output]
        contracting, batching = (
            ([left.index(c) for c in shared], [right.index(c) for c in shared])
            for shared in (summed, batch)
        )
        x = b.dot(x, y, contracting, batching)
        left = "".join(batch + [c for c in left + right if c not in batch + summed])
    return b.transpose(x, [left.index(c) for c in output])


def _keep_labels(b: TensorBuilder, x: Value, labels: str, wanted: str) -> tuple[Value, str]:
    """Take the diagonal where a label repeats, and sum over labels that are not wanted."""
    counter = x.tensor.with_element(I64)
    for d, label in enumerate(labels):
        if (first := labels.index(label)) != d:
            on_diagonal = b.compare("EQ", b.iota(counter, first), b.iota(counter, d))
            x = b.select(on_diagonal, x, b.full(x.tensor, 0))
    kept = "".join(c for c in dict.fromkeys(labels) if c in wanted)
    summed = [d for d, c in enumerate(labels) if c not in kept or labels.index(c) != d]
    return b.reduce(x, hlo.ADD, summed) if summed else x, kept


def ragged_dot(b: TensorBuilder, op: Op) -> Value:
    """One dense product, over a copy of `x` for each group that is zero outside that group."""
    (x, y, sizes), result = op.operands, op.result.tensor
    x_batch, y_batch, x_summed, y_summed = [op[name] for name in DOT_DIMENSIONS]
    (ragged,) = op["lhs_ragged_dimensions"]
    if ragged in x_batch:
        return b.dot(x, y, (x_summed, y_summed), (x_batch, y_batch), result)
    groups = sizes.shape[-1]
    copies = b.broadcast(x, (groups, *x.shape), range(1, x.tensor.rank + 1))
    copies = b.select(_in_group(b, op, copies.tensor), copies, b.full(copies.tensor, 0))
    batching, summed = ([d + 1 for d in x_batch], y_batch), [d + 1 for d in x_summed]
    if ragged not in x_summed:
        contracting = [0, *summed], op["rhs_group_dimensions"] + y_summed
        return b.dot(copies, y, contracting, batching, result)
    n = len(x_batch)
    shape = (*result.shape[1 : n + 1], groups, *result.shape[n + 1 :])
    product = b.dot(copies, y, (summed, y_summed), batching, result.with_shape(shape))
    return b.transpose(product, [n, *range(n), *range(n + 1, result.rank)])


def _in_group(b: TensorBuilder, op: Op, copies: TensorType) -> Value:
    sizes = b.convert(op.operands[2], I64)
    rank, groups = sizes.tensor.rank, sizes.shape[-1]
    square = TensorType((groups, groups), I64)
    earlier = b.convert(b.compare("LT", b.iota(square, 0), b.iota(square, 1)), I64)
    starts = b.dot(sizes, earlier, ([rank - 1], [0]))
    outer = chlo.ragged_outer_dimensions(op.attributes, copies.rank - 1) if rank > 1 else ()
    low, high = (
        b.broadcast(bound, copies.shape, [*(d + 1 for d in outer), 0])
        for bound in (starts, b.add(starts, sizes))
    )
    position = b.iota(low.tensor, op["lhs_ragged_dimensions"][0] + 1)
    return b.binary(hlo.AND, b.compare("GE", position, low), b.compare("LT", position, high))
