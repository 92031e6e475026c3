"""What every target does alike with a kernel's nodes: arithmetic, combiners and their order."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from plait.backend.codegen import elements
from plait.backend.codegen.elements.intrinsics import multiply_add
from plait.backend.codegen.llvm import Code, Val
from plait.backend.kernel.analysis import needed_before
from plait.backend.kernel.nodes import (
    CONTRACTS,
    Apply,
    Combiner,
    Constant,
    Node,
    Order,
    Parameter,
    Reduce,
    Reduced,
    walk,
)
from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.ir.types import F32, F64

State = Sequence[Val]


class _Product(Val):
    """A rounded product that remembers its factors. If only they are used, LLVM drops it."""

    __slots__ = ("factors",)

    def __init__(self, rounded: Val, left: Val, right: Val) -> None:
        super().__init__(rounded.code, rounded.text, rounded.scalar, rounded.lanes)
        self.factors = left, right


class _Choice(Val):
    """A `select` that remembers its condition and its two operands."""

    __slots__ = ("parts",)

    def __init__(self, condition: Val, if_true: Val, if_false: Val) -> None:
        chosen = condition.code.select(condition, if_true, if_false)
        super().__init__(chosen.code, chosen.text, chosen.scalar, chosen.lanes)
        self.parts = condition, if_true, if_false


def some_lanes(x: Val, start: int, count: int) -> Val:
    """`count` lanes from `start` on. A scalar stands for any number of equal lanes."""
    if x.lanes in (1, count):
        return x
    if isinstance(x, _Choice) and isinstance(x.parts[1], _Product):
        return _Choice(*[some_lanes(part, start, count) for part in x.parts])
    part = x.code.shuffle(x, range(start, start + count))
    if isinstance(x, _Product):
        return _Product(part, *[some_lanes(factor, start, count) for factor in x.factors])
    return part


def in_rounds(
    roots: Iterable[Node], is_known: Callable[[Node], bool]
) -> Iterator[tuple[list[Node], list[Reduce]]]:
    """The order of computing: plain nodes and reductions by turns, as many at once as are ready."""

    def children(node: Node) -> Sequence[Node]:
        if is_known(node):
            return ()
        return needed_before(node.reduce) if isinstance(node, Reduced) else node.children

    rounds: dict[Node, int] = {}
    for node in walk(roots, children):
        # Odd rounds are reductions, and even ones are what can be computed between them.
        latest = max((rounds[child] for child in children(node)), default=0)
        is_loop = isinstance(node, Reduced) and not is_known(node)
        rounds[node] = latest + latest % 2 + is_loop
    ordered = sorted(rounds, key=rounds.__getitem__)
    for number, nodes in itertools.groupby(ordered, rounds.__getitem__):
        if number % 2:
            yield [], list(dict.fromkeys(n.reduce for n in nodes if isinstance(n, Reduced)))
        else:
            yield list(nodes), []


def pure(code: Code, node: Node, operands: Sequence[Val]) -> Val:
    """A constant, or an elementwise op on its operands' values."""
    if isinstance(node, Constant):
        return elements.constant(code, node.value, node.element)
    assert isinstance(node, Apply), node
    if node.kind is hlo.SELECT:  # A scalar condition is cheaper than a mask.
        return _Choice(*operands)
    if node.attributes == CONTRACTS and isinstance(operands[1], _Product):
        return multiply_add(*operands[1].factors, operands[0])
    if node.attributes == CONTRACTS and (total := _with_padded_product(*operands)) is not None:
        return total
    lanes = max(operand.lanes for operand in operands)
    known = [x.value if isinstance(x, Constant) else None for x in node.operands]
    spread = [
        operand.splat(lanes)
        if number is None
        else elements.constant(code, number, x.element, lanes)
        for operand, x, number in zip(operands, node.operands, known, strict=True)
    ]
    types = [x.element for x in node.operands]
    value = elements.lower(node.kind, spread, types, node.element, dict(node.attributes), known)
    if node.kind in (hlo.MULTIPLY, chlo.SQUARE) and node.element in (F32, F64):
        return _Product(value, spread[0], spread[-1])
    return value


def _with_padded_product(total: Val, term: Val) -> Val | None:
    """The next total, if the term is a product or else the filler of a sum's last block.

    The product is added unrounded, so a sum has the same bits whether it is padded or not. Terms
    that share a condition are added under one choice.
    """
    if not isinstance(term, _Choice):
        return None
    condition, product, filler = term.parts
    if not isinstance(product, _Product):
        return None
    taken = skipped = total
    if isinstance(total, _Choice) and total.parts[0] is condition:
        _, taken, skipped = total.parts
    return _Choice(condition, multiply_add(*product.factors, taken), skipped + filler)


def combine(combiner: Combiner, accumulators: State, news: State) -> list[Val]:
    arguments, code = [*accumulators, *news], accumulators[0].code
    values: dict[Node, Val] = {}
    for node in walk(combiner.results):
        if isinstance(node, Parameter):
            values[node] = arguments[node.number]
        else:
            values[node] = pure(code, node, [values[operand] for operand in node.operands])
    lanes = max(argument.lanes for argument in arguments)
    return [values[result].splat(lanes) for result in combiner.results]


class Accumulators:
    """Reductions that share their loops. A state is all of their accumulators in a row."""

    def __init__(self, reduces: Sequence[Reduce]) -> None:
        self.reduces = reduces

    def neutral(self, initial: State) -> State:
        """A state that changes nothing. A choice may meet its initial value any number of times."""
        neutral: list[Val] = []
        for reduce, own in zip(self.reduces, self._by_reduce(initial), strict=True):
            identity = reduce.combiner.identity
            neutral += own if identity is None else [pure(own[0].code, identity, ())]
        return neutral

    def combined(self, earlier: State, later: State) -> State:
        return [
            x
            for reduce, a, b in self._pairs(earlier, later)
            for x in combine(reduce.combiner, a, b)
        ]

    def merged(self, first: State, second: State) -> State:
        """Combine two states whose elements were interleaved."""
        earlier: list[Val] = []
        later: list[Val] = []
        for reduce, a, b in self._pairs(first, second):
            if reduce.combiner.order is Order.BY_POSITION:
                swap = b[1] < a[1]
                pairs = list(zip(a, b, strict=True))
                a = [swap.code.select(swap, y, x) for x, y in pairs]
                b = [swap.code.select(swap, x, y) for x, y in pairs]
            earlier += a
            later += b
        return self.combined(earlier, later)

    def _pairs(self, first: State, second: State) -> Iterator[tuple[Reduce, State, State]]:
        return zip(self.reduces, self._by_reduce(first), self._by_reduce(second), strict=True)

    def _by_reduce(self, values: State) -> list[State]:
        remaining = iter(values)
        return [[next(remaining) for _ in reduce.inputs] for reduce in self.reduces]
