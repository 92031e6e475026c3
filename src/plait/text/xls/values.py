"""Types and values as XLS writes them, such as `(bits[8]:0x2a, [bits[1]:0, bits[1]:1])`."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from plait.dialects.bits.layout import bit_count, join, mask, members, signed, split, type_text
from plait.errors import PlaitError
from plait.ir import TOKEN, ArrayType, BitsType, Op, TupleType, Type
from plait.text.scanner import MAX_NESTING, Scanner

MAX_BITS = 1 << 20
MAX_ELEMENTS = 1 << 17

_NUMBER = re.compile(r"-?\d\w*|true\b|false\b", re.ASCII)
_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{(?::(#?)(0?)([duxb]))?\}")


def read_type(scanner: Scanner) -> Type:
    start = scanner.position
    type: Type
    if scanner.peek("("):
        type = TupleType(tuple(scanner.bracketed("(", lambda: read_type(scanner))))
    elif scanner.accept("token"):
        type = TOKEN
    elif scanner.accept("bits"):
        type = BitsType(_read_extent(scanner, least=0))
    else:
        raise scanner.expected("a type")
    while scanner.peek("[") and _depth(type) <= MAX_NESTING:
        type = ArrayType(type, _read_extent(scanner, least=1))
    if _depth(type) > MAX_NESTING:
        raise scanner.error(f"nesting is deeper than the limit of {MAX_NESTING}", start)
    if bit_count(type) > MAX_BITS or _element_count(type) > MAX_ELEMENTS:
        limits = f"{MAX_BITS:,} bits or {MAX_ELEMENTS:,} elements"
        raise scanner.error(f"this type is past the limit of {limits}", start)
    return type


def _read_extent(scanner: Scanner, least: int) -> int:
    scanner.expect("[")
    start, extent = scanner.position, scanner.integer()
    if extent < least:
        raise scanner.error(f"this size must be at least {least}", start)
    scanner.expect("]")
    return extent


def _depth(type: Type) -> int:
    inner = (type.element,) if isinstance(type, ArrayType) else members(type)
    return 1 + max(map(_depth, inner), default=0)


def _element_count(type: Type) -> int:
    if isinstance(type, ArrayType):
        return type.length * _element_count(type.element)
    return max(1, sum(map(_element_count, members(type))))


def read_value(scanner: Scanner, type: Type) -> int:
    """A value of a known type. Numbers may be bare, or carry their type."""
    if isinstance(type, BitsType):
        return _read_number(scanner, type)
    if type == TOKEN:
        scanner.expect("token")
        return 0
    opener, closer = "[]" if isinstance(type, ArrayType) else "()"
    elements = []
    scanner.expect(opener)
    for index, member in enumerate(members(type)):
        if index and not scanner.accept(","):
            raise scanner.expected(f"element {index} of {type_text(type)}")
        elements.append(read_value(scanner, member))
    if not scanner.accept(closer):
        raise scanner.expected(f"the '{closer}' that ends {type_text(type)}")
    return join(elements, type)


def _read_number(scanner: Scanner, type: BitsType) -> int:
    start = scanner.position
    if scanner.peek("bits"):
        if (written := read_type(scanner)) != type:
            raise scanner.error(f"expected {type}, but found {type_text(written)}", start)
        scanner.expect(":")
    digits = scanner.match(_NUMBER, f"a value of type {type}")[0].replace("_", "")
    try:
        number = int(digits == "true") if digits.isalpha() else int(digits, 0)
    except ValueError:
        raise scanner.error(f"cannot read {digits[:40]!r} as a number", start) from None
    if not -(1 << type.width >> 1) <= number <= mask(type.width):
        raise scanner.error(f"{digits[:40]} does not fit in {type}", start)
    return number & mask(type.width)


def parse_value(text: str, type: Type) -> int:
    scanner = Scanner(text, "")
    try:
        number = read_value(scanner, type)
        if not scanner.at_end():
            raise scanner.expected("the end of the value")
    except PlaitError as error:
        raise PlaitError(error.message) from None
    return number


def value_text(number: int, type: Type) -> str:
    return _written(number, type, lambda n, width: f"bits[{width}]:{n:#x}")


def literal_text(number: int, type: Type) -> str:
    """A value without its types, as a `literal` holds it."""
    return _written(number, type, lambda n, _: _digits(n))


def _digits(number: int) -> str:
    return str(number) if number.bit_length() <= 64 else hex(number)


def _written(number: int, type: Type, write_bits: Callable[[int, int], str]) -> str:
    if isinstance(type, BitsType):
        return write_bits(number, type.width)
    if type == TOKEN:
        return "token"
    elements = zip(split(number, type), members(type), strict=True)
    inside = ", ".join([_written(element, member, write_bits) for element, member in elements])
    return f"[{inside}]" if isinstance(type, ArrayType) else f"({inside})"


def placeholder_count(template: str) -> int:
    return sum(found[0] not in ("{{", "}}") for found in _PLACEHOLDER.finditer(template))


def format_trace(op: Op, data: Sequence[int]) -> str:
    """The message of a `trace`."""
    pending = iter(zip(data, op.operands[2:], strict=True))

    def fill(found: re.Match[str]) -> str:
        if found[0] in ("{{", "}}"):
            return found[0][0]
        number, operand = next(pending)
        return _written(number, operand.type, lambda n, width: _styled(n, width, *found.groups()))

    return _PLACEHOLDER.sub(fill, op["format"])


def _styled(number: int, width: int, prefixed: str, padded: str, style: str) -> str:
    if style not in ("x", "b"):
        return _digits(signed(number, width) if style == "d" else number)
    places = 0 if not padded else width if style == "b" else -(-width // 4)
    return f"{prefixed and '0' + style}{number:0{places}{style}}"
