"""A traced Python integer gives what a real one does, or raises. It never wraps round."""

import itertools
import operator

import numpy as np
import pytest
from support.arrays import assert_same

import plait
import plait.numpy as xp

EDGES = [0, 1, -1, 2, -3, 7, 62, 63, 64, 2**31, -(2**32), 3037000500, 2**62, 2**63 - 1, -(2**63)]
BINARY = ["add", "sub", "mul", "floordiv", "mod", "truediv", "lshift", "rshift", "pow"]
BYTES = np.array([0, 100, 255], np.uint8)


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except (ArithmeticError, ValueError) as error:
        return error


def in_a_loop(function):
    """`function` of Python integers that a loop carries, whose values no trace can know."""

    @plait.jit
    def compiled(*numbers):
        return plait.scan(lambda state, _: (state, function(*state)), numbers, length=1)[1]

    return lambda *numbers: compiled(*numbers).item()


def assert_as_python(traced, function, *numbers):
    want, got = outcome(function, *numbers), outcome(traced, *numbers)
    if isinstance(want, Exception):
        assert isinstance(got, type(want)), numbers
    elif isinstance(got, plait.PlaitError):
        assert type(want) is float or not -(2**63) <= want < 2**63, numbers
    else:
        assert got == (pytest.approx(want, rel=1e-15) if type(want) is float else want), numbers


@pytest.mark.parametrize("name", BINARY)
def test_binary_operators_at_the_edges(name):
    function = getattr(operator, name)
    traced = in_a_loop(function)
    for x, y in itertools.product(EDGES, EDGES):
        if name not in ("lshift", "pow") or abs(y) <= 64:
            assert_as_python(traced, function, x, y)


@pytest.mark.parametrize(
    "function", [operator.neg, abs, lambda n: n**2, lambda n: n**5, lambda n: n**21]
)
def test_unary_operators_at_the_edges(function):
    traced = in_a_loop(function)
    for x in EDGES:
        assert_as_python(traced, function, x)


@pytest.mark.parametrize("base", [2, 10, -3])
def test_a_power_that_is_used_as_a_float_may_be_a_fraction_or_huge(base):
    scale, x = plait.jit(lambda x, n: x * base**n), np.full(2, 1.5)
    for n in range(-15, 16):
        assert np.array_equal(scale(x, n), x * base**n)
    for n in (-200, -40, 40, 200):
        assert np.allclose(scale(x, n), x * float(base**n), rtol=1e-15, atol=0)


def test_a_loop_counter_can_be_a_negative_exponent():
    total = lambda x: plait.fori_loop(0, 70, lambda i, total: total + x * 2**-i, 0.0)  # noqa: E731
    for function in (total, plait.jit(total), plait.grad(total)):
        assert float(function(np.float64(1))) == 2


def test_a_power_that_is_used_as_an_integer_is_one():
    assert_same(plait.jit(lambda x, n: x[2**n] * 3**n)(np.arange(9), 3), np.int64(8 * 27))


@pytest.mark.parametrize(
    ("function", "n"),
    [
        (lambda x, n: 2**n, -3),
        (lambda x, n: x.astype(int) * (2**n + 1), -1),
        (lambda x, n: x * (n * n * n), 3 * 10**9 + 1),
        (lambda x, n: x + (1 << n) % 1000, 70),
        (lambda x, n: x + (n * 6364136223846793005 + 1) % 2**32, 12345),
        (lambda x, n: xp.floor_divide(7, n), 0),
    ],
)
def test_jit_has_pythons_answer_where_64_bits_do_not(function, n):
    jitted, x = plait.jit(function), np.arange(3.0)
    for number in (n, 1, n):
        assert_same(jitted(x, number), np.asarray(function(x, number)))


def test_a_function_that_has_written_is_not_called_twice():
    @plait.jit
    def step(calls, n):
        calls += 1
        return n * n

    calls = np.zeros(1)
    for count in (1, 2):
        with pytest.raises(OverflowError, match="outgrown 64 bits"):
            step(calls, 2**40)
        assert calls[0] == count


def test_truths_add_as_integers():
    assert plait.jit(lambda a, b: (a > 0) + (b > 0))(1, 2).item() == 2


def assigned(x, key, n):
    x = x.copy()
    x[key] = n
    return x


MEETINGS = {
    "add": lambda m, x, n: x + n,
    "maximum": lambda m, x, n: m.maximum(x, n),
    "power": lambda m, x, n: x**n,
    "less": lambda m, x, n: x < n,
    "divide": lambda m, x, n: x / n,
    "upper bound": lambda m, x, n: m.clip(x, 0, n),
    "lower bound": lambda m, x, n: m.clip(x, n, None),
    "element": lambda m, x, n: assigned(x, 1, n),
    "elements": lambda m, x, n: assigned(x, [0, 2], n),
    "full": lambda m, x, n: m.full_like(x, n),
    "stack": lambda m, x, n: m.stack([x[1], n]),
    "array_equal": lambda m, x, n: m.asarray(m.array_equal(x[0], n)),
    "power of zero": lambda m, x, n: x + n**0,
    "asarray": lambda m, x, n: m.asarray(n, dtype=x.dtype),
}


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint64"])
@pytest.mark.parametrize("name", MEETINGS)
def test_one_that_does_not_fit_an_array_does_as_in_numpy(name, dtype):
    x, traced = BYTES.astype(dtype), plait.jit(lambda x, n: MEETINGS[name](xp, x, n))
    for n in (-40000, -1, 3, 255, 256, 40000):
        want, got = outcome(MEETINGS[name], np, x, n), outcome(traced, x, n)
        if isinstance(want, Exception):
            assert isinstance(got, type(want)), n
        else:
            assert_same(got, want)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: plait.cond(x[0] == 0, lambda: n, lambda: x[1]),
        lambda x, n: plait.fori_loop(0, 1, lambda i, total: total + x[0], n),
        lambda x, n: plait.fori_loop(x[0], n, lambda i, last: i + 1, x[0]),
    ],
)
def test_one_must_fit_the_dtype_of_a_branch_or_a_loop(function):
    jitted = plait.jit(function)
    assert_same(jitted(BYTES, 255), np.uint8(255))
    with pytest.raises(OverflowError, match="256 out of bounds for uint8"):
        jitted(BYTES, 256)


def test_a_cast_that_is_asked_for_wraps():
    assert plait.jit(lambda n: n.astype(xp.uint8))(257).item() == 1
    assert plait.jit(lambda n: n.astype(int) * 4)(2**62).item() == 0


@pytest.mark.parametrize("jit", [plait.jit, lambda f: f], ids=["jit", "lazy"])
@pytest.mark.parametrize("base", [10, np.array([2, 1], np.int8)])
def test_integer_arrays_have_no_negative_powers(base, jit):
    power = jit(lambda n: base**n)
    assert_same(power(xp.asarray([2, 0])), base ** np.array([2, 0]))
    with pytest.raises(ValueError, match="negative integer power"):
        power(xp.asarray([2, -1]))


FUNCTIONS = {
    "square": lambda m, n: m.square(n),
    "add": lambda m, n: m.add(n, 1),
    "maximum": lambda m, n: m.maximum(n, n),
    "power": lambda m, n: m.power(n, 2),
    "sqrt": lambda m, n: m.sqrt(n),
    "clip": lambda m, n: m.clip(n, 0, 99),
    "round": lambda m, n: m.round(n),
    "nan_to_num": lambda m, n: m.nan_to_num(n),
    "broadcast_arrays": lambda m, n: m.broadcast_arrays(n, n)[0],
    "operators": lambda m, n: round(abs(-n) ** 2 // +n + divmod(n, 2)[0] + n.imag, 1),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize(("x", "n"), [(BYTES, 15), (BYTES.astype(np.float32), 15.5)])
def test_a_function_gives_a_numpy_number_and_an_operator_a_python_one(name, x, n):
    function = lambda x, n: x + FUNCTIONS[name](xp, n)  # noqa: E731
    for got in (plait.jit(function)(x, n), function(xp.asarray(x), n)):
        assert_same(got, x + FUNCTIONS[name](np, n))


FLOATS = [0.0, -0.0, 1.5, -2.0, 0.5, 1e200, -1e-200, np.inf, 0, -1]


@pytest.mark.parametrize("name", ["truediv", "floordiv", "mod", "pow"])
@pytest.mark.parametrize("constant", [None, 0, 1])
def test_floats_raise_and_turn_complex_as_pythons_do(name, constant):
    """`constant` is the position of the operand that is written in the program."""
    function = getattr(operator, name)
    jitted = plait.jit(function, static_argnums=() if constant is None else constant)
    for pair in itertools.product(FLOATS, FLOATS):
        if name == "floordiv" and np.inf in pair:  # That follows the Array API standard.
            continue
        want, got = outcome(function, *pair), outcome(jitted, *pair)
        if isinstance(want, Exception):
            assert isinstance(got, type(want)), pair
        else:
            assert got.item() == pytest.approx(want, rel=1e-15, abs=0, nan_ok=True), pair


def test_a_float_in_a_loop_cannot_turn_complex():
    with pytest.raises(plait.PlaitError, match=r"integers\.py.*is complex"):
        in_a_loop(lambda x: x**0.5)(-1.0)
