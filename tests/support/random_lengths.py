"""Seeded random programs whose extents are formulas over run-time lengths.

    module, lengths = random_bounded_program(seed)

Floats are ordinary ones, so that a change in the order of a sum shows. Only a value that no sum or
function has rounded decides anything, so rounding cannot change a program's course.
"""

import math
import random

import numpy as np

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.dialects.stablehlo.linear_algebra import LAYOUTS
from plait.index import ceil_div
from plait.index.extents import ComputedLength, Length, bound, least, length_range
from plait.ir import Function, Module, Region, TensorType, Value
from plait.ir.types import F32, F64, I8, I32, I64
from plait.text import print_mlir

SIZES = (3, 9, 20, 40, 100, 200, 300, 700, 1500, 3000, 40_000)
FIXED = (1, 2, 3, 4, 8, 13, 24, 70)
MOST_ELEMENTS = 400_000


class Generator:
    def __init__(self, seed, elements):
        self.random, self.b = random.Random(seed), TensorBuilder()
        self.choose, self.between = self.random.choice, self.random.randint
        sizes = [self.choose(SIZES), self.choose(SIZES[:6])][: self.between(1, 2)]
        self.lengths = [Length(x, *length_range(n)) for x, n in zip("nm", sizes, strict=False)]
        self.element = self.choose(elements)
        self.parameters, self.rounded, self.loops = [], set(), 0

    def extent(self):
        return self.choose(self.lengths if self.random.random() < 0.6 else FIXED)

    def parameter(self, shape, element=None):
        """An argument of this shape, or a part of a larger one if the shape could be empty."""
        whole = [n if least(n) and self.is_given(n) else bound(n) + 1 for n in shape]
        self.parameters.append(Value(TensorType(tuple(whole), element or self.element)))
        return self.b.slice(self.parameters[-1], [0] * len(shape), shape)

    def is_given(self, extent):
        return getattr(extent, "lengths", set()) <= set(self.lengths)

    def first(self):
        while True:
            shape = [self.lengths[0], *[self.extent() for _ in range(self.between(0, 2))]]
            if bound(math.prod(shape)) <= MOST_ELEMENTS:
                return self.parameter(self.random.sample(shape, len(shape)))

    def axis(self, x):
        return self.random.randrange(x.tensor.rank)

    def chain(self, x, count):
        """Some steps, each on the result of the one before."""
        values = [x]
        while len(values) <= count:
            x, done = values[-1], (len(self.b.ops), len(self.parameters))
            y = self.choose(STEPS)(self, self.b, x) if x.shape else spread(self, self.b, x)
            made = [*self.parameters[done[1] :], y or x]
            if y is None or any(bound(v.tensor.size) > MOST_ELEMENTS for v in made):
                del self.b.ops[done[0] :], self.parameters[done[1] :]
                continue
            if x in self.rounded:
                self.rounded.add(y)
            values.append(y)
        return values[1:]

    def inexact(self, x):
        if self.element.is_inexact:
            self.rounded.add(x)
        return x


def replaced(shape, d, *extents):
    return (*shape[:d], *extents, *shape[d + 1 :])


def along(x, d, number, default=0):
    return [number if other == d else default for other in range(x.tensor.rank)]


def elementwise(g, b, x):
    kind = g.choose([hlo.ADD, hlo.SUBTRACT, hlo.MULTIPLY, hlo.MAXIMUM])
    kept = [d for d in range(x.tensor.rank) if g.random.random() < 0.7]
    other = b.broadcast(g.parameter([x.shape[d] for d in kept]), x.shape, kept)
    return b.binary(kind, x, other)


def function(g, b, x):
    return g.inexact(b.apply(hlo.TANH, x)) if g.element.is_inexact else None


def spread(g, b, x):
    d = g.between(0, x.tensor.rank)
    shape = (*x.shape[:d], g.extent(), *x.shape[d:])
    wide = b.broadcast(x, shape, [n + (n >= d) for n in range(x.tensor.rank)])
    return elementwise(g, b, wide) if x.tensor.rank < 4 else None


def positions(g, b, x):
    d, type = g.axis(x), x.tensor.with_element(I32)
    from_end = b.subtract(b.full(type, x.shape[d]), b.iota(type, d))
    return b.select(b.compare("LT", from_end, g.between(1, 30)), b.apply(hlo.NEGATE, x), x)


def transpose(g, b, x):
    return b.transpose(x, g.random.sample(range(x.tensor.rank), x.tensor.rank))


def reverse(g, b, x):
    return b.reverse(x, [g.axis(x)])


def cut(g, b, x):
    d = g.axis(x)
    start = g.between(0, min(3, least(x.shape[d])))
    limit = x.shape[d] - g.between(0, min(3, least(x.shape[d]) - start))
    strides = along(x, d, g.choose([1, 1, 2, 3]), 1)
    return b.slice(x, along(x, d, start), replaced(x.shape, d, limit), strides)


def stencil(g, b, x):
    d = g.axis(x)
    if least(x.shape[d]) < 2:
        return None
    left, middle, right = (b.slice_along(x, d, n, x.shape[d] - 2 + n) for n in range(3))
    return b.subtract(b.add(left, right), middle)


def pad(g, b, x):
    d = g.axis(x)
    low, high = g.choose([0, 1, 2, 20]), g.choose([0, 1, 5, g.extent()])
    interior = g.choose([0, 0, 1]) if least(x.shape[d]) else 0
    filler = b.scalar(g.between(0, 2), g.element)
    return b.pad(x, filler, along(x, d, low), along(x, d, high), along(x, d, interior))


def join(g, b, x):
    d = g.axis(x)
    other = g.choose([x, g.parameter(replaced(x.shape, d, g.extent()))])
    return b.concatenate(g.random.sample([x, other], 2), d)


def roll(g, b, x):
    d = g.axis(x)
    extent = x.shape[d]
    shifts = [g.between(0, min(5, least(extent))), extent // 2]
    shifts += [other for other in g.lengths if least(extent - other) >= 0]
    start = extent - g.choose(shifts)
    return b.concatenate([b.slice_along(x, d, start, extent), b.slice_along(x, d, 0, start)], d)


def reshape(g, b, x):
    d, shape = g.axis(x), x.shape
    if d + 1 == len(shape):
        return b.reshape(x, g.random.sample(shape, len(shape)))
    return b.reshape(x, (*shape[:d], shape[d] * shape[d + 1], *shape[d + 2 :]))


def reduce(g, b, x):
    axes = sorted({g.axis(x), g.axis(x)})
    if g.random.random() < 0.3:
        x = b.multiply(x, x)
    if g.random.random() < 0.2 and all(least(x.shape[d]) for d in axes):
        return b.reduce(x, hlo.MAXIMUM, axes)
    return g.inexact(b.reduce(x, hlo.ADD, axes))


def normalise(g, b, x):
    """Each element less the sum of its row, which one kernel computes as it does a softmax."""
    d = g.axis(x)
    x = b.apply(hlo.TANH, x) if g.element.is_inexact else x
    others = [n for n in range(x.tensor.rank) if n != d]
    return g.inexact(b.subtract(x, b.broadcast(b.reduce(x, hlo.ADD, [d]), x.shape, others)))


def argmax(g, b, x):
    def better(best, place, value, position):
        wins = b.compare("GT", value, best)
        return [b.select(wins, value, best), b.select(wins, position, place)]

    if x in g.rounded:
        return None
    d = g.axis(x)
    start = [b.constant(hlo.identity(hlo.MAXIMUM, g.element)), b.scalar(0, I32)]
    inputs = [x, b.iota(x.tensor.with_element(I32), d)]
    body = b.region([v.type for v in start] * 2, better)
    return b.convert(
        b.create(hlo.REDUCE, inputs + start, {"dimensions": (d,)}, [body])[1], g.element
    )


def windows(g, b, x):
    d, ones = g.axis(x), (1,) * x.tensor.rank
    extent = x.shape[d]
    if not least(extent):
        return None
    size = g.choose([extent, extent, 2, 3, 9]) if bound(extent) <= 2048 else 3
    edges = g.choose([(size - 1, 0), (0, size - 1)])
    attributes = {
        "window_dimensions": tuple(along(x, d, size, 1)),
        "window_strides": tuple(along(x, d, 1 if size is extent else g.between(1, 2), 1)),
        "padding": tuple(along(x, d, edges, (0, 0))),
        "base_dilations": ones,
        "window_dilations": ones,
    }
    operands, body = [x, b.scalar(0, g.element)], b.combiner(hlo.ADD, g.element)
    return g.inexact(b.create(hlo.REDUCE_WINDOW, operands, attributes, [body])[0])


def product(g, b, x):
    axes = g.random.sample(range(x.tensor.rank), x.tensor.rank)
    count = g.choose([1, 1, 1, 2])
    summed, batch = axes[:count], axes[count : count + (g.random.random() < 0.3)]
    roles = [*summed, *batch, *[None] * g.choose([0, 1, 1, 1])]
    g.random.shuffle(roles)
    y = g.parameter([g.extent() if d is None else x.shape[d] for d in roles])
    pairs = [(axes, [roles.index(d) for d in axes]) for axes in (summed, batch)]
    if g.random.random() < 0.5:
        return g.inexact(b.dot(y, x, *[pair[::-1] for pair in pairs]))
    return g.inexact(b.dot(x, y, *pairs))


def convolution(g, b, x):
    if x.tensor.rank != 3 or not least(x.shape[2]):
        return None
    weights = g.parameter([g.choose([3, 8, 24]), x.shape[1], 3])
    roles = {
        name: d for names in LAYOUTS.values() for name, d in zip(names, (0, 1, (2,)), strict=True)
    }
    attributes = {"window_strides": (1,), "lhs_dilation": (1,), "rhs_dilation": (1,), **roles}
    attributes |= {"padding": ((1, 1),), "window_reversal": (False,)}
    attributes |= {"feature_group_count": 1, "batch_group_count": 1}
    return g.inexact(b.create(hlo.CONVOLUTION, [x, weights], attributes)[0])


def starts(g, x):
    return [g.parameter((), I64) for _ in x.shape]


def part_of(g, x):
    return [g.choose([n, ceil_div(n, 3), min(2, least(n))]) for n in x.shape]


def dynamic_slice(g, b, x):
    return b.dynamic_slice(x, starts(g, x), part_of(g, x))


def update(g, b, x):
    return b.dynamic_update_slice(x, g.parameter(part_of(g, x)), starts(g, x))


def gather(g, b, x):
    d = g.axis(x)
    if not least(x.shape[d]):
        return None
    return b.apply(
        hlo.GATHER,
        x,
        g.parameter([g.extent()], I64),
        offset_dims=tuple(n for n in range(x.tensor.rank) if n != d),
        collapsed_slice_dims=(d,),
        operand_batching_dims=(),
        start_indices_batching_dims=(),
        start_index_map=(d,),
        index_vector_dim=1,
        slice_sizes=replaced(x.shape, d, 1),
    )


def scatter(g, b, x):
    d, count = g.axis(x), g.extent()
    if not least(x.shape[d]):
        return None
    attributes = {
        "update_window_dims": tuple(n for n in range(x.tensor.rank) if n != d),
        "inserted_window_dims": (d,),
        "input_batching_dims": (),
        "scatter_indices_batching_dims": (),
        "scatter_dims_to_operand_dims": (d,),
        "index_vector_dim": 1,
    }
    operands = [x, g.parameter([count], I64), g.parameter(replaced(x.shape, d, count))]
    body = b.combiner(hlo.ADD, g.element)
    return g.inexact(b.create(hlo.SCATTER, operands, attributes, [body])[0])


def same_shape(g, b, x):
    return g.choose([elementwise, reverse, roll, update, positions])(g, b, x)


def counted(b, trips, x, body):
    """`body(i, x)` for each `i` below `trips`."""
    return b.while_loop(
        [b.scalar(0), x],
        lambda i, _: b.compare("LT", i, b.scalar(trips)),
        lambda i, x: [b.add(i, 1), body(i, x)],
    )[1]


def loop(g, b, x):
    return counted(b, g.between(0, 3), x, lambda _, x: same_shape(g, b, x))


def branch(g, b, x):
    arms = [b.region((), lambda: [same_shape(g, b, x)]), b.region((), lambda: [x])]
    return b.create(hlo.IF, [b.compare("GT", g.parameter((), I64), 20)], regions=arms)[0]


def triangle(g, b, x):
    """Adds up a function of `x[..., :j]`, for a `j` that each trip computes, from 0 to the end."""
    d = g.axis(x)
    g.loops += 1
    j = ComputedLength(f"j{g.loops}", 0, x.shape[d])
    if not least(x.shape[d]) or not g.is_given(x.tensor.size):
        return None

    def trip(i, total):
        b.bind_length(b.multiply(b.multiply(i, i), b.scalar(x.shape[d] // 9 + 1)), j)
        part = g.choose([b.slice_along(x, d, 0, j), b.slice_along(x, d, j, x.shape[d])])
        g.rounded.add(part)
        y = g.chain(part, g.between(1, 2))[-1]
        return b.add(total, b.reduce(b.apply(hlo.ABS, y), hlo.ADD, range(y.tensor.rank)))

    return g.inexact(counted(b, 4, b.scalar(0, g.element), trip))


STEPS = (
    *(elementwise, function, spread, positions, transpose, reverse, cut, stencil, pad, join, roll),
    *(reshape, reduce, reduce, normalise, argmax, windows, product, product, convolution),
    *(dynamic_slice, update, gather, scatter, loop, branch, triangle),
)


def random_bounded_program(seed, elements=(F32, F32, F32, F64, F64, I32, I8)):
    g = Generator(seed, elements)
    *others, last = g.chain(g.first(), g.between(1, 4))
    results = [*[x for x in others if g.random.random() < 0.3], last]
    body = Region(g.parameters, g.b.ops, results)
    return Module({"main": Function("main", body)}, printer=print_mlir), g.lengths


def module_of(types, body):
    """The module whose entry gives `body(builder, *arguments)`."""
    b = TensorBuilder()
    entry = Function("main", b.region(types, lambda *arguments: body(b, *arguments)))
    return Module({"main": entry}, printer=print_mlir)


def random_arguments(module, seed):
    """For a static module. Indices lie a little outside their ranges as well as inside."""
    numbers = np.random.default_rng(seed)

    def array(type):
        if type.element.is_inexact:
            return np.asarray(numbers.standard_normal(type.shape), type.element.dtype)
        return np.asarray(numbers.integers(-3, 45, type.shape), type.element.dtype)

    return [array(value.tensor) for value in module.entry().body.arguments]
