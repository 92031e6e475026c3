"""A program with run-time lengths gives the bits of the static one, and NumPy's results.

`PLAIT_FUZZ_SEEDS=2000 pytest tests/backend/test_lengths.py` tries more random programs.
"""

import functools
import os
import random

import numpy as np
import pytest
from support.fences import fenced
from support.random_lengths import counted, module_of, random_arguments, random_bounded_program

import plait
from plait.dialects import stablehlo as hlo
from plait.driver.bounded import build_bounded
from plait.driver.compiler import build_runner
from plait.index.extents import ComputedLength, Length, length_range
from plait.ir import TensorType, verify
from plait.ir.types import BF16, F32, F64, I64
from plait.opt.lengths import with_lengths

SEEDS = range(int(os.environ.get("PLAIT_FUZZ_SEEDS", 40)))


def within_fences(arrays, at_end):
    copies = tuple(fenced(x.shape, x.dtype, at_end) for x in arrays)
    for copy, x in zip(copies, arrays, strict=True):
        copy[...] = x
    return copies


def assert_close(got, want):
    scale = 1 + np.abs(want).max(initial=0) if want.dtype.kind == "f" else 0
    tolerance = scale * (2e-3 if want.dtype == np.float32 else 1e-10)
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance, strict=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs(seed):
    module, lengths = random_bounded_program(seed)
    draw = random.Random(seed)
    first = {length: draw.randint(length.low, length.high) for length in lengths}
    donated = frozenset([0] * (seed % 2))
    program = build_bounded(module, first, "cpu", donated)
    if program is None:
        pytest.skip("it needs exact shapes")
    assert program.serves(list(first.values()))

    ends = [[draw.choice(pair) for pair in program.ranges] for _ in range(2)]
    for number, sizes in enumerate([*ends, list(first.values())]):
        static = with_lengths(module, dict(zip(lengths, sizes, strict=True)))
        arguments = random_arguments(static, seed)
        results = program.runner(sizes)(within_fences(arguments, at_end=number != 1))
        expected = build_runner(static, "interpreter")(tuple(arguments))
        for got, want in zip(results, expected, strict=True):
            assert_close(got, want)
        if number != 1:
            twins = build_runner(static, "cpu")(tuple(arguments))
            assert [x.tobytes() for x in results] == [x.tobytes() for x in twins], sizes


N = Length("n", 1025, 2048)


def assert_same_bits(module, length, sizes):
    program = build_bounded(module, {length: sizes[0]}, "cpu")
    for size in sizes:
        assert program.serves([size]), program.ranges
        static = with_lengths(module, {length: size})
        arguments = random_arguments(static, size)
        (got,) = program.runner([size])(within_fences(arguments, at_end=True))
        (twin,) = build_runner(static, "cpu")(tuple(arguments))
        assert got.shape == twin.shape and got.tobytes() == twin.tobytes(), size
        assert_close(got, build_runner(static, "interpreter")(tuple(arguments))[0])


@pytest.mark.parametrize("level", ["avx512", "avx2", "sse"])
@pytest.mark.parametrize(
    ("rows", "depth", "columns", "sizes"),
    [
        (None, 40, 30, (1333, 1025, 2048)),
        (None, 70, 50, (5, 3, 16)),  # Fewer rows than a tile has.
        (30, None, 20, (2049, 3000, 4096)),  # Several runs of terms.
        (5, None, 600, (1100, 2048)),  # Few rows, past which the right factor streams.
        (30, 40, None, (17, 32, 23)),  # Fewer columns than a panel has.
    ],
)
def test_a_product_on_each_axis(use_processor, level, rows, depth, columns, sizes):
    use_processor(level)
    n = Length("n", *length_range(sizes[0]))
    rows, depth, columns = (extent or n for extent in (rows, depth, columns))
    types = [TensorType((rows, depth), F32), TensorType((depth, columns), F32)]
    assert_same_bits(module_of(types, lambda b, x, y: [b.dot(x, y, ([1], [0]))]), n, sizes)


def test_a_sum_of_products_has_the_same_bits_whether_its_blocks_are_padded_or_not():
    n = Length("n", *length_range(50_000))
    squares = module_of(
        [TensorType((n,), F32)], lambda b, x: [b.reduce(b.multiply(x, x), hlo.ADD, [0])]
    )
    assert_same_bits(squares, n, (50_000, 49_152, 65_536))


@pytest.mark.parametrize("columns", [(), (20,)])
def test_a_sum_that_some_lengths_would_split_is_left_to_exact_shapes(columns):
    """`repeat(x, 3)[:n] @ y` loses its division if 3 divides `n`, and is then grouped otherwise."""
    n = Length("n", 2049, 4096)

    def product(b, x, y):
        repeated = b.reshape(b.broadcast(x, (12, 1400, 3), (0, 1)), (12, 4200))
        return [b.dot(b.slice_along(repeated, 1, 0, n), y, ([1], [0]))]

    module = module_of([TensorType((12, 1400), F32), TensorType((n, *columns), F32)], product)
    assert build_bounded(module, {n: 2999}, "cpu") is None


def test_columns_that_some_lengths_would_split_are_left_to_exact_shapes():
    n = Length("n", 33, 64)

    def product(b, x, y):
        repeated = b.reshape(b.broadcast(y, (30, 3, 40), (0, 2)), (90, 40))
        return [b.dot(x, b.slice_along(repeated, 0, 0, n), ([1], [1]))]

    module = module_of([TensorType((3, 40), F32), TensorType((30, 40), F32)], product)
    assert build_bounded(module, {n: 47}, "cpu") is None


def test_the_range_leaves_out_a_length_at_which_a_sums_loops_would_merge():
    n = Length("n", 257, 375)

    def product(b, x, y):
        return [b.dot(b.slice_along(x, 2, 0, n), y, ([1, 2], [0, 1]))]

    module = module_of([TensorType((12, 9, 375), F32), TensorType((9, n, 20), F32)], product)
    assert build_bounded(module, {n: 300}, "cpu").ranges == ((257, 374),)
    assert_same_bits(module, n, (300, 374))
    assert_same_bits(module, n, (375,))


def test_stencils_in_rings(use_costs, verified_passes):
    def smoothed(b, u):
        for _ in range(3):
            corners = [(0, 1), (2, 1), (1, 0), (1, 2)]
            above, *others = [b.slice(u, (i, j), (148 + i, N - 2 + j)) for i, j in corners]
            u = b.pad(functools.reduce(b.add, others, above), b.scalar(0, F32), (1, 1), (1, 1))
        return [u]

    use_costs(l2_bytes=256 << 10)
    module = module_of([TensorType((150, N), F32)], smoothed)
    build_bounded(module, {N: 1333}, "cpu")
    assert verified_passes.count("emit-llvm") == 1
    assert_same_bits(module, N, (1333, 1025, 2048))


def test_every_size_in_range_runs_with_no_more_compiles():
    module = module_of([TensorType((3, N), BF16)], lambda b, x: [b.reverse(x, [1])])
    program, before = build_bounded(module, {N: 1333}, "cpu"), plait.cache_info().compiles
    for size in range(1025, 2049, 31):
        x = np.arange(3 * size).reshape(3, size).astype(BF16.dtype)
        np.testing.assert_array_equal(program.runner([size])((x,))[0], x[:, ::-1], strict=True)
    assert plait.cache_info().compiles == before


def test_a_shift_is_an_argument():
    shift = Length("shift", 0, N)

    def rolled(b, x):
        parts = b.slice_along(x, 0, N - shift, N), b.slice_along(x, 0, 0, N - shift)
        return [b.concatenate(parts, 0)]

    program = build_bounded(module_of([TensorType((N,), F64)], rolled), {N: 1500, shift: 7}, "cpu")
    assert not program.serves([1100, 1101])
    for size, by in [(1025, 0), (1333, 700), (2048, 2048), (1100, 1099)]:
        x = np.arange(size, dtype=float)
        (got,) = program.runner([size, by])(within_fences([x], at_end=True))
        np.testing.assert_array_equal(got, np.roll(x, by))


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
@pytest.mark.parametrize("size", [11, 70])
def test_rows_whose_lengths_a_loop_computes(backend, size):
    """For each `i`: `x[i] -= a[i, :i] @ x[:i]`, and then `a[i, :i] *= 2`."""
    n = Length("n", *length_range(size))
    j = ComputedLength("j", 0, n - 1)

    def solve(b, a, x):
        def trip(i, a, x):
            b.bind_length(i, j)
            row = b.dynamic_slice(a, [i, b.scalar(0)], (1, j))
            known = b.dot(row, b.slice_along(x, 0, 0, j), ([1], [0]))
            x = b.dynamic_update_slice(x, b.subtract(b.dynamic_slice(x, [i], (1,)), known), [i])
            return b.add(i, 1), b.dynamic_update_slice(a, b.add(row, row), [i, b.scalar(0)]), x

        return b.while_loop(
            [b.scalar(0), a, x], lambda i, *_: b.compare("LT", i, b.scalar(n)), trip
        )[1:]

    module = module_of([TensorType((n, n), F64), TensorType((n,), F64)], solve)
    a, x = random_arguments(with_lengths(module, {n: size}), 0)
    a /= size
    run = build_bounded(module, {n: size}, backend).runner([size])
    doubled, solution = run(within_fences([a, x], at_end=True))
    np.testing.assert_array_equal(doubled, a + np.tril(a, -1))
    np.testing.assert_allclose(solution, np.linalg.solve(np.tril(a, -1) + np.eye(size), x))


def test_work_on_a_computed_length_stays_in_its_loop():
    j = ComputedLength("j", 0, 9)

    def trip(b, i, total):
        b.bind_length(i, j)
        return b.add(total, b.reduce(b.iota(TensorType((j,), I64), 0), hlo.ADD, [0]))

    module = module_of([], lambda b: [counted(b, 12, b.scalar(0), functools.partial(trip, b))])
    (total,) = build_bounded(module, {}, "cpu").runner([])(())
    assert total == sum(sum(range(min(i, 9))) for i in range(12))


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
def test_a_result_whose_length_depends_on_data(backend):
    count = ComputedLength("count", 0, N)

    def leading(b, x, limit):
        below = b.compare("LT", x, b.broadcast(limit, x.shape, ()))
        b.bind_length(b.reduce(b.convert(below, I64), hlo.ADD, [0]), count)
        part = b.slice_along(x, 0, 0, count)
        return b.add(part, part), b.reduce(part, hlo.ADD, [0])

    module = module_of([TensorType((N,), F64), TensorType((), F64)], leading)
    run, x = build_bounded(module, {N: 1500}, backend).runner([1500]), np.arange(1500.0)
    for limit in (0, 3, 1000, 9999):
        doubled, total = run((x, np.array(float(limit))))
        np.testing.assert_array_equal(doubled, 2 * x[x < limit], strict=True)
        assert total == x[x < limit].sum()


def test_the_range_is_narrowed_where_a_sum_changes_its_blocks():
    n = Length("n", *length_range(50_000))

    def inner_sum(b, x):
        return [b.reduce(b.slice_along(x, 0, 1, n - 1), hlo.ADD, [0])]

    module = module_of([TensorType((n,), F32)], inner_sum)
    assert build_bounded(module, {n: 50_000}, "cpu").ranges == ((32_771, 65_536),)
    assert_same_bits(module, n, (32_769, 32_770))


def test_what_needs_exact_shapes_is_refused_before_anything_is_compiled(verified_passes):
    def ascending(b, x):
        order = b.region([TensorType((), F32)] * 2, lambda p, q: [b.compare("LT", p, q)])
        return b.create(hlo.SORT, [x], {"dimension": 0}, [order])

    assert build_bounded(module_of([TensorType((N,), F32)], ascending), {N: 1500}, "cpu") is None
    assert not verified_passes


def test_a_huge_result_gets_little_more_room_than_it_needs():
    n = Length("n", *length_range(33_000))
    table = module_of([TensorType((n,), F32)], lambda b, x: [b.broadcast(x, (n, n), [0])])
    ((low, high),) = build_bounded(table, {n: 33_000}, "cpu").ranges
    assert low <= 33_000 < high and high**2 <= 1.25 * low**2


def test_a_module_with_lengths_is_valid_and_can_be_dumped():
    modules = [random_bounded_program(seed)[0] for seed in range(300)]
    for module in modules:
        verify(module)
    texts = list(map(str, modules))
    assert any("plait.length" in text for text in texts)
    assert any("padding = [[" in text for text in texts)
