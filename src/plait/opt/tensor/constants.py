"""Recognises constants, and computes at compile time the ops that have only those as operands.

A tensor whose elements are all equal is always written as the broadcast of a scalar.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.dialects.lengths import has_extents
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.dialects.stablehlo.rounding import is_exact
from plait.index.extents import is_fixed
from plait.ir import Op, Trait, Value
from plait.ir.symbolic import SymbolicDense

MAX_FOLDED_ELEMENTS = 256

# Broadcasts and iotas are missing because they are smaller, and quicker to read, as they are.
FOLDABLE = (
    *(kind for kind in (hlo.OPS | chlo.OPS).values() if Trait.ELEMENTWISE in kind.traits),
    hlo.CONCATENATE,
    hlo.DOT_GENERAL,
    hlo.DYNAMIC_SLICE,
    hlo.DYNAMIC_UPDATE_SLICE,
    hlo.GATHER,
    hlo.PAD,
    hlo.RESHAPE,
    hlo.REVERSE,
    hlo.SLICE,
    hlo.TRANSPOSE,
)


def repeated_scalar(value: Value) -> Value | None:
    """The scalar that is every element of `value`, if there plainly is one."""
    if broadcast := value.made_by(hlo.BROADCAST_IN_DIM):
        value = broadcast.operands[0]
    return None if value.shape else value


def splat_of(value: Value) -> NDArray[Any] | None:
    """The number that is every element of `value`, as a 0-d array, if it is known."""
    scalar = repeated_scalar(value)
    constant = scalar and scalar.made_by(hlo.CONSTANT)
    return constant["value"].array if constant else None


def integer_of(value: Value) -> int | None:
    """`splat_of` as an integer. Unlike that, it does not pin one that is symbolic."""
    scalar = repeated_scalar(value)
    if not (constant := scalar and scalar.made_by(hlo.CONSTANT)):
        return None
    is_symbolic = type(dense := constant["value"]) is SymbolicDense and dense.dtype.kind in "iu"
    number: int = dense.number if is_symbolic else int(dense.array)
    return number


def array_of(value: Value) -> NDArray[Any] | None:
    """The elements of `value`, if they are known."""
    if constant := value.made_by(hlo.CONSTANT):
        array: NDArray[Any] = constant["value"].array
        return array
    splat = splat_of(value)
    if splat is None or not all(map(is_fixed, value.shape)):
        return None
    return np.broadcast_to(splat, value.shape)


def splat_to_broadcast(builder: TensorBuilder, op: Op) -> Value | None:
    dense = op["value"]
    if not op.result.shape or not dense.is_splat:
        return None
    return builder.broadcast(builder.constant(dense.first), op.result.shape, ())


def evaluate_small_op(builder: TensorBuilder, op: Op) -> Value | None:
    arrays = []
    for operand in op.operands:
        if (array := array_of(operand)) is None or array.size > MAX_FOLDED_ELEMENTS:
            return None
        arrays.append(array)
    if has_extents(op) or op.result.tensor.size > MAX_FOLDED_ELEMENTS:
        return None
    from plait.interp import evaluate_op  # Only now, since most programs have nothing to fold.

    return builder.constant(evaluate_op(op, tuple(arrays))[0])


def evaluate_small_exact_op(builder: TensorBuilder, op: Op) -> Value | None:
    """The interpreter's `exp(1.5)` may differ from generated code's, so such ops are left."""
    return evaluate_small_op(builder, op) if is_exact(op) else None


def compute_before_broadcast(builder: TensorBuilder, op: Op) -> Value | None:
    """f(broadcast(x), broadcast(y)) is broadcast(f(x, y)), which computes fewer elements."""
    result = op.result.tensor
    layouts = set()
    for operand in op.operands:
        if repeated_scalar(operand) is None:
            if (broadcast := operand.made_by(hlo.BROADCAST_IN_DIM)) is None:
                return None
            layouts.add((broadcast.operands[0].shape, broadcast["broadcast_dimensions"]))
    if len(layouts) > 1 or not result.shape:
        return None
    shape, dimensions = layouts.pop() if layouts else ((), ())
    operands = [_before_broadcast(builder, operand, shape) for operand in op.operands]
    (small,) = builder.create(op.kind, operands, op.attributes, types=[result.with_shape(shape)])
    return builder.broadcast(small, result.shape, dimensions)


def _before_broadcast(builder: TensorBuilder, value: Value, shape: tuple[int, ...]) -> Value:
    if scalar := repeated_scalar(value):
        return builder.broadcast(scalar, shape, ())
    assert value.op is not None
    return value.op.operands[0]
