"""Price a million options with NumPy, and then with plait: the same function, another import."""

import timeit

import numpy as np

import plait
import plait.numpy as xp


def call_price(m, spot, strike, years, rate=0.02, volatility=0.3):
    """Black and Scholes's formula in the namespace `m`, with a tanh for the normal distribution."""

    def normal(x):
        return 0.5 + 0.5 * m.tanh(0.7978845608 * (x + 0.044715 * x * x * x))

    spread = volatility * m.sqrt(years)
    d = (m.log(spot / strike) + (rate + volatility**2 / 2) * years) / spread
    return spot * normal(d) - strike * m.exp(-rate * years) * normal(d - spread)


def main():
    inputs = np.random.default_rng(0).uniform(0.5, 2, (3, 1_000_000)).astype(np.float32)
    arrays = [xp.asarray(x) for x in inputs]
    jitted = plait.jit(lambda *xs: call_price(xp, *xs))
    ways = {
        "numpy": lambda: call_price(np, *inputs),
        "plait, lazy": lambda: np.asarray(call_price(xp, *arrays)),
        "plait.jit": lambda: np.asarray(jitted(*inputs)),
    }
    for name, run in ways.items():
        mean = run().mean()  # The first call compiles.
        seconds = min(timeit.repeat(run, number=1, repeat=5))
        print(f"{name:12} mean price {mean:.4f} in {seconds * 1e3:6.2f} ms")


if __name__ == "__main__":
    main()
