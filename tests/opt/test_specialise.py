"""Programs that JAX exports with symbolic dimensions give JAX's results for several shapes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax
from jax.sharding import PartitionSpec

import plait
from plait.interp import interpret
from plait.ir import TensorType, verify
from plait.ir.types import F32, I32, element_of
from plait.opt.specialise import specialise
from plait.opt.static_forms import static_form


def pool(x):
    return lax.reduce_window(x, -jnp.inf, lax.max, (x.shape[0] - 1, 2), (1, 1), "VALID")


def convolve(x):
    kernel = jnp.arange(6, dtype=x.dtype).reshape(2, 1, 3)
    return lax.conv_general_dilated(x[:, None, :], kernel, (2,), "SAME")


def loop(x):
    def step(i, total):
        return total + lax.dynamic_slice(x, (i, 0), (1, x.shape[1])) * jnp.arange(x.shape[1])

    return lax.fori_loop(0, x.shape[0], step, jnp.zeros((1, x.shape[1]), x.dtype))


def attention(x):
    mask = jnp.tril(jnp.ones((x.shape[0], x.shape[0]), bool))
    return jax.nn.softmax(jnp.where(mask, x @ x.T, -1e9)) @ x


def random_bits(x):
    return lax.rng_bit_generator(jnp.arange(4, dtype=jnp.uint32), x.shape, algorithm=1)


def gram(x):
    return x @ x.T + jnp.eye(x.shape[0], dtype=x.dtype)


PROGRAMS = {
    "mean": lambda x: x - x.mean(axis=0),
    "reshape": lambda x: jnp.concatenate([x, -x]).reshape(2, -1),
    "slices": lambda x: (x[1:, ::2], x[::-1], x[-1]),
    "slice at a computed place": lambda x: lax.dynamic_slice(
        x, (jnp.argmax(x[:, 0]), 1), (x.shape[0] - 1, 2)
    ),
    "pad": lambda x: lax.pad(x, np.float32(7), [(x.shape[0], 1, 1), (-1, x.shape[1], 0)]),
    "gather": lambda x: x[jnp.argsort(x[:, 0])],
    "scatter": lambda x: x.at[jnp.array([0, 2, 0])].add(1),
    "roll and tile": lambda x: jnp.tile(jnp.roll(x, 1, 0), (2, 1)),
    "cumulative sum": lambda x: jnp.cumsum(x, 0),
    "pool": pool,
    "convolution": convolve,
    "top k": lambda x: lax.top_k(x, x.shape[1] - 1),
    "approximate top k": lambda x: lax.approx_max_k(x, x.shape[1] - 1),
    "loop": loop,
    "scan": lambda x: lax.scan(lambda c, row: (c + row, c * row), x[0], x),
    "branch": lambda x: lax.cond(x[0, 0] > 0, lambda: jnp.ones_like(x), lambda: x * x.shape[0]),
    "one function for two shapes": lambda x: (jnp.sort(x, 0), jnp.sort(x.T, 0)),
    "gradient": jax.grad(lambda x: attention(x).sum()),
    "threefry": lambda x: jax.random.uniform(jax.random.key(0), x.shape),
    "random bits": random_bits,
    "fft": lambda x: jnp.fft.fft(x[:, :3]),
    "cholesky": lambda x: jnp.linalg.cholesky(gram(x)),
    "solve": lambda x: jnp.linalg.solve(gram(x), x),
    "eigenvalues": lambda x: jnp.linalg.eigvalsh(gram(x)),
}


def exported(function, *shapes):
    scope = export.SymbolicScope([f"{name} >= 3" for name in "bn" if name in shapes[0]])
    specs = [
        jax.ShapeDtypeStruct(export.symbolic_shape(shape, scope=scope), np.float32)
        for shape in shapes
    ]
    return plait.parse(export.export(jax.jit(function))(*specs).mlir_module())


def specialised(module, *arrays):
    static = specialise(module, [TensorType(x.shape, element_of(x.dtype)) for x in arrays])
    verify(static)
    return static


@pytest.mark.parametrize("name", PROGRAMS)
def test_exported_programs_give_jax_results(name):
    module = exported(PROGRAMS[name], "b, n")
    x = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
    static = specialised(module, x)
    assert "?" not in str(static.entry().type)
    assert not any(map(static_form, static.walk()))
    results = interpret(static, static.entry(), (x,))
    for got, want in zip(results, jax.tree.leaves(jax.jit(PROGRAMS[name])(x)), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4, strict=True)


def test_a_manual_computation_gets_local_shapes():
    mesh = jax.make_mesh((2,), ("x",), (jax.sharding.AxisType.Auto,))
    rows = PartitionSpec("x")
    doubled = jax.shard_map(
        lambda x: jnp.concatenate([x, x + 1]), mesh=mesh, in_specs=rows, out_specs=rows
    )
    module = exported(doubled, "2*b, 3")
    entry = specialised(module, np.zeros((8, 3), np.float32)).entry()
    assert entry.type.results == (TensorType((16, 3), F32),)
    (manual,) = [op for op in entry.body.ops if op.regions]
    assert manual.regions[0].type.arguments[-1] == TensorType((4, 3), F32)


def test_a_failed_assertion_gives_the_sizes():
    module = exported(jnp.add, "b, 3", "b, 3")
    with pytest.raises(plait.PlaitError, match=r"args\[1\].shape\[0\] \(= 5\).*'b' = 4"):
        specialise(module, [TensorType((4, 3), F32), TensorType((5, 3), F32)])


def test_arguments_must_fit():
    with pytest.raises(plait.PlaitError, match="does not fit @main"):
        specialise(exported(jnp.sin, "b, 3"), [TensorType((4, 2), F32)])


def iota_program(result):
    return plait.parse(f"""func.func @main(%n: tensor<1xi32>) -> {result} {{
      %0 = stablehlo.dynamic_iota %n, dim = 0 : (tensor<1xi32>) -> {result}
      return %0 : {result}
    }}""")


def test_a_shape_that_depends_on_data_is_refused():
    with pytest.raises(plait.PlaitError, match=r":2:7: error: .*depends on data"):
        specialise(iota_program("tensor<?xi32>"), [TensorType((1,), I32)])


def test_a_declared_shape_stands_in_for_an_unknown_one():
    static = specialise(iota_program("tensor<3xi32>"), [TensorType((1,), I32)])
    assert [op.kind.name for op in static.walk()] == ["stablehlo.iota"]


def test_a_static_module_is_returned_as_it_is():
    module = exported(jnp.sin, "2, 3")
    assert specialise(module, module.entry().type.arguments) is module
