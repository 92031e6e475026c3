"""Runs the ops for which a program calls Python, from what its image says of them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from plait.backend.image import ArraySpec, HostCall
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
        self.is_interpreted = bool(call.text)

    def __call__(self, *arrays: NDArray[Any]) -> None:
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
        """The op itself, which only a call that `is_interpreted` has."""
        return self._module.entry().body.ops[0]

    @functools.cached_property
    def _module(self) -> Module:
        from plait.backend.host_calls import read_module

        return read_module(self._text, self.location)
