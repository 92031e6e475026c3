"""Checks that a `shard_map` which splits the rows over devices can be run on a microbatch.

Each microbatch deals its own rows out, so a row lands on another device than it would have. Nothing
may then depend on which device has a row, and only sums and weights may pass between devices.
"""

from __future__ import annotations

from collections.abc import Iterator

from plait.autodiff.dependence import inputs_of
from plait.dialects import sdy
from plait.dialects import stablehlo as hlo
from plait.dialects.sdy.manual import device_groups
from plait.distributed.mpmd.batches.forms import WHOLE, BatchRows, Cut, Obstacle, OpCut
from plait.ir import Op, Value

_TIED = "depends on which device has a row"


def manual_axes_of(op: Op, sharding: sdy.Sharding) -> list[sdy.Axes]:
    """Those of a manual computation that split each dimension."""
    names = op["manual_axes"]
    return [tuple([a for a in dim.axes if a.name in names and a.size > 1]) for dim in sharding.dims]


def check_dealing(op: Op, body: Cut, axes: sdy.Axes, rows: int) -> None:
    """Raise an `Obstacle` unless all rows are split along just these axes, and harmlessly."""
    own: set[Value] = set()  # Whole values of which each device has its own.
    tiles = body.region.arguments + body.region.results
    shardings = [*op["in_shardings"], *op["out_shardings"]]
    for whole, tile, sharding in zip(op.operands + op.results, tiles, shardings, strict=True):
        dims, form = manual_axes_of(op, sharding), body.forms[tile]
        if isinstance(form, BatchRows):
            is_even = whole.shape[form.dim] % rows == 0 and (form.outer == 1 or not axes)
            if not is_even or dims[form.dim] != axes:
                raise Obstacle(op, _TIED)
        elif any(axis in axes for dim in dims for axis in dim):
            if form is not WHOLE:
                raise Obstacle(op, _TIED)
            own.add(tile)
    if axes:
        _check_ops(body, own, device_groups(shardings[0].mesh, [axis.name for axis in axes]))


def _check_ops(body: Cut, own: set[Value], lines: tuple[tuple[int, ...], ...]) -> None:
    coordinate = {device: index for line in lines for index, device in enumerate(line)}

    def reach(op: Op) -> int:
        """How many of a line's devices a collective joins."""
        groups = op.attributes.get("replica_groups") or op.attributes.get("source_target_pairs", ())
        return max([len(set(map(coordinate.get, group))) for group in groups], default=1)

    def deals_unequally(op: Op) -> bool:
        return op.kind not in (hlo.ALL_GATHER, hlo.ALL_REDUCE) and reach(op) > 1

    for op, plan in _all_plans(body):
        if reach(op) > 1 and any(isinstance(form, BatchRows) for form in plan.inputs):
            raise Obstacle(op, "makes the rows of different devices interact")
    for op, plan in body.plans.items():
        if not own.isdisjoint(inputs_of(op)) or any(map(deals_unequally, op.walk())):
            if set(plan.inputs + plan.results) != {WHOLE}:
                raise Obstacle(op, _TIED)
            if deals_unequally(op) or reach(op) < len(lines[0]):
                own.update(op.results)


def _all_plans(cut: Cut) -> Iterator[tuple[Op, OpCut]]:
    for op, plan in cut.plans.items():
        yield op, plan
        for inner in plan.regions:
            yield from _all_plans(inner)
