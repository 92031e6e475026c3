"""Rules for reductions over sliding windows: pooling, and cumulative sums and products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from plait.autodiff.batching import apply_to_elements, widened
from plait.autodiff.forward import not_differentiable, tangents_by_expansion
from plait.autodiff.rulebook import Batch, Derivatives, Flags, RuleBuilder, Rules, Values
from plait.autodiff.rules.reductions import batched_inputs, promoted_operands
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.constraints import dilated, replaced
from plait.dialects.stablehlo.reductions import DILATIONS, WINDOW
from plait.ir import Op, Value
from plait.ir.types import BOOL

# Combines two lists of tensors, element by element. The first comes earlier in the window.
Combine = Callable[[Values, Values], Values]


def transposed_padding(extent: int, window: int, places: int, low: int) -> tuple[int, int]:
    """The padding of a cotangent for its windows to land on the operand. Sizes are as dilated."""
    return window - low - 1, extent - places + low


def _fold_windows(
    builder: RuleBuilder, op: Op, inputs: Values, fillers: Values, combine: Combine
) -> Values:
    """Reduce each of `op`'s windows with slices and `combine`, one dimension after another."""
    ones = (1,) * inputs[0].tensor.rank
    base_dilations, window_dilations = (op.attributes.get(name, ones) for name in DILATIONS)
    low, high = ([pair[side] for pair in op["padding"]] for side in (0, 1))
    gaps = [n - 1 for n in base_dilations]
    values: Values
    values = [builder.pad(x, f, low, high, gaps) for x, f in zip(inputs, fillers, strict=True)]
    for d in reversed(range(len(ones))):
        window = op["window_dimensions"][d]
        values = _fold_along(builder, values, d, window, window_dilations[d], combine)
        strides = replaced(ones, d, op["window_strides"][d])
        values = [builder.slice(x, [0] * len(ones), x.shape, strides) for x in values]
    return values


def _fold_along(
    builder: RuleBuilder, values: Values, d: int, window: int, dilation: int, combine: Combine
) -> Values:
    """Runs of 1, 2, 4... elements make up the window, so a long one takes few steps."""

    def join(first: Values, first_length: int, second: Values) -> Values:
        start, limit = first_length * dilation, second[0].shape[d]
        return combine(
            [builder.slice_along(x, d, 0, limit - start) for x in first],
            [builder.slice_along(x, d, start, limit) for x in second],
        )

    runs, length = values, 1
    for digit in f"{window:b}"[1:]:
        runs, length = join(runs, length, runs), 2 * length
        if digit == "1":
            runs, length = join(runs, length, values), length + 1
    return runs


def _combine_as(builder: RuleBuilder, op: Op) -> Combine:
    """In a tie for the maximum or the minimum, the first in the window takes the derivative."""
    (body,) = op.regions
    if (kind := hlo.combining_kind(body)) not in (hlo.MAXIMUM, hlo.MINIMUM):
        return lambda first, second: apply_to_elements(builder, body, [*first, *second])
    direction = "GE" if kind is hlo.MAXIMUM else "LE"
    return lambda x, y: [builder.select(builder.compare(direction, x[0], y[0]), x[0], y[0])]


def _window_tangent(builder: RuleBuilder, op: Op, tangents: Derivatives) -> Derivatives:
    tangent, *others = tangents
    if not op.results[0].tensor.size:
        return [None] * len(op.results)
    if tangent and not any(others) and hlo.combining_kind(op.regions[0]) is hlo.ADD:
        tangent = builder.convert(tangent, op.result.tensor.element)
        return builder.repeat(op, tangent, builder.scalar(0, tangent.tensor.element))

    def expand(*operands: Value) -> Values:
        inputs, initial = promoted_operands(builder, op, operands)
        combine = _combine_as(builder, op)
        folded = _fold_windows(builder, op, inputs, initial, combine)
        return combine([builder.broadcast(x, folded[0].shape, ()) for x in initial], folded)

    return tangents_by_expansion(builder, op, tangents, expand)


def _transpose_window_sum(builder: RuleBuilder, op: Op, linear: Flags, ct: Value) -> Derivatives:
    (x, zero), strides, dilations = op.operands, op["window_strides"], op["base_dilations"]
    extents = map(dilated, x.shape, dilations)
    windows = map(dilated, op["window_dimensions"], op["window_dilations"])
    places, lows = map(dilated, ct.shape, strides), [low for low, _ in op["padding"]]
    padding = tuple(map(transposed_padding, extents, windows, places, lows))
    changes = {"padding": padding, "window_strides": dilations, "base_dilations": strides}
    return builder.like(op, ct, zero, **changes)[0], None


def _scatter_tangent(builder: RuleBuilder, op: Op, tangents: Derivatives) -> Value | None:
    """The operand of `select_and_scatter` only picks places, so it has no derivative."""
    (x, _, initial), (_, of_source, of_initial) = op.operands, tangents
    if hlo.combining_kind(op.regions[1]) is not hlo.ADD:
        raise not_differentiable(op, " with this scatter computation")
    parts = [of_initial and builder.broadcast(of_initial, x.shape, ())]
    if of_source:
        parts += builder.repeat(op, x, of_source, builder.zeros_like(initial))
    return builder.total(*parts)


def _transpose_scatter(builder: RuleBuilder, op: Op, linear: Flags, ct: Value) -> Derivatives:
    def select(first: Values, second: Values) -> Values:
        (a, has_a, _), (b, has_b, _) = first, second
        (prefers_a,) = apply_to_elements(builder, op.regions[0], [a, b])
        is_first = builder.select(has_b, builder.apply(hlo.AND, has_a, prefers_a), has_a)
        return [builder.select(is_first, *pair) for pair in zip(first, second, strict=True)]

    if not op.operands[1].tensor.size:
        return None, None, None
    x = op.operands[0]
    inputs = [x, builder.full(x.tensor.with_element(BOOL), 1), ct]  # Padding is False.
    fillers = [builder.scalar(0, value.tensor.element) for value in inputs]
    return None, _fold_windows(builder, op, inputs, fillers, select)[2], None


def _with_batch_dimension(op: Op) -> dict[str, Any]:
    steps = {name: (1, *op[name]) for name in WINDOW + DILATIONS if name in op.attributes}
    return {**steps, "padding": ((0, 0), *op["padding"])}


def _batch_window(builder: RuleBuilder, op: Op, batch: Batch) -> Values | None:
    operands = batched_inputs(builder, op, batch)
    return operands and builder.like(op, *operands, **_with_batch_dimension(op))


def _batch_scatter(builder: RuleBuilder, op: Op, batch: Batch) -> Values | None:
    if batch.flags[2]:
        return None
    operands = widened(builder, batch, [True, True, False])
    return builder.like(op, *operands, **_with_batch_dimension(op))


RULES = Rules(
    tangent={hlo.REDUCE_WINDOW: _window_tangent, hlo.SELECT_AND_SCATTER: _scatter_tangent},
    transpose={
        hlo.REDUCE_WINDOW: _transpose_window_sum,
        hlo.SELECT_AND_SCATTER: _transpose_scatter,
    },
    batch={hlo.REDUCE_WINDOW: _batch_window, hlo.SELECT_AND_SCATTER: _batch_scatter},
)
