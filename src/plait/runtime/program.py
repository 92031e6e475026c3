"""A compiled function, ready to run on NumPy arrays. Any number of threads may call it at once."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.backend.kernel.plan import Plan
from plait.errors import PlaitError
from plait.index import ceil_div
from plait.ir import Module
from plait.runtime import arena, buffers
from plait.runtime.assembly import Assembly
from plait.runtime.assignment import assign_buffers
from plait.runtime.dispatcher import HEADER_WORDS, MOST_STACK_SLOTS, NO_ARENA, dispatcher
from plait.runtime.instructions import Call
from plait.runtime.library import LibraryCall, with_scratch
from plait.system import on_large_stack, stack

_BYTE = np.dtype(np.uint8)
_LEAST_RECYCLED_RESULT = 120 << 10  # Bytes. The C library recycles smaller blocks more quickly.


class Program:
    """Each call has its own arrays: the arguments, the constants, the new results and the arena."""

    def __init__(self, module: Module, plan: Plan, donated: frozenset[int] = frozenset()) -> None:
        instructions, results = assign_buffers(plan, donated)
        instructions = list(map(with_scratch, instructions))
        used = dict.fromkeys(b.root for instruction in instructions for b in instruction.buffers)
        slots = {buffer: number for number, buffer in enumerate(used)}
        self._location = module.entry().location
        has_calls = any(isinstance(instruction, Call) for instruction in instructions)

        types = [value.tensor for value in plan.region.results]
        # A result that lies in a donated argument is a view of it.
        self._reused = {
            n: (b.argument, types[n]) for n, b in enumerate(results) if b.argument is not None
        }
        fresh = {b.root: types[n] for n, b in enumerate(results) if n not in self._reused}
        constants = [buffer for buffer in used if buffer.constant is not None]
        self._constants = tuple([buffer.constant for buffer in constants])

        first = len(plan.region.arguments)
        homes = {buffer: buffer.argument for buffer in used if buffer.argument is not None}
        homes |= {buffer: first + n for n, buffer in enumerate([*constants, *fresh])}
        offsets, self.temporary_bytes = arena.pack(instructions, homes)
        frame = ceil_div(8 * len(used), buffers.ALIGNMENT) * buffers.ALIGNMENT
        self._makers = [_maker(t.shape, t.element.dtype) for t in fresh.values()]
        self._count, self._arena = len(fresh), NO_ARENA
        if offsets or has_calls or len(used) > MOST_STACK_SLOTS:
            self._arena = first + len(constants) + len(fresh)
            nbytes = frame + self.temporary_bytes
            self._makers.append(functools.partial(buffers.empty, (nbytes,), _BYTE))

        words = [len(used), self._arena]
        for b in used:
            words += (homes[b], 0) if b in homes else (self._arena, frame + offsets[b])
        self._assembly = Assembly(instructions, slots, HEADER_WORDS + 2 * len(used))
        self._words = np.array(words + self._assembly.words, np.int64)
        self._address, self._end = self._words.ctypes.data, len(self._words)
        self._dispatch = dispatcher()[0]
        self._calls = {
            word: LibraryCall(call, slots, module) for word, call in self._assembly.calls.items()
        }

    def __call__(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        try:
            made = tuple(map(operator.call, self._makers))
        except PlaitError as error:
            raise error.at(self._location) from None
        arrays = arguments + self._constants + made
        dispatch = self._dispatch
        if stack.is_small:
            dispatch = functools.partial(on_large_stack, dispatch)
        word = dispatch(self._address, arrays, 0)
        while word != self._end:
            if call := self._calls.get(word):
                on_large_stack(call, arrays[self._arena], arrays)
            word = dispatch(self._address, arrays, abs(word))
        results = made[: self._count]
        return self._with_reused(results, arguments) if self._reused else results

    def _with_reused(self, made: tuple[Any, ...], arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        results = list(made)
        for position, (argument, type) in self._reused.items():
            array = arguments[argument]
            if (array.shape, array.dtype) != (type.shape, type.element.dtype):
                array = array.reshape(-1).view(type.element.dtype).reshape(type.shape)
            results.insert(position, array)
        return tuple(results)


def _maker(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Callable[[], NDArray[Any]]:
    is_small = math.prod(shape) * dtype.itemsize < _LEAST_RECYCLED_RESULT
    return functools.partial(np.empty if is_small else buffers.empty, shape, dtype)
