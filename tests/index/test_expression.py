import itertools
import operator

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from plait.index import Div, Index, Var, delinearise, linearise, reshaped

VARIABLES = (Var(0, 6), Var(0, 4), Var(0, 5))

TREES = st.recursive(
    st.sampled_from(VARIABLES),
    lambda inner: st.one_of(
        st.tuples(st.sampled_from([operator.add, operator.sub]), inner, inner),
        st.tuples(st.sampled_from([operator.add, operator.mul]), inner, st.integers(-12, 24)),
        st.tuples(st.sampled_from([operator.floordiv, operator.mod]), inner, st.integers(1, 12)),
    ),
    max_leaves=8,
)


def fold(tree, leaf):
    if isinstance(tree, tuple):
        return tree[0](fold(tree[1], leaf), fold(tree[2], leaf))
    return tree if isinstance(tree, int) else leaf(tree)


def value_of(index, point):
    def atom_value(atom):
        if isinstance(atom, Var):
            return point[atom]
        divide = operator.floordiv if isinstance(atom, Div) else operator.mod
        return divide(value_of(atom.argument, point), atom.divisor)

    return index.constant + sum(weight * atom_value(atom) for atom, weight in index.terms)


def grid(variables):
    return dict(zip(variables, np.indices([v.extent for v in variables]), strict=True))


@settings(max_examples=600)
@given(TREES)
def test_simplification_keeps_every_value_within_the_bounds(tree):
    index, point = fold(tree, Index.of), grid(VARIABLES)
    expected = fold(tree, point.get)
    assert (value_of(index, point) == expected).all()
    assert index.low <= expected.min() and expected.max() <= index.high


@settings(max_examples=200)
@given(TREES, st.lists(st.integers(1, 6), min_size=1, max_size=4))
def test_digits_rejoin_to_the_same_number(tree, shape):
    index, point = fold(tree, Index.of), grid(VARIABLES)
    assert np.all(
        value_of(linearise(delinearise(index, shape), shape), point) == value_of(index, point)
    )


def test_a_reshape_and_its_inverse_leave_no_division():
    shapes = [(24, 10), (6, 40), (2, 3, 5, 8), (240,), (1, 15, 16)]
    for first, second in itertools.permutations(shapes, 2):
        at = tuple(Index.of(Var(n, extent)) for n, extent in enumerate(first))
        there = reshaped(at, first, second)
        assert linearise(there, second) == linearise(at, first)


@given(st.lists(st.tuples(st.permutations([2, 3, 4, 5]), st.permutations(range(3))), max_size=5))
def test_stacked_views_read_what_numpy_reads(views):
    array, steps = np.arange(120), []
    for (a, b, c, d), order in views:
        steps.append((array.shape, (a, b * c, d), order))
        array = array.reshape(a, b * c, d).transpose(order)
    variables = [Var(n, extent) for n, extent in enumerate(array.shape)]
    at = [Index.of(variable) for variable in variables]
    for source, shape, order in reversed(steps):
        at = reshaped([at[order.index(d)] for d in range(3)], shape, source)
    assert (value_of(at[0], grid(variables)) == array).all()
