"""Python's operators, where every operand is a Python number and one of them is traced.

They differ from NumPy's functions in two ways. The result is a Python number again, and so is weak:
`n * n` gives way to an array's dtype, where `square(n)` is an `int64`. And they raise, or change
type, where NumPy gives an infinity or NaN. Each such case gets a check, unless a number that is
written in the program rules it out.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import lru_cache, reduce
from typing import Any

import plait.numpy as xp
from plait.checks.ops import Check
from plait.frontend.lazy.nodes import Spec, Step
from plait.frontend.lazy.recording import record
from plait.numpy.arrays import Array
from plait.numpy.binding import traced_step
from plait.numpy.checks import checked
from plait.numpy.conversion import as_array, node_of
from plait.numpy.data_types import BOOL, INT64, is_complex, is_inexact
from plait.numpy.primitives import converted
from plait.numpy.python_integers import NO_ZERO, RULES, TracedOverflowError, TracedValueError

_DIVISIONS = ("divide", "floor_divide", "remainder")
_MULTIPLIED_POWERS = range(1, 9)

_REAL = Check(
    0,
    0,
    TracedValueError,
    "a fractional power of a negative Python number is complex, but this one is traced, and is "
    "used as a float. Make the base complex, or use plait.numpy.power for NaN",
)
_FINITE = Check(0, 0, TracedOverflowError, "this power of a Python float is too large")


def operate(name: str, *operands: Any) -> Any:
    """The operator that stands for the namespace's function of this name."""
    if name == "divmod":
        return operate("floor_divide", *operands), operate("remainder", *operands)
    are_integers = not any(map(_is_inexact, operands))
    if are_integers and name in RULES:
        return _on_integers(name, *map(_as_integer, operands))
    if name == "pow":
        return weakened(_power(*operands))
    result = getattr(xp, name)(*operands)
    if name in _DIVISIONS:
        result = _unless(result, NO_ZERO, operands[1] == 0)
    return weakened(result)


def weakened(x: Array) -> Array:
    """A scalar as a Python number."""
    return _by_rule(_unchanged, x)


def _is_inexact(x: Any) -> bool:
    return is_inexact(x.dtype) if type(x) is Array else isinstance(x, (float, complex))


def _as_integer(x: Any) -> Any:
    """Truths count as 0 and 1."""
    if type(x) is not Array:
        return int(x)
    return converted(x, INT64) if x.dtype == BOOL else x


def _on_integers(name: str, *operands: Any) -> Array:
    if name != "pow":
        return _by_rule(RULES[name], getattr(xp, name)(*operands), *operands)
    base, exponent = operands
    if type(exponent) is int and exponent < 0:
        return weakened(_power(base, float(exponent)))
    if type(exponent) is int and exponent in _MULTIPLIED_POWERS:
        return reduce(operator.mul, [weakened(base)] * exponent)
    return _by_rule(RULES[name], xp.arithmetic.unchecked_power(*operands), *operands)


def _power(base: Any, exponent: Any) -> Array:
    is_fractional = _is_inexact(exponent)
    base, exponent = [_as_inexact(x) for x in (base, exponent)]
    result = xp.pow(base, exponent)
    are_finite = abs(base) < math.inf, abs(exponent) < math.inf
    if is_complex(result.dtype):
        result = _unless(result, NO_ZERO, base == 0, (exponent.real < 0) | (exponent.imag != 0))
        return _unless(result, _FINITE, xp.isinf(result), *are_finite)
    result = _unless(result, _REAL, is_fractional, base < 0, exponent % 1 > 0)
    result = _unless(result, NO_ZERO, base == 0, exponent < 0, are_finite[1])
    can_grow = (exponent < 0) | (exponent > 1)
    return _unless(result, _FINITE, can_grow, xp.isinf(result), *are_finite)


def _as_inexact(x: Any) -> Any:
    """If it is traced, it becomes an ordinary array, whose operators have no checks."""
    if type(x) is not Array:
        return x * 1.0 if type(x) is not complex else x
    return converted(x, x.dtype if _is_inexact(x) else xp.dtype(float))


def _unless(result: Array, check: Check, *conditions: Array | bool) -> Array:
    """The result, which fails the check if all the conditions hold."""
    if any(condition is False for condition in conditions):
        return result
    return checked(result, check, as_array(reduce(operator.and_, conditions)))


def _unchanged(result: Array) -> Array:
    return result


def _by_rule(rule: Callable[..., Array], *operands: Any) -> Array:
    nodes = tuple(map(node_of, operands))
    return Array(record(_step_of(rule, *[node.spec for node in nodes]), nodes))


@lru_cache(maxsize=512)
def _step_of(rule: Callable[..., Array], *specs: Spec) -> Step:
    def body(*arrays: Array) -> Array:
        return rule(*[converted(x, x.dtype) for x in arrays])

    return traced_step(body, specs, {}, weak=True)
