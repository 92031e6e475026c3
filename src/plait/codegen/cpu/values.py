"""Computes nodes. A reduction is a loop nest of its own, whose inputs are computed in turn."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from plait.codegen import elements
from plait.codegen.analysis import invariants, varying
from plait.codegen.cpu import memory
from plait.codegen.cpu.estimates import reduction_vector
from plait.codegen.cpu.scope import Row, Scope
from plait.codegen.cpu.streams import (
    ALONG_ROWS,
    DOWN_COLUMNS,
    fetch,
    fetch_for,
    fetch_next_block,
    streams_of,
)
from plait.codegen.cpu.vectors import Run, Width, choose_width, each_run
from plait.codegen.folding import Accumulators, State, in_rounds, pure, some_lanes
from plait.codegen.llvm import Val
from plait.dialects import stablehlo as hlo
from plait.index import Var, ceil_div
from plait.ir.types import I32, I64
from plait.kernel.loops import trips
from plait.kernel.nodes import (
    TRUE,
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

_MOST_FOLLOWED_ROWS = 8
_LEAST_SUM_BYTES = 32  # Of partial sums. That is eight floats, as many as NumPy keeps.
_MOST_TURNS = 4  # How many elements one trip of a vector loop may add to each partial sum.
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
            limit = code.size(min(node.limit, node.index.high + 1))
            return code.compare("ult", index, limit.resize(index.bits))
    return pure(code, node, [scope.values[operand] for operand in node.operands])


def _reduce_all(scope: Scope, reduces: Iterable[Reduce]) -> None:
    siblings: dict[tuple[Loops, int, bool], list[Reduce]] = {}
    for reduce in reduces:
        key = reduce.loops, scope.lanes_of(reduce), reduce.combiner.order is Order.FIXED
        siblings.setdefault(key, []).append(reduce)
    for group in siblings.values():
        results = [Reduced(reduce, n) for reduce in group for n in range(len(reduce.inputs))]
        scope.values.update(zip(results, Fold(scope, tuple(group)).run(), strict=True))


class Fold(Accumulators):
    """The loops of one or more reductions.

    If the reductions vary across the scope's lanes, each lane folds its own elements in order.
    Otherwise one of their own loops may fill the lanes, which are folded together at the end.

    A sum of floats then keeps one register of partial sums, whatever is fused into it, and element
    `i` goes to lane `i` modulo their count. So storing its operand first does not change its
    rounding. The processor overlaps the additions of neighbouring blocks, to hide their latency.
    """

    def __init__(
        self,
        scope: Scope,
        reduces: tuple[Reduce, ...],
        after_step: Callable[[Scope, State], None] | None = None,
    ) -> None:
        super().__init__(reduces)
        self.scope, self.code, self.after_step = scope, scope.code, after_step
        self.inputs = [x for reduce in reduces for x in reduce.inputs]
        self.initial = evaluate(scope, [x for reduce in reduces for x in reduce.initial])
        self.lanes = scope.lanes_of(reduces[0])
        self.along = None if self.lanes > 1 or after_step else reduction_vector(reduces)
        self.goes_down_columns = self.lanes > 1 and trips(reduces[0].loops) > _MOST_FOLLOWED_ROWS
        self.sums = [reduce for reduce in reduces if reduce.combiner.rounds and not after_step]
        self.saved: dict[Node, Row] = {}

    def run(self) -> State:
        loops = self.reduces[0].loops
        if self.along is None:
            return self._loops(self.scope, loops, [x.splat(self.lanes) for x in self.initial])
        self.width, self.partials = self._width_and_partials(self.along)
        for node in varying(self.inputs, self.along) if loops == (self.along,) else ():
            is_new = node in self.scope.keep and node not in self.scope.rows
            if is_new and node.variables - {self.along} <= self.scope.known - {self.scope.vector}:
                length = self.along.extent + self.width.narrow
                room = self.code.stack(length * node.element.dtype.itemsize)
                self.saved[node] = Row(self.along, room, is_padded=True)
        state = self._loops(self.scope, loops, self._neutral(self.partials))
        self.scope.rows.update(self.saved)
        return self.combined(self.initial, self._narrowed(state, 1))

    def _width_and_partials(self, along: Var) -> tuple[Width, int]:
        """The lanes of the vector loop's trips, and of the state that they carry."""
        wide, narrow, _ = width = choose_width(self.code, self.inputs, along, len(self.inputs))
        if not self.sums:
            return width, narrow
        itemsize = max(reduce.element.dtype.itemsize for reduce in self.sums)
        room = max(_LEAST_SUM_BYTES, self.code.target.vector_bytes) // itemsize
        partials = min(room, 1 << (along.extent - 1).bit_length())
        return Width(min(wide, _MOST_TURNS * partials), min(narrow, partials)), partials

    def _loops(self, scope: Scope, loops: Loops, state: State) -> State:
        if not loops:
            return self._step(scope, state)
        variable, inner = loops[0], loops[1:]
        evaluate(scope, invariants(self.inputs, scope.known.difference(loops)))
        if variable is self.along:
            return self._vector_loop(scope, variable, inner, state)

        def trip(counter: Val, *state: Val) -> State:
            return self._loops(scope.inside(variable, counter), inner, state)

        def block(start: Val, stop: Val, state: State) -> State:
            return self.code.loop(start, stop, 1, trip, state, tight)

        tight = self.code.is_hot and scope.mask is None
        sizes = self._block_sizes(variable, inner)
        return self._in_blocks(*self.code.whole(variable.extent), sizes, block, state)

    def _block_sizes(self, variable: Var, inner: Loops) -> list[int]:
        """The trips in a block at each level, outermost first. A short sum has no blocks."""
        most = _COLUMN_BLOCK_STEPS if self.along is None else _BLOCK_STEPS
        steps = ceil_div(trips(inner), self.partials if self.along in inner else 1)
        size = max(1, most // steps)
        if variable is self.along:  # A block has whole trips of the widest vector loop.
            size = ceil_div(size, _MOST_TURNS) * _MOST_TURNS * self.partials
        sizes: list[int] = []
        while self.sums and variable.extent > 2 * size:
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

    def _vector_loop(self, scope: Scope, variable: Var, inner: Loops, state: State) -> State:
        (wide, narrow, _), sizes = self.width, self._block_sizes(variable, inner)

        def trip(scope: Scope, state: State) -> State:
            """Update the first lanes of the state, and move them to its end."""
            first = [some_lanes(x, 0, min(scope.lanes, x.lanes)) for x in state]
            return list(map(_rotated, state, self._loops(scope, inner, first)))

        def run(run: Run, state: State) -> State:
            def block(start: Val, stop: Val, state: State) -> State:
                part = run._replace(start=start, stop=stop)
                return part.whole_trips(wide or narrow, trip, state)[0]

            rest, whole = run, _MOST_TURNS * self.partials if sizes else wide
            if sizes:  # Each block makes whole turns of the state, so their lanes line up.
                rest = run._replace(start=run.start + ((run.stop - run.start) & -whole))
                state = self._in_blocks(run.start, rest.start, sizes, block, state)
            elif wide > narrow and not self.sums:
                partial, rest = run.whole_trips(wide, trip, self._neutral(wide))
                state = self.merged(state, self._narrowed(partial, narrow))
            elif wide:
                state, rest = run.whole_trips(wide, trip, state)
            has_tail = run.has_tail(Width(whole, narrow))
            return rest.masked_trips(narrow, trip, state) if has_tail else state

        whole = Run(scope, variable, *self.code.whole(variable.extent), {})
        return each_run(whole, self.inputs, run, state)

    def _step(self, scope: Scope, state: State) -> State:
        following, news, lanes = state, evaluate(scope, self.inputs), state[0].lanes
        for start in range(0, scope.lanes if self.along else lanes, lanes):
            following = self.combined(following, [some_lanes(x, start, lanes) for x in news])
        fetch_for(scope, self.inputs, DOWN_COLUMNS if self.goes_down_columns else ALONG_ROWS)
        if self.goes_down_columns:
            fetch_next_block(scope, self.inputs, self.reduces[0].loops[-1])
        if self.saved and scope.mask is None:
            self._fetch_next_row(scope)
        for node, row in self.saved.items():
            memory.write_row(scope, row, evaluate(scope, [node])[0], node.element)
        if self.after_step:
            self.after_step(scope, following)
        if self.along is None or scope.mask is None:
            return following
        return [self.code.select(scope.mask, a, b) for a, b in zip(following, state, strict=True)]

    def _fetch_next_row(self, scope: Scope) -> None:
        """The costly pass over a row leaves memory idle, so it fetches for the other passes."""
        assert self.along is not None
        fetch(scope, streams_of(x for x in self.code.nodes if isinstance(x, Store)))
        for stream in streams_of(varying(self.inputs, self.along)):
            fetch(scope, [stream], self.along.extent * stream.itemsize)

    def _neutral(self, lanes: int) -> State:
        return [value.splat(lanes) for value in self.neutral(self.initial)]

    def _narrowed(self, state: State, lanes: int) -> State:
        while (half := state[0].lanes // 2) >= lanes:
            low, high = ([some_lanes(x, start, half) for x in state] for start in (0, half))
            state = self.merged(low, high)
        return state


def _rotated(x: Val, last: Val) -> Val:
    """`x` without its first lanes, and with `last` after the others.

    Folding by halves pairs the same lanes however far they have turned.
    """
    if last.lanes == x.lanes:
        return last
    repeated = x.code.shuffle(last, [lane % last.lanes for lane in range(x.lanes)])
    return x.code.shuffle(x, range(last.lanes, last.lanes + x.lanes), repeated)
