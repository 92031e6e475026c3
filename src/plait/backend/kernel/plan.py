"""What fusion gives: the steps that compute a region, in order, on tensors in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from plait.backend.kernel.nodes import BufferId, Kernel
from plait.index.extents import Length
from plait.ir import Op, Region, Value
from plait.records import record


@record
class Launch:
    """Runs a kernel, whose buffer number n is `buffers[n]`."""

    kernel: Kernel
    buffers: tuple[Value, ...]
    makes: tuple[Value, ...]  # The buffers that it fills from nothing.
    ops: tuple[Op, ...]  # What it fuses.
    reasons: tuple[str, ...]  # Why each value that it writes is in memory.

    def value_of(self, buffer: BufferId) -> Value:
        """The value that a load or a store of the kernel touches. A ring holds none."""
        assert isinstance(buffer, int)
        return self.buffers[buffer]


@record
class LayoutCopy(Launch):
    """A launch that only copies a value into the order in which a later one reads it best."""


@record
class Allocate:
    """Gives a value memory, which later launches fill."""

    value: Value


@record
class Alias:
    """`value` is `source`'s memory under another shape."""

    value: Value
    source: Value


@record
class Inherit:
    """`value` starts as `source`, and is then updated. It takes the memory if `source` is done."""

    value: Value
    source: Value


@record
class BindLength:
    """From here to the end of the region, kernels find a run-time length in the scalar `value`."""

    length: Length
    value: Value


@record
class Literal:
    """Gives a constant memory that holds it."""

    op: Op


@record
class Library:
    """A collective, or an op that NumPy, SciPy or a user's function computes.

    Its values are the op's own, until `replicate` puts those of particular devices in their place.
    """

    op: Op
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]

    @staticmethod
    def of(op: Op) -> Library:
        return Library(op, op.inputs(), op.results)


@record
class Control:
    """A `while`, an `if` or a `case`, with a plan for each of its regions."""

    op: Op
    plans: tuple[Plan, ...]
    operands: tuple[Value, ...]  # As with `Library`, these two need not be the op's own.
    outputs: tuple[Value, ...]


PlanStep = Launch | Allocate | Alias | Inherit | BindLength | Literal | Library | Control


@record
class Plan:
    """The steps that compute one region."""

    region: Region
    steps: tuple[PlanStep, ...]
    captures: tuple[Value, ...]  # What it reads from the memory of the regions around it.


def reads(step: PlanStep) -> tuple[Value, ...]:
    """The values whose memory must exist for the step to run."""
    match step:
        case Launch():
            return tuple([value for value in step.buffers if value not in step.makes])
        case Alias() | Inherit():
            return (step.source,)
        case BindLength():
            return (step.value,)
        case Library():
            return step.inputs
        case Control():
            return step.operands + tuple([v for plan in step.plans for v in plan.captures])
    return ()


def makes(step: PlanStep) -> tuple[Value, ...]:
    """The values that have memory from this step on."""
    match step:
        case Launch():
            return step.makes
        case Allocate() | Alias() | Inherit():
            return (step.value,)
        case Library() | Control():
            return step.outputs
        case Literal():
            return step.op.results
    return ()


def launches_in(plan: Plan) -> Iterator[Launch]:
    """The plan's launches in order, with those of its loops and branches."""
    for step in plan.steps:
        if isinstance(step, Launch):
            yield step
        elif isinstance(step, Control):
            for inner in step.plans:
                yield from launches_in(inner)


def map_steps(
    plan: Plan, change: Callable[[Sequence[PlanStep], Sequence[Value]], Iterable[PlanStep]]
) -> Plan:
    """The plan with `change(steps, results)` for its steps, and so for each plan inside it."""
    steps = [
        replace(step, plans=tuple([map_steps(inner, change) for inner in step.plans]))
        if isinstance(step, Control)
        else step
        for step in plan.steps
    ]
    return replace(plan, steps=tuple(change(steps, plan.region.results)))
