"""More JAX programs: solvers, small products in loops, depthwise layers and random numbers."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

RNG = np.random.default_rng(0)


def normal(*shape, scale=1.0):
    return (scale * RNG.standard_normal(shape)).astype(np.float32)


def conjugate_gradient():
    def laplacian(u):
        padded = jnp.pad(u, 1)
        return 4.5 * u - padded[:-2, 1:-1] - padded[2:, 1:-1] - padded[1:-1, :-2] - padded[1:-1, 2:]

    return lambda b: jax.scipy.sparse.linalg.cg(laplacian, b, tol=0, maxiter=50)[0], (
        normal(300, 300),
    )


def kalman_filter():
    def run(a, h, observations):
        def step(state, y):
            x, p = a @ state[0], a @ state[1] @ a.T + 0.1 * jnp.eye(12)
            gain = p @ h / (h @ p @ h + 1.0)
            x = x + gain * (y - h @ x)
            return (x, p - jnp.outer(gain, h @ p)), x

        return lax.scan(step, (jnp.zeros(12), jnp.eye(12)), observations)[1]

    return run, (normal(12, 12, scale=0.2), normal(12), normal(2000))


def _convolve(x, w, stride=1, groups=1, layout=("NHWC", "HWIO", "NHWC")):
    return lax.conv_general_dilated(
        x, w, (stride, stride), "SAME", dimension_numbers=layout, feature_group_count=groups
    )


def _batch_norm(x, axes=(0, 1, 2)):
    return (x - x.mean(axes, keepdims=True)) * lax.rsqrt(x.var(axes, keepdims=True) + 1e-5)


def depthwise_train():
    def loss(blocks, x):
        for stride, (depthwise, pointwise) in zip((1, 2, 1), blocks, strict=True):
            x = jax.nn.silu(_batch_norm(_convolve(x, depthwise, stride, x.shape[-1])))
            x = jnp.tanh(_convolve(x, pointwise))
        return jnp.mean(x**2)

    widths = ((32, 48), (48, 96), (96, 96))
    blocks = [(normal(3, 3, 1, a), normal(1, 1, a, b, scale=a**-0.5)) for a, b in widths]
    return jax.value_and_grad(loss), (blocks, normal(8, 56, 56, 32))


def resnet_channels_first():
    def run(stem, blocks, x):
        layout = ("NCHW", "OIHW", "NCHW")
        x = jax.nn.relu(_convolve(x, stem, 2, layout=layout))
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), "SAME")
        for first, second in blocks:
            y = jax.nn.relu(_batch_norm(_convolve(x, first, layout=layout), (0, 2, 3)))
            x = jax.nn.relu(x + _convolve(y, second, layout=layout))
        return x.mean((2, 3))

    blocks = [[normal(64, 64, 3, 3, scale=1 / 24) for _ in range(2)] for _ in range(2)]
    return run, (normal(64, 3, 7, 7, scale=0.1), blocks, normal(4, 3, 112, 112))


def strided_cnn_train():
    def loss(filters, x):
        x = jnp.tanh(_convolve(x, filters[0]))
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        for w in filters[1:]:
            x = jnp.tanh(_convolve(x, w, 2))
        return jnp.mean(x**2)

    filters = [normal(3, 3, a, b, scale=(9 * a) ** -0.5) for a, b in ((1, 16), (16, 32), (32, 48))]
    return jax.value_and_grad(loss), (filters, normal(64, 28, 28, 1))


def monte_carlo():
    def price(seed):
        steps = 0.01 * jax.random.normal(jax.random.key(seed), (20_000, 64))
        paths = 100 * jnp.exp(jnp.cumsum(steps, axis=1))
        return jnp.mean(jnp.maximum(paths.mean(1) - 100, 0))

    return price, (np.int32(3),)


def gru_train():
    def loss(w, u, inputs):
        def cell(h, x):
            (r, z, n), (hr, hz, hn) = jnp.split(x @ w, 3, 1), jnp.split(h @ u, 3, 1)
            z = jax.nn.sigmoid(z + hz)
            h = (1 - z) * jnp.tanh(n + jax.nn.sigmoid(r + hr) * hn) + z * h
            return h, h

        return jnp.mean(lax.scan(cell, jnp.zeros((32, 96)), inputs)[1] ** 2)

    arguments = normal(40, 288, scale=0.15), normal(96, 288, scale=0.1), normal(60, 32, 40)
    return jax.value_and_grad(loss, (0, 1)), arguments


def graph_network():
    def run(w, nodes, senders, receivers):
        for _ in range(3):
            messages = jnp.tanh((nodes[senders] - nodes[receivers]) @ w)
            nodes = nodes + 0.1 * jax.ops.segment_sum(messages, receivers, len(nodes))
        return nodes

    edges = RNG.integers(5000, size=(2, 40_000), dtype="int32")
    return run, (normal(32, 32, scale=0.2), normal(5000, 32), *edges)


def pendulums():
    def run(state):
        def slope(s):
            return jnp.stack([s[:, 1], -jnp.sin(s[:, 0]) - 0.1 * s[:, 1]], axis=1)

        def step(_, s):
            a = slope(s)
            b = slope(s + 0.005 * a)
            c = slope(s + 0.005 * b)
            return s + 0.01 / 6 * (a + 2 * b + 2 * c + slope(s + 0.01 * c))

        return lax.fori_loop(0, 200, step, state)

    return run, (normal(5000, 2),)


def sort_and_sample():
    def run(logits):
        top, _ = lax.top_k(logits, 40)
        return jnp.cumsum(jnp.sort(jax.nn.softmax(logits), axis=1), axis=1)[:, -50:], top

    return run, (normal(32, 8000),)


def poisson_3d():
    def run(u, source):
        def step(_, u):
            sides = [jnp.roll(u, shift, axis) for shift in (1, -1) for axis in range(3)]
            return u.at[1:-1, 1:-1, 1:-1].set((sum(sides) + source)[1:-1, 1:-1, 1:-1] / 6)

        return lax.fori_loop(0, 30, step, u)

    return run, (normal(67, 67, 67), normal(67, 67, 67))


def power_iteration():
    def run(a, v):
        return lax.fori_loop(0, 200, lambda _, v: a @ v / jnp.linalg.norm(a @ v), v)

    return run, (np.abs(normal(200, 200)), np.abs(normal(200)))


def page_rank():
    def run(senders, receivers):
        def step(_, rank):
            return 0.15 + 0.085 * jnp.zeros_like(rank).at[receivers].add(rank[senders])

        return lax.fori_loop(0, 15, step, jnp.ones(20_000))

    return run, tuple(RNG.integers(20_000, size=(2, 200_000), dtype="int32"))


def scalar_filter():
    def run(signal):
        return lax.scan(lambda level, x: (0.9 * level + jnp.tanh(x),) * 2, 0.0, signal)[1]

    return run, (normal(50_000),)


def langevin():
    def run(x, seed):
        def step(x, key):
            return x - 0.01 * (x**3 - x) + 0.1 * jax.random.normal(key, x.shape), None

        return lax.scan(step, x, jax.random.split(jax.random.key(seed), 200))[0]

    return run, (normal(1000, 3), np.int32(1))


PROGRAMS = [
    conjugate_gradient,
    kalman_filter,
    depthwise_train,
    resnet_channels_first,
    strided_cnn_train,
    monte_carlo,
    gru_train,
    graph_network,
    pendulums,
    sort_and_sample,
    poisson_3d,
    power_iteration,
    page_rank,
    scalar_filter,
    langevin,
]
