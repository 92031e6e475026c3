"""Cuts the launches that one pass of a GPU's threads would run badly."""

from __future__ import annotations

from dataclasses import replace

from plait.codegen.cuda.geometry import grid_loops, outer_reductions
from plait.codegen.cuda.ops import COUNTDOWN
from plait.codegen.cuda.scatters import position_in, spread_scatter
from plait.codegen.cuda.unit import THREADS
from plait.dialects import stablehlo as hlo
from plait.ir import Op, Region, TensorType, Value
from plait.kernel.loops import as_stores, simplify_loops, trips, unroll_reductions
from plait.kernel.nodes import (
    TRUE,
    Kernel,
    Load,
    Node,
    Reduce,
    Reduced,
    Rewriting,
    walk,
    write,
)
from plait.kernel.plan import Control, Launch, Library, Plan, Step
from plait.opt.tensor.loops import trip_count

_MOST_UNROLLED_TRIPS, _MOST_UNROLLED_NODES = 16, 400
_LAUNCH_TRIPS = 1 << 18  # About as many as a GPU gets through in the time of one more launch.
_ENOUGH_TEAMS = 256
_LONGEST_LONE_ROW = 64 * THREADS


def arrange_launches(plan: Plan) -> Plan:
    """Simplify each kernel's loops, and move into new launches what would starve its threads."""
    steps: list[Step] = []
    for step in plan.steps:
        if isinstance(step, Control):
            steps.append(replace(step, plans=_plans_of(step)))
        elif isinstance(step, Launch):
            kernel = simplify_loops(step.kernel)
            kernel = unroll_reductions(kernel, _MOST_UNROLLED_TRIPS, _MOST_UNROLLED_NODES)
            steps += _arranged(replace(step, kernel=simplify_loops(kernel)))
        else:
            steps.append(step)
    return replace(plan, steps=tuple(steps))


def _plans_of(control: Control) -> tuple[Plan, ...]:
    op, plans = control.op, tuple(map(arrange_launches, control.plans))
    if op.kind is not hlo.WHILE or (count := trip_count(op)) is None:
        return plans
    condition = op.regions[0]
    if any(step.has_effects() for step in condition.ops):
        return plans
    test = Op(COUNTDOWN, (), condition.type.results, {"trips": count})
    return Plan(Region(condition.arguments, [test], test.results), (Library(test),), ()), plans[1]


def _arranged(step: Step) -> list[Step]:
    if not isinstance(step, Launch):
        return [step]
    parts = spread_scatter(step) or _with_reduction_apart(step)
    if parts is None:
        return [step]
    return [arranged for part in parts for arranged in _arranged(part)]


def _is_better_apart(reduce: Reduce, kernel: Kernel) -> bool:
    """Whether many teams would each repeat a reduction, or it would leave too few for the rest."""
    teams, everything = trips(grid_loops(kernel)), trips(kernel.loops)
    repeated = (teams - trips(reduce.variables)) * trips(reduce.loops)
    is_starved = teams < _ENOUGH_TEAMS and everything // teams > _LONGEST_LONE_ROW
    return is_starved or repeated > max(everything, _LAUNCH_TRIPS)


def _with_reduction_apart(launch: Launch) -> list[Step] | None:
    reduces = outer_reductions(launch.kernel.stores)
    reduce = next((r for r in reduces if _is_better_apart(r, launch.kernel)), None)
    if reduce is None:
        return None
    loops = tuple([v for v in launch.kernel.loops if v in reduce.variables])
    results = {len(launch.buffers) + n: Reduced(reduce, n) for n in range(len(reduce.inputs))}
    kept = tuple([Value(TensorType((trips(loops),), x.element)) for x in results.values()])
    stores = tuple([write(number, position_in(loops), x) for number, x in results.items()])
    # Buffers keep their numbers, but the first launch must not seem to read the second's results.
    inputs = [kept[0] if x in launch.makes else x for x in launch.buffers]
    reasons = ("on a GPU, its users need more threads than it does",) * len(kept)
    first = Launch(simplify_loops(Kernel(loops, stores)), (*inputs, *kept), kept, (), reasons)

    loads: dict[Node, Node] = {
        x: Load(x.element, number, position_in(loops), TRUE) for number, x in results.items()
    }
    rewriting = Rewriting()
    for node in walk(launch.kernel.stores):
        rewriting.done[node] = loads.get(node) or rewriting.rebuild(node)
    rewritten = as_stores(rewriting.done[store] for store in launch.kernel.stores)
    rest = launch.kernel._replace(stores=rewritten)
    return [first, replace(launch, kernel=simplify_loops(rest), buffers=launch.buffers + kept)]
