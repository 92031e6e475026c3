"""The cost model steers the code, and neither the host nor the prices reach what they must not."""

from dataclasses import fields

import numpy as np
import pytest
from support.kernels import lowered

import plait
from plait.backend.codegen.target import host_target
from plait.backend.costs import AVX2, AVX512, NEON, CpuCostModel
from plait.backend.cpu import generate
from plait.backend.kernel.plan import launches_in
from plait.backend.kernel.printer import plan_text
from plait.dialects import stablehlo as hlo
from plait.driver import cpu, cuda
from plait.ir.types import F32, F64, U8

PRICES = [field.name for field in fields(CpuCostModel) if field.type == "float"]


def test_lanes_follow_the_type_and_the_target():
    assert [costs.lanes(F32) for costs in (NEON, AVX2, AVX512)] == [4, 8, 16]
    assert [AVX2.lanes(element) for element in (U8, F64)] == [32, 4]
    assert AVX2.op(hlo.ADD, F64, 8) == 2 * AVX2.op(hlo.ADD, F32, 8) == 2 * AVX2.op(hlo.ADD, U8, 8)


def sums(m, x, y):
    e = m.exp(x - m.max(x, axis=1, keepdims=True))
    weights = e / m.sum(e, axis=1, keepdims=True)
    distances = m.sum(m.abs(x[:, None, :21] - y[None, :, :21]), axis=2)
    columns, rows = m.sum(m.tanh(x.T) * y[0, :, None], axis=1), m.sum(x[:, :3] * e[:, :3], axis=1)
    return weights, m.sum(weights * x), distances, columns, rows, m.cumsum(e, axis=0)


def test_prices_change_the_code_of_sums_but_not_their_bits(use_costs):
    rng, usual = np.random.default_rng(0), host_target().costs
    arrays = [rng.normal(size=shape).astype(np.float32) for shape in [(300, 150), (40, 150)]]
    module, codes, results = lowered(sums, *arrays), set(), set()
    for _ in range(5):
        launches = launches_in(cpu.plan_kernels(module)[1])
        codes.add(tuple(generate(x.kernel, host_target(), 2, False).text for x in launches))
        results.add(tuple(x.tobytes() for x in plait.compile(module, "cpu")(*arrays)))
        use_costs(**{name: getattr(usual, name) * 30 ** rng.uniform(-1, 1) for name in PRICES})
    assert len(codes) > 2 and len(results) == 1


@pytest.mark.parametrize(("driver", "count"), [(cpu, 2), (cuda, 1)], ids=["cpu", "cuda"])
def test_only_a_cpus_plan_depends_on_the_hosts_cache(driver, count, use_costs):
    def function(m, x):
        e = m.exp(x)
        return e / m.sum(e)

    module, plans = lowered(function, np.ones(1 << 20, np.float32)), set()
    for nbytes in 1 << 10, 1 << 30:
        use_costs(l2_bytes=nbytes)
        plans.add(plan_text(driver.plan_kernels(module)[1]))
    assert len(plans) == count
