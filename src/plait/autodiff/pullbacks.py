"""Reverse mode for a whole region, as a forward pass and a backward pass."""

from __future__ import annotations

from itertools import compress
from typing import NamedTuple

from plait.autodiff.dependence import call, spread
from plait.autodiff.reverse import Tape
from plait.autodiff.rulebook import Flags, RuleBuilder, Rules
from plait.dialects import stablehlo as hlo
from plait.ir import Builder, Region, Value
from plait.opt.tensor.dead_values import without_dead_values

# The backward pass makes these again from their operands, which are no larger, to save memory.
_REMADE = (hlo.CONSTANT, hlo.IOTA, hlo.BROADCAST_IN_DIM, hlo.RESHAPE, hlo.TRANSPOSE)


class Passes(NamedTuple):
    forward: Region  # arguments -> results, residuals
    backward: Region  # residuals, the results' cotangents -> the arguments' cotangents


def split_passes(rules: Rules, region: Region, active: Flags, seeded: Flags) -> Passes:
    """Reverse mode, from cotangents of the `seeded` results to those of the `active` arguments."""
    builder = RuleBuilder(rules)
    arguments = [Value(v.type, v.name) for v in region.arguments]
    cotangents = [Value(v.type) for v in compress(region.results, seeded)]
    with builder.nested() as forward_ops:
        tape = Tape(builder, without_dead_values(region), arguments, active)
    with builder.nested() as backward_ops:
        results = builder.written_out(tape.pull(spread(cotangents, seeded)), arguments, active)
    remade = [op for op in forward_ops if op.kind in _REMADE]
    backward = without_dead_values(Region(cotangents, [*remade, *backward_ops], results))
    residuals = backward.captures()
    return Passes(
        tidy(Region(arguments, forward_ops, [*tape.results, *residuals])),
        _copy(Region([*residuals, *backward.arguments], backward.ops, backward.results)),
    )


def tidy(region: Region) -> Region:
    """A copy of what rules have built, without its dead values."""
    return _copy(without_dead_values(region))


def _copy(region: Region) -> Region:
    """Rules share regions between ops, and in a copy each op has its own."""
    builder = Builder()
    return builder.region(region.type.arguments, lambda *values: call(builder, region, values))
