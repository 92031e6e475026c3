"""Rules for convolution.

They work in one layout, (batch, feature, *space) for data and (output, input, *space) for kernels,
and transpose into it and out of it.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from plait.autodiff.batching import shifted, widened
from plait.autodiff.rulebook import Batch, Derivatives, Flags, RuleBuilder, Rules, bilinear
from plait.autodiff.rules.views import inverse
from plait.autodiff.rules.windows import transposed_padding
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.constraints import Shape, dilated
from plait.dialects.stablehlo.linear_algebra import LAYOUTS
from plait.ir import Op, Value


class _Geometry(NamedTuple):
    window_strides: Shape
    padding: tuple[tuple[int, int], ...]
    lhs_dilation: Shape
    rhs_dilation: Shape
    feature_group_count: int
    batch_group_count: int

    @staticmethod
    def of(op: Op) -> _Geometry:
        return _Geometry._make(op[name] for name in _Geometry._fields)

    def convolve(self, builder: RuleBuilder, x: Value, kernel: Value) -> Value:
        space = tuple(range(2, x.tensor.rank))
        layout: dict[str, Any] = {
            name: dimensions
            for names in LAYOUTS.values()
            for name, dimensions in zip(names, (0, 1, space), strict=True)
        }
        unreversed = (False,) * len(space)
        return builder.apply(
            hlo.CONVOLUTION, x, kernel, window_reversal=unreversed, **layout, **self._asdict()
        )


def _order(op: Op, role: str) -> Shape:
    """The permutation that takes the input, the kernel or the output to the common layout."""
    first, second, space = (op[name] for name in LAYOUTS[role])
    return (first, second, *space)


def _reversed_dimensions(op: Op) -> list[int]:
    return [2 + d for d, flag in enumerate(op["window_reversal"]) if flag]


def _split(builder: RuleBuilder, x: Value, d: int, groups: int) -> Value:
    """Dimension `d` becomes (groups, the rest)."""
    return builder.reshape(x, (*x.shape[:d], groups, x.shape[d] // groups, *x.shape[d + 1 :]))


def _merge(builder: RuleBuilder, x: Value, d: int) -> Value:
    """Dimensions `d` and `d + 1` become one."""
    return builder.reshape(x, (*x.shape[:d], x.shape[d] * x.shape[d + 1], *x.shape[d + 2 :]))


def _swap(builder: RuleBuilder, x: Value, d: int = 0) -> Value:
    """Dimensions `d` and `d + 1` change places."""
    return builder.transpose(x, (*range(d), d + 1, d, *range(d + 2, x.tensor.rank)))


def _spans(geometry: _Geometry, x: Value, kernel: Value, ct: Value) -> list[Shape]:
    """For each spatial dimension: the dilated sizes of the three, and the low padding."""
    return list(
        zip(
            map(dilated, x.shape[2:], geometry.lhs_dilation),
            map(dilated, kernel.shape[2:], geometry.rhs_dilation),
            map(dilated, ct.shape[2:], geometry.window_strides),
            [low for low, _ in geometry.padding],
            strict=True,
        )
    )


def _of_input(
    builder: RuleBuilder, geometry: _Geometry, x: Value, kernel: Value, ct: Value
) -> Value:
    groups = geometry.feature_group_count * geometry.batch_group_count
    flipped = builder.reverse(kernel, range(2, x.tensor.rank))
    swapped = _merge(builder, _swap(builder, _split(builder, flipped, 0, groups), 1), 0)
    result = geometry._replace(
        window_strides=geometry.lhs_dilation,
        lhs_dilation=geometry.window_strides,
        padding=tuple([transposed_padding(*span) for span in _spans(geometry, x, kernel, ct)]),
        feature_group_count=groups,
        batch_group_count=1,
    ).convolve(builder, ct, swapped)
    by_group = _split(builder, result, 1, geometry.batch_group_count)
    return _merge(builder, _swap(builder, by_group), 0)


def _of_kernel(
    builder: RuleBuilder, geometry: _Geometry, x: Value, kernel: Value, ct: Value
) -> Value:
    spans = _spans(geometry, x, kernel, ct)
    result = geometry._replace(
        window_strides=geometry.rhs_dilation,
        rhs_dilation=geometry.window_strides,
        padding=tuple(
            [(low, places + window - extent - low - 1) for extent, window, places, low in spans]
        ),
        feature_group_count=geometry.batch_group_count,
        batch_group_count=geometry.feature_group_count,
    ).convolve(builder, _swap(builder, x), _swap(builder, ct))
    return _swap(builder, result)


def _transpose(builder: RuleBuilder, op: Op, linear: Flags, ct: Value) -> Derivatives:
    if not ct.tensor.size or not all(operand.tensor.size for operand in op.operands):
        return None, None
    x, kernel, ct = (
        builder.convert(builder.transpose(value, _order(op, role)), ct.tensor.element)
        for value, role in zip((*op.operands, ct), LAYOUTS, strict=True)
    )
    geometry, flips = _Geometry.of(op), _reversed_dimensions(op)
    if linear[0]:
        result = _of_input(builder, geometry, x, builder.reverse(kernel, flips), ct)
    else:
        result = builder.reverse(_of_kernel(builder, geometry, x, kernel, ct), flips)
    result = builder.transpose(result, inverse(_order(op, "input" if linear[0] else "kernel")))
    operand = op.operands[linear.index(True)]
    return [builder.convert(result, operand.tensor.element) if flag else None for flag in linear]


def _batch(builder: RuleBuilder, op: Op, batch: Batch) -> Value | None:
    """Examples that share a kernel join the batch dimension. Others become groups."""
    if not batch.size:
        return None
    geometry, size, element = _Geometry.of(op), batch.size, op.result.tensor.element
    x, kernel = (builder.convert(v, element) for v in widened(builder, batch, [True, False]))
    x = builder.transpose(x, (0, *shifted(_order(op, "input"))))
    if batch.flags[1]:
        kernel = _merge(builder, builder.transpose(kernel, (0, *shifted(_order(op, "kernel")))), 0)
    else:
        kernel = builder.transpose(kernel, _order(op, "kernel"))
    kernel = builder.reverse(kernel, _reversed_dimensions(op))
    if not batch.flags[1]:
        by_group = _swap(builder, _split(builder, x, 1, geometry.batch_group_count))
        x = _merge(builder, _merge(builder, by_group, 0), 0)
        result = _split(builder, geometry.convolve(builder, x, kernel), 0, size)
    else:
        result = _convolve_each(builder, geometry, x, kernel)
    return builder.transpose(result, (0, *shifted(inverse(_order(op, "output")))))


def _convolve_each(builder: RuleBuilder, geometry: _Geometry, x: Value, kernels: Value) -> Value:
    size = x.shape[0]
    if geometry.batch_group_count > 1:
        geometry = geometry._replace(batch_group_count=geometry.batch_group_count * size)
        x = _merge(builder, x, 0)
    else:
        geometry = geometry._replace(feature_group_count=geometry.feature_group_count * size)
        x = _merge(builder, _swap(builder, x), 1)
    return _swap(builder, _split(builder, geometry.convolve(builder, x, kernels), 1, size))


RULES = Rules(
    tangent={hlo.CONVOLUTION: bilinear},
    transpose={hlo.CONVOLUTION: _transpose},
    batch={hlo.CONVOLUTION: _batch},
)
