"""Times the propagation pipeline against Shardy's C++, on a transformer's training step.

    python benchmarks/propagation.py [--layers N ...]

Each time is the best of three, without reading or printing. Shardy is the one inside jaxlib; it
runs on one thread and does not verify between passes.
"""

import argparse
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters.mlir import ir, make_ir_context
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxlib.mlir.passmanager import PassManager

import plait

PIPELINE = "sdy-propagation-pipeline"
BATCH, LENGTH, WIDTH, HEADS = 8, 32, 64, 4
# Each weight's shape, and the mesh axis that splits each of its dimensions.
WEIGHTS = {
    "attend": ((WIDTH, HEADS, 3 * WIDTH // HEADS), (None, "model", None)),
    "mix": ((HEADS, WIDTH // HEADS, WIDTH), ("model", None, None)),
    "up": ((WIDTH, 4 * WIDTH), (None, "model")),
    "down": ((4 * WIDTH, WIDTH), ("model", None)),
}


def block(weights, h):
    projected = jnp.einsum("btw,whd->bhtd", jax.nn.standardize(h), weights["attend"])
    query, key, value = jnp.split(projected, 3, axis=-1)
    attention = jax.nn.softmax(jnp.tril(query @ key.mT))
    h += jnp.einsum("bhtd,hdw->btw", attention @ value, weights["mix"])
    return h + jax.nn.gelu(jax.nn.standardize(h) @ weights["up"]) @ weights["down"]


def loss(layers, h):
    for weights in layers:
        h = block(weights, h)
    return jnp.mean(h**2)


def train_step(layers, batch):
    return jax.tree.map(lambda w, g: w - 0.01 * g, layers, jax.grad(loss)(layers, batch))


def program(layer_count):
    mesh = Mesh(np.reshape(jax.devices(), (2, 4)), ("data", "model"))

    def argument(shape, axes):
        sharding = NamedSharding(mesh, PartitionSpec(*axes))
        return jax.ShapeDtypeStruct(shape, jnp.float32, sharding=sharding)

    layer = {name: argument(*weight) for name, weight in WEIGHTS.items()}
    batch = argument((BATCH, LENGTH, WIDTH), ("data",))
    return jax.jit(train_step).lower([layer] * layer_count, batch).as_text()


def seconds(run, *arguments):
    start = time.perf_counter()
    run(*arguments)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--layers", type=int, nargs="+", default=[4, 40])
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 8)
    context = make_ir_context()
    context.enable_multithreading(False)
    manager = PassManager.parse(f"builtin.module({PIPELINE})", context)
    manager.enable_verifier(False)
    print("| layers | ops | plait (s) | Shardy (s) | ratio |\n| --- | --- | --- | --- | --- |")
    for layer_count in options.layers:
        text = program(layer_count)
        module = plait.parse(text)
        ours = min(seconds(plait.transform, module, PIPELINE) for _ in range(3))
        copies = [ir.Module.parse(text, context) for _ in range(3)]
        theirs = min(seconds(manager.run, copy.operation) for copy in copies)
        ops = sum(1 for _ in module.walk())
        print(f"| {layer_count} | {ops} | {ours:.3f} | {theirs:.3f} | {ours / theirs:.1f} |")


if __name__ == "__main__":
    main()
