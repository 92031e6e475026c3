"""The few largest elements of each row, in one pass.

The best so far are kept in order in the results. Whole vectors are compared with the least of
them, and only an element that beats it is inserted, which in a long row is rare.
"""

from __future__ import annotations

from plait.backend.codegen.llvm import Val
from plait.backend.codegen.target import host_target
from plait.backend.cpu.library.kernels import LibraryKernel
from plait.backend.cpu.unit import KernelCode
from plait.ir import Op
from plait.ir.types import F32, F64, I32, I64

_MOST_KEPT = 256  # Beyond this, inserting costs more than partitioning the row.
_LANES = 16  # Elements that one test passes over. Most tests find nothing to keep.
_CYCLES_PER_ELEMENT, _CYCLES_PER_KEPT = 0.5, 100  # A rough price, which only cuts tasks.


def kernel(op: Op) -> LibraryKernel | None:
    x, k = op.operands[0].tensor, op["k"]
    if x.element not in (F32, F64, I32, I64) or not x.size or not 0 < k <= _MOST_KEPT:
        return None
    code, rows = KernelCode(host_target()), x.size // x.shape[-1]
    tasks = code.each_task([rows], lambda row: _Row(code, op, row).emit())
    cycles = x.size * _CYCLES_PER_ELEMENT + rows * k * _CYCLES_PER_KEPT
    return LibraryKernel(code.done(tasks, cycles))


class _Row:
    def __init__(self, code: KernelCode, op: Op, row: Val) -> None:
        x = op.operands[0].tensor
        self.code, self.is_float, self.scalar = code, x.element.is_inexact, f"i{x.element.bits}"
        self.length, self.k = code.argument_size(x.shape[-1]), code.argument_size(op["k"])
        self.inputs = code.offset(code.buffer(0), row * self.length, self.scalar)
        self.values = code.offset(code.buffer(1), row * self.k, self.scalar)
        self.positions = code.offset(code.buffer(2), row * self.k, "i32")

    def emit(self) -> None:
        self.code.loop(0, self.k, 1, lambda i: self._insert(i, i))
        self.code.loop(self.k, self.length, _LANES, self._scan)

    def _load(self, start: Val, i: Val) -> Val:
        return self.code.load(self.code.offset(start, i, self.scalar), self.scalar)

    def _rank(self, bits: Val) -> Val:
        """An integer that is ordered as the element is. For floats, that is their total order."""
        if not self.is_float:
            return bits
        return bits ^ (self.code.binary("ashr", bits, bits.bits - 1) >> 1)

    def _scan(self, start: Val) -> None:
        code, last = self.code, self.k - 1
        left = code.intrinsic("smin", self.length - start, _LANES).resize(32)
        inside = code.vector(range(_LANES), "i32") < left
        vector = code.load(
            code.offset(self.inputs, start, self.scalar), self.scalar, _LANES, inside
        )
        ranks = self._rank(vector)

        def better() -> Val:
            beats = inside & (ranks > self._rank(self._load(self.values, last)))
            return beats.reinterpret(f"i{_LANES}")

        def take_first(lanes: Val) -> list[Val]:
            self._insert(start + code.intrinsic("cttz", lanes, flags=[True]).resize(64), last)
            return [lanes & (lanes - 1) & better()]

        code.repeat([better()], lambda lanes: lanes.ne(0), take_first)

    def _insert(self, position: Val, hole: Val) -> None:
        """Move the hole up past the smaller elements, and put the input's element in it."""
        code, value = self.code, self._load(self.inputs, position)

        def put(place: Val, value: Val, position: Val) -> None:
            code.store(value, code.offset(self.values, place, self.scalar))
            code.store(position, code.offset(self.positions, place, "i32"))

        def is_too_low(place: Val) -> Val:
            (answer,) = code.either(
                place > 0,
                lambda: [self._rank(self._load(self.values, place - 1)) < self._rank(value)],
                lambda: [code.constant(0, "i1")],
            )
            return answer

        def rise(place: Val) -> list[Val]:
            above = place - 1
            origin = code.load(code.offset(self.positions, above, "i32"), "i32")
            put(place, self._load(self.values, above), origin)
            return [above]

        (place,) = code.repeat([hole], is_too_low, rise)
        put(place, value, position.resize(32))
