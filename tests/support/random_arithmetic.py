"""Seeded programs of arithmetic and views, whose every bit NumPy fixes.

Each step draws its operands from all earlier values, so values are shared, and computed again in
other kernels and under other views. Each result is read through a chain of up to 40 views.
"""

import math
import operator
import random

import numpy as np

# Around these the compiler changes its ways: the lanes of a vector and of a sum, a task, a run, a
# tiny or a small array, a kept row, and the blocks of a reduction.
THRESHOLDS = (4, 8, 16, 32, 64, 128, 256, 512, 4096, 8192, 16384, 32768)
MOST_VIEWS = 40

_BINARY = (operator.add, operator.sub, operator.mul, operator.mul, operator.truediv)
_FLOATS = ("float16", "float32", "float64")


class Program:
    """Call it with a namespace and `inputs`. It gives a tuple."""

    def __init__(self, seed):
        self.random = rng = random.Random(seed)
        self.shape = self._shape_near(THRESHOLDS[seed % len(THRESHOLDS)])
        self.dtype = rng.choice(["float32"] * 3 + ["float64"] * 3 + ["float16"])
        numbers = np.random.default_rng(seed)
        sizes = 2.0 ** numbers.integers(-4, 4, (3, *self.shape))
        self.inputs = list((numbers.normal(size=sizes.shape) * sizes).astype(self.dtype))
        count = len(self.inputs)
        self.steps = [self._step(count + n) for n in range(rng.randint(4, 20))]
        count += len(self.steps)
        self.results = [
            (number, self._views(rng.choice([0, 1, 3, rng.randint(4, MOST_VIEWS)])))
            for number in (count - 1, *rng.sample(range(count), 2))
        ]

    def values(self, m, *inputs):
        values = list(inputs)
        for step, operands in self.steps:
            values.append(step(m, *[values[number] for number in operands]))
        return values

    def __call__(self, m, *inputs):
        values = self.values(m, *inputs)
        return tuple(view(m, values[number]) for number, view in self.results)

    def _shape_near(self, threshold):
        """Either the whole or one axis is just under, at or just over the threshold."""
        rng = self.random
        rows, nudge = rng.choice([1, 2, 3, 5, 7, 12]), rng.choice([-1, 0, 1])
        shape = rows, max(1, threshold // rng.choice([1, rows]) + nudge)
        return shape[:: rng.choice([1, -1])]

    def _step(self, count):
        rng, dtype = self.random, self.dtype
        f, g, c = rng.choice(_BINARY), rng.choice(_BINARY), rng.choice([0.1, 3.0, 0.25, -1.7, 1.0])
        axis, other, view = rng.randrange(2), rng.choice(_FLOATS), self._views(rng.randint(1, 4))
        step = rng.choice(
            [
                lambda m, x, y, z: f(x, y),
                lambda m, x, y, z: x * y + z,
                lambda m, x, y, z: z - x * y,
                lambda m, x, y, z: g(f(x, c), y),
                lambda m, x, y, z: f(c, x),
                lambda m, x, y, z: x * c - view(m, y * c),
                lambda m, x, y, z: m.sqrt(x * x + y**2),
                lambda m, x, y, z: m.where(x * c > y, -z, abs(x)),
                lambda m, x, y, z: f(x.astype(other), y).astype(dtype),
                lambda m, x, y, z: x * c - m.max(abs(x * c), axis, keepdims=True),
                lambda m, x, y, z: f(x[:1], y[:, -1:]),
                lambda m, x, y, z: m.stack([x * y, z, x], -1).astype(float).sum(-1).astype(dtype),
            ]
        )
        return step, [max(rng.randrange(count), rng.randrange(count)) for _ in range(3)]

    def _views(self, count):
        """A function that takes an array through `count` views, and then back to its shape."""
        probe, views = np.empty(self.shape, bool), []
        for _ in range(count):
            views.append(self._view(probe.shape))
            probe = views[-1](np, probe)

        def chain(m, x):
            for view in views:
                x = view(m, x)
            return m.reshape(x, self.shape)

        return chain

    def _view(self, shape):
        """It keeps the number of elements."""
        rng, size = self.random, math.prod(shape)
        axis, order = rng.randrange(len(shape)), rng.sample(range(len(shape)), len(shape))
        extent, stride, factors = shape[axis], rng.choice([2, 3, 1000]), [size]
        for _ in range(rng.randint(1, 2)):
            whole = factors.pop()
            part = rng.choice([n for n in range(1, math.isqrt(whole) + 1) if whole % n == 0])
            factors += rng.sample([part, whole // part], 2)
        shift, missing = rng.randrange(extent), extent - len(range(0, extent, stride))
        strided = (*[slice(None)] * axis, slice(None, None, stride))
        margins = [(0, 0)] * len(shape)
        margins[axis] = missing // 2, missing - missing // 2
        shuffles = [
            lambda m, x: m.reshape(m.transpose(x, order), factors),
            lambda m, x: m.reshape(x.T, shape),
        ]
        return rng.choice(
            [
                *shuffles * 4,
                lambda m, x: m.transpose(x, order),
                lambda m, x: m.reshape(x, factors),
                lambda m, x: m.flip(x, axis),
                lambda m, x: m.roll(x, shift, axis),
                lambda m, x: m.broadcast_to(x, (3, *shape))[1],
                lambda m, x: m.pad(x[strided], margins, constant_values=1),
            ]
        )
