"""Small models in JAX, sharded by hand for eight devices as their users would.

Every program expects standard normal floats and integers in [0, 64). Weights are scaled
inside the program, and losses are sums, so that a wrong gradient shows in the results.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import AbstractMesh, NamedSharding
from jax.sharding import PartitionSpec as P

Tree = Any
Program = tuple[Callable[..., Tree], list[Tree]]
VOCAB, WIDTH, HEADS, HIDDEN, BATCH, LENGTH = 64, 32, 4, 128, 16, 16


def mesh_of(**axes: int) -> AbstractMesh:
    return AbstractMesh(tuple(axes.values()), tuple(axes))


def arg(mesh: AbstractMesh, shape: tuple[int, ...], *spec: Any, dtype: str = "float32") -> Tree:
    return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(mesh, P(*spec)))


def constrain(x: Array, mesh: AbstractMesh, *spec: Any) -> Array:
    return lax.with_sharding_constraint(x, NamedSharding(mesh, P(*spec)))


def dense(x: Array, w: Array) -> Array:
    return x @ w / math.sqrt(w.shape[-2])


def norm(x: Array, gain: Array) -> Array:
    x = x - x.mean(-1, keepdims=True)
    return x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5) * (1 + 0.1 * gain)


def block(p: Tree, x: Array) -> Array:
    h = norm(x, p["gain1"])
    q, k, v = (dense(h, p[name]).reshape(*x.shape[:2], HEADS, -1) for name in "qkv")
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / math.sqrt(q.shape[-1])
    weights = jax.nn.softmax(jnp.where(jnp.tri(LENGTH, dtype=bool), scores, -1e9))
    x = x + dense(jnp.einsum("bhqk,bkhd->bqhd", weights, v).reshape(x.shape), p["out"])
    return x + dense(jax.nn.gelu(dense(norm(x, p["gain2"]), p["up"])), p["down"])


def block_args(mesh: AbstractMesh, fsdp: str | None, tp: str | None) -> Tree:
    return {
        **{name: arg(mesh, (WIDTH,)) for name in ("gain1", "gain2")},
        **{name: arg(mesh, (WIDTH, WIDTH), fsdp, tp) for name in "qkv"},
        "out": arg(mesh, (WIDTH, WIDTH), tp, fsdp),
        "up": arg(mesh, (WIDTH, HIDDEN), fsdp, tp),
        "down": arg(mesh, (HIDDEN, WIDTH), tp, fsdp),
    }


def mlp_train_dp() -> Program:
    mesh = mesh_of(data=8)

    def loss(layers: Tree, x: Array, y: Array) -> Array:
        for w, b in layers:
            x = jnp.tanh(dense(x, w) + 0.1 * b)
        return ((x - y) ** 2).sum()

    def step(layers: Tree, x: Array, y: Array) -> Tree:
        value, grads = jax.value_and_grad(loss)(layers, x, y)
        return value, jax.tree.map(lambda p, g: p - 0.5 * g, layers, grads)

    layers = [(arg(mesh, (m, n)), arg(mesh, (n,))) for m, n in [(32, 64), (64, 64), (64, 16)]]
    return step, [layers, arg(mesh, (128, 32), "data"), arg(mesh, (128, 16), "data")]


def transformer_megatron() -> Program:
    mesh = mesh_of(data=2, model=4)
    return block, [block_args(mesh, None, "model"), arg(mesh, (BATCH, LENGTH, WIDTH), "data")]


def gpt_train(fsdp: str | None = None, tp: str | None = None, layers: int = 2) -> Program:
    mesh = mesh_of(data=2, model=4) if tp else mesh_of(data=8)

    def loss(p: Tree, tokens: Array, targets: Array) -> Array:
        x = jnp.take(p["embed"], tokens, axis=0, mode="clip") + p["position"]
        for layer in p["layers"]:
            x = block(layer, constrain(x, mesh, "data"))
        logits = constrain(dense(norm(x, p["gain"]), p["head"]), mesh, "data", None, tp)
        return -(jax.nn.log_softmax(logits) * jax.nn.one_hot(targets, VOCAB)).sum()

    def step(p: Tree, m: Tree, v: Tree, count: Array, tokens: Array, targets: Array) -> Tree:
        value, grads = jax.value_and_grad(loss)(p, tokens, targets)
        count = count + 1
        rate = 0.1 * jnp.sqrt(1 - 0.99**count) / (1 - 0.9**count)
        m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, grads)
        v = jax.tree.map(lambda v, g: 0.99 * jnp.abs(v) + 0.01 * g * g, v, grads)
        p = jax.tree.map(lambda p, m, v: p - rate * m / (jnp.sqrt(v) + 1e-2), p, m, v)
        return value, p, m, v, count

    p = {
        "embed": arg(mesh, (VOCAB, WIDTH), tp or fsdp),
        "position": arg(mesh, (LENGTH, WIDTH), fsdp),
        "layers": [block_args(mesh, fsdp, tp) for _ in range(layers)],
        "gain": arg(mesh, (WIDTH,)),
        "head": arg(mesh, (WIDTH, VOCAB), fsdp, tp),
    }
    tokens = arg(mesh, (BATCH, LENGTH), "data", dtype="int32")
    return step, [p, p, p, arg(mesh, (), dtype="int32"), tokens, tokens]


def scan_layers() -> Program:
    mesh = mesh_of(data=2, model=4)

    def layer(x: Array, w: Tree) -> tuple[Array, Array]:
        x = x + dense(jnp.tanh(dense(x, w[0])), w[1])
        return x, (x * x).mean(-1)

    up = arg(mesh, (6, WIDTH, HIDDEN), None, None, "model")
    down = arg(mesh, (6, HIDDEN, WIDTH), None, "model")
    return lambda x, w: lax.scan(layer, x, w), [arg(mesh, (64, WIDTH), "data"), (up, down)]


def mixture_of_experts() -> Program:
    mesh, experts, capacity = mesh_of(expert=8), 8, 6

    def layer(x: Array, router: Array, up: Array, down: Array) -> Array:
        gates = jax.nn.softmax(dense(x, router))
        chosen = jax.nn.one_hot(gates.argmax(-1), experts, dtype="int32")
        route = jax.nn.one_hot(chosen.cumsum(1) * chosen - 1, capacity)
        h = constrain(jnp.einsum("gsec,gsd->egcd", route, x), mesh, "expert")
        h = jax.nn.gelu(jnp.einsum("egcd,edf->egcf", h, up) / math.sqrt(WIDTH))
        h = jnp.einsum("egcf,efd->egcd", h, down) / math.sqrt(HIDDEN)
        h = constrain(h, mesh, None, "expert")
        return x + jnp.einsum("gsec,egcd->gsd", route * gates[..., None], h)

    up, down = (arg(mesh, (experts, *s), "expert") for s in [(WIDTH, HIDDEN), (HIDDEN, WIDTH)])
    return layer, [arg(mesh, (8, 32, WIDTH), "expert"), arg(mesh, (WIDTH, experts)), up, down]


def cnn_spatial() -> Program:
    mesh = mesh_of(row=4, column=2)

    def conv(x: Array, w: Array, stride: int) -> Array:
        layout = ("NHWC", "HWIO", "NHWC")
        y = lax.conv_general_dilated(x, w, (stride, stride), "SAME", dimension_numbers=layout)
        return jax.nn.relu(y / math.sqrt(math.prod(w.shape[:3])))

    def net(x: Array, w1: Array, w2: Array) -> Tree:
        x = lax.reduce_window(conv(x, w1, 1), -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
        x = conv(x, w2, 2)
        return x, x.mean((1, 2))

    image = arg(mesh, (2, 64, 32, 3), None, "row", "column")
    return net, [image, arg(mesh, (5, 5, 3, 8)), arg(mesh, (3, 3, 8, 16))]


def shard_map_psum() -> Program:
    mesh = mesh_of(data=2, model=4)
    specs = (P("data", "model"), P("model"))

    @partial(jax.shard_map, mesh=mesh, in_specs=specs, out_specs=P("data"))
    def matmul(x: Array, w: Array) -> Array:
        return lax.psum(dense(x, w), "model")

    args = [arg(mesh, (32, 64), "data"), arg(mesh, (64, 48), "model")]
    return lambda x, w: jnp.tanh(matmul(jnp.sin(x), w)), args


def embedding() -> Program:
    mesh = mesh_of(data=2, model=4)

    def step(table: Array, ids: Array, target: Array) -> Tree:
        rows = constrain(jnp.take(table, ids, axis=0, mode="clip"), mesh, "data")
        return rows, table.at[ids].add(0.25 * (target - rows))

    ids = arg(mesh, (8, 4), "data", dtype="int32")
    return step, [arg(mesh, (VOCAB, WIDTH), "model"), ids, arg(mesh, (8, 4, WIDTH), "data")]


def non_divisible() -> Program:
    mesh = mesh_of(data=2, model=4)

    def net(x: Array, up: Array, down: Array) -> Tree:
        h = constrain(dense(x[:29], up), mesh, "data", "model")
        return dense(jax.nn.softmax(h), down), (-jnp.exp(h)).max(0), jnp.cos(h).mean()

    return net, [arg(mesh, (30, 24), "data"), arg(mesh, (24, 37)), arg(mesh, (37, 10))]


def reshape_sub_axes() -> Program:
    mesh = mesh_of(x=8)

    def net(x: Array, w: Array) -> Tree:
        y = jnp.tanh(dense(x.reshape(2, 32, 16), w))
        return (y - y.mean(1, keepdims=True)).reshape(64, 16), y.sum(0)

    return net, [arg(mesh, (64, 16), "x"), arg(mesh, (16, 16))]


MODELS: dict[str, Callable[[], Program]] = {
    "mlp_train_dp": mlp_train_dp,
    "transformer_megatron": transformer_megatron,
    "gpt_train_dp": gpt_train,
    "gpt_train_fsdp": partial(gpt_train, fsdp="data"),
    "gpt_train_dp_tp": partial(gpt_train, tp="model"),
    "scan_layers": scan_layers,
    "mixture_of_experts": mixture_of_experts,
    "cnn_spatial": cnn_spatial,
    "shard_map_psum": shard_map_psum,
    "embedding": embedding,
    "non_divisible": non_divisible,
    "reshape_sub_axes": reshape_sub_axes,
}


def export(program: Program) -> str:
    """As StableHLO text."""
    function, args = program
    return jax.jit(function).trace(*args).lower(lowering_platforms=("cpu",)).as_text()
