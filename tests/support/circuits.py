"""Runs functions on bits in every way there is, and compares what comes out.

To fuzz for longer: `PYTHONPATH=tests python -m support.circuits FIRST_SEED COUNT`.
"""

import random
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from support.random_circuits import HUGE, NARROW, WIDE, random_module, random_number

import plait
from plait.dialects import bits
from plait.dialects.bits.layout import bit_count, join
from plait.driver.hardware import equivalence
from plait.hardware.batches import Rows, nested, new_columns
from plait.hardware.opt import steps
from plait.interp.bits import interpret_bits
from plait.ir import Region, TupleType, verify
from plait.opt.dead_code import remove_dead_code
from plait.text.xls import parse_value, value_text


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def function_of(parameters, *lines, before=""):
    """A module whose top function returns its last line."""
    returned = lines[-1].partition(":")[2].partition("=")[0].strip()
    body = "\n".join([*lines[:-1], f"ret {lines[-1]}"])
    return plait.parse(
        f"package p\n{before}\ntop fn main({parameters}) -> {returned} {{\n{body}\n}}"
    )


def count(module, *kinds):
    return sum(op.kind in kinds for op in module.walk())


def optimised(parameters, *lines, before=""):
    """The optimised form of `function_of` these, proved equal to it."""
    module = function_of(parameters, *lines, before=before)
    result = plait.transform(module, "optimize")
    verify(result)
    assert equivalence(module, result).is_equal
    return result


def widths(module, *kinds):
    return [bits.width(op.result) for op in module.walk() if op.kind in kinds]


def random_inputs(module, rows, seed=0):
    rng, types = random.Random(seed), module.entry().type.arguments
    return [[random_number(rng, type) for type in types] for _ in range(rows)]


def interpreted(module, inputs):
    return [interpret_bits(module, module.entry(), row) for row in inputs]


def by_xls(module, inputs):
    """What XLS's interpreter makes of the printed module."""
    xls, entry = pytest.importorskip("xls"), module.entry()
    package = xls.Package.parse_ir(str(module))
    package.verify()
    function, results = package.get_function(entry.name), []
    for row in inputs:
        arguments = [xls.Value.parse(text) for text in map(value_text, row, entry.type.arguments)]
        results.append(parse_value(function.interpret(arguments).to_string(), *entry.type.results))
    return results


def compiled(module, inputs, backend="cpu"):
    type = module.entry().type
    whole = TupleType(type.arguments)
    arrays = new_columns(whole, len(inputs))
    for index, row in enumerate(inputs):
        Rows(whole, arrays)[index] = join(row, whole)
    if not arrays:  # With no data, there is no batch.
        return interpreted(module, inputs)
    rows = Rows(
        *type.results, flattened(plait.compile(module, backend)(*nested(whole, iter(arrays))))
    )
    return [rows[index] for index in range(len(inputs))]


def flattened(batch):
    if isinstance(batch, tuple):
        return [array for item in batch for array in flattened(item)]
    return [] if batch is None else [batch]


def run_tools(files, *commands):
    """The last command's output, in a folder that holds the files."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text)
        for command in commands:
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
            assert done.returncode == 0, done.stderr or done.stdout
    return done.stdout


def simulated(verilog, inputs, stages=0):
    """Feed a row on each cycle, one number for each input port, and read `out` for each."""
    name = re.search(r"module (\w+)", verilog)[1]
    ports = re.findall(r"(in|out)put wire (\[\d+:0])? ?(\w+)", verilog)
    data = [port for direction, _, port in ports if direction == "in"][bool(stages) :]
    bench = ["module bench;"] + ["reg clk;"] * (not stages)
    bench += [f"{'reg' if way == 'in' else 'wire'} {size} {port};" for way, size, port in ports]
    bench += [f"{name} unit({', '.join(port for *_, port in ports)});", "initial begin clk = 0;"]
    for row in [*inputs, *[inputs[0]] * stages]:
        bench += [f"{p} = {max(n.bit_length(), 1)}'h{n:x};" for p, n in zip(data, row, strict=True)]
        bench.append('#1 $display("out=%h", out); clk = 1; #1 clk = 0;')
    files = {"design.v": verilog, "bench.v": "\n".join([*bench, "end", "endmodule", ""])}
    log = run_tools(files, ["iverilog", "-g2005", "-o", "sim", *files], ["vvp", "-n", "sim"])
    return [int(digits, 16) for digits in re.findall(r"^out=(\w+)", log, re.MULTILINE)[stages:]]


def by_verilog(module, inputs, stages=0):
    type = module.entry().type
    if not bit_count(*type.results):
        return [0] * len(inputs)
    wired = [
        [n for n, t in zip(row, type.arguments, strict=True) if bit_count(t)] for row in inputs
    ]
    return simulated(plait.verilog(module, stages=stages), wired, stages)


def optimised_step_by_step(module):
    for name, step in steps():
        module = step(module)
        verify(module)
        yield name, module


def outcomes(module, inputs, ways):
    """Each named way of running the module, and its results."""
    if "xls" in ways:
        yield "XLS", by_xls(module, inputs)
        yield "the text read back", interpreted(plait.parse(str(module)), inputs)
    if "lifting" in ways:
        lifted = plait.transform(module, "select-lifting")
        verify(lifted)
        yield "select lifting", interpreted(lifted, inputs)
    latest = module
    if "optimiser" in ways:
        for name, latest in optimised_step_by_step(module):
            yield f"the step {name}", interpreted(latest, inputs)
        if "xls" in ways:
            yield "XLS, on the optimised text", by_xls(latest, inputs)
    if "cpu" in ways:
        yield "generated code", compiled(latest, inputs)
    if "verilog" in ways:
        yield "Verilog", by_verilog(latest, inputs, stages=len(latest.entry().body.ops) % 4)


def first_fault(module, ways):
    inputs = random_inputs(module, 35)
    wanted = interpreted(module, inputs)
    return next((way for way, got in outcomes(module, inputs, ways) if got != wanted), None)


def minimised(module, ways):
    """The module cut down to the earliest value that comes out wrong."""
    main = module.entry()
    for op in main.body.ops:
        cut = main.with_body(Region(main.body.arguments, main.body.ops, op.results))
        smaller = remove_dead_code(replace(module, functions={**module.functions, main.name: cut}))
        if op.kind is not bits.LITERAL and first_fault(smaller, ways):
            return smaller
    return module


def fuzz(seed, *ways, moves=()):
    module = random_module(seed, (NARROW, WIDE, WIDE, HUGE)[seed % 4], moves=moves)
    fault = first_fault(module, ways)
    assert not fault, (
        f"seed {seed}: {fault} disagrees with the interpreter on\n{minimised(module, ways)}"
    )


if __name__ == "__main__":
    first, total = map(int, sys.argv[1:])
    for seed in range(first, first + total):
        fuzz(seed, "xls", "lifting", "cpu", "verilog", *["optimiser"] * (seed % 3 > 0))
