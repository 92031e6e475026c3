import numpy as np
import pytest

import plait
import plait.numpy as xp
from plait.index.extents import evaluate, formula
from plait.opt.generalisation import generalise, with_numbers
from plait.opt.outlines import outline_of


def module(function, *sizes):
    return plait.jit(function).lower(*[np.zeros(size) for size in sizes])


def numbers(function, *sizes):
    return outline_of(module(function, *sizes)).numbers


def generalised(function, *calls):
    samples = [numbers(function, *sizes) for sizes in calls]
    return generalise(module(function, *calls[0]), samples)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: x[2:] - x[:-2], ["n0 - 2"]),
        (lambda x: xp.concat([x, x[1:]]), ["2*n0 - 1"]),
        (lambda x: xp.outer(x, x).reshape(-1), ["n0*n0"]),
        (lambda x: x[::2], ["(n0 + 1) // 2"]),
        (lambda x: x[: len(x) // 3], ["n0 // 3"]),
        (lambda x: xp.zeros((3, len(x) + 5)), ["3", "n0 + 5"]),
    ],
)
def test_extents_become_formulas_in_one_length(function, shape):
    general, pattern = generalised(function, [1100], [1403])
    (length,), (result,) = pattern.lengths, general.entry().type.results
    for n in (1025, 1776, 1777):
        expected = [eval(extent, {"n0": n}) for extent in shape]
        assert [evaluate(extent, {length: n}) for extent in result.shape] == expected
    assert pattern.sizes_in(numbers(function, 1777)) == (1777,)


def test_a_length_that_must_be_even_is_twice_another():
    def pairs(x):
        return x.reshape(-1, 2)

    general, pattern = generalised(pairs, [1100], [1402])
    assert formula(general.entry().type.arguments[0].shape[0]) == "2*n0"
    assert pattern.sizes_in(numbers(pairs, 1776)) == (888,)


def test_lengths_that_were_equal_by_chance_do_not_match_once_they_differ():
    def both(x, y):
        return x.sum() + y.sum()

    _, together = generalised(both, [1100, 1100], [1403, 1403])
    assert together.sizes_in(numbers(both, 1200, 1300)) is None
    _, apart = generalised(both, [1100, 1100], [1403, 1403], [1200, 1300])
    assert apart.sizes_in(numbers(both, 1500, 1050)) == (1500, 1050)


def test_a_range_narrows_to_what_a_slice_allows():
    def added(x, table):
        return x + table[: len(x)]

    _, pattern = generalised(added, [1100, 1500], [1403, 1500])
    assert [(n.low, n.high) for n in pattern.lengths] == [(1025, 1500)]
    _, pattern = generalised(added, [1100, 1900], [1403, 1500])
    assert pattern.lengths[0].high is pattern.lengths[1]


def test_a_divisor_becomes_an_argument_but_an_exponent_never_does():
    def scaled(x):
        return x.mean() * len(x) ** -0.5

    _, pattern = generalised(scaled, [1100], [1403])
    assert pattern.scalars_in(numbers(scaled, 1600)) == (1600, 0.025)
    powers = [module(lambda x, p=p: x ** np.float64(p), 9) for p in (3, 3.5)]
    assert len({outline_of(power).skeleton for power in powers}) == 2


@pytest.mark.parametrize("moved", [lambda x, i: xp.roll(x, i), lambda x, i: x[i : i + 50]])
def test_an_offset_that_moves_alone_needs_no_length(moved):
    modules = [module(lambda x, i=i: moved(x, i), 200) for i in (3, 7, 120)]
    samples = [outline_of(each).numbers for each in modules]
    general, pattern = generalise(modules[0], samples[:2])
    assert pattern.sizes_in(samples[2]) == ()
    x = np.arange(200.0)
    (actual,) = plait.compile(general, "interpreter")(x, *pattern.scalars_in(samples[2]))
    np.testing.assert_array_equal(actual, moved(xp.asarray(x), 120))


def test_other_numbers_give_the_module_that_tracing_would():
    def function(x):
        return plait.scan(lambda total, y: (total + y,) * 2, x.var(), xp.pad(x[::-2], 1))[1]

    assert str(with_numbers(module(function, 30), numbers(function, 77))) == str(
        module(function, 77)
    )
