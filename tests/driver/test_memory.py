import runpy
from pathlib import Path

import jax
import numpy as np
import pytest

import plait
import plait.numpy as xp
from plait.backend.control.buffer_plan import plan_buffers
from plait.backend.cpu.assembly import assemble
from plait.driver.cpu import plan_kernels
from plait.driver.memory import compiled_peak, working_bytes

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def test_working_bytes_are_those_that_a_program_allocates():
    def network(x, w):
        return xp.sort(xp.tanh(x @ w) @ w + np.arange(64.0)) @ w, x

    module, plan = plan_kernels(plait.jit(network).lower(np.ones((32, 64)), np.ones((64, 64))))
    temporaries = assemble(module, plan, frozenset(), 1).memory.temporary_bytes
    assert working_bytes(plan) - 2 * 32 * 64 * 8 == temporaries > 0


@pytest.mark.parametrize("level", ["", "avx2"], ids=["host", "avx2"])
def test_a_training_step_recomputes_what_would_be_large_to_keep(level, use_processor, use_costs):
    use_processor(level)
    use_costs(l2_bytes=1 << 20)  # A larger cache keeps more.
    function, arguments = runpy.run_path(str(BENCHMARKS / "programs.py"))["transformer_train"]()
    module = plait.parse(jax.jit(function).lower(*arguments).as_text())
    needed = plan_buffers(plan_kernels(module)[1]).temporary_bytes
    assert needed <= 54.4e6  # What XLA needs, in JAX 0.10.2.


def test_weights_that_a_loop_only_reads_count_once():
    module = plait.parse("""
    sdy.mesh @m = <["x"=2]>
    func.func @main(%w: tensor<4096xf32> {sdy.sharding = #sdy.sharding<@m, [{"x"}]>},
                    %start: tensor<f32>) -> tensor<f32> {
      %end:2 = stablehlo.while(%v = %w, %s = %start) : tensor<4096xf32>, tensor<f32>
      cond {
        %more = stablehlo.compare LT, %s, %start : (tensor<f32>, tensor<f32>) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      } do {
        %sum = stablehlo.reduce(%v init: %s) applies stablehlo.add across dimensions = [0]
          : (tensor<4096xf32>, tensor<f32>) -> tensor<f32>
        stablehlo.return %v, %sum : tensor<4096xf32>, tensor<f32>
      }
      return %end#1 : tensor<f32>
    }""")
    tile = 2048 * 4
    assert tile < compiled_peak(module) < 1.1 * tile


def test_an_argument_that_is_returned_is_copied():
    mesh = plait.Mesh({"x": 2})
    module = plait.jit(lambda x: plait.shard(x, mesh, "x")).lower(np.ones(8))
    assert compiled_peak(module) == 2 * 4 * 8
