"""Finds the loops of a directed graph."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar

import numpy as np

Node = TypeVar("Node", bound=Hashable)


def strong_components(nodes: Iterable[Node], edges: Sequence[tuple[Node, Node]]) -> dict[Node, int]:
    """A number for each node. Two nodes have the same one if each reaches the other."""
    numbers = {node: number for number, node in enumerate(nodes)}
    if not edges:
        return numbers
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    ends = np.array([(numbers[tail], numbers[head]) for tail, head in edges]).T
    graph = coo_array((np.ones(len(edges)), tuple(ends)), shape=(len(numbers),) * 2)
    return dict(
        zip(numbers, connected_components(graph, connection="strong")[1].tolist(), strict=True)
    )
