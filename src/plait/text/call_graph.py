"""Refuses recursion, and calls nested so deeply that a pass could not follow them."""

from __future__ import annotations

import graphlib
from collections.abc import Mapping

from plait.errors import PlaitError
from plait.ir import Module, Region

MAX_CALL_DEPTH = 100  # Counts each call and each region on the way in.


def verify_calls(module: Module) -> None:
    functions = module.functions
    callees = {
        name: {
            callee
            for op in function.body.walk()
            if op.attributes
            for callee in op.references()
            if callee in functions
        }
        for name, function in functions.items()
    }
    try:
        order = list(graphlib.TopologicalSorter(callees).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        path = " calls ".join(f"@{name}" for name in cycle[:10])
        message = f"recursion is not supported: {path}"
        raise PlaitError(message, functions[cycle[0]].location) from None
    depths: dict[str, int] = {}
    for name in order:
        depths[name] = _depth(functions[name].body, depths)
        if depths[name] > MAX_CALL_DEPTH:
            message = f"calls and regions in @{name} nest deeper than the limit of {MAX_CALL_DEPTH}"
            raise PlaitError(message, functions[name].location)


def _depth(region: Region, depths: Mapping[str, int]) -> int:
    inner = [_depth(nested, depths) for op in region.ops for nested in op.regions]
    if depths:
        inner += [depths.get(name, 0) for op in region.ops for name in op.references()]
    return 1 + max(inner, default=0)
