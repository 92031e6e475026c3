"""Proves two functions on bits equal, or finds an input on which they differ."""

from __future__ import annotations

import time
from collections.abc import Sequence

import z3

from plait.dialects.bits.calls import signature_text
from plait.dialects.bits.layout import bit_count
from plait.errors import CheckError, PlaitError
from plait.hardware.formulas import Encoder, GaveUp, Term, integer, number
from plait.interp.bits import interpret_bits
from plait.ir import Module
from plait.records import record
from plait.text.xls import value_text

_LONGEST_TIMEOUT = 2**32 - 1  # Milliseconds, as z3 counts them.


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
    deadline = time.monotonic() + seconds
    counts = [bit_count(type) for type in ours.type.arguments]
    inputs = [z3.BitVec(i, count) if count else number(0, 0) for i, count in enumerate(counts)]
    try:
        (left, left_fails), (right, right_fails) = (
            _behaviour(module, inputs, deadline) for module in (first, second)
        )
    except GaveUp as reason:
        return Verdict(None, str(reason))
    solver = z3.SolverFor("QF_BV")
    solver.set(timeout=int(min(max(1, 1000 * (deadline - time.monotonic())), _LONGEST_TIMEOUT)))
    solver.add(z3.Or(left_fails != right_fails, z3.And(z3.Not(left_fails), left != right)))
    answer = solver.check()
    if answer == z3.unsat:
        return Verdict(True)
    if answer == z3.unknown:
        return Verdict(None, "timeout" if time.monotonic() > deadline else solver.reason_unknown())
    model = solver.model()
    found = [integer(model.eval(term, model_completion=True)) for term in inputs]
    return Verdict(False, _counterexample(first, second, found))


def _behaviour(module: Module, inputs: Sequence[Term], deadline: float) -> tuple[Term, Term]:
    """The result, and whether an assertion fails."""
    encoder = Encoder(module, deadline)
    return encoder.run(module.entry(), inputs), z3.Or(False, *encoder.failures)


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
