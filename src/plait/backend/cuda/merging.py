"""Finds the instructions that one block of threads can run in one launch."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from plait.backend.control.instructions import (
    Block,
    Branch,
    Buffer,
    Copy,
    Instruction,
    KernelCall,
    Swap,
    WhileLoop,
)
from plait.backend.cuda.sequences import Part, Repeat, Small, is_small
from plait.backend.kernel.nodes import Kernel, load, loops_over, write
from plait.index.extents import is_fixed, is_multiple
from plait.ir.types import U8, U32
from plait.records import unique_record

_MOST_NODES = 1500  # In one launch, which bounds the time that it takes to compile.
_MOST_STEPS = 1_000_000  # About half a second's, since a running kernel cannot be interrupted.


@unique_record
class Merged(Instruction):
    """One launch. Its parts number their buffers as the program does its slots."""

    parts: tuple[Part, ...]
    nodes: int
    steps: int


def merge_small(block: Block, slots: dict[Buffer, int]) -> Block:
    """Merges each run of small instructions, and each counted loop that is small throughout."""
    done: list[Instruction] = []
    for instruction in [_merged_inside(x, slots) for x in block]:
        # Outside a merged loop, a swap is left to the host, for which it is free.
        pair = [*done[-1:], instruction]
        if done and Swap not in map(type, pair) and (both := _merged(pair, 1, slots)):
            done[-1] = both
        else:
            done.append(instruction)
    return tuple(done)


def _merged_inside(instruction: Instruction, slots: dict[Buffer, int]) -> Instruction:
    blocks = tuple([merge_small(block, slots) for block in instruction.blocks])
    if isinstance(instruction, Branch):
        return replace(instruction, arms=blocks)
    if isinstance(instruction, WhileLoop):
        test, body = blocks
        whole = None if instruction.trips is None else _merged(body, instruction.trips, slots)
        return whole or replace(instruction, test=test, body=body)
    return instruction


def _merged(body: Iterable[Instruction], trips: int, slots: dict[Buffer, int]) -> Merged | None:
    """None unless each instruction is small, and all are few enough."""
    parts: list[Part] = []
    buffers: dict[Buffer, None] = {}
    nodes = steps = 0
    for instruction in body:
        buffers |= dict.fromkeys(instruction.buffers)
        if isinstance(instruction, Merged):
            parts += instruction.parts
            nodes, steps = nodes + instruction.nodes, steps + instruction.steps
        elif instruction.lengths or not all(is_fixed(b.nbytes) for b in instruction.buffers):
            return None
        elif (kernel := as_kernel(instruction)) and is_small(kernel):
            parts.append(Small(kernel, tuple([slots[b.root] for b in instruction.buffers])))
            nodes, steps = nodes + len(kernel.nodes()), steps + 1
        else:
            return None
    if nodes > _MOST_NODES or steps * trips > _MOST_STEPS:
        return None
    whole = tuple(parts) if trips == 1 else (Repeat(trips, tuple(parts)),)
    return Merged(whole, nodes, steps * trips, buffers=tuple(buffers))


def as_kernel(instruction: Instruction) -> Kernel | None:
    """The kernel that does an instruction's work, if there is one.

    A swap exchanges the buffers' contents, so that their addresses stay as the host has them.
    """
    if isinstance(instruction, KernelCall):
        return instruction.kernel
    if not isinstance(instruction, (Copy, Swap)) or (nbytes := instruction.buffers[0].nbytes) == 0:
        return None
    word = U32 if is_multiple(nbytes, 4) else U8
    count = nbytes // word.dtype.itemsize
    loops, (at,) = loops_over([count])
    targets = (0, 1) if isinstance(instruction, Swap) else (0,)
    return Kernel(loops, tuple([write(n, at, load(word, 1 - n, at, count)) for n in targets]))
