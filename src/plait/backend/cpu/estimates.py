"""Estimates the cycles that loops take, given which of them fills the lanes."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from plait.backend.codegen.elements import register_scalar
from plait.backend.codegen.llvm import bits_of
from plait.backend.costs import LINE_BYTES, CpuCostModel
from plait.backend.cpu.interleaving import MOST_FIELDS, MOST_SHUFFLED_FIELDS
from plait.backend.kernel.analysis import (
    Neighbours,
    Steady,
    distance,
    needed_before,
    slope,
    steady_parts,
    varying,
)
from plait.backend.kernel.loops import most_trips
from plait.backend.kernel.nodes import (
    Apply,
    Effect,
    Grouping,
    Load,
    Loops,
    Node,
    Order,
    Reduce,
    Reduced,
    Store,
    walk,
)
from plait.index import Index, Var, ceil_div
from plait.index.extents import bound, is_fixed
from plait.ir import ElementType

MOST_LANES = 64  # In one trip of a vector loop: the bytes of the widest register.
_FAR_BYTES = 2 * LINE_BYTES  # Lanes so far apart have a cache line each, which doubles their price.


class VectorLoop(NamedTuple):
    """The loop that fills the lanes, and how many of its trips run at once."""

    variable: Var | None
    lanes: int

    def repeats(self, loops: Loops) -> int:
        """How many times the body of the loops runs."""
        if self.variable is not None and self.variable in loops:
            return (
                most_trips(loops) // self.variable.bound * ceil_div(self.variable.bound, self.lanes)
            )
        return most_trips(loops)

    @property
    def is_masked(self) -> bool:
        """Whether it is too short for one whole trip, even with a narrower vector."""
        extent = self.variable.extent if self.variable else 1
        return bound(extent) < self.lanes and (not is_fixed(extent) or extent.bit_count() > 1)


SCALAR = VectorLoop(None, 1)


def native_lanes(nodes: Iterable[Node], vector_bytes: int) -> int:
    """The lanes that fill one register with most of the nodes, and at most two with any."""
    sizes = sorted(_register_bits(node.element) for node in nodes) or [32]
    usual, largest = sizes[len(sizes) * 3 // 4], sizes[-1]
    return max(2, min(MOST_LANES, 8 * vector_bytes // max(usual, largest // 2)))


@functools.cache
def _register_bits(element: ElementType) -> int:
    return max(8, bits_of(register_scalar(element)))


def vectorised(roots: Iterable[Node], variable: Var | None, costs: CpuCostModel) -> VectorLoop:
    """The loop with the lanes that it would have, if it computed the roots."""
    if variable is None:
        return SCALAR
    return VectorLoop(variable, native_lanes(varying(roots, variable), costs.vector_bytes))


def nest_cost(
    roots: Sequence[Node],
    loops: Loops,
    vector: VectorLoop,
    costs: CpuCostModel,
    inner: bool = False,
) -> float:
    """The cycles to run the loops once. An `inner` nest leaves out what is computed before it."""

    def children(node: Node) -> Sequence[Node]:
        parts = needed_before(node.reduce) if isinstance(node, Reduced) else node.children
        return [part for part in parts if not inner or not part.variables.isdisjoint(loops)]

    repeats = [vector.repeats(loops[:depth]) for depth in range(len(loops) + 1)]
    steady: Container[Steady] = ()
    if (variable := vector.variable) is not None and variable in loops:
        known = frozenset(loops).union(*[root.variables for root in roots])
        steady = steady_parts(roots, variable, known.difference(loops[loops.index(variable) + 1 :]))
    nodes = list(walk(roots, children))
    neighbours = Neighbours(nodes)
    stores = [node for node in roots if isinstance(node, Store)]
    scans = {store.scan for store in stores if store.effect is Effect.SCAN}
    fields = Counter((store.buffers, store.address.terms) for store in stores)
    siblings: dict[tuple[Loops, VectorLoop, int, bool], dict[Reduce, None]] = {}
    total = 0.0
    for node in nodes:
        own = vector if variable in node.variables else SCALAR
        runs = repeats[max((n + 1 for n, v in enumerate(loops) if v in node.variables), default=0)]
        if isinstance(node, Reduced):
            key = node.reduce.loops, own, runs, node.reduce in scans
            siblings.setdefault(key, {})[node.reduce] = None
        elif isinstance(node, Store):
            together = fields[node.buffers, node.address.terms]
            total += _store_cost(node, own, steady, together, costs) * runs
        elif isinstance(node, Load):
            total += load_cost(node, own, steady, neighbours, costs) * runs
        elif isinstance(node, Apply):
            total += _op_cost(node, own.lanes, costs) * runs
        else:
            total += sum(_index_cost(index, own, steady, costs) for index in node.indices) * runs
    for (_, own, runs, is_scan), found in siblings.items():
        reduces = tuple(found)
        if own is SCALAR and not is_scan:
            own = reduction_vector(reduces, costs)
        total += _reduction_cost(reduces, own, costs) * runs
    return total


@functools.lru_cache(256)
def reduction_vector(reduces: tuple[Reduce, ...], costs: CpuCostModel) -> VectorLoop:
    """Which of their own loops fills the lanes, for reductions that each give a scalar."""
    loops, groupings = reduces[0].loops, {reduce.combiner.grouping for reduce in reduces}
    if Grouping.SEQUENCE in groupings or any(x.combiner.order is Order.FIXED for x in reduces):
        return SCALAR
    inputs = [x for reduce in reduces for x in reduce.inputs]
    choices = loops[-1:] if Grouping.LANES in groupings else loops[::-1]
    vectors = [vectorised(inputs, variable, costs) for variable in (*choices, None)]
    return min(vectors, key=lambda vector: _reduction_cost(reduces, vector, costs))


@functools.lru_cache(1024)
def _reduction_cost(reduces: tuple[Reduce, ...], vector: VectorLoop, costs: CpuCostModel) -> float:
    """The cycles of reductions that share their loops, and so what their inputs have in common."""
    loops, steps = reduces[0].loops, vector.repeats(reduces[0].loops)
    combiners = [[x for x in walk(r.combiner.results) if isinstance(x, Apply)] for r in reduces]
    combining = [sum(_op_cost(x, vector.lanes, costs) for x in ops) for ops in combiners]
    inputs = [x for reduce in reduces for x in reduce.inputs]
    cycles = nest_cost(inputs, loops, vector, costs, inner=True) + sum(combining) * steps
    if vector.variable is None:
        cycles = max(cycles, costs.latency * steps)
    if vector.variable in loops or any(x.combiner.grouping is Grouping.LANES for x in reduces):
        # The partial results are folded by halves, and each halving waits for the one before.
        halvings = math.log2(max(2, costs.lanes(reduces[0].element)))
        cycles += halvings * costs.latency * sum(max(1.0, cost) for cost in combining)
    return cycles


def _op_cost(node: Apply, lanes: int, costs: CpuCostModel) -> float:
    return costs.op(node.kind, node.operands[-1].element, lanes)


def _index_cost(
    index: Index, vector: VectorLoop, steady: Container[Steady], costs: CpuCostModel
) -> float:
    """An index costs as much as a load, and more for each division that stays in the loop."""
    if not index.depth or (vector.variable and slope(index, vector.variable, steady) is not None):
        return costs.load
    return costs.load + costs.index_division * (len(list(index.parts())) - 1)


def load_cost(
    load: Load,
    vector: VectorLoop,
    steady: Container[Steady],
    neighbours: Neighbours,
    costs: CpuCostModel,
) -> float:
    """The cycles of one load, in the form that `memory.read_record` would give it."""
    cost = _index_cost(load.address, vector, steady, costs)
    step = slope(load.address, vector.variable, steady)
    if step is not None and is_fixed(step):
        step = abs(step)
        if step <= MOST_SHUFFLED_FIELDS:
            return cost + (step * costs.load if step > 1 else 0)
        record = neighbours.around(load, min(step, vector.lanes, MOST_FIELDS))
        if len(record) > 1:
            span = record[-1].address.constant - record[0].address.constant + 1
            return _records_cost(span, vector, costs) * _spread(step, load.element) / len(record)
    # No instruction gathers bytes or pairs of them.
    each = costs.gather_lane * _spread(step, load.element) * (1 + (load.element.bits < 32))
    return cost + each * vector.lanes


def _store_cost(
    store: Store, vector: VectorLoop, steady: Container[Steady], fields: int, costs: CpuCostModel
) -> float:
    """The cycles of one store, among `fields` whose addresses differ only by constants."""
    step = slope(store.address, vector.variable, steady)
    if step in (0, 1, -1) or step == fields <= MOST_SHUFFLED_FIELDS:
        # `store_width` spares narrow elements the mask.
        cost = costs.masked_store if vector.is_masked and store.element.bits >= 32 else costs.store
    elif step == fields:
        cost = _records_cost(fields, vector, costs) / fields
    else:
        cost = costs.scatter_lane * _spread(step, store.element) * vector.lanes
    return cost * (most_trips(store.scan.loops) if store.effect is Effect.SCAN else 1)


def _records_cost(fields: int, vector: VectorLoop, costs: CpuCostModel) -> float:
    """The cycles to move a record for each lane, and to transpose them in rounds of shuffles."""
    rounds = math.ceil(math.log2(min(fields, vector.lanes)))
    side = 1 << rounds
    return ceil_div(fields, side) * (vector.lanes * costs.load + rounds * side * costs.arithmetic)


def _spread(step: int | None, element: ElementType) -> float:
    """By how much it multiplies the price of lanes to lie `step` elements apart."""
    return 2.0 if distance(step) * element.dtype.itemsize >= _FAR_BYTES else 1.0
