"""Simulates the Gray-Scott reaction, in which two chemicals grow a maze, and saves a picture.

    python examples/reaction_diffusion.py maze.png

Needs `pip install plait[examples]`.
"""

import argparse

import numpy as np
from PIL import Image

import plait
import plait.numpy as xp
from plait import random

FEED, KILL = 0.037, 0.06
DIFFUSION = 0.2, 0.1
DARK, LIGHT = np.array([16, 24, 64]), np.array([255, 214, 120])


def laplacian(x):
    """On a grid whose edges wrap round."""
    return sum(xp.roll(x, shift, axis) for shift in (-1, 1) for axis in (0, 1)) - 4 * x


def react(_, state):
    u, v = state
    rate = u * v * v
    return (
        u + DIFFUSION[0] * laplacian(u) - rate + FEED * (1 - u),
        v + DIFFUSION[1] * laplacian(v) + rate - (FEED + KILL) * v,
    )


def initial_state(side, seed):
    """The first chemical everywhere, with square drops of the second."""
    cell = xp.arange(side) // 8
    drops = random.bernoulli(random.key(seed), 0.05, (side // 8 + 1,) * 2)[cell[:, None], cell]
    drops = drops.astype(xp.float32)
    return 1 - drops / 2, drops / 4


@plait.jit
def simulate(state, steps):
    """The whole loop is one compiled program, whatever the number of steps."""
    return plait.fori_loop(0, steps, react, state)


def colours(v):
    brightness = xp.clip(v / 0.4, 0, 1)[..., None]
    return np.asarray((DARK + brightness * (LIGHT - DARK)).astype(xp.uint8))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("picture", help="the file to write, such as maze.png")
    parser.add_argument("--side", type=int, default=384, help="in pixels")
    parser.add_argument("--steps", type=int, default=6000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    _, v = simulate(initial_state(options.side, options.seed), options.steps)
    Image.fromarray(colours(v)).save(options.picture)


if __name__ == "__main__":
    main()
