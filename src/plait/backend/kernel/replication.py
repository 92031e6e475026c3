"""Turns the plan of one device into the plan of all the devices that a process holds.

The devices take turns from one collective to the next, and a collective is one library call on
the tiles of all of them. With `w` the same on two devices and `x` split between them:

    p = launch(x, w)        p0 = launch(x0, w)
    g = all_reduce(p)  ->   p1 = launch(x1, w)
    v = launch(w, g)        g = all_reduce(p0, p1)
                            v = launch(w, g)

What follows is the ordinary path: one buffer plan, in which devices reuse each other's temporaries,
and one program, which runs the loops and branches. Fusion is over by now, so a device runs the
same kernels, and gets the same bits, however many others are in its process.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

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
    makes,
    reads,
)
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.device_groups import (
    AGREES_ON,
    DEVICE_COUNT,
    RANKS,
    Leaders,
    Replication,
    communicates,
    leaders_by,
    result_leaders,
)
from plait.ir import Op, Region, Value

# Gives a plan that does a collective's work among devices that are all in this process. Its
# arguments and results are the inputs and outputs that the collective's call would have.
CollectivePlanner = Callable[[Op, int], Plan]


def replicate(plan: Plan, devices: Replication, planner: CollectivePlanner | None = None) -> Plan:
    """The plan that does a device's work for each local device, and what they share only once.

    Each loop or branch that holds collectives must go the same way on all devices.
    """
    replicator = _Replicator(_Sharing(plan, devices).leaders, devices, planner)
    return replicator.plan(plan, devices.arguments, devices.results)


def _is_joint(step: PlanStep) -> bool:
    """Whether all the devices must take the step together."""
    return isinstance(step, Library | Control) and communicates(step.op)


def _written(step: PlanStep) -> Sequence[Value]:
    """The values that the step makes or changes."""
    if isinstance(step, Launch):
        return [step.value_of(n) for store in step.kernel.stores for n in store.buffers]
    return makes(step)


@functools.lru_cache(256)
def _common(*leaders: Leaders) -> Leaders:
    """The leaders of devices that agree on all of several values."""
    return leaders_by(zip(*leaders, strict=True))


class _Sharing:
    """Finds which devices hold the same value: those that hold the same inputs of its steps.

    It starts from the guess that all do. A loop's state, and a value that several steps fill, may
    turn out to differ only after they have been read, so it repeats until nothing changes.
    """

    def __init__(self, plan: Plan, devices: Replication) -> None:
        self.leaders = dict(zip(plan.region.arguments, devices.arguments, strict=True))
        self._devices, self._everyone = devices, (0,) * len(devices.local)
        before = None
        while before != self.leaders:
            before = self.leaders.copy()
            self._visit(plan)

    def _visit(self, plan: Plan) -> None:
        devices = self._devices
        for step in plan.steps:
            if not _is_joint(step):
                if isinstance(step, Library | Control) and step.op.has_effects():
                    self.leaders |= dict.fromkeys(_written(step), leaders_by(devices.local))
                self._flow(reads(step), _written(step))
            elif isinstance(step, Library):
                leaders = result_leaders(step.op, devices.device_count, devices.local)
                self.leaders |= dict.fromkeys(step.outputs, leaders)
            else:
                assert isinstance(step, Control)
                self._visit_control(step)

    def _visit_control(self, control: Control) -> None:
        regions = [plan.region for plan in control.plans]
        targets: Iterable[Sequence[Value]]
        if control.op.kind is hlo.WHILE:
            condition, body = regions
            sources = zip(control.operands, body.results, strict=True)
            targets = zip(control.outputs, condition.arguments, body.arguments, strict=True)
        else:
            sources = zip(*[arm.results for arm in regions], strict=True)
            targets = zip(control.outputs)
        flows = list(zip(sources, targets, strict=True))
        for flow in flows:
            self._flow(*flow)
        for plan in control.plans:
            self._visit(plan)
        for flow in flows:
            self._flow(*flow)

    def _flow(self, sources: Iterable[Value], targets: Sequence[Value]) -> None:
        """Devices hold the same targets only if they hold the same sources."""
        known = {self.leaders.get(value, self._everyone) for value in (*sources, *targets)}
        self.leaders |= dict.fromkeys(targets, _common(self._everyone, *known))


class _Copies(dict[Value, Value]):
    """What stands for each value in one copy of a plan. By default it is a new value."""

    def __init__(self, shared: Callable[[Value], Value | None] = lambda _: None) -> None:
        self._shared = shared

    def __missing__(self, value: Value) -> Value:
        return self.setdefault(value, self._shared(value) or Value(value.type, value.name))

    def of(self, values: Iterable[Value]) -> tuple[Value, ...]:
        return tuple([self[value] for value in values])

    def step(self, step: PlanStep) -> PlanStep:
        match step:
            case Launch():
                return replace(step, buffers=self.of(step.buffers), makes=self.of(step.makes))
            case Allocate():
                return Allocate(self[step.value])
            case Alias() | Inherit():
                return replace(step, value=self[step.value], source=self[step.source])
            case Library():
                return replace(step, inputs=self.of(step.inputs), outputs=self.of(step.outputs))
            case Literal():
                self[step.op.result] = step.op.result
                return step
            case BindLength():
                return replace(step, value=self[step.value])
        operands, plans = self.of(step.operands), tuple(map(self._plan, step.plans))
        return Control(step.op, plans, operands, self.of(step.outputs))

    def _plan(self, plan: Plan) -> Plan:
        steps = tuple(map(self.step, plan.steps))
        region = Region(self.of(plan.region.arguments), (), self.of(plan.region.results))
        return Plan(region, steps, self.of(plan.captures))


class _Replicator:
    """Writes the process's plan. Devices are known here by their positions in the process."""

    def __init__(
        self, leaders: dict[Value, Leaders], devices: Replication, planner: CollectivePlanner | None
    ) -> None:
        self._leaders, self._devices, self._planner = leaders, devices, planner
        self._each = leaders_by(devices.local)
        self._copies = [_Copies(functools.partial(self._leaders_copy, n)) for n in self._each]

    def _leaders_copy(self, device: int, value: Value) -> Value | None:
        """The copy of a value that a device takes from its leader; None if it has its own."""
        leader = self._leaders.get(value, self._each)[device]
        return None if leader == device else self._copies[leader][value]

    def _places(
        self, values: Sequence[Value], leaders: Sequence[Leaders] | None = None
    ) -> list[tuple[int, Value]]:
        """Each value with each of its leaders, or with those that are given for its position."""
        if leaders is None:
            leaders = [self._leaders[value] for value in values]
        pairs = zip(values, leaders, strict=True)
        return [(device, value) for value, firsts in pairs for device in dict.fromkeys(firsts)]

    def _tiles(
        self, values: Sequence[Value], leaders: Sequence[Leaders] | None = None
    ) -> tuple[Value, ...]:
        """The copies that stand for the values at their `_places`."""
        return tuple([self._copies[n][value] for n, value in self._places(values, leaders)])

    def plan(self, plan: Plan, arguments: Sequence[Leaders], results: Sequence[Leaders]) -> Plan:
        steps: list[PlanStep] = []
        for is_joint, run in groupby(plan.steps, _is_joint):
            steps += (self._together if is_joint else self._in_turn)(list(run))
        given = self._tiles(plan.region.arguments, arguments)
        region = Region(given, (), self._tiles(plan.region.results, results))
        return Plan(region, tuple(steps), tuple(dict.fromkeys(self._tiles(plan.captures))))

    def _in_turn(self, steps: Sequence[PlanStep]) -> Iterator[PlanStep]:
        """The steps for one device after another. Only leaders of what a step writes take it."""
        leaders = [self._leaders[x[0]] if (x := _written(step)) else self._each for step in steps]
        for device, copies in enumerate(self._copies):
            for step, firsts in zip(steps, leaders, strict=True):
                if firsts[device] == device:
                    yield copies.step(step)

    def _together(self, steps: Iterable[PlanStep]) -> Iterator[PlanStep]:
        for step in steps:
            if isinstance(step, Library):
                yield from self._collective(step)
            else:
                assert isinstance(step, Control)
                yield self._joint_control(step)

    def _collective(self, call: Library) -> Iterable[PlanStep]:
        """The steps that run a collective on the tiles of all the devices."""
        op, devices = call.op, self._devices
        inputs = self._tiles(call.inputs, [self._each] * len(call.inputs))
        if self._planner and not devices.ranks and AGREES_ON not in op.attributes:
            plan, copies = self._planner(op, devices.device_count), _Copies()
            copies.update(zip(plan.region.arguments, inputs, strict=True))
            steps = list(map(copies.step, plan.steps))
            made = zip(self._places(call.outputs), plan.region.results, strict=True)
            for (device, value), result in made:
                self._copies[device][value] = copies[result]
            return steps
        attributes = {**op.attributes, DEVICE_COUNT: devices.device_count, RANKS: devices.ranks}
        placed = Op(op.kind, op.operands, op.types, attributes, op.regions, op.location)
        return [Library(placed, inputs, self._tiles(call.outputs))]

    def _joint_control(self, control: Control) -> Control:
        """One loop or branch for all. They go the same way, so the first one's choice serves."""
        state, first = [self._leaders[x] for x in control.outputs], [(0,) * len(self._each)]
        if control.op.kind is hlo.WHILE:
            condition, body = control.plans
            operands = self._tiles(control.operands, state)
            plans = [self.plan(condition, state, first), self.plan(body, state, state)]
        else:
            operands = self._tiles(control.operands, first)
            plans = [self.plan(arm, (), state) for arm in control.plans]
        return Control(control.op, tuple(plans), operands, self._tiles(control.outputs))
