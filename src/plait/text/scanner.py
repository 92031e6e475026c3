"""A cursor over MLIR text. It always rests at the start of a token, and makes no token objects."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import TypeVar

from plait.errors import Location, PlaitError

T = TypeVar("T")

MAX_NESTING = 64

STRING = r'"(?:[^"\\\n]++|\\.)*+"'
SPACE = r"\s*+(?://[^\n]*+\s*+)*+"  # With comments.
_SPACE = re.compile(SPACE, re.ASCII)
_STRING = re.compile(STRING)
_WORD = re.compile(r"[A-Za-z_][\w$.]*+", re.ASCII)
_INTEGER = re.compile(r"-?(?:0x[0-9a-fA-F]{1,32}|\d{1,40})(?!\d)", re.ASCII)
_INTEGER_LIST = re.compile(r"\[(?:-?\d{1,20}(?:, -?\d{1,20})*+)?\]", re.ASCII)
_DIGITS = re.compile(r"-?\d+")
_ESCAPE = re.compile(rb"\\([0-9a-fA-F]{2}|.)")
_ESCAPED = {b"n": b"\n", b"t": b"\t", b'"': b'"', b"\\": b"\\"}
_BRACKET = re.compile(rf'{STRING}|->|>=|[][(){{}}<>"]')
_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}
_ANY_TOKEN = re.compile(r"[%@#!^]?[\w$.]{1,40}|.", re.DOTALL)


class Scanner:
    """`accept` methods consume a token if it is there. The others insist on it."""

    def __init__(self, text: str, filename: str) -> None:
        self.text = text
        self.filename = filename
        self.position = 0  # Where the next token starts.
        self.token_end = 0  # Where the last one ended.
        self.depth = 0
        self.deepest = 0
        self._counted = 0, 1, 0  # A position, its line, and where that line starts.
        self.advance_to(0)

    def advance_to(self, end: int) -> None:
        self.token_end = end
        self.position = _SPACE.match(self.text, end).end()  # type: ignore[union-attr]

    def at_end(self) -> bool:
        return self.position == len(self.text)

    def peek(self, prefix: str | tuple[str, ...]) -> bool:
        return self.text.startswith(prefix, self.position)

    def accept(self, token: str) -> bool:
        """Consume this punctuation or whole keyword."""
        return self.text.startswith(token, self.position) and self._accept_all((token,))

    def expect(self, *tokens: str) -> None:
        if not self._accept_all(tokens):
            missing = next(token for token in tokens if not self.accept(token))
            raise self.expected(f"'{missing}'")

    def _accept_all(self, tokens: tuple[str, ...]) -> bool:
        found = _pattern_of(tokens).match(self.text, self.position)
        if found is None:
            return False
        self.token_end, self.position = found.span(1)
        return True

    def accept_match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self.text, self.position)
        if found:
            self.advance_to(found.end())
        return found

    def match(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        found = pattern.match(self.text, self.position)
        if found is None:
            raise self.expected(what)
        self.advance_to(found.end())
        return found

    def word(self) -> str:
        return self.match(_WORD, "a name")[0]

    def integer(self) -> int:
        digits = self.match(_INTEGER, "an integer")[0]
        return int(digits, 16 if "x" in digits else 10)

    def boolean(self) -> bool:
        if self.accept("true"):
            return True
        if self.accept("false"):
            return False
        raise self.expected("true or false")

    def string(self) -> str:
        """A quoted string. Bytes that are not UTF-8 are kept as surrogates."""
        start = self.position
        body = self.match(_STRING, "a string that ends on its line")[0][1:-1]
        if "\\" not in body:
            return body
        try:
            data = _ESCAPE.sub(lambda m: _ESCAPED.get(m[1]) or bytes([_byte(m[1])]), body.encode())
        except ValueError:
            raise self.error("this string has an unknown escape", start) from None
        return data.decode(errors="surrogateescape")

    def word_or_string(self) -> str:
        return self.string() if self.peek('"') else self.word()

    def symbol(self) -> str:
        """`@name` or `@"name"`."""
        self.expect("@")
        return self.word_or_string()

    def separated(self, item: Callable[[], T]) -> list[T]:
        """One or more items, with commas between them."""
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def bracketed(self, opener: str, item: Callable[[], T]) -> list[T]:
        """Any number of items, with commas between them, inside (), [], {} or <>."""
        closer = _CLOSERS[opener]
        self.descend()
        self.expect(opener)
        items = [] if self.peek(closer) else self.separated(item)
        if not self.accept(closer):
            raise self.expected(f"',' or '{closer}'")
        self.ascend()
        return items

    def integers(self) -> tuple[int, ...]:
        """`[1, 2, 3]`."""
        plain = self.accept_integers()
        return tuple(self.bracketed("[", self.integer)) if plain is None else plain

    def accept_integers(self) -> tuple[int, ...] | None:
        """A list of integers, if it is here and is written as MLIR prints it."""
        found = self.accept_match(_INTEGER_LIST)
        return tuple(map(int, _DIGITS.findall(found[0]))) if found else None

    def balanced(self) -> str:
        """The text from the bracket here to the one that closes it, both included."""
        start, closers = self.position, list[str]()
        for found in _BRACKET.finditer(self.text, start):
            token = found[0]
            if token in _CLOSERS:
                closers.append(_CLOSERS[token])
            elif len(token) == 1 and (not closers or closers.pop() != token):
                raise self.error(f"this '{token}' has no partner", found.start())
            if not closers:
                self.advance_to(found.end())
                return self.text[start : found.end()]
        raise self.error("this bracket is never closed", start)

    def descend(self, levels: int = 1) -> None:
        """Call before reading anything that may hold one of its own kind, and `ascend` after."""
        self.depth += levels
        if self.depth > self.deepest:
            self.deepest = self.depth
            if self.depth > MAX_NESTING:
                raise self.error(f"nesting is deeper than the limit of {MAX_NESTING}")

    def ascend(self, levels: int = 1) -> None:
        self.depth -= levels

    def location(self, position: int | None = None, origin: str = "") -> Location:
        """Where `position` is. Asking in the order of the text takes linear time overall."""
        position = self.position if position is None else position
        counted, line, line_start = self._counted
        if position < counted:
            counted, line, line_start = 0, 1, 0
        if newlines := self.text.count("\n", counted, position):
            line += newlines
            line_start = self.text.rfind("\n", counted, position) + 1
        self._counted = position, line, line_start
        return Location(self.filename, line, position - line_start + 1, origin)

    def error(self, message: str, position: int | None = None) -> PlaitError:
        return PlaitError(message, self.location(position))

    def expected(self, what: str) -> PlaitError:
        found = _ANY_TOKEN.match(self.text, self.position)
        if found is None:
            return self.error(f"expected {what}, but the text ends here", self.token_end)
        return self.error(f"expected {what}, but found {found[0]!r}")


@functools.cache
def _pattern_of(tokens: tuple[str, ...]) -> re.Pattern[str]:
    """Matches the tokens. Its group is the space after the last."""
    patterns = [re.escape(token) + r"(?![\w.])" * token[-1].isalpha() for token in tokens]
    return re.compile(f"{SPACE.join(patterns)}({SPACE})", re.ASCII)


def _byte(digits: bytes) -> int:
    (value,) = bytes.fromhex(digits.decode())
    return value
