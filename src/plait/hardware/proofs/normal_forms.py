"""Exact integer arithmetic in a normal form, to see that two circuits of adders are equal.

A solver works bit by bit, and needs minutes to learn that `565 * x` is a few shifts and additions.
Here a value is a weighted sum of *atoms*, modulo `2 ** width`. An atom is an unknown, a product of
two sums, or a sum divided by a power of two and rounded down, as slices and extensions need:

    bits k and up of x      floor(x / 2 ** k)
    x, zero-extended        x - 2 ** width * floor(x / 2 ** width)

Every step is an identity on integers, so equal forms prove equal values. Unequal ones prove
nothing. Like `formulas`, this shares nothing with the optimiser, whose work it judges.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from plait.dialects import bits
from plait.dialects.bits import width
from plait.dialects.bits.layout import mask, signed, trailing_zeros
from plait.ir import BitsType, Op

_MAX_ATOMS = 256  # In one sum. A longer one counts as unknown, so that a chain takes linear time.
_MAX_REWRITES = 32  # Of one quotient. Each is a recursion.
_MAX_SHIFT = 512  # In bits. Merging nested divisions adds their shifts up.


class AffineForm(NamedTuple):
    """The integer `offset + sum(weight * atom)`, which is known to lie from `low` to `high`."""

    weights: tuple[tuple[int, int], ...]  # Each atom's number, in order, and its weight.
    offset: int
    low: int
    high: int


class Word(NamedTuple):
    """A value, as the bits of a form from `start` up.

    A slice only moves `start`. Two slices that meet then divide the very same form by the same
    number, so that the quotients cancel when the slices are put together again.
    """

    form: AffineForm
    start: int = 0


def constant_form(number: int) -> AffineForm:
    return AffineForm((), number, number, number)


def _sum(*terms: tuple[int, AffineForm], offset: int = 0) -> AffineForm:
    """`offset`, plus each form times its factor."""
    weights: Counter[int] = Counter()
    low = high = offset
    for factor, form in terms:
        for atom, weight in form.weights:
            weights[atom] += factor * weight
        ends = factor * form.low, factor * form.high
        offset, low, high = offset + factor * form.offset, low + min(ends), high + max(ends)
    kept = tuple(sorted(item for item in weights.items() if item[1]))
    return AffineForm(kept, offset, low, high) if kept else constant_form(offset)


def _inverted(form: AffineForm) -> AffineForm:
    """Every bit flipped. A quotient of this is the quotient, inverted."""
    return _sum((-1, form), offset=-1)


class Algebra:
    """Makes forms over one set of atoms."""

    def __init__(self) -> None:
        self._atoms: list[AffineForm] = []  # Each as a form of its own.
        self._derived: dict[
            Hashable, AffineForm
        ] = {}  # The quotients and products, by their operands.
        self._dividends: dict[
            int, tuple[AffineForm, int]
        ] = {}  # The sum and the shift of a quotient.
        self._kept = math.inf  # How many atoms the first circuit has.
        self._shifts: set[int] = set()  # Those of its quotients.

    def keep_quotients(self) -> None:
        """Call this between two circuits, having given the one with fewer slices first.

        Its quotients are what the design means to compute. Any other comes of an adder that was
        cut into pieces, and disappears into the next division.
        """
        self._kept = len(self._atoms)

    def unknown(self, count: int) -> AffineForm:
        """A new atom: any value of so many bits."""
        return self._atom(0, mask(count))

    def _atom(self, low: int, high: int) -> AffineForm:
        self._atoms.append(AffineForm(((len(self._atoms), 1),), 0, low, high))
        return self._atoms[-1]

    def _rebuilt(self, weights: Sequence[tuple[int, int]], offset: int) -> AffineForm:
        return _sum(*[(weight, self._atoms[atom]) for atom, weight in weights], offset=offset)

    def residue(self, form: AffineForm, count: int) -> AffineForm:
        """The same modulo `2 ** count`, with the least weights. Equal for congruent forms."""
        weights = [(atom, signed(weight & mask(count), count)) for atom, weight in form.weights]
        return self._rebuilt(weights, form.offset & mask(count))

    def quotient(self, form: AffineForm, shift: int, rewrites: int = _MAX_REWRITES) -> AffineForm:
        """`floor(form / 2 ** shift)`."""
        shift = min(shift, max(form.high, ~form.low).bit_length())  # Higher bits copy the sign.
        low, high = form.low >> shift, form.high >> shift
        if not shift or low == high:
            return constant_form(low) if low == high else form
        rest = self.residue(form, shift)
        is_carry = shift == 1 and len(rest.weights) == 1 and rest.offset
        pieces = [(a, w) for a, w in form.weights if abs(w) == 1 and self._is_piece(a)]
        if pieces and not is_carry and rewrites > 0 and shift < _MAX_SHIFT:
            total = self._merged(form, *pieces[-1], shift, rewrites - 1)
        else:
            multiple = _sum((1, form), (-1, rest))
            weights = [(atom, weight >> shift) for atom, weight in multiple.weights]
            whole = self._rebuilt(weights, multiple.offset >> shift)
            total = _sum((1, whole), (1, self._of_residue(rest, shift, rewrites - 1)))
        return total._replace(low=max(total.low, low), high=min(total.high, high))

    def _is_piece(self, atom: int) -> bool:
        """Whether it is a quotient that a further division should take in."""
        return atom >= self._kept and atom in self._dividends

    def _is_kept(self, form: AffineForm, shift: int) -> bool:
        """Whether the first circuit has this quotient, in either of its spellings."""
        keys = [(*self.residue(f, shift)[:2], shift) for f in (form, _inverted(form))]
        return any(self._derived[k].weights[0][0] < self._kept for k in keys if k in self._derived)

    def _of_residue(self, form: AffineForm, shift: int, rewrites: int) -> AffineForm:
        """Each rewrite picks one of two spellings of a quotient, so that both end as one atom."""
        if form.low >> shift == form.high >> shift:
            return constant_form(form.low >> shift)
        if rewrites > 0:
            if common := min(trailing_zeros(weight) for _, weight in form.weights):
                weights = [(atom, weight >> common) for atom, weight in form.weights]
                smaller = self._rebuilt(weights, form.offset >> common)
                return self.quotient(smaller, shift - common, rewrites)
            if shift == 1 and form.offset:  # Half of x, rounded up, is x less its other half.
                lower = _sum((1, form), offset=-1)
                return _sum((1, lower), (-1, self.quotient(lower, 1, rewrites)))
            if shift > 1 and next(w for _, w in form.weights if w % 2) < 0:
                return _inverted(self.quotient(_inverted(form), shift, rewrites))
        if (key := (form.weights, form.offset, shift)) not in self._derived:
            for first in sorted(self._shifts) if rewrites > 0 else ():
                if first < shift and self._is_kept(form, first):  # Go by way of that quotient.
                    return self.quotient(
                        self.quotient(form, first, rewrites), shift - first, rewrites
                    )
            if len(self._atoms) < self._kept:
                self._shifts.add(shift)
            self._dividends[len(self._atoms)] = form, shift
            self._derived[key] = self._atom(form.low >> shift, form.high >> shift)
        return self._derived[key]

    def _merged(
        self, form: AffineForm, atom: int, sign: int, shift: int, rewrites: int
    ) -> AffineForm:
        """`floor((floor(x / m) + y) / n)` is `floor((x + m * y) / (m * n))`.

        And `-floor(x / m)` is `floor((m - 1 - x) / m)`.
        """
        inner, inner_shift = self._dividends[atom]
        others = self._rebuilt([item for item in form.weights if item[0] != atom], form.offset)
        rounding = mask(inner_shift) if sign < 0 else 0
        dividend = _sum((sign, inner), (1 << inner_shift, others), offset=rounding)
        return self.quotient(dividend, shift + inner_shift, rewrites)

    def _product(self, left: AffineForm, right: AffineForm) -> AffineForm:
        left, right = sorted((left, right))
        if not left.weights:
            return _sum((left.offset, right))
        if (key := (left[:2], right[:2])) not in self._derived:
            corners = [a * b for a in (left.low, left.high) for b in (right.low, right.high)]
            self._derived[key] = self._atom(min(corners), max(corners))
        return self._derived[key]

    def congruent(self, word: Word) -> AffineForm:
        """A form that equals a value modulo `2 ** width`."""
        return self.quotient(*word)

    def exact(self, word: Word, count: int, is_signed: bool = False) -> AffineForm:
        """The integer that a value of `count` bits stands for."""
        form, least = self.congruent(word), -(1 << count >> 1) if is_signed else 0
        if (wraps := form.low - least >> count) == form.high - least >> count:
            return _sum((1, form), offset=-wraps << count)
        above = self.quotient(word.form, word.start + count)
        if is_signed and count:  # Less `2 ** count` times the sign bit.
            above = _sum((1, self.quotient(word.form, word.start + count - 1)), (-1, above))
        value = _sum((1, form), (-1 << count, above))
        return value._replace(low=max(value.low, least), high=min(value.high, least + mask(count)))

    def result(self, op: Op, operands: Sequence[Word]) -> Word | None:
        """An op's result, if it is arithmetic or wiring."""
        if not all(isinstance(value.type, BitsType) for value in (op.result, *op.operands)):
            return None
        if op.kind is bits.BIT_SLICE:
            return Word(operands[0].form, operands[0].start + op["start"])
        if op.kind is bits.NOT:
            return Word(_inverted(operands[0].form), operands[0].start)
        form, count = self._form(op, operands), width(op.result)
        if form is None or len(form.weights) > _MAX_ATOMS:
            return None
        fits = form.weights and form.high - form.low <= mask(count)
        return Word(form if fits else self.residue(form, count))  # Else weights would only grow.

    def _form(self, op: Op, operands: Sequence[Word]) -> AffineForm | None:
        kind, count = op.kind, width(op.result)

        def read(position: int, is_signed: bool = False) -> AffineForm:
            """An operand's integer. If it is as wide as the result, anything congruent will do."""
            word, own = operands[position], width(op.operands[position])
            return self.congruent(word) if own >= count else self.exact(word, own, is_signed)

        if kind in _FACTORS:
            terms = [(factor, read(position)) for position, factor in enumerate(_FACTORS[kind])]
            return _sum(*terms)
        if kind in (bits.ZERO_EXT, bits.SIGN_EXT):
            return read(0, kind is bits.SIGN_EXT)
        if kind in (bits.UMUL, bits.SMUL):
            return self._product(read(0, kind is bits.SMUL), read(1, kind is bits.SMUL))
        if kind is bits.CONCAT:
            starts = [count - end for end in itertools.accumulate(map(width, op.operands))]
            return _sum(*[(1 << start, read(position)) for position, start in enumerate(starts)])
        if kind in bits.SHIFTS and not operands[1].form.weights:
            places = min(self.exact(operands[1], width(op.operands[1])).offset, count)
            if kind is bits.SHLL:
                return _sum((1 << places, read(0)))
            is_signed = kind is bits.SHRA
            places = min(places, count - is_signed)
            kept = Word(operands[0].form, operands[0].start + places)
            return self.exact(kept, count - places, is_signed)
        return None


_FACTORS = {
    bits.IDENTITY: (1,),
    bits.ADD: (1, 1),
    bits.SUB: (1, -1),
    bits.NEG: (-1,),
}
