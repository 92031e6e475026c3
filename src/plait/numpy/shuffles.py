"""Keeps every row of an array that one of NumPy's generators shuffles.

NumPy shuffles anything but its own arrays by `x[i], x[j] = x[j], x[i]`. Rows are views, so the
second assignment would find row `i` overwritten already. Python code that swaps so must lose the
row, as it does in NumPy; but these assignments come from compiled code, two in one call.
"""

from __future__ import annotations

import opcode
import sys
import threading
import weakref
from typing import Any

from plait.numpy.arrays import Array
from plait.numpy.views import layout_of

_CALLS = frozenset(number for name, number in opcode.opmap.items() if "CALL" in name)


class _Swap(threading.local):
    """What the first half of a swap leaves: the array, the call, and the row with its old value."""

    begun: tuple[weakref.ref[Array], tuple[int, int], int, Array] | None = None


_swap = _Swap()


def row_to_assign(x: Array, index: int, row: Array) -> Array:
    """What `x[index] = row` must assign. `Array.__setitem__` calls this."""
    caller = sys._getframe(1).f_back
    if caller is None or caller.f_code.co_code[caller.f_lasti] not in _CALLS:
        return row
    if row.shape != x.shape[1:] or not x.ndim:
        return row
    call = id(caller), caller.f_lasti
    begun, _swap.begun = _swap.begun, None
    if begun and begun[0]() is x and begun[1] == call and _place(row) == _place(x[begun[2]]):
        return begun[3]
    _swap.begun = weakref.ref(x), call, index, x[index].copy()
    return row


def _place(x: Array) -> Any:
    return None if x.owner.loan else id(x.owner), layout_of(x).__array_interface__
