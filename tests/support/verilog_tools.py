"""Runs generated Verilog under Icarus Verilog, and shows it to Verilator's lint and to Yosys."""

import re

from support.circuits import run_tools

_PORT = re.compile(r"^  (in|out)put wire (?:\[(\d+):0] )?(\w+)", re.MULTILINE)


def lint(*texts):
    """Fails on any of Verilator's errors, or of the warnings that it gives by default."""
    files = {f"design{i}.v": text for i, text in enumerate(texts)}
    run_tools(files, ["verilator", "--lint-only", "--timing", "-Wno-MULTITOP", *files])


def check_structure(text):
    """Fails on a combinational loop, or a wire with no driver or with two."""
    run_tools({"a.v": text}, ["yosys", "-q", "-p", "read_verilog a.v; proc; check -assert"])


def log_of(*texts):
    files = {"all.v": "\n".join(texts)}
    return run_tools(files, ["iverilog", "-g2005", "-o", "sim", "all.v"], ["vvp", "-n", "sim"])


def transfers(text, inputs, cycles=600, steady=(), stalls=True, seed=1):
    """Each output channel's (cycle, value) pairs, with random stalls on all but the `steady`.

    An input's data is unknown while it is not valid. No output may ever be unknown.
    A single-value input is given as a number.
    """
    ports = {name: (way, int(top or 0) + 1) for way, top, name in _PORT.findall(text)}
    module = re.search(r"^module (\w+)", text, re.MULTILINE)[1]
    bench = [f"module bench; reg clk = 0, rst = 1; integer seed = {seed}, cycle = 0;"]
    bench += ["always #1 clk = !clk;", "always @(posedge clk) cycle <= cycle + !rst;"]
    bench += [f"wire [{size - 1}:0] {name};" for name, (_, size) in list(ports.items())[2:]]
    bench += [f"assign {c} = {value};" for c, value in inputs.items() if isinstance(value, int)]
    outputs = [name[:-4] for name, (way, _) in ports.items() if name[-4:] + way == "_vldout"]
    for c in [name[:-4] for name in ports if name.endswith("_vld")]:
        toss = "$random(seed)" if stalls and c not in steady else "1"
        bench.append(f"reg {c}_go = 1; always @(posedge clk) if (!rst) begin")
        if c in outputs:
            shown = c if c in ports else "1'b0"
            bench += [f"{c}_go <= {toss};", f"if ({c}_vld && {c}_rdy)"]
            bench.append(f'$display("{c} %0d %h", cycle, {shown});')
            bench.append(f'if (^{{{c}_vld, {shown}}} === 1\'bx) $fatal(1, "{c} is unknown"); end')
            bench.append(f"assign {c}_rdy = {c}_go;")
            continue
        values = inputs.get(c, [])
        bench.append(f'if ({c}_rdy === 1\'bx) $fatal(1, "{c}_rdy is unknown");')
        bench.append(f"if (!{c}_vld || {c}_rdy) {c}_go <= {toss}; end")
        bench.append(
            f"integer {c}_i = 0; assign {c}_vld = !rst && {c}_go && {c}_i < {len(values)};"
        )
        bench.append(f"always @(posedge clk) if ({c}_vld && {c}_rdy) {c}_i <= {c}_i + 1;")
        if c in ports:
            size = ports[c][1]
            bench.append(f"reg [{size - 1}:0] {c}_all[0:{len(values)}]; initial begin")
            bench += [f"{c}_all[{i}] = {size}'h{v % (1 << size):x};" for i, v in enumerate(values)]
            bench.append(f"end assign {c} = {c}_vld ? {c}_all[{c}_i] : {size}'bx;")
    bench.append(f"{module} unit({', '.join(ports)});")
    log = log_of(text, *bench, f"initial begin #4 rst = 0; #{2 * cycles} $finish; end endmodule\n")
    found = {c: re.findall(rf"^{c} (\d+) (\w+)$", log, re.MULTILINE) for c in outputs}
    return {c: [(int(cycle), int(v, 16)) for cycle, v in pairs] for c, pairs in found.items()}


def streams(text, inputs, **conditions):
    """The values alone."""
    return {c: [v for _, v in pairs] for c, pairs in transfers(text, inputs, **conditions).items()}
