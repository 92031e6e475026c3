"""Checks that each sdy collective takes its operand's sharding to its `out_sharding`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from plait.dialects.sdy import ops
from plait.dialects.sdy.checks import check_axes, check_sorted
from plait.dialects.sdy.meshes import Axes, difference, format_axes, merged, size_of
from plait.dialects.sdy.shardings import Sharding
from plait.errors import PlaitError
from plait.ir import Op, OpDef, require

_TAKE_UNSHARDED_OPERANDS = (ops.ALL_REDUCE, ops.ALL_SLICE, ops.REDUCE_SCATTER)


def check_collective(op: Op, source: Sharding | None) -> None:
    target: Sharding = op["out_sharding"]
    if source is None:
        require(op.kind in _TAKE_UNSHARDED_OPERANDS, "its operand has no sharding")
        source = Sharding.unsplit(target.mesh, op.result.type)
    if op.kind is not ops.COLLECTIVE_PERMUTE:
        require(source.mesh.same_layout(target.mesh), "its operand is on another mesh")
    require(len(source.dims) == len(target.dims), "its operand's sharding has another rank")
    _CHECKS[op.kind](op, source, target)


def check_kept_partial_results(source: Sharding, target: Sharding) -> None:
    """Axes that stay unreduced keep their reduction, and only sums can be made unreduced."""
    if target.unreduced and source.mesh.same_layout(target.mesh):
        gained = difference(target.unreduced, source.unreduced)
        require(not gained or target.reduction == "SUM", "only a sum can be made unreduced")
        keeps_any = gained != target.unreduced
        require(not keeps_any or source.reduction == target.reduction, "the reduction changes")


def _gathered(axes: Axes, leaving: Axes) -> Axes:
    for axis in reversed(leaving):
        if not (axes and axes[-1].contains(axis) and axes[-1].end == axis.end):
            raise PlaitError(f"{axis} is not the minor end of the operand's {format_axes(axes)}")
        axes = (*axes[:-1], *axes[-1].around(axis))
    return axes


def _sliced(axes: Axes, joining: Axes) -> Axes:
    return merged(axes + joining)


def _expect_dims(expected: Sequence[Axes], target: Sharding) -> None:
    for dim, (axes, written) in enumerate(zip(expected, target.axes_by_dim, strict=True)):
        require(axes == written, f"dimension {dim} of out_sharding must be {format_axes(axes)}")


def _check_by_dim(
    change: Callable[[Axes, Axes], Axes], by_dim: Sequence[Axes], source: Sharding, target: Sharding
) -> None:
    rank = len(target.dims)
    require(len(by_dim) == rank, f"it lists axes for {len(by_dim)} dimensions, not {rank}")
    check_axes(by_dim, target.mesh)
    _expect_dims(list(map(change, source.axes_by_dim, by_dim)), target)


def _check_gains(axes: Axes, source: Sharding, target: Sharding) -> None:
    expected = merged(target.mesh.in_order(source.unreduced + axes))
    require(target.unreduced == expected, f"the unreduced axes must be {format_axes(expected)}")
    require(target.reduction == "SUM", "only a sum can be made unreduced")


def _check_reduces(op: Op, source: Sharding, target: Sharding) -> None:
    gained = difference(target.unreduced, source.unreduced)
    require(not gained, f"it cannot make {format_axes(gained)} unreduced")
    if difference(source.unreduced, target.unreduced):
        is_alike = op.attributes.get("reduction_op", "SUM") == source.reduction
        require(is_alike, f"its operand needs the reduction {source.reduction.lower()}")
    check_kept_partial_results(source, target)


def _check_apart(axes: Axes, used: Sequence[Axes]) -> None:
    for axis in axes:
        is_free = not any(axis.overlaps(other) for others in used for other in others)
        require(is_free, f"axis {axis} is in use on the tensor")


def _all_gather(op: Op, source: Sharding, target: Sharding) -> None:
    _check_by_dim(_gathered, op["gathering_axes"], source, target)


def _all_slice(op: Op, source: Sharding, target: Sharding) -> None:
    _check_by_dim(_sliced, op["slicing_axes"], source, target)


def _reduce_scatter(op: Op, source: Sharding, target: Sharding) -> None:
    _check_by_dim(_sliced, op["reduce_scatter_axes"], source, target)
    _check_reduces(op, source, target)


def _sharded_to_unreduced(op: Op, source: Sharding, target: Sharding) -> None:
    _check_by_dim(_gathered, op["axes"], source, target)
    _check_gains(tuple(axis for axes in op["axes"] for axis in axes), source, target)


def _replicated_to_unreduced(op: Op, source: Sharding, target: Sharding) -> None:
    require(op["axes"], "it needs at least one axis")
    require(source.dims == target.dims, "it cannot change the dimensions' shardings")
    check_sorted(op["axes"], target.mesh, "its")
    check_axes([op["axes"]], target.mesh)
    _check_apart(op["axes"], [*source.axes_by_dim, source.unreduced])
    _check_gains(op["axes"], source, target)


def _all_reduce(op: Op, source: Sharding, target: Sharding) -> None:
    axes = op["reduction_axes"]
    _expect_dims(source.axes_by_dim, target)
    check_sorted(axes, target.mesh, "its")
    check_axes([axes], target.mesh)
    _check_apart(axes, [*source.axes_by_dim, source.replicated, target.unreduced])
    _check_reduces(op, source, target)


def _all_to_all(op: Op, source: Sharding, target: Sharding) -> None:
    moves: tuple[ops.AxisMove, ...] = op["params"]
    require(moves, "it needs at least one move")
    check_axes([move.axes for move in moves], target.mesh)
    dims = [dim for move in moves for dim in (move.source, move.target)]
    require(all(0 <= dim < len(target.dims) for dim in dims), "a dimension is out of range")
    require(len(set(dims)) == len(dims), "a dimension is in its moves twice")
    require(dims[::2] == sorted(dims[::2]), "its moves must be sorted by source dimension")
    expected = list(source.axes_by_dim)
    for move in moves:
        expected[move.source] = _gathered(expected[move.source], move.axes)
        expected[move.target] = _sliced(expected[move.target], move.axes)
    _expect_dims(expected, target)


def _collective_permute(op: Op, source: Sharding, target: Sharding) -> None:
    require(source.mesh.shape == target.mesh.shape, "its operand's mesh has other axes")
    is_alias = source.mesh != target.mesh and source.mesh.same_layout(target.mesh)
    require(not is_alias, "its two meshes differ only in name")
    for dim, (before, after) in enumerate(zip(source.axes_by_dim, target.axes_by_dim, strict=True)):
        pieces = size_of(before)
        require(size_of(after) == pieces, f"dimension {dim} must stay in {pieces} pieces")


_CHECKS: dict[OpDef, Callable[[Op, Sharding, Sharding], None]] = {
    ops.ALL_GATHER: _all_gather,
    ops.ALL_REDUCE: _all_reduce,
    ops.ALL_SLICE: _all_slice,
    ops.ALL_TO_ALL: _all_to_all,
    ops.COLLECTIVE_PERMUTE: _collective_permute,
    ops.REDUCE_SCATTER: _reduce_scatter,
    ops.REPLICATED_TO_UNREDUCED: _replicated_to_unreduced,
    ops.SHARDED_TO_UNREDUCED: _sharded_to_unreduced,
}
