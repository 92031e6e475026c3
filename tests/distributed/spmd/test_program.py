"""Whole programs with random shardings: through propagation, the partitioner and the runtime."""

import random
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.agreement import assert_agree
from support.jax_programs import exported
from support.random_programs import random_program
from support.sharded import (
    MESH_SHAPES,
    mesh_of,
    module_of,
    random_sharding,
    randomly_sharded,
    run_partitioned,
)

import plait
from plait.dialects import sdy
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.distributed.spmd.program import partition_propagated
from plait.interp import interpret
from plait.ir import TensorType
from plait.ir.types import F32


def with_sharded_arguments(module, seed):
    rng, main = random.Random(seed), module.entry()
    mesh = mesh_of(*rng.choice(MESH_SHAPES))
    shardings = [random_sharding(rng, mesh, type.rank) for type in main.type.arguments]
    attributes = {i: {sdy.SHARDING: sharding} for i, sharding in enumerate(shardings)}
    functions = {**module.functions, main.name: replace(main, argument_attributes=attributes)}
    return replace(module, functions=functions)


@given(st.integers(0, 2**32))
def test_random_programs_whose_shardings_disagree(seed):
    module, inputs = random_program(seed, length=6, empty=seed % 4 == 0)
    sharded = randomly_sharded(random.Random(seed), module.entry().body)
    assert_agree(run_partitioned(sharded, inputs), interpret(module, module.entry(), inputs))


@given(st.integers(0, 2**32))
def test_random_programs_whose_shardings_are_inferred(seed):
    module, inputs = random_program(seed, length=6, empty=seed % 4 == 0)
    run = plait.compile(with_sharded_arguments(module, seed), "interpreter")
    assert_agree(run(*inputs), interpret(module, module.entry(), inputs))


@pytest.mark.parametrize("name", ["scatter", "factorisations"])
def test_programs_from_jax(name, seed=0):
    text, inputs, _ = exported(name)
    module = plait.parse(text)
    run = plait.compile(with_sharded_arguments(module, seed), "interpreter")
    assert_agree(run(*inputs), interpret(module, module.entry(), inputs))


def layers(data, model):
    builder, mesh = TensorBuilder(), mesh_of(data, model)

    def body(x, *weights):
        for w in weights:
            x = builder.reverse(builder.dot(x, w, ([1], [0])), [0])
        return [x]

    region = builder.region([TensorType((8192, 8192), F32)] * 9, body)
    return module_of(region, [sdy.Sharding.of(mesh, [(axis,) for axis in mesh.axes])] * 9)


def python_calls(function, *arguments):
    calls = []
    sys.setprofile(lambda *_: calls.append(None))
    try:
        function(*arguments)
    finally:
        sys.setprofile(None)
    return len(calls)


def test_the_work_of_partitioning_does_not_grow_with_the_devices():
    few, many = (python_calls(partition_propagated, layers(*m)) for m in [(2, 4), (512, 8)])
    assert many < 1.5 * few


def stacked(rows):
    builder, mesh = TensorBuilder(), mesh_of(2, 2)
    x, y = [(axis,) for axis in mesh.axes]

    split = sdy.Sharding.of(mesh, [x, y])
    attributes = {"dimension": 0, sdy.SHARDING: sdy.PerValue([split])}
    types = [TensorType((1, 4), F32)] * rows
    region = builder.region(types, lambda *xs: builder.create(hlo.CONCATENATE, xs, attributes))
    return module_of(region, [sdy.Sharding.of(mesh, [(), y])] * rows, [split])


def test_stacking_many_rows_takes_linear_work():
    few, many = (python_calls(partition_propagated, stacked(rows)) for rows in (25, 101))
    assert many < 4 * few
    assert len(partition_propagated(stacked(101)).module.entry().body.ops) < 20
    rows = np.arange(404, dtype=np.float32).reshape(101, 1, 4)
    np.testing.assert_array_equal(run_partitioned(stacked(101), rows)[0], rows[:, 0])


def test_an_absurd_mesh_is_refused():
    with pytest.raises(plait.PlaitError, match="at most 1,048,576 devices"):
        plait.partition(layers(2**20, 2**20))


def test_tuples_inside_a_sharded_program():
    module = plait.parse("""
    sdy.mesh @mesh = <["x"=2]>
    func.func @main(%x: tensor<4xf64> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}) -> tensor<4xf64> {
      %pair = stablehlo.tuple %x, %x : tuple<tensor<4xf64>, tensor<4xf64>>
      %y = stablehlo.get_tuple_element %pair[1] : (tuple<tensor<4xf64>, tensor<4xf64>>) -> tensor<4xf64>
      return %y : tensor<4xf64>
    }""")  # noqa: E501
    np.testing.assert_array_equal(plait.compile(module)(np.arange(4.0))[0], np.arange(4.0))


@pytest.mark.parametrize("backend", ["interpreter", "cpu"])
def test_tuples_and_tokens_may_be_passed_beside_split_arguments(backend):
    module = plait.parse("""
    sdy.mesh @mesh = <["x"=2]>
    func.func @main(%pair: tuple<tensor<4xf64>, !stablehlo.token>,
                    %x: tensor<4xf64> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>})
        -> (tuple<tensor<4xf64>>, tensor<4xf64>) {
      %y = stablehlo.get_tuple_element %pair[0]
        : (tuple<tensor<4xf64>, !stablehlo.token>) -> tensor<4xf64>
      %sum = stablehlo.add %x, %y : tensor<4xf64>
      %one = stablehlo.tuple %sum : tuple<tensor<4xf64>>
      return %one, %x : tuple<tensor<4xf64>>, tensor<4xf64>
    }""")
    x = np.arange(4.0)
    (total,), same = plait.compile(module, backend)((10 * x, None), x)
    np.testing.assert_array_equal([total, same], [11 * x, x])
