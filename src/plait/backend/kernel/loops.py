"""Reshapes a kernel's loops without changing what it computes: split, merge and unroll."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence

from plait.backend.kernel.nodes import (
    Effect,
    Grouping,
    Kernel,
    Loops,
    Node,
    Position,
    Reduce,
    Reduced,
    Rewriting,
    Store,
    lookup,
    loops_over,
    substitute,
    walk,
)
from plait.index import Div, Index, Mod, Var, ceil_div, delinearise, linearise
from plait.index.extents import (
    UndecidedError,
    bound,
    divide,
    is_fixed,
    is_multiple,
    least,
    settled,
    sort_key,
)
from plait.ir.types import I64

_MOST_SPLITS = 8  # In one kernel. Each rewrites all of it, and stacked reshapes could ask for many.


class TileCounter(Var):
    """Counts the tiles of consecutive trips into which a loop is cut.

    No nest binds one, so it can stand in an index beside any loop's own variable.
    """

    def __init__(self, tiles: int) -> None:
        super().__init__(0, tiles)
        self.order = (0, -1, sort_key(tiles))  # Its term comes before those of the loops.


def all_indices(nodes: Iterable[Node]) -> list[Index]:
    """Every index in the nodes, with those inside divisions."""
    indices = dict.fromkeys(index for node in nodes for index in node.indices)
    return [part for index in indices for part in (index.parts() if index.depth else [index])]


def trips(loops: Iterable[Var]) -> int:
    return math.prod(variable.extent for variable in loops)


def most_trips(loops: Iterable[Var]) -> int:
    """The trips when every run-time length is at its bound, which is what estimates assume."""
    return math.prod(variable.bound for variable in loops)


@functools.lru_cache(256)  # Layouts ask before scheduling does, and layers repeat their kernels.
def simplify_loops(kernel: Kernel) -> Kernel:
    """Split loops where that removes divisions, then merge those that always run together.

    >>> from plait.report.examples import show_pass
    >>> show_pass("simplify-loops", lambda x: -x.T.reshape(2, 3, 20), (4, 30))
    before:
      for i in range(2):
          for j in range(3):
              for k in range(20):
                  buffer0[60 * i + 20 * j + k] = negate(buffer1[30 * (k % 4) + 15 * i + 5 * j + k //
                      4])
    after:
      for i in range(30):
          for j in range(4):
              buffer0[4 * i + j] = negate(buffer1[30 * j + i])
    """
    if kernel.stages:  # Each was simplified as it was joined, but for its loop over rows.
        return kernel
    grouped = _grouped_loops(kernel)
    for _ in range(_MOST_SPLITS):
        if not (found := _find_split(all_indices(kernel.nodes()), kernel.ordered | grouped)):
            break
        variable, factor = found
        halves, (outer, inner) = loops_over([variable.extent // factor, factor], _bound(kernel))
        kernel = _renamed(kernel, {variable: outer * factor + inner}, {variable: halves})
    while merged := _merge_one_pair(kernel, grouped):
        kernel = merged
    for node in kernel.nodes():
        if isinstance(node, Reduce) and node.is_product and node.combiner.rounds:
            _rule_out_coincidences(node)
    return kernel


def _rule_out_coincidences(product: Reduce) -> None:
    """Raise `UndecidedError` if the static program for some size could round a product otherwise.

    It could if only that size lets the sum's loops be split or merged. It also could if a split
    leaves a loop that neither factor depends on, which may keep it from the matrix kernel.
    """
    indices = all_indices(walk(product.inputs))
    divided = list(_divided_variables(indices))
    for variable, weight, division in divided:
        has_both_digits = len({type(x) for other, _, x in divided if other is variable}) == 2
        matters = variable in product.loops or not has_both_digits
        if matters and _splits_by_chance(variable, weight, division):
            raise UndecidedError
    for outer, inner in itertools.pairwise(product.loops):
        gaps = [settled(_gap(outer, inner, index)) for index in indices]
        unknown = [gap for gap in gaps if not is_fixed(gap)]
        if unknown and all(least(gap) <= 0 <= bound(gap) for gap in gaps):
            raise UndecidedError(unknown[0], -unknown[0])


def _splits_by_chance(variable: Var, weight: int, division: Div | Mod) -> bool:
    """Whether run-time lengths may have values at which `_find_split` would take this variable."""
    step, divisor, extent = map(settled, (_magnitude(weight), division.divisor, variable.extent))
    if is_fixed(step) and is_fixed(divisor) and (is_fixed(extent) or divisor % step):
        return False
    return bound(divisor - step) > 0 and bound(step * extent - 2 * divisor) >= 0


def _grouped_loops(kernel: Kernel) -> frozenset[Var]:
    """The loops whose extents decide how a sum is rounded. The matrix kernel has its own way."""
    reduces = [x for x in kernel.nodes() if isinstance(x, Reduce) and not x.is_product]
    return frozenset([v for x in reduces if x.combiner.grouping for v in x.loops])


def _find_split(indices: Iterable[Index], whole: Container[Var] = ()) -> tuple[Var, int] | None:
    """A variable, and the extent of an inner loop whose multiples some division passes whole."""
    for variable, weight, division in _divided_variables(indices):
        factor, rest = divide(division.divisor, _magnitude(weight))
        is_exact = rest == 0 and is_multiple(variable.extent, factor)
        if variable not in whole and is_exact and factor not in (1, variable.extent):
            return variable, factor
    return None


def _divided_variables(indices: Iterable[Index]) -> Iterator[tuple[Var, int, Div | Mod]]:
    """Each variable in a quotient or a remainder, with its weight there and that atom."""
    for atom in [atom for index in indices for atom, _ in index.terms]:
        if isinstance(atom, (Div, Mod)):
            yield from [(v, w, atom) for v, w in atom.argument.terms if isinstance(v, Var)]


def _magnitude(weight: int) -> int:
    return weight if bound(weight) > 0 else -weight


def _merge_one_pair(kernel: Kernel, whole: Container[Var]) -> Kernel | None:
    nodes = kernel.nodes()
    lists, indices = _loop_lists(kernel, nodes), all_indices(nodes)
    for outer, inner in dict.fromkeys(p for loops in lists for p in itertools.pairwise(loops)):
        adjacent = all(
            (outer, inner) in itertools.pairwise(loops) or not {outer, inner} & set(loops)
            for loops in lists
        )
        if (
            adjacent
            and outer not in whole
            and (outer in kernel.ordered) == (inner in kernel.ordered)
            and _run_together(outer, inner, indices)
        ):
            both, (position,) = loops_over([outer.extent * inner.extent], _bound(kernel))
            return _renamed(kernel, {outer: Index(), inner: position}, {outer: (), inner: both})
    return None


def _run_together(outer: Var, inner: Var, indices: Iterable[Index]) -> bool:
    return all(_gap(outer, inner, index) == 0 for index in indices)


def _gap(outer: Var, inner: Var, index: Index) -> int:
    """How far the index jumps between one run of the inner loop and the next."""
    return index.weight(outer) - index.weight(inner) * inner.extent


def merge_last_loops(root: Node, loops: Loops, taken: Iterable[Var]) -> tuple[Node, Loops]:
    """The node and the loops, with one loop for as many of the last as the node allows."""
    indices, first = all_indices(walk([root])), len(loops) - 1
    while first and _run_together(loops[first - 1], loops[first], indices):
        first -= 1
    merged, (position,) = loops_over([trips(loops[first:])], [*taken, *loops])
    values = dict.fromkeys(loops[first:], Index()) | {loops[-1]: position}
    return substitute([root], values)[0], loops[:first] + merged


def reshaped_nests(kernel: Kernel) -> Iterator[Kernel]:
    """The kernel over other loops: the two digits as which some reshape reads its position."""
    shape, total = [variable.extent for variable in kernel.loops], trips(kernel.loops)
    position = linearise([Index.of(variable) for variable in kernel.loops], shape)
    atoms = [atom for index in all_indices(kernel.nodes()) for atom, _ in index.terms]
    divisors = {a.divisor for a in atoms if isinstance(a, (Div, Mod)) and a.argument == position}
    for divisor in sorted([d for d in divisors if is_multiple(total, d)], key=sort_key):
        loops, (outer, inner) = loops_over([total // divisor, divisor], kernel.loops)
        values = dict(zip(kernel.loops, delinearise(outer * divisor + inner, shape), strict=True))
        yield simplify_loops(Kernel(loops, as_stores(substitute(kernel.stores, values))))


def _loop_lists(kernel: Kernel, nodes: Iterable[Node]) -> list[Loops]:
    return [kernel.loops, *(node.loops for node in nodes if isinstance(node, Reduce))]


def _bound(kernel: Kernel) -> list[Var]:
    return [variable for loops in _loop_lists(kernel, kernel.nodes()) for variable in loops]


def _renamed(kernel: Kernel, values: Mapping[Var, Index], loops: Mapping[Var, Loops]) -> Kernel:
    """Give variables new values everywhere, and new loops wherever they are bound."""

    def rebound(old: Iterable[Var]) -> Loops:
        return tuple([new for variable in old for new in loops.get(variable, (variable,))])

    rewriting = Rewriting(values)
    for node in walk(kernel.stores):
        if isinstance(node, Reduce):
            rewriting.done[node] = node.over(rebound(node.loops), rewriting.operands(node))
        else:
            rewriting.done[node] = rewriting.rebuild(node)
    stores = as_stores(rewriting.done[store] for store in kernel.stores)
    return Kernel(rebound(kernel.loops), stores, frozenset(rebound(kernel.ordered)))


def with_nodes_replaced(kernel: Kernel, replace: Callable[[Node], Node]) -> Kernel:
    """The kernel with `replace(node)` for each node, whose children are replaced first."""
    rewriting = Rewriting()
    for node in walk(kernel.stores):
        rewriting.done[node] = replace(rewriting.rebuild(node))
    stores = as_stores(rewriting.done[store] for store in kernel.stores)
    return Kernel(kernel.loops, stores, kernel.ordered)


def as_stores(nodes: Iterable[Node]) -> tuple[Store, ...]:
    return tuple([node for node in dict.fromkeys(nodes) if isinstance(node, Store)])


def unroll_last_loop(kernel: Kernel) -> Kernel:
    """The kernel with a copy of its stores for each trip of its last loop."""
    *loops, last = kernel.loops
    stores = _copies(kernel, last, map(Index, range(last.extent)))
    return Kernel(tuple(loops), stores, kernel.ordered)


def _copies(kernel: Kernel, variable: Var, values: Iterable[Index]) -> tuple[Store, ...]:
    """The stores for each value of the variable. Those of one buffer come together."""
    copies = [substitute(kernel.stores, {variable: value}) for value in values]
    return as_stores(store for same in zip(*copies, strict=True) for store in same)


def several_at_once(kernel: Kernel, variable: Var, count: int) -> Kernel:
    """Do `count` trips of a loop side by side. The last trip is repeated to fill its group."""
    groups, (group,) = loops_over([ceil_div(variable.extent, count)], _bound(kernel))
    each = [group * count + n for n in range(count)]
    clamped = [
        trip
        if least(variable.high - trip.high) >= 0
        else lookup(Position(I64, trip), 0, variable.high, 0)
        for trip in each
    ]
    place = kernel.loops.index(variable)
    loops = kernel.loops[:place] + groups + kernel.loops[place + 1 :]
    return Kernel(loops, _copies(kernel, variable, clamped), kernel.ordered)


def unroll_reductions(kernel: Kernel, most_copies: int, most_nodes: int) -> Kernel:
    """Write out each reduction that is short, small and has no other inside it."""
    scans = {store.scan for store in kernel.stores if store.effect is Effect.SCAN}
    rewriting = Rewriting()
    unrolled: dict[Node, Sequence[Node]] = {}
    for node in walk(kernel.stores):
        if isinstance(node, Reduced) and node.reduce in unrolled:
            rewriting.done[node] = unrolled[node.reduce][node.number]
            continue
        new = rewriting.done[node] = rewriting.rebuild(node)
        if isinstance(new, Reduce) and node not in scans and is_short(new.loops, most_copies):
            body = [n for n in walk(new.inputs) if not n.variables.isdisjoint(new.loops)]
            is_innermost = not any(isinstance(n, Reduce) for n in body)
            is_in_order = new.combiner.grouping is not Grouping.LANES
            if is_innermost and is_in_order and len(body) * trips(new.loops) <= most_nodes:
                unrolled[node] = _written_out(new)
    if not unrolled:
        return kernel
    return kernel._replace(stores=as_stores(rewriting.done[store] for store in kernel.stores))


def is_short(loops: Iterable[Var], most_copies: int) -> bool:
    """Whether the loops have a fixed number of trips, and few enough to be written out."""
    return is_fixed(count := trips(loops)) and count <= most_copies


def _written_out(reduce: Reduce) -> Sequence[Node]:
    state = reduce.initial
    for trip in itertools.product(*[range(variable.extent) for variable in reduce.loops]):
        inputs = substitute(reduce.inputs, dict(zip(reduce.loops, map(Index, trip), strict=True)))
        state = reduce.combiner(state + inputs)
    return state


def covers(address: Index, loops: Loops, size: int) -> bool:
    """Whether `address` takes each value below `size` exactly once as the loops run."""
    if trips(loops) != size or address.variables != frozenset(loops) or address.lookups:
        return False
    for _ in range(_MOST_SPLITS):
        if not (found := _find_split(address.parts())):
            break
        variable, factor = found
        _, (outer, inner) = loops_over([variable.extent // factor, factor], address.variables)
        address = Rewriting({variable: outer * factor + inner}).index(address)
    stride = 1
    for atom, weight in sorted(address.terms, key=lambda term: bound(_magnitude(term[1]))):
        if not isinstance(atom, Var) or _magnitude(weight) != stride:
            return False
        stride *= atom.extent
    return stride == size and address.low == 0
