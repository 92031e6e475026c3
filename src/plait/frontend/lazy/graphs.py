"""The walk that turns a pending graph into a flat key, and the IR that such a key describes."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Reversible
from itertools import islice
from typing import Any

from plait.frontend.lazy.nodes import NUMBER, Node, NodeOrigin, Spec, Template
from plait.ir import Builder, Region, Value

# The number of roots, then an entry for each node that a breadth-first walk comes to: a concrete
# one's spec, a pending one's origin, or, if the walk has been there before, its first place.
Key = tuple[Any, ...]


class Graph:
    """Everything that some distinct pending nodes depend on.

    `nodes` has each but the numbers, with its place in the key. The roots come first.
    """

    __slots__ = ("_mentions", "inputs", "key", "nodes", "watched")

    def __init__(self, roots: list[Node], evaluating: bool = False) -> None:
        places: dict[Node, int] = {}
        mentions: dict[int, int] = {}  # By place, the graph's references beyond one use.
        key: list[Any] = [len(roots)]
        inputs, watched, queue = [], [], [*roots]
        for entry, node in enumerate(queue, 1):  # The list grows as it is read.
            origin = node.origin
            if origin is not NUMBER and (place := places.setdefault(node, entry)) != entry:
                key.append(place)
                mentions[place] = mentions.get(place, 0) + 1
                continue
            operands = node.operands  # Read first: another thread sets the value, then drops them.
            if node.value is not None:
                key.append(node.spec)
                inputs.append(node.value)
                continue
            key.append(origin)
            queue += operands
            if node.walked or origin.watched:
                watched.append(node)
                mentions[entry] = 1
            else:
                node.walked = evaluating
        self.nodes, self._mentions = places, mentions
        self.key: Key = tuple(key)
        self.inputs = tuple(inputs)
        self.watched = watched  # The nodes that were computed before, or are like one that was.

    def held_elsewhere(self) -> list[Node]:
        """The nodes, other than roots, that something outside the graph refers to.

        Reference counts tell.
        """
        roots, mentions, used = self.key[0], self._mentions, _ONLY_LISTED + 1
        counts = _references(self.nodes)
        return [
            node
            for node, place in self.nodes.items()
            if (total := counts.pop()) > used
            and place > roots
            and total > used + mentions.get(place, 0)
        ]


def _references(items: Reversible[object]) -> list[int]:
    """The items' reference counts, from last to first."""
    return list(map(sys.getrefcount, reversed(items)))


(_ONLY_LISTED,) = _references([object()])


def split_key(key: Iterable[Any]) -> tuple[Key, list[int]]:
    """The key with templates in place of specs and steps, and the numbers that those leave out."""
    templates, numbers = [], list[int]()
    for entry in key:
        if type(entry) is not int and (template := entry.template):
            numbers += entry.numbers
            entry = template
        templates.append(entry)
    return tuple(templates), numbers


def joined_key(templates: Key, numbers: Iterable[int]) -> Key:
    """The inverse of `split_key`. Its steps are new, and have their IR."""
    rest = iter(numbers)
    return tuple(
        [entry.made(rest) if isinstance(entry, Template) else entry for entry in templates]
    )


def region_of(key: Key) -> Region:
    """The region that takes the graph's inputs and gives its roots."""
    entries = list(enumerate(key))[1:]
    numbers = (entry if isinstance(entry, int) else place for place, entry in entries)
    roots = list(islice(numbers, key[0]))
    values: dict[int, Any] = {}
    pending: dict[int, tuple[NodeOrigin, list[int]]] = {}
    for number, entry in entries:
        if isinstance(entry, Spec):
            values[number] = Value(entry.type)
        elif isinstance(entry, NodeOrigin):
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
