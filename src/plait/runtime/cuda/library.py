"""The ops that are neither kernels nor products: libraries run some, and the host the rest."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.backend.cuda.ops import ARGSORT, SOLVER
from plait.dialects import stablehlo as hlo
from plait.interp import evaluate_op
from plait.ir import Module, Op, OpDef
from plait.runtime.cuda import solvers
from plait.runtime.cuda.device import Gpu

# Runs an op on the addresses of its inputs and then its results.
LibraryCall = Callable[[Sequence[int]], None]


def library_call(gpu: Gpu, op: Op, module: Module) -> LibraryCall:
    if op.kind is SOLVER:
        return lambda addresses: solvers.solve(gpu, op, addresses)
    if op.kind in _ROUTINES and op.operands[0].tensor.size:
        return lambda addresses: _on_gpu(gpu, op, addresses)
    name = op.attributes.get("call_target_name", op.kind.name)
    if not name.startswith("check."):
        warn_of(op, f"{name} has no GPU form, so its operands go to the host and back")
    return lambda addresses: _on_host(gpu, op, module, addresses)


def warn_of(op: Op, problem: str) -> None:
    """Tell the user that an op will be slow, and where it is."""
    warnings.warn(f"{op.location}: {problem}" if op.location else problem, RuntimeWarning, 2)


def _on_gpu(gpu: Gpu, op: Op, addresses: Sequence[int]) -> None:
    x, result = [
        gpu.view(address, value.shape, value.tensor.element.dtype, None)
        for address, value in zip(addresses, (op.operands[0], op.result), strict=True)
    ]
    result[...] = _ROUTINES[op.kind](gpu.cupy, op, x)


def _on_host(gpu: Gpu, op: Op, module: Module, addresses: Sequence[int]) -> None:
    operands = [
        gpu.read(address, np.empty(x.shape, x.tensor.element.dtype))
        for address, x in zip(addresses, op.inputs(), strict=False)
    ]
    results = zip(op.results, evaluate_op(op, operands, module), strict=True)
    for address, (value, result) in zip(addresses[len(operands) :], results, strict=True):
        gpu.write(address, np.asarray(result, value.tensor.element.dtype, order="C"))


def _fft(cupy: Any, op: Op, x: Any) -> Any:
    fft, lengths = cupy.fft, op["fft_length"]
    routines = {"FFT": fft.fftn, "IFFT": fft.ifftn, "RFFT": fft.rfftn, "IRFFT": fft.irfftn}
    return routines[op["fft_type"]](x, lengths, tuple(range(-len(lengths), 0)))


_ROUTINES: dict[OpDef, Callable[[Any, Op, Any], Any]] = {
    ARGSORT: lambda cupy, op, x: cupy.argsort(x, kind="stable"),
    hlo.FFT: _fft,
}
