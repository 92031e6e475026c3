"""`plait eval`, `plait verilog`, `plait equiv` and `plait opt --prove`."""

from pathlib import Path

import pytest

from plait.cli import main

DESIGN = """package p
top fn double(t: token, x: bits[8]) -> bits[8] {
  some: bits[1] = or_reduce(x)
  said: token = trace(t, some, format="x is {}, {:d} or {:#x}", data_operands=[x, x, x])
  checked: token = assert(said, some, message="x is zero")
  ret twice: bits[8] = add(x, x)
}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.ir").write_text(DESIGN)
    Path("b.ir").write_text(DESIGN.replace("add(x, x)", "umul(x, x)"))


def test_eval_prints_the_result_and_the_traces(capsys):
    assert main(["eval", "a.ir", "--input", "token; bits[8]:0xfe"]) == 0
    assert capsys.readouterr() == ("bits[8]:0xfc\n", "x is 254, -2 or 0xfe\n")


def test_eval_reads_a_call_from_each_line(capsys):
    Path("calls.txt").write_bytes(b"token; 1\r\n\r\ntoken; bits[8]:2\r\n")
    assert main(["eval", "a.ir", "--input-file", "calls.txt", "--backend", "interpreter"]) == 0
    assert capsys.readouterr().out == "bits[8]:0x2\nbits[8]:0x4\n"


@pytest.mark.parametrize(("bad", "status"), [("token; 0", 1), ("token; 256", 2), ("token", 2)])
def test_eval_skips_comments_and_names_the_line_that_fails(bad, status, capsys):
    Path("calls.txt").write_text(f"// t; x\ntoken; 1  // one; two\n\n{bad}\n")
    assert main(["eval", "a.ir", "--input-file", "calls.txt"]) == status
    output, errors = capsys.readouterr()
    assert output == "bits[8]:0x2\n"
    assert "(called from calls.txt:4)" in errors


@pytest.mark.parametrize(
    ("text", "status", "message"),
    [
        ("token; 0", 1, "a.ir:5:3: error: assertion failed: x is zero"),
        ("token; 256", 2, "does not fit"),
    ],
)
def test_eval_fails(text, status, message, capsys):
    assert main(["eval", "a.ir", "--input", text]) == status
    assert message in capsys.readouterr().err


def test_verilog(capsys):
    assert main(["verilog", "a.ir", "--stages", "2"]) == 0
    assert "wire [7:0] twice = " in (plain := capsys.readouterr().out)
    assert "input wire clk" in plain
    assert main(["verilog", "a.ir", "--optimize", "-o", "a.v"]) == 0
    assert "+" not in Path("a.v").read_text()


def test_verilog_for_a_real_flow(capsys):
    flags = ["--period", "40", "--valid", "--stall", "--reset", "--name", "twice", "--testbench"]
    assert main(["verilog", "a.ir", *flags, "--no-assertions"]) == 0
    text = capsys.readouterr().out
    for part in ("module twice(", "wire rst,", "wire stall,", "out_valid", "module twice_bench;"):
        assert part in text
    assert "x is zero" not in text
    assert main(["verilog", "a.ir", "--period", "2"]) == 2
    assert "error: twice = add at a.ir:6 takes" in capsys.readouterr().err
    assert main(["verilog", "a.ir", "--stream"]) == 2


def test_equiv_and_prove(capsys):
    assert main(["opt", "a.ir", "-optimize", "--prove", "-o", "c.ir"]) == 0
    assert main(["equiv", "a.ir", "c.ir"]) == 0
    assert capsys.readouterr().out == "equivalent\n"
    assert main(["equiv", "a.ir", "b.ir"]) == 1
    assert capsys.readouterr().out.startswith("not equivalent\n  input:  token; bits[8]:")
