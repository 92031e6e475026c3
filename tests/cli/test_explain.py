"""`plait explain`."""

import io
import json
from pathlib import Path

import pytest
from support.explained import DESIGNS
from support.pipelines import training
from support.shardy import T
from support.shardy import main as program

from plait.cli import main

BODY = f"""%3 = stablehlo.dot_general %x, %y, contracting_dims = [1] x [0] : ({T}, {T}) -> {T}
%4 = stablehlo.tanh %3 : {T}"""
PROGRAM = program({"x": '[{"a"}, {}]', "y": '[{}, {"a"}]'}, BODY, "%4")


@pytest.fixture
def explain(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("a.mlir").write_text(PROGRAM)

    def explain(*arguments, status=0):
        assert main(["explain", *map(str, arguments)]) == status
        return "".join(capsys.readouterr())

    return explain


def test_the_tables_cover_each_part(explain):
    shown = explain("a.mlir", "--time")
    for words in ("gathers the whole", "went to dimension 0", "all_gather", "peak", "of limit"):
        assert words in shown
    assert "critical path" in explain(DESIGNS / "alu.ir", "--stages", 2)


def test_a_pipeline_has_a_timeline_and_long_tables_are_cut(explain):
    Path("p.mlir").write_text(training(3, 4, "GPipe")[0])
    shown = explain("p.mlir")
    assert "·F" in shown
    assert " more\n" in shown
    assert " more\n" not in explain("p.mlir", "--all")


def test_a_value_is_found_by_its_name_or_its_line(explain):
    shown = explain("a.mlir", "--value", "%4")
    assert shown == explain("a.mlir", "--value", "a.mlir:4")
    assert [line.strip() for line in shown.splitlines()[2::2]] == [
        "%4 has it from %3, through tanh at a.mlir:4",
        "%3 has it from %x, through dot_general at a.mlir:3",
        "%x is annotated (argument) at a.mlir:2",
    ]


def test_json_and_a_page_can_be_asked_for_together(explain):
    assert json.loads(explain("a.mlir", "--json", "--html", "a.html"))["version"] == 1
    assert "Content-Security-Policy" in Path("a.html").read_text(encoding="utf-8")
    assert explain("a.mlir", "--html", "a.html") == ""


def test_the_ir_after_a_pass_is_that_before_it_if_it_changed_nothing(explain):
    assert "stablehlo.all_gather" in explain("a.mlir", "--ir-after", "partition")
    assert "stablehlo.tanh" in explain("a.mlir", "--ir-after", "unroll-short-loops")


def test_a_file_as_windows_saves_it_and_a_pipe_give_the_same_report(explain, monkeypatch):
    clean = explain("a.mlir", "--json")
    Path("a.mlir").write_bytes(PROGRAM.replace("\n", "\r\n").encode("utf-8-sig"))
    assert explain("a.mlir", "--json") == clean
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(PROGRAM.encode())))
    assert explain("-", "--json") == clean.replace("a.mlir", "<stdin>")


def test_names_are_neither_markup_nor_escapes(explain):
    Path("a.mlir").write_text(PROGRAM.replace('"a"', '"[/b]:x:\\C2\\9B"'))
    assert "[/b]:x:\\x9b" in explain("a.mlir")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--value", "%9"], "a.mlir: error: there is no value '%9'"),
        (["--ir-after", "fuse"], "no pass named 'fuse' ran; these did: input, "),
        (["--html", "missing/a.html"], "missing/a.html: error: cannot write it"),
        (["--entry", "f"], "there is no function named 'f'"),
        (["--stages", "-1"], "stages must be an integer from 0"),
    ],
)
def test_bad_options_are_reported(explain, arguments, message):
    assert message in explain("a.mlir", *arguments, status=2)


def test_a_locale_without_arrows(monkeypatch):
    monkeypatch.setattr("sys.stdout", output := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert main(["explain", str(DESIGNS / "alu.ir")]) == 0
    assert b"critical path" in output.buffer.getvalue()
