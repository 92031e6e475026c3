"""The memory of nodes' values: copying it, and sharing it with other libraries.

Those cannot be trusted to leave memory alone, even if it is marked read-only, so memory that one of
them can reach is in no graph: it is on `Loan`.
"""

from __future__ import annotations

import sys
import threading
import weakref
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.errors import PlaitValueError
from plait.frontend.lazy.evaluation import evaluate
from plait.frontend.lazy.nodes import Node, concrete
from plait.frontend.lazy.traces import TracerError, current
from plait.runtime import buffers
from plait.runtime.cuda.arrays import DeviceArray, on_device
from plait.system import after_fork

_writing = threading.RLock()


def writing() -> threading.RLock:
    """The lock to hold from reading an array's old value until it has its new one.

    With it, threads may assign to different elements of one array, as they may in NumPy.
    """
    return _writing


def _forget_writers() -> None:
    global _writing
    _writing = threading.RLock()


after_fork(_forget_writers)


def copied(source: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """A copy that is C-contiguous and aligned for vectors."""
    copy: NDArray[Any] = buffers.empty(source.shape, dtype)
    copy[...] = source
    return copy


def has_same_bits(x: NDArray[Any], y: NDArray[Any]) -> bool:
    """For arrays of one shape and dtype. Unlike `==`, it tells the zeros apart and matches NaN."""
    if x.dtype.kind == "c":
        return has_same_bits(x.real, y.real) and has_same_bits(x.imag, y.imag)
    return np.array_equal(x.view(f"u{x.itemsize}"), y.view(f"u{x.itemsize}"))


def copy_into(memory: Any, value: Any) -> None:
    """Overwrite a NumPy array or a `DeviceArray` with a value of its type, wherever that is."""
    if type(memory) is DeviceArray:
        source, device = on_device(value), memory.gpu
        source.settle()
        with device.active():
            device.copy(memory.address, source.address, memory.nbytes, device.stream)
    else:
        memory[...] = value


def value_of(node: Node) -> NDArray[Any]:
    """The node's value, for a moment's reading: the caller must neither keep nor change it."""
    if node.value is None:
        evaluate((node,))
    return np.asarray(node.value)


def borrowed(lender: Node, part: NDArray[Any]) -> Node:
    """A node for a contiguous part of another's value."""
    node = concrete(part.view())
    node.value.flags.writeable = False
    node.operands = lender.operands or (lender,)
    return node


def is_frozen(array: NDArray[Any]) -> bool:
    """Whether it is read-only, and so is all that it is a view of."""
    memory: Any = array
    while isinstance(memory, np.ndarray):
        if memory.flags.writeable:
            return False
        memory = memory.base
    try:
        return memory is None or memoryview(memory).readonly
    except TypeError:
        return False


def _viewers(node: Node) -> tuple[int, int]:
    """Counts that grow with each view of the value, which refers to it or to its base."""
    return sys.getrefcount(node.value), sys.getrefcount(getattr(node.value, "base", None))


_UNVIEWED = _viewers(concrete(np.empty(1)[:]))


def is_viewed(node: Node) -> bool:
    """Whether some NumPy array besides the node's value lies in its memory."""
    own, through_base = _viewers(node)
    has_base = isinstance(getattr(node.value, "base", None), np.ndarray)
    return own > _UNVIEWED[0] or (has_base and through_base > _UNVIEWED[1])


def check_writable_now(memory: Any) -> None:
    """Raise unless another library's array can be written to at once."""
    if current.trace is not None:
        raise TracerError(
            f"{current.trace.name} is being traced, so it cannot write to an array that is NumPy's "
            "or shares memory with another library. Pass the array to jit as an argument, or "
            "write to a copy made by plait.numpy.array"
        )
    if isinstance(memory, np.ndarray) and not memory.flags.writeable:
        raise PlaitValueError("the destination is read-only")


class Terms(Enum):
    """Why an array's memory is not its alone."""

    BORROWED = auto()  # It is that library's.
    SHARED = auto()  # It was exported through DLPack, for both to read and write.
    SHOWN = auto()  # It was exported read-only. The array moves out if it is used meanwhile.
    PICKED = auto()  # It is part of another array, at a place that is traced: see `picks`.


class Loan:
    """The memory of an array that another library can reach, and so may change at any time.

    A write goes straight to the memory. An expression takes a copy of what it reads, so that it
    has the value that its operands had when it was written. Once nothing outside refers to memory
    that was exported, the array is an ordinary one again.
    """

    __slots__ = ("_last_read", "node", "terms")

    def __init__(self, node: Node, terms: Terms) -> None:
        self.node = node  # Of the memory itself, whose strides may be any.
        self.terms = terms
        self._last_read: weakref.ref[Node] | None = None

    def read(self) -> Node:
        """A node that keeps the present value."""
        memory = self.node.value
        if type(memory) is DeviceArray:
            return concrete(memory.copy())  # Comparing would take as long, and wait for the GPU.
        if memory.flags.c_contiguous and is_frozen(memory):
            return self.node
        node = self._last_read() if self._last_read else None
        if node is None or not has_same_bits(node.value, memory):
            node = concrete(copied(memory, memory.dtype))
            self._last_read = weakref.ref(node)
        return node

    def check_writable(self) -> None:
        check_writable_now(self.node.value)

    def store(self, node: Node) -> None:
        self.check_writable()
        evaluate((node,))
        copy_into(self.node.value, node.value)
