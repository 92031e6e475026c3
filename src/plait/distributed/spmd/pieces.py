"""Cuts a per-device program at its collectives, into pieces that an ordinary back end compiles."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from plait.dialects import stablehlo as hlo
from plait.distributed.spmd.builder import COLLECTIVES
from plait.distributed.spmd.memory import bytes_of
from plait.errors import PlaitError
from plait.ir import Builder, Op, Rebuilder, Region, TensorType, Value
from plait.ir.types import U32

# Redone by each piece that uses them: storing them would cost more.
_CHEAP = (hlo.CONSTANT, hlo.IOTA, hlo.BROADCAST_IN_DIM)
_CONTROL = (hlo.WHILE, hlo.IF, hlo.CASE)


class Step(NamedTuple):
    """A piece, a collective, or a loop or a branch that holds collectives."""

    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    work: Region | Op  # A piece takes the inputs and gives the outputs.
    scripts: tuple[Script, ...] = ()  # One for each region of a loop or a branch.


class Script(NamedTuple):
    """A region, as steps."""

    arguments: tuple[Value, ...]
    captures: tuple[Value, ...]
    steps: tuple[Step, ...]
    results: tuple[Value, ...]

    def results_to_copy(self) -> list[int]:
        """The positions of those that could be an argument, or another result."""
        new = {value for step in self.steps if not step.scripts for value in step.outputs}
        uses = Counter(self.results)
        return [i for i, value in enumerate(self.results) if value not in new or uses[value] > 1]


def cut(body: Region) -> Script:
    """The script of a function. It takes the device's id after the function's own arguments."""
    device_id = Value(TensorType((), U32), "device")
    body = _DeviceIdAsArgument(device_id).region(body)
    arguments = (*body.arguments, device_id)
    return _cut(Region(arguments, body.ops, body.results), held=arguments)


class _DeviceIdAsArgument(Rebuilder[Builder]):
    def __init__(self, device_id: Value) -> None:
        super().__init__(Builder())
        self.device_id = device_id

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        return (self.device_id,) if op.kind is hlo.PARTITION_ID else self.keep(op, operands)


def _communicates(op: Op) -> bool:
    nested = any(inner.kind in COLLECTIVES for region in op.regions for inner in region.walk())
    if nested and op.kind not in _CONTROL:
        raise PlaitError(f"{op.kind}: its regions cannot hold collectives", op.location)
    return nested or op.kind in COLLECTIVES


def _delayed(region: Region, held: Iterable[Value]) -> list[Op]:
    """The ops, each moved to the piece that first needs it if less then waits in memory.

    Weights that are widened to another type, for one, are then fused where they are used. The
    `held` values stay in memory throughout anyway.
    """
    piece_of, last_piece = {}, 0
    for op in region.ops:
        piece_of[op] = last_piece
        last_piece += _communicates(op)
    first_use = dict.fromkeys(region.results, last_piece)
    last_use = dict.fromkeys((*region.results, *region.captures(), *held), last_piece)
    for op in reversed(region.ops):
        inputs = op.inputs()
        due = min([first_use.get(value, last_piece) for value in op.results], default=0)
        if due > piece_of[op] and not op.has_effects():
            kept_longer = {value for value in inputs if last_use.get(value, 0) < due}
            if sum(map(_stored_bytes, kept_longer)) < sum(bytes_of(type) for type in op.types):
                piece_of[op] = due
        for value in inputs:
            first_use[value] = min(piece_of[op], first_use.get(value, last_piece))
            last_use[value] = max(piece_of[op], last_use.get(value, 0))
    return sorted(region.ops, key=piece_of.__getitem__)


def _stored_bytes(value: Value) -> int:
    """What it takes to have a value in a later piece."""
    while op := value.made_by(*_CHEAP):
        if not op.operands:
            return 0
        (value,) = op.operands
    return bytes_of(value.type)


def _cut(region: Region, held: Iterable[Value] = ()) -> Script:
    """Works backwards, so that it is known what each piece must give."""
    steps: list[Step] = []
    live = dict.fromkeys(region.results)
    ops: list[Op] = []
    next_inputs = region.results
    for op in reversed(_delayed(region, held)):
        if _communicates(op):
            steps += _piece(ops[::-1], next_inputs, live)
            steps.append(_communication(op, live))
            ops, next_inputs = [], steps[-1].inputs
        elif op.kind not in _CHEAP:
            ops.append(op)
    steps += _piece(ops[::-1], next_inputs, live)
    arguments = set(region.arguments)
    captures = tuple([value for value in live if value not in arguments])
    return Script(region.arguments, captures, tuple(steps[::-1]), region.results)


def _communication(op: Op, live: dict[Value, None]) -> Step:
    scripts = tuple([_cut(region) for region in op.regions]) if op.kind in _CONTROL else ()
    inputs = op.operands + tuple([value for script in scripts for value in script.captures])
    for result in op.results:
        live.pop(result, None)
    live.update(dict.fromkeys(inputs))
    return Step(inputs, op.results, op, scripts)


def _piece(ops: list[Op], next_inputs: Iterable[Value], live: dict[Value, None]) -> list[Step]:
    """The step for these ops, if there is anything to do. `live` becomes what is live before it."""
    outputs = [value for op in ops for value in op.results if value in live]
    outputs += [value for value in dict.fromkeys(next_inputs) if value.made_by(*_CHEAP)]
    if not ops and not outputs:
        return []
    made: dict[Op, None] = {}
    for op in ops:
        _add_cheap_makers(op.inputs(), made)
        made[op] = None
    _add_cheap_makers(outputs, made)
    inputs = Region((), made, outputs).captures()
    for value in outputs:
        del live[value]
    live.update(dict.fromkeys(inputs))
    rebuilder = Rebuilder(Builder())
    closed = rebuilder.builder.region(
        [value.type for value in inputs],
        lambda *arguments: rebuilder.inline(Region(inputs, made, outputs), arguments),
    )
    return [Step(inputs, tuple(outputs), closed)]


def _add_cheap_makers(values: Iterable[Value], made: dict[Op, None]) -> None:
    for value in values:
        chain, op = [], value.made_by(*_CHEAP)
        while op is not None and op not in made:
            chain.append(op)
            op = op.operands[0].made_by(*_CHEAP) if op.operands else None
        made.update(dict.fromkeys(reversed(chain)))
