"""The changes that a traced function makes to the dicts, lists and objects among its arguments.

The function is given new containers of stand-ins, so `state["t"] = state["t"] + dt` would be lost
unless it were done again to the caller's own.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from operator import is_
from typing import Any

import numpy as np
import optree

from plait.errors import PlaitValueError
from plait.frontend.tracing.trees import NAMESPACE, Structure
from plait.numpy.arrays import Array
from plait.records import record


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
        containers = _containers_to_change(arguments, self.changed)
        row = [*containers, *leaves, *arrays, *self.constants]
        contents: Any = self.structure.unflatten([row[source] for source in self.sources])
        for position, members in zip(self.changed, contents, strict=True):
            _refill(containers[position], members)

    def reaches(self, arguments: Any, ids: Container[int]) -> bool:
        """Whether it would change one of the containers that have these ids."""
        containers = _containers_in(arguments)
        return any(id(containers[position]) in ids for position in self.changed)


class Editing:
    """Finds how a function changes its arguments' containers. Make it before the call."""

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


# For some containers, by position: some of their members, by key, index or name.
Members = dict[int, dict[Any, Any]]


class Assignments:
    """The members that some functions assign or remove, as the arms of a `cond` may.

    Unlike `Edits`, it leaves open what they become. That is read from a tree of the same shape,
    such as the last state of a loop.
    """

    def __init__(self) -> None:
        self.keys: Members = {}

    def noting(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The function, made to note what it changes."""

        @wraps(function)
        def noted(*arguments: Any) -> Any:
            with self._watching(arguments):
                return function(*arguments)

        return noted

    def reporting(self, function: Callable[..., Any]) -> Callable[..., tuple[Any, Members]]:
        """As `noting`, and after its result it gives all the members that have been noted."""

        @wraps(function)
        def reported(*arguments: Any) -> tuple[Any, Members]:
            with self._watching(arguments) as containers:
                result = function(*arguments)
            return result, self._read(containers)

        return reported

    def noting_state(self, body: Callable[..., Any]) -> Callable[..., Any]:
        """As `noting`, for a function from a state to (the next state, anything)."""

        @wraps(body)
        def noted(state: Any, *others: Any) -> Any:
            with self._watching((state,)) as given:
                result = body(state, *others)
            kept = dict(enumerate(_containers_in(result))) if self.keys else {}
            if any(kept.get(n) is not given[n] for n in self.keys):
                raise PlaitValueError(
                    "the body of a loop changes a dict or a list of its state, and does not hand "
                    "it on in the same place. Change a copy of it instead"
                )
            return result

        return noted

    @contextmanager
    def _watching(self, arguments: Any) -> Iterator[list[Any]]:
        containers = _containers_in(arguments)
        before = list(map(_keyed, containers))
        yield containers
        for n, (old, new) in enumerate(zip(before, map(_keyed, containers), strict=True)):
            for key in old | new:
                if key not in old or key not in new or old[key] is not new[key]:
                    self.keys.setdefault(n, {})[key] = None

    def _read(self, containers: Sequence[Any]) -> Members:
        return {
            n: {key: member for key, member in _keyed(containers[n]).items() if key in keys}
            for n, keys in self.keys.items()
        }

    def make(self, arguments: Any, members: Members) -> None:
        """Change the caller's own containers. A key that `members` lacks is removed."""
        containers = _containers_to_change(arguments, members) if members else []
        for n, new in members.items():
            gone = self.keys[n].keys() - new.keys()
            kept = {k: x for k, x in (_keyed(containers[n]) | new).items() if k not in gone}
            is_list = isinstance(containers[n], (list, deque))
            _refill(containers[n], list(kept.values()) if is_list else kept)

    def make_as(self, state: Any, last: Any) -> None:
        """Give a loop's first state the members that its last one has."""
        if self.keys:
            self.make((state,), self._read(_containers_in((last,))))


@contextmanager
def refusing_edits(arguments: Any, message: str) -> Iterator[None]:
    """Undo any change that is made to the arguments' containers meanwhile, and raise."""
    before = [(container, _members(container)) for container in _containers_in(arguments)]
    yield
    if changed := [pair for pair in before if not _is_same(_members(pair[0]), pair[1])]:
        for container, members in changed:
            _refill(container, members)
        raise PlaitValueError(message)


def _containers_to_change(arguments: Any, positions: Iterable[int]) -> list[Any]:
    """All the containers, provided that those at these positions occur once."""
    containers = _containers_in(arguments)
    counts = Counter(map(id, containers))
    if any(counts[id(containers[position])] > 1 for position in positions):
        raise PlaitValueError(
            "a traced function changes a dict or a list that it is given twice. Pass it once"
        )
    return containers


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
    """A container's members, as a plain list or dict. A registered object's are its attributes."""
    if isinstance(container, (list, deque)):
        return list(container)
    if isinstance(container, dict):
        return dict(container)
    state = object.__getstate__(container)  # Its `__dict__`, or that and its slots.
    parts = state if isinstance(state, tuple) else (state,)
    return {name: value for part in parts if part for name, value in part.items()}


def _keyed(container: Any) -> dict[Any, Any]:
    members = _members(container)
    return members if isinstance(members, dict) else dict(enumerate(members))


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
