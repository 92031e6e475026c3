"""Each small case is proved with z3; the random ones are compared after every step."""

import pytest
from support.circuits import count, function_of, fuzz, interpreted, optimised, widths

import plait
from plait.dialects import bits

BYTES = "s: bits[1], a: bits[8], b: bits[8], c: bits[8], d: bits[8]"
PRODUCTS = (bits.UMUL, bits.SMUL)
ADDERS = (bits.ADD, bits.SUB, bits.NEG)


@pytest.mark.parametrize("seed", range(300, 325))
def test_random_functions_keep_their_results(seed):
    fuzz(seed, "optimiser")


@pytest.mark.parametrize("seed", range(340, 344))
def test_xls_agrees_with_optimised_code(seed):
    fuzz(seed, "optimiser", "xls", "cpu")


@pytest.mark.parametrize("seed", range(350, 362))
@pytest.mark.parametrize("move", ["guarded", "network"])
def test_shapes_that_whole_function_steps_rewrite(seed, move):
    fuzz(seed, "optimiser", *["xls"] * (seed % 4 == 0), moves=[move, move, "sum"])


def test_loops_unroll_and_sums_narrow():
    body = """fn step(i: bits[32], total: bits[32], xs: bits[4][4]) -> bits[32] {
      x: bits[4] = array_index(xs, indices=[i])
      wide: bits[32] = zero_ext(x, new_bit_count=32)
      ret next_total: bits[32] = add(total, wide)
    }"""
    result = optimised(
        "xs: bits[4][4]",
        "zero: bits[32] = literal(value=0)",
        "y: bits[32] = counted_for(zero, trip_count=4, body=step, invariant_args=[xs])",
        before=body,
    )
    assert list(result.functions) == ["main"]
    assert widths(result, bits.ADD) == [5, 5, 6]
    assert "next_total" in str(result)


def test_bits_that_nothing_reads_are_not_computed():
    result = optimised(
        BYTES, "p: bits[16] = umul(a, b)", "y: bits[2] = bit_slice(p, start=1, width=2)"
    )
    assert widths(result, *PRODUCTS) == [3]


def test_a_range_settles_a_comparison():
    result = optimised(
        BYTES,
        "k: bits[8] = literal(value=129)",
        "r: bits[8] = umod(a, k)",
        "x: bits[8] = and(r, b)",
        "t: bits[1] = ule(x, a)",
        "n: bits[8] = shrl(a, k)",
        "u: bits[1] = ule(n, b)",
        "y: bits[1] = or(t, u)",
    )
    assert [op.kind for op in result.walk()] == [bits.LITERAL]


def test_a_rotation_is_wiring():
    result = optimised(
        BYTES,
        "three: bits[8] = literal(value=3)",
        "five: bits[8] = literal(value=5)",
        "low: bits[8] = shrl(a, three)",
        "high: bits[8] = shll(a, five)",
        "y: bits[8] = or(low, high)",
    )
    assert {op.kind for op in result.walk()} == {bits.BIT_SLICE, bits.CONCAT}


@pytest.mark.parametrize(("factor", "adders"), [(7, 1), (45, 2), (0x5555, 3)])
def test_a_constant_product_takes_few_adders(factor, adders):
    result = optimised(BYTES, f"k: bits[16] = literal(value={factor})", "y: bits[24] = umul(a, k)")
    assert not count(result, *PRODUCTS)
    assert 0 < count(result, *ADDERS) <= adders


def test_like_terms_cancel():
    lines = "p: bits[8] = add(a, b)", "q: bits[8] = add(p, c)", "y: bits[8] = sub(q, a)"
    assert count(optimised(BYTES, *lines), *ADDERS) == 1


@pytest.mark.parametrize("op", ["udiv", "umod", "sdiv", "smod"])
def test_division_by_every_constant(op):
    inputs = [[x] for x in range(32)]
    for divisor in range(32):
        lines = f"k: bits[5] = literal(value={divisor})", f"y: bits[5] = {op}(x, k)"
        module = function_of("x: bits[5]", *lines)
        result = plait.transform(module, "optimize")
        assert not count(result, *bits.DIVISIONS, *PRODUCTS)
        assert interpreted(result, inputs) == interpreted(module, inputs)


@pytest.mark.parametrize("op", ["udiv", "umod", "sdiv", "smod", "umul"])
def test_a_very_wide_op_on_a_constant_does_not_become_hundreds_of_adders(op):
    number = 3**1000 if op == "umul" else 1_000_003
    lines = f"k: bits[1700] = literal(value={number})", f"y: bits[1700] = {op}(x, k)"
    module, inputs = function_of("x: bits[1700]", *lines), [[7**600], [2**1700 - 5]]
    result = plait.transform(module, "optimize")
    assert not count(result, *ADDERS)
    assert interpreted(result, inputs) == interpreted(module, inputs)


@pytest.mark.parametrize(
    ("first", "second", "kinds"),
    [
        ("add(a, b)", "sub(c, d)", ADDERS),
        ("umul(a, b)", "umul(c, d)", PRODUCTS),
        ("shll(a, b)", "shra(a, b)", bits.SHIFTS),
        ("udiv(a, b)", "udiv(c, d)", bits.DIVISIONS),
    ],
)
def test_exclusive_ops_share_a_unit(first, second, kinds):
    parameters = BYTES.replace("8", "4") if kinds is not bits.SHIFTS else BYTES
    type = parameters[-7:]
    lines = [f"p: {type} = {first}", f"q: {type} = {second}", f"far: {type} = xor(q, d)"]
    assert count(optimised(parameters, *lines, f"y: {type} = sel(s, cases=[p, far])"), *kinds) == 1
    assert count(optimised(parameters, *lines, f"y: {type} = or(p, far)"), *kinds) == 2


def test_a_minimum_and_a_maximum_share_a_comparator():
    result = optimised(
        BYTES,
        "less: bits[1] = ult(a, b)",
        "more: bits[1] = ugt(a, b)",
        "low: bits[8] = sel(less, cases=[b, a])",
        "high: bits[8] = sel(more, cases=[b, a])",
        "y: bits[16] = concat(low, high)",
    )
    assert count(result, *bits.COMPARISONS) == 1


def test_a_decoded_selector_becomes_a_plain_select():
    result = optimised(
        BYTES.replace("bits[1]", "bits[2]"),
        "hot: bits[4] = decode(s, width=4)",
        "y: bits[8] = one_hot_sel(hot, cases=[a, b, c, d])",
    )
    assert [op.kind for op in result.walk()] == [bits.SEL]


def test_effects_stay_in_order_unless_they_cannot_fire():
    result = optimised(
        "t: token, s: bits[1], x: bits[8]",
        "yes: bits[1] = literal(value=1)",
        'said: token = trace(t, s, format="{}", data_operands=[x])',
        'sure: token = assert(t, yes, message="never")',
        'checked: token = assert(t, s, message="sometimes")',
        'counted: () = cover(s, label="taken")',
        "y: bits[8] = identity(x)",
    )
    assert [op.kind for op in result.walk()] == [bits.TRACE, bits.ASSERT, bits.COVER]


def test_a_long_chain_does_not_recurse():
    kinds = ("add", "xor", "sub", "and")
    lines = [f"v{i + 1}: bits[8] = {kinds[i // 300]}(v{i}, {'ab'[i % 2]})" for i in range(1200)]
    module, inputs = function_of("v0: bits[8], a: bits[8], b: bits[8]", *lines), [[200, 255, 127]]
    assert interpreted(plait.transform(module, "optimize"), inputs) == interpreted(module, inputs)


def test_calls_that_multiply_are_refused_at_once():
    text = "package p\nfn f0(x: bits[8]) -> bits[8] { ret y: bits[8] = not(x) }\n"
    for i in range(40):
        calls = f"y: bits[8] = invoke(x, to_apply=f{i}) ret z: bits[8] = invoke(y, to_apply=f{i})"
        text += f"fn f{i + 1}(x: bits[8]) -> bits[8] {{ {calls} }}\n"
    with pytest.raises(plait.PlaitError, match="limit of 500,000 ops"):
        plait.transform(plait.parse(text), "optimize")


def test_nested_loops_that_do_nothing_count_towards_the_limit(monkeypatch):
    monkeypatch.setattr("plait.hardware.opt.lowering.MAX_OPS", 1_000)
    bodies = """
    fn idle(i: bits[8], x: bits[8]) -> bits[8] { ret x: bits[8] = param(name=x) }
    fn inner(i: bits[8], x: bits[8]) -> bits[8] {
      ret y: bits[8] = counted_for(x, trip_count=100, body=idle)
    }"""
    loop = "y: bits[8] = counted_for(x, trip_count=100, body=inner)"
    with pytest.raises(plait.PlaitError, match="limit of 1,000 ops"):
        plait.transform(function_of("x: bits[8]", loop, before=bodies), "optimize")


def test_a_large_memory():
    module = function_of(
        "words: bits[8][256], i: bits[8], j: bits[8]",
        "written: bits[8][256] = array_update(words, j, indices=[i])",
        "y: bits[8] = array_index(written, indices=[j])",
    )
    inputs = [[0x1234, 1, 1], [0x1234, 0, 1]]
    assert interpreted(plait.transform(module, "optimize"), inputs) == [1, 0x12]


def test_a_word_grown_one_bit_at_a_time_is_not_copied_each_time():
    lines = ["w1: bits[1] = bit_slice(x, start=0, width=1)"]
    for i in range(1, 300):
        lines.append(f"b{i}: bits[1] = bit_slice(x, start={i}, width=1)")
        lines.append(f"w{i + 1}: bits[{i + 1}] = concat(w{i}, b{i})")
    lines.append("middle: bits[200] = bit_slice(w300, start=50, width=200)")
    result = optimised("x: bits[300]", *lines, "y: bits[500] = concat(w300, middle)")
    assert max(len(op.operands) for op in result.walk()) < 300
