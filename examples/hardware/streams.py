"""An IIR filter and a CRC, each written as a scan, run on the CPU and simulated as a stream.

    python examples/hardware/streams.py [FOLDER]

It needs Icarus Verilog. With a folder, it also keeps the Verilog there.
"""

import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np

import plait
import plait.numpy as pnp

# A second-order Butterworth low-pass at a tenth of the sample rate, with 12 bits of fraction.
B0, B1, B2, A1, A2 = 276, 553, 276, -4682, 1691


def low_pass(samples):
    """A biquad in transposed direct form II, on 16-bit samples."""

    def step(delays, x):
        y = pnp.clip((B0 * x + delays[0]) >> 12, -32768, 32767)
        return (B1 * x - A1 * y + delays[1], B2 * x - A2 * y), y

    _, filtered = plait.scan(step, (pnp.int32(0), pnp.int32(0)), samples.astype(pnp.int32))
    return filtered.astype(pnp.int16)


def crc32(message):
    """The CRC of Ethernet and zlib, a byte at a time."""

    def step(remainder, byte):
        remainder = remainder ^ byte.astype(pnp.uint32)
        for _ in range(8):
            remainder = pnp.where(remainder & 1, remainder >> 1 ^ 0xEDB88320, remainder >> 1)
        return remainder, None

    return ~plait.scan(step, pnp.uint32(0xFFFFFFFF), message)[0]


BENCH = """
module bench;
  reg clk = 0, rst = 1, ready = 0;
  reg [{input_bits}-1:0] values[0:{count}];
  integer fed = 0;
  wire taken, valid;
  wire [{output_bits}-1:0] out;
  {name} unit(clk, rst, values[fed], !rst && fed < {count}, taken, out, valid, ready);
  always #1 clk = !clk;
  always @(posedge clk) if (!rst) begin
    ready <= $random;
    if (taken) fed <= fed + 1;
    if (valid && ready) $display("%h", out);
  end
  initial begin
    $readmemh("values.hex", values, 0, {count} - 1);
    #4 rst = 0;
    #(8 * {count}) $finish;
  end
endmodule
"""


def simulate(verilog, name, values, dtype):
    """Feed the values one by one to a module whose output stalls at random."""
    sizes = {"input_bits": 8 * values.itemsize, "output_bits": 8 * np.dtype(dtype).itemsize}
    with tempfile.TemporaryDirectory() as folder:
        words = values.view(f"u{values.itemsize}")
        Path(folder, "values.hex").write_text("\n".join(f"{word:x}" for word in words))
        Path(folder, "all.v").write_text(
            verilog + BENCH.format(name=name, count=len(values), **sizes)
        )
        subprocess.run(["iverilog", "-g2005", "-o", "sim", "all.v"], cwd=folder, check=True)
        lines = subprocess.check_output(["vvp", "-n", "sim"], cwd=folder, text=True).split()
    return np.array([int(line, 16) for line in lines]).astype(dtype)


def main(folder=None):
    rng = np.random.default_rng(0)
    samples = rng.integers(-30000, 30000, 200, dtype=np.int16)
    message = rng.integers(0, 256, 200, dtype=np.uint8)
    checksums = np.array([zlib.crc32(message[: end + 1]) for end in range(200)], np.uint32)
    assert plait.jit(crc32)(message) == checksums[-1]
    filtered = np.asarray(plait.jit(low_pass)(samples))
    for function, values, wanted in ((low_pass, samples, filtered), (crc32, message, checksums)):
        name = function.__name__
        verilog = plait.verilog(plait.jit(function).lower(values), stream=True)
        if folder:
            Path(folder, f"{name}.v").write_text(verilog)
        np.testing.assert_array_equal(simulate(verilog, name, values, wanted.dtype), wanted)
        print(f"{name}: the Verilog matches on {len(values)} values")


if __name__ == "__main__":
    main(*sys.argv[1:])
