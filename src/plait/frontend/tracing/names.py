"""The names that a function's bytecode uses, and how much it wants of each one's value."""

from __future__ import annotations

import dis
from collections import defaultdict
from collections.abc import Hashable, Sequence
from enum import Enum, auto
from functools import lru_cache
from types import CodeType
from typing import NamedTuple


class Part(Enum):
    WHOLE = auto()
    LAYOUT = auto()  # `x.shape`, `len(x)`
    NOTHING = auto()  # `x.append(1)`, `x = 1`: it matters only which object the name holds.
    SEEDED = auto()  # `x(0)`: it is called with a number.


class ItemKey(NamedTuple):
    """The use of one item, as in `x["rate"]`."""

    value: Hashable


Use = Part | ItemKey
Uses = dict[str, set[Use]]

_LAYOUT = frozenset(["shape", "dtype", "ndim", "size"])
_GROWTH = frozenset(["append", "extend", "add"])
_ATTRIBUTE_LOADS = frozenset(["LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"])
_CONSTANT_LOADS = frozenset(["LOAD_CONST", "LOAD_SMALL_INT"])
_PADDING = frozenset(["EXTENDED_ARG", "PUSH_NULL", "PRECALL", "NOP"])


class CodeNames(NamedTuple):
    """The names that a function uses, with those of the functions and classes that it defines."""

    globals: Uses
    cells: Uses
    attributes: Uses  # Of any object.
    strings: set[str]  # `getattr` may take them as names.
    imports: set[str]


@lru_cache(maxsize=4096)
def names_in(code: CodeType) -> CodeNames:
    names = CodeNames(defaultdict(set), defaultdict(set), defaultdict(set), set(), set())
    codes = [code]
    for each in codes:  # The list grows as it is read.
        codes += [constant for constant in each.co_consts if isinstance(constant, CodeType)]
        names.strings.update(constant for constant in each.co_consts if isinstance(constant, str))
        steps = [step for step in dis.get_instructions(each) if step.opname not in _PADDING]
        for n, step in enumerate(steps):
            if step.opname == "IMPORT_NAME":
                names.imports.add(step.argval)
            elif (table := _table(names, step.opname)) is not None:
                table[step.argval].add(_use(steps[n - 1], step, steps[n + 1 : n + 3]))
    return names


def _table(names: CodeNames, operation: str) -> Uses | None:
    if operation in _ATTRIBUTE_LOADS or operation == "STORE_ATTR":
        return names.attributes
    if operation in ("LOAD_GLOBAL", "STORE_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
        return names.globals
    return names.cells if operation.endswith("DEREF") else None


def _use(before: dis.Instruction, load: dis.Instruction, after: Sequence[dis.Instruction]) -> Use:
    """How a loaded value is used. Instructions that are not known here want the whole of it."""
    first, second, *_ = *after, load, load
    if load.opname.startswith("STORE"):
        return Part.NOTHING
    if first.opname in _ATTRIBUTE_LOADS and first.argval in _LAYOUT:
        return Part.LAYOUT
    if first.opname in _ATTRIBUTE_LOADS and first.argval in _GROWTH:
        return Part.NOTHING
    if (before.opname, before.argval, first.opname, first.arg) == ("LOAD_GLOBAL", "len", "CALL", 1):
        return Part.LAYOUT
    if first.opname in _CONSTANT_LOADS:
        if second.opname == "BINARY_SUBSCR" or second.argrepr == "[]":
            return ItemKey(first.argval)
        if (second.opname, second.arg) == ("CALL", 1) and isinstance(first.argval, int):
            return Part.SEEDED
    return Part.WHOLE
