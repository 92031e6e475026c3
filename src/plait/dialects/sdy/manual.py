"""Builds manual computations, and names the devices that a collective inside one joins."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from plait.dialects.sdy.groups import AxisGroups
from plait.dialects.sdy.meshes import Mesh, size_of
from plait.dialects.sdy.ops import MANUAL_COMPUTATION
from plait.dialects.sdy.shardings import PerValue, Sharding
from plait.ir import Builder, TensorType, Value


def manual_computation(
    builder: Builder,
    axes: tuple[str, ...],
    operands: Sequence[tuple[Value, Sharding]],
    out_shardings: Sequence[Sharding],
    body: Callable[..., Iterable[Value]],
) -> Sequence[Value]:
    """Run `body` on each device's part of the operands. The results' types follow from its own."""
    region = builder.region([tile_type(x.tensor, sharding, axes) for x, sharding in operands], body)
    types = [
        whole_type(tile.tensor, sharding, axes)
        for tile, sharding in zip(region.results, out_shardings, strict=True)
    ]
    attributes = {
        "in_shardings": PerValue([sharding for _, sharding in operands]),
        "out_shardings": PerValue(out_shardings),
        "manual_axes": axes,
    }
    return builder.create(MANUAL_COMPUTATION, [x for x, _ in operands], attributes, [region], types)


def tile_type(whole: TensorType, sharding: Sharding, axes: Sequence[str]) -> TensorType:
    """What a computation that is manual along `axes` sees of a tensor."""
    counts = _tile_counts(sharding, axes)
    return whole.with_shape(n // count for n, count in zip(whole.shape, counts, strict=True))


def whole_type(tile: TensorType, sharding: Sharding, axes: Sequence[str]) -> TensorType:
    """The inverse of `tile_type`."""
    counts = _tile_counts(sharding, axes)
    return tile.with_shape(n * count for n, count in zip(tile.shape, counts, strict=True))


def _tile_counts(sharding: Sharding, axes: Sequence[str]) -> list[int]:
    return [size_of(axis for axis in dim.axes if axis.name in axes) for dim in sharding.dims]


def shared_axes(sharding: Sharding, axes: Sequence[str]) -> list[str]:
    """Those of the manual axes along which devices hold the same part."""
    used = {axis.name for dim in sharding.dims for axis in dim.axes}
    return [name for name in axes if name not in used]


def device_groups(mesh: Mesh, names: Sequence[str]) -> tuple[tuple[int, ...], ...]:
    """The sets of devices that differ only along these axes, the first being the major one."""
    return tuple(AxisGroups(mesh, tuple(map(mesh.axis, names))))


def over_axes(mesh: Mesh, names: Sequence[str]) -> dict[str, Any]:
    """The attributes by which a collective runs along some axes of a mesh."""
    groups = device_groups(mesh, names)
    return {"replica_groups": groups, "channel_id": 1, "use_global_device_ids": True}
