"""Finds which results of one device's code may differ along a manual axis."""

from __future__ import annotations

from collections.abc import Sequence

from plait.autodiff.dependence import through_region
from plait.dialects import sdy
from plait.dialects import stablehlo as hlo
from plait.dialects.sdy.manual import device_groups
from plait.ir import Builder, Op, Rebuilder, Region, TensorType, Value
from plait.ir.types import I32


def varying_results(body: Region, varying: Sequence[bool], mesh: sdy.Mesh, name: str) -> list[bool]:
    """`varying` says which of the arguments differ along the axis."""
    flows = _Flows(device_groups(mesh, [name]))
    results = flows.inline(body, body.arguments)
    explicit = Region([flows.coordinate, *body.arguments], flows.builder.ops, results)
    return through_region(explicit, [True, *varying], flows.can_vary)


class _Flows(Rebuilder[Builder]):
    """Rewrites a body so that operands show all that a value depends on. It is never run."""

    def __init__(self, lines: Sequence[Sequence[int]]) -> None:
        super().__init__(Builder())
        self.coordinate = Value(TensorType((), I32))
        self._lines = [set(line) for line in lines]  # Of devices that differ only along the axis.
        self._line_of = {device: index for index, line in enumerate(lines) for device in line}

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if op.kind is sdy.MANUAL_COMPUTATION:
            return self.inline(op.regions[0], operands)
        if self._deals_unequally(op):
            operands += (self.coordinate,)
        return self.keep(op, operands)

    def _deals_unequally(self, op: Op) -> bool:
        """Whether the devices of a line may get different results from equal operands."""
        if op.kind in (hlo.ALL_TO_ALL, hlo.REDUCE_SCATTER):
            return any(len(self._lines[0].intersection(g)) > 1 for g in op["replica_groups"])
        if op.kind is hlo.COLLECTIVE_PERMUTE:
            sender = {target: self._line_of[source] for source, target in op["source_target_pairs"]}
            return any(len(set(map(sender.get, line))) > 1 for line in self._lines)
        return False

    def can_vary(self, value: Value) -> bool:
        op = value.made_by(hlo.ALL_REDUCE, hlo.ALL_GATHER)
        return op is None or not any(map(self._lines[0].issubset, op["replica_groups"]))
