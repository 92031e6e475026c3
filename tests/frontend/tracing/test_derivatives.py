import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.derivative_cases import quickly
from support.xla import run_on_xla

import plait
import plait.numpy as xp

RNG = np.random.default_rng(0)
X, W = RNG.normal(size=4), RNG.normal(size=(4, 4))


def close(got, want):
    plait.tree_map(lambda a, b: np.testing.assert_allclose(a, b, 1e-9, 1e-12), got, want)


def test_trees_aux_and_other_arguments():
    def loss(mode, parameters, scale=1.0):
        y = xp.tanh(parameters["w"] @ parameters["x"][0])
        return getattr(xp, mode)(y) * scale, {"y": y}

    both = plait.value_and_grad(loss, argnums=1, has_aux=True)
    (value, aux), gradient = both("sum", {"w": W, "x": [X]}, scale=2.0)
    y = np.tanh(W @ X)
    close((value, aux), (2 * y.sum(), {"y": y}))
    close(gradient, {"w": np.outer(2 - 2 * y * y, X), "x": [(2 - 2 * y * y) @ W]})


def test_gradient_keeps_the_dtype_and_is_zero_for_what_is_unused():
    x = X.astype(np.float32)
    used, unused = plait.grad(lambda a, b: xp.sum(a.astype(xp.float64) ** 2), (0, 1))(x, x)
    np.testing.assert_array_equal(used, 2 * x, strict=True)
    np.testing.assert_array_equal(unused, np.zeros(4, np.float32), strict=True)


def test_jvp_and_vjp():
    close(plait.jvp(lambda x, n: (x * n, n), (X, 3), (W[0], 0))[1][0], 3 * W[0])
    value, pullback, aux = plait.vjp(lambda x: (W @ x, x[0]), X, has_aux=True)
    close((value, pullback(W[1]), aux), (W @ X, (W[1] @ W,), X[0]))


def test_complex_conventions_are_those_of_jax():
    z = 0.3 + 0.8j
    close(plait.grad(lambda z: xp.abs(z * z + 1))(z), jax.grad(lambda z: jnp.abs(z * z + 1))(z))
    close(plait.grad(xp.sin, holomorphic=True)(z), np.cos(z))


def test_nested_derivatives_do_not_confuse_their_variables():
    close(plait.grad(lambda x: x * plait.grad(lambda y: x + y)(1.0))(1.0), 1.0)
    close(plait.grad(lambda x: plait.grad(lambda y: x * x * y * y)(x))(2.0), 24.0)


def test_hessian():
    gradient = plait.grad(lambda x: xp.sum(xp.sin(W @ x)))
    hessian = plait.vmap(lambda v: plait.jvp(gradient, (X,), (v,))[1])(np.eye(4))
    close(hessian, -(W.T * np.sin(W @ X)) @ W)


FUNCTIONS = {
    "power at zero": lambda m, x: (x - x[0]) ** 2 + (x - x[1]) ** 0 + (x - x[2]) ** 3,
    "ties": lambda m, x: m.maximum(x, x[0]) + m.max(m.stack([x, x])),
    "special": lambda m, x: m.hypot(x, 2.0) + m.logaddexp(x, -x) + m.sinc(x) + x % 0.7,
    "statistics": lambda m, x: m.std(x) + m.median(x) + m.cumsum(m.sort(x)) + m.cumprod(x),
    "indexing": lambda m, x: x.at[np.array([0, 0, 3])].add(x[1:] ** 2).at[1].set(x[2])[::-1],
    "einsum": lambda m, x: m.einsum("ij,j,k->ik", W, x, x),
    "solve": lambda m, x: m.linalg.solve(W + m.diag(x), x) + m.linalg.inv(W * x)[0],
    "determinants": lambda m, x: m.linalg.det(W * x) + m.linalg.slogdet(W + x)[1],
    "cholesky": lambda m, x: m.linalg.cholesky((W * x) @ (W * x).T + m.eye(4)),
    "spectra": lambda m, x: m.linalg.eigvalsh(m.outer(x, x) + W + W.T) + m.linalg.svdvals(W * x),
    "vectors": lambda m, x: m.linalg.qr(W * x)[0] + m.linalg.pinv(W + x) + m.linalg.norm(x),
    "fft": lambda m, x: m.fft.irfft(m.fft.rfft(x) ** 2) + m.abs(m.fft.fft(x)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradients_of_the_namespace_match_jax(name):
    def scalar(m):
        return lambda x: m.sum(m.sin(FUNCTIONS[name](m, x)))

    close(plait.grad(scalar(xp))(X), quickly(jax.grad(scalar(jnp)))(X))


def test_stop_gradient():
    close(plait.grad(lambda x: x * plait.stop_gradient({"x": x})["x"])(3.0), 3.0)
    close(plait.grad(plait.jit(lambda x: x * plait.stop_gradient(x)))(3.0), 3.0)


@plait.custom_vjp
def backwards_sine(x, scale=1.0):
    return xp.sin(x) * scale


backwards_sine.defvjp(
    lambda x, scale: (backwards_sine(x, scale), x), lambda x, ct: (-ct * xp.cos(x), None)
)


def test_custom_vjp_is_used_under_every_transform():
    close(backwards_sine(X), np.sin(X))
    close(plait.jit(backwards_sine)(X), np.sin(X))
    close(plait.vmap(plait.grad(backwards_sine))(X), -np.cos(X))
    close(plait.grad(lambda x: plait.vmap(backwards_sine)(x).sum())(X), -np.cos(X))
    close(plait.jvp(backwards_sine, (X,), (W[0],))[1], -np.cos(X) * W[0])
    looped = plait.grad(lambda x: plait.scan(lambda c, x: (c + backwards_sine(x), None), 0.0, x)[0])
    close(looped(X), -np.cos(X))


def test_higher_derivatives_of_a_custom_vjp_use_its_rule():
    second = plait.grad(plait.grad(lambda x: backwards_sine(x) ** 2))
    close(second(0.4), 2 * np.cos(0.4) ** 2 + 2 * np.sin(0.4) ** 2)


def test_custom_vjp_with_shared_static_and_captured_values():
    def loss(w, x):
        scaled = plait.custom_vjp(lambda name, w, y: w * y * x[0], nondiff_argnums=(0,))
        scaled.defvjp(
            lambda name, w, y: (w * y * x[0], y),
            lambda name, y, ct: (ct * y * len(name) * x[1], ct),
        )
        return plait.vmap(lambda y: scaled("abc", w, y))(x).sum()

    close(plait.jit(plait.grad(loss))(2.0, X), 3 * X.sum() * X[1])
    with pytest.raises(plait.PlaitError, match="closes over"):
        plait.grad(loss, 1)(2.0, X)


def test_checkpoint_computes_again_and_changes_no_value():
    def layer(x):
        return xp.sin(xp.tanh(W @ x))

    def gradient(layer):
        return plait.jit(plait.grad(lambda x: plait.vmap(layer)(x).sum() ** 2))

    close(gradient(plait.checkpoint(layer))(W), gradient(layer)(W))
    for function, count in ((layer, 1), (plait.checkpoint(layer), 2)):
        optimised = plait.transform(gradient(function).lower(W), "optimize")
        assert str(optimised).count("stablehlo.tanh") == count


def test_xla_runs_what_is_lowered_to_the_same_result():
    def loss(w, xs):
        def step(h, x):
            h = plait.checkpoint(lambda h: backwards_sine(w @ h + x))(h)
            return plait.cond(h[0] > 0, xp.cumsum, plait.nn.softmax, h), h[np.array([0, 0, 2])]

        pooled = plait.nn.max_pool(plait.nn.conv(w[None, None], xs[None, None, :2, :2]), 2, 1)
        solved = plait.vmap(lambda x: xp.linalg.solve(w + x, x))(xs)
        return plait.scan(step, xs[0], xs)[1].sum() + pooled.sum() + solved.sum()

    jnp.linalg.solve(W, X)  # JAX links its LAPACK calls only when it first lowers one.
    gradient = plait.jit(plait.grad(loss, (0, 1)))
    close(run_on_xla(str(gradient.lower(W, W.T)), (W, W.T)), gradient(W, W.T))


def test_a_gradient_outside_jit_compiles_once():
    def step(scale):
        return np.asarray(plait.grad(lambda x: xp.sum(xp.tanh(x * scale)))(np.ones(20_000)))

    step(0.5)
    before = plait.cache_info().compiles
    close(step(0.25)[0], 0.25 / np.cosh(0.25) ** 2)
    assert plait.cache_info().compiles == before


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda: plait.grad(xp.sin)(X), TypeError, r"scalar, not float64\[4\]"),
        (lambda: plait.grad(xp.sin)(1), TypeError, "not int64"),
        (lambda: plait.grad(xp.sin, 1)(1.0), TypeError, "no argument 1"),
        (lambda: plait.grad(xp.add, (0, -2))(1.0, 2.0), ValueError, "twice"),
        (lambda: plait.grad(xp.sin, has_aux=True)(1.0), TypeError, "must give a pair"),
        (lambda: plait.jvp(xp.sin, (X,), (W,)), TypeError, "the tangents must be"),
        (lambda: plait.vjp(xp.sin, X)[1](W), TypeError, "the cotangent must be"),
        (lambda: plait.custom_vjp(xp.sin)(X), TypeError, "no defvjp"),
    ],
)
def test_misuse(misuse, error, message):
    with pytest.raises(error, match=message) as caught:
        misuse()
    assert isinstance(caught.value, plait.PlaitError)


@pytest.mark.parametrize(
    "matrix", [np.eye(3), np.eye(4, 2) * (1 + 2j), np.diag([2.0, 2, 0, 0])[:3]]
)
def test_pinv_and_lstsq_are_smooth_where_singular_values_repeat(matrix):
    weights = W[: matrix.shape[1], : len(matrix)]

    def loss(m, a, b):
        inverse, solution = m.linalg.pinv(a), m.linalg.lstsq(a, b)[0]
        return m.sum(m.sin(inverse + weights)).real + m.sum(m.cos(solution + 1)).real

    def by_formula(a, b):
        inverse = jnp.linalg.pinv(a)
        return jnp.sum(jnp.sin(inverse + weights)).real + jnp.sum(jnp.cos(inverse @ b + 1)).real

    b = X[: len(matrix)]
    want = jax.jit(jax.grad(by_formula, (0, 1)))(matrix, b)
    close(plait.grad(lambda a, b: loss(xp, a, b), (0, 1))(matrix, b), want)


def test_pinv_has_a_second_derivative_at_the_identity():
    slope = plait.grad(lambda t: xp.sum(xp.linalg.pinv(np.eye(4) + t * W)))
    close(plait.vmap(plait.grad(slope))(np.zeros(2)), np.full(2, 2 * (W @ W).sum()))


@pytest.mark.parametrize("shape", [(4, 3), (3, 4)])
def test_the_derivative_of_pinv_sees_the_values_that_it_drops(shape):
    a, along = RNG.normal(size=(2, *shape)) + 1j * RNG.normal(size=(2, *shape))
    values = np.linalg.svdvals(a)
    rtol, step = values[1:].mean() / values[0], 1e-6
    ahead, behind = (np.linalg.pinv(a + h * along, rtol=rtol) for h in (step, -step))
    _, slope = plait.jvp(lambda a: xp.linalg.pinv(a, rtol=rtol), (a,), (along,))
    np.testing.assert_allclose(slope, (ahead - behind) / (2 * step), atol=1e-7)


def test_the_taps_of_convolve_are_differentiated_and_batched():
    slopes = plait.vmap(plait.grad(lambda taps: xp.convolve(X, taps).sum()))(W[:, :3])
    close(slopes, np.full((4, 3), X.sum()))


@pytest.mark.parametrize("rule", [xp.sign, lambda ct: xp.clip(ct, -1, 1), lambda ct: ct * ct])
def test_jvp_refuses_a_rule_that_is_not_linear(rule):
    function = plait.custom_vjp(lambda x: x)
    function.defvjp(lambda x: (x, None), lambda _, cotangent: (rule(cotangent),))
    with pytest.raises(plait.PlaitError, match="linear in its cotangent"):
        plait.jvp(function, (1.0,), (5.0,))
