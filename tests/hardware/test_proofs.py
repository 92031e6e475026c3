import pytest
import z3
from support.circuits import function_of, interpreted, random_inputs
from support.random_circuits import random_module

import plait
from plait.dialects import bits
from plait.dialects.bits.layout import bit_count
from plait.driver.hardware import equivalence, transform_proved
from plait.hardware.formulas import MEANINGS, Encoder, number
from plait.hardware.opt import sums

PAIR = "x: bits[8], y: bits[8]"


@pytest.mark.parametrize("seed", range(500, 520))
def test_formulas_agree_with_the_interpreter(seed):
    module = random_module(seed, steps=10)
    function, inputs = module.entry(), random_inputs(module, 6)
    unknowns = [z3.BitVec(i, max(bit_count(t), 1)) for i, t in enumerate(function.type.arguments)]
    formula = Encoder(module, float("inf")).run(function, unknowns)
    for row, wanted in zip(inputs, interpreted(module, inputs), strict=True):
        given = [(x, number(n, x.size())) for x, n in zip(unknowns, row, strict=True)]
        assert z3.simplify(z3.substitute(formula, *given)).as_long() == wanted


def test_only_calls_and_ops_without_bits_have_no_formula():
    without_bits = {bits.AFTER_ALL, bits.MIN_DELAY, bits.ASSERT, bits.TRACE, bits.COVER}
    assert set(bits.OPS.values()) - set(MEANINGS) == {*bits.CALLS, *without_bits}


def test_a_lone_counterexample_is_found():
    first = function_of("x: bits[40]", "y: bits[1] = literal(value=0)")
    second = function_of(
        "x: bits[40]", "k: bits[40] = literal(value=0xbadc0ffee)", "y: bits[1] = eq(x, k)"
    )
    verdict = equivalence(first, second)
    assert verdict.is_equal is False
    assert "input:  bits[40]:0xbadc0ffee" in str(verdict)


def test_a_dropped_assertion_is_a_difference():
    lines = (
        "t: token = after_all()",
        "s: bits[1] = ne(x, y)",
        'u: token = assert(t, s, message="no")',
    )
    total = "z: bits[8] = add(x, y)"
    verdict = equivalence(function_of(PAIR, *lines, total), function_of(PAIR, total))
    assert "first:  assertion failed: no" in str(verdict)


def test_a_timeout_is_unknown():
    parameters = "x: bits[64], y: bits[64]"
    first = function_of(parameters, "p: bits[128] = umul(x, y)", "z: bits[1] = xor_reduce(p)")
    second = function_of(parameters, "p: bits[128] = smul(x, y)", "z: bits[1] = and_reduce(p)")
    verdict = equivalence(first, second, seconds=1e-9)
    assert (verdict.is_equal, str(verdict)) == (None, "unknown (timeout)")


def test_a_solver_that_runs_out_of_time_proves_nothing():
    lines = "q: bits[24] = udiv(x, y)", "r: bits[24] = umod(x, y)", "p: bits[24] = umul(q, y)"
    parameters = "x: bits[24], y: bits[24]"
    first = function_of(parameters, *lines, "z: bits[1] = ule(p, x)")
    second = function_of(parameters, "z: bits[1] = literal(value=1)")
    assert equivalence(first, second, seconds=0.2).is_equal is None


def test_functions_of_different_types_are_refused():
    with pytest.raises(plait.PlaitError, match="has type"):
        equivalence(*[function_of(PAIR, f"z: bits[{n}] = umul(x, y)") for n in (8, 9)])


def test_the_step_at_fault_is_named(monkeypatch):
    module = function_of(PAIR, "k: bits[8] = literal(value=7)", "z: bits[8] = umul(x, k)")
    assert str(transform_proved(module, "optimize")) == str(plait.transform(module, "optimize"))
    monkeypatch.setattr(sums, "_signed_digits", lambda number: [1, 8])
    with pytest.raises(plait.CheckError, match="the step reassociate of optimize changed main"):
        transform_proved(module, "select-lifting", "optimize")
