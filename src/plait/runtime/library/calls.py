"""Runs the ops for which a program calls Python, from what its image says of them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from plait.backend.image import ArraySpec, HostCall
from plait.dialects.stablehlo.device_groups import DEVICE_COUNT
from plait.ir import Module, Op, TensorType
from plait.ir.types import ELEMENTS
from plait.runtime.library import lines

_ROUTINES = {"stablehlo.fft": lines.fft, "stablehlo.sort": lines.sort}


def tensor_type(spec: ArraySpec) -> TensorType:
    return TensorType(spec.shape, ELEMENTS[spec.element])


class LoadedCall:
    """Call it with arrays for its inputs and then its results, and it fills the results."""

    def __init__(self, call: HostCall) -> None:
        self.name, self.slots, self.inputs = call.name, call.slots, call.inputs
        self.types, self.options = list(map(tensor_type, call.arrays)), dict(call.options)
        self.location, self._text = call.location, call.text
        self.is_collective = DEVICE_COUNT in self.options
        self.is_interpreted = bool(call.text) and not self.is_collective

    def __call__(self, *arrays: NDArray[Any]) -> None:
        if self.is_collective:
            return self._collective(*arrays)
        if not self.is_interpreted:
            return _ROUTINES[self.name](self.options, *arrays)
        inputs, targets = arrays[: self.inputs], arrays[self.inputs :]
        for target, result in zip(targets, self.interpret(inputs), strict=True):
            target[...] = result
        return None

    def interpret(self, inputs: Sequence[NDArray[Any]]) -> tuple[Any, ...]:
        from plait.interp import evaluate_op

        for array in inputs:
            array.flags.writeable = False
        return evaluate_op(self.op, inputs, self._module)

    @property
    def op(self) -> Op:
        """The op itself, which only a collective or a call that `is_interpreted` has."""
        return self._module.entry().body.ops[0]

    @functools.cached_property
    def _collective(self) -> Callable[..., None]:
        from plait.runtime.collectives import collective_routine  # Few programs need MPI's code.

        return collective_routine(self.op)

    @functools.cached_property
    def _module(self) -> Module:
        from plait.backend.host_calls import read_module

        return read_module(self._text, self.location)
