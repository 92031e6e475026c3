"""A program as a flat list of instructions on buffers, with loops and branches as jumps."""

from __future__ import annotations

from dataclasses import field
from typing import Any

from numpy.typing import NDArray

from plait.backend.kernel.nodes import Effect, Kernel, Load
from plait.ir import Op
from plait.records import unique_record


class Buffer:
    """A slot that holds an address. Buffers are merged when one can simply be the other."""

    def __init__(self, nbytes: int, argument: int | None = None) -> None:
        self.nbytes = nbytes
        self.argument = argument  # The position of the argument that it is, if any.
        self.constant: NDArray[Any] | None = None
        self.is_swapped = False  # Whether it trades addresses with another as a loop runs.
        self._merged: Buffer | None = None

    def merge_into(self, other: Buffer) -> None:
        ours, theirs = self.root, other.root
        theirs.is_swapped |= ours.is_swapped
        ours._merged = theirs

    @property
    def root(self) -> Buffer:
        buffer = self
        while buffer._merged is not None:
            buffer = buffer._merged
        return buffer


@unique_record
class Instruction:
    buffers: tuple[Buffer, ...] = field(default=(), kw_only=True)


@unique_record
class Run(Instruction):
    kernel: Kernel

    def is_in_place(self) -> bool:
        """Whether the kernel writes a buffer that it also reads."""
        if any(store.effect is Effect.COMBINE for store in self.kernel.stores):
            return True
        stored = [n for store in self.kernel.stores for n in store.buffers]
        written = {self.buffers[n].root for n in stored if isinstance(n, int)}
        loads = [node for node in self.kernel.nodes() if isinstance(node, Load)]
        numbers = [load.buffer for load in loads if isinstance(load.buffer, int)]
        return any(self.buffers[number].root in written for number in numbers)


class Copy(Instruction):
    """From the second buffer to the first."""


class Swap(Instruction):
    """The two buffers trade addresses."""


@unique_record
class Call(Instruction):
    """Back to Python for one op. The buffers are its inputs and then its results."""

    op: Op


class Label(Instruction):
    pass


@unique_record
class Jump(Instruction):
    target: Label


@unique_record
class Switch(Instruction):
    """Jumps by the value in its buffer, a boolean or an `i32`. Out of range, it takes the last."""

    targets: tuple[Label, ...]
