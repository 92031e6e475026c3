"""NumPy's random numbers, which come as NumPy arrays. Only shuffling is changed.

NumPy shuffles a foreign array by swapping its rows, which loses some when rows are views.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from plait.numpy.arrays import Array


def _shuffle_with(shuffle: Callable[..., None], x: Any, **options: Any) -> None:
    if type(x) is Array:
        values = np.array(x)
        shuffle(values, **options)
        x[...] = values
    else:
        shuffle(x, **options)


def shuffle(x: Any) -> None:
    _shuffle_with(np.random.shuffle, x)


class RandomState(np.random.RandomState):
    def shuffle(self, x: Any) -> None:
        _shuffle_with(super().shuffle, x)


class Generator(np.random.Generator):
    def shuffle(self, x: Any, axis: Any = 0) -> None:
        _shuffle_with(super().shuffle, x, axis=axis)


def default_rng(seed: Any = None) -> Generator:
    return Generator(np.random.default_rng(seed).bit_generator)


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(np.random, name)
