"""One thread's function, the few instructions that only a GPU has, and the step to PTX.

A kernel is called as `kernel(length, *addresses)`, on a row of blocks of `THREADS` threads. Every
address is a multiple of `WIDEST_ACCESS`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import llvmlite.binding as llvm

from plait.backend.codegen.lengths import CodeWithLengths
from plait.backend.codegen.llvm import Val
from plait.backend.codegen.target import Processor, target_machine
from plait.backend.kernel.loops import all_indices, most_trips
from plait.backend.kernel.nodes import BufferId, Kernel, LengthBuffers, Reduce, Within
from plait.index import Div, Mod
from plait.index.extents import bound, is_fixed, least

SYMBOL = "kernel"
THREADS = 256  # A block this large can be launched however many registers its threads need.
WARP = 32
WIDEST_ACCESS = 16  # In bytes.

# Counters overshoot their loops by up to a block's worth of widest accesses.
_NARROW_LIMIT = (1 << 31) - THREADS * WIDEST_ACCESS
# PTX 8.0 loads on every driver that CuPy works with, but has only 4 KiB for parameters.
_MOST_OLD_PARAMETERS = 512


class GpuKernelText(NamedTuple):
    text: str
    blocks: int
    length: int  # Of the outermost loop. As an argument, it lets other lengths reuse the code.
    buffers: tuple[int, ...]  # The numbers of those whose addresses it takes.
    shared_bytes: int  # What each block must be given at the launch.


class ThreadCode(CodeWithLengths):
    def __init__(self, index_bits: int, lengths: LengthBuffers = ()) -> None:
        super().__init__(SYMBOL, frozenset(["ptx"]))
        self.index_bits = index_bits
        self.length = self.parameter("i64").resize(index_bits)
        self.thread = self._register("tid.x")  # Within the block.
        self.block_number = self._register("ctaid.x")
        self.numbering: Sequence[int] = ()  # If not empty, the launch's number for each buffer.
        self._buffers: dict[int, Val] = {}
        self._doubles: dict[str, Val] = {}
        self._shared_bytes = 0
        with self.at_entry():
            self.lengths = {x: self.load_aligned(self.buffer(n), "i64") for x, n in lengths}

    def constant(self, number: float, scalar: str, lanes: int = 1) -> Val:
        """A constant. A double that an instruction has no room for is read from constant memory."""
        literal = super().constant(number, scalar, lanes)
        if literal.type != "double" or literal.text.endswith("0" * 8):
            return literal
        if literal.text not in self._doubles:
            name = f"double{len(self._doubles)}"
            self.globals[name] = f"@{name} = internal addrspace(4) global {literal}, align 8"
            with self.at_entry():
                load = f"load double, ptr addrspace(4) @{name}, align 8"
                self._doubles[literal.text] = self.emit(load, scalar)
        return self._doubles[literal.text]

    def _register(self, name: str) -> Val:
        return self.call(f"llvm.nvvm.read.ptx.sreg.{name}", [], "i32").resize(self.index_bits)

    def index(self, number: int) -> Val:
        return self.constant(number, f"i{self.index_bits}")

    def divide(self, index: Val, divisor: int) -> tuple[Val, Val]:
        """The quotient and the remainder of an index that is not negative."""
        if divisor == 1:
            return index, index.like(0)
        return self.binary("udiv", index, divisor), self.binary("urem", index, divisor)

    def buffer(self, number: BufferId) -> Val:
        assert isinstance(number, int), "only a CPU's kernels have rings"
        number = self.numbering[number] if self.numbering else number
        if number not in self._buffers:
            self._buffers[number] = self.parameter("ptr")
        return self._buffers[number]

    def shared(self, name: str, nbytes: int) -> Val:
        """The address of memory that the block's threads share."""
        self.globals[name] = (
            f"@{name} = internal addrspace(3) global [{nbytes} x i8] undef, align 16"
        )
        return Val(self, f"addrspacecast (ptr addrspace(3) @{name} to ptr)", "ptr")

    def reserve_large_shared(self, nbytes: int) -> None:
        """One area of shared memory that may pass 48 KiB, and so is asked for at the launch."""
        self._shared_bytes = nbytes
        self.globals["large"] = "@large = external addrspace(3) global [0 x i8], align 1024"

    @property
    def large_shared(self) -> Val:
        return Val(self, "addrspacecast (ptr addrspace(3) @large to ptr)", "ptr")

    @property
    def large_shared_address(self) -> Val:
        """The start of that area as a number, within shared memory."""
        return self.emit(
            f"ptrtoint ptr addrspace(3) @large to i{self.index_bits}", f"i{self.index_bits}"
        )

    def as_shared(self, pointer: Val) -> Val:
        return self.emit(f"addrspacecast {pointer} to ptr addrspace(3)", "ptr addrspace(3)")

    def assembly(
        self,
        text: str,
        constraints: Sequence[str] = (),
        operands: Sequence[Val] = (),
        returns: str = "void",
    ) -> Val:
        """PTX that LLVM has no intrinsic for. No access to memory moves past it."""
        listed = ",".join([*constraints, "~{memory}"])
        return self._call(f'asm sideeffect "{text}", "{listed}"', operands, returns)

    def members(self, struct: Val, scalar: str, count: int) -> list[Val]:
        return [self.emit(f"extractvalue {struct}, {n}", scalar) for n in range(count)]

    def leave_unless(self, condition: Val) -> None:
        """End the thread here, as a block must that run-time lengths leave with nothing to do."""
        leaving, after = self.fresh("b"), self.fresh("b")
        self.branch(condition, after, leaving)
        self.start(leaving)
        self.do("ret void")
        self.start(after)

    def barrier(self) -> None:
        """Wait for the whole block. Every thread must get here."""
        self.call("llvm.nvvm.barrier0", [], "void")

    def exchange(self, value: Val, distance: int) -> Val:
        """The value in the thread whose number differs in one bit. The whole warp must ask."""
        bits = value.reinterpret(f"i{value.bits}")
        if value.bits <= 32:
            theirs = self._exchange_word(bits.resize(32), distance).resize(value.bits)
        else:
            halves = [(bits >> shift).resize(value.bits // 2) for shift in (0, value.bits // 2)]
            low, high = [self.exchange(half, distance).resize(value.bits) for half in halves]
            theirs = low | high << value.bits // 2
        return theirs.reinterpret(value.scalar)

    def _exchange_word(self, word: Val, distance: int) -> Val:
        everyone, last = word.like(-1), word.like(WARP - 1)
        arguments = [everyone, word, word.like(distance), last]
        return self.call("llvm.nvvm.shfl.sync.bfly.i32", arguments, "i32")

    # NVPTX moves a byte at a time unless it is told the alignment, so `load` will not do.

    def load_aligned(self, pointer: Val, scalar: str, lanes: int = 1) -> Val:
        loaded = Val(self, "", scalar, lanes)
        return self.emit(f"load {loaded.type}, {pointer}, align {_bytes(loaded)}", scalar, lanes)

    def store_aligned(self, value: Val, pointer: Val) -> None:
        self.do(f"store {value}, {pointer}, align {_bytes(value)}")

    def vector_of(self, values: Sequence[Val]) -> Val:
        return values[0] if len(values) == 1 else self.gathered(values)

    def scalars_of(self, vector: Val) -> list[Val]:
        return [self.shuffle(vector, [n]) for n in range(vector.lanes)]

    def done(self, threads: int, length: int, resident: int | None = None) -> GpuKernelText:
        """The finished kernel.

        With `resident`, registers are rationed so that a multiprocessor holds so many blocks.
        """
        text = self.finish().replace("define void", "define ptx_kernel void")
        if resident:
            bounds = f'"nvvm.maxntid"="{THREADS}" "nvvm.minctasm"="{resident}"'
            text = text.replace(" nounwind ", f" nounwind {bounds} ")
        blocks = -(-threads // THREADS)
        return GpuKernelText(text, blocks, length, tuple(self._buffers), self._shared_bytes)


def _bytes(value: Val) -> int:
    return max(1, value.bits * value.lanes // 8)


def index_bits(kernel: Kernel, threads: int) -> int:
    """32 if every index, counter and thread number fits, since a GPU's registers have 32 bits."""
    nodes = kernel.nodes()
    indices = all_indices(nodes)
    spans = [max(0, bound(index.high)) - min(0, least(index.low)) for index in indices]
    spans += [
        bound(a.divisor) for index in indices for a, _ in index.terms if isinstance(a, (Div, Mod))
    ]
    spans += [bound(x.limit) for x in nodes if isinstance(x, Within) and not is_fixed(x.limit)]
    counts = [most_trips(node.loops) for node in nodes if isinstance(node, Reduce)]
    return 32 if max(threads, most_trips(kernel.loops), *spans, *counts) < _NARROW_LIMIT else 64


def ptx(text: str, architecture: str) -> str:
    """Compile a kernel to PTX, for the architecture that a cost model names."""
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        parameters = max(len(list(function.arguments)) for function in module.functions)
        version = "ptx80" if parameters <= _MOST_OLD_PARAMETERS else "ptx81"
        target = Processor("nvptx64-nvidia-cuda", architecture, frozenset([version]))
        machine = target_machine(target)
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()
        assembly: str = machine.emit_assembly(module)
    return assembly
