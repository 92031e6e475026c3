import math
import random
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.random_programs import random_program
from support.sharded import collectives_in, mesh_of, randomly_sharded

import plait
import plait.numpy as xp
from plait.dialects import sdy
from plait.distributed.autoshard.choice import choose_shardings
from plait.distributed.spmd.memory import unfused_peak
from plait.distributed.spmd.program import all_shardings
from plait.driver.memory import compiled_peak
from plait.ir import verify
from plait.ir.types import BOOL, F64, I32

MESH = plait.Mesh({"data": 2, "model": 4})


def arrays(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape) / 8 for shape in shapes]


def chosen(function, inputs, options="mesh=data:2,model:4"):
    """The module with shardings, which must read back and give the function's results."""
    module = plait.transform(plait.jit(function).lower(*inputs), f"auto-shard{{{options}}}")
    results = plait.compile(plait.parse(str(module)), "interpreter")(*inputs)
    expected = function(*map(xp.asarray, inputs))
    for got, want in zip(results, expected if results[1:] else [expected], strict=True):
        np.testing.assert_allclose(np.asarray(got), np.asarray(want), rtol=1e-9, atol=1e-12)
    return module


def local_shapes(module):
    return [type.shape for type in plait.partition(module).entry().type.arguments]


def peak(module):
    (memory,) = plait.explain(module).data["memory"]
    return memory["peak_bytes"]


def layer(x, up, down):
    return xp.tanh(x @ up) @ down


TALL = arrays((256, 16), (16, 32), (32, 16))
WIDE = arrays((64, 32), (32, 512), (512, 32))


def test_with_memory_to_spare_it_splits_the_batch_and_sends_nothing():
    module = chosen(layer, WIDE)
    assert local_shapes(module) == [(8, 32), (32, 512), (512, 32)]
    assert collectives_in(plait.partition(module)) == {}


def test_a_limit_makes_it_split_the_weights():
    module = chosen(layer, WIDE, "mesh=data:8 memory=128KiB")
    assert local_shapes(module)[1:] == [(32, 64), (64, 32)]
    assert peak(module) <= 128 * 1024


def test_the_limit_binds_the_compiled_program_where_that_needs_more_than_its_values():
    def late_result(x):
        return x + xp.sum(xp.sort(xp.sort(x, axis=0), axis=1))

    module = chosen(late_result, TALL[:1], "mesh=a:1")
    values, needed = unfused_peak(plait.partition(module)), peak(module)
    assert values < needed
    with pytest.raises(plait.PlaitError, match=f"{needed:,} bytes"):
        chosen(late_result, TALL[:1], f"mesh=a:1 memory={values}")


def test_the_memory_that_the_error_asks_for_is_enough():
    with pytest.raises(plait.PlaitError, match="no plan fits in 1KiB per device") as caught:
        chosen(layer, WIDE, "mesh=data:2,model:4 memory=1KiB")
    rounded, exact = re.search(r"needs (\S+) \(([\d,]+) bytes", str(caught.value)).groups()
    needed = int(exact.replace(",", ""))
    assert needed < peak(chosen(layer, WIDE)) / 2
    assert peak(chosen(layer, WIDE, f"mesh=data:2,model:4 memory={needed}")) <= needed
    chosen(layer, WIDE, f"mesh=data:2,model:4 memory={rounded}")


def test_the_users_shardings_stay_and_give_the_mesh():
    def annotated(x, up, down):
        return layer(x, plait.shard(up, MESH, "model", None), down)

    module = chosen(annotated, TALL, "")
    constraints = [op["sharding"] for op in module.walk() if op.kind is sdy.SHARDING_CONSTRAINT]
    assert '<@mesh, [{"model"}, {}]>' in map(str, constraints)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ('[{"b"}, {}]', (16, 64)),
        ('[{"b", ?}, {}]', (8, 64)),
        ('[{?}, {"a"}]', (16, 32)),
        ('[{?}, {}], replicated={"b"}', (32, 64)),
        ('[{"b":(1)2}, {?}]', (32, 16)),
    ],
)
def test_only_open_dimensions_and_free_axes_are_used(written, expected):
    type = "tensor<64x64xf32>"
    module = plait.parse(f"""
        sdy.mesh @m = <["a"=2, "b"=4]>
        func.func @main(%x: {type} {{sdy.sharding = #sdy.sharding<@m, {written}>}}) -> {type} {{
          %y = stablehlo.tanh %x : {type}
          return %y : {type}
        }}""")
    assert local_shapes(plait.transform(module, "auto-shard")) == [expected]


def test_new_weights_come_out_as_the_old_went_in():
    def step(w, x):
        return w - 0.1 * plait.grad(lambda w: xp.sum(xp.tanh(xp.tanh(x @ w) @ w)))(w)

    entry = chosen(step, arrays((16, 16), (512, 16)), "mesh=data:8").entry()
    assert sdy.function_result_sharding(entry, 0) == sdy.argument_sharding(entry, 0)
    assert str(sdy.argument_sharding(entry, 1)) == '<@mesh, [{"data"}, {}]>'


def test_weights_are_gathered_before_a_loop_unless_memory_is_short():
    def stack(x, weights):
        return plait.scan(lambda h, w: (xp.tanh(h @ w), None), x, weights)[0]

    inputs = arrays((64, 32), (12, 32, 32))
    assert collectives_in(plait.partition(chosen(stack, inputs))) == {}
    tight = chosen(stack, inputs, "mesh=data:2,model:4 memory=64KiB")
    assert peak(tight) <= 64 * 1024 < inputs[1].nbytes


def test_it_plans_through_branches():
    def either(x, up, down, sign):
        return plait.cond(sign > 0, lambda: layer(x, up, down), lambda: x * 2)

    assert local_shapes(chosen(either, [*TALL, np.array(1.0)]))[0] == (32, 16)


def test_three_axes_are_all_used():
    assert local_shapes(chosen(layer, TALL, "mesh=a:2,b:2,c:4"))[0] == (16, 16)


def test_one_device_and_scalars_need_no_choice():
    assert local_shapes(chosen(layer, TALL, "mesh=a:1"))[0] == (256, 16)
    assert local_shapes(chosen(xp.tanh, arrays(()))) == [()]


def test_when_time_runs_out_the_plan_still_fits():
    module = chosen(layer, WIDE, "mesh=data:8 memory=128KiB time-limit=1e-9")
    assert peak(module) <= 128 * 1024


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "has no meshes; name one"),
        ("mesh=data", "cannot read the mesh 'data'"),
        ("mesh=data:2,", "cannot read the mesh"),
        ("mesh=data:-2", "cannot read the mesh"),
        ("mesh=data:0", "it must be at least 1"),
        ("mesh=a:2,a:2", "two axes named"),
        ("mesh=a:99999,b:99999", "at most 1,048,576 devices"),
        ("mesh=a:2 memory=lots", "cannot read 'lots' as an amount of memory"),
        ("mesh=a:2 memory=64M", "one of B, kB"),
        ("mesh=a:2 memory=0", "a positive number"),
        ("mesh=a:2 time-limit=0", "time-limit must be a positive number"),
        ("mesh=a:2 time-limit=nan", "time-limit must be a positive number"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(plait.PlaitError, match=f"auto-shard: .*{message}"):
        chosen(layer, TALL, options)


def test_another_mesh_and_unknown_shapes_are_refused():
    with pytest.raises(plait.PlaitError, match="but the program is sharded over"):
        chosen(lambda x: plait.shard(x, MESH, "data"), TALL[:1], "mesh=data:8")
    text = "func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> { return %x : tensor<?xf32> }"
    with pytest.raises(plait.PlaitError, match="shapes must be known"):
        plait.transform(plait.parse(text), "auto-shard{mesh=a:2}")


def check_random_program(seed):
    module, inputs = random_program(seed, elements=(F64, I32, BOOL), empty=seed % 5 == 0)
    expected = plait.compile(module, "interpreter")(*inputs)
    rng = random.Random(seed)
    mesh = mesh_of(*rng.choice([(2,), (4,), (2, 2), (2, 3), (2, 2, 2)]))
    if seed % 4 == 0:
        module = randomly_sharded(rng, module.entry().body)
        mesh = next(all_shardings(module)).mesh
    sharded = choose_shardings(module, mesh, math.inf, compiled_peak)
    verify(sharded)
    results = plait.compile(plait.parse(str(sharded)), "interpreter")(*inputs)
    for got, want in zip(results, expected, strict=True):
        np.testing.assert_allclose(np.asarray(got), want, rtol=1e-9, atol=1e-9)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 2**32 - 1))
def test_random_programs_keep_their_results(seed):
    check_random_program(seed)
