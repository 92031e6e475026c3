"""Rules for ops that only move elements: chains are shortened and no-ops dropped."""

from __future__ import annotations

from collections.abc import Sequence

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.index.extents import bound, least
from plait.ir import Op, Value
from plait.opt.rewrite import Rules
from plait.opt.tensor.constants import repeated_scalar, splat_of


def view_of_repeated_scalar(builder: TensorBuilder, op: Op) -> Value | None:
    scalar = repeated_scalar(op.operands[0])
    return scalar and builder.broadcast(scalar, op.result.shape, ())


def drop_view_of_whole(builder: TensorBuilder, op: Op) -> Value | None:
    """A reshape or a slice whose result has the operand's shape is the operand."""
    return op.operands[0] if op.operands[0].type == op.result.type else None


def drop_ordered_view(builder: TensorBuilder, op: Op) -> Value | None:
    """So is a transpose or a broadcast that also leaves each dimension in its place."""
    order = op["permutation" if op.kind is hlo.TRANSPOSE else "broadcast_dimensions"]
    return drop_view_of_whole(builder, op) if _ascends(order) else None


def _ascends(dimensions: Sequence[int]) -> bool:
    return list(dimensions) == sorted(dimensions)


def merge_reshapes(builder: TensorBuilder, op: Op) -> Value | None:
    inner = op.operands[0].made_by(hlo.RESHAPE, hlo.BROADCAST_IN_DIM)
    if inner is None or inner.operands[0].tensor.size != op.result.tensor.size:
        return None
    if not _ascends(inner.attributes.get("broadcast_dimensions", ())):
        return None
    return builder.reshape(inner.operands[0], op.result.shape)


def merge_transposes(builder: TensorBuilder, op: Op) -> Value | None:
    inner = op.operands[0].made_by(hlo.TRANSPOSE)
    if inner is None:
        return None
    order = [inner["permutation"][d] for d in op["permutation"]]
    return builder.transpose(inner.operands[0], order)


def merge_broadcasts(builder: TensorBuilder, op: Op) -> Value | None:
    inner = op.operands[0].made_by(hlo.BROADCAST_IN_DIM)
    if inner is None:
        return None
    dimensions = [op["broadcast_dimensions"][d] for d in inner["broadcast_dimensions"]]
    return builder.broadcast(inner.operands[0], op.result.shape, dimensions)


def transpose_of_broadcast(builder: TensorBuilder, op: Op) -> Value | None:
    inner = op.operands[0].made_by(hlo.BROADCAST_IN_DIM)
    if inner is None:
        return None
    dimensions = [op["permutation"].index(d) for d in inner["broadcast_dimensions"]]
    if not _ascends(dimensions):
        return None
    return builder.broadcast(inner.operands[0], op.result.shape, dimensions)


def merge_reversals(builder: TensorBuilder, op: Op) -> Value | None:
    inner = op.operands[0].made_by(hlo.REVERSE)
    if inner is None:
        return None
    return builder.reverse(inner.operands[0], sorted({*op["dimensions"]} ^ {*inner["dimensions"]}))


def drop_empty_reversal(builder: TensorBuilder, op: Op) -> Value | None:
    (x,) = op.operands
    return x if all(bound(x.shape[d]) <= 1 for d in op["dimensions"]) else None


def merge_slices(builder: TensorBuilder, op: Op) -> Value | None:
    inner = op.operands[0].made_by(hlo.SLICE)
    if inner is None:
        return None
    if not least(op.result.tensor.size) and {*op["strides"], *inner["strides"]} != {1}:
        return None
    starts, limits, strides = [], [], []
    for d, extent in enumerate(op.result.shape):
        starts.append(inner["start_indices"][d] + op["start_indices"][d] * inner["strides"][d])
        strides.append(op["strides"][d] * inner["strides"][d] if bound(extent) > 1 else 1)
        limits.append(starts[d] + (extent - 1) * strides[d] + 1)
    return builder.slice(inner.operands[0], starts, limits, strides)


_MAX_PARTS_SEARCHED = 64  # Keeps n slices of n parts from taking quadratic time.


def slice_within_one_part(builder: TensorBuilder, op: Op) -> Value | None:
    joined = op.operands[0].made_by(hlo.CONCATENATE)
    if joined is None:
        return None
    starts, limits, d = list(op["start_indices"]), list(op["limit_indices"]), joined["dimension"]
    for part in joined.operands[:_MAX_PARTS_SEARCHED]:
        # Rules apply to what rules make, so following nested concatenations would recurse.
        is_leaf = not part.made_by(hlo.CONCATENATE, hlo.SLICE)
        if least(starts[d]) >= 0 and least(part.shape[d] - limits[d]) >= 0 and is_leaf:
            return builder.slice(part, starts, limits, op["strides"])
        starts[d] -= part.shape[d]
        limits[d] -= part.shape[d]
    return None


def drop_empty_parts(builder: TensorBuilder, op: Op) -> Value | None:
    parts = [part for part in op.operands if part.shape[op["dimension"]] != 0] or [op.operands[0]]
    if 1 < len(parts) == len(op.operands):
        return None
    return builder.concatenate(parts, op["dimension"])


def drop_empty_padding(builder: TensorBuilder, op: Op) -> Value | None:
    amounts = op["edge_padding_low"] + op["edge_padding_high"] + op["interior_padding"]
    return op.operands[0] if set(amounts) <= {0} else None


def slice_at_known_start(builder: TensorBuilder, op: Op) -> Value | None:
    x, *indices = op.operands
    starts, limits = [], []
    for index, extent, size in zip(indices, x.shape, op.result.shape, strict=True):
        if (known := splat_of(index)) is None:
            return None
        start, last = max(int(known), 0), extent - size
        if least(last) < start < bound(last):  # Whether it is clamped depends on a length.
            return None
        starts.append(start if start <= least(last) else last)
        limits.append(starts[-1] + size)
    return builder.slice(x, starts, limits)


def drop_trivial_update(builder: TensorBuilder, op: Op) -> Value | None:
    x, update = op.operands[:2]
    if update.shape == x.shape:
        return update
    return x if update.tensor.size == 0 else None


def fold_transpose_into_dot(builder: TensorBuilder, op: Op) -> Value | None:
    """A dot names the dimensions that it pairs, so only the free ones need be in order."""
    for position, side in enumerate(("lhs", "rhs")):
        transpose = op.operands[position].made_by(hlo.TRANSPOSE)
        if transpose is None:
            continue
        order = transpose["permutation"]
        names = f"{side}_batching_dimensions", f"{side}_contracting_dimensions"
        paired = op[names[0]] + op[names[1]]
        if _ascends([source for d, source in enumerate(order) if d not in paired]):
            renamed = {name: tuple(order[d] for d in op[name]) for name in names}
            operands = list(op.operands)
            operands[position] = transpose.operands[0]
            return builder.create(op.kind, operands, {**op.attributes, **renamed}, (), op.types)[0]
    return None


def known_dimension_size(builder: TensorBuilder, op: Op) -> Value | None:
    return builder.full(op.result.tensor, op.operands[0].shape[op["dimension"]])


RULES: Rules[TensorBuilder] = {
    hlo.RESHAPE: [drop_view_of_whole, view_of_repeated_scalar, merge_reshapes],
    hlo.TRANSPOSE: [drop_ordered_view, merge_transposes, transpose_of_broadcast],
    hlo.BROADCAST_IN_DIM: [drop_ordered_view, merge_broadcasts],
    hlo.REVERSE: [drop_empty_reversal, view_of_repeated_scalar, merge_reversals],
    hlo.SLICE: [drop_view_of_whole, view_of_repeated_scalar, merge_slices, slice_within_one_part],
    hlo.CONCATENATE: [drop_empty_parts],
    hlo.PAD: [drop_empty_padding],
    hlo.DYNAMIC_SLICE: [drop_view_of_whole, view_of_repeated_scalar, slice_at_known_start],
    hlo.DYNAMIC_UPDATE_SLICE: [drop_trivial_update],
    hlo.DOT_GENERAL: [fold_transpose_into_dot],
    hlo.GET_DIMENSION_SIZE: [known_dimension_size],
}
