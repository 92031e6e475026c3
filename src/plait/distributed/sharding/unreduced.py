"""The collectives that take a value into or out of the state of being a partial result."""

from __future__ import annotations

from dataclasses import replace

from plait.dialects import sdy
from plait.dialects.sdy import Axes, Sharding, merged
from plait.dialects.sdy.meshes import difference, is_prefix
from plait.distributed.sharding.editing import Wrapper
from plait.errors import PlaitError


def reshard(sharding: Sharding) -> Wrapper:
    return Wrapper(sdy.RESHARD, {"sharding": sharding})


def all_reduce(axes: Axes, result: Sharding, reduction: str = "SUM") -> Wrapper:
    attributes = {"reduction_axes": axes, "out_sharding": result}
    return Wrapper(
        sdy.ALL_REDUCE, attributes | ({"reduction_op": reduction} if reduction != "SUM" else {})
    )


def left_by(wrappers: list[Wrapper], sharding: Sharding | None) -> Sharding | None:
    """The sharding of a value after it has gone through these ops."""
    last = wrappers[-1].attributes if wrappers else {}
    return last.get("out_sharding") or last.get("sharding") or sharding


def finishing(source: Sharding | None, target: Sharding | None) -> list[Wrapper]:
    """The all-reduce, if any, over the axes that are unreduced in `source` but not in `target`."""
    if source is None or not source.unreduced:
        return []
    axes = difference(source.unreduced, target.unreduced if target else ())
    result = replace(source, unreduced=difference(source.unreduced, axes))
    return [all_reduce(axes, result, source.reduction)] if axes else []


def unfinishing(source: Sharding | None, target: Sharding | None) -> list[Wrapper]:
    """The ops, if any, that make the axes unreduced that are so in `target` but not in `source`."""
    if source is None or target is None or not target.unreduced:
        return []
    gained = difference(target.unreduced, source.unreduced)
    if not gained:
        return []
    if not source.mesh.same_layout(target.mesh):
        raise PlaitError(f"a value cannot go from {source} to {target}: the meshes differ")
    if finished := finishing(source, target):
        return finished + unfinishing(left_by(finished, source), target)
    pairs = list(zip(source.dims, target.dims, strict=True))
    # The minor axes of a dimension can become unreduced where they stand.
    tails = [difference(a.axes, b.axes) if is_prefix(b.axes, a.axes) else () for a, b in pairs]
    tails = [() if difference(tail, gained) else tail for tail in tails]
    middle = source.with_dims(a if tail else b for (a, b), tail in zip(pairs, tails, strict=True))
    wrappers = [reshard(middle)] if middle.axes_by_dim != source.axes_by_dim else []
    if from_replicated := difference(gained, [axis for tail in tails for axis in tail]):
        unreduced = merged(source.mesh.in_order(source.unreduced + from_replicated))
        result = replace(middle, replicated=target.replicated, unreduced=unreduced)
        attributes = {"axes": from_replicated, "out_sharding": result}
        wrappers.append(Wrapper(sdy.REPLICATED_TO_UNREDUCED, attributes))
    if any(tails):
        attributes = {"axes": tuple(tails), "out_sharding": target}
        wrappers.append(Wrapper(sdy.SHARDED_TO_UNREDUCED, attributes))
    return wrappers
