"""Builds one trip of a function's scans, with their carries as state.

A *stream* is a tensor with a row for each trip: what a scan goes along or stacks, and what is
computed row by row from those. Only its current row is built, as wires whose first extent is 1.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from plait.dialects import bits
from plait.dialects import stablehlo as hlo
from plait.dialects.bits.procs import StateElement
from plait.errors import PlaitError
from plait.hardware.arrays.unroller import Rule, Unroller, Wires, wires_of
from plait.interp import views
from plait.ir import BitsType, Function, Op, OpDef, Region, Trait, Value
from plait.opt.tensor.constants import splat_of
from plait.opt.tensor.loops import trip_count

_VIEWS = (hlo.RESHAPE, hlo.BROADCAST_IN_DIM, hlo.TRANSPOSE, hlo.REVERSE, hlo.SLICE, hlo.CONCATENATE)


class _Scan(NamedTuple):
    """A loop that counts up from zero in ones, and reads or writes the row at its count."""

    length: int
    counter: int  # Its position among the values that the loop carries.
    reads: list[Op]
    writes: dict[int, Op]  # By the position of the stack.


def _as_scan(loop: Op) -> _Scan | None:
    if loop.kind is not hlo.WHILE or not (length := trip_count(loop)):
        return None
    condition, body = loop.regions
    test = condition.results[0].op
    assert test is not None
    counter = condition.arguments.index(test.operands[0])
    count, increment = body.arguments[counter], body.results[counter].op
    assert increment is not None
    if splat_of(loop.operands[counter]) != 0 or splat_of(increment.operands[1]) != 1:
        return None
    reads = [
        op
        for op in body.walk()
        if op.kind is hlo.DYNAMIC_SLICE and op.operands[1:2] == (count,)
        if (op.operands[0].shape[0], op.result.shape[0]) == (length, 1)
    ]
    writes = {
        position: op
        for position, (stack, result) in enumerate(zip(body.arguments, body.results, strict=True))
        if (op := result.made_by(hlo.DYNAMIC_UPDATE_SLICE)) and op.operands[0] is stack
        if op.operands[2:3] == (count,) and stack.shape[0] == length
        if op.operands[1].shape == (1, *stack.shape[1:])
    }
    return _Scan(length, counter, reads, writes) if reads or writes else None


def _descendants(body: Region, roots: Iterable[Value]) -> set[Value]:
    found = set(roots)
    for op in body.ops:
        if not found.isdisjoint(op.inputs()):
            found.update(op.results)
    return found


def _refusal(op: Op, cause: str) -> PlaitError:
    return PlaitError(f"{op.kind} cannot be part of a stream: it {cause}", op.location)


class Streamer(Unroller):
    """An unroller for which a scan has one trip. After `step`, `state` has the scans' carries."""

    def __init__(self, rules: Mapping[OpDef, Rule], function: Function) -> None:
        super().__init__(rules)
        self.body = function.body
        self.scans = self._find_scans(function)
        self.length = next(iter(self.scans.values())).length
        self.streams = self._find_streams()
        self.state: list[StateElement] = []
        self._accesses = {op for s in self.scans.values() for op in (*s.reads, *s.writes.values())}
        self._hidden: set[Value] = set()  # Counts and unfinished stacks, which hardware lacks.
        self._started = Value(BitsType(1), "started")

    def _find_scans(self, function: Function) -> dict[Op, _Scan]:
        """A scan over constants, which may compute a table, is unrolled if there are others."""
        found = {op: scan for op in self.body.ops if (scan := _as_scan(op))}
        varying = _descendants(self.body, self.body.arguments)
        scans = {op: scan for op, scan in found.items() if op.results[0] in varying}
        scans = scans or dict(list(found.items())[-1:])
        lengths = sorted({scan.length for scan in scans.values()})
        if not lengths:
            message = "a stream needs a scan that goes forward, over two or more rows"
            raise PlaitError(message, function.location)
        if len(lengths) > 1:
            raise PlaitError(f"a stream's scans need one length, not {lengths}", function.location)
        carries = [
            v for op, s in scans.items() for i, v in enumerate(op.results) if i not in s.writes
        ]
        late = _descendants(self.body, carries)
        for op in scans:
            if not late.isdisjoint(op.inputs()):
                message = "this scan needs another's last carry, so they cannot be one stream"
                raise PlaitError(message, op.location)
        return scans

    def _find_streams(self) -> set[Value]:
        """The parameters that are scanned, or joined row by row to what is."""
        rows = {op.operands[0] for scan in self.scans.values() for op in scan.reads}
        rows |= {op.results[i] for op, scan in self.scans.items() for i in scan.writes}
        links = [
            [value for value in (op.result, *op.operands) if value.shape]
            for op in self.body.ops
            if self._is_by_rows(op)
        ]
        for link in [*reversed(links), *links, *reversed(links)]:
            if not rows.isdisjoint(link):
                rows.update(link)
        return rows.intersection(self.body.arguments)

    def _is_by_rows(self, op: Op) -> bool:
        """Whether each row of the result comes from the same row of the operands."""
        if len(op.results) != 1 or op.result.shape[:1] != (self.length,):
            return False
        if op.kind not in _VIEWS:
            return Trait.ELEMENTWISE in op.kind.traits
        if any(value.shape[:1] != (self.length,) for value in op.operands):
            return False
        numbers = [np.indices(value.shape, sparse=True)[0] for value in (op.result, *op.operands)]
        sources = [
            np.broadcast_to(n, v.shape) for n, v in zip(numbers[1:], op.operands, strict=True)
        ]
        return bool(np.all(views.RULES[op.kind](op, *sources) == numbers[0]))

    def step(self, arguments: Iterable[Wires]) -> list[Wires]:
        """The function's results, with only the current row of each that is a stream."""
        results = zip(self.body.results, self.run(self.body, arguments), strict=True)
        if not self._hidden.isdisjoint(self.body.results):
            raise PlaitError("a stream has no end, so it cannot return its count of rows")
        return [wires[0, ...] if value in self.streams else wires for value, wires in results]

    def build(self, op: Op, operands: Sequence[Wires]) -> Sequence[Wires]:
        if op in self.scans:
            return self._trip(op, self.scans[op], operands)
        if op in self._accesses:
            is_write = op.kind is hlo.DYNAMIC_UPDATE_SLICE
            self._refuse_whole(op, op.operands[3 if is_write else 2 :])  # The other axes' starts.
            return [operands[1]] if is_write else self._read(op, operands)
        if self._hidden.issuperset(op.results):  # The next count.
            return operands[:1]
        if self.streams.isdisjoint(op.operands) or not self._is_by_rows(op):
            self._refuse_whole(op, [*op.operands, *(v for r in op.regions for v in r.results)])
            return super().build(op, operands)
        return self._by_rows(op, operands)

    def _by_rows(self, op: Op, operands: Sequence[Wires]) -> Sequence[Wires]:
        pairs = zip(op.operands, operands, strict=True)
        rows = [self._row(op, value, wires) if value.shape else wires for value, wires in pairs]
        self.streams.add(op.result)
        if op.kind in _VIEWS:
            wholes = [np.broadcast_to(r, v.shape) for r, v in zip(rows, op.operands, strict=True)]
            return [super().build(op, wholes)[0][:1]]
        row = op.result.tensor.with_shape((1, *op.result.shape[1:]))
        return super().build(Op(op.kind, op.operands, [row], op.attributes, (), op.location), rows)

    def _refuse_whole(self, op: Op, values: Sequence[Value]) -> None:
        """It is an error if the op needs all of a value of which one trip has only a part."""
        if not self._hidden.isdisjoint(values):
            raise _refusal(op, "uses the number of a row, or an earlier row; carry that instead")
        if not self.streams.isdisjoint(values):
            raise _refusal(op, "is not known to work row by row; move it into the scan's body")

    def _row(self, op: Op, value: Value, wires: Wires) -> Wires:
        """The current row of a stream, or of a tensor whose rows are all the same."""
        if value in self._hidden:
            self._refuse_whole(op, [value])
        if value not in self.streams and not np.all(wires == wires[:1]):
            raise _refusal(op, "reads an array that is not made row by row from the parameters")
        return wires[:1]

    def _read(self, op: Op, operands: Sequence[Wires]) -> Sequence[Wires]:
        row = self._row(op, op.operands[0], operands[0])
        source = Value(op.operands[0].tensor.with_shape(row.shape))
        read = Op(op.kind, (source, *op.operands[1:]), op.types, op.attributes, (), op.location)
        return super().build(read, [row, *operands[1:]])

    def _trip(self, loop: Op, scan: _Scan, initial: Sequence[Wires]) -> list[Wires]:
        """Run a scan's body once, on carries that are read from new state elements."""
        body = loop.regions[1]
        carried = [i for i in range(len(initial)) if i != scan.counter and i not in scan.writes]
        self._hidden |= {body.arguments[i] for i in (scan.counter, *scan.writes)}
        self._hidden |= {body.results[scan.counter], loop.results[scan.counter]}
        self._refuse_whole(loop, [loop.operands[i] for i in carried])
        arguments, registers = list(initial), []
        firsts = [first for i in carried for first in initial[i].flat]
        for i in carried:
            own = [Value(first.type, "carry") for first in initial[i].flat]
            arguments[i] = wires_of(map(self._carry, own, initial[i].flat), initial[i].shape)
            registers += own
        results = self.run(body, arguments)
        self._refuse_whole(loop, [body.results[i] for i in carried])
        following = [value for i in carried for value in results[i].flat]
        resets = [bits.constant(first) or 0 for first in firsts]
        self.state += map(StateElement, registers, following, resets)
        self.streams |= {loop.results[i] for i in scan.writes}
        return results

    def _carry(self, register: Value, first: Value) -> Value:
        """A carry whose first value is not a constant cannot take that value in reset."""
        if bits.constant(first) is not None:
            return register
        if all(element.current is not self._started for element in self.state):
            self.state.append(StateElement(self._started, self.builder.literal(1, 1), 0))
        return self.builder.choose(self._started, register, first)
