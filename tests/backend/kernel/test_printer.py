"""Printed plans. The passes' docstrings show the common forms; here are the others."""

import textwrap

import pytest
from support.random_programs import random_program

import plait.numpy as xp
from plait.backend.kernel.plan import launches_in
from plait.backend.kernel.printer import plan_text
from plait.driver.cpu import plan_kernels
from plait.report.examples import pass_results


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (
            lambda x: xp.pad(x, 1),
            """
            for i in range(10):
                t0 = select(0 <= i - 1 < 8, buffer1[i - 1] if 0 <= i - 1 < 8 else ?, 0.0)
                buffer0[i] = t0
            """,
        ),
        (
            lambda x: xp.cumsum(x),
            """
            r0 = 0.0
            for i in range(8):
                r0 = r0 + buffer1[i]
                buffer0[i] = r0
            """,
        ),
        (
            lambda x: x.at[xp.astype(x, "uint32") % 8].add(x),
            """
            for i in range(8):  # in order
                t0 = ui64(buffer1[i])
                if 0 <= clamp(t0, 0, 8) < 8:
                    buffer0[clamp(t0, 0, 7)] = buffer0[clamp(t0, 0, 7)] + buffer2[i]
            """,
        ),
    ],
    ids=["guards", "scan", "scatter"],
)
def test_kernels_print_as_loops(function, expected):
    assert pass_results(function, (8,))["kernel"] == textwrap.dedent(expected).lstrip()


@pytest.mark.parametrize("seed", range(20))
def test_each_launch_of_a_random_program_is_printed(seed):
    _, plan = plan_kernels(random_program(seed)[0])
    heads = [line for line in plan_text(plan).splitlines() if "launch:" in line or "copy:" in line]
    assert len(heads) == len(list(launches_in(plan)))
