"""Sees to it that an array is done with by the time that an op overwrites it in place.

An array that is still to be read cannot be overwritten, and so each of these would cost a copy of
all of `a` on each trip of a loop:

    x = a[i]                     Fusion computes `x` as late as it can, in the kernel that uses it,
    a = a.at[i].set(0)           unless it knows what is `overwritten_by` each op.
    total += x

    b = a.at[i].set(a[j])        The program itself reads late. `reads_first` moves `a[i]` up.
    b = b.at[j].set(a[i])
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence

from plait.backend.kernel.decisions import is_free, updates_in_place
from plait.dialects import stablehlo as hlo
from plait.index.extents import bound
from plait.ir import Op, Region, Value

READS_OF_PARTS = (hlo.SLICE, hlo.DYNAMIC_SLICE, hlo.GATHER)
_CONTROL = (hlo.WHILE, hlo.IF, hlo.CASE)
_MOST_MOVED_OPS = 64  # For one read, which keeps the search linear.
_MOST_COPIED_BYTES = 256  # Copying so few takes no longer than storing what is read from them.


def overwritten_by(op: Op) -> set[Value]:
    """The values whose memory the op takes over, if they are not needed afterwards.

    Those are what an update changes, what a loop starts from, and what an arm overwrites or gives.
    """
    if is_update(op):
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


def reads_first(ops: Sequence[Op], overwrites: Mapping[Op, set[Value]]) -> list[Op]:
    """The ops, with each read of a part of an array moved before the op that overwrites it.

    A loop or a branch that only reads the array counts as such a read. `overwrites` has what is
    `overwritten_by` each op.
    """
    readers: dict[Value, list[Op]] = defaultdict(list)
    for op in ops:
        read = op.operands[:1] if op.kind in READS_OF_PARTS else ()
        for value in op.inputs() if op.kind in _CONTROL else read:
            for source in viewed(value):
                readers[source].append(op)
    waiting = {op: time for time, op in enumerate(ops)}
    ordered: list[Op] = []
    for op in ops:
        if op not in waiting:
            continue
        late = {reader for value in overwrites[op] for reader in readers.pop(value, ())}
        for reader in sorted(late & waiting.keys(), key=waiting.__getitem__):
            for moved in sorted(_needed_for(reader, waiting, overwrites), key=waiting.__getitem__):
                ordered.append(moved)
                del waiting[moved]
        ordered.append(op)
        del waiting[op]
    return ordered


def is_update(op: Op) -> bool:
    """Whether the op writes into its first operand, and leaves the rest of it alone."""
    return op.kind is hlo.SCATTER or (op.kind is hlo.DYNAMIC_UPDATE_SLICE and updates_in_place(op))


def _needed_for(read: Op, waiting: Container[Op], overwrites: Mapping[Op, set[Value]]) -> set[Op]:
    """The read and the waiting ops that it depends on; none if any of them cannot be moved."""
    found: set[Op] = set()
    pending = [read]
    while pending:
        op = pending.pop()
        if op in waiting and op not in found:
            if overwrites[op] or op.has_effects() or len(found) == _MOST_MOVED_OPS:
                return set()
            found.add(op)
            pending += [value.op for value in op.inputs() if value.op is not None]
    return found


def _overwritten_in(arm: Region) -> set[Value]:
    found = set(map(_reshaped, arm.results)).union(*map(overwritten_by, arm.ops))
    return found.difference(*[op.results for op in arm.ops])


def _reshaped(value: Value) -> Value:
    """The value that has the memory of this one, which may only be a new shape for it."""
    while reshape := value.made_by(hlo.RESHAPE):
        value = reshape.operands[0]
    return value
