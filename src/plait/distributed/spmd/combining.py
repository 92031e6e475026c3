"""Joins small all-reduces, whose cost is mostly latency, into one.

A small all-reduce waits until something needs its result, and so do the small ops that follow from
it. By then others over the same devices have often gathered, and all go together. Nothing large
ever waits, so no more memory stays alive than a few small tensors.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from plait.dialects import stablehlo as hlo
from plait.ir import Builder, Op, Rebuilder, Region, TensorType, Value
from plait.ir.equivalence import region_key

SMALL_BYTES = 256 << 10
COMBINED_BYTES = 4 << 20


def combine_all_reduces(region: Region) -> Region:
    """The region with small all-reduces over the same devices joined."""
    return _AllReduceCombiner().region(region)


def _is_small(op: Op) -> bool:
    types = [value.type for value in op.operands + op.results]
    return all(isinstance(type, TensorType) and type.nbytes <= SMALL_BYTES for type in types)


class _AllReduceCombiner(Rebuilder[Builder]):
    def __init__(self) -> None:
        super().__init__(Builder())

    def region(self, region: Region) -> Region:
        if not any(op.kind is hlo.ALL_REDUCE for op in region.walk()):
            return super().region(region) if region.captures() else region
        with self.builder.nested() as ops:
            schedule = _Ordering(self)
            for op in region.ops:
                schedule.add(op)
            schedule.finish()
        return Region(region.arguments, ops, self.mapped(region.results))

    def place(self, op: Op) -> None:
        self.mapping.update(zip(op.results, self.keep(op, self.mapped(op.operands)), strict=True))

    def place_together(self, ops: list[Op]) -> None:
        first, results = ops[0], [value for op in ops for value in op.results]
        operands = self.mapped(value for op in ops for value in op.operands)
        types, names = [value.type for value in results], [value.name for value in results]
        op = Op(first.kind, operands, types, first.attributes, first.regions, first.location, names)
        self.mapping.update(zip(results, self.builder.append(op), strict=True))


class _Bucket:
    """All-reduces that can go together, and whose operands are ready."""

    def __init__(self) -> None:
        self.ops: list[Op] = []
        self.nbytes = 0


class _Ordering:
    """The order of one region's ops."""

    def __init__(self, combiner: _AllReduceCombiner) -> None:
        self.combiner = combiner
        self.waiting: dict[Op, int] = {}  # With the order in which they came.
        self.batches: dict[Hashable, _Bucket] = {}
        self.keys: dict[Op, Hashable] = {}
        self.arrivals = 0

    def add(self, op: Op) -> None:
        self.arrivals += 1
        inputs = op.inputs()
        if op.kind is hlo.ALL_REDUCE and _is_small(op) and not op.regions[0].captures():
            self._release(inputs)
            self._join_batch(op)
        elif any(v.op in self.waiting for v in inputs) and _is_small(op) and not op.has_effects():
            self.waiting[op] = self.arrivals
        else:
            self._release(inputs)
            self.combiner.place(op)

    def finish(self) -> None:
        self._release([value for op in self.waiting for value in op.results])

    def _join_batch(self, op: Op) -> None:
        # The grid gives equal groups as one object, and hashing them would read every device's id.
        key = id(op["replica_groups"]), region_key(op.regions[0])
        batch = self.batches.setdefault(key, _Bucket())
        batch.ops.append(op)
        batch.nbytes += sum(value.tensor.nbytes for value in op.operands)
        self.keys[op], self.waiting[op] = key, self.arrivals
        if batch.nbytes >= COMBINED_BYTES:
            self._release(op.results)

    def _release(self, values: Iterable[Value]) -> None:
        """Place the waiting ops that these values follow from."""
        needed: dict[Op, int] = {}
        pending = list(values)
        while pending:
            op = pending.pop().op
            if op is not None and op in self.waiting:
                needed[op] = self.waiting.pop(op)
                pending += op.inputs()
        for op in sorted(needed, key=needed.__getitem__):
            if op in self.keys:
                self._place_batch(self.keys[op])
            elif op.kind is not hlo.ALL_REDUCE:
                self.combiner.place(op)

    def _place_batch(self, key: Hashable) -> None:
        ops = self.batches.pop(key).ops
        for op in ops:
            del self.keys[op]
            self.waiting.pop(op, None)
        self.combiner.place_together(ops)
