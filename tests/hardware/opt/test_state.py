"""How many bits of state the optimiser leaves. `run` checks that the streams stay the same."""

import random

import pytest
from support.procs import chan, package, proc, run

import plait
from plait.dialects.bits.layout import bit_count

INPUTS = {"in": [random.Random(seed).randrange(256) for seed in range(300)]}


def literals(*numbers):
    return [f"c{str(n).replace('-', 'm')}: bits[32] = literal(value={n})" for n in numbers]


def stored_bits(initial, *lines, shown="s"):
    """For a proc with the state `s`, which becomes `f` when the input `x` is odd."""
    body = [
        "x = take(t, channel=in)",
        "odd: bits[1] = bit_slice(x, start=0, width=1)",
        *lines,
        f"sent: token = send(x_token, {shown}, channel=out)",
        "u: () = next_value(param=s, value=f, predicate=odd)",
    ]
    head = f"p(s: bits[32], init={{{initial}}})"
    module = package(chan("in"), chan("out", "bits[32]"), proc(head, *body))
    assert len(run(module, 300, **INPUTS)["out"]) == 300
    return sum(map(bit_count, plait.transform(module, "optimize").functions["p"].type.arguments))


@pytest.mark.parametrize(
    ("initial", "step", "test", "arms", "expected"),
    [
        (0, 1, "eq(s, c9)", "m, c0", 4),
        (0, 1, "eq(m, c16)", "m, c0", 4),
        (0, 1, "eq(s, c16)", "m, c0", 5),
        (0, 1, "ult(s, c9)", "s, m", 4),
        (0, 4, "uge(m, c16)", "m, c0", 2),
        (9, -1, "eq(s, c0)", "m, c9", 4),
        (0, -1, "slt(cm8, s)", "c0, m", 4),
        (0, 2, "eq(s, c9)", "m, c0", 31),  # It steps over the limit.
        (10, 1, "eq(s, c9)", "m, c0", 32),  # It starts past it.
    ],
)
def test_a_counter_keeps_the_bits_that_it_reaches(initial, step, test, arms, expected):
    counting = f"step: bits[32] = literal(value={step})", "m: bits[32] = add(s, step)"
    choice = f"test: bits[1] = {test}", f"f: bits[32] = sel(test, cases=[{arms}])"
    assert stored_bits(initial, *literals(0, 9, 16, -8), *counting, *choice) == expected


@pytest.mark.parametrize(
    ("initial", "following", "expected"),
    [
        (0, "zero_ext(x, new_bit_count=32)", 8),
        (-3, "sign_ext(x, new_bit_count=32)", 8),
        (256, "zero_ext(x, new_bit_count=32)", 9),
        (7, "literal(value=7)", 0),
        (7, "literal(value=0x87)", 1),
        (0, "umul(s, x)", 0),
    ],
)
def test_constant_bits_and_copies_of_the_sign_go(initial, following, expected):
    assert stored_bits(initial, f"f: bits[32] = {following}") == expected


def test_bits_that_reach_no_send_go():
    summing = "wide: bits[32] = zero_ext(x, new_bit_count=32)", "f: bits[32] = add(s, wide)"
    masking = *literals(0x30), "y: bits[32] = and(s, c48)"
    assert stored_bits(1, *summing, shown="wide") == 0
    assert stored_bits(1, *summing, *masking, shown="y") == 6


def test_only_the_live_copy_of_a_sign_is_needed():
    top = "sign: bits[1] = bit_slice(s, start=31, width=1)"
    lines = "f: bits[32] = sign_ext(x, new_bit_count=32)", top
    assert stored_bits(0, *lines, "y: bits[32] = zero_ext(sign, new_bit_count=32)", shown="y") == 1


def test_aggregates_are_split_and_a_table_becomes_a_literal():
    initial = f"(1, token, [2, 3]), {list(range(64))}"
    head = f"p(s: (bits[8], token, bits[8][2]), table: bits[8][64], init={{{initial}}})"
    body = [
        "x = take(t, channel=in)",
        "last: bits[8] = tuple_index(s, index=0)",
        "y: bits[8] = array_index(table, indices=[last])",
        "sent: token = send(x_token, y, channel=out)",
        "pair: bits[8][2] = array(x, y)",
        "f: (bits[8], token, bits[8][2]) = tuple(x, sent, pair)",
        "next (f, table)",
    ]
    module = package(chan("in"), chan("out"), proc(head, *body))
    assert run(module, 9, **{"in": [5, 200, 0]}) == {"out": [1, 5, 63]}
    assert "proc p(s_0: bits[8], init={1})" in str(plait.transform(module, "optimize"))
