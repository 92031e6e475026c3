import functools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import plait
import plait.numpy as xp

X = np.arange(1.0, 6.0, dtype=np.float32)


def collatz(n):
    def step(state):
        n, count = state
        return plait.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1

    return plait.while_loop(lambda state: state[0] != 1, step, (n, 0))[1]


def test_loops_and_branches_alone_compiled_and_batched():
    assert int(collatz(27)) == int(plait.jit(collatz)(27)) == 111
    assert_array_equal(plait.vmap(collatz)(np.array([1, 6, 27])), [0, 8, 111])


@pytest.mark.parametrize("reverse", [False, True])
def test_scan_over_trees(reverse):
    total, sums = plait.scan(lambda c, x: (c + x["x"], [c + x["x"]]), 0, {"x": X}, reverse=reverse)
    assert_array_equal(total, np.float32(15), strict=True)
    assert_array_equal(sums[0], np.cumsum(X[::-1])[::-1] if reverse else np.cumsum(X), strict=True)


def test_scan_of_no_rows_and_with_no_arrays():
    carry, ys = plait.scan(lambda c, x: (c + 1, x), 7, np.ones((0, 2)))
    assert (int(carry), ys.shape) == (7, (0, 2))
    assert_array_equal(plait.scan(lambda c, _: (c * 2, c), 1, length=4)[1], [1, 2, 4, 8])


def test_python_numbers_take_the_dtypes_around_them():
    assert plait.cond(1, lambda: 0, lambda: X[0]).dtype == np.float32
    assert_array_equal(plait.fori_loop(0, 3, lambda i, x: x + i * x, X), X * 6, strict=True)


def test_fori_loop_with_any_bounds():
    def total(lower, upper):
        return plait.fori_loop(lower, upper, lambda i, t: t + xp.asarray(X)[i], 0.0)

    assert float(total(1, 4)) == float(plait.jit(total)(1, 4)) == 9
    assert float(plait.jit(lambda: total(1, 4))()) == 9
    assert float(total(4, 1)) == float(plait.jit(lambda: total(4, 1))()) == 0


def test_derivatives_of_loops():
    def power(x, n):
        return plait.fori_loop(0, n, lambda _, y: y * x, 1.0)

    assert float(plait.grad(plait.grad(power))(2.0, 4)) == 48
    assert float(plait.jit(lambda n: plait.jvp(lambda x: power(x, n), (2.0,), (1.0,))[1])(4)) == 32
    with pytest.raises(plait.PlaitError, match=r"test_control.py:\d+.*known only at run time"):
        plait.jit(plait.grad(power))(2.0, 4)


def test_an_unbounded_loop_off_the_gradients_path_is_no_error():
    def loss(x):
        return x * x, plait.while_loop(lambda y: y < 10, lambda y: y * x, x)

    assert_array_equal(plait.grad(loss, has_aux=True)(2.0), (4, 16))


def by_scan(xs):
    return plait.scan(lambda c, x: (xp.sin(c) + x, xp.sin(c) + x), xp.zeros(3), xs)[1].sum()


def by_indexing(xs):
    return plait.fori_loop(1, len(xs), lambda i, y: y.at[i].add(xp.sin(y[i - 1])), xs).sum()


def test_the_gradient_of_a_loop_over_rows_is_linear_in_time_and_memory():
    xs = np.linspace(0, 1, 150).reshape(50, 3)
    assert_allclose(plait.grad(by_scan)(xs), plait.grad(by_indexing)(xs))
    for loss in (by_scan, by_indexing):
        module = plait.jit(plait.grad(loss)).lower(xs)
        in_loops = [op for loop in module.walk() for r in loop.regions for op in r.ops]
        large = {(op.kind.name, op.result.shape) for op in in_loops if op.result.tensor.size > 50}
        assert {name for name, _ in large} == {"stablehlo.dynamic_update_slice"}
        assert all(math.prod(shape) <= 150 for _, shape in large)


def test_compositions_match_unrolled_loops():
    def cell(w, h, x):
        return plait.cond(x[0] > 0, lambda: xp.tanh(w @ h + x), lambda: h * x)

    def scanned(w, xs):
        return plait.scan(lambda h, x: (cell(w, h, x), None), xs[0], xs)[0].sum()

    def unrolled(w, xs):
        return functools.reduce(functools.partial(cell, w), xs, xs[0]).sum()

    def curvature(f):
        mean = plait.grad(lambda w: plait.vmap(f, (None, 0))(w, batch).mean())
        return plait.grad(lambda w: xp.sum(mean(w) ** 2))(batch[0, :2])

    batch = np.random.default_rng(0).normal(size=(2, 3, 2))
    assert_allclose(curvature(scanned), curvature(unrolled))


def test_a_branch_not_taken_does_not_spoil_a_gradient():
    def safe_root(w, x):
        return plait.cond(x > 0, lambda: xp.sqrt(w * x), lambda: w * x)

    xs = np.array([4.0, -1.0])
    of_w, of_x = plait.grad(lambda w, x: plait.vmap(safe_root, (None, 0))(w, x).sum(), (0, 1))(
        1.0, xs
    )
    assert_allclose([of_w, *of_x], [0, 0.25, 1])


def test_a_loop_outside_jit_compiles_once():
    def run(n):
        return float(plait.fori_loop(0, n, lambda i, x: x + n / 2, xp.zeros(9))[0])

    run(3)
    before = plait.cache_info().compiles
    assert (run(4), plait.cache_info().compiles) == (8, before)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: plait.cond(X > 0, xp.sin, xp.cos, X), "needs a scalar"),
        (lambda: plait.cond(True, lambda: X, lambda: X[1:]), "the same types"),
        (lambda: plait.cond(True, lambda: (X,), lambda: [X]), "the same types"),
        (lambda: plait.while_loop(lambda x: x, xp.sin, 1.0), "boolean scalar"),
        (lambda: plait.while_loop(xp.any, lambda x: x[1:], X), "the types that it takes"),
        (lambda: plait.fori_loop(0, 2.5, lambda i, x: x, X), "integer scalars"),
        (lambda: plait.scan(lambda c, x: c, 0, X), r"\(carry, output\)"),
        (lambda: plait.scan(lambda c, x: (c, x), 0, X, length=4), "one length"),
        (lambda: plait.scan(lambda c, x: (c, x), 0), "or a length"),
    ],
)
def test_misuse(misuse, message):
    with pytest.raises(plait.PlaitError, match=message):
        misuse()
