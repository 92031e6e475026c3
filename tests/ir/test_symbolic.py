import operator
import random

import numpy as np
import pytest

from plait.ir.symbolic import Derivation, SymbolicDense, examples, refuse_symbolic

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, max, min]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def random_code(seed):
    def code(numbers):
        generator, values = random.Random(seed), [*numbers, 0, 1, -1, 3, 2.5]
        for _ in range(8):
            x, y, z = generator.choices(values, k=3)
            function = generator.choice(ARITHMETIC)
            is_taken = generator.choice(COMPARISONS)(x, z)
            values.append(function(x, y) if is_taken and y else abs(x - 7) / 2 if z else -y)
        return tuple(values)

    return code


def test_a_formula_gives_what_the_code_does_or_nothing():
    served = 0
    for seed in range(150):
        code, derivation = random_code(seed), Derivation()
        outputs = code(derivation.inputs([9, 4, 6], {0, 1}))
        assert examples(outputs, derivation) == code([9, 4, 6])
        formula = derivation.formula(outputs)
        assert formula([9, 4, 6]) is not None and formula([9, 4, 7]) is None
        for numbers in [(n, m, 6) for n in range(-2, 14) for m in range(-2, 10)]:
            if (predicted := formula(numbers)) is not None:
                assert predicted == code(numbers), (seed, numbers)
                served += 1
    assert served > 1000


@pytest.mark.parametrize(
    "use",
    [range, float, str, "{:5}".format, np.ones, np.sqrt, lambda n: 2**n, lambda n: n.bit_length()],
)
def test_whatever_needs_the_true_number_pins_it(use):
    derivation = Derivation()
    (n,) = derivation.inputs([12], {0})
    assert np.array_equal(use(n), use(12))
    assert not derivation.is_general and derivation.formula([n])([13]) is None


def test_a_constant_that_overflows_breaks_the_formula():
    derivation = Derivation()
    formula = derivation.formula([SymbolicDense(*derivation.inputs([100], {0}), np.dtype(np.int8))])
    assert formula([127]) == (b"\x7f",) and formula([128]) is None


def test_a_cache_never_takes_a_symbolic_key_for_a_plain_one():
    (n,), (other,) = Derivation().inputs([12], {0}), Derivation().inputs([12], {0})
    assert len({12, n, other, n + 1 - 1}) == 3
    with pytest.raises(TypeError, match="symbolic"):
        refuse_symbolic(("anywhere", frozenset([(1, 2)]), (n,)))
