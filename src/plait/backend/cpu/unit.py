"""How a kernel is called: `kernel(frame, arguments, first_task, end_task)`.

`frame` holds the addresses of all of a program's buffers. `arguments` holds the kernel's sizes,
counted backwards from the pointer, and then the place in the frame of each of its buffers.

Run-time lengths are scalars in some of those buffers. The kernel works out from them its loops'
ends, its strides and its true number of tasks, so its launch is the same for every length.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from plait.backend.codegen.lengths import CodeWithLengths
from plait.backend.codegen.llvm import Val
from plait.backend.codegen.target import Target
from plait.backend.kernel.analysis import Neighbours
from plait.backend.kernel.nodes import BufferId, LengthBuffers, Load, Node, Store
from plait.index import ceil_div
from plait.index.extents import bound, constant_term, is_fixed, least

Bounds = tuple[Val, Val]

SYMBOL = "kernel"
ZERO_BYTES = 4096  # A page: more than any one load of records reads.
MOST_TASK_CYCLES = 10_000_000  # Where there is a choice. Ctrl-C waits for the end of a task.


class KernelText(NamedTuple):
    """A kernel's LLVM IR, with the sizes to call it with."""

    text: str
    sizes: tuple[int, ...]
    tasks: int
    cycles: float  # An estimate, for all of the tasks on one core.


class Chunks(NamedTuple):
    """`extent` trips in `parts` of `size`. The last has the rest, which may be more or fewer."""

    extent: int
    size: int
    parts: int
    fewest: int = 1  # Trips that are left for the last part, unless it is empty.

    @staticmethod
    def of(extent: int, size: int, fewest: int = 1) -> Chunks:
        """Parts of a fixed size. A remainder under `fewest` joins the part before it."""
        fewest = fewest if least(extent) >= fewest else 1
        return Chunks(extent, size, ceil_div(extent - fewest + 1, size), fewest)

    @staticmethod
    def even(extent: int, count: int, unit: int = 1) -> Chunks:
        """At most `count` parts of one size, which is a multiple of `unit`."""
        size = ceil_div(extent, count * unit) * unit
        return Chunks.of(extent, size) if is_fixed(extent) else Chunks(extent, size, count)

    @property
    def shortest(self) -> int:
        """The fewest trips in a part that has any."""
        if self.parts == 1:
            return least(self.extent)
        last = self.extent - (self.parts - 1) * self.size
        return min(last, self.size) if is_fixed(last) else self.fewest

    def bounds(self, code: KernelCode, first: Val, count: Val | int = 1) -> Bounds:
        """The trips of `count` parts, from the `first` on."""
        size, extent = code.size(self.size), code.size(self.extent)
        stop = (first + count) * size
        return first * size, code.select(stop + self.fewest > extent, extent, stop)


class KernelCode(CodeWithLengths):
    """The function of one kernel, as it is being written."""

    largest_fixed_size: float = 64  # Numbers up to this are compiled in, so short loops unroll.

    def __init__(
        self,
        target: Target,
        nodes: Iterable[Node] = (),
        lengths: LengthBuffers = (),
        *,
        is_in_place: bool = True,
        is_hot: bool = True,
    ) -> None:
        super().__init__(SYMBOL, target.features)
        self.target = target
        self.is_in_place = is_in_place  # Whether it may write a buffer that it also reads.
        self.is_hot = is_hot  # Whether it runs for long enough to be worth unrolling.
        self.uncached: frozenset[BufferId] = frozenset()  # Buffers that it writes past the caches.
        self._frame, self._arguments = self.parameter("ptr"), self.parameter("ptr")
        self.first_task, self.end_task = self.parameter("i64"), self.parameter("i64")
        self.nodes = list(nodes)
        self.neighbours = Neighbours(self.nodes)
        self._origins = _origins(self.nodes)
        self._buffers: dict[BufferId, Val] = {}
        self._sizes: dict[int, Val] = {}
        with self.at_entry():
            self.read_lengths(lengths)

    def buffer(self, number: BufferId) -> Val:
        """The address of the buffer's element at `origin`."""
        if number not in self._buffers:
            assert isinstance(number, int), "a ring is placed before it is used"
            with self.at_entry():
                self.place(number, self.load(self.slot(number), "ptr"))
        return self._buffers[number]

    def slot(self, number: int) -> Val:
        """Where the frame keeps the buffer's address."""
        return self.offset(self._frame, self._argument(number), "ptr")

    def place(self, number: BufferId, start: Val) -> None:
        first, itemsize = self._origins.get(number, (0, 0))
        self._buffers[number] = self.offset(
            start, self.argument_size(first * itemsize) if first else 0
        )

    def read_lengths(self, lengths: LengthBuffers) -> None:
        """Load each length from its buffer."""
        self.lengths = {length: self.load(self.buffer(n), "i64") for length, n in lengths}

    def origin(self, number: BufferId) -> int:
        """Where a buffer's addresses count from. It is an argument, so slices share their code."""
        return self._origins.get(number, (0, 0))[0]

    def size(self, number: int) -> Val:
        """A bound. Large ones are arguments, so that arrays of a new length reuse the code."""
        if not is_fixed(number) or abs(number) <= self.largest_fixed_size:
            return self.constant(number, "i64")
        return self.argument_size(number)

    def argument_size(self, number: int) -> Val:
        if number not in self._sizes:
            with self.at_entry():
                self._sizes[number] = self._argument(-1 - len(self._sizes))
        return self._sizes[number]

    def whole(self, extent: int) -> Bounds:
        return self.size(0), self.size(extent)

    def digits(self, number: Val, counts: Sequence[int]) -> list[Val]:
        """A task's place in a grid."""
        later = []
        for count in reversed(counts[1:]):
            later.append(self.binary("urem", number, self.size(count)))
            number = self.binary("udiv", number, self.size(count))
        return [number, *reversed(later)]

    def each_task(self, counts: Sequence[int], body: Callable[..., None]) -> int:
        """Call `body` with each task's place in a grid. Gives the number of tasks."""
        tasks = self.deal_tasks(counts)
        self.loop(self.first_task, self.end_task, 1, lambda task: body(*self.digits(task, counts)))
        return tasks

    def deal_tasks(self, counts: Sequence[int]) -> int:
        """Gives the most tasks that a grid can have, which is how many the launch names.

        Where run-time lengths make fewer, `first_task` and `end_task` are scaled down to those. So
        a thread that is given half of the launch does half of the work, whatever the lengths are.
        """
        tasks, most = math.prod(counts), math.prod(map(bound, counts))
        if not is_fixed(tasks):
            self.first_task, self.end_task = (
                self.binary("udiv", task * tasks, self.size(most))
                for task in (self.first_task, self.end_task)
            )
        return most

    def free_vector_registers(self) -> None:
        """Make LLVM give up every vector register here.

        LLVM would otherwise keep constants in them across a loop that needs every one.
        """
        prefix = "v" if "neon" in self.features else "xmm"
        clobbers = ",".join(f"~{{{prefix}{n}}}" for n in range(self.target.costs.registers))
        self.do(f'call void asm sideeffect "", "{clobbers}"()')

    def zeros(self) -> Val:
        """The address of `ZERO_BYTES` zeros, which stand in for what a guard forbids reading."""
        self.globals["zeros"] = f"@zeros = private constant [{ZERO_BYTES} x i8] zeroinitializer"
        return Val(self, "@zeros", "ptr")

    def prefetch(self, pointer: Val) -> None:
        read, keep, data = (self.constant(flag, "i32") for flag in (0, 3, 1))
        self.call("llvm.prefetch.p0", [pointer, read, keep, data], "void")

    def done(self, tasks: int, cycles: float) -> KernelText:
        if self.uncached:  # Other threads could see such stores late.
            self.call("llvm.x86.sse.sfence", [], "void")
        return KernelText(self.finish(), tuple(self._sizes), tasks, cycles)

    def _argument(self, position: int) -> Val:
        return self.load(self.offset(self._arguments, position, "i64"), "i64")


def _origins(nodes: Iterable[Node]) -> dict[BufferId, tuple[int, int]]:
    """For each buffer, the constant in the first of its addresses, and the size of an element."""
    origins: dict[BufferId, tuple[int, int]] = {}
    for node in nodes:
        if isinstance(node, Load):
            first = constant_term(node.address.constant)
            origins.setdefault(node.buffer, (first, node.element.dtype.itemsize))
        elif isinstance(node, Store):
            first = constant_term(node.address.constant)
            for buffer, value in zip(node.buffers, node.values, strict=True):
                origins.setdefault(buffer, (first, value.element.dtype.itemsize))
    return origins
