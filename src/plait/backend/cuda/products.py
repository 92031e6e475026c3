"""Rewrites as calls of cuBLAS the products and convolutions that it runs faster than a kernel."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence

from plait.backend.costs import GpuCostModel
from plait.backend.cuda.matrix.tiles import ProductShape, beats_cublas
from plait.backend.cuda.ops import GEMM
from plait.backend.kernel.elements import is_matrix_product
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.ir import Op, TensorType, Value
from plait.ir.types import BF16, C64, C128, F16, F32, F64, I32, I64
from plait.opt.expand.aliases import take

_LEAST_WORK = 4096  # Multiplications in each matrix of a batch. Less is left to be fused.
_MOST_EXTENT = (1 << 31) - 1  # cuBLAS takes sizes as `int`s.
_MOST_PATCH_BYTES = 4 << 30  # A convolution that needs more is computed by a generated kernel.

Dimensions = Sequence[int]


class Float32(enum.Enum):
    """Who multiplies matrices of float32."""

    KERNEL = "the matrix kernel where it pays, since the GPU's tensor cores are quick enough"
    CUBLAS = "cuBLAS"
    TF32 = "cuBLAS, which may round the factors to TF32"


def product(b: TensorBuilder, op: Op, how: Float32, costs: GpuCostModel) -> Value | None:
    """The product as a call of cuBLAS; None if a kernel is quicker."""
    sides = []
    for side, x in zip(("lhs", "rhs"), op.operands, strict=True):
        batch, summed = op[f"{side}_batching_dimensions"], op[f"{side}_contracting_dimensions"]
        sides.append((batch, [d for d in range(x.tensor.rank) if d not in batch + summed], summed))
    (lhs, rhs), (left, right) = op.operands, sides
    (count, rows, depth), (_, columns, _) = _extents(lhs, left), _extents(rhs, right)
    if not _suits_cublas(op.result.tensor, count, rows, columns, depth):
        return None
    lhs, rhs = _before_widening(lhs, rhs)
    if _is_for_kernel(lhs, how) and beats_cublas(ProductShape(count, rows, columns, depth), costs):
        return None
    lhs, is_lhs_transposed = _as_matrices(b, lhs, *left)
    rhs, is_rhs_transposed = _as_matrices(b, rhs, right[0], right[2], right[1])
    type = op.result.tensor.with_shape((count, rows, columns))
    result = _gemm(b, lhs, rhs, type, (is_lhs_transposed, is_rhs_transposed), how)
    return b.reshape(result, op.result.shape)


def narrowed(b: TensorBuilder, op: Op) -> Value | None:
    """A conversion of cuBLAS's product, as a call that writes the narrow type itself."""
    (x,), element = op.operands, op.result.tensor.element
    reshape = x.made_by(hlo.RESHAPE)
    gemm = (reshape.operands[0] if reshape else x).made_by(GEMM)
    if (
        gemm is None
        or not element.is_narrow_float
        or gemm.operands[0].tensor.element is not element
    ):
        return None
    types = [gemm.result.tensor.with_element(element)]
    return b.reshape(b.create(GEMM, gemm.operands, gemm.attributes, types=types)[0], x.shape)


def _is_for_kernel(factor: Value, how: Float32) -> bool:
    return how is Float32.KERNEL and factor.tensor.element is F32


def _gemm(
    b: TensorBuilder,
    lhs: Value,
    rhs: Value,
    type: TensorType,
    transposed: tuple[bool, bool],
    how: Float32,
) -> Value:
    tf32 = how is Float32.TF32 and lhs.tensor.element in (F32, C64)
    return b.apply(GEMM, lhs, rhs, type=type, transposed=transposed, tf32=tf32)


def _extents(x: Value, groups: Sequence[Dimensions]) -> list[int]:
    return [math.prod(x.shape[d] for d in group) for group in groups]


def _suits_cublas(result: TensorType, count: int, rows: int, columns: int, depth: int) -> bool:
    return (
        result.element in (F32, F64, C64, C128)
        and result.size > count > 0
        and depth >= 4
        and rows * columns * depth >= _LEAST_WORK
        and max(count, rows, columns, depth) <= _MOST_EXTENT
    )


def _before_widening(*factors: Value) -> Sequence[Value]:
    """The factors as they were in 16 bits, if both were.

    cuBLAS reads factors of 16 bits itself, and sums their products in float32.
    """
    conversions = [x.made_by(hlo.CONVERT) for x in factors]
    sources = [op.operands[0] if op else x for op, x in zip(conversions, factors, strict=True)]
    is_narrow = {x.tensor.element for x in sources} in ({F16}, {BF16})
    return sources if is_narrow and factors[0].tensor.element is F32 else factors


def _as_matrices(
    b: TensorBuilder, x: Value, batch: Dimensions, rows: Dimensions, columns: Dimensions
) -> tuple[Value, bool]:
    """A stack of matrices, and whether they are transposed, which saves a copy where it can."""
    if transpose := x.made_by(hlo.TRANSPOSE):
        moved = [[transpose["permutation"][d] for d in group] for group in (batch, rows, columns)]
        return _as_matrices(b, transpose.operands[0], *moved)
    is_transposed = bool(rows and columns) and rows[-1] > columns[-1]
    groups = (batch, columns, rows) if is_transposed else (batch, rows, columns)
    ordered = b.transpose(x, [d for group in groups for d in group])
    return b.reshape(ordered, _extents(x, groups)), is_transposed


def convolution(b: TensorBuilder, op: Op, how: Float32, costs: GpuCostModel) -> Value | None:
    """The convolution as cuBLAS's product with the image's patches; None if a kernel is quicker.

    It needs the padding and the input's dilation applied.
    """
    (image, kernel), result = op.operands, op.result.tensor
    groups = op["feature_group_count"] * op["batch_group_count"]
    pixels = [op["output_batch_dimension"], *op["output_spatial_dimensions"]]
    taps = [*op["kernel_spatial_dimensions"], op["kernel_input_feature_dimension"]]
    if not is_matrix_product(op):
        return None
    (rows,), (depth,) = _extents(op.result, [pixels]), _extents(kernel, [taps])
    columns = result.shape[op["output_feature_dimension"]] // groups
    is_too_large = groups * rows * depth * result.element.dtype.itemsize > _MOST_PATCH_BYTES
    if is_too_large or not _suits_cublas(result, groups, rows, columns, depth):
        return None
    image, kernel = _before_widening(image, kernel)
    if _is_for_kernel(image, how) and beats_cublas(
        ProductShape(groups, rows, columns, depth), costs
    ):
        return None
    patches = b.reshape(_patches(b, op, image), (groups, rows, depth))
    weights = b.transpose(kernel, [*taps, op["kernel_output_feature_dimension"]])
    weights = b.transpose(b.reshape(weights, (depth, groups, columns)), (1, 0, 2))
    type = result.with_shape((groups, rows, columns))
    sums = b.transpose(_gemm(b, patches, weights, type, (False, False), how), (1, 0, 2))
    layout = [*pixels, op["output_feature_dimension"]]
    sums = b.reshape(sums, [result.shape[d] for d in layout])
    return b.transpose(sums, [layout.index(d) for d in range(result.rank)])


def _patches(b: TensorBuilder, op: Op, image: Value) -> Value:
    """[group, batch, *places, *taps, channel]: the element that each tap meets at each place."""
    spatial = op["input_spatial_dimensions"]
    x = b.transpose(image, [op["input_batch_dimension"], *spatial, op["input_feature_dimension"]])
    batch, *extents, channels = x.shape
    by_batch, by_feature = op["batch_group_count"], op["feature_group_count"]
    x = b.reshape(x, (by_batch, batch // by_batch, *extents, by_feature, channels // by_feature))
    for n in reversed(range(len(spatial))):
        places = op.result.shape[op["output_spatial_dimensions"][n]]
        taps = op.operands[1].shape[op["kernel_spatial_dimensions"][n]]
        grid = TensorType((places, taps), I64 if extents[n] > _MOST_EXTENT else I32)
        corner = b.multiply(b.iota(grid, 0), op["window_strides"][n])
        index = b.add(corner, b.multiply(b.iota(grid, 1), op["rhs_dilation"][n]))
        x = take(b, x, index, 2 + n)
    group, channel = x.tensor.rank - 2, x.tensor.rank - 1
    return b.transpose(x, [0, group, 1, *range(2, group, 2), *range(3, group, 2), channel])
