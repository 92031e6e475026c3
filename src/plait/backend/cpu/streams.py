"""Loads and stores that outrun the caches: what to prefetch, and what to write past them.

Processors stop looking ahead at each page, and cannot follow many rows at once.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from plait.backend.costs import LINE_BYTES, CpuCostModel
from plait.backend.cpu.memory import pointer_to
from plait.backend.cpu.scope import Scope
from plait.backend.kernel.analysis import slope, varying
from plait.backend.kernel.nodes import TRUE, BufferId, Effect, Kernel, Load, Node, RingBuffer, Store
from plait.index import Index, Var
from plait.index.extents import bound, is_fixed, is_multiple, least

LONG_STRIDE_BYTES = 512  # From here on, the processor cannot guess the next address.
ALONG_ROWS = 2048  # How many bytes ahead to fetch, when a loop runs along memory,
DOWN_COLUMNS = 512  # and when it comes back to this row only after many others.
_MOST_STREAMS = 8  # That a kernel prefetches. A core has only a dozen or so misses in flight.
_LEAST_UNCACHED_SHARE = 1.5  # Of the last cache. A kernel that touches less may be read from there.
_MOST_CYCLES_PER_VECTOR = 12  # That it moves. A kernel that computes for longer hides the reads.
_LONGEST_STRIDE = 4  # In elements between lanes. With more, a trip would need too many prefetches.
_FEWEST_LANES = 4  # With fewer, fetching takes as long as the trip itself.


class Stream(NamedTuple):
    """The addresses that one load or store runs through."""

    buffer: BufferId
    address: Index
    itemsize: int

    @property
    def nbytes(self) -> int:
        """The bytes that it spans, with any run-time lengths in the middle of their ranges."""
        span = self.address.high - self.address.low + 1
        return (least(span) + bound(span)) // 2 * self.itemsize


def streams_of(nodes: Iterable[Node], costs: CpuCostModel) -> list[Stream]:
    """The loads and stores that outrun the cache. Of a stencil's, only the foremost is kept."""
    found: dict[object, Stream] = {}
    for node in nodes:
        if isinstance(node, (Load, Store)):
            buffer = node.buffer if isinstance(node, Load) else node.buffers[0]
            if isinstance(buffer, RingBuffer):  # It is in the cache already.
                continue
            key, offset = (buffer, node.address.terms), bound(node.address.constant)
            if key not in found or bound(found[key].address.constant) < offset:
                found[key] = Stream(buffer, node.address, node.element.dtype.itemsize)
    return [x for x in found.values() if x.nbytes >= costs.l2_bytes // 2][:_MOST_STREAMS]


def uncached_results(
    kernel: Kernel, vector: Var | None, cycles: float, costs: CpuCostModel
) -> frozenset[BufferId]:
    """The buffers that a memory-bound kernel fills in whole lines, which no cache could keep.

    A plain store would first read each of those lines.
    """
    nbytes = sum(stream.nbytes for stream in streams_of(kernel.nodes(), costs))
    is_memory_bound = cycles * costs.vector_bytes <= nbytes * _MOST_CYCLES_PER_VECTOR
    if nbytes < _LEAST_UNCACHED_SHARE * costs.l3_bytes or not is_memory_bound:
        return frozenset()

    def fills_lines(stream: Stream) -> bool:
        steps = [weight for atom, weight in stream.address.terms if atom is not vector]
        offsets = [stream.address.constant, *steps]
        is_aligned = all(is_multiple(offset * stream.itemsize, LINE_BYTES) for offset in offsets)
        return is_aligned and slope(stream.address, vector) == 1

    written = [x for x in kernel.stores if x.effect is Effect.WRITE and x.guard is TRUE]
    return frozenset(stream.buffer for stream in streams_of(written, costs) if fills_lines(stream))


def fetch(scope: Scope, streams: Iterable[Stream], ahead: int = 0) -> None:
    """Fetch what lies `ahead` bytes past what this trip's lanes touch."""
    for buffer, address, itemsize in streams:
        is_known = address.variables <= scope.known and all(
            x.source in scope.values for x in address.lookups
        )
        step = scope.slope(address) if is_known else None
        if (
            step is not None
            and is_fixed(step)
            and 0 < step <= _LONGEST_STRIDE
            and buffer not in scope.code.uncached
        ):
            first = Stream(buffer, address + ahead // itemsize, itemsize)
            _fetch_lines(scope, first, scope.lanes * step)


def fetch_next_block(scope: Scope, roots: Iterable[Node], row: Var) -> None:
    """While strips of columns go down a block of rows, fetch the next block in memory's order."""
    column, costs = scope.vector, scope.code.target.costs
    if column is None or scope.mask is not None:
        return
    size = row.extent * column.extent
    done = Index.of(column) * row.extent + Index.of(row) * scope.lanes
    for stream in streams_of(varying(roots, column), costs):
        start = stream.address - Index.of(row) * column.extent - Index.of(column)
        fits = (
            bound(size) * stream.itemsize <= costs.l2_bytes and 2 * stream.nbytes > costs.l3_bytes
        )
        if fits and start.variables <= scope.known - {row, column} and not start.lookups:
            _fetch_lines(scope, stream._replace(address=start + size + done), scope.lanes)


def _fetch_lines(scope: Scope, stream: Stream, elements: int) -> None:
    buffer, address, itemsize = stream
    for line in range(0, elements, LINE_BYTES // itemsize):
        scope.code.prefetch(pointer_to(scope, buffer, address + line, f"i{8 * itemsize}"))


def fetch_for(scope: Scope, roots: Iterable[Node], ahead: int) -> None:
    """In a whole trip of a vector loop, fetch ahead of all that the roots touch."""
    if scope.vector is not None and scope.mask is None and scope.lanes >= _FEWEST_LANES:
        fetch(scope, streams_of(varying(roots, scope.vector), scope.code.target.costs), ahead)
