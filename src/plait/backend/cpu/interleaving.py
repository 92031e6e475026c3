"""Converts between records in memory, such as pixels, and a vector for each of their fields.

Records of a few fields are read as whole vectors and shuffled apart. Longer ones are read one by
one and transposed. No byte past the last field that is asked for is ever touched.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from plait.backend.codegen.llvm import Val, bits_of

# Each field is picked from that many vectors, so shuffles grow as its square.
MOST_SHUFFLED_FIELDS = 4
MOST_FIELDS = 16  # Of a record that is transposed: the side of the largest square of floats.
_LARGEST_UNROLLED_SQUARE = 8  # In lanes. The shuffles of a larger one take long to compile.


def read_fields(
    pointer: Val, scalar: str, lanes: int, step: int, fields: Sequence[int], mask: Val | None
) -> list[Val]:
    """A vector for each of the `fields`, which ascend from 0. Lane n's record is at `n * step`."""
    span = fields[-1] + 1
    if step == 1:
        return [pointer.code.load(pointer, scalar, lanes, mask)]
    if step > MOST_SHUFFLED_FIELDS and scalar in ("i8", "i16") and step % 2 == span % 2 == 0:
        bits, wanted = bits_of(scalar), range(span // 2)  # Wider lanes are cheaper to shuffle.
        pairs = read_fields(pointer, f"i{2 * bits}", lanes, step // 2, wanted, mask)
        return [(pairs[field // 2] >> field % 2 * bits).resize(bits) for field in fields]
    if step > MOST_SHUFFLED_FIELDS:
        assert mask is None
        columns = _read_transposed(pointer, scalar, lanes, step, span)
        return [columns[field] for field in fields]
    records = _Records(pointer, scalar, lanes, step, span, mask)
    bits = bits_of(scalar)
    if scalar in ("i8", "i16") and step != 3:  # Shifts are cheaper than shuffles of narrow lanes.
        words = records.elements(range(lanes * step)).reinterpret(f"i{step * bits}")
        return [(words >> field * bits).resize(bits) for field in fields]
    return [records.elements(range(field, lanes * step, step)) for field in fields]


def read_pixels(pointer: Val, lanes: int, fields: Sequence[int]) -> list[Val]:
    """As `read_fields`, for 8 or more records of three bytes that will be widened to 32 bits.

    AVX2 shuffles bytes only within 16, so each load takes four records and pads them to words.
    """
    code, last = pointer.code, fields[-1]
    starts = [min(12 * n, 3 * (lanes - 1) + last - 15) for n in range(lanes // 4)]
    parts = [code.load(code.offset(pointer, start), "i8", 16) for start in starts]
    places = [(lane // 4, 3 * lane + min(n, last)) for lane in range(lanes) for n in range(4)]
    words = _picked(parts, [16 * n + place - starts[n] for n, place in places]).reinterpret("i32")
    return [(words >> field * 8).resize(8) for field in fields]


def write_fields(pointer: Val, values: Sequence[Val], mask: Val | None) -> None:
    """Write whole records: lane n of `values[field]` goes to `n * len(values) + field`."""
    code, lanes, step = pointer.code, values[0].lanes, len(values)
    if step > MOST_SHUFFLED_FIELDS:
        assert mask is None
        _write_transposed(pointer, values)
        return
    picks = [field * lanes + lane for lane in range(lanes) for field in range(step)]
    code.store(_picked(values, picks), pointer, _spread(mask, step, step))


class _Records:
    """The memory of short records, in registers."""

    def __init__(
        self, pointer: Val, scalar: str, lanes: int, step: int, span: int, mask: Val | None
    ) -> None:
        code = pointer.code
        self._last = (lanes - 1) * step + span - 1
        is_one_load = span == step or mask is not None
        size = lanes * step if is_one_load else lanes
        # The last of several vectors is moved back, so as to end at the last field.
        final = 0 if is_one_load else self._last + 1 - lanes
        self._starts = [min(start, final) for start in range(0, lanes * step, size)]
        mask = _spread(mask, step, span)
        self._parts = [
            code.load(code.offset(pointer, start, scalar), scalar, size, mask)
            for start in self._starts
        ]

    def elements(self, places: Iterable[int]) -> Val:
        size = self._parts[0].lanes
        places = [min(place, self._last) for place in places]
        return _picked(
            self._parts, [p // size * size + p - self._starts[p // size] for p in places]
        )


def _spread(mask: Val | None, step: int, span: int) -> Val | None:
    """A mask of records, as a mask of their first `span` fields."""
    if mask is None:
        return None
    lanes = mask.lanes
    picks = [lane if field < span else lanes for lane in range(lanes) for field in range(step)]
    return mask.code.shuffle(mask, picks, mask.like(0))


def _read_transposed(pointer: Val, scalar: str, lanes: int, step: int, span: int) -> list[Val]:
    """A vector for each field of long records, which are loaded one by one and transposed."""
    code, size = pointer.code, _power_of_two_from(max(2, span))

    def record(lane: int) -> Val:
        start = code.offset(pointer, lane * step, scalar)
        if lane * step + size <= (lanes - 1) * step + span:
            return code.load(start, scalar, size)
        return code.shuffle(code.load(start, scalar, span), [min(n, span - 1) for n in range(size)])

    records = [record(lane) for lane in range(lanes)]
    return _transposed([_picked(records[n::size], range(lanes)) for n in range(size)])


def _write_transposed(pointer: Val, values: Sequence[Val]) -> None:
    """Write long records, by transposing squares of their fields.

    Each store but the last record's may run on into the next record, which then covers that.
    """
    code, lanes, step = pointer.code, values[0].lanes, len(values)
    squares = {}
    for first in range(0, step, lanes):
        fields = values[first : first + lanes]
        size = _power_of_two_from(len(fields))
        squares[first] = _transposed([*fields, *fields][:size])
    for lane in range(lanes):
        for first, square in squares.items():
            size, start = len(square), lane * step + first
            taken = range(lane - lane % size, lanes)[: min(size, lanes * step - start)]
            record = code.shuffle(square[lane % size], taken)
            code.store(record, code.offset(pointer, start, record.scalar))


def _power_of_two_from(number: int) -> int:
    return 1 << (number - 1).bit_length()


def _picked(parts: Sequence[Val], picks: Sequence[int]) -> Val:
    """Lanes picked from the concatenation of equal vectors."""
    code, parts = parts[0].code, list(parts)
    while len(parts) > 2:
        parts += parts[-1:] * (len(parts) % 2)
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [code.shuffle(a, range(2 * a.lanes), b) for a, b in pairs]
    return code.shuffle(parts[0], picks, parts[1] if len(parts) > 1 else None)


def transposed_square(rows: Sequence[Val]) -> list[Val]:
    """As `_transposed`, for a whole square. A large one's rounds are a loop, to compile sooner."""
    code, size = rows[0].code, len(rows)
    if size <= _LARGEST_UNROLLED_SQUARE:
        return _transposed(rows)
    zipped = [place for lane in range(size) for place in (lane, size + lane)]

    def zip_halves(_: Val, *rows: Val) -> list[Val]:
        pairs = zip(rows[: size // 2], rows[size // 2 :], strict=True)
        return [code.shuffle(a, zipped[n : n + size], b) for a, b in pairs for n in (0, size)]

    return code.loop(0, size.bit_length() - 1, 1, zip_halves, rows)


def _transposed(rows: Sequence[Val]) -> list[Val]:
    """Transpose the squares that lie side by side in the vectors, by swapping smaller blocks."""
    code, lanes, rows = rows[0].code, rows[0].lanes, list(rows)
    block = len(rows) // 2
    while block:
        upper = [lanes + lane - block if lane & block else lane for lane in range(lanes)]
        lower = [lanes + lane if lane & block else lane + block for lane in range(lanes)]
        for n in [n for n in range(len(rows)) if not n & block]:
            a, b = rows[n], rows[n + block]
            rows[n], rows[n + block] = code.shuffle(a, upper, b), code.shuffle(a, lower, b)
        block //= 2
    return rows
