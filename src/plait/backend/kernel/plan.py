"""What fusion gives: the steps that compute a region, in order, on tensors in memory."""

from __future__ import annotations

from plait.backend.kernel.nodes import BufferId, Kernel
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
class Literal:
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


PlanStep = Launch | Allocate | Alias | Inherit | Literal | Library | Control


@record
class Plan:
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
        case Library():
            return step.inputs
        case Control():
            return step.operands + tuple([v for plan in step.plans for v in plan.captures])
    return ()
