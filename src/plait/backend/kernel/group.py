"""A kernel in the making: its loops, what it stores, and the elements that it has asked for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from plait.backend.kernel.loops import as_stores, covers, is_short, most_trips
from plait.backend.kernel.nodes import (
    Element,
    Kernel,
    Loops,
    Node,
    Reduce,
    Rewriting,
    Store,
    load,
    walk,
)
from plait.backend.kernel.plan import Launch
from plait.index import Var, linearise
from plait.ir import Op, Value

SHORT_LOOP = 4  # A last loop this short can be unrolled, and then repeats no work.


@dataclass
class Demand:
    """How a kernel uses an element."""

    nest: Loops  # The loops around the place where it is computed.
    direct: bool = False  # Whether the matrix kernel reads it, over and over.


class FusionGroup:
    """The ops that will become one kernel, as the elements that it stores and asks for."""

    def __init__(self, loops: Loops, position: int, ordered: frozenset[Var] = frozenset()) -> None:
        self.loops, self.ordered = loops, ordered
        self.position = position  # Counted from the end: a larger one runs earlier.
        self.demands: dict[Element, Demand] = {}
        self.definitions: dict[Element, Node] = {}
        self.sources: set[Value] = set()
        self.size = 0.0  # In instructions.
        self.has_reduction = self.has_product = False
        self.expects_product = False  # Whether one lies behind what it stores.
        self.is_open = True  # Whether more stores may join it.
        self.is_sequential = False  # Whether its elements are computed one after another.
        self._stores: list[Store] = []
        self._buffers: dict[Value, int] = {}
        self._makes: list[Value] = []
        self._reasons: list[str] = []

    def add_store(self, store: Store, targets: Sequence[Value], makes: bool, reason: str) -> Store:
        """Add a store to `targets`, whatever numbers it has for them."""
        store = store.to(tuple([self._buffers.setdefault(v, len(self._buffers)) for v in targets]))
        self._stores.append(store)
        self._makes += targets if makes else ()
        self._reasons += [reason] * len(targets)
        return store

    def ask(self, root: Node, demand: Demand | None = None) -> list[Element]:
        """Note the elements that `root` uses, and give those that are new."""
        new, pending = [], [(root, demand or Demand(self.loops))]
        while pending:
            node, demand = pending.pop()
            nest = demand.nest
            while nest and nest[-1] not in node.variables:
                nest = nest[:-1]
            if isinstance(node, Reduce):
                self.has_product |= node.is_product
                self.has_reduction |= not node.is_product
                pending += [(x, Demand(nest + node.loops, node.is_product)) for x in node.inputs]
                pending += [(x, Demand(nest)) for x in node.initial]
            elif not isinstance(node, Element):
                pending += [(child, Demand(nest, demand.direct)) for child in node.children]
            elif earlier := self.demands.get(node):
                earlier.nest = max(earlier.nest, nest, key=most_trips)
                earlier.direct |= demand.direct
            else:
                self.demands[node] = Demand(nest, demand.direct)
                new.append(node)
                pending += [(child, Demand(nest)) for child in node.children]
        return new

    def evaluations(self, element: Element) -> int:
        """How many times the kernel would compute the element's expression."""
        nest = self.demands[element].nest
        last = self.loops[-1] if self.loops else None
        unrolled = (
            last is not None and is_short([last], SHORT_LOOP) and last not in element.variables
        )
        return most_trips(v for v in nest if not (unrolled and v is last))

    def parallel_trips(self, element: Element) -> int:
        """Into how many tasks the work on the element could be cut."""
        return most_trips(v for v in set(self.demands[element].nest) if v in self.loops)

    def visits_once(self, element: Element, whole_nest: bool = False) -> bool:
        """Whether the outer loops, or all of them, run over each element of the tensor once."""
        loops = self.loops if whole_nest else self.loops[: len(element.variables)]
        address = linearise(element.indices, element.value.shape)
        return covers(address, loops, element.value.tensor.size)

    def launch(self) -> Launch:
        """The finished kernel: each element becomes its definition, or a load if it has none."""

        def parts(node: Node) -> Sequence[Node]:
            return [self.definitions[node]] if node in self.definitions else node.children

        rewriting = Rewriting()
        ops: dict[Op | None, None] = {}
        for node in walk(self._stores, parts):
            if not isinstance(node, Element):
                rewriting.done[node] = rewriting.rebuild(node)
            elif node in self.definitions:
                rewriting.done[node] = rewriting.done[self.definitions[node]]
                ops[node.value.op] = None
            else:
                type = node.value.tensor
                address = rewriting.index(linearise(node.indices, type.shape))
                number = self._buffers.setdefault(node.value, len(self._buffers))
                rewriting.done[node] = load(type.element, number, address, type.size)
        stores = as_stores(rewriting.done[store] for store in self._stores)
        return Launch(
            Kernel(self.loops, stores, self.ordered),
            tuple(self._buffers),
            tuple(self._makes),
            tuple([op for op in ops if op is not None]),
            tuple(self._reasons),
        )
