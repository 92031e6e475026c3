"""Ops that fusion makes no kernel for.

`lapack` and `top_k` write kernels of their own. For the others a program returns to Python: the
FFTs and sorts of `lines` go from NumPy straight into their results, and the interpreter runs the
rest.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.backend.cpu import KernelText
from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.ir import Module, Op, OpDef, TensorType
from plait.runtime.instructions import Buffer, Call, Instruction
from plait.runtime.library import lapack, lines, top_k

# Each gives None for an op that it does not serve.
_KERNELS: dict[OpDef, Callable[[Op], KernelText | None]] = {
    hlo.CUSTOM_CALL: lapack.kernel,
    chlo.TOP_K: top_k.kernel,
}
_ROUTINES: dict[OpDef, Callable[[Op], lines.Routine | None]] = {
    hlo.FFT: lines.fft,
    hlo.SORT: lines.sort,
}


def library_kernel(op: Op) -> KernelText | None:
    return _KERNELS[op.kind](op) if op.kind in _KERNELS else None


def with_scratch(instruction: Instruction) -> Instruction:
    """Gives a call that needs workspace one more buffer, so that no kernel has to allocate."""
    if not isinstance(instruction, Call) or instruction.op.kind is not hlo.CUSTOM_CALL:
        return instruction
    nbytes = lapack.scratch_bytes(instruction.op)
    scratch = (Buffer(nbytes),) if nbytes else ()
    return Call(instruction.op, buffers=instruction.buffers + scratch)


class LibraryCall:
    """Runs an op that has no `library_kernel`."""

    def __init__(self, call: Call, slots: Mapping[Buffer, int], module: Module) -> None:
        op = call.op
        self._slots = [slots[buffer.root] for buffer in call.buffers]
        self._types = [value.tensor for value in op.inputs() + op.results]
        routine = _ROUTINES[op.kind](op) if op.kind in _ROUTINES else None
        self._routine = routine or functools.partial(_interpret, op, module)

    def __call__(self, arena: NDArray[Any], owners: object) -> None:
        """The arena starts with the address in each slot, which lies in one of `owners`."""
        frame = arena.ctypes.data
        addresses = [ctypes.c_int64.from_address(frame + 8 * slot).value for slot in self._slots]
        places = zip(addresses, self._types, strict=True)
        self._routine(*[_borrowed(address, type, owners) for address, type in places])


def _interpret(op: Op, module: Module, *arrays: NDArray[Any]) -> None:
    from plait.interp import evaluate_op

    count = len(arrays) - len(op.results)
    for operand in arrays[:count]:
        operand.flags.writeable = False
    for target, result in zip(arrays[count:], evaluate_op(op, arrays[:count], module), strict=True):
        target[...] = result


def _borrowed(address: int, type: TensorType, owners: object) -> NDArray[Any]:
    """The tensor at an address inside one of `owners`, all of which it keeps alive."""
    memory: Any = (ctypes.c_char * type.nbytes).from_address(address)
    memory.owners = owners
    return np.ndarray(type.shape, type.element.dtype, memory)
