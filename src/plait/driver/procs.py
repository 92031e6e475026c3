"""What users do with procs: simulate them."""

from __future__ import annotations

import functools
import sys
from collections.abc import Mapping, Sequence
from numbers import Integral

from plait.dialects.bits.networks import Network, elaborate_all
from plait.driver.passes import require_module
from plait.errors import PlaitTypeError, PlaitValueError
from plait.hardware.simulation.simulator import Simulator, Tracer
from plait.ir import Module

_MAX_TICKS = (1 << 63) - 1


def _to_standard_error(message: str) -> None:
    print(message, file=sys.stderr)


def simulate(
    module: Module,
    inputs: Mapping[str, Sequence[str]],
    ticks: int,
    entry: str | None = None,
    trace: Tracer | None = _to_standard_error,
    bounded: bool = False,
) -> dict[str, list[str]]:
    """Run an XLS package's procs, and give the values sent on each output channel.

    `inputs` has the values of each input channel, such as `["bits[8]:0x2a", "7"]`. The run ends
    when each proc has had `ticks` activations, or waits for values that will not come. A failed
    assertion or a deadlock raises `CheckError`. `trace` is given the message of each trace.
    With `bounded`, a FIFO holds only as many values as it declares, and a send waits for room.
    """
    require_module(module)
    if not isinstance(ticks, Integral) or int(ticks) < 0:
        raise PlaitValueError(f"ticks must be an integer, and not negative; it is {ticks!r}")
    if not isinstance(entry, str | None):
        raise PlaitTypeError(f"the entry must be a proc's name, not {entry!r}")
    if trace is not None and not callable(trace):
        raise PlaitTypeError(f"trace must be a function or None, not {trace!r}")
    simulator = _compiled(module, entry, trace is not None, bool(bounded))
    _check_inputs(simulator.network, inputs)
    outcome = simulator.run(inputs, min(int(ticks), _MAX_TICKS), trace or _to_standard_error)
    if outcome.deadlock:
        raise outcome.deadlock
    return outcome.outputs


@functools.lru_cache(maxsize=8)
def _compiled(module: Module, entry: str | None, is_traced: bool, is_bounded: bool) -> Simulator:
    return Simulator(module, elaborate_all(module, entry), is_traced, is_bounded)


def _check_inputs(network: Network, inputs: Mapping[str, Sequence[str]]) -> None:
    if not isinstance(inputs, Mapping):
        raise PlaitTypeError("the inputs must be a dict, such as {'x': ['bits[8]:42']}")
    names = [channel.name for channel in network.channels if channel.is_input]
    for name, texts in inputs.items():
        if name not in names:
            known = ", ".join(names) or "none"
            raise PlaitValueError(f"there is no input channel named {name!r}; there are {known}")
        if not isinstance(texts, (list, tuple)):
            raise PlaitTypeError(f"the input {name} must be a list of strings, such as ['42']")
