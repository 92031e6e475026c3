import itertools
import random

import pytest
from support.circuits import function_of
from support.random_circuits import Maker

from plait.hardware.analysis.hotness import hotness
from plait.interp.bits import interpret_bits
from plait.ir import BitsType

TESTS = "same: bits[1] = eq(x, y); less: bits[1] = slt(x, y)"


@pytest.mark.parametrize(
    ("lines", "can_be_zero_hot", "can_be_multi_hot"),
    [
        ("s: bits[32] = not(x)", True, True),
        ("s: bits[1001] = one_hot(wide, lsb_prio=false)", False, False),
        (
            "h: bits[33] = one_hot(x, lsb_prio=true); s: bits[4] = bit_slice(h, start=0, width=4)",
            True,
            False,
        ),
        ("s: bits[4] = decode(c, width=4)", False, False),
        ("s: bits[3] = decode(c, width=3)", True, False),
        ("k: bits[4] = literal(value=1); s: bits[4] = shll(k, c)", False, False),
        ("k: bits[4] = literal(value=8); s: bits[4] = shrl(k, x)", True, False),
        ("k: bits[4] = literal(value=3); s: bits[4] = shll(k, c)", False, True),
        ("n: bits[32] = neg(x); s: bits[32] = and(x, n)", True, False),
        (f"{TESTS}; s: bits[2] = concat(same, less)", True, False),
        (
            f"{TESTS}; more: bits[1] = sgt(x, y); s: bits[3] = concat(same, less, more)",
            False,
            False,
        ),
        (f"{TESTS}; more: bits[1] = sge(x, y); s: bits[3] = concat(same, less, more)", False, True),
        (f"{TESTS}; more: bits[1] = ugt(x, y); s: bits[3] = concat(same, less, more)", True, True),
        ("a: bits[1] = or_reduce(c); n: bits[1] = not(a); s: bits[3] = concat(n, c)", False, True),
    ],
)
def test_what_it_sees_through(lines, can_be_zero_hot, can_be_multi_hot):
    module = function_of(
        "x: bits[32], y: bits[32], c: bits[2], wide: bits[1000]", *lines.split(";")
    )
    assert hotness(*module.entry().body.results) == (can_be_zero_hot, can_be_multi_hot)


@pytest.mark.parametrize("seed", range(60))
def test_it_never_rules_out_what_happens(seed):
    maker = Maker(random.Random(seed), (1, 2, 3), {}, [BitsType(3), BitsType(2)], depth=2)
    made = [maker.step() for _ in range(3)] + [maker.selector(2)]
    for value in (value for value in made if isinstance(value.type, BitsType)):
        function, claim = maker.function("main", value), hotness(value)
        rows = itertools.product(range(8), range(4))
        counts = {interpret_bits(None, function, row).bit_count() for row in rows}
        assert claim.can_be_zero_hot or min(counts) > 0
        assert claim.can_be_multi_hot or max(counts) < 2
