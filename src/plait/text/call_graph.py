"""Refuses recursion, and calls nested so deeply that a pass could not follow them."""

from __future__ import annotations

import graphlib

from plait.errors import PlaitError
from plait.ir import Module, Region

MAX_CALL_DEPTH = 100  # Counts each call and each region on the way in.


def verify_calls(module: Module) -> None:
    functions = module.functions
    reaches = {name: _reach(function.body, 1, {}) for name, function in functions.items()}
    callees = {name: [c for c in reach if c in functions] for name, reach in reaches.items()}
    try:
        order = list(graphlib.TopologicalSorter(callees).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        path = " calls ".join(f"@{name}" for name in cycle[:10])
        message = f"recursion is not supported: {path}"
        raise PlaitError(message, functions[cycle[0]].location) from None
    depths: dict[str | None, int] = {}
    for name in order:
        depths[name] = max(
            [depth + depths.get(callee, 0) for callee, depth in reaches[name].items()]
        )
        if depths[name] > MAX_CALL_DEPTH:
            message = f"calls and regions in @{name} nest deeper than the limit of {MAX_CALL_DEPTH}"
            raise PlaitError(message, functions[name].location)


def _reach(region: Region, depth: int, reach: dict[str | None, int]) -> dict[str | None, int]:
    """Add the greatest depth at which each symbol is named. None stands for the ops themselves."""
    reach[None] = max(depth, reach.get(None, 0))
    for op in region.ops:
        for name in op.references() if op.attributes else ():
            reach[name] = max(depth, reach.get(name, 0))
        for nested in op.regions:
            _reach(nested, depth + 1, reach)
    return reach
