"""Times a pipelined training step on two ranks, beside one thread and beside PyTorch.

    python benchmarks/pipeline.py [--width 512] [--rows 4096] [--steps 10] [--rounds 3]

The model is 8 dense layers with tanh, in float32, and the batch is cut into 8 microbatches. Each
rank has one thread. The one-thread lines run the whole batch at once, with no pipeline. With two
stages, 1F1B can be at most 16/9 = 1.78 times as fast as one thread. The cases take turns, and
each line is the median step of its best round.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

LAYERS, MICROBATCHES, RANKS, WARM_UP = 8, 8, 2, 3
ONE_THREAD = {"PLAIT_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
LOOPBACK = {
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
    "UCX_TLS": "self,sm",
    "GLOO_SOCKET_IFNAME": "lo",
}


def model(options):
    rng, width = np.random.default_rng(0), options.width
    weights = [rng.normal(0, width**-0.5, (width, width)).astype("f4") for _ in range(LAYERS)]
    return weights, *rng.normal(0, 1, (2, options.rows, width)).astype("f4")


def plait_step(options, rank):
    import plait
    import plait.numpy as xp

    def layer(w, h):
        return xp.tanh(h @ w)

    def loss(h, y):
        return xp.mean((h - y) ** 2)

    def whole(weights, h, y):
        for w in weights:
            h = layer(w, h)
        return loss(h, y)

    if options.schedule:
        settings = {"meshes": RANKS, "microbatches": MICROBATCHES, "schedule": options.schedule}
        step = plait.pipeline([layer] * LAYERS, loss, **settings).local
    else:
        step = plait.jit(plait.value_and_grad(whole))
    arguments = model(options)
    return lambda: step(*arguments)[1][-1]


def torch_step(options, rank):
    import torch
    import torch.distributed as dist
    from torch.distributed import pipelining

    weights, x, y = model(options)
    x, y, layers = torch.from_numpy(x), torch.from_numpy(y), []
    for w in weights:
        dense = torch.nn.Linear(*w.shape, bias=False)
        dense.weight.data = torch.from_numpy(w.T.copy())
        layers.append(torch.nn.Sequential(dense, torch.nn.Tanh()))
    share = LAYERS // RANKS if options.schedule else LAYERS
    mine = torch.nn.Sequential(*layers[rank * share :][:share])
    loss = torch.nn.functional.mse_loss
    if options.schedule:
        dist.init_process_group("gloo", f"file://{options.meet}", rank=rank, world_size=RANKS)
        stage = pipelining.PipelineStage(mine, rank, RANKS, torch.device("cpu"))
        schedule = getattr(pipelining, f"Schedule{options.schedule}")(stage, MICROBATCHES, loss)

    def step():
        mine.zero_grad()
        if not options.schedule:
            loss(mine(x), y).backward()
        elif rank == 0:
            schedule.step(x)
        else:
            schedule.step(target=y, return_outputs=False)
        return mine[-1][0].weight.grad

    return step


def work(options):
    """Runs in each rank. The last prints the median step, and a checksum of the last gradient."""
    rank, ranks = int(os.environ["PMI_RANK"]), int(os.environ["PMI_SIZE"])
    step = {"plait": plait_step, "torch": torch_step}[options.library](options, rank)
    ends = []
    for _ in range(WARM_UP + options.steps):
        gradient = step()
        ends.append(time.perf_counter())
    if rank == ranks - 1:
        print(statistics.median(np.diff(ends[WARM_UP - 1 :])), np.linalg.norm(np.asarray(gradient)))


def measure(library, ranks, schedule):
    launcher = [shutil.which("mpiexec", path=Path(sys.executable).parent), "-n", str(ranks)]
    with tempfile.TemporaryDirectory() as folder:
        settings = ["--library", library, "--schedule", schedule, "--meet", f"{folder}/meet"]
        command = [*launcher, sys.executable, *sys.argv, *settings]
        output = subprocess.check_output(command, env=os.environ | ONE_THREAD | LOOPBACK)
    return tuple(map(float, output.split()))


def main(options):
    cases = [
        ("plait, one thread", "plait", 1, ""),
        ("plait, 2 ranks, 1F1B", "plait", RANKS, "1F1B"),
        ("plait, 2 ranks, ZeroBubbleH1", "plait", RANKS, "ZeroBubbleH1"),
        ("plait, 2 threads of one process, 1F1B", "plait", 1, "1F1B"),
        ("PyTorch, one thread", "torch", 1, ""),
        ("PyTorch, 2 ranks, 1F1B", "torch", RANKS, "1F1B"),
    ]
    print("| | ms a step | rows a second | against plait's one thread |\n|---|---|---|---|")
    rounds = [[measure(*case) for _, *case in cases] for _ in range(options.rounds)]
    best = [min(tries) for tries in zip(*rounds, strict=True)]
    baseline = best[0]
    for (label, *_), (seconds, checksum) in zip(cases, best, strict=True):
        np.testing.assert_allclose(checksum, baseline[1], rtol=1e-3, err_msg=label)
        figures = f"{seconds * 1e3:.1f} | {options.rows / seconds:,.0f}"
        print(f"| {label} | {figures} | {baseline[0] / seconds:.2f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--width", type=int, default=512)
    parser.add_argument("--rows", type=int, default=4096)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=3)
    for internal in ("--library", "--schedule", "--meet"):
        parser.add_argument(internal, help=argparse.SUPPRESS)
    parsed = parser.parse_args()
    (work if parsed.library else main)(parsed)
