"""The memory that a device needs to run a compiled program, found without generating code."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from plait.backend.codegen.object_code import compiling
from plait.backend.control.buffer_plan import plan_buffers
from plait.backend.cpu.library import scratch_bytes
from plait.backend.kernel.plan import Plan
from plait.dialects import stablehlo as hlo
from plait.distributed.spmd.memory import bytes_of
from plait.distributed.spmd.pieces import Script, cut
from plait.distributed.spmd.program import partition_propagated, propagated
from plait.driver.cpu import plan_kernels
from plait.driver.sharded import is_one_devices_work, piece_module
from plait.ir import Module, Op, Region, Value
from plait.ir.equivalence import region_key

# Gives the temporary bytes of a piece. It is also told the loops that the piece is in.
PieceMeter = Callable[[Module, tuple[Op, ...]], int]


class Use(NamedTuple):
    """One of some steps that run in turn, such as pieces or fragments."""

    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    extra_bytes: int  # What the step needs while it runs, beside those.


def compiled_peak(module: Module) -> int:
    """The most bytes that one device holds while the CPU back end runs a sharded module."""
    parts = partition_propagated(propagated(module))
    known: dict[Hashable, int] = {}

    def measure(piece: Module, _: tuple[Op, ...]) -> int:
        if (key := region_key(piece.entry().body)) not in known:
            with compiling:
                known[key] = temporary_bytes(plan_kernels(piece)[1])
        return known[key]

    arguments = sum(map(bytes_of, parts.module.entry().type.arguments))
    return arguments + working_bytes(parts.module, not is_one_devices_work(parts), measure)


def working_bytes(local: Module, is_split: bool, measure: PieceMeter) -> int:
    """The peak of a device's program beside its arguments. A split one runs piece by piece."""

    def peak_of(script: Script, loops: tuple[Op, ...], copied: Iterable[int] = ()) -> int:
        uses, results = [], list(script.results)
        for step in script.steps:
            outputs = step.outputs
            if isinstance(step.work, Region):
                extra = measure(piece_module(local, step.work), loops)
            elif step.work.kind is hlo.WHILE:
                extra = max(peak_of(nested, (*loops, step.work)) for nested in step.scripts)
                outputs = _own_results(step.work, script)
            else:
                extra = max([peak_of(nested, loops) for nested in step.scripts], default=0)
            uses.append(Use(step.inputs, outputs, extra))
        for position in copied:
            original = results[position]
            results[position] = Value(original.type)
            uses.append(Use((original,), (results[position],), 0))
        return peak_over(uses, results, lambda value: bytes_of(value.type))

    body = local.entry().body
    if is_split:
        script = cut(body)
        return peak_of(script, (), script.results_to_copy())
    return measure(local, ()) + sum(map(bytes_of, body.type.results))


def _own_results(loop: Op, script: Script) -> tuple[Value, ...]:
    """State that a loop only reads, such as a scan's stacked weights, is not copied."""
    body = loop.regions[1]
    used = {value for step in script.steps for value in step.inputs}.union(script.results)
    states = zip(loop.results, body.arguments, body.results, strict=True)
    return tuple([final for final, before, after in states if after is not before or final in used])


def temporary_bytes(plan: Plan) -> int:
    """The size of the arena that holds all but a plan's arguments, constants and results."""
    return plan_buffers(plan, frozenset(), scratch_bytes).temporary_bytes


def peak_over(uses: Sequence[Use], results: Iterable[Value], size: Callable[[Value], int]) -> int:
    """Of what the steps make. Each value is freed after its last use, unless it is a result."""
    last_use = {value: n for n, use in enumerate(uses) for value in use.inputs}
    last_use |= dict.fromkeys(results, len(uses))
    freed = [0] * (len(uses) + 1)
    peak = held = 0
    for n, use in enumerate(uses):
        for value in use.outputs:
            held += size(value)
            freed[last_use.get(value, n)] += size(value)
        peak = max(peak, held + use.extra_bytes)
        held -= freed[n]
    return peak
