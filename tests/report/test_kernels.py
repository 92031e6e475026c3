import tracemalloc

import numpy as np
import pytest
from support.explained import layer, ones, pipeline_step

import plait
import plait.numpy as xp
from plait.driver.devices import compile_for_devices
from plait.driver.sharded import partition_with_report
from plait.runtime import buffers, collectives
from plait.runtime.devices import Devices


def kernels(function, *arguments, **options):
    return plait.explain(function, *arguments, **options).data["kernels"]


def test_a_chain_is_one_kernel_that_moves_each_byte_once():
    (kernel,) = kernels(lambda x, y: xp.tanh(x * y) + x, *ones((1000,), (1000,)))
    assert [op["op"] for op in kernel["ops"]] == ["multiply", "tanh", "add"]
    assert (kernel["bytes"], kernel["flops"], kernel["runs"]) == (3 * 4000, 3 * 1000, 1)


def test_a_product_has_its_flops_and_says_why_its_factor_is_stored():
    first, product = kernels(lambda x, y: xp.exp(x) @ y, *ones((64, 128), (128, 256)))
    assert first["reasons"] == ["a matrix product reads it many times"]
    assert product["flops"] == 2 * 64 * 128 * 256
    assert product["bytes"] == 4 * (64 * 128 + 128 * 256 + 64 * 256)


def test_only_the_elements_that_are_touched_count():
    (kernel,) = kernels(lambda x: -x[3], *ones((100, 50)))
    assert kernel["bytes"] == 2 * 4 * 50


def test_times_cover_kernels_in_loops_and_library_calls():
    def function(x):
        return xp.sort(plait.fori_loop(0, 7, lambda _, x: xp.tanh(x @ x), x))

    found = kernels(function, *ones((32, 32)), time=True)
    assert [k["runs"] for k in found if "tanh" in str(k["ops"])] == [7]
    assert [k["ops"][0]["op"] for k in found if k["is_library"]] == ["sort"]
    total = sum(k["time"]["seconds"] * k["runs"] for k in found)
    for kernel in found:
        time = kernel["time"]
        assert time["share"] == pytest.approx(time["seconds"] * kernel["runs"] / total)
        assert time["limit_seconds"] > 0


def test_timing_makes_no_custom_call():
    calls = []
    plait.register_custom_call("explained", calls.append)
    module = plait.parse("""func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      %y = stablehlo.custom_call @explained(%x) : (tensor<4xf32>) -> tensor<4xf32>
      return %y : tensor<4xf32>
    }""")
    assert [kernel["time"] for kernel in kernels(module, time=True)] == [None]
    assert calls == []


@pytest.fixture
def allocated(monkeypatch):
    """The most memory that a call takes, beside its arguments, with no buffer recycled."""
    monkeypatch.setattr(buffers, "_pool", buffers._Pool(0))

    def measure(run):
        run()
        tracemalloc.start()
        try:
            run()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    return measure


def predicted(module):
    (memory,) = plait.explain(module).data["memory"]
    return memory["peak_bytes"] - memory["argument_bytes"]


def test_predicted_memory_is_that_of_a_real_run(allocated):
    def network(x, w):
        for _ in range(3):
            x = xp.tanh(x @ w) + x
        return x, xp.sum(x, axis=0)

    arguments = ones((1024, 256), (256, 256))
    module = plait.jit(network).lower(*arguments)
    compiled = plait.compile(module, "cpu")
    assert allocated(lambda: compiled(*arguments)) == pytest.approx(predicted(module), rel=0.05)


class FirstDevice(Devices):
    """Runs device 0 alone, as if each other device had the same tiles."""

    def __init__(self, count, ranks):
        super().__init__(count)
        self.local, self.ranks = range(1), ranks

    def share(self, group, shards):
        return [shards[0]] * len(group)

    def swap(self, group, parts):
        return parts


def test_predicted_memory_is_that_of_one_device_in_a_real_run(allocated, monkeypatch):
    def layers(x, up, down):
        return layer(layer(x, up, down), up, down)

    module = plait.jit(layers).lower(*ones((2048, 64), (64, 2048), (2048, 64)))
    parts = partition_with_report(module)
    monkeypatch.setattr(collectives, "MpiDevices", FirstDevice)
    program = compile_for_devices(parts, FirstDevice(parts.devices, (0, 1)), "cpu")
    tiles = [{0: np.ones(t.shape, np.float32)} for t in parts.module.entry().type.arguments]
    (memory,) = plait.explain(module).data["memory"]
    assert memory["argument_bytes"] == sum(tile[0].nbytes for tile in tiles)
    in_collective = 2048 * 64 * 4 // parts.devices  # This device's part of a sum is not counted.
    taken = allocated(lambda: program(tiles))
    assert taken == pytest.approx(predicted(module) + in_collective, rel=0.05)


def test_a_pipelines_predicted_memory_is_that_of_a_real_run(allocated):
    step = pipeline_step(meshes=1)[0]
    params, (x, y) = ones((256, 256)), ones((2048, 256), (2048, 256))
    module = step.lower(params, x, y)
    compiled = plait.compile(module, "cpu")
    taken = allocated(lambda: compiled(*params, x, y))
    assert taken == pytest.approx(predicted(module), rel=0.05)
