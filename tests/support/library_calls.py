"""Programs with factorisations, sorts and FFTs, run on the CPU and judged by the interpreter."""

import jax
import numpy as np
from support.agreement import assert_agree
from support.jax_programs import normal
from support.rare_ops import example

import plait
from plait.backend.kernel.plan import Control, Library
from plait.driver.cpu import plan_kernels

TIES = np.array([0, -0.0, 1, -1, 2.5, np.inf, -np.inf, np.nan, -np.nan])


def positive(*shape, dtype=np.float32):
    """Well conditioned, positive definite matrices whose side is the last extent."""
    a = normal(*shape, shape[-1], dtype=dtype) / shape[-1]
    return a @ a.mT + np.eye(shape[-1], dtype=dtype)


def with_ties(*shape, dtype):
    numbers = np.random.default_rng(shape)
    if np.dtype(dtype).kind in "iub":
        return numbers.integers(-4, 5, shape).astype(dtype)
    return numbers.choice([*TIES, *normal(8)], shape).astype(dtype)


def lapack_call(target, *arguments, results, **letters):
    options = ", ".join(f"{name} = {ord(letter)} : ui8" for name, letter in letters.items())
    attributes = f'call_target_name = "lapack_{target}_ffi", mhlo.backend_config = {{{options}}}'
    return example(f"stablehlo.custom_call {{{attributes}}}", *arguments, results=results)


def exported(function, *arguments):
    return jax.jit(function).lower(*arguments).as_text(), arguments


def library_ops(text):
    def inside(plan):
        for step in plan.steps:
            if isinstance(step, Library):
                yield step.op
            elif isinstance(step, Control):
                yield from (op for nested in step.plans for op in inside(nested))

    return list(inside(plan_kernels(plait.parse(text))[1]))


def run(text, arguments, backend="cpu"):
    return plait.compile(plait.parse(text), backend)(*arguments)


def assert_as_interpreted(text, arguments, ulps=32):
    assert_agree(run(text, arguments), run(text, arguments, "interpreter"), ulps)


def assert_same_bits(text, arguments):
    for got, want in zip(run(text, arguments), run(text, arguments, "interpreter"), strict=True):
        assert got.tobytes() == want.tobytes()
