"""Type rules of the ops that make tensors or rearrange their elements."""

from __future__ import annotations

from plait.dialects.stablehlo.constraints import (
    agree,
    check,
    check_dimension,
    check_dimensions,
    check_index_vector,
    check_indices,
    check_kind,
    check_lengths,
    check_positive,
    check_same_element,
    check_scalar,
    common_shape,
    declared_static,
    declared_tensor,
    dilated,
    fits,
    replaced,
)
from plait.dialects.stablehlo.elementwise import NUMERIC
from plait.ir import DYNAMIC, Dense, Signature, TensorType
from plait.ir.types import I32

SLICE_BOUNDS = ("start_indices", "limit_indices", "strides")
PADDINGS = ("edge_padding_low", "edge_padding_high", "interior_padding")


def constant(op: Signature) -> TensorType:
    value: Dense = op.attributes["value"]
    return value.type


def iota(op: Signature) -> TensorType:
    return _counting(op, declared_static(op))


def dynamic_iota(op: Signature, shape: TensorType) -> TensorType:
    result = declared_tensor(op)
    check_index_vector("output_shape", shape, result.rank)
    return _counting(op, result)


def _counting(op: Signature, result: TensorType) -> TensorType:
    check_kind(result, NUMERIC)
    check_dimension("iota_dimension", op.attributes["iota_dimension"], result.rank)
    return result


def reshape(op: Signature, x: TensorType) -> TensorType:
    return _reshaped(x, declared_static(op))


def dynamic_reshape(op: Signature, x: TensorType, shape: TensorType) -> TensorType:
    result = declared_tensor(op)
    check_index_vector("output_shape", shape, result.rank)
    return _reshaped(x, result)


def _reshaped(x: TensorType, result: TensorType) -> TensorType:
    check_same_element(x, result)
    if x.is_static and result.is_static:
        check(x.size == result.size, "{} and {} differ in their number of elements", x, result)
    return result


def broadcast(op: Signature, x: TensorType) -> TensorType:
    sizes = op.attributes["broadcast_sizes"]
    check(min(sizes, default=0) >= 0, "broadcast_sizes {} must not be negative", sizes)
    return x.with_shape(sizes + x.shape)


def broadcast_in_dim(op: Signature, x: TensorType) -> TensorType:
    return _broadcast_to(op, x, declared_static(op))


def dynamic_broadcast_in_dim(op: Signature, x: TensorType, shape: TensorType) -> TensorType:
    result = declared_tensor(op)
    check_index_vector("output_dimensions", shape, result.rank)
    expanding = op.attributes.get("known_expanding_dimensions", ())
    others = op.attributes.get("known_nonexpanding_dimensions", ())
    check_dimensions("the known dimensions", expanding + others, x.rank)
    return _broadcast_to(op, x, result)


def _broadcast_to(op: Signature, x: TensorType, result: TensorType) -> TensorType:
    dimensions = op.attributes["broadcast_dimensions"]
    check_same_element(x, result)
    check_lengths(op, ["broadcast_dimensions"], x.rank)
    check_dimensions("broadcast_dimensions", dimensions, result.rank)
    for extent, d in zip(x.shape, dimensions, strict=True):
        message = "{} cannot be broadcast to {} along dimensions {}"
        check(extent == 1 or agree(extent, result.shape[d]), message, x, result, dimensions)
    return result


def transpose(op: Signature, x: TensorType) -> TensorType:
    permutation = op.attributes["permutation"]
    is_complete = sorted(permutation) == list(range(x.rank))
    check(is_complete, "{} is not a permutation of the dimensions of {}", permutation, x)
    return x.with_shape([x.shape[d] for d in permutation])


def reverse(op: Signature, x: TensorType) -> TensorType:
    check_dimensions("dimensions", op.attributes["dimensions"], x.rank)
    return x


def slice_(op: Signature, x: TensorType) -> TensorType:
    check_lengths(op, SLICE_BOUNDS, x.rank)
    check_positive(op, ["strides"])
    shape = []
    bounds = [op.attributes[name] for name in SLICE_BOUNDS]
    for d, (extent, start, limit, stride) in enumerate(zip(x.shape, *bounds, strict=True)):
        message = "the slice {}:{} does not fit dimension {} of {}"
        check(0 <= start <= limit and fits(limit, extent), message, start, limit, d, x)
        shape.append(-((start - limit) // stride))
    return x.with_shape(shape)


def real_dynamic_slice(op: Signature, x: TensorType, *bounds: TensorType) -> TensorType:
    for name, bound in zip(SLICE_BOUNDS, bounds, strict=True):
        check_index_vector(name, bound, x.rank)
    return x.with_shape([DYNAMIC] * x.rank)


def pad(op: Signature, x: TensorType, filler: TensorType) -> TensorType:
    _check_filler(x, filler)
    check_lengths(op, PADDINGS, x.rank)
    shape = []
    amounts = [op.attributes[name] for name in PADDINGS]
    for d, (extent, low, high, interior) in enumerate(zip(x.shape, *amounts, strict=True)):
        check(interior >= 0, "interior_padding must not be negative, as {} is", interior)
        if extent != DYNAMIC:
            extent = low + dilated(extent, interior + 1) + high
            check(extent >= 0, "the padding gives dimension {} of {} a negative size", d, x)
        shape.append(extent)
    return x.with_shape(shape)


def dynamic_pad(
    op: Signature, x: TensorType, filler: TensorType, *amounts: TensorType
) -> TensorType:
    _check_filler(x, filler)
    for name, amount in zip(PADDINGS, amounts, strict=True):
        check_index_vector(name, amount, x.rank)
    return x.with_shape([DYNAMIC] * x.rank)


def _check_filler(x: TensorType, filler: TensorType) -> None:
    check_same_element(x, filler)
    check_scalar("the padding value", filler)


def concatenate(op: Signature, *parts: TensorType) -> TensorType:
    dimension, first = op.attributes["dimension"], parts[0]
    check_dimension("dimension", dimension, first.rank)
    check_same_element(*parts)
    for part in parts:
        check(part.rank == first.rank, "{} and {} must have one rank", first, part)
    sections = [part.with_shape(replaced(part.shape, dimension, DYNAMIC)) for part in parts]
    shape = common_shape(sections, "apart from the joined dimension, the operands")
    extents = [part.shape[dimension] for part in parts]
    total = DYNAMIC if DYNAMIC in extents else sum(extents)
    return first.with_shape(replaced(shape, dimension, total))


def dynamic_slice(op: Signature, x: TensorType, *starts: TensorType) -> TensorType:
    sizes = op.attributes["slice_sizes"]
    _check_starts(x, starts)
    check_lengths(op, ["slice_sizes"], x.rank)
    check(all(map(fits, sizes, x.shape)), "slice_sizes {} do not fit {}", sizes, x)
    return x.with_shape(sizes)


def dynamic_update_slice(
    op: Signature, x: TensorType, update: TensorType, *starts: TensorType
) -> TensorType:
    _check_starts(x, starts)
    check_same_element(x, update)
    sizes = [max(extent, 0) for extent in update.shape]
    is_inside = update.rank == x.rank and all(map(fits, sizes, x.shape))
    check(is_inside, "the update, a {}, does not fit {}", update, x)
    return x


def _check_starts(x: TensorType, starts: tuple[TensorType, ...]) -> None:
    check(len(starts) == x.rank, "a {} needs {} start indices, not {}", x, x.rank, len(starts))
    for start in starts:
        check_scalar("a start index", start)
        check_indices("a start index", start)
        check_same_element(starts[0], start)


def get_dimension_size(op: Signature, x: TensorType) -> TensorType:
    check_dimension("dimension", op.attributes["dimension"], x.rank)
    return TensorType((), I32)


def set_dimension_size(op: Signature, x: TensorType, size: TensorType) -> TensorType:
    dimension = op.attributes["dimension"]
    check_dimension("dimension", dimension, x.rank)
    check(size == TensorType((), I32), "the size must be a tensor<i32>, not a {}", size)
    return x.with_shape(replaced(x.shape, dimension, DYNAMIC))
