"""Fixes the grouping of each long sum's terms from its shapes alone, before anything is fused.

Floating-point addition is not associative. Were a sum grouped to suit the views that are fused into
it, its last bits would change when its operand came to be stored. So it is given the grouping that
suits a stored operand, and a kernel keeps to that whichever loop fills its lanes.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from plait.backend.kernel.combiners import single_op
from plait.backend.kernel.elements import is_matrix_product
from plait.backend.kernel.nodes import Grouping
from plait.backend.kernel.updates import scanned_dimension
from plait.dialects import stablehlo as hlo
from plait.dialects.lengths import has_extents
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.dialects.stablehlo.constraints import without
from plait.dialects.stablehlo.rounding import is_regrouped, summed_count
from plait.index.extents import UndecidedError, settled
from plait.ir import Module, Op, Value
from plait.opt.rewrite import Rules, rewrite

_MOST_IN_SEQUENCE = 16  # Terms. So few are best written out, with a sum in each lane.
# Elements: the floats of an AVX2 register. It is no target's own, since it decides bits.
_FULL_VECTOR = 8
_SMALL_WINDOW = 27  # Terms: those of 3 x 3 x 3, the largest window that a schedule writes out.
_LONG_ROW = 256  # Terms. Adding up the lanes after each such row costs next to nothing.


def group_sums(module: Module) -> Module:
    """Say how each long sum of floats groups its terms.

    >>> from plait.report.examples import show_pass
    >>> show_pass("group-sums", lambda x: x.sum(), (100,))
    before:
      func.func public @main(%x: tensor<100xf32>) -> tensor<f32> {
        %0 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
        %1 = stablehlo.reduce(%x init: %0) applies stablehlo.add across dimensions = [0] :
            (tensor<100xf32>, tensor<f32>) -> tensor<f32>
        return %1 : tensor<f32>
      }
    after:
      func.func public @main(%x: tensor<100xf32>) -> tensor<f32> {
        %0 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
        %1 = stablehlo.reduce(%x init: %0) applies stablehlo.add across dimensions = [0] {grouping =
            "LANES"} : (tensor<100xf32>, tensor<f32>) -> tensor<f32>
        return %1 : tensor<f32>
      }
    """
    rules: Rules[TensorBuilder] = {
        hlo.REDUCE: [_group_sum],
        hlo.DOT_GENERAL: [_group_product],
        hlo.REDUCE_WINDOW: [_group_windows],
        hlo.CONVOLUTION: [_group_windows],
    }
    return module.map_bodies(lambda body: rewrite(body, TensorBuilder, rules, rounds=1))


def _group_product(b: TensorBuilder, op: Op) -> Sequence[Value] | None:
    if "grouping" in op.attributes or not is_regrouped(op):
        return None
    return _grouped(b, op, in_lanes=not _is_one_of_many_short(op))


def _group_windows(b: TensorBuilder, op: Op) -> Sequence[Value] | None:
    """Where windows are small, or neighbours can fill the lanes, each is summed in sequence.

    Elsewhere the kernel chooses by cost, which may fall otherwise at another size.
    """
    if "grouping" in op.attributes or not is_regrouped(op):
        return None
    if op.kind is hlo.REDUCE_WINDOW and scanned_dimension(op) is not None:
        return None
    if _has_small_window(op) or _has_sums_side_by_side(op):
        return _grouped(b, op, in_lanes=False)
    if has_extents(op):
        raise UndecidedError
    return None


def _has_small_window(op: Op) -> bool:
    """Whether it has few terms, and no side that could fill the lanes."""
    if op.kind is hlo.REDUCE_WINDOW:
        sides = op["window_dimensions"]
    else:
        sides = without(op.operands[1].shape, [op["kernel_output_feature_dimension"]])
    is_few = settled(summed_count(op)) <= _SMALL_WINDOW
    return is_few and all(settled(side) < _FULL_VECTOR for side in sides)


def _has_sums_side_by_side(op: Op) -> bool:
    """Whether a convolution's features, or windows one element apart, fill a vector."""
    shape = list(map(settled, op.result.shape))
    if is_matrix_product(op) and shape[op["output_feature_dimension"]] >= _FULL_VECTOR:
        return True
    return set(op["window_strides"][-1:]) <= {1} and shape[-1] >= _FULL_VECTOR


def _group_sum(b: TensorBuilder, op: Op) -> Sequence[Value] | None:
    """The sum with its grouping, or as two sums; None if it needs none.

    The lanes lie along the last axis that is summed, unless columns after it can fill them.
    """
    if "grouping" in op.attributes or not is_regrouped(op):
        return None
    if settled(summed_count(op)) <= _MOST_IN_SEQUENCE:
        return _grouped(b, op, _has_few_columns(op) and not _is_one_of_many_short(op))
    shape = _settled_shape(op)
    axes = sorted(d for d in op["dimensions"] if shape[d] > 1)
    short = [*itertools.takewhile(lambda d: shape[d] < _FULL_VECTOR, reversed(axes))][::-1]
    if math.prod(shape[d] for d in short) > _MOST_IN_SEQUENCE:
        return _with_axes_merged(b, op, short) or _grouped(b, op, _has_few_columns(op))
    *outer, row = [shape[d] for d in axes]
    # Rows of a middling length are best added lane by lane, and so are short ones if they are few.
    if outer and (short or row >= _LONG_ROW or row <= _MOST_IN_SEQUENCE < outer[-1] // 2):
        return _in_two_steps(b, op, (short or axes[-1:])[0])
    return _grouped(b, op, _has_few_columns(op))


def _is_one_of_many_short(op: Op) -> bool:
    return settled(summed_count(op)) <= _MOST_IN_SEQUENCE < settled(op.result.tensor.size)


def _has_few_columns(op: Op) -> bool:
    shape = _settled_shape(op)
    last = max([d for d in op["dimensions"] if shape[d] > 1])
    return all(extent < _FULL_VECTOR for extent in shape[last + 1 :])


def _settled_shape(op: Op) -> list[int]:
    return list(map(settled, op.operands[0].shape))


def _grouped(b: TensorBuilder, op: Op, in_lanes: bool) -> Sequence[Value]:
    grouping = Grouping.LANES if in_lanes else Grouping.SEQUENCE
    attributes = {**op.attributes, "grouping": grouping.name}
    return b.create(op.kind, op.operands, attributes, op.regions, op.types)


def _with_axes_merged(b: TensorBuilder, op: Op, axes: Sequence[int]) -> Sequence[Value] | None:
    """Make one axis of those at the end of `axes` that lie together; None if that is just one."""
    (x, initial), last = op.operands, axes[-1]
    first = min(d for d in axes if all(e in axes for e in range(d, last)))
    if first == last:
        return None
    shape = [*x.shape[:first], *[1] * (last - first), math.prod(x.shape[first : last + 1])]
    merged = b.reshape(x, (*shape, *x.shape[last + 1 :]))
    return b.create(hlo.REDUCE, [merged, initial], op.attributes, op.regions)


def _in_two_steps(b: TensorBuilder, op: Op, first: int) -> Sequence[Value]:
    """Sum the axes from `first` on, and then the others. Either sum may then fill the lanes."""
    (x, initial), kind, element = op.operands, single_op(op.regions[0]), op.result.tensor.element
    assert kind is not None
    inner = {**op.attributes, "dimensions": tuple([d for d in op["dimensions"] if d >= first])}
    others = tuple([d for d in op["dimensions"] if d < first])
    outer: dict[str, object] = {"dimensions": others}
    neutral = b.constant(hlo.identity(kind, element))
    (rows,) = b.create(hlo.REDUCE, [x, neutral], inner, [b.combiner(kind, element)])
    if _FULL_VECTOR <= math.prod(settled(x.shape[d]) for d in others) <= _MOST_IN_SEQUENCE:
        outer["grouping"] = Grouping.LANES.name
    return b.create(hlo.REDUCE, [rows, initial], outer, op.regions)
