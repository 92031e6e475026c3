"""Derivatives and batching of closed regions: those that capture nothing and call nothing.

Derivatives of complex values follow JAX: a pullback is the transpose, without a conjugate.
"""

from __future__ import annotations

from functools import partial, reduce
from itertools import compress
from operator import or_
from typing import NamedTuple

from plait.autodiff.batching import batched_region, widened
from plait.autodiff.dependence import call, spread
from plait.autodiff.forward import push_forward
from plait.autodiff.reverse import Tape
from plait.autodiff.rulebook import Flags, RuleBuilder, Rules, Values
from plait.autodiff.rules import (
    branches,
    convolution,
    elementwise,
    factorisations,
    indexing,
    loops,
    markers,
    products,
    reductions,
    sharded,
    triangular,
    views,
    windows,
)
from plait.checks.intervals import without_passing_checks
from plait.dialects import stablehlo as hlo
from plait.ir import Builder, Region, Value
from plait.opt.tensor.liveness import without_dead_values

_FAMILIES = (
    branches,
    convolution,
    elementwise,
    factorisations,
    indexing,
    loops,
    markers,
    products,
    reductions,
    sharded,
    triangular,
    views,
    windows,
)
RULES: Rules = reduce(or_, [family.RULES for family in _FAMILIES])

# The backward pass makes these again from their operands, which are no larger, to save memory.
_REMADE = (hlo.CONSTANT, hlo.IOTA, hlo.BROADCAST_IN_DIM, hlo.RESHAPE, hlo.TRANSPOSE)


class Passes(NamedTuple):
    forward: Region  # arguments -> results, residuals
    backward: Region  # residuals, the results' cotangents -> the arguments' cotangents


def jvp(region: Region, active: Flags) -> Region:
    """(arguments, tangents of those that are `active`) -> (results, tangents of all results)."""
    builder, count = RuleBuilder(RULES), len(region.arguments)
    live = without_dead_values(region)

    def body(*values: Value) -> Values:
        given = spread(values[count:], active)
        results, tangents = push_forward(builder, live, values[:count], given)
        return [*results, *map(builder.or_zeros, tangents, results)]

    types = region.type.arguments
    return _tidy(builder.region([*types, *compress(types, active)], body))


def vjp(region: Region, active: Flags, seeded: Flags) -> Passes:
    """Reverse mode, from cotangents of the `seeded` results to those of the `active` arguments."""
    builder = RuleBuilder(RULES)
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
        _tidy(Region(arguments, forward_ops, [*tape.results, *residuals])),
        _copy(Region([*residuals, *backward.arguments], backward.ops, backward.results)),
    )


def vmap(region: Region, batched: Flags, size: int, widen: Flags | None = None) -> Region:
    """The region for `size` examples at once, stacked along dimension 0 of `batched` arguments.

    The results flagged in `widen`, by default all, are batched even if they are the same for all.
    """
    builder = RuleBuilder(RULES)
    finish = partial(widened, builder, wanted=widen)
    region = without_passing_checks(region)  # Batching would hide its counters.
    return _tidy(batched_region(builder, region, batched, size, finish))


def _tidy(region: Region) -> Region:
    return _copy(without_dead_values(region))


def _copy(region: Region) -> Region:
    """Rules share regions between ops, and in a copy each op has its own."""
    builder = Builder()
    return builder.region(region.type.arguments, lambda *values: call(builder, region, values))
