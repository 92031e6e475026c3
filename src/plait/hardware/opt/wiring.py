"""Rules for ops that only move bits. Their normal form is a nearly flat `concat` of slices."""

from __future__ import annotations

import bisect

from plait.dialects import bits
from plait.dialects.bits import constant, width
from plait.hardware.opt.builder import CircuitBuilder
from plait.ir import Op, Value
from plait.opt.rewrite import Rules

# A concat of this many parts is left whole inside another. Opening it would copy all of its parts
# each time that a word grows by one.
_WIDEST_OPENED = 64


def same_width(b: CircuitBuilder, op: Op) -> Value | None:
    """A slice of everything, or an extension by nothing."""
    return op.operands[0] if op.operands[0].type == op.result.type else None


def slice_of_slice(b: CircuitBuilder, op: Op) -> Value | None:
    inner = op.operands[0].made_by(bits.BIT_SLICE)
    return b.slice(inner.operands[0], inner["start"] + op["start"], op["width"]) if inner else None


def slice_of_concat(b: CircuitBuilder, op: Op) -> Value | None:
    if not op.operands[0].made_by(bits.CONCAT):
        return None
    # Concats may nest too deeply to recurse. The highest span is always the next one taken.
    pieces, spans = [], [(op.operands[0], op["start"], op["start"] + op["width"])]
    while spans:
        value, start, stop = spans.pop()
        if (concat := value.made_by(bits.CONCAT)) is None or stop - start == width(value):
            pieces.append(b.slice(value, start, stop - start))
            continue
        bounds = b.bounds(concat)
        for i in range(bisect.bisect_right(bounds, start) - 1, bisect.bisect_left(bounds, stop)):
            first, last = max(start, bounds[i]), min(stop, bounds[i + 1])
            spans.append((concat.operands[-1 - i], first - bounds[i], last - bounds[i]))
    return b.concat(*pieces)


def slice_of_extension(b: CircuitBuilder, op: Op) -> Value | None:
    if (extension := op.operands[0].made_by(bits.SIGN_EXT)) is None:
        return None
    (narrow,) = extension.operands
    start = min(op["start"], width(narrow) - 1)
    kept = b.slice(narrow, start, min(op["width"], width(narrow) - start))
    return b.resize(kept, op["width"], signed=True)


def flat_concat(b: CircuitBuilder, op: Op) -> Value | None:
    """Open nested concats, drop empty parts, and join neighbours that are one thing."""
    parts: list[Value] = []
    for operand in op.operands:
        nested = operand.made_by(bits.CONCAT)
        is_opened = nested is not None and len(nested.operands) < _WIDEST_OPENED
        for part in nested.operands if nested and is_opened else (operand,):
            if parts and (joined := _joined(b, parts[-1], part)):
                parts[-1] = joined
            elif width(part):
                parts.append(part)
    return None if len(parts) > 1 and tuple(parts) == op.operands else b.concat(*parts)


def _joined(b: CircuitBuilder, high: Value, low: Value) -> Value | None:
    upper, lower, total = constant(high), constant(low), width(high) + width(low)
    if upper is not None and lower is not None:
        return b.literal(upper << width(low) | lower, total)
    first, second = high.made_by(bits.BIT_SLICE), low.made_by(bits.BIT_SLICE)
    if not first or not second or first.operands != second.operands:
        return None
    adjacent = first["start"] == second["start"] + width(low)
    return b.slice(second.operands[0], second["start"], total) if adjacent else None


def extension_of_extension(b: CircuitBuilder, op: Op) -> Value | None:
    inner = op.operands[0].made_by(bits.SIGN_EXT)
    return b.resize(inner.operands[0], width(op.result), signed=True) if inner else None


def extension_of_natural(b: CircuitBuilder, op: Op) -> Value | None:
    (narrow,) = op.operands
    return b.resize(narrow, width(op.result)) if b.facts[narrow].is_natural else None


def constant_shift(b: CircuitBuilder, op: Op) -> Value | None:
    value, places = op.operands[0], constant(op.operands[1])
    if places is None:
        return None
    if op.kind is bits.SHLL:
        return b.shifted_left(value, places)
    return b.shifted_right(value, places, signed=op.kind is bits.SHRA)


def single_bit(b: CircuitBuilder, op: Op) -> Value | None:
    return op.operands[0] if width(op.operands[0]) == 1 else None


def reversed_bits(b: CircuitBuilder, op: Op) -> Value | None:
    """Single bits side by side are just put in the other order."""
    concat = op.operands[0].made_by(bits.CONCAT)
    if concat is None or len(concat.operands) != width(op.result):
        return None
    return b.concat(*reversed(concat.operands))


def applied_twice(b: CircuitBuilder, op: Op) -> Value | None:
    inner = op.operands[0].made_by(op.kind)
    return inner.operands[0] if inner else None


RULES: Rules[CircuitBuilder] = {
    bits.BIT_SLICE: [same_width, slice_of_slice, slice_of_concat, slice_of_extension],
    bits.CONCAT: [flat_concat],
    bits.SIGN_EXT: [same_width, extension_of_extension, extension_of_natural],
    **dict.fromkeys(bits.SHIFTS, (constant_shift,)),
    bits.REVERSE: [single_bit, applied_twice, reversed_bits],
    bits.NEG: [single_bit, applied_twice],
    bits.XOR_REDUCE: [single_bit],
    bits.NOT: [applied_twice],
}
