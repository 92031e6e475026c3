"""Makes a device's program fit for a back end, which knows nothing of meshes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.dialects.stablehlo.device_groups import AGREES_ON, COLLECTIVES, communicates
from plait.errors import PlaitError
from plait.ir import Builder, Module, Op, Rebuilder, Region, TensorType, Value
from plait.ir.types import U32
from plait.opt.tensor.loops import trip_count
from plait.opt.tuples import flatten_tuples


def lower_collectives(module: Module, *, devices: int) -> Module:
    """Pass the device's id as the last argument, and check that devices stay in step.

    Devices that went different ways in a loop or a branch that holds collectives would wait for
    each other for ever. So its choice goes through one more collective, which fails if they differ.
    """
    module = flatten_tuples(module)
    entry, device_id = module.entry(), Value(TensorType((), U32), "device")
    body = _Lowering(device_id, devices).region(entry.body)
    body = Region((*body.arguments, device_id), body.ops, body.results)
    return replace(module, functions={**module.functions, entry.name: entry.with_body(body)})


class _Lowering(Rebuilder[TensorBuilder]):
    def __init__(self, device_id: Value, devices: int) -> None:
        super().__init__(TensorBuilder())
        self._device_id, self._devices = device_id, devices

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if op.kind is hlo.PARTITION_ID:
            return (self._device_id,)
        if not communicates(op):
            return self.keep(op, operands)
        if op.kind in (hlo.IF, hlo.CASE):
            return self.keep(op, (self._agreed(operands[0], op),))
        if op.kind is hlo.WHILE:
            return self.keep(op, operands) if trip_count(op) is not None else self._loop(op)
        if any(communicates(inner) for region in op.regions for inner in region.ops):
            raise PlaitError(f"{op.kind}: its regions cannot hold collectives", op.location)
        assert op.kind in COLLECTIVES
        _check_groups(op, self._devices)
        return self._with_regions(op, [_closed(op, region) for region in op.regions])

    def _loop(self, op: Op) -> Sequence[Value]:
        condition, body = map(self.region, op.regions)
        with self.builder.nested() as ops:
            goes_on = self._agreed(condition.results[0], op)
        condition = Region(condition.arguments, [*condition.ops, *ops], [goes_on])
        return self._with_regions(op, [condition, body])

    def _with_regions(self, op: Op, regions: Sequence[Region]) -> Sequence[Value]:
        names, operands = [result.name for result in op.results], self.mapped(op.operands)
        return self.builder.create(op.kind, operands, op.attributes, regions, op.types, names)

    def _agreed(self, choice: Value, control: Op) -> Value:
        attributes = {"replica_groups": (), AGREES_ON: control.kind.name}
        maximum = self.builder.combiner(hlo.MAXIMUM, choice.tensor.element)
        return self.builder.create(hlo.ALL_REDUCE, [choice], attributes, [maximum])[0]


def _check_groups(op: Op, count: int) -> None:
    groups = op.attributes.get("replica_groups") or op.attributes.get("source_target_pairs", ())
    named = {device for group in groups for device in group if device >= 0}
    if max(named, default=0) >= count:
        message = f"{op.kind}: it names device {max(named)}, but there are only {count}"
        raise PlaitError(message, op.location)
    may_leave_out = op.kind in (hlo.COLLECTIVE_BROADCAST, hlo.COLLECTIVE_PERMUTE)
    if 0 < len(named) < count and not may_leave_out:
        message = f"{op.kind}: its replica_groups must hold all {count} devices"
        raise PlaitError(message, op.location)


def _closed(collective: Op, combiner: Region) -> Region:
    """The combiner with its own copy of each outer constant, since it runs on no one device."""
    constants = [value.op for value in combiner.captures() if value.op and not value.op.inputs()]
    if len(constants) < len(combiner.captures()):
        message = f"{collective.kind}: its region may use no outer values but constants"
        raise PlaitError(message, collective.location)
    if not constants:
        return combiner
    whole = Region(combiner.arguments, [*constants, *combiner.ops], combiner.results)
    copier = Rebuilder(Builder())
    return copier.builder.region(whole.type.arguments, lambda *xs: copier.inline(whole, xs))
