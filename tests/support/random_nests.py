"""Seeded random nests of loops and branches, written as an imperative program's statements.

    module, arguments = random_nest(seed, size)

The variables are three matrices of `size` rows and three scalars. With `only_in_place`, each
statement touches one element or row, or has two matrices trade names, so nothing needs a copy.
"""

import random

import numpy as np

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.ir import Function, Module, TensorType
from plait.ir.types import I32
from plait.text import print_mlir

COLUMNS = 3
ARRAYS, SCALARS = ("a", "b", "c"), ("x", "y", "z")
DEEPEST = 3


def random_nest(seed, size, only_in_place=False):
    data = np.random.default_rng(seed)
    shapes = [(size, COLUMNS)] * len(ARRAYS) + [()] * len(SCALARS)
    arguments = tuple(data.integers(-9, 99, shape, np.int32) for shape in shapes)
    writer = _Writer(random.Random(seed), size, only_in_place)

    def main(*values):
        variables = dict(zip(ARRAYS + SCALARS, values, strict=True))
        writer.statements(variables, 0)
        writer.loop(variables, 0)
        writer.statements(variables, 1)
        return [value for value in variables.values() if writer.random.random() < 0.8]

    body = writer.b.region([TensorType(shape, I32) for shape in shapes], main)
    return Module({"main": Function("main", body)}, printer=print_mlir), arguments


class _Writer:
    """Each statement changes `v`, which has the present value of each variable."""

    def __init__(self, random, size, only_in_place):
        self.random, self.size, self.b = random, size, TensorBuilder()
        self.simple = [self.read, self.read_fixed, self.arithmetic, self.trade]
        self.simple += [self.write, self.write_row, self.scatter, self.exchange, self.maybe_write]
        if not only_in_place:
            self.simple += [self.share, self.whole, self.flip, self.fill, self.total, self.sort]

    def statements(self, v, depth):
        for _ in range(self.random.randint(depth < 2, 4)):
            if depth < DEEPEST and self.random.random() < 0.4:
                self.random.choice([self.loop, self.branch, self.branch])(v, depth)
            else:
                self.random.choice(self.simple)(v, *self.random.sample(ARRAYS, 2))

    def loop(self, v, depth):
        """Its trips are fixed or computed, and its counter may be one of the scalars."""
        b, fixed = self.b, self.random.random() < 0.5
        trips = b.scalar(self.random.randint(0, 3), I32) if fixed else self.below(v, 4)
        counter = self.random.choice([None, *SCALARS])

        def step(i, *state):
            inner = dict(zip(v, state, strict=True)) | ({counter: i} if counter else {})
            self.statements(inner, depth + 1)
            return [b.add(i, 1), *inner.values()]

        state = [b.scalar(0, I32), *v.values()]
        results = b.while_loop(state, lambda i, *_: b.compare("LT", i, trips), step)
        v.update(zip(v, results[1:], strict=True))

    def branch(self, v, depth):
        """Its results are all the variables, or only those that an arm changes."""
        b, count = self.b, self.random.randint(2, 3)
        is_if = count == 2 and self.random.random() < 0.5
        choice = b.subtract(self.below(v, count + 1), 1)
        selector = b.compare("EQ", choice, 0) if is_if else choice

        def arm():
            inner = dict(v)
            self.statements(inner, depth + 1)
            return inner.values()

        arms = [b.region([], arm) for _ in range(count)]
        results = b.create(hlo.IF if is_if else hlo.CASE, [selector], regions=arms)
        for n, (name, value) in enumerate(list(v.items())):
            if self.random.random() < 0.5 or any(arm.results[n] is not value for arm in arms):
                v[name] = results[n]

    def scalar(self, v):
        return v[self.random.choice(SCALARS)]

    def below(self, v, limit):
        return self.b.binary(hlo.REMAINDER, self.b.binary(hlo.AND, self.scalar(v), 0xFFFF), limit)

    def place(self, v):
        return [self.below(v, self.size), self.below(v, COLUMNS)]

    def assign(self, v, value):
        name = self.random.choice(SCALARS)
        value = self.b.reshape(value, ())
        v[name] = value if self.random.random() < 0.5 else self.b.add(v[name], value)

    def arithmetic(self, v, a, other):
        self.assign(v, self.b.add(self.b.multiply(self.scalar(v), 3), self.random.randrange(9)))

    def read(self, v, a, other):
        source, place = v[a], self.place(v)
        if self.random.random() < 0.3:
            source = self.b.reshape(source, [self.size * COLUMNS])
            place = [self.below(v, self.size * COLUMNS)]
        self.assign(v, self.b.dynamic_slice(source, place, [1] * len(place)))

    def read_fixed(self, v, a, other):
        self.assign(v, self.b.slice(v[a], [0, 1], [1, 2]))

    def write(self, v, a, other):
        element = self.b.reshape(self.scalar(v), (1, 1))
        v[a] = self.b.dynamic_update_slice(v[a], element, self.place(v))

    def write_row(self, v, a, other):
        row = self.b.dynamic_slice(v[self.random.choice([a, other])], self.place(v), (1, COLUMNS))
        v[a] = self.b.dynamic_update_slice(v[a], self.b.reverse(row, [1]), self.place(v))

    def scatter(self, v, a, other):
        b = self.b
        start = b.concatenate([b.reshape(x, [1]) for x in self.place(v)], 0)
        attributes = {
            "update_window_dims": (),
            "inserted_window_dims": (0, 1),
            "scatter_dims_to_operand_dims": (0, 1),
            "input_batching_dims": (),
            "scatter_indices_batching_dims": (),
            "index_vector_dim": 0,
        }
        operands = [v[a], start, self.scalar(v)]
        (v[a],) = b.create(hlo.SCATTER, operands, attributes, [b.combiner(hlo.ADD, I32)])

    def exchange(self, v, a, other):
        """Two elements trade places. The second is read after the first is written."""
        old, places = v[a], (self.place(v), self.place(v))
        for source, target in (places, places[::-1]):
            element = self.b.dynamic_slice(old, source, (1, 1))
            v[a] = self.b.dynamic_update_slice(v[a], element, target)

    def maybe_write(self, v, a, other):
        old = v[a]
        for _ in range(self.random.randint(1, 2)):
            self.random.choice([self.write, self.scatter])(v, a, other)
        arms = self.random.sample([old, v[a]], 2)
        v[a] = self.b.select(self.b.compare("EQ", self.below(v, 2), 0), *arms)

    def trade(self, v, a, other):
        v[a], v[other] = v[other], v[a]

    def share(self, v, a, other):
        v[a] = v[other]

    def whole(self, v, a, other):
        v[a] = self.b.add(v[a], v[other])

    def flip(self, v, a, other):
        v[a] = self.b.subtract(self.b.reverse(v[a], [0]), v[other])

    def fill(self, v, a, other):
        v[a] = self.b.broadcast(self.scalar(v), v[a].shape, ())

    def total(self, v, a, other):
        self.assign(v, self.b.reduce(v[a], hlo.ADD, [0, 1]))

    def sort(self, v, a, other):
        """Unless it is short, the program calls Python for it."""
        b, scalar = self.b, TensorType((), I32)
        less = b.region([scalar, scalar], lambda x, y: [b.compare("LT", x, y)])
        (v[a],) = b.create(hlo.SORT, [v[other]], {"dimension": 0, "is_stable": False}, [less])
