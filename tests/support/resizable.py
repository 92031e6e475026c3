"""Random functions of two matrices, `x` of shape (n, m) and `y` of shape (m, k), for any sizes."""

import random

import numpy as np


def softmax(m, x):
    e = m.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def assigned(m, x, y):
    x = x.copy()
    x[1:-1, -1] = x[2:, 0]
    return x


def every_other_zeroed(m, x, y):
    x = x.copy()
    x[::2] = 0
    return x


# Each gives a matrix with as many columns as `x` has. Some read the shape, as users do.
STEPS = [
    lambda m, x, y: softmax(m, x),
    lambda m, x, y: m.tanh(x) * 0.5 + 3,
    lambda m, x, y: x - x.mean(axis=0),
    lambda m, x, y: x / m.sqrt(x.var(axis=1, keepdims=True) + 1),
    lambda m, x, y: x * x.mean(),
    lambda m, x, y: m.tanh(x @ y) @ y.T,
    lambda m, x, y: x + y.sum(axis=1),
    lambda m, x, y: x[2:] + x[:-2] - 2 * x[1:-1],
    lambda m, x, y: x[::2],
    lambda m, x, y: x[:-1:2] + x[1::2],
    lambda m, x, y: x[::-1] - x[:, ::-1],
    lambda m, x, y: x[:20],
    lambda m, x, y: x - x[-1],
    lambda m, x, y: x + x[19],
    lambda m, x, y: m.roll(x, 1, 0) + m.roll(x, -23, 1),
    lambda m, x, y: m.roll(x, 7),
    lambda m, x, y: m.concatenate([x, y.T]),
    lambda m, x, y: m.pad(x, ((1, 2), (0, 0))),
    lambda m, x, y: m.pad(x, ((2, 1), (0, 0)), mode="wrap"),
    lambda m, x, y: m.cumsum(x, axis=0) / 8,
    lambda m, x, y: m.where(x > 0, x, m.zeros_like(x)),
    lambda m, x, y: m.triu(x),
    lambda m, x, y: x * m.argmax(y, axis=1),
    lambda m, x, y: x[m.abs(m.argmax(y, axis=0) - 3)],
    lambda m, x, y: x + x.reshape(-1)[5],
    lambda m, x, y: m.sort(x, axis=0),
    lambda m, x, y: m.stack([x, -x], axis=1).max(axis=1),
    lambda m, x, y: m.einsum("ab,bc->ab", x, y),
    lambda m, x, y: x * (x.shape[0] + 1) ** -0.5,
    lambda m, x, y: x * x.shape[1],
    lambda m, x, y: m.abs(x) ** np.float64(len(x) % 5),
    lambda m, x, y: x + 1 if len(x) % 3 else x * 2,
    lambda m, x, y: -x if x.shape[0] == x.shape[1] else x,
    lambda m, x, y: x + 2 if type(x.size) is int and x.size > 900 else x - 2,
    lambda m, x, y: x[: len(x) // 2],
    lambda m, x, y: x[len(x) // 3 :],
    lambda m, x, y: m.roll(x, y.shape[1], 0),
    lambda m, x, y: x + m.arange(x.shape[1]),
    lambda m, x, y: x + np.linspace(0, 1, 40)[: x.shape[1]],
    lambda m, x, y: x + m.asarray(np.arange(300.0))[: x.shape[0], None],
    assigned,
    every_other_zeroed,
]


def random_function(seed):
    """A function of a namespace and the two matrices."""
    generator = random.Random(seed)
    steps = generator.choices(STEPS, k=generator.randint(1, 3))

    def function(m, x, y):
        for step in steps:
            x = step(m, x, y)
        return x

    return function


def random_sizes(seed, count):
    """Sizes (n, m, k), of which some vary, apart or together, and a few are awkward."""
    generator = random.Random(seed)
    low = generator.choice([3, 20, 33, 60])
    sizes = [generator.randint(low, 2 * low) for _ in range(3)]
    groups = generator.choice([[[0]], [[1]], [[2]], [[0, 1]], [[0], [1]], [[0], [1], [2]]])
    for _ in range(count):
        for group in groups:
            awkward = generator.choice([0, 1, 2, 16, 17, 32, 33, 64, 65, *sizes])
            size = awkward if generator.random() < 0.2 else generator.randint(low, 2 * low)
            for axis in group:
                sizes[axis] = size
        yield tuple(sizes)


def matrices(n, m, k):
    generator = np.random.default_rng([n, m, k])
    return generator.normal(size=(n, m)), generator.normal(size=(m, k))
