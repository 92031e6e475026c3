"""Trees: nested tuples, lists, dicts and named tuples whose leaves are arrays. None has no leaves.

A class of your own becomes a tree with `optree.register_pytree_node(..., namespace="plait")`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import optree

from plait.errors import PlaitValueError

NAMESPACE = "plait"

Structure = optree.PyTreeSpec  # `structure.unflatten(leaves)` undoes `flatten`.


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    return optree.tree_flatten(tree, namespace=NAMESPACE)


def flatten_with_orders(tree: Any) -> tuple[list[Any], Structure, Hashable]:
    """The leaves, the structure, and the order of each dict's keys, which structures ignore."""
    orders = []

    def note_order(node: Any) -> bool:
        if type(node) is dict:
            orders.append(tuple(node))
        return False

    leaves, structure = optree.tree_flatten(tree, note_order, namespace=NAMESPACE)
    return leaves, structure, tuple(orders)


def tree_map(
    function: Callable[..., Any],
    tree: Any,
    *others: Any,
    is_leaf: Callable[[Any], bool] | None = None,
) -> Any:
    """The tree of `function(leaf, *other_leaves)`, over trees of one structure."""
    leaves, structure = optree.tree_flatten(tree, is_leaf, namespace=NAMESPACE)
    try:
        columns = [structure.flatten_up_to(other) for other in others]
    except ValueError as error:
        raise PlaitValueError(f"tree_map needs trees of one structure: {error}") from None
    return structure.unflatten([function(*row) for row in zip(leaves, *columns, strict=True)])
