"""Data flow through ops that hand values on unchanged: loops, branches and computations.

Such an op has no factor rule. It has flows, each a set of values that should be sharded alike.
A dialect joins in by passing a larger table than `FLOWS` to the functions that take one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from plait.dialects import sdy
from plait.dialects import stablehlo as hlo
from plait.dialects.sdy import Sharding
from plait.distributed.sharding.editing import Use
from plait.ir import Op, OpDef, Value


class Boundary(NamedTuple):
    """Converts a sharding from how the owner of a flow sees it to how its sources do, and back."""

    to_sources: Callable[[Sharding], Sharding]
    to_owner: Callable[[Sharding], Sharding]


class Flow(NamedTuple):
    """`owner` takes its value from one of `sources`.

    If the owner is a region's argument, the op's `in_shardings` holds its sharding.
    """

    owner: Value
    sources: tuple[Use, ...]
    aliases: tuple[Value, ...] = ()  # These always have the owner's sharding.
    boundary: Boundary | None = None


Flows = Mapping[OpDef, Callable[[Op], Iterator[Flow]]]


def loop_flows(op: Op) -> Iterator[Flow]:
    for position, result in enumerate(op.results):
        sources = Use(op, position), Use(op.regions[-1], position)
        yield Flow(result, sources, tuple([region.arguments[position] for region in op.regions]))


def branch_flows(op: Op) -> Iterator[Flow]:
    for position, result in enumerate(op.results):
        yield Flow(result, tuple([Use(region, position) for region in op.regions]))


def forwarding_flows(op: Op) -> Iterator[Flow]:
    """Each result is the operand at the same position."""
    for position, result in enumerate(op.results):
        yield Flow(result, (Use(op, position),))


def computation_flows(op: Op) -> Iterator[Flow]:
    """The operands are the arguments of the one region, and its results are the op's."""
    for position, argument in enumerate(op.regions[0].arguments):
        yield Flow(argument, (Use(op, position),))
    yield from branch_flows(op)


def manual_computation_flows(op: Op) -> Iterator[Flow]:
    names = op["manual_axes"]
    inward = partial(sdy.without_axes, names=names)
    outer_shardings = op["in_shardings"] + op["out_shardings"]
    for flow, outer in zip(computation_flows(op), outer_shardings, strict=True):
        outward = partial(sdy.with_free_axes, outer, names=names)
        boundary = Boundary(inward, outward) if flow.owner.op else Boundary(outward, inward)
        yield flow._replace(boundary=boundary)


FLOWS: Flows = {
    hlo.CASE: branch_flows,
    hlo.IF: branch_flows,
    hlo.OPTIMIZATION_BARRIER: forwarding_flows,
    hlo.WHILE: loop_flows,
    sdy.MANUAL_COMPUTATION: manual_computation_flows,
    sdy.NAMED_COMPUTATION: computation_flows,
}
