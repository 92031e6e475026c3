"""The kernels that the CPU back end makes of one device's program."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from plait.backend.kernel.loops import trips
from plait.backend.kernel.nodes import Apply, BufferId, Effect, Kernel, Load, Node, Reduce, Store
from plait.backend.kernel.plan import Control, Launch, Library, Plan, reads
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.device_groups import communicates
from plait.distributed.spmd.memory import bytes_of
from plait.ir import Module, Op, Value
from plait.opt.tensor.loops import trip_count
from plait.report import schema
from plait.report.communication import runs_inside
from plait.report.places import Places, op_name

_NOT_ARITHMETIC = (hlo.SELECT, hlo.CONVERT, hlo.BITCAST_CONVERT, hlo.REAL, hlo.IMAG, hlo.COMPLEX)
_LIBRARY_REASON = "NumPy, SciPy or a custom call computes it, outside any kernel"


class Work(NamedTuple):
    """A kernel or a library call, in the module that was planned."""

    step: Launch | Library
    module: Module
    loops: tuple[Op, ...]


def work_in(plan: Plan, module: Module, loops: tuple[Op, ...] = ()) -> Iterator[Work]:
    """The plan's kernels and library calls. Collectives have a table of their own."""
    for step in plan.steps:
        if isinstance(step, Control):
            inner = (*loops, step.op) if step.op.kind is hlo.WHILE else loops
            for nested in step.plans:
                yield from work_in(nested, module, inner)
        elif isinstance(step, Launch) or (isinstance(step, Library) and not communicates(step.op)):
            yield Work(step, module, loops)


def kernel_record(work: Work, program: int, calls: int, places: Places) -> schema.Kernel:
    step = work.step
    if isinstance(step, Launch):
        ops, reasons = step.ops, list(dict.fromkeys(step.reasons))
        nbytes, flops = _bytes_moved(step), sum(map(_flops, step.kernel.nodes()))
    else:
        ops, reasons = (step.op,), [_LIBRARY_REASON]
        nbytes, flops = sum(bytes_of(v.type) for v in (*reads(step), *step.outputs)), 0
    return {
        "program": program,
        "is_library": isinstance(step, Library),
        "ops": [named_op(op, places) for op in ops],
        "writes": [str(value.type) for value in _written(step)],
        "reasons": reasons,
        "bytes": nbytes,
        "flops": flops,
        "runs": runs_inside(list(map(trip_count, work.loops)), calls),
        "time": None,
    }


def named_op(op: Op, places: Places) -> schema.NamedOp:
    name = op.results[0].name if op.results else ""
    return {"op": op_name(op), "name": name, "place": places.of(op)}


def _written(step: Launch | Library) -> list[Value]:
    if isinstance(step, Library):
        return list(step.outputs)
    return [step.buffers[n] for n in _elements_written(step.kernel) if isinstance(n, int)]


def _bytes_moved(launch: Launch) -> int:
    """The least traffic: no element is read or written twice, and scratch stays in the cache."""
    total = 0
    for touched in _elements_read(launch.kernel), _elements_written(launch.kernel):
        for number, count in touched.items():
            if isinstance(number, int):
                type = launch.buffers[number].tensor
                total += min(count, type.size) * type.element.dtype.itemsize
    return total


def _elements_read(kernel: Kernel) -> Counter[BufferId]:
    counts: Counter[BufferId] = Counter()
    for node in kernel.nodes():
        if isinstance(node, Load):
            counts[node.buffer] += trips(node.address.variables)
        elif isinstance(node, Store) and node.effect is Effect.COMBINE:
            counts.update(dict.fromkeys(node.buffers, trips(node.address.variables)))
    return counts


def _elements_written(kernel: Kernel) -> Counter[BufferId]:
    counts: Counter[BufferId] = Counter()
    for store in kernel.stores:
        counts.update(dict.fromkeys(store.buffers, trips(store.address.variables)))
    return counts


def _flops(node: Node) -> int:
    """A node is computed once for each value of the variables that it depends on."""
    if not node.element.is_inexact:
        return 0
    if isinstance(node, Reduce):
        return trips(node.variables) * trips(node.loops)
    if isinstance(node, Apply) and node.kind not in _NOT_ARITHMETIC:
        return trips(node.variables)
    is_combining = isinstance(node, Store) and node.effect is Effect.COMBINE
    return trips(node.variables) if is_combining else 0
