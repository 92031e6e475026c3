"""Writes functions and procs on bits as Verilog-2005. Start at `write_verilog`, below.

| file | writes |
| --- | --- |
| `functions`, `networks` | a whole module, with its ports |
| `procs`, `fifos` | one proc's handshakes, by the rules in `ordering`; one channel's registers |
| `datapath` | a netlist's stages, with each op's text from `expressions` or `foreign` |
| `benches` | a module that checks one of those |
| `text`, `syntax`, `keywords` | declarations, clocked blocks and names; literals and strings |
"""

from __future__ import annotations

from dataclasses import replace

from plait.dialects.bits.networks import elaborate
from plait.dialects.bits.procs import is_proc
from plait.hardware.netlist import netlist, without_diagnostics
from plait.hardware.opt import optimise
from plait.hardware.verilog.benches import function_bench, network_bench
from plait.hardware.verilog.functions import write_function
from plait.hardware.verilog.networks import write_network
from plait.hardware.verilog.options import VerilogOptions
from plait.ir import Module
from plait.opt.dead_code import remove_dead_functions

__all__ = ["VerilogOptions", "rooted_at_proc", "write_verilog"]


def write_verilog(design: Module, options: VerilogOptions) -> str:
    """The Verilog for a module's default entry, which is its only public function."""
    # Diagnostics go first, so that the optimiser keeps no state or logic for their sake.
    kept = without_diagnostics(design, options.assertions)
    flat = netlist(optimise(kept) if options.optimize else kept)
    if is_proc(design.entry()):
        network = write_network(flat, elaborate(design), options)
        bench = [network_bench(design, network)] if options.testbench else []
        return "\n".join([str(network.text), *bench])
    function = write_function(flat, options)
    bench = [function_bench(design, function, options)] if options.testbench else []
    return "\n".join([str(function.text), *bench])


def rooted_at_proc(module: Module, entry: str | None) -> Module:
    """The module with one proc as its default entry, and only what that proc's network uses."""
    network = elaborate(module, entry)
    visibilities = {instance.proc.name: "" for instance in network.instances}
    visibilities[network.name] = "public"
    functions = [
        replace(function, visibility=visibilities.get(name, "private"))
        for name, function in module.functions.items()
    ]
    rooted = replace(module.with_functions(functions), default_entry=network.name)
    return remove_dead_functions(rooted)
