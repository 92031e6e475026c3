"""The walk that turns a pending graph into a flat key, and the IR that such a key describes."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterable
from typing import Any

from plait.ir import Builder, Region, Value
from plait.lazy.nodes import Node, Origin, Spec

# The number of roots, then each node in the order in which a breadth-first walk meets it: a
# concrete one as its spec, a pending one as its origin and the numbers of its operands.
Key = tuple[Any, ...]


class Graph:
    """Everything that some distinct pending nodes depend on. The roots are the first `nodes`."""

    __slots__ = ("inputs", "key", "nodes", "watched")

    def __init__(self, roots: list[Node], evaluating: bool = False) -> None:
        nodes = roots.copy()
        numbers = {roots[0]: 0} if len(roots) == 1 else {n: i for i, n in enumerate(roots)}
        key: list[Any] = [len(roots)]
        inputs, watched = [], []
        for node in nodes:  # The list grows as it is read.
            operands = node.operands  # Read first: another thread sets the value, then drops them.
            if node.value is not None:
                key.append(node.spec)
                inputs.append(node.value)
                continue
            origin = node.origin
            key.append(origin)
            for operand in operands:
                if operand not in numbers:
                    numbers[operand] = len(nodes)
                    nodes.append(operand)
                key.append(numbers[operand])
            if evaluating:
                if node.walked:
                    origin.watched = True
                node.walked = True
                if origin.watched:
                    watched.append(node)
        self.nodes = nodes
        self.key: Key = tuple(key)
        self.inputs = tuple(inputs)
        self.watched = watched

    def held_elsewhere(self) -> list[bool]:
        """For each node, whether anything outside the graph refers to it.

        Reference counts tell. They only ever steer what is stored, never what is computed.
        """
        uses = Counter(map(id, (operand for node in self.nodes for operand in node.operands)))
        uses.update(map(id, self.watched))
        counts = zip(map(id, self.nodes), _references(self.nodes), strict=True)
        return [count - uses[node] > _ONLY_LISTED for node, count in counts]


def _references(items: Iterable[object]) -> list[int]:
    return list(map(sys.getrefcount, items))


(_ONLY_LISTED,) = _references([object()])


def region_of(key: Key) -> Region:
    """The region that takes the graph's inputs and gives its roots."""
    values: dict[int, Any] = {}
    pending: dict[int, tuple[Origin, tuple[int, ...]]] = {}
    position = 1
    while position < len(key):
        entry, number = key[position], len(values) + len(pending)
        position += 1
        if isinstance(entry, Spec):
            values[number] = Value(entry.type)
        else:
            pending[number] = entry, key[position : position + entry.arity]
            position += entry.arity
    arguments, roots, builder = list(values.values()), range(key[0]), Builder()
    stack = list(reversed(roots))
    while stack:
        number = stack.pop()
        if number in values:
            continue
        origin, operands = pending[number]
        if missing := [operand for operand in operands if operand not in values]:
            stack += [number, *reversed(missing)]
        else:
            values[number] = origin.emit(builder, [values[operand] for operand in operands])
    return Region(arguments, builder.ops, [values[number] for number in roots])
