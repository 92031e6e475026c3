import numpy as np
import pytest
from support.processes import run_python

import plait

MODULE = """
func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %y = stablehlo.add %x, %x : tensor<2x3xf32>
  return %y : tensor<2x3xf32>
}
func.func private @pair(%p: tuple<tensor<i32>, tuple<tensor<i32>>>) -> tuple<tensor<i32>> {
  %q = stablehlo.get_tuple_element %p[1] : (tuple<tensor<i32>, tuple<tensor<i32>>>) -> tuple<tensor<i32>>
  return %q : tuple<tensor<i32>>
}
"""  # noqa: E501
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
def test_any_layout_and_any_entry(backend):
    module = plait.parse(MODULE)
    for x in (X, np.asfortranarray(X), X.astype(">f4")):
        np.testing.assert_array_equal(plait.compile(module, backend)(x)[0], 2 * X, strict=True)
    assert plait.compile(module, backend, "pair")((np.int32(1), (np.int32(2),))) == ((2,),)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "arg0, a tensor<2x3xf32>, is missing"),
        ((X, X), "arg1 is one too many"),
        ((X.T,), r"arg0 has shape \(3, 2\)"),
        ((X.astype(int),), "arg0 has dtype int64"),
        (([[1], [2, 3]],), "arg0 is not an array"),
    ],
)
def test_wrong_arguments(arguments, message):
    with pytest.raises(plait.PlaitError, match=message):
        plait.compile(plait.parse(MODULE))(*arguments)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda module: plait.compile(module, "gpu"), "not 'gpu'"),
        (lambda module: plait.compile(module, entry="mian"), "the module defines main, pair"),
        (lambda module: plait.compile(str(module)), "expected a plait.Module"),
        (lambda module: plait.transform(module, "optimise"), "did you mean 'optimize'"),
        (lambda module: plait.transform(module, "cse{level=3}"), "no option 'level'"),
    ],
)
def test_wrong_names(action, message):
    with pytest.raises(plait.PlaitError, match=message):
        action(plait.parse(MODULE))


def test_each_pass_is_dumped(tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIT_DUMP", str(tmp_path))
    plait.transform(plait.parse(MODULE), "cse", "dce")
    dumps = [path.read_text() for path in sorted(tmp_path.iterdir())]
    assert [text.split(",")[0] for text in dumps] == ["// after cse", "// after dce"]
    assert list(plait.parse(dumps[1]).functions) == ["main"]


def test_every_public_name_exists_and_heavy_libraries_load_late():
    assert all(getattr(plait, name) for name in plait.__all__)
    code = "import sys; print({'scipy', 'llvmlite', 'rich', 'jax', 'z3'} & set(sys.modules))"
    assert run_python(code) == "set()"


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
def test_a_bare_scalar_cannot_be_passed(backend):
    module = plait.parse("func.func @main(%x: f32) -> f32 { return %x : f32 }")
    with pytest.raises(plait.PlaitError, match="not f32"):
        plait.compile(module, backend)


def test_a_plain_program_imports_only_what_it_needs():
    code = """
import sys, numpy as np, plait, plait.numpy as xp
module = plait.jit(lambda x: xp.tanh(xp.asarray(x))).lower(np.ones(3))
plait.compile(plait.parse(str(module)), "cpu")(np.ones(3))
slow = {"numpy.ma", "numpy.random", "scipy", "plait.dialects.sdy", "plait.dialects.bits"}
print(slow & set(sys.modules))
"""
    assert run_python(code) == "set()"
