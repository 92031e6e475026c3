"""Prints a control tree, which shows what is updated in place and what is copied.

A buffer is named after its slot. The kernels are those of the plan, in the same order.
`b1 <- kernel(b2)` writes `b1` and reads `b2`. If it works in place, it reads `b1` too.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from plait.backend.control.instructions import (
    Block,
    Branch,
    Buffer,
    Copy,
    Instruction,
    LibraryCall,
    Swap,
    WhileLoop,
)

_INDENT = "    "


def control_text(body: Block, slots: Mapping[Buffer, int]) -> str:
    """A line for each buffer, and then the instructions."""
    buffers = [f"b{slot}: {buffer.nbytes} bytes{_origin(buffer)}" for buffer, slot in slots.items()]
    return "\n".join([*buffers, *_lines(body, slots)]) + "\n"


def _origin(buffer: Buffer) -> str:
    if buffer.argument is not None:
        return f", argument {buffer.argument}"
    return "" if buffer.constant is None else ", constant"


def _lines(block: Block, slots: Mapping[Buffer, int]) -> Iterator[str]:
    def names(buffers: Iterable[Buffer]) -> str:
        return ", ".join(f"b{slots[buffer]}" for buffer in dict.fromkeys(buffers))

    def indented(inner: Block) -> list[str]:
        return [_INDENT + line for line in [*_lines(inner, slots)] or ["pass"]]

    for instruction in block:
        used, written = instruction.roots, instruction.written
        if isinstance(instruction, WhileLoop):
            leave = f"{_INDENT}if not {names(used)}: break"
            yield from ["loop:", *indented(instruction.test), leave, *indented(instruction.body)]
        elif isinstance(instruction, Branch):
            *numbered, last = instruction.arms
            for number, arm in enumerate(numbered):
                yield f"{'elif' if number else 'if'} {names(used)} == {number}:"
                yield from indented(arm)
            yield from ["else:", *indented(last)]
        elif isinstance(instruction, Swap):
            yield f"swap({names(used)})"
        else:
            call = f"{_name(instruction)}({names(x for x in used if x not in written)})"
            yield f"{names(written)} <- {call}" if written else call


def _name(instruction: Instruction) -> str:
    if isinstance(instruction, LibraryCall):
        return instruction.step.op.kind.name
    return "copy" if isinstance(instruction, Copy) else "kernel"
