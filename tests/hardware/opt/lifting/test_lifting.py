import pytest
from support.circuits import count, function_of, fuzz

import plait
from plait.dialects import bits
from plait.driver.hardware import equivalence
from plait.hardware.opt.lifting import lift_selects
from plait.ir import verify

PARAMETERS = "s: bits[3], x: bits[4], a: bits[4], b: bits[4], c: bits[4]"
SELECTORS = {
    "exactly one": [
        "low: bits[2] = bit_slice(s, start=0, width=2)",
        "p: bits[3] = one_hot(low, lsb_prio=true)",
    ],
    "at most one": ["p: bits[3] = decode(s, width=3)"],
    "at least one": ["k: bits[3] = literal(value=1)", "p: bits[3] = or(s, k)"],
    "unknown": ["p: bits[3] = identity(s)"],
}


def lifted(module):
    """The result, proved equal, and the decisions."""
    log = []
    result = lift_selects(module, log)
    verify(result)
    assert equivalence(module, result).is_equal
    return result, log


def arms(form, type="bits[4]"):
    return [f"{name}1: {type} = {form.format(name)}" for name in "abc"]


@pytest.mark.parametrize("selector", SELECTORS)
@pytest.mark.parametrize(
    ("form", "keeps_zero", "distributes"),
    [
        ("add(x, {})", False, False),
        ("umul({}, x)", True, False),
        ("or(x, {})", False, True),
        ("shra({}, x)", True, True),
        ("shra(x, {})", False, False),
    ],
)
def test_one_hot_sel(selector, form, keeps_zero, distributes):
    select = "y: bits[4] = one_hot_sel(p, cases=[a1, b1, c1])"
    result, log = lifted(function_of(PARAMETERS, *SELECTORS[selector], *arms(form), select))
    is_legal = distributes or selector in ("exactly one", "at most one")
    is_gated = is_legal and not keeps_zero and selector in ("at most one", "unknown")
    assert [decision.lifted for decision in log] == [is_legal]
    assert count(result, bits.ONE_HOT_SEL) == 1 + is_gated
    assert is_legal or "multi-hot" in log[0].reason


@pytest.mark.parametrize(
    "select",
    ["sel(s, cases=[a1, b1], default=c1)", "priority_sel(s, cases=[a1, x, b1], default=c1)"],
)
@pytest.mark.parametrize(("form", "kind"), [("sub(x, {})", bits.SUB), ("udiv(x, {})", bits.UDIV)])
def test_other_selects_and_arms_that_are_just_x(select, form, kind):
    result, _ = lifted(function_of(PARAMETERS, *arms(form), f"y: bits[4] = {select}"))
    assert count(result, kind) == count(result, *bits.SELECTS) == 1
    assert result.entry().body.results[0].name == "y"


def test_commuted_operands_unrelated_arms_and_nested_ops():
    module = function_of(
        PARAMETERS,
        *arms("umul(x, {})")[:2],
        "a2: bits[4] = add(a1, c)",
        "b2: bits[4] = add(c, b1)",
        "y: bits[4] = sel(s, cases=[a2, b2], default=a)",
    )
    result, _ = lifted(module)
    assert count(result, bits.ADD) == count(result, bits.UMUL) == 1


def test_indices_of_different_widths_into_one_array():
    module = function_of(
        "s: bits[1], table: bits[8][5], i: bits[2], j: bits[3]",
        "a: bits[8] = array_index(table, indices=[i], assumed_in_bounds=true)",
        "b: bits[8] = array_index(table, indices=[j], assumed_in_bounds=true)",
        "y: bits[8] = sel(s, cases=[a, b])",
    )
    assert count(lifted(module)[0], bits.ARRAY_INDEX) == 1


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        (
            [
                *arms("add(x, {})"),
                "y: bits[4] = sel(s, cases=[a1, b1], default=c1)",
                "z: bits[16] = concat(y, a1, b1, c1)",
            ],
            "other users",
        ),
        (
            [
                *[f"k{name}: bits[2] = literal(value={i})" for i, name in enumerate("abc")],
                *arms("shll(x, k{})"),
                "y: bits[4] = sel(s, cases=[a1, b1], default=c1)",
            ],
            "no area",
        ),
        (
            [
                *arms("udiv(x, {})")[:2],
                "late: bits[4] = umod(a, c)",
                "y: bits[4] = sel(late, cases=[a1, b1], default=c)",
            ],
            "longest path",
        ),
    ],
)
def test_a_lift_that_does_not_pay_says_why(lines, reason):
    module = function_of(PARAMETERS, *lines)
    result, (decision,) = lifted(module)
    assert str(result) == str(module)
    assert (decision.lifted, decision.select) == (False, "y")
    assert reason in decision.reason
    assert decision.location.line > 1


def test_the_pass_has_a_name():
    select = "y: bits[1] = sel(s, cases=[a1, b1], default=c1)"
    module = function_of(PARAMETERS, *arms("slt({}, x)", "bits[1]"), select)
    assert count(plait.transform(module, "select-lifting"), bits.SLT) == 1


@pytest.mark.parametrize("seed", range(200, 240))
def test_random_functions_keep_their_results(seed):
    fuzz(seed, "lifting")
