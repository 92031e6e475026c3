"""Ops with run-time lengths, or whose shapes are operands. Each is run in its static form."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from plait.dialects import lengths
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.constraints import check, replaced
from plait.dialects.stablehlo.shapes import PADDINGS, SLICE_BOUNDS
from plait.index.extents import Length
from plait.interp import indexing, linear_algebra, views
from plait.interp.frames import Frame
from plait.interp.numbers import Array, check_size
from plait.ir import Op, OpDef, Signature, TensorType, Type, Value
from plait.ir.builder import result_types
from plait.ir.types import shapes_agree

_STATIC_RULES = views.RULES | indexing.RULES | linear_algebra.RULES


def _actual_type(value: Value, operand: Any) -> Type:
    type = value.type
    return type.with_shape(operand.shape) if isinstance(type, TensorType) else type


def _refined(declared: Type, inferred: Type) -> Type:
    if isinstance(declared, TensorType) and isinstance(inferred, TensorType):
        return declared.with_shape(map(max, declared.shape, inferred.shape))
    return declared


def specialised(op: Op, operands: Sequence[Any]) -> Op:
    """The op, checked again and with its types refined, now that its operands' shapes are known."""
    actual = tuple(map(_actual_type, op.operands, operands))
    signature = Signature(actual, op.attributes, op.regions, op.types)
    types = list(map(_refined, result_types(op.kind, signature), op.kind.rule(signature)))
    return Op(op.kind, tuple(map(Value, actual)), types, op.attributes, op.regions, op.location)


def at_sizes(op: Op, sizes: Mapping[Length, int]) -> Op:
    """The op with the lengths' values in its types and attributes."""
    operands = tuple([Value(lengths.with_sizes(x.type, sizes)) for x in op.operands])
    types, attributes = lengths.with_sizes((op.types, op.attributes), sizes)
    return Op(op.kind, operands, types, attributes, op.regions, op.location)


def bind_length(frame: Frame, op: Op, size: Array) -> list[Array]:
    frame.sizes[op["length"]] = int(size)
    return [size]


def integers(vector: Array) -> tuple[int, ...]:
    return tuple([int(entry) for entry in vector])


def shape_from(op: Op, vector: Array) -> TensorType:
    """The type of an op's result, given its shape as an operand."""
    shape, declared = integers(vector), op.result.tensor
    is_valid = min(shape, default=0) >= 0 and shapes_agree(shape, declared.shape)
    check(is_valid, "{}: the shape {} does not fit {}", op.kind, shape, declared)
    check_size(shape)
    return declared.with_shape(shape)


def _static(
    op: Op, kind: OpDef, *operands: Array, type: TensorType | None = None, **attributes: Any
) -> Any:
    static = Op(kind, op.operands, [type or op.result.type], {**op.attributes, **attributes})
    static = specialised(static, operands)
    check_size(static.result.shape)
    return _STATIC_RULES[kind](static, *operands)


def _shaped(kind: OpDef) -> Callable[..., Any]:
    """The rule of an op whose last operand is its result's shape."""
    return lambda op, *operands: _static(
        op, kind, *operands[:-1], type=shape_from(op, operands[-1])
    )


def _with_attributes(kind: OpDef, names: Sequence[str]) -> Callable[..., Any]:
    """The rule of an op whose last operands are vectors that `kind` has as attributes."""

    def rule(op: Op, *operands: Array) -> Any:
        vectors = map(integers, operands[-len(names) :])
        attributes: dict[str, Any] = dict(zip(names, vectors, strict=True))
        return _static(op, kind, *operands[: -len(names)], **attributes)

    return rule


def _dynamic_conv(op: Op, x: Array, kernel: Array, padding: Array) -> Any:
    return _static(op, hlo.CONVOLUTION, x, kernel, padding=tuple(map(integers, padding)))


def _set_dimension_size(op: Op, x: Array, size: Array) -> Any:
    limits = replaced(x.shape, op["dimension"], int(size))
    zeros, ones = (0,) * x.ndim, (1,) * x.ndim
    return _static(op, hlo.SLICE, x, start_indices=zeros, limit_indices=limits, strides=ones)


RULES: dict[OpDef, Callable[..., Any]] = {
    hlo.GET_DIMENSION_SIZE: lambda op, x: np.array(x.shape[op["dimension"]]).astype(np.int32),
    lengths.EXTENT: lambda op: np.array(op["value"], np.int64),
    hlo.SET_DIMENSION_SIZE: _set_dimension_size,
    hlo.DYNAMIC_IOTA: _shaped(hlo.IOTA),
    hlo.DYNAMIC_RESHAPE: _shaped(hlo.RESHAPE),
    hlo.DYNAMIC_BROADCAST_IN_DIM: _shaped(hlo.BROADCAST_IN_DIM),
    hlo.REAL_DYNAMIC_SLICE: _with_attributes(hlo.SLICE, SLICE_BOUNDS),
    hlo.DYNAMIC_PAD: _with_attributes(hlo.PAD, PADDINGS),
    hlo.DYNAMIC_GATHER: _with_attributes(hlo.GATHER, ["slice_sizes"]),
    hlo.DYNAMIC_CONV: _dynamic_conv,
}
