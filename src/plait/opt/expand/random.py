"""Random numbers, as elementwise integer ops on a counter.

The generators are Threefry-2x32-20 and Philox-4x32-10, from Salmon and others, "Parallel Random
Numbers: As Easy as 1, 2, 3". Counters and outputs are laid out as XLA does it, bit for bit.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import ml_dtypes

from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.index import ceil_div
from plait.ir import Kind, Op, TensorType, Value
from plait.ir.types import F32, F64, U32, U64
from plait.opt.expand.bitcasts import bitcast, stack_last, unsigned_like, unstack_last

_THREEFRY_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_THREEFRY_PARITY = 0x1BD11BDA
_PHILOX_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_PHILOX_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_SEED = TensorType((2,), U64)


def rng_bit_generator(b: TensorBuilder, op: Op) -> list[Value]:
    (state,), output = op.operands, op.results[1].tensor
    wide = state if state.tensor.element is U64 else b.reshape(state, (state.shape[0] // 2, 2))
    key, *counter = unstack_last(b, bitcast(b, wide, U64))
    words = output.with_element(U64 if output.element.bits == 64 else U32)
    generate = _threefry_words if op["rng_algorithm"] == "THREE_FRY" else _philox_words
    bits, counter = generate(b, key, counter, words)
    following = bitcast(b, stack_last(b, [key, *counter]), state.tensor.element)
    bits = b.convert(bits, unsigned_like(output.element))
    return [b.reshape(following, state.shape), bitcast(b, bits, output.element)]


def _halves(b: TensorBuilder, x: Value) -> list[Value]:
    return [b.convert(x, U32), b.convert(b.binary(hlo.SHIFT_RIGHT_LOGICAL, x, 32), U32)]


def _whole(b: TensorBuilder, low: Value, high: Value) -> Value:
    return b.binary(hlo.OR, b.convert(low, U64), b.binary(hlo.SHIFT_LEFT, b.convert(high, U64), 32))


def _count_from(b: TensorBuilder, start: Value, count: int) -> Value:
    return b.add(b.broadcast(start, [count], ()), b.iota(TensorType((count,), U64), 0))


def _threefry_words(
    b: TensorBuilder, key: Value, counter: list[Value], type: TensorType
) -> tuple[Value, list[Value]]:
    if type.element is U64:
        bits = _whole(b, *_threefry(b, key, _count_from(b, counter[0], type.size)))
        return b.reshape(bits, type.shape), [b.add(counter[0], type.size)]
    # A block's two words lie side by side along the first even dimension, or else the longest.
    shape = type.shape or (1,)
    d = next((d for d, n in enumerate(shape) if n % 2 == 0), shape.index(max(shape)))
    before, pairs, after = shape[:d], (shape[d] + 1) // 2, shape[d + 1 :]
    count = math.prod((*before, pairs, *after))
    words = _threefry(b, key, _count_from(b, counter[0], count))
    bits = b.concatenate([b.reshape(w, (*before, pairs, 1, *after)) for w in words], d + 1)
    bits = b.slice_along(b.reshape(bits, (*before, 2 * pairs, *after)), d, 0, shape[d])
    return b.reshape(bits, type.shape), [b.add(counter[0], count)]


def _threefry(b: TensorBuilder, key: Value, counter: Value) -> list[Value]:
    keys = _halves(b, b.broadcast(key, counter.shape, ()))
    keys.append(b.binary(hlo.XOR, b.binary(hlo.XOR, *keys), _THREEFRY_PARITY))
    x, y = map(b.add, _halves(b, counter), keys)
    for group in range(1, 6):
        for distance in _THREEFRY_ROTATIONS[(group - 1) % 2]:
            x = b.add(x, y)
            wrapped = b.binary(hlo.SHIFT_RIGHT_LOGICAL, y, 32 - distance)
            rotated = b.binary(hlo.OR, b.binary(hlo.SHIFT_LEFT, y, distance), wrapped)
            y = b.binary(hlo.XOR, x, rotated)
        x, y = b.add(x, keys[group % 3]), b.add(y, b.add(keys[(group + 1) % 3], group))
    return [x, y]


def _philox_words(
    b: TensorBuilder, key: Value, counter: list[Value], type: TensorType
) -> tuple[Value, list[Value]]:
    low = counter[0]
    high = counter[1] if len(counter) > 1 else key  # In a short state, the key doubles as this.

    def carried(new_low: Value) -> Value:
        old_low, old_high = (b.broadcast(v, new_low.shape, ()) for v in (low, high))
        return b.add(old_high, b.convert(b.compare("LT", new_low, old_low), U64))

    blocks = ceil_div(type.size * type.element.bits, 128)
    lows = _count_from(b, low, blocks)
    words = _philox(b, key, _halves(b, lows) + _halves(b, carried(lows)))
    if type.element is U64:
        words = [_whole(b, *words[:2]), _whole(b, *words[2:])]
    bits = b.slice(b.reshape(stack_last(b, words), [blocks * len(words)]), [0], [type.size])
    following = b.add(low, blocks)
    return b.reshape(bits, type.shape), [following, carried(following)][: len(counter)]


def _philox(b: TensorBuilder, key: Value, words: Sequence[Value]) -> list[Value]:
    keys = _halves(b, b.broadcast(key, words[0].shape, ()))
    for _ in range(10):
        (low0, high0), (low1, high1) = (
            _halves(b, b.multiply(b.convert(word, U64), multiplier))
            for word, multiplier in zip(words[::2], _PHILOX_MULTIPLIERS, strict=True)
        )
        first = b.binary(hlo.XOR, b.binary(hlo.XOR, high1, words[1]), keys[0])
        third = b.binary(hlo.XOR, b.binary(hlo.XOR, high0, words[3]), keys[1])
        words = [first, low1, third, low0]
        keys = list(map(b.add, keys, _PHILOX_KEY_STEPS))
    return list(words)


def rng(b: TensorBuilder, op: Op) -> Value | None:
    """Only a fresh seed is left for the runtime to draw."""
    type = op.result.tensor
    if type == _SEED:
        return None
    bounds = b.scalar(0, U64), b.scalar(2**64 - 1, U64), b.constant(_SEED.shape)
    seed = b.apply(hlo.RNG, *bounds, type=_SEED, rng_distribution="UNIFORM")
    key, counter = unstack_last(b, seed)
    bits, _ = _threefry_words(b, key, [counter], type.with_element(U64))
    first, second = (b.broadcast(bound, type.shape, ()) for bound in op.operands[:2])
    if op["rng_distribution"] == "NORMAL":
        return _normal(b, bits, first, second)
    uniform = _uniform_float if type.element.kind is Kind.FLOAT else _uniform_integer
    return uniform(b, bits, first, second)


def _fraction(b: TensorBuilder, bits: Value, digits: int, like: Value) -> Value:
    """A multiple of `2 ** -digits` in [0, 1), as a float at least as wide as `like`."""
    whole = b.binary(hlo.SHIFT_RIGHT_LOGICAL, bits, 64 - digits)
    return b.multiply(b.convert(whole, F64 if like.tensor.element is F64 else F32), 2.0**-digits)


def _uniform_integer(b: TensorBuilder, bits: Value, low: Value, high: Value) -> Value:
    start, stop = b.convert(low, U64), b.convert(high, U64)
    span = b.binary(hlo.MAXIMUM, b.subtract(stop, start), 1)
    return b.convert(b.add(start, b.binary(hlo.REMAINDER, bits, span)), low.tensor.element)


def _uniform_float(b: TensorBuilder, bits: Value, low: Value, high: Value) -> Value:
    element = low.tensor.element
    unit = _fraction(b, bits, ml_dtypes.finfo(element.dtype).nmant + 1, low)
    start, stop = (b.convert(bound, unit.tensor.element) for bound in (low, high))
    drawn = b.convert(b.add(start, b.multiply(unit, b.subtract(stop, start))), element)
    return b.select(b.compare("LT", drawn, high), drawn, low)  # Rounding may reach `high`.


def _normal(b: TensorBuilder, bits: Value, mean: Value, deviation: Value) -> Value:
    element = mean.tensor.element
    digits = 52 if element is F64 else 23
    inside = b.add(b.multiply(_fraction(b, bits, digits, mean), 2), 2.0**-digits - 1)
    standard = b.convert(b.multiply(b.apply(chlo.ERF_INV, inside), math.sqrt(2)), element)
    return b.add(mean, b.multiply(standard, deviation))
