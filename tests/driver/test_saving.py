import hashlib
import io
import json
import os
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.gpus import emulated_gpu
from support.processes import run_python

import plait
import plait.numpy as xp
from plait.backend.archive import Archive, write_archive
from plait.cli import main
from plait.driver import images, saving

X = np.linspace(-2, 2, 96, dtype=np.float32).reshape(8, 12)
WEIGHTS = np.cos(np.arange(144, dtype=np.float32)).reshape(12, 12)
MESH = plait.Mesh({"data": 4})


def looping(x):
    step = lambda i, h: plait.cond(i % 2 == 0, lambda: xp.tanh(h @ WEIGHTS), lambda: h * 2)  # noqa: E731
    return plait.fori_loop(0, 5, step, x), x.sum(0)


def with_libraries(x):
    square = x @ x.T + xp.eye(8, dtype=xp.float32)
    return xp.linalg.eigh(square)[0], xp.fft.fft(xp.tile(x, (1, 97))).real


def sharded(x):
    return xp.exp(plait.shard(x, MESH, "data", None)).sum(0)


TUPLES = """func.func @pair(%t: tuple<tensor<8x12xf32>>) -> tensor<8x12xf32> {
  %x = stablehlo.get_tuple_element %t[0] : (tuple<tensor<8x12xf32>>) -> tensor<8x12xf32>
  %y = stablehlo.negate %x : tensor<8x12xf32>
  return %y : tensor<8x12xf32>
}
func.func @main(%x: tensor<?x12xf32>) -> tensor<?x12xf32> {
  %y = stablehlo.sine %x : tensor<?x12xf32>
  return %y : tensor<?x12xf32>
}"""
XLS = """package p
top fn f(a: bits[8]) -> bits[8] {
  ret b: bits[8] = umul(a, a)
}"""


def compiled(function, backend="cpu"):
    return plait.compile(plait.jit(function).lower(X), backend)


def assert_same(got, wanted):
    for a, b in zip(got, wanted, strict=True):
        np.testing.assert_array_equal(np.asarray(a), np.asarray(b), strict=True)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "looping.plait"
    plait.save(compiled(looping), path)
    return path


@pytest.mark.parametrize(
    ("make", "arguments"),
    [
        (lambda: compiled(looping), (X,)),
        (lambda: compiled(looping, "interpreter"), (X,)),
        (lambda: compiled(with_libraries), (X,)),
        (lambda: compiled(sharded), (X,)),
        (lambda: plait.compile(plait.parse(TUPLES), entry="pair"), ((X,),)),
        (lambda: plait.compile(plait.parse(TUPLES)), (X,)),
        (lambda: plait.compile(plait.parse(XLS)), (np.arange(40, dtype=np.uint8),)),
    ],
)
def test_a_loaded_program_gives_the_same_bits_and_can_be_saved_again(make, arguments, tmp_path):
    program = make()
    plait.save(program, tmp_path / "first")
    plait.save(plait.load(tmp_path / "first"), tmp_path / "second")
    for name in ("first", "second"):
        loaded = plait.load(tmp_path / name)
        assert loaded.backend == program.backend
        assert_same(loaded(*arguments), program(*arguments))


def test_a_new_process_runs_it_without_compiling_planning_or_unpickling(saved, tmp_path):
    plait.save(compiled(sharded), tmp_path / "sharded")
    plait.save(compiled(with_libraries), tmp_path / "libraries")
    plait.save(plait.compile(plait.parse(XLS)), tmp_path / "bits")
    np.save(tmp_path / "x.npy", X)
    printed = run_python(f"""
import os, pickle, sys
pickle.load = pickle.loads = pickle.Unpickler = None
os.chdir({str(tmp_path)!r})
x = np.load("x.npy")
np.save("y.npy", plait.load({str(saved)!r})(x)[0])
print("plait.text" in sys.modules)
plait.load("sharded")(x), plait.load("libraries")(x)
print("plait.driver.cpu" in sys.modules)
print(plait.load("bits")(np.uint8([3]))[0], plait.cache_info().compiles)""")
    assert printed.split() == ["False", "False", "[9]", "0"]
    assert_same([np.load(tmp_path / "y.npy")], compiled(looping)(X)[:1])


def test_dynamic_dimensions_keep_the_code_that_calls_have_compiled(tmp_path, use_processor):
    program = plait.compile(plait.parse(TUPLES))
    for rows in (100, 110, 120, 3):
        program(np.ones((rows, 12), np.float32))
    plait.save(program, tmp_path / "first")
    plait.save(plait.load(tmp_path / "first"), tmp_path / "second")
    printed = run_python(f"""
import sys
program = plait.load({str(tmp_path / "second")!r})
for rows in (115, 3, 100):
    x = np.arange(rows * 12, dtype=np.float32).reshape(rows, 12)
    np.testing.assert_allclose(program(x)[0], np.sin(x), atol=1e-6)
print(plait.cache_info().compiles, "plait.driver.cpu" in sys.modules)""")
    assert printed.split() == ["0", "False"]
    use_processor("sse")
    assert plait.load(tmp_path / "second").compiled_for == ()


def test_one_call_does_not_fix_a_dynamic_dimension(tmp_path):
    program = plait.compile(plait.parse(TUPLES))
    program(X)
    plait.save(program, tmp_path / "saved")
    assert_same(plait.load(tmp_path / "saved")(X[:5]), program(X[:5]))


@pytest.mark.parametrize(
    ("name", "value"),
    [("plait.driver.images.EXTENSION_SUFFIXES", [".cpython-399.so"]), ("plait.__version__", "99")],
)
def test_code_is_not_shared_with_another_python_or_release(name, value, monkeypatch):
    ours = saving.compiler_identity()
    monkeypatch.setattr(name, value)
    assert saving.compiler_identity.__wrapped__() != ours


def test_another_processor_compiles_it_again(saved, use_processor):
    use_processor("sse")
    before = plait.cache_info().compiles
    program = plait.load(saved)
    assert plait.cache_info().compiles > before
    assert_same(program(X), compiled(looping)(X))


def test_another_release_reads_only_the_portable_parts(tmp_path):
    """The file is built by hand, as version 1 of the format is. It must open in every release."""
    text = TUPLES.encode()
    parts = {"module": {"bytes": 0}, "origin": "pair.mlir", "entry": "pair", "backend": "cpu"}
    parts |= {"compiler": "another", "bundle": [{"Unheard": []}], "shortcut": {"Of": 1}}
    table = json.dumps({"parts": parts, "blobs": [len(text)]}).encode()
    data = b"\x89plait\r\n" + struct.pack("<IQ", 1, len(table)) + table + text
    (tmp_path / "old").write_bytes(data + hashlib.sha256(data).digest())
    assert_same(plait.load(tmp_path / "old")((X,)), [-X])
    (tmp_path / "new").write_bytes(data[:8] + b"\2" + data[9:])
    with pytest.raises(plait.PlaitError, match=r"new: error: it has version 2.*later release"):
        plait.load(tmp_path / "new")


@pytest.mark.parametrize("function", [looping, sharded])
def test_one_for_a_gpu_loads_without_planning(function, tmp_path, monkeypatch):
    with emulated_gpu():
        program = compiled(function, "cuda")
        plait.save(program, tmp_path / "gpu")
        monkeypatch.delattr("plait.driver.cuda.cuda_image")
        assert_same(plait.load(tmp_path / "gpu")(X), program(X))


def test_one_for_a_gpu_runs_on_a_machine_that_has_none(saved, tmp_path, monkeypatch):
    def no_gpu():
        raise plait.PlaitError("there is no GPU")

    monkeypatch.setattr("plait.runtime.cuda.device.gpu", no_gpu)
    with saved.open("rb") as source, (tmp_path / "gpu").open("wb") as copy:
        write_archive(copy, {**Archive(source), "backend": "cuda"})
    with pytest.warns(RuntimeWarning, match="saved for a GPU"):
        assert_same(plait.load(tmp_path / "gpu")(X), compiled(looping)(X))


@given(st.data())
def test_any_damage_is_an_error_that_names_the_file(saved, data):
    whole, path = saved.read_bytes(), saved.with_name("damaged")
    place = data.draw(st.integers(0, 300) | st.integers(0, len(whole) - 1))
    flipped = bytes([whole[place] ^ data.draw(st.integers(1, 255))])
    head, tail = whole[:place], whole[place + 1 :]
    for damaged in (head, head + tail, head + flipped + tail, whole + flipped):
        path.write_bytes(damaged)
        with pytest.raises(plait.PlaitError, match=r"damaged(:\d+)*: error"):
            plait.load(path)


def test_changed_line_endings_are_named_as_the_cause(saved, tmp_path):
    for old, new in ((b"\n", b"\r\n"), (b"\r\n", b"\n")):
        (tmp_path / "copy").write_bytes(saved.read_bytes().replace(old, new))
        with pytest.raises(plait.PlaitError, match="copied as text"):
            plait.load(tmp_path / "copy")


def test_it_can_be_saved_into_a_pipe(saved):
    reader, writer = os.pipe()
    with ThreadPoolExecutor() as pool, open(reader, "rb") as pipe:
        data = pool.submit(pipe.read)
        with open(writer, "wb"):
            plait.save(plait.load(saved), f"/dev/fd/{writer}")
        assert Archive(io.BytesIO(data.result()))["entry"] == "main"


def test_a_loaded_program_checks_its_arguments(saved):
    with pytest.raises(plait.PlaitError, match=r"arg0 has shape \(12, 8\)"):
        plait.load(saved)(X.T)


def test_what_cannot_be_saved_leaves_the_old_file(saved, tmp_path, monkeypatch):
    path = tmp_path / "kept"
    path.write_bytes(b"old")
    with pytest.raises(plait.PlaitError, match=r"plait\.compile\(function\.lower"):
        plait.save(plait.jit(looping), path)
    with pytest.raises(plait.PlaitError, match="cannot write it"):
        plait.save(plait.load(saved), tmp_path / "missing" / "file")
    monkeypatch.setattr(saving, "compiler_identity", object)  # It fails once it has begun.
    with pytest.raises(TypeError):
        plait.save(compiled(looping), path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


def test_the_commands_compile_run_and_print_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text = str(plait.jit(looping).lower(X))
    Path("model.mlir").write_text(text)
    np.save("x.npy", X)
    assert main(["compile", "model.mlir", "-o", "model.plait"]) == 0
    for choice in ([], ["--backend", "interpreter"]):
        assert main(["run", "model.plait", "--inputs", "x.npy", "--output", "y.npz", *choice]) == 0
        np.testing.assert_allclose(np.load("y.npz")["result0"], looping(X)[0], atol=1e-4)
    capsys.readouterr()
    assert main(["opt", "model.plait"]) == 0
    assert capsys.readouterr().out == text
    assert main(["compile", "model.mlir", "-o", "model.mlir"]) == 2
    assert main(["run", "model.plait", "--entry", "other"]) == 2
    assert Path("model.mlir").read_text() == text
    for output in ("-", "folder/", "."):
        assert main(["compile", "model.mlir", "-o", output]) == 2
    assert sorted(os.listdir()) == ["model.mlir", "model.plait", "x.npy", "y.npz"]


def test_compiling_a_saved_program_keeps_its_back_end(tmp_path):
    plait.save(compiled(looping, "interpreter"), tmp_path / "old")
    assert main(["compile", str(tmp_path / "old"), "-o", str(tmp_path / "new")]) == 0
    assert plait.load(tmp_path / "new").backend == "interpreter"


def test_no_image_depends_on_source_that_the_compilers_identity_leaves_out():
    listing = "import sys, plait.driver.cpu, plait.driver.cuda; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", listing], text=True).split()
    packages = {name.split(".")[1] for name in loaded if name.startswith("plait.")}
    assert "backend" in packages and packages.isdisjoint(images._UNHASHED_FOLDERS)
