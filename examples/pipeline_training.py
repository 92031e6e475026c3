"""Trains a small network as a pipeline of two stages, each of which keeps only its own weights.

python examples/pipeline_training.py                  the stages are threads
mpiexec -n 2 python examples/pipeline_training.py     the stages are processes
"""

import itertools

import numpy as np

import plait
import plait.numpy as xp

WIDTHS = (8, 64, 64, 64, 1)
ROWS, STEPS, RATE = 250, 60, 0.1


def hidden(layer, h):
    return xp.tanh(h @ layer["w"] + layer["b"])


def output(layer, h):
    return h @ layer["w"] + layer["b"]


def squared_error(h, y):
    return xp.mean((h - y) ** 2)


def initial(index, shapes):
    """Seeded by the layer, so that it is the same whichever process makes it."""
    w = np.random.default_rng(index).normal(0, shapes["w"].shape[0] ** -0.5, shapes["w"].shape)
    return {"w": w, "b": np.zeros(shapes["b"].shape)}


def train():
    x = np.random.default_rng(0).normal(0, 0.5, (ROWS, WIDTHS[0]))
    y = np.sin(x[:, :1] + x[:, 1:2])
    step = plait.pipeline([hidden] * 3 + [output], squared_error, meshes=2, microbatches=4)

    # Stand-ins have a shape and a dtype, and take no memory.
    params = [
        {"w": np.broadcast_to(0.0, (m, n)), "b": np.broadcast_to(0.0, n)}
        for m, n in itertools.pairwise(WIDTHS)
    ]
    mine = step.local_layers(params, x, y)
    for index in mine:
        params[index] = initial(index, params[index])

    losses = []
    for _ in range(STEPS):
        loss, grads = step.local(params, x, y)
        for index in mine:
            params[index] = plait.tree_map(lambda w, g: w - RATE * g, params[index], grads[index])
        losses.append(float(loss))
    return losses


if __name__ == "__main__":
    first, *_, last = train()
    if plait.process_index() == 0:
        print(f"the loss fell from {first:.6f} to {last:.6f}")
