"""`block`: the one explicit way to have arrays computed."""

from __future__ import annotations

from typing import Any

from plait.frontend.lazy.evaluation import evaluate
from plait.frontend.lazy.nodes import Node
from plait.numpy.arrays import Array
from plait.runtime.cuda.arrays import DeviceArray
from plait.runtime.cuda.device import gpu


def block(*arrays: Any) -> None:
    """Evaluate the arrays together, and return when their values exist.

    Work that they share is done once. Tuples, lists and dicts of arrays are looked into.
    """
    nodes = []
    for array in arrays:
        if type(array) is Array:
            nodes.append(array.own_node or array.node)
        else:
            nodes += _nodes_in(array)
    evaluate(nodes)
    if on_gpu := [node.value for node in nodes if node.spec.on_gpu]:
        doubted = [value for value in on_gpu if type(value) is not DeviceArray or value.doubts]
        gpu().synchronise()
        for value in doubted:
            value.settle()


def _nodes_in(tree: Any) -> list[Node]:
    import optree  # It takes a while to import, and many programs never need it.

    leaves = optree.tree_leaves(tree, namespace="plait")
    return [leaf.node for leaf in leaves if type(leaf) is Array]
