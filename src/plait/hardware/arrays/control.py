"""Control flow: loops are unrolled, and every branch is built."""

from __future__ import annotations

from collections.abc import Sequence

from plait.dialects import bits
from plait.dialects import stablehlo as hlo
from plait.errors import PlaitError
from plait.hardware.arrays.unroller import Rule, Unroller, Wires, wires_of
from plait.ir import Op, OpDef, Region, Value


def _while(unroller: Unroller, op: Op, *initial: Wires) -> Sequence[Wires]:
    (condition, body), state = op.regions, list(initial)
    while goes_on := bits.constant(unroller.run(condition, state)[0].item()):
        unroller.spend(op, 1)
        state = unroller.run(body, state)
    if goes_on is None:
        message = f"{op.kind} has a trip count that depends on the inputs, so it cannot be unrolled"
        raise PlaitError(message, op.location)
    return state


def _branches(unroller: Unroller, op: Op, index: Value, regions: Sequence[Region]) -> list[Wires]:
    """An index that is out of range, or negative, takes the last branch."""
    results = []
    for arms in zip(*[unroller.run(region, ()) for region in regions], strict=True):
        unroller.spend(op, arms[0].size)
        columns = zip(*[arm.flat for arm in arms], strict=True)
        chosen = (unroller.builder.select(index, column) for column in columns)
        results.append(wires_of(chosen, arms[0].shape))
    return results


RULES: dict[OpDef, Rule] = {
    hlo.WHILE: _while,
    hlo.IF: lambda unroller, op, test: _branches(unroller, op, test.item(), op.regions[::-1]),
    hlo.CASE: lambda unroller, op, index: _branches(unroller, op, index.item(), op.regions),
    hlo.OPTIMIZATION_BARRIER: lambda unroller, op, *operands: operands,
}
