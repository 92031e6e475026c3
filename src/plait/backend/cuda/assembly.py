"""Makes a plan into a GPU's image: merges its small launches, and compiles its kernels to PTX."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Sequence

import llvmlite

from plait.backend.codegen.object_code import MOST_FUNCTIONS, cached_code
from plait.backend.control.buffer_plan import BufferPlan, plan_buffers
from plait.backend.control.instructions import (
    Block,
    Branch,
    Copy,
    Instruction,
    KernelCall,
    LibraryCall,
    WhileLoop,
)
from plait.backend.costs import GpuCostModel
from plait.backend.cuda import SYMBOL, THREADS, GpuKernelText, bitonic, generate, ptx
from plait.backend.cuda.merging import Merged, as_kernel, merge_small
from plait.backend.cuda.ops import ARGSORT, GEMM, SOLVER
from plait.backend.cuda.sequences import emit_sequence
from plait.backend.host_calls import describe_call
from plait.backend.image import (
    GpuBlock,
    GpuBranch,
    GpuCopy,
    GpuImage,
    GpuInstruction,
    GpuLaunch,
    GpuLoop,
    GpuSwap,
)
from plait.backend.kernel.plan import Library, Plan
from plait.dialects import stablehlo as hlo
from plait.errors import PlaitError
from plait.index.extents import bound
from plait.ir import Module
from plait.opt.dumps import is_dumping

_MOST_BLOCKS = (1 << 31) - 1

kernel_text = functools.lru_cache(512)(generate)


def assemble(module: Module, plan: Plan, donated: frozenset[int], costs: GpuCostModel) -> GpuImage:
    """The image of a plan of the module's entry, which may overwrite the `donated` arguments."""
    buffers = plan_buffers(plan, donated)
    body = _GpuAssembler(module, buffers, costs).block(merge_small(buffers.body, buffers.slots))
    sizes = tuple([bound(argument.tensor.nbytes) for argument in plan.region.arguments])
    location = module.entry().location
    return GpuImage(buffers.memory, sizes, tuple(sorted(donated)), body, location)


class _GpuAssembler:
    def __init__(self, module: Module, buffers: BufferPlan, costs: GpuCostModel) -> None:
        self.module, self.buffers, self.costs = module, buffers, costs

    def block(self, block: Block) -> GpuBlock:
        return tuple(map(self._instruction, block))

    def _instruction(self, instruction: Instruction) -> GpuInstruction:
        slots = self.buffers.slots_of(instruction)
        match instruction:
            case KernelCall():
                write = generate if is_dumping() else kernel_text  # A dump shows every kernel.
                return self._launch(
                    write(instruction.kernel, self.costs, instruction.lengths), slots
                )
            case Merged():
                every_slot = range(len(self.buffers.slots))
                return self._launch(emit_sequence(instruction.parts), every_slot)
            case LibraryCall():
                return self._library(instruction.step, slots)
            case WhileLoop(test, body, trips):
                needed = test if trips is None else ()  # The host counts, and need not wait.
                return GpuLoop(self.block(needed), slots[0], trips, self.block(body))
            case Branch():
                arms = tuple(map(self.block, instruction.arms))
                return GpuBranch(slots[0], instruction.buffers[0].nbytes, arms)
            case Copy() if instruction.lengths and (copying := as_kernel(instruction)):
                return self._launch(kernel_text(copying, self.costs, instruction.lengths), slots)
            case Copy():
                return GpuCopy(slots, instruction.buffers[0].nbytes)
        return GpuSwap(slots)

    def _library(self, call: Library, slots: Sequence[int]) -> GpuInstruction:
        op = call.op
        if op.kind is ARGSORT:
            keys = op.operands[0].tensor
            if keys.shape[-1] <= bitonic.longest_row(keys):
                return self._launch(bitonic.emit_argsort(keys), slots)
        is_fft = op.kind is hlo.FFT and op.operands[0].tensor.size > 0
        return describe_call(call, slots, self.module, is_fft or op.kind in (GEMM, SOLVER, ARGSORT))

    def _launch(self, kernel: GpuKernelText, slots: Sequence[int]) -> GpuLaunch:
        """`slots` has the slot of each of the kernel's buffers."""
        text, blocks, length, buffers, shared_bytes = kernel
        if blocks > _MOST_BLOCKS:
            message = f"a kernel needs {blocks:,} blocks of threads, more than CUDA can launch"
            raise PlaitError(message)
        code, used = compiled(text, self.costs.architecture), tuple([slots[n] for n in buffers])
        return GpuLaunch(code, SYMBOL, blocks, THREADS, shared_bytes, length, used)


@functools.lru_cache(MOST_FUNCTIONS)
def compiled(text: str, architecture: str) -> bytes:
    """The PTX for a kernel's LLVM IR, through the caches in memory and on disk."""
    maker = llvmlite.__version__, "ptx", architecture
    key = hashlib.sha256(f"{maker}\n{text}".encode()).hexdigest()
    return cached_code(key, lambda: ptx(text, architecture).encode())
