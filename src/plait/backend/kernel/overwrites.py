"""Finds the arrays that ops overwrite in place, so that fusion puts no read of one after that.

Fusion computes a value as late as it can, in the kernel that uses it. But an array that is still to
be read cannot be overwritten, so here a late read would cost a copy of all of `a` on each trip:

    x = a[i]
    a = a.at[i].set(0) if p else a
    total += x
"""

from __future__ import annotations

from collections.abc import Iterator

from plait.backend.kernel.decisions import is_free, updates_in_place
from plait.dialects import stablehlo as hlo
from plait.index.extents import bound
from plait.ir import Op, Region, Value

_MOST_COPIED_BYTES = 256  # Copying so few takes no longer than storing what is read from them.


def overwritten_by(op: Op) -> set[Value]:
    """The values whose memory the op takes over, if they are not needed afterwards.

    Those are what an update changes, what a loop starts from, and what an arm overwrites or gives.
    """
    if op.kind is hlo.SCATTER or (op.kind is hlo.DYNAMIC_UPDATE_SLICE and updates_in_place(op)):
        return set(map(_reshaped, op.operands[: len(op.results)]))
    if op.kind is hlo.WHILE:
        found = set(map(_reshaped, op.operands))
    elif op.kind in (hlo.IF, hlo.CASE):
        found = {value for arm in op.regions for value in _overwritten_in(arm)}
    else:
        return set()
    return {value for value in found if bound(value.tensor.nbytes) > _MOST_COPIED_BYTES}


def viewed(value: Value) -> Iterator[Value]:
    """The value, and each one behind it of which it is a view."""
    yield value
    while value.op is not None and value.op.operands and is_free(value.op):
        value = value.op.operands[0]
        yield value


def _overwritten_in(arm: Region) -> set[Value]:
    found = set(map(_reshaped, arm.results)).union(*map(overwritten_by, arm.ops))
    return found.difference(*[op.results for op in arm.ops])


def _reshaped(value: Value) -> Value:
    """The value that has the memory of this one, which may only be a new shape for it."""
    while reshape := value.made_by(hlo.RESHAPE):
        value = reshape.operands[0]
    return value
