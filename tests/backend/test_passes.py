"""The named passes from a module to LLVM IR: their examples, their dumps and their checks."""

import inspect
from functools import partial

import numpy as np
import pytest

import plait
from plait.backend.codegen.target import x86_target
from plait.backend.costs import HOPPER
from plait.backend.cpu import passes as cpu_kernels
from plait.backend.cuda import passes as cuda_kernels
from plait.backend.cuda.products import Float32
from plait.backend.kernel.nodes import TRUE, Kernel, loops_over, write
from plait.backend.passes import run_passes
from plait.driver import cpu, cuda
from plait.report.examples import pass_results, show_pass

TARGET = x86_target("avx2")
PIPELINES = {
    "cpu": {
        **cpu.PASSES,
        **cpu.plan_passes(TARGET.costs),
        **cpu_kernels.kernel_passes(TARGET, 2, False),
    },
    "cuda": {
        **cuda.module_passes(Float32.KERNEL, HOPPER),
        **cuda.plan_passes(HOPPER),
        **cuda_kernels.kernel_passes(HOPPER),
    },
}


@pytest.mark.parametrize("backend", PIPELINES)
def test_the_lists_are_what_runs(backend):
    steps = pass_results(lambda x: -x, (8,), backend=backend)
    assert [name for name in steps if name not in ("input", "kernel")] == [*PIPELINES[backend]]


@pytest.mark.parametrize(("backend", "name"), [(b, n) for b in PIPELINES for n in PIPELINES[b]])
def test_each_pass_shows_a_before_and_an_after(backend, name):
    """tests/test_docs.py runs the examples."""
    run = PIPELINES[backend][name]
    text = inspect.getdoc(run.func if isinstance(run, partial) else run)
    assert f'>>> show_pass("{name}"' in text and "\nbefore:\n" in text and "\nafter:\n" in text


def test_an_example_that_changes_nothing_is_refused():
    with pytest.raises(ValueError, match="join-stencils leaves this program as it is"):
        show_pass("join-stencils", lambda x: -x, (8,))


def test_every_pass_is_dumped_even_if_its_kernel_was_compiled_before(tmp_path, monkeypatch):
    module = plait.jit(lambda x: x.max(axis=1)).lower(np.ones((8, 100), np.float32))
    plait.compile(module, "cpu")
    monkeypatch.setenv("PLAIT_DUMP", str(tmp_path))
    plait.compile(module, "cpu")
    dumps = {path.stem.split("-", 2)[2]: path for path in sorted(tmp_path.iterdir())}
    assert [name for name in dumps if name in PIPELINES["cpu"]] == [*PIPELINES["cpu"]]
    assert "for j in range(100):" in dumps["fuse"].read_text()
    assert dumps["emit-llvm"].read_text().startswith("; after emit-llvm, which took")
    assert "define void @kernel" in dumps["emit-llvm"].read_text()


def test_a_dump_shows_a_loop_with_its_buffers_and_its_code(tmp_path, monkeypatch):
    def clear(i, a):
        return plait.cond(a[i] > 0, lambda: a.at[i].set(0), lambda: a)

    module = plait.jit(lambda a: plait.fori_loop(0, 500, clear, a)).lower(np.ones(500))
    monkeypatch.setenv("PLAIT_DUMP", str(tmp_path))
    plait.compile(module, "cpu")
    dumps = {path.stem.split("-", 2)[2]: path.read_text() for path in tmp_path.iterdir()}
    before, loop = dumps["assign-buffers"].split("loop:\n")
    assert "4000 bytes, argument 0" in before
    assert ("copy(" in before, "copy(" in loop, "    else:\n" in loop) == (True, False, True)
    assert "then():" in dumps["fuse"]
    assert "switch" in dumps["emit-control-flow"]


def test_a_broken_kernel_is_dumped_and_then_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIT_DUMP", str(tmp_path))
    _, (i,) = loops_over([8])
    broken = Kernel((), (write(0, i, TRUE),))
    with pytest.raises(plait.PlaitError, match="no loop binds"):
        run_passes({"forget-loops": lambda kernel: kernel}, broken)
    (path,) = tmp_path.iterdir()
    assert "buffer0[i] = True" in path.read_text()


def test_the_tests_of_the_back_end_verify_each_pass(verified_passes):
    module = plait.jit(lambda x: x.min(axis=1)).lower(np.ones((7, 113), np.float32))
    plait.compile(module, "cpu")
    assert verified_passes == [name for name in PIPELINES["cpu"] if name not in cpu.PASSES]
