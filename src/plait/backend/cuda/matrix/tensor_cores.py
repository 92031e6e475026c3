"""One step of a matrix product's sum, by the instructions of each generation of tensor cores.

Both leave a warp with the sums of some squares, of which each of its threads holds eight. Each is a
generator that pauses between instructions, so that the caller can fill the waits with other work.
"""

from __future__ import annotations

import itertools
from collections.abc import Generator, Sequence
from typing import NamedTuple

from plait.backend.codegen.llvm import Val
from plait.backend.cuda.matrix.panels import DEPTH, Panel
from plait.backend.cuda.matrix.parts import PART_BYTES, PARTS, TERMS
from plait.backend.cuda.unit import WARP, ThreadCode

SIDE = 16
_HALF = SIDE // 2
_GROUP_ROWS = 4 * SIDE  # Those of a warpgroup: four warps, one below another.
_SWIZZLES = {128: 1, 64: 2, 32: 3}  # A descriptor's code for each length of row, in bytes.

# It gives sums to add, each time for all the squares in one row of the warp's, which it names.
PartialSums = Generator[tuple[int, Sequence[Val]] | None, None, None]


class WarpPanel(NamedTuple):
    """The part of a panel that one warp multiplies."""

    panel: Panel
    stage: Val  # Where the panel starts in shared memory, in bytes.
    start: Val  # Along the factor's own loops.
    extent: int

    def offset(self, own: Val, summed: Val) -> Val:
        return self.panel.offset(*((summed, own) if self.panel.is_across else (own, summed)))


def by_warps(code: ThreadCode, left: WarpPanel, right: WarpPanel) -> PartialSums:
    """Multiply in Ampere's way: a warp loads squares into registers, and takes them by halves."""
    for k in range(0, DEPTH, SIDE):
        rights = [_square(code, right, j, k, False) for j in range(0, right.extent, SIDE)]
        halves = [[part[n : n + 2] for part in square] for square in rights for n in (0, 2)]
        for row in range(left.extent // SIDE):
            square = _square(code, left, row * SIDE, k, True)
            sums = [[code.constant(0, "float")] * 4 for _ in halves]
            for i, j in TERMS:  # The halves take turns, so that none waits for its last term.
                sums = [
                    _four_from(code, "mma.m16n8k16.row.col.bf16", [*square[i], *half[j], *own])
                    for half, own in zip(halves, sums, strict=True)
                ]
            yield row, [x for own in sums for x in own]


def _square(code: ThreadCode, share: WarpPanel, own: int, k: int, is_left: bool) -> list[list[Val]]:
    """This thread's four words of each part. It points at one row of one quarter of the square."""
    panel = share.panel
    quarter, row = code.divide(code.divide(code.thread, WARP)[1], _HALF)
    # A left square's quarters count along its own loops first, and a right one's along the sum.
    slow, quick = (half * _HALF for half in code.divide(quarter, 2))
    along_own, along_sum = (quick, slow) if is_left else (slow, quick)
    offset = share.offset(share.start + along_own + own, along_sum + k) + row * panel.row_bytes
    first = code.offset(code.large_shared, share.stage + panel.swizzled(offset))
    name = f"ldmatrix.sync.aligned.m8n8.x4{'.trans' * panel.is_across}.b16.p3"
    rows = [code.offset(first, part * panel.part_bytes) for part in range(PARTS)]
    return [_four_from(code, name, [code.as_shared(row)], "i32") for row in rows]


def _four_from(
    code: ThreadCode, name: str, arguments: Sequence[Val], scalar: str = "float"
) -> list[Val]:
    return code.members(code.call(f"llvm.nvvm.{name}", arguments, _struct(scalar, 4)), scalar, 4)


def by_warpgroups(code: ThreadCode, left: WarpPanel, right: WarpPanel) -> PartialSums:
    """Multiply in Hopper's way: four warps ask for a product of panels, and need not wait."""
    assert left.extent == SIDE
    group = left._replace(start=left.start & -_GROUP_ROWS)
    count, flags = right.extent // 2, f"{left.panel.is_across:d}, {right.panel.is_across:d}"
    registers = ", ".join(f"${n}" for n in range(count))
    name = f"wgmma.mma_async.sync.aligned.m64n{right.extent}k16.f32.bf16.bf16"
    firsts = [_descriptor(code, share) for share in (group, right)]
    sums: list[Val] = []
    code.assembly("wgmma.fence.sync.aligned;")
    for parts, k in itertools.product(TERMS, range(0, DEPTH, SIDE)):
        descriptors = [
            first + _descriptor_step(share.panel, part, k)
            for first, share, part in zip(firsts, (left, right), parts, strict=True)
        ]
        text = f"{name} {{{registers}}}, ${count}, ${count + 1}, {bool(sums):d}, 1, 1, {flags};"
        sums = _with_sums(code, text, count, descriptors, sums)
        yield None
    wait = "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
    yield 0, _with_sums(code, wait, count, [], sums)


def publish_to_warpgroups(code: ThreadCode) -> None:
    """Let Hopper's tensor cores see this thread's writes to shared memory."""
    code.assembly("fence.proxy.async.shared::cta;")


def _descriptor(code: ThreadCode, share: WarpPanel) -> Val:
    """Says where a share starts, and how far apart its strips and its groups of eight rows lie."""
    panel = share.panel
    address = code.large_shared_address + share.stage + share.offset(share.start, code.index(0))
    strides = panel.strip_bytes >> 4 << 16 | 8 * panel.row_bytes >> 4 << 32
    return (address >> 4).resize(64) | strides | _SWIZZLES[panel.row_bytes] << 62


def _descriptor_step(panel: Panel, part: int, k: int) -> int:
    return part * panel.part_bytes + k * (panel.row_bytes if panel.is_across else PART_BYTES) >> 4


def _with_sums(
    code: ThreadCode, text: str, count: int, descriptors: Sequence[Val], sums: Sequence[Val]
) -> list[Val]:
    """An instruction that updates the sums in their registers. There may be none yet."""
    constraints = ["=f"] * count + ["l"] * len(descriptors) + list(map(str, range(len(sums))))
    updated = code.assembly(text, constraints, [*descriptors, *sums], _struct("float", count))
    return code.members(updated, "float", count)


def _struct(scalar: str, count: int) -> str:
    return f"{{{', '.join([scalar] * count)}}}"
