"""The walk that turns a pending graph into a flat key, and the IR that such a key describes."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterable
from itertools import count, islice
from typing import Any

from plait.ir import Builder, Region, Value
from plait.lazy.nodes import Node, Origin, Spec

# The number of roots, then an entry for each node that a breadth-first walk comes to: a concrete
# one's spec, a pending one's origin, or, if the walk has been there before, the node's number.
Key = tuple[Any, ...]


class Graph:
    """Everything that some distinct pending nodes depend on. The roots are the first `nodes`."""

    __slots__ = ("inputs", "key", "nodes", "watched")

    def __init__(self, roots: list[Node], evaluating: bool = False) -> None:
        numbers: dict[Node, int] = {}
        key: list[Any] = [len(roots)]
        inputs, watched, queue = [], [], [*roots]
        for node in queue:  # The list grows as it is read.
            if node in numbers:
                key.append(numbers[node])
                continue
            numbers[node] = len(numbers)
            operands = node.operands  # Read first: another thread sets the value, then drops them.
            if node.value is not None:
                key.append(node.spec)
                inputs.append(node.value)
                continue
            key.append(node.origin)
            queue += operands
            if node.walked or node.origin.watched:
                watched.append(node)
            else:
                node.walked = evaluating
        self.nodes = [*numbers]
        self.key: Key = tuple(key)
        self.inputs = tuple(inputs)
        self.watched = watched  # The nodes that were computed before, or are like one that was.

    def held_elsewhere(self) -> list[bool]:
        """For each node, whether anything outside the graph refers to it.

        Reference counts tell. They only ever steer what is stored, never what is computed.
        """
        uses = Counter(map(id, (operand for node in self.nodes for operand in node.operands)))
        uses.update(map(id, self.watched))
        counts = zip(map(id, self.nodes), _references(self.nodes), strict=True)
        return [total - uses[node] > _ONLY_LISTED for node, total in counts]


def _references(items: Iterable[object]) -> list[int]:
    return list(map(sys.getrefcount, items))


(_ONLY_LISTED,) = _references([object()])


def region_of(key: Key) -> Region:
    """The region that takes the graph's inputs and gives its roots."""
    entries, fresh = key[1:], count()
    numbers = (entry if isinstance(entry, int) else next(fresh) for entry in entries)
    roots = list(islice(numbers, key[0]))
    values: dict[int, Any] = {}
    pending: dict[int, tuple[Origin, list[int]]] = {}
    for number, entry in enumerate(e for e in entries if not isinstance(e, int)):
        if isinstance(entry, Spec):
            values[number] = Value(entry.type)
        else:
            pending[number] = entry, list(islice(numbers, entry.arity))
    arguments, builder = list(values.values()), Builder()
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
