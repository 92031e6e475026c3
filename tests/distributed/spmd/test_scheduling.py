import numpy as np

import plait
import plait.numpy as xp
from plait.backend.kernel.plan import Launch, Library, reads
from plait.dialects.stablehlo.device_groups import communicates
from plait.driver.cpu import plan_kernels
from plait.driver.devices import device_module
from plait.driver.sharded import partition_with_report

MESH = plait.Mesh({"x": 2})


def waiting_sizes(function, *inputs):
    """Of the values that kernels make before the first collective, and that are read after it."""
    expected = function(*map(xp.asarray, inputs))
    np.testing.assert_allclose(plait.jit(function)(*inputs), expected, rtol=1e-6)
    parts = partition_with_report(plait.jit(function).lower(*inputs))
    steps = plan_kernels(device_module(parts))[1].steps
    first = next(
        n for n, step in enumerate(steps) if isinstance(step, Library) and communicates(step.op)
    )
    made = {x for step in steps[:first] if isinstance(step, Launch) for x in step.makes}
    return sorted(x.tensor.size for x in made & {x for s in steps[first + 1 :] for x in reads(s)})


def test_weights_are_widened_after_the_collective_if_they_are_used_after_it():
    def layer(x, w):
        wide = xp.astype(plait.shard(w, MESH), np.float64)
        return xp.sum(plait.shard(x, MESH, "x"), axis=0) @ wide

    assert waiting_sizes(layer, np.ones((4, 8)), np.ones((8, 8), np.float32)) == []


def test_a_reduction_does_not_wait_with_its_large_operand():
    def scaled(x):
        h = xp.sort(plait.shard(x, MESH, "x"), axis=1)
        return xp.max(h, axis=1)[:, None] * xp.sum(h, axis=0)

    assert waiting_sizes(scaled, np.ones((4, 8))) == [2]


def test_a_loop_with_collectives_keeps_its_count_of_trips():
    def step(i, x):
        return x * xp.sum(x + (i + 1)) + (i + 1)

    def function(x):
        return plait.fori_loop(0, 7, step, plait.shard(x, MESH, "x"))

    report = plait.explain(function, np.ones(8)).data
    assert {kernel["runs"] for kernel in report["kernels"] if "multiply" in str(kernel)} == {7}
