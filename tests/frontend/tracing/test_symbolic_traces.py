"""A formula from a symbolic trace must give what a plain trace at another length gives."""

import warnings

import numpy as np
import pytest

import plait
import plait.numpy as xp
from plait import nn
from plait.frontend.lazy.nodes import spec_of
from plait.frontend.lazy.programs import checked_module_of
from plait.frontend.tracing.trace import trace
from plait.ir.symbolic import Derivation, examples, refuse_symbolic
from plait.opt.outlines import outline_of

FLOAT = np.dtype(np.float32)
# Each gives the arguments, from a matrix of n rows, a square one and a vector.
CALLS = [
    lambda x, square, v: (x,),
    lambda x, square, v: (x.T,),
    lambda x, square, v: (x, x),
    lambda x, square, v: (x, 1),
    lambda x, square, v: (square,),
    lambda x, square, v: (square, v),
    lambda x, square, v: (v, v[:3]),
    lambda x, square, v: (v, v, v),
    lambda x, square, v: ([x, x],),
]
UNTRACEABLE = {"load", "loadtxt", "genfromtxt", "save", "savetxt", "savez", "seterr", "errstate"}


def functions():
    for module in (xp, xp.linalg, xp.fft, nn):
        for name in sorted(set(module.__all__) - UNTRACEABLE):
            function = getattr(module, name)
            if getattr(function, "__module__", "").startswith("plait") and callable(function):
                yield pytest.param(function, id=f"{module.__name__}.{name}")


def outlined(function, n):
    specs = [spec_of(shape, FLOAT, False) for shape in ((n, 5), (n, n), (n,))]
    traced = trace(function, *specs, bake=True, writes=True)
    module, _ = checked_module_of(traced.region, specs)
    return outline_of(module)


def assert_predicted(function):
    """Tells whether the function could be traced, so that there was something to compare."""
    with warnings.catch_warnings(action="ignore"):
        try:
            plain = outlined(function, 40)
        except (plait.PlaitError, TypeError, ValueError, AttributeError):
            return False
        derivation = Derivation()
        symbolic = outlined(function, *derivation.inputs([40], {0}))
    assert examples(symbolic.numbers, derivation) == plain.numbers
    try:
        refuse_symbolic(symbolic.skeleton)
    except TypeError:  # As for the length of an FFT. Such a trace is made again on plain numbers.
        return False
    assert symbolic.skeleton == plain.skeleton
    formula = derivation.formula(symbolic.numbers)
    for n in (1, 2, 5, 47):
        if (numbers := formula([n])) is not None:
            assert outlined(function, n)[:2] == (symbolic.skeleton, numbers)
    return True


@pytest.mark.parametrize("function", list(functions()))
def test_a_formula_agrees_with_a_plain_trace(function):
    for call in CALLS:
        assert_predicted(lambda *arrays, call=call: function(*call(*arrays)))


def differentiated(function):
    return plait.grad(lambda *arrays: xp.sum(xp.abs(function(*arrays))))


def mapped(function):
    return lambda x, square, v: plait.vmap(lambda s: function(x * s, square, v))(v)


@pytest.mark.parametrize("transform", [lambda function: function, differentiated, mapped])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, square, v: nn.softmax(square @ x).var(axis=0),
        lambda x, square, v: xp.cumsum(x[::2], axis=0).max(axis=0),
        lambda x, square, v: x[xp.argmax(square, axis=1)].prod(),
        lambda x, square, v: xp.pad(xp.roll(x, 3, 0), 1),
        lambda x, square, v: plait.scan(lambda h, row: (xp.tanh(h + row),) * 2, x[0], x)[1],
        lambda x, square, v: plait.fori_loop(0, 3, lambda i, y: square @ y, x),
        lambda x, square, v: plait.cond(v.sum() > 0, lambda y: y.mean(0), lambda y: y[-1], x),
        lambda x, square, v: plait.checkpoint(lambda y: xp.sin(y).mean())(x),
        lambda x, square, v: plait.jit(lambda y: y - y.mean(0))(x),
    ],
)
def test_so_does_one_through_a_transform(transform, function):
    assert assert_predicted(transform(function))
