"""Computes nodes. A team folds the outermost reductions together; a thread folds the rest alone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from plait.backend.codegen import elements
from plait.backend.codegen.folding import Accumulators, State, in_rounds, pure
from plait.backend.codegen.llvm import Val
from plait.backend.cuda import memory
from plait.backend.cuda.scope import ThreadScope
from plait.backend.cuda.teams import Team, chosen
from plait.backend.kernel.analysis import invariants
from plait.backend.kernel.loops import trips
from plait.backend.kernel.nodes import (
    Effect,
    Load,
    Loops,
    Node,
    Order,
    Position,
    Reduce,
    Reduced,
    Store,
    Within,
)
from plait.dialects import stablehlo as hlo
from plait.index.extents import bound, is_fixed
from plait.ir.types import I32, I64

_MOST_EARLY_LOADS = 16  # Each holds registers until it is used.


def evaluate(scope: ThreadScope, roots: Iterable[Node], team: Team | None = None) -> None:
    """Give the roots values in `scope`, which must be the team's own if there is a team."""
    for nodes, reduces in in_rounds(roots, scope.__contains__):
        together = _read_together([x for x in nodes if isinstance(x, Load) and x not in scope])
        for node in nodes:
            if isinstance(node, Load) and node not in scope:
                memory.read(scope, together[node])
            elif node not in scope:
                scope[node] = [_compute(scope, node, lane) for lane in scope.lanes_of(node)]
        for siblings in _siblings(scope, reduces):
            is_fixed = siblings[0].combiner.order is Order.FIXED
            _Fold(scope, siblings).run(None if is_fixed else team)


def _read_together(loads: Sequence[Load]) -> dict[Load, list[Load]]:
    """For each load, those that are ready when it is. Read early, they wait for memory at once."""
    is_crowded = sum(bool(load.variables) for load in loads) > _MOST_EARLY_LOADS
    groups: dict[object, list[Load]] = defaultdict(list)
    for load in loads:
        is_early = load.variables and not is_crowded
        groups[load.children, None if is_early else load.buffer].append(load)
    return {load: group for group in groups.values() for load in group}


def hoist(
    scope: ThreadScope, roots: Iterable[Node], loops: Loops, team: Team | None = None
) -> None:
    """Before some loops, compute all that does not depend on them."""
    evaluate(scope, invariants(roots, scope.known.difference(loops)), team)


def store_all(
    scope: ThreadScope, stores: Sequence[Store], allowed: Sequence[Val], may_collide: bool = False
) -> None:
    """Compute the stores' values, and write them where all that is `allowed` holds.

    All is computed before anything is written, so an output may reuse an input's memory.
    """
    evaluate(scope, [child for store in stores for child in store.children])
    for store in stores:
        if store.effect is Effect.COMBINE:
            memory.update(scope, store, list(map(scope.value, store.values)), may_collide)
            continue
        values = [[scope.value(x, n) for n in scope.lanes_of(store)] for x in store.values]
        unused = [c for variable, c in scope.counters.items() if variable not in store.variables]
        memory.write(scope, store, values, [*allowed, *(counter.eq(0) for counter in unused)])


def _compute(scope: ThreadScope, node: Node, lane: int) -> Val:
    match node:
        case Position():
            index = scope.index(node.index, lane)
            type = I32 if index.bits == 32 else I64
            return elements.lower(hlo.CONVERT, [index], [type], node.element, {}, [None])
        case Within():
            limit = (
                min(node.limit, bound(node.index.high) + 1) if is_fixed(node.limit) else node.limit
            )
            return scope.code.compare("ult", scope.index(node.index, lane), limit)
    return pure(scope.code, node, [scope.value(operand, lane) for operand in node.operands])


def _siblings(scope: ThreadScope, reduces: Iterable[Reduce]) -> Iterable[list[Reduce]]:
    """The reductions that can share one pass."""
    groups: dict[object, list[Reduce]] = defaultdict(list)
    for reduce in reduces:
        is_fixed = reduce.combiner.order is Order.FIXED
        groups[reduce.loops, scope.lanes_of(reduce), is_fixed].append(reduce)
    return groups.values()


class _Fold:
    """One pass of some reductions. Its state is their accumulators, once for each outer lane."""

    def __init__(self, scope: ThreadScope, reduces: Sequence[Reduce]) -> None:
        self.scope, self.reduces, self.loops = scope, reduces, reduces[0].loops
        self.lanes = scope.lanes_of(reduces[0])
        self.inputs = [x for reduce in reduces for x in reduce.inputs]
        self.accumulators = Accumulators([reduce for _ in self.lanes for reduce in reduces])

    def run(self, team: Team | None) -> None:
        starts = [x for reduce in self.reduces for x in reduce.initial]
        initial = [self.scope.value(x, lane) for lane in self.lanes for x in starts]
        state = self._together(team, initial) if team and self.loops else self._alone(initial)
        results = [Reduced(r, n) for r in self.reduces for n in range(len(r.inputs))]
        for n, result in enumerate(results):
            self.scope[result] = state[n :: len(results)]

    def _together(self, team: Team, initial: State) -> State:
        partial = team.share(self.scope, self.loops, self._step, self.accumulators.neutral(initial))
        return self.accumulators.combined(initial, team.merged(partial, self.accumulators.merged))

    def _alone(self, initial: State) -> State:
        def trip(position: Val, *state: Val) -> State:
            return self._step(self.scope.at(self.loops, position), None, state)

        code = self.scope.code
        return code.loop(code.index(0), code.index(trips(self.loops)), 1, trip, initial, tight=True)

    def _step(self, inner: ThreadScope, is_real: Val | None, state: State) -> State:
        evaluate(inner, self.inputs)
        following = state
        # The lanes lie either across the reductions, or along their own loop.
        for step in range(inner.lanes if inner.vector in self.loops else 1):
            news = [inner.value(x, lane + step) for lane in self.lanes for x in self.inputs]
            following = self.accumulators.combined(following, news)
        return chosen(is_real, following, state)
