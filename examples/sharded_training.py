"""Trains a small network with data and tensor parallelism.

    python examples/sharded_training.py
    mpiexec -n 4 python examples/sharded_training.py

Both print the same losses. The weights are never gathered, and no process makes more of them, or of
a batch, than its own tiles.
"""

import numpy as np

import plait
import plait.numpy as xp

MESH = plait.Mesh({"data": 2, "model": 4})
BATCH, INPUTS, HIDDEN, STEPS, RATE = 256, 16, 128, 200, 0.05


def random_matrix(seed, shape, scale, *spec):
    """A tile's numbers depend on where it lies, and not on which process draws them."""

    def draw(index):
        rng = np.random.default_rng([seed, *(part.start for part in index)])
        return scale * rng.standard_normal([part.stop - part.start for part in index])

    return plait.from_shards(draw, shape, np.float32, MESH, *spec)


def loss(weights, x):
    wanted = xp.sin(x[:, :1] + x[:, 1:2])
    predicted = xp.tanh(x @ weights["up"]) @ weights["down"]
    return xp.mean((predicted - wanted) ** 2)


@plait.jit
def step(weights, x):
    """It says nothing of shardings: they follow from those of its arguments."""
    value, gradients = plait.value_and_grad(loss)(weights, x)
    return value, plait.tree_map(lambda w, g: w - RATE * g, weights, gradients)


def main():
    weights = {
        "up": random_matrix(0, (INPUTS, HIDDEN), INPUTS**-0.5, None, "model"),
        "down": random_matrix(1, (HIDDEN, 1), HIDDEN**-0.5, "model", None),
    }
    for number in range(STEPS + 1):
        value, weights = step(weights, random_matrix(2 + number, (BATCH, INPUTS), 1.0, "data"))
        if number % 50 == 0 and plait.process_index() == 0:
            print(f"step {number}: loss {float(value):.6f}")


if __name__ == "__main__":
    main()
