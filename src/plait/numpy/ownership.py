"""Who can see an array's memory, and so when it may be overwritten.

A node's value must never change while anything can still read it. Inside plait, those who can are
found by reference counts.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from plait.frontend.lazy.evaluation import evaluate
from plait.frontend.lazy.nodes import Node, concrete
from plait.frontend.lazy.traces import current
from plait.numpy.arrays import Array, settled
from plait.numpy.memory import Loan, Terms, copied, is_viewed, value_of, writing
from plait.runtime.cuda.arrays import DeviceArray


def _references(holder: Any) -> tuple[int, int]:
    return sys.getrefcount(holder.own_node), sys.getrefcount(holder.own_node.value)


_SOLE_OWNER = _references(Array(concrete(np.empty(1)[:])))


def is_sole_owner(array: Array) -> bool:
    """Whether nothing but this array, which is not a view, can see the memory of its value."""
    if array.own_node is None or _references(array) != _SOLE_OWNER:
        return False
    node = array.own_node
    if type(node.value) is DeviceArray:
        return not node.value.is_borrowed
    return type(node.value) is np.ndarray and node.value.flags.writeable and not is_viewed(node)


def claim(array: Array) -> Any:
    """The array's value in memory that may be overwritten: its own if nothing else can see that.

    The caller must hold no reference to the array's node, and must give the array a new one.
    """
    if array.node.value is None:
        evaluate((array.node,))
    if is_sole_owner(array):
        return array.node.value
    node = array.node
    if type(node.value) is DeviceArray:
        return node.value.copy()
    return copied(value_of(node), array.dtype)


def assign(base: Array, node: Node) -> None:
    """Give a new value to an array that is not a view. An open trace takes note of it."""
    if (loan := base.loan) is not None:
        loan.store(node)
        return
    if current.trace is not None:
        current.trace.note_write(base, base.node)
    base.own_node = node


def lent(base: Array, terms: Terms) -> Any:
    """A view of the memory of an array that has its value, on the host or on the GPU.

    If a copy or a pending expression reads that memory too, then an array that is to be shared
    first moves to memory of its own, and one that is only to be shown gives None.
    """
    with writing():
        loan = settled(base) if terms is Terms.SHARED else base.loan
        if loan is None:
            if terms is Terms.SHOWN and not is_sole_owner(base):
                return None
            loan = base.loan = Loan(concrete(claim(base)), terms)
            base.own_node = None
        return loan.node.value.view()
