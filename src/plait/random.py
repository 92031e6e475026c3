"""Random numbers that are pure functions of a key. They are the same numbers that JAX gives.

Element i of a result is the Threefry hash of the key and i. So there is no state, the work fuses
into the kernel that uses the numbers, and neither threads nor sharding can change them.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import plait.numpy as xp
from plait.dialects import chlo
from plait.errors import PlaitTypeError, PlaitValueError
from plait.numpy.arguments import Shape, check_broadcast, checked_axis, checked_shape
from plait.numpy.arrays import Array
from plait.numpy.binding import apply, composite
from plait.numpy.conversion import as_array
from plait.numpy.data_types import DType, dtype_of, is_complex, is_inexact, is_integer
from plait.numpy.gathers import picked
from plait.numpy.primitives import bitcast, iota

__all__ = [
    "bernoulli",
    "bits",
    "categorical",
    "choice",
    "exponential",
    "fold_in",
    "gumbel",
    "key",
    "normal",
    "permutation",
    "randint",
    "split",
    "uniform",
]

# From Salmon and others, "Parallel random numbers: as easy as 1, 2, 3" (2011).
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA


def key(seed: Any) -> Array:
    """The key for an integer seed: an array of two `uint32`."""
    wide = _integer_scalar(seed, "a seed").astype(xp.uint64)
    return xp.stack([wide >> 32, wide]).astype(xp.uint32)


def split(key: Any, num: int | Shape = 2) -> Array:
    """`num` new keys, along the first axis. Use each key only once."""
    return _split(_checked(key), shape=checked_shape(num))


def fold_in(key: Any, data: Any) -> Array:
    """A new key, from a key and a 32-bit integer such as a step's number."""
    return _fold_in(_checked(key), _integer_scalar(data, "fold_in's data").astype(xp.uint32))


def bits(key: Any, shape: Any = (), dtype: Any = xp.uint64) -> Array:
    """Unsigned integers, of which each bit is as likely to be 1 as 0."""
    if dtype_of(dtype).kind != "u":
        raise PlaitTypeError(f"bits gives unsigned integers, not {dtype_of(dtype)}")
    return _bits(_checked(key), shape=checked_shape(shape), dtype=dtype_of(dtype))


def uniform(
    key: Any, shape: Any = (), dtype: Any = xp.float64, minval: Any = 0.0, maxval: Any = 1.0
) -> Array:
    """Floats from `minval` up to `maxval`."""
    shape, dtype = checked_shape(shape), _float_dtype(dtype)
    low, high = xp.asarray(minval, dtype), xp.asarray(maxval, dtype)
    _result_shape(shape, low.shape, high.shape)
    return xp.maximum(low, _fractions(_checked(key), shape=shape, dtype=dtype) * (high - low) + low)


def normal(key: Any, shape: Any = (), dtype: Any = xp.float64) -> Array:
    """Floats with the standard normal distribution."""
    above_minus_one = float(xp.finfo(_float_dtype(dtype)).eps) / 2 - 1
    return apply(chlo.ERF_INV, uniform(key, shape, dtype, above_minus_one)) * math.sqrt(2)


def exponential(key: Any, shape: Any = (), dtype: Any = xp.float64) -> Array:
    """Floats with the exponential distribution of mean 1."""
    return -xp.log1p(-uniform(key, shape, dtype))


def gumbel(key: Any, shape: Any = (), dtype: Any = xp.float64) -> Array:
    """Floats with the standard Gumbel distribution."""
    above_zero = xp.finfo(_float_dtype(dtype)).smallest_normal
    return -xp.log(-xp.log(uniform(key, shape, dtype, above_zero)))


def bernoulli(key: Any, p: Any = 0.5, shape: Any = None) -> Array:
    """Booleans that are true with probability `p`."""
    chance = as_array(p)
    return uniform(key, _result_shape(shape, chance.shape), chance.dtype) < chance


def randint(key: Any, shape: Any, minval: Any, maxval: Any, dtype: Any = xp.int64) -> Array:
    """Integers from `minval` up to, but without, `maxval`. An empty range gives `minval`."""
    dtype, low, high = dtype_of(dtype), as_array(minval), as_array(maxval)
    if not all(map(is_integer, (dtype, low.dtype, high.dtype))):
        raise PlaitTypeError("randint needs an integer dtype and integer bounds")
    shape = _result_shape(checked_shape(shape), low.shape, high.shape)
    return _randint(_checked(key), low, high, shape=shape, dtype=dtype)


def categorical(key: Any, logits: Any, axis: int = -1, shape: Any = None) -> Array:
    """Indices along `axis`, drawn with the probabilities `softmax(logits, axis)`."""
    logits = as_array(logits)
    axis = checked_axis(axis, logits.ndim)
    shape = _result_shape(shape, logits.shape[:axis] + logits.shape[axis + 1 :])
    place = len(shape) - (logits.ndim - 1 - axis)
    noise = gumbel(key, (*shape[:place], logits.shape[axis], *shape[place:]), logits.dtype)
    return xp.argmax(noise + logits, axis=place)


def permutation(key: Any, x: Any, axis: int = 0) -> Array:
    """`x` shuffled along an axis. An integer stands for `arange(x)`."""
    x = _population(x)
    count = x.shape[checked_axis(axis, x.ndim)]
    order = xp.arange(count)
    # Sorting by 32 random bits leaves ties, so it is repeated until they are very unlikely.
    for _ in range(math.ceil(3 * math.log(max(count, 1)) / math.log(2**32 - 1))):
        key, drawn = split(key)
        order = picked(order, xp.argsort(bits(drawn, count, xp.uint32), stable=True))
    return xp.take(x, order, axis=axis, mode="clip")


def choice(
    key: Any, a: Any, shape: Any = (), replace: bool = True, p: Any = None, axis: int = 0
) -> Array:
    """Draws from `a` along an axis, with the weights `p`. An integer stands for `arange(a)`."""
    a, shape = _population(a), checked_shape(shape)
    count, draws = a.shape[checked_axis(axis, a.ndim)], math.prod(shape)
    if draws > count and not (replace and count):
        raise PlaitValueError(f"cannot draw {draws} from a population of {count}")
    if p is None:
        chosen = randint(key, shape, 0, count) if replace else permutation(key, count)[:draws]
    elif (p := as_array(p) * 1.0).shape != (count,):
        raise PlaitValueError(f"p must have shape ({count},), not {p.shape}")
    elif replace:
        totals = xp.cumsum(p)
        chosen = xp.searchsorted(totals, totals[-1] * (1 - uniform(key, shape, p.dtype)))
    else:
        chosen = xp.argsort(-gumbel(key, count, p.dtype) - xp.log(p))[:draws]
    return xp.take(a, xp.reshape(chosen, shape), axis=axis, mode="clip")


def _checked(key: Any) -> Array:
    array = as_array(key)
    if array.shape != (2,) or array.dtype != xp.uint32:
        raise PlaitTypeError(
            f"expected one key, as plait.random.key(seed) gives, not {array.spec}; "
            "use vmap for a batch of keys"
        )
    return array


def _integer_scalar(value: Any, what: str) -> Array:
    array = as_array(value)
    if array.shape or not is_integer(array.dtype):
        raise PlaitTypeError(f"{what} must be one integer, not {array.spec}")
    return array


def _float_dtype(like: Any) -> DType:
    dtype = dtype_of(like)
    if not is_inexact(dtype) or is_complex(dtype):
        raise PlaitTypeError(f"this distribution needs a real floating-point dtype, not {dtype}")
    return dtype


def _result_shape(given: Any, *parameters: Shape) -> Shape:
    needed = xp.broadcast_shapes(*parameters)
    shape = needed if given is None else checked_shape(given)
    check_broadcast(needed, shape)
    return shape


def _population(x: Any) -> Array:
    array = as_array(x)
    return array if array.ndim else xp.arange(checked_shape(x)[0])


def _threefry(key: Array, first: Array, second: Array) -> tuple[Array, Array]:
    """Threefry-2x32 with 20 rounds: two random words from the key and two words of a counter."""
    words = key[0], key[1], key[0] ^ key[1] ^ _PARITY
    first, second = first + words[0], second + words[1]
    for group in range(1, 6):
        for amount in _ROTATIONS[(group - 1) % 2]:
            first = first + second
            second = first ^ (second << amount | second >> (32 - amount))
        first, second = first + words[group % 3], second + (words[(group + 1) % 3] + group)
    return first, second


def _hash_positions(key: Array, shape: Shape) -> tuple[Array, Array]:
    """Positions are made from an iota for each axis, so that a shard computes only its own."""
    dtype = np.dtype(xp.uint32 if math.prod(shape) < 2**32 else xp.uint64)
    position = xp.zeros(shape, dtype)
    for axis, extent in enumerate(shape):
        position = position * extent + iota(shape=shape, dtype=dtype, axis=axis)
    high = xp.zeros(shape, dtype) if dtype == xp.uint32 else position >> 32
    return _threefry(key, high.astype(xp.uint32), position.astype(xp.uint32))


@composite
def _split(key: Array, *, shape: Shape) -> Array:
    return xp.stack(_hash_positions(key, shape), axis=-1)


@composite
def _fold_in(key: Array, data: Array) -> Array:
    return xp.stack(_threefry(key, xp.zeros_like(data), data))


@composite
def _bits(key: Array, *, shape: Shape, dtype: DType) -> Array:
    first, second = _hash_positions(key, shape)
    if dtype == xp.uint64:
        return first.astype(dtype) << 32 | second.astype(dtype)
    return (first ^ second).astype(dtype)


@composite
def _fractions(key: Array, *, shape: Shape, dtype: DType) -> Array:
    """Floats in [0, 1): random bits make the fraction of a float in [1, 2)."""
    digits, word = round(-math.log2(xp.finfo(dtype).eps)), np.dtype(f"u{dtype.itemsize}")
    drawn = word if digits >= 8 else np.dtype(xp.uint8)
    fraction = _bits(key, shape=shape, dtype=drawn) >> (8 * drawn.itemsize - digits)
    return bitcast(fraction.astype(word) | int(np.ones((), dtype).view(word)), dtype=dtype) - 1


@composite
def _randint(key: Array, low: Array, high: Array, *, shape: Shape, dtype: DType) -> Array:
    """Twice as many bits as the result has, modulo the span, have almost no bias."""
    word, limits = np.dtype(f"u{max(dtype.itemsize, 4)}"), xp.iinfo(dtype)
    low, last = _within(low, limits), _within(high - (high > low).astype(high.dtype), limits)
    first = low.astype(dtype)
    span = xp.where(last > low, last.astype(word) - low.astype(word), 0) + 1  # 0 for every value.
    upper, lower = (_bits(k, shape=shape, dtype=word) for k in _split(key, shape=(2,)))
    root = 2 ** (4 * word.itemsize) % span
    offset = (upper % span * (root * root % span) + lower % span) % span
    return first + xp.where(span == 0, lower, offset).astype(dtype)


def _within(bound: Array, limits: Any) -> Array:
    own = xp.iinfo(bound.dtype)
    return xp.clip(bound, max(limits.min, own.min), min(limits.max, own.max))
