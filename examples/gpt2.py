"""Text generation with GPT-2.

    python examples/gpt2.py "The best way to learn a language is"

The weights come from the Hugging Face hub, or from a folder named with --model that holds
config.json, model.safetensors and tokenizer.json. Needs `pip install plait[examples]`.
"""

import argparse
import json
import math
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import plait
import plait.numpy as xp
from plait import nn, random

FILES = ["config.json", "model.safetensors", "tokenizer.json"]
PADDING = 16  # Lengths are rounded up to a multiple of this, so that few shapes are compiled.


class Config(NamedTuple):
    """The entries of config.json that matter here."""

    n_layer: int
    n_head: int
    n_embd: int
    n_positions: int
    layer_norm_epsilon: float
    eos_token_id: int


def find_model(name):
    return Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns=FILES))


def load_model(folder):
    settings = json.loads((folder / "config.json").read_bytes())
    weights = {}
    for name, array in load_file(folder / "model.safetensors").items():
        if name.endswith((".c_attn.weight", ".c_fc.weight", ".c_proj.weight")):
            array = array.T  # Then each output is the product with one row, read in order.
        if not name.endswith((".attn.bias", ".attn.masked_bias")):  # Those are masks.
            weights[name.removeprefix("transformer.")] = xp.asarray(array, xp.float32)
    return Config(*[settings[field] for field in Config._fields]), weights


def empty_cache(config, length):
    """For each layer, the keys and the values of every position so far."""
    shape = (config.n_head, length, config.n_embd // config.n_head)
    return [[xp.zeros(shape, xp.float32) for _ in "kv"] for _ in range(config.n_layer)]


def attend(config, projected, positions, keys, values):
    """Causal attention of some new positions to all that are in the cache, themselves included."""
    heads = projected.reshape(len(positions), 3, config.n_head, -1)
    query, new_keys, new_values = heads.transpose(1, 2, 0, 3)
    keys, values = keys.at[:, positions].set(new_keys), values.at[:, positions].set(new_values)
    scores = query @ keys.mT / math.sqrt(query.shape[-1])
    is_visible = xp.arange(keys.shape[1]) <= positions[:, None]
    mixed = nn.softmax(xp.where(is_visible, scores, -math.inf)) @ values
    return mixed.transpose(1, 0, 2).reshape(len(positions), -1), [keys, values]


@plait.jit(static_argnums=0, donate_argnums=2)
def forward(config, weights, cache, tokens, start, count):
    """The logits of what follows `tokens[:count]`, and the cache, which is updated in place.

    The first token is at position `start`. Those after `count` are padding, and what they leave
    in the cache is overwritten before anything attends to it.
    """

    def linear(name, x):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def normalise(name, x):
        centred = x - x.mean(-1, keepdims=True)
        spread = xp.sqrt((centred**2).mean(-1, keepdims=True) + config.layer_norm_epsilon)
        return centred / spread * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    positions = start + xp.arange(len(tokens))
    x = weights["wte.weight"][tokens] + weights["wpe.weight"][positions]
    for i in range(config.n_layer):
        projected = linear(f"h.{i}.attn.c_attn", normalise(f"h.{i}.ln_1", x))
        mixed, cache[i] = attend(config, projected, positions, *cache[i])
        x = x + linear(f"h.{i}.attn.c_proj", mixed)
        hidden = nn.gelu(linear(f"h.{i}.mlp.c_fc", normalise(f"h.{i}.ln_2", x)))
        x = x + linear(f"h.{i}.mlp.c_proj", hidden)
    return weights["wte.weight"] @ normalise("ln_f", x[count - 1]), cache


@plait.jit(static_argnums=0)
def choose(temperature, logits, key, position):
    if not temperature:
        return xp.argmax(logits)
    return random.categorical(random.fold_in(key, position), logits / temperature)


def rounded_up(config, length):
    return min(math.ceil(length / PADDING) * PADDING, config.n_positions)


def generate(config, weights, prompt, count, temperature=0.0, seed=0):
    """Yield the `count` tokens that follow the prompt's. A temperature of 0 takes the likeliest."""
    cache, key = empty_cache(config, rounded_up(config, len(prompt) + count)), random.key(seed)
    tokens = np.pad(prompt, (0, rounded_up(config, len(prompt)) - len(prompt)))
    start = 0
    for end in range(len(prompt), len(prompt) + count):
        logits, cache = forward(config, weights, cache, tokens, start, end - start)
        token = int(choose(temperature, logits, key, end))
        yield token
        tokens, start = np.array([token]), end


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a hub name or a folder")
    parser.add_argument("--tokens", type=int, default=40, help="the most tokens to add")
    parser.add_argument("--temperature", type=float, default=0.7, help="0 takes the likeliest")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    try:
        folder = find_model(options.model)
        config, weights = load_model(folder)
        tokenizer = Tokenizer.from_str((folder / "tokenizer.json").read_text("utf-8"))
    except (OSError, ValueError) as error:
        parser.error(f"cannot load {options.model}: {error}")
    prompt = tokenizer.encode(options.prompt).ids or [config.eos_token_id]
    if not 0 <= options.tokens <= config.n_positions - len(prompt):
        parser.error(f"the prompt and what is added must fit in {config.n_positions} tokens")
    tokens = generate(config, weights, prompt, options.tokens, options.temperature, options.seed)
    print(tokenizer.decode([*prompt, *takewhile(lambda t: t != config.eos_token_id, tokens)]))


if __name__ == "__main__":
    main()
