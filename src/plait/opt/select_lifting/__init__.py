"""Select lifting: `select(s, [op(x, a), op(x, b)])` becomes `op(x, select(s, [a, b]))`.

| step | bits | tensors |
| --- | --- | --- |
| find arms that are alike | `candidates` | `candidates` |
| is it legal? | `legality`, from `properties` and `bit_analysis.hotness` | always |
| does it pay? do it | `circuits` | `tensors` |
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Generic, Protocol, TypeVar

from plait.ir import Builder, Module, Op, Rebuilder, Region, Value
from plait.opt.dead_code import without_dead_ops
from plait.opt.select_lifting.candidates import Candidate
from plait.opt.select_lifting.decisions import Decision

__all__ = ["Decision", "lift_selects"]

_MAX_ROUNDS = 16  # A lift makes a new select, which the next round may lift again.

B = TypeVar("B", bound=Builder)
B_contra = TypeVar("B_contra", bound=Builder, contravariant=True)


class Lifter(Protocol[B_contra]):
    def candidates(self, op: Op) -> list[Candidate]: ...
    def decide(self, candidate: Candidate) -> Decision: ...
    def lift(self, builder: B_contra, candidate: Candidate) -> Value: ...
    def name_after(self, select: Op) -> str: ...


def lift_selects(module: Module, log: list[Decision] | None = None) -> Module:
    """Turn a choice between like ops into one op on a choice of operands, where that pays.

    Works on XLS's three selects and on StableHLO's `select`. `log` receives each lift that was
    made, and each that was still refused at the end.
    """
    decisions = [] if log is None else log
    # Each kind of program imports only its own dialect.
    if module.syntax == "xls":
        from plait.dialects.bits.builder import BitsBuilder
        from plait.opt.select_lifting.circuits import CircuitLifter

        return module.map_bodies(lambda body: _lift(body, CircuitLifter, BitsBuilder, decisions))
    from plait.opt.select_lifting.tensors import TensorLifter

    return module.map_bodies(lambda body: _lift(body, TensorLifter, Builder, decisions))


def _lift(
    region: Region,
    new_lifter: Callable[[Region], Lifter[B]],
    new_builder: Callable[[], B],
    log: list[Decision],
) -> Region:
    for _ in range(_MAX_ROUNDS):
        lifter = new_lifter(region)
        accepted, refusals = _choose(lifter, region, log)
        if not accepted:
            break
        region = without_dead_ops(_Applier(new_builder(), lifter, accepted).region(region))
    log += refusals
    return region


def _choose(
    lifter: Lifter[B], region: Region, log: list[Decision]
) -> tuple[dict[Op, Candidate], list[Decision]]:
    """For each select, the first candidate that is accepted."""
    accepted: dict[Op, Candidate] = {}
    refusals: list[Decision] = []
    for op in region.walk():
        for candidate in lifter.candidates(op):
            if any(arm.op in accepted for arm in candidate.replaced):
                continue  # That arm is about to change.
            decision = lifter.decide(candidate)
            (log if decision.lifted else refusals).append(decision)
            if decision.lifted:
                accepted[op] = candidate
                break
    return accepted, refusals


class _Applier(Rebuilder[B], Generic[B]):
    def __init__(self, builder: B, lifter: Lifter[B], accepted: dict[Op, Candidate]) -> None:
        super().__init__(builder)
        self.lifter = lifter
        self.accepted = accepted

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if op not in self.accepted:
            return self.keep(op, operands)
        # The lift is built on the old values, where it was judged, and then moved to the new.
        with self.builder.nested() as ops:
            lifted = self.lifter.lift(self.builder, self.accepted[op])
        lifted.name = self.lifter.name_after(op)
        return self.inline(Region((), ops, [lifted]), ())
