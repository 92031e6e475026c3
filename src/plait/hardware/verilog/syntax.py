"""Small pieces of Verilog text: numbers, strings, selections of bits, and one-bit logic."""

from __future__ import annotations

import re
from collections.abc import Sequence

from plait.dialects.bits.layout import mask

TRUE, FALSE = "1'd1", "1'd0"

# Icarus Verilog cannot read a token of 16,384 characters, nor Verilator a number of 65,537 bits.
_MAX_LITERAL_BITS = 4_096
_MAX_STRING_BYTES = 1_000


def number(value: int, count: int) -> str:
    if count > _MAX_LITERAL_BITS:
        half = count // 2
        return joined([number(value >> half, count - half), number(value & mask(half), half)])
    return f"{count}'d{value}" if value < 256 else f"{count}'h{value:x}"


def sized(name: str, count: int) -> str:
    """A name as a declaration has it."""
    return name if count == 1 else f"[{count - 1}:0] {name}"


def bits_of(name: str, whole: int, start: int, count: int = 1) -> str:
    """Some bits of a signal that has `whole` of them."""
    if count == whole:
        return name
    return f"{name}[{start}]" if count == 1 else f"{name}[{start + count - 1}:{start}]"


def joined(parts: Sequence[str]) -> str:
    return parts[0] if len(parts) == 1 else f"{{{', '.join(parts)}}}"


def repeated(count: int, bit: str) -> str:
    return bit if count == 1 else f"{{{count}{{{bit}}}}}"


def either(condition: str, if_true: str, if_false: str) -> str:
    if if_true == if_false or condition == TRUE:
        return if_true
    if condition == FALSE:
        return if_false
    return f"{_enclosed(condition)} ? {_enclosed(if_true)} : {_enclosed(if_false)}"


def all_of(*terms: str) -> str:
    return _logic(" & ", terms, neutral=TRUE, decisive=FALSE)


def any_of(*terms: str) -> str:
    return _logic(" | ", terms, neutral=FALSE, decisive=TRUE)


def negated(term: str) -> str:
    if term in (TRUE, FALSE):
        return FALSE if term == TRUE else TRUE
    return term[1:] if re.fullmatch(r"~\w+", term) else f"~{_enclosed(term)}"


def _logic(symbol: str, terms: Sequence[str], neutral: str, decisive: str) -> str:
    if decisive in terms:
        return decisive
    kept = [term for term in dict.fromkeys(terms) if term != neutral] or [neutral]
    if len(kept) == 1:
        return kept[0]
    return symbol.join(
        _enclosed(term) if " " in term.replace(symbol, "") else term for term in kept
    )


def _enclosed(expression: str) -> str:
    return f"({expression})" if " " in expression else expression


def displayed(text: str) -> str:
    """The arguments that make `$display` print any text as it is."""
    data = text.encode(errors="replace").replace(b"\0", b"?")
    pieces = [data[i : i + _MAX_STRING_BYTES] for i in range(0, len(data) or 1, _MAX_STRING_BYTES)]
    return ", ".join(f'"{"".join(map(_escaped, piece))}"' for piece in pieces)


def _escaped(byte: int) -> str:
    character = chr(byte)
    if character in '%"\\':
        return "%%" if character == "%" else f"\\{character}"
    return character if " " <= character <= "~" and character != "`" else f"\\{byte:03o}"


def inert(text: str) -> str:
    """A user's name, as one word that cannot end a comment or be a tool's directive in one."""
    return re.sub(r"[^\w.:<>+-]", "_", text, flags=re.ASCII)
