"""Every op, on awkward values of each type, against the interpreter."""

import functools
import itertools

import llvmlite.binding as llvm
import ml_dtypes
import numpy as np
import pytest
from support.lanes import loop_text, result_element, run
from support.targets import AARCH64

from plait.backend.codegen.elements import can_lower
from plait.backend.codegen.target import Processor, target_machine
from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.errors import PlaitError
from plait.interp import evaluate_op
from plait.ir import Builder, Kind, TensorType, Trait, Value
from plait.ir.types import BOOL, C64, C128, ELEMENTS, F32, F64, I64, element_of

pytestmark = pytest.mark.filterwarnings("ignore")

OPS = hlo.OPS | chlo.OPS
ELEMENTWISE = [kind for kind in OPS.values() if Trait.ELEMENTWISE in kind.traits]
WITH_ATTRIBUTES = {hlo.COMPARE, hlo.CONVERT, hlo.REDUCE_PRECISION}
EXACT = {
    *(hlo.ABS, hlo.ADD, hlo.CEIL, hlo.CLAMP, hlo.DIVIDE, hlo.FLOOR, hlo.IMAG, hlo.MAXIMUM),
    *(hlo.MINIMUM, hlo.MULTIPLY, hlo.NEGATE, hlo.REAL, hlo.REMAINDER, hlo.ROUND_NEAREST_AFZ),
    *(hlo.ROUND_NEAREST_EVEN, hlo.SELECT, hlo.SIGN, hlo.SQRT, hlo.SUBTRACT, hlo.COMPLEX),
    *(chlo.CONJ, chlo.NEXT_AFTER, chlo.SQUARE),
}
NARROW = [e for e in ELEMENTS.values() if e.kind is Kind.FLOAT and e.bits < 32]


def named(names):
    return [ELEMENTS[name] for name in names.split()]


@pytest.fixture
def level(request, use_processor):
    use_processor(request.param)


@functools.cache
def awkward(element):
    """Limits, ties, signed zeros, subnormals and some random values."""
    rng = np.random.default_rng(0)
    if element is BOOL:
        return np.array([False, True])
    if element.kind is Kind.COMPLEX:
        parts = [0.0, -0.0, 1.0, -1.0, 0.3, -2.5, 1e-9, 11.0]
        return np.array([complex(*pair) for pair in itertools.product(parts, parts)], element.dtype)
    if element.is_integer:
        info = ml_dtypes.iinfo(element.dtype)
        numbers = [0, 1, 2, 3, 7, -1, -2, -7, info.bits - 1, info.bits, info.min, info.min + 1]
        numbers += [info.max, info.max - 1, *map(int, rng.integers(0, 2**63, 8))]
        return np.array([n % 2**64 for n in numbers], np.uint64).astype(element.dtype)
    info = ml_dtypes.finfo(element.dtype)
    sizes = [0, 0.5, 1, 1.5, 2, 2.5, 3, 0.5 - float(info.eps) / 4, 1e-20, 100, 127.5, 256, 2.0**31]
    sizes += [2.0**63, 1e30, np.inf, np.nan, float(info.max), float(info.smallest_subnormal)]
    sizes += [float(info.smallest_normal), 1 / float(info.eps) + 1, *rng.uniform(0, 6, 6)]
    return np.concatenate([sizes, np.negative(sizes)]).astype(element.dtype)


def grid(types):
    values = [awkward(element)[:: 1 if len(types) < 3 else 3] for element in types]
    return [axis.ravel() for axis in np.meshgrid(*values)]


def operand_types(kind, element):
    """The types that `kind` takes for this element, or None if it takes none."""
    for types in ([element], [element] * 2, [element] * 3, [BOOL, element, element]):
        try:
            result_element(kind, types, {})
        except PlaitError:
            continue
        return types
    return None


def plain_ops(element):
    for kind in ELEMENTWISE:
        if kind not in WITH_ATTRIBUTES and (types := operand_types(kind, element)):
            yield kind, types


def interpreted(kind, *operands, to=None, **attributes):
    arrays = np.broadcast_arrays(*operands)
    values = [Value(TensorType(x.shape, element_of(x.dtype))) for x in arrays]
    type = to and values[0].tensor.with_element(to)
    return evaluate_op(Builder().apply(kind, *values, type=type, **attributes).op, arrays)[0]


def agreement(got, want, ulps):
    element = element_of(want.dtype)
    if not element.is_inexact:
        return got == want
    info = ml_dtypes.finfo(element.real.dtype)
    got, want = (x.astype(complex if element.kind is Kind.COMPLEX else float) for x in (got, want))
    unit = np.maximum(abs(want) * float(info.eps), float(info.smallest_subnormal))
    near = (got == want) | (np.isfinite(want) & (abs(got - want) <= ulps * unit))
    if element.kind is Kind.COMPLEX:
        return near | ~(np.isfinite(got) | np.isfinite(want))
    return (near & (np.signbit(got) == np.signbit(want))) | (np.isnan(got) & np.isnan(want))


def check(kind, *operands, ulps=0, lanes=16, **options):
    got, want = (
        run(kind, *operands, lanes=lanes, **options),
        interpreted(kind, *operands, **options),
    )
    assert got.dtype == want.dtype
    wrong = np.flatnonzero(~agreement(got, want, ulps))[:6]
    arguments = [np.broadcast_to(x, got.shape)[wrong] for x in operands]
    assert not wrong.size, f"{kind}{arguments} {options} gave {got[wrong]}, not {want[wrong]}"


def tolerance(kind, element):
    if element.kind is Kind.COMPLEX:
        return 100 if kind in (hlo.POWER, hlo.ATAN2, hlo.REMAINDER) else 8
    if kind in EXACT:
        return 0
    return 1 if element.bits < 32 else 100 if kind in (chlo.LGAMMA, chlo.DIGAMMA, chlo.ERFC) else 4


def judged_grid(kind, types):
    """Without the points where the interpreter's own answer is arbitrary."""
    if kind in (hlo.ATAN2, hlo.REMAINDER) and types[0].kind is Kind.COMPLEX:  # Keep off the cuts.
        return np.random.default_rng(0).normal(size=(2, 200)).view(complex).astype(types[0].dtype)
    return grid(types)


def check_all_ops(element, lanes):
    for kind, types in plain_ops(element):
        if can_lower(kind, types):
            check(kind, *judged_grid(kind, types), ulps=tolerance(kind, element), lanes=lanes)


def test_only_rare_special_functions_are_left_to_a_library():
    lacking = {
        kind.name
        for element in ELEMENTS.values()
        for kind, types in plain_ops(element)
        if not can_lower(kind, types)
    }
    assert lacking == {"chlo.bessel_i1e", "chlo.polygamma", "chlo.zeta"}


@pytest.mark.parametrize(
    "element", named("i1 i4 ui4 i8 ui16 i32 ui32 i64 ui64 bf16 f32 f64"), ids=str
)
def test_ops_agree_with_the_interpreter(element):
    check_all_ops(element, 16)


def test_complex_ops_agree_with_the_interpreter():
    check_all_ops(C128, 2)


@pytest.mark.parametrize(
    ("level", "element", "lanes"), [("avx2", F32, 8), ("sse", F64, 1)], indirect=["level"], ids=str
)
def test_portable_code_agrees_with_the_interpreter(level, element, lanes):
    check_all_ops(element, lanes)


@pytest.mark.parametrize("kind", [hlo.MULTIPLY, hlo.DIVIDE, hlo.ABS, hlo.EXPONENTIAL], ids=str)
def test_single_precision_complex_numbers(kind):
    check(kind, *grid(operand_types(kind, C64)), ulps=2, lanes=4)


@pytest.mark.parametrize(
    "kind", [hlo.ABS, hlo.LOG, hlo.SQRT, hlo.TANH, chlo.ACOS, chlo.ASINH, chlo.ATANH], ids=str
)
def test_complex_numbers_whose_squares_are_out_of_range(kind):
    parts = [0.0, 1e-300, -1e-200, 1.0, -1e200, 1e308]
    z = np.array([complex(*pair) for pair in itertools.product(parts, parts)])
    check(kind, z, ulps=8, lanes=4)


@pytest.mark.parametrize("element", named("i64 ui64"), ids=str)
def test_division_of_long_integers_that_fit_a_double(element):
    x = np.array([2**52 - 1, 2**52 - 2, 3 * 2**50 - 1, 17, 0], np.int64)
    x = np.concatenate([x, -x] if element.kind is Kind.SIGNED else [x]).astype(element.dtype)
    x, y = (axis.ravel() for axis in np.meshgrid(x, np.concatenate([x, awkward(element)])))
    check(hlo.DIVIDE, x, y)
    check(hlo.REMAINDER, x, y)


@pytest.mark.parametrize("element", named("i1 i4 i32 ui8 f16 f64 complex<f32>"), ids=str)
def test_comparisons(element):
    for direction in ("EQ", "NE", "LT", "LE", "GT", "GE"):
        check(hlo.COMPARE, *grid([element] * 2), comparison_direction=direction)
    if element.kind is Kind.FLOAT:
        x, y = grid([element] * 2)
        check(hlo.COMPARE, x, y, comparison_direction="LT", compare_type="TOTALORDER")


@pytest.mark.parametrize("source", named("i1 i4 ui32 i64 bf16 f32 f64 complex<f32>"), ids=str)
def test_conversions(source):
    for target in named("i1 ui4 i8 i32 ui32 i64 ui64 f16 f32 f64 complex<f64>"):
        check(hlo.CONVERT, awkward(source), to=target, lanes=8)


@pytest.mark.parametrize("level", ["avx2", "sse"], indirect=True)
def test_long_integers_round_once_to_doubles(level):
    rng = np.random.default_rng(0)
    anywhere = rng.integers(-(2**63), 2**63, 512) >> rng.integers(0, 64, 512)
    ties = [(2**53 + n) << shift for n in (1, 3) for shift in range(10)]
    x = np.concatenate([anywhere, ties, np.negative(ties), awkward(I64)])
    check(hlo.CONVERT, x, to=F64, lanes=8)


@pytest.mark.parametrize("element", NARROW, ids=str)
def test_every_narrow_float_is_read_and_every_tie_is_rounded(element):
    every = np.arange(2**element.bits).astype(f"u{element.dtype.itemsize}").view(element.dtype)
    check(hlo.CONVERT, every, to=F32)
    exact = np.sort(every.astype(float))
    ties = ((exact[1:] + exact[:-1]) / 2).astype(np.float32)
    if element.name == "f8E8M0FNU":  # Releases of ml_dtypes disagree on its one subnormal tie.
        ties = ties[1:]
    nearby = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    x = np.concatenate([exact.astype(np.float32), ties, *nearby, awkward(F32)])
    has_nan = np.isnan(exact).any()
    check(hlo.CONVERT, x if has_nan else x[~np.isnan(x)], to=element)


@pytest.mark.parametrize("level", ["sse"], indirect=True)
def test_float16_without_hardware_support(level):
    test_every_narrow_float_is_read_and_every_tie_is_rounded(ELEMENTS["f16"])


@pytest.mark.parametrize("pair", ["f32 ui32", "i64 f64", "bf16 i16", "ui8 f8E4M3FN", "i4 ui4"])
def test_bit_casts(pair):
    source, target = named(pair)
    check(hlo.BITCAST_CONVERT, awkward(source), to=target)


@pytest.mark.parametrize("element", named("f16 bf16 f32 f64"), ids=str)
def test_reduce_precision(element):
    x = np.concatenate([awkward(element), (1.37 ** np.arange(-300, 300)).astype(element.dtype)])
    for exponent, mantissa in ((5, 10), (8, 7), (4, 3), (11, 2), (2, 0), (11, 52)):
        check(hlo.REDUCE_PRECISION, x, exponent_bits=exponent, mantissa_bits=mantissa)


@pytest.mark.parametrize("kind", [hlo.DIVIDE, hlo.REMAINDER, hlo.POWER, hlo.SHIFT_LEFT], ids=str)
def test_constant_integer_operands(kind):
    for element, number in itertools.product(named("i32 ui8"), (0, 1, -1, 7, -8, 40)):
        check(kind, awkward(element), np.array(number).astype(element.dtype)[()])


@pytest.mark.parametrize("kind", [hlo.DIVIDE, hlo.MAXIMUM, hlo.MINIMUM, hlo.POWER], ids=str)
def test_constant_float_operands(kind):
    for number in (0.0, -0.0, 0.5, -0.5, 1, 3, -2, 9, 1.7, np.nan, np.inf):
        check(kind, awkward(F32), np.float32(number), ulps=tolerance(kind, F32))
    check(kind, np.float64(2), awkward(F64), ulps=tolerance(kind, F64))


@pytest.mark.parametrize("kind", [hlo.EXPONENTIAL, hlo.LOG, hlo.RSQRT, hlo.SINE], ids=str)
def test_bits_do_not_depend_on_the_number_of_lanes(kind):
    x = np.concatenate([np.linspace(0, 9, 500, dtype=np.float32), abs(awkward(F32))])
    first, *others = (run(kind, x, lanes=lanes) for lanes in (1, 2, 8, 48, 64))
    for other in others:
        np.testing.assert_array_equal(other, first)


@pytest.mark.parametrize(
    ("target", "lanes", "element"),
    [(AARCH64, 4, F32), (Processor("nvptx64-nvidia-cuda", "sm_80", frozenset()), 1, F64)],
    ids=["aarch64", "nvptx"],
)
def test_other_targets_need_no_library(target, lanes, element):
    features = target.features or frozenset({"ptx"})
    for kind, types in plain_ops(element):
        if can_lower(kind, types):
            text = loop_text(kind, types, result_element(kind, types, {}), lanes, features)
            machine = target_machine(target)
            assembly = machine.emit_assembly(llvm.parse_assembly(text))
            calls = [line for line in assembly.splitlines() if "\tbl\t" in line or "extern" in line]
            assert all("reduce_huge_angles" in line for line in calls), (kind, calls)
