from pathlib import Path

import pytest
from support.processes import run_python

import plait
from plait.ir.digest import digest

TEXT = """func.func @main(%x: tensor<2000xf32>, %y: tensor<2000xf32>) -> tensor<2000xf32> {
  %c = stablehlo.constant dense<[MANY]> : tensor<2000xf32>
  %z = stablehlo.constant dense<0.0> : tensor<2000xf32>
  %d = stablehlo.subtract %x, %y : tensor<2000xf32>
  %p = stablehlo.compare LT, %d, %z : (tensor<2000xf32>, tensor<2000xf32>) -> tensor<2000xi1>
  %s = stablehlo.select %p, %c, %d : tensor<2000xi1>, tensor<2000xf32>
  return %s : tensor<2000xf32>
}""".replace("MANY", ", ".join(f"{n}.0" for n in range(2000)))


def test_names_do_not_count():
    assert digest(plait.parse(TEXT.replace("%d", "%e"))) == digest(plait.parse(TEXT))


RULED = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = stablehlo.custom_call @f(%x) {sdy.sharding_rule = #sdy.op_sharding_rule<([i])->([i]) {i=4}>}
    : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}"""


def test_every_process_gives_the_same_digest():
    """JAX gives each call of LAPACK a sharding rule, which keeps its own hash."""
    every_op = Path(__file__).parents[1] / "support" / "every_op.mlir"
    script = f"""from plait.ir.digest import digest
print(digest(plait.parse({RULED!r})), digest(plait.load({str(every_op)!r})))"""
    assert run_python(script, PYTHONHASHSEED="1") == run_python(script, PYTHONHASHSEED="2")
    assert digest(plait.parse(RULED)) != digest(plait.parse(RULED.replace("}>", "}, custom>")))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (" 1001.0", " 1001.5"),
        ("dense<0.0>", "dense<-0.0>"),
        ("subtract %x, %y", "subtract %y, %x"),
        ("subtract", "multiply"),
        ("LT", "LE"),
        ("f32", "f64"),
        ("return %s", "return %d"),
        ("%y: tensor<2000xf32>", "%y: tensor<2000xf32> {tf.aliasing_output = 0 : i32}"),
        ("  %d =", "\n  %d ="),
    ],
)
def test_any_other_change_does(old, new):
    assert digest(plait.parse(TEXT.replace(old, new))) != digest(plait.parse(TEXT))
