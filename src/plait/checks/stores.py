"""Finds the ops by which a program changes an argument in place, so that a failure can stop them.

To choose between an array's old and new values at the end would copy all of it, however little
had changed. An array that is only updated here and there needs no such choice:

    y = update(x, a, i)        y = update(x, failed ? x[i] : a, i)
    z = update(y, b, j)   =>   z = update(y, failed ? y[j] : b, j)
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from plait.checks.intervals import limits_of
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.ir import Op, Value

_REARRANGEMENTS = (hlo.RESHAPE, hlo.REVERSE, hlo.TRANSPOSE)


def stores_between(old: Value, new: Value) -> set[Op] | None:
    """The updates that make `new` of `old`, or None if anything else has a part in it."""
    stores: set[Op] = set()
    seen, waiting = {old}, [new]
    while waiting:
        if (value := waiting.pop()) in seen:
            continue
        if (op := value.op) is None:
            return None
        seen.add(value)
        place = op.results.index(value)
        if op.kind in (hlo.IF, hlo.CASE):
            waiting += [arm.results[place] for arm in op.regions]
            continue
        if op.kind is hlo.WHILE:
            body = op.regions[1]
            if (inner := stores_between(body.arguments[place], body.results[place])) is None:
                return None
            stores |= inner
        elif op.kind in (hlo.DYNAMIC_UPDATE_SLICE, hlo.SCATTER):
            stores.add(op)
        elif op.kind not in _REARRANGEMENTS:
            return None
        waiting.append(op.operands[place])
    return stores


def made_conditional(
    builder: TensorBuilder,
    store: Op,
    operands: Sequence[Value],
    choose: Callable[[Value, Value], Value],
) -> tuple[Value, ...]:
    """Operands with which an update changes nothing whenever `choose` picks its second argument.

    A slice is then replaced by itself, and a scatter's indices all miss.
    """
    place = len(store.results) if store.kind is hlo.SCATTER else 1
    given = operands[place]
    if store.kind is hlo.SCATTER:
        harmless = builder.full(given.tensor, limits_of(given.tensor.element).high)
    else:
        harmless = builder.dynamic_slice(operands[0], operands[2:], given.shape)
    return *operands[:place], choose(given, harmless), *operands[place + 1 :]
