"""Gives pending nodes their values, and chooses which intermediate values to store as well.

An intermediate value is normally fused away, even if the user still holds it. If a later
evaluation has to compute it again, its step becomes *watched*, and from then on such nodes are
stored when they are held. So a loop that reads a loss on each trip also advances its state.

Neither choice may change a value. `sums.py` sees to that.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from plait.frontend.lazy.graphs import Graph
from plait.frontend.lazy.matchers import WALKS_BEFORE_MATCHING, add_matcher, recognised
from plait.frontend.lazy.nodes import UNKNOWABLE, Group, Node, Placeholder, spec_of_value
from plait.frontend.lazy.programs import GraphRunner, runner_for
from plait.frontend.lazy.sums import keeping_views, round_held_terms, sums_to_store

_NEVER_BULKY = 64 << 20  # Bytes.


def evaluate(nodes: Iterable[Node]) -> None:
    """Give all the nodes values, with one program."""
    roots = []
    for node in nodes:
        if node.value is None:
            if node.weight == UNKNOWABLE:
                raise _placeholder_behind(node).error()
            roots.append(node)
    if not roots:
        return
    if len(roots) > 1:
        roots = list(dict.fromkeys(roots))
    if found := recognised(roots):
        runner, inputs = runner_for(found[0]), found[1]
    else:
        roots, runner, inputs = _walked(roots)
    for number, value in enumerate(runner.run(inputs)):
        root = roots[number]
        if root.value is None:
            if type(value) is not np.ndarray:
                root.spec = spec_of_value(value)
            root.value = value
            root.operands = ()
            root.weight = root.spec.weight


def _walked(roots: list[Node]) -> tuple[list[Node], GraphRunner, tuple[Any, ...]]:
    """All the nodes to store, and the runner that gives them, and its inputs."""
    graph = Graph(roots, evaluating=True)
    if graph.watched:
        _watch(graph.watched)
        graph, roots = _with_more_roots(graph, roots)
    runner = runner_for(graph.key)
    runner.walks += 1
    if runner.walks == WALKS_BEFORE_MATCHING and not _held_intermediates(graph):
        add_matcher(graph.key)
    return roots, runner, graph.inputs


def _placeholder_behind(node: Node) -> Placeholder:
    while not isinstance(node.origin, Placeholder):
        node = next(operand for operand in node.operands if operand.weight == UNKNOWABLE)
    return node.origin


def _watch(nodes: list[Node]) -> None:
    for node in nodes:
        node.origin.watched = True


def _with_more_roots(graph: Graph, roots: list[Node]) -> tuple[Graph, list[Node]]:
    """Adds the watched nodes that something else holds, and the live results of every group."""
    held = _held_intermediates(graph)
    picks = [ref() for node in graph.watched if isinstance(node, Group) for ref in node.picks]
    if not held and not picks:
        return graph, roots
    others = [pick for pick in picks if pick is not None and pick.value is None]
    has_changed = False
    if held:
        limit = bulky_size(graph)
        others += keeping_views(x for x in held if x.origin.watched and x.spec.nbytes <= limit)
        others += sums_to_store(held, {*roots, *others})
        has_changed = round_held_terms(graph.watched, {*held, *roots})
    roots = list(dict.fromkeys(roots + others))
    return Graph(roots) if others or has_changed else graph, roots


def worth_storing(graph: Graph) -> list[Node]:
    """The intermediate nodes that will be needed again, less those that only fusion makes cheap."""
    limit = bulky_size(graph)
    return keeping_views(x for x in _held_intermediates(graph) if x.spec.nbytes <= limit)


def _held_intermediates(graph: Graph) -> list[Node]:
    return [node for node in graph.held_elsewhere() if node.value is None and type(node) is Node]


def bulky_size(graph: Graph) -> int:
    """The bytes beyond which a value has outgrown the graph's inputs, as an outer product does."""
    return max([_NEVER_BULKY, *(n.spec.nbytes for n in graph.nodes if n.value is not None)])
