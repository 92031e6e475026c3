"""Finds the work that goes one step at a time, which a GPU does far more slowly than a CPU."""

from __future__ import annotations

from collections.abc import Iterator

from plait.backend.cuda.geometry import choose_geometry
from plait.backend.cuda.unit import WARP
from plait.backend.kernel.loops import most_trips
from plait.backend.kernel.nodes import Kernel, Reduce
from plait.backend.kernel.plan import Control, Launch, Library, Plan
from plait.dialects import stablehlo as hlo
from plait.ir import Op
from plait.opt.tensor.loops import trip_count

# Either takes milliseconds on a GPU, and microseconds on a CPU.
_MANY_TRIPS = 1000  # Of a loop.
_MANY_STEPS = 100_000  # Of one thread.


def serial_work(plan: Plan) -> Iterator[tuple[Op, str]]:
    """Each such op, and what is wrong with it."""
    for step in plan.steps:
        if isinstance(step, Control) and _is_serial_loop(step):
            yield step.op, "this loop takes its trips in order, and each on just a few elements"
        elif isinstance(step, Control):
            for inner in step.plans:
                yield from serial_work(inner)
        elif isinstance(step, Launch) and (steps := _work(step.kernel)) >= _MANY_STEPS:
            threads = choose_geometry(step.kernel).threads
            op = step.value_of(step.kernel.stores[0].buffers[0]).op
            if op is not None and threads <= WARP and steps // threads >= _MANY_STEPS:
                yield op, f"{op.kind.name} takes {steps // threads:,} steps in order, in one thread"


def _is_serial_loop(control: Control) -> bool:
    if control.op.kind is not hlo.WHILE:
        return False
    count = trip_count(control.op)
    return (count is None or count >= _MANY_TRIPS) and _is_narrow(control.plans[1])


def _is_narrow(plan: Plan) -> bool:
    return not any(
        isinstance(step, Library)
        or (isinstance(step, Launch) and _work(step.kernel) > WARP)
        or (isinstance(step, Control) and not all(map(_is_narrow, _bodies(step))))
        for step in plan.steps
    )


def _bodies(control: Control) -> tuple[Plan, ...]:
    return control.plans[1:] if control.op.kind is hlo.WHILE else control.plans


def _work(kernel: Kernel) -> int:
    """The trips of its busiest loop."""
    reduces = [node for node in kernel.nodes() if isinstance(node, Reduce)]
    return max(
        [
            most_trips(kernel.loops),
            *(most_trips(x.variables) * most_trips(x.loops) for x in reduces),
        ]
    )
