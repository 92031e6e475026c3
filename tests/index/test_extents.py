"""Formulas over lengths agree with Python's integers at every size in range."""

import itertools
import operator
import pickle
import random

import pytest

from plait.index.extents import (
    ComputedLength,
    Length,
    UndecidedError,
    bound,
    evaluate,
    evaluator,
    least,
    length_range,
    nominal,
)

N, M = Length("n", 3, 9), Length("m", 1, 5)
SHIFT = Length("s", 0, N - 1)
LENGTHS = (N, M, SHIFT)
SIZES = [s for s in itertools.product(range(3, 10), range(1, 6), range(9)) if s[2] < s[0]]


def random_formula(draw, depth):
    """A function that works on extents and on integers alike."""
    if not depth:
        place, number = draw.randrange(4), draw.randint(-6, 6)
        return lambda *sizes: (*sizes, number)[place]
    combine = draw.choice(
        [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
    )
    left, right = random_formula(draw, depth - 1), random_formula(draw, draw.randrange(depth))
    if combine in (operator.floordiv, operator.mod):
        place = draw.randrange(6)
        return lambda n, m, s: combine(left(n, m, s), (n, m, n - 2, 2, 6, -3)[place])
    return lambda *sizes: combine(left(*sizes), right(*sizes))


@pytest.mark.parametrize("seed", range(12))
def test_formulas_keep_their_values_and_their_bounds(seed):
    draw = random.Random(seed)
    for _ in range(25):
        function = random_formula(draw, 3)
        extent, wanted = function(*LENGTHS), [function(*sizes) for sizes in SIZES]
        quick = evaluator(LENGTHS, [extent])
        assert [quick(*sizes)[0] for sizes in SIZES] == wanted, extent
        assert evaluate(extent, dict(zip(LENGTHS, SIZES[seed], strict=True))) == wanted[seed]
        assert least(extent) <= min(wanted) and max(wanted) <= bound(extent), extent
        assert pickle.loads(pickle.dumps(extent)) == extent


def test_equal_formulas_are_one_object():
    assert (N - 2) * (M + 1) is N * M + N - 2 * M - 2
    assert (N - 2) * (M + 1) // (N - 2) is M + 1
    assert (2 * N + 2) // 4 is (N + 1) // 2


def test_the_ranges_prove_what_slices_and_blocks_need():
    assert N - SHIFT > 0 and N * M >= M and N * N - N > 0
    assert 0 <= -(-N // 4) * 4 - N < 4


@pytest.mark.parametrize(
    "ask", [lambda: N > 5, lambda: bool(SHIFT), lambda: range(N), lambda: N / 2]
)
def test_an_open_question_is_never_guessed(ask):
    with pytest.raises(UndecidedError):
        ask()


def test_a_formula_is_rounded_as_each_of_its_values():
    for size in (17, 100, 1024, 1025):
        low, high = length_range(size)
        assert nominal(Length("n", low, high)) == nominal(low) == nominal(size) == nominal(high)
    with pytest.raises(UndecidedError):
        nominal(Length("n", 1025, 2048) - 2)
    assert nominal(ComputedLength("j", 0, 1500)) == 2048
