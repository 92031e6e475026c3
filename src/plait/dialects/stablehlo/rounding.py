"""Which ops have just one right result, bit for bit, and which leave the last bits open.

An array must have one value. So an op of the second kind always runs as generated code, never in
the interpreter by the compiler's choice, and a sum that may be regrouped is computed only once.
"""

from __future__ import annotations

import math

from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.constraints import without
from plait.index.extents import settled
from plait.ir import Kind, Op, TensorType, Trait

# A sum of fewer terms is added from first to last, as NumPy adds it.
FEWEST_REGROUPED = 8

PRODUCTS = (hlo.DOT_GENERAL, hlo.CONVOLUTION)

# These give floats that are exact, or else rounded once as IEEE 754 prescribes.
_EXACT = frozenset(
    {hlo.ADD, hlo.SUBTRACT, hlo.NEGATE, hlo.REAL, hlo.IMAG, hlo.COMPLEX, chlo.CONJ}
    | {hlo.MAXIMUM, hlo.MINIMUM, hlo.CLAMP, hlo.COMPARE, hlo.SELECT, chlo.NEXT_AFTER}
    | {hlo.CEIL, hlo.FLOOR, hlo.ROUND_NEAREST_AFZ, hlo.ROUND_NEAREST_EVEN}
    | {hlo.CONVERT, hlo.BITCAST_CONVERT, hlo.REDUCE_PRECISION}
    | {hlo.IS_FINITE, chlo.IS_INF, chlo.IS_NEG_INF, chlo.IS_POS_INF}
    | {hlo.IOTA, hlo.PAD, hlo.CONCATENATE, hlo.DYNAMIC_SLICE, hlo.DYNAMIC_UPDATE_SLICE}
    | {hlo.GATHER, hlo.SCATTER, hlo.SORT, chlo.TOP_K, hlo.IF, hlo.CASE, hlo.OPTIMIZATION_BARRIER}
)
_EXACT_IF_REAL = frozenset(
    {hlo.MULTIPLY, hlo.DIVIDE, hlo.REMAINDER, hlo.SQRT, hlo.ABS, hlo.SIGN, chlo.SQUARE}
)


def is_exact(op: Op) -> bool:
    """Whether every back end gives the same bits, if it does for the ops in this one's regions."""
    kinds = {
        x.type.element.kind for x in (*op.operands, *op.results) if isinstance(x.type, TensorType)
    }
    if kinds.isdisjoint({Kind.FLOAT, Kind.COMPLEX}) or op.kind in _EXACT:
        return True
    if op.kind in (hlo.REDUCE, hlo.REDUCE_WINDOW):
        # A running total may go backwards, and narrow floats may be summed as wider ones.
        is_plain = op.kind is hlo.REDUCE and not op.results[0].tensor.element.is_narrow_float
        return not rounds_as_it_folds(op) or (is_plain and not is_regrouped(op))
    if op.kind in _EXACT_IF_REAL:
        return Kind.COMPLEX not in kinds
    return Trait.VIEW in op.kind.traits or Trait.CONSTANT in op.kind.traits


def rounds_as_it_folds(op: Op) -> bool:
    """Whether the op is a sum or a product of floats, whose value depends on its terms' order."""
    if op.kind in (hlo.REDUCE, hlo.REDUCE_WINDOW):
        if hlo.combining_kind(op.regions[0]) not in (hlo.ADD, hlo.MULTIPLY):
            return False
    elif op.kind not in PRODUCTS:
        return False
    return op.result.tensor.element.is_inexact


def is_regrouped(op: Op) -> bool:
    """Whether the op rounds in an order that each kernel may choose for itself."""
    return rounds_as_it_folds(op) and settled(summed_count(op)) >= FEWEST_REGROUPED


def summed_count(op: Op) -> int:
    """How many elements a reducing op folds into each of its results."""
    x = op.operands[0]
    if op.kind is hlo.REDUCE:
        return math.prod(x.shape[d] for d in op["dimensions"])
    if op.kind is hlo.REDUCE_WINDOW:
        return math.prod(op["window_dimensions"])
    if op.kind is hlo.DOT_GENERAL:
        return math.prod(x.shape[d] for d in op["lhs_contracting_dimensions"])
    return math.prod(without(op.operands[1].shape, [op["kernel_output_feature_dimension"]]))
