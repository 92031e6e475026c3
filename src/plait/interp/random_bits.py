"""Random numbers. The counter-based generators lay their bits out exactly as XLA does.

Both are from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.constraints import Shape, check, replaced
from plait.interp.dynamic_shapes import shape_from
from plait.interp.numbers import Array, precise, widened
from plait.ir import Kind, Op, OpDef

_THREEFRY_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_THREEFRY_PARITY = 0x1BD11BDA
_PHILOX_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_PHILOX_KEY_STEPS = np.array([0x9E3779B9, 0xBB67AE85], np.uint32)


def _halves(words: Array) -> tuple[Array, Array]:
    """The low and the high 32 bits."""
    return words.astype(np.uint32), (words >> 32).astype(np.uint32)


def _threefry_2x32(key: Array, counters: Array) -> tuple[Array, Array]:
    low, high = _halves(key)
    keys = (low, high, low ^ high ^ _THREEFRY_PARITY)
    x, y = _halves(counters)
    x, y = x + keys[0], y + keys[1]
    for group in range(1, 6):
        for rotation in _THREEFRY_ROTATIONS[(group - 1) % 2]:
            x = x + y
            y = x ^ ((y << rotation) | (y >> (32 - rotation)))
        x, y = x + keys[group % 3], y + keys[(group + 1) % 3] + group
    return x, y


def _threefry(state: Array, shape: Shape, bits: int) -> tuple[Array, Array]:
    """Each counter gives one 64-bit element, or two narrower neighbours along one axis."""
    key, first = state
    if bits == 64:
        count = math.prod(shape)
        pairs = _threefry_2x32(key, first + np.arange(count, dtype=np.uint64))
        words = np.stack(pairs, -1).view(np.uint64)
    else:
        extents = shape or (1,)
        even = [d for d, extent in enumerate(extents) if extent % 2 == 0]
        axis = even[0] if even else extents.index(max(extents))
        half = replaced(extents, axis, (extents[axis] + 1) // 2)
        count = math.prod(half)
        pairs = _threefry_2x32(key, first + np.arange(count, dtype=np.uint64).reshape(half))
        words = np.stack(pairs, axis + 1).reshape(replaced(half, axis, 2 * half[axis]))
        words = words[tuple(map(slice, extents))]
    return np.array([key, first + np.uint64(count)]), words.reshape(shape)


def _philox_4x32(key: Array, low: Array, high: Array) -> Array:
    keys = np.array(_halves(key))
    a, b, c, d = *_halves(low), *_halves(high)
    for _ in range(10):
        a_low, a_high = _halves(a.astype(np.uint64) * _PHILOX_MULTIPLIERS[0])
        c_low, c_high = _halves(c.astype(np.uint64) * _PHILOX_MULTIPLIERS[1])
        a, b, c, d = c_high ^ b ^ keys[0], c_low, a_high ^ d ^ keys[1], a_low
        keys = keys + _PHILOX_KEY_STEPS
    return np.stack([a, b, c, d], -1)


def _philox(state: Array, shape: Shape, bits: int) -> tuple[Array, Array]:
    """Each 128-bit counter gives two 64-bit elements, or four narrower ones.

    In a state of two words, the key doubles as the counter's upper half.
    """
    key, low, high = np.resize(state, 3)
    size = math.prod(shape)
    count = -(-size // (2 if bits == 64 else 4))
    lows = low + np.arange(count + 1, dtype=np.uint64)
    highs = high + (lows < low)
    words = _philox_4x32(key, lows[:-1], highs[:-1]).reshape(-1)
    words = words.view(np.uint64) if bits == 64 else words
    return np.array([key, lows[-1], highs[-1]])[: len(state)], words[:size].reshape(shape)


def _rng_bit_generator(op: Op, state: Array) -> list[Array]:
    output = op.results[1].tensor
    element = output.element
    generate = _threefry if op["rng_algorithm"] == "THREE_FRY" else _philox
    words = np.ascontiguousarray(state).view(np.uint64)
    new_state, bits = generate(words, output.shape, element.bits)
    bits = (bits & ((1 << element.bits) - 1)).astype(f"u{element.dtype.itemsize}")
    return [new_state.view(state.dtype), bits.view(element.dtype)]


def _rng(op: Op, a: Array, b: Array, shape: Array) -> Any:
    """The specification leaves the generator and its seed open; each run differs."""
    type, generator = shape_from(op, shape), np.random.default_rng()
    if op["rng_distribution"] == "NORMAL":
        return (precise(a) + precise(b) * generator.standard_normal(type.shape)).astype(a.dtype)
    check(widened(a) < widened(b), "{}: the interval from {} to {} is empty", op.kind, a, b)
    if type.element.kind is not Kind.FLOAT:
        integers = generator.integers(int(a), int(b), type.shape, widened(a).dtype)
        return integers.astype(a.dtype)
    sample = (precise(a) + (precise(b) - precise(a)) * generator.random(type.shape)).astype(a.dtype)
    return np.where(sample < b, sample, a)  # Rounding may reach the end, which is left out.


RULES: dict[OpDef, Callable[..., Any]] = {
    hlo.RNG: _rng,
    hlo.RNG_BIT_GENERATOR: _rng_bit_generator,
}
