"""Trains a small convolutional network to tell which way noisy stripes run.

python examples/train.py
"""

import argparse
import math

import plait
import plait.numpy as xp
from plait import nn, random

SIDE, DIRECTIONS, CHANNELS, BATCH = 12, 4, 8, 64
LEARNING_RATE, MOMENTUM = 0.03, 0.9


def draw_example(key):
    """An image of stripes with a random phase, and the number of their direction."""
    for_label, for_phase, for_noise = random.split(key, 3)
    label = random.randint(for_label, (), 0, DIRECTIONS)
    angle, place = label * (math.pi / DIRECTIONS), xp.arange(SIDE)
    along = place[:, None] * xp.cos(angle) + place * xp.sin(angle)
    stripes = xp.sin(1.5 * along + random.uniform(for_phase, maxval=2 * math.pi))
    image = stripes + random.normal(for_noise, (SIDE, SIDE))
    return image[None].astype(xp.float32), label


def initial_parameters(key):
    for_kernels, for_weights = random.split(key)
    features = CHANNELS * (SIDE // 4) ** 2
    return {
        "kernels": random.normal(for_kernels, (CHANNELS, 1, 3, 3), xp.float32) / 3,
        "weights": random.normal(for_weights, (features, DIRECTIONS), xp.float32) / features,
        "bias": xp.zeros(DIRECTIONS, xp.float32),
    }


def loss_and_accuracy(parameters, images, labels):
    features = nn.max_pool(nn.relu(nn.conv(images, parameters["kernels"], padding="SAME")), 4)
    logits = features.reshape(len(images), -1) @ parameters["weights"] + parameters["bias"]
    losses = -xp.take_along_axis(nn.log_softmax(logits), labels[:, None])
    return losses.mean(), (logits.argmax(axis=-1) == labels).mean()


@plait.jit(donate_argnums=(0, 1))
def train_step(parameters, velocity, key):
    """One step of gradient descent with momentum, on a batch that has never been seen."""
    batch = plait.vmap(draw_example)(random.split(key, BATCH))
    scores, gradient = plait.value_and_grad(loss_and_accuracy, has_aux=True)(parameters, *batch)
    velocity = plait.tree_map(lambda v, g: MOMENTUM * v - LEARNING_RATE * g, velocity, gradient)
    return plait.tree_map(xp.add, parameters, velocity), velocity, scores


def train(steps, seed=0):
    """Yield the loss and the accuracy at each step."""
    for_parameters, for_data = random.split(random.key(seed))
    parameters = initial_parameters(for_parameters)
    velocity = plait.tree_map(xp.zeros_like, parameters)
    for key in random.split(for_data, steps):
        parameters, velocity, (loss, accuracy) = train_step(parameters, velocity, key)
        yield float(loss), float(accuracy)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=200)
    for step, (loss, accuracy) in enumerate(train(parser.parse_args(arguments).steps)):
        if step % 20 == 0:
            print(f"step {step:4}  loss {loss:.3f}  accuracy {accuracy:.0%}")


if __name__ == "__main__":
    main()
