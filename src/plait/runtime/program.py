"""Loads an image, and runs it on NumPy arrays. Any number of threads may do that at once."""

from __future__ import annotations

import ctypes
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.backend.abi import ALIGNMENT, LEAST_ALIGNED_RESULT, MOST_STACK_SLOTS, NO_ARENA, FrameWord
from plait.backend.image import Image
from plait.errors import PlaitError
from plait.index import ceil_div
from plait.runtime import buffers
from plait.runtime.library.calls import LoadedCall, tensor_type
from plait.runtime.machine_code import link
from plait.runtime.threads import start_pool
from plait.system import on_large_stack, stack

Arrays = tuple[Any, ...]

_BYTE = np.dtype(np.uint8)
_Dispatch = ctypes.PYFUNCTYPE(None, ctypes.c_int64, ctypes.py_object)

_interrupted: set[int] = set()  # The `id` of the arrays of each run whose caller had a Ctrl-C.


class CpuProgram:
    """Call it with a tuple of arguments. Each run has its own results, arena and frame."""

    def __init__(self, image: Image) -> None:
        self.image, memory = image, image.memory
        self._location, self._constants = image.location, memory.constants

        results = [(tensor_type(spec), argument) for spec, argument in memory.results]
        self._reused = {n: (at, type) for n, (type, at) in enumerate(results) if at is not None}
        self._makers = [_maker(t.shape, t.element.dtype) for t, at in results if at is None]
        self._count = len(self._makers)

        # The frame lies at the arena's start, or on the stack if nothing else needs an arena.
        arena = memory.arguments + len(memory.constants) + self._count
        frame = ceil_div(8 * (FrameWord.END + len(memory.slots)), ALIGNMENT) * ALIGNMENT
        slots = [(block, offset + frame * (block == arena)) for block, offset in memory.slots]
        if image.calls or len(slots) > MOST_STACK_SLOTS or any(n == arena for n, _ in slots):
            nbytes = frame + memory.temporary_bytes
            self._makers.append(functools.partial(buffers.empty, (nbytes,), _BYTE))
        else:
            arena = NO_ARENA

        self._code = list(map(link, (*image.functions, image.dispatcher)))
        self._dispatch = _Dispatch(self._code[-1].address)
        launches = image.words.tolist()
        for word, number in image.function_relocations:
            launches[word] = self._code[number].address
        self._calls = [_callback(LoadedCall(call)) for call in image.calls]
        for word, number in image.call_relocations:
            launches[word] = id(self._calls[number])
        pool = start_pool(*image.pool) if image.pool else None
        header = [len(slots), arena, id(_poll), *((pool.share, pool.memory) if pool else (0, 0))]
        self._words = np.array([*header, *(x for slot in slots for x in slot), *launches], np.int64)
        self._address = self._words.ctypes.data

    def __call__(self, arguments: Arrays) -> Arrays:
        try:
            made = tuple(map(operator.call, self._makers))
        except PlaitError as error:
            raise error.at(self._location) from None
        if stack.is_small:
            self._dispatch_elsewhere(arguments + self._constants + made)
        else:
            self._dispatch(self._address, arguments + self._constants + made)
        results = made[: self._count]
        return self._with_reused(results, arguments) if self._reused else results

    def _dispatch_elsewhere(self, arrays: Arrays) -> None:
        """Runs in a thread with a large stack. Signals come to this one, which passes them on."""
        try:
            stop = functools.partial(_interrupted.add, id(arrays))
            on_large_stack(self._dispatch, self._address, arrays, stop=stop)
        finally:
            _interrupted.discard(id(arrays))

    def _with_reused(self, made: Arrays, arguments: Arrays) -> Arrays:
        """A result that lies in a donated argument is a view of it."""
        results = list(made)
        for position, (argument, type) in self._reused.items():
            array = arguments[argument]
            if (array.shape, array.dtype) != (type.shape, type.element.dtype):
                array = array.reshape(-1).view(type.element.dtype).reshape(type.shape)
            results.insert(position, array)
        return tuple(results)


def _poll(arrays: Arrays) -> None:
    """Is called now and then by a long run. Entering any function runs Python's signal handlers."""
    if id(arrays) in _interrupted:
        raise KeyboardInterrupt


def _callback(call: LoadedCall) -> Callable[[Arrays], None]:
    """What runs a host call on its slots, whose addresses are in the frame at the arena's start."""
    places = [
        (slot, ctypes.c_char * type.nbytes, type.shape, type.element.dtype)
        for slot, type in zip(call.slots, call.types, strict=True)
    ]

    def run(arrays: Arrays) -> None:
        _poll(arrays)
        frame, tensors = arrays[-1].data, []
        addresses = frame[8 * FrameWord.END : len(frame) // 8 * 8].cast("q")
        for slot, block, shape, dtype in places:
            memory: Any = block.from_address(addresses[slot])
            memory.owners = arrays  # It lies in one of them, which it must keep alive.
            tensors.append(np.ndarray(shape, dtype, memory))
        call(*tensors)

    return run


def _maker(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Callable[[], NDArray[Any]]:
    is_small = math.prod(shape) * dtype.itemsize < LEAST_ALIGNED_RESULT
    return functools.partial(np.empty if is_small else buffers.empty, shape, dtype)
