"""Each expansion gives what the interpreter gives for the op itself."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import plait
from plait.dialects import chlo, func
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.interp import interpret
from plait.ir import Dense, Function, Module, TensorType, verify
from plait.ir.types import ELEMENTS, F32, F64, I32, element_of
from plait.opt.expand import EXPANSIONS, expand_composites

SCALAR = TensorType((), F32)


def numbers(*shape, seed=0):
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(np.float32)


def module_of(build, arrays):
    b, types = TensorBuilder(), [TensorType(x.shape, element_of(x.dtype)) for x in arrays]
    return Module({"main": Function("main", b.region(types, lambda *values: build(b, *values)))})


def results(module, arrays):
    return interpret(module, module.entry(), arrays)


def check(build, *arrays, tolerance=0):
    module = module_of(build, arrays)
    expanded = expand_composites(module)
    verify(expanded)
    assert expanded.entry().type == module.entry().type
    for op in expanded.walk():
        widths = {v.tensor.element.bits for v in (*op.operands, *op.results)}
        assert op.kind not in EXPANSIONS or (op.kind is hlo.BITCAST_CONVERT and len(widths) == 1)
    for got, want in zip(results(expanded, arrays), results(module, arrays), strict=True):
        if tolerance:
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
        else:
            assert (got.shape, got.tobytes()) == (want.shape, want.tobytes()), (got, want)
    return expanded


def check_op(kind, *arrays, types=None, tolerance=0, **attributes):
    check(lambda b, *xs: b.create(kind, xs, attributes, types=types), *arrays, tolerance=tolerance)


def test_batch_norms():
    x, vectors = numbers(2, 3, 4), [abs(numbers(3, seed=seed)) for seed in range(4)]
    options = {"epsilon": 0.25, "feature_index": 1, "tolerance": 1e-5}
    check_op(hlo.BATCH_NORM_INFERENCE, x, *vectors, **options)
    check_op(hlo.BATCH_NORM_TRAINING, x, *vectors[:2], **options)
    check_op(hlo.BATCH_NORM_GRAD, x, *vectors[:3], numbers(2, 3, 4, seed=9), **options)


@pytest.mark.parametrize(
    "pair", ["f64 ui8", "i32 i4", "ui16 i1", "i64 i16", "complex<f64> complex<f32>"]
)
def test_bit_casts_between_widths(pair):
    wide, narrow = (ELEMENTS[name] for name in pair.split())
    x = (numbers(2, 3) * 1237.5).astype(wide.dtype)
    split = TensorType((2, 3, wide.bits // narrow.bits), narrow)
    check_op(hlo.BITCAST_CONVERT, x, types=[split])

    def there_and_back(b, x):
        parts = b.apply(hlo.BITCAST_CONVERT, x, type=split)
        return [b.apply(hlo.BITCAST_CONVERT, parts, type=x.type)]

    check(there_and_back, x)


@settings(max_examples=40)
@given(
    st.sampled_from([("THREE_FRY", 2), ("PHILOX", 2), ("PHILOX", 3), ("DEFAULT", 3)]),
    st.lists(st.integers(0, 5), max_size=3),
    st.sampled_from(["ui8", "i16", "ui32", "f32", "ui64"]),
    st.sampled_from([np.uint64, np.uint32]),
)
def test_random_bits(generator, shape, element, word):
    algorithm, words = generator
    state = np.array([0x0123456789ABCDEF, 2**64 - 2, 7][:words], np.uint64).view(word)
    types = [TensorType(state.shape, element_of(state.dtype))]
    types.append(TensorType(tuple(shape), ELEMENTS[element]))
    check_op(hlo.RNG_BIT_GENERATOR, state, types=types, rng_algorithm=algorithm)


@pytest.mark.parametrize(
    ("distribution", "dtype", "mean", "deviation"),
    [
        ("NORMAL", np.float32, -2, 6),
        ("UNIFORM", np.float64, 2, 8 / 12**0.5),
        ("UNIFORM", np.float16, 2, 8 / 12**0.5),
        ("UNIFORM", np.int8, 1.5, (63 / 12) ** 0.5),
    ],
)
def test_rng_has_its_distribution_and_a_fresh_seed(distribution, dtype, mean, deviation):
    def build(b, *bounds):
        type = bounds[0].tensor.with_shape([40_000])
        shape = b.constant(type.shape)
        return [b.apply(hlo.RNG, *bounds, shape, type=type, rng_distribution=distribution)]

    bounds = [np.array(-2, dtype), np.array(6, dtype)]
    module = expand_composites(module_of(build, bounds))
    assert [op.result.shape for op in module.walk() if op.kind is hlo.RNG] == [(2,)]
    first, second = (results(module, bounds)[0].astype(float) for _ in range(2))
    assert (first != second).mean() > 0.8
    assert (first.mean(), first.std()) == pytest.approx((mean, deviation), abs=deviation / 20)
    assert distribution == "NORMAL" or -2 <= first.min() <= first.max() < 6


def pooled(shape, window, strides, padding, direction="GE"):
    sizes = zip(shape, window, strides, padding, strict=True)
    counts = [max(0, (n + sum(pad) - w) // s + 1) for n, w, s, pad in sizes]

    def build(b, x, source):
        choose = b.region([SCALAR] * 2, lambda p, q: [b.compare(direction, p, q)])
        attributes = {"window_dimensions": window, "window_strides": strides, "padding": padding}
        operands, regions = [x, source, b.scalar(0.5, F32)], [choose, b.combiner(hlo.ADD, F32)]
        return b.create(hlo.SELECT_AND_SCATTER, operands, attributes, regions)

    expanded = check(build, numbers(*shape), numbers(*counts, seed=1))
    return {op.kind for op in expanded.walk()}


_PADDING = st.tuples(st.integers(0, 3), st.integers(0, 3))
_AXIS = st.tuples(st.integers(1, 7), st.integers(1, 3), st.integers(1, 4), _PADDING)


@settings(max_examples=60)
@given(st.lists(_AXIS, min_size=1, max_size=3), st.sampled_from(["GE", "GT", "LE"]))
def test_small_pooling_windows_need_no_scatter(axes, direction):
    assert hlo.SCATTER not in pooled(*zip(*axes, strict=True), direction)


@pytest.mark.parametrize("direction", ["GE", "GT"])
def test_large_pooling_windows(direction):
    assert hlo.SCATTER in pooled((9, 8), (7, 5), (1, 2), ((8, 1), (0, 2)), direction)


def test_pooling_with_negative_padding():
    pooled((9, 8), (2, 3), (2, 1), ((-2, 1), (1, -3)))


def test_map_becomes_elementwise_ops():
    def build(b, x, y, captured):
        def body(p, q):
            return [b.convert(b.add(b.multiply(p, captured), b.add(q, b.scalar(2, F32))), I32)]

        return b.create(hlo.MAP, [x, y], {"dimensions": (0, 1)}, [b.region([SCALAR] * 2, body)])

    expanded = check(build, numbers(2, 3), numbers(2, 3, seed=1), np.array(3, np.float32))
    assert not any(op.regions for op in expanded.walk())


def test_map_of_any_other_body_becomes_a_loop():
    def build(b, x):
        def body(p):
            return b.while_loop([p], lambda v: b.compare("LT", v, 3), lambda v: [b.add(v, 2)])

        return b.create(hlo.MAP, [x], {"dimensions": (0, 1)}, [b.region([SCALAR], body)])

    check(build, numbers(2, 3))


@pytest.mark.parametrize("length", [0, 4])
@pytest.mark.parametrize("is_reverse", [False, True])
def test_scan(length, is_reverse):
    def build(b, x, start):
        body = b.region([start.type] * 2, lambda p, q: [b.multiply(p, q), b.add(p, q)])
        attributes = {"operandSegmentSizes": (1, 1), "dimension": 1, "is_reverse": is_reverse}
        return b.create(chlo.SCAN, [x, start], attributes, [body])

    check(build, numbers(3, length), numbers(3))


@pytest.mark.parametrize(
    "config", ["ab,bc->ca", "bij,bkj->kbi", "aab,cd->bd", "a,a->", "aba->ba", "abc->c"]
)
def test_einsum(config):
    shapes = [[2 + ord(c) % 3 for c in labels] for labels in config.split("->")[0].split(",")]
    kind = hlo.EINSUM if len(shapes) == 2 else hlo.UNARY_EINSUM
    check_op(kind, *(numbers(*shape) for shape in shapes), einsum_config=config, tolerance=1e-9)


@pytest.mark.parametrize(
    ("right", "ragged", "grouped", "sizes"),
    [
        ((2, 3, 4, 6), 1, (1,), [2, 0, 2]),
        ((2, 3, 4, 6), 1, (1,), [[2, 0, 2], [1, 3, 1]]),
        ((2, 4, 6), 2, (), [[1, 2], [4, 0]]),
        ((2, 4, 6), 0, (), [1, 1]),
    ],
)
def test_ragged_dot(right, ragged, grouped, sizes):
    check_op(
        chlo.RAGGED_DOT,
        *(numbers(2, 5, 4), numbers(*right), np.array(sizes, np.int32)),
        lhs_batching_dimensions=(0,),
        rhs_batching_dimensions=(0,),
        lhs_contracting_dimensions=(2,),
        rhs_contracting_dimensions=(len(right) - 2,),
        lhs_ragged_dimensions=(ragged,),
        rhs_group_dimensions=grouped,
        tolerance=1e-9,
    )


def test_legacy_ops():
    x, index = numbers(2, 3, 4), np.array([[1, 0, 3], [2, 2, 0]], np.int32)
    check_op(hlo.DOT, x[0], x[1].T.copy(), types=[TensorType((3, 3), F64)])
    check_op(hlo.BROADCAST, x, broadcast_sizes=(2, 1))
    check_op(hlo.GET_DIMENSION_SIZE, x, dimension=2)
    check_op(hlo.TORCH_INDEX_SELECT, x, index, dim=2, batch_dims=1)
    check_op(hlo.TORCH_INDEX_SELECT, x, index % 3, dim=1, batch_dims=0)


def test_chlo_conveniences():
    x = numbers(2, 3)
    check_op(chlo.CONSTANT_LIKE, x, value=Dense(np.array(7, np.int8)))
    check_op(chlo.BROADCAST_SUBTRACT, x, numbers(2), broadcast_dimensions=(0,))
    check_op(chlo.BROADCAST_COMPARE, numbers(4, 1, 1), x, comparison_direction="LT")


def test_composite_becomes_a_call():
    module = plait.parse("""
        func.func @main(%x: tensor<f32>) -> tensor<f32> {
          %y = stablehlo.composite "my.same" %x {decomposition = @same}
            : (tensor<f32>) -> tensor<f32>
          return %y : tensor<f32>
        }
        func.func private @same(%x: tensor<f32>) -> tensor<f32> {
          return %x : tensor<f32>
        }""")
    expanded = expand_composites(module)
    verify(expanded)
    assert [op.kind for op in expanded.walk()] == [func.CALL]


def test_a_six_bit_float_cannot_be_split():
    module = plait.parse("""
        func.func @main(%x: tensor<f6E2M3FN>) -> tensor<3xui2> {
          %y = stablehlo.bitcast_convert %x : (tensor<f6E2M3FN>) -> tensor<3xui2>
          return %y : tensor<3xui2>
        }""")
    with pytest.raises(plait.PlaitError, match=r":3:.*f6E2M3FN cannot be joined or split"):
        expand_composites(module)
