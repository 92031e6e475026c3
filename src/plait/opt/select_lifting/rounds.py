"""Applies the lifts that a lifter accepts, until it accepts no more."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Generic, Protocol, TypeVar

from plait.ir import Builder, Op, Rebuilder, Region, Value
from plait.opt.dead_code import without_dead_ops
from plait.opt.select_lifting.candidates import Candidate
from plait.opt.select_lifting.decisions import Decision

_MAX_ROUNDS = 16  # A lift makes a new select, which the next round may lift again.

B = TypeVar("B", bound=Builder)
B_contra = TypeVar("B_contra", bound=Builder, contravariant=True)


class Lifter(Protocol[B_contra]):
    """What one dialect knows about the selects of one region."""

    def candidates(self, op: Op) -> list[Candidate]: ...
    def decide(self, candidate: Candidate) -> Decision: ...
    def lift(self, builder: B_contra, candidate: Candidate) -> Value: ...
    def name_after(self, select: Op) -> str: ...


def lift_in_rounds(
    region: Region,
    new_lifter: Callable[[Region], Lifter[B]],
    new_builder: Callable[[], B],
    log: list[Decision] | None,
) -> Region:
    """`log` receives each lift that was made, and each that was still refused at the end."""
    log = [] if log is None else log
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
