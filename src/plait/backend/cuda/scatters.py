"""Spreads a long scatter over threads, in such a way that every run gives the same bits.

For integers, maxima and minima the order does not matter, so their updates are atomic.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from plait.backend.cuda.geometry import ENOUGH_THREADS, grid_loops
from plait.backend.cuda.memory import updates_atomically
from plait.backend.cuda.ops import ARGSORT
from plait.backend.cuda.unit import THREADS
from plait.backend.kernel.loops import as_stores, simplify_loops, trips
from plait.backend.kernel.nodes import (
    TRUE,
    Apply,
    Combiner,
    Effect,
    Kernel,
    Load,
    Loops,
    Node,
    Order,
    Parameter,
    Position,
    Reduce,
    Reduced,
    Store,
    all_of,
    constant,
    load,
    lookup,
    loops_over,
    select,
    within,
    write,
)
from plait.backend.kernel.plan import Allocate, Launch, Library, PlanStep
from plait.dialects import stablehlo as hlo
from plait.index import Index, Var, linearise
from plait.ir import ElementType, Op, TensorType, Value
from plait.ir.types import BOOL, I32, I64

# Up to so many updates, one thread is done sooner than the launches that would share them.
_MOST_SERIAL_OVERWRITES = 16
_MOST_SERIAL_UPDATES = 256
_CHUNK = 32  # Updates: few enough for one thread.
_UNCROWDED_PLACES = 1 << 18  # Elements of a target. Atomic updates of fewer wait for each other.
_LEAST_UPDATES_EACH = 16  # For each element of a copy, so that clearing and folding it cost little.
_NOWHERE = -1  # The key of an update that is skipped.

# The element of some list of updates, at a position in that list.
Reader = Callable[[Index], Node]


def spread_scatter(launch: Launch) -> list[PlanStep] | None:
    """The steps that replace a launch, or None if it is no scatter or is fine as it is."""
    kernel, store = launch.kernel, launch.kernel.stores[0]
    if store.combiner is None or trips(kernel.ordered) <= _MOST_SERIAL_OVERWRITES:
        return None
    is_long = trips(kernel.ordered) > _MOST_SERIAL_UPDATES
    op = launch.value_of(store.buffers[0]).op
    if is_long and op is not None and op.attributes.get("unique_indices"):
        return [replace(launch, kernel=kernel._replace(ordered=frozenset()))]
    news = [Parameter(x.element, n) for n, x in enumerate(store.values, len(store.values))]
    if list(store.combiner.results) == news:
        return _with_last_update_winning(launch)
    size = launch.value_of(store.buffers[0]).tensor.size
    copies = min(_UNCROWDED_PLACES // size, trips(kernel.loops) // size // _LEAST_UPDATES_EACH)
    if updates_atomically(store) and copies > 1 and trips(kernel.loops) >= ENOUGH_THREADS:
        return _into_copies(launch, copies)
    is_starved = not updates_atomically(store) and trips(grid_loops(kernel)) < ENOUGH_THREADS // 8
    if is_long and is_starved and store.combiner.order is Order.ANY:
        return _SortedScatter(launch).steps
    return None


class _ScatterSteps:
    """Launches that share one list of buffers, which starts as the scatter's own."""

    def __init__(self, launch: Launch) -> None:
        self.steps: list[PlanStep] = []
        self.buffers = list(launch.buffers)
        self._launch = launch

    def allocate(self, size: int, element: ElementType) -> int:
        self.buffers.append(Value(TensorType((size,), element)))
        self.steps.append(Allocate(self.buffers[-1]))
        return len(self.buffers) - 1

    def launch(self, kernel: Kernel) -> None:
        kernel = simplify_loops(kernel)
        self.steps.append(replace(self._launch, kernel=kernel, buffers=tuple(self.buffers)))


def position_in(loops: Loops) -> Index:
    """How many trips of the loops have gone before."""
    return linearise([Index.of(v) for v in loops], [v.extent for v in loops])


def _integers_for(index: Index) -> ElementType:
    return I32 if index.high < 1 << 31 else I64


def _compare(direction: str, left: Node, right: Node) -> Node:
    return Apply(BOOL, hlo.COMPARE, (left, right), (("comparison_direction", direction),))


def _with_last_update_winning(launch: Launch) -> list[PlanStep]:
    """The steps of a scatter that overwrites.

    Each update bids for its place with its position, and then the highest bidder writes.
    """
    kernel, (store,), made = launch.kernel, launch.kernel.stores, _ScatterSteps(launch)
    order = position_in(tuple([v for v in kernel.loops if v in kernel.ordered]))
    element = _integers_for(order)
    bids = made.allocate(launch.value_of(store.buffers[0]).tensor.size, element)
    bid, zero = Position(element, order), constant(0, element)
    made.launch(Kernel(kernel.loops, (write(bids, store.address, zero),)))

    higher = Apply(element, hlo.MAXIMUM, (Parameter(element, 0), Parameter(element, 1)), ())
    bidding = Combiner((higher,), Order.ANY, zero)
    offer = Store((bids,), store.address, (bid,), store.guard, Effect.COMBINE, bidding)
    made.launch(Kernel(kernel.loops, (offer,), kernel.ordered))

    guard = all_of([store.guard, _compare("EQ", Load(element, bids, store.address, TRUE), bid)])
    settle = Store(store.buffers, store.address, store.values, guard, Effect.WRITE, None)
    made.launch(Kernel(kernel.loops, (settle,)))
    return made.steps


def _into_copies(launch: Launch, copies: int) -> list[PlanStep]:
    """The steps of a crowded atomic scatter.

    Blocks take turns at copies of a small target, such as a histogram, which are then folded.
    """
    kernel, (store,), made = launch.kernel, launch.kernel.stores, _ScatterSteps(launch)
    combiner, size = store.combiner, launch.value_of(store.buffers[0]).tensor.size
    assert combiner is not None and combiner.identity is not None
    partial = made.allocate(copies * size, store.element)
    loops, (place, copy) = loops_over([size, copies])
    made.launch(Kernel(loops, (write(partial, place * copies + copy, combiner.identity),)))

    own = position_in(kernel.loops) // THREADS % copies * size + store.address
    spread = store.to((partial,)).rebuilt(store.operands, (own,))
    made.launch(kernel._replace(stores=as_stores([spread])))

    each = load(store.element, partial, copy * size + place, copies * size)
    total = Reduced(Reduce(loops[-1:], (each,), (combiner.identity,), combiner, False), 0)
    (folded,) = combiner([load(store.element, store.buffers[0], place, size), total])
    made.launch(Kernel(loops[:-1], (write(store.buffers[0], place, folded),)))
    return made.steps


class _SortedScatter(_ScatterSteps):
    """Sorts the updates by their keys, which are the places that they go to, and applies chunks.

    A key can reach into the next chunk only if it is its own chunk's last. So a thread applies all
    of a chunk's other keys with no rival. The last key's updates are folded into one, which leaves
    a shorter sorted list to be treated in the same way.
    """

    def __init__(self, launch: Launch) -> None:
        super().__init__(launch)
        (self._store,) = launch.kernel.stores
        self._slice = _slice_loops(launch.kernel)
        self._offset = Index(0, {v: self._store.address.weight(v) for v in self._slice})
        self._place = self._store.address - self._offset
        self._key_type = _integers_for(self._place)
        loops = tuple([v for v in launch.kernel.loops if v not in self._slice])
        count, readers = trips(loops), self._sorted(loops)
        while count >= _CHUNK:
            self._apply_chunks(count, *readers)
            count, readers = count // _CHUNK + 1, self._fold_last_keys(count, *readers)
        self._apply_chunks(count, *readers)

    def _sorted(self, loops: Loops) -> tuple[Reader, Reader]:
        store, count, nowhere = self._store, trips(loops), constant(_NOWHERE, self._key_type)
        key = select(store.guard, Position(self._key_type, self._place), nowhere)
        key_at, value_at = self._stored(loops, key, store.values[0])
        keys = self.buffers[-1]
        sort = Op(ARGSORT, (keys,), [keys.tensor.with_element(I64)])
        self.steps.append(Library.of(sort))
        self.buffers.append(sort.result)
        order = len(self.buffers) - 1

        def unsorted(n: Index) -> Index:
            return lookup(load(I64, order, n, count), 0, count - 1, 0)

        return lambda n: key_at(unsorted(n)), lambda n: value_at(unsorted(n))

    def _stored(self, loops: Loops, key: Node, value: Node) -> tuple[Reader, Reader]:
        """Write a list of updates, one for each trip of the loops. Its keys are the last buffer."""
        count, width, inside = trips(loops), trips(self._slice), position_in(self._slice)
        values, keys = (
            self.allocate(count * width, value.element),
            self.allocate(count, key.element),
        )
        n = position_in(loops)
        stores = write(values, n * width + inside, value), write(keys, n, key)
        self.launch(Kernel((*loops, *self._slice), stores))
        return (
            lambda n: load(key.element, keys, n, count),
            lambda n: load(value.element, values, n * width + inside, count * width),
        )

    def _in_chunks(self, count: int, key_at: Reader) -> tuple[Loops, Var, Index, Node, Node]:
        """The loops over chunks and within one, then an update's position, key and last key.

        The last chunk is never full, and its last key is nowhere.
        """
        loops, (chunk, step) = loops_over([count // _CHUNK + 1, _CHUNK], self._slice)
        n, nowhere = chunk * _CHUNK + step, constant(_NOWHERE, self._key_type)
        key, last = (
            select(within(at, count), key_at(at), nowhere) for at in (n, n - step + _CHUNK - 1)
        )
        return loops[:-1], loops[-1], n, key, last

    def _apply_chunks(self, count: int, key_at: Reader, value_at: Reader) -> None:
        chunks, step, n, key, last = self._in_chunks(count, key_at)
        is_applied = [_compare("NE", key, x) for x in (last, constant(_NOWHERE, key.element))]
        address = lookup(key, 0, self._place.high, 0) + self._offset
        store = self._store.rebuilt((all_of(is_applied), value_at(n)), (address,))
        assert isinstance(store, Store)
        self.launch(Kernel((*chunks, *self._slice, step), (store,), frozenset([step])))

    def _fold_last_keys(
        self, count: int, key_at: Reader, value_at: Reader
    ) -> tuple[Reader, Reader]:
        chunks, step, n, key, last = self._in_chunks(count, key_at)
        combiner = self._store.combiner
        assert combiner is not None and combiner.identity is not None
        value = select(_compare("EQ", key, last), value_at(n), combiner.identity)
        total = Reduce((step,), (value,), (combiner.identity,), combiner, False)
        return self._stored(chunks, last, Reduced(total, 0))


def _slice_loops(kernel: Kernel) -> Loops:
    """The loops over the elements that an index moves together. They need no sorting."""
    (store,) = kernel.stores
    tied = [atom.variables for atom, _ in store.address.terms if not isinstance(atom, Var)]
    sorted_over = kernel.ordered.union(store.guard.variables, *tied)
    return tuple([v for v in kernel.loops if v not in sorted_over])
