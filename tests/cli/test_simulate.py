"""`plait simulate`, and what the other commands do with procs."""

import json
from pathlib import Path

import pytest
from support.procs import chan, proc

from plait.cli import main

DESIGN = "".join(
    [
        "package p\nfn same(x: bits[8]) -> bits[8] { ret y: bits[8] = identity(x) }\n",
        chan("in"),
        chan("out"),
        proc("idle()"),
        "top "
        + proc(
            "sum(s: bits[8], init={0})",
            "x = take(t, channel=in)",
            "some: bits[1] = or_reduce(x)",
            'said: token = trace(x_token, some, format="got {}", data_operands=[x])',
            'checked: token = assert(said, some, message="x is zero")',
            "y: bits[8] = add(s, x)",
            "sent: token = send(checked, y, channel=out)",
            "next (y)",
        ),
    ]
)
SIMULATE = ["simulate", "a.ir", "--ticks", "9"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.ir").write_text(DESIGN)


def test_outputs_and_traces_are_printed(capsys):
    assert main([*SIMULATE, "--input", "in=1; bits[8]:0x2"]) == 0
    assert capsys.readouterr() == ("out: bits[8]:0x1\nout: bits[8]:0x3\n", "got 1\ngot 2\n")


def test_values_come_from_a_file_and_go_to_json(capsys):
    Path("in.txt").write_bytes("\ufeff1 // First.\r\n\r\n 2\r\n".encode())
    options = "--input-file", "in=in.txt", "--no-traces", "--json", "-o", "out.json"
    assert main([*SIMULATE, *options]) == 0
    assert json.loads(Path("out.json").read_text()) == {"out": ["bits[8]:0x1", "bits[8]:0x3"]}
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([*SIMULATE, "--input", "in=1;0"], 1, "x is zero (in activation 1 of sum)"),
        ([*SIMULATE, "--input", "in=1;x"], 2, "the input in, value 1: expected a value"),
        ([*SIMULATE, "--input", "in=1", "--input", "in=2"], 2, "given twice"),
        ([*SIMULATE, "-o", "a.ir"], 2, "would replace it"),
        (["eval", "a.ir"], 2, "sum is a proc"),
        (["explain", "a.ir"], 2, "sum is a proc"),
        (["equiv", "a.ir", "a.ir"], 2, "sum is a proc"),
        (["opt", "a.ir", "--prove"], 2, "only functions can be proved"),
    ],
)
def test_failures_have_their_status(arguments, status, message, capsys):
    assert main(arguments) == status
    assert message in capsys.readouterr().err


def test_opt_takes_a_proc_or_a_function_as_the_top(capsys):
    assert main(["opt", "a.ir", "--top", "idle"]) == 0
    printed = capsys.readouterr().out
    assert "\ntop proc idle" in printed and "\nproc sum" in printed
    assert main(["opt", "a.ir", "--top", "same", "--prove"]) == 0
    printed = capsys.readouterr().out
    assert "top fn same" in printed and "chan" not in printed
