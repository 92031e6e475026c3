"""Refuses recursion, and calls nested so deeply that a pass could not follow them."""

from __future__ import annotations

import graphlib

from plait.errors import PlaitError
from plait.ir import Module, Region

MAX_CALL_DEPTH = 100  # Counts each call and each region on the way in.


def verify_calls(module: Module) -> None:
    functions = module.functions
    calls: dict[str, dict[str, int]] = {name: {} for name in functions}
    depths = {name: _measure(function.body, 1, calls[name]) for name, function in functions.items()}
    try:
        order = list(graphlib.TopologicalSorter(calls).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        path = " calls ".join(f"@{name}" for name in cycle[:10])
        message = f"recursion is not supported: {path}"
        raise PlaitError(message, functions[cycle[0]].location) from None
    for name in filter(functions.__contains__, order):
        through_calls = [depth + depths.get(callee, 0) for callee, depth in calls[name].items()]
        depths[name] = max([depths[name], *through_calls])
        if depths[name] > MAX_CALL_DEPTH:
            message = f"calls and regions in @{name} nest deeper than the limit of {MAX_CALL_DEPTH}"
            raise PlaitError(message, functions[name].location)


def _measure(region: Region, depth: int, calls: dict[str, int]) -> int:
    """Give the depth of the innermost region, and note the deepest use of each symbol."""
    deepest = depth
    for op in region.ops:
        for name in op.references() if op.attributes else ():
            calls[name] = max(depth, calls.get(name, 0))
        for nested in op.regions:
            deepest = max(deepest, _measure(nested, depth + 1, calls))
    return deepest
