"""Seeded random StableHLO programs, with arguments on which every back end must agree.

    module, arguments = random_program(seed)

Rounding cannot change a program's course. A float is used further only while it holds small
whole numbers, on which sums and products are exact in any order; other floats are only results.
"""

import math
import random

import numpy as np

from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.dialects.stablehlo.constraints import window_count
from plait.dialects.stablehlo.indexing import GATHER_NAMES, SCATTER_NAMES
from plait.dialects.stablehlo.linear_algebra import LAYOUTS
from plait.interp import evaluate_op
from plait.ir import Function, Kind, Module, Region, TensorType, Value
from plait.ir.types import BF16, BOOL, C64, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64
from plait.text import print_mlir

ELEMENTS = (F32, F32, F32, F64, F16, BF16, C64, I32, I32, I64, I8, I16, U8, U16, U32, U64, BOOL)
EXTENTS = (1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 17, 33)
MAX_ELEMENTS = 3000
LARGEST_EXACT = 12  # Its square is still exact in bfloat16.

_SHIFTS = [hlo.SHIFT_LEFT, hlo.SHIFT_RIGHT_LOGICAL, hlo.SHIFT_RIGHT_ARITHMETIC]
_LOGIC = [hlo.AND, hlo.OR, hlo.XOR]
_ARITHMETIC = [hlo.ADD, hlo.SUBTRACT, hlo.MULTIPLY]
_ORDER = [hlo.MAXIMUM, hlo.MINIMUM]
_INTEGER = [*_ARITHMETIC, *_ORDER, *_LOGIC, *_SHIFTS, hlo.DIVIDE, hlo.REMAINDER]
_BINARY = {
    Kind.BOOL: _LOGIC,
    Kind.SIGNED: _INTEGER,
    Kind.UNSIGNED: _INTEGER,
    Kind.FLOAT: _ARITHMETIC + _ORDER,
    Kind.COMPLEX: _ARITHMETIC,
}
_UNARY = {
    Kind.BOOL: [hlo.NOT],
    Kind.SIGNED: [hlo.NOT, hlo.NEGATE, hlo.ABS, hlo.SIGN, hlo.POPCNT, hlo.COUNT_LEADING_ZEROS],
    Kind.UNSIGNED: [hlo.NOT, hlo.POPCNT, hlo.COUNT_LEADING_ZEROS],
    Kind.FLOAT: [hlo.NEGATE, hlo.ABS, hlo.SIGN, hlo.FLOOR, hlo.IS_FINITE],
    Kind.COMPLEX: [hlo.NEGATE, hlo.REAL, hlo.IMAG],
}
_ROUNDING = [hlo.EXPONENTIAL, hlo.TANH, hlo.SINE, hlo.LOG, hlo.SQRT, hlo.LOGISTIC, chlo.ERF]


class Generator:
    """Builds a program step by step, evaluating it on the way to see which values stay exact."""

    def __init__(self, seed, elements, empty):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.elements, self.extents = elements, EXTENTS + (0,) * empty
        self.builder = TensorBuilder()
        self.parameters, self.pool, self.results, self.arrays = [], [], [], {}

    def choose(self, options):
        return self.random.choice(list(options))

    def between(self, low, high):
        return self.random.randint(low, high)

    def several(self, count, low, high):
        return tuple(self.between(low, high) for _ in range(count))

    def shuffled(self, items):
        return self.random.sample(list(items), len(items))

    def subset(self, items):
        return [item for item in items if self.random.random() < 0.5]

    def shape(self, rank):
        while math.prod(shape := [self.choose(self.extents) for _ in range(rank)]) > MAX_ELEMENTS:
            pass
        return tuple(shape)

    def parameter(self, shape, element, low=-4, high=4):
        array = self.numbers.integers(low, high + 1, shape)
        if element.kind is Kind.COMPLEX:
            array = array + 1j * self.numbers.integers(low, high + 1, shape)
        value = Value(TensorType(tuple(shape), element))
        self.parameters.append(value)
        self.arrays[value] = np.asarray(array > 0 if element is BOOL else array).astype(
            element.dtype
        )
        return value

    def tensor(self, accepts=lambda type: True):
        """A value whose type is acceptable: usually a recent one, so that ops form chains."""
        known = [value for value in self.pool if accepts(value.tensor)]
        if known and self.random.random() < 0.9:
            return self.choose(known[-3:])
        while True:
            type = TensorType(self.shape(self.between(0, 4)), self.choose(self.elements))
            if accepts(type):
                self.pool.append(self.parameter(type.shape, type.element))
                return self.pool[-1]

    def like(self, shape, element):
        """A value of exactly this type."""
        known = [v for v in self.pool if v.type == TensorType(tuple(shape), element)]
        reuse = known and self.random.random() < 0.7
        return self.choose(known) if reuse else self.parameter(shape, element)

    def index(self, shape, extent):
        """Indices, of which some are out of range."""
        return self.parameter(shape, I32, -1, extent)

    def reduction(self, element):
        kinds = {Kind.BOOL: _LOGIC, Kind.COMPLEX: [hlo.ADD], Kind.FLOAT: [hlo.ADD, *_ORDER]}
        if element in (F16, BF16):
            return self.choose(_ORDER)
        return self.choose(kinds.get(element.kind, [hlo.ADD, hlo.MULTIPLY, *_ORDER, *_LOGIC]))

    def add(self, step):
        done = len(self.builder.ops)
        values = step(self, self.builder)
        if any(r.tensor.size > MAX_ELEMENTS for op in self.builder.ops[done:] for r in op.results):
            del self.builder.ops[done:]
            return
        for op in self.builder.ops[done:]:
            results = evaluate_op(op, [self.arrays[value] for value in op.inputs()])
            self.arrays.update(zip(op.results, results, strict=True))
        for value in [values] if isinstance(values, Value) else values:
            self.results.append(value)
            if step is not rounding and _is_exact(self.arrays[value], value.tensor.element):
                self.pool.append(value)


def _is_exact(array, element):
    return not element.is_inexact or (np.abs(array.astype(complex)) <= LARGEST_EXACT).all()


def _is_real(type):
    return type.element.kind is not Kind.COMPLEX


def _can_sum(type):
    return type.element not in (BOOL, F16, BF16)


def unary(g, b):
    x = g.tensor()
    return b.apply(g.choose(_UNARY[x.tensor.element.kind]), x)


def binary(g, b):
    x = g.tensor()
    element = x.tensor.element
    y = g.like(x.shape, element) if g.between(0, 3) else b.full(x.tensor, g.between(0, 3))
    return b.apply(g.choose(_BINARY[element.kind]), *g.shuffled([x, y]))


def rounding(g, b):
    x = g.tensor(lambda type: type.element.kind is Kind.FLOAT)
    return b.apply(g.choose(_ROUNDING), b.add(b.multiply(b.apply(hlo.ABS, x), 0.25), 0.5))


def select(g, b):
    x = g.tensor(_is_real)
    y = g.like(x.shape, x.tensor.element)
    condition = b.compare(g.choose(["EQ", "NE", "LT", "LE", "GT", "GE"]), x, y)
    element = g.choose(g.elements)
    return b.select(condition, g.like(x.shape, element), g.like(x.shape, element))


def clamp(g, b):
    x = g.tensor(lambda type: _is_real(type) and type.element is not BOOL)
    low, high = (g.like(g.choose([(), x.shape]), x.tensor.element) for _ in range(2))
    return b.apply(hlo.CLAMP, low, x, high)


def convert(g, b):
    return b.convert(g.tensor(_is_real), g.choose(g.elements))


def iota(g, b):
    x = g.tensor(lambda type: type.rank and type.element is not BOOL)
    return b.add(x, b.iota(x.tensor, g.between(0, x.tensor.rank - 1)))


def reshape(g, b):
    x = g.tensor(lambda type: type.size)
    shape, rest = [], x.tensor.size
    for _ in range(g.between(0, 3)):
        shape.append(g.choose(n for n in range(1, rest + 1) if rest % n == 0))
        rest //= shape[-1]
    return b.reshape(x, g.shuffled([*shape, rest]))


def transpose(g, b):
    x = g.tensor()
    return b.transpose(x, g.shuffled(range(x.tensor.rank)))


def reverse(g, b):
    x = g.tensor()
    return b.reverse(x, g.subset(range(x.tensor.rank)))


def broadcast(g, b):
    x = g.tensor(lambda type: type.rank < 4)
    shape = list(g.several(x.tensor.rank + g.between(0, 1), 1, 4))
    dimensions = g.shuffled(range(len(shape)))[: x.tensor.rank]
    for d, extent in zip(dimensions, x.shape, strict=True):
        shape[d] = shape[d] if extent == 1 else extent
    return b.broadcast(x, shape, dimensions)


def slice_(g, b):
    x = g.tensor()
    starts = [g.between(0, n // 2) for n in x.shape]
    limits = [g.between(min(start + 1, n), n) for start, n in zip(starts, x.shape, strict=True)]
    return b.slice(x, starts, limits, g.several(len(starts), 1, 3))


def pad(g, b):
    x = g.tensor()
    low, high = ([g.between(-(n // 3), 2) for n in x.shape] for _ in range(2))
    return b.pad(x, g.like((), x.tensor.element), low, high, g.several(x.tensor.rank, 0, 1))


def concatenate(g, b):
    x = g.tensor(lambda type: type.rank)
    d = g.between(0, x.tensor.rank - 1)
    shapes = [(*x.shape[:d], n, *x.shape[d + 1 :]) for n in (x.shape[d], g.between(1, 3))]
    parts = [x, *(g.like(shape, x.tensor.element) for shape in shapes)]
    return b.concatenate(g.shuffled(parts), d)


def dynamic_slice(g, b):
    x = g.tensor(lambda type: type.rank)
    sizes = [g.between(min(1, n), n) for n in x.shape]
    return b.dynamic_slice(x, [g.index((), n) for n in x.shape], sizes)


def dynamic_update_slice(g, b):
    x = g.tensor(lambda type: type.rank)
    update = g.like([g.between(min(1, n), n) for n in x.shape], x.tensor.element)
    return b.dynamic_update_slice(x, update, [g.index((), n) for n in x.shape])


def reduce(g, b):
    x = g.tensor()
    return b.reduce(x, g.reduction(x.tensor.element), g.subset(range(x.tensor.rank)))


def argmax(g, b):
    x = g.tensor(lambda type: type.rank and _is_real(type))
    element, d = x.tensor.element, g.between(0, x.tensor.rank - 1)

    def keep_larger(value, at, other, other_at):
        is_tied = b.apply(hlo.AND, b.compare("EQ", value, other), b.compare("LT", at, other_at))
        wins = b.apply(hlo.OR, b.compare("GT", value, other), is_tied)
        return b.select(wins, value, other), b.select(wins, at, other_at)

    body = b.region([TensorType((), element), TensorType((), I32)] * 2, keep_larger)
    initial = b.constant(hlo.identity(hlo.MAXIMUM, element)), b.scalar(1 << 30, I32)
    operands = x, b.iota(x.tensor.with_element(I32), d), *initial
    return b.create(hlo.REDUCE, operands, {"dimensions": (d,)}, [body])


def _window(g, rank, padding=1):
    return {
        "window_dimensions": g.several(rank, 1, 3),
        "window_strides": g.several(rank, 1, 2),
        "padding": tuple(g.several(2, 0, padding) for _ in range(rank)),
    }


def reduce_window(g, b):
    x = g.tensor(lambda type: 0 < type.rank < 4 and type.size)
    element, rank = x.tensor.element, x.tensor.rank
    kind = g.reduction(element)
    dilations = {name: g.several(rank, 1, 2) for name in ("base_dilations", "window_dilations")}
    operands = x, b.constant(hlo.identity(kind, element))
    body = b.combiner(kind, element)
    return b.create(hlo.REDUCE_WINDOW, operands, _window(g, rank) | dilations, [body])


def select_and_scatter(g, b, padding=0):
    x = g.tensor(lambda type: 0 < type.rank < 4 and type.size and _can_sum(type) and _is_real(type))
    element, window = x.tensor.element, _window(g, x.tensor.rank, padding)
    source = g.like(tuple(map(window_count, x.shape, *window.values())), element)
    direction = g.choose(["GE", "LE"])
    choose = b.region([TensorType((), element)] * 2, lambda p, q: [b.compare(direction, p, q)])
    regions = choose, b.combiner(hlo.ADD, element)
    return b.create(hlo.SELECT_AND_SCATTER, [x, source, b.scalar(0, element)], window, regions)


def padded_select_and_scatter(g, b):
    """XLA on CPU differs from the specification here: it can select the padding."""
    return select_and_scatter(g, b, padding=1)


def sort(g, b):
    x = g.tensor(lambda type: type.rank and _is_real(type))
    inputs = [x, g.like(x.shape, g.choose(g.elements))][: g.between(1, 2)]
    types = [TensorType((), v.tensor.element) for v in inputs for _ in range(2)]
    direction = g.choose(["LT", "GT"])
    comparator = b.region(types, lambda p, q, *_: [b.compare(direction, p, q)])
    attributes = {"dimension": g.between(0, x.tensor.rank - 1), "is_stable": True}
    return b.create(hlo.SORT, inputs, attributes, [comparator])


def dot(g, b):
    x = g.tensor(_can_sum)
    dimensions = g.shuffled(range(x.tensor.rank))
    batch = dimensions[: g.between(0, 1)]
    summed = dimensions[len(batch) :][: g.between(0, 2)]
    extents = [x.shape[d] for d in batch + summed] + list(g.shape(g.between(0, 1)))
    places = g.shuffled(range(len(extents)))
    y = g.like([extents[places.index(d)] for d in range(len(extents))], x.tensor.element)
    y_batch, y_summed = places[: len(batch)], places[len(batch) :][: len(summed)]
    return b.dot(x, y, (summed, y_summed), (batch, y_batch))


def convolution(g, b):
    element = g.choose(e for e in g.elements if _can_sum(TensorType((), e)))
    count = g.between(1, 2)
    groups, batch_groups = g.choose([(1, 1), (1, 1), (2, 1), (3, 1), (1, 2)])
    inputs, outputs = g.between(1, 3), groups * batch_groups * g.between(1, 3)
    extents = {
        "input": (batch_groups * g.between(1, 2), groups * inputs, *g.several(count, 3, 8)),
        "kernel": (outputs, inputs, *g.several(count, 1, 3)),
    }
    attributes = {
        **{name: g.several(count, 1, 2) for name in ("window_strides", "rhs_dilation")},
        "lhs_dilation": g.several(count, 1, 2),
        "padding": tuple(g.several(2, -1, 2) for _ in range(count)),
        "window_reversal": tuple(g.choose([False, False, True]) for _ in range(count)),
        "feature_group_count": groups,
        "batch_group_count": batch_groups,
    }
    operands = []
    for side, names in LAYOUTS.items():
        order = g.shuffled(range(count + 2))
        attributes.update(zip(names, (*order[:2], tuple(order[2:])), strict=True))
        if side in extents:
            shape = [extents[side][order.index(d)] for d in range(count + 2)]
            operands.append(g.like(shape, element))
    return b.create(hlo.CONVOLUTION, operands, attributes)


def _indexing(g, x, names):
    """Indices, attributes, slice sizes, and the shape of what is gathered or scattered."""
    rank = x.tensor.rank
    batching = tuple(g.subset(g.shuffled(range(rank))[: min(1, rank - 1)]))
    others = g.shuffled([d for d in range(rank) if d not in batching])
    indexed = tuple(others[: g.between(1, len(others))])
    collapsed = tuple(sorted(g.subset(others)))
    sizes = [1 if d in collapsed + batching else g.between(1, n) for d, n in enumerate(x.shape)]
    window = [size for d, size in enumerate(sizes) if d not in collapsed + batching]

    batch = [x.shape[d] for d in batching] + list(g.several(g.between(0, 2), 1, 3))
    vector = g.between(0, len(batch))
    is_implicit = len(indexed) == 1 and vector == len(batch) and g.between(0, 1)
    shape = batch if is_implicit else [*batch[:vector], len(indexed), *batch[vector:]]
    indices = g.index(shape, min(x.shape[d] for d in indexed))
    paired = (int(vector == 0),) if batching else ()

    places = tuple(sorted(g.shuffled(range(len(batch) + len(window)))[: len(window)]))
    for place, size in zip(places, window, strict=True):
        batch.insert(place, size)
    attributes = dict(zip(names, (places, collapsed, batching, paired, indexed), strict=True))
    return indices, attributes | {"index_vector_dim": vector}, tuple(sizes), batch


def gather(g, b):
    x = g.tensor(lambda type: type.rank and type.size)
    indices, attributes, sizes, _ = _indexing(g, x, GATHER_NAMES)
    return b.create(hlo.GATHER, [x, indices], attributes | {"slice_sizes": sizes})


def scatter(g, b):
    x = g.tensor(lambda type: type.rank and type.size)
    element = x.tensor.element
    indices, attributes, _, shape = _indexing(g, x, SCATTER_NAMES)
    body = b.combiner(g.reduction(element), element)
    return b.create(hlo.SCATTER, [x, indices, g.like(shape, element)], attributes, [body])


def _change(g, b, x):
    """A function from values like `x` to others, which uses a value from outside."""
    other, element = g.like(x.shape, x.tensor.element), x.tensor.element
    kind = g.choose([hlo.ADD, hlo.SUBTRACT] if element.is_inexact else _BINARY[element.kind])
    flipped = g.subset(range(x.tensor.rank))
    return lambda value: b.apply(kind, b.reverse(value, flipped), other)


def loop(g, b):
    x = g.tensor()
    change, trips = _change(g, b, x), g.index((), 4)
    return b.while_loop(
        [b.scalar(0, I32), x, g.like(x.shape, x.tensor.element)],
        lambda i, *_: b.compare("LT", i, trips),
        lambda i, first, second: [b.add(i, 1), second, change(first)],
    )


def branch(g, b):
    x = g.tensor()
    count = g.between(1, 3)
    changes = [_change(g, b, x) for _ in range(count)]
    regions = [b.region([], lambda change=change: [change(x)]) for change in changes]
    if count == 2:
        return b.create(hlo.IF, [g.like((), BOOL)], regions=regions)
    return b.create(hlo.CASE, [g.index((), count)], regions=regions)


ELEMENTWISE = (unary, binary, binary, rounding, select, clamp, convert, iota)
VIEWS = (reshape, transpose, reverse, broadcast, slice_, pad, concatenate)
INDEXING = (dynamic_slice, dynamic_update_slice, gather, scatter)
REDUCTIONS = (reduce, reduce, argmax, reduce_window, select_and_scatter, sort)
PRODUCTS = (dot, convolution)
CONTROL = (loop, branch)
XLA_STEPS = ELEMENTWISE + VIEWS + INDEXING + REDUCTIONS + PRODUCTS + CONTROL
ALL_STEPS = (*XLA_STEPS, padded_select_and_scatter)


def random_program(seed, length=10, steps=ALL_STEPS, elements=ELEMENTS, empty=False):
    """A module of about `length` steps, and its arguments.

    `elements` must include F32 or F64. With `empty`, some tensors have no elements.
    """
    g = Generator(seed, elements, empty)
    while len(g.results) < length:
        g.add(g.choose(steps))
    used = {value for op in g.builder.ops for value in op.inputs()}
    results = [value for value in g.results if value not in used or not g.between(0, 4)]
    body = Region(g.parameters, g.builder.ops, results or g.results[-1:])
    module = Module({"main": Function("main", body)}, printer=print_mlir)
    return module, tuple(g.arrays[value] for value in g.parameters)
