"""Shows a small program before and after a pass, for the examples in docstrings and the manual.

The target is fixed, so the text is the same on every machine: two cores with AVX2, or an H100.
Nothing is compiled or run.
"""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.backend import cpu, cuda
from plait.backend.codegen.target import x86_target
from plait.backend.costs import HOPPER
from plait.backend.kernel.plan import launches_in
from plait.backend.passes import observing_forms, text_of
from plait.driver import cpu as cpu_driver
from plait.driver import cuda as cuda_driver
from plait.driver.passes import observing
from plait.frontend.tracing.jit import jit
from plait.ir import Module

_THREADS = 2


def pass_results(
    program: Module | Callable[..., Any], *shapes: tuple[int, ...], backend: str = "cpu"
) -> dict[str, str]:
    """The text of the "input" and of each pass's result, in order.

    A function is traced on float32 arrays of the `shapes`. The passes that take one kernel at a
    time are shown on the program's last, which is also given by itself, as "kernel".
    """
    if not isinstance(program, Module):
        program = jit(program).lower(*[np.zeros(shape, np.float32) for shape in shapes])
    texts, target = {"input": str(program)}, x86_target("avx2")
    with (
        observing(lambda name, module: texts.update({name: str(module)})),
        observing_forms(lambda name, _, form: texts.update({name: text_of(form)})),
    ):
        if backend == "cpu":
            _, plan = cpu_driver.plan_kernels(program, target.costs)
        else:
            _, plan = cuda_driver.plan_kernels(program, costs=HOPPER)
        for launch in list(launches_in(plan))[-1:]:
            texts["kernel"] = text_of(launch.kernel)
            if backend == "cpu":
                cpu.generate(launch.kernel, target, _THREADS, is_in_place=False)
            else:
                cuda.generate(launch.kernel, HOPPER)
    return texts


def show_pass(
    name: str, program: Module | Callable[..., Any], *shapes: tuple[int, ...], backend: str = "cpu"
) -> None:
    """Print what the pass is given and what it gives, on the way from a program to its code."""
    texts = pass_results(program, *shapes, backend=backend)
    before, after = list(texts.values())[list(texts).index(name) - 1], texts[name]
    if before == after:
        raise ValueError(f"{name} leaves this program as it is")
    for title, text in ("before", before), ("after", after):
        lines = [line for line in text.splitlines() if line]
        if lines[0].startswith("module"):  # Its first and last lines say nothing.
            lines = lines[1:-1]
        print(f"{title}:\n" + textwrap.indent(textwrap.dedent("\n".join(lines)), "  "))
