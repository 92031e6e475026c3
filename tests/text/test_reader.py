"""Files as people save them are read, and bad ones get an error with the place and the cause."""

import numpy as np
import pytest

import plait
from plait.text.call_graph import MAX_CALL_DEPTH
from plait.text.scanner import MAX_NESTING

GOOD = """\
func.func @main(%x: tensor<2xf32>, %y: tensor<3xf32>) -> tensor<2xf32> {
  %0 = stablehlo.tanh %x : tensor<2xf32>
  %1 = stablehlo.tanh %0 : tensor<2xf32>
  return %1 : tensor<2xf32>
}
"""


def error_of(text):
    with pytest.raises(plait.PlaitError) as raised:
        plait.parse(text)
    return raised.value


@pytest.mark.parametrize(
    "text",
    [
        GOOD.replace("\n", "\r\n"),
        GOOD.replace("\n", " // a comment\r"),
        "\ufeff" + GOOD,
        GOOD.replace(" ", "\t"),
        GOOD.replace("\n", " "),
        GOOD.replace("\n", " // 100% a comment, é\n"),
        GOOD.replace(" ", "\n"),
        f"module {{\n{GOOD}}}",
    ],
)
def test_layout_does_not_matter(text, tmp_path):
    (tmp_path / "é.mlir").write_bytes(text.encode())
    assert str(plait.load(tmp_path / "é.mlir")) == str(plait.parse(text)) == str(plait.parse(GOOD))


@pytest.mark.parametrize(
    ("old", "new", "place", "cause"),
    [
        ("tanh %0", "tanhh %0", (3, 8), "did you mean stablehlo.tanh?"),
        ("stablehlo.tanh %0", "math.tanh %0", (3, 8), "it reads func, StableHLO"),
        ("stablehlo.tanh %0", "stablehlo.infeed %0", (3, 8), "no host queues"),
        ("stablehlo.tanh %0", "stablehlo.sort %0", (3, 3), "only the generic form"),
        ("tanh %0", "tanh %nil", (3, 23), "%nil is not defined"),
        ("tanh %0", "tanh %1", (3, 23), "%1 is not defined"),
        ("tanh %0", "tanh %y", (3, 28), "written as tensor<2xf32>, but it is a tensor<3xf32>"),
        ("tanh %0", "tanh %0, %0", (3, 3), "it takes 1 operand, not 2"),
        ("%1 =", "%0 =", (3, 3), "%0 is defined twice"),
        ("%1 =", "%1:2 =", (3, 3), "has 1 results, but 2 are named"),
        ("%0 :", "%0 {a, a} :", (3, 30), "'a' is given twice"),
        ("%0 :", "%0 {a = #b} :", (3, 31), "the alias #b is not defined"),
        ("%0 :", '%0 {a = "\\q"} :', (3, 31), "unknown escape"),
        ("%0 :", "%0 {sdy.sharding = 1} :", (3, 3), "sdy.sharding"),
        ("%0 :", "%0 {a = @f} :", (3, 3), "@f is not defined"),
        ("  return %1 : tensor<2xf32>\n", "", (4, 1), "expected func.return"),
        ("  return", "  sdy.return", (4, 3), "must end with func.return"),
        ("%1 : tensor<2xf32>\n}", "%y : tensor<3xf32>\n}", (1, 1), "but its body is"),
        ("\n}\n", "\n", (4, 28), "the text ends here"),
        ("3xf32", "*xf32", (1, 47), "unknown rank"),
        ("3xf32", "3xi7", (1, 49), "tensors of i7 are not supported"),
        ("3xf32", "3x!quant.uniform<i8:f32, 0.5>", (1, 49), "quantised"),
        ("3xf32", "1x" * 33 + "f32", (1, 40), "rank is over the limit of 32"),
        ("3xf32", "99999999x99999999xf32", (1, 40), "over the limit of 2**48"),
    ],
)
def test_errors_give_the_place_and_the_cause(old, new, place, cause):
    error = error_of(GOOD.replace(old, new))
    assert cause in error.message
    assert (error.location.line, error.location.column) == place


def test_an_error_shows_its_line_with_a_caret():
    assert str(error_of(GOOD.replace("tanh %0", "tanh\t%nil"))).splitlines() == [
        "<text>:3:23: error: %nil is not defined here",
        "  %1 = stablehlo.tanh %nil : tensor<2xf32>",
        "                      ^",
    ]


def test_a_long_line_is_clipped_around_the_place():
    padding = " " * 5000
    line, caret = error_of(GOOD.replace("tanh %0", f"tanh{padding}%nil{padding}")).excerpt.split(
        "\n"
    )
    assert len(line) < 130
    assert line[caret.index("^") :].startswith("%nil")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"ML\xefR\x01StableHLO", "MLIR bytecode"),
        (b"HloModule jit_f, entry_computation_layout={()->f32[]}", "HLO text"),
        (b" // nothing\n", "no program"),
        (GOOD.encode("utf-16"), "not UTF-8"),
    ],
)
def test_other_kinds_of_file_are_named(data, cause, tmp_path):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(plait.PlaitError, match=f"file: error: .*{cause}"):
        plait.load(tmp_path / "file")


def test_a_repeated_line_may_go_on_in_the_next():
    text = GOOD.replace("%0 : tensor<2xf32>", '%0 : tensor<2xf32>\n    loc("here")')
    assert [op.location.origin for op in plait.parse(text).walk()] == ["", '"here"']


def test_a_repeated_line_keeps_its_own_name_and_location():
    text = GOOD.replace("%1", "%last").replace("%x : tensor<2xf32>", "%x : tensor<2xf32> loc(#a)")
    first, last = plait.parse(
        text.replace("%0 : tensor<2xf32>", "%0 : tensor<2xf32> loc(#b)")
    ).walk()
    assert (last.result.name, last.location) == ("last", ("<text>", 3, 3, "#b"))
    assert (last.operands, first.location.origin) == (first.results, "#a")


def test_a_value_is_not_visible_after_its_region():
    branch = (
        '"stablehlo.case"(%i) ({ %t = stablehlo.negate %i : !i  stablehlo.return }) : (!i) -> ()'
    )
    text = f"!i = tensor<i32> func.func @f(%i: !i) -> !i {{ {branch} return %t : !i }}"
    assert "%t is not defined" in error_of(text).message


def nested_regions(depth):
    opening = '"stablehlo.case"(%i) ({\n' * depth
    closing = "stablehlo.return }) : (tensor<i32>) -> ()\n" * depth
    return f"func.func @main(%i: tensor<i32>) {{\n{opening}{closing}return }}"


def chain_of_calls(length, last="return"):
    callers = [f"func.func @f{i}() {{ call @f{i + 1}() : () -> () return }}" for i in range(length)]
    return "\n".join([*callers, f"func.func @f{length}() {{ {last} }}"])


def test_the_deepest_programs_allowed_print_and_run():
    module = plait.parse(nested_regions(MAX_NESTING // 2 - 2))
    assert plait.compile(plait.parse(str(module)), "interpreter")(np.int32(0)) == ()
    module = plait.parse(chain_of_calls(MAX_CALL_DEPTH - 1))
    assert plait.compile(module, "interpreter", "f0")() == ()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (nested_regions(2000), "nesting is deeper"),
        ("#a = " + "[" * 5000, "nesting is deeper"),
        ("!a = " + "tuple<" * 5000, "nesting is deeper"),
        ("!a = " + "() -> (" * 5000, "nesting is deeper"),
        ("#a = " + "#b.c : tensor<f32, " * 5000, "nesting is deeper"),
        ("#a0 = 1" + "".join(f" #a{i + 1} = [#a{i}]" for i in range(99)), "nesting is deeper"),
        ("#a0 = 1" + "".join(f" #a{i + 1} = [#a{i}, #a{i}]" for i in range(60)), "stand for over"),
        (chain_of_calls(2000), "nest deeper"),
        (chain_of_calls(1, "call @f0() : () -> () return"), "@f0 calls @f1 calls @f0"),
    ],
    ids=lambda value: value[:20],
)
def test_limits(text, cause):
    assert cause in error_of(text).message
