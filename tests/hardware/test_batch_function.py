"""`plait.compile` and `plait.evaluate` on XLS functions."""

import numpy as np
import pytest
from support.circuits import compiled, function_of, fuzz, interpreted, random_inputs

import plait
from plait.dialects import bits
from plait.hardware.codegen.ops import LOWERINGS
from plait.hardware.verilog.expressions import EXPRESSIONS

both_back_ends = pytest.mark.parametrize("backend", ["cpu", "interpreter"])
CHECKED = function_of(
    "x: bits[4]",
    "t: token = after_all()",
    "nine: bits[4] = literal(value=9)",
    "fine: bits[1] = ne(x, nine)",
    'checked: token = assert(t, fine, message="not nine")',
    "y: bits[4] = neg(x)",
)


@pytest.mark.parametrize("seed", range(100, 112))
def test_generated_code_agrees_on_random_functions(seed):
    fuzz(seed, "cpu")


def test_generated_code_and_verilog_know_the_same_ops():
    assert set(LOWERINGS) == set(EXPRESSIONS)
    assert bits.SEL in LOWERINGS


@both_back_ends
def test_the_layout_of_a_batch(backend):
    module = function_of(
        "pairs: (bits[3], bits[70])[2], t: token, i: bits[1]",
        "pair: (bits[3], bits[70]) = array_index(pairs, indices=[i])",
        "both: ((bits[3], bits[70]), token) = tuple(pair, t)",
    )
    small = np.array([[1, 2], [3, 4]], np.uint8)
    large = np.array([[[10, 1], [20, 2]], [[30, 3], [2**64 - 1, 63]]], np.uint64)
    (((low, high), token),) = plait.compile(module, backend)((small, large), None, [False, True])
    assert (low.dtype, high.dtype, token) == (np.uint8, np.uint64, None)
    assert (low.tolist(), high.tolist()) == ([1, 4], [[10, 1], [2**64 - 1, 63]])


@pytest.mark.parametrize("rows", [0, 1, 15, 16, 17, 70_001])
def test_any_number_of_rows(rows):
    x = (np.arange(2 * rows) % 9)[::2]
    np.testing.assert_array_equal(plait.compile(CHECKED)(x)[0], -x & 15)


@both_back_ends
@pytest.mark.parametrize("row", [0, 21, 39])
def test_a_bad_row_is_named(backend, row):
    run, x = plait.compile(CHECKED, backend), np.zeros(40, np.uint8)
    x[row] = 9
    with pytest.raises(plait.CheckError, match=rf"not nine \(in row {row}\)"):
        run(x)
    x[row] = 16
    with pytest.raises(plait.PlaitError, match=f"row {row} of x holds 0x10"):
        run(x)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1],), "takes 2 arguments"),
        (([1], [1, 2]), "x has 1, y has 2"),
        (([1.5], [1]), "dtype float64"),
        (([-1], [1]), "does not fit"),
        ((1, [1]), r"needs \(batch\)"),
    ],
)
def test_bad_batches(arguments, message):
    module = function_of("x: bits[8], y: bits[8]", "z: bits[8] = add(x, y)")
    with pytest.raises(plait.PlaitError, match=message):
        plait.compile(module, "interpreter")(*arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "takes 1"), (["bits[5]:1"], r"expected bits\[4\]"), (["1 2"], "the end"), ("1", "list")],
)
def test_bad_values(arguments, message):
    with pytest.raises(plait.PlaitError, match=message):
        plait.evaluate(CHECKED, arguments)


@pytest.mark.parametrize("count", [65, 128, 200])
@pytest.mark.parametrize("op", ["udiv", "smod"])
def test_wide_division(op, count):
    type = f"bits[{count}]"
    module = function_of(f"x: {type}, y: {type}", f"z: {type} = {op}(x, y)")
    inputs = random_inputs(module, 100)
    assert compiled(module, inputs) == interpreted(module, inputs)


@pytest.mark.parametrize(
    "loop", ["counted_for(x, trip_count=1500, stride=3", "dynamic_counted_for(x, n, stride"]
)
def test_a_long_loop_stays_a_loop(loop):
    body = """fn step(i: bits[13], x: bits[13], k: bits[13]) -> bits[13] {
      scaled: bits[13] = umul(x, k)
      ret y: bits[13] = add(scaled, i)
    }"""
    parameters = "x: bits[13], n: bits[11], stride: bits[3]"
    module = function_of(
        parameters, f"y: bits[13] = {loop}, body=step, invariant_args=[x])", before=body
    )
    inputs = random_inputs(module, 17)
    assert compiled(module, inputs) == interpreted(module, inputs)


def test_a_function_without_parameters_and_a_very_wide_one():
    assert plait.evaluate(function_of("", "y: bits[2] = literal(value=2)"), []) == "bits[2]:0x2"
    wide = function_of("x: bits[20000]", "y: bits[20000] = neg(x)")
    assert plait.evaluate(wide, ["1"], backend="interpreter") == f"bits[20000]:{2**20000 - 1:#x}"
    with pytest.raises(plait.PlaitError, match="use the interpreter"):
        plait.evaluate(wide, ["1"])


def test_the_cuda_back_end_runs_a_batch_as_code_for_the_cpu(monkeypatch):
    monkeypatch.delattr("plait.hardware.batch_function.interpret_bits")
    run = plait.compile(function_of("x: bits[8]", "y: bits[8] = not(x)"), "cuda")
    assert run([1, 2])[0].tolist() == [254, 253]


@pytest.mark.parametrize("numbers", [[], [1, 2**63 + 1]])
def test_a_list_that_numpy_would_make_floats_of(numbers):
    run = plait.compile(function_of("x: bits[64]", "y: bits[64] = not(x)"), "interpreter")
    assert run(numbers)[0].tolist() == [2**64 - 1 - number for number in numbers]
