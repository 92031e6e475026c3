"""plait and its peers behind one interface, and a way to run each in a process of its own."""

import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np


@dataclass
class Engine:
    """`compile` takes a function of a namespace and arrays, and gives a function of arrays."""

    compile: Callable
    put: Callable = np.asarray
    wait: Callable = lambda results: None
    get: Callable = np.array


def is_on_gpu():
    return os.environ.get("PLAIT_BACKEND") == "cuda"


def numpy():
    return Engine(lambda function: partial(function, np))


def cupy():
    import cupy

    wait = cupy.cuda.Device().synchronize
    return Engine(lambda f: partial(f, cupy), cupy.asarray, lambda _: wait(), cupy.asnumpy)


def jax():
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")  # On a GPU it would use TF32.
    return Engine(lambda f: jax.jit(partial(f, jax.numpy)), jax.device_put, jax.block_until_ready)


def torch():
    import array_api_compat.torch as xp
    import torch

    def compile(function):
        torch.compiler.reset()
        return torch.compile(lambda *arrays: function(xp, *arrays), fullgraph=True, dynamic=False)

    torch.set_grad_enabled(False)
    if is_on_gpu():
        put, wait = partial(torch.tensor, device="cuda"), torch.cuda.synchronize
        return Engine(compile, put, lambda _: wait(), lambda x: x.cpu().numpy())
    return Engine(compile, torch.tensor)


def plait_lazy():
    import plait
    import plait.numpy as xp

    return Engine(lambda f: partial(f, xp), xp.asarray, lambda results: plait.block(*results))


def plait_jit():
    import plait

    lazy = plait_lazy()
    return Engine(lambda function: plait.jit(lazy.compile(function)), lazy.put, lazy.wait)


def numba():
    import scalar_forms

    return Engine(scalar_forms.with_numba)


def numexpr():
    import scalar_forms

    return Engine(scalar_forms.with_numexpr)


def as_tuple(results):
    return tuple(results) if isinstance(results, (tuple, list)) else (results,)


def time_calls(engine, function, input_sets, seconds=0.15):
    """The first call's time, the median of later ones, and the first set's results.

    Calls take the sets in turn, and each ends when its results exist.
    """
    sets = [tuple(map(engine.put, inputs)) for inputs in input_sets]
    for arrays in sets:
        engine.wait(arrays)
    compiled = engine.compile(function)

    def call(number):
        start = time.perf_counter()
        results = as_tuple(compiled(*sets[number % len(sets)]))
        engine.wait(results)
        return time.perf_counter() - start, results

    first, results = call(0)
    call(1)
    times = []
    while len(times) < 5 or sum(times) < seconds:
        times.append(call(len(times))[0])
    return first, statistics.median(times), [engine.get(result) for result in results]


def alone(function, *arguments, backend="cpu"):
    """Call `function` in a fresh process with empty caches, where no other pool's threads spin."""
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # OpenBLAS picks its own kernels.
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(PLAIT_CACHE_DIR="", PLAIT_BACKEND=backend, JAX_PLATFORMS=backend)
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=cache)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(function, *arguments).result()


def print_table(header, rows):
    for cells in (header, ["---"] + ["---:"] * (len(header) - 1), *rows):
        print("|", " | ".join(cells), "|")
