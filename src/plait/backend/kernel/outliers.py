"""Takes a maximum that its elements seldom raise inside a kernel that reads them anyway.

The check of an index array is such a maximum. As a reduction it would read the array once more,
which costs a gather a quarter of its time. As a store that almost never happens, it needs no
accumulator, so it fits in any loop nest, on any number of threads:

    for i in range(n):                     for i in range(n):
        most = max(most, index[i])             y[i] = x[index[i]]
    for i in range(n):              =>         if index[i] > limit:
        y[i] = x[index[i]]                         atomically most = max(most, index[i])

The attribute `seldom_exceeds` of a `reduce` asks for this. It is only a hint.
"""

from __future__ import annotations

from collections.abc import Iterator

from plait.backend.kernel.combiners import is_pointwise, single_op
from plait.backend.kernel.decisions import SMALL_ELEMENTS
from plait.backend.kernel.elements import element_of, fold
from plait.backend.kernel.group import FusionGroup
from plait.backend.kernel.loops import covers, trips
from plait.backend.kernel.nodes import (
    TRUE,
    Apply,
    Effect,
    Element,
    Loops,
    Node,
    Reduce,
    Reduced,
    Store,
    all_of,
    select,
    within,
)
from plait.dialects import stablehlo as hlo
from plait.index import Index, Indices, linearise
from plait.index.extents import bound, least
from plait.ir import Kind, Op, Value
from plait.ir.types import BOOL
from plait.opt.tensor.constants import repeated_scalar, splat_of

HINT = "seldom_exceeds"


def seeks_outliers(op: Op) -> bool:
    """Whether it is a long, unsigned maximum of all elements that starts from the hinted value."""
    if HINT not in op.attributes or single_op(op.regions[0]) is not hlo.MAXIMUM:
        return False
    x, limit = op.operands
    is_whole = not op.result.shape and bound(x.tensor.size) > SMALL_ELEMENTS
    return is_whole and x.tensor.element.kind is Kind.UNSIGNED and splat_of(limit) == op[HINT]


def raising_store(op: Op, inner: Loops, at: Indices) -> Store:
    """The store for the element at `at`, or for all that the `inner` loops run over."""
    (x, limit), reduce = op.operands, fold(op, inner, at)
    floor = element_of(limit, ())
    value: Node = select(all_of(map(within, at, x.shape)), reduce.inputs[0], floor)
    if inner:
        value = Reduced(Reduce(inner, (value,), (floor,), reduce.combiner, False), 0)
    guard = Apply(BOOL, hlo.COMPARE, (value, floor), (("comparison_direction", "GT"),))
    return Store((0,), Index(), (value,), guard, Effect.RAISE, None)


def hosted_store(op: Op, group: FusionGroup) -> Store | None:
    """The store, if on each trip the kernel reads what its element is made from."""
    if group.has_product or group.expects_product or not group.loops:
        return None
    sources, depth = set(_made_from(op.operands[0])), len(group.loops)
    for element, demand in group.demands.items():
        is_inside = element.value in sources and demand.nest[:depth] == group.loops
        # A kernel that takes elements one by one will find them computed by another, a better host.
        is_best = not group.is_sequential or element.value.op is None
        if is_inside and is_best and _visits_all(element, demand.nest):
            return raising_store(op, demand.nest[depth:], element.indices)
    return None


def _made_from(value: Value) -> Iterator[Value]:
    """The values of its shape that it is an elementwise function of, through one chain of ops."""
    yield value
    while value.op is not None and is_pointwise(value.op):
        others = [x for x in value.op.operands if repeated_scalar(x) is None]
        if len(others) != 1:
            return
        yield (value := others[0])


def _visits_all(element: Element, nest: Loops) -> bool:
    """Whether the loops reach every element once.

    The loops may also run past the end of the first axis, as those of padded blocks do.
    """
    shape, count = element.value.shape, trips(nest)
    fits = all_of(map(within, element.indices[1:], shape[1:])) is TRUE
    is_enough = least(count - element.value.tensor.size) >= 0
    return fits and is_enough and covers(linearise(element.indices, shape), nest, count)
