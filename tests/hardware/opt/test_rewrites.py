"""What each step that studies a whole function finds. Every result is proved with z3."""

import random

import pytest
from support.circuits import count, optimised, widths

import plait
from plait.dialects import bits
from plait.hardware.opt.common_pairs import fewest_additions

ADDERS = (bits.ADD, bits.SUB, bits.NEG)
WORDS = "a: bits[8], b: bits[8], c: bits[8]"


def literals(type="bits[8]", **numbers):
    return [f"{name}: {type} = literal(value={number})" for name, number in numbers.items()]


def multiplexers(module, count):
    """How many two-way multiplexers of so many bits the selects come to."""
    selects = [op for op in module.walk() if op.kind in bits.SELECTS]
    return sum(len(op.operands) - 2 for op in selects if bits.width(op.result) == count)


@pytest.mark.parametrize("cases", ["a, a, b, b, c", "a, b, a, b, a", "c, a, c, b, c"])
def test_each_arm_of_a_priority_sel_enters_once(cases):
    select = f"y: bits[8] = priority_sel(s, cases=[{cases}], default=c)"
    assert multiplexers(optimised(f"s: bits[5], {WORDS}", select), 8) == 2


def test_each_leaf_of_nested_selects_enters_once_and_constants_count_as_one():
    result = optimised(
        f"p: bits[1], q: bits[1], r: bits[1], s: bits[1], {WORDS}",
        *literals(zero=0, ones=255),
        "w: bits[8] = sel(p, cases=[a, zero])",
        "x: bits[8] = sel(q, cases=[w, b])",
        "z: bits[8] = sel(r, cases=[x, a])",
        "y: bits[8] = sel(s, cases=[z, ones])",
    )
    assert multiplexers(result, 8) == 2


def test_conditional_writes_to_a_small_array_share_one_port():
    result = optimised(
        f"s: bits[2], i: bits[3], words: bits[8][8], {WORDS}",
        *[f"with_{x}: bits[8][8] = array_update(words, {x}, indices=[i])" for x in "abc"],
        "y: bits[8][8] = sel(s, cases=[with_a, with_b, words, with_c])",
    )
    assert multiplexers(result, 8) <= 8 + 3


@pytest.mark.parametrize(
    "lines",
    [
        ["x: bits[8] = shll(one, n)", "y: bits[8] = sub(x, one)"],
        ["x: bits[8] = decode(n, width=8)", "y: bits[8] = add(ones, x)"],
        ["x: bits[8] = shll(six, n)", "y: bits[8] = neg(x)"],
        [
            "x: bits[8] = shll(one, n)",
            "low: bits[5] = bit_slice(x, start=0, width=5)",
            "k: bits[5] = literal(value=1)",
            "y: bits[5] = sub(low, k)",
        ],
    ],
)
def test_a_mask_needs_no_subtractor(lines):
    assert not count(optimised("n: bits[4]", *literals(one=1, ones=255, six=6), *lines), *ADDERS)


@pytest.mark.parametrize(("amount_bits", "adders"), [(3, 0), (4, 1)])
def test_an_extended_mask_needs_one_only_if_its_bit_can_be_shifted_out(amount_bits, adders):
    result = optimised(
        f"n: bits[{amount_bits}]",
        *literals(one=1),
        *literals("bits[12]", k=1),
        "x: bits[8] = shll(one, n)",
        "wide: bits[12] = zero_ext(x, new_bit_count=12)",
        "y: bits[12] = sub(wide, k)",
    )
    assert count(result, *ADDERS) == adders


@pytest.mark.parametrize("total", ["sub(a, k)", "add(k, a)", "add(a, high)", "sub(a, high)"])
def test_bits_below_all_that_is_added_pass_the_adder_by(total):
    lines = [*literals(k=32, five=5), "high: bits[8] = shll(b, five)", f"y: bits[8] = {total}"]
    assert widths(optimised(WORDS, *lines), *ADDERS) == [3]


def test_a_single_bit_is_an_adders_carry():
    lines = "k: bits[8] = zero_ext(s, new_bit_count=8)", "x: bits[8] = add(a, k)"
    assert count(optimised(f"s: bits[1], {WORDS}", *lines, "y: bits[8] = add(x, b)"), *ADDERS) == 1


def test_adding_with_a_chosen_sign_takes_one_adder():
    lines = "n: bits[8] = neg(a)", "x: bits[8] = sel(s, cases=[a, n])", "y: bits[8] = add(b, x)"
    assert count(optimised(f"s: bits[1], {WORDS}", *lines), *ADDERS) == 1


def test_a_capital_letter_differs_in_one_bit():
    result = optimised(
        WORDS,
        *literals(first=97, last=122, k=32),
        "from_a: bits[1] = uge(a, first)",
        "to_z: bits[1] = ule(a, last)",
        "is_small: bits[1] = and(from_a, to_z)",
        "capital: bits[8] = sub(a, k)",
        "y: bits[8] = sel(is_small, cases=[a, capital])",
    )
    assert not count(result, *ADDERS, *bits.SELECTS)
    assert {bits.width(op.operands[0]) for op in result.walk() if op.kind is bits.ULT} == {5}


def test_a_difference_that_is_chosen_only_if_positive_is_narrow():
    result = optimised(
        "n: bits[3], d: bits[8]",
        "r: bits[8] = zero_ext(n, new_bit_count=8)",
        "fits: bits[1] = uge(r, d)",
        "rest: bits[8] = sub(r, d)",
        "y: bits[8] = sel(fits, cases=[r, rest])",
    )
    assert widths(result, *ADDERS, *bits.SELECTS) == [3, 3]


def test_an_outer_select_settles_an_inner_one_and_bounds_a_shift():
    result = optimised(
        WORDS,
        *literals(four=4, nine=9),
        "is_small: bits[1] = ult(b, four)",
        "is_large: bits[1] = ugt(b, nine)",
        "x: bits[8] = sel(is_large, cases=[a, c])",
        "shifted: bits[8] = shll(x, b)",
        "y: bits[8] = sel(is_small, cases=[c, shifted])",
    )
    (shift,) = [op for op in result.walk() if op.kind is bits.SHLL]
    assert (shift.operands[0].name, bits.width(shift.operands[1])) == ("a", 2)


def test_an_arm_that_is_right_only_when_chosen_stands_in_for_no_other():
    optimised(
        WORDS,
        *literals(zero=0),
        "is_zero: bits[1] = eq(a, zero)",
        "x: bits[8] = sel(is_zero, cases=[b, zero])",
        "y: bits[8] = sel(is_zero, cases=[x, zero])",
    )


@pytest.mark.parametrize("from_low_end", ["true", "false"])
def test_a_count_of_zeros_is_bounded(from_low_end):
    result = optimised(
        WORDS,
        *literals("bits[4]", nine=9),
        f"first: bits[9] = one_hot(a, lsb_prio={from_low_end})",
        "zeros: bits[4] = encode(first)",
        "is_small: bits[1] = ult(zeros, nine)",
        "y: bits[5] = concat(is_small, zeros)",
    )
    assert not count(result, bits.ULT, bits.ONE_HOT)


@pytest.mark.parametrize(("result", "shifters"), [("power, skip", 0), ("power, zeros", 1)])
def test_what_only_a_count_of_zeros_decides_is_one_table(result, shifters):
    optimum = optimised(
        "a: bits[16], skip: bits[1]",
        *literals("bits[5]", size=16, zero=0),
        *literals("bits[16]", one=1),
        "first: bits[17] = one_hot(a, lsb_prio=true)",
        "zeros: bits[5] = encode(first)",
        "rest: bits[5] = sub(size, zeros)",
        "places: bits[5] = sel(skip, cases=[rest, zero])",
        "power: bits[16] = shll(one, places)",
        f"y: bits[{21 if shifters else 17}] = concat({result})",
    )
    assert count(optimum, bits.SHLL) == shifters


def test_terms_cancel_in_a_network_of_xors():
    result = optimised(
        WORDS,
        "p: bits[8] = xor(a, b)",
        "q: bits[8] = xor(a, c)",
        "r: bits[8] = xor(p, q)",
        "s: bits[8] = xor(r, b)",
        "y: bits[24] = concat(p, q, s)",
    )
    assert sum(widths(result, bits.XOR)) == 16


@pytest.mark.parametrize(("beside", "is_rebuilt"), [("and", True), ("umul", False)])
def test_xors_are_taken_apart_only_for_a_saving_that_shows(beside, is_rebuilt):
    """Each result is a sum of shifts. Sharing their bits halves the XORs, but takes much wiring."""
    rng = random.Random(0)
    lines = [f"s{k}: bits[16] = bit_slice(a, start={k}, width=16)" for k in range(12)]
    for i in range(6):
        terms = ", ".join(f"s{k}" for k in rng.sample(range(12), 6))
        lines.append(f"p{i}: bits[16] = xor({terms})")
    lines += [f"m: bits[128] = {beside}(b, c)", "ret y: bits[224] = concat(p0,p1,p2,p3,p4,p5, m)"]
    header = "package p\ntop fn f(a: bits[32], b: bits[128], c: bits[128]) -> bits[224] {"
    module = plait.transform(plait.parse("\n".join([header, *lines, "}"])), "optimize")
    assert (len(module.entry().body.ops) > 100) is is_rebuilt


@pytest.mark.parametrize("depth", range(6, 11))
def test_a_mask_among_xors_may_also_lie_behind_much_wiring(depth):
    lines = [*literals("bits[32]", m=0xD5555555), "w0: bits[33] = concat(m, e)"]
    for i in range(1, depth):
        wiring = f"reverse(w{i - 1})" if i % 2 else f"concat(w{i - 1}, e)"
        lines.append(f"w{i}: bits[{33 + i // 2}] = {wiring}")
    optimised(
        "e: bits[1], a: bits[32], b: bits[32], c: bits[32]",
        *lines,
        f"parity: bits[1] = xor_reduce(w{depth - 1})",
        "p: bits[32] = xor(a, b)",
        "masked: bits[32] = and(p, m)",
        "q: bits[32] = xor(masked, c, a, b)",
        "r: bits[32] = xor(c, b, a)",
        "y: bits[65] = concat(parity, q, r)",
    )


@pytest.mark.parametrize("kind", ["umul", "smul"])
@pytest.mark.parametrize(("size", "multipliers"), [(8, 0), (6, 1)])
def test_a_product_that_cannot_overflow_is_zero_if_a_factor_is(kind, size, multipliers):
    result = optimised(
        "a: bits[4], b: bits[4]", f"p: bits[{size}] = {kind}(a, b)", "y: bits[1] = or_reduce(p)"
    )
    assert count(result, bits.UMUL, bits.SMUL) == multipliers


def opposite_shifts(size, places, total, first, second, other):
    """`first(a, n) | second(other, total - n)`, with an `n` of `places[0]` bits in `places[1]`."""
    given, extended = places
    return optimised(
        f"a: bits[{size}], b: bits[{size}], short: bits[{given}]",
        *literals(f"bits[{extended}]", total=total % (1 << extended)),
        f"n: bits[{extended}] = zero_ext(short, new_bit_count={extended})",
        f"rest: bits[{extended}] = sub(total, n)",
        f"p: bits[{size}] = {first}(a, n)",
        f"q: bits[{size}] = {second}({other}, rest)",
        f"y: bits[{size}] = or(p, q)",
    )


@pytest.mark.parametrize("kinds", [("shll", "shrl"), ("shrl", "shll")])
@pytest.mark.parametrize(
    ("size", "places", "total", "other", "shifters"),
    [
        (8, (3, 8), 8, "a", 1),
        (8, (3, 8), 8, "b", 1),
        (8, (3, 3), 8, "a", 1),
        (8, (8, 8), 8, "b", 1),
        (7, (3, 3), 7, "b", 1),
        (5, (3, 3), 5, "a", 1),
        (8, (3, 3), 8, "b", 2),  # With no shift, this gives `a | b`.
        (12, (2, 3), 12, "a", 2),
        (8, (3, 8), 7, "a", 2),
    ],
)
def test_opposite_shifts_become_one(size, places, total, other, shifters, kinds):
    assert count(opposite_shifts(size, places, total, *kinds, other), *bits.SHIFTS) == shifters


@pytest.mark.parametrize(("size", "field"), [(32, 8), (21, 3), (9, 1), (13, 4)])
@pytest.mark.parametrize("places", [5, 9])
def test_an_inserted_field_is_only_rotated(size, field, places):
    result = optimised(
        f"word: bits[{size}], n: bits[{places}], field: bits[{field}]",
        f"y: bits[{size}] = bit_slice_update(word, n, field)",
    )
    assert widths(result, bits.SHLL).count(size) == 1


def test_a_prefix_sum_shares_its_partial_sums():
    lines, sums = [], [f"x{i}" for i in range(8)]
    for step in (1, 2, 4):
        lines += [
            f"s{step}_{i}: bits[3] = add({sums[i]}, {sums[i - step]})" for i in range(step, 8)
        ]
        sums[step:] = [f"s{step}_{i}" for i in range(step, 8)]
    parameters = ", ".join(f"x{i}: bits[3]" for i in range(8))
    result = optimised(parameters, *lines, f"y: bits[24] = concat({', '.join(sums)})")
    assert (len(lines), count(result, bits.ADD)) == (17, 12)


def test_overlapping_tests_for_zero_test_each_bit_once():
    lines = []
    for n in (8, 16, 24):
        lines.append(f"low{n}: bits[{n}] = bit_slice(x, start=0, width={n})")
        lines.append(f"any{n}: bits[1] = or_reduce(low{n})")
    result = optimised("x: bits[32]", *lines, "y: bits[3] = concat(any8, any16, any24)")
    assert sum(bits.width(op.operands[0]) for op in result.walk() if op.kind is bits.EQ) == 24


@pytest.mark.parametrize("seed", range(10))
def test_common_pairs_give_each_sum_within_its_depth(seed):
    rng = random.Random(seed)
    levels = rng.choices(range(3), k=12)
    sums = [set(rng.sample(range(12), rng.randint(1, 12))) for _ in range(10)]
    limits = [(sum(1 << levels[t] for t in row) - 1).bit_length() + seed % 2 for row in sums]
    additions, terms = fewest_additions(sums, levels, limits), [[t] for t in range(12)]
    for a, b in additions.steps:
        terms.append(terms[a] + terms[b])
    assert [sorted(terms[n]) for n in additions.results] == list(map(sorted, sums))
    assert all(
        additions.levels[n] <= most for n, most in zip(additions.results, limits, strict=True)
    )
    assert len(additions.steps) < sum(len(row) - 1 for row in sums)
