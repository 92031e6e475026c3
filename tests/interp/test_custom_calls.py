import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.rare_ops import example

import plait
from plait.errors import CheckError, PlaitError
from plait.interp import interpret
from plait.interp.custom_calls import check_custom_calls
from plait.ir import Dense

X = np.float32([3, 1, 2])


def run(text, arguments):
    module = plait.parse(text)
    return interpret(module, module.entry(), arguments)


def call(target, *arguments, results, attributes=""):
    attributes = f'call_target_name = "{target}"{attributes and ", "}{attributes}'
    return example(f"stablehlo.custom_call {{{attributes}}}", *arguments, results=results)


def run_check(target, *arguments, attributes=""):
    types = ", ".join(str(Dense(np.asarray(x)).type) for x in arguments)
    first, second = types.split(", ")
    text = f"""func.func @main(%x: {first}, %y: {second}) {{
      stablehlo.custom_call @{target}(%x, %y) {{{attributes}}} : ({types}) -> ()
      return
    }}"""
    return run(text, list(map(np.asarray, arguments)))


def test_a_registered_function_gets_copies_and_options():
    def scale(x, *, factor):
        x *= factor
        return x, x.argmax().astype(np.int32)

    plait.register_custom_call("test.scale", scale)
    options = "api_version = 4 : i32, backend_config = {factor = 2.0 : f32}"
    text, arguments = call("test.scale", X, results="3xf32 i32", attributes=options)
    scaled, position = run(text, arguments)
    assert (scaled.tolist(), position, arguments[0].tolist()) == ([6, 2, 4], 0, [3, 1, 2])


@pytest.mark.parametrize("result", [X[:2], X.astype(float), None, (X, X)])
def test_a_wrong_result_is_refused(result):
    plait.register_custom_call("test.wrong", lambda x: result)
    with pytest.raises(PlaitError, match=r"@test\.wrong .*tensor<3xf32>"):
        run(*call("test.wrong", X, results="3xf32"))


def test_an_unknown_target_is_named_before_running():
    text, arguments = call("test.unknown", X, results="3xf32")
    with pytest.raises(PlaitError, match=r":3:\d+: error: .*@test\.unknown.*register_custom_call"):
        check_custom_calls(plait.parse(text))
    with pytest.raises(PlaitError, match=r"@test\.unknown"):
        run(text, arguments)


def test_calls_that_stand_for_ops():
    assert run(*call("Sharding", X, results="3xf32"))[0].tolist() == X.tolist()
    assert run(*call("mhlo.tan", X, results="3xf32"))[0] == pytest.approx(np.tan(X))
    options = "mhlo.attributes = {k = 2 : i64, largest = false}"
    _, positions = run(*call("mhlo.topk", X, results="2xf32 2xi32", attributes=options))
    assert positions.tolist() == [1, 2]


def _steps(x, count):
    return (np.float32(x).view(np.int32) + count).view(np.float32)


@pytest.mark.parametrize(
    ("rule", "value", "near", "far"),
    [
        ("expect_eq", 0.0, -0.0, 5e-324),
        ("expect_close", np.float32(1), _steps(1, 3), _steps(1, -4)),
        ("expect_close", _steps(0, 1), -_steps(0, 2), -_steps(0, 3)),
        ("expect_close", np.float32(np.inf), np.float32(np.inf), _steps(np.inf, -1)),
        ("expect_almost_eq", np.nan, np.nan, 1.0),
        ("expect_almost_eq", 1j, 1.0009j, 0.0011 + 1j),
    ],
)
def test_checks(rule, value, near, far):
    assert run_check(f"check.{rule}", value, near) == ()
    with pytest.raises(CheckError, match=f"{rule} failed for 1 of 1 elements"):
        run_check(f"check.{rule}", value, far)


def test_a_shape_assertion_fills_in_its_message():
    with pytest.raises(CheckError, match=r"b = 7, \{1\}"):
        run_check("shape_assertion", False, 7, attributes='error_message = "b = {0}, {1}"')


@pytest.mark.parametrize(
    ("a", "results"),
    [(X, "3xf32 3xi32 i32"), (np.eye(2), "2x2xf64 2xi32 i32"), (X[None], "1x3xf32 3xi32 i32")],
)
def test_a_malformed_lapack_call_is_an_error(a, results):
    with pytest.raises(PlaitError, match="@lapack_sgetrf_ffi is not valid"):
        run(*call("lapack_sgetrf_ffi", a, results=results))


def _factorise(a):
    linalg = jnp.linalg
    return linalg.cholesky(a), linalg.svdvals(a), linalg.eigvalsh(a), linalg.eigvals(a)


def test_a_bad_matrix_spoils_only_its_own_results():
    batch = np.stack([4 * np.eye(3), np.full((3, 3), np.nan)])
    for result in run(jax.jit(_factorise).lower(batch).as_text(), [batch]):
        assert np.isfinite(result[0]).all() and np.isnan(result[1]).any()
