"""Runs a GPU kernel's LLVM IR on the host, with each of a block's threads as a coroutine.

Only the NVPTX intrinsics are replaced. A warp runs alone until it reaches a barrier, and
warps, lanes and blocks all run last first, so that a missing barrier or an assumed order shows.
"""

import ctypes
import functools
import re

import numpy as np
from support import gpu_tensor_cores

from plait.backend.codegen.llvm import Code, Val
from plait.backend.cuda import SYMBOL, THREADS
from plait.backend.cuda.unit import WARP
from plait.runtime.machine_code import load

SHUFFLE, BARRIER, DONE = 1, 2, 3  # Why a thread has stopped.
_CONTEXT_BYTES, _STACK_BYTES = 8192, 1 << 17
_JUMP_BUFFER = 6144  # Where in a context its `jmp_buf` lies.
_STACK, _STACK_SIZE = 16, 32  # Offsets in glibc's `ucontext_t`.
_ACCESS = re.compile(r"^(.*, ptr) (%\w+), align (\d+)$", re.MULTILINE)

_PRELUDE = f"""
@thread = internal global i32 0
@block = internal global i32 0
@arguments = internal global ptr null
@contexts = internal global ptr null
@reason = internal global i32 0
@posted = internal global [{THREADS} x i32] zeroinitializer
declare i32 @swapcontext(ptr, ptr)
declare float @exp2f(float)
declare i32 @_setjmp(ptr) returns_twice
declare void @_longjmp(ptr, i32)

define internal i32 @gpu.read.ptx.sreg.tid.x() {{
  %thread = load volatile i32, ptr @thread
  ret i32 %thread
}}
define internal i32 @gpu.read.ptx.sreg.ctaid.x() {{
  %block = load volatile i32, ptr @block
  ret i32 %block
}}
; The real one may be a little further off.
define internal float @gpu.ex2.approx.ftz.f(float %x) {{
  %power = call float @exp2f(float %x)
  %is_tiny = fcmp olt float %x, -126.0
  %flushed = select i1 %is_tiny, float 0.0, float %power
  ret float %flushed
}}
define internal float @gpu.rcp.approx.ftz.f(float %x) {{
  %inverse = fdiv float 1.0, %x
  %bits = bitcast float %inverse to i32
  %rough = and i32 %bits, -2
  %estimate = bitcast i32 %rough to float
  ret float %estimate
}}
; x86 has no instruction for this. Rounding to odd first keeps the two steps from erring.
define half @__truncdfhf2(double %x) {{
  %bits = bitcast double %x to i64
  %low = and i64 %bits, {(1 << 29) - 1}
  %carried = add i64 %low, {(1 << 29) - 1}
  %sticky = or i64 %bits, %carried
  %odd = and i64 %sticky, {-(1 << 29)}
  %wide = bitcast i64 %odd to double
  %single = fptrunc double %wide to float
  %kept = call float @llvm.arithmetic.fence.f32(float %single)
  %half = fptrunc float %kept to half
  ret half %half
}}
; Unlike swapcontext, this makes no system call.
define internal void @switch(ptr %from, ptr %to) noinline {{
  %saved = getelementptr i8, ptr %from, i32 {_JUMP_BUFFER}
  %wanted = getelementptr i8, ptr %to, i32 {_JUMP_BUFFER}
  %status = call i32 @_setjmp(ptr %saved) returns_twice
  %is_back = icmp ne i32 %status, 0
  br i1 %is_back, label %back, label %away
away:
  call void @_longjmp(ptr %wanted, i32 1)
  unreachable
back:
  ret void
}}
; Start a coroutine, and return when it first pauses.
define internal void @enter(ptr %from, ptr %to) noinline {{
  %saved = getelementptr i8, ptr %from, i32 {_JUMP_BUFFER}
  %status = call i32 @_setjmp(ptr %saved) returns_twice
  %is_back = icmp ne i32 %status, 0
  br i1 %is_back, label %back, label %away
away:
  call i32 @swapcontext(ptr %from, ptr %to)
  unreachable
back:
  ret void
}}
define internal void @coroutine() {{
  br label %block
block:
  call void @pause(i32 {DONE})
  call void @start()
  br label %block
}}
define internal void @pause(i32 %reason) {{
  store volatile i32 %reason, ptr @reason
  %thread = load volatile i32, ptr @thread
  %contexts = load ptr, ptr @contexts
  %own = getelementptr [{_CONTEXT_BYTES} x i8], ptr %contexts, i32 %thread
  %scheduler = getelementptr [{_CONTEXT_BYTES} x i8], ptr %contexts, i32 {THREADS}
  call void @switch(ptr %own, ptr %scheduler)
  ret void
}}
define internal void @gpu.barrier0() {{
  call void @pause(i32 {BARRIER})
  ret void
}}
define internal i32 @gpu.shfl.sync.bfly.i32(i32 %mask, i32 %word, i32 %distance, i32 %last) {{
  %thread = load volatile i32, ptr @thread
  %own = getelementptr i32, ptr @posted, i32 %thread
  store volatile i32 %word, ptr %own
  call void @pause(i32 {SHUFFLE})
  %within = and i32 %distance, %last
  %partner = xor i32 %thread, %within
  %theirs = getelementptr i32, ptr @posted, i32 %partner
  %found = load volatile i32, ptr %theirs
  call void @pause(i32 {SHUFFLE})
  ret i32 %found
}}
"""


class HostKernel:
    def __init__(self, text, shared_bytes=0):
        head = re.search(rf"@{SYMBOL}\((.*?)\)", text)[1]
        self.parameters = len(head.split(","))
        meets = "barrier0" in text or "shfl" in text
        parts = [_PRELUDE, _thread(self.parameters), (_scheduler if meets else _plain_loop)()]
        if "ldmatrix" in text:
            parts.append(gpu_tensor_cores.for_warps(SHUFFLE))
        elif "wgmma" in text:
            text = gpu_tensor_cores.with_warpgroups(text)
        self._code = load("\n".join([*parts, _for_the_host(text, shared_bytes)]), "run")
        signature = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 5)
        self._run = signature(self._code.address)

    def __call__(self, blocks, arguments):
        """Run a range of blocks."""
        assert len(arguments) == self.parameters
        words, (contexts, stacks) = np.array(arguments, np.int64), _coroutine_memory()
        addresses = [x.ctypes.data for x in (words, contexts, stacks)]
        assert not self._run(blocks.start, blocks.stop, *addresses), "threads did not all meet"


@functools.cache
def _coroutine_memory():
    sizes = (THREADS + 1) * _CONTEXT_BYTES, THREADS * _STACK_BYTES
    return [np.zeros(size, np.uint8) for size in sizes]


def _for_the_host(text, shared_bytes):
    sized = f"internal global [{shared_bytes} x i8] undef"
    text = text.replace("external addrspace(3) global [0 x i8]", sized)
    text = re.sub(r"addrspacecast (ptr %\w+) to ptr addrspace\(3\)", r"freeze \1", text)
    text = re.sub(r"declare .*@llvm\.nvvm\..*", "", text).replace("@llvm.nvvm.", "@gpu.")
    text = re.sub(r"addrspacecast \(ptr addrspace\(3\) (@\w+) to ptr\)", r"\1", text)
    text = _ACCESS.sub(_rounded_down, text)
    return re.sub(r'ptx_kernel |addrspace\([34]\) |syncscope\("device"\) ', "", text)


def _rounded_down(access):
    """A GPU faults at a misaligned address. Here it reaches the wrong element."""
    instruction, pointer, alignment = access.groups()
    rounded = f"%aligned{access.start()}"
    mask = f"  {rounded} = call ptr @llvm.ptrmask.p0.i64(ptr {pointer}, i64 -{alignment})"
    return f"{mask}\n{instruction} {rounded}, align {alignment}"


def _global(code, name):
    return Val(code, f"@{name}", "ptr")


def _thread(parameters):
    code = Code("start")
    words = code.load(_global(code, "arguments"), "ptr")
    scalars = ["i64"] + ["ptr"] * (parameters - 1)
    values = [code.load(code.offset(words, n, "i64"), scalar) for n, scalar in enumerate(scalars)]
    code.do(f"call void @{SYMBOL}({', '.join(map(str, values))})")
    return code.finish()


def _each_block(run_block, prepare=None):
    """`run(first, end, arguments, contexts, stacks)`, which counts the faults that it sees."""
    code = Code("run")
    first, end = code.parameter("i64"), code.parameter("i64")
    words, contexts, stacks = (code.parameter("ptr") for _ in range(3))
    code.store(words, _global(code, "arguments"))
    code.store(contexts, _global(code, "contexts"))
    if prepare:
        code.loop(0, THREADS, 1, lambda n: prepare(code, contexts, stacks, n))

    def block(n, faults):
        code.store((end - 1 - n).resize(32), _global(code, "block"))
        return [faults + run_block(code, contexts)]

    return code.finish(code.loop(0, end - first, 1, block, [first.like(0)])[0])


def _plain_loop():
    def run_block(code, contexts):
        def thread(n):
            code.store((THREADS - 1 - n).resize(32), _global(code, "thread"))
            code.do("call void @start()")

        code.loop(0, THREADS, 1, thread)
        return 0

    return _each_block(run_block)


def _context(code, contexts, thread):
    """The scheduler's comes after the threads'."""
    return code.offset(contexts, thread * _CONTEXT_BYTES)


def _start_coroutine(code, contexts, stacks, thread):
    context = _context(code, contexts, thread)
    code.call("getcontext", [context], "i32")
    code.store(code.offset(stacks, thread * _STACK_BYTES), code.offset(context, _STACK))
    code.store(thread.like(_STACK_BYTES), code.offset(context, _STACK_SIZE))
    code.call("makecontext", [context, _global(code, "coroutine"), code.constant(0, "i32")], "void")
    code.store(thread.resize(32), _global(code, "thread"))
    code.do(f"call void @enter({_context(code, contexts, THREADS)}, {context})")


def _scheduler():
    def run_block(code, contexts):
        def resume(thread):
            code.store(thread.resize(32), _global(code, "thread"))
            ours, theirs = (_context(code, contexts, n) for n in (THREADS, thread))
            code.do(f"call void @switch({ours}, {theirs})")
            return one << code.load(_global(code, "reason"), "i32").resize(64)

        def all_reasons(count, run):
            """Run some threads or warps, and give the set of reasons for which they stopped."""
            return code.loop(0, count, 1, lambda n, seen: [seen | run(count - 1 - n)], [one - 1])[0]

        def while_all(reason, run):
            return code.repeat([one << reason], lambda x: x.eq(1 << reason), lambda _: [run()])[0]

        def warp(n):
            return while_all(SHUFFLE, lambda: all_reasons(WARP, lambda i: resume(n * WARP + i)))

        one = code.constant(1, "i64")
        ending = while_all(BARRIER, lambda: all_reasons(THREADS // WARP, warp))
        return ending.ne(1 << DONE).resize(64)

    return _each_block(run_block, _start_coroutine)
