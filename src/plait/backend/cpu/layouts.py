"""Rearranges the inputs that a kernel reads many times. What a loop reads is copied before it."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import TypeGuard

from plait.backend.costs import CpuCostModel
from plait.backend.cpu.schedule import schedule_nest
from plait.backend.cpu.sides import Sides, is_consecutive, sides_of
from plait.backend.cpu.streams import LONG_STRIDE_BYTES
from plait.backend.cpu.tiling import FEWEST_PACKED_ROWS, tile_of
from plait.backend.kernel.analysis import distance, slope, varying
from plait.backend.kernel.cones import most_elements
from plait.backend.kernel.loops import (
    as_stores,
    most_trips,
    simplify_loops,
    with_nodes_replaced,
)
from plait.backend.kernel.nodes import (
    TRUE,
    Kernel,
    Load,
    Loops,
    Node,
    Reduce,
    loops_over,
    substitute,
    write,
)
from plait.backend.kernel.plan import BindLength, Control, Launch, LayoutCopy, Plan, PlanStep, reads
from plait.dialects import stablehlo as hlo
from plait.index import Index, linearise
from plait.index.extents import is_multiple
from plait.ir import TensorType, Value

_FEWEST_COLUMNS = 192  # With fewer, a left factor is read too few times for a copy to pay.
_LEAST_LEFT_BYTES = 128 << 10  # A smaller one stays in the second cache, in whatever order.
_LEAST_REUSE = 16  # Reads of each element. With fewer, no copy is even tried.
# A copy must make its kernel so many times quicker, since estimates are rough, and must save the
# price of so many more kernels, since finding it and compiling it take long.
_LEAST_GAIN, _LEAST_SAVED_KERNELS = 1.5, 8


def choose_layouts(plan: Plan, costs: CpuCostModel) -> Plan:
    """Copy each much-read input into the order in which its kernel reads it best.

    Here the centres can fill the lanes once they are transposed, so no lanes need be folded.

    >>> from plait.report.examples import show_pass
    >>> def distances(points, centres):
    ...     return abs(points[:, None] - centres).max(axis=2)
    >>> show_pass("choose-layouts", distances, (900, 35), (64, 35))
    before:
      plan(v0: f32[900, 35], v1: f32[64, 35]):
          v2: f32[900, 64] = launch:  # it is a result, or a step outside kernels reads it
              for i in range(900):
                  for j in range(64):
                      r0 = -inf
                      for k in range(35):
                          r0 = maximum(r0, abs(v0[35 * i + k] - v1[35 * j + k]))
                      v2[64 * i + j] = r0
          return v2
    after:
      plan(v0: f32[900, 35], v1: f32[64, 35]):
          v2: f32[35, 64] = copy:  # a kernel reads it many times in this order
              for i in range(35):
                  for j in range(64):
                      v2[64 * i + j] = v1[35 * j + i]
          v3: f32[900, 64] = launch:  # it is a result, or a step outside kernels reads it
              for i in range(900):
                  for j in range(64):
                      r0 = -inf
                      for k in range(35):
                          r0 = maximum(r0, abs(v0[35 * i + k] - v2[64 * k + j]))
                      v3[64 * i + j] = r0
          return v3
    """
    return _with_layouts(plan, costs, is_repeated=False)


def _with_layouts(plan: Plan, costs: CpuCostModel, is_repeated: bool) -> Plan:
    fixed = plan.captures if is_repeated else ()
    steps: list[PlanStep] = []
    for step in plan.steps:
        if isinstance(step, Control):
            steps += _with_copies_hoisted(step, costs)
        elif isinstance(step, Launch):
            steps += _with_copies(step, costs, fixed)
        else:
            steps.append(step)
    return replace(plan, steps=tuple(steps))


def _with_copies_hoisted(control: Control, costs: CpuCostModel) -> list[PlanStep]:
    """The step, after the copies that it would otherwise make on every trip of its loop."""
    is_loop = control.op.kind is hlo.WHILE
    before: list[Launch] = []
    plans = []
    for plan in [_with_layouts(plan, costs, is_loop) for plan in control.plans]:
        launches = [step for step in plan.steps if is_loop and isinstance(step, LayoutCopy)]
        own_lengths = {step.length for step in plan.steps if isinstance(step, BindLength)}
        copies = [x for x in launches if {*reads(x)} <= {*plan.captures}]
        copies = [x for x in copies if own_lengths.isdisjoint(x.kernel.needed_lengths())]
        steps = tuple([step for step in plan.steps if step not in copies])
        plans.append(Plan(plan.region, steps, (*plan.captures, *(x.makes[0] for x in copies))))
        before += copies
    return [*before, replace(control, plans=tuple(plans))]


def _with_copies(launch: Launch, costs: CpuCostModel, fixed: Collection[Value]) -> list[Launch]:
    """The launch, after those that rearrange its inputs. A loop does not change `fixed` ones."""
    if not any(isinstance(node, Reduce) for node in launch.kernel.nodes()):
        return [launch]
    simple = replace(launch, kernel=simplify_loops(launch.kernel))
    if sides := sides_of(simple.kernel, costs):
        copied = _right_in_panels(simple, sides, costs, fixed) or _left_in_rows(simple, sides)
    else:
        copied = _transposed_for_lanes(simple, costs)
    return copied or [launch]


def _left_in_rows(launch: Launch, sides: Sides) -> list[Launch]:
    """A copy of a product's left factor in the order of its sum, and the product; or nothing.

    The inner loop steps along the sum. If each step is a new cache line, it waits for each.
    """
    kernel, left = launch.kernel, sides.left
    if not isinstance(left, Load) or left.address.lookups:
        return []
    loops = tuple([v for v in kernel.loops + sides.product.loops if v in left.variables])
    stride, itemsize = slope(left.address, sides.product.loops[-1]), left.element.dtype.itemsize
    if (
        (stride is not None and distance(stride) * itemsize < LONG_STRIDE_BYTES)
        or most_trips([v for v in kernel.loops if v not in loops]) < _FEWEST_COLUMNS
        or most_trips(loops) * itemsize < _LEAST_LEFT_BYTES
        or _would_grow(launch, left)
    ):
        return []
    return _copied(launch, left, loops, "a matrix product reads it in this order")


def _right_in_panels(
    launch: Launch, sides: Sides, costs: CpuCostModel, fixed: Collection[Value]
) -> list[Launch]:
    """A copy of a product's weights in panels, and the product; or nothing.

    It is made for a product in a loop, whose kernel would otherwise pack them on every trip.
    """
    kernel, right = launch.kernel, sides.right
    if (
        not _is_plain(right)
        or len(sides.columns) != 1
        or most_trips(sides.rows) < FEWEST_PACKED_ROWS
    ):
        return []
    (column,), summed = sides.columns, sides.product.loops
    width = tile_of(sides, costs)[1]
    width = width if is_multiple(column.extent, width) else column.extent
    is_in_order = width == column.extent and is_consecutive(right, column)
    if launch.value_of(right.buffer) not in fixed or is_in_order or _would_grow(launch, right):
        return []
    halves, (panel, inner) = loops_over([column.extent // width, width], kernel.loops + summed)
    factor, *stores = substitute([right, *kernel.stores], {column: panel * width + inner})
    assert isinstance(factor, Load)
    place = kernel.loops.index(column)
    loops = kernel.loops[:place] + halves + kernel.loops[place + 1 :]
    order = [v for v in (*loops, *summed) if v in factor.variables and v is not halves[-1]]
    split = replace(launch, kernel=Kernel(loops, as_stores(stores)))
    return _copied(split, factor, (*order, halves[-1]), "a product in a loop reads it in panels")


def _transposed_for_lanes(launch: Launch, costs: CpuCostModel) -> list[Launch]:
    """A transposed copy of a much-read input, and its reader; or nothing if that is no quicker."""
    best: list[Launch] = []
    least = 0.0
    for load, loops in _reused_across_rows(launch):
        least = least or schedule_nest(launch.kernel, costs).cycles / _LEAST_GAIN
        option = _copied(launch, load, loops, "a kernel reads it many times in this order")
        copying = most_trips(loops) * costs.gather_lane + _LEAST_SAVED_KERNELS * costs.extra_kernel
        cycles = schedule_nest(option[-1].kernel, costs).cycles + copying
        if cycles < least:
            best, least = option, cycles
    return best


def _reused_across_rows(launch: Launch) -> Iterator[tuple[Load, Loops]]:
    """The loads that reductions repeat but cannot vectorise, each with a better order of loops."""
    kernel = launch.kernel
    for reduce in [node for node in kernel.nodes() if isinstance(node, Reduce)]:
        if not kernel.loops or kernel.loops[-1] in reduce.loops:
            continue
        last, inside = kernel.loops[-1], list(varying(reduce.inputs, kernel.loops[-1]))
        around = [x.loops for x in inside if isinstance(x, Reduce)]
        loops = tuple(dict.fromkeys(sum(around, kernel.loops[:-1] + reduce.loops)))
        for load in inside:
            if not _is_plain(load) or not load.variables <= {*loops, last}:
                continue
            own = tuple([v for v in loops if v in load.variables])
            is_reused = most_trips(loops) >= _LEAST_REUSE * most_trips(own)
            if is_reused and not is_consecutive(load, last) and not _would_grow(launch, load):
                yield load, (*own, last)


def _is_plain(node: Node) -> TypeGuard[Load]:
    return isinstance(node, Load) and node.guard is TRUE and not node.address.lookups


def _would_grow(launch: Launch, load: Load) -> bool:
    """Whether a copy would repeat elements, as one of a convolution's windows would."""
    return most_trips(load.variables) > most_elements(launch.value_of(load.buffer))


def _copied(launch: Launch, load: Load, loops: Loops, reason: str) -> list[Launch]:
    """A launch that copies what the load reads in the order of `loops`, and one that uses that."""
    copy = Value(TensorType(tuple([v.extent for v in loops]), load.element))
    address = linearise([Index.of(v) for v in loops], copy.shape)
    copier = Kernel(loops, (write(0, address, Load(load.element, 1, load.address, load.guard)),))
    in_copy = Load(load.element, len(launch.buffers), address, TRUE)
    kernel = with_nodes_replaced(launch.kernel, lambda node: in_copy if node is load else node)
    return [
        LayoutCopy(copier, (copy, launch.value_of(load.buffer)), (copy,), (), (reason,)),
        replace(launch, kernel=kernel, buffers=(*launch.buffers, copy)),
    ]
