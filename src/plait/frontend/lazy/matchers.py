"""Recognises a graph that keeps coming back, in a third of the time that a walk takes.

For the key of `(x * 2) + x`, this writes and compiles

    def match(roots):
        n1, = roots
        if n1.origin is not e1: return None                         # The addition.
        n2, n3, = n1.operands
        if n2.origin is not e2: return None                         # The multiplication.
        n4, n5, = n2.operands
        if n3.spec is not e3 or (v3 := n3.value) is None: return None
        if n4 is not n3: return None
        if n5.spec is not e5 or (v5 := n5.value) is None: return None
        if references(n2) != 3: return None
        return (v3, v5, )

A graph matches only if nothing else holds any of its intermediate nodes. So there is nothing to
choose about what else to store, and evaluation can go straight to the program.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from plait.frontend.lazy.graphs import Key
from plait.frontend.lazy.nodes import Node, NodeOrigin, Spec

Match = Callable[[list[Node]], tuple[Any, ...] | None]

WALKS_BEFORE_MATCHING = 64  # By then, walking has cost about as much as compiling a matcher will.
_MOST_ORIGINS, _MOST_FOR_EACH = 256, 4

_matchers: dict[NodeOrigin, dict[Key, Match]] = {}  # By the first root's origin, oldest first.


def recognised(roots: list[Node]) -> tuple[Key, tuple[Any, ...]] | None:
    """The key and the inputs of the roots' graph, if it has a matcher."""
    if candidates := _matchers.get(roots[0].origin):
        for key, match in candidates.items():
            try:
                if (inputs := match(roots)) is not None:
                    return key, inputs
            except ValueError:  # There are other roots, or a node has a value and so no operands.
                continue
    return None


def add_matcher(key: Key) -> None:
    earlier = _matchers.get(key[1], {})
    if key in earlier:
        return
    names = {f"e{place}": entry for place, entry in enumerate(key)}
    names["references"] = sys.getrefcount
    exec("\n    ".join(["def match(roots):", *_statements(key)]), names)
    if len(_matchers) >= _MOST_ORIGINS:
        _matchers.clear()
    # A new table, since another thread may be going through the old one.
    _matchers[key[1]] = dict([*earlier.items(), (key, names["match"])][-_MOST_FOR_EACH:])


def _statements(key: Key) -> Iterator[str]:
    def unpacked(start: int, count: int) -> str:
        return "".join(f"n{place}, " for place in range(start, start + count))

    unseen = key[0] + 1
    yield f"{unpacked(1, key[0])}= roots"
    for n, entry in list(enumerate(key))[1:]:
        if isinstance(entry, int):
            yield f"if n{n} is not n{entry}: return None"
        elif isinstance(entry, Spec):
            yield f"if n{n}.spec is not e{n} or (v{n} := n{n}.value) is None: return None"
        elif entry.arity:
            yield f"if n{n}.origin is not e{n}: return None"
            yield f"{unpacked(unseen, entry.arity)}= n{n}.operands"
            unseen += entry.arity
        else:
            yield f"if n{n}.origin is not e{n} or n{n}.value is not None: return None"
    repeats = Counter(entry for entry in key[1:] if isinstance(entry, int))
    for n, entry in enumerate(key):
        if n > key[0] and isinstance(entry, NodeOrigin):
            # Each use is an operand, and a local here.
            yield f"if references(n{n}) != {_ONLY_LOCAL + 1 + 2 * repeats[n]}: return None"
    inputs = "".join(f"v{n}, " for n, entry in enumerate(key) if isinstance(entry, Spec))
    yield f"return ({inputs})"


def _references_of_a_local() -> int:
    local = object()
    return sys.getrefcount(local)


_ONLY_LOCAL = _references_of_a_local()
