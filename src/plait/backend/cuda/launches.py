"""The passes that fit a plan's launches to a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from plait.backend.costs import GpuCostModel
from plait.backend.cuda.geometry import grid_loops, outer_reductions
from plait.backend.cuda.matrix.kernel import Product, find_product
from plait.backend.cuda.matrix.tiles import best_parts
from plait.backend.cuda.scatters import position_in, spread_scatter
from plait.backend.cuda.unit import THREADS
from plait.backend.kernel.loops import (
    most_trips,
    simplify_loops,
    trips,
    unroll_reductions,
    with_nodes_replaced,
)
from plait.backend.kernel.nodes import (
    TRUE,
    Kernel,
    Load,
    Loops,
    Node,
    Reduce,
    Reduced,
    loops_over,
    substitute,
    write,
)
from plait.backend.kernel.plan import Launch, Plan, PlanStep, map_steps
from plait.index import delinearise
from plait.ir import TensorType, Value

# Of a reduction that is written out. They bound compile time and registers.
_MOST_UNROLLED_TRIPS, _MOST_UNROLLED_NODES = 16, 400
_LAUNCH_TRIPS = 1 << 18  # About as many as a GPU gets through in the time of one more launch.
_ENOUGH_TEAMS = 256  # About two for each multiprocessor of a large GPU.
_MANY_TEAMS = 16_384  # Enough even if each is only a few threads.
# In trips. One block takes longer over more than another launch would.
_LONGEST_LONE_ROW = 64 * THREADS


def simplify_kernels(plan: Plan) -> Plan:
    """Simplify each kernel's loops, and write out its short reductions.

    >>> from plait.report.examples import show_pass
    >>> show_pass("simplify-kernels", lambda x: x.max(axis=2), (8, 100, 2), backend="cuda")
    before:
      plan(v0: f32[8, 100, 2]):
          v1: f32[8, 100] = launch:  # it is a result, or a step outside kernels reads it
              for i in range(8):
                  for j in range(100):
                      r0 = -inf
                      for k in range(2):
                          r0 = maximum(r0, v0[200 * i + 2 * j + k])
                      v1[100 * i + j] = r0
          return v1
    after:
      plan(v0: f32[8, 100, 2]):
          v1: f32[8, 100] = launch:  # it is a result, or a step outside kernels reads it
              for i in range(800):
                  v1[i] = maximum(maximum(-inf, v0[2 * i]), v0[2 * i + 1])
          return v1
    """

    def simplified(step: PlanStep) -> PlanStep:
        if not isinstance(step, Launch):
            return step
        kernel = simplify_loops(step.kernel)
        kernel = unroll_reductions(kernel, _MOST_UNROLLED_TRIPS, _MOST_UNROLLED_NODES)
        return replace(step, kernel=simplify_loops(kernel))

    return map_steps(plan, lambda steps, _: map(simplified, steps))


def split_launches(plan: Plan, costs: GpuCostModel) -> Plan:
    """Move into launches of their own the reductions and scatters that would starve the threads.

    Here a team would take a whole row, and four teams would leave the GPU idle.

    >>> from plait.report.examples import show_pass
    >>> def scaled(x, y):
    ...     return y * x.max(axis=1, keepdims=True)
    >>> show_pass("split-launches", scaled, (4, 100), (4, 20000), backend="cuda")
    before:
      plan(v0: f32[4, 100], v1: f32[4, 20000]):
          v2: f32[4, 20000] = launch:  # it is a result, or a step outside kernels reads it
              for i in range(4):
                  r0 = -inf
                  for j in range(100):
                      r0 = maximum(r0, v0[100 * i + j])
                  for k in range(20000):
                      v2[20000 * i + k] = v1[20000 * i + k] * r0
          return v2
    after:
      plan(v0: f32[4, 100], v1: f32[4, 20000]):
          v2: f32[4] = launch:  # on a GPU, its users need other threads than it does
              for i in range(4):
                  r0 = -inf
                  for j in range(100):
                      r0 = maximum(r0, v0[100 * i + j])
                  v2[i] = r0
          v3: f32[4, 20000] = launch:  # it is a result, or a step outside kernels reads it
              for i in range(4):
                  for j in range(20000):
                      v3[20000 * i + j] = v1[20000 * i + j] * v2[i]
          return v3
    """
    return map_steps(plan, lambda steps, _: [x for step in steps for x in _split(step, costs)])


def _split(step: PlanStep, costs: GpuCostModel) -> list[PlanStep]:
    if not isinstance(step, Launch):
        return [step]
    parts = spread_scatter(step) or _with_reduction_apart(step, costs)
    if parts is None:
        return [step]
    return [arranged for part in parts for arranged in _split(part, costs)]


def _is_better_apart(reduce: Reduce, kernel: Kernel) -> bool:
    """Whether many teams would each repeat a reduction, or it would leave too few for the rest."""
    teams, everything = most_trips(grid_loops(kernel)), most_trips(kernel.loops)
    repeated = (teams - most_trips(reduce.variables)) * most_trips(reduce.loops)
    is_starved = teams < _ENOUGH_TEAMS and everything // teams > _LONGEST_LONE_ROW
    return is_starved or repeated > max(everything, _LAUNCH_TRIPS)


def _loops_to_spread(reduce: Reduce) -> Loops:
    """The first loops of a long reduction with few results, which other teams could share."""
    loops = reduce.loops
    if reduce.combiner.identity is None or most_trips(loops) <= _LONGEST_LONE_ROW // 4:
        return ()
    counts = [n for n in range(len(loops)) if most_trips(loops[n:]) >= 2 * THREADS]
    enough = (
        n for n in counts if most_trips(reduce.variables) * most_trips(loops[:n]) >= _MANY_TEAMS
    )
    return loops[: next(enough, counts[-1])]


def _with_reduction_apart(launch: Launch, costs: GpuCostModel) -> list[PlanStep] | None:
    """Two launches in place of one; None if it is fine as it is.

    A first launch stores a reduction's results, or partial ones that the second then folds.
    """
    if product := find_product(launch.kernel):
        return _in_parts(launch, product, best_parts(product.shape, costs))
    for reduce in outer_reductions(launch.kernel.stores):
        if (spread := _loops_to_spread(reduce)) or _is_better_apart(reduce, launch.kernel):
            return _in_two(launch, reduce, spread)
    return None


def _in_parts(launch: Launch, product: Product, parts: int) -> list[PlanStep] | None:
    """Two launches for a product whose sum is cut into parts; None for one part.

    To the matrix kernel, the parts of a sum are one more batch.
    """
    reduce, depth = product.reduce, product.shape.depth
    if parts == 1:
        return None
    loops, (part, term) = loops_over([parts, depth // parts], launch.kernel.loops + reduce.loops)
    places = delinearise(part * (depth // parts) + term, [v.extent for v in reduce.loops])
    inputs = substitute(reduce.inputs, dict(zip(reduce.loops, places, strict=True)))
    cut = reduce.over(loops, inputs + reduce.initial)
    kernel = with_nodes_replaced(launch.kernel, lambda node: cut if node is reduce else node)
    return _in_two(replace(launch, kernel=kernel), cut, loops[:1])


def _in_two(launch: Launch, reduce: Reduce, spread: Loops) -> list[PlanStep]:
    """A launch that stores the reduction for each trip of `spread`, and one that uses that."""
    loops = (*spread, *[v for v in launch.kernel.loops if v in reduce.variables])
    early, identity = reduce, reduce.combiner.identity
    if spread and identity is not None:
        early = reduce.over(reduce.loops[len(spread) :], (*reduce.inputs, identity))
    results = {len(launch.buffers) + n: Reduced(early, n) for n in range(len(reduce.inputs))}
    kept = tuple([Value(TensorType((trips(loops),), x.element)) for x in results.values()])
    stores = tuple([write(number, position_in(loops), x) for number, x in results.items()])
    # Buffers keep their numbers, but the first launch must not seem to read the second's results.
    inputs = [kept[0] if x in launch.makes else x for x in launch.buffers]
    reasons = ("on a GPU, its users need other threads than it does",) * len(kept)
    first = Launch(simplify_loops(Kernel(loops, stores)), (*inputs, *kept), kept, (), reasons)

    found: Sequence[Node] = [
        Load(x.element, n, position_in(loops), TRUE) for n, x in results.items()
    ]
    if spread:
        found = [Reduced(Reduce(spread, tuple(found), reduce.initial, reduce.combiner, False), 0)]
    replaced: dict[Node, Node] = {Reduced(reduce, n): x for n, x in enumerate(found)}
    rest = with_nodes_replaced(launch.kernel, lambda node: replaced.get(node, node))
    return [first, replace(launch, kernel=simplify_loops(rest), buffers=launch.buffers + kept)]
