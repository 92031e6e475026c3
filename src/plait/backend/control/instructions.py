"""The control tree: instructions on buffers, in which a loop or a branch holds blocks of others."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import field
from typing import Any

from numpy.typing import NDArray

from plait.backend.kernel.nodes import Effect, Kernel, LengthBuffers, Load
from plait.backend.kernel.plan import Library
from plait.index.extents import bound, is_fixed
from plait.records import unique_record


class Buffer:
    """A slot that holds an address. Buffers are merged when one can simply be the other."""

    def __init__(self, nbytes: int, argument: int | None = None) -> None:
        self.nbytes = nbytes  # It may be an extent.
        self.most_bytes = bound(nbytes)  # The room that it is given, unless it is an argument.
        self.argument = argument  # The position of the argument that it is, if any.
        self.constant: NDArray[Any] | None = None
        self.is_swapped = False  # Whether it trades addresses with another as a loop runs.
        self._merged: Buffer | None = None

    def fits_in(self, nbytes: int) -> bool:
        """Whether its size is known before the program runs, and is at most this."""
        return is_fixed(self.nbytes) and self.nbytes <= nbytes

    def merge_into(self, other: Buffer) -> None:
        ours, theirs = self.root, other.root
        theirs.is_swapped |= ours.is_swapped
        ours._merged = theirs

    @property
    def root(self) -> Buffer:
        """The buffer that stands for this one and for all that it is merged with."""
        buffer = self
        while buffer._merged is not None:
            buffer = buffer._merged
        return buffer


@unique_record
class Instruction:
    buffers: tuple[Buffer, ...] = field(default=(), kw_only=True)
    lengths: LengthBuffers = field(default=(), kw_only=True)  # Those are the last of its buffers.

    @property
    def roots(self) -> list[Buffer]:
        return [buffer.root for buffer in self.buffers]

    @property
    def written(self) -> list[Buffer]:
        """The roots whose contents it changes by itself, leaving aside the blocks in it."""
        return []

    @property
    def blocks(self) -> tuple[Block, ...]:
        return ()


Block = tuple[Instruction, ...]


@unique_record
class KernelCall(Instruction):
    kernel: Kernel

    @property
    def written(self) -> list[Buffer]:
        stored = [n for store in self.kernel.stores for n in store.buffers]
        return [self.buffers[n].root for n in stored if isinstance(n, int)]

    def is_in_place(self) -> bool:
        """Whether the kernel writes a buffer that it also reads."""
        if any(store.effect is Effect.COMBINE for store in self.kernel.stores):
            return True
        written = set(self.written)
        loads = [node for node in self.kernel.nodes() if isinstance(node, Load)]
        numbers = [load.buffer for load in loads if isinstance(load.buffer, int)]
        return any(self.buffers[number].root in written for number in numbers)


@unique_record
class LibraryCall(Instruction):
    """An op that fusion made no kernel for. The buffers are its inputs, results and scratch."""

    step: Library

    @property
    def written(self) -> list[Buffer]:
        return self.roots[len(self.step.inputs) :]


class Copy(Instruction):
    """Copies the second buffer to the first."""

    @property
    def written(self) -> list[Buffer]:
        return self.roots[:1]


class Swap(Instruction):
    """Each of two buffers gets the other's contents. They need only trade addresses for that."""

    @property
    def written(self) -> list[Buffer]:
        return self.roots


@unique_record
class WhileLoop(Instruction):
    """Runs `body` for as long as `test` leaves true in the one buffer."""

    test: Block
    body: Block
    trips: int | None = None  # If they are known, the test may be left out.

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.test, self.body


@unique_record
class Branch(Instruction):
    """Runs the arm whose number is in its buffer, a boolean or an `i32`, or else the last arm."""

    arms: tuple[Block, ...]

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.arms


def all_instructions(block: Iterable[Instruction]) -> Iterator[Instruction]:
    """Every instruction, each before those nested in it."""
    for instruction in block:
        yield instruction
        for inner in instruction.blocks:
            yield from all_instructions(inner)
