"""What a kernel computes: a graph of scalar expressions over loop variables.

Nodes are interned, so the same element reached by two routes is one node, computed once. A node
knows the variables that it depends on, which tells how far out of the loops it can move.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.dialects import stablehlo as hlo
from plait.index import Atom, Index, Indices, Interned, Lookup, Var
from plait.index.extents import Length, bound, least, lengths_in
from plait.ir import ElementType, OpDef, Value
from plait.ir.types import BOOL, I64

Loops = tuple[Var, ...]
LengthBuffers = tuple[tuple[Length, int], ...]  # Run-time lengths, and the buffers that hold them.


class RingBuffer(NamedTuple):
    """Memory of the kernel's own, in which one stage of a stencil keeps its latest rows."""

    number: int


BufferId = int | RingBuffer  # An `int` is a position among the buffers that the launch is given.


class Node(metaclass=Interned):
    """One scalar, as a function of the loop variables in `variables`."""

    element: ElementType
    operands: tuple[Node, ...]
    indices: Indices
    children: tuple[Node, ...]  # The operands, and the nodes that the indices look up.
    variables: frozenset[Var]

    def _link(
        self, element: ElementType, operands: tuple[Node, ...] = (), indices: Indices = ()
    ) -> None:
        self.element, self.operands, self.indices = element, operands, indices
        self.children = operands + tuple([x.source for index in indices for x in index.lookups])
        used = [x.variables for x in operands] + [index.variables for index in indices]
        self.variables = frozenset().union(*used)

    def rebuilt(self, operands: tuple[Node, ...], indices: Indices) -> Node:
        """The same kind of node on other operands and indices, simplified."""
        return self


class Constant(Node):
    def __init__(self, element: ElementType, bits: bytes) -> None:
        self._link(element)
        self.value = np.frombuffer(bits, element.dtype)[0]


def constant(value: Any, element: ElementType) -> Constant:
    return Constant(element, np.asarray(value, element.dtype).tobytes())


TRUE, FALSE = constant(True, BOOL), constant(False, BOOL)


class Parameter(Node):
    """An argument of a combiner."""

    def __init__(self, element: ElementType, number: int) -> None:
        self._link(element)
        self.number = number


class Element(Node):
    """One element of a tensor. Fusion replaces it with its definition, or with a `Load`."""

    def __init__(self, value: Value, indices: Indices) -> None:
        self._link(value.tensor.element, (), indices)
        self.value = value


class Position(Node):
    """An index, as a number."""

    def __init__(self, element: ElementType, index: Index) -> None:
        self._link(element, (), (index,))
        self.index = index

    def rebuilt(self, operands: tuple[Node, ...], indices: Indices) -> Node:
        return Position(self.element, indices[0])


class Within(Node):
    """Whether `0 <= index < limit`."""

    def __init__(self, index: Index, limit: int) -> None:
        self._link(BOOL, (), (index,))
        self.index, self.limit = index, limit

    def rebuilt(self, operands: tuple[Node, ...], indices: Indices) -> Node:
        return within(indices[0], self.limit)


def within(index: Index, limit: int) -> Node:
    """The condition `0 <= index < limit`, or a constant if the bounds decide it."""
    if bound(index.high) < 0 or least(index.low - limit) >= 0 or bound(limit) <= 0:
        return FALSE
    if least(index.low) >= 0 and least(limit - index.high) > 0:
        return TRUE
    if coarse := index.coarsened(limit):  # An element is inside a matrix if its row is,
        step, steps, _ = coarse
        if least(step):  # unless the rows turn out to be empty.
            return within(steps, limit // step)
    return Within(index, limit)


class Load(Node):
    """An element of `buffer`, or anything at all if `guard` is false."""

    def __init__(self, element: ElementType, buffer: BufferId, address: Index, guard: Node) -> None:
        self._link(element, (guard,), (address,))
        self.buffer, self.address, self.guard = buffer, address, guard

    def rebuilt(self, operands: tuple[Node, ...], indices: Indices) -> Node:
        return _guarded_load(self.element, self.buffer, indices[0], operands[0])


def load(element: ElementType, buffer: BufferId, address: Index, size: int) -> Node:
    """A load that cannot leave its buffer: it is guarded unless its bounds prove that."""
    return _guarded_load(element, buffer, address, within(address, size))


def _guarded_load(element: ElementType, buffer: BufferId, address: Index, guard: Node) -> Node:
    return constant(0, element) if guard is FALSE else Load(element, buffer, address, guard)


class Apply(Node):
    """An elementwise op."""

    def __init__(
        self,
        element: ElementType,
        kind: OpDef,
        operands: tuple[Node, ...],
        attributes: tuple[tuple[str, Any], ...],
    ) -> None:
        self._link(element, operands)
        self.kind, self.attributes = kind, attributes

    def rebuilt(self, operands: tuple[Node, ...], indices: Indices) -> Node:
        if self.kind is hlo.SELECT:
            return select(*operands)
        if self.kind is hlo.AND and self.element is BOOL:
            return all_of(operands)
        return Apply(self.element, self.kind, operands, self.attributes)


# The attributes of an addition that may take its right operand, a product, before it is rounded.
CONTRACTS = (("contracts", True),)


def select(condition: Node, if_true: Node, if_false: Node) -> Node:
    if condition is TRUE or if_true is if_false:
        return if_true
    if condition is FALSE:
        return if_false
    return Apply(if_true.element, hlo.SELECT, (condition, if_true, if_false), ())


def all_of(conditions: Iterable[Node]) -> Node:
    result: Node = TRUE
    for condition in conditions:
        if condition is FALSE:
            return FALSE
        if condition is not TRUE:
            result = condition if result is TRUE else Apply(BOOL, hlo.AND, (result, condition), ())
    return result


def convert(node: Node, element: ElementType) -> Node:
    return node if node.element is element else Apply(element, hlo.CONVERT, (node,), ())


class Order(enum.Enum):
    """How freely a reduction's elements may be regrouped."""

    ANY = "the combiner is one commutative op, with an identity"
    BY_POSITION = "it picks a (value, position) pair, so pairs meet in order of position"
    FIXED = "elements are taken one by one, from first to last"


class Grouping(enum.Enum):
    """How a sum of floats takes its terms. Either way, a long one is cut into blocks."""

    SEQUENCE = "one after another"
    LANES = "trip i of its last loop goes to partial sum i modulo the lanes of a register"


class Combiner(NamedTuple):
    """A function of n accumulators then n new elements, given as `Parameter`s."""

    results: tuple[Node, ...]
    order: Order = Order.FIXED
    identity: Node | None = None  # Known where the order is ANY.
    grouping: Grouping | None = None  # With none, each kernel chooses.

    @property
    def rounds(self) -> bool:
        """Whether it is a sum or a product of floats, whose result changes with the grouping."""
        (result, *_) = self.results
        is_arithmetic = isinstance(result, Apply) and result.kind in (hlo.ADD, hlo.MULTIPLY)
        return self.order is Order.ANY and is_arithmetic and result.element.is_inexact

    def __call__(self, arguments: Sequence[Node]) -> tuple[Node, ...]:
        rewriting = Rewriting()
        for node in walk(self.results):
            rewriting.done[node] = (
                arguments[node.number] if isinstance(node, Parameter) else rewriting.rebuild(node)
            )
        return tuple([rewriting.done[result] for result in self.results])


class Reduce(Node):
    """Folds `inputs` over `loops`, which it binds. `Reduced` gives its results."""

    def __init__(
        self,
        loops: Loops,
        inputs: tuple[Node, ...],
        initial: tuple[Node, ...],
        combiner: Combiner,
        is_product: bool,  # A sum of products that the matrix kernel may take.
    ) -> None:
        self._link(inputs[0].element, inputs + initial)
        self.variables -= frozenset(loops)
        self.loops, self.inputs, self.initial = loops, inputs, initial
        self.combiner, self.is_product = combiner, is_product

    def rebuilt(self, operands: tuple[Node, ...], indices: Indices) -> Node:
        return self.over(self.loops, operands)

    def over(self, loops: Loops, operands: tuple[Node, ...]) -> Reduce:
        count = len(self.inputs)
        return Reduce(loops, operands[:count], operands[count:], self.combiner, self.is_product)


class Reduced(Node):
    """One result of a `Reduce`."""

    def __init__(self, reduce: Reduce, number: int) -> None:
        self._link(reduce.initial[number].element, (reduce,))
        self.reduce, self.number = reduce, number

    def rebuilt(self, operands: tuple[Node, ...], indices: Indices) -> Node:
        assert isinstance(operands[0], Reduce)
        return Reduced(operands[0], self.number)


class Effect(enum.Enum):
    """What a store does with its value."""

    WRITE = "write the value"
    COMBINE = "write a function of the value and what was there, in the order of the loops"
    SCAN = "the value is a reduction: write it after each of its steps"
    RAISE = "write the greater of the value and what was there, atomically"


class Store(Node):
    """Writes `values[i]` to buffer `buffers[i]` at `address`, where `guard` holds."""

    def __init__(
        self,
        buffers: tuple[BufferId, ...],
        address: Index,
        values: tuple[Node, ...],
        guard: Node,
        effect: Effect,
        combiner: Combiner | None,
    ) -> None:
        self._link(values[0].element, (guard, *values), (address,))
        self.buffers, self.address, self.values, self.guard = buffers, address, values, guard
        self.effect, self.combiner = effect, combiner
        if effect is Effect.SCAN:
            self.variables -= frozenset(self.scan.loops)

    def to(self, buffers: tuple[BufferId, ...]) -> Store:
        return Store(buffers, self.address, self.values, self.guard, self.effect, self.combiner)

    def is_inside(self, loops: Loops) -> bool:
        """Whether it runs on each trip of the loops. One that accumulates always does."""
        return bool(loops) and (
            self.effect is Effect.COMBINE or not self.variables.isdisjoint(loops)
        )

    @property
    def scan(self) -> Reduce:
        assert isinstance(self.values[0], Reduced)
        return self.values[0].reduce

    def rebuilt(self, operands: tuple[Node, ...], indices: Indices) -> Node:
        guard, values = operands[0], operands[1:]
        return Store(self.buffers, indices[0], values, guard, self.effect, self.combiner)


def write(buffer: BufferId, address: Index, value: Node) -> Store:
    return Store((buffer,), address, (value,), TRUE, Effect.WRITE, None)


class Kernel(NamedTuple):
    """A loop nest. Its trips are independent, except along the `ordered` loops.

    Those are never split or shared among threads, because a scatter's trips may write to one
    place, or because a stencil's rows follow one another through its `stages`.
    """

    loops: Loops
    stores: tuple[Store, ...]
    ordered: frozenset[Var] = frozenset()
    stages: tuple[Kernel, ...] = ()  # On a CPU, the nests that first fill its `RingBuffer`s.

    def nodes(self) -> Sequence[Node]:
        """Each node of the kernel and its stages, after its children."""
        return _nodes_under(
            tuple([store for nest in (*self.stages, self) for store in nest.stores])
        )

    def needed_lengths(self) -> frozenset[Length]:
        """The run-time lengths that its loops and indices are computed from."""
        numbers = [v.extent for nest in (*self.stages, self) for v in nest.loops]
        for node in self.nodes():
            numbers += [number for index in node.indices for number in index.numbers()]
            numbers += [v.extent for v in node.loops] if isinstance(node, Reduce) else []
            numbers += [node.limit] if isinstance(node, Within) else []
        return frozenset().union(*map(lengths_in, numbers))


# Each pass asks many times, and a kernel comes back in each layer of a model and for each device.
@functools.lru_cache(512)
def _nodes_under(stores: tuple[Store, ...]) -> tuple[Node, ...]:
    return tuple(walk(stores))


def walk(
    roots: Iterable[Node], children: Callable[[Node], Sequence[Node]] = lambda node: node.children
) -> Iterator[Node]:
    """Each node once, after its children."""
    seen: set[Node] = set()
    stack = [(root, False) for root in roots][::-1]
    while stack:
        node, ready = stack.pop()
        if ready:
            yield node
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack += [(child, False) for child in reversed(children(node)) if child not in seen]


class Rewriting:
    """Rebuilds nodes, children first, with some variables replaced."""

    def __init__(self, variables: Mapping[Var, Index] | None = None) -> None:
        self.done: dict[Node, Node] = {}
        self._variables = variables or {}
        self._atoms: dict[Atom, Index] = {}

    def operands(self, node: Node) -> tuple[Node, ...]:
        return tuple([self.done.get(operand, operand) for operand in node.operands])

    def index(self, index: Index) -> Index:
        if not index.lookups and index.variables.isdisjoint(self._variables):
            return index
        return index.substitute(self._replace, self._atoms)

    def rebuild(self, node: Node) -> Node:
        return node.rebuilt(self.operands(node), tuple([self.index(i) for i in node.indices]))

    def _replace(self, atom: Atom) -> Index | None:
        if isinstance(atom, Var):
            return self._variables.get(atom)
        assert isinstance(atom, Lookup)
        return lookup(self.done.get(atom.source, atom.source), atom.low, atom.high, atom.role)


def lookup(source: Node, low: int, high: int, role: int) -> Index:
    """An index that is read from data, and clamped to `low..high`."""
    if isinstance(source, Constant):
        known = max(int(source.value), low)
        if not least(high) < known < bound(high):
            return Index(known if known <= least(high) else high)
    elif isinstance(source, Position) and source.element is I64:
        extent = source.index.constant
        if not source.index.terms and min(least(extent - low), least(high - extent)) >= 0:
            return source.index
    return Index.of(Lookup(source, low, high, role))


def substitute(roots: Sequence[Node], variables: Mapping[Var, Index]) -> tuple[Node, ...]:
    """The roots with free variables replaced. No reduction may bind only some of them."""

    def affected(node: Node) -> list[Node]:
        return [child for child in node.children if not child.variables.isdisjoint(variables)]

    rewriting = Rewriting(variables)
    for node in walk([r for r in roots if not r.variables.isdisjoint(variables)], affected):
        rewriting.done[node] = rewriting.rebuild(node)
    return tuple([rewriting.done.get(root, root) for root in roots])


def loops_over(shape: Iterable[int], taken: Iterable[Var] = ()) -> tuple[Loops, Indices]:
    """A variable for each extent other than 1, and the index that they make.

    Each is the first of its extent that is free. So reductions over one row choose the same
    variable as each other and as the loop that writes the row, and share what they compute.
    """
    used, loops, indices = set(taken), [], []
    for extent in shape:
        if extent == 1:
            indices.append(Index())
            continue
        variable = next(v for n in range(len(used) + 1) if (v := Var(n, extent)) not in used)
        used.add(variable)
        loops.append(variable)
        indices.append(Index.of(variable))
    return tuple(loops), tuple(indices)
