"""Checks on the values of arrays: made at once where that is possible, else when a program runs."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from plait.checks.ops import CHECK, Check
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.errors import Location
from plait.frontend.lazy.programs import TINY
from plait.frontend.lazy.traces import current, user_location
from plait.ir import Value
from plait.numpy.arrays import Array, peek
from plait.numpy.binding import built
from plait.numpy.devices import CPU


class _Branches(threading.local):
    depth = 0


_branches = _Branches()


@contextmanager
def tracing_a_branch() -> Iterator[None]:
    """What is traced meanwhile may never run, so even a check that is seen to fail must wait."""
    _branches.depth += 1
    try:
        yield
    finally:
        _branches.depth -= 1


def is_in_branch() -> bool:
    return _branches.depth > 0


def is_visible(x: Array) -> bool:
    """Whether to look at a value now. A trace computes none, so that it stays in the program."""
    return current.trace is None or x.owner.node.value is not None


def checked(x: Array, check: Check, witness: Array | None = None) -> Array:
    """`x`, provided that the witness passes. That has `x`'s shape, and is by default `x` itself."""
    witness = x if witness is None else witness
    if not witness.size:
        return x
    # A large array on the GPU is not fetched for this.
    is_far = current.trace is None and witness.size > TINY and witness.device != CPU
    if is_visible(witness) and not is_far:
        values = peek(witness)
        ends = int(values.min()), int(values.max())
        if not (outside := [end for end in ends if not check.low <= end <= check.high]):
            return x
        if not is_in_branch():
            raise check.failure(outside[0])
    if check.high < check.low:  # As for an index into an empty array.
        raise check.failure("i")
    return _marked(x, witness, check=check, place=user_location() if is_far else None)


@built
def _marked(
    builder: TensorBuilder, x: Value, witness: Value, *, check: Check, place: Location | None
) -> Value:
    """A trace gives each op its place, but a pending graph has none."""
    builder.location = place
    return builder.apply(CHECK, x, witness, check=check)
