"""The changes that a traced function makes to the dicts, lists and objects among its arguments.

The function is given new containers of stand-ins, so `state["t"] = state["t"] + dt` would be lost
unless it were done again to the caller's own.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Sequence
from operator import is_
from typing import Any

import numpy as np
import optree

from plait.errors import PlaitValueError
from plait.numpy.arrays import Array
from plait.records import record
from plait.tracing.trees import NAMESPACE, Structure


@record
class Edits:
    """The new contents of some containers, as a tree whose leaves are positions in a row.

    In that row are the arguments' containers, their leaves, the function's new arrays, and then
    `constants`.
    """

    changed: tuple[int, ...]  # Positions among the containers.
    structure: Structure
    sources: tuple[int, ...]
    constants: tuple[Any, ...]

    def apply(self, arguments: Any, leaves: Sequence[Any], arrays: Sequence[Any]) -> None:
        containers = _containers_in(arguments)
        counts = Counter(map(id, containers))
        if any(counts[id(containers[position])] > 1 for position in self.changed):
            raise PlaitValueError(
                "a jitted function changes a dict or a list that it is given twice. Pass it once"
            )
        row = [*containers, *leaves, *arrays, *self.constants]
        contents: Any = self.structure.unflatten([row[source] for source in self.sources])
        for position, members in zip(self.changed, contents, strict=True):
            _refill(containers[position], members)


class Editing:
    """Made before a function is called with `arguments`, and asked afterwards."""

    def __init__(self, arguments: Any, leaves: Sequence[Array]) -> None:
        self._containers, self._leaves = _containers_in(arguments), leaves
        self._before = list(map(_members, self._containers))

    def edits(self) -> tuple[Edits | None, list[Any]]:
        """The edits, if there are any, and the new arrays that they put in."""
        after = list(map(_members, self._containers))
        changed = [n for n, members in enumerate(after) if not _is_same(members, self._before[n])]
        if not changed:
            return None, []
        known = [*self._containers, *self._leaves]
        old = set(map(id, known))
        contents: Any = [after[n] for n in changed]
        found: list[Any]
        found, structure = optree.tree_flatten(
            contents, lambda x: id(x) in old, namespace=NAMESPACE
        )
        new = {id(x): x for x in found if id(x) not in old}.values()
        arrays = [x for x in new if isinstance(x, (Array, np.ndarray))]
        constants = [x for x in new if not isinstance(x, (Array, np.ndarray))]
        positions = {id(x): n for n, x in enumerate([*known, *arrays, *constants])}
        sources = tuple([positions[id(x)] for x in found])
        return Edits(tuple(changed), structure, sources, tuple(constants)), arrays


def _containers_in(tree: Any) -> list[Any]:
    """The nodes that can change. The tree itself is taken not to."""
    found = []

    def note(node: Any) -> bool:
        is_inner = node is not None and not optree.tree_is_leaf(node, namespace=NAMESPACE)
        if is_inner and node is not tree and not isinstance(node, tuple):
            found.append(node)
        return False

    optree.tree_leaves(tree, note, namespace=NAMESPACE)
    return found


def _members(container: Any) -> Any:
    """A plain list or dict of them. Those of an object of a registered class are its attributes."""
    if isinstance(container, (list, deque)):
        return list(container)
    if isinstance(container, dict):
        return dict(container)
    state = object.__getstate__(container)  # Its `__dict__`, or that and its slots.
    parts = state if isinstance(state, tuple) else (state,)
    return {name: value for part in parts if part for name, value in part.items()}


def _is_same(members: Any, others: Any) -> bool:
    if isinstance(members, dict):
        return list(members) == list(others) and all(map(is_, members.values(), others.values()))
    return len(members) == len(others) and all(map(is_, members, others))


def _refill(container: Any, members: Any) -> None:
    if isinstance(container, (list, deque, dict)):
        container.clear()
        (container.update if isinstance(container, dict) else container.extend)(members)
        return
    for name in _members(container).keys() - members.keys():
        object.__delattr__(container, name)
    for name, value in members.items():
        object.__setattr__(container, name, value)
