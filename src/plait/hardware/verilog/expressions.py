"""The Verilog expression for each op of a netlist.

Each is assigned to a wire of the op's own width, which settles the width that Verilog computes in.
None gives `x`: division by zero and a selector past the last arm mean what they mean in XLS.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from plait.dialects import bits
from plait.dialects.bits import width
from plait.dialects.bits.layout import mask
from plait.hardware.analysis.costs import wire_count
from plait.hardware.verilog.syntax import any_of, bits_of, either, joined, number, repeated
from plait.ir import Op, OpDef

# Takes the op and the text of its operands. Only a literal's text cannot be indexed.
Expression = Callable[..., str]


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


def _shift(op: Op, value: str, places: str) -> str:
    """A shifter spelled out: first the test for shifting everything out, then the longest step.

    Given one operator, yosys spends a row of gates on each bit of the amount, even on those that
    are too large to matter, and it takes the shortest step first, which needs every bit of a word
    of which few are read. That is up to a third more gates, and three times as many for a slice.
    """
    wide, amount_width = width(op.result), width(op.operands[1])
    symbol = {bits.SHLL: "<<", bits.SHRL: ">>", bits.SHRA: ">>>"}[op.kind]
    steps, amounts = min((wide - 1).bit_length(), amount_width), [places]
    if steps and all(bits.constant(operand) is None for operand in op.operands):
        if steps < amount_width:
            sign = repeated(wide, bits_of(value, wide, wide - 1))
            too_far = f"|{bits_of(places, amount_width, steps, amount_width - steps)}"
            value = f"({either(too_far, sign if op.kind is bits.SHRA else number(0, wide), value)})"
        amounts = [bits_of(places, amount_width, 0, steps)]
        if 2 * wire_count(op.operands[0]) > wide:  # A narrow value is best spread out slowly.
            amounts = [joined([f"{places}[{i}]", number(0, i)]) for i in range(steps - 1, 0, -1)]
            amounts.append(bits_of(places, amount_width, 0))
    return f" {symbol} ".join([f"$signed({value})" if op.kind is bits.SHRA else value, *amounts])


def _sign_ext(op: Op, value: str) -> str:
    narrow = width(op.operands[0])
    if narrow == 1:
        return repeated(width(op.result), value)
    return joined([repeated(width(op.result) - narrow, bits_of(value, narrow, narrow - 1)), value])


def _reverse(op: Op, value: str) -> str:
    return joined([f"{value}[{position}]" for position in range(width(op.result))])


def _one_hot(op: Op, value: str) -> str:
    wide, winners = width(op.operands[0]), []
    for position in reversed(range(wide)):
        start, count = (0, position) if op["lsb_prio"] else (position + 1, wide - position - 1)
        unrivalled = f" & ~|{bits_of(value, wide, start, count)}" if count else ""
        winners.append(bits_of(value, wide, position) + unrivalled)
    return joined([f"~|{value}", *winners])


def _sel(op: Op, selector: str, *arms: str) -> str:
    wide = width(op.operands[0])

    def tree(cases: Sequence[str]) -> str:
        if len(cases) == 1:
            return cases[0]
        top = (len(cases) - 1).bit_length() - 1
        return either(
            bits_of(selector, wide, top), tree(cases[1 << top :]), tree(cases[: 1 << top])
        )

    if len(arms) == 1 << wide:
        return tree(arms)
    return either(f"{selector} < {number(len(arms) - 1, wide)}", tree(arms[:-1]), arms[-1])


def _priority_sel(op: Op, selector: str, *arms: str) -> str:
    """A balanced tree, cut at powers of two, where the halves of a count differ in one bit.

    For a long table of constants, such as a count of leading zeros, each half gives zero unless it
    is chosen, and the halves are ORed. yosys makes that a third shallower than multiplexers.
    """
    wide, zero = width(op.operands[0]), number(0, width(op.result))
    is_table = wide >= 8 and all(bits.constant(arm) is not None for arm in op.operands[1:])

    def tree(start: int, stop: int) -> str:
        if stop - start == 1:
            is_masked = is_table and start < wide
            return (
                either(bits_of(selector, wide, start), arms[start], zero)
                if is_masked
                else arms[start]
            )
        middle = start + (1 << max(min(stop, wide) - start - 1, 1).bit_length() - 1)
        early = bits_of(selector, wide, start, middle - start)
        any_early = f"|{early}" if middle - start > 1 else early
        if is_table:
            return any_of(tree(start, middle), either(any_early, zero, tree(middle, stop)))
        return either(any_early, tree(start, middle), tree(middle, stop))

    return tree(0, len(arms))


def _one_hot_sel(op: Op, selector: str, *arms: str) -> str:
    masks = [repeated(width(op.result), bits_of(selector, len(arms), i)) for i in range(len(arms))]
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
    bits.UDIV: _divide,
    bits.SDIV: _divide,
    bits.UMOD: _divide,
    bits.SMOD: _divide,
    bits.EQ: _infix("=="),
    bits.ULT: _infix("<"),
    bits.SLT: _signed_infix("<"),
    bits.SHLL: _shift,
    bits.SHRL: _shift,
    bits.SHRA: _shift,
    bits.SIGN_EXT: _sign_ext,
    bits.BIT_SLICE: lambda op, x: bits_of(x, width(op.operands[0]), op["start"], op["width"]),
    bits.CONCAT: lambda op, *parts: joined(parts),
    bits.REVERSE: _reverse,
    bits.ONE_HOT: _one_hot,
    bits.SEL: _sel,
    bits.PRIORITY_SEL: _priority_sel,
    bits.ONE_HOT_SEL: _one_hot_sel,
    bits.GATE: _one_hot_sel,
}
