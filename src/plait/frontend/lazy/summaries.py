"""Evaluates old summaries: small pending values, such as sums, that keep large ones alive.

`energies.append(xp.sum(u**2))` makes a small graph on each trip of a loop. None is heavy enough to
be cut, yet together they hold every `u` that there has been. So does `frames.append(u[:40] * 2)`,
through the excerpt that it reads.
"""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, NamedTuple, TypeVar

from plait.errors import PlaitError
from plait.frontend.lazy.cuts import cut
from plait.frontend.lazy.nodes import UNKNOWABLE, Node

T = TypeVar("T")

_MOST_BYTES = 256 << 20
_ALWAYS_LEFT = 8  # However large their operands, the newest may yet fuse with their users.


class _ReleaseQueue(Generic[T]):
    """Things that keep memory alive. The oldest are dealt with when that adds up."""

    def __init__(self, release: Callable[[T], None]) -> None:
        self._release = release
        self._waiting: deque[tuple[T, int]] = deque()
        self._bytes = 0  # That all of those keep. A race only blurs an estimate.

    def add(self, item: T, nbytes: int) -> None:
        self._waiting.append((item, nbytes))
        self._bytes += nbytes
        while self._bytes > _MOST_BYTES and len(self._waiting) > _ALWAYS_LEFT:
            oldest, released = self._waiting.popleft()
            self._bytes -= released
            self._release(oldest)


def _evaluate_summary(find: Callable[[], Node | None]) -> None:
    node = find()
    if node is not None and node.value is None and node.weight != UNKNOWABLE:
        with suppress(PlaitError):  # A check that fails is for whoever reads the summary.
            cut(node)


# Takes a function that gives the summary for as long as it is wanted, and its operands' bytes.
note_summary = _ReleaseQueue(_evaluate_summary).add


class _Excerpted(NamedTuple):
    node: weakref.ref[Node]
    array: weakref.ref[Any]  # Whose value it was.
    excerpts: weakref.WeakSet[Node]


def _detach_excerpts(source: _Excerpted) -> None:
    """Give each memory of its own, if the source is stored and its array has moved on."""
    whole = source.node()
    if whole is None or whole.value is None or getattr(source.array(), "own_node", None) is whole:
        return
    for node in list(source.excerpts):
        if node.value is None:
            cut(node)
        elif node.operands:  # It borrows.
            node.value = node.value.copy()
            node.operands = ()


_sources: weakref.WeakKeyDictionary[Node, _Excerpted] = weakref.WeakKeyDictionary()
_excerpted = _ReleaseQueue(_detach_excerpts)


def note_excerpt(node: Node, whole: Node, array: object) -> None:
    """Note that `node` reads a small part of `whole`, which is the array's present value."""
    if (source := _sources.get(whole)) is None:
        source = _sources[whole] = _Excerpted(
            weakref.ref(whole), weakref.ref(array), weakref.WeakSet()
        )
        _excerpted.add(source, whole.spec.nbytes)
    source.excerpts.add(node)
