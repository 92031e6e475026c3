"""An int8 FIR filter and a quantised dense layer, run on the CPU and simulated as Verilog.

    python examples/hardware/quantised.py [FOLDER]

It needs Icarus Verilog. With a folder, it also keeps the Verilog there.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import plait
import plait.numpy as pnp

STAGES = 2
TAPS = np.array([-3, 9, 35, 46, 35, 9, -3], np.int32)
_rng = np.random.default_rng(0)
WEIGHTS = _rng.integers(-128, 128, (6, 3), dtype=np.int32)
BIAS = _rng.integers(-2000, 2000, 3, dtype=np.int32)


def fir(samples):
    """Four outputs of a low-pass filter, from ten samples."""
    wide = samples.astype(pnp.int32)
    total = sum(int(tap) * wide[i : i + 4] for i, tap in enumerate(TAPS))
    return pnp.clip((total + 64) >> 7, -128, 127).astype(pnp.int8)


def dense(x):
    """Three activations, after a ReLU, from six."""
    total = x.astype(pnp.int32) @ WEIGHTS + BIAS
    return pnp.clip(total >> 8, 0, 127).astype(pnp.int8)


def simulate(verilog, name, rows, outputs):
    """Feed one row on each clock cycle. Element 0 of an array is in a port's lowest bits."""
    bench = [
        "module bench;",
        f"reg clk = 0; reg [{rows[0].size * 8 - 1}:0] in; wire [{outputs * 8 - 1}:0] out;",
        f"{name} unit(clk, in, out);",
        "initial begin",
    ]
    for row in [*rows, *rows[:STAGES]]:
        bench.append(f"in = {row.size * 8}'h{row[::-1].tobytes().hex()};")
        bench.append('#1 $display("%h", out); clk = 1; #1 clk = 0;')
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "all.v").write_text("\n".join([verilog, *bench, "end", "endmodule", ""]))
        subprocess.run(["iverilog", "-g2005", "-o", "sim", "all.v"], cwd=folder, check=True)
        lines = subprocess.check_output(["vvp", "-n", "sim"], cwd=folder, text=True).split()
    return np.array([np.frombuffer(bytes.fromhex(line), np.int8)[::-1] for line in lines[STAGES:]])


def main(folder=None):
    for function, inputs in ((fir, 10), (dense, 6)):
        name, compiled = function.__name__, plait.jit(function)
        rows = np.random.default_rng(1).integers(-128, 128, (100, inputs), dtype=np.int8)
        verilog = plait.verilog(compiled.lower(rows[0]), stages=STAGES)
        if folder:
            Path(folder, f"{name}.v").write_text(verilog)
        on_cpu = np.array([compiled(row) for row in rows])
        np.testing.assert_array_equal(simulate(verilog, name, rows, on_cpu.shape[1]), on_cpu)
        print(f"{name}: the Verilog matches the CPU on {len(rows)} inputs")


if __name__ == "__main__":
    main(*sys.argv[1:])
