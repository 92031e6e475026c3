"""Time nests of loops and branches, beside JAX and beside the same loops in C.

Usage: python benchmarks/loops.py [NAME ...]. Prints a Markdown table of milliseconds, each the best
of several calls, and of plait's seconds to the first result. It needs JAX, and `cc` for C.
"""

import ctypes
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ["PLAIT_CACHE_DIR"] = ""

import jax
import numpy as np

import plait
import plait.numpy

jax.config.update("jax_enable_x64", True)
RANDOM = np.random.default_rng(0)

# Each takes the module with the control flow, the array namespace, and one array.


def recurrence(lax, xp, a):
    return lax.fori_loop(1, len(a), lambda i, a: a.at[i].set(0.9 * a[i - 1] + 0.1 * a[i]), a)


def conditional_write(lax, xp, a):
    def step(i, a):
        return lax.cond(a[i] > 0.5, lambda: a.at[i].set(0.0), lambda: a)

    return lax.fori_loop(0, len(a), step, a)


def collatz(lax, xp, a):
    def halve_or_triple(state):
        n, steps = state
        return lax.cond(n & 1 == 0, lambda: n >> 1, lambda: 3 * n + 1), steps + 1

    def step(i, a):
        return a.at[i].set(lax.while_loop(lambda s: s[0] > 1, halve_or_triple, (a[i], i - i))[1])

    return lax.fori_loop(0, len(a), step, a)


def insertion_sort(lax, xp, a):
    def insert(i, a):
        key = a[i]

        def shift(state):
            j, a = state
            return j - 1, a.at[j].set(a[j - 1])

        j, a = lax.while_loop(lambda s: (s[0] > 0) & (s[1][s[0] - 1] > key), shift, (i, a))
        return a.at[j].set(key)

    return lax.fori_loop(1, len(a), insert, a)


def gauss_seidel(lax, xp, a):
    def cell(i, j, a):
        return a.at[i, j].set(0.25 * (a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1]))

    def row(i, a):
        return lax.fori_loop(1, len(a) - 1, lambda j, a: cell(i, j, a), a)

    return lax.fori_loop(0, 10, lambda _, a: lax.fori_loop(1, len(a) - 1, row, a), a)


def edit_distance(lax, xp, a):
    """Between the array and its reverse, in two rows that trade places."""
    n = len(a)

    def row(i, rows):
        above, here = rows

        def cell(j, here):
            kept = above[j] + (a[i] != a[n - 1 - j])
            return here.at[j + 1].set(xp.minimum(kept, xp.minimum(above[j + 1], here[j]) + 1))

        return lax.fori_loop(0, n, cell, here.at[0].set(i + 1)), above

    first = xp.arange(n + 1)
    return a.at[0].set(lax.fori_loop(0, n, row, (first, first * 0))[0][n])


def lorenz(lax, xp, a):
    def step(_, p):
        x, y, z = p[0], p[1], p[2]
        return p + 1e-6 * xp.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])

    return lax.fori_loop(0, 1_000_000, step, a)


def heat_with_reset(lax, xp, a):
    """Large kernels in a loop and in a branch."""

    def step(t, a):
        a = (xp.roll(a, 1, 0) + xp.roll(a, -1, 0) + xp.roll(a, 1, 1) + xp.roll(a, -1, 1)) / 4
        return lax.cond(t % 3 == 0, lambda: a.at[0].set(1.0), lambda: a)

    return lax.fori_loop(0, 100, step, a)


PROGRAMS = {
    recurrence: RANDOM.random(1_000_000),
    conditional_write: RANDOM.random(100_000),
    collatz: np.arange(1, 20_000),
    insertion_sort: RANDOM.random(2000),
    gauss_seidel: RANDOM.random((300, 300)),
    edit_distance: RANDOM.integers(0, 4, 1000),
    lorenz: np.ones(3),
    heat_with_reset: RANDOM.random((400, 400)),
}

C_SOURCE = """
#define FOR(i, start, stop) for (long i = start; i < stop; i++)
#define MIN(x, y) ((x) < (y) ? (x) : (y))
void recurrence(double *a, long n) { FOR(i, 1, n) a[i] = 0.9 * a[i - 1] + 0.1 * a[i]; }
void conditional_write(double *a, long n) { FOR(i, 0, n) if (a[i] > 0.5) a[i] = 0; }
void collatz(long *a, long n) {
  FOR(i, 0, n) {
    long x = a[i], steps = 0;
    for (; x > 1; steps++) x = x & 1 ? 3 * x + 1 : x >> 1;
    a[i] = steps;
  }
}
void insertion_sort(double *a, long n) {
  FOR(i, 1, n) {
    double key = a[i];
    long j = i;
    for (; j > 0 && a[j - 1] > key; j--) a[j] = a[j - 1];
    a[j] = key;
  }
}
void gauss_seidel(double *flat, long n) {
  double (*a)[n] = (void *)flat;
  FOR(t, 0, 10) FOR(i, 1, n - 1) FOR(j, 1, n - 1)
    a[i][j] = 0.25 * (a[i - 1][j] + a[i + 1][j] + a[i][j - 1] + a[i][j + 1]);
}
void edit_distance(long *a, long n) {
  long rows[2][n + 1], *above = rows[0], *here = rows[1], *spare;
  FOR(j, 0, n + 1) above[j] = j;
  FOR(i, 0, n) {
    here[0] = i + 1;
    FOR(j, 0, n)
      here[j + 1] = MIN(above[j] + (a[i] != a[n - 1 - j]), MIN(above[j + 1], here[j]) + 1);
    spare = above, above = here, here = spare;
  }
  a[0] = above[n];
}
void lorenz(double *p, long n) {
  FOR(t, 0, 1000000) {
    double x = p[0], y = p[1], z = p[2];
    p[0] += 1e-6 * (10 * (y - x));
    p[1] += 1e-6 * (x * (28 - z) - y);
    p[2] += 1e-6 * (x * y - 8. / 3 * z);
  }
}
"""


def compile_c():
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "loops.so")
        flags = ["-O2", "-march=native", "-ffp-contract=off", "-shared", "-fPIC", "-xc", "-"]
        subprocess.run(["cc", *flags, "-o", library], input=C_SOURCE.encode(), check=True)
        return ctypes.CDLL(str(library))


def on_a_copy(function):
    def run(a):
        a = a.copy()
        function(ctypes.c_void_p(a.ctypes.data), ctypes.c_long(len(a)))
        return a

    return run


def timed(function, a):
    """The result, the seconds that the first call took, and the least that a later one did."""
    times = []
    while len(times) < 4 or sum(times[1:]) < 0.1:
        start = time.perf_counter()
        result = np.asarray(function(a))
        times.append(time.perf_counter() - start)
    return result, times[0], min(times[1:])


def compare(program, a, library):
    name = program.__name__
    result, first, best = timed(plait.jit(lambda a: program(plait, plait.numpy, a)), a)
    peers = [jax.jit(lambda a: program(jax.lax, jax.numpy, a))]
    peers += [on_a_copy(getattr(library, name))] if hasattr(library, name) else []
    cells = [f"{best * 1e3:.2f}", "", ""]
    for column, peer in enumerate(peers, 1):
        expected, _, best = timed(peer, a)
        np.testing.assert_allclose(result, expected, rtol=1e-6)
        cells[column] = f"{best * 1e3:.2f}"
    print(f"| {name} | {' | '.join(cells)} | {first:.2f} |", flush=True)


def main():
    library = compile_c()
    plait.block(plait.jit(lambda a: a + 1)(np.ones(1)))  # Imports belong to no program.
    print("| | plait, ms | JAX, ms | C, ms | plait's first result, s |\n| --- |" + " ---: |" * 4)
    for program, a in PROGRAMS.items():
        if program.__name__ in sys.argv[1:] or not sys.argv[1:]:
            compare(program, a, library)


if __name__ == "__main__":
    main()
