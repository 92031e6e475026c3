"""A line that resembles an earlier one means what it would mean alone."""

import pytest

import plait

ARGUMENTS = "%a: tensor<2xf32>, %b: tensor<3xf32>, %c: tensor<3xi1>, %m: tensor<3x3xf32>"
A, B, C, M = "tensor<2xf32>", "tensor<3xf32>", "tensor<3xi1>", "tensor<3x3xf32>"


def outcome(first, second):
    """The second op's text, or the error."""
    lines = f"%0 = stablehlo.{first}\n%1 = stablehlo.{second}\n"
    try:
        module = plait.parse(f"func.func @main({ARGUMENTS}) {{\n{lines}return\n}}")
    except plait.PlaitError as error:
        return str(error)
    op = module.entry().body.ops[1]
    return op.kind, op.attributes, op.types, op.location


@pytest.mark.parametrize(
    ("first", "second", "is_valid"),
    [
        (f"add %a, %a : {A}", f"add %b, %b : {B}", True),
        (f"add %a, %a : {A}", f"add %a, %b : {A}", False),
        (f"add %a, %a : {A}", f"add %a, %a : {B}", False),
        (f"tanh %a : {A}", f"tanh %c : {C}", False),
        (f"convert %a : ({A}) -> tensor<2xi8>", f"convert %c : ({C}) -> {B}", True),
        (f"convert %a : ({A}) -> tensor<2xi8>", f"convert %c : ({B}) -> {B}", False),
        (f"reshape %a : ({A}) -> tensor<1x2xf32>", f"reshape %b : ({B}) -> {A}", False),
        (f"reshape %a : ({A}) -> {A}", f"reshape %b : {B}", False),
        (f"reverse %a, dims = [0] : {A}", f"reverse %m, dims = [0] : {M}", True),
        (f"constant dense<1.0> : {A}", "constant dense<[[1], [-2]]> : tensor<2x1xi8>", True),
        (f"constant dense<1.0> : {A}", 'constant dense<"0x0102"> : tensor<2xi8>', True),
        (f"constant dense<1.0> : {A}", "constant dense<256> : tensor<i8>", False),
        (f"constant dense<1.0> : {A}", "constant dense<1> : tensor<?xi8>", False),
    ],
)
def test_an_earlier_line_changes_nothing(first, second, is_valid):
    alone = outcome(f"not %c : {C}", second)
    assert outcome(first, second) == alone
    assert isinstance(alone, tuple) == is_valid
