"""`plait opt`, and the help of every command."""

import io
import sys
from pathlib import Path

import pytest

import plait
from plait.cli import main
from plait.driver.passes import all_passes

PROGRAM = """\
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = call @twice(%x) : (tensor<2xf32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}
func.func private @twice(%x: tensor<2xf32>) -> tensor<2xf32> {
  %unused = stablehlo.tanh %x : tensor<2xf32>
  %0 = stablehlo.add %x, %x : tensor<2xf32>
  return %0 : tensor<2xf32>
}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("p.mlir").write_text(PROGRAM)


def after(*passes):
    return str(plait.transform(plait.parse(PROGRAM), *passes))


@pytest.mark.parametrize(
    ("arguments", "passes"),
    [
        ("p.mlir", []),
        ("p.mlir -inline --dce", ["inline", "dce"]),
        ("-optimize p.mlir", ["optimize"]),
        ("-dce", ["dce"]),
        ("- -dce -o -", ["dce"]),
        ("-inline -- p.mlir", ["inline"]),
        ("p.mlir -pass-pipeline=builtin.module(inline,func.func(dce))", ["inline", "dce"]),
    ],
)
def test_flags_name_passes(arguments, passes, capsys, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(PROGRAM.encode())))
    assert main(["opt", *arguments.split()]) == 0
    assert capsys.readouterr().out == after(*passes)


def test_the_output_may_replace_the_input():
    assert main(["opt", "p.mlir", "-inline", "-o", "p.mlir"]) == 0
    assert Path("p.mlir").read_text() == after("inline")


@pytest.mark.parametrize(
    ("flag", "message"),
    [("-inlin", "did you mean 'inline'?"), ("-inline=depth=2", "inline has no option 'depth'")],
)
def test_a_mistaken_pass_is_named(flag, message, capsys):
    assert main(["opt", "p.mlir", flag]) == 2
    assert message in capsys.readouterr().err


def test_split_parts_stand_alone_and_keep_their_lines(capsys):
    parts = ["// RUN: a comment\n", PROGRAM, PROGRAM.replace("tanh %x", "tanh %y"), PROGRAM]
    Path("parts.mlir").write_bytes("// -----\n".join(parts).replace("\n", "\r\n").encode())
    assert main(["opt", "parts.mlir", "-split-input-file", "-dce"]) == 2
    output, errors = capsys.readouterr()
    assert output.split("\n// -----\n") == ["", after("dce"), "", after("dce")]
    assert errors.startswith("parts.mlir:18:28: error: %y is not defined")
    assert main(["opt", "parts.mlir", "-split-input-file", "-o", "out.mlir"]) == 2
    assert not Path("out.mlir").exists()


def test_hardware_is_optimised_by_default_and_can_be_proved(capsys):
    text = """package p
top fn f(x: bits[8]) -> bits[8] {
  a: bits[8] = not(x)
  ret b: bits[8] = not(a)
}
"""
    Path("f.ir").write_text(text)
    assert main(["opt", "f.ir", "--prove"]) == 0
    assert capsys.readouterr().out == str(plait.transform(plait.parse(text), "optimize"))


def test_every_pass_is_described(capsys):
    assert main(["opt", "--list-passes"]) == 0
    lines = capsys.readouterr().out.splitlines()
    for name in all_passes():
        assert lines[lines.index(f"-{name}") + 1].endswith("."), name


@pytest.mark.parametrize("command", ["run", "opt", "eval", "verilog", "equiv"])
def test_help_has_an_example_of_each_command(command, capsys):
    for arguments in (["--help"], [command, "--help"]):
        with pytest.raises(SystemExit, match="0"):
            main(arguments)
        assert f"plait {command} " in capsys.readouterr().out.partition("examples:")[2]


TWO_FUNCTIONS = """package p
fn other(x: bits[8]) -> bits[8] {
  ret a: bits[8] = not(x)
}
top fn f(x: bits[8]) -> bits[8] {
  pair: (bits[8], bits[8]) = tuple(x, x)
  ret b: bits[8] = tuple_index(pair, index=1)
}
"""


def test_another_xls_function_can_be_the_top(capsys):
    Path("f.ir").write_text(TWO_FUNCTIONS)
    assert main(["opt", "f.ir", "--top", "other"]) == 0
    assert (
        plait.evaluate(plait.parse(capsys.readouterr().out), ["1"], None, "interpreter")
        == "bits[8]:0xfe"
    )


@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize("name", ["inline", "flatten-tuples", "sdy-basic-propagate"])
def test_a_tensor_pass_on_xls_is_skipped_with_a_warning(name, capsys):
    Path("f.ir").write_text(TWO_FUNCTIONS)
    assert main(["opt", "f.ir", f"-{name}"]) == 0
    output, errors = capsys.readouterr()
    assert output == str(plait.parse(TWO_FUNCTIONS))
    assert f"warning: {name} is for tensors, and is skipped" in errors
