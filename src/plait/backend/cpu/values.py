"""Computes nodes. A reduction is a loop nest of its own, whose inputs are computed in turn."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from plait.backend.codegen import elements
from plait.backend.codegen.elements import from_memory, memory_scalar, to_memory
from plait.backend.codegen.folding import Accumulators, State, in_rounds, pure, some_lanes
from plait.backend.codegen.llvm import Val
from plait.backend.cpu import memory
from plait.backend.cpu.estimates import reduction_vector
from plait.backend.cpu.scope import SavedRow, Scope
from plait.backend.cpu.streams import (
    ALONG_ROWS,
    DOWN_COLUMNS,
    fetch,
    fetch_for,
    fetch_next_block,
    streams_of,
)
from plait.backend.cpu.unit import KernelCode
from plait.backend.cpu.vectors import (
    Body,
    Segment,
    Width,
    choose_width,
    each_segment,
    first_segment,
)
from plait.backend.kernel.analysis import invariants, steady_parts, varying
from plait.backend.kernel.loops import most_trips
from plait.backend.kernel.nodes import (
    TRUE,
    Grouping,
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
from plait.index import Var, ceil_div
from plait.index.extents import bound, is_fixed, nominal, settled
from plait.ir import ElementType
from plait.ir.types import I32, I64

_MOST_FOLLOWED_ROWS = 8  # The processor prefetches so many streams by itself.
_LEAST_SUM_BYTES = 32  # Of partial sums. That is eight floats, as many as NumPy keeps.
_MOST_TERMS_PER_TRIP = 4  # How many elements one trip of a vector loop may add to each partial sum.
# A sum of floats takes this many steps in sequence, and then starts afresh. Along a row, NumPy's
# pairwise sum takes 16. Down a column it takes them all, so longer and cheaper blocks will do.
_BLOCK_STEPS, _COLUMN_BLOCK_STEPS = 8, 128
_BRANCHING = 4  # Blocks are summed as a tree, in which each node has this many children.


def evaluate(scope: Scope, roots: Sequence[Node]) -> list[Val]:
    """The roots' values. Reductions over the same loops that are ready together share them."""

    for nodes, reduces in in_rounds(roots, lambda x: x in scope.values or x in scope.rows):
        for node in nodes:
            if node not in scope.values:
                scope.values[node] = _compute(scope, node)
        _reduce_all(scope, reduces)
    return [scope.values[root] for root in roots]


def hoist(scope: Scope, roots: Iterable[Node], variable: Var) -> None:
    """Before a loop over `variable`, compute all that does not depend on it or on inner loops."""
    evaluate(scope, invariants(roots, scope.known - {variable}))


def guard_of(scope: Scope, guard: Node) -> Val | None:
    return None if guard is TRUE else scope.values[guard]


def _compute(scope: Scope, node: Node) -> Val:
    code = scope.code
    if node in scope.rows:
        return memory.read_row(scope, scope.rows[node], node.element)
    match node:
        case Load():
            for field, value in memory.read_record(
                scope, node, guard_of(scope, node.guard)
            ).items():
                scope.values.setdefault(field, value)
            return scope.values[node]
        case Position():
            index = scope.lanewise(node.index)
            type = I32 if index.bits == 32 else I64
            return elements.lower(hlo.CONVERT, [index], [type], node.element, {}, [None])
        case Within():
            if node in scope.steady:
                return scope.steady[node]
            index = scope.lanewise(node.index)
            return code.compare("ult", index, _limit_of(code, node).resize(index.bits))
    return pure(code, node, [scope.values[operand] for operand in node.operands])


def _limit_of(code: KernelCode, test: Within) -> Val:
    """The limit, cut down to the index's own, so that it fits the index's type."""
    end = bound(test.index.high) + 1
    if is_fixed(test.limit):
        return code.size(min(test.limit, end))
    return code.intrinsic("smin", code.size(test.limit), code.size(end))


def _reduce_all(scope: Scope, reduces: Iterable[Reduce]) -> None:
    siblings: dict[tuple[Loops, int, bool], list[Reduce]] = {}
    for reduce in reduces:
        key = reduce.loops, scope.lanes_of(reduce), reduce.combiner.order is Order.FIXED
        siblings.setdefault(key, []).append(reduce)
    for group in [part for ready in siblings.values() for part in _grouped_alike(ready)]:
        results = [Reduced(reduce, n) for reduce in group for n in range(len(reduce.inputs))]
        scope.values.update(zip(results, Fold(scope, tuple(group)).run(), strict=True))


def _grouped_alike(reduces: Sequence[Reduce]) -> Iterable[list[Reduce]]:
    """The reductions in parts that can each share one pass.

    Sums share a pass only if they group their terms alike. Other reductions join the first.
    """
    kinds = {x: (x.combiner.grouping, x.element.bits) for x in reduces if x.combiner.rounds}
    first = next(iter(kinds.values()), None)
    parts: dict[object, list[Reduce]] = {}
    for reduce in reduces:
        parts.setdefault(kinds.get(reduce, first), []).append(reduce)
    return parts.values()


class Fold(Accumulators):
    """The loops of one or more reductions.

    If the reductions vary across the scope's lanes, each lane folds its own elements. Otherwise
    one of their own loops may fill the lanes, which are folded together at the end.

    A sum of floats has the same value either way. If its terms are dealt out to a register of
    partial sums, but its own loop does not fill the lanes, it makes a pass for each partial sum.
    `backend/kernel/grouping.py` says which sums are dealt out.
    """

    def __init__(
        self,
        scope: Scope,
        reduces: tuple[Reduce, ...],
        after_step: Callable[[Scope, State], None] | None = None,
    ) -> None:
        super().__init__(reduces)
        self.scope, self.code, self.after_step = scope, scope.code, after_step
        self.loops = reduces[0].loops
        self.inputs = [x for reduce in reduces for x in reduce.inputs]
        self.initial = evaluate(scope, [x for reduce in reduces for x in reduce.initial])
        self.lanes = scope.lanes_of(reduces[0])
        self.costs = scope.code.target.costs
        has_lanes_to_fill = self.lanes == 1 and not after_step
        self.along = reduction_vector(reduces, self.costs).variable if has_lanes_to_fill else None
        self.goes_down_columns = self.lanes > 1 and most_trips(self.loops) > _MOST_FOLLOWED_ROWS
        self.sums = [reduce for reduce in reduces if reduce.combiner.rounds and not after_step]
        is_in_lanes = any(reduce.combiner.grouping is Grouping.LANES for reduce in self.sums)
        # The loop whose trips are dealt out to partial results, and how many of those there are.
        self.dealt = self.loops[-1] if is_in_lanes else self.along
        self.partials = self._count_partials(self.dealt) if self.dealt else 1
        self.saved: dict[Node, SavedRow] = {}

    def run(self) -> State:
        """Write the loops, and give the results."""
        first = self.code.size(0)
        if self.dealt is None:
            initial = [x.splat(self.lanes) for x in self.initial]
            return self._loops(self.scope, self.loops, first, initial)
        if self.along is None:
            return self.combined(self.initial, self._partial_by_partial())
        for node in varying(self.inputs, self.along) if self.loops == (self.along,) else ():
            is_new = node in self.scope.keep and node not in self.scope.rows
            if is_new and node.variables - {self.along} <= self.scope.known - {self.scope.vector}:
                length = self.along.bound + self.partials
                room = self.code.stack(length * node.element.dtype.itemsize)
                self.saved[node] = SavedRow(self.along, room)
        state = self._loops(self.scope, self.loops, first, self._neutral(self.partials))
        self.scope.rows.update(self.saved)
        return self.combined(self.initial, self._narrowed(state, 1))

    def _count_partials(self, dealt: Var) -> int:
        """How many partial results the dealt loop keeps.

        A sum has one register of them. The processor overlaps its blocks, to hide latency.
        """
        if not self.sums:
            return choose_width(self.code, self.inputs, dealt, len(self.inputs)).narrow
        room = max(_LEAST_SUM_BYTES, self.code.target.vector_bytes)
        lanes = room // self.sums[0].element.dtype.itemsize
        return min(lanes, 1 << (dealt.bound - 1).bit_length())

    def _partial_by_partial(self) -> State:
        """Make a pass for each partial result, and then pair them as `_narrowed` pairs lanes."""
        code, lanes, types = self.code, self.lanes, [x.element for x in self.inputs]
        rooms = [code.stack(self.partials * lanes * x.dtype.itemsize) for x in types]

        def places(number: Val | int) -> Iterable[tuple[Val, ElementType]]:
            for room, type in zip(rooms, types, strict=True):
                yield code.offset(room, number * lanes, memory_scalar(type)), type

        def one_pass(number: Val) -> None:
            state = self._loops(self.scope, self.loops, number, self._neutral(lanes))
            for x, (place, type) in zip(state, places(number), strict=True):
                code.store(to_memory(x, type), place)

        def total(first: int, step: int) -> State:
            if step < self.partials:
                return self.merged(total(first, 2 * step), total(first + step, 2 * step))
            return [from_memory(code.load(p, memory_scalar(t), lanes), t) for p, t in places(first)]

        code.loop(0, self.partials, 1, one_pass)
        return total(0, 1)

    def _loops(self, scope: Scope, loops: Loops, first: Val, state: State) -> State:
        """Fold the loops into the state.

        If the dealt loop does not fill the lanes, it skips to partial result number `first`.
        """
        if not loops:
            return self._step(scope, state)
        variable, inner = loops[0], loops[1:]
        evaluate(scope, invariants(self.inputs, scope.known.difference(loops)))

        def body(scope: Scope, state: State) -> State:
            return self._loops(scope, inner, first, state)

        def trip(counter: Val, *state: Val) -> State:
            return body(scope.inside(variable, counter), state)

        def block(start: Val, stop: Val, state: State) -> State:
            if variable is self.dealt:
                return self.code.loop(start + first, stop, self.partials, trip, state, tight)
            return self.code.loop(start, stop, 1, trip, state, tight)

        tight = self.code.is_hot and scope.mask is None
        sizes = self._block_sizes(variable, inner)
        whole = Segment(scope, variable, *self.code.whole(variable.extent), {})
        if variable is not self.along:
            return self._in_blocks(whole.start, whole.stop, sizes, block, state)
        if self.sums:
            return self._sum_in_lanes(whole, sizes, body, state)
        return each_segment(
            whole, self.inputs, lambda segment, x: self._trips(segment, body, x), state
        )

    def _block_sizes(self, variable: Var, inner: Loops) -> list[int]:
        """The trips in a block at each level, outermost first. A short sum has no blocks."""
        if not self.sums:
            return []
        most = _BLOCK_STEPS if self.dealt else _COLUMN_BLOCK_STEPS
        terms = math.prod(nominal(loop.extent) for loop in inner)
        steps = ceil_div(terms, self.partials if self.dealt in inner else 1)
        size = max(1, most // steps)
        if variable is self.dealt:  # A block has whole trips of the widest vector loop.
            size = ceil_div(size, _MOST_TERMS_PER_TRIP) * _MOST_TERMS_PER_TRIP * self.partials
        sizes: list[int] = []
        while settled(variable.extent) > 2 * size:
            sizes.insert(0, size)
            size *= _BRANCHING
        return sizes

    def _in_blocks(
        self,
        start: Val,
        stop: Val,
        sizes: Sequence[int],
        innermost: Callable[[Val, Val, State], State],
        state: State,
    ) -> State:
        """Fold each block by itself, and then into `state`, which keeps rounding errors small."""
        if not sizes:
            return innermost(start, stop, state)

        def block(first: Val, *state: Val) -> State:
            end = self.code.intrinsic("smin", first + sizes[0], stop)
            fresh = self._neutral(state[0].lanes)
            return self.combined(state, self._in_blocks(first, end, sizes[1:], innermost, fresh))

        return self.code.loop(start, stop, sizes[0], block, state)

    def _sum_in_lanes(
        self, whole: Segment, sizes: Sequence[int], body: Body, state: State
    ) -> State:
        """Sum a vector loop in blocks that stay put, however a roll or padding cuts it up."""
        parts = steady_parts(self.inputs, whole.variable, whole.scope.known)
        # Padding cuts a loop only twice, so it is looked for in larger blocks than a roll is.
        depth = 1 if all(isinstance(x, Within) for x in parts) and len(sizes) > 1 else -1
        code, outer, inner = self.code, sizes[:depth], sizes[depth:]
        size = inner[0] if inner else 1 << whole.variable.bound.bit_length()

        def uncut(segment: Segment, start: Val, stop: Val, state: State) -> State:
            return self._trips(segment._replace(start=start, stop=stop), body, state)

        def masked(segment: Segment, state: State) -> State:
            return segment.aligned_trips(self.partials, body, state)

        def cut(start: Val, stop: Val, state: State) -> State:
            return each_segment(whole._replace(start=start, stop=stop), self.inputs, masked, state)

        def up_to_a_cut(stop: Val, start: Val, *state: Val) -> State:
            """The blocks that lie in one segment, and then the one in which that ends."""
            segment = first_segment(whole._replace(start=start, stop=stop), parts)
            middle = code.select(segment.stop < stop, segment.stop & -size, stop)
            end = code.intrinsic("smin", middle + size, stop)
            before = self._in_blocks(start, middle, inner, partial(uncut, segment), state)
            return [end, *self._in_blocks(middle, end, inner, cut, before)]

        def blocks(start: Val, stop: Val, state: State) -> State:
            trip = partial(up_to_a_cut, stop)
            return code.repeat([start, *state], lambda start, *_: start < stop, trip)[1:]

        if not parts:
            return self._in_blocks(whole.start, whole.stop, sizes, partial(uncut, whole), state)
        return self._in_blocks(whole.start, whole.stop, outer, blocks, state)

    def _trips(self, segment: Segment, body: Body, state: State) -> State:
        """Fold a segment of the vector loop: whole trips, and then a masked tail."""
        narrow, rest = self.partials, segment
        wide = choose_width(self.code, self.inputs, segment.variable, len(self.inputs)).wide
        if wide and self.sums:
            wide = min(max(wide, narrow), _MOST_TERMS_PER_TRIP * narrow)
        if wide > narrow and not self.sums:
            wider, rest = segment.whole_trips(wide, body, self._neutral(wide))
            state = self.merged(state, self._narrowed(wider, narrow))
        elif wide:
            state, rest = segment.whole_trips(wide, body, state)
        # A sum's blocks end at whole trips, or else where its loop does.
        has_tail = (segment._replace(steady={}) if self.sums else segment).has_tail(
            Width(wide, narrow)
        )
        return rest.masked_trips(narrow, body, state) if has_tail else state

    def _step(self, scope: Scope, state: State) -> State:
        """Fold one trip into the state."""
        following, news, lanes = state, evaluate(scope, self.inputs), state[0].lanes
        for start in range(0, scope.lanes if self.along else lanes, lanes):
            following = self.combined(following, [some_lanes(x, start, lanes) for x in news])
        fetch_for(scope, self.inputs, DOWN_COLUMNS if self.goes_down_columns else ALONG_ROWS)
        if self.goes_down_columns:
            fetch_next_block(scope, self.inputs, self.loops[-1])
        if self.saved and scope.mask is None:
            self._fetch_next_row(scope)
        for node, row in self.saved.items():
            # Masked lanes may spill into the row's padding, but not onto another segment.
            padded = row._replace(is_padded=not scope.steady)
            memory.write_row(scope, padded, evaluate(scope, [node])[0], node.element)
        if self.after_step:
            self.after_step(scope, following)
        if self.along is None or scope.mask is None:
            return following
        return [self.code.select(scope.mask, a, b) for a, b in zip(following, state, strict=True)]

    def _fetch_next_row(self, scope: Scope) -> None:
        """Prefetch the results and the next row.

        The costly pass over a row leaves memory idle, so it fetches for the other passes.
        """
        assert self.along is not None
        fetch(scope, streams_of([x for x in self.code.nodes if isinstance(x, Store)], self.costs))
        for stream in streams_of(varying(self.inputs, self.along), self.costs):
            fetch(scope, [stream], self.along.extent * stream.itemsize)

    def _neutral(self, lanes: int) -> State:
        return [value.splat(lanes) for value in self.neutral(self.initial)]

    def _narrowed(self, state: State, lanes: int) -> State:
        """The state with its halves merged, until it has so many lanes."""
        while (half := state[0].lanes // 2) >= lanes:
            low, high = ([some_lanes(x, start, half) for x in state] for start in (0, half))
            state = self.merged(low, high)
        return state
