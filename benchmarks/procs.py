"""Simulates the example procs with plait, Verilator and iverilog: nanoseconds per input value.

    python benchmarks/procs.py [--values N] [FILE.ir ...]

Each design has one input and one output channel. The other two simulate plait's optimised Verilog,
with an input always offered and the output always taken, and all three must give the same values.
Compiling is not timed, and each time is the best of five on one core.

`plait.simulate` goes from a list of strings to a list of strings. So does Verilator's bench, in C++
and without checking them; it is also timed from integers to integers. iverilog gets a hundredth of
the values, in a file.
"""

import argparse
import random
import statistics
import subprocess
import tempfile
import timeit
from pathlib import Path

import plait
from plait.dialects.bits.layout import bit_count, leaf_types
from plait.dialects.bits.networks import elaborate
from plait.text.xls import parse_value, value_text

DESIGNS = Path(__file__).parents[1] / "examples" / "hardware" / "procs"
REPEATS = 5
VERILATOR = (
    "verilator --cc --exe --build -j 2 -O3 --x-assign fast --x-initial fast --noassert -Wno-fatal "
    "-MAKEFLAGS OPT_FAST=-O3 -CFLAGS -march=native -CFLAGS -std=c++17 unit.v bench.cpp"
)
CPP_BENCH = """
#include <algorithm>
#include <charconv>
#include <chrono>
#include <iostream>
#include "Vunit.h"
using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

int main(int, char** arguments) {
  const size_t wanted = std::stoul(arguments[1]);
  std::vector<std::string> texts, results;
  for (std::string line; getline(std::cin, line);) texts.push_back(line);
  double whole = 1e9, core = 1e9;
  Vunit unit;
  for (int repeat = 0; repeat < REPEATS; ++repeat) {
    results = {};
    const auto start = Clock::now();
    std::vector<uint64_t> in(texts.size() + 1), out(wanted + 1);
    for (size_t i = 0; i < texts.size(); ++i) {
      const char *at = texts[i].data(), *end = at + texts[i].size();
      for (int width : {WIDTHS}) {
        uint64_t field;
        at = std::from_chars(std::find(at, end, 'x') + 1, end, field, 16).ptr;
        in[i] = in[i] << width | field;
      }
    }
    const auto parsed = Clock::now();
    unit.rst = 1, unit.clk = 0, unit.eval(), unit.clk = 1, unit.eval();
    unit.rst = 0, unit.SINK_rdy = 1;
    for (size_t given = 0, taken = 0; taken < wanted;) {
      unit.clk = 0, unit.SOURCE = in[given], unit.SOURCE_vld = given < texts.size(), unit.eval();
      given += unit.SOURCE_vld && unit.SOURCE_rdy;
      out[taken] = unit.SINK, taken += unit.SINK_vld;
      unit.clk = 1, unit.eval();
    }
    core = std::min(core, Seconds(Clock::now() - parsed).count());
    results.reserve(wanted);
    for (size_t i = 0; i < wanted; ++i) {
      char text[32] = "PREFIX";
      char* digits = text + sizeof "PREFIX" - 1;
      results.emplace_back(text, std::to_chars(digits, digits + 16, out[i], 16).ptr);
    }
    whole = std::min(whole, Seconds(Clock::now() - start).count());
  }
  std::cout << whole << " " << core << "\\n";
  for (const auto& result : results) std::cout << result << "\\n";
}
"""
VERILOG_BENCH = """
module bench;
  reg clk = 0, rst = 1;
  reg [{source_top}:0] values[0:{count} - 1];
  integer given = 0, taken = 0;
  wire [{sink_top}:0] out;
  wire ready, valid;
  wire offered = !rst && given < {count};
  unit unit(.clk(clk), .rst(rst), .{source}(values[given % {count}]), .{source}_vld(offered),
            .{source}_rdy(ready), .{sink}(out), .{sink}_vld(valid), .{sink}_rdy(1'b1));
  initial begin $readmemh("values.txt", values); #4 rst = 0; end
  always #1 clk = !clk;
  always @(posedge clk) if (!rst) begin
    if (offered && ready) given <= given + 1;
    if (valid) begin $display("%h", out); taken <= taken + 1; end
    if (valid && taken == {wanted} - 1) $finish(0);
  end
endmodule
"""


def best_time(run):
    """As in the C++ bench, a result is freed before the next run, and that is not timed."""
    kept = []
    return min(timeit.repeat(lambda: kept.append(run()), kept.clear, number=1, repeat=REPEATS))


def output_of(command, folder, text=""):
    done = subprocess.run(command.split(), cwd=folder, input=text, text=True, capture_output=True)
    if done.returncode:
        raise SystemExit(f"{command} failed:\n{done.stderr}")
    return done.stdout.split()


class Design:
    def __init__(self, path, folder):
        self.module, self.folder = plait.load(path), folder
        channels = elaborate(self.module).channels
        (self.source,) = [channel for channel in channels if channel.is_input]
        (self.sink,) = [channel for channel in channels if channel.is_output]

    def build(self):
        optimised = plait.transform(self.module, "optimize")
        (self.folder / "unit.v").write_text(plait.verilog(optimised, stages=1, name="unit"))
        widths = ", ".join(str(leaf.width) for leaf in leaf_types(self.source.type))
        bench = CPP_BENCH.replace("REPEATS", str(REPEATS)).replace("WIDTHS", widths)
        bench = bench.replace("PREFIX", f"{self.sink.type}:0x")
        for mark, channel in (("SOURCE", self.source), ("SINK", self.sink)):
            bench = bench.replace(mark, channel.name.replace("__", "___05F"))  # Verilator's name.
        (self.folder / "bench.cpp").write_text(bench)
        output_of(VERILATOR, self.folder)

    def with_plait(self, values):
        """The seconds, and the outputs that the others must give."""
        inputs = {self.source.name: [value_text(value, self.source.type) for value in values]}

        def run():
            return plait.simulate(self.module, inputs, ticks=100 * len(values))[self.sink.name]

        outputs = [parse_value(text, self.sink.type) for text in run()]
        return best_time(run), outputs

    def with_verilator(self, values, expected):
        """The seconds from text to text, and from integers to integers."""
        text = "\n".join(value_text(value, self.source.type) for value in values)
        whole, core, *outputs = output_of(f"obj_dir/Vunit {len(expected)}", self.folder, text)
        assert [parse_value(output, self.sink.type) for output in outputs] == expected
        return float(whole), float(core)

    def with_iverilog(self, values, expected):
        bench = VERILOG_BENCH.format(
            source=self.source.name,
            sink=self.sink.name,
            source_top=bit_count(self.source.type) - 1,
            sink_top=bit_count(self.sink.type) - 1,
            count=len(values),
            wanted=len(expected),
        )
        (self.folder / "bench.v").write_text(bench)
        (self.folder / "values.txt").write_text("\n".join(f"{value:x}" for value in values))
        output_of("iverilog -s bench -o sim bench.v unit.v", self.folder)
        assert [int(output, 16) for output in output_of("vvp -n sim", self.folder)] == expected
        return best_time(lambda: output_of("vvp -n sim", self.folder))

    def nanoseconds(self, count):
        rng = random.Random(0)
        values = [rng.getrandbits(bit_count(self.source.type)) for _ in range(count)]
        seconds, outputs = self.with_plait(values)
        times = [time / count for time in (seconds, *self.with_verilator(values, outputs))]
        few = values[: count // 100]
        times.append(self.with_iverilog(few, self.with_plait(few)[1]) / len(few))
        return [time * 1e9 for time in times]


def print_row(*cells):
    print("|", " | ".join(c if isinstance(c, str) else f"{c:,.0f}" for c in cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--values", type=int, default=200_000)
    parser.add_argument("files", nargs="*", type=Path, default=sorted(DESIGNS.glob("*.ir")))
    options, table = parser.parse_args(), []
    print_row("design", "plait", "Verilator", "Verilator, without text", "iverilog")
    print_row(*["---"] * 5)
    for path in options.files:
        with tempfile.TemporaryDirectory() as folder:
            design = Design(path, Path(folder))
            design.build()
            table.append(design.nanoseconds(options.values))
        print_row(f"`{path.stem}`", *table[-1])
    print_row("geometric mean", *map(statistics.geometric_mean, zip(*table, strict=True)))


if __name__ == "__main__":
    main()
