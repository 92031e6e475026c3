"""The bits dialect: the ops of XLS's IR, on bits of any width, tuples, arrays and tokens.

Attributes have XLS's names. Operands that XLS writes under a keyword follow the others:

| op | operands |
| --- | --- |
| `sel`, `priority_sel`, `one_hot_sel` | the selector, then the *arms*: the cases and any default |
| `array_index`, `array_update` | the array, for an update the new element, then the indices |
| `counted_for`, `dynamic_counted_for` | the state, any trip count and stride, then the invariants |
| `trace` | the token, the condition, then the data |
| `send`, `receive` | the token, for a send the data, then the predicate, which is always there |

A literal's `value` is one unsigned integer whatever its type; see `layout`. `procs` says what a
proc is.
"""

from __future__ import annotations

from typing import NamedTuple

from plait.dialects.bits import rules
from plait.ir import BitsType, OpDef, Trait, Value

OPS: dict[str, OpDef] = {}  # Those that a function can hold.


def _op(name: str, rule: rules.Rule, *traits: Trait) -> OpDef:
    kind = OPS[f"bits.{name}"] = OpDef(f"bits.{name}", lambda op: (rule(op),), traits)
    return kind


_REGROUPS = (Trait.COMMUTATIVE, Trait.ASSOCIATIVE)

LITERAL = _op("literal", rules.literal, Trait.CONSTANT)
IDENTITY = _op("identity", rules.identity)

NOT = _op("not", rules.unary)
AND = _op("and", rules.variadic, *_REGROUPS)
OR = _op("or", rules.variadic, *_REGROUPS)
XOR = _op("xor", rules.variadic, *_REGROUPS)
NAND = _op("nand", rules.variadic, Trait.COMMUTATIVE)
NOR = _op("nor", rules.variadic, Trait.COMMUTATIVE)
AND_REDUCE = _op("and_reduce", rules.reduction)
OR_REDUCE = _op("or_reduce", rules.reduction)
XOR_REDUCE = _op("xor_reduce", rules.reduction)

NEG = _op("neg", rules.unary)
ADD = _op("add", rules.binary, *_REGROUPS)
SUB = _op("sub", rules.binary)
UMUL = _op("umul", rules.product, Trait.COMMUTATIVE)
SMUL = _op("smul", rules.product, Trait.COMMUTATIVE)
UMULP = _op("umulp", rules.partial_product, Trait.COMMUTATIVE)
SMULP = _op("smulp", rules.partial_product, Trait.COMMUTATIVE)
UDIV = _op("udiv", rules.binary)
SDIV = _op("sdiv", rules.binary)
UMOD = _op("umod", rules.binary)
SMOD = _op("smod", rules.binary)

EQ = _op("eq", rules.equality, Trait.COMMUTATIVE)
NE = _op("ne", rules.equality, Trait.COMMUTATIVE)
ULT = _op("ult", rules.ordering)
ULE = _op("ule", rules.ordering)
UGT = _op("ugt", rules.ordering)
UGE = _op("uge", rules.ordering)
SLT = _op("slt", rules.ordering)
SLE = _op("sle", rules.ordering)
SGT = _op("sgt", rules.ordering)
SGE = _op("sge", rules.ordering)

SHLL = _op("shll", rules.shift)
SHRL = _op("shrl", rules.shift)
SHRA = _op("shra", rules.shift)

ZERO_EXT = _op("zero_ext", rules.zero_extension)
SIGN_EXT = _op("sign_ext", rules.sign_extension)
BIT_SLICE = _op("bit_slice", rules.bit_slice)
DYNAMIC_BIT_SLICE = _op("dynamic_bit_slice", rules.dynamic_bit_slice)
BIT_SLICE_UPDATE = _op("bit_slice_update", rules.bit_slice_update)
CONCAT = _op("concat", rules.concat)
REVERSE = _op("reverse", rules.unary)
DECODE = _op("decode", rules.decode)
ENCODE = _op("encode", rules.encode)
ONE_HOT = _op("one_hot", rules.one_hot)

SEL = _op("sel", rules.sel)  # A selector past the last arm chooses the last arm.
PRIORITY_SEL = _op("priority_sel", rules.priority_sel)
ONE_HOT_SEL = _op("one_hot_sel", rules.one_hot_sel)
GATE = _op("gate", rules.gate)

TUPLE = _op("tuple", rules.tuple_of)
TUPLE_INDEX = _op("tuple_index", rules.tuple_index)
ARRAY = _op("array", rules.array_of)
ARRAY_INDEX = _op("array_index", rules.array_index)
ARRAY_UPDATE = _op("array_update", rules.array_update)
ARRAY_SLICE = _op("array_slice", rules.array_slice)
ARRAY_CONCAT = _op("array_concat", rules.array_concat)

INVOKE = _op("invoke", rules.declared)
MAP = _op("map", rules.mapping)
COUNTED_FOR = _op("counted_for", rules.counted_for)
DYNAMIC_COUNTED_FOR = _op("dynamic_counted_for", rules.dynamic_counted_for)

AFTER_ALL = _op("after_all", rules.after_all)
MIN_DELAY = _op("min_delay", rules.min_delay)
ASSERT = _op("assert", rules.assertion, Trait.EFFECT)
TRACE = _op("trace", rules.trace, Trait.EFFECT)
COVER = _op("cover", rules.cover, Trait.EFFECT)

# Only a proc can hold these. A receive that takes no value gives zeros.
SEND = OpDef("bits.send", lambda op: (rules.send(op),), (Trait.EFFECT,))
RECEIVE = OpDef("bits.receive", lambda op: (rules.receive(op),), (Trait.EFFECT,))

TRANSFERS = (SEND, RECEIVE)
SELECTS = (SEL, PRIORITY_SEL, ONE_HOT_SEL)
SHIFTS = (SHLL, SHRL, SHRA)
DIVISIONS = (UDIV, SDIV, UMOD, SMOD)
REDUCTIONS = (AND_REDUCE, OR_REDUCE, XOR_REDUCE)
LOOPS = (COUNTED_FOR, DYNAMIC_COUNTED_FOR)
CALLS = (INVOKE, MAP, *LOOPS)


class Comparison(NamedTuple):
    """A comparison in terms of `eq`, `ult` or `slt`."""

    base: OpDef
    swapped: bool = False
    negated: bool = False


COMPARISONS = {
    EQ: Comparison(EQ),
    NE: Comparison(EQ, negated=True),
    ULT: Comparison(ULT),
    ULE: Comparison(ULT, swapped=True, negated=True),
    UGT: Comparison(ULT, swapped=True),
    UGE: Comparison(ULT, negated=True),
    SLT: Comparison(SLT),
    SLE: Comparison(SLT, swapped=True, negated=True),
    SGT: Comparison(SLT, swapped=True),
    SGE: Comparison(SLT, negated=True),
}


def mnemonic(kind: OpDef) -> str:
    """An op's name without its dialect."""
    return kind.name.partition(".")[2]


def width(value: Value) -> int:
    """The width of a value that is known to be bits."""
    assert isinstance(value.type, BitsType), value.type
    return value.type.width


def constant(value: Value) -> int | None:
    """A literal's value; None for anything else."""
    op = value.op
    return op.attributes["value"] if op is not None and op.kind is LITERAL else None


def partial_product_offset(width: int) -> int:
    """The first element of `umulp` and `smulp`.

    Any pair with the right sum would do. Like XLS's interpreter, plait picks one that exposes a
    design which forgets to add them.
    """
    low = max(width - 2, 0)
    return (width >= 2) << low | ((1 << low) - 1) >> max(min(low - 1, 2), 0)
