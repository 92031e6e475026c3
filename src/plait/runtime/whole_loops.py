"""Finds the innermost loops among a program's instructions, and compiles the small ones whole."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from plait.backend.codegen.target import Target
from plait.backend.cpu import KernelText
from plait.backend.cpu.copying import copy_nest
from plait.backend.cpu.small_loops import Part, SmallLoop, emit_small_loop
from plait.backend.kernel.nodes import Kernel
from plait.records import unique_record
from plait.runtime.instructions import Copy, Instruction, Jump, Label, Run, Swap, Switch

_emit = functools.lru_cache(64)(emit_small_loop)


@unique_record
class Trips(Instruction):
    """Runs many trips of a loop, and ends by testing its condition."""

    kernel: KernelText


def with_whole_loops(instructions: Sequence[Instruction], target: Target) -> list[Instruction]:
    done: list[Instruction] = []
    marks: list[int] = []  # Where the instructions are that neither compute nor move data.
    for instruction in instructions:
        match [*(done[place] for place in marks[-3:]), instruction]:
            case [Label() as top, Switch() as decide, Label(), Jump(target=to)] if to is top:
                start, middle = marks[-3] + 1, marks[-2]
                if trips := _trips(done[start:middle], decide, done[middle + 2 :], target):
                    done[start:] = [trips, *done[middle : middle + 2]]
                marks = []
        if not isinstance(instruction, (Run, Copy, Swap)):
            marks.append(len(done))
        done.append(instruction)
    return done


def _trips(
    test: Sequence[Instruction], decide: Switch, body: Sequence[Instruction], target: Target
) -> Trips | None:
    buffers = dict.fromkeys(b.root for x in (*test, decide, *body) for b in x.buffers)
    numbers = {buffer: number for number, buffer in enumerate(buffers)}

    def numbered(instruction: Instruction) -> tuple[int, ...]:
        return tuple([numbers[buffer.root] for buffer in instruction.buffers])

    def steps(part: Sequence[Instruction]) -> tuple[Part, ...]:
        return tuple([(kernel, numbered(x)) for x in part if (kernel := _kernel_of(x))])

    swaps = tuple([numbered(x) for x in body if isinstance(x, Swap)])
    (flag,) = numbered(decide)
    kernel = _emit(SmallLoop(len(buffers), steps(test), flag, steps(body), swaps), target)
    return kernel and Trips(kernel, buffers=tuple(buffers))


def _kernel_of(instruction: Instruction) -> Kernel | None:
    if isinstance(instruction, Run):
        return instruction.kernel
    if isinstance(instruction, Copy) and (nbytes := instruction.buffers[0].nbytes):
        return copy_nest(nbytes)
    return None
