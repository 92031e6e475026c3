"""How long loops would take with a given one filling the lanes, in the unit of `kernel.costs`."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Container, Sequence

from plait.backend.codegen.analysis import Neighbours, Steady, needed_before, slope, steady_parts
from plait.backend.cpu.interleaving import MOST_FIELDS, MOST_SHUFFLED_FIELDS
from plait.backend.kernel import costs
from plait.backend.kernel.loops import trips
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

LANES = 16
_GATHER, _SCATTER, _DIVISION = 18.0, 36.0, 4.0
_STORE = 2.0
_ACROSS_LANES = 16.0  # Folding a vector into a scalar.
_LATENCY = 4.0  # Of a step that waits for the one before.


def repeats(loops: Loops, vector: Var | None) -> int:
    """How many times the body of the loops runs."""
    if vector is not None and vector in loops:
        return trips(loops) // vector.extent * ceil_div(vector.extent, LANES)
    return trips(loops)


def nest_cost(
    roots: Sequence[Node], loops: Loops, vector: Var | None, inner: bool = False
) -> float:
    """The cost of running the loops once. An `inner` nest leaves out what is computed before it."""

    def children(node: Node) -> Sequence[Node]:
        parts = needed_before(node.reduce) if isinstance(node, Reduced) else node.children
        return [part for part in parts if not inner or not part.variables.isdisjoint(loops)]

    def runs(node: Node) -> int:
        depth = max((n + 1 for n, v in enumerate(loops) if v in node.variables), default=0)
        return repeats(loops[:depth], vector)

    steady: Container[Steady] = ()
    if vector is not None and vector in loops:
        known = frozenset(loops).union(*[root.variables for root in roots])
        steady = steady_parts(roots, vector, known.difference(loops[loops.index(vector) + 1 :]))
    nodes = list(walk(roots, children))
    neighbours = Neighbours(nodes)
    stores = [node for node in roots if isinstance(node, Store)]
    scans = {store.scan for store in stores if store.effect is Effect.SCAN}
    fields = Counter((store.buffers, store.address.terms) for store in stores)
    siblings: dict[tuple[Loops, Var | None, int, bool], dict[Reduce, None]] = {}
    total = 0.0
    for node in nodes:
        lanes_of = vector if vector in node.variables else None
        if isinstance(node, Reduced):
            key = node.reduce.loops, lanes_of, runs(node), node.reduce in scans
            siblings.setdefault(key, {})[node.reduce] = None
        elif isinstance(node, Store):
            step = slope(node.address, lanes_of, steady)
            total += _store_cost(node, step, fields[node.buffers, node.address.terms]) * runs(node)
        elif isinstance(node, Load):
            total += load_cost(node, lanes_of, steady, neighbours) * runs(node)
        else:
            total += _arithmetic_cost(node, lanes_of, steady) * runs(node)
    for (_, lanes_of, count, is_scan), found in siblings.items():
        reduces = tuple(found)
        own = lanes_of or (None if is_scan else reduction_vector(reduces))
        total += _reduction_cost(reduces, own) * count
    return total


@functools.lru_cache(256)
def reduction_vector(reduces: tuple[Reduce, ...]) -> Var | None:
    """Which of their own loops fills the lanes, for reductions that each give a scalar."""
    loops, groupings = reduces[0].loops, {reduce.combiner.grouping for reduce in reduces}
    if Grouping.SEQUENCE in groupings or any(x.combiner.order is Order.FIXED for x in reduces):
        return None
    choices = loops[-1:] if Grouping.LANES in groupings else loops[::-1]
    return min([*choices, None], key=lambda v: _reduction_cost(reduces, v))


@functools.lru_cache(1024)
def _reduction_cost(reduces: tuple[Reduce, ...], vector: Var | None) -> float:
    """For reductions that share their loops, and so whatever their inputs have in common."""
    loops, steps = reduces[0].loops, repeats(reduces[0].loops, vector)
    combining = [
        sum(_arithmetic_cost(node, None, ()) for node in walk(reduce.combiner.results))
        for reduce in reduces
    ]
    has_partials = vector in loops or any(x.combiner.grouping is Grouping.LANES for x in reduces)
    across = _ACROSS_LANES * sum(max(1.0, cost) for cost in combining) if has_partials else 0.0
    body = nest_cost([x for reduce in reduces for x in reduce.inputs], loops, vector, inner=True)
    return max(body + sum(combining) * steps, 0.0 if vector else _LATENCY * steps) + across


def _arithmetic_cost(node: Node, vector: Var | None, steady: Container[Steady]) -> float:
    if isinstance(node, Apply):
        return costs.op_cost(node.kind, node.operands[-1].element)
    return sum(_index_cost(index, vector, steady) for index in node.indices)


def _index_cost(index: Index, vector: Var | None, steady: Container[Steady]) -> float:
    if not index.depth or (vector and slope(index, vector, steady) is not None):
        return costs.LOAD
    return costs.LOAD + _DIVISION * (len(list(index.parts())) - 1)


def load_cost(
    load: Load, vector: Var | None, steady: Container[Steady], neighbours: Neighbours
) -> float:
    cost, step = _index_cost(load.address, vector, steady), slope(load.address, vector, steady)
    if step is not None:
        step = abs(step)
        if step <= MOST_SHUFFLED_FIELDS:
            return cost + (step if step > 1 else 0)
        record = neighbours.around(load, min(step, MOST_FIELDS))
        if len(record) > 1:
            span = record[-1].address.constant - record[0].address.constant + 1
            return _transposing_cost(span) * _spread(step) / len(record)
    # No instruction gathers bytes or pairs of them.
    return cost + _GATHER * _spread(step) * (1 + (load.element.bits < 32))


def _store_cost(store: Store, step: int | None, fields: int) -> float:
    if step in (0, 1, -1) or step == fields <= MOST_SHUFFLED_FIELDS:
        cost = _STORE
    else:
        cost = _transposing_cost(fields) / fields if step == fields else _SCATTER * _spread(step)
    return cost * (trips(store.scan.loops) if store.effect is Effect.SCAN else 1)


def _transposing_cost(fields: int) -> float:
    rounds = math.ceil(math.log2(fields))
    return LANES + rounds * 2.0**rounds


def _spread(step: int | None) -> float:
    """Lanes cost more where each has a cache line of its own."""
    return 2.0 if step is not None and abs(step) >= 2 * LANES else 1.0
