"""Times each kernel alone, beside a kernel that only streams as many bytes."""

from __future__ import annotations

import time
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.backend.codegen.object_code import compiling
from plait.backend.cpu.assembly import assemble
from plait.backend.kernel.plan import Launch, Library, Plan, reads
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.driver.executable import Runner
from plait.driver.local import native_runner
from plait.ir import Function, Module, Region, TensorType
from plait.ir.types import F32
from plait.report import schema
from plait.report.kernels import Work
from plait.runtime import buffers
from plait.runtime.program import CpuProgram
from plait.runtime.threads import thread_count

_FEWEST_RUNS = 3
_LEAST_SECONDS = 0.01
_PATTERN_LENGTH = 4099


def add_times(kernels: Sequence[schema.Kernel], work: Sequence[Work]) -> None:
    """Fill in each kernel's `time`. Custom calls are left out, since they may have effects."""
    times: dict[Hashable, float] = {}
    limits: dict[int, float] = {}
    timed = []
    for kernel, (step, module, _) in zip(kernels, work, strict=True):
        if isinstance(step, Library) and (step.op.kind is hlo.CUSTOM_CALL or step.op.has_effects()):
            continue
        key = (step.kernel, *[v.type for v in step.buffers]) if isinstance(step, Launch) else step
        if key not in times:
            times[key] = _time_alone(step, module)
        if kernel["bytes"] not in limits:
            limits[kernel["bytes"]] = _streaming_seconds(kernel["bytes"])
        runs = 1 if kernel["runs"] is None else kernel["runs"]
        timed.append((kernel, times[key], times[key] * runs))
    total = sum(spent for _, _, spent in timed)
    for kernel, seconds, spent in timed:
        share, limit = spent / total if total else 0, limits[kernel["bytes"]]
        kernel["time"] = {"seconds": seconds, "share": share, "limit_seconds": limit}


def _time_alone(step: Launch | Library, module: Module) -> float:
    inputs = dict.fromkeys(reads(step))
    outputs = step.makes if isinstance(step, Launch) else step.outputs
    plan = Plan(Region(inputs, (), outputs), (step,), ())
    with compiling:
        program = CpuProgram(assemble(module, plan, frozenset(), thread_count()))
    return _best_time(program, tuple([_sample(value.tensor) for value in inputs]))


def _streaming_seconds(nbytes: int) -> float:
    """Half of the bytes are read and half written, so they fit the same caches as the kernel's."""
    type, builder = TensorType((max(2, nbytes // 8),), F32), TensorBuilder()
    body = builder.region([type], lambda x: [builder.apply(hlo.NEGATE, x)])
    runner = native_runner(Module({"main": Function("main", body)}), "cpu", frozenset())
    return _best_time(runner, (_sample(type),))


def _sample(type: TensorType) -> NDArray[Any]:
    """Floats from 1 to 2, which every function takes at full speed, and small integers."""
    limit = 2 if type.element.is_inexact else 7
    pattern = np.random.default_rng(0).uniform(1, limit, _PATTERN_LENGTH)
    array = buffers.empty(type.shape, type.element.dtype)
    array[...] = np.resize(pattern.astype(array.dtype), type.shape)
    return array


def _best_time(run: Runner, arguments: tuple[Any, ...]) -> float:
    run(arguments)
    times: list[float] = []
    end = time.perf_counter() + _LEAST_SECONDS
    while len(times) < _FEWEST_RUNS or time.perf_counter() < end:
        start = time.perf_counter()
        run(arguments)
        times.append(time.perf_counter() - start)
    return min(times)
