"""JAX programs that factorise, solve, sort or transform: in loops, in batches and at full size."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import cho_factor, cho_solve, solve_triangular

RNG = np.random.default_rng(0)


def normal(*shape, scale=1.0):
    return (scale * RNG.standard_normal(shape)).astype(np.float32)


def positive(*shape):
    """Well conditioned, positive definite matrices whose side is the last extent."""
    a = normal(*shape, shape[-1], scale=shape[-1] ** -0.5)
    return a @ a.mT + np.eye(shape[-1], dtype=np.float32)


def general(*shape):
    """Well conditioned matrices that need pivoting."""
    return np.ascontiguousarray(positive(*shape)[..., RNG.permutation(shape[-1]), :])


def _kalman(states, outputs, solve):
    def run(a, h, observations):
        def step(state, y):
            x, p = a @ state[0], a @ state[1] @ a.T + 0.1 * jnp.eye(states)
            gain = solve(h @ p @ h.T + jnp.eye(outputs), h @ p).T
            x = x + gain @ (y - h @ x)
            return (x, p - gain @ h @ p), x

        return lax.scan(step, (jnp.zeros(states), jnp.eye(states)), observations)[1]

    a = normal(states, states, scale=0.7 * states**-0.5)
    return run, (a, normal(outputs, states), normal(500, outputs))


def kalman_lu():
    return _kalman(6, 3, jnp.linalg.solve)


def kalman_cholesky():
    return _kalman(24, 12, lambda s, b: cho_solve(cho_factor(s), b))


def newton():
    def run(a, b):
        def residual(x):
            return a @ x + 0.1 * x**3 - b

        def step(_, x):
            return x - 0.2 * jnp.linalg.solve(jax.jacfwd(residual)(x), residual(x))

        return lax.fori_loop(0, 100, step, jnp.zeros_like(b))

    return run, (positive(40), normal(40))


def _curve_fits(solve):
    def fit(t, y):
        def residual(p):
            return p[0] * jnp.exp(-p[1] * t) + p[2] * jnp.sin(3 * t) + p[3] - y

        def step(_, p):
            return p - 0.5 * solve(jax.jacfwd(residual)(p), residual(p))

        return lax.fori_loop(0, 10, step, jnp.ones(4))

    t = np.linspace(0, 4, 32, dtype=np.float32)
    return jax.vmap(fit, (None, 0)), (t, 1.5 * np.exp(-t) + normal(500, 32, scale=0.01))


def gauss_newton():
    return _curve_fits(lambda j, r: jnp.linalg.solve(j.T @ j + 0.01 * jnp.eye(4), j.T @ r))


def gauss_newton_qr():
    def solve(j, residual):
        q, r = jnp.linalg.qr(j)
        return solve_triangular(r, q.T @ residual)

    return _curve_fits(solve)


def many_solves():
    return jax.vmap(jnp.linalg.solve), (general(50000, 4), normal(50000, 4))


def many_inverses():
    return jnp.linalg.inv, (general(10000, 8),)


def many_determinants():
    return jnp.linalg.slogdet, (general(20000, 6),)


def many_choleskys():
    return jnp.linalg.cholesky, (positive(50000, 3),)


def medium_solves():
    return jax.vmap(jnp.linalg.solve), (general(500, 32), normal(500, 32, 4))


def gaussian_mixture():
    def log_density(covariance, mean, x):
        factor = jnp.linalg.cholesky(covariance)
        z = solve_triangular(factor, (x - mean).T, lower=True)
        return -0.5 * (z * z).sum(0) - jnp.log(jnp.diag(factor)).sum()

    def run(covariances, means, x):
        return jax.nn.logsumexp(jax.vmap(log_density, (0, 0, None))(covariances, means, x), 0)

    return run, (positive(16, 10), normal(16, 10), normal(5000, 10))


def gaussian_process():
    def run(x, y):
        kernel = jnp.exp(-((x[:, None] - x[None]) ** 2).sum(-1)) + jnp.eye(len(x))
        factor = jnp.linalg.cholesky(kernel)
        return cho_solve((factor, True), y), jnp.log(jnp.diag(factor)).sum()

    return run, (normal(700, 4), normal(700))


def large_solve():
    return jnp.linalg.solve, (general(500), normal(500, 20))


def many_square_roots():
    def run(a):
        values, vectors = jnp.linalg.eigh(a)
        return vectors * jnp.sqrt(values)[:, None] @ vectors.mT

    return run, (positive(5000, 3),)


def nearest_rotations():
    def run(a):
        u, _, vt = jnp.linalg.svd(a)
        return u @ vt

    return run, (general(5000, 3),)


def implicit_diffusion():
    def run(u):
        side = jnp.full(len(u), -0.5)
        bands = side.at[0].set(0), 1 - 2 * side, side.at[-1].set(0)
        return lax.fori_loop(0, 200, lambda _, u: lax.linalg.tridiagonal_solve(*bands, u), u)

    return run, (normal(256, 1),)


def beam_search():
    def run(transitions):
        def step(state, _):
            scores, tokens = state
            scores, best = lax.top_k((scores[..., None] + transitions[tokens]).reshape(8, -1), 4)
            return (scores, best % 200), best

        start = jnp.zeros((8, 4)), jnp.arange(32).reshape(8, 4)
        return lax.scan(step, start, length=100)

    return run, (normal(200, 200),)


def expert_choice():
    return lambda x: lax.top_k(x, 2), (normal(50000, 16),)


def nearest_neighbours():
    return lambda x: lax.top_k(x, 10), (normal(1000, 4000),)


def median_filter():
    def run(x):
        shifts = [jnp.roll(x, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1)]
        return jnp.sort(jnp.stack(shifts, -1))[..., 4]

    return run, (normal(300, 300),)


def selection_loop():
    def run(population, noise):
        def step(x, change):
            order = jnp.argsort((x * x).sum(1))
            return x[order[jnp.arange(32) // 2]] + change, None

        return lax.scan(step, population, noise)[0]

    return run, (normal(32, 4), normal(300, 32, 4, scale=0.1))


def sorted_rows():
    return lambda x: (jnp.sort(x), jnp.argsort(x)), (normal(500, 1000),)


def spectral_steps():
    def run(u, weights):
        def step(_, u):
            return jnp.tanh(jnp.fft.irfft2(jnp.fft.rfft2(u) * weights))

        return lax.fori_loop(0, 20, step, u)

    return run, (normal(256, 256), normal(256, 129, scale=0.5))


def split_step():
    def run(u, phase):
        def step(_, u):
            return jnp.fft.ifft(jnp.fft.fft(u * jnp.exp(0.01j * abs(u) ** 2)) * jnp.exp(1j * phase))

        return abs(lax.fori_loop(0, 200, step, u + 0j))

    return run, (normal(256), normal(256))


def spectrogram():
    return lambda x: abs(jnp.fft.rfft(x * jnp.hanning(512))), (normal(2000, 512),)


PROGRAMS = [
    kalman_lu,
    kalman_cholesky,
    newton,
    gauss_newton,
    gauss_newton_qr,
    many_solves,
    many_inverses,
    many_determinants,
    many_choleskys,
    medium_solves,
    gaussian_mixture,
    gaussian_process,
    large_solve,
    many_square_roots,
    nearest_rotations,
    implicit_diffusion,
    beam_search,
    expert_choice,
    nearest_neighbours,
    median_filter,
    selection_loop,
    sorted_rows,
    spectral_steps,
    split_step,
    spectrogram,
]
