"""Decides whether a value is computed where it is used, or stored, and says why it is stored."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from plait.backend.costs import LINE_BYTES, CostModel, weight
from plait.backend.kernel.combiners import is_pointwise
from plait.backend.kernel.cones import Cone, most_elements
from plait.backend.kernel.elements import cycled_source, is_matrix_product, is_reduction
from plait.backend.kernel.group import FusionGroup
from plait.backend.kernel.nodes import Element
from plait.dialects import stablehlo as hlo
from plait.dialects.lengths import EXTENT
from plait.dialects.stablehlo.rounding import is_regrouped, summed_count
from plait.index.extents import bound
from plait.ir import Op, Value
from plait.ir.types import F32
from plait.opt.tensor.constants import repeated_scalar

Requests = Mapping[FusionGroup, Sequence[Element]]

MOST_INSTRUCTIONS = 600  # In one kernel, since LLVM's time grows faster than its input.
SMALL_ELEMENTS = 4096  # Up to here, a launch costs more than any way of fusing.
_MOST_INDEX_DEPTH = 24  # Divisions inside divisions, through which each simplification recurses.
_LARGEST_ADDRESS = 1 << 56  # In elements. In bytes, and with a few added up, it still fits 64 bits.
# Operands of a fused concatenation, every one of which is computed for each element. Where it is
# small or interleaves them, a kernel for each would cost more, so it may have more.
_MOST_PARTS, _MOST_SMALL_PARTS = 4, 16
_MOST_SERIAL_WORK = 400_000  # Weight times elements: about what is worth sharing among threads.
_ENOUGH_TASKS = 16  # For a long reduction to keep a CPU's cores busy.
_HIDDEN_SHARE = 0.3  # Of the time that a vector takes to reach memory, arithmetic gets this free.
_NEAR_STEPS = 4  # Ops to search back for values that a kernel has. The search doubles with each.
_MOST_SEQUENTIAL_WEIGHT = 5.0  # For each element. Storing it and loading it back is about as much.
_MOST_SOURCE_ELEMENTS = 64  # For each element of a value, so that a small slice is not overcharged.

_PLAIN_VIEWS = (hlo.RESHAPE, hlo.BROADCAST_IN_DIM, hlo.TRANSPOSE, hlo.REVERSE, hlo.SLICE)


def is_free(op: Op) -> bool:
    """Whether the op only moves an index or makes a number, so that repeating it costs nothing."""
    if op.kind is hlo.CONCATENATE:
        return cycled_source(op) is not None
    return op.kind in _PLAIN_VIEWS or op.kind in (hlo.CONSTANT, hlo.IOTA, EXTENT)


def writes_by_parts(op: Op, requests: Requests, is_needed: bool) -> bool:
    """Whether a concatenation is better written a part at a time than chosen at each element."""
    if cycled_source(op):
        return False
    shape, d = op.result.shape, op["dimension"]
    is_interleaving = most_elements(op.result) <= SMALL_ELEMENTS or (
        d == len(shape) - 1 and bound(shape[d]) <= _MOST_PARTS
    )
    if is_interleaving:
        return len(op.operands) > _MOST_SMALL_PARTS
    return is_needed or _is_direct(requests) or len(op.operands) > _MOST_PARTS


def _is_direct(requests: Requests) -> bool:
    return any(group.demands[e].direct for group, elements in requests.items() for e in elements)


def updates_in_place(op: Op) -> bool:
    """Whether a `dynamic_update_slice` changes so little that the rest is best left alone."""
    whole, part = op.result.tensor, op.operands[1].tensor
    return bound(whole.size - 2 * part.size) > 0


def reason_to_store(op: Op, requests: Requests, cone: Cone, costs: CostModel) -> str:
    """Why the op's results go to memory; empty if each kernel that uses them computes them."""
    asked = [(group, element) for group, elements in requests.items() for element in elements]
    if any(index.depth > _MOST_INDEX_DEPTH for _, element in asked for index in element.indices):
        return "the views over it make its index too deep"
    if any(_may_overflow(op, element) for _, element in asked):
        return "the views over it make its index too large"
    if cone.owns_product and _moves_last_dimension(op) and not _is_one_epilogue(asked):
        return "a matrix product can write it in this order at no cost"
    if is_free(op):
        return ""
    if op.kind is not hlo.DYNAMIC_SLICE and _is_direct(requests):
        return "a matrix product reads it many times"
    if any(group.size > MOST_INSTRUCTIONS for group in requests):
        return "the kernel that uses it is full"
    is_large = most_elements(op.results[0]) > SMALL_ELEMENTS
    is_costly = cone.whole > _MOST_SEQUENTIAL_WEIGHT * costs.arithmetic
    if is_large and is_costly and any(group.is_sequential for group in requests):
        return "its user takes elements one by one, which would leave lanes and threads idle"
    if is_matrix_product(op):
        is_alone = _is_one_epilogue(asked)
        return "" if is_alone else "a matrix product is only fused with one elementwise use"
    if is_regrouped(op) and len(asked) > 1:
        return "computed twice, a long sum could be rounded in two ways"
    if is_reduction(op) and (reason := _reason_to_reduce_apart(op, asked, cone, costs)):
        return reason
    if _recomputing_cost(op, requests, cone, costs) > _storing_cost(op, requests, costs):
        return "computing it at each use would cost more"
    return ""


def _may_overflow(op: Op, element: Element) -> bool:
    """Whether the op could take this element's index past 64 bits.

    Under padding an index strays out of bounds, and each strided slice below takes it further. An
    index that is n times its extent leads to addresses of up to n times the operand's size.
    """
    places = zip(element.indices, element.value.shape, strict=True)
    overshoot = max([index.magnitude // bound(extent) for index, extent in places], default=0)
    sizes = (most_elements(x) for x in (*op.operands, element.value))
    return overshoot > 1 and overshoot * max(sizes) > _LARGEST_ADDRESS


def _moves_last_dimension(op: Op) -> bool:
    return op.kind is hlo.TRANSPOSE and op["permutation"][-1] != op.result.tensor.rank - 1


def _is_one_epilogue(asked: Sequence[tuple[FusionGroup, Element]]) -> bool:
    """Whether just one kernel asks, and it could be the matrix kernel that makes the element."""
    if len(asked) != 1:
        return False
    ((group, element),) = asked
    is_simple = group.is_open and not (group.has_product or group.has_reduction)
    return is_simple and group.visits_once(element, whole_nest=True)


def _reason_to_reduce_apart(
    op: Op, asked: Sequence[tuple[FusionGroup, Element]], cone: Cone, costs: CostModel
) -> str:
    """Why a reduction needs a kernel of its own; empty if it does not."""
    size = most_elements(op.results[0])
    is_long = max(cone.whole / costs.arithmetic, bound(summed_count(op))) * size > _MOST_SERIAL_WORK
    for group, element in asked:
        if group.has_product:
            return "a matrix product's epilogue holds no reduction"
        if is_long and group.parallel_trips(element) < min(size, _ENOUGH_TASKS):
            return "inside its user, it would run on too few threads"
    return ""


def _repeats(op: Op, requests: Requests) -> tuple[int, int]:
    """How many more elements than it has would be computed: within kernels, and across them."""
    size = most_elements(op.results[0])
    counts = [
        sum({e.indices: group.evaluations(e) for e in elements}.values())
        for group, elements in requests.items()
    ]
    distinct = sum(min(count, size) for count in counts)
    return sum(counts) - distinct, max(0, distinct - size)


def _recomputing_cost(op: Op, requests: Requests, cone: Cone, costs: CostModel) -> float:
    """The cycles that computing the op at each use adds to computing it once."""
    within, across = _repeats(op, requests)
    size, lanes = max(1, most_elements(op.results[0])), costs.lanes(F32)
    copies = sum(len({e.indices for e in elements}) for elements in requests.values())

    # Under a plain broadcast, a little arithmetic hides behind the traffic of the larger result.
    hidden = _HIDDEN_SHARE * costs.memory_line * costs.vector_bytes / LINE_BYTES
    inside = within * (cone.own - hidden * (copies <= 2 * len(requests))) / lanes

    # Another kernel has to read the sources again; the same one finds them in its cache.
    traffic = sum(
        _traffic(x, costs) * min(most_elements(x) / size, _MOST_SOURCE_ELEMENTS)
        for x in cone.sources
    )
    code = (copies - 1) * min(cone.whole / costs.arithmetic, MOST_INSTRUCTIONS) if across else 0
    anew = across * (cone.whole * costs.recomputing / lanes + traffic) + code * costs.extra_code
    later = sorted(requests, key=lambda group: group.position)[:-1]
    near = [_weight_from_what_it_has(g, e, _NEAR_STEPS) for g in later for e in requests[g]]
    from_near = size * sum(near) * costs.arithmetic * costs.recomputing / lanes
    return inside + (min(anew, from_near) if near else anew)


def _weight_from_what_it_has(group: FusionGroup, element: Element, steps: int) -> float:
    """What an element adds to a kernel that needs its sources anyway, as gradients often do."""
    op = element.value.op
    if op is not None and (op.kind is hlo.CONSTANT or repeated_scalar(element.value)):
        return 0.0
    if op is None or not steps or not is_pointwise(op):
        return math.inf
    operands = [Element(x, element.indices) for x in op.operands if x.shape]
    behind = [
        _weight_from_what_it_has(group, x, steps - 1) for x in operands if x not in group.demands
    ]
    return weight(op.kind, op.result.tensor.element) + sum(behind)


def _storing_cost(op: Op, requests: Requests, costs: CostModel) -> float:
    """The cycles that storing the op, and loading it at each use, add to computing it once."""
    size = most_elements(op.results[0])
    within, across = _repeats(op, requests)
    trip = sum(_traffic(result, costs) for result in op.results)
    rereading = within * F32.dtype.itemsize * costs.l1_line / LINE_BYTES
    # A write first reads its cache line, so writing and reading back are three trips.
    return costs.extra_kernel + (3 * size + across) * trip + rereading


def _traffic(value: Value, costs: CostModel) -> float:
    """The cycles that move one element to or from wherever the value lives."""
    return costs.traffic(bound(value.tensor.nbytes)) * value.tensor.element.dtype.itemsize
