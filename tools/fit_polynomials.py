"""Fits the polynomials behind plait's float functions, and writes `coefficients.py`.

    python tools/fit_polynomials.py

Each fit has the fewest terms whose weighted error meets its tolerance. Coefficients are rounded
one at a time, from the constant term up, and those that remain are refitted to make up for it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from mpmath import mp, mpf

OUTPUT = Path(__file__).parent.parent / "src/plait/backend/codegen/elements/coefficients.py"
POINTS = 300
LAWSON_STEPS = 40
mp.dps = 80


@dataclass(frozen=True)
class Fit:
    name: str
    formula: str  # What the polynomial P is for.
    # Gives, at a point, the value that P should have and what an error in it is multiplied by.
    target: Callable[[mpf], tuple[mpf, mpf]]
    intervals: dict[int, tuple[float, float]]  # By the width of the float.
    tolerance: float = 0.25  # In units of that float's epsilon.


def both(low: float, high: float) -> dict[int, tuple[float, float]]:
    return {32: (low, high), 64: (low, high)}


def after_linear_term(function):
    """For function(x) = x + x^2 P(x)."""
    return lambda x: ((function(x) - x) / x**2, x**2 / function(x))


def odd(function):
    """For function(x) = x + x z P(z), where z = x^2."""

    def target(z):
        ratio = function(mp.sqrt(z)) / mp.sqrt(z)
        return (ratio - 1) / z, z / ratio

    return target


def cosine(z):
    return (mp.cos(mp.sqrt(z)) - 1) / z, z / mp.cos(mp.sqrt(z))


def atanh_tail(z):
    s = mp.sqrt(z)
    return (2 * mp.atanh(s) - 2 * s - 2 * s**3 / 3) / s**5, z**2 / 2


def erf(x):
    return -mp.log(mp.erfc(x)) / x - 1, x * mp.erfc(x) / mp.erf(x)


def erfc(u):
    v = u + 0.5
    x = v / (1 - v)
    return (mp.log(mp.erfc(x) * (1 + x)) + x**2) / v, v


def erf_inv_centre(u):
    x = mp.sqrt(-mp.expm1(-(u + 2)))
    return mp.erfinv(x) / x - 1, x / mp.erfinv(x)


def erf_inv_tail(u):
    root = 1 / (u + 0.3125)
    return mp.erfinv(mp.sqrt(-mp.expm1(-(root**2)))) / root - 1, 1


def stirling(z):
    x = 1 / mp.sqrt(z)
    return (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2) * x, 1 / x**2


def digamma_near_root(t):
    return mp.digamma(t + 1.5) / (t + 1.5 - DIGAMMA_ROOT)


def digamma_tail(z):
    x = 1 / mp.sqrt(z)
    return (mp.log(x) - 1 / (2 * x) - mp.digamma(x)) / z, z / 2


DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)
HALF_LN2 = 0.3467
EIGHTH_TURN_SQUARED = 0.625  # A little over (pi/4)^2, as the reduction may miss by a little.
SHORT = 2.0**19  # A tolerance for doubles that only serve a float32 result.

FITS = [
    Fit("EXP", "exp(r) = 1 + r + r^2 P(r)", after_linear_term(mp.expm1), both(-HALF_LN2, HALF_LN2)),
    Fit(
        "SHORT_EXP",
        "The same, to 31 bits",
        after_linear_term(mp.expm1),
        {64: (-HALF_LN2, HALF_LN2)},
        4 * SHORT,
    ),
    Fit("LOG", "log(1 + f) = f + f^2 P(f)", after_linear_term(mp.log1p), both(-0.25, 0.5), 0.4),
    Fit(
        "SHORT_LOG", "The same, to 33 bits", after_linear_term(mp.log1p), {64: (-0.25, 0.5)}, SHORT
    ),
    Fit("ATANH", "2 atanh(s) = 2 s + 2/3 s^3 + s^5 P(s^2)", atanh_tail, {64: (0, 0.0401)}, 1e-4),
    Fit("SINH", "sinh(x) = x + x^3 P(x^2)", odd(mp.sinh), both(0, 1)),
    Fit("SIN", "sin(r) = r + r^3 P(r^2)", odd(mp.sin), both(0, EIGHTH_TURN_SQUARED)),
    Fit("COS", "cos(r) = 1 + r^2 P(r^2)", cosine, both(0, EIGHTH_TURN_SQUARED), 0.4),
    Fit("TAN", "tan(r) = r + r^3 P(r^2)", odd(mp.tan), both(0, EIGHTH_TURN_SQUARED)),
    Fit("ASIN", "asin(x) = x + x^3 P(x^2)", odd(mp.asin), both(0, 0.25)),
    Fit("ATAN", "atan(x) = x + x^3 P(x^2)", odd(mp.atan), both(0, 1)),
    Fit("ERF", "erfc(x) = exp(-x - x P(x))", erf, {32: (0, 4), 64: (0, 6)}),
    Fit(
        "ERFC",
        "erfc(x) = exp(v P(v - 1/2) - x^2) / (1 + x), where v = x / (1 + x)",
        erfc,
        {32: (-0.5, 0.412), 64: (-0.5, 0.466)},
    ),
    Fit(
        "ERF_INV",
        "erf_inv(x) = x + x P(w - 2), where w = -log(1 - x^2)",
        erf_inv_centre,
        both(-2, 3),
    ),
    Fit(
        "ERF_INV_TAIL",
        "erf_inv(x) = sqrt(w) (1 + P(1 / sqrt(w) - 5/16))",
        erf_inv_tail,
        {32: (-0.063, 0.135), 64: (-0.147, 0.135)},
    ),
    Fit(
        "LGAMMA",
        "lgamma(2 + t) = t / 2 + t P(t)",
        lambda t: (mp.loggamma(2 + t) / t - 0.5, 8),
        {64: (-0.5, 0.5)},
    ),
    Fit(
        "STIRLING",
        "lgamma(x) = (x - 1/2) log(x) - x + log(2 pi) / 2 + P(1 / x^2) / x",
        stirling,
        {64: (0, 1 / 64)},
    ),
    Fit(
        "DIGAMMA",
        "digamma(x) = (x - root) (1 + P(x - 3/2))",
        lambda t: (digamma_near_root(t) - 1, 1 / digamma_near_root(t)),
        {64: (-0.5, 0.5)},
    ),
    Fit(
        "DIGAMMA_TAIL",
        "digamma(x) = log(x) - 1 / (2 x) - P(1 / x^2) / x^2",
        digamma_tail,
        {64: (0, 1 / 64)},
    ),
]


class Problem:
    """A weighted fit on Chebyshev points. Errors are exact; corrections are found in doubles."""

    def __init__(self, target, low: float, high: float) -> None:
        self.centre, self.radius = mpf(low + high) / 2, mpf(high - low) / 2
        self.nodes = np.cos(np.pi * (np.arange(POINTS) + 0.5) / POINTS)
        self.points = [self.centre + self.radius * node for node in self.nodes]
        self.values, weights = zip(*map(target, self.points), strict=True)
        self.weights = np.abs(np.array(weights, float))

    def errors(self, coefficients) -> np.ndarray:
        pairs = zip(self.points, self.values, strict=True)
        misses = [value - mp.polyval(coefficients[::-1], x) for x, value in pairs]
        return self.weights * np.array(misses, float)

    def improve(self, coefficients, fixed: int = 0):
        """Move all but the first `fixed` coefficients towards the least largest error."""
        free = len(coefficients) - fixed
        factors = self.weights * np.array(self.points, float) ** fixed
        basis = np.polynomial.chebyshev.chebvander(self.nodes, free - 1) * factors[:, None]
        correction = self._in_powers(minimax(basis, self.errors(coefficients)))
        moved = [c + d for c, d in zip(coefficients[fixed:], correction, strict=True)]
        return coefficients[:fixed] + moved

    def _in_powers(self, chebyshev: np.ndarray):
        series = np.polynomial.chebyshev.cheb2poly(np.array([mpf(c) for c in chebyshev]))
        node = np.polynomial.Polynomial([-self.centre / self.radius, 1 / self.radius])
        powers = list(np.polynomial.Polynomial(series)(node).coef)
        return powers + [mpf(0)] * (len(chebyshev) - len(powers))


def minimax(basis: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Lawson's algorithm: least squares, weighted ever more where the error is largest."""
    emphasis = np.ones(len(values))
    orthogonal, triangle = np.linalg.qr(basis)
    for _ in range(LAWSON_STEPS):
        root = np.sqrt(emphasis)
        solution = np.linalg.lstsq(orthogonal * root[:, None], values * root)[0]
        emphasis *= np.abs(values - orthogonal @ solution)
        emphasis = emphasis / emphasis.max() + 1e-12
    return np.linalg.solve(triangle, solution)


def solve(fit: Fit, bits: int) -> list[float]:
    problem, rounded = Problem(fit.target, *fit.intervals[bits]), np.dtype(f"float{bits}").type
    tolerance = fit.tolerance * float(np.finfo(rounded).eps)
    coefficients = []
    while True:
        coefficients = problem.improve([*coefficients, mpf(0)])
        if np.abs(problem.errors(coefficients)).max() < tolerance:
            break
    for i in range(len(coefficients)):
        coefficients = problem.improve(coefficients, i)
        coefficients[i] = mpf(float(rounded(float(coefficients[i]))))
    error = np.abs(problem.errors(coefficients)).max() / np.finfo(rounded).eps
    print(f"{fit.name} {bits}: {len(coefficients)} terms, error {error:.3g} epsilon")
    return [float(str(rounded(float(c)))) for c in coefficients]


def rows(numbers: list[float], indent: str) -> str:
    lines = [", ".join(map(repr, numbers[i : i + 3])) for i in range(0, len(numbers), 3)]
    return "".join(f"{indent}{line},\n" for line in lines)


def main() -> None:
    text = (
        '"""Written by tools/fit_polynomials.py. Keys are widths; constant terms come first."""\n'
    )
    text += "\n# fmt: off\n"
    for fit in FITS:
        text += f"\n# {fit.formula}\n{fit.name} = {{\n"
        for bits in fit.intervals:
            text += f"    {bits}: (\n{rows(solve(fit, bits), ' ' * 8)}    ),\n"
        text += "}\n"
    root = float(DIGAMMA_ROOT)
    text += f"\nDIGAMMA_ROOT = ({root!r}, {float(DIGAMMA_ROOT - root)!r})\n"
    with mp.workprec(1400):
        digits = f"{int(mp.floor(2 / mp.pi * 2**1216)):x}"
    lines = "".join(f'    "{digits[i : i + 76]}"\n' for i in range(0, len(digits), 76))
    text += f"\n# The fraction of 2 / pi, in hexadecimal.\nTWO_OVER_PI = (\n{lines})\n"
    OUTPUT.write_text(text)


if __name__ == "__main__":
    main()
