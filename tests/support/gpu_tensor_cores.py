"""The instructions of tensor cores, for the emulator, after the PTX manual's tables.

For one that a warp runs together, each thread posts its registers, waits for the rest, and takes
its fragment. For a warpgroup's, it reads shared memory itself. Sums are truncated, as on a GPU.
"""

import re

from plait.backend.codegen.llvm import Code, Val
from plait.backend.cuda import THREADS
from plait.backend.cuda.unit import WARP

_BASE = 1024  # Where a block's large area starts in shared memory.
_ASSEMBLY = re.compile(r'call (void|\{.*?\}) asm sideeffect "(.*?)", ".*?"\((.*)\)')
_WORDS = 6  # That a thread may post.


def for_warps(shuffle):
    """`shuffle` is the reason for which a thread pauses until its warp has caught up."""
    board = f"@fragments = internal global [{THREADS * _WORDS} x i32] zeroinitializer"
    loads = [_load_matrices(shuffle, suffix) for suffix in ("", ".trans")]
    return "\n".join([board, _round_pair(), _multiply(shuffle), *loads])


class _Warp:
    def __init__(self, code, shuffle):
        self.code, self.shuffle = code, shuffle
        thread = code.emit("load volatile i32, ptr @thread", "i32")
        self.first, self.lane = thread & -WARP, thread & (WARP - 1)
        self.group, self.pair = self.lane >> 2, self.lane & 3

    def slot(self, lane, word):
        board = Val(self.code, "@fragments", "ptr")
        return self.code.offset(board, (self.first + lane) * _WORDS + word, "i32")

    def wait(self):
        self.code.do(f"call void @pause(i32 {self.shuffle})")

    def give(self, values):
        self.wait()
        return _returning(self.code, values)


def _returning(code, values):
    type = f"{{{', '.join(x.scalar for x in values)}}}"
    result = Val(code, "poison", type)
    for n, x in enumerate(values):
        result = code.emit(f"insertvalue {result}, {x}, {n}", type)
    return code.finish(result)


def _widened(bits):
    return (bits << 16).reinterpret("float").cast("fpext", "double")


def _truncated(x):
    return (x.reinterpret("i64") & -(1 << 29)).reinterpret("double").cast("fptrunc", "float")


def _round_pair():
    code = Code("gpu.ff2bf16x2.rn")
    bits = [code.parameter("float").reinterpret("i32") for _ in range(2)]
    high, low = [
        code.select((x & 0x7FFFFFFF) > 0x7F800000, 0x7FFF, (x + 0x7FFF + (x >> 16 & 1)) >> 16)
        for x in bits
    ]
    return code.finish(code.emit(f"bitcast {high << 16 | low} to <2 x bfloat>", "bfloat", 2))


def _load_matrices(shuffle, suffix):
    code = Code(f"gpu.ldmatrix.sync.aligned.m8n8.x4{suffix}.b16.p3")
    row, warp = code.parameter("ptr"), _Warp(code, shuffle)
    code.store(row.cast("ptrtoint", "i64") & -16, warp.slot(warp.lane, 0))
    warp.wait()

    def element(matrix, half):
        row, column = (warp.group, warp.pair * 2 + half)[:: -1 if suffix else 1]
        start = code.load(warp.slot(row + 8 * matrix, 0), "ptr")
        return code.load(code.offset(start, column, "i16"), "i16").resize(32)

    return warp.give([element(n, 0) | element(n, 1) << 16 for n in range(4)])


def _multiply(shuffle):
    code = Code("gpu.mma.m16n8k16.row.col.bf16")
    words = [code.parameter("i32") for _ in range(_WORDS)]
    sums = [code.parameter("float").cast("fpext", "double") for _ in range(4)]
    warp = _Warp(code, shuffle)
    for n, word in enumerate(words):
        code.store(word, warp.slot(warp.lane, n))
    warp.wait()

    def element(group, word, k):
        packed = code.load(warp.slot(group * 4 + (k >> 1 & 3), word), "i32")
        return _widened(packed >> (k & 1) * 16)

    def term(k, *sums):
        lefts = [element(warp.group, (k >> 3) * 2 + down, k) for down in (0, 1)]
        rights = [element(warp.pair * 2 + right, (k >> 3) + 4, k) for right in (0, 1)]
        return [x + lefts[n // 2] * rights[n % 2] for n, x in enumerate(sums)]

    sums = code.loop(code.constant(0, "i32"), 16, 1, term, sums, tight=True)
    return warp.give(list(map(_truncated, sums)))


def with_warpgroups(text):
    """The kernel with a call in place of each piece of assembly, and the functions called."""
    functions = {}

    def call(match):
        returns, assembly, operands = match.groups()
        if returns == "void":
            return ""
        if assembly not in functions:
            code, count = Code(f"assembly{len(functions)}"), returns.count("float")
            functions[assembly] = code.name, _warpgroup_instruction(code, assembly, count)
        return f"call {returns} @{functions[assembly][0]}({operands})"

    text = _ASSEMBLY.sub(call, text)
    text = re.sub(r"ptrtoint ptr addrspace\(3\) @large to (i\d+)", rf"add \1 0, {_BASE}", text)
    return "\n".join([text, _round_pair(), *(definition for _, definition in functions.values())])


def _warpgroup_instruction(code, assembly, count):
    if "mma_async" not in assembly:
        return _returning(code, [code.parameter("float") for _ in range(count)])
    adds, *_, left_is_across, right_is_across = map(int, assembly[:-1].split(", ")[-5:])
    left, right = code.parameter("i64"), code.parameter("i64")
    sums = code.stack(4 * count)
    places = [code.offset(sums, n, "float") for n in range(count)]
    for place in places:
        code.store(code.parameter("float") if adds else code.constant(0, "float"), place)
    thread = code.emit("load volatile i32, ptr @thread", "i32").resize(64)

    def update(n):
        row = (thread >> 5 & 3) * 16 + (thread >> 2 & 7) + (n >> 1 & 1) * 8
        column = (n >> 2) * 8 + (thread & 3) * 2 + (n & 1)

        def term(k, total):
            a = _described(code, left, left_is_across, row, k)
            return [total + a * _described(code, right, right_is_across, column, k)]

        place = code.offset(sums, n, "float")
        (total,) = code.loop(0, 16, 1, term, [code.load(place, "float").cast("fpext", "double")])
        code.store(_truncated(total), place)

    code.loop(0, count, 1, update)
    return _returning(code, [code.load(place, "float") for place in places])


def _described(code, descriptor, is_across, own, k):
    start, leading, stride = ((descriptor >> shift & 0x3FFF) << 4 for shift in (0, 16, 32))
    row_bytes = descriptor.like(256) >> (descriptor >> 62)
    row, column = (k, own * 2) if is_across else (own, k * 2)
    strip = code.binary("udiv", column, row_bytes)
    address = start + strip * leading + (row >> 3) * stride + (row & 7) * row_bytes
    address += column & (row_bytes - 1)
    address ^= (address >> 7 & ((row_bytes >> 4) - 1)) << 4
    element = code.offset(Val(code, "@large", "ptr"), address - _BASE)
    return _widened(code.load(element, "i16").resize(32))
