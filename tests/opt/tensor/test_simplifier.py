"""What the optimiser leaves of small programs, whose results must not change by a bit."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import random_programs
from support.agreement import assert_agree

from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.interp import interpret
from plait.ir import Function, Module, Region, TensorType, Value, verify
from plait.ir.types import BOOL, F16, F32, F64, I32, element_of
from plait.opt.tensor import fold_constants, optimise

FLOATS = np.array([[0.0, -0.0, np.inf], [np.nan, 1e-45, -3.1]], np.float32)
INTEGERS = np.array([[0, -1, 7], [2**31 - 1, -(2**31), 3]], np.int32)


def optimised(function, x):
    builder = TensorBuilder()
    body = builder.region(
        [TensorType(x.shape, element_of(x.dtype))], lambda v: [function(builder, v)]
    )
    before = Module({"main": Function("main", body)})
    after = optimise(before)
    verify(after)
    (want,), (got,) = (interpret(m, m.entry(), (x,)) for m in (before, after))
    np.testing.assert_array_equal(got, want, strict=True)
    np.testing.assert_array_equal(
        np.signbit(got.real[got == got]), np.signbit(want.real[got == got])
    )
    return after.entry().body


def names(ops):
    """Of the ops, but for constants and their broadcasts."""
    kinds = [op.kind for op in ops if op.kind not in (hlo.CONSTANT, hlo.BROADCAST_IN_DIM)]
    return " ".join(kind.name.removeprefix("stablehlo.") for kind in kinds)


@pytest.mark.parametrize(
    ("x", "kind", "number", "left"),
    [
        (FLOATS, hlo.ADD, -0.0, ""),
        (FLOATS, hlo.ADD, 0.0, "add"),
        (FLOATS, hlo.SUBTRACT, 0.0, ""),
        (FLOATS, hlo.SUBTRACT, -0.0, "subtract"),
        (FLOATS, hlo.MULTIPLY, 1, ""),
        (FLOATS, hlo.MULTIPLY, 0, "multiply"),
        (FLOATS.astype(np.complex64), hlo.MULTIPLY, 1, "multiply"),
        (FLOATS, hlo.DIVIDE, -8, "multiply"),
        (FLOATS, hlo.DIVIDE, 3, "divide"),
        (FLOATS, hlo.DIVIDE, 2.0**-130, "divide"),
        (FLOATS, hlo.POWER, 2, "multiply"),
        (FLOATS, hlo.MAXIMUM, -np.inf, ""),
        (FLOATS, hlo.MINIMUM, -np.inf, "minimum"),
        (INTEGERS, hlo.ADD, 0, ""),
        (INTEGERS, hlo.MULTIPLY, 0, ""),
        (INTEGERS, hlo.DIVIDE, 4, "divide"),
        (INTEGERS, hlo.AND, -1, ""),
        (INTEGERS, hlo.OR, -1, ""),
        (INTEGERS, hlo.SHIFT_LEFT, 0, ""),
    ],
)
def test_only_exact_identities_are_used(x, kind, number, left):
    assert names(optimised(lambda b, v: b.binary(kind, v, number), x).ops) == left


def dot_with_transpose(b, x):
    return b.dot(x, b.transpose(x, [1, 0]), ([1], [0]))


def constant_choice(b, x):
    condition = b.compare("LT", b.add(b.full(x.tensor, 2), 3), 4)
    return b.select(condition, b.apply(hlo.SINE, x), b.apply(hlo.ABS, x))


def constant_behind_barrier(b, x):
    return b.multiply(x, b.apply(hlo.OPTIMIZATION_BARRIER, b.full(x.tensor, 1)))


def choice_of_like_ops(b, x):
    arms = [b.apply(hlo.ABS, y) for y in (x, b.reverse(x, [0]))]
    return b.select(b.compare("LT", x, 1), *arms)


def known_branch(b, x):
    branches = [b.region([], lambda k=k: [b.apply(k, x)]) for k in (hlo.ABS, hlo.NEGATE)]
    return b.create(hlo.CASE, [b.scalar(-4, I32)], regions=branches)[0]


@pytest.mark.parametrize(
    ("x", "function", "left"),
    [
        (FLOATS, lambda b, x: b.subtract(x, x), "subtract"),
        (INTEGERS, lambda b, x: b.subtract(x, x), ""),
        (FLOATS, lambda b, x: b.compare("EQ", x, x), "compare"),
        (INTEGERS, lambda b, x: b.compare("LE", x, x), ""),
        (FLOATS, lambda b, x: b.convert(b.convert(x, F64), F32), ""),
        (FLOATS, lambda b, x: b.convert(b.convert(x, F16), F32), "convert convert"),
        (FLOATS, lambda b, x: b.add(b.apply(hlo.ABS, x), b.apply(hlo.ABS, x)), "abs add"),
        (FLOATS, lambda b, x: b.reshape(b.reshape(x, [6]), [2, 3]), ""),
        (FLOATS, lambda b, x: b.transpose(b.transpose(x, [1, 0]), [1, 0]), ""),
        (FLOATS, lambda b, x: b.slice_along(b.concatenate([x, x], 0), 0, 2, 4), ""),
        (FLOATS, lambda b, x: b.dynamic_slice(x, [b.scalar(9), b.scalar(-1)], [1, 2]), "slice"),
        (INTEGERS, dot_with_transpose, "dot_general"),
        (FLOATS, constant_choice, "abs"),
        (FLOATS, constant_behind_barrier, "optimization_barrier multiply"),
        (FLOATS, choice_of_like_ops, "reverse compare select abs"),
        (FLOATS, known_branch, "negate"),
    ],
)
def test_rewrites(x, function, left):
    assert names(optimised(function, x).ops) == left


def test_a_large_splat_is_folded_without_being_stored():
    body = optimised(lambda b, x: b.add(b.constant(np.broadcast_to(2.0, (900, 900))), 1), FLOATS)
    assert [op.result.shape for op in body.ops] == [(), (900, 900)]


def test_a_loop_keeps_only_what_changes_and_is_used():
    def function(b, x):
        def step(i, total, fixed, unused):
            mask = b.compare("LT", b.iota(x.tensor, 1), 2)
            term = b.select(mask, total, b.apply(hlo.ABS, b.reverse(fixed, [0])))
            return b.add(i, 1), b.add(total, term), fixed, b.multiply(unused, total)

        return b.while_loop([b.scalar(0), x, x, x], lambda i, *_: b.compare("LT", i, 3), step)[1]

    *outside, loop = optimised(function, INTEGERS).ops
    assert (names(outside), len(loop.operands)) == ("reverse abs", 2)
    assert names(loop.regions[1].ops) == "iota compare select add add"


def test_a_value_that_an_inner_loop_hands_on_is_invariant():
    def function(b, x):
        def loop(state, step):
            def body(i, *state):
                return b.add(i, 1), *step(*state)

            return b.while_loop([b.scalar(0), *state], lambda i, *_: b.compare("LT", i, 2), body)[
                1:
            ]

        return loop([x, x], lambda *state: loop(state, lambda t, c: (b.add(t, c), c)))[0]

    loops = [op for op in optimised(function, INTEGERS).walk() if op.kind is hlo.WHILE]
    assert [len(loop.operands) for loop in loops] == [2, 2]


def test_long_chains_need_no_recursion():
    builder, x = TensorBuilder(), Value(TensorType((2, 2), BOOL))
    y = x
    for _ in range(1500):
        y = builder.transpose(builder.transpose(builder.apply(hlo.NOT, y), [1, 0]), [1, 0])
    module = optimise(Module({"main": Function("main", Region([x], builder.ops, [y]))}))
    assert module.entry().body.results == (x,)


@given(st.integers(0, 2**32))
def test_random_chains_of_views(seed):
    steps = (*random_programs.VIEWS, random_programs.binary, random_programs.dot)
    module, arguments = random_programs.random_program(seed, 14, steps, empty=seed % 4 == 0)
    after = optimise(module)
    verify(after)
    assert_agree(*[interpret(m, m.entry(), arguments) for m in (after, module)])


def test_only_constant_folding_pays_for_importing_scipy():
    body = optimised(lambda b, x: b.add(x, b.apply(chlo.ERF, b.full(x.tensor, 0.5))), FLOATS)
    assert names(body.ops) == "chlo.erf add"
    folded = fold_constants(Module({"main": Function("main", body)}))
    assert names(folded.entry().body.ops) == "add"
