import collections
import functools

import numpy as np
import pytest
from support.arrays import assert_same, normal

import plait
import plait.numpy as xp
from plait import PlaitError
from plait.dialects import stablehlo as hlo
from plait.frontend.tracing.trace import trace
from plait.ir import TensorType, verify
from plait.ir.types import F32

X = normal(6, dtype="float32")


def counted(function, **options):
    calls = []

    @functools.wraps(function)
    def spy(*arguments, **keywords):
        calls.append(None)
        return function(*arguments, **keywords)

    return plait.jit(spy, **options), calls


def test_traces_once_for_each_signature():
    double, calls = counted(lambda x: x * 2)
    strided, swapped = np.repeat(X, 2)[::2], X.astype(">f4")
    for x in (X, X, xp.asarray(X), xp.asarray(X) + 0, xp.asarray(X)[:], strided, swapped):
        assert_same(double(x), X * 2)
    assert len(calls) == 1
    assert_same([double(X[:2]), double(X.astype(int))], [X[:2] * 2, X.astype(int) * 2])
    assert len(calls) == 3


def test_trees_and_keywords():
    Pair = collections.namedtuple("Pair", "a b")
    function = plait.jit(lambda tree, *, by: {"sum": Pair(tree["a"] + tree["b"][0] * by, None)})
    result = function({"a": X, "b": [X]}, by=X)
    assert result["sum"].b is None
    assert_same(result["sum"].a, X + X * X)


def test_python_scalars_are_weak_and_not_static():
    def scale(x, rate):
        rate *= 2
        return x * (rate + 1)

    scaled, calls = counted(scale)
    for rate in (0.5, 2.0):
        assert_same(scaled(X, rate), scale(X, rate))
    assert len(calls) == 1


def test_static_arguments_by_position_or_name():
    head, calls = counted(lambda x, n, fill=0: xp.full(n, fill) + x[:n], static_argnames="n")
    assert [head(X, 2).size, head(X, n=3).size, head(X, 2).size, len(calls)] == [2, 3, 2, 2]
    constant = plait.jit(lambda value: xp.asarray(value), static_argnums=-1)
    assert [repr(constant(v).item()) for v in (1, 1.0, True, 0.0, -0.0)] == [
        "1", "1.0", "True", "0.0", "-0.0"
    ]  # fmt: skip
    with pytest.raises(TypeError, match="hashable"):
        head(X, [2])
    with pytest.raises(ValueError, match="'m'"):
        plait.jit(lambda x, n: x, static_argnames="m")


def test_results_alias_nothing():
    data = X.copy()
    first, second, tail = plait.jit(lambda x: (x, x, x[1:]))(data)
    data[:] = 0
    first[0] = 9
    assert_same((second, tail), (X, X[1:]))


def test_nested_calls_inline_and_see_outer_arrays():
    box = []
    inner = plait.jit(lambda y: y * box[-1][::-1])

    @plait.jit
    def outer(x):
        box.append(x + 1)
        first = inner(x)
        box.append(x + 2)
        return first + inner(x)

    assert_same(outer(X), X * (2 * X[::-1] + 3))
    assert list(outer.lower(X).functions) == ["main"]


def test_a_view_read_in_an_inner_trace_is_still_good_outside():
    def outer(x):
        tail = x[1:]
        return plait.jit(lambda: tail * 2)() + tail

    assert_same(plait.jit(outer)(X), X[1:] * 3)


def test_large_closed_over_arrays_are_not_baked():
    data = normal(1000)
    weights = xp.asarray(data) * 2
    function = plait.jit(lambda x: x[0] * weights)
    assert_same(function(X), X[0] * data * 2)
    assert [x.shape for x in trace(lambda x: x[0] * weights, X).captured] == [(1000,)]
    assert len(function.lower(X).entry().type.arguments) == 1


def test_donation_ends_an_array_but_not_what_was_made_from_it():
    step = plait.jit(lambda state, x: {"w": state["w"] + x}, donate_argnums=0)
    w, host = xp.asarray(X), X.copy()
    earlier = w * 2
    results = step({"w": w}, w), step({"w": host}, X)
    assert_same([results, earlier], [X * 2] * 3)
    assert (host == X).all()
    with pytest.raises(PlaitError, match="donated"):
        w + 1


def test_lowered_ops_know_the_users_lines():
    def function(x, pair):
        y = xp.sin(x)
        return y * pair[0]

    module = plait.jit(function).lower(TensorType((6,), F32), (X, 1.0))
    verify(module)
    body, line = module.entry().body, function.__code__.co_firstlineno
    assert [value.name for value in body.arguments] == ["x", "pair_0", "pair_1"]
    assert [(op.kind, op.location[:2]) for op in body.ops] == [
        (hlo.SINE, (__file__, line + 1)),
        (hlo.MULTIPLY, (__file__, line + 2)),
    ]
    (result,) = plait.compile(plait.parse(str(module)))(X, X, np.array(1.0))
    np.testing.assert_allclose(result, np.sin(X) * X, rtol=1e-6)


def test_untraced_arrays_can_be_read_while_tracing():
    assert plait.jit(lambda x: x[: int(xp.arange(3).sum())])(X).shape == (3,)


@pytest.mark.parametrize(
    ("function", "argument", "words"),
    [
        (lambda x: x if x[0] > 0 else -x, X, "plait.cond"),
        (lambda x: np.asarray(x), X, "being traced"),
        (lambda n: xp.zeros(n), 3, "static_argnums"),
        (lambda n: xp.arange(9)[n : n + 2], 3, "traced bounds"),
        (lambda x: x, "text", "type str"),
        (lambda x: "text", X, "returned a str"),
    ],
)
def test_what_cannot_be_traced_says_why(function, argument, words):
    with pytest.raises(PlaitError, match=words):
        plait.jit(function)(argument)
    assert (xp.asarray(1) + 1).item() == 2  # The trace has been closed.


def test_a_leaked_array_fails_where_it_is_used():
    leaked = []
    plait.jit(lambda x: leaked.append(x * 2))(X)
    for use in (lambda: leaked[0] + 1, lambda: plait.jit(lambda y: y + leaked[0])(X)):
        with pytest.raises(PlaitError, match="leaked out of <lambda>"):
            use()


def test_methods_can_be_jitted():
    class Model:
        rate = 3

        @plait.jit(static_argnums=0)
        def apply(self, x):
            return x * self.rate

    assert_same(Model().apply(X), X * 3)


def test_tree_map():
    assert plait.tree_map(max, {"a": (1, 5)}, {"a": (3, 2)}) == {"a": (3, 5)}
    with pytest.raises(PlaitError, match="one structure"):
        plait.tree_map(max, [1], [1, 2])


def test_donation_spares_a_view_that_is_another_argument():
    x = xp.asarray(data := np.arange(50_000.0))
    mirrored = plait.jit(lambda a, b: a + b[::-1], donate_argnums=0)
    assert_same(mirrored(x, x[:]), data + data[::-1])


@pytest.mark.parametrize("options", [{}, {"donate_argnums": 0}])
def test_a_function_sees_the_order_of_a_dict(options):
    joined = plait.jit(lambda parts: xp.stack(list(parts.values())), **options)
    assert joined({"a": 1, "b": 2}).tolist() == [1, 2]
    assert joined({"b": 2, "a": 1}).tolist() == [2, 1]


def test_a_traced_integer_is_compared_without_wrapping():
    compare, pixels = plait.jit(lambda x, n: (x < n, n == x)), np.array([44, 200], np.uint8)
    for limit in (300, -56, 200):
        below, equal = compare(pixels, limit)
        assert_same(below, pixels < limit)
        assert_same(equal, limit == pixels)
