"""Gives each value of a plan a buffer, reusing one in place wherever its old value is done with.

A block may overwrite only the buffers that it *owns*. A function owns its donated arguments and its
temporaries. A loop's body owns the loop's state. Each arm of a branch owns the buffers that die in
the branch, so an update is in place however deep it lies:

    for i in range(n):                           for i in range(n):
        a = a.at[i].set(0) if p else a    =>         if p: a[i] = 0
"""

from __future__ import annotations

import itertools
import math
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from plait.backend.control.instructions import (
    Block,
    Branch,
    Buffer,
    Copy,
    Instruction,
    KernelCall,
    LibraryCall,
    Swap,
    WhileLoop,
)
from plait.backend.kernel.nodes import LengthBuffers, Load, Reduce
from plait.backend.kernel.plan import (
    Alias,
    Allocate,
    BindLength,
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
from plait.index.extents import Length, lengths_in
from plait.ir import Op, Value
from plait.ir.liveness import last_uses
from plait.opt.tensor.loops import trip_count


def assign_buffers(
    plan: Plan, donated: frozenset[int], scratch_bytes: Callable[[Op], int] = lambda op: 0
) -> tuple[Block, list[Buffer]]:
    """A function's instructions, and a buffer of its own for each result."""
    arguments = [Buffer(x.tensor.nbytes, n) for n, x in enumerate(plan.region.arguments)]
    block = _Assigner(
        plan, {}, arguments, [arguments[n] for n in donated], False, scratch_bytes, {}
    )
    block.own_results(may_be_swapped=False)
    return tuple(block.instructions), block.results


class _Assigner:
    """Makes the instructions of one region. Its time is the position of a step in the plan."""

    def __init__(
        self,
        plan: Plan,
        outer: Mapping[Value, Buffer],
        arguments: Sequence[Buffer],
        owned: Iterable[Buffer],
        is_in_loop: bool,
        scratch_bytes: Callable[[Op], int],
        lengths: Mapping[Length, Buffer],
    ) -> None:
        self.lengths = dict(lengths)  # The buffer of each run-time length that is bound so far.
        self.is_in_loop, self.scratch_bytes = is_in_loop, scratch_bytes
        self.instructions: list[Instruction] = []
        self.buffers: dict[Value, Buffer] = {}
        self.last_read = last_uses([reads(step) for step in plan.steps], plan.region.results)
        self.busy_until = dict.fromkeys(owned, -1)  # It has every buffer that this block owns.
        self.made_at: dict[Buffer, int] = {}  # Of those that it made itself.
        for value in plan.captures:
            self._bind(value, outer[value])
        for value, buffer in zip(plan.region.arguments, arguments, strict=True):
            self._bind(value, buffer)
        for self.time, step in enumerate(plan.steps):
            self._step(step)
        self.time = len(plan.steps)
        self.results = [self.buffers[value] for value in plan.region.results]

    def own_results(self, may_be_swapped: bool = True) -> None:
        """Puts the results in distinct buffers that this block owns, by copying where need be."""
        found: dict[Buffer, None] = {}
        for buffer in self.results:
            fits = buffer in self.busy_until and (may_be_swapped or not buffer.root.is_swapped)
            found[buffer if fits and buffer not in found else self._copy(buffer)] = None
        self.results = list(found)

    def move_results(self, homes: Sequence[Buffer]) -> None:
        """Has an arm leave its results, which it owns, in the buffers that all arms agree on."""
        for n, (home, place) in enumerate(zip(homes, self.results, strict=True)):
            was_idle = self.busy_until.get(home, -1) < self.made_at.get(place, -1)
            if was_idle and (home.argument is None or not place.root.is_swapped):
                place.merge_into(home)
                self.results[n] = home
        if self.is_in_loop:
            self.instructions += _swaps(homes, self.results)
            return
        # Outside loops, a home may be an argument or a result, whose memory cannot be traded.
        moves = [pair for pair in zip(homes, self.results, strict=True) if pair[0] is not pair[1]]
        overwritten = {home for home, _ in moves}
        moves = [(home, self._copy(x) if x in overwritten else x) for home, x in moves]
        self.instructions += itertools.starmap(self._copying, moves)

    def _inner(
        self, plan: Plan, arguments: Sequence[Buffer], owned: Iterable[Buffer], is_in_loop: bool
    ) -> _Assigner:
        return _Assigner(
            plan, self.buffers, arguments, owned, is_in_loop, self.scratch_bytes, self.lengths
        )

    def _bind(self, value: Value, buffer: Buffer) -> None:
        self.buffers[value] = buffer
        if buffer in self.busy_until:
            self.busy_until[buffer] = max(self.busy_until[buffer], self.last_read.get(value, -1))

    def _fresh(self, nbytes: int) -> Buffer:
        buffer = Buffer(nbytes)
        self.busy_until[buffer], self.made_at[buffer] = -1, self.time
        return buffer

    def _allocate(self, values: Iterable[Value]) -> None:
        for value in values:
            self._bind(value, self._fresh(value.tensor.nbytes))

    def _copy(self, source: Buffer) -> Buffer:
        copy = self._fresh(source.nbytes)
        self.instructions.append(self._copying(copy, source))
        return copy

    def _copying(self, target: Buffer, source: Buffer) -> Copy:
        buffers, lengths = self._with_lengths((target, source), lengths_in(target.nbytes))
        return Copy(buffers=buffers, lengths=lengths)

    def _with_lengths(
        self, buffers: tuple[Buffer, ...], needed: Iterable[Length]
    ) -> tuple[tuple[Buffer, ...], LengthBuffers]:
        """An instruction's buffers followed by those of the lengths, and where each length is."""
        lengths = sorted(needed, key=lambda length: length.order)
        places = tuple(zip(lengths, itertools.count(len(buffers))))
        return (*buffers, *[self.lengths[length] for length in lengths]), places

    def _is_done(self, buffer: Buffer) -> bool:
        """Whether this block owns the buffer, and nothing after this step needs its contents."""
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
            case BindLength():
                buffer = self.lengths[step.length] = self.buffers[step.value]
                if buffer in self.busy_until:  # Any later step may need it.
                    self.busy_until[buffer] = sys.maxsize
            case Literal():
                buffer = self.buffers[step.op.result] = Buffer(step.op.result.tensor.nbytes)
                buffer.constant = np.ascontiguousarray(step.op["value"].array)
            case Library():
                self._library(step)
            case Control():
                (self._loop if step.op.kind is hlo.WHILE else self._branch)(step)

    def _library(self, step: Library) -> None:
        self._allocate(step.outputs)
        scratch = (Buffer(nbytes),) if (nbytes := self.scratch_bytes(step.op)) else ()
        buffers = self._of(step.inputs + step.outputs) + scratch
        self.instructions.append(LibraryCall(step, buffers=buffers))

    def _launch(self, launch: Launch) -> None:
        taken: set[Buffer] = set()
        for value in launch.makes:
            buffer = next((b for b in self._overwritable(launch, value) if b not in taken), None)
            buffer = buffer or self._fresh(value.tensor.nbytes)
            taken.add(buffer)
            self._bind(value, buffer)
        needed = launch.kernel.needed_lengths() if self.lengths else ()
        buffers, lengths = self._with_lengths(self._of(launch.buffers), needed)
        self.instructions.append(KernelCall(launch.kernel, buffers=buffers, lengths=lengths))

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
        carried = [Buffer(value.tensor.nbytes) for value in step.outputs]
        test = self._inner(step.plans[0], carried, (), True)
        body = self._inner(step.plans[1], carried, carried, True)
        body.own_results()
        body.instructions += _swaps(carried, body.results)

        unavailable = {self.buffers[value] for plan in step.plans for value in plan.captures}
        for value, slot, first in zip(step.outputs, carried, self._of(step.operands), strict=True):
            # An argument's memory cannot be traded for a temporary's, since it outlives the call.
            fits = first not in unavailable and (first.argument is None or not slot.root.is_swapped)
            home = first if fits and self._is_done(first) else self._copy(first)
            unavailable.add(home)
            slot.merge_into(home)
            self._bind(value, home)

        is_pure = not any(op.has_effects() for op in step.op.regions[0].ops)
        blocks = tuple(test.instructions), tuple(body.instructions)
        trips = trip_count(step.op) if is_pure else None
        self.instructions.append(WhileLoop(*blocks, trips, buffers=tuple(test.results)))

    def _branch(self, step: Control) -> None:
        captured = [self.buffers[value] for plan in step.plans for value in plan.captures]
        dying = dict.fromkeys(filter(self._is_done, captured))
        arms = [self._inner(plan, (), dying, self.is_in_loop) for plan in step.plans]
        for arm in arms:
            arm.own_results()

        # A result's home is the dying buffer in which the most arms leave it, or else a new one.
        for n, value in enumerate(step.outputs):
            places = Counter(arm.results[n] for arm in arms if arm.results[n] in dying)
            home = places.most_common(1)[0][0] if places else self._fresh(value.tensor.nbytes)
            dying.pop(home, None)
            self._bind(value, home)
        for arm in arms:
            arm.move_results(self._of(step.outputs))

        blocks = [tuple(arm.instructions) for arm in arms]
        by_number = reversed(blocks) if step.op.kind is hlo.IF else blocks
        self.instructions.append(Branch(tuple(by_number), buffers=self._of(step.operands)))


def _swaps(homes: Sequence[Buffer], results: Sequence[Buffer]) -> list[Swap]:
    """The swaps after which each of the `homes` holds its result."""
    places, swaps = list(results), []
    wanted_by = {place: n for n, place in enumerate(places)}
    for n, slot in enumerate(homes):
        if (place := places[n]) is not slot:
            swaps.append(Swap(buffers=(slot, place)))
            slot.root.is_swapped = place.root.is_swapped = True
            if (other := wanted_by.pop(slot, None)) is not None:
                places[other], wanted_by[place] = place, other
            else:
                del wanted_by[place]
    return swaps
