"""Estimates the work behind each value, and the size of each op's code, for fusion to weigh.

Work is in cycles for one vector's worth of float32: that is the loop that most kernels become.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from plait.backend.costs import CostModel, weight
from plait.backend.kernel.combiners import is_pointwise
from plait.backend.kernel.elements import is_matrix_product, is_reduction
from plait.backend.kernel.nodes import Node
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.rounding import summed_count
from plait.index.extents import bound
from plait.ir import Op, Value
from plait.ir.types import F32

_INSTRUCTIONS_PER_WEIGHT = 1.5  # So a simple op is about one.
_DIVISION_INSTRUCTIONS = 3  # By a constant: a multiplication, a shift and a correction.
_REDUCTION_INSTRUCTIONS = 8  # For its loop and its accumulators.
_LOOKUP_WEIGHT = 4.0  # A load, after a minimum and a maximum that clamp its index.
_MOST_SOURCES = 16  # Values that a cone lists. A bound keeps the analysis linear in the program.
_MOST_CYCLES = 1e6  # A cone counts shared work once for each use, which can grow exponentially.


class Cone(NamedTuple):
    """An estimate of the work behind each element of a value, back to what is in memory."""

    own: float  # The part that no other value uses.
    whole: float  # With the work that it shares.
    sources: frozenset[Value]  # What it reads, or some of that if there is a great deal.
    has_product: bool = False
    owns_product: bool = False  # Whether one lies behind it that nothing else uses.


def cones(
    ops: Sequence[Op], results: Sequence[Value], fuses: Callable[[Op], bool], costs: CostModel
) -> dict[Value, Cone]:
    """The cone of each value that a kernel could compute. All others are in memory."""
    uses = Counter([*results, *(value for op in ops for value in set(op.operands))])
    found: dict[Value, Cone] = {}
    for op in ops:
        if op.kind is hlo.OPTIMIZATION_BARRIER:  # The halves of split reductions stay related.
            for result, x in zip(op.results, op.operands, strict=True):
                sources = found[x].sources if x in found else frozenset([x])
                found[result] = Cone(costs.load, costs.load, sources)
        elif is_matrix_product(op):
            loaded = _loaded(op.result, costs)
            found[op.result] = loaded._replace(has_product=True, owns_product=True)
        elif fuses(op):
            found.update(dict.fromkeys(op.results, _cone(op, found, uses, costs)))
    return found


def most_elements(value: Value) -> int:
    """The value's size when every run-time length is at its bound, as estimates assume."""
    return bound(value.tensor.size)


def _loaded(value: Value, costs: CostModel) -> Cone:
    return Cone(costs.load, costs.load, frozenset([value]))


def _cone(op: Op, found: Mapping[Value, Cone], uses: Mapping[Value, int], costs: CostModel) -> Cone:
    size = max(1, most_elements(op.results[0]))
    reads = bound(summed_count(op)) if is_reduction(op) else 1
    own = whole = _price(op, costs) * reads
    sources: frozenset[Value] = frozenset()
    has_product = owns_product = False
    for operand in dict.fromkeys(op.operands):
        cone = found.get(operand) or _loaded(operand, costs)
        # What is behind a small operand is computed once for many elements.
        share = min(reads, most_elements(operand) / size)
        is_shared = uses[operand] > 1 and cone.own > costs.load
        own += share * (costs.load if is_shared else cone.own)
        whole += share * cone.whole
        has_product |= cone.has_product and share == 1
        owns_product |= cone.owns_product and share == 1 and uses[operand] == 1
        if len(sources) < _MOST_SOURCES:
            sources |= cone.sources
    return Cone(own, min(whole, _MOST_CYCLES), sources, has_product, owns_product)


def reduced_together(ops: Sequence[Op], found: Mapping[Value, Cone]) -> dict[Value, set[Value]]:
    """For each value in memory, those that some reduction reads beside it."""
    partners: dict[Value, set[Value]] = {}
    for op in ops:
        if op.kind is hlo.REDUCE and (cone := found.get(op.results[0])):
            for source in cone.sources:
                partners.setdefault(source, set()).update(cone.sources)
    return partners


def _price(op: Op, costs: CostModel) -> float:
    """The cycles of the op alone. A gather of rows loads whole vectors; any other, single lanes."""
    is_elementwise_gather = op.kind is hlo.GATHER and math.prod(op["slice_sizes"]) == 1
    if is_elementwise_gather and any(bound(last) > 1 for last in op.result.shape[-1:]):
        return costs.gather_lane * costs.lanes(F32)
    return _weight(op) * costs.arithmetic


def _weight(op: Op) -> float:
    if is_pointwise(op):
        return weight(op.kind, op.operands[-1].tensor.element)
    if op.kind is hlo.GATHER:
        return _LOOKUP_WEIGHT
    if op.kind is hlo.CONCATENATE:
        return len(op.operands)
    return float(op.kind in (hlo.PAD, hlo.DYNAMIC_UPDATE_SLICE) or is_reduction(op))


def code_size(op: Op) -> float:
    """Roughly how many instructions one copy of the op takes."""
    return _INSTRUCTIONS_PER_WEIGHT * _weight(op) + _REDUCTION_INSTRUCTIONS * is_reduction(op)


def index_size(element: Node, definition: Node) -> float:
    """The instructions for the divisions that a view adds to an index."""
    before, after = (
        {p for i in x.indices if i.depth for p in i.parts()} for x in (element, definition)
    )
    return _DIVISION_INSTRUCTIONS * len(after - before)
