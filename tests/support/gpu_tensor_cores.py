"""The instructions that a warp runs together on tensor cores, for the emulator.

Each thread posts its registers, waits for the rest of its warp, and takes what the PTX manual's
tables of fragments give it. Sums are truncated, as the hardware's are.
"""

from plait.codegen.cuda import THREADS
from plait.codegen.cuda.unit import WARP
from plait.codegen.llvm import Code, Val

_WORDS = 6  # That a thread may post.


def definitions(shuffle):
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
        type = f"{{{', '.join(x.scalar for x in values)}}}"
        result = Val(self.code, "poison", type)
        for n, x in enumerate(values):
            result = self.code.emit(f"insertvalue {result}, {x}, {n}", type)
        return self.code.finish(result)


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
        return (packed >> (k & 1) * 16 << 16).reinterpret("float").cast("fpext", "double")

    def term(k, *sums):
        lefts = [element(warp.group, (k >> 3) * 2 + down, k) for down in (0, 1)]
        rights = [element(warp.pair * 2 + right, (k >> 3) + 4, k) for right in (0, 1)]
        return [x + lefts[n // 2] * rights[n % 2] for n, x in enumerate(sums)]

    sums = code.loop(code.constant(0, "i32"), 16, 1, term, sums, tight=True)
    truncated = [(x.reinterpret("i64") & -(1 << 29)).reinterpret("double") for x in sums]
    return warp.give([x.cast("fptrunc", "float") for x in truncated])
