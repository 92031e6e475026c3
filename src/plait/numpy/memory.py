"""Who can see an array's memory, and so when it may be overwritten.

A node's value must never change while anything can still read it. Nodes and values inside plait
are found by their reference counts. Memory that has left plait is marked read-only for good.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from plait.lazy.evaluation import evaluate
from plait.lazy.nodes import Node, concrete
from plait.runtime import buffers
from plait.runtime.cuda.arrays import DeviceArray

if TYPE_CHECKING:
    from plait.numpy.arrays import Array


def copied(source: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """A copy that is C-contiguous and aligned for vectors."""
    copy: NDArray[Any] = buffers.empty(source.shape, dtype)
    copy[...] = source
    return copy


def value_of(node: Node) -> NDArray[Any]:
    """The node's value, for a moment's reading: the caller must neither keep nor change it."""
    if node.value is None:
        evaluate((node,))
    return np.asarray(node.value)


def exported(node: Node) -> NDArray[Any]:
    """The node's value, read-only, for a caller who may keep it."""
    value = value_of(node)
    for lender in node.operands:
        lender.value.flags.writeable = False
    value.flags.writeable = False
    return value.view()


def borrowed(lender: Node, part: NDArray[Any]) -> Node:
    """A node for a contiguous part of another's value."""
    node = concrete(part.view())
    node.value.flags.writeable = False
    node.operands = lender.operands or (lender,)
    return node


def _references(holder: Any) -> tuple[int, int]:
    return sys.getrefcount(holder.own_node), sys.getrefcount(holder.own_node.value)


class _SoleOwner:
    def __init__(self) -> None:
        self.own_node = concrete(np.empty(0))


_SOLE_OWNER = _references(_SoleOwner())


def claim(array: Array) -> Any:
    """The array's value in memory that may be overwritten: its own if nothing else can see that.

    The caller must hold no reference to the array's node, and must give the array a new one.
    """
    evaluate((array.node,))
    if type(array.node.value) is DeviceArray:
        is_alone = array.as_view is None and _references(array) == _SOLE_OWNER
        value = array.node.value
        return value if is_alone and not value.is_borrowed else value.copy()
    if type(array.node.value) is np.ndarray and array.as_view is None:
        is_alone = _references(array) == _SOLE_OWNER
        if is_alone and array.node.value.flags.writeable:
            return array.node.value
    return copied(value_of(array.node), array.dtype)
