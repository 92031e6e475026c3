"""What sharding costs: the time to partition for many devices, and a rank's share of memory.

    python benchmarks/sharding.py devices
    python benchmarks/sharding.py memory [--megabytes 1024] [--ranks 4]

Both use a training step of a stack of dense layers whose weights are fully sharded.
"""

import argparse
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import plait
import plait.numpy as xp


def training_step(mesh):
    """Weights are split over "data" as well as "model", and gathered one layer at a time."""

    def loss(weights, x):
        for w in weights:
            x = plait.shard(xp.tanh(x @ w), mesh, "data", "model")
        return xp.mean(x * x)

    def step(weights, x):
        weights = [plait.shard(w, mesh, "data", "model") for w in weights]
        value, gradients = plait.value_and_grad(loss)(weights, plait.shard(x, mesh, "data"))
        return value, [w - 0.1 * g for w, g in zip(weights, gradients, strict=True)]

    return plait.jit(step)


def seconds_to_partition(axes, layers):
    """Of the first time, since a second would find its plans cached."""
    matrix = np.broadcast_to(np.float32(0), (8192, 8192))
    module = training_step(plait.Mesh(axes)).lower([matrix] * layers, matrix)
    start = time.process_time()
    plait.partition(module)
    return time.process_time() - start


def devices(options):
    seconds_to_partition({"data": 2, "model": 2}, 1)  # Imports what partitioning needs.
    few = seconds_to_partition({"data": 2, "model": 4}, options.layers)
    many = seconds_to_partition({"data": 512, "model": 8}, options.layers)
    print(f"8 devices: {few:.3f} s; 4,096 devices: {many:.3f} s; ratio {many / few:.2f}")


def train(options):
    """Three steps. Prints this process's peak resident memory."""
    mesh = plait.Mesh({"data": options.ranks, "model": 1})
    width = int((options.megabytes * 2**20 / 4 / options.layers) ** 0.5)

    def draw(index):
        rng = np.random.default_rng(index[0].start)
        return rng.standard_normal([s.stop - s.start for s in index], np.float32) / width**0.5

    weights = [
        plait.from_shards(draw, (width, width), np.float32, mesh, "data")
        for _ in range(options.layers)
    ]
    x, step = plait.from_shards(draw, (64, width), np.float32, mesh, "data"), training_step(mesh)
    for _ in range(3):
        _, weights = step(weights, x)
    sys.stdout.write(f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024}\n")


def memory(options):
    command = [sys.executable, __file__, "train", *sys.argv[2:]]
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    alone, each = (
        max(map(int, subprocess.check_output([*launcher, *command]).split()))
        for launcher in ([], [mpiexec, "-n", str(options.ranks)])
    )
    print(
        f"one process: {alone} MB; largest of {options.ranks} ranks: {each} MB; {each / alone:.0%}"
    )


def main():
    commands = {command.__name__: command for command in (devices, memory, train)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("--layers", type=int, default=64)
    parser.add_argument("--megabytes", type=int, default=1024)
    parser.add_argument("--ranks", type=int, default=4)
    options = parser.parse_args()
    commands[options.command](options)


if __name__ == "__main__":
    main()
