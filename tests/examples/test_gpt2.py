"""The GPT-2 example on small random weights, against a plain NumPy model with no cache."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file
from support.example_scripts import load_example
from tokenizers import Tokenizer, models, pre_tokenizers

from plait.numpy.memory import value_of

gpt2 = load_example("gpt2.py")

WIDTH, HEADS, WORDS = 12, 3, 30
CONFIG = gpt2.Config(2, HEADS, WIDTH, n_positions=24, layer_norm_epsilon=1e-5, eos_token_id=WORDS)
PROMPT = [3, 14, 15, 9, 26]


def random_weights():
    shapes = {"wte.weight": (WORDS, WIDTH), "wpe.weight": (CONFIG.n_positions, WIDTH)}
    layers = {"ln_f": (WIDTH,)}
    for i in range(CONFIG.n_layer):
        layers |= {f"h.{i}.ln_1": (WIDTH,), f"h.{i}.ln_2": (WIDTH,)}
        layers |= {f"h.{i}.attn.c_attn": (WIDTH, 3 * WIDTH), f"h.{i}.attn.c_proj": (WIDTH, WIDTH)}
        layers |= {f"h.{i}.mlp.c_fc": (WIDTH, 4 * WIDTH), f"h.{i}.mlp.c_proj": (4 * WIDTH, WIDTH)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    rng = np.random.default_rng(0)
    return {name: rng.normal(0, 0.5, shape).astype(np.float32) for name, shape in shapes.items()}


WEIGHTS = random_weights()


def reference_logits(tokens):
    def norm(x, name):
        x = (x - x.mean(1)[:, None]) / np.sqrt(x.var(1)[:, None] + 1e-5)
        return x * WEIGHTS[name + ".weight"] + WEIGHTS[name + ".bias"]

    def dense(x, name):
        return x.dot(WEIGHTS[name + ".weight"]) + WEIGHTS[name + ".bias"]

    x = WEIGHTS["wte.weight"][tokens].astype(float) + WEIGHTS["wpe.weight"][: len(tokens)]
    for layer in (f"h.{i}." for i in range(CONFIG.n_layer)):
        columns = np.hsplit(dense(norm(x, layer + "ln_1"), layer + "attn.c_attn"), 3 * HEADS)
        heads = []
        for q, k, v in (columns[head::HEADS] for head in range(HEADS)):
            attention = np.tril(np.exp(q.dot(k.T) / np.sqrt(WIDTH / HEADS)))
            heads.append(attention.dot(v) / attention.sum(1)[:, None])
        x = x + dense(np.hstack(heads), layer + "attn.c_proj")
        h = dense(norm(x, layer + "ln_2"), layer + "mlp.c_fc")
        h = h / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3)))
        x = x + dense(h, layer + "mlp.c_proj")
    return norm(x, "ln_f")[-1].dot(WEIGHTS["wte.weight"].T)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG._asdict()))
    save_file({f"transformer.{n}": w for n, w in WEIGHTS.items()}, tmp_path / "model.safetensors")
    tokenizer = Tokenizer(models.WordLevel({f"w{i}": i for i in range(WORDS)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    return tmp_path


def test_logits_match_at_every_step(folder):
    config, weights = gpt2.load_model(folder)
    text, cache = [*PROMPT, 7, 7, 21], gpt2.empty_cache(config, 16)
    tokens, start = np.pad(PROMPT, (0, 11)), 0
    for end in range(len(PROMPT), len(text) + 1):
        logits, cache = gpt2.forward(config, weights, cache, tokens, start, end - start)
        np.testing.assert_allclose(logits, reference_logits(text[:end]), atol=1e-4)
        tokens, start = np.array(text[end : end + 1]), end


def test_the_cache_is_updated_in_place(folder):
    def addresses(cache):
        return {value_of(part.node).ctypes.data for layer in cache for part in layer}

    config, weights = gpt2.load_model(folder)
    _, cache = gpt2.forward(config, weights, gpt2.empty_cache(config, 16), np.array([1]), 0, 1)
    before = addresses(cache)
    assert addresses(gpt2.forward(config, weights, cache, np.array([2]), 1, 1)[1]) == before


def test_the_command_continues_a_prompt(folder, capsys):
    text = list(PROMPT)
    for _ in range(6):
        text.append(int(reference_logits(text).argmax()))
    words = [f"w{token}" for token in text]
    command = [" ".join(words[:5]), "--model", str(folder), "--tokens", "6", "--temperature"]
    gpt2.main([*command, "0"])
    assert capsys.readouterr().out.split() == words
    gpt2.main([*command, "50"])
    sampled = capsys.readouterr().out.split()
    assert sampled[:5] == words[:5] and sampled[5:] != words[5:]


def test_the_command_refuses_too_long_a_text(folder, capsys):
    with pytest.raises(SystemExit):
        gpt2.main(["w1", "--model", str(folder), "--tokens", "24"])
    assert "must fit in 24 tokens" in capsys.readouterr().err
