"""The functions that NumPy lacks, or defines otherwise than XLA. All work in double precision."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.interp.numbers import Array


def from_scipy(name: str) -> Callable[..., Any]:
    """A function of `scipy.special`, which is slow to import and so waits for the first call."""
    return lambda *arguments: getattr(importlib.import_module("scipy.special"), name)(*arguments)


def atan2(y: Array, x: Array) -> Any:
    if x.dtype.kind != "c":
        return np.arctan2(y, x)
    return -1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y))


def cbrt(x: Array) -> Any:
    return np.power(x, 1 / 3) if x.dtype.kind == "c" else np.cbrt(x)


def log1p(x: Array) -> Any:
    # NumPy's complex log1p adds the 1 first, and loses small real parts.
    return from_scipy("log1p")(x) if x.dtype.kind == "c" else np.log1p(x)


def logistic(x: Array) -> Any:
    is_negative = x.real < 0
    small = np.exp(np.where(is_negative, x, -x))
    return np.where(is_negative, small, 1) / (1 + small)


def erf_inv(x: Array) -> Any:
    return np.copysign(from_scipy("erfinv")(x), x)  # SciPy loses the sign of -0.


def lgamma(x: Array) -> Any:
    is_tiny = np.abs(x) < 1e-300  # SciPy goes by 1 / x, which may overflow.
    finite = np.where(is_tiny, -np.log(np.abs(x)), from_scipy("gammaln")(x))
    return np.where(np.isinf(x), np.inf, finite)


def digamma(x: Array) -> Any:
    return np.where(x == 0, np.nan, from_scipy("digamma")(x))


def zeta(x: Array, q: Array) -> Any:
    """At a pole, only an even power tends to the same infinity from both sides."""
    is_pole = (q <= 0) & (q == np.floor(q)) & (x != 1)
    return np.where(is_pole & (x % 2 != 0), np.nan, from_scipy("zeta")(x, q))


def polygamma(n: Array, x: Array) -> Any:
    sign = np.where(n % 2 == 1, 1, -1)
    higher = sign * from_scipy("gamma")(n + 1) * zeta(n + 1, x)
    is_order = (n >= 0) & (n == np.floor(n))
    return np.where(is_order, np.where(n == 0, digamma(x), higher), np.nan)
