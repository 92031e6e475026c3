"""Brings one factor of a matrix product into shared memory, a step of the sum at a time."""

from __future__ import annotations

from collections.abc import Sequence

from plait.backend.codegen.llvm import Val
from plait.backend.cuda.matrix.parts import PART_BYTES, PARTS, split
from plait.backend.cuda.scope import ThreadScope
from plait.backend.cuda.teams import chosen, clamped
from plait.backend.cuda.unit import THREADS, WIDEST_ACCESS
from plait.backend.cuda.values import evaluate
from plait.backend.kernel.analysis import slope, varying
from plait.backend.kernel.loops import trips
from plait.backend.kernel.nodes import Load, Loops, Node

DEPTH = 32  # How many terms of the sum a step takes.
RUN = 4  # Elements that a thread fetches side by side.
_BANK_BYTES = 128  # Shared memory serves so many at once, if they all lie in different banks.


class Panel:
    """`width` trips of a factor's own loops from `start` on, by one step of the sum.

    Each thread fetches a few runs into registers, and later puts their parts in shared memory.
    There a part is rows that go along the sum, or across it if the factor lies that way. Long rows
    are cut into strips, and a strip is swizzled as Hopper's tensor cores expect:

        row 0:  a b c d e f g h      The 16-byte pieces of a row trade places,
        row 1:  b a d c f e h g      so that a column of them is spread over all the banks.
        row 2:  c d a b g h e f
    """

    def __init__(
        self, scope: ThreadScope, factor: Node, own: Loops, summed: Loops, start: Val, width: int
    ) -> None:
        self._code = code = scope.code
        self._factor, self._summed = factor, summed
        self.is_across = _run_length(factor, own) > _run_length(factor, summed)
        rows, length = (DEPTH, width) if self.is_across else (width, DEPTH)
        self.row_bytes = min(length * PART_BYTES, _BANK_BYTES)  # Within a strip.
        self.strip_bytes, self.part_bytes = rows * self.row_bytes, width * DEPTH * PART_BYTES
        self.nbytes = PARTS * self.part_bytes

        self._row, run = code.divide(code.thread, length // RUN)
        self._column = run * RUN
        self.runs = range(0, rows, THREADS * RUN // length)  # By how many rows below the first.
        assert self.runs.step % 8 == 0, "the swizzle must be the same for each"
        # What depends on the factor's own loops alone is found once, before the sum.
        self._outer = {
            run: [inner for inner, _ in self._along(scope, own, start, run, self.is_across)]
            for run in self.runs
        }

    def fetch(self, step: Val, run: int) -> list[Val]:
        """One of this thread's runs. Past the end of the sum its elements are zero."""
        is_ragged, zero = trips(self._summed) % DEPTH != 0, self._code.constant(0, "float")
        values: list[Val] = []
        for outer in self._outer[run]:
            for scope, is_real in self._along(
                outer, self._summed, step * DEPTH, run, not self.is_across
            ):
                evaluate(scope, [self._factor])
                found = [scope.value(self._factor, lane) for lane in range(scope.lanes)]
                values += chosen(is_real if is_ragged else None, found, [zero] * len(found))
        return values

    def _along(
        self, outer: ThreadScope, loops: Loops, start: Val, run: int, is_lengthwise: bool
    ) -> list[tuple[ThreadScope, Val]]:
        """The scopes of a run's trips of some loops, and whether each is real.

        A run that goes along those loops has several trips, which are lanes if they can be.
        """
        code = self._code
        offset, count = (self._column, RUN) if is_lengthwise else (self._row + run, 1)
        lanes = count if loops[-1].extent % count == 0 else 1
        first, end = code.divide(start + offset, lanes)[0], code.index(trips(loops) // lanes)
        places = [clamped(first + n, end) for n in range(count // lanes)]
        return [(outer.at(loops, position, lanes), is_real) for position, is_real in places]

    def put(self, memory: Val, run: int, values: Sequence[Val]) -> None:
        """Write the parts of one of this thread's runs to shared memory."""
        code, (a, b, c, d) = self._code, values
        first = code.offset(memory, self.swizzled(self.offset(self._row, self._column)))
        for part, words in enumerate(zip(split(code, a, b), split(code, c, d), strict=True)):
            place = code.offset(first, run * self.row_bytes + part * self.part_bytes)
            code.store_aligned(code.vector_of(words), place)

    def offset(self, row: Val, column: Val) -> Val:
        """Where an element would lie within a part, but for the swizzle."""
        strip, rest = self._code.divide(column * PART_BYTES, self.row_bytes)
        return strip * self.strip_bytes + row * self.row_bytes + rest

    def swizzled(self, offset: Val) -> Val:
        """Where an offset lies after the swizzle, which repeats every eight rows."""
        row = self._code.divide(offset, _BANK_BYTES)[0] & (self.row_bytes // WIDEST_ACCESS - 1)
        return offset ^ row * WIDEST_ACCESS


def _run_length(factor: Node, loops: Loops) -> int:
    """How many of the factor's elements lie side by side along the last of some loops."""
    loads = [node for node in varying([factor], loops[-1]) if isinstance(node, Load)]
    return loops[-1].extent * any(slope(x.address, loops[-1]) in (1, -1) for x in loads)
