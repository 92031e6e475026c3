"""Evaluates a pending graph before it holds too many ops or too much memory.

A loop should be cut at the same point of its body each time, so that its pieces have one key and
compile once. So the call stack of each forced cut is remembered, and a graph that is at least
`READY` heavy is cut as soon as recording comes by the same stack again.
"""

from __future__ import annotations

import sys
from collections import deque
from types import FrameType

from plait.frontend.lazy.evaluation import bulky_size, evaluate, worth_storing
from plait.frontend.lazy.graphs import Graph
from plait.frontend.lazy.nodes import BYTES_PER_WEIGHT, UNKNOWABLE, Node
from plait.frontend.lazy.sums import is_summing_products

READY = 128
FORCED = 256
_FORCED_EVEN_IF_BULKY = 1024

_places: deque[int] = deque(maxlen=256)


def consider_cut(node: Node) -> None:
    """Evaluate a new node whose estimated weight has reached `READY`, if this is the place to."""
    if node.weight == UNKNOWABLE:
        evaluate([node])  # Raises, at the line that used the placeholder.
    if node.weight < _FORCED_EVEN_IF_BULKY and is_summing_products(node):
        return
    place = _call_stack()
    limit = READY if place in _places else FORCED
    if node.weight < limit:
        return
    graph = Graph([node])
    weight = node.weight = _exact_weight(graph)
    if node.spec.nbytes > bulky_size(graph):
        limit = _FORCED_EVEN_IF_BULKY
    if weight >= limit:
        if place not in _places:
            _places.append(place)
        evaluate([node, *worth_storing(graph)])


def cut(node: Node) -> None:
    """Evaluate the node, and whatever behind it will be needed again."""
    evaluate([node, *worth_storing(Graph([node]))])


def _exact_weight(graph: Graph) -> float:
    """The ops, and the memory that evaluating them would free, beyond twice what it would take."""
    held = set(graph.held_elsewhere())
    work = sum(node.origin.weight for node in graph.nodes if node.value is None)
    memory = sum(
        node.spec.nbytes // BYTES_PER_WEIGHT
        for node in graph.nodes
        if node.value is not None and node not in held
    )
    return work + max(0, memory - 2 * next(iter(graph.nodes)).spec.weight)


def _call_stack() -> int:
    """A hash of where each running function has got to."""
    offsets = []
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        offsets.append(frame.f_lasti)
        frame = frame.f_back
    return hash(tuple(offsets))
