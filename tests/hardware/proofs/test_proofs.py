import time

import pytest
import z3
from support.circuits import function_of, interpreted, random_inputs
from support.random_circuits import random_module

import plait
from plait.dialects import bits
from plait.dialects.bits.layout import bit_count
from plait.driver.hardware import equivalence, transform_proved
from plait.hardware.opt import sums
from plait.hardware.proofs.formulas import MEANINGS, Encoder, integer, number
from plait.hardware.proofs.matching import Matcher

PAIR = "x: bits[8], y: bits[8]"


def evaluated(formula, unknowns, inputs):
    rows = [
        [(x, number(n, x.size())) for x, n in zip(unknowns, row, strict=True)] for row in inputs
    ]
    return [integer(z3.simplify(z3.substitute(formula, *given))) for given in rows]


@pytest.mark.parametrize("seed", range(500, 520))
def test_formulas_agree_with_the_interpreter(seed):
    module = random_module(seed, steps=10)
    function, inputs = module.entry(), random_inputs(module, 6)
    unknowns = [z3.BitVec(i, max(bit_count(t), 1)) for i, t in enumerate(function.type.arguments)]
    formula = Encoder(module, float("inf")).run(function, unknowns)
    assert evaluated(formula, unknowns, inputs) == interpreted(module, inputs)


@pytest.mark.parametrize("seed", range(520, 540))
def test_matching_keeps_the_meaning_of_both_circuits(seed):
    module = random_module(seed, steps=8, moves=["sum", "slicing", "binary"] * (seed % 4))
    function, inputs = module.entry(), random_inputs(module, 8)
    unknowns = [z3.BitVec(i, max(bit_count(t), 1)) for i, t in enumerate(function.type.arguments)]
    matcher = Matcher(unknowns, time.monotonic() + 0.05)
    for circuit in (module, plait.transform(module, "optimize")):
        formula = Encoder(circuit, float("inf"), matcher.merged).run(circuit.entry(), unknowns)
        matcher.next_circuit()
        assert evaluated(formula, unknowns, inputs) == interpreted(module, inputs)


def butterflies(rounding):
    """Rotations by constants with rounding between them, as a cosine transform has."""
    lines = ["eight: bits[32] = literal(value=8)", f"half: bits[32] = literal(value={rounding})"]
    for i, (c, s) in enumerate([(2841, 565), (2408, 1609), (181, 1108)]):
        lines += [f"c{i}: bits[32] = literal(value={c})", f"s{i}: bits[32] = literal(value={s})"]
        for out, kind, first, second in (("x", "add", "c", "s"), ("y", "sub", "s", "c")):
            lines += [
                f"p{out}{i}: bits[32] = smul(x{i}, {first}{i})",
                f"q{out}{i}: bits[32] = smul(y{i}, {second}{i})",
                f"r{out}{i}: bits[32] = {kind}(p{out}{i}, q{out}{i})",
                f"t{out}{i}: bits[32] = add(r{out}{i}, half)",
                f"{out}{i + 1}: bits[32] = shra(t{out}{i}, eight)",
            ]
    return function_of("x0: bits[32], y0: bits[32]", *lines, "z: bits[64] = concat(x3, y3)")


def test_a_transform_is_proved_equal_to_its_shifts_and_additions(monkeypatch):
    monkeypatch.setattr("plait.hardware.proofs._FIRST_TRY", 0)
    optimised = plait.transform(butterflies(128), "optimize")
    assert equivalence(optimised, butterflies(128), seconds=20).is_equal
    assert equivalence(butterflies(0), optimised, seconds=20).is_equal is False


def test_values_that_differ_on_no_sample_are_not_merged():
    lines = (
        "k: bits[40] = literal(value=0xbadc0ffee)",
        "s: bits[1] = eq(x, k)",
        "n: bits[40] = not(x)",
    )
    first = function_of("x: bits[40]", *lines)
    second = function_of("x: bits[40]", *lines, "y: bits[40] = sel(s, cases=[n, x])")
    x = z3.BitVec(0, 40)
    matcher, terms = Matcher([x], float("inf")), []
    for module in (first, second):
        terms.append(Encoder(module, float("inf"), matcher.merged).run(module.entry(), [x]))
        matcher.next_circuit()
    assert not terms[0].eq(terms[1])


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
