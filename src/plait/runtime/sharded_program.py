"""Runs a per-device program on the devices in this process, one step at a time.

Devices take turns at each piece, and each has the whole thread pool. Loops and branches that hold
collectives are driven from here; all others are inside pieces.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from plait.dialects import stablehlo as hlo
from plait.distributed.spmd.pieces import Script, Step, cut
from plait.errors import PlaitError
from plait.ir import Op, Region, Value
from plait.ir.equivalence import region_key
from plait.runtime.collectives import Devices, Shards, collective, on_host

PieceRunner = Callable[[tuple[Any, ...]], tuple[Any, ...]]
# Compiles a piece, which may overwrite the arguments at some positions.
PieceCompiler = Callable[[Region, frozenset[int]], PieceRunner]
Run = Callable[[list[Shards]], list[Shards]]


class ShardedProgram:
    """Call it with the shards of each argument; it gives new shards for each result."""

    def __init__(
        self,
        body: Region,
        devices: Devices,
        compile_piece: PieceCompiler,
        compile_collective: Callable[[Op, Devices], Run] = collective,
    ) -> None:
        self.devices = devices
        self._compile_piece, self._compile_collective = compile_piece, compile_collective
        self._pieces: dict[Hashable, PieceRunner] = {}
        self._ids = {device: np.array(device, np.uint32) for device in devices.local}
        script = cut(body)
        self._run = self._script(script)
        self._may_alias = script.results_to_copy()

    def __call__(self, arguments: Sequence[Shards]) -> list[Shards]:
        try:
            results = self._run([*arguments, self._ids])
        except BaseException:
            self.devices.give_up()
            raise
        for index in self._may_alias:
            (results[index],) = _for_distinct(_copy, [results[index]], 1)
        return results

    def _script(self, script: Script, donated: frozenset[Value] = frozenset()) -> Run:
        """The function of a script's arguments, and then its captures."""
        dead_after = _last_uses(script)
        steps = [
            (self._step(step, donated.intersection(dead)), step.inputs, step.outputs, dead)
            for step, dead in zip(script.steps, dead_after, strict=True)
        ]

        def run(given: list[Shards]) -> list[Shards]:
            held = dict(zip(script.arguments + script.captures, given, strict=True))
            given.clear()  # So that each is freed after its last use.
            for step, inputs, outputs, dead in steps:
                held.update(zip(outputs, step([held[value] for value in inputs]), strict=True))
                for value in dead:
                    del held[value]
            return [held[value] for value in script.results]

        return run

    def _step(self, step: Step, donated: frozenset[Value]) -> Run:
        if isinstance(step.work, Region):
            positions = frozenset(i for i, value in enumerate(step.inputs) if value in donated)
            return self._piece(step.work, positions)
        if step.work.kind is hlo.WHILE:
            return self._loop(step.work, *step.scripts)
        if step.scripts:
            return self._branch(step.work, step.scripts)
        return self._compile_collective(step.work, self.devices)

    def _piece(self, body: Region, donated: frozenset[int]) -> Run:
        """Layers repeat, so equal pieces are compiled once."""
        key = region_key(body), donated
        if key not in self._pieces:
            self._pieces[key] = self._compile_piece(body, donated)
        runner, local, count = self._pieces[key], self.devices.local, len(body.results)
        if donated or not body.arguments:
            return lambda inputs: _for_each(runner, inputs, count, local)
        return lambda inputs: _for_distinct(runner, inputs, count)

    def _loop(self, op: Op, condition: Script, body: Script) -> Run:
        carried, in_place = len(op.operands), _updated_in_place(body)
        test = self._script(condition)
        advance = self._script(body, frozenset(body.arguments[i] for i in in_place))

        def run(inputs: list[Shards]) -> list[Shards]:
            state, captured = inputs[:carried], inputs[carried:]
            for_test = captured[: len(condition.captures)]
            for_body = captured[len(condition.captures) :]
            for index in in_place:
                state[index] = {device: x.copy() for device, x in state[index].items()}
            while self._agreed(op, test(state + for_test)[0]):
                state += for_body
                state = advance(state)
            return state

        return run

    def _branch(self, op: Op, scripts: tuple[Script, ...]) -> Run:
        runs = [self._script(script) for script in scripts]

        def run(inputs: list[Shards]) -> list[Shards]:
            index = self._agreed(op, inputs[0])
            if op.kind is hlo.IF:
                index = 1 - index
            elif not 0 <= index < len(scripts):
                index = len(scripts) - 1
            start = 1 + sum(len(script.captures) for script in scripts[:index])
            return runs[index](inputs[start : start + len(scripts[index].captures)])

        return run

    def _agreed(self, op: Op, choices: Shards) -> int:
        """The way that every device goes at a loop's test or at a branch."""
        everyone = tuple(range(self.devices.count))
        first, *others = set(map(int, self.devices.share(everyone, on_host(choices))))
        if others:
            message = f"{op.kind}: it holds collectives, so all devices must go the same way in it"
            raise PlaitError(message, op.location)
        return first


def _for_each(runner: PieceRunner, inputs: list[Shards], count: int, local: range) -> list[Shards]:
    outcomes = {device: runner(tuple([shards[device] for shards in inputs])) for device in local}
    return [{device: made[i] for device, made in outcomes.items()} for i in range(count)]


def _for_distinct(runner: PieceRunner, inputs: list[Shards], count: int) -> list[Shards]:
    """Devices that hold the very same arrays share one run."""
    outcomes: dict[tuple[int, ...], tuple[Any, ...]] = {}
    results: list[Shards] = [{} for _ in range(count)]
    for device in inputs[0]:
        arguments = tuple([shards[device] for shards in inputs])
        if (key := tuple(map(id, arguments))) not in outcomes:
            outcomes[key] = runner(arguments)
        for shards, made in zip(results, outcomes[key], strict=True):
            shards[device] = made
    return results


def _copy(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_copy, value))
    return None if value is None else value.copy()


def _last_uses(script: Script) -> list[list[Value]]:
    """For each step, the values that nothing needs after it."""
    live, dead_after = set(script.results), []
    for step in reversed(script.steps):
        dead = [value for value in dict.fromkeys(step.inputs + step.outputs) if value not in live]
        live.difference_update(step.outputs)
        live.update(step.inputs)
        dead_after.append(dead)
    return dead_after[::-1]


def _updated_in_place(body: Script) -> list[int]:
    """The loop's variables that a piece may overwrite, such as the stacked outputs of a scan."""
    escaping = Counter(body.results)
    escaping.update(v for step in body.steps if isinstance(step.work, Op) for v in step.inputs)
    return [
        index
        for index, (before, after) in enumerate(zip(body.arguments, body.results, strict=True))
        if (writer := after.made_by(hlo.DYNAMIC_UPDATE_SLICE, hlo.SCATTER))
        and writer.operands[0] is before
        and (escaping[before], escaping[after]) == (0, 1)
    ]
