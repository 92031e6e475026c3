"""Finds values inside two circuits that are equal, and gives them one term (SAT sweeping).

An optimised circuit differs from its source in many small places. A solver that is asked only about
the results must undo all of those changes at once; asked about each place in turn, with all before
it already merged, it has one small question each time.

Each value is run on some sample inputs. One whose samples equal those of an earlier value is a
candidate, and is merged if their `normal_forms` agree, or else if the solver proves it.
"""

from __future__ import annotations

import random
import time
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import z3

from plait.dialects import bits
from plait.dialects.bits.layout import bit_count, mask, members
from plait.hardware.proofs.formulas import Term, integer, number, resized, solve
from plait.hardware.proofs.normal_forms import AffineForm, Algebra, Word, constant_form
from plait.interp.bits import evaluate_bits
from plait.ir import Op, Type

_SAMPLES = 32
_CANDIDATES_TRIED = 2  # For each value.
_WIDER_TRIED = 16
_SECONDS_PER_QUESTION = 1.0


class _Point(NamedTuple):
    term: Term
    samples: tuple[int, ...]
    word: Word


class Matcher:
    """Give `merged` to the `Encoder` of each circuit, and call `next_circuit` between them.

    The solver is asked nothing after `deadline`.
    """

    def __init__(self, inputs: Sequence[Term], deadline: float) -> None:
        self.deadline = deadline
        self.algebra = Algebra()
        self.points: dict[int, _Point] = {}  # By the id of the term.
        self.by_form: dict[Hashable, Term] = {}
        self.by_atoms: dict[Hashable, list[tuple[Term, AffineForm]]] = defaultdict(list)
        self.by_samples: dict[tuple[int, ...], list[_Point]] = defaultdict(list)
        self.earlier: dict[tuple[int, ...], list[_Point]] = {}  # Those of the first circuit.
        self.cuts: dict[int, tuple[Term, Term]] = {}  # Each term in both, and a variable for it.
        self.firsts: set[int] = set()
        self.members: dict[tuple[int, Type], dict[int, Term]] = {}  # Of tuples and arrays.
        self.models = sample_inputs(inputs)

    def next_circuit(self) -> None:
        self.earlier, self.by_samples = self.by_samples, defaultdict(list)
        self.firsts = set(self.points)
        self.algebra.keep_quotients()

    def merged(self, op: Op, operands: Sequence[Term], term: Term) -> Term:
        """The term to use for an op's result: an earlier one that is equal, or else its own."""
        if (member := self._known_member(op, operands)) is not None:
            term = self._point(member).term
        elif term.get_id() not in self.points:
            term = self._new(op, list(map(self._point, operands)), term)
        self._note_members(op, operands, term)
        key = term.get_id()
        if key in self.firsts and key not in self.cuts and not z3.is_bv_value(term):
            self.cuts[key] = term, z3.FreshConst(term.sort())
        return term

    def _known_member(self, op: Op, operands: Sequence[Term]) -> Term | None:
        """What was put into a tuple or an array, at the constant place where an op reads it."""
        if op.kind is bits.TUPLE_INDEX:
            path = [op["index"]]
        elif op.kind is bits.ARRAY_INDEX and all(map(z3.is_bv_value, operands[1:])):
            path = list(map(integer, operands[1:]))
        else:
            return None
        term, type = operands[0], op.operands[0].type
        for index in path:
            if (term := self.members.get((term.get_id(), type), {}).get(index)) is None:
                break
            type = members(type)[index]
        return term

    def _note_members(self, op: Op, operands: Sequence[Term], term: Term) -> None:
        key = term.get_id(), op.result.type
        if op.kind in (bits.TUPLE, bits.ARRAY):
            self.members[key] = dict(enumerate(operands))
        elif op.kind is bits.ARRAY_UPDATE and len(operands) == 3 and z3.is_bv_value(operands[2]):
            array, new, index = operands
            if integer(index) < len(members(op.result.type)):
                before = self.members.get((array.get_id(), op.result.type), {})
                self.members[key] = before | {integer(index): new}

    def _point(self, term: Term) -> _Point:
        """For a term that no op gave, such as an input, the solver works out the samples."""
        if term.get_id() not in self.points:
            if z3.is_bv_value(term):
                samples, form = (integer(term),) * _SAMPLES, constant_form(integer(term))
            else:
                samples = tuple(integer(model.eval(term)) for model in self.models)
                form = self.algebra.unknown(term.size())
            self.points[term.get_id()] = _Point(term, samples, Word(form))
        return self.points[term.get_id()]

    def _new(self, op: Op, operands: Sequence[_Point], term: Term) -> Term:
        if all(z3.is_bv_value(point.term) for point in operands):
            return self._point(z3.simplify(term)).term
        count = bit_count(op.result.type)
        rows = [[point.samples[i] for point in operands] for i in range(_SAMPLES)]
        samples = tuple(evaluate_bits(op, row) for row in rows)
        algebra = self.algebra
        word = algebra.result(op, [x.word for x in operands]) or Word(algebra.unknown(count))
        term = self._by_algebra(term, algebra.congruent(word))
        if term.get_id() in self.points:
            return term
        if len(set(samples)) > 1:  # Rare events all look alike, and are not worth asking about.
            for other in self.earlier.get(samples, [])[:_CANDIDATES_TRIED]:
                if self._is_proved(term, equal := resized(other.term, count)):
                    term, word = equal, Word(algebra.exact(other.word, other.term.size()))
                    break
        point = self.points.setdefault(term.get_id(), _Point(term, samples, word))
        self.by_samples[samples].append(point)
        return term

    def _by_algebra(self, term: Term, form: AffineForm) -> Term:
        """The term, made from the low bits of an earlier one if their forms agree on those.

        Only the bits that its range needs are compared, since an optimiser drops the others.
        """
        is_signed = form.low < 0
        count = min(max(form.high, ~form.low).bit_length() + is_signed, term.size()) or 1
        residue = self.algebra.residue(form, count)[:2]
        if (count, residue) not in self.by_form:
            alike = self.by_atoms[tuple(atom for atom, weight in form.weights if weight % 2)]
            wider = ((t, f) for t, f in alike[-_WIDER_TRIED:] if t.size() > count)
            same = (t for t, f in wider if self.algebra.residue(f, count)[:2] == residue)
            self.by_form[count, residue] = resized(next(same, term), count)
            alike.append((self.by_form[count, residue], form))
        return resized(self.by_form[count, residue], term.size(), is_signed)

    def _is_proved(self, first: Term, second: Term) -> bool:
        """First with what the circuits share taken as free inputs, which is quicker if it works."""
        if time.monotonic() > self.deadline:
            return False
        for differ in (z3.substitute(first != second, *self.cuts.values()), first != second):
            deadline = min(self.deadline, time.monotonic() + _SECONDS_PER_QUESTION)
            if (answer := solve(differ, deadline)[0]) != z3.sat:
                return bool(answer == z3.unsat)
        return False


def sample_inputs(inputs: Sequence[Term]) -> list[z3.ModelRef]:
    """The same few random values of the inputs each time, as models that can evaluate terms."""
    rng, models = random.Random(0), [z3.Model() for _ in range(_SAMPLES)]
    for index, model in enumerate(models):
        for term in inputs:
            if not z3.is_bv_value(term):
                model.update_value(term, number(_sample(rng, term.size(), index), term.size()))
    return models


def _sample(rng: random.Random, count: int, index: int) -> int:
    """Random bits. Some samples have few or many ones, to reach the ends of fields' ranges."""
    number = rng.getrandbits(count)
    for _ in range(index // 2 % 4):
        number &= rng.getrandbits(count)
    return number ^ mask(count) * (index % 2)
