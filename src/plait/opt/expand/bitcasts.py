"""Bit casts between widths, as shifts of unsigned integers. The lowest bits come first."""

from __future__ import annotations

import functools

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.errors import PlaitError
from plait.ir import ElementType, Kind, Op, Value
from plait.ir.types import BOOL, ELEMENTS


def change_of_width(b: TensorBuilder, op: Op) -> Value | None:
    (x,), target = op.operands, op.result.tensor.element
    if x.tensor.element.bits == target.bits:
        return None
    if target.kind is not Kind.COMPLEX:
        return bitcast(b, x, target)
    parts = stack_last(b, [b.apply(hlo.REAL, x), b.apply(hlo.IMAG, x)])
    return b.apply(hlo.COMPLEX, *unstack_last(b, bitcast(b, parts, target.real)))


def bitcast(b: TensorBuilder, x: Value, target: ElementType) -> Value:
    """Between real types of any widths."""
    source = x.tensor.element
    if source.bits != target.bits:
        change = _split if source.bits > target.bits else _join
        x = change(b, bitcast(b, x, unsigned_like(source)), unsigned_like(target))
    if x.tensor.element is target:
        return x
    return b.apply(hlo.BITCAST_CONVERT, x, type=x.tensor.with_element(target))


def unsigned_like(element: ElementType) -> ElementType:
    unsigned = BOOL if element is BOOL else ELEMENTS.get(f"ui{element.bits}")
    if unsigned is None:
        raise PlaitError(f"the bits of {element} cannot be joined or split: no integer is as wide")
    return unsigned


def _split(b: TensorBuilder, x: Value, narrow: ElementType) -> Value:
    rank = x.tensor.rank
    x = b.broadcast(x, (*x.shape, x.tensor.element.bits // narrow.bits), range(rank))
    x = b.binary(hlo.SHIFT_RIGHT_LOGICAL, x, b.multiply(b.iota(x.tensor, rank), narrow.bits))
    return b.convert(b.binary(hlo.AND, x, 1) if narrow is BOOL else x, narrow)


def _join(b: TensorBuilder, x: Value, wide: ElementType) -> Value:
    pieces = [
        b.binary(hlo.SHIFT_LEFT, b.convert(piece, wide), i * x.tensor.element.bits)
        for i, piece in enumerate(unstack_last(b, x))
    ]
    return functools.reduce(functools.partial(b.binary, hlo.OR), pieces)


def stack_last(b: TensorBuilder, parts: list[Value]) -> Value:
    return b.concatenate([b.reshape(x, (*x.shape, 1)) for x in parts], parts[0].tensor.rank)


def unstack_last(b: TensorBuilder, x: Value) -> list[Value]:
    *shape, count = x.shape
    return [b.reshape(b.slice_along(x, len(shape), i, i + 1), shape) for i in range(count)]
