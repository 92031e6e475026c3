"""GPT-2 tokens per second, beside PyTorch on the same cores.

    python benchmarks/gpt2.py [--model NAME_OR_FOLDER] [--tokens N]

Both take the likeliest token at each step in float32, with a key-value cache. PyTorch runs the
model of the `transformers` package in a bare loop. Each side has a process of its own, so that
its idle threads cannot slow the other. A run includes the prompt, and the first run, which
compiles, is reported apart from the median of the rest.
"""

import argparse
import multiprocessing
import runpy
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

EXAMPLE = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "gpt2.py"))
PROMPT = "The best way to learn how a compiler works is to read one, and then to"


def with_plait(folder, prompt, count):
    config, weights = EXAMPLE["load_model"](folder)
    cache = EXAMPLE["empty_cache"](config, len(prompt))

    def logits():
        return EXAMPLE["forward"](config, weights, cache, np.array(prompt), 0, len(prompt))[0]

    return lambda: list(EXAMPLE["generate"](config, weights, prompt, count)), logits


def with_torch(folder, prompt, count):
    import torch
    from transformers import GPT2LMHeadModel

    model = GPT2LMHeadModel.from_pretrained(folder).eval()

    @torch.inference_mode()
    def step(tokens, cache=None):
        output = model(torch.tensor([tokens]), past_key_values=cache, logits_to_keep=1)
        return output.logits[0, -1], output.past_key_values

    def generate():
        made, cache = [], None
        for _ in range(count):
            logits, cache = step(made[-1:] or prompt, cache)
            made.append(int(logits.argmax()))
        return made

    return generate, lambda: step(prompt)[0].numpy()


def measure(side, runs, *task):
    """The seconds that each run took, the tokens, and the logits that follow the prompt."""
    generate, logits = side(*task)
    seconds = []
    for _ in range(1 + runs):
        start = time.perf_counter()
        tokens = generate()
        seconds.append(time.perf_counter() - start)
    return seconds, tokens, np.asarray(logits())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--tokens", type=int, default=100)
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    folder = EXAMPLE["find_model"](options.model)
    prompt = EXAMPLE["Tokenizer"].from_file(str(folder / "tokenizer.json")).encode(PROMPT).ids
    outputs = []
    for name, side in (("plait", with_plait), ("PyTorch", with_torch)):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            task = process.submit(measure, side, options.runs, folder, prompt, options.tokens)
            (first, *later), *output = task.result()
        rate = options.tokens / statistics.median(later)
        print(f"{name:8} {rate:6.1f} tokens per second; the first run took {first:.2f} s")
        outputs.append(output)
    (tokens, logits), (their_tokens, their_logits) = outputs
    print(f"the tokens {'are the same' if tokens == their_tokens else 'DIFFER'}")
    print(f"the logits differ by at most {np.abs(logits - their_logits).max():.1e}")


if __name__ == "__main__":
    main()
