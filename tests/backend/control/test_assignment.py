"""Updates are in place, however deep in loops and branches they lie."""

import numpy as np
import pytest
from support.random_nests import random_nest

import plait
import plait.numpy as xp
from plait.backend.control.assignment import assign_buffers
from plait.backend.control.instructions import Copy, KernelCall, WhileLoop, all_instructions
from plait.backend.kernel.loops import trips
from plait.driver.cpu import plan_kernels

SIZE = 1000


def passes_over_arrays(block):
    return [
        x
        for x in all_instructions(block)
        if (isinstance(x, Copy) and x.buffers[0].nbytes >= SIZE)
        or (isinstance(x, KernelCall) and trips(x.kernel.loops) >= SIZE // 2)
    ]


def instructions_of(module):
    donated = frozenset(range(len(module.entry().type.arguments)))
    return assign_buffers(plan_kernels(module)[1], donated)[0]


def loops_of(module):
    return [x for x in all_instructions(instructions_of(module)) if isinstance(x, WhileLoop)]


@pytest.mark.parametrize("seed", range(20))
def test_no_trip_of_a_random_nest_copies_an_array(seed):
    assert not passes_over_arrays(loops_of(random_nest(seed, SIZE, only_in_place=True)[0]))


def conditional_write(i, a, b):
    return plait.cond(a[i] > 0.5, lambda a: a.at[i].set(0.0), lambda a: a, a), b


def both_arms_write(i, a, b):
    return plait.cond(b[i] > 0, lambda: a.at[i].set(1.0), lambda: a.at[0].add(a[i])), b


def either_array(i, a, b):
    return plait.cond(i % 3 == 0, lambda: (a.at[i].set(b[i]), b), lambda: (a, b.at[i].set(a[i])))


def branch_in_branch(i, a, b):
    return plait.cond(b[i] > 0, lambda: conditional_write(i, a, b), lambda: (a, b))


def conditional_trade(i, a, b):
    return plait.cond(a[i] > b[i], lambda: (b, a.at[i].set(0.0)), lambda: (a, b))


def read_is_used_after_the_branch(i, a, b):
    old = a[i]
    return conditional_write(i, a, b)[0], b.at[i].set(old)


def read_is_used_in_an_inner_loop(i, a, b):
    first = a[0]
    return plait.fori_loop(0, i % 3, lambda j, a: a.at[j].add(first), a), b


def read_through_a_reshape(i, a, b):
    old = a.reshape(10, -1)[i % 10, 3]
    return plait.fori_loop(0, i % 3, lambda j, a: a.at[j].set(1.0), a), b.at[i].set(old)


def read_comes_after_the_branch(i, a, b):
    return conditional_write(i, a, b)[0], b.at[i].set(a[i])


def branch_reads_after_the_write(i, a, b):
    written = a.at[i].set(1.0)
    return written, b.at[i].set(plait.cond(b[i] > 0, lambda: a[i], lambda: a[:3].sum()))


def where_chooses_the_write(i, a, b):
    return xp.where(b[i] > 0, a.at[i].set(0.0), a), b


STEPS = [conditional_write, both_arms_write, either_array, branch_in_branch, conditional_trade]
STEPS += [read_is_used_after_the_branch, read_is_used_in_an_inner_loop, read_through_a_reshape]
STEPS += [read_comes_after_the_branch, branch_reads_after_the_write, where_chooses_the_write]
A, B = np.random.default_rng(0).normal(size=(2, SIZE))


@pytest.mark.parametrize("step", STEPS)
def test_no_trip_copies_an_array(step):
    function = plait.jit(lambda *x: plait.fori_loop(0, 50, lambda i, x: step(i, *x), x))
    module = function.lower(A, B)
    assert (loops := loops_of(module))
    assert not passes_over_arrays(loops)
    np.testing.assert_array_equal(function(A, B), plait.compile(module, "interpreter")(A, B)[:2])


@pytest.mark.parametrize("step", [x for x in STEPS if x is not conditional_trade])
def test_a_donated_argument_is_updated_in_place_outside_any_loop(step):
    assert not passes_over_arrays(instructions_of(plait.jit(step).lower(np.asarray(7), A, B)))


def test_an_array_that_is_needed_after_a_branch_is_copied_only_by_the_arm_that_needs_to():
    function = plait.jit(lambda i, a: (plait.cond(i > 0, lambda: a.at[i].set(0.0), lambda: -a), a))
    assert len(passes_over_arrays(instructions_of(function.lower(np.asarray(7), A)))) == 2
    changed, kept = function(np.asarray(7), A)
    np.testing.assert_array_equal(kept, A)
    np.testing.assert_array_equal(changed, np.where(np.arange(SIZE) == 7, 0, A))
