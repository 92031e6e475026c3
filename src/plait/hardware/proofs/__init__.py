"""Proves two functions on bits equal, or finds an input on which they differ.

`formulas` gives each function's meaning to z3. If z3 cannot answer at once, `matching` first merges
the values inside that are equal, many of them by the `normal_forms` of their arithmetic.
"""

from __future__ import annotations

import time
from collections.abc import Sequence

import z3

from plait.dialects import bits
from plait.dialects.bits.calls import signature_text
from plait.dialects.bits.layout import bit_count
from plait.errors import CheckError, PlaitError
from plait.hardware.proofs.formulas import Encoder, GaveUp, Term, integer, number, solve
from plait.hardware.proofs.matching import Matcher, sample_inputs
from plait.interp.bits import interpret_bits
from plait.ir import Module
from plait.records import record
from plait.text.xls import value_text

# Shares of the time allowed. Most proofs take milliseconds, and matching would only slow them.
_FIRST_TRY = 1 / 60
_MATCHING = 1 / 2


@record
class Verdict:
    is_equal: bool | None  # None if it is not known.
    detail: str = ""

    def __str__(self) -> str:
        if self.is_equal is None:
            return f"unknown ({self.detail})"
        return "equivalent" if self.is_equal else f"not equivalent\n{self.detail}"


def compare(first: Module, second: Module, seconds: float) -> Verdict:
    """Entry functions agree on an input if they give the same result, or both fail an `assert`."""
    ours, theirs = first.entry(), second.entry()
    if ours.type != theirs.type:
        types = f"{signature_text(theirs)}, and the other function {signature_text(ours)}"
        raise PlaitError(f"{theirs.name} has type {types}", theirs.location)
    start = time.monotonic()
    deadline = start + seconds
    counts = [bit_count(type) for type in ours.type.arguments]
    inputs = [z3.BitVec(i, count) if count else number(0, 0) for i, count in enumerate(counts)]

    def refuted_by(model: z3.ModelRef) -> Verdict:
        found = [integer(model.eval(term, model_completion=True)) for term in inputs]
        return Verdict(False, _counterexample(first, second, found))

    try:
        differ = _difference(first, second, inputs, deadline)
        answer, solver = solve(differ, time.monotonic() + min(seconds * _FIRST_TRY, 1))
        if answer == z3.unknown:
            # Through multipliers, a solver can miss even a difference that most inputs show.
            for model in sample_inputs(inputs):
                if z3.is_true(model.eval(differ)):
                    return refuted_by(model)
            matcher = Matcher(inputs, start + seconds * _MATCHING)
            answer, solver = solve(_difference(first, second, inputs, deadline, matcher), deadline)
    except GaveUp as reason:
        return Verdict(None, str(reason))
    if answer == z3.unknown:
        return Verdict(None, "timeout" if time.monotonic() > deadline else solver.reason_unknown())
    return Verdict(True) if answer == z3.unsat else refuted_by(solver.model())


def _difference(
    first: Module,
    second: Module,
    inputs: Sequence[Term],
    deadline: float,
    matcher: Matcher | None = None,
) -> Term:
    """The claim that the functions disagree on these inputs."""
    outcomes = []
    for module in sorted((first, second), key=_slice_count):
        encoder = Encoder(module, deadline, matcher.merged if matcher else None)
        outcomes.append((encoder.run(module.entry(), inputs), z3.Or(False, *encoder.failures)))
        if matcher:
            matcher.next_circuit()
    (left, left_fails), (right, right_fails) = outcomes
    return z3.Or(left_fails != right_fails, z3.And(z3.Not(left_fails), left != right))


def _slice_count(module: Module) -> int:
    return sum(op.kind is bits.BIT_SLICE for op in module.walk())


def _counterexample(first: Module, second: Module, arguments: Sequence[int]) -> str:
    """The interpreter gives both outcomes, which also checks the solver's claim."""
    outcomes = _outcome(first, arguments), _outcome(second, arguments)
    assert outcomes[0] != outcomes[1], "the formulas and the interpreter disagree"
    shown = "; ".join(map(value_text, arguments, first.entry().type.arguments))
    return f"  input:  {shown}\n  first:  {outcomes[0]}\n  second: {outcomes[1]}"


def _outcome(module: Module, arguments: Sequence[int]) -> str:
    function = module.entry()
    try:
        return value_text(interpret_bits(module, function, arguments), function.type.results[0])
    except CheckError as error:
        return error.message
