"""Each way in which a kernel or a plan can be broken is refused, and its sound twin is not."""

from dataclasses import replace

import numpy as np
import pytest
from support.kernels import lowered

from plait.backend.kernel.nodes import (
    TRUE,
    Apply,
    Combiner,
    Effect,
    Element,
    Kernel,
    Load,
    Order,
    Parameter,
    Position,
    Reduce,
    Reduced,
    RingBuffer,
    Store,
    constant,
    load,
    lookup,
    loops_over,
    within,
    write,
)
from plait.backend.kernel.plan import Alias
from plait.backend.kernel.verifier import BrokenKernelError, verify_kernel, verify_plan
from plait.dialects import stablehlo as hlo
from plait.driver.cpu import plan_kernels
from plait.index import Index
from plait.ir import TensorType, Value
from plait.ir.types import F32, F64, I64

LOOPS, (ROW, COLUMN) = loops_over([4, 8])
AT = ROW * 8 + COLUMN
BUFFERS = [TensorType((4, 8), F32)] * 2
X, ZERO = Load(F32, 1, AT, TRUE), constant(0, F32)
ADDING = Combiner((Apply(F32, hlo.ADD, (Parameter(F32, 0), Parameter(F32, 1)), ()),), Order.ANY)


def storing(value, address=AT, loops=LOOPS):
    return Kernel(loops, (write(0, address, value),))


def summing(value, initial):
    total = Reduced(Reduce(LOOPS[1:], (value,), (initial,), ADDING, False), 0)
    return storing(total, ROW, LOOPS[:1])


def staged(stored, read):
    stage = Kernel(LOOPS, (write(RingBuffer(stored), AT, X),))
    return storing(Load(F32, RingBuffer(read), AT, TRUE))._replace(stages=(stage,))


SOUND = {
    "plain": storing(X),
    "guarded": storing(load(F32, 1, AT + 1, 32)),
    "guarded by its row": storing(Load(F32, 1, AT - 8, within(ROW - 1, 4))),
    "guarded store": Kernel(
        LOOPS, (Store((0,), AT + 8, (X,), within(ROW + 1, 4), Effect.WRITE, None),)
    ),
    "clamped": storing(Load(F32, 1, lookup(Position(I64, AT * 5), 0, 31, 0), TRUE)),
    "sum": summing(X, ZERO),
    "ring": staged(0, 0),
}
BROKEN = {
    "load past the end": (storing(Load(F32, 1, AT + 1, TRUE)), "reach 1 to 32, in 32"),
    "load before the start": (storing(Load(F32, 1, AT - 1, TRUE)), "reach -1 to 30"),
    "guard of the wrong index": (storing(Load(F32, 1, AT - 8, within(COLUMN - 1, 8))), "reach -"),
    "guard too wide": (storing(Load(F32, 1, AT + 16, within(ROW + 2, 5))), "reach 16 to 39"),
    "store past the end": (storing(X, AT * 2), "a store at .* reach 0 to 62"),
    "no such buffer": (storing(Load(F32, 2, AT, TRUE)), "no buffer 2"),
    "unbound variable": (storing(X, loops=LOOPS[:1]), "no loop binds v0_8"),
    "variable bound twice": (storing(X, loops=LOOPS + LOOPS[:1]), "two loops"),
    "undefined element": (storing(Element(Value(BUFFERS[0]), (ROW, COLUMN))), "undefined"),
    "store of another type": (storing(constant(0, F64)), "f64 from a buffer of f32"),
    "mixed operands": (storing(Apply(F32, hlo.ADD, (X, constant(0, F64)), ())), "stablehlo.add"),
    "mixed reduction": (summing(constant(0, F64), ZERO), "mixes types"),
    "guard that is a number": (storing(Load(F32, 1, AT, ZERO)), "no boolean"),
    "index that is a float": (storing(Load(F32, 1, lookup(X, 0, 31, 0), TRUE)), "no integer"),
    "huge weight": (storing(Position(F32, ROW * (1 << 62))), "overflow 64 bits"),
    "huge weight in a remainder": (storing(Position(F32, ROW * (1 << 62) % 7)), "overflow"),
    "huge address in bytes": (storing(load(F32, 1, ROW * (1 << 61) + COLUMN, 32)), "in bytes"),
    "empty ring": (staged(0, 1), "no earlier stage fills ring 1"),
    "combining with no combiner": (
        Kernel(LOOPS, (Store((0,), Index(), (X,), TRUE, Effect.COMBINE, None),)),
        "effect and combiner",
    ),
}


@pytest.mark.parametrize("name", SOUND)
def test_sound_kernels_pass(name):
    assert verify_kernel(SOUND[name], BUFFERS) is None


@pytest.mark.parametrize("name", BROKEN)
def test_broken_kernels_are_refused(name):
    kernel, problem = BROKEN[name]
    with pytest.raises(BrokenKernelError, match=problem):
        verify_kernel(kernel, BUFFERS)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda steps: steps[::-1], r"step 0 \(Launch\): it reads a value that has no memory"),
        (lambda steps: steps[:1] + steps, "step 1 .* exists already"),
        (lambda steps: steps[:-1], "no step makes one of the results"),
        (lambda steps: (steps[0], Alias(Value(BUFFERS[0]), steps[0].makes[0])), "differ in size"),
    ],
)
def test_broken_plans_are_refused(change, problem):
    x = np.ones((64, 64), np.float32)
    _, plan = plan_kernels(lowered(lambda m, x: x @ x @ x, x))
    with pytest.raises(BrokenKernelError, match=problem):
        verify_plan(replace(plan, steps=change(plan.steps)))
