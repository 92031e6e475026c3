"""`block`: the one explicit way to have arrays computed."""

from __future__ import annotations

from typing import Any

from plait.lazy.evaluation import evaluate
from plait.numpy.arrays import Array
from plait.runtime.cuda.device import gpu, is_in_use


def block(*arrays: Any) -> None:
    """Evaluate the arrays together, and return when their values exist.

    Work that they share is done once. Tuples, lists and dicts of arrays are looked into.
    """
    pending = []
    for array in arrays:
        if type(array) is Array:
            node = array.own_node or array.node
            if node.value is None:
                pending.append(node)
        else:
            import optree

            leaves = optree.tree_leaves(array, namespace="plait")
            pending += [leaf.node for leaf in leaves if type(leaf) is Array]
    if pending:
        evaluate(pending)
    if is_in_use():
        gpu().synchronise()
