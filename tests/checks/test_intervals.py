"""A check that cannot fail costs nothing, and one that can is never dropped."""

import itertools
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import plait
import plait.numpy as xp
from plait.frontend.lazy.programs import checked_module_of
from plait.frontend.tracing.trace import trace

X = np.arange(20.0)


def sites_of(function, *arguments):
    traced = trace(function, *arguments, bake=True)
    return checked_module_of(traced.region, [])[1].sites


def total(term, start=0, stop=20):
    return plait.fori_loop(start, stop, lambda i, so_far: so_far + term(i), 0.0)


FREE = {
    "a counter": lambda x, n: total(lambda i: x[i] - x[i - 1] + x[19 - i]),
    "a stride": lambda x, n: total(lambda i: x[2 * i + 1] * x[i // 3] * x[(i + 15) % 20], stop=10),
    "a window": lambda x, n: total(lambda i: x[i + xp.arange(5)].sum(), stop=16),
    "two counters": lambda x, n: total(lambda i: total(lambda j: x[4 * i + j], stop=4), stop=5),
    "traced bounds": lambda x, n: total(lambda i: x[0] * (i + 1), stop=n),
    "counting trips": lambda x, n: plait.vmap(
        lambda v: plait.while_loop(lambda s: s[0] > 1, lambda s: (s[0] / 2, s[1] + 1), (v, 0))
    )(x),
    "a search": lambda x, n: x[
        plait.while_loop(lambda j: (j > 0) & (x[j - 1] > n), lambda j: j - 1, 19)
    ],
    "a test that ends it": lambda x, n: plait.while_loop(
        lambda s: (s[1] < n) & (s[0] <= 19), lambda s: (s[0] + 2, s[1] + x[s[0]]), (0, 0.0)
    ),
    "a mask of bits": lambda x, n: x[x.astype(int) & 15],
    "a clip": lambda x, n: x[xp.clip(n, 0, 19)],
    "a mode": lambda x, n: (xp.take(x, n, mode="wrap"), x.at[n].get(mode="fill")),
    "library functions": lambda x, n: (
        xp.interp(x, x, x),
        xp.isin(x, xp.tile(x, 9)),
        xp.lexsort([x, x]),
        xp.linalg.solve(xp.outer(x, x), x),
        xp.convolve(x, x),
        plait.random.choice(plait.random.key(n), x, (3,), replace=False),
    ),
}


@pytest.mark.parametrize("name", FREE)
def test_what_cannot_fail_is_not_checked(name):
    sites = sites_of(FREE[name], X, 3)
    assert all(site.check.error is xp.linalg.LinAlgError for site in sites)


STEPS = {
    "add": lambda m, i, c: i + c,
    "subtract from": lambda m, i, c: c - i,
    "multiply": lambda m, i, c: i * c,
    "square": lambda m, i, c: i * i,
    "divide": lambda m, i, c: i // (c or 1),
    "remainder": lambda m, i, c: i % (c or 1),
    "mask": lambda m, i, c: i & c,
    "minimum": lambda m, i, c: m.minimum(i, c),
    "where": lambda m, i, c: m.where(i <= c, i, -c),
    "through a byte": lambda m, i, c: (i * 30).astype("int8").astype(int),
}


@settings(max_examples=150)
@given(
    st.lists(st.tuples(st.sampled_from(list(STEPS)), st.integers(-9, 9)), max_size=3),
    st.integers(-21, 21),
    st.integers(1, 21),
)
def test_no_check_that_fails_is_dropped(steps, start, count):
    def index(m, i):
        for name, number in steps:
            i = STEPS[name](m, i, number)
        return i

    indices = index(np, np.arange(start, start + count))
    if indices.min() < -20 or indices.max() >= 20:
        assert sites_of(lambda x: x[index(xp, xp.arange(count) + start)], X)
        assert sites_of(
            lambda x: total(lambda i: x[index(xp, i.astype(int))], start, start + count), X
        )


MIRRORS = {operator.lt: operator.gt, operator.le: operator.ge}
MIRRORS |= {mirror: test for test, mirror in MIRRORS.items()}


@pytest.mark.parametrize("place", ["test", "body", "result"])
@pytest.mark.parametrize("step", [1, -1, 2, 120])
def test_a_counter_is_checked_exactly_if_it_can_leave_the_array(place, step):
    """The counter is a byte, so the longest step wraps round, and the test lets it go on."""
    ahead = (operator.lt, operator.le) if step > 0 else (operator.gt, operator.ge)
    for test, end in itertools.product(ahead, [18, 19, 20, 21] if step > 0 else [-19, -20, -21]):

        def loop(x, n, test=test, end=end):
            def read(i, here):
                return x[i] if here == place else 0.0

            def holds(i):
                return test(i, end) if end % 2 else MIRRORS[test](xp.asarray(end, xp.int8), i)

            i, found = plait.while_loop(
                lambda s: holds(s[0]) & (s[1] + read(s[0], "test") < n),
                lambda s: (s[0] + step if step > 0 else s[0] - 1, s[1] + read(s[0], "body")),
                (xp.asarray(10, xp.int8), 0.0),
            )
            return found + read(i, "result")

        seen = [np.array([10], np.int8)]
        while test(seen[-1], end):
            seen.append(seen[-1] + step)
        can_fail = any(not -20 <= i < 20 for i in (seen[:-1] if place == "body" else seen))
        is_checked = bool(sites_of(loop, X, 3.0))
        assert is_checked == can_fail if abs(step) == 1 else is_checked >= can_fail


def test_floats_that_cannot_raise_are_not_checked():
    assert not sites_of(lambda x, a: (x / a, a / 2, a % 3, a * a - 1, xp.sqrt(a), a**1), X, 3.0)
