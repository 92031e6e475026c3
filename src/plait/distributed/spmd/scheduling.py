"""Orders a device's ops around its collectives, so that little waits in memory during each.

The ops between two collectives make a phase. An op is moved to the phase that first needs it, if
its operands take less room than its results. What still passes from one phase to a later one goes
through a barrier. Fusion would otherwise compute it where it is used, and so keep alive, say, all
the gathered weights that it comes from.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.device_groups import communicates
from plait.distributed.spmd.memory import bytes_of
from plait.ir import Builder, Module, Op, Rebuilder, Region, Value
from plait.ir.liveness import last_uses

# Redone by each phase that uses them: storing them would cost more.
_CHEAP = (hlo.CONSTANT, hlo.IOTA, hlo.BROADCAST_IN_DIM)


def schedule_for_memory(module: Module) -> Module:
    """Move ops past collectives where that saves memory, and keep fusion from moving the others."""
    return module.map_bodies(lambda body: _scheduled(body, held=body.arguments))


def _scheduled(region: Region, held: Iterable[Value] = ()) -> Region:
    """The `held` values stay in memory throughout anyway, as captures do."""
    if not any(map(communicates, region.ops)):
        return region
    fencer = _Fencer(region)
    for phase in _phases(region, held):
        fencer.add_phase(phase)
    return Region(region.arguments, fencer.builder.ops, fencer.mapped(region.results))


def _phases(region: Region, held: Iterable[Value]) -> list[list[Op]]:
    """The ops of each phase, of which all but the last end in an op that communicates.

    Weights that are widened to another type, for one, end up where they are used.
    """
    ends = [n + 1 for n, op in enumerate(region.ops) if communicates(op)]
    written = [region.ops[start:end] for start, end in pairwise([0, *ends, len(region.ops)])]
    uses = [[value for op in ops for value in op.inputs()] for ops in written]
    last_use = last_uses(uses, (*region.results, *region.captures(), *held))
    first_use: dict[Value, int] = {}
    final = len(written) - 1
    phases: list[list[Op]] = [[] for _ in written]  # Each is filled from its end.
    for phase, op in reversed([(n, op) for n, ops in enumerate(written) for op in ops]):
        inputs = op.inputs()
        due = min([first_use.get(value, final) for value in op.results], default=0)
        if due > phase and not op.has_effects():
            kept_longer = {value for value in inputs if last_use[value] < due}
            if sum(map(_stored_bytes, kept_longer)) < sum(map(bytes_of, op.types)):
                phase = due
                last_use |= dict.fromkeys(kept_longer, due)
        phases[phase].append(op)
        first_use |= {value: min(phase, first_use.get(value, final)) for value in inputs}
    return [ops[::-1] for ops in phases]


def _stored_bytes(value: Value) -> int:
    """What it takes to have a value in a later phase."""
    while op := value.made_by(*_CHEAP):
        if not op.operands:
            return 0
        (value,) = op.operands
    return bytes_of(value.type)


class _Fencer(Rebuilder[Builder]):
    """Adds a region's phases in turn, with a barrier on each value that a later one uses."""

    def __init__(self, region: Region) -> None:
        super().__init__(Builder())
        self._given = {*region.arguments, *region.captures()}
        self._unfenced: set[Value] = set()  # Made in earlier phases, and not used since.

    def add_phase(self, ops: Sequence[Op]) -> None:
        for op in ops:
            for value in op.inputs():
                self._fence(value)
            self._add(op)
        self._unfenced.update(x for op in ops[:-1] if self._needs_fence(op) for x in op.results)

    def region(self, region: Region) -> Region:
        return _scheduled(super().region(region))

    def _add(self, op: Op) -> None:
        self.builder.location = op.location
        self.mapping.update(zip(op.results, self.keep(op, self.mapped(op.operands)), strict=True))

    def _needs_fence(self, op: Op) -> bool:
        """Not if it is made from nothing, or may step a counter, which a barrier would hide."""
        is_known = (x in self._given or x.made_by(hlo.CONSTANT) for x in op.operands)
        may_count = op.kind is hlo.ADD and not op.result.shape and all(is_known)
        return not may_count and op.kind not in (hlo.CONSTANT, hlo.IOTA)

    def _fence(self, value: Value) -> None:
        """A broadcast is made again, from behind its operand's barrier."""
        broadcasts = []
        while value in self._unfenced:
            self._unfenced.remove(value)
            if op := value.made_by(hlo.BROADCAST_IN_DIM):
                broadcasts.append(op)
                (value,) = op.operands
            else:
                stored = self.mapping[value]
                self.mapping[value] = self.builder.apply(hlo.OPTIMIZATION_BARRIER, stored)
        for op in reversed(broadcasts):
            again = self.builder.create(
                op.kind, self.mapped(op.operands), op.attributes, (), op.types
            )
            (self.mapping[op.result],) = again
