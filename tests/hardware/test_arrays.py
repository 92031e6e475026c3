"""Circuits made from array programs, judged by JAX running the same programs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support.circuits import flattened

import plait
from plait.hardware.arrays import circuit_of
from plait.ir import verify

WEIGHTS = np.arange(-6, 6, dtype=np.int8).reshape(3, 4) * 19
TABLE = np.arange(20, dtype=np.int8) * 11


def convolution(x, y):
    images, kernel = x.reshape(1, 2, 2, 3), y.reshape(-1)[:8].reshape(2, 1, 2, 2)
    padding = [(1, 0), (0, 2)]
    return lax.conv_general_dilated(images, kernel, (1, 2), padding, (2, 1), feature_group_count=2)


PROGRAMS = {
    "arithmetic": lambda x, y: (x * y - x, lax.div(x, y), lax.rem(x, y), abs(x), jnp.sign(y)),
    "unsigned": lambda x, y: (lax.div(x.view("uint8"), y.view("uint8")), x.view("uint8") > 9),
    "bits": lambda x, y: (x << y, x >> y, lax.population_count(x), lax.clz(x), ~x & y ^ x),
    "choices": lambda x, y: (jnp.where(x < y, x, -y), lax.clamp(x, y, x.T.reshape(3, 4))),
    "booleans": lambda x, y: ((x > 0).any(0), (y > 0).all(), x.astype(bool).sum(dtype="int8")),
    "views": lambda x, y: jnp.pad(jnp.concatenate([x.T[::-1], y.reshape(4, 3)])[1::2], 1),
    "reductions": lambda x, y: (x.sum(0, dtype="int16"), y.max(), x.argmin(1), jnp.cumsum(y[0])),
    "product": lambda x, y: lax.dot(x, WEIGHTS.T, preferred_element_type="int32"),
    "batched product": lambda x, y: jnp.einsum("ij,ij->i", x, y),
    "convolution": convolution,
    "pooling": lambda x, y: lax.reduce_window(x, np.int8(-128), lax.max, (2, 2), (1, 2), "SAME"),
    "table": lambda x, y: jnp.asarray(TABLE).at[x].get(mode="clip"),
    "gather": lambda x, y: jnp.take_along_axis(x, (y & 3).astype("int32"), 1),
    "dynamic slice": lambda x, y: lax.dynamic_slice(x, (y[0, 0], y[0, 1]), (2, 2)),
    "dynamic update": lambda x, y: lax.dynamic_update_slice(x, y[:2, :2], (y[2, 0], y[2, 1])),
    "scatter": lambda x, y: x.at[y[0] >> 1].add(y[1]),
    "sort": lambda x, y: lax.sort((x & 3, y), dimension=1, num_keys=1),
    "loop": lambda x, y: lax.scan(lambda total, row: (total * 3 + row, total), y[0], x),
    "branches": lambda x, y: lax.cond(x[0, 0] > 0, lambda: x, lambda: x + y),
    "switch": lambda x, y: lax.switch(y[0, 0], [lambda: x[0], lambda: x[1], lambda: -x[2]]),
}


def module_of(function, *arguments):
    return plait.parse(jax.jit(function, keep_unused=True).lower(*arguments).as_text())


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_circuit_computes_what_jax_does(name):
    rng, function = np.random.default_rng(0), jax.jit(PROGRAMS[name])
    x, y = (rng.integers(-128, 128, (2, 12, 3, 4)) >> rng.choice([0, 5, 6], (2, 12, 3, 4))).astype(
        "int8"
    )
    circuit = circuit_of(module_of(function, x[0], y[0]))
    verify(circuit)
    got = flattened(plait.compile(circuit, "interpreter")(x.view("uint8"), y.view("uint8")))
    wanted = [
        np.array(rows) for rows in zip(*map(jax.tree.leaves, map(function, x, y)), strict=True)
    ]
    for ours, theirs in zip(got, wanted, strict=True):
        np.testing.assert_array_equal(ours.view(theirs.dtype), theirs)


def test_an_integer_power():
    module = plait.parse("""func.func @main(%x: tensor<64xi8>, %y: tensor<64xi8>) -> tensor<64xi8> {
      %0 = stablehlo.power %x, %y : tensor<64xi8>
      return %0 : tensor<64xi8>
    }""")
    x, y = np.mgrid[-4:4, -3:5].astype("int8").reshape(2, 64)
    (got,) = plait.compile(circuit_of(module), "interpreter")(
        *[a.view("uint8")[None] for a in (x, y)]
    )
    np.testing.assert_array_equal(got[0].view("int8"), *plait.compile(module, "interpreter")(x, y))


def test_a_scatter_whose_body_is_wider_than_its_operands():
    module = plait.parse("""
    func.func @main(%x: tensor<2xi8>, %i: tensor<1xi8>, %u: tensor<i8>) -> tensor<2xi16> {
      %0 = "stablehlo.scatter"(%x, %i, %u) ({
      ^bb0(%old: tensor<i16>, %new: tensor<i16>):
        %sum = stablehlo.add %old, %new : tensor<i16>
        stablehlo.return %sum : tensor<i16>
      }) {scatter_dimension_numbers = #stablehlo.scatter<
        inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 0>
      } : (tensor<2xi8>, tensor<1xi8>, tensor<i8>) -> tensor<2xi16>
      return %0 : tensor<2xi16>
    }""")
    result = plait.evaluate(circuit_of(module), ["[-1, 100]", "[1]", "100"], backend="interpreter")
    assert result == "[bits[16]:0xffff, bits[16]:0xc8]"


def test_a_traced_function_keeps_its_names():
    def blend(left, right):
        return left ^ right

    text = plait.verilog(plait.jit(blend).lower(*np.zeros((2, 3), np.uint8)))
    assert text.startswith("module blend(\n  input wire [23:0] left,\n  input wire [23:0] right,")


@pytest.mark.parametrize(
    ("function", "shape", "message"),
    [
        (lambda x: jnp.sqrt(x).astype("int8"), (2,), "stablehlo.sqrt has a tensor<2xf32>"),
        (lambda x: x @ x, (128, 128), "stablehlo.dot_general takes the design past"),
        (lambda x: x + x, (1000, 1000), "stablehlo.add has a .* past hardware's limit"),
        (
            lambda x: lax.while_loop(lambda v: v < 9, lambda v: v + 2, x),
            (),
            "while has a trip count",
        ),
    ],
)
def test_a_refusal_names_the_op(function, shape, message):
    with pytest.raises(plait.PlaitError, match=message):
        plait.verilog(module_of(function, np.zeros(shape, np.int8)))
