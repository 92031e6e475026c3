"""`x[i]` where the integer `i` is traced. In NumPy that is a view, so it must be one here too.

No route can lead to it, since a route holds only constants. So it is an array whose elements are
on loan from `x`: each read gathers them again if `x` has changed, and each write scatters them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from plait.frontend.lazy.nodes import Node
from plait.frontend.lazy.traces import current
from plait.numpy.arrays import Array
from plait.numpy.data_types import is_integer
from plait.numpy.memory import Loan, Terms
from plait.numpy.views import check_writable


class Pick(Loan):
    __slots__ = ("_gather", "_node", "_seen", "key", "source")

    def __init__(self, source: Array, key: Any, gather: Callable[[], Array]) -> None:
        super().__init__(gather().node, Terms.PICKED)
        self.source, self.key, self._gather = source, key, gather
        self._seen = source.owner.node, current.trace  # What it was gathered from, and where.

    @property
    def node(self) -> Node:
        return self.read()

    @node.setter
    def node(self, node: Node) -> None:
        self._node = node

    def read(self) -> Node:
        whole, (node, trace) = self.source.owner.node, self._seen
        if whole is node:
            return self._node
        fresh = self._gather().node
        if current.trace is trace:  # A node of a trace inside that one would outlive it here.
            self._node, self._seen = fresh, (whole, trace)
        return fresh

    def check_writable(self) -> None:
        check_writable(self.source)

    def store(self, node: Node) -> None:
        self.source[self.key] = Array(node)


def is_pick(key: tuple[Any, ...]) -> bool:
    """Whether all the arrays in a key are what NumPy would have as plain integers."""
    arrays = [item for item in key if hasattr(item, "__len__") or isinstance(item, bool)]
    return all(type(x) is Array and x.is_scalar and is_integer(x.dtype) for x in arrays)


def picked(source: Array, key: Any, gather: Callable[[], Array]) -> Array:
    """The view `source[key]`, whose present value `gather` gives."""
    result = Array(None)
    result.loan = Pick(source, key, gather)
    return result


def is_picked_from(x: Any, source: Array, key: Any) -> bool:
    """Whether `source[key] = x` assigns a view to itself, as the end of `source[key] += 1` does."""
    pick = x.loan if type(x) is Array else None
    return isinstance(pick, Pick) and pick.source is source and pick.key is key


def unpicked(x: Any) -> Any:
    """The array of which `x` is some part, if it was picked; or else `x`."""
    while type(x) is Array and isinstance(pick := x.owner.loan, Pick):
        x = pick.source
    return x
