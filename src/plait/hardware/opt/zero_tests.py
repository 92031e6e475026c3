"""Shares the work of tests for zero, or for all ones, on overlapping parts of a word.

Synthesis builds a tree of gates for each test, and two trees share nothing unless their leaves
happen to pair up alike. So the word is cut wherever a test starts or ends, each piece is tested
once, and `common_pairs` joins the answers.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from plait.dialects import bits
from plait.dialects.bits import constant, width
from plait.dialects.bits.layout import mask
from plait.hardware.opt.common_pairs import MAX_PAIRS, fewest_additions, pair_count
from plait.hardware.opt.sweeps import Sweep
from plait.ir import Op, Region, Value

_LEAST_OVERLAP = 4  # In bits, and so in gates saved.


class _Span(NamedTuple):
    """That some bits of a word all equal `fill`."""

    word: Value
    fill: int
    start: int
    stop: int


def share_zero_tests(body: Region) -> Region:
    """Rebuild the tests that overlap from tests of their pieces."""
    tests = {op: spans for op in body.ops if op.kind is bits.EQ and (spans := list(_spans(op)))}
    cuts: dict[tuple[Value, int], set[int]] = defaultdict(set)
    for span in itertools.chain(*tests.values()):
        cuts[span.word, span.fill] |= {span.start, span.stop}
    if sum(len(points) ** 2 for points in cuts.values()) > MAX_PAIRS:
        return body
    pieces, users = defaultdict(list), defaultdict(list)
    for op, spans in tests.items():
        for word, fill, start, stop in spans:
            points = sorted(point for point in cuts[word, fill] if start <= point <= stop)
            for low, high in itertools.pairwise(points):
                pieces[op].append(piece := _Span(word, fill, low, high))
                users[piece].append(op)
    shared = {
        op: pieces[op]
        for op in tests
        if sum(p.stop - p.start for p in pieces[op] if len(users[p]) > 1) >= _LEAST_OVERLAP
    }
    if not shared or pair_count(shared.values()) > MAX_PAIRS:
        return body
    return _Sharer(body, shared).run()


def _spans(test: Op) -> Iterator[_Span]:
    tested, number = test.operands[0], constant(test.operands[1])
    if number not in (0, mask(width(tested))):
        return
    for part in concat.operands if (concat := tested.made_by(bits.CONCAT)) else (tested,):
        slice = part.made_by(bits.BIT_SLICE)
        word, start = (slice.operands[0], slice["start"]) if slice else (part, 0)
        yield _Span(word, -1 if number else 0, start, start + width(part))


class _Sharer(Sweep):
    def __init__(self, body: Region, tests: dict[Op, list[_Span]]) -> None:
        super().__init__(body)
        self.pieces = list(dict.fromkeys(itertools.chain(*tests.values())))
        numbers = {piece: number for number, piece in enumerate(self.pieces)}
        rows = [{numbers[piece] for piece in pieces} for pieces in tests.values()]
        levels = [(piece.stop - piece.start - 1).bit_length() for piece in self.pieces]
        limits = [width(test.operands[0]).bit_length() + 1 for test in tests]
        self.additions = fewest_additions(rows, levels, limits)
        self.results = dict(zip(tests, self.additions.results, strict=True))

    def replace(self, op: Op, operands: tuple[Value, ...]) -> Value | None:
        if op not in self.results:
            return None
        return self.additions.built(self.results[op], self._tested, self.builder, bits.AND)

    def _tested(self, number: int) -> Value:
        b, (word, fill, start, stop) = self.builder, self.pieces[number]
        piece = b.slice(self.mapping[word], start, stop - start)
        return b.apply(bits.EQ, piece, b.like(piece, fill))
