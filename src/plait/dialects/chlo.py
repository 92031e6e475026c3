"""The CHLO dialect: the special functions and conveniences that StableHLO leaves out."""

from __future__ import annotations

from collections.abc import Sequence

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo import elementwise
from plait.dialects.stablehlo.constraints import (
    Shape,
    agree,
    check,
    check_dimension,
    check_dimensions,
    check_indices,
    check_kind,
    check_scalar,
    common_shape,
    declared_element,
    fits,
    without,
)
from plait.dialects.stablehlo.elementwise import INEXACT, INTEGER, LOGICAL, REAL, uniform
from plait.dialects.stablehlo.linear_algebra import DOT_DIMENSIONS, contracted_shape
from plait.dialects.stablehlo.schema import (
    DENSE,
    FLAG,
    INT,
    INTS,
    at_least,
    attribute_forms,
    define,
    optional,
)
from plait.dialects.stablehlo.shapes import constant
from plait.errors import PlaitError
from plait.ir import DYNAMIC, Attributes, Kind, OpDef, Signature, TensorType, Trait, Type
from plait.ir.types import I32, all_admit, shapes_agree


def _function(name: str, kinds: tuple[Kind, ...], operands: int = 1) -> OpDef:
    return define(f"chlo.{name}", uniform(kinds), operands, {}, Trait.ELEMENTWISE)


def _test(name: str) -> OpDef:
    return define(f"chlo.{name}", elementwise.float_test, 1, {}, Trait.ELEMENTWISE)


def broadcast_dimensions(attributes: Attributes, rank: int, result_rank: int) -> Shape:
    """Where a `broadcast_*` op puts the dimensions of an operand: by default, last."""
    given: Shape | None = attributes.get("broadcast_dimensions")
    if given is None or rank in (0, result_rank):
        return tuple(range(result_rank - rank, result_rank))
    return given


def _broadcast_shape(attributes: Attributes, operands: Sequence[TensorType]) -> Shape:
    shape = [1] * max(x.rank for x in operands)
    for x in operands:
        dimensions = broadcast_dimensions(attributes, x.rank, len(shape))
        check(len(dimensions) == x.rank, "broadcast_dimensions must have {} entries", x.rank)
        check_dimensions("broadcast_dimensions", dimensions, len(shape))
        for extent, d in zip(x.shape, dimensions, strict=True):
            if shape[d] == 1:
                shape[d] = extent
            elif extent != 1:
                check(agree(extent, shape[d]), "{} cannot be broadcast together", operands)
                shape[d] = max(shape[d], extent)
    return tuple(shape)


def _broadcasting(plain: OpDef, operands: int = 2) -> OpDef:
    """The op that broadcasts its operands as NumPy does, and then is `plain`."""

    def rule(op: Signature, *tensors: TensorType) -> Sequence[Type]:
        shape = _broadcast_shape(op.attributes, tensors)
        return plain.rule(op._replace(operands=tuple([x.with_shape(shape) for x in tensors])))

    attributes = {**attribute_forms(plain), "broadcast_dimensions": optional(INTS)}
    return define(f"chlo.broadcast_{plain.name.partition('.')[2]}", rule, operands, attributes)


def _constant_like(op: Signature, x: TensorType) -> TensorType:
    value = constant(op)
    check_scalar("the value", value)
    return x.with_element(value.element)


def _top_k(op: Signature, x: TensorType) -> list[TensorType]:
    k = op.attributes["k"]
    check_kind(x, LOGICAL + REAL)
    check(x.rank and fits(k, x.shape[-1]), "k is {}, which does not fit the end of {}", k, x)
    values = x.with_shape((*x.shape[:-1], k))
    return [values, values.with_element(I32)]


def _ragged_dot(op: Signature, x: TensorType, y: TensorType, sizes: TensorType) -> TensorType:
    """The ragged dimension of `x` may be free, contracting or batching."""
    attributes = op.attributes
    ragged, grouped = attributes["lhs_ragged_dimensions"], attributes["rhs_group_dimensions"]
    x_batch, y_batch, x_summed, y_summed = [attributes[name] for name in DOT_DIMENSIONS]
    check(len(ragged) == 1, "it needs exactly one ragged dimension")
    check_dimension("the ragged dimension", ragged[0], x.rank)
    check_dimensions("the right dimensions", y_batch + y_summed + grouped, y.rank)
    check_indices("group_sizes", sizes)
    shape = contracted_shape(x, y, attributes)
    outer = tuple([x.shape[d] for d in ragged_outer_dimensions(attributes, x.rank)])
    is_matched = sizes.rank == 1 or shapes_agree(sizes.shape, (*outer, DYNAMIC))
    check(is_matched, "group_sizes must be a vector, or one for each of {}", outer)
    is_free = ragged[0] not in x_batch + x_summed
    check(len(grouped) == is_free, "it needs {} group dimensions", int(is_free))
    if is_free:
        groups = y.shape[grouped[0]]
        check(agree(groups, sizes.shape[-1]), "group_sizes must have {} groups", groups)
        y_free = without(tuple(range(y.rank)), y_batch + y_summed)
        shape = without(shape, [len(shape) - len(y_free) + y_free.index(grouped[0])])
    elif ragged[0] in x_summed:
        shape = (sizes.shape[-1], *shape)
    return TensorType(shape, declared_element(op, x.element))


def ragged_outer_dimensions(attributes: Attributes, rank: int) -> Shape:
    """The dimensions of a ragged dot's left operand along which its group sizes may vary."""
    (ragged,) = attributes["lhs_ragged_dimensions"]
    batch: Shape = attributes["lhs_batching_dimensions"]
    summed: Shape = attributes["lhs_contracting_dimensions"]
    order = batch + (summed if ragged in summed else without(tuple(range(rank)), batch + summed))
    return order[: order.index(ragged)]


def scan_input_count(attributes: Attributes) -> int:
    """How many of a scan's operands are scanned. The rest start its carries."""
    count: int = attributes["operandSegmentSizes"][0]
    return count


def _scan(op: Signature, *operands: TensorType) -> list[Type]:
    segments, d = op.attributes["operandSegmentSizes"], op.attributes["dimension"]
    is_split = len(segments) == 2 and min(segments) >= 0 and sum(segments) == len(operands)
    check(is_split, "operandSegmentSizes must count the inputs and the initial values")
    inputs, carries = operands[: segments[0]], operands[segments[0] :]
    check(inputs or op.attributes.get("scan_dim_size", -1) >= 0, "it needs scan_dim_size")
    for x in inputs:
        check_dimension("dimension", d, x.rank)
    lengths = [x.shape[d] for x in inputs] + [op.attributes.get("scan_dim_size", DYNAMIC)]
    (length,) = common_shape([TensorType((n,), I32) for n in lengths], "the scanned dimensions")
    body = op.regions[0].type
    steps = (*(x.with_shape(without(x.shape, [d])) for x in inputs), *carries)
    check(all_admit(body.arguments, steps), "the body must take {}", steps)
    count = len(body.results) - len(carries)
    is_carried = count >= 0 and all_admit(body.results[count:], carries)
    check(is_carried, "the body's results must end with {}", carries)
    return [*(_stacked(output, d, length) for output in body.results[:count]), *carries]


def _stacked(step: Type, d: int, length: int) -> TensorType:
    if not isinstance(step, TensorType):
        raise PlaitError(f"the body must give tensors, not a {step}")
    check_dimension("dimension", d, step.rank + 1)
    return step.with_shape((*step.shape[:d], length, *step.shape[d:]))


ACOS = _function("acos", INEXACT)
ACOSH = _function("acosh", INEXACT)
ASIN = _function("asin", INEXACT)
ASINH = _function("asinh", INEXACT)
ATAN = _function("atan", INEXACT)
ATANH = _function("atanh", INEXACT)
COSH = _function("cosh", INEXACT)
SINH = _function("sinh", INEXACT)
TAN = _function("tan", INEXACT)
CONJ = _function("conj", INEXACT)
SQUARE = _function("square", elementwise.NUMERIC)
BESSEL_I1E = _function("bessel_i1e", REAL)
DIGAMMA = _function("digamma", REAL)
LGAMMA = _function("lgamma", REAL)
ERF = _function("erf", REAL)
ERFC = _function("erfc", REAL)
ERF_INV = _function("erf_inv", REAL)
NEXT_AFTER = _function("next_after", REAL, 2)
POLYGAMMA = _function("polygamma", REAL, 2)
ZETA = _function("zeta", REAL, 2)
MULHI = _function("mulhi", INTEGER, 2)
IS_INF = _test("is_inf")
IS_NEG_INF = _test("is_neg_inf")
IS_POS_INF = _test("is_pos_inf")

BROADCAST_ADD = _broadcasting(hlo.ADD)
BROADCAST_AND = _broadcasting(hlo.AND)
BROADCAST_ATAN2 = _broadcasting(hlo.ATAN2)
BROADCAST_COMPARE = _broadcasting(hlo.COMPARE)
BROADCAST_COMPLEX = _broadcasting(hlo.COMPLEX)
BROADCAST_DIVIDE = _broadcasting(hlo.DIVIDE)
BROADCAST_MAXIMUM = _broadcasting(hlo.MAXIMUM)
BROADCAST_MINIMUM = _broadcasting(hlo.MINIMUM)
BROADCAST_MULTIPLY = _broadcasting(hlo.MULTIPLY)
BROADCAST_NEXT_AFTER = _broadcasting(NEXT_AFTER)
BROADCAST_OR = _broadcasting(hlo.OR)
BROADCAST_POLYGAMMA = _broadcasting(POLYGAMMA)
BROADCAST_POWER = _broadcasting(hlo.POWER)
BROADCAST_REMAINDER = _broadcasting(hlo.REMAINDER)
BROADCAST_SELECT = _broadcasting(hlo.SELECT, 3)
BROADCAST_SHIFT_LEFT = _broadcasting(hlo.SHIFT_LEFT)
BROADCAST_SHIFT_RIGHT_ARITHMETIC = _broadcasting(hlo.SHIFT_RIGHT_ARITHMETIC)
BROADCAST_SHIFT_RIGHT_LOGICAL = _broadcasting(hlo.SHIFT_RIGHT_LOGICAL)
BROADCAST_SUBTRACT = _broadcasting(hlo.SUBTRACT)
BROADCAST_XOR = _broadcasting(hlo.XOR)
BROADCAST_ZETA = _broadcasting(ZETA)

_RAGGED = dict.fromkeys((*DOT_DIMENSIONS, "lhs_ragged_dimensions", "rhs_group_dimensions"), INTS)
_SCAN = {
    "operandSegmentSizes": INTS,
    "dimension": INT,
    "scan_dim_size": optional(INT),
    "is_reverse": optional(FLAG),
    "is_associative": optional(FLAG),
}

CONSTANT = define("chlo.constant", constant, 0, {"value": DENSE}, Trait.CONSTANT)
CONSTANT_LIKE = define("chlo.constant_like", _constant_like, 1, {"value": DENSE})
TOP_K = define("chlo.top_k", _top_k, 1, {"k": INT})
RAGGED_DOT = define("chlo.ragged_dot", _ragged_dot, 3, _RAGGED)
SCAN = define("chlo.scan", _scan, at_least(0), _SCAN, regions=1)

OPS = {kind.name: kind for kind in list(globals().values()) if isinstance(kind, OpDef)}

# For each `broadcast_*` op, the op that it applies once its operands have one shape.
PLAIN_OPS = {
    kind: hlo.OPS.get(f"stablehlo.{plain}") or OPS[f"chlo.{plain}"]
    for name, kind in OPS.items()
    if (plain := name.removeprefix("chlo.broadcast_")) != name
}

# The ops that plait will not read, and why.
REFUSED = {"chlo._asin_acos_kernel": "it is private to CHLO's own expansion of asin and acos"}
