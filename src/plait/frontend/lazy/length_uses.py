"""Finds in a function's bytecode all that it does with a length that it reads, if that is simple.

It is simple if the length, perhaps after some arithmetic with constants, is the right operand of
`+`, `-`, `*` or `/`, and no loop repeats that. It may pass through a variable that is set once:

    rows, width = x.shape           # `rows` has no uses, and `width` two.
    return x.sum(-1) / (width - 1) * width**-0.5 + len(x)

Whatever is not recognised, such as a later Python's new instructions, counts as an unknown use.
"""

from __future__ import annotations

import dis
import inspect
import operator
import re
from collections.abc import Container, Iterator
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

_ARITHMETIC = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv,
    "//": operator.floordiv, "**": operator.pow,
}  # fmt: skip
_CLAIMING = frozenset(["+", "-", "*", "/", "+=", "-=", "*=", "/="])
_SEEING_VARIABLES = frozenset(["locals", "vars", "eval", "exec", "f_locals"])
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")


class Use(NamedTuple):
    """An operator whose right operand is a length, after some arithmetic with constants."""

    offset: int  # Of the operator.
    arithmetic: tuple[tuple[str, float], ...]  # Each step's sign and right operand.

    def operand(self, length: Any) -> Any:
        for sign, constant in self.arithmetic:
            length = _ARITHMETIC[sign](length, constant)
        return length


Uses = tuple[Use, ...] | None  # None if they are not all known.


class _Instruction(NamedTuple):
    name: str
    argument: Any  # For a binary operator, its sign.
    offset: int
    is_straight: bool  # Whether it runs at most once in a call, and right after the one before.


@lru_cache(maxsize=256)
def uses_of_lengths(code: CodeType, offset: int, source: str) -> dict[int, Uses] | None:
    """By axis, the uses of what the instruction at this offset reads: "shape", "size" or "len".

    An axis that is left out has none. None means that any may have any.
    """
    steps = list(_instructions(code))
    n = next(n for n, step in enumerate(steps) if step.offset >= offset)
    if source == "len":
        return {0: _uses_from(code, steps, n + 1)} if _calls_len(steps[: n + 1]) else None
    if steps[n][:2] != ("LOAD_ATTR", source):
        return None
    if source == "size":
        return {0: _uses_from(code, steps, n + 1)}
    first, *rest = steps[n + 1 :]
    is_index = first.name in _CONSTANTS and type(first.argument) is int
    if is_index and _is_operator(rest[0], ["[]"]):
        return {first.argument: _uses_from(code, steps, n + 3)}
    if first.name == "UNPACK_SEQUENCE" and all(
        step.name in ("STORE_FAST", "POP_TOP") for step in rest[: first.argument]
    ):
        return {axis: _uses_from(code, steps, n + 2 + axis) for axis in range(first.argument)}
    return None


def _instructions(code: CodeType) -> Iterator[_Instruction]:
    """The code's instructions, in the same terms for each version of Python."""
    steps = list(dis.get_instructions(code))
    loops = [range(step.argval, step.offset) for step in steps if "BACKWARD" in step.opname]
    may_repeat = bool(code.co_flags & _RESUMABLE)  # A generator may also outlive its trace.
    for step in steps:
        name, offset = step.opname.replace("_BORROW", ""), step.offset
        is_straight = not (may_repeat or step.is_jump_target or any(offset in x for x in loops))
        if len(parts := re.findall("(?:LOAD|STORE)_FAST", name)) == 2:
            for part, variable in zip(parts, step.argval, strict=True):
                yield _Instruction(part, variable, offset, is_straight)
        elif name in ("BINARY_OP", "BINARY_SUBSCR"):
            yield _Instruction("BINARY_OP", step.argrepr or "[]", offset, is_straight)
        elif name != "PRECALL":  # The `CALL` that follows stands for both.
            yield _Instruction(name, step.argval, offset, is_straight)


def _is_operator(step: _Instruction, signs: Container[str]) -> bool:
    return step.name == "BINARY_OP" and step.argument in signs


def _calls_len(steps: list[_Instruction]) -> bool:
    """Whether the instructions end with `len(variable)`."""
    last = steps[-3:]
    is_call = [step.name for step in last] == ["LOAD_GLOBAL", "LOAD_FAST", "CALL"]
    is_straight = all(step.is_straight for step in last[1:])
    return is_call and is_straight and (last[0].argument, last[2].argument) == ("len", 1)


def _uses_from(code: CodeType, steps: list[_Instruction], start: int) -> Uses:
    """The uses of the number that is on top of the stack before this instruction."""
    store, starts = steps[start], [start]
    if store.name == "POP_TOP":  # As Python 3.14 has for the first of `_, _ = x.shape`.
        return ()
    if store.name == "STORE_FAST":
        mentions = [n for n, x in enumerate(steps) if "FAST" in x.name and x[1] == store.argument]
        starts = [n + 1 for n in mentions if steps[n].name == "LOAD_FAST" and n > start]
        is_set_once = store.is_straight and len(mentions) == len(starts) + 1
        is_unread = all(steps[n].name == "STORE_FAST" for n in mentions)  # As `_` is.
        if not (is_set_once or is_unread) or not _SEEING_VARIABLES.isdisjoint(code.co_names):
            return None
    uses = [use for n in starts if (use := _use_at(steps[n:]))]
    return tuple(uses) if len(uses) == len(starts) else None


def _use_at(steps: list[_Instruction]) -> Use | None:
    """The use that these instructions begin with, of the number on top of the stack."""
    arithmetic: list[tuple[str, float]] = []
    for first, second in zip(steps[::2], steps[1::2], strict=False):
        if first.is_straight and _is_operator(first, _CLAIMING):
            return Use(first.offset, tuple(arithmetic))
        is_number = first.name in _CONSTANTS and type(first.argument) in (int, float)
        is_step = _is_operator(second, _ARITHMETIC)
        if not (is_number and is_step and first.is_straight and second.is_straight):
            break
        arithmetic.append((second.argument, first.argument))
    return None
