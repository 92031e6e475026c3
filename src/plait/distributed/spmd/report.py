"""What the partitioner says about its work: each collective, and each op it could not divide."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from plait.dialects import sdy
from plait.ir import Module, Op, OpDef, Type


class Transfer(NamedTuple):
    """One collective, before small all-reduces are combined."""

    kind: OpDef
    sent: float  # Bytes that a device sends on a ring, each time that it runs.
    axes: tuple[str, ...]
    tensor: Type  # The whole tensor's type.
    source: str  # The sharding that it had,
    target: str  # and the one that it was needed in. They are equal for an exchange of halos.
    cause: Op | None  # The op of the whole program that needed it; None for the program's results.
    loops: tuple[Op, ...]  # Those of the whole program that it is inside, outermost first.


class Fallback(NamedTuple):
    """An op whose operands were gathered, so that several devices each do the same work."""

    op: Op
    reason: str


class Partition(NamedTuple):
    """A per-device program, and what is needed to run it or to explain it."""

    module: Module
    devices: int
    arguments: tuple[sdy.Sharding, ...]
    results: tuple[sdy.Sharding, ...]
    transfers: tuple[Transfer, ...]
    fallbacks: tuple[Fallback, ...]
    trips: Mapping[Op, int | None]  # Of each loop of the whole program, where that is known.
