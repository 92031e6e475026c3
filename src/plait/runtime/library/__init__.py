"""Ops that have no kernel: a program returns to Python, and a library works on its buffers.

The common ones have a routine, which is set up once and writes straight into the results: `lapack`
for factorisations, `top_k`, and `lines` for FFTs and sorts. The interpreter runs all the others.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.ir import Module, Op, OpDef
from plait.runtime.instructions import Buffer, Call
from plait.runtime.library import lapack, lines, top_k
from plait.runtime.library.routines import Routine, borrowed

# Each gives None for an op that it does not serve.
_ROUTINES: dict[OpDef, Callable[[Op], Routine | None]] = {
    hlo.CUSTOM_CALL: lapack.routine,
    hlo.FFT: lines.fft,
    hlo.SORT: lines.sort,
    chlo.TOP_K: top_k.routine,
}
_read_word = struct.Struct("q").unpack_from


class LibraryCall:
    def __init__(self, call: Call, slots: Mapping[Buffer, int], module: Module) -> None:
        self._op, self._module = call.op, module
        self._offsets = [8 * slots[buffer.root] for buffer in call.buffers]
        self._routine = _ROUTINES[call.op.kind](call.op) if call.op.kind in _ROUTINES else None

    def __call__(self, arena: NDArray[Any], owners: object) -> None:
        """The arena starts with the address in each slot, which lies in one of `owners`."""
        addresses = [_read_word(arena.data, offset)[0] for offset in self._offsets]
        if self._routine is None or not self._routine(addresses, owners):
            self._interpret(addresses, owners)

    def _interpret(self, addresses: Sequence[int], owners: object) -> None:
        from plait.interp import evaluate_op

        inputs = self._op.inputs()
        views = [
            borrowed(address, value.tensor, owners)
            for address, value in zip(addresses, inputs + self._op.results, strict=True)
        ]
        operands, targets = views[: len(inputs)], views[len(inputs) :]
        for operand in operands:
            operand.flags.writeable = False
        results = evaluate_op(self._op, operands, self._module)
        for target, result in zip(targets, results, strict=True):
            target[...] = result
