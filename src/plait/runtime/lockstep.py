"""Interprets a device's program for all the devices in this process, an op at a time."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from plait.dialects.stablehlo.device_groups import COLLECTIVES, communicates, leaders_by
from plait.interp.machine import RunningFrame, detached
from plait.ir import Module, Op
from plait.runtime.collectives import Collective
from plait.runtime.devices import Array, Devices, Shards


def interpret_on(devices: Devices, module: Module, arguments: Sequence[Shards]) -> list[Shards]:
    """Run the entry of a module on which `lower_collectives` has run. The results are new."""
    frame, body = _LockstepFrame(module, devices), module.entry().body
    with np.errstate(all="ignore"):
        made = frame.run(body, [_joined(shards.values()) for shards in arguments])
    results = list(map(frame.tiles, made))
    distinct = {(n, id(x)): x for n, tiles in enumerate(results) for x in tiles}
    given = [x for shards in arguments for x in shards.values()]
    new = dict(zip(distinct, detached(distinct.values(), given), strict=True))
    return [
        {device: new[n, id(x)] for device, x in zip(devices.local, tiles, strict=True)}
        for n, tiles in enumerate(results)
    ]


class _LockstepFrame(RunningFrame):
    """A value is an array if all devices hold the same one, and otherwise a list of their tiles.

    The choice of a loop or a branch that holds collectives is one array, so the interpreter's own
    rules run those.
    """

    def __init__(self, module: Module, devices: Devices) -> None:
        super().__init__(module)
        self._devices, self._alone = devices, RunningFrame(module)
        self._collectives: dict[Op, Collective] = {}

    def tiles(self, value: Any) -> list[Array]:
        return value if isinstance(value, list) else [value] * len(self._devices.local)

    def evaluate(self, op: Op, operands: Sequence[Any]) -> Sequence[Any]:
        if op.kind in COLLECTIVES:
            return self._collective(op, operands)
        if communicates(op):
            return super().evaluate(op, operands)
        inputs = [self.tiles(self.values[value]) for value in op.inputs()]
        rows = [[tiles[n] for tiles in inputs] for n in range(len(self._devices.local))]
        keys = self._devices.local if op.has_effects() else [tuple(map(id, row)) for row in rows]
        leaders = leaders_by(keys)
        made = {leader: self._on_one_device(op, rows[leader]) for leader in dict.fromkeys(leaders)}
        return [_joined([made[leader][n] for leader in leaders]) for n in range(len(op.results))]

    def _on_one_device(self, op: Op, inputs: Sequence[Array]) -> Sequence[Any]:
        self._alone.values = dict(zip(op.inputs(), inputs, strict=True))
        return self._alone.evaluate(op, inputs[: len(op.operands)])

    def _collective(self, op: Op, operands: Sequence[Any]) -> Sequence[Any]:
        if op not in self._collectives:
            self._collectives[op] = Collective(op, self._devices)
        run = self._collectives[op]
        made = [
            {n: np.empty(x.shape, x.tensor.element.dtype) for n in dict.fromkeys(run.leaders)}
            for x in op.results
        ]
        tiles = [np.asarray(x, order="C") for value in operands for x in self.tiles(value)]
        run(*tiles, *[x for arrays in made for x in arrays.values()])
        return [_joined([arrays[leader] for leader in run.leaders]) for arrays in made]


def _joined(tiles: Iterable[Array]) -> Any:
    first, *others = tiles
    return first if all(x is first for x in others) else [first, *others]
