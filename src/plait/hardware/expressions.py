"""The Verilog expression for each op of a netlist.

Each is assigned to a wire of the op's own width, which settles the width that Verilog computes in.
None gives `x`: division by zero and a selector past the last arm mean what they mean in XLS.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from plait.dialects import bits
from plait.dialects.bits import width
from plait.dialects.bits.layout import mask
from plait.ir import Op, OpDef

# Takes the op and the text of its operands. Only a literal's text cannot be indexed.
Expression = Callable[..., str]

_MAX_LITERAL_BITS = 4_096  # Icarus Verilog cannot read a token of 16,384 characters.


def number(value: int, count: int) -> str:
    if value >> _MAX_LITERAL_BITS:
        half = count // 2
        return _joined([number(value >> half, count - half), number(value & mask(half), half)])
    return f"{count}'d{value}" if value < 256 else f"{count}'h{value:x}"


def _bits(name: str, whole: int, start: int, count: int = 1) -> str:
    if count == whole:
        return name
    return f"{name}[{start}]" if count == 1 else f"{name}[{start + count - 1}:{start}]"


def _joined(parts: Sequence[str]) -> str:
    return f"{{{', '.join(parts)}}}"


def _repeated(count: int, bit: str) -> str:
    return bit if count == 1 else f"{{{count}{{{bit}}}}}"


def _balanced(symbol: str, terms: Sequence[str]) -> str:
    if len(terms) <= 3:
        return f" {symbol} ".join(terms)
    middle = len(terms) // 2
    return f"({_balanced(symbol, terms[:middle])}) {symbol} ({_balanced(symbol, terms[middle:])})"


def _infix(symbol: str) -> Expression:
    return lambda op, *operands: _balanced(symbol, operands)


def _signed_infix(symbol: str) -> Expression:
    return lambda op, left, right: f"$signed({left}) {symbol} $signed({right})"


def _divide(op: Op, dividend: str, divisor: str) -> str:
    wide = width(op.result)
    symbol = "/" if op.kind in (bits.UDIV, bits.SDIV) else "%"
    result = f"{dividend} {symbol} {divisor}"
    if op.kind in (bits.SDIV, bits.SMOD):  # Else the unsigned arm of `?:` would decide the sign.
        result = f"$unsigned({_signed_infix(symbol)(op, dividend, divisor)})"
    if bits.constant(op.operands[1]):
        return result
    by_zero = number(mask(wide) if op.kind is bits.UDIV else 0, wide)
    if op.kind is bits.SDIV:
        least, most = number(1 << wide - 1, wide), number(mask(wide - 1), wide)
        by_zero = f"({dividend} > {most} ? {least} : {most})"
    return f"{divisor} == {number(0, wide)} ? {by_zero} : {result}"


def _sign_ext(op: Op, value: str) -> str:
    narrow = width(op.operands[0])
    if narrow == 1:
        return _repeated(width(op.result), value)
    return _joined([_repeated(width(op.result) - narrow, _bits(value, narrow, narrow - 1)), value])


def _reverse(op: Op, value: str) -> str:
    return _joined([f"{value}[{position}]" for position in range(width(op.result))])


def _one_hot(op: Op, value: str) -> str:
    wide, winners = width(op.operands[0]), []
    for position in reversed(range(wide)):
        start, count = (0, position) if op["lsb_prio"] else (position + 1, wide - position - 1)
        unrivalled = f" & ~|{_bits(value, wide, start, count)}" if count else ""
        winners.append(_bits(value, wide, position) + unrivalled)
    return _joined([f"~|{value}", *winners])


def _either(condition: str, if_true: str, if_false: str) -> str:
    if if_true == if_false:
        return if_true
    if_true, if_false = (f"({arm})" if " " in arm else arm for arm in (if_true, if_false))
    return f"{condition} ? {if_true} : {if_false}"


def _sel(op: Op, selector: str, *arms: str) -> str:
    wide = width(op.operands[0])

    def tree(cases: Sequence[str]) -> str:
        if len(cases) == 1:
            return cases[0]
        top = (len(cases) - 1).bit_length() - 1
        return _either(_bits(selector, wide, top), tree(cases[1 << top :]), tree(cases[: 1 << top]))

    if len(arms) == 1 << wide:
        return tree(arms)
    return _either(f"{selector} < {number(len(arms) - 1, wide)}", tree(arms[:-1]), arms[-1])


def _priority_sel(op: Op, selector: str, *arms: str) -> str:
    wide = width(op.operands[0])

    def tree(start: int, stop: int) -> str:
        if stop - start == 1:
            return arms[start]
        middle = (start + stop) // 2
        early = _bits(selector, wide, start, middle - start)
        any_early = f"|{early}" if middle - start > 1 else early
        return _either(any_early, tree(start, middle), tree(middle, stop))

    return tree(0, len(arms))


def _one_hot_sel(op: Op, selector: str, *arms: str) -> str:
    masks = [_repeated(width(op.result), _bits(selector, len(arms), i)) for i in range(len(arms))]
    return _balanced("|", [f"({chosen} & {arm})" for chosen, arm in zip(masks, arms, strict=True)])


EXPRESSIONS: dict[OpDef, Expression] = {
    bits.NOT: lambda op, x: f"~{x}",
    bits.AND: _infix("&"),
    bits.OR: _infix("|"),
    bits.XOR: _infix("^"),
    bits.XOR_REDUCE: lambda op, x: f"^{x}",
    bits.NEG: lambda op, x: f"-{x}",
    bits.ADD: _infix("+"),
    bits.SUB: _infix("-"),
    bits.UMUL: _infix("*"),
    bits.SMUL: _signed_infix("*"),
    **dict.fromkeys(bits.DIVISIONS, _divide),
    bits.EQ: _infix("=="),
    bits.ULT: _infix("<"),
    bits.SLT: _signed_infix("<"),
    bits.SHLL: _infix("<<"),
    bits.SHRL: _infix(">>"),
    bits.SHRA: lambda op, x, places: f"$signed({x}) >>> {places}",
    bits.SIGN_EXT: _sign_ext,
    bits.BIT_SLICE: lambda op, x: _bits(x, width(op.operands[0]), op["start"], op["width"]),
    bits.CONCAT: lambda op, *parts: _joined(parts),
    bits.REVERSE: _reverse,
    bits.ONE_HOT: _one_hot,
    bits.SEL: _sel,
    bits.PRIORITY_SEL: _priority_sel,
    bits.ONE_HOT_SEL: _one_hot_sel,
    bits.GATE: _one_hot_sel,
}
