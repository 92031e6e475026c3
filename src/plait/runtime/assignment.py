"""Gives each value of a plan a buffer, reusing one in place wherever its old value is done with."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from plait.backend.kernel.nodes import Load, Reduce
from plait.backend.kernel.plan import (
    Alias,
    Allocate,
    Control,
    Inherit,
    Launch,
    Library,
    Literal,
    Plan,
    PlanStep,
    reads,
)
from plait.dialects import stablehlo as hlo
from plait.ir import Value
from plait.runtime.instructions import (
    Buffer,
    Call,
    Copy,
    Instruction,
    Jump,
    Label,
    Run,
    Swap,
    Switch,
)


def assign_buffers(plan: Plan, donated: frozenset[int]) -> tuple[list[Instruction], list[Buffer]]:
    """A function's instructions, and a buffer of its own for each result."""
    arguments = [Buffer(x.tensor.nbytes, n) for n, x in enumerate(plan.region.arguments)]
    block = _Block(plan, {}, arguments, [arguments[n] for n in donated])
    results = block.own_results(may_be_swapped=False)
    return block.instructions, results


class _Block:
    """The instructions of one region. It may overwrite only the buffers that it owns."""

    def __init__(
        self,
        plan: Plan,
        outer: Mapping[Value, Buffer],
        arguments: Sequence[Buffer] = (),
        owned: Iterable[Buffer] = (),
    ) -> None:
        self.instructions: list[Instruction] = []
        self.buffers = {value: outer[value] for value in plan.captures}
        self.last_read: dict[Value, float] = {
            value: time for time, step in enumerate(plan.steps) for value in reads(step)
        } | dict.fromkeys(plan.region.results, math.inf)
        self.busy_until: dict[Buffer, float] = dict.fromkeys(owned, -1)  # Of the owned ones.
        for value, buffer in zip(plan.region.arguments, arguments, strict=True):
            self._bind(value, buffer)
        for self.time, step in enumerate(plan.steps):
            self._step(step)
        self.results = [self.buffers[value] for value in plan.region.results]

    def own_results(self, may_be_swapped: bool = True) -> list[Buffer]:
        """The results in distinct buffers that this block owns, by copying where need be."""
        found: dict[Buffer, None] = {}
        for buffer in self.results:
            fits = buffer in self.busy_until and (may_be_swapped or not buffer.root.is_swapped)
            found[buffer if fits and buffer not in found else self._copy(buffer)] = None
        return list(found)

    def _bind(self, value: Value, buffer: Buffer) -> None:
        self.buffers[value] = buffer
        if buffer in self.busy_until:
            self.busy_until[buffer] = max(self.busy_until[buffer], self.last_read.get(value, -1))

    def _fresh(self, nbytes: int) -> Buffer:
        buffer = Buffer(nbytes)
        self.busy_until[buffer] = -1
        return buffer

    def _allocate(self, values: Iterable[Value]) -> None:
        for value in values:
            self._bind(value, self._fresh(value.tensor.nbytes))

    def _copy(self, source: Buffer) -> Buffer:
        copy = self._fresh(source.nbytes)
        self.instructions.append(Copy(buffers=(copy, source)))
        return copy

    def _is_done(self, buffer: Buffer) -> bool:
        """Whether nothing after this step needs the buffer's contents."""
        return self.busy_until.get(buffer, math.inf) <= self.time

    def _of(self, values: Iterable[Value]) -> tuple[Buffer, ...]:
        return tuple([self.buffers[value] for value in values])

    def _step(self, step: PlanStep) -> None:
        match step:
            case Launch():
                self._launch(step)
            case Allocate():
                self._allocate([step.value])
            case Alias():
                self._bind(step.value, self.buffers[step.source])
            case Inherit():
                source = self.buffers[step.source]
                self._bind(step.value, source if self._is_done(source) else self._copy(source))
            case Literal():
                buffer = self.buffers[step.op.result] = Buffer(step.op.result.tensor.nbytes)
                buffer.constant = np.ascontiguousarray(step.op["value"].array)
            case Library():
                self._allocate(step.op.results)
                buffers = self._of(step.op.inputs() + step.op.results)
                self.instructions.append(Call(step.op, buffers=buffers))
            case Control():
                (self._loop if step.op.kind is hlo.WHILE else self._branch)(step)

    def _launch(self, launch: Launch) -> None:
        taken: set[Buffer] = set()
        for value in launch.makes:
            buffer = next((b for b in self._overwritable(launch, value) if b not in taken), None)
            buffer = buffer or self._fresh(value.tensor.nbytes)
            taken.add(buffer)
            self._bind(value, buffer)
        self.instructions.append(Run(launch.kernel, buffers=self._of(launch.buffers)))

    def _overwritable(self, launch: Launch, output: Value) -> list[Buffer]:
        """The inputs that are done with, and that are read only where the output is written."""
        inputs = {n: self.buffers[x] for n, x in enumerate(launch.buffers) if x not in launch.makes}
        size = output.tensor.nbytes
        spare = {b: None for b in inputs.values() if b.nbytes == size and self._is_done(b)}
        (store,) = [s for s in launch.kernel.stores if launch.value_of(s.buffers[0]) is output]
        if (
            not spare
            or launch.kernel.stages
            or store.address.variables != frozenset(launch.kernel.loops)
        ):
            return []
        for node in launch.kernel.nodes():
            if isinstance(node, Reduce):
                return []
            if isinstance(node, Load) and node.buffer in inputs:
                same_size = node.element.dtype.itemsize == store.element.dtype.itemsize
                if node.address != store.address or not same_size:
                    spare.pop(inputs[node.buffer], None)
        return list(spare)

    def _loop(self, step: Control) -> None:
        carried = [Buffer(value.tensor.nbytes) for value in step.op.results]
        condition = _Block(step.plans[0], self.buffers, carried)
        body = _Block(step.plans[1], self.buffers, carried, owned=carried)
        swaps = _swaps(carried, body.own_results())

        unavailable = {self.buffers[value] for plan in step.plans for value in plan.captures}
        for value, slot, first in zip(
            step.op.results, carried, self._of(step.op.operands), strict=True
        ):
            # An argument's memory cannot be traded for a temporary's, since it outlives the call.
            fits = first not in unavailable and (first.argument is None or not slot.root.is_swapped)
            home = first if fits and self._is_done(first) else self._copy(first)
            unavailable.add(home)
            slot.merge_into(home)
            self._bind(value, home)

        test, trip, done = Label(), Label(), Label()
        decide = Switch((done, trip), buffers=tuple(condition.results))
        self.instructions += [test, *condition.instructions, decide]
        self.instructions += [trip, *body.instructions, *swaps, Jump(test), done]

    def _branch(self, step: Control) -> None:
        self._allocate(step.op.results)
        labels, done = [Label() for _ in step.plans], Label()
        targets = tuple(reversed(labels) if step.op.kind is hlo.IF else labels)
        self.instructions.append(Switch(targets, buffers=self._of(step.op.operands)))
        for label, plan in zip(labels, step.plans, strict=True):
            arm = _Block(plan, self.buffers)
            for result, buffer in zip(step.op.results, arm.own_results(), strict=True):
                buffer.merge_into(self.buffers[result])
            self.instructions += [label, *arm.instructions, Jump(done)]
        self.instructions.append(done)


def _swaps(carried: Sequence[Buffer], results: Sequence[Buffer]) -> list[Swap]:
    """Trade addresses until each carried buffer holds its result for the next trip."""
    places, swaps = list(results), []
    wanted_by = {place: n for n, place in enumerate(places)}
    for n, slot in enumerate(carried):
        if (place := places[n]) is not slot:
            swaps.append(Swap(buffers=(slot, place)))
            slot.root.is_swapped = place.root.is_swapped = True
            if (other := wanted_by.pop(slot, None)) is not None:
                places[other], wanted_by[place] = place, other
            else:
                del wanted_by[place]
    return swaps
