"""Each value's sharding: where each of its axes came from, and which axes it did not get."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from plait.dialects import sdy
from plait.dialects.sdy.shardings import shape_of
from plait.distributed.sharding.causes import Offer
from plait.distributed.sharding.pipelines import trace_propagation
from plait.errors import Location
from plait.ir import Function, Module, Op, Region, TensorType, Type, Value
from plait.opt.tuples import flatten_tuples
from plait.report import schema
from plait.report.names import with_numbers_as_names
from plait.report.places import Places, op_name
from plait.runtime.sharded_array import tile_places

MOST_DRAWN_DEVICES = 256


class _Row(NamedTuple):
    value: Value
    name: str
    op: str
    location: Location | None


class ValueTable:
    """The report's values and their layouts."""

    def __init__(self, places: Places) -> None:
        self.records: list[schema.Value] = []
        self.layouts: list[schema.Layout] = []
        self._places = places
        self._layout_numbers: dict[tuple[tuple[int, ...], sdy.Sharding], int] = {}

    def add_unsharded(self, module: Module, program: int) -> None:
        module = with_numbers_as_names(module, self._places)
        for function in module.functions.values():
            role = "argument" if function is module.entry() else f"argument of @{function.name}"
            self.records += [self._record(row, program) for row in _rows(function, role)]

    def add_sharded(self, module: Module, program: int, is_fragment: bool = False) -> None:
        module = with_numbers_as_names(module, self._places)
        whose = " of fragment" if is_fragment else ""
        reasons = _Reasons(module, self._places, len(self.records), whose)
        for row in reasons.rows:
            record = self._record(row, program)
            record["layout"] = self._layout(row.value.type, reasons.sharding(row.value))
            record["causes"], record["lost"] = reasons.causes(row), reasons.losses(row.value)
            self.records.append(record)

    def _record(self, row: _Row, program: int) -> schema.Value:
        return {
            "name": row.name,
            "op": row.op,
            "type": str(row.value.type),
            "place": self._places.at(row.location),
            "program": program,
            "layout": None,
            "causes": [],
            "lost": [],
        }

    def _layout(self, type: Type, sharding: sdy.Sharding | None) -> int | None:
        if sharding is None or sharding.mesh.size == 1 or not isinstance(type, TensorType):
            return None
        key = type.shape, sharding.closed()
        if key not in self._layout_numbers:
            self._layout_numbers[key] = len(self.layouts)
            self.layouts.append(_layout(type, sharding.closed()))
        return self._layout_numbers[key]


def _layout(type: TensorType, sharding: sdy.Sharding) -> schema.Layout:
    mesh, devices, tiles = sharding.mesh, None, None
    if mesh.size <= MOST_DRAWN_DEVICES:
        devices, places = list(mesh.device_ids or range(mesh.size)), tile_places(type, sharding)
        tiles = [[list(span) for span in places[device]] for device in devices]
    return {
        "sharding": sharding_text(sharding),
        "mesh": [{"name": name, "size": size} for name, size in mesh.shape],
        "devices": devices,
        "shape": list(type.shape),
        "local_shape": list(sharding.local_shape(type.shape)),
        "tiles": tiles,
    }


def sharding_text(sharding: sdy.Sharding) -> str:
    """As the partitioner writes layouts: without the mesh."""
    text = f"[{', '.join(map(sdy.meshes.format_axes, sharding.axes_by_dim))}]"
    unreduced = sdy.meshes.format_axes(sharding.unreduced)
    return f"{text}, unreduced={unreduced}" if sharding.unreduced else text


def _rows(function: Function, role: str) -> Iterator[_Row]:
    unnamed = itertools.count()

    def row(value: Value, op: str, location: Location | None) -> _Row:
        return _Row(value, "%" + (value.name or f"arg{next(unnamed)}"), op, location)

    def inside(region: Region, role: str, location: Location | None) -> Iterator[_Row]:
        yield from [row(value, role, location) for value in region.arguments]
        for op in region.ops:
            yield from [row(value, op_name(op), op.location) for value in op.results]
            for inner in filter(_holds_arrays, op.regions):
                yield from inside(inner, f"argument of {op_name(op)}", op.location)

    return inside(function.body, role, function.location)


def _holds_arrays(region: Region) -> bool:
    """Unlike a reduction's or a sort's, which works on scalars."""
    values = [*region.arguments, *(value for op in region.walk() for value in op.results)]
    return any(shape_of(value.type) for value in values)


class _Reasons:
    """Turns propagation's log into links between rows, which are numbered from `first`."""

    def __init__(self, module: Module, places: Places, first: int, whose: str) -> None:
        self._provenance = trace_propagation(flatten_tuples(module))
        self._table, self._places = self._provenance.table, places
        entry = self._table.module.entry()
        results = enumerate(self._table.function_results[entry.name])
        # An edge only holds the sharding of another value, which has a row already.
        edges = {home for home in self._table.homes.values() if home.made_by(sdy.DATA_FLOW_EDGE)}
        self.rows = [
            *(row for row in _rows(entry, f"argument{whose}") if row.value not in edges),
            *(_Row(value, f"result{n}", f"result{whose}", entry.location) for n, value in results),
        ]
        self._numbers: dict[Value, int] = {}
        for number, row in enumerate(self.rows, first):
            self._numbers.setdefault(self._table.home(row.value), number)
        self._roles = {self._table.home(row.value): row.op for row in reversed(self.rows)}
        self._pins = _pins(self._table.ops, module)

    def sharding(self, value: Value) -> sdy.Sharding | None:
        return self._table[value]

    def causes(self, row: _Row) -> list[schema.Cause]:
        """One for each axis. An axis that came from no other value was written by the user."""
        taken = [offer for cause in self._provenance.causes(row.value) for offer in cause.taken]
        found: list[schema.Cause] = []
        for dim, axis in self._axes(row.value):
            op, location, source = row.op, row.location, None
            if offer := _first_with(axis, taken):
                op, location, source = self._through(offer), _location(offer), offer.source
            elif pin := self._pins.get(row.value):
                op, location, source = op_name(pin.op), pin.op.location, pin.source
            found.append(
                {
                    "axis": str(axis),
                    "dimension": dim,
                    "op": op,
                    "place": self._places.at(location),
                    "source": self._numbers[self._table.home(source)] if source else None,
                    "source_cause": self._position(axis, source) if source else None,
                }
            )
        return found

    def losses(self, value: Value) -> list[schema.Loss]:
        """The axes that a neighbour has along a shared factor, and that this value lacks."""
        found: dict[tuple[Op | None, int, sdy.Axes], schema.Loss] = {}
        for offer in self._provenance.conflicts(value):
            loss: schema.Loss = {
                "axes": list(map(str, offer.axes)),
                "dimension": offer.dim,
                "op": self._through(offer),
                "place": self._places.at(_location(offer)),
                "source": self._numbers[offer.source],
                "reason": self._why_lost(value, offer),
            }
            found.setdefault((offer.op, offer.dim, offer.axes), loss)
        return list(found.values())

    def _through(self, offer: Offer) -> str:
        """A data-flow edge is not the user's op, so it is called after the loop or the call."""
        is_edge = offer.op is not None and offer.op.kind is sdy.DATA_FLOW_EDGE
        return self._roles[offer.op.result] if offer.op and is_edge else op_name(offer.op)

    def _why_lost(self, value: Value, offer: Offer) -> str:
        sharding = self.sharding(value)
        if offer.rule.factors[offer.factor].is_blocked:
            return "the op passes no sharding along that dimension"
        for dim, axis in self._axes(value):
            if dim != offer.dim and any(map(axis.overlaps, offer.axes)):
                return f"{axis} went to dimension {dim}"
        if sharding is not None:
            own = sharding.dims[offer.dim]
            if not own.is_open:
                return f"the dimension is annotated as {own}"
            if own.axes:
                return f"the dimension has {sdy.meshes.format_axes(own.axes)}"
            if any(axis.overlaps(x) for axis in sharding.all_axes() for x in offer.axes):
                return "the value is annotated as replicated or unreduced along it"
        return "its neighbours disagree, or the axes do not fit the dimension"

    def _axes(self, value: Value) -> list[tuple[int, sdy.Axis]]:
        sharding = self.sharding(value)
        by_dim = sharding.axes_by_dim if sharding else ()
        return [(dim, axis) for dim, axes in enumerate(by_dim) for axis in axes]

    def _position(self, axis: sdy.Axis, value: Value) -> int | None:
        """Which of the value's causes speaks of this axis."""
        return next((n for n, (_, own) in enumerate(self._axes(value)) if own.overlaps(axis)), None)


def _location(offer: Offer) -> Location | None:
    return offer.op.location if offer.op else None


def _first_with(axis: sdy.Axis, offers: list[Offer]) -> Offer | None:
    """The offer that brought the whole axis or, if it came in parts, the first part."""
    whole = (offer for offer in offers if any(x.contains(axis) for x in offer.axes))
    part = (offer for offer in offers if any(x.overlaps(axis) for x in offer.axes))
    return next(itertools.chain(whole, part), None)


class _Pin(NamedTuple):
    """An op that gives a value its sharding before propagation starts, and so is not in the log."""

    op: Op
    source: Value | None = None


def _pins(ops: list[Op], original: Module) -> dict[Value, _Pin]:
    functions = original.functions.values()
    written = {_identity(value) for f in functions for value in sdy.value_shardings(f)}
    pins: dict[Value, _Pin] = {}
    members = [op for op in ops if op.kind is sdy.SHARDING_GROUP]
    leaders = {
        op["group_id"]: op.operands[0] for op in members if _identity(op.operands[0]) in written
    }
    for op in members:
        pins[op.operands[0]] = _Pin(op, leaders.get(op["group_id"]))
    for op in ops:
        if op.kind in (sdy.SHARDING_CONSTRAINT, sdy.MANUAL_COMPUTATION):
            pins.update(dict.fromkeys(op.operands, _Pin(op)))
    return {value: pin for value, pin in pins.items() if _identity(value) not in written}


def _identity(value: Value) -> object:
    """What stays the same when passes copy a value."""
    return (value.op.kind, value.op.location, value.name) if value.op else value.name
