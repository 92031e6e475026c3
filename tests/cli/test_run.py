"""`plait run`: its files, what it shows, and how it ends."""

import io
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from plait.cli import main

X = np.arange(12, dtype=np.float32).reshape(3, 4)
PROGRAM = """\
!t = tensor<3x4xf32>
func.func @main(%x: !t, %y: !t) -> !t {
  %0 = stablehlo.subtract %x, %y : !t
  return %0 : !t
}
func.func @checked(%x: !t, %y: !t) {
  stablehlo.custom_call @check.expect_eq(%x, %y) {has_side_effect = true} : (!t, !t) -> ()
  return
}
"""
ENDLESS = """\
func.func @main() {
  stablehlo.while() cond {
    %0 = stablehlo.constant dense<true> : tensor<i1>
    stablehlo.return %0 : tensor<i1>
  } do {
    stablehlo.custom_call @wait() {has_side_effect = true} : () -> ()
    stablehlo.return
  }
  return
}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("p.mlir").write_text(PROGRAM)
    np.savez("in.npz", arg0=3 * X, arg1=X)


def run(*arguments):
    return main(["run", "--backend", "interpreter", *arguments])


def identity(type):
    text = f"func.func @main(%x: {type}) -> {type} {{ return %x : {type} }}"
    Path("identity.mlir").write_text(text)
    return "identity.mlir"


def test_results_are_previewed_and_saved(capsys):
    assert main(["run", "p.mlir", "--inputs", "in.npz", "--output", "out.npz"]) == 0
    preview = "result0: tensor<3x4xf32> = [0.0, 2.0, 4.0, 6.0, ..., 16.0, 18.0, 20.0, 22.0]\n"
    assert capsys.readouterr() == (preview, "")
    np.testing.assert_array_equal(np.load("out.npz")["result0"], 2 * X, strict=True)


def test_inputs_may_be_npy_files_or_positional():
    np.save("a.npy", X.astype(">f4"))
    np.save("b.npy", np.asfortranarray(-X))
    np.savez_compressed("both.npz", X, -X)
    for inputs in (["a.npy", "b.npy"], ["both.npz"]):
        assert run("p.mlir", "--output", "out.npy", "--inputs", *inputs) == 0
        np.testing.assert_array_equal(np.load("out.npy"), 2 * X)


@pytest.mark.parametrize("element", ["f16", "i1", "ui4", "complex<f64>", "f8E5M2"])
def test_random_inputs_are_the_same_each_time(element, capsys):
    file = identity(f"tensor<?x3x{element}>")
    assert run(file) == run(file) == 0
    first, second = capsys.readouterr().out.splitlines()
    assert first == second
    assert first.startswith(f"result0: tensor<8x3x{element}> = [")


@pytest.mark.parametrize(
    ("element", "dtype"),
    [
        ("bf16", "bfloat16"),
        ("f8E4M3FN", "float8_e4m3fn"),
        ("f8E5M2", "float8_e5m2"),
        ("i4", "int4"),
    ],
)
def test_types_that_numpy_lacks_survive_saving(element, dtype):
    x, file = (
        np.array([1, -2, 3]).astype(getattr(ml_dtypes, dtype)),
        identity(f"tensor<3x{element}>"),
    )
    np.save("x.npy", x.view(f"V{x.itemsize}"))
    assert run(file, "--inputs", "x.npy", "--output", "y.npy") == 0
    assert run(file, "--inputs", "y.npy", "--output", "z.npz") == 0
    np.testing.assert_array_equal(np.load("z.npz")["result0"].view(x.dtype), x)


def test_one_saved_float8_is_not_taken_for_another(capsys):
    assert run(identity("tensor<3xf8E5M2>"), "--output", "x.npy") == 0
    assert run(identity("tensor<3xf8E4M3FN>"), "--inputs", "x.npy") == 2
    assert "arg0 has dtype float8_e5m2" in capsys.readouterr().err


def test_tuples_are_flattened_and_tokens_skipped(capsys):
    np.savez("in.npz", arg0_1=np.int32(7))
    assert run(identity("tuple<!stablehlo.token, tensor<i32>>"), "--inputs", "in.npz") == 0
    assert capsys.readouterr().out == "result0_1: tensor<i32> = 7\n"


@pytest.mark.parametrize("keys", [("x", "y"), ("x", "arg1"), ("arr_0", "y")])
def test_inputs_may_be_named_after_the_arguments(keys):
    np.savez("in.npz", **{keys[1]: X, keys[0]: 3 * X})
    assert run("p.mlir", "--inputs", "in.npz", "--output", "O.NPY") == 0
    np.testing.assert_array_equal(np.load("O.NPY"), 2 * X, strict=True)


@pytest.mark.parametrize(
    ("signature", "keys"),
    [
        ('%arg0: !t loc("arr_x"), %arg1: !t loc(#w)', ("arr_x", "p['w']")),
        ('%arg0: !t loc("arg1"), %arg1: !t loc("f.py":1:2)', ("arg0", "arg1")),
    ],
)
def test_inputs_may_have_the_names_that_jax_gives_in_locations(signature, keys):
    text = PROGRAM.replace("%x: !t, %y: !t", signature).replace("%x, %y", "%arg0, %arg1")
    Path("p.mlir").write_text(f"#w = loc(\"p['w']\")\n{text}")
    np.savez("in.npz", **{keys[1]: X, keys[0]: 3 * X})
    assert run("p.mlir", "--inputs", "in.npz", "--output", "out.npy") == 0
    np.testing.assert_array_equal(np.load("out.npy"), 2 * X)


@pytest.mark.parametrize(
    "command",
    [
        "run p.mlir --output p.mlir",
        "run p.mlir --output link",
        "run - --output p.mlir",
        "run p.mlir --inputs array array --output array",
        "explain p.mlir --html ./p.mlir",
        "explain p.mlir --inputs in.npz --html in.npz",
        "verilog link -o p.mlir",
        "opt p.mlir --list-passes -o p.mlir",
    ],
)
def test_an_input_is_not_replaced_by_another_kind_of_file(command, capsys, monkeypatch):
    Path("link").symlink_to("p.mlir")
    with open("array", "wb") as file:
        np.save(file, X)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with open("p.mlir") as redirected:
        monkeypatch.setattr(sys, "stdin", redirected)
        assert main(command.split()) == 2
    assert "error: this is an input" in capsys.readouterr().err
    assert before == {path: path.read_bytes() for path in Path().iterdir()}


def test_results_may_replace_the_arrays_that_they_came_from():
    np.save("x.npy", X)
    assert run("p.mlir", "--inputs", "x.npy", "x.npy", "--output", "x.npy") == 0
    assert not np.load("x.npy").any()


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755])
def test_an_output_keeps_its_mode(mode):
    Path("p.mlir").chmod(mode)
    Path("out.npz").touch()
    Path("out.npz").chmod(mode)
    assert run("p.mlir", "--output", "out.npz") == main(["opt", "p.mlir", "-o", "p.mlir"]) == 0
    assert [Path(name).stat().st_mode & 0o777 for name in ("p.mlir", "out.npz")] == [mode] * 2


def test_an_output_may_be_a_device():
    assert run("p.mlir", "--output", os.devnull) == 0


def test_standard_input_and_times(capsys, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(PROGRAM.encode())))
    assert run("-", "--time") == 0
    steps = [line.split(":")[0] for line in capsys.readouterr().err.splitlines()]
    assert steps == ["reading", "compiling", "running", "running again (best of 5)"]


def test_a_failed_check_has_status_1_and_shows_its_line(capsys):
    assert run("p.mlir", "--entry", "checked", "--inputs", "in.npz") == 1
    place, line, caret = capsys.readouterr().err.splitlines()
    assert place.startswith("p.mlir:7:3: error: ")
    assert (line, caret) == (PROGRAM.splitlines()[6], "  ^")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.mlir", "absent.mlir: error: cannot read it: No such file"),
        ("p.mlir --entry other", "no function named 'other'"),
        ("p.mlir --backend gpu", "interpreter, not 'gpu'"),
        ("p.mlir --inputs x.npy", "x.npy: error: arg1 (y), a tensor<3x4xf32>, is missing"),
        ("p.mlir --inputs twice.npz", "arg0 (x) is given twice"),
        ("p.mlir --inputs x.npy x.npy x.npy", "has no argument arg2"),
        ("p.mlir --inputs x.npy in.npz", "in.npz: error: this is not a .npy file"),
        ("p.mlir --inputs x.npy wide.npy", "arg1 has dtype float64"),
        ("p.mlir --inputs x.npy pickle.npy", "pickle.npy: error: cannot read it as a .npy"),
        ("p.mlir --inputs p.mlir", "p.mlir: error: cannot read it as a .npy"),
        ("p.mlir --inputs cut.npz", "cut.npz: error: cannot read it as a .npy"),
        ("p.mlir --output no/out.npz", "no/out.npz: error: cannot write it"),
        ("p.mlir --output .", ".: error: cannot write it"),
    ],
)
def test_bad_input_has_status_2_and_leaves_the_output_alone(arguments, message, capsys):
    np.save("x.npy", X)
    np.savez("twice.npz", X, X, x=X)
    np.save("wide.npy", X.astype(float))
    np.save("pickle.npy", np.array([{}], object))
    Path("cut.npz").write_bytes(Path("in.npz").read_bytes()[:-30])
    Path("out.npz").write_text("earlier")
    assert run("--output", "out.npz", *arguments.split()) == 2
    assert message in capsys.readouterr().err
    assert Path("out.npz").read_text() == "earlier"


def test_a_terminal_shows_progress_and_ctrl_c_ends_the_run():
    Path("endless.mlir").write_text(ENDLESS)
    script = (
        "import sys, time, plait, plait.cli\n"
        "plait.register_custom_call('wait', lambda *_, **__: time.sleep(0.05) or ())\n"
        "sys.exit(plait.cli.main('run endless.mlir --backend interpreter'.split()))"
    )
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        [sys.executable, "-c", script], stderr=theirs, env=environment
    ) as process:
        os.close(theirs)
        shown = b""
        while b"running" not in shown:
            shown += os.read(ours, 1024)
        process.send_signal(signal.SIGINT)
        while b"plait: interrupted" not in shown:
            shown += os.read(ours, 1024)
    os.close(ours)
    assert process.returncode == 130


def test_a_closed_pipe_is_not_an_error_message():
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "plait", "opt", "p.mlir"]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")
