"""Fits a plan to a CPU's caches: stencils run in strips, and awkward factors are copied first."""

from __future__ import annotations

from dataclasses import replace

from plait.codegen.analysis import slope
from plait.codegen.cpu.streams import LONG_STRIDE_BYTES
from plait.codegen.cpu.strips import in_strips
from plait.codegen.cpu.tiling import sides_of
from plait.codegen.target import Target
from plait.index import Index, linearise
from plait.ir import TensorType, Value
from plait.kernel.loops import as_stores, simplify_loops, trips
from plait.kernel.nodes import TRUE, Kernel, Load, Rewriting, walk, write
from plait.kernel.plan import Control, Launch, Plan, Step

_FEWEST_COLUMNS = 192  # With fewer, the factor is read too few times for a copy to pay.
_LEAST_BYTES = 128 << 10


def fit_to_caches(plan: Plan, target: Target) -> Plan:
    steps: list[Step] = []
    for step in plan.steps:
        if isinstance(step, Control):
            step = replace(step, plans=tuple([fit_to_caches(p, target) for p in step.plans]))
        steps += _with_left_factor_copied(step, target) if isinstance(step, Launch) else [step]
    return replace(plan, steps=tuple(in_strips(steps, plan.region.results)))


def _with_left_factor_copied(launch: Launch, target: Target) -> list[Launch]:
    """The inner loop steps along the sum. If each step is a new cache line, it waits for each."""
    kernel = simplify_loops(launch.kernel)
    sides = sides_of(kernel, target)
    if sides is None or not isinstance(left := sides.left, Load) or left.address.lookups:
        return [launch]
    loops = tuple([v for v in kernel.loops + sides.product.loops if v in left.variables])
    source, itemsize = launch.buffers[left.buffer], left.element.dtype.itemsize
    stride = slope(left.address, sides.product.loops[-1])
    if (
        (stride is not None and abs(stride) * itemsize < LONG_STRIDE_BYTES)
        or trips([v for v in kernel.loops if v not in loops]) < _FEWEST_COLUMNS
        or not _LEAST_BYTES <= trips(loops) * itemsize <= source.tensor.nbytes
    ):
        return [launch]

    copy = Value(TensorType(tuple([v.extent for v in loops]), left.element))
    address = linearise([Index.of(v) for v in loops], copy.shape)
    copier = Kernel(loops, (write(0, address, Load(left.element, 1, left.address, left.guard)),))
    rewriting = Rewriting()
    for node in walk(kernel.stores):
        is_factor = node is left
        rewriting.done[node] = (
            Load(left.element, len(launch.buffers), address, TRUE)
            if is_factor
            else rewriting.rebuild(node)
        )
    product = kernel._replace(stores=as_stores(rewriting.done[store] for store in kernel.stores))
    return [
        Launch(copier, (copy, source), (copy,), (), ("a matrix product reads it in this order",)),
        replace(launch, kernel=product, buffers=(*launch.buffers, copy)),
    ]
