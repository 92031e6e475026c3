"""Cuts the launches that one pass of a GPU's threads would run badly."""

from __future__ import annotations

from dataclasses import replace

from plait.codegen.cuda.geometry import grid_loops, outer_reductions
from plait.codegen.cuda.unit import THREADS
from plait.dialects import stablehlo as hlo
from plait.index import Index, linearise
from plait.ir import TensorType, Value
from plait.ir.types import BOOL, I32, I64
from plait.kernel.loops import as_stores, simplify_loops, trips, unroll_reductions
from plait.kernel.nodes import (
    TRUE,
    Apply,
    Combiner,
    Effect,
    Kernel,
    Load,
    Loops,
    Node,
    Order,
    Parameter,
    Position,
    Reduce,
    Reduced,
    Rewriting,
    Store,
    all_of,
    constant,
    walk,
    write,
)
from plait.kernel.plan import Allocate, Control, Launch, Plan, Step

_MOST_UNROLLED_TRIPS, _MOST_UNROLLED_NODES = 16, 400
_LAUNCH_TRIPS = 1 << 18  # About as many as a GPU gets through in the time of one more launch.
_ENOUGH_TEAMS = 256
_LONGEST_LONE_ROW = 64 * THREADS
_MOST_SERIAL_UPDATES = 16


def arrange_launches(plan: Plan) -> Plan:
    """Simplify each kernel's loops, and move into new launches what would starve its threads."""
    steps: list[Step] = []
    for step in plan.steps:
        if isinstance(step, Control):
            steps.append(replace(step, plans=tuple(map(arrange_launches, step.plans))))
        elif isinstance(step, Launch):
            kernel = simplify_loops(step.kernel)
            kernel = unroll_reductions(kernel, _MOST_UNROLLED_TRIPS, _MOST_UNROLLED_NODES)
            steps += _arranged(replace(step, kernel=simplify_loops(kernel)))
        else:
            steps.append(step)
    return replace(plan, steps=tuple(steps))


def _arranged(step: Step) -> list[Step]:
    if not isinstance(step, Launch):
        return [step]
    if _overwrites_in_order(step.kernel):
        parts = _with_last_update_winning(step)
    elif apart := [
        r for r in outer_reductions(step.kernel.stores) if _is_better_apart(r, step.kernel)
    ]:
        parts = _with_reduction_apart(step, apart[0])
    else:
        return [step]
    return [arranged for part in parts for arranged in _arranged(part)]


def _position(loops: Loops) -> Index:
    return linearise([Index.of(v) for v in loops], [v.extent for v in loops])


def _is_better_apart(reduce: Reduce, kernel: Kernel) -> bool:
    """Whether many teams would each repeat a reduction, or it would leave too few for the rest."""
    teams, everything = trips(grid_loops(kernel)), trips(kernel.loops)
    repeated = (teams - trips(reduce.variables)) * trips(reduce.loops)
    is_starved = teams < _ENOUGH_TEAMS and everything // teams > _LONGEST_LONE_ROW
    return is_starved or repeated > max(everything, _LAUNCH_TRIPS)


def _with_reduction_apart(launch: Launch, reduce: Reduce) -> list[Step]:
    loops = tuple([v for v in launch.kernel.loops if v in reduce.variables])
    results = {len(launch.buffers) + n: Reduced(reduce, n) for n in range(len(reduce.inputs))}
    kept = tuple([Value(TensorType((trips(loops),), x.element)) for x in results.values()])
    stores = tuple([write(number, _position(loops), x) for number, x in results.items()])
    # Buffers keep their numbers, but the first launch must not seem to read the second's results.
    inputs = [kept[0] if x in launch.makes else x for x in launch.buffers]
    reasons = ("on a GPU, its users need more threads than it does",) * len(kept)
    first = Launch(simplify_loops(Kernel(loops, stores)), (*inputs, *kept), kept, (), reasons)

    loads: dict[Node, Node] = {
        x: Load(x.element, number, _position(loops), TRUE) for number, x in results.items()
    }
    rewriting = Rewriting()
    for node in walk(launch.kernel.stores):
        rewriting.done[node] = loads.get(node) or rewriting.rebuild(node)
    rewritten = as_stores(rewriting.done[store] for store in launch.kernel.stores)
    rest = launch.kernel._replace(stores=rewritten)
    return [first, replace(launch, kernel=simplify_loops(rest), buffers=launch.buffers + kept)]


def _overwrites_in_order(kernel: Kernel) -> bool:
    """Whether this is a long scatter in which each update simply replaces what was there."""
    store = kernel.stores[0]
    if store.combiner is None or trips(kernel.ordered) <= _MOST_SERIAL_UPDATES:
        return False
    news = [Parameter(x.element, n) for n, x in enumerate(store.values, len(store.values))]
    return list(store.combiner.results) == news


def _with_last_update_winning(launch: Launch) -> list[Step]:
    """Each update bids for its place with its position, and then the highest bidder writes."""
    kernel, (store,) = launch.kernel, launch.kernel.stores
    order = _position(tuple([v for v in kernel.loops if v in kernel.ordered]))
    element = I32 if order.high < 1 << 31 else I64
    bids = Value(launch.buffers[store.buffers[0]].tensor.with_element(element))
    number, bid, zero = len(launch.buffers), Position(element, order), constant(0, element)
    higher = Apply(element, hlo.MAXIMUM, (Parameter(element, 0), Parameter(element, 1)), ())
    highest = Load(element, number, store.address, TRUE)
    has_won = Apply(BOOL, hlo.COMPARE, (highest, bid), (("comparison_direction", "EQ"),))

    bidding = Combiner((higher,), Order.ANY, zero)
    clear = write(number, store.address, zero)
    offer = Store((number,), store.address, (bid,), store.guard, Effect.COMBINE, bidding)
    guard = all_of([store.guard, has_won])
    settle = Store(store.buffers, store.address, store.values, guard, Effect.WRITE, None)
    kernels = [
        Kernel(kernel.loops, (clear,)),
        Kernel(kernel.loops, (offer,), kernel.ordered),
        Kernel(kernel.loops, (settle,)),
    ]
    buffers = (*launch.buffers, bids)
    return [Allocate(bids), *(replace(launch, kernel=k, buffers=buffers) for k in kernels)]
