"""Gives the outcome of some slow code for new numbers, without running it again.

Tracing a function for a new length takes a millisecond or more. So when the numbers are seen to
change, the code is run once on symbolic ones, and later calls only evaluate the formula that this
leaves. A call that breaks the formula's guards runs the code, as the first did.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Generic, TypeVar

from plait.ir.symbolic import ALWAYS_PLAIN, Derivation, Formula, examples

T = TypeVar("T")

# What the code gives: a part that no number changes while the guards hold, and nested tuples of
# the numbers that it has computed.
Outcome = tuple[T, tuple[Any, ...]]

_FORMULAS_KEPT = 8
_PATIENCE = 8  # A symbolic run that leaves no formula makes the next wait this many times as long.


class Shortcut(Generic[T]):
    """The formulas of one piece of code, which must depend on nothing but its numbers."""

    __slots__ = ("_first", "_formulas", "_misses", "_varying")

    def __init__(self) -> None:
        self._first: Sequence[int] | None = None
        self._varying: set[int] = set()  # The positions at which a call has differed from that.
        self._formulas: list[tuple[Formula, T]] = []
        self._misses = 0  # Since a formula last served.

    def find(self, numbers: Sequence[int]) -> Outcome[T] | None:
        """The outcome for these numbers, if a formula gives it."""
        for formula, fixed in self._formulas:
            if (computed := formula(numbers)) is not None:
                self._misses = 0
                return fixed, computed
        return None

    def learn(self, numbers: Sequence[int], code: Callable[[Any], Outcome[T]]) -> Outcome[T]:
        """Run the code: on symbolic numbers if `derive` does, and else on these very ones."""
        if derived := self.derive(numbers, code):
            return derived
        fixed, computed = code(numbers)
        return fixed, examples(computed, None)

    def derive(
        self, numbers: Sequence[int], code: Callable[[Any], Outcome[T]]
    ) -> Outcome[T] | None:
        """Run the code on symbolic numbers and keep its formula, if that is likely to be of use."""
        if not (varying := self._worth_varying(numbers)):
            return None
        derivation, outcome = Derivation(), None
        with suppress(Exception):  # A run on plain numbers raises again if the error is a true one.
            fixed, computed = code(derivation.inputs(numbers, varying))
            outcome = None if derivation.has_failed else (fixed, examples(computed, derivation))
        if outcome and derivation.is_general:
            newest = derivation.formula(computed), fixed
            self._formulas = [newest, *self._formulas[: _FORMULAS_KEPT - 1]]
        else:
            self._misses *= _PATIENCE
        return outcome

    def forget(self) -> None:
        """Drop the formulas, because something else that the code depends on has changed."""
        self._formulas = []

    def _worth_varying(self, numbers: Sequence[int]) -> set[int]:
        """The positions to make symbolic. Code whose formulas never serve is tried ever less."""
        if self._first is None:
            self._first = numbers
            return set()
        pairs = enumerate(zip(self._first, numbers, strict=True))
        self._varying = varying = self._varying | {n for n, (old, new) in pairs if old != new}
        self._misses += 1
        is_due = self._misses.bit_count() == 1
        return {n for n in varying if numbers[n] not in ALWAYS_PLAIN} if is_due else set()
