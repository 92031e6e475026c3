"""Measures the largest error of each generated float function, in units in the last place.

    python benchmarks/accuracy.py [--samples N] [FUNCTION ...]

Set PLAIT_CPU to measure another instruction set. Float32 results are all compared with NumPy's or
SciPy's in float64. Float64 results are compared with those too; then mpmath judges the ones that
differ most, and as many others.
"""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from mpmath import mp
from scipy import special

import plait


class Function(NamedTuple):
    op: str
    approximate: Callable
    exact: Callable
    low: float  # Half of the samples are spread evenly from here
    high: float  # to here, and half over all the floats.
    positive: bool = False  # Whether the bound is promised only for positive arguments.


def real_cbrt(x):
    return mp.sign(x) * mp.cbrt(abs(x))


def logistic(x):
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x)))


FUNCTIONS = {
    "exp": Function("stablehlo.exponential", np.exp, mp.exp, -750, 750),
    "expm1": Function("stablehlo.exponential_minus_one", np.expm1, mp.expm1, -40, 750),
    "log": Function("stablehlo.log", np.log, mp.log, 0, 4),
    "log1p": Function("stablehlo.log_plus_one", np.log1p, mp.log1p, -1, 4),
    "logistic": Function("stablehlo.logistic", logistic, mp.sigmoid, -750, 40),
    "pow": Function("stablehlo.power", np.power, mp.power, 0, 4),
    "rsqrt": Function("stablehlo.rsqrt", lambda x: x**-0.5, lambda x: 1 / mp.sqrt(x), 0, 4),
    "cbrt": Function("stablehlo.cbrt", np.cbrt, real_cbrt, -8, 8),
    "sin": Function("stablehlo.sine", np.sin, mp.sin, -1e5, 1e5),
    "cos": Function("stablehlo.cosine", np.cos, mp.cos, -1e5, 1e5),
    "tan": Function("stablehlo.tan", np.tan, mp.tan, -1e5, 1e5),
    "asin": Function("chlo.asin", np.arcsin, mp.asin, -1, 1),
    "acos": Function("chlo.acos", np.arccos, mp.acos, -1, 1),
    "atan": Function("chlo.atan", np.arctan, mp.atan, -4, 4),
    "atan2": Function("stablehlo.atan2", np.arctan2, mp.atan2, -4, 4),
    "sinh": Function("chlo.sinh", np.sinh, mp.sinh, -750, 750),
    "cosh": Function("chlo.cosh", np.cosh, mp.cosh, -750, 750),
    "tanh": Function("stablehlo.tanh", np.tanh, mp.tanh, -20, 20),
    "asinh": Function("chlo.asinh", np.arcsinh, mp.asinh, -4, 4),
    "acosh": Function("chlo.acosh", np.arccosh, mp.acosh, 1, 4),
    "atanh": Function("chlo.atanh", np.arctanh, mp.atanh, -1, 1),
    "erf": Function("chlo.erf", special.erf, mp.erf, -6, 6),
    "erfc": Function("chlo.erfc", special.erfc, mp.erfc, -6, 28),
    "erf_inv": Function("chlo.erf_inv", special.erfinv, mp.erfinv, -1, 1),
    "lgamma": Function("chlo.lgamma", special.gammaln, mp.loggamma, 0, 12, positive=True),
    "digamma": Function("chlo.digamma", special.digamma, mp.digamma, 0, 12, positive=True),
}


def spread(function: Function, dtype, count: int, rng) -> np.ndarray:
    """Even samples at several scales, some that crowd the upper end, and random bits."""
    low, high, part = function.low, function.high, count // 8
    even = rng.uniform(low, high, 3 * part) * np.repeat([1, 1 / 8, 2 / high], part)
    crowded = high - 2.0 ** rng.uniform(-55, 0, part)
    anything = np.frombuffer(rng.bytes(4 * part * np.dtype(dtype).itemsize), dtype)
    x = np.concatenate([even.astype(dtype), crowded.astype(dtype), anything])
    x = np.where(np.isfinite(x) & (x != 0), x, 1)
    return abs(x) if function.positive else x


def samples(name: str, dtype, count: int) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    x = spread(FUNCTIONS[name], dtype, count, rng)
    if name == "atan2":
        return [x, spread(FUNCTIONS[name], dtype, count, rng)]
    if name == "pow":  # Exponents that give results of every size.
        reach = np.log(float(np.finfo(dtype).max)) * rng.uniform(-1.05, 1.01, x.size)
        return [abs(x), (reach / np.log(np.where(abs(x) == 1, 2, abs(x)))).astype(dtype)]
    return [x]


def distance(got: np.ndarray, want: np.ndarray) -> np.ndarray:
    """In units of the last place of `got`'s type. A wrong infinity or NaN is infinitely far."""
    info, rounded = np.finfo(got.dtype), want.astype(got.dtype)
    exponent = np.frexp(np.clip(abs(want), info.tiny, info.max))[1]
    ulps = abs(got - want) / np.ldexp(float(info.eps), exponent - 1)
    same_special = ~np.isfinite(got) & ((got == rounded) | (np.isnan(got) & np.isnan(want)))
    return np.where(same_special, 0, np.where(np.isnan(ulps), np.inf, ulps))


def exact_distance(function: Function, got: float, arguments) -> float:
    with mp.workprec(120):
        want = function.exact(*map(mp.mpf, arguments))
        exponent = max(mp.frexp(want)[1] if want else -1021, -1021)
        return float(abs(got - want) / mp.ldexp(1, exponent - 53))


@np.errstate(all="ignore")
def worst_error(name: str, dtype, count: int, run: Callable) -> tuple[float, list[float]]:
    """The largest error, and its arguments. `run(op, *arrays)` computes the function."""
    function, arrays = FUNCTIONS[name], samples(name, dtype, count)
    got = np.asarray(run(function.op, *arrays))
    errors = distance(got, function.approximate(*(x.astype(np.float64) for x in arrays)))
    if dtype == np.float64:
        judged = max(40, count // 1000)
        suspects = [*np.argsort(-errors)[:judged], *range(0, count // 2, count // (2 * judged))]
        suspects = [i for i in suspects if np.isfinite(got[i]) and got[i]]
        errors[np.isfinite(got) & (got != 0)] = 0
        for i in suspects:
            errors[i] = exact_distance(function, float(got[i]), [float(x[i]) for x in arrays])
    worst = errors.argmax()
    return float(errors[worst]), [float(x[worst]) for x in arrays]


def run_compiled(op: str, *arrays: np.ndarray) -> np.ndarray:
    tensor = f"tensor<{arrays[0].size}xf{8 * arrays[0].itemsize}>"
    names = [f"%x{i}" for i in range(len(arrays))]
    module = plait.parse(f"""
        func.func @main({", ".join(f"{x}: {tensor}" for x in names)}) -> {tensor} {{
          %y = "{op}"({", ".join(names)}) : ({", ".join([tensor] * len(arrays))}) -> {tensor}
          return %y : {tensor}
        }}""")
    return plait.compile(module, "cpu")(*arrays)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("functions", nargs="*", metavar="FUNCTION", default=list(FUNCTIONS))
    parser.add_argument("--samples", type=int, default=4_000_000)
    options = parser.parse_args()
    print("| function | float32 | float64 |\n| --- | --- | --- |")
    for name in options.functions:
        errors = [
            worst_error(name, dtype, options.samples, run_compiled)[0]
            for dtype in (np.float32, np.float64)
        ]
        print(f"| `{name}` | {errors[0]:.2f} | {errors[1]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
