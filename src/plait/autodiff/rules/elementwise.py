"""Rules for elementwise ops."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import ml_dtypes

from plait.autodiff.batching import apply_to_elements, shifted, widened
from plait.autodiff.forward import not_differentiable, tangents_by_expansion
from plait.autodiff.rulebook import (
    Batch,
    Derivatives,
    Flags,
    RuleBuilder,
    Rules,
    Values,
    bilinear,
    linear,
    piecewise_constant,
)
from plait.autodiff.terms import Term
from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.ir import Op, OpDef, Trait, Value
from plait.opt.tensor.constants import splat_of

_TWO_OVER_ROOT_PI = 2 / math.sqrt(math.pi)

# A partial takes one operand's tangent `t`, the result `r` and the operands, and gives that
# operand's share of the result's tangent.
Partial = Callable[..., Term | None]


def _abs(t: Term, r: Term, x: Term) -> Term:
    if x.is_complex:
        return (t * x.conj()).real / r.nonzero()
    return t.where(x.compare("GE", 0), -t)


def _sign(t: Term, r: Term, x: Term) -> Term | None:
    if not x.is_complex:
        return None
    turn = (t * r.conj()).imag / x.apply(hlo.ABS).nonzero()
    return turn.typed_as(r) * (r * 1j)


def _extreme(t: Term, r: Term, x: Term, other: Term) -> Term:
    """A tie gives each side half."""
    return (t * 0.5).where(other.compare("EQ", r), t).where(x.compare("EQ", r))


def _power_by_base(t: Term, r: Term, x: Term, y: Term) -> Term:
    if splat_of(y.value) == 2:
        return t * (x + x)
    return t * (y * x.apply(hlo.POWER, (y - 1).where(y.compare("NE", 0) | x.compare("NE", 0))))


def _root_of_one_minus_square(x: Term) -> Term:
    return ((1 - x) * (x + 1)).apply(hlo.SQRT)


def _asinh(t: Term, r: Term, x: Term) -> Term:
    """`t / sqrt(x * x + 1)`, without the square, which overflows long before the slope vanishes."""
    if x.is_complex:
        return t / ((x * 1j + 1).apply(hlo.SQRT) * (1 - x * 1j).apply(hlo.SQRT))
    size = x.apply(hlo.ABS)
    is_near = size.compare("LE", float(ml_dtypes.finfo(x.value.tensor.element.dtype).max) ** 0.4)
    near = x.where(is_near)
    return t / (near * near + 1).apply(hlo.SQRT).where(is_near, size)


def _over_squares(a: Term, b: Term) -> Term:
    """`a / (a * a + b * b)`, which is scaled so that the squares neither overflow nor vanish."""
    if a.is_complex:
        return a / (a * a + b * b)
    scale = a.apply(hlo.ABS).apply(hlo.MAXIMUM, b.apply(hlo.ABS))
    a, b = a / scale, b / scale
    return a / (a * a + b * b) / scale


def _gaussian(x: Term) -> Term:
    return (-(x * x)).apply(hlo.EXPONENTIAL) * _TWO_OVER_ROOT_PI


_UNARY: Mapping[OpDef, Partial] = {
    hlo.ABS: _abs,
    hlo.SIGN: _sign,
    hlo.SQRT: lambda t, r, x: t / (r + r),
    hlo.RSQRT: lambda t, r, x: t * (r / x * -0.5),
    hlo.CBRT: lambda t, r, x: t / (r * r * 3),
    hlo.EXPONENTIAL: lambda t, r, x: t * r,
    hlo.EXPONENTIAL_MINUS_ONE: lambda t, r, x: t * x.apply(hlo.EXPONENTIAL),
    hlo.LOG: lambda t, r, x: t / x,
    hlo.LOG_PLUS_ONE: lambda t, r, x: t / (x + 1),
    hlo.LOGISTIC: lambda t, r, x: t * (r * (1 - r)),
    hlo.SINE: lambda t, r, x: t * x.apply(hlo.COSINE),
    hlo.COSINE: lambda t, r, x: t * -x.apply(hlo.SINE),
    hlo.TAN: lambda t, r, x: t * (r * r + 1),
    hlo.TANH: lambda t, r, x: t * ((1 - r) * (r + 1)),
    chlo.TAN: lambda t, r, x: t * (r * r + 1),
    chlo.SQUARE: lambda t, r, x: t * (x + x),
    chlo.CONJ: lambda t, r, x: t.conj(),
    chlo.SINH: lambda t, r, x: t * x.apply(chlo.COSH),
    chlo.COSH: lambda t, r, x: t * x.apply(chlo.SINH),
    chlo.ASIN: lambda t, r, x: t / _root_of_one_minus_square(x),
    chlo.ACOS: lambda t, r, x: t / -_root_of_one_minus_square(x),
    chlo.ATAN: lambda t, r, x: t / (x * x + 1),
    chlo.ASINH: _asinh,
    chlo.ACOSH: lambda t, r, x: t / ((x - 1).apply(hlo.SQRT) * (x + 1).apply(hlo.SQRT)),
    chlo.ATANH: lambda t, r, x: t / ((1 - x) * (x + 1)),
    chlo.ERF: lambda t, r, x: t * _gaussian(x),
    chlo.ERFC: lambda t, r, x: t * -_gaussian(x),
    chlo.ERF_INV: lambda t, r, x: t / _gaussian(r),
    chlo.LGAMMA: lambda t, r, x: t * x.apply(chlo.DIGAMMA),
    chlo.DIGAMMA: lambda t, r, x: t * x.like(1).apply(chlo.POLYGAMMA, x),
}

# None marks an operand, such as an order, by which there is no derivative.
_BINARY: Mapping[OpDef, tuple[Partial | None, Partial | None]] = {
    hlo.ADD: (lambda t, r, x, y: t, lambda t, r, x, y: t),
    hlo.SUBTRACT: (lambda t, r, x, y: t, lambda t, r, x, y: -t),
    hlo.DIVIDE: (lambda t, r, x, y: t / y, lambda t, r, x, y: t * -(r / y)),
    hlo.REMAINDER: (
        lambda t, r, x, y: t,
        lambda t, r, x, y: t * ((r - x) / y).apply(hlo.ROUND_NEAREST_EVEN),
    ),
    hlo.MAXIMUM: (_extreme, lambda t, r, x, y: _extreme(t, r, y, x)),
    hlo.MINIMUM: (_extreme, lambda t, r, x, y: _extreme(t, r, y, x)),
    hlo.POWER: (_power_by_base, lambda t, r, x, y: t * (r * x.nonzero().apply(hlo.LOG))),
    hlo.ATAN2: (
        lambda t, r, y, x: t * _over_squares(x, y),
        lambda t, r, y, x: t * -_over_squares(y, x),
    ),
    chlo.NEXT_AFTER: (lambda t, r, x, y: t, lambda t, r, x, y: None),
    chlo.POLYGAMMA: (None, lambda t, r, n, x: t * (n + 1).apply(chlo.POLYGAMMA, x)),
    chlo.ZETA: (None, lambda t, r, s, q: t * -(s * (s + 1).apply(chlo.ZETA, q))),
}


def _sum_of_partials(builder: RuleBuilder, op: Op, tangents: Derivatives) -> Value | None:
    partials = _BINARY.get(op.kind) or (_UNARY[op.kind],)
    terms = [Term(builder, value) for value in (op.result, *op.operands)]
    shares = []
    for partial, tangent in zip(partials, tangents, strict=True):
        if tangent and partial is None:
            raise not_differentiable(op, " with respect to its first operand")
        if tangent and partial and (share := partial(Term(builder, tangent), *terms)):
            shares.append(share.value)
    return builder.total(*shares)


def _clamp_tangent(builder: RuleBuilder, op: Op, tangents: Derivatives) -> Derivatives:
    def expand(*operands: Value) -> Values:
        low, x, high = [_stretched(builder, v, op.result.shape) for v in operands]
        return [builder.apply(hlo.MINIMUM, builder.apply(hlo.MAXIMUM, x, low), high)]

    return tangents_by_expansion(builder, op, tangents, expand)


def _stretched(builder: RuleBuilder, value: Value, shape: tuple[int, ...]) -> Value:
    """The condition of a select and the bounds of a clamp may be scalars."""
    return builder.broadcast(value, shape, range(value.tensor.rank))


def _map_tangent(builder: RuleBuilder, op: Op, tangents: Derivatives) -> Derivatives:
    return tangents_by_expansion(
        builder, op, tangents, lambda *xs: apply_to_elements(builder, op.regions[0], xs)
    )


def _transpose_add(builder: RuleBuilder, op: Op, linear: Flags, ct: Value) -> Derivatives:
    return ct, ct


def _transpose_subtract(builder: RuleBuilder, op: Op, linear: Flags, ct: Value) -> Derivatives:
    return ct, builder.apply(hlo.NEGATE, ct)


def _transpose_scaling(builder: RuleBuilder, op: Op, linear: Flags, ct: Value) -> Derivatives:
    """An op that scales its one linear operand is its own transpose."""
    operands = [ct if flag else x for x, flag in zip(op.operands, linear, strict=True)]
    (result,) = builder.repeat(op, *operands)
    return [result if flag else None for flag in linear]


def _transpose_select(builder: RuleBuilder, op: Op, linear: Flags, ct: Value) -> Derivatives:
    condition, zeros = op.operands[0], builder.zeros_like(ct)
    return None, builder.select(condition, ct, zeros), builder.select(condition, zeros, ct)


def _transpose_convert(builder: RuleBuilder, op: Op, linear: Flags, ct: Value) -> Derivatives:
    """This serves `real` too. A conversion from a complex type takes the real part."""
    source = Term(builder, op.operands[0])
    term = Term(builder, ct) if source.is_complex else Term(builder, ct).real
    return [term.typed_as(source).value]


def _transpose_imag(builder: RuleBuilder, op: Op, linear: Flags, ct: Value) -> Derivatives:
    if not Term(builder, op.operands[0]).is_complex:
        return [None]
    return [builder.apply(hlo.COMPLEX, builder.zeros_like(ct), builder.apply(hlo.NEGATE, ct))]


def _transpose_complex(builder: RuleBuilder, op: Op, linear: Flags, ct: Value) -> Derivatives:
    term = Term(builder, ct)
    return term.real.value, (-term.imag).value


def batch_elementwise(builder: RuleBuilder, op: Op, batch: Batch) -> Values:
    """Also for any other op that treats leading dimensions alike, as a stack of matrices."""
    operands = widened(builder, batch)
    if op.kind in (hlo.SELECT, hlo.CLAMP):
        operands = [_stretched(builder, v, (batch.size, *op.result.shape)) for v in operands]
    types = [r.tensor.with_shape((batch.size, *r.shape)) for r in op.results]
    return builder.create(op.kind, operands, op.attributes, op.regions, types)


def _batch_map(builder: RuleBuilder, op: Op, batch: Batch) -> Values:
    return builder.like(op, *widened(builder, batch), dimensions=(0, *shifted(op["dimensions"])))


_ELEMENTWISE = [kind for kind in (hlo.OPS | chlo.OPS).values() if Trait.ELEMENTWISE in kind.traits]
_LINEAR = (
    hlo.NEGATE,
    hlo.SELECT,
    hlo.CONVERT,
    hlo.REAL,
    hlo.IMAG,
    hlo.COMPLEX,
    hlo.REDUCE_PRECISION,
)
_STEPS = (hlo.CEIL, hlo.FLOOR, hlo.ROUND_NEAREST_AFZ, hlo.ROUND_NEAREST_EVEN, hlo.BITCAST_CONVERT)

RULES = Rules(
    tangent={
        **dict.fromkeys([*_UNARY, *_BINARY], _sum_of_partials),
        **dict.fromkeys(_LINEAR, linear),
        **dict.fromkeys(_STEPS, piecewise_constant),
        hlo.MULTIPLY: bilinear,
        hlo.CLAMP: _clamp_tangent,
        hlo.MAP: _map_tangent,
    },
    transpose={
        hlo.ADD: _transpose_add,
        hlo.SUBTRACT: _transpose_subtract,
        hlo.NEGATE: _transpose_scaling,
        hlo.MULTIPLY: _transpose_scaling,
        hlo.DIVIDE: _transpose_scaling,
        hlo.REDUCE_PRECISION: _transpose_scaling,
        hlo.SELECT: _transpose_select,
        hlo.CONVERT: _transpose_convert,
        hlo.REAL: _transpose_convert,
        hlo.IMAG: _transpose_imag,
        hlo.COMPLEX: _transpose_complex,
    },
    batch={
        **dict.fromkeys([*_ELEMENTWISE, hlo.BITCAST_CONVERT], batch_elementwise),
        hlo.MAP: _batch_map,
    },
)
