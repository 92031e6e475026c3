"""Time the memory-bound workloads beside a plain loop that reads and writes as many bytes.

The plain loop is numba's, on all cores, into memory that it has touched before. A share is its
time over plait's: at 100%, plait moves its inputs and results as fast as this machine streams.
The two take turns, and each figure is from the better turn.
"""

import engines
import numpy as np
from workloads import WORKLOADS, uniform


def jacobi_step(xp, u):
    """One of `jacobi`'s four steps, which moves as many bytes with a quarter of the arithmetic."""
    return 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


MEMORY_BOUND = [
    *("axpy_chain", "gelu", "softmax", "layernorm", "jacobi_step", "jacobi", "reshape_chain"),
    *("column_stats", "full_reduce", "int_hash"),
]
SCALES = (1, 10)
TURNS = 2


def streaming_engine(results):
    """It adds the large inputs: element by element if the result is large, else to one number."""
    import numba

    @numba.njit(parallel=True)
    def add(output, a, b, c):
        for i in numba.prange(output.size):
            output[i] = a[i] + b[i] + c[i]

    @numba.njit(parallel=True)
    def total(a, b, c):
        found = np.int32(0)
        for i in numba.prange(a.size):
            found += np.int32(a[i] ^ b[i] ^ c[i])
        return found

    output = np.zeros(sum(result.size for result in results), np.int32)

    def stream(*arrays):
        largest = max(x.size for x in arrays)
        words = [x.reshape(-1).view(np.int32) for x in arrays if x.size == largest]
        three = (words * 3)[:3]  # Reading one array twice costs no more traffic.
        return add(output, *three) if 2 * output.size > largest else total(*three)

    return engines.Engine(lambda _: stream)


def measure(is_plain, scale):
    rows = {}
    for function, make in [*WORKLOADS, (jacobi_step, uniform(0, 1, (-1500, 1500)))]:
        if function.__name__ in MEMORY_BOUND:
            sets = [make(np.random.default_rng(seed), scale) for seed in (0, 1)]
            results = engines.as_tuple(function(np, *sets[0]))
            engine = streaming_engine(results) if is_plain else engines.plait_jit()
            nbytes = sum(x.nbytes for x in (*sets[0], *results))
            rows[function.__name__] = nbytes / engines.time_calls(engine, function, sets, 0.3)[1]
    return rows


def main():
    columns = []
    for scale in SCALES:
        turns = [engines.alone(measure, is_plain, scale) for is_plain in (True, False) * TURNS]
        plain, ours = (
            {n: max(t[n] for t in turns[side::2]) for n in MEMORY_BOUND} for side in (0, 1)
        )
        columns += [
            [f"{plain[name] / 1e9:.1f}" for name in MEMORY_BOUND],
            [f"{ours[name] / 1e9:.1f}" for name in MEMORY_BOUND],
            [f"{ours[name] / plain[name]:.0%}" for name in MEMORY_BOUND],
        ]
    header = [f"{what}, size {k}" for k in SCALES for what in ("plain", "plait", "share")]
    engines.print_table(
        ["GB/s", *header], zip([f"`{n}`" for n in MEMORY_BOUND], *columns, strict=True)
    )


if __name__ == "__main__":
    main()
