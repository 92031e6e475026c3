"""The keyword arguments of each op, which the reader and the printer share."""

from __future__ import annotations

import enum
from typing import NamedTuple

from plait.dialects import bits
from plait.ir import OpDef


class ArgumentKind(enum.Enum):
    INTEGER = enum.auto()
    BOOLEAN = enum.auto()
    STRING = enum.auto()
    FUNCTION = enum.auto()
    NAME = enum.auto()
    VALUE = enum.auto()
    OPERAND = enum.auto()
    OPERANDS = enum.auto()


class Keyword(NamedTuple):
    name: str
    kind: ArgumentKind
    required: bool = True


class Syntax(NamedTuple):
    keywords: tuple[Keyword, ...] = ()
    positional: int | None = None  # How many operands come first, where others have keywords.


def _integers(*names: str) -> Syntax:
    return Syntax(tuple(Keyword(name, ArgumentKind.INTEGER) for name in names))


_CASES = Keyword("cases", ArgumentKind.OPERANDS)
_INDEXING = (
    Keyword("indices", ArgumentKind.OPERANDS),
    Keyword("assumed_in_bounds", ArgumentKind.BOOLEAN, False),
)
_LOOP = (
    Keyword("body", ArgumentKind.FUNCTION),
    Keyword("invariant_args", ArgumentKind.OPERANDS, False),
)
_COUNTING = (
    Keyword("trip_count", ArgumentKind.INTEGER),
    Keyword("stride", ArgumentKind.INTEGER, False),
)
_TO_APPLY = Keyword("to_apply", ArgumentKind.FUNCTION)
_TRACING = (
    Keyword("format", ArgumentKind.STRING),
    Keyword("data_operands", ArgumentKind.OPERANDS),
    Keyword("verbosity", ArgumentKind.INTEGER, False),
)
_TRANSFER = Keyword("predicate", ArgumentKind.OPERAND, False), Keyword("channel", ArgumentKind.NAME)

SYNTAX: dict[OpDef, Syntax] = dict.fromkeys(bits.OPS.values(), Syntax()) | {
    bits.LITERAL: Syntax((Keyword("value", ArgumentKind.VALUE),)),
    bits.ZERO_EXT: _integers("new_bit_count"),
    bits.SIGN_EXT: _integers("new_bit_count"),
    bits.BIT_SLICE: _integers("start", "width"),
    bits.DYNAMIC_BIT_SLICE: _integers("width"),
    bits.DECODE: _integers("width"),
    bits.ONE_HOT: Syntax((Keyword("lsb_prio", ArgumentKind.BOOLEAN),)),
    bits.SEL: Syntax((_CASES, Keyword("default", ArgumentKind.OPERAND, False)), 1),
    bits.PRIORITY_SEL: Syntax((_CASES, Keyword("default", ArgumentKind.OPERAND)), 1),
    bits.ONE_HOT_SEL: Syntax((_CASES,), 1),
    bits.TUPLE_INDEX: _integers("index"),
    bits.ARRAY_INDEX: Syntax(_INDEXING, 1),
    bits.ARRAY_UPDATE: Syntax(_INDEXING, 2),
    bits.ARRAY_SLICE: _integers("width"),
    bits.INVOKE: Syntax((_TO_APPLY,)),
    bits.MAP: Syntax((_TO_APPLY,)),
    bits.COUNTED_FOR: Syntax((*_COUNTING, *_LOOP), 1),
    bits.DYNAMIC_COUNTED_FOR: Syntax(_LOOP, 3),
    bits.MIN_DELAY: _integers("delay"),
    bits.ASSERT: Syntax(
        (Keyword("message", ArgumentKind.STRING), Keyword("label", ArgumentKind.STRING, False))
    ),
    bits.TRACE: Syntax(_TRACING, 2),
    bits.COVER: Syntax((Keyword("label", ArgumentKind.STRING),)),
    bits.SEND: Syntax(_TRANSFER, 2),
    bits.RECEIVE: Syntax((*_TRANSFER, Keyword("blocking", ArgumentKind.BOOLEAN, False)), 1),
}

_RESERVED = """
    active_inputs_valid active_outputs_ready bits block chan chan_interface clock controlled_stage
    false file_number fn instantiation next package proc proc_instantiation reg ret scheduled_block
    scheduled_fn scheduled_proc source stage token top true
"""
RESERVED = frozenset(_RESERVED.split())
