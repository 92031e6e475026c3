"""Chooses a loop nest's form by estimated cost: what to unroll, and which loop fills the lanes."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from plait.codegen.analysis import Steady, needed_before, slope, steady_parts, varying
from plait.index import Index, Var
from plait.kernel import costs
from plait.kernel.group import SHORT_LOOP
from plait.kernel.loops import (
    regroupings,
    simplify_loops,
    trips,
    unroll_last_loop,
    unroll_reductions,
)
from plait.kernel.nodes import (
    TRUE,
    Apply,
    Effect,
    Kernel,
    Load,
    Loops,
    Node,
    Order,
    Reduce,
    Reduced,
    Store,
    walk,
)

LONGEST_SHUFFLED_STRIDE = 4
_LANES = 16  # As in the unit of cost.
_GATHER, _SCATTER, _DIVISION = 18.0, 36.0, 4.0
_TURN, _MOST_TRANSPOSED_LOADS = 5.0, 2
_ACROSS_LANES = 16.0  # Folding a vector into a scalar.
_LATENCY = 4.0  # Of a step that waits for the one before.
_LEAST_TUNED_COST = 2000.0
_LEAST_GAIN = 1.15  # Unrolling must win by this much, since it takes longer to compile.
_MOST_UNROLLED_TRIPS, _MOST_UNROLLED_NODES = 27, 400
_LEAST_KEPT_COST, _LONGEST_KEPT_ROW = 6.0, 8192


class Schedule(NamedTuple):
    kernel: Kernel
    vector: Var | None  # With none, reductions may still fill the lanes with their own loops.
    cycles: float
    turned: Var | None = None  # The loop along which some loads run, if tiles are transposed.


def schedule_nest(kernel: Kernel) -> Schedule:
    best = _with_best_vector(kernel)
    for other in _alternatives(kernel) if best.cycles > _LEAST_TUNED_COST else ():
        if other.cycles * _LEAST_GAIN < best.cycles:
            best = other
    return best


def _alternatives(kernel: Kernel) -> Iterator[Schedule]:
    flat = unroll_reductions(kernel, _MOST_UNROLLED_TRIPS, _MOST_UNROLLED_NODES)
    if flat != kernel:
        flat = simplify_loops(flat)
        yield _with_best_vector(flat)
    nodes = flat.nodes()
    is_short = (
        flat.loops and flat.loops[-1].extent <= SHORT_LOOP and flat.loops[-1] not in flat.ordered
    )
    if is_short and flat.loops[-1].extent * len(nodes) <= 2 * _MOST_UNROLLED_NODES:
        yield _with_best_vector(simplify_loops(unroll_last_loop(flat)))
    is_plain = all(store.effect is Effect.WRITE for store in flat.stores)
    if (
        is_plain
        and flat.loops
        and not flat.ordered
        and not any(isinstance(node, Reduce) for node in nodes)
    ):
        for regrouped in (flat, *regroupings(flat)):
            yield from _transposings(regrouped)


def _transposings(kernel: Kernel) -> Iterator[Schedule]:
    *rows, column = kernel.loops
    if any(store.variables != frozenset(kernel.loops) for store in kernel.stores):
        return
    for row in rows:
        loads = transposed_loads(kernel, column, row)
        if loads and min(row.extent, column.extent) >= _LANES // 2:
            cycles = _nest_cost(kernel.stores, kernel.loops, column)
            saved = sum(_node_cost(load, column, ()) - _TURN for load in loads)
            yield Schedule(kernel, column, cycles - saved * _repeats(kernel.loops, column), row)


def transposed_loads(kernel: Kernel, column: Var, row: Var) -> list[Load]:
    """The loads that jump as `column` moves, and are consecutive as `row` does."""
    loads = [
        node
        for node in kernel.nodes()
        if isinstance(node, Load)
        and node.guard is TRUE
        and node.variables == frozenset(kernel.loops)
        if slope(node.address, row) == 1
        and abs(slope(node.address, column) or 0) > LONGEST_SHUFFLED_STRIDE
    ]
    return [load for load in loads if load.element.bits <= 64][:_MOST_TRANSPOSED_LOADS]


def _with_best_vector(kernel: Kernel) -> Schedule:
    choices = [*[v for v in reversed(kernel.loops) if v not in kernel.ordered][:3], None]
    options = [Schedule(kernel, v, _nest_cost(kernel.stores, kernel.loops, v)) for v in choices]
    return min(options, key=lambda option: option.cycles)


@functools.lru_cache(256)
def reduction_vector(reduces: tuple[Reduce, ...]) -> Var | None:
    """Which of their own loops fills the lanes, for reductions that each give a scalar."""
    if any(reduce.combiner.order is Order.FIXED for reduce in reduces):
        return None
    choices = [*reversed(reduces[0].loops), None]
    return min(choices, key=lambda v: sum(_reduction_cost(reduce, v) for reduce in reduces))


def _repeats(loops: Loops, vector: Var | None) -> int:
    if vector in loops:
        assert vector is not None
        return trips(loops) // vector.extent * -(-vector.extent // _LANES)
    return trips(loops)


def _nest_cost(
    roots: Sequence[Node], loops: Loops, vector: Var | None, inner: bool = False
) -> float:
    """The cost of running the loops once. An `inner` nest leaves out what is computed before it."""

    def children(node: Node) -> Sequence[Node]:
        parts = needed_before(node.reduce) if isinstance(node, Reduced) else node.children
        return [part for part in parts if not inner or not part.variables.isdisjoint(loops)]

    known = frozenset(loops).union(*[root.variables for root in roots])
    if vector in loops:
        known -= frozenset(loops[loops.index(vector) + 1 :])
    steady = steady_parts(roots, vector, known) if vector in loops and vector else {}
    scans = {x for s in roots if isinstance(s, Store) and s.effect is Effect.SCAN for x in s.values}
    interleaved = Counter((s.buffers, s.address.terms) for s in roots if isinstance(s, Store))
    total = 0.0
    for node in walk(roots, children):
        depth = max((n + 1 for n, v in enumerate(loops) if v in node.variables), default=0)
        lanes_of = vector if vector in node.variables else None
        if isinstance(node, Reduced):
            own = lanes_of or (None if node in scans else reduction_vector((node.reduce,)))
            cost = _reduction_cost(node.reduce, own) / len(node.reduce.inputs)
        elif isinstance(node, Store):
            step = slope(node.address, lanes_of, steady)
            is_interleaved = step == interleaved[node.buffers, node.address.terms]
            cost = 2.0 if is_interleaved or step in (0, 1, -1) else _SCATTER * _spread(step)
            cost *= trips(node.scan.loops) if node.effect is Effect.SCAN else 1
        else:
            cost = _node_cost(node, lanes_of, steady)
        total += cost * _repeats(loops[:depth], vector)
    return total


@functools.lru_cache(1024)
def _reduction_cost(reduce: Reduce, vector: Var | None) -> float:
    combining = sum(_node_cost(node, None, ()) for node in walk(reduce.combiner.results))
    across = _ACROSS_LANES * max(1.0, combining) if vector in reduce.loops else 0.0
    body = _nest_cost(reduce.inputs, reduce.loops, vector, inner=True)
    steps = _repeats(reduce.loops, vector)
    return max(body + combining * steps, 0.0 if vector else _LATENCY * steps) + across


def _node_cost(node: Node, vector: Var | None, steady: Container[Steady]) -> float:
    if isinstance(node, Apply):
        return costs.op_cost(node.kind, node.operands[-1].element)
    if not node.indices:
        return 0.0
    (index,) = node.indices
    step = slope(index, vector, steady)
    cost = costs.LOAD + (_DIVISION * _divisions(index) if step is None or not vector else 0.0)
    if not isinstance(node, Load) or step in (0, 1, -1):
        return cost
    is_shuffled = step is not None and 0 < step <= LONGEST_SHUFFLED_STRIDE
    if is_shuffled and step:
        return cost + 2 * step
    # No instruction gathers bytes or pairs of them.
    return cost + _GATHER * _spread(step) * (1 + (node.element.bits < 32))


def _spread(step: int | None) -> float:
    """Lanes cost more where each has a cache line of its own."""
    return 2.0 if step is not None and abs(step) >= 2 * _LANES else 1.0


def _divisions(index: Index) -> int:
    return sum(1 for _ in index.parts()) - 1 if index.depth else 0


def worth_keeping(kernel: Kernel) -> frozenset[Node]:
    """The costly parts of a reduction's row that a later loop over the same row needs again.

    In a softmax this is the exponential: the loop that sums it also saves it for the division.
    """
    reduces = [node for node in kernel.nodes() if isinstance(node, Reduce)]
    kept: set[Node] = set()
    for n, reduce in enumerate(reduces):
        if len(reduce.loops) != 1 or reduce.loops[0].extent > _LONGEST_KEPT_ROW:
            continue
        (row,) = reduce.loops
        own = set(varying(reduce.inputs, row))
        later = [x for other in reduces[n + 1 :] if other.loops == (row,) for x in other.inputs]
        users = [x for x in varying([*later, *kernel.stores], row) if x not in own]
        for node in {*later, *(child for user in users for child in user.children)} & own:
            if _nest_cost([node], (row,), row, inner=True) >= _LEAST_KEPT_COST * _repeats(
                (row,), row
            ):
                kept.add(node)
    return frozenset(kept)
