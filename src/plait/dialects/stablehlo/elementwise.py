"""Type rules of the ops that work on each element alone."""

from __future__ import annotations

from plait.dialects.stablehlo.constraints import (
    check,
    check_kind,
    check_region,
    check_same_element,
    common_shape,
    common_type,
    declared_tensor,
    scalars,
)
from plait.dialects.stablehlo.schema import Rule, one_of, optional
from plait.errors import PlaitError
from plait.ir import Kind, Signature, TensorType
from plait.ir.types import BOOL, C64, C128, F32, F64, shapes_agree

INTEGER = (Kind.SIGNED, Kind.UNSIGNED)
LOGICAL = (Kind.BOOL, *INTEGER)
REAL = (Kind.FLOAT,)
INEXACT = (Kind.FLOAT, Kind.COMPLEX)
SIGNED = (Kind.SIGNED, *INEXACT)
NUMERIC = (*INTEGER, *INEXACT)
ANY = (Kind.BOOL, *NUMERIC)

COMPARISON = {
    "comparison_direction": one_of("EQ", "NE", "LT", "LE", "GT", "GE"),
    "compare_type": optional(one_of("FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED", "NOTYPE")),
}
# torch-mlir writes SIGNED for every integer type. The element type decides, not the attribute.
_COMPARE_TYPES = {
    Kind.BOOL: ("UNSIGNED", "SIGNED"),
    Kind.UNSIGNED: ("UNSIGNED", "SIGNED"),
    Kind.SIGNED: ("SIGNED",),
    Kind.FLOAT: ("FLOAT", "TOTALORDER"),
    Kind.COMPLEX: ("FLOAT",),
}
COMPLEX_OF = {F32: C64, F64: C128}


def uniform(kinds: tuple[Kind, ...]) -> Rule:
    """The operands and the result have one type, whose elements are of one of `kinds`."""

    def rule(op: Signature, *operands: TensorType) -> TensorType:
        result = common_type(operands)
        check_kind(result, kinds)
        return result

    return rule


def real_valued(kinds: tuple[Kind, ...]) -> Rule:
    """As `uniform`, except that a complex operand gives a real result."""

    def rule(op: Signature, x: TensorType) -> TensorType:
        check_kind(x, kinds)
        return x.with_element(x.element.real)

    return rule


def float_test(op: Signature, x: TensorType) -> TensorType:
    check_kind(x, REAL)
    return x.with_element(BOOL)


def compare(op: Signature, x: TensorType, y: TensorType) -> TensorType:
    operands = common_type((x, y))
    how = op.attributes.get("compare_type", "NOTYPE")
    suits = how == "NOTYPE" or how in _COMPARE_TYPES[x.element.kind]
    check(suits, "a {} cannot be compared as {}", x, how)
    return operands.with_element(BOOL)


def complex_(op: Signature, real: TensorType, imaginary: TensorType) -> TensorType:
    parts = common_type((real, imaginary))
    check(parts.element in COMPLEX_OF, "the parts must be f32 or f64, not {}", parts)
    return parts.with_element(COMPLEX_OF[parts.element])


def select(op: Signature, condition: TensorType, x: TensorType, y: TensorType) -> TensorType:
    check(condition.element is BOOL, "the condition must be boolean, not a {}", condition)
    result = common_type((x, y))
    if condition.shape in ((), result.shape):
        return result
    return result.with_shape(common_shape((condition, result)))


def clamp(op: Signature, low: TensorType, x: TensorType, high: TensorType) -> TensorType:
    check_same_element(x, low, high)
    return common_type([x, *(bound for bound in (low, high) if bound.shape)])


def convert(op: Signature, x: TensorType) -> TensorType:
    return x.with_element(declared_tensor(op).element)


def bitcast_convert(op: Signature, x: TensorType) -> TensorType:
    """Where the widths differ, the narrower side has a last dimension that makes up for it."""
    source, target = x.element, declared_tensor(op).element
    same_nature = (source.kind is Kind.COMPLEX) == (target.kind is Kind.COMPLEX)
    check(same_nature, "it cannot cast between real and complex, as {} to {}", source, target)
    if source.bits == target.bits:
        return x.with_element(target)
    ratio, rest = divmod(max(source.bits, target.bits), min(source.bits, target.bits))
    check(not rest, "neither width of {} and {} divides the other", source, target)
    if source.bits > target.bits:
        return TensorType((*x.shape, ratio), target)
    message = "to make {}, the last dimension of {} must be {}"
    check(shapes_agree(x.shape[-1:], (ratio,)), message, target, x, ratio)
    return TensorType(x.shape[:-1], target)


def reduce_precision(op: Signature, x: TensorType) -> TensorType:
    check_kind(x, REAL)
    check(op.attributes["exponent_bits"] >= 1, "exponent_bits must be at least 1")
    check(op.attributes["mantissa_bits"] >= 0, "mantissa_bits must not be negative")
    return x


def map_(op: Signature, *inputs: TensorType) -> TensorType:
    shape, (body,) = common_shape(inputs), op.regions
    every = tuple(range(len(shape)))
    check(op.attributes["dimensions"] == every, "dimensions must be {}", every)
    results = body.type.results
    if len(results) != 1 or not isinstance(results[0], TensorType):
        raise PlaitError("the computation must give one tensor")
    element = results[0].element
    check_region("the computation", body, scalars(x.element for x in inputs), scalars([element]))
    return TensorType(shape, element)
