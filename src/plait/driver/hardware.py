"""What users do with functions on bits: run them, prove them, and write them as Verilog."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from plait.dialects.bits.networks import names_proc
from plait.driver.compiler import choose_backend, rooted_at
from plait.driver.passes import require_module, run_pass, transform
from plait.errors import PlaitError, PlaitValueError
from plait.hardware import opt as optimiser
from plait.hardware.batch_function import BatchFunction
from plait.hardware.netlist import netlist, without_diagnostics
from plait.hardware.proved_passes import run_proved
from plait.hardware.schedule import Stage, schedule
from plait.hardware.text_calls import TextCall
from plait.hardware.verilog import VerilogOptions, rooted_at_proc, write_verilog
from plait.ir import Module
from plait.opt.select_lifting import Decision

if TYPE_CHECKING:
    from plait.hardware.proofs import Verdict

PROOF_SECONDS = 60.0


def evaluate(
    module: Module, args: Sequence[str], entry: str | None = None, backend: str = "cpu"
) -> str:
    """Call an XLS function once. Arguments and result are XLS values, such as `bits[8]:0x2a`."""
    require_module(module)
    call = TextCall(module, entry, args)
    if choose_backend(backend) == "interpreter":
        return call.interpreted()
    return call.run(_compiled(module, call.function.name))


@functools.lru_cache(maxsize=8)
def _compiled(module: Module, entry: str) -> BatchFunction:
    return BatchFunction(rooted_at(module, entry), "cpu")


def verilog(
    module: Module,
    entry: str | None = None,
    stages: int = 0,
    name: str | None = None,
    *,
    period: float | None = None,
    valid: bool = False,
    stall: bool = False,
    reset: bool = False,
    assertions: bool = True,
    stream: bool = False,
    testbench: bool = False,
    optimize: bool = False,
) -> str:
    """Verilog-2005 for one function, or for the top proc and those joined to it.

    - `stages`: cycles of latency; 0 is combinational. For procs, the most stages in each.
    - `name`: the module's; by default the function's.
    - `period`: the longest path in a stage, in gate delays. It takes as few stages as will do.
    - `valid`, `stall`, `reset`: give a function `in_valid` and `out_valid`, `stall`, or `rst`.
    - `assertions`: have simulations report the assertions that fail.
    - `stream`: make a function that scans integer arrays take one row at a time, and keep state.
    - `testbench`: add a module that checks the design against plait's own results.
    - `optimize`: run the optimiser first, as is always done for a function on tensors.
    """
    require_module(module)
    optimize = optimize or module.syntax != "xls"
    flags = map(bool, (valid, stall, reset, assertions, testbench, optimize))
    options = VerilogOptions(stages, name, period, *flags)
    if stream:
        from plait.hardware.arrays import stream_of

        return write_verilog(stream_of(rooted_at(module, entry)), options)
    design = rooted_at_proc(module, entry) if names_proc(module, entry) else _circuit(module, entry)
    return write_verilog(design, options)


def report(module: Module, stages: int) -> tuple[Sequence[Decision], Sequence[Stage]]:
    """What select lifting decides about a function, and the stages that it is then cut into."""
    goal, circuit = VerilogOptions(stages).goal, _circuit(module, None)
    lifts: list[Decision] = []
    for name, step in optimiser.steps(lifts):
        circuit = run_pass(name, step, circuit)
    flat = netlist(without_diagnostics(circuit))
    return lifts, schedule(flat, flat.entry(), goal).stages


def _circuit(module: Module, entry: str | None) -> Module:
    """A module on bits whose only public function is the entry."""
    rooted = rooted_at(module, entry)
    if module.syntax == "xls":
        return rooted
    from plait.hardware.arrays import circuit_of

    return circuit_of(rooted)


def equivalence(
    first: Module, second: Module, entry: str | None = None, seconds: float = PROOF_SECONDS
) -> Verdict:
    """Prove that two functions agree on every input, or find one on which they do not."""
    try:
        from plait.hardware.proofs import compare
    except ModuleNotFoundError:
        raise PlaitError("proofs need z3: pip install 'plait[hardware]'") from None
    if not seconds > 0:
        raise PlaitValueError(f"the time limit must be positive, not {seconds}")
    return compare(_circuit(first, entry), _circuit(second, entry), seconds)


def transform_proved(module: Module, *passes: str, seconds: float = PROOF_SECONDS) -> Module:
    """`transform`, proving each pass, and each step of "optimize", against its input.

    A pass that changes a result raises `CheckError`. A proof that runs out of time is a warning.
    """
    return run_proved(module, _steps(passes), functools.partial(equivalence, seconds=seconds))


def _steps(passes: Sequence[str]) -> Iterator[tuple[str, optimiser.Step]]:
    for request in passes:
        if request == "optimize":
            for name, step in optimiser.steps():
                yield f"the step {name} of optimize", functools.partial(run_pass, name, step)
        else:
            yield f"the pass {request}", functools.partial(_transformed, request)


def _transformed(request: str, module: Module) -> Module:
    return transform(module, request)
