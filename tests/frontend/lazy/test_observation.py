"""Which ways to use a length need a new trace for each, and that none gives a stale result."""

import math

import numpy as np
import pytest

import plait
import plait.numpy as xp
from plait.frontend.lazy.observation import awaited


def layer_norm(x):
    width = x.shape[-1]
    centred = x - x.sum(-1, keepdims=True) / width
    return centred / (centred * centred).sum(-1, keepdims=True) / (width - 1)


def unpacked(x):
    rows, _, width = x[:, None].shape
    _, _ = x.shape
    return x.sum(-1) / rows * width**-0.5


def in_place(x):
    total = x.sum(-1)
    total /= x.shape[1]
    return total


def also_compared(x):
    width = x.shape[-1]
    return x / width if width % 2 else x * width


def set_twice(x):
    width = x.shape[-1]
    x = x / width
    width = 43
    return x * width


def one_of_two(x, is_fixed=True):
    width = x.shape[-1]
    return x / (43 if is_fixed else width)


def in_a_loop(x):
    width = x.shape[-1]
    for left in (x, 3.0):
        x = x + left / width
    return x


def by_its_name(x):
    width = x.shape[-1]
    return x / width + locals()["width"]


def in_a_closure(x):
    width = x.shape[-1]
    return x / width + (lambda: float(width))()


def in_a_generator(x):
    def parts():
        yield x / x.shape[-1]

    return next(parts())


class Checking:
    def __truediv__(self, other):
        return other * (type(other) is int)


def divided(left, x):
    return left / x.shape[-1]


OPERANDS = [
    lambda x: x.sum(-1) / x.shape[-1],
    lambda x: x.sum() / x.size,
    lambda x: (lambda y: y.sum(0) / len(y))(x.T),
    lambda x: x / (x.shape[1] // 2 + 0.5) - x.shape[1],
    lambda x: x.astype(np.int32) * x.shape[1],
    layer_norm,
    unpacked,
    in_place,
]
OTHERS = [
    lambda x: x * (x.shape[1] - 44),
    lambda x: x * (1 / x.shape[-1]),
    lambda x: x / math.sqrt(x.shape[-1]),
    lambda x: x * (Checking() / x.shape[-1]),
    lambda x: x * len([0] * x.shape[-1]),
    lambda x: x * (x.shape[-1] - 43.5) ** 0.5,
    lambda x: divided(x, x) * divided(2.0, x),
    lambda x: divided(2.0, x) * divided(x, x),
    also_compared,
    set_twice,
    one_of_two,
    in_a_loop,
    by_its_name,
    in_a_closure,
    in_a_generator,
]


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "interpreter")


@pytest.mark.parametrize("function", [*OPERANDS, *OTHERS])
def test_a_length_is_followed_wherever_it_goes(function):
    jitted = plait.jit(function)
    for n in (40, 43, 46, 44, 47, 42, 45):
        x = np.random.default_rng(n).normal(size=(3, n))
        np.testing.assert_allclose(jitted(x), function(x), rtol=1e-12, strict=True)
    assert not awaited
    if function in OPERANDS:
        assert len(jitted._recordings) <= 4


def test_an_operand_that_outgrows_its_dtype_raises():
    jitted = plait.jit(lambda x: x * len(x))
    assert [jitted(np.ones(n, np.int8))[0].item() for n in (100, 110, 127)] == [100, 110, 127]
    with pytest.raises(OverflowError):
        jitted(np.ones(128, np.int8))


def test_a_traced_python_number_still_divides_as_python_does():
    jitted = plait.jit(lambda x, k: xp.sum(x) + k / (len(x) - 44))
    assert [jitted(np.zeros(n), 4).item() for n in (40, 42, 43)] == [-1, -2, -4]
    with pytest.raises(ZeroDivisionError):
        jitted(np.zeros(44), 4)


def test_a_gradient_follows_a_length():
    jitted = plait.jit(plait.grad(lambda x: (x * x).sum() / len(x)))
    assert [jitted(np.ones(n))[0].item() for n in range(40, 46)] == [2 / n for n in range(40, 46)]
    assert len(jitted._recordings) == 2


def test_a_function_never_catches_an_error_that_only_a_symbolic_length_raises():
    def function(x):
        try:
            return x * float(2.0 ** (xp.ones(()) / len(x)))  # An exponent cannot be symbolic.
        except TypeError:
            return x

    jitted = plait.jit(function)
    for n in range(40, 44):
        np.testing.assert_allclose(jitted(np.ones(n)), 2 ** (1 / n))
