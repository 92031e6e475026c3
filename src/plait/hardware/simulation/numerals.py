"""Turns many values' texts into records and back, in native code.

An activation takes nanoseconds, and Python microseconds to read or write a value. So two kernels do
that for every type, each guided by a table with a row for each leaf. The reader takes only the
usual spellings. It hands any other to `text.xls`, which also says what is wrong with a bad one.
"""

from __future__ import annotations

import ctypes
import functools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from plait.backend.codegen.llvm import Code, Val
from plait.dialects.bits.columns import cells, columns
from plait.dialects.bits.layout import bit_count, mask
from plait.errors import PlaitError, PlaitValueError
from plait.hardware.codegen.memory import column_offsets
from plait.hardware.simulation.kernels import record_size
from plait.ir import Type
from plait.runtime.machine_code import MachineCode, load
from plait.text.xls import parse_value, value_text

_TEXT_BYTES = 1 << 18  # Converted at a time, which then stay in the processor's cache.
_CHUNK = 16  # Bytes of text that the kernels handle at once.
_LEAF = re.compile(r"(bits\[\d+\]:)0x0")
_KERNEL = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 4, *[ctypes.c_int64] * 3)
_DIGITS = [int(c, 16) if c in "0123456789abcdefABCDEF" else 255 for c in map(chr, range(256))]


class _Leaf(NamedTuple):
    """A row of the table. The first three are places in the template, such as `, bits[8]:0x`."""

    punctuation: int
    type: int
    radix: int
    width: int
    offset: int  # Of its lowest byte, in a record.
    bit: int  # Its lowest, in the value as one integer.
    top_word: int  # The index of its highest 64-bit word, and a mask of its bits in that.
    top_mask: int


class Records:
    """Reads and writes the records that hold values of one type."""

    def __init__(self, type: Type) -> None:
        self.type, self.size = type, record_size(type)
        *texts, _ = _LEAF.split(value_text(0, type))
        layout, starts = columns(type), column_offsets(type)
        self._leaves: list[_Leaf] = []
        at = 0
        for punctuation, name, cell in zip(texts[::2], texts[1::2], cells(type), strict=True):
            column, places = layout[cell.column], (at, at := at + len(punctuation), at + len(name))
            offset = starts[cell.column] + cell.element * column.element_bytes
            top = max(column.width - 1, 0) // 64
            top_mask = mask(column.width - 64 * top)
            self._leaves.append(_Leaf(*places, column.width, offset, cell.bit, top, top_mask))
            at += len(name) + len("0x")
        template = _LEAF.sub(r"\g<1>0x", value_text(0, type)) + "\0"
        self._template = template.encode() + bytes(_CHUNK)
        self._table = np.array([*self._leaves, _Leaf(at, len(template), *[0] * 6)], np.uint64)
        self._longest = len(template) + len(self._leaves) + bit_count(type) // 4

    def store(self, number: int, address: int) -> None:
        """Write one value over a record."""
        digits, record = (
            number.to_bytes(bit_count(self.type) // 8 + 1, "little"),
            bytearray(self.size),
        )
        for _, _, _, width, offset, bit, _, _ in self._leaves:
            count = -(-width // 8)
            around = int.from_bytes(digits[bit // 8 : bit // 8 + count + 1], "little")
            leaf = around >> bit % 8 & mask(width)
            record[offset : offset + count] = leaf.to_bytes(count, "little")
        ctypes.memmove(address, bytes(record), self.size)

    def load(self, address: int) -> int:
        record = ctypes.string_at(address, self.size)
        return sum(
            int.from_bytes(record[offset : offset + -(-width // 8)], "little") << bit
            for _, _, _, width, offset, bit, _, _ in self._leaves
        )

    def parse(self, texts: Sequence[str], address: int) -> None:
        """Write the values over records of zeros. Raises `TypeError` unless all are strings."""
        step = max(_TEXT_BYTES // self._longest, 1)
        for first in range(0, len(texts), step):
            self._parse_some(texts[first : first + step], address + first * self.size, first)

    def _parse_some(self, texts: Sequence[str], address: int, first: int) -> None:
        text = _joined(texts)
        if len(text) - np.count_nonzero(np.frombuffer(text, np.uint8)) > len(texts):
            text = _joined(
                [value.replace("\0", "?") for value in texts]
            )  # Or it would count twice.
        cursor, row = ctypes.c_char_p(text), 0
        position = ctypes.c_int64.from_buffer(cursor)
        while row < len(texts):
            row += self._call(_reader(), position, address + row * self.size, len(texts) - row)
            if row < len(texts):
                try:
                    self.store(parse_value(texts[row], self.type), address + row * self.size)
                except PlaitError as error:
                    raise PlaitValueError(f"value {first + row}: {error.message}") from None
                position.value += len(texts[row]) + 1
                row += 1

    def texts(self, addresses: range) -> list[str]:
        """The values in the records that fill these addresses, as `value_text` writes them."""
        records, texts = addresses[:: self.size], list[str]()
        step = min(max(_TEXT_BYTES // self._longest, 1), len(records) or 1)
        buffer = np.empty(step * self._longest + _CHUNK, np.uint8)
        for first in range(0, len(records), step):
            position = ctypes.c_int64(buffer.ctypes.data)
            self._call(_writer(), position, records[first], min(step, len(records) - first))
            texts += str(buffer.data[: position.value - buffer.ctypes.data - 1], "ascii").split(
                "\0"
            )
        return texts

    def _call(self, kernel: MachineCode, position: ctypes.c_int64, address: int, rows: int) -> int:
        table = self._table.ctypes.data
        arguments = ctypes.addressof(position), self._template, table, address
        return int(_KERNEL(kernel.address)(*arguments, len(self._leaves), self.size, rows))


def _joined(texts: Sequence[str]) -> bytes:
    """The texts, each ended by a zero, and then as much as the reader may look ahead."""
    return "\0".join(texts).encode("ascii", "replace") + b"\0".ljust(1 + _CHUNK)


class _Kernel:
    """`i64 (ptr position, ptr template, ptr table, ptr records, i64 leaves, i64 size, i64 rows)`.

    It gives the number of rows done, and moves `position`, an address in the text, past them.
    """

    def __init__(self, name: str) -> None:
        self.code = code = Code(name)
        self.position, self.template, self.table, self.records = map(code.parameter, ["ptr"] * 4)
        self.leaves, self.size, self.rows = map(code.parameter, ["i64"] * 3)
        self.zero, self.yes = code.constant(0, "i64"), code.constant(1, "i1")

    def field(self, leaf: Val, name: str) -> Val:
        index = leaf * len(_Leaf._fields) + _Leaf._fields.index(name)
        return self.code.load(self.code.offset(self.table, index, "i64"), "i64")

    def word(self, row: Val, leaf: Val, index: Val) -> Val:
        """The address of one of a leaf's 64-bit words."""
        return self.code.offset(
            self.records, row * self.size + self.field(leaf, "offset") + index * 8
        )

    def top_word(self, leaf: Val) -> tuple[Val, Val]:
        return self.field(leaf, "top_word"), self.field(leaf, "top_mask")

    def byte(self, at: Val, ahead: Val | int = 0) -> Val:
        return self.code.load(self.code.offset(at, ahead), "i8").resize(64)

    def loaded(self, rows_done: Val, at: Val) -> MachineCode:
        self.code.store(at, self.position)
        return load(self.code.finish(rows_done), self.code.name, optimise=True)


class _Reader(_Kernel):
    """Each step takes a place in the text, and gives the next and whether all is well so far.

    No step passes a zero that it did not expect, so none leaves its own value's text.
    """

    def kernel(self) -> MachineCode:
        code = self.code

        def row(index: Val, start: Val, _: Val) -> list[Val]:
            def leaf(number: Val, at: Val, _: Val) -> list[Val]:
                return [number + 1, *self.leaf(index, number, at)]

            first = [self.zero, start, self.yes]
            _, at, ok = code.repeat(first, lambda n, _, ok: ok & (n < self.leaves), leaf)
            at, ok = self.then(at, ok, lambda at: self.punctuation(self.leaves, at))
            return [index + ok.resize(64), code.select(ok, at, start), ok]

        first = [self.zero, code.load(self.position, "ptr"), self.yes]
        done, at, _ = code.repeat(first, lambda index, _, ok: ok & (index < self.rows), row)
        return self.loaded(done, at)

    def then(self, at: Val, ok: Val, step: Callable[[Val], list[Val]]) -> list[Val]:
        return self.code.either(ok, lambda: step(at), lambda: [at, ok])

    def leaf(self, row: Val, leaf: Val, at: Val) -> list[Val]:
        """A leaf as `value_text` writes it takes no loop, if it has under 16 digits."""
        code, start = self.code, self.field(leaf, "punctuation")
        length = self.field(leaf, "radix") + len("0x") - start
        expected = code.load(code.offset(self.template, start), "i8", _CHUNK)

        def in_any_form() -> list[Val]:
            return self.unusual_leaf(row, leaf, at)

        def in_hexadecimal() -> list[Val]:
            count, word = self.hexadecimal(code.offset(at, length))
            end, (top, allowed) = code.offset(at, length + count), self.top_word(leaf)
            is_whole = (count > 0) & (count < _CHUNK) & self.byte(end).ne(ord("_"))
            fits = (top > 0) | (word & ~allowed).eq(0)
            return code.either(
                is_whole & fits, lambda: self.stored(row, leaf, word, end), in_any_form
            )

        is_usual = self.leading(code.load(at, "i8", _CHUNK).eq(expected)) >= length
        return code.either(is_usual, in_hexadecimal, in_any_form)

    def leading(self, flags: Val) -> Val:
        """How many of a chunk's flags are set before the first that is not."""
        unset = ~flags.reinterpret(f"i{_CHUNK}").resize(64)
        return self.code.intrinsic("cttz", unset, flags=[False])

    def hexadecimal(self, at: Val) -> tuple[Val, Val]:
        """How many digits start the chunk here, and their value."""
        code, text = self.code, self.code.load(at, "i8", _CHUNK)
        decimal, letter = text - ord("0"), (text | 0x20) - ord("a")
        is_decimal = code.compare("ult", decimal, 10)
        count = self.leading(is_decimal | code.compare("ult", letter, 6))
        pairs = (code.select(is_decimal, decimal, letter + 10) & 15).reinterpret("i16")
        word = code.intrinsic("bswap", (pairs << 4 | pairs >> 8).resize(8).reinterpret("i64"))
        return count, word >> (64 - 4 * count & 63)

    def stored(self, row: Val, leaf: Val, low: Val, at: Val) -> list[Val]:
        """Write a leaf's lowest word, which a narrow leaf shares with those after it."""
        address = self.word(row, leaf, self.zero)
        self.code.store(self.code.load(address, "i64") | low, address)
        return [at, self.yes]

    def unusual_leaf(self, row: Val, leaf: Val, at: Val) -> list[Val]:
        def any_type(at: Val) -> list[Val]:
            name = self.field(leaf, "type"), self.field(leaf, "radix")
            is_typed = self.byte(at).eq(ord("b"))
            return self.code.either(is_typed, lambda: self.fixed(*name, at), lambda: [at, self.yes])

        at, ok = self.punctuation(leaf, at)
        at, ok = self.then(at, ok, any_type)
        return self.then(at, ok, lambda at: self.number(row, leaf, at))

    def punctuation(self, leaf: Val, at: Val) -> list[Val]:
        return self.fixed(self.field(leaf, "punctuation"), self.field(leaf, "type"), at)

    def fixed(self, start: Val, stop: Val, at: Val) -> list[Val]:
        """Match a part of the template. The text may leave out its spaces."""
        code = self.code

        def character(index: Val, at: Val, _: Val) -> list[Val]:
            expected = self.byte(self.template, index)
            is_there = self.byte(at).eq(expected)
            ok = is_there | expected.eq(ord(" "))
            return [index + 1, code.offset(at, is_there.resize(64)), ok]

        first = [start, at, self.yes]
        return code.repeat(first, lambda index, _, ok: ok & (index < stop), character)[1:]

    def number(self, row: Val, leaf: Val, at: Val) -> list[Val]:
        """Decimal, `0x` or `0b` digits. The lowest word is in a register, and the rest in place."""
        code, (top, allowed) = self.code, self.top_word(leaf)
        is_zero = self.byte(at).eq(ord("0"))
        mark = self.byte(at, is_zero.resize(64))
        is_hex, is_binary = is_zero & mark.eq(ord("x")), is_zero & mark.eq(ord("b"))
        radix = code.select(
            is_hex, self.zero.like(16), code.select(is_binary, self.zero.like(2), 10)
        )
        is_padded = is_zero & ((self.digit(mark) < 10) | mark.eq(ord("_")))  # `010` may be octal.
        at = code.offset(at, (is_hex | is_binary).resize(64) * 2)

        def times_radix(word: Val, carry: Val) -> list[Val]:
            wide = word.resize(128) * radix.resize(128) + carry.resize(128)
            return [wide.resize(64), (wide >> 64).resize(64)]

        def upper_word(index: Val, carry: Val) -> list[Val]:
            address = self.word(row, leaf, index)
            word, carry = times_radix(code.load(address, "i64"), carry)
            code.store(word, address)
            return [carry]

        def step(at: Val, low: Val, lost: Val) -> list[Val]:
            low, carry = times_radix(low, self.digit(self.byte(at)))
            (carry,) = code.loop(1, top + 1, 1, upper_word, [carry])
            is_separated = self.byte(at, 1).eq(ord("_"))
            return [code.offset(at, 1 + is_separated.resize(64)), low, lost | carry]

        def is_digit(at: Val, *_: Val) -> Val:
            return self.digit(self.byte(at)) < radix

        end, low, lost = code.repeat([at, self.zero, self.zero], is_digit, step)
        highest = code.select(top.eq(0), low, code.load(self.word(row, leaf, top), "i64"))
        ok = is_digit(at) & ~is_padded & (lost | highest & ~allowed).eq(0)
        return self.then(end, ok, lambda end: self.stored(row, leaf, low, end))

    def digit(self, character: Val) -> Val:
        return self.byte(self.code.table("digits", _DIGITS, "i8"), character)


class _Writer(_Kernel):
    """Each step takes a place in the text, and gives the next."""

    def kernel(self) -> MachineCode:
        code = self.code

        def row(index: Val, at: Val) -> list[Val]:
            def leaf(number: Val, at: Val) -> list[Val]:
                at = self.fixed(number, self.field(number, "radix") + len("0x"), at)
                return [self.number(index, number, at)]

            (at,) = code.loop(0, self.leaves, 1, leaf, [at])
            return [self.fixed(self.leaves, self.field(self.leaves, "type"), at)]

        (end,) = code.loop(0, self.rows, 1, row, [code.load(self.position, "ptr")])
        return self.loaded(self.rows, end)

    def fixed(self, leaf: Val, stop: Val, at: Val) -> Val:
        """Copy the template from a leaf's punctuation to `stop`. What follows hides the excess."""
        code, start = self.code, self.field(leaf, "punctuation")

        def chunk(index: Val) -> None:
            characters = code.load(code.offset(self.template, start + index), "i8", _CHUNK)
            code.store(characters, code.offset(at, index))

        code.loop(0, stop - start, _CHUNK, chunk)
        return code.offset(at, stop - start)

    def number(self, row: Val, leaf: Val, at: Val) -> Val:
        code, (top, allowed) = self.code, self.top_word(leaf)

        def lower(index: Val, _: Val = self.zero) -> list[Val]:
            return [index - 1, code.load(self.word(row, leaf, index - 1), "i64")]

        first = [top, code.load(self.word(row, leaf, top), "i64") & allowed]
        index, word = code.repeat(first, lambda index, word: (index > 0) & word.eq(0), lower)
        zeros = code.intrinsic("ctlz", word | 1, flags=[False]) >> 2
        self.digits(word << zeros * 4, at)

        def whole_word(index: Val, at: Val) -> list[Val]:
            index, word = lower(index)
            self.digits(word, at)
            return [index, code.offset(at, 16)]

        return code.repeat([index, code.offset(at, 16 - zeros)], lambda i, _: i > 0, whole_word)[1]

    def digits(self, word: Val, at: Val) -> None:
        """Write all 16 hexadecimal digits of a word."""
        code, pairs = self.code, word.reinterpret("i8")
        order = [half + 7 - byte for byte in range(8) for half in (0, 8)]
        nibbles = code.shuffle(pairs >> 4, order, pairs & 15)
        code.store(nibbles + code.select(nibbles < 10, nibbles.like(ord("0")), ord("a") - 10), at)


@functools.cache
def _reader() -> MachineCode:
    return _Reader("read_values").kernel()


@functools.cache
def _writer() -> MachineCode:
    return _Writer("write_values").kernel()
