"""The native loop that runs a program's words, so that a `while` never returns to Python per trip.

A program is an array of `int64`. It starts with the number of slots and the position of the arena
among the call's arrays; then, for each slot, the position of an array and an offset into it; then
the instructions, each an `Opcode` and its fields. The frame of slots lies at the arena's start.
A program that needs no arena gives `NO_ARENA`, and its frame is made anew on the stack.
"""

from __future__ import annotations

import ctypes
import enum
import functools
from collections.abc import Callable
from typing import Any

from plait.backend.codegen.compilation import Source
from plait.backend.codegen.llvm import Code, Val
from plait.runtime.machine_code import MachineCode, load

HEADER_WORDS = 2
NO_ARENA = -1
MOST_STACK_SLOTS = 256
_CYCLES_BETWEEN_BREAKS = 50_000_000  # Then Python gets a turn, and so notices Ctrl-C.

# Where CPython keeps a tuple's items, and where NumPy's C interface fixes an array's address.
_TUPLE_ITEMS = tuple.__basicsize__
_ARRAY_ADDRESS = object.__basicsize__


class Opcode(enum.IntEnum):
    RETURN = 0  # Back to Python, which may carry on from the next word.
    # Kernel, range of tasks, grain, `share` or 0, pool, cycles, counts of sizes and slots, those.
    RUN = 1
    JUMP = 2  # Target.
    SWITCH = 3  # Slot, bytes of its value, count of targets, targets.
    SWAP = 4  # Two slots.


RUN_WORDS = 10


@functools.cache
def dispatcher() -> tuple[Callable[[int, tuple[Any, ...], int], int], MachineCode]:
    """`dispatch(program, arrays, word)` runs from `word`, or from the start if that is 0.

    It gives the word at which to carry on, negated if it met no RETURN and is only taking a
    break. It releases the interpreter lock meanwhile.
    """
    code = load(*dispatcher_source())
    word = ctypes.c_int64
    return ctypes.CFUNCTYPE(word, word, ctypes.py_object, word)(code.address), code


@functools.cache
def dispatcher_source() -> Source:
    code = Code("dispatch")
    program, arrays, resume = code.parameter("ptr"), code.parameter("ptr"), code.parameter("i64")
    zero = code.constant(0, "i64")

    def word(position: Val | int) -> Val:
        return code.load(code.offset(program, position, "i64"), "i64")

    def address(position: Val) -> Val:
        array = code.load(code.offset(arrays, position * 8 + _TUPLE_ITEMS), "ptr")
        return code.load(code.offset(array, _ARRAY_ADDRESS), "ptr")

    slots, on_stack, room = word(0), word(1).eq(NO_ARENA), code.stack(8 * MOST_STACK_SLOTS)
    (frame,) = code.either(on_stack, lambda: [room], lambda: [address(word(1))])

    def slot(number: Val) -> Val:
        return code.offset(frame, number, "ptr")

    def fill(number: Val) -> None:
        entry = number * 2 + HEADER_WORDS
        code.store(code.offset(address(word(entry)), word(entry + 1)), slot(number))

    def run(at: Val, fuel: Val) -> list[Val]:
        kernel, first, end, grain, share, pool, cycles, sizes, count = (
            word(at + n) for n in range(1, RUN_WORDS)
        )
        arguments = code.offset(program, at + sizes + RUN_WORDS, "i64")
        with code.when(share.eq(0)):
            code.call_at(kernel, frame, arguments, first, end)
        with code.when(share.ne(0)):
            code.call_at(share, pool, kernel, frame, arguments, first, end, grain)
        return [at + sizes + count + RUN_WORDS, fuel - cycles]

    def jump(at: Val, fuel: Val) -> list[Val]:
        return [word(at + 1), fuel - 16]

    def switch(at: Val, fuel: Val) -> list[Val]:
        place = code.load(slot(word(at + 1)), "ptr")
        (choice,) = code.either(
            word(at + 2).eq(1),
            lambda: [code.load(place, "i8").ne(0).resize(64)],
            lambda: [code.load(place, "i32").resize(64)],
        )
        return [word(at + code.intrinsic("umin", choice, word(at + 3) - 1) + 4), fuel]

    def swap(at: Val, fuel: Val) -> list[Val]:
        first, second = slot(word(at + 1)), slot(word(at + 2))
        addresses = code.load(first, "ptr"), code.load(second, "ptr")
        code.store(addresses[1], first)
        code.store(addresses[0], second)
        return [at + 3, fuel]

    actions = {Opcode.RUN: run, Opcode.JUMP: jump, Opcode.SWITCH: switch, Opcode.SWAP: swap}

    def step(at: Val, fuel: Val, opcodes: tuple[Opcode, ...] = tuple(actions)) -> list[Val]:
        act = functools.partial(actions[opcodes[0]], at, fuel)
        if len(opcodes) == 1:
            return act()
        return code.either(word(at).eq(opcodes[0]), act, lambda: step(at, fuel, opcodes[1:]))

    code.loop(0, code.select(resume.eq(0) | on_stack, slots, zero), 1, fill)
    start = code.select(resume.eq(0), slots * 2 + HEADER_WORDS, resume)
    at, _ = code.repeat(
        [start, code.constant(_CYCLES_BETWEEN_BREAKS, "i64")],
        lambda at, fuel: word(at).ne(Opcode.RETURN) & (fuel > 0),
        step,
    )
    following = code.select(word(at).eq(Opcode.RETURN), at + 1, -at)
    return Source(code.finish(following), code.name)
