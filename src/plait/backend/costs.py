"""The cost model: for each kind of processor, its lanes, its caches, and what things cost on it.

Every price is in cycles of one core, which on a GPU is one multiprocessor. A price that does not
say otherwise is for one vector: a register on a CPU, and a warp's 32 floats on a GPU.

Prices steer what is fused, which loop fills the lanes and how work is cut into tasks. They are
constants, never timed at run time. On a CPU they leave the bits of elementwise ops and of sums
alone, since `kernel/grouping.py` groups a sum by its shapes. But a matrix product's order follows
its tile, so a change of prices can move its last bits, as a change of processor can.

Each figure names its evidence:

- *measured*: by `python benchmarks/prices.py` on the EPYC of docs/performance.md, unless it names
  other hardware.
- *vendor*: the maker's figure.
- *tuned*: chosen so that the programs in benchmarks/ ran well. It is no measurement of the thing
  itself. A threshold elsewhere in `backend` that gives no evidence is of this kind too.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.ir import ElementType, Kind, OpDef
from plait.records import record

LINE_BYTES = 64  # Of a cache line, on x86-64 and on Arm's servers.

_SIMPLE = (
    *(hlo.ADD, hlo.SUBTRACT, hlo.MULTIPLY, hlo.NEGATE, hlo.ABS, hlo.CONVERT, hlo.BITCAST_CONVERT),
    *(hlo.AND, hlo.OR, hlo.XOR, hlo.NOT, hlo.COMPARE, hlo.SELECT, hlo.IS_FINITE, chlo.SQUARE),
    *(hlo.SHIFT_LEFT, hlo.SHIFT_RIGHT_LOGICAL, hlo.SHIFT_RIGHT_ARITHMETIC),
    *(hlo.REAL, hlo.IMAG, hlo.COMPLEX, chlo.CONJ, hlo.FLOOR, hlo.CEIL, hlo.ROUND_NEAREST_EVEN),
)
# Tuned, as a vector's cycles. Measured: add 0.3, maximum 1.9, divide 2.2, exponential 7.9, log 9.5
# and power 85.
_WEIGHTS: dict[OpDef, float] = {
    **dict.fromkeys(_SIMPLE, 0.7),
    **dict.fromkeys((hlo.MAXIMUM, hlo.MINIMUM, hlo.CLAMP, hlo.SIGN), 1.5),
    **dict.fromkeys((hlo.EXPONENTIAL, hlo.DIVIDE, hlo.RSQRT), 9.0),
    **dict.fromkeys((hlo.POWER, hlo.ATAN2, hlo.REMAINDER, chlo.LGAMMA, chlo.DIGAMMA), 48.0),
}
_FUNCTION_WEIGHT = 16.0  # Of any op that the table leaves out: a logarithm, a sine and the like.
_COMPLEX_SCALE = 8  # A complex product is six real ops, and shuffles to part its operands.


def weight(kind: OpDef, element: ElementType) -> float:
    """How much code an elementwise op is, on any target. A load weighs 1.

    Limits on the size of a kernel count weights and not cycles, since they bound compile time.
    """
    scale = _COMPLEX_SCALE if element.kind is Kind.COMPLEX else 2 if element.bits == 64 else 1
    return _WEIGHTS.get(kind, _FUNCTION_WEIGHT) * scale


@record
class CostModel:
    """What fusion must know of any processor."""

    vector_bytes: int
    l2_bytes: int
    arithmetic: float  # For each unit of an op's `weight`.
    load: float  # From the first cache.
    gather_lane: float  # For each lane that is loaded from an address of its own.
    l1_line: float  # To move `LINE_BYTES` to or from the first cache,
    l2_line: float  # the second,
    memory_line: float  # and memory.
    launch: float  # To start a kernel.
    # Fusion charges these two for one more kernel, and for one more unit of weight in a kernel.
    # They stand for compile time as well as for run time.
    extra_kernel: float
    extra_code: float
    # What arithmetic counts for when a second kernel repeats it, as a multiple of its price.
    recomputing: float

    def lanes(self, element: ElementType) -> int:
        """How many such elements a vector holds."""
        return max(1, self.vector_bytes // element.dtype.itemsize)

    def op(self, kind: OpDef, element: ElementType, lanes: int) -> float:
        """The price of an elementwise op on so many lanes, which may fill several vectors."""
        if element.kind is Kind.COMPLEX:
            vectors = _COMPLEX_SCALE * max(1.0, 4 * lanes / self.vector_bytes)
        else:
            vectors = max(1.0, lanes / self.lanes(element))
        return _WEIGHTS.get(kind, _FUNCTION_WEIGHT) * vectors * self.arithmetic

    def traffic(self, nbytes: int) -> float:
        """The price of each byte that moves to or from a tensor of this size.

        A tensor stays in the second cache, from one kernel to the next, if it fills at most half.
        """
        return (self.l2_line if nbytes <= self.l2_bytes // 2 else self.memory_line) / LINE_BYTES


@record
class CpuCostModel(CostModel):
    """What scheduling must know of a CPU besides. The sizes of the caches are only typical."""

    registers: int  # How many vector registers there are.
    l3_bytes: int  # Shared by the cores.
    store: float  # To the first cache.
    masked_store: float
    scatter_lane: float  # For each lane that is stored at an address of its own.
    transpose: float  # For each vector of a square that is loaded and transposed in registers.
    index_division: float  # A quotient or a remainder by a constant.
    latency: float  # Of a step of a sum, which waits for the one before.
    multiply_add: float  # In the matrix kernel's inner loop, where nothing waits,
    tile_load: float  # and for a load there.
    tile_scatter: float  # To store a vector of its results down a column, which misses the cache.
    handover: float  # The least work that is worth handing to another thread.


AVX2 = CpuCostModel(
    vector_bytes=32,
    registers=16,
    l2_bytes=512 << 10,  # The EPYC's, as is the next.
    l3_bytes=32 << 20,
    arithmetic=1.0,  # By definition: see the weights.
    load=1.0,  # Tuned, as is the next. Measured: 1.8 for the two together.
    store=2.0,
    masked_store=8.0,  # Tuned.
    gather_lane=1.125,  # Tuned. Measured: 1.4.
    scatter_lane=2.25,  # Tuned. Measured: 2.0.
    transpose=5.0,  # Tuned. Measured: 1.9 more than a plain load, within the first cache.
    index_division=4.0,  # Tuned.
    latency=4.0,  # Vendor: a fused multiply-add's, on Zen 3 and on Skylake,
    multiply_add=0.5,  # both of which start two in each cycle.
    tile_load=0.65,  # Tuned: nearly two in each cycle.
    tile_scatter=60.0,  # Tuned. At 39, `x @ w.T` with 12 rows runs 1.3 times as long on the EPYC.
    l1_line=1.0,  # Vendor: two loads of 32 bytes in each cycle.
    l2_line=2.0,  # Vendor: 32 bytes in each cycle. Measured: 1.2.
    memory_line=10.0,  # Tuned, for cores that share the memory. Measured, for one alone: 6.1.
    launch=32.0,  # Tuned, as are all the rest.
    handover=12_000.0,
    extra_kernel=2500.0,
    extra_code=37.5,
    # A value that waits for a later kernel holds its memory meanwhile. At the full price, more
    # would be stored, and a training step's peak memory would rise.
    recomputing=0.5,
)
# The others differ in their registers, and in what follows from those. The prices were tuned on
# the Xeon of docs/performance.md too, but never on an Arm processor or for SSE.
AVX512 = replace(
    AVX2,
    vector_bytes=64,
    registers=32,
    l2_bytes=1 << 20,  # Vendor: Skylake's.
    masked_store=AVX2.store,  # Any instruction takes a mask.
    recomputing=1.0,  # The same for each element as with AVX2, as it is for the next two.
)
SSE = replace(AVX2, vector_bytes=16, recomputing=0.25)
NEON = replace(SSE, registers=32, l2_bytes=1 << 20)  # Vendor: the cache of a Neoverse V1.


class BlockTile(NamedTuple):
    """A tile of the result that one block of a GPU's matrix kernel can take, and its price."""

    rows: int
    columns: int
    warps_down: int
    resident: int  # How many blocks a multiprocessor runs at once.
    multiply_add: float  # The price of each one of floats, in a large product.
    overhead: int  # Starting and finishing a tile take as long as so many terms of its sum.


@record
class GpuCostModel(CostModel):
    """What scheduling must know of a GPU besides."""

    architecture: str  # LLVM's name for it.
    cores: int
    tiles: tuple[BlockTile, ...]
    cublas_multiply_add: float  # For each one of floats, in a large product.
    cublas_call: float  # With a launch for the epilogue.
    partial_sum: float  # To write one float of a product's partial sums, and to read it back.


# Vendor: an H100 SXM has 132 multiprocessors at up to 1.98 GHz.
_H100_CORES = 132
_H100_SECOND = _H100_CORES * 1.98e9  # The cycles of all of them in one second.


def _on_h100(teraflops: float) -> float:
    """The price of one multiply-add in a product that was measured at this speed."""
    return 2 * _H100_SECOND / (teraflops * 1e12)


HOPPER = GpuCostModel(
    architecture="sm_90a",
    cores=_H100_CORES,
    vector_bytes=128,
    l2_bytes=50 << 20,  # Vendor.
    arithmetic=0.4,  # Vendor: four warps add in each cycle, and an addition weighs 0.7.
    load=0.4,  # Tuned, as is the next.
    gather_lane=0.05,
    l1_line=0.5,  # Vendor: 128 bytes in each cycle.
    l2_line=5.0,  # Tuned: it is only twice as quick as memory, so it is not counted on.
    memory_line=5.0,  # Vendor: 3.35 TB/s.
    launch=2e-6 * _H100_SECOND,  # Measured on an H100, as are the tiles and the next three.
    tiles=(
        BlockTile(128, 128, 8, 1, _on_h100(99), 100),
        BlockTile(128, 64, 8, 2, _on_h100(82), 55),
        BlockTile(64, 64, 4, 2, _on_h100(57), 55),
    ),
    cublas_multiply_add=_on_h100(45),
    cublas_call=8e-6 * _H100_SECOND,
    partial_sum=2.7e-12 * _H100_SECOND,
    extra_kernel=62_500.0,  # Tuned on an H100, as are the next two.
    extra_code=18.75,
    recomputing=2.5,  # A thread's lanes and rows share what they repeat; two kernels cannot.
)
# No card of the other two generations has been measured, so they take Hopper's prices, but for
# its warpgroup instructions. The speeds of these tiles are those of an H100 that does without them.
AMPERE = replace(
    HOPPER,
    architecture="sm_80",
    tiles=(
        BlockTile(128, 128, 4, 1, _on_h100(55), 45),
        BlockTile(128, 64, 4, 2, _on_h100(53), 40),
        BlockTile(64, 64, 4, 2, _on_h100(48), 30),
    ),
    cublas_multiply_add=_on_h100(25),  # Assumed: as far behind the best tile as on Hopper.
)
AFTER_HOPPER = replace(AMPERE, architecture="sm_90")  # The driver compiles this for later GPUs.


def gpu_cost_model(capability: int) -> GpuCostModel:
    """The model for a GPU of this compute capability, such as 90 for 9.0."""
    return HOPPER if capability == 90 else AFTER_HOPPER if capability > 90 else AMPERE
