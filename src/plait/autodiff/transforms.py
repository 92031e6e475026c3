"""Derivatives and batching of closed regions: those that capture nothing and call nothing.

Derivatives of complex values follow JAX: a pullback is the transpose, without a conjugate.
"""

from __future__ import annotations

from functools import partial, reduce
from itertools import compress
from operator import or_

from plait.autodiff.batching import batched_region, widened
from plait.autodiff.dependence import spread
from plait.autodiff.forward import push_forward
from plait.autodiff.pullbacks import Passes, split_passes, tidy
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
from plait.ir import Region, Value
from plait.opt.tensor.dead_values import without_dead_values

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


def jvp(region: Region, active: Flags) -> Region:
    """(arguments, tangents of those that are `active`) -> (results, tangents of all results)."""
    builder, count = RuleBuilder(RULES), len(region.arguments)
    live = without_dead_values(region)

    def body(*values: Value) -> Values:
        given = spread(values[count:], active)
        results, tangents = push_forward(builder, live, values[:count], given)
        return [*results, *map(builder.or_zeros, tangents, results)]

    types = region.type.arguments
    return tidy(builder.region([*types, *compress(types, active)], body))


def vjp(region: Region, active: Flags, seeded: Flags) -> Passes:
    """Reverse mode, from cotangents of the `seeded` results to those of the `active` arguments."""
    return split_passes(RULES, region, active, seeded)


def vmap(region: Region, batched: Flags, size: int, widen: Flags | None = None) -> Region:
    """The region for `size` examples at once, stacked along dimension 0 of `batched` arguments.

    The results flagged in `widen`, by default all, are batched even if they are the same for all.
    """
    builder = RuleBuilder(RULES)
    finish = partial(widened, builder, wanted=widen)
    region = without_passing_checks(region)  # Batching would hide its counters.
    return tidy(batched_region(builder, region, batched, size, finish))
