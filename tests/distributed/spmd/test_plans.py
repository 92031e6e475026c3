"""Each plan, on random shapes and attributes with random shardings, against the interpreter."""

import math
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.sharded import assert_partition_agrees, randomly_sharded

import plait
import plait.numpy as xp
from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.distributed.sharding.rules import RULES
from plait.distributed.spmd.plans import PLANS
from plait.ir import Region, TensorType, Value
from plait.ir.types import F64, I32, element_of


class Case(TensorBuilder):
    """Builds a function and its inputs together."""

    def __init__(self, rng):
        super().__init__()
        self.rng = rng
        self.numbers = np.random.default_rng(rng.getrandbits(32))
        self.inputs = {}

    def given(self, array):
        value = Value(TensorType(array.shape, element_of(array.dtype)))
        self.inputs[value] = array
        return value

    def floats(self, shape):
        return self.given(np.asarray(self.numbers.standard_normal(shape)))

    def integers(self, shape, low, high):
        return self.given(np.asarray(self.numbers.integers(low, high, shape), np.int32))

    def extent(self):
        return self.rng.choice([1, 2, 3, 4, 5, 6, 7, 8, 8, 12, 13, 16])

    def shape(self, low=1, high=3):
        return tuple(self.extent() for _ in range(self.rng.randint(low, high)))

    def some(self, items):
        return tuple(item for item in items if self.rng.random() < 0.5)

    def each(self, items, low, high):
        return tuple(self.rng.randint(low, high) for _ in items)

    def start(self, extent):
        """An index that may be out of range, and may be a constant."""
        if self.rng.random() < 0.5:
            return self.scalar(self.rng.randint(-1, extent), I32)
        return self.integers((), -1, extent + 1)


def elementwise(c):
    shape = c.shape()
    x, y = c.floats(shape), c.floats(shape)
    return [c.select(c.compare("LT", x, y), c.add(x, c.constant(c.numbers.random(shape))), y)]


def iota_and_broadcast(c):
    shape = c.shape()
    dims = c.some(range(len(shape)))
    x = c.floats([shape[d] if c.rng.random() < 0.7 else 1 for d in dims])
    counts = c.iota(TensorType(shape, F64), c.rng.randrange(len(shape)))
    return [c.add(c.broadcast(x, shape, dims), counts), counts]


def transpose(c):
    x = c.floats(c.shape())
    return [c.transpose(x, c.rng.sample(range(len(x.shape)), len(x.shape)))]


def reshape(c):
    primes = [c.rng.choice([1, 2, 2, 2, 3, 5]) for _ in range(c.rng.randint(1, 6))]

    def grouped():
        cuts = [0, *c.some(range(1, len(primes)))[:3], len(primes)]
        if c.rng.random() < 0.3:
            c.rng.shuffle(primes)
        return [math.prod(primes[cuts[i] : cuts[i + 1]]) for i in range(len(cuts) - 1)]

    return [c.reshape(c.floats(grouped()), grouped())]


def products(c):
    batch, m, k, n = (c.extent() for _ in range(4))

    def product():
        return c.dot(c.floats((batch, m, k)), c.floats((k, batch, n)), ([2], [0]), ([0], [1]))

    return [c.transpose(c.subtract(product(), product()), (0, 2, 1))]


def reduce(c):
    x, kind = c.floats(c.shape()), c.rng.choice([hlo.ADD, hlo.MULTIPLY, hlo.MAXIMUM, hlo.MINIMUM])
    dims = c.some(range(len(x.shape)))
    body = c.combiner(kind, F64)
    return [
        c.reduce(x, kind, dims),
        *c.create(hlo.REDUCE, [x, c.floats(())], {"dimensions": dims}, [body]),
    ]


def reduce_by_a_body_of_its_own(c):
    x, counts = c.floats(shape := c.shape()), c.integers(shape, 0, 9)
    attributes = {"dimensions": c.some(range(len(shape)))}
    scalars = [TensorType((), F64), TensorType((), I32)] * 2
    both = c.region(scalars, lambda a, i, b, j: [c.add(a, b), c.add(i, j)])
    initial = c.rng.choice([c.floats(()), c.scalar(0, F64), c.scalar(5, F64)])
    return c.create(hlo.REDUCE, [x, counts, initial, c.start(2)], attributes, [both])


def argmax(c):
    x = c.floats(c.shape())
    dim = c.rng.randrange(len(x.shape))

    def larger(a, i, b, j):
        wins = c.compare("GE", a, b)
        return c.select(wins, a, b), c.select(wins, i, j)

    body = c.region([TensorType((), F64), TensorType((), I32)] * 2, larger)
    operands = x, c.iota(x.tensor.with_element(I32), dim), c.scalar(-np.inf, F64), c.scalar(0, I32)
    return c.create(hlo.REDUCE, operands, {"dimensions": (dim,)}, [body])


def sort_and_top_k(c):
    x = c.floats(c.shape())
    less = c.region([TensorType((), F64)] * 2, lambda a, b: [c.compare("LT", a, b)])
    ordered = c.create(hlo.SORT, [x], {"dimension": c.rng.randrange(len(x.shape))}, [less])
    return [*ordered, *c.create(chlo.TOP_K, [x], {"k": c.rng.choice([1, x.shape[-1]])})]


def slice_(c):
    x = c.floats(c.shape())
    bounds = [sorted(c.each("ab", 0, n)) if c.rng.random() < 0.8 else (0, n) for n in x.shape]
    return [c.slice(x, *zip(*bounds, strict=True), c.each(x.shape, 1, c.rng.choice([1, 3])))]


def pad(c):
    x = c.floats(c.shape(1, 2))
    low, high = ([c.rng.randint(-(n // 2), 9) for n in x.shape] for _ in "ab")
    return [c.pad(x, c.floats(()), low, high, c.each(x.shape, 0, c.rng.choice([0, 2])))]


def reverse(c):
    x = c.floats(c.shape())
    return [c.reverse(x, c.some(range(len(x.shape))))]


def concatenate(c):
    shape = c.shape(1, 2)
    dim = c.rng.randrange(len(shape))
    parts = [c.floats((*shape[:dim], c.extent(), *shape[dim + 1 :])) for _ in range(3)]
    return [c.concatenate(parts, dim)]


def joined_slices(c):
    x = c.floats(c.shape(1, 2))
    cuts = [sorted(c.each("ab", 0, x.shape[0])) for _ in range(2)]
    if c.rng.random() < 0.5:
        cuts = [(cuts[0][0], x.shape[0]), (0, cuts[0][0])]
    return [c.concatenate([*(c.slice_along(x, 0, *cut) for cut in cuts), *c.some([x])], 0)]


def dynamic_slices(c):
    x = c.floats(c.shape())
    sizes = [c.rng.choice([n, c.rng.randint(1, n)]) for n in x.shape]
    starts = [c.start(n) for n in x.shape]
    return [c.dynamic_slice(x, starts, sizes), c.dynamic_update_slice(x, c.floats(sizes), starts)]


def _indexing(c):
    """A table, indices, the window, and the dimension numbers that gather and scatter share."""
    table, batch = c.shape(), c.shape(0, 2)
    batching = bool(batch) and c.rng.random() < 0.3
    table = batch[:batching] + table
    free = range(batching, len(table))
    indexed = c.some(free) or (free[0],)
    sizes = [1] * batching + [
        c.rng.choice([1, 1, table[d], c.rng.randint(1, table[d])]) for d in free
    ]
    collapsed = tuple(d for d in free if sizes[d] == 1 and c.rng.random() < 0.8)
    window = [sizes[d] for d in free if d not in collapsed]
    implicit = len(indexed) == 1 and c.rng.random() < 0.5
    shape = batch if implicit else (*batch, len(indexed))
    if batch:
        indices = c.integers(shape, -1, max(table) + 1)
    else:
        indices = c.constant(np.asarray(c.numbers.integers(0, 3, shape), np.int32))
    window_dims = tuple(range(len(batch), len(batch) + len(window)))
    numbers = window_dims, collapsed, (0,) * batching, (0,) * batching, indexed
    return c.floats(table), indices, tuple(sizes), (*batch, *window), numbers, len(batch)


def gather(c):
    table, indices, sizes, _, numbers, vector_dim = _indexing(c)
    attributes = dict(zip(hlo.indexing.GATHER_NAMES, numbers, strict=True))
    return [
        c.apply(
            hlo.GATHER, table, indices, slice_sizes=sizes, index_vector_dim=vector_dim, **attributes
        )
    ]


def scatter(c):
    table, indices, _, shape, numbers, vector_dim = _indexing(c)
    attributes = dict(zip(hlo.indexing.SCATTER_NAMES, numbers, strict=True))
    body = c.combiner(c.rng.choice([hlo.ADD, hlo.MAXIMUM, hlo.MULTIPLY]), F64)
    if c.rng.random() < 0.3:
        body = c.region([TensorType((), F64)] * 2, lambda _, update: [update])
    operands = table, indices, c.floats(shape)
    return c.create(hlo.SCATTER, operands, attributes | {"index_vector_dim": vector_dim}, [body])


def _padding(c, dims, low=-1):
    return tuple(c.each("ab", low, 3) if c.rng.random() < 0.6 else (0, 0) for _ in dims)


def reduce_window(c):
    x = c.floats([n + 3 for n in c.shape(1, 2)])
    attributes = {
        "window_dimensions": c.each(x.shape, 1, 4),
        "window_strides": c.each(x.shape, 1, 3),
        "base_dilations": c.each(x.shape, 1, 2),
        "window_dilations": c.each(x.shape, 1, 2),
        "padding": _padding(c, x.shape),
    }
    body = c.combiner(hlo.ADD, F64)
    return c.create(hlo.REDUCE_WINDOW, [x, c.scalar(0, F64)], attributes, [body])


def select_and_scatter(c):
    x = c.floats([n + 3 for n in c.shape(1, 2)])
    sizes, strides = c.each(x.shape, 1, 4), c.each(x.shape, 1, 3)
    padding = ((0, 0),) * len(sizes) if c.rng.random() < 0.8 else ((0, 1),) * len(sizes)
    rooms = [n + high - size for n, (_, high), size in zip(x.shape, padding, sizes, strict=True)]
    source = c.floats([room // stride + 1 for room, stride in zip(rooms, strides, strict=True)])
    select = c.region([TensorType((), F64)] * 2, lambda a, b: [c.compare("GE", a, b)])
    attributes = {"window_dimensions": sizes, "window_strides": strides, "padding": padding}
    regions = select, c.combiner(hlo.ADD, F64)
    return c.create(hlo.SELECT_AND_SCATTER, [x, source, c.floats(())], attributes, regions)


def convolution(c):
    image = [n + 3 for n in c.shape(1, 2)]
    kernel = [c.rng.choice([1, 2, 3, n - 1, n]) for n in image]
    batch, inputs, outputs = c.each("abc", 1, 4)
    features, batches = c.rng.choice([(1, 1), (1, 1), (2, 1), (3, 1), (1, 2), (1, 3)])
    spatial = tuple(range(2, 2 + len(image)))
    return [
        c.apply(
            hlo.CONVOLUTION,
            c.floats((batch * batches, inputs * features, *image)),
            c.floats((outputs * features * batches, inputs, *kernel)),
            **{
                names[i]: item
                for names in hlo.linear_algebra.LAYOUTS.values()
                for i, item in enumerate((0, 1, spatial))
            },
            window_strides=c.each(image, 1, 2),
            lhs_dilation=c.each(image, 1, 2),
            rhs_dilation=c.each(image, 1, 2),
            padding=_padding(c, image),
            window_reversal=tuple(c.rng.random() < 0.2 for _ in image),
            feature_group_count=features,
            batch_group_count=batches,
        )
    ]


def loop(c):
    rows, width = c.extent(), c.extent()
    x, weights = c.floats((rows, width)), c.floats((3, width, width))

    def layer(i, x, outputs):
        zero = c.scalar(0)
        w = c.reshape(c.dynamic_slice(weights, [i, zero, zero], (1, width, width)), (width, width))
        x = c.apply(hlo.TANH, c.dot(x, w, ([1], [0])))
        row = c.reshape(c.reduce(x, hlo.ADD, [0]), (1, width))
        return c.add(i, 1), x, c.dynamic_update_slice(outputs, row, [i, zero])

    start = [c.scalar(0), x, outputs := c.floats((3, width))]
    return [*c.while_loop(start, lambda i, *_: c.compare("LT", i, 3), layer), outputs]


def branches(c):
    x = c.floats((c.extent(),) * 2)
    bodies = [lambda: c.dot(x, x, ([1], [0])), lambda: c.transpose(x, (1, 0)), lambda: x]
    regions = [c.region([], lambda body=body: [body()]) for body in bodies + bodies[:2]]
    index = c.integers((), -1, 4)
    chosen = c.create(hlo.CASE, [index], regions=regions[:3])
    either = c.create(hlo.IF, [c.compare("LT", index, 1)], regions=regions[3:])
    return c.create(hlo.OPTIMIZATION_BARRIER, [*chosen, *either, c.transpose(x, (1, 0))])


def without_a_rule(c):
    x = c.floats(c.shape(2, 2))
    return [
        c.apply(hlo.UNARY_EINSUM, x, type=x.tensor.with_shape(x.shape[:1]), einsum_config="ab->a")
    ]


FAMILIES = [
    *(elementwise, iota_and_broadcast, transpose, reshape, products, reduce, argmax),
    *(
        sort_and_top_k,
        slice_,
        pad,
        reverse,
        concatenate,
        joined_slices,
        dynamic_slices,
        gather,
        scatter,
    ),
    reduce_by_a_body_of_its_own,
    *(reduce_window, select_and_scatter, convolution, loop, branches, without_a_rule),
]


def check(family, seed, backend="interpreter"):
    case = Case(rng := random.Random(seed))
    results = family(case)
    body = Region(case.inputs, case.ops, results)
    assert_partition_agrees(body, randomly_sharded(rng, body), [*case.inputs.values()], backend)


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=10)
@given(seed=st.integers(0, 2**32))
def test_partitioned_ops_agree_with_the_interpreter(family, seed):
    check(family, seed)


@pytest.mark.parametrize("family", [concatenate, gather, convolution, loop])
def test_pieces_run_on_the_cpu_back_end(family):
    check(family, 1, "cpu")


def test_argmax_sends_only_each_devices_outcome():
    x = plait.shard(np.arange(64.0), plait.Mesh({"x": 4}), "x")
    assert "tensor<64xf64>" not in str(plait.partition(plait.jit(xp.argmax).lower(x)))


ALWAYS_GATHERED = """
    after_all composite create_token dynamic_broadcast_in_dim dynamic_conv dynamic_gather
    dynamic_iota dynamic_pad dynamic_reshape einsum get_dimension_size get_tuple_element
    partition_id real_dynamic_slice recv replica_id send set_dimension_size torch_index_select
    tuple unary_einsum
"""


def test_the_ops_that_are_always_gathered():
    lacking = {kind for kind in hlo.OPS.values() if kind not in PLANS and kind not in RULES}
    assert {kind.name.removeprefix("stablehlo.") for kind in lacking} == set(
        ALWAYS_GATHERED.split()
    )
