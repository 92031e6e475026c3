"""The native reader and writer of values, against those in Python."""

import random
import re

import numpy as np
import pytest

import plait
from plait.dialects.bits.layout import bit_count
from plait.hardware.simulation.numerals import Records
from plait.text.scanner import Scanner
from plait.text.xls import parse_value, value_text
from plait.text.xls.values import read_type

TYPES = [
    *("bits[0]", "bits[1]", "bits[13]", "bits[60]", "bits[64]", "bits[65]", "bits[200]"),
    *("()", "token", "(bits[8], token, bits[1])", "(bits[3], bits[70], ())[3][2]"),
    "((((((((((((((bits[9]))))))))))))))",
]


def records_of(text):
    return Records(read_type(Scanner(text, "")))


def round_trip(records, texts):
    memory = np.zeros(len(texts) * records.size + 8, np.uint8)
    addresses = range(memory.ctypes.data, memory.ctypes.data + len(texts) * records.size)
    records.parse(texts, addresses.start)
    numbers = list(map(records.load, addresses[:: records.size]))
    written = []
    records.append_texts(addresses, written)
    assert written == [value_text(number, records.type) for number in numbers]
    return numbers


def respelled(rng, text):
    def leaf(found):
        number = int(found[2], 16)
        spelling = rng.choice(["{:#x}", "{:d}", "{:#b}", "{:#_x}", "0x{:020X}", "{:_d}"])
        return rng.choice([found[1], found[1], ""]) + spelling.format(number)

    return re.sub(r"(bits\[\d+\]:)(0x\w+)", leaf, text).replace(" ", rng.choice(["", " ", "  "]))


@pytest.mark.parametrize("type", TYPES)
def test_every_spelling_of_a_value_is_read(type):
    rng, records = random.Random(0), records_of(type)
    count = bit_count(records.type)
    numbers = [rng.getrandbits(rng.choice([count, rng.randint(0, count)])) for _ in range(60)]
    numbers += [0, (1 << count) - 1]
    texts = [value_text(number, records.type) for number in numbers]
    assert round_trip(records, texts) == numbers
    assert round_trip(records, [respelled(rng, text) for text in texts]) == numbers


@pytest.mark.parametrize("type", TYPES)
def test_a_damaged_value_is_read_or_refused_just_as_in_python(type):
    rng, records = random.Random(1), records_of(type)
    good = value_text(0, records.type)
    for _ in range(300):
        text = value_text(rng.getrandbits(bit_count(records.type)), records.type)
        text = respelled(rng, text) if rng.random() < 0.5 else text
        at = rng.randint(0, len(text))
        text = text[:at] + rng.choice(["", *"019fFgxb_-,)] \0\né"]) + text[at + rng.randrange(2) :]
        try:
            expected = parse_value(text, records.type)
        except plait.PlaitError:
            with pytest.raises(plait.PlaitError, match="value 1: "):
                round_trip(records, [good, text, good])
        else:
            assert round_trip(records, [good, text, good]) == [0, expected, 0], text


@pytest.mark.parametrize("text", ["1\0", "\ud800", "1" * 999])
def test_a_string_that_c_would_misread_is_refused(text):
    with pytest.raises(plait.PlaitError, match="value 1: "):
        round_trip(records_of("bits[8]"), ("1", text))


def test_a_bad_value_is_named_by_its_position():
    records, numbers = records_of("bits[16]"), list(range(40_000))
    assert round_trip(records, list(map(str, numbers))) == numbers
    with pytest.raises(plait.PlaitError, match="value 40000: 65536 does not fit"):
        round_trip(records, [*map(str, numbers), "65536"])
