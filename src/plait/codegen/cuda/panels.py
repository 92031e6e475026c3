"""Brings one factor of a matrix product to the tensor cores, a step of the sum at a time.

The block's threads fetch a *panel* into registers, split it, and put its parts in shared memory.
From there each warp loads the squares that it needs.
"""

from __future__ import annotations

from collections.abc import Sequence

from plait.codegen.analysis import slope, varying
from plait.codegen.cuda import tensor_cores
from plait.codegen.cuda.scope import Scope
from plait.codegen.cuda.teams import chosen, clamped
from plait.codegen.cuda.tensor_cores import PART_BYTES, PARTS, SIDE, Square
from plait.codegen.cuda.unit import THREADS, WARP, WIDEST_ACCESS
from plait.codegen.cuda.values import evaluate
from plait.codegen.llvm import Val
from plait.kernel.loops import trips
from plait.kernel.nodes import Load, Loops, Node

_RUN = 4  # Elements that a thread fetches side by side.
_BANK_BYTES = 128  # Shared memory serves so many at once, if they all lie in different banks.
_QUARTER = SIDE // 2


class Panel:
    """`width` trips of the factor's own loops from `start` on, by `depth` trips of the sum's.

    In shared memory its lines run along the sum, or across it if the factor lies that way.
    """

    def __init__(
        self,
        scope: Scope,
        factor: Node,
        own: Loops,
        summed: Loops,
        start: Val,
        shape: Sequence[int],
    ) -> None:
        self._code = code = scope.code
        self._factor, self._summed = factor, summed
        width, depth = shape
        self.nbytes = PARTS * width * depth * PART_BYTES
        self._is_ragged = trips(summed) % depth != 0
        self._is_across = _run_length(factor, own) > _run_length(factor, summed)
        lines, self._length = (depth, width) if self._is_across else (width, depth)
        line, run = code.divide(code.thread, self._length // _RUN)
        self._first = line, run * _RUN
        self._lines = range(0, lines, THREADS * _RUN // self._length)  # This thread's, from that.
        # What depends on the factor's own loops alone is found once, before the sum.
        starts = [start + (run * _RUN if self._is_across else line + n) for n in self._lines]
        count = _RUN if self._is_across else 1
        self._scopes = [[s for s, _ in _scopes_at(scope, own, x, count)] for x in starts]

    def fetch(self, start: Val) -> list[Val]:
        """This thread's elements of the step that begins at `start`. Past the sum they are zero."""
        line, column = self._first
        zeros = [self._code.constant(0, "float")] * _RUN
        values: list[Val] = []
        for n, outers in zip(self._lines, self._scopes, strict=True):
            position, count = (line + n, 1) if self._is_across else (column, _RUN)
            for outer in outers:
                for scope, is_real in _scopes_at(outer, self._summed, start + position, count):
                    evaluate(scope, [self._factor])
                    found = [scope.value(self._factor, lane) for lane in range(scope.lanes)]
                    values += chosen(
                        is_real if self._is_ragged else None, found, zeros[: len(found)]
                    )
        return values

    def put(self, memory: Val, values: Sequence[Val]) -> None:
        code, first = self._code, self._place(memory, *self._first)
        for n, line in enumerate(self._lines):
            a, b, c, d = values[n * _RUN : (n + 1) * _RUN]
            pairs = zip(tensor_cores.split(code, a, b), tensor_cores.split(code, c, d), strict=True)
            for part, words in enumerate(pairs):
                code.store_aligned(code.vector_of(words), self._below(first, line, part))

    def square(self, memory: Val, start: Val, own: int, summed: int, is_left: bool) -> Square:
        """The square at trip `start + own` of the panel's own loops, and `summed` of the sum."""
        code = self._code
        quarter, row = code.divide(code.divide(code.thread, WARP)[1], _QUARTER)
        # A left square's quarters count along its own loops first, a right one's along the sum.
        slow, quick = (half * _QUARTER for half in code.divide(quarter, 2))
        along_own, along_sum = (quick, slow) if is_left else (slow, quick)
        if self._is_across:
            first, line = self._place(memory, along_sum + row, start + along_own + own), summed
        else:
            first, line = self._place(memory, start + along_own + row, along_sum + summed), own
        rows = [self._below(first, line, part) for part in range(PARTS)]
        return [tensor_cores.load_square(code, row, self._is_across) for row in rows]

    def _place(self, memory: Val, line: Val, column: Val) -> Val:
        """An element's address. Lines are swizzled, so that eight in a row share no bank."""
        line_bytes = self._length * PART_BYTES
        offset = line * line_bytes + column * PART_BYTES
        turn = self._code.divide(offset, max(line_bytes, _BANK_BYTES))[0]
        turn &= min(line_bytes, _BANK_BYTES) // WIDEST_ACCESS - 1
        return self._code.offset(memory, offset ^ turn * WIDEST_ACCESS)

    def _below(self, place: Val, lines: int, part: int) -> Val:
        """The swizzle repeats every eight lines, so a multiple of those is a plain offset."""
        offset = lines * self._length * PART_BYTES + part * self.nbytes // PARTS
        return self._code.offset(place, offset)


def _run_length(factor: Node, loops: Loops) -> int:
    """How many of the factor's elements lie side by side along the last of some loops."""
    loads = [node for node in varying([factor], loops[-1]) if isinstance(node, Load)]
    return loops[-1].extent * any(slope(x.address, loops[-1]) in (1, -1) for x in loads)


def _scopes_at(outer: Scope, loops: Loops, start: Val, count: int) -> list[tuple[Scope, Val]]:
    """The scopes of `count` trips, as lanes of one if they can be, and whether each is real."""
    code = outer.code
    lanes = count if loops[-1].extent % count == 0 else 1
    first, end = code.divide(start, lanes)[0], code.index(trips(loops) // lanes)
    places = [clamped(first + n, end) for n in range(count // lanes)]
    return [(outer.at(loops, position, lanes), is_real) for position, is_real in places]
