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

_CHUNK = 16  # Bytes of text that the kernels handle at once.
_LEAF = re.compile(r"(bits\[\d+\]:)0x0")
_KERNEL = ctypes.PYFUNCTYPE(
    ctypes.c_int64, ctypes.py_object, *[ctypes.c_void_p] * 4, *[ctypes.c_int64] * 5
)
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
        # In bytes: enough for binary digits with a separator after each.
        self._longest = len(template) + 2 * (len(self._leaves) + bit_count(type))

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
        strings, row = texts if isinstance(texts, list) else list(texts), 0
        while (row := self._call(_reader(), strings, address, row, count := len(texts))) < count:
            if not isinstance(strings[row], str):
                raise TypeError(f"value {row} is not a string")
            try:
                self.store(parse_value(strings[row], self.type), address + row * self.size)
            except PlaitError as error:
                raise PlaitValueError(f"value {row}: {error.message}") from None
            row += 1

    def append_texts(self, addresses: range, texts: list[str]) -> None:
        """Add the values in the records that fill these addresses, as `value_text` writes them."""
        self._call(_writer(), texts, addresses.start, 0, len(addresses) // self.size)

    def _call(self, kernel: MachineCode, texts: list[str], address: int, *rows: int) -> int:
        buffer = ctypes.create_string_buffer(self._longest + _CHUNK)
        pointers = buffer, self._template, self._table.ctypes.data, address
        numbers = self._longest, len(self._leaves), self.size, *rows
        return int(_KERNEL(kernel.address)(texts, *pointers, *numbers))


class _Kernel:
    """Converts the rows from `first` up to `stop`, and gives the first that it has not done.

    `texts` is a Python list. Each text passes through `buffer`, which has a chunk to spare after
    its `room`. The GIL is held, since going to and from `str` directly takes half the time of
    `join` and `split`.
    """

    def __init__(self, name: str) -> None:
        self.code = code = Code(name)
        pointers, numbers = map(code.parameter, ["ptr"] * 5), map(code.parameter, ["i64"] * 5)
        self.texts, self.buffer, self.template, self.table, self.records = pointers
        self.room, self.leaves, self.size, self.first, self.stop = numbers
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

    def used(self, at: Val) -> Val:
        """How far a place is into the buffer."""
        return at.cast("ptrtoint", "i64") - self.buffer.cast("ptrtoint", "i64")

    def each_row(self, convert: Callable[[Val], Val]) -> MachineCode:
        """The whole kernel, given what converts one row and says whether it could."""
        code = self.code

        def row(index: Val, _: Val) -> list[Val]:
            ok = convert(index)
            return [index + ok.resize(64), ok]

        done, _ = code.repeat([self.first, self.yes], lambda i, ok: ok & (i < self.stop), row)
        return load(code.finish(done), code.name, optimise=True)

    def unless_null(self, pointer: Val, use: Callable[[], Val]) -> Val:
        is_null = pointer.cast("ptrtoint", "i64").eq(0)
        return self.code.either(is_null, lambda: [~self.yes], lambda: [use()])[0]


class _Reader(_Kernel):
    """Each step takes a place in the text, and gives the next and whether all is well so far.

    No step passes a zero that it did not expect, so none leaves its own value's text.
    """

    def row(self, index: Val) -> Val:
        code, length = self.code, self.code.stack(8)
        item = code.call("PyList_GetItem", [self.texts, index], "ptr")

        def from_string() -> Val:
            text = code.call("PyUnicode_AsUTF8AndSize", [item, length], "ptr")
            return self.unless_null(text, lambda: self.value(index, text, code.load(length, "i64")))

        ok = self.unless_null(item, from_string)
        with code.when(~ok):  # Python looks at this row again, and says what is wrong.
            code.call("PyErr_Clear", [], "void")
        return ok

    def value(self, row: Val, text: Val, length: Val) -> Val:
        code = self.code

        def leaf(number: Val, at: Val, _: Val) -> list[Val]:
            return [number + 1, *self.leaf(row, number, at)]

        fits = length < self.room
        with code.when(fits):  # A chunk that was read in place could pass the end of a page.
            code.call("memcpy", [self.buffer, text, length + 1], "ptr")
        first = [self.zero, self.buffer, fits]
        _, at, ok = code.repeat(first, lambda n, _, ok: ok & (n < self.leaves), leaf)
        at, ok = self.then(at, ok, lambda at: self.punctuation(self.leaves, at))
        return ok & self.used(at).eq(length + 1)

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

    def row(self, index: Val) -> Val:
        """If memory runs out, Python's error is left for ctypes to raise."""
        code = self.code

        def leaf(number: Val, at: Val) -> list[Val]:
            at = self.fixed(number, self.field(number, "radix") + len("0x"), at)
            return [self.number(index, number, at)]

        (at,) = code.loop(0, self.leaves, 1, leaf, [self.buffer])
        length = self.used(self.fixed(self.leaves, self.field(self.leaves, "type"), at)) - 1
        null = self.zero.cast("inttoptr", "ptr")
        text = code.call("PyUnicode_DecodeASCII", [self.buffer, length, null], "ptr")

        def append() -> Val:
            status = code.call("PyList_Append", [self.texts, text], "i32")
            code.call("Py_DecRef", [text], "void")
            return status.eq(0)

        return self.unless_null(text, append)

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
    reader = _Reader("read_values")
    return reader.each_row(reader.row)


@functools.cache
def _writer() -> MachineCode:
    writer = _Writer("write_values")
    return writer.each_row(writer.row)
