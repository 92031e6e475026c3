"""Ops that have no kernel: a program returns to Python, and a library works on its buffers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.ir import Module
from plait.runtime.instructions import Buffer, Call


class LibraryCall:
    def __init__(self, call: Call, slots: Mapping[Buffer, int], module: Module) -> None:
        self._op, self._module = call.op, module
        self._inputs = len(call.op.inputs())
        self._types = [value.tensor for value in call.op.inputs() + call.op.results]
        self._slots = [slots[buffer.root] for buffer in call.buffers]

    def __call__(self, arena: NDArray[Any], owners: object) -> None:
        """The arena starts with the address in each slot, which lies in one of `owners`."""
        from plait.interp import evaluate_op

        frame = arena[: 8 * max(self._slots, default=0) + 8].view(np.int64)
        views = [
            np.asarray(_Borrowed(int(frame[slot]), type.nbytes, n < self._inputs, owners))
            .view(type.element.dtype)
            .reshape(type.shape)
            for n, (slot, type) in enumerate(zip(self._slots, self._types, strict=True))
        ]
        results = evaluate_op(self._op, views[: self._inputs], self._module)
        for view, result in zip(views[self._inputs :], results, strict=True):
            view[...] = result


class _Borrowed:
    """Memory inside one of a call's arrays, all of which it keeps alive."""

    def __init__(self, address: int, nbytes: int, read_only: bool, owners: object) -> None:
        self.owners = owners
        self.__array_interface__ = {
            "data": (address, read_only),
            "shape": (nbytes,),
            "typestr": "|u1",
        }
