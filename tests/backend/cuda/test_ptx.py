"""Kernels become PTX that NVIDIA's assembler accepts, and that has the instructions meant."""

import re
import runpy
import shutil
import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest
from support import jax_programs
from support.gpu_programs import PROGRAMS, gpu_program, kernels_of, module_of
from support.random_programs import random_program

import plait
import plait.numpy as xp
from plait.backend.costs import AMPERE, HOPPER
from plait.backend.cuda import ptx
from plait.backend.cuda.unit import ThreadCode

BENCHMARKS = Path(__file__).parents[3] / "benchmarks"
PTXAS = shutil.which("ptxas")
needs_ptxas = pytest.mark.skipif(
    PTXAS is None, reason="ptxas, from the CUDA toolkit, is not on PATH"
)


def linked(texts):
    """One LLVM module with every kernel, since starting the tools takes longer than a kernel."""
    whole = "\n".join(re.sub(r"@(\w+)\b(?!\.)", rf"@\1_{n}", text) for n, text in enumerate(texts))
    declaration = re.compile("^declare .*", re.MULTILINE)
    return "\n".join([*dict.fromkeys(declaration.findall(whole)), declaration.sub("", whole)])


def assert_assembles(modules, folder):
    for costs in (AMPERE, HOPPER):
        texts = dict.fromkeys(k.text for module in modules for k in kernels_of(module, costs))
        assembly = ptx(linked(texts), costs.architecture)
        assert assembly.count(".entry") == len(texts) > 0
        assert ".extern .func" not in assembly  # The driver would have nothing to link it with.
        (folder / "kernels.ptx").write_text(assembly)
        command = [PTXAS, "-O0", f"-arch={costs.architecture}", "kernels.ptx"]
        run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        # Without optimisation, it serialises a warpgroup's instructions, and says so.
        assert (run.returncode, re.sub(r".*\(C751[179]\).*\n", "", run.stderr)) == (0, "")


@needs_ptxas
@pytest.mark.parametrize("script", ["workloads.py", "more_workloads.py"])
def test_workloads_assemble(script, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    rng = np.random.default_rng(0)
    modules = [
        plait.jit(lambda *arrays, f=function: f(xp, *arrays)).lower(*make(rng, 1))
        for function, make in runpy.run_path(BENCHMARKS / script)["WORKLOADS"]
    ]
    assert_assembles(modules, tmp_path)


@needs_ptxas
def test_whole_models_assemble(tmp_path):
    with jax.enable_x64(False):
        makers = runpy.run_path(BENCHMARKS / "programs.py")["PROGRAMS"]
        modules = [module_of(function, *arguments) for function, arguments in (m() for m in makers)]
    assert_assembles(modules, tmp_path)


@needs_ptxas
def test_each_geometry_assembles(tmp_path):
    assert_assembles([gpu_program(name)[0] for name in PROGRAMS], tmp_path)


@needs_ptxas
def test_a_sample_of_other_programs_assembles(tmp_path):
    names = ["complex_numbers", "narrow_floats", "special_functions"]
    modules = [plait.parse(jax_programs.exported(name)[0]) for name in names]
    assert_assembles(modules + [random_program(seed)[0] for seed in range(4)], tmp_path)


def instructions(function, *shapes, dtype=np.float32):
    """Those of a function's only kernel."""
    (kernel,) = kernels_of(module_of(function, *[jax.ShapeDtypeStruct(s, dtype) for s in shapes]))
    return re.findall(
        r"^\s+(?:@%p\d+ )?([a-z][\w.]+)", ptx(kernel.text, HOPPER.architecture), re.MULTILINE
    )


def accesses(found, space="global"):
    return [name for name in found if name.startswith((f"ld.{space}", f"st.{space}"))]


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8])
def test_elementwise_kernels_move_16_bytes_at_a_time(dtype):
    found = instructions(lambda x: x + x, (1 << 20,), dtype=dtype)
    assert accesses(found) == ["ld.global.v4.b32", "st.global.v4.b32"]


def test_neighbouring_loads_move_together():
    found = instructions(lambda x: x[:, ::-1] + x.sum(1, keepdims=True), (1000, 4))
    assert accesses(found).count("ld.global.v4.b32") == 1
    assert "ld.global.b32" not in found


def test_a_stencil_reads_each_row_once_for_a_band_of_four():
    found = instructions(lambda x: x[:-2] + x[1:-1] + x[2:] + x[1:-1, :1], (4002, 1000))
    assert accesses(found).count("ld.global.v4.b32") == 6


def test_floats_are_not_added_in_the_order_that_threads_arrive():
    for name in ("scatter", "half scatter", "crowded scatter"):
        assert not any("atomicrmw fadd" in k.text for k in kernels_of(gpu_program(name)[0]))
    assert not any("cmpxchg" in k.text for k in kernels_of(gpu_program("crowded scatter")[0]))


@needs_ptxas
def test_a_kernel_with_over_4_kib_of_parameters_assembles(tmp_path):
    code = ThreadCode(32)
    for number in range(600):
        code.store_aligned(code.thread, code.buffer(number))
    (tmp_path / "kernel.ptx").write_text(ptx(code.done(1, 1).text, AMPERE.architecture))
    subprocess.run([PTXAS, "-O0", "-arch=sm_80", "kernel.ptx"], cwd=tmp_path, check=True)


def test_sines_use_no_local_memory():
    assert not accesses(instructions(jax.numpy.sin, (1000,), dtype=np.float64), "local")


def test_a_softmax_reads_its_row_once_and_reduces_by_shuffles():
    found = instructions(jax.nn.softmax, (16384, 512))
    assert accesses(found) == ["ld.global.v4.b32"] * 4 + ["st.global.v4.b32"] * 4
    assert found.count("shfl.sync.bfly.b32") == 2 * 5
    assert not accesses(found, "shared") + accesses(found, "local")


def test_a_transpose_goes_through_shared_memory():
    found = instructions(lambda x: x.T, (1000, 700))
    assert accesses(found, "shared") == ["st.shared.b32"] * 4 + ["ld.shared.b32"] * 4


def test_functions_keep_their_roundings_and_subnormals():
    found = instructions(lambda x: jax.numpy.sqrt(jax.numpy.log(x)) / x, (7,))
    assert {"div.rn.f32", "sqrt.rn.f32"} <= set(found)
    assert not [name for name in found if re.search(r"approx|ftz|^(add|mul)\.f32", name)]
