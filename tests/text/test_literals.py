"""Constants keep their bits, in each of the ways that MLIR writes them."""

import numpy as np
import pytest
from support.jaxlib_text import reprinted

import plait
from plait.ir import Dense, TensorType
from plait.ir.types import ELEMENTS
from plait.text.attribute_printer import attribute_text


def program(*constants, tail=""):
    lines = "".join(f"  %{i} = stablehlo.constant {text}\n" for i, text in enumerate(constants))
    return f"func.func @main() {{\n{lines}  return\n}}\n{tail}"


def values(text):
    return [op["value"] for op in plait.parse(text).walk()]


def any_bits(element, shape):
    type = TensorType(shape, element)
    data = np.random.default_rng(0).integers(1 << min(element.bits, 8), size=type.nbytes)
    return Dense(data.astype(np.uint8).view(element.dtype).reshape(shape))


@pytest.mark.parametrize("name", ELEMENTS)
def test_any_bits_survive_printing_and_jaxlib(name):
    element = ELEMENTS[name]
    constants = [any_bits(element, shape) for shape in [(), (0, 3), (2, 1, 45), (3, 70)]]
    constants.append(Dense.splat(constants[0].first, TensorType((5, 50), element)))
    text = program(*map(attribute_text, constants))
    assert values(text) == constants
    assert values(reprinted(text)) == constants


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("dense<[1, -0.0, 0xFF800000, 1.e2]> : tensor<4xf32>", np.float32([1, -0.0, -np.inf, 100])),
        ("dense<[255, -128, 0x10]> : tensor<3xi8>", np.int8([-1, -128, 16])),
        ("dense<18446744073709551615> : tensor<ui64>", np.array(2**64 - 1, np.uint64)),
        ("dense<[true, 0]> : tensor<2xi1>", np.array([True, False])),
        ('dense<"0x0502"> : tensor<10xi1>', np.array([1, 0, 1, 0, 0, 0, 0, 0, 0, 1], bool)),
        ('dense<"0xFF"> : tensor<20xi1>', np.ones(20, bool)),
        ('dense<"0x0000803F"> : tensor<3xf32>', np.ones(3, np.float32)),
        ("dense<[(1.0, 2.0)]> : tensor<1xcomplex<f32>>", np.complex64([1 + 2j])),
        ("dense<[[], []]> : tensor<2x0xi32>", np.zeros((2, 0), np.int32)),
        ("dense<[1, // one > 0\n 2]> : tensor<2xi32>", np.int32([1, 2])),
    ],
)
def test_spellings(text, want):
    assert values(program(text)) == [Dense(want)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("dense<[[1], [2]]> : tensor<1x2xi32>", "not arranged as tensor<1x2xi32>"),
        ("dense<[1 2,]> : tensor<2xi32>", "not arranged"),
        ("dense<[1.0, nan]> : tensor<2xf32>", "'nan' is not a value of type f32"),
        ("dense<1.5> : tensor<i32>", "'1.5' is not a value of type i32"),
        ("dense<-1> : tensor<ui8>", "'-1' is not a value of type ui8"),
        ("dense<256> : tensor<i8>", "256 does not fit in i8"),
        ("dense<0x7F800000> : tensor<f16>", "more bits than f16"),
        ('dense<"0x010203"> : tensor<2xi16>', "has 3 bytes, but tensor<2xi16> needs 4"),
        ('dense<"0x0G"> : tensor<i8>', "hexadecimal digits"),
        ("dense<1> : tensor<?xi8>", "static shape"),
        ("dense_resource<__elided__> : tensor<9xf32>", "elided"),
        ("dense_resource<w> : tensor<9xf32>", "the resource 'w' is not in the file"),
    ],
)
def test_mistakes(text, cause):
    with pytest.raises(plait.PlaitError, match=":2:") as raised:
        values(program(text))
    assert cause in raised.value.message


def test_torch_mlir_constants_are_stablehlo_constants():
    text = program("dense<[1, 2]> : tensor<2xi64>")
    assert str(plait.parse(text.replace("stablehlo.", "arith."))) == str(plait.parse(text))


def test_a_splat_takes_no_memory():
    (splat,) = values(program("dense<2.5> : tensor<1000000x1000000xf32>"))
    assert splat.is_splat
    assert attribute_text(splat) == "dense<2.500000e+00> : tensor<1000000x1000000xf32>"


def test_resources_follow_their_alignment():
    tail = '{-# dialect_resources: {builtin: {a.b: "0x040000000102", "c d": "0x0100000003"}} #-}'
    uses = "dense_resource<a.b> : tensor<2xi8>", 'dense_resource<"c d"> : tensor<1xi8>'
    assert values(program(*uses, tail=tail)) == [Dense(np.int8([1, 2])), Dense(np.int8([3]))]


@pytest.mark.parametrize(
    "text",
    [
        "dense<> : tensor<0x3xf32>",
        "dense<2> : tensor<0x3xi32>",
        "dense<(0.000000e+00,1.000000e+00)> : tensor<2x0xcomplex<f32>>",
    ],
)
def test_an_empty_constant_prints_as_it_was_written(text):
    (constant,) = values(program(text))
    assert constant.array.size == 0
    assert attribute_text(constant) == text
