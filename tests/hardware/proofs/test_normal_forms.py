"""A form, evaluated on an input, must be congruent to what the interpreter gives."""

import pytest
from support.circuits import random_inputs
from support.random_circuits import NARROW, WIDE, random_module

import plait
from plait.dialects import bits
from plait.dialects.bits.layout import bit_count, mask
from plait.hardware.proofs.normal_forms import Algebra, Word, constant_form
from plait.interp.bits import evaluate_bits


def check(body, row):
    algebra, atoms = Algebra(), {}
    numbers = dict(zip(body.arguments, row, strict=True))

    def unknown(value):
        form = algebra.unknown(bit_count(value.type))
        atoms[form.weights[0][0]] = numbers[value]
        return Word(form)

    def integer(weights, offset):
        return offset + sum(weight * atom_value(atom) for atom, weight in weights)

    def atom_value(atom):
        if atom not in atoms:
            key = next(key for key, form in algebra._derived.items() if form.weights[0][0] == atom)
            is_product = len(key) == 2
            atoms[atom] = (
                integer(*key[0]) * integer(*key[1]) if is_product else integer(*key[:2]) >> key[2]
            )
        return atoms[atom]

    words = {value: unknown(value) for value in body.arguments}
    for position, op in enumerate(body.ops):
        if position == len(body.ops) // 3:
            algebra.keep_quotients()
        number = numbers[op.result] = evaluate_bits(op, [numbers[v] for v in op.operands])
        word = algebra.result(op, [words[v] for v in op.operands])
        if op.kind is bits.LITERAL:
            word = Word(constant_form(number))
        words[op.result] = word or unknown(op.result)
        form = algebra.congruent(words[op.result])
        assert form.low <= integer(*form[:2]) <= form.high
        assert integer(*form[:2]) & mask(bit_count(op.result.type)) == number, op


@pytest.mark.parametrize("seed", range(700, 724))
def test_forms_equal_their_values(seed):
    module = random_module(
        seed, (NARROW, WIDE)[seed % 2], moves=["sum", "sum", "binary", "slicing"]
    )
    for circuit in (module, plait.transform(module, "optimize")):
        for row in random_inputs(module, 4):
            check(circuit.entry().body, row)
